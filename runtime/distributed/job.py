"""Finds this process's rank and the size of its job, from the launcher's environment variables and from MPI.

A process that no launcher started is a job of one rank, and does not import mpi4py.
"""

from __future__ import annotations

import os
import socket
import sys
import threading
from typing import TYPE_CHECKING, NamedTuple

from agog.backend.system.cores import allowed_cores
from agog.backend.system.process import at_fork
from agog.runtime.context import settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from agog.runtime.distributed.group import ProcessGroup

# The variables in which a launcher gives the rank and, if it does, the number of ranks. Slurm's come last,
# since an mpiexec that starts its daemons with srun passes theirs on.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", None),
    ("PMI_ID", None),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Job(NamedTuple):
    rank: int
    size: int
    group: ProcessGroup | None = None  # A rank that is alone has none.


class _LauncherInfo(NamedTuple):
    """What a launcher's variables say. `evidence` has those variables as text, for error messages."""

    rank: int
    size: int | None
    evidence: str


_job: Job | None = None
_lock, _forked_while_joining = threading.Lock(), False


def job() -> Job:
    """This process's job. The first call joins it, and waits for the other ranks to do so."""
    global _job
    if _job is None:
        with _lock:
            if _forked_while_joining and (launch := _launch()) and launch.size != 1:
                raise RuntimeError("this process is a fork of a rank, and cannot join the job")
            _job = _job or _join()
    return _job


def _in_child() -> None:
    """A fork cannot wait for the lock, because joining waits for the other ranks."""
    global _lock, _forked_while_joining
    _lock, _forked_while_joining = threading.Lock(), _forked_while_joining or _lock.locked()


at_fork(after_in_child=_in_child)


def _launch() -> _LauncherInfo | None:
    for names in LAUNCHERS:
        found = {name: os.environ.get(name, "") for name in names if name}
        if all(map(str.isdecimal, found.values())):
            rank, *size = map(int, found.values())
            return _LauncherInfo(rank, size[0] if size else None, " ".join(map("=".join, found.items())))
    return None


def _join() -> Job:
    launch = _launch()
    if launch is None or launch.size == 1:
        loaded = sys.modules.get("mpi4py.MPI")  # The program may know of a launcher that agog does not.
        if loaded is None or not loaded.Is_initialized() or loaded.Is_finalized():
            return Job(0, 1)
    world = _world(launch)
    if world.size == 1:
        return Job(0, 1)
    from agog.runtime.distributed.endings import watch_for_the_end
    from agog.runtime.distributed.group import ProcessGroup

    group = ProcessGroup(world.Dup())  # The program's own messages cannot meet those on a duplicate.
    watch_for_the_end(group)
    settings.share_cores(_neighbours(group.communicator))
    return Job(world.rank, world.size, group)


def _world(launch: _LauncherInfo | None) -> Intracomm:
    started = f"a launcher started this process as one of several ranks ({launch and launch.evidence})"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The latter means that it found no MPI library.
        raise ImportError(
            f"{started}, but mpi4py cannot be loaded: {error}. Install agog[mpi], and an MPI library"
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
    world = MPI.COMM_WORLD
    if launch and (launch.rank != world.rank or launch.size not in (None, world.size)):
        raise RuntimeError(
            f"{started}, but to MPI it is rank {world.rank} of {world.size}. Use the launcher that belongs "
            f"to mpi4py's library, which is {MPI.get_vendor()[0]}"
        )
    if world.size > 1 and MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise RuntimeError(
            "an executor calls MPI from its own thread, so MPI needs THREAD_SERIALIZED or more"
        )
    return world


def _neighbours(communicator: Intracomm) -> int:
    """How many ranks may run on the cores that this one may, itself among them."""
    host, cores = socket.gethostname(), allowed_cores()
    places = communicator.allgather((host, cores))
    return sum(other == host and not cores.isdisjoint(theirs) for other, theirs in places)
