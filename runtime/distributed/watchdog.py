"""Ends a rank that waits to join a job which can never be complete.

Joining blocks inside MPI, with the GIL held, until every rank has come. MPICH's launcher takes no notice of a
rank that exits before it has come, and such a rank may not even have imported agog. So while a rank joins,
this file runs beside it as a script. It kills the rank if need be, since any launcher then ends the job.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

POLL_SECONDS = 1.0
FORWARDING_SECONDS = 0.2  # A launcher that ends a job drops the output that it has not yet read.
PROXY = "hydra_pmi_proxy"  # MPICH's process on each machine, whose children are the ranks there
KILL = 9  # No other signal gets through to a rank that handles it in Python.


@contextlib.contextmanager
def watched(timeout: float) -> Iterator[None]:
    """This process is killed if the block takes too long, or if a rank on this machine ends meanwhile."""
    command = [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(timeout)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _living() -> dict[int, tuple[str, int]]:
    """The name and the parent of each process that has not ended. Only Linux lists any."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):  # It has just ended.
            name, _, rest = path.read_text(errors="replace").partition("(")[2].rpartition(")")
            state, parent, _ = rest.split(maxsplit=2)
            if state != "Z":
                found[int(path.parent.name)] = name, int(parent)
    return found


def _local_ranks(process: int) -> set[int]:
    """The living ranks under the same proxy as this process, or none if it has no proxy."""
    living = _living()
    while process in living and living[process][0] != PROXY:
        process = living[process][1]
    return {child for child, (_, parent) in living.items() if parent == process and process in living}


def _watch(process: int, timeout: float) -> str | None:
    """Returns why the process should wait no longer, or None if it has ended."""
    deadline, before = time.monotonic() + timeout, set[int]()
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
        if os.getppid() != process:
            return None
        ranks = _local_ranks(process)
        # It takes two looks, because at the first the proxy may still be starting them.
        if ranks == before and 0 < len(ranks) < int(os.environ.get("MPI_LOCALNRANKS", 0)):
            return "a rank on this machine has exited without joining"
        before = ranks
    return f"the ranks have not all joined within init's timeout of {timeout:g} s"


def _main(process: int, timeout: float) -> None:
    if (cause := _watch(process, timeout)) is not None:
        try:
            print(f"agog: {cause}, which ends the job", file=sys.stderr, flush=True)
            time.sleep(FORWARDING_SECONDS)
        finally:
            os.kill(process, KILL)


if __name__ == "__main__":
    _main(int(sys.argv[1]), float(sys.argv[2]))
