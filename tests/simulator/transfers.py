"""Checked reads and writes of memory, by many threads at once."""

from typing import NamedTuple

import numpy as np

from simulator.errors import Fault
from simulator.memory import IN_FLIGHT, VARIABLE_BITS, WINDOWS, WRITTEN, Region, out_of_bounds, space_of
from simulator.values import S64, U8, U64, UNSIGNED, spread

ALL = slice(None)


class Part(NamedTuple):
    """Those threads of an access that fall in one region."""

    which: object  # an index into all the threads of the access
    threads: np.ndarray
    region: Region
    offsets: np.ndarray  # into the region's data: one for each thread, or one for all


def locate(batch, threads, space, addresses, size, align=None):
    """Split an access into Parts, and check its bounds and alignment. The generic space is None."""
    align = align or size
    if int(np.bitwise_or.reduce(addresses)) % align:
        at = np.flatnonzero(addresses % align)[0]
        raise Fault(f"misaligned: address {addresses[at]:#x} is no multiple of {align}", threads[at])
    parts, which, places = [], ALL, None
    while True:
        region, start = _region(batch, space, int(addresses[0]), threads[0])
        offsets = addresses - U64.type(start)
        if int(np.maximum.reduce(offsets)) + size <= region.size:
            return [*parts, _part(batch, which, threads, region, offsets)]
        inside = offsets < max(region.size - size + 1, 0)
        if not inside[0]:
            raise Fault(out_of_bounds(region, int(addresses[0]) - start, size), threads[0])
        places = np.arange(len(threads)) if places is None else places
        parts.append(_part(batch, places[inside], threads[inside], region, offsets[inside]))
        which = places = places[~inside]
        threads, addresses = threads[~inside], addresses[~inside]


def _region(batch, space, address, thread):
    """The region that an address is meant for, and where it starts in the same space."""
    window = 0
    if space is None:
        space = space_of(address)
        window = WINDOWS.get(space, 0)
    if space == "global":
        try:
            region = batch.launch.heap.find(address)
        except Fault as fault:
            raise Fault(str(fault), thread) from None
    elif (region := batch.region(address - window >> VARIABLE_BITS)) is None or region.space != space:
        raise Fault(f"address {address:#x} is in no {space} variable", thread)
    return region, region.address + window


def _part(batch, which, threads, region, offsets):
    offsets = offsets.view(S64)
    if region.copies > 1:
        copy = threads - batch.first_thread
        offsets = offsets + (copy // batch.launch.stride if region.space == "shared" else copy) * region.pitch
    return Part(which, threads, region, offsets)


def rows(data, dtype, count):
    """Bytes as the aligned vectors that they hold."""
    return data.view(dtype).reshape(-1, count)


def states(part, size):
    """Of the bytes of each access to shared memory."""
    return rows(part.region.states, U8, size).take(part.offsets // size, axis=0)


def set_states(part, size, state):
    word = UNSIGNED[min(size, 8)]
    rows(part.region.states, word, size // word.itemsize)[part.offsets // size] = state * (
        256**word.itemsize // 255
    )


def watch(batch, kind, part, size, changes=None):
    """Check an access against those before it, and remember it."""
    _, threads, region, offsets = part
    if region.space == "global":
        batch.launch.watch.access(kind, region, offsets, size, threads, changes)
    elif region.space == "shared":
        batch.watch.access(kind, region, offsets, size, threads, changes)
        found = states(part, size)
        if (bad := found == IN_FLIGHT if kind == "write" else found != WRITTEN).any():
            at, byte = np.argwhere(bad)[0]
            reason = "awaits a cp.async" if found[at, byte] == IN_FLIGHT else "was never written"
            raise Fault(f"offset {offsets[at] % region.pitch + byte} of {region} {reason}", threads[at])
    elif kind != "read" and (kind, region.space) != ("write", "local"):
        raise Fault(f"{region} allows no {kind} access", threads[0])


def load(batch, threads, space, addresses, dtype, count=1, kind="read", is_coherent=True):
    """A row of `count` numbers for each thread, or one row for all."""
    size = dtype.itemsize * count
    parts = locate(batch, threads, space, addresses, size)
    result = np.empty((len(threads), count), dtype) if len(parts) > 1 else None
    for part in parts:
        watch(batch, kind, part, size)
        if not is_coherent:
            batch.launch.watch.refuse_written(part.region, part.offsets, size, part.threads)
        found = rows(part.region.data, dtype, count).take(part.offsets // size, axis=0)
        if result is None:
            return found
        result[part.which] = found
    return result


def store(batch, threads, space, addresses, values, kind="write"):
    """`values` has a row for each thread."""
    for part in locate(batch, threads, space, addresses, values[0].nbytes):
        store_part(batch, part, values[part.which], kind)


def store_part(batch, part, values, kind="write"):
    size, region = values[0].nbytes, part.region
    memory, at = rows(region.data, values.dtype, values.shape[1]), spread(part.offsets // size, len(values))
    watch(batch, kind, part, size, lambda: (memory[at] != values).any(axis=1))
    memory[at] = values
    if region.space == "shared":
        set_states(part, size, WRITTEN)
    if kind == "write" and np.count_nonzero(lost := memory.take(at, axis=0) != values):
        loser = lost.any(axis=1).argmax()
        other = batch.launch.describe(part.threads[at == at[loser]][-1])
        where = f"offset {at[loser] * size % region.pitch} of {region}"
        raise Fault(f"this write at {where} races with the write by {other}", part.threads[loser])
