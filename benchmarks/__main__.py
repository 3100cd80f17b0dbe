"""Runs each workload on agog and on its peers, and prints the ratios as a Markdown table."""

import argparse
import importlib
import importlib.util
import os
import re
import statistics
import sys
from pathlib import Path

GROUPS = (
    "overhead",
    "latency",
    "sizes",
    "runtime",
    "kernels",
    "products",
    "programs",
    "loops",
    "cliffs",
    "library",
    "models",
    "scaling",
    "sweep",
)
BOTH = "torch", "jax"
PEERS = {  # of the groups that do not have just those two
    "overhead": (*BOTH, "numba"),
    "loops": (*BOTH, "numba"),
    "models": (*BOTH, "transformers"),
    "library": (*BOTH, "scipy"),
    "sizes": (),
    "gpu": ("torch",),
    "npbench": ("numba",),
}
# Each of these can hold a peer to older instructions than the processor has.
LIMITS = (
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES"),
    *("ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"),
)


def _cores() -> list[int]:
    """agog has this too, but must not be imported until the threads are set."""
    return sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


def _prepare_libraries(threads: int) -> None:
    """Give each library its best kernels and so many threads. It reads these settings when it is imported."""
    for name in "AGOG_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
        os.environ[name] = str(threads)
    os.environ["JAX_PLATFORMS"] = "cpu"
    for name in LIMITS:
        os.environ.pop(name, None)
    if sys.platform == "linux":
        os.sched_setaffinity(0, _cores()[:threads])  # XLA has no setting, and goes by the affinity.
        if "avx512bw" in Path("/proc/cpuinfo").read_text():  # OpenBLAS uses AVX2 on a model it does not know.
            os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"


def main() -> int:
    cores = len(_cores())
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "groups",
        nargs="*",
        metavar="group",
        help=f"any of {', '.join(GROUPS)}, as by default; or gpu",
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the workloads that match")
    parser.add_argument(
        "--npbench",
        type=Path,
        metavar="FOLDER",
        help="run NPBench from this checkout, in place of the groups; or with --record, beside them",
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--threads", type=int, default=cores, help="except on Linux, JAX still uses every core"
    )
    parser.add_argument(
        "--record", action="store_true", help="also rewrite the table in docs/performance.md, and the chart"
    )
    options = parser.parse_args()
    if options.record and (options.groups or options.only or not options.npbench):
        parser.error("--record replaces every figure, so it needs --npbench, and takes no groups or --only")
    if not set(options.groups) <= {*GROUPS, "gpu"} or options.rounds < 1 or not 1 <= options.threads <= cores:
        parser.error(
            f"the groups are {', '.join(GROUPS)} and gpu; rounds start at 1; threads go from 1 to {cores}"
        )
    if options.npbench and (options.groups or not (options.npbench / "bench_info").is_dir()):
        parser.error("--npbench takes no groups, and a checkout of github.com/spcl/npbench")
    groups = [*GROUPS * options.record, "npbench"] if options.npbench else options.groups or GROUPS
    peers = list(dict.fromkeys(peer for group in groups for peer in PEERS.get(group, BOTH)))
    needed = *peers, "threadpoolctl", *["matplotlib"] * options.record
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        parser.error(f"these must be installed: pip install {' '.join(missing)}")

    _prepare_libraries(options.threads)
    import agog as ag
    from benchmarks import harness

    if "gpu" in options.groups:
        try:
            ag.device("cuda")
        except ag.errors.DeviceError as error:
            parser.error(str(error))
        if not importlib.import_module("benchmarks.gpu").has_peer():
            parser.error("this PyTorch cannot use the GPU; install a build for CUDA")
    machine, found = harness.describe_machine(options.threads, peers), dict[str, list[harness.Row]]()
    print(machine, harness.HEADER, sep="\n\n")
    for group in groups:
        workloads = importlib.import_module(f"benchmarks.{group}").workloads
        rows = found.setdefault(group, [])
        for workload in workloads(options.npbench) if group == "npbench" else workloads():
            if re.search(options.only, workload.name):
                for row in harness.measure(workload, options.rounds):
                    rows.append(row)
                    if group != "sweep":
                        print(row, flush=True)
        if group == "sweep" and rows:
            print(*sorted(rows, key=lambda row: row.ratio), sep="\n")
            print(
                f"\nGeometric mean: {statistics.geometric_mean(row.ratio for row in rows):.2f}x", flush=True
            )
    if options.record:
        importlib.import_module("benchmarks.record").record(machine, found)
    return 0 if all(row.is_met for rows in found.values() for row in rows) else 1


sys.exit(main())
