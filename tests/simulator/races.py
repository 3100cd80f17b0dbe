"""Finds accesses by different threads that nothing orders, which running in lockstep would hide.

A clock ticks at each synchronisation, and an access is stamped with the time and the thread.
"""

import numpy as np

from simulator.errors import Fault
from simulator.values import S64, spread

THREAD_BITS = 40
THREAD = (1 << THREAD_BITS) - 1
LONGEST_LOG = 1 << 21  # accesses


class Order:
    """What is known to have happened before what, in one launch."""

    def __init__(self, blocks, stride):
        self.clock, self._stride = 1, stride
        self._barrier, self._fence, self._release, self._acquire = np.zeros((4, blocks), S64)
        self._warp_barrier = None

    def _tick(self):
        self.clock += 1
        return self.clock

    def barrier(self, blocks):
        self._barrier[blocks] = self._tick()

    def warp_barrier(self, threads):
        if self._warp_barrier is None:
            self._warp_barrier = np.zeros(len(self._barrier) * self._stride, S64)
        self._warp_barrier[threads] = self._tick()

    def fence(self, threads):
        self._fence[threads // self._stride] = self._tick()

    def atomic(self, threads):
        """A fence and then an atomic publish a block's past to any block that uses an atomic later."""
        blocks = threads // self._stride
        self._release[blocks], self._acquire[blocks] = self._fence[blocks], self._tick()

    def is_unordered(self, stamps, threads):
        times, others = stamps >> THREAD_BITS, stamps & THREAD
        unordered = (stamps != 0) & (others != threads)
        if unordered.any():
            mine, theirs = threads // self._stride, others // self._stride
            unordered &= (mine != theirs) | (times >= self._barrier[mine])
            unordered &= times >= np.minimum(self._release[theirs], self._acquire[mine])
            if self._warp_barrier is not None:
                met = np.minimum(self._warp_barrier[threads], self._warp_barrier[others])
                unordered &= (threads >> 5 != others >> 5) | (times >= met)
        return unordered


class History:
    """The last two threads to access each cell of a region in one way.

    Accesses wait in a log until something could conflict with them, which in most kernels nothing does.
    """

    def __init__(self, size):
        self._size, self._log, self._logged = size, [], 0
        self._cell = self._stamps = None

    def add(self, offsets, size, threads, time):
        self._log.append((offsets, size, threads, time))
        self._logged += len(threads)
        if self._logged > LONGEST_LOG:
            self._settle(size)

    def stamps(self, offsets, size):
        """By which of the two, access, and cell of the access."""
        self._settle(size)
        return self._stamps.take(self._cells(offsets, size), axis=1)

    def _cells(self, offsets, size):
        return (offsets // self._cell)[:, None] + np.arange(size // self._cell)

    def _settle(self, size):
        cell = min([size, *[entry[1] for entry in self._log]])
        if self._stamps is None:
            self._cell, self._stamps = cell, np.zeros((2, self._size // cell), S64)
        elif cell < self._cell:
            self._cell, self._stamps = cell, self._stamps.repeat(self._cell // cell, axis=1)
        last, other = self._stamps
        for offsets, size, threads, time in self._log:
            cells = self._cells(spread(offsets, len(threads)), size).ravel()
            stamps = (threads | time << THREAD_BITS).repeat(size // self._cell)
            before = last[cells]
            last[cells] = stamps
            now = last[cells]
            displaced = (before != 0) & ((before ^ now) & THREAD != 0)
            other[cells[displaced]] = before[displaced]
            # Backwards, so that the two threads are as far apart as can be.
            lost = np.flatnonzero(now != stamps)[::-1]
            other[cells[lost]] = stamps[lost]
        self._log, self._logged = [], 0


class Watch:
    """The accesses to the regions of one space."""

    def __init__(self, order, describe, has_cas):
        self._order, self._describe, self._histories = order, describe, {}
        # LLVM begins a compare-and-swap loop with a plain load.
        self._conflicts = {
            "read": ("write",) if has_cas else ("write", "atomic"),
            "atomic": ("write",) if has_cas else ("write", "read"),
            "write": ("write", "read", "atomic"),
        }

    def forget(self):
        self._histories.clear()

    def access(self, kind, region, offsets, size, threads, changes=None):
        """`changes()` says which threads' writes alter memory: the others cannot conflict with a write."""
        for earlier in self._conflicts[kind]:
            if history := self._histories.get((region, earlier)):
                stamps = history.stamps(spread(offsets, len(threads)), size)
                races = self._order.is_unordered(stamps, threads[:, None])
                if changes and earlier == "write" and races.any():
                    races &= changes()[:, None]
                if races.any():
                    which, at, cell = np.argwhere(races)[0]
                    offset = spread(offsets, len(threads))[at] % region.pitch
                    other = self._describe(stamps[which, at, cell] & THREAD)
                    message = (
                        f"this {kind} at offset {offset} of {region} races with the {earlier} by {other}"
                    )
                    raise Fault(message, threads[at])
        if (region, kind) not in self._histories:
            self._histories[region, kind] = History(region.pitch * region.copies)
        self._histories[region, kind].add(offsets, size, threads, self._order.clock)

    def refuse_written(self, region, offsets, size, threads):
        """The cache behind ld.global.nc need not see any write of the same launch."""
        for kind in ("write", "atomic"):
            history = self._histories.get((region, kind))
            if history and (stale := history.stamps(offsets, size).any(axis=(0, 2))).any():
                raise Fault(
                    f"a non-coherent load of what this launch wrote to {region}", threads[stale.argmax()]
                )
