"""Counts the cores that this process may keep busy, for the size of the thread pool."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def allowed_cores() -> set[int]:
    """The numbers of those in its affinity mask. Only Linux tells, so elsewhere they are all."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def core_count() -> int:
    """The allowed cores, or fewer if a cgroup has a CPU quota.

    More threads than the quota allows would use it up early, and all be throttled until the next period.
    """
    return min([len(allowed_cores()), *quotas(Path("/proc/self"))])


def quotas(process: Path) -> Iterator[int]:
    """The CPU quota of each cgroup above a process (its folder in /proc), in cores, rounded up."""
    for folder in _groups(process):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # versions 2 and 1
            with contextlib.suppress(OSError, ValueError):  # No limit is written as "max", or as -1.
                quota, period = (int(x) for name in names for x in (folder / name).read_bytes().split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)


def _groups(process: Path) -> Iterator[Path]:
    """The folders of the process's cgroups and of their ancestors, as far as they are mounted."""
    try:
        memberships, mounts = (os.fsdecode((process / x).read_bytes()) for x in ("cgroup", "mountinfo"))
    except OSError:
        return
    paths = {}
    for line in memberships.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts.splitlines():
        place, _, system = (part.split() for part in line.partition(" - "))
        if system and (group := paths.get(system[0])):
            # A container often has its own group mounted as the root.
            root, mounted = place[3:5]
            inside = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (mounted / each for each in (inside, *inside.parents))
