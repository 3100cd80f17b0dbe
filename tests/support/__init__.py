"""What tests in several folders share."""

import contextlib
import importlib
import inspect
import os
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest

import agog as ag
from agog import passes
from agog.ir import verify
from agog.ir.interpreter import interpret

ROOT = Path(__file__).parents[2]

needs_fast_path = pytest.mark.skipif(os.environ.get("AGOG_FAST_PATH") == "0", reason="the fast path is off")
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send signals")
needs_unix_files = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes or FIFOs")
both_ways = pytest.mark.parametrize("stage", [lambda f: f, ag.function], ids=["eager", "staged"])


def assert_same_bits(actual, expected):
    """Equal dtypes, shapes and bits, except that any NaN matches any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    if actual.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


def every_way(function, *args):
    """The results of four calls: eager and staged, each first by the slow path and then by the fast."""
    staged = ag.function(function)
    return [call(*args) for call in (function, function, staged, staged)]


def optimized(function, *args):
    """The optimized graph of a function of tensors, and arrays for its inputs."""
    concrete = ag.function(function).trace(*args)
    verify(concrete.graph)
    graph = passes.run(concrete.graph, "inline,simplify,hoist-invariants,cse,dce")
    return graph, [np.asarray(x) for x in (*ag.tree.leaves(args), *concrete._program.captures)]


def interpreted(function, *args):
    """The leaves of the staged function's result, by NumPy. It tests the passes, and compiles nothing."""
    return interpret(*optimized(function, *args))


class counting:
    """`with counting() as change:` leaves in `change` how far each of agog's counters moved."""

    def __enter__(self):
        self.start, self.change = ag.debug.stats(), {}
        return self.change

    def __exit__(self, *exception):
        self.change.update({name: count - self.start[name] for name, count in ag.debug.stats().items()})


def defined_in(function):
    """The module that holds the source of a function or an op. Its `__module__` is the public one."""
    return inspect.unwrap(function).__globals__["__name__"]


def example(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module(name)


def run_python(code, **environment):
    """What a program prints in a new process, which must exit cleanly."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


# A line for such a program, which defines `peak_bytes()`: the most memory that it has had resident.
DEFINE_PEAK_BYTES = {
    "win32": "import psutil; peak_bytes = lambda: psutil.Process().memory_info().peak_wset",
    "darwin": "import resource; peak_bytes = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss",
    # Here `ru_maxrss` starts at the peak of the parent process, which would hide any growth below that.
    "linux": "import pathlib; peak_bytes = lambda: 1024 * int("
    "pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])",
}[sys.platform]

PATIENCE = 60  # seconds, after which a test takes a wait for a hang


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)


def profiled(function, *args, until=lambda record: True):
    """The profile of a call after the first.

    Any one kernel may be preempted for long. So a test that ranks times calls again `until` they are in the
    expected order. If they never are, it gets the last profile, and fails on that.
    """
    function(*args)
    for _ in range(200):
        with ag.profile() as record:
            function(*args)
        if until(record):
            break
    return record


def await_waiters(count):
    """Wait until this many threads are blocked on queued work."""
    eventually(lambda: sum(map(_is_waiting, sys._current_frames().values())) >= count)


def _is_waiting(frame):
    names = [each.f_code.co_name for each, _ in traceback.walk_stack(frame)]
    return "wait" in names[:2] and "_wait_until" in names


def in_thread(function, *args):
    """The future of a call in a new thread, which cannot keep the tests from ending if it hangs."""
    future = Future()

    def call():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


@contextlib.contextmanager
def held_up():
    """In async mode, nothing that is submitted inside starts before the block ends."""
    gate = threading.Event()
    ag.debug.callback(lambda: gate.wait(PATIENCE))
    try:
        yield
    finally:
        gate.set()
