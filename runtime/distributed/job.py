"""Finds this process's rank and the size of its job, from the launcher's environment variables and from MPI.

A process that no launcher started is a job of one rank, and does not import mpi4py.
"""

from __future__ import annotations

import socket
import threading
from typing import TYPE_CHECKING, NamedTuple

from agog.backend.system.cores import allowed_cores
from agog.backend.system.process import at_fork
from agog.runtime.context import settings
from agog.runtime.distributed.endings import watch_for_the_end
from agog.runtime.distributed.group import ProcessGroup
from agog.runtime.distributed.launchers import Launch, find_launch, running_world
from agog.runtime.distributed.watchdog import watched

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

JOIN_SECONDS = 300.0


class Job(NamedTuple):
    rank: int
    size: int
    group: ProcessGroup | None = None  # A rank that is alone has none.


_job: Job | None = None
_lock, _forked_while_joining = threading.Lock(), False


def job(timeout: float = JOIN_SECONDS) -> Job:
    """This process's job. The first call joins it, and waits for the other ranks to do so."""
    global _job
    if _job is None:
        with _lock:
            if _forked_while_joining and (launch := find_launch()) and launch.size != 1:
                raise RuntimeError("this process is a fork of a rank, and cannot join the job")
            _job = _job or _join(timeout)
    return _job


def _in_child() -> None:
    """A fork cannot wait for the lock, because joining waits for the other ranks."""
    global _lock, _forked_while_joining
    _lock, _forked_while_joining = threading.Lock(), _forked_while_joining or _lock.locked()


at_fork(after_in_child=_in_child)


def _join(timeout: float) -> Job:
    launch = find_launch()
    # A program that has started MPI may know of a launcher that agog does not.
    if running_world() is None and (launch is None or launch.size == 1):
        return Job(0, 1)
    with watched(timeout):
        if (world := _world(launch)).size == 1:
            return Job(0, 1)
        group = ProcessGroup(world.Dup())  # The program's own messages cannot meet those on a duplicate.
    watch_for_the_end(group)
    settings.share_cores(_neighbours(group.communicator))
    return Job(world.rank, world.size, group)


def _world(launch: Launch | None) -> Intracomm:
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
