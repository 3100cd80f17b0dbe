"""Counts of the work that a warmed-up program should no longer be doing."""

from dataclasses import dataclass


@dataclass
class Counters:
    kernels_compiled: int = 0
    disk_cache_hits: int = 0
    slow_path_calls: int = 0


counters = Counters()
