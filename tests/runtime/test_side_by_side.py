"""Kernels compile on several threads, to the same code, whatever fails, forks or interrupts meanwhile."""

import itertools
import threading
import time

import pytest
from support import PATIENCE, needs_fork, run_python

from agog.backend import jit
from agog.backend.cpu.spec import CustomKernelCode, TransposeCode
from agog.backend.cpu.target import CpuTarget
from agog.backend.machine import host
from agog.backend.system.cores import core_count
from agog.ir import dtypes, ops
from agog.runtime.compile import side_by_side as module
from agog.runtime.compile.kernels import Kernel, compile_all
from agog.runtime.compile.side_by_side import side_by_side


def is_caller():
    return threading.current_thread() is threading.main_thread()


@pytest.mark.parametrize(("count", "threads"), [(0, 2), (1, 2), (5, 1), (3, 3), (40, 100)])
def test_each_job_runs_once_and_no_thread_is_left(count, threads):
    ran, before = [], set(threading.enumerate())
    side_by_side([lambda at=at: ran.append((at, is_caller())) for at in range(count)], threads)
    assert sorted(at for at, _ in ran) == list(range(count)) and set(threading.enumerate()) <= before
    assert all(is_own for at, is_own in ran if at == 0 or threads == 1)


def test_jobs_run_at_the_same_time():
    side_by_side([threading.Barrier(3, timeout=PATIENCE).wait] * 3, 3)


def test_the_caller_raises_the_error_of_a_job_that_another_thread_took():
    failed = threading.Event()

    def fail():
        failed.set()
        raise KeyError(is_caller())

    with pytest.raises(KeyError, match="True"):
        side_by_side([lambda: failed.wait(PATIENCE), fail], 2)


def test_after_ctrl_c_no_further_job_starts():
    taken, go_on, ran = threading.Event(), threading.Event(), []

    def interrupt():
        taken.wait(PATIENCE)
        raise KeyboardInterrupt

    def linger():
        ran.append(threading.current_thread())
        taken.set()
        go_on.wait(PATIENCE)

    with pytest.raises(KeyboardInterrupt):
        side_by_side([interrupt, linger, linger], 2)
    go_on.set()
    ran[0].join()
    assert len(ran) == 1


def test_the_caller_takes_over_from_a_thread_that_waits_for_its_lock(monkeypatch):
    monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.1)
    lock, taken, ran = threading.RLock(), threading.Event(), []

    def locked():
        taken.set()
        with lock:
            ran.append(is_caller())

    with lock:
        side_by_side([lambda: taken.wait(PATIENCE), locked], 2)
        assert ran == [True]


def test_the_caller_waits_for_a_thread_that_is_working(monkeypatch):
    monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.001)
    clock, taken, ran = itertools.count(), threading.Event(), []
    monkeypatch.setattr(module.time, "process_time", lambda: next(clock))

    def work():
        taken.set()
        time.sleep(0.05)
        ran.append(is_caller())

    side_by_side([lambda: taken.wait(PATIENCE), work], 2)
    assert ran == [False]


def test_a_process_that_can_have_no_more_threads(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    ran = []
    side_by_side([lambda: ran.append(1)] * 3, 3)
    assert ran == [1] * 3


def test_threads_make_the_same_code_as_one_does():
    target = CpuTarget(host())
    floats = dtypes.f32, dtypes.f64
    codes = [code for x in floats for code in (TransposeCode(x, 1), CustomKernelCode(ops.argsort, x))]
    expected = list(map(target.compile, codes))
    kernels = [Kernel("", lambda code=code: target.compile(code)) for code in codes * 4]
    compile_all(kernels, 4)
    assert all(x.is_compiled for x in kernels) and [x.code for x in kernels] == expected * 4


def test_a_kernel_that_failed_to_compile_is_tried_again():
    texts = ["define void @kernel() {\n ret void\n}", "nonsense"]
    kernel = Kernel("", lambda: jit.compile_object(texts.pop(), host()))
    with pytest.raises(RuntimeError, match="parsing error"):
        compile_all([kernel], 2)
    assert not kernel.is_compiled and kernel.address


# A first call, in which another thread is in LLVM when the caller runs `meanwhile`.
FIRST_CALL = """
    import os, signal, threading, time, warnings
    import agog as ag
    from agog.backend import jit
    from agog.runtime.compile import disk_cache

    warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of a fork with threads.
    ag.configure(threads=2)
    x = ag.asarray([[1.0, 2.0], [3.0, 4.0]])
    disk_cache.folder = lambda: None
    f = ag.function(lambda x: (x.sum(0), x.max(1), x[:1] * 2))
    is_right = lambda: [y.tolist() for y in f(x)] == [[4, 6], [2, 4], [[2, 4]]]
    inside, go_on, left, called, emit = threading.Event(), threading.Event(), [], [], jit._emit_to_memory

    def emit_slowly(*arguments):
        if threading.current_thread() is not threading.main_thread() and not inside.is_set():
            inside.set(), go_on.wait(), time.sleep(0.1), left.append(True)
        elif threading.current_thread() is threading.main_thread() and not called:
            called.append(True), inside.wait(), meanwhile()
        return emit(*arguments)

    jit._emit_to_memory = emit_slowly
"""


def test_ctrl_c_in_a_first_call_spoils_no_later_one():
    program = """
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    meanwhile = lambda: signal.raise_signal(signal.SIGINT)
    try:
        f(x)
    except KeyboardInterrupt:
        print(left, is_right())
    go_on.set()
    """
    assert run_python(FIRST_CALL + program) == "[] True\n"


def test_an_exit_waits_for_a_thread_in_llvm():
    program = """
    import atexit
    atexit.register(lambda: print(left))
    meanwhile = lambda: (go_on.set(), exit())
    f(x)
    """
    assert run_python(FIRST_CALL + program) == "[True]\n"


@needs_fork
def test_a_fork_in_a_first_call_waits_for_llvm_and_both_processes_finish_it():
    program = """
    from agog.runtime.compile import side_by_side
    side_by_side.PATIENCE_SECONDS, parent = 0.1, os.getpid()
    os.register_at_fork(before=go_on.set)
    meanwhile = lambda: os.fork() or signal.alarm(20)
    is_fine = is_right() and left == [True]
    if os.getpid() != parent:
        os._exit(not is_fine)
    print(is_fine, os.wait()[1])
    """
    assert run_python(FIRST_CALL + program) == "True 0\n"


@pytest.mark.slow
@pytest.mark.skipif(core_count() < 2, reason="there is no spare core")
@pytest.mark.parametrize(("threads", "expected"), [("2", "[False] 1\n"), ("1", "[] 1\n")])
def test_a_spare_core_compiles_the_matmul_during_the_first_import(tmp_path, threads, expected):
    program = """
        import sys, threading
        on_main = []

        def watch(event, arguments):
            if event == "os.rename" and "kernel-" in str(arguments[1]):
                on_main.append(threading.current_thread() is threading.main_thread())

        sys.addaudithook(watch)
        import agog as ag
        during_import, x = on_main.copy(), ag.asarray([[1.0, 2.0], [3.0, 4.0]])
        assert (x @ x).tolist() == [[7, 10], [15, 22]] and threading.active_count() == 1
        print(during_import, ag.debug.stats()["kernels_compiled"])
    """
    assert run_python(program, AGOG_CACHE_DIR=str(tmp_path), AGOG_THREADS=threads) == expected
