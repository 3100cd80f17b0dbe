"""Ends a rank that waits to join a job which can never be complete.

Joining blocks inside MPI, with the GIL held, until every rank has come. MPICH's launcher takes no notice of a
rank that exits before it has come, and such a rank may not even have imported agog. So while a rank joins,
a second process watches it. That kills the rank if need be, since any launcher then ends the job.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from agog.backend.system.process import kill, living_processes

POLL_SECONDS = 1.0
FORWARDING_SECONDS = 0.2  # A launcher that ends a job drops the output that it has not yet read.
PROXY = "hydra_pmi_proxy"  # MPICH's process on each machine, whose children are the ranks there

# The watchdog's program. An empty module stands in for `agog`, so that it loads neither NumPy nor LLVM.
_PROGRAM = f"""
import sys, types
_, process, timeout, *folders = sys.argv
sys.modules["agog"] = package = types.ModuleType("agog")
package.__path__ = folders
from {__name__} import _main
_main(int(process), float(timeout))
"""


@contextlib.contextmanager
def watched(timeout: float) -> Iterator[None]:
    """This process is killed if the block takes too long, or if a rank on this machine ends meanwhile."""
    arguments = str(os.getpid()), str(timeout), *sys.modules["agog"].__path__
    command = [sys.executable, "-I", "-S", "-B", "-c", _PROGRAM, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _local_ranks(process: int) -> set[int]:
    """The living ranks under the same proxy as this process, or none if it has no proxy."""
    living = living_processes()
    while process in living and living[process][0] != PROXY:
        process = living[process][1]
    return {child for child, (_, parent) in living.items() if parent == process and process in living}


def _watch(process: int, timeout: float) -> str | None:
    """Returns why the process should wait no longer, or None if it has ended."""
    # Nothing is written to the standard input, so a read returns only when the watched process has ended.
    (reader := threading.Thread(target=os.read, args=(0, 1), daemon=True)).start()
    deadline, before = time.monotonic() + timeout, set[int]()
    while (left := deadline - time.monotonic()) > 0:
        reader.join(min(left, POLL_SECONDS))
        if not reader.is_alive():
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
            kill(process)  # A rank that is inside MPI would never run a handler in Python.
