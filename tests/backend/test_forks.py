"""A forked child finds no lock held, whatever another thread of its parent was doing."""

import re

import pytest
from support import ROOT, needs_fork, run_python

from agog.backend.forks import cached_property

PRELUDE = """
    import os, signal, sys, threading, time, warnings
    import agog as ag

    warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of a fork with threads.
    inside, forking, parent = threading.Event(), threading.Event(), os.getpid()
    os.register_at_fork(before=forking.set)

    def linger():
        '''The other thread stays here until a fork has begun, and a little longer.'''
        if os.getpid() == parent and not inside.is_set():
            inside.set(), forking.wait(), time.sleep(0.2)

    def fork_during(work):
        threading.Thread(target=work).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            work()
            os._exit(int(ag.function(ag.exp)(ag.zeros(())).item() != 1))
        print(os.waitpid(child, 0)[1])

    def lingering_in(owner, name):
        usual = getattr(owner, name)
        setattr(owner, name, lambda *args: (linger(), usual(*args))[1])

    class Finder:
        def __init__(self, name):
            self.name = name

        def find_spec(self, name, *_):
            if name == self.name:
                import _imp
                _imp.release_lock(), linger(), _imp.acquire_lock()  # A fork takes that one itself.
"""

BUSY = {
    "loading a kernel": """
    from agog.runtime.compile import kernels
    lingering_in(kernels, "Library")
    fork_during(lambda: ag.ones(2) * 3)
    """,
    "importing the compiler": """
    sys.meta_path.insert(0, Finder("agog.passes.manager"))
    fork_during(lambda: ag.ones(2) * 3)
    """,
    "loading a submodule": """
    lingering_in(vars(ag.fft)["__spec__"].loader, "exec_module")
    fork_during(lambda: ag.fft.fft)
    """,
    "looking for GPUs": """
    from agog.runtime.devices import device
    lingering_in(device, "_look_for_gpus")
    fork_during(ag.devices)
    """,
    "in llvmlite": """
    from llvmlite.binding import ffi, get_process_triple
    ffi.register_lock_callback(linger, lambda: None)
    fork_during(get_process_triple)
    """,
    "in LLVM, without llvmlite's lock": """
    from agog.backend import jit, machine
    lingering_in(jit, "_emit_to_memory")
    fork_during(lambda: jit.compile_object("", machine.host()))
    """,
    "joining a job": """
    from agog.runtime.distributed import job
    lingering_in(job, "_join")
    fork_during(job.job)
    """,
}


@needs_fork
@pytest.mark.slow
@pytest.mark.parametrize("name", BUSY)
def test_a_fork_while_another_thread_is_busy(name):
    assert run_python(PRELUDE + BUSY[name]) == "0\n"


def test_no_source_uses_the_cached_property_that_has_a_lock():
    used = re.compile(r"@functools\.cached_property|^from functools import .*cached_property", re.MULTILINE)
    files = [
        x
        for folder in ("ir", "passes", "backend", "runtime", "frontend")
        for x in (ROOT / folder).rglob("*.py")
    ]
    assert files and [x for x in files if used.search(x.read_text("utf-8"))] == []


def test_a_cached_property_keeps_the_value_that_was_stored_first():
    class Racing:
        calls = 0

        @cached_property
        def value(self):
            self.calls += 1
            return "inner" if self.calls > 1 else ("outer", self.value)

    x = Racing()
    assert (x.value, x.value, x.calls) == ("inner", "inner", 2)
