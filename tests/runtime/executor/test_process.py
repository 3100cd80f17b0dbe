"""Queued work when the process forks, is interrupted, or ends. Each test is a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest
from support import PATIENCE, needs_fork, needs_signals

PRELUDE = f"""
import os, signal, sys, threading, time, warnings
import agog as ag

warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of a fork with threads.
signal.signal(signal.SIGINT, signal.default_int_handler)
gate = threading.Event()
send_to_self = lambda _, number: signal.raise_signal(number)
send = getattr(signal, "pthread_kill", send_to_self)  # On Windows, Ctrl-C never comes to the main thread.

def hold_up():
    started = threading.Event()
    ag.debug.callback(lambda: (started.set(), gate.wait()))
    started.wait()

def outcome(call):
    try:
        return call()
    except BaseException as error:
        return type(error).__name__

def in_child(call):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        signal.alarm({PATIENCE})
        print(outcome(call), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def interrupt_when_waiting():
    from agog.runtime.executor import overlap

    def watch():
        while main.ident not in overlap.waiting:
            time.sleep(0.001)
        time.sleep(0.05)
        send(main.ident, signal.SIGINT)

    main = threading.main_thread()
    threading.Thread(target=watch, daemon=True).start()
"""


def run(code, errors="", before=""):
    """The lines that a program prints. It must exit cleanly, with nothing but these `errors`."""
    command = [sys.executable, "-c", textwrap.dedent(before) + PRELUDE + textwrap.dedent(code)]
    environment = os.environ | {"AGOG_THREADS": "3"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("\n") == bool(errors) and errors in done.stderr, done.stderr
    return done.stdout.splitlines()


@needs_fork
def test_a_fork_cancels_queued_work_in_the_child_alone():
    program = """
        v, x = ag.Variable(1.0), ag.ones(10**6)

        def child():
            before = outcome(y.item), v.item(), sys.getswitchinterval()
            return *before, ag.sum(x + x).item(), v.assign_add(5.0).item(), outcome(ag.async_wait)

        with ag.async_scope():
            v.assign_add(1.0)
            hold_up()
            y = ag.sum(x)
            v.assign_add(1.0)
            in_child(child)
            gate.set()
        print(y.item(), v.item())
    """
    assert run(program) == ["('CancelledError', 2.0, 0.005, 2000000.0, 7.0, None)", "1000000.0 3.0"]


@needs_fork
def test_a_child_never_finds_a_variable_half_updated():
    program = """
        v = ag.Variable(ag.zeros(2 * 10**6))

        def update():
            with ag.executor_scope(ag.Executor(max_pending=8)):
                while True:
                    v.assign_add(1.0)
                    gate.set()

        def child():
            with ag.async_scope():
                return (v.max() - v.min()).item()

        child()
        threading.Thread(target=update, daemon=True).start()
        gate.wait()
        for _ in range(10):
            in_child(child)
    """
    assert run(program) == ["0.0"] * 10


@pytest.mark.parametrize("wait", ["y.item()", "ag.async_wait()", "pass", "ag.ones(2)", "gate.wait()"])
def test_ctrl_c_abandons_the_queue_and_the_next_op_works(wait):
    program = f"""
        v, executor = ag.Variable(1.0), ag.Executor(asynchronous=False, max_pending=4)
        try:
            with ag.executor_scope(executor), ag.async_scope():
                hold_up()
                y = v * 2
                v.assign_add(1.0)
                ag.debug.print("never")
                if {wait!r} == "gate.wait()":
                    signal.raise_signal(signal.SIGINT)
                interrupt_when_waiting()
                {wait}
        except KeyboardInterrupt:
            print(outcome(y.item), (v + 1).item())
        gate.set()
        with ag.executor_scope(executor), ag.async_scope():
            print(ag.sum(ag.ones(10**6)).item())
    """
    assert run(program) == ["CancelledError 2.0", "1000000.0"]


def test_a_wait_notices_a_signal_that_does_not_interrupt_it():
    """So it is when the signal comes just before the thread blocks, or is delivered to another thread."""
    program = """
        send = send_to_self
        with ag.executor_scope(ag.Executor()):
            hold_up()
            interrupt_when_waiting()
            print(outcome(ag.async_wait))
        gate.set()
    """
    assert run(program) == ["KeyboardInterrupt"]


def test_ctrl_c_is_reported_to_other_threads_that_wait_for_the_work():
    program = """
        from agog.runtime.executor import overlap

        executor = ag.Executor()
        other = threading.Thread(target=lambda: print(outcome(executor.wait)))
        with ag.executor_scope(executor):
            hold_up()
            ag.ones(2)
        other.start()
        while not overlap.waiting:
            time.sleep(0.001)
        interrupt_when_waiting()
        print(outcome(executor.wait))
        gate.set()
    """
    assert run(program) == ["KeyboardInterrupt", "CancelledError"]


@needs_signals
@pytest.mark.slow
def test_ctrl_c_at_any_moment_leaves_the_executor_working():
    program = """
        import random
        from agog.runtime.executor.futures import changed

        def interrupt(*_):
            if armed:
                armed.clear()
                raise KeyboardInterrupt

        v, x, armed = ag.Variable(ag.zeros(100_000)), ag.ones(2), set()
        executor, manager = ag.Executor(max_pending=3), ag.CancellationManager()

        def step():
            (x + x).numpy()
            v.assign_add(1.0)
            v.assign_add(1.0)
            (x + x).numpy()

        signal.signal(signal.SIGVTALRM, interrupt)
        sys.unraisablehook = lambda _: None  # It may land in a finalizer.
        main, rng = threading.get_ident(), random.Random(0)

        def pester():
            while True:
                time.sleep(rng.random() / 2000)
                signal.pthread_kill(main, signal.SIGVTALRM)

        with ag.executor_scope(executor), manager.scope():
            step()
            threading.Thread(target=pester, daemon=True).start()
            for _ in range(1500):
                try:
                    while True:
                        armed.add(1)
                        step()
                except KeyboardInterrupt:
                    assert not changed._is_owned()
                assert outcome(executor.wait) in (None, "CancelledError")
                assert (v.max() - v.min()).item() == 0
        print(executor)
    """
    assert run(program) == ["<Executor, async, 0 pending>"]


def test_exit_runs_the_queue_as_far_as_its_last_host_call():
    before = """
        import atexit
        atexit.register(lambda: print(outcome(lambda: y[0, 0].item()), ag.sum(ag.ones(10**6)).item()))
    """
    program = """
        x = ag.full((1000, 1000), 0.001)
        with ag.executor_scope(ag.Executor()):
            y = x @ x
            ag.debug.callback(lambda: time.sleep(0.5))
            ag.debug.print("{:.3f}", y[0, 0])
            for _ in range(10_000):
                y = y @ x
    """
    assert run(program, before=before) == ["0.001", "CancelledError 1000000.0"]


def test_exit_does_not_wait_for_ever_for_a_callback():
    program = """
        from agog.runtime.executor import process

        process.PATIENCE_SECONDS = 0.1
        scope = ag.async_scope()
        with ag.executor_scope(ag.Executor()):
            hold_up()
            ag.debug.print("never")
        scope.__enter__()
        hold_up()
    """
    assert run(program) == []


def test_exit_reports_an_error_that_nothing_raised():
    program = """
        def fail(index):
            executor = ag.Executor()
            with ag.executor_scope(executor):
                ag.ones(2)[ag.asarray([index])]
            return executor

        fail(7).clear_error()
        outcome(fail(8).wait)
        fail(9)
    """
    run(program, errors="nothing waited for this async error: IndexError('getitem: index 9")


def test_exit_is_silent_while_daemon_threads_use_async_mode():
    before = """
        import atexit
        atexit.register(lambda: time.sleep(0.2))  # The threads get time to complain.
    """
    program = """
        shared = ag.Executor(max_pending=50)

        def spin(scope, reads, started):
            x = ag.ones(10**6)
            with scope:
                while True:
                    for _ in range(30):
                        x = ag.tanh(x)
                    started.set()
                    if reads:
                        x.numpy()

        for reads in False, True:
            for scope in ag.async_scope(), ag.executor_scope(shared):
                started = threading.Event()
                threading.Thread(target=spin, args=[scope, reads, started], daemon=True).start()
                started.wait()
        print("done")
    """
    assert run(program, before=before) == ["done"]
