"""Collectives, for a program that runs as several ranks under MPI."""

from agog.frontend.ops.distributed import all_gather, all_reduce, barrier, broadcast, init, rank, size

__all__ = ["all_gather", "all_reduce", "barrier", "broadcast", "init", "rank", "size"]
