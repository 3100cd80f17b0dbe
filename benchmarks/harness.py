"""Times contenders in alternating rounds. Machines are noisy, so only the ratio within a round counts."""

from __future__ import annotations

import importlib
import os
import pkgutil
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

HEADER = "| Workload | agog | Peer | Its time | Ratio | Must | Aim |\n|---|--:|---|--:|--:|--:|--:|"
SAMPLE_SECONDS = 0.05
PAUSE = 0.3  # OpenBLAS and OpenMP spin for up to half as long after their last job.
GLANCE = 0.005  # seconds between two checks for idle threads

PROGRAM = """
import time
{setup}
began = time.perf_counter()
{work}
print(float(result), time.perf_counter() - began)
"""


def example(name: str) -> Any:
    if (folder := str(Path(__file__).parents[1] / "examples")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def normal(shape: tuple[int, ...], dtype: Any = np.float32) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _await_idle_threads(limit: float) -> None:
    """Sleep until this process stops using the processor, or for `limit` seconds."""
    for _ in range(round(limit / GLANCE)):
        used = time.process_time()
        time.sleep(GLANCE)
        if time.process_time() - used < GLANCE / 10:
            return


class Contender(Protocol):
    def result(self) -> Any:
        """Do the work once, and return what it computed."""

    def seconds(self) -> float:
        """One sample of the time that the work takes."""


class Statement:
    """An expression, timed in a loop with no call around it.

    Args:
        pause: The most seconds to wait, before a sample, for other libraries' threads to stop spinning.
        repeats: How many times the expression does the work.
        wait: Is called before each reading of the clock, to wait for the work that a GPU still has to do.
        sample: The least seconds that a sample takes.
    """

    def __init__(
        self,
        text: str,
        names: Mapping[str, Any],
        *,
        pause: float = 0,
        repeats: int = 1,
        wait: Callable[[], None] = lambda: None,
        sample: float = SAMPLE_SECONDS,
    ) -> None:
        def clock() -> float:
            wait()
            return time.perf_counter()

        self._text, self._names, self._pause, self._repeats = text, dict(names), pause, repeats
        self._timer = timeit.Timer(text, "import gc; gc.enable()", clock, self._names)
        self._loops, self._sample = 0, sample

    def result(self) -> Any:
        return eval(self._text, self._names)

    def seconds(self) -> float:
        if not self._loops:
            self._loops = 1
            self._timer.timeit(1)  # A first call may import or compile.
            while self._timer.timeit(self._loops) < self._sample:
                self._loops *= 2
        if self._pause:
            _await_idle_threads(self._pause)
            # Threads that slept take milliseconds to spread out over the cores.
            self._timer.timeit(max(1, self._loops // 2))
        return self._timer.timeit(self._loops) / self._loops / self._repeats


class NewProcess:
    """Times `work` in a new interpreter. agog's disk cache is empty, unless it `is_warm` from a first run."""

    def __init__(self, work: str, setup: str = "", *, is_warm: bool = False) -> None:
        self._program = PROGRAM.format(setup=setup, work=work)
        self._kept = tempfile.TemporaryDirectory() if is_warm else None

    def _run(self) -> list[float]:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"AGOG_CACHE_DIR": self._kept.name if self._kept else empty}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages have their bytecode.
            command, root = [sys.executable, "-c", self._program], Path(__file__).parent.parent
            return [
                float(word) for word in subprocess.check_output(command, env=environment, cwd=root).split()
            ]

    def result(self) -> float:
        return self._run()[0]

    def seconds(self) -> float:
        return self._run()[1]


class Goal(NamedTuple):
    """The ratio to reach against the fastest of some peers. Below `must` a run fails; `aim` is a hope."""

    peers: tuple[str, ...]
    must: float
    aim: float | None


def require_close(ours: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4 * np.abs(ours).max())


@dataclass(frozen=True)
class Workload:
    """One piece of work, which agog and its peers each do.

    `prepare` returns the contenders by name, "agog" among them. `compare` raises if two results differ,
    and is not given those of the `unchecked`. With `is_memory`, the contenders' samples are bytes and not
    seconds.
    """

    name: str
    prepare: Callable[[], Mapping[str, Contender]]
    goals: list[Goal]
    max_rounds: int = 1000
    compare: Callable[[np.ndarray, np.ndarray], None] = require_close
    is_memory: bool = False
    unchecked: tuple[str, ...] = ()


def workloads_of_modules(package: str) -> Iterator[Workload]:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        yield from importlib.import_module(f"{package}.{module.name}").workloads()


class Row(NamedTuple):
    workload: str
    ours: float
    peer: str
    theirs: float
    ratio: float
    goal: Goal
    is_memory: bool = False

    @property
    def is_met(self) -> bool:
        return self.ratio >= self.goal.must

    def __str__(self) -> str:
        """The measurements and how they compare with the goal, as a table row under `HEADER`."""
        aim = "" if self.goal.aim is None else f"{self.goal.aim:g}x"
        verdict = "" if self.is_met else " (short)"
        ours, theirs = (
            f"{x / 1e6:.0f} MB" if self.is_memory else _duration(x) for x in (self.ours, self.theirs)
        )
        cells = self.workload, ours, self.peer, theirs, ratio_text(self.ratio) + verdict
        return f"| {' | '.join(cells)} | {self.goal.must:g}x | {aim} |"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}x"


def _duration(seconds: float) -> str:
    scale, unit = next(
        pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if seconds >= pair[0]
    )
    return f"{float(f'{seconds / (scale or 1e-9):.3g}'):g} {unit}"


def _as_numpy(result: Any) -> Any:
    if str(getattr(result, "dtype", "")).endswith("bfloat16"):
        result = result.float() if hasattr(result, "detach") else result.astype("float32")
    return np.asarray(result.detach().cpu() if hasattr(result, "detach") else result)


def measure(workload: Workload, rounds: int) -> Iterator[Row]:
    contenders = workload.prepare()
    results = {
        name: _as_numpy(x.result()) for name, x in contenders.items() if name not in workload.unchecked
    }
    for name, result in results.items():
        try:
            workload.compare(results["agog"], result)
        except AssertionError as error:
            error.add_note(f"in {workload.name}: {name}")
            raise
    names, samples = list(contenders), []
    for number in range(min(rounds, workload.max_rounds)):
        samples.append({name: contenders[name].seconds() for name in (names[::-1] if number % 2 else names)})
    medians = {name: statistics.median(sample[name] for sample in samples) for name in names}
    for goal in workload.goals:
        peer = min(medians.keys() & goal.peers, key=medians.__getitem__)
        ratio = statistics.median(sample[peer] / sample["agog"] for sample in samples)
        yield Row(workload.name, medians["agog"], peer, medians[peer], ratio, goal, workload.is_memory)


def describe_machine(threads: int, peers: Sequence[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")  # Only Linux has it.
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", *peers, "llvmlite"))
    processor = found[1] if found else platform.machine()
    pools = importlib.import_module("threadpoolctl").threadpool_info()
    kernels = {f"OpenBLAS for {x['architecture']}" for x in pools if x["internal_api"] == "openblas"}
    if "torch" in peers:
        kernels.add(f"PyTorch for {importlib.import_module('torch').backends.cpu.get_cpu_capability()}")
    kernels.add(
        f"agog for vectors of {importlib.import_module('agog.backend.machine').host().vector_bits} bits"
    )
    versions = f"Python {platform.python_version()}, {libraries}"
    return f"{processor}, {threads} threads; {versions}. The kernels: {', '.join(sorted(kernels))}."
