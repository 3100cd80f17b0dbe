"""Describes the causes of slowness that show in a plan. The front end finds the others, while it traces."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from agog.runtime.profiling.costs import Cause, Cost

LEAST_COPY_SHARE = 0.1  # of a call's time. A copy that takes less is not worth mending.


def size_text(size: float) -> str:
    """A number of bytes as text, such as "1.5 KiB"."""
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while size >= 1024 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{round(size, 1):g} {units[0]}"


def cause_of(problem: str, function: str, cost: Cost, whole: float) -> Cause | None:
    """The cause for a part of a kernel, if it has a `problem`. The function's calls took `whole` seconds."""
    where, name = (function, cost.location), cost.name.rpartition("/")[2]
    if problem == "copy" and cost.seconds >= LEAST_COPY_SHARE * whole:
        what = f"A whole array of {size_text(cost.bytes)} is copied inside a loop"
        cure = (
            "An array is updated in place only if its old value is not used afterwards. Read what you need "
            "of that before the update, and keep only those elements"
        )
        return Cause("copy in a loop", *where, what, cure, cost.runs, cost.seconds)
    if problem == "callback":
        what = f"The compiled code stops to call Python for `{name}`"
        cure = "Compute it with agog's ops, or return the values and use them after the call"
    elif problem == "fallback":
        what = f"`{name}` has no kernel for this dtype, size and device, so it enters Python to run NumPy"
        cure = "Call it once on a batch and outside any loop, or use an op that has a kernel, such as `solve`"
    else:
        return None
    return Cause("python step", *where, what, cure, cost.runs, cost.seconds)


def merged_causes(causes: Iterable[Cause]) -> list[Cause]:
    """One for each kind, line and cure, in the words of the latest. The slowest come first."""
    found: dict[Hashable, Cause] = {}
    for cause in causes:
        old = found.get(key := (cause.kind, cause.function, cause.location[:2], cause.cure))
        if old is not None and cause.kind != "unrolled loop":  # Each call notes the same loop again.
            cause = cause._replace(times=old.times + cause.times, seconds=old.seconds + cause.seconds)
        found[key] = cause
    return sorted(found.values(), key=lambda cause: -cause.seconds)
