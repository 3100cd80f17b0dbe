"""Counts compilations, loads from the disk cache and slow-path calls, for tests and benchmarks."""

from dataclasses import dataclass


@dataclass
class Counters:
    kernels_compiled: int = 0
    disk_cache_hits: int = 0
    slow_path_calls: int = 0


counters = Counters()
