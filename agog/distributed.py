"""Collectives, for a program that runs as several processes, or ranks, under MPI.

With no launcher the process is a job of one rank, so the same program runs alone.
"""

from agog.frontend.ops.distributed import all_gather, all_reduce, barrier, broadcast, init, rank, size
from agog.frontend.pickling.public_names import publish as _publish

__all__ = ["all_gather", "all_reduce", "barrier", "broadcast", "init", "rank", "size"]

_publish(globals())
