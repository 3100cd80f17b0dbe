"""NPBench's NumPy programs at size S, with `ag.function` around them, beside NumPy and Numba.

Numba runs NPBench's own serial version of each program, which is edited where Numba needs it.
"""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import agog as ag
from benchmarks.harness import PAUSE, SAMPLE_SECONDS, Contender, Goal, NewProcess, Workload
from benchmarks.npbench_programs import Program, outcome, programs

FIRST_CALL = ", first call"

# Each library has compiled one small function, so what it does once in a process is not counted.
SETUP = """
import numpy, pathlib, {library}
from benchmarks.npbench_programs import programs
(program,) = (x for x in programs(pathlib.Path({checkout!r})) if x.name == {name!r})
{decorator}(lambda a: a + a)(numpy.ones(3))
function, arguments, result = {function}, program.arguments(), 0
"""


class Call:
    """A function that may write to its arguments. They are put back between calls, off the clock."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any]) -> None:
        self._function, self._arguments = function, arguments

    def result(self) -> Any:
        return np.fromiter(outcome(self._function, self._arguments), object)

    def seconds(self) -> float:
        given, times = copy.deepcopy(self._arguments), list[float]()
        time.sleep(PAUSE)
        while len(times) < 2 or sum(times[1:]) < SAMPLE_SECONDS:
            began = time.perf_counter()
            self._function(*given)
            times.append(time.perf_counter() - began)
            for array, original in zip(given, self._arguments, strict=True):
                if isinstance(array, np.ndarray):
                    np.copyto(array, original)
        return sum(times[1:]) / len(times[1:])


class FirstCall(NewProcess):
    """It runs once, since compiling takes long and varies little."""

    def __init__(self, setup: str) -> None:
        super().__init__("function(*arguments)", setup)
        self._run = functools.cache(self._run)  # type: ignore[method-assign]


def _require_close(tolerance: float, ours: np.ndarray, theirs: np.ndarray) -> None:
    for a, b in zip(ours, theirs, strict=True):
        difference = np.linalg.norm(np.ravel(np.subtract(a, b)))
        if np.shape(a) != np.shape(b) or not difference <= tolerance * np.linalg.norm(np.ravel(b)):
            raise AssertionError(f"{a} is not {b}")


def _calls(program: Program) -> dict[str, Contender]:
    """Only NumPy's results are compared with agog's, since the programs for Numba are edited."""
    plain, arguments = program.function(), program.arguments()
    functions = {"agog": ag.function(plain), "NumPy": plain}
    if program.has_numba:
        functions["Numba"] = program.function("numba_n")
    return {name: Call(function, arguments) for name, function in functions.items()}


def _first_calls(checkout: Path, program: Program) -> dict[str, Contender]:
    setup = functools.partial(SETUP.format, checkout=str(checkout.resolve()), name=program.name)
    ours = setup(library="agog", decorator="agog.function", function="agog.function(program.function())")
    theirs = setup(library="numba", decorator="numba.njit", function="program.function('numba_n')")
    return {"agog": FirstCall(ours), "Numba": FirstCall(theirs)}


def workloads(checkout: Path) -> Iterator[Workload]:
    """A program that reads no array is left out, since agog computes its result while it compiles."""
    for program in programs(checkout):
        if not program.reads_arrays:
            continue
        goal = Goal(("NumPy", "Numba") if program.has_numba else ("NumPy",), 0.5, 3)
        compare = functools.partial(_require_close, program.info.get("norm_error", 1e-5))
        yield Workload(
            program.name, functools.partial(_calls, program), [goal], 5, compare, unchecked=("Numba",)
        )
        if program.has_numba:
            prepare = functools.partial(_first_calls, checkout, program)
            yield Workload(program.name + FIRST_CALL, prepare, [Goal(("Numba",), 0, 5)], 1)
