"""Times the staged step of examples/data_parallel.py on two ranks and on one: `python -m benchmarks.ranks`.

The all-reduce is timed apart, as a staged call of its own on tensors like the step's.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import example, ratio_text

JOBS = (1, 1), (1, 2), (2, 1)  # ranks, and the threads of each
BATCHES = 64, 4096  # The first is the example's own.
CALLS, SAMPLES = 50, 11
RANK = "from benchmarks.ranks import report; report()"


def _seconds(call: Callable[[], object]) -> float:
    """Every rank makes the same number of calls, so that they keep in step."""
    call()
    return (
        statistics.median(timeit.repeat(call, "import gc; gc.enable()", number=CALLS, repeat=SAMPLES)) / CALLS
    )


def _measure(batch: int) -> tuple[float, float]:
    """The seconds of a step, and of its all-reduce."""
    import agog as ag

    program, ranks = example("data_parallel"), ag.distributed
    pixels, digits = program.load_digits(return_X_y=True)
    model = program.new_model()
    step = ag.function(
        program.make_step(model, ag.asarray(pixels / 16, ag.float32), ag.asarray(digits), batch)
    )
    rows = ag.arange(ranks.rank(), batch, ranks.size()) % len(digits)
    reduce, sent = ag.function(ranks.all_reduce), [ag.asarray(0.0), *(x * 1 for x in model.parameters())]
    return _seconds(lambda: step(rows)), _seconds(lambda: reduce(sent))


def report() -> None:
    """What each rank runs."""
    from agog.distributed import rank

    times = list(map(_measure, BATCHES))
    if rank() == 0:
        print(json.dumps(times))


def main() -> None:
    beside = Path(sys.executable).parent  # where the mpich wheel puts it
    if (mpiexec := shutil.which("mpiexec", path=f"{beside}{os.pathsep}{os.environ['PATH']}")) is None:
        sys.exit("this needs mpiexec: pip install mpi4py mpich")
    found = {}
    for ranks, threads in JOBS:
        command = [mpiexec, "-n", str(ranks), sys.executable, "-c", RANK]
        environment = os.environ | {"AGOG_THREADS": str(threads), "OMP_NUM_THREADS": "1"}
        printed = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1])
        found[ranks, threads] = json.loads(printed)
    print("| Batch | Ranks | Threads of each | Step | Its all-reduce | The rest | Speed-up |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for at, batch in enumerate(BATCHES):
        for job, times in found.items():
            step, reduction = times[at]
            parts = (f"{1e6 * x:,.0f} µs" for x in (step, reduction, step - reduction))
            cells = batch, *job, *parts, ratio_text(found[JOBS[0]][at][0] / step)
            print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
