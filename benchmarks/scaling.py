"""Ten times the ops, or the data, against ten runs of a tenth. A ratio of 1x is linear, and more is good."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import agog as ag
from benchmarks.harness import Contender, Goal, Statement, Workload

TENTHS = "Ten of a tenth"
LINEAR = [Goal((TENTHS,), 0.7, 1)]

# The peak is reset, so that it is neither that of the import nor the parent's.
PROGRAM = """
import re, time, numpy as np, agog as ag
from pathlib import Path
from benchmarks.graphs import GRAPHS
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
{setup}
Path("/proc/self/clear_refs").write_text("5")
before, began = peak(), time.perf_counter()
result = call()
print([time.perf_counter() - began, peak() - before, int(ag.all(ag.isfinite(result)))])
"""

KERNELS = {
    "GELU": "ag.nn.gelu(x)",
    "softmax": "ag.nn.softmax(x)",
    "a product": "x @ x[:1024]",
}
ROWS = 2048  # of 1,024 numbers, in the smaller size


@functools.cache
def _in_new_process(setup: str) -> list[float]:
    """The seconds and the bytes of a first call with an empty cache, and whether its result is finite."""
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-c", PROGRAM.format(setup=setup)]
        environment, root = os.environ | {"AGOG_CACHE_DIR": empty}, Path(__file__).parent.parent
        return list(json.loads(subprocess.check_output(command, env=environment, cwd=root)))


class FirstCall:
    """The time or the memory of that call, `times` over."""

    def __init__(self, setup: str, is_memory: bool, times: int) -> None:
        self._setup, self._is_memory, self._times = setup, is_memory, times

    def result(self) -> Any:
        return _in_new_process(self._setup)[2]

    def seconds(self) -> float:
        return self._times * _in_new_process(self._setup)[self._is_memory]


def _require_finite(ours: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_equal([ours, theirs], [1, 1])


def _first_calls(name: str, setup: Callable[[int], str], is_memory: bool) -> Workload:
    contenders = {"agog": FirstCall(setup(10), is_memory, 1), TENTHS: FirstCall(setup(1), is_memory, 10)}
    return Workload(name, lambda: contenders, LINEAR, 1, _require_finite, is_memory)


def _graph(name: str, scale: int) -> str:
    return f"call = GRAPHS[{name!r}]({2000 * scale})"


def _kernel(text: str, scale: int) -> str:
    """A smaller call has compiled it. Its result stays, so that its memory is not there to be reused."""
    return (
        f"f = ag.function(lambda x: {text}); small = ag.ones((1025, 1024)); kept = f(small)\n"
        f"x = ag.ones(({ROWS * scale}, 1024)); call = lambda: f(x)"
    )


def _steady(text: str) -> dict[str, Contender]:
    """The tenths are those of the same array, so that both read the same memory."""
    f = ag.function(eval(f"lambda x: {text}", {"ag": ag}))
    x = ag.asarray(np.tile(np.random.default_rng(0).random((ROWS, 1024), np.float32), (10, 1)))
    names = {"f": f, "x": x, "tenths": ag.split(x, 10)}
    return {"agog": Statement("f(x)[-1]", names), TENTHS: Statement("[f(x) for x in tenths][-1][-1]", names)}


def workloads() -> Iterator[Workload]:
    """First calls are measured only on Linux, since their peak memory is read from /proc."""
    is_linux = sys.platform == "linux"
    graphs = "an elementwise chain", "the gradient of an unrolled RNN", "a long loop body"
    for name in graphs if is_linux else ():
        setup = functools.partial(_graph, name)
        yield _first_calls(f"First call of 20,000 ops, {name}: time", setup, False)
        yield _first_calls(f"First call of 20,000 ops, {name}: peak memory", setup, True)
    for name, text in KERNELS.items():
        title = f"{10 * ROWS}x1024, {name}"
        yield Workload(f"{title}: time", functools.partial(_steady, text), LINEAR, 3)
        if is_linux:
            yield _first_calls(f"{title}: peak memory", functools.partial(_kernel, text), True)
