"""Packs temporary buffers into one workspace, by best fit. Buffers whose live ranges do not
overlap may share bytes."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from agog.ir.graph import Value
from agog.ir.sizes import is_size, maximum

ALIGNMENT = 64
_ENDLESS = 1 << 256


class LiveRange(NamedTuple):
    """The positions of the first and the last operation that use a block."""

    first: int
    last: int


def pack(ranges: Mapping[Value, LiveRange]) -> dict[Value, int]:
    """An offset in bytes for each block."""
    events = [
        (position, ends, block)
        for block, live_range in ranges.items()
        for ends, position in enumerate(live_range)
    ]
    is_symbolic = any(is_size(block.type.nbytes) for block in ranges)
    gaps = _Blocks() if is_symbolic else _Gaps()
    offsets: dict[Value, int] = {}
    for _, ends, block in sorted(events, key=lambda event: event[:2]):
        size = room_for(block)
        if ends:
            gaps.give_back(offsets[block], offsets[block] + size)
        else:
            offsets[block] = gaps.take(size)
    return offsets


def room_for(block: Value) -> int:
    """Its bytes, in whole cache lines."""
    lines: int = maximum(1, (block.type.nbytes + ALIGNMENT - 1) // ALIGNMENT)
    return lines * ALIGNMENT


class _Blocks:
    """The free list for symbolic sizes, which cannot be ordered: a block is reused only for its own size."""

    def __init__(self) -> None:
        self._free: dict[Hashable, list[int]] = {}
        self._end = 0

    def take(self, size: int) -> int:
        if free := self._free.get(repr(size)):
            return free.pop()
        start, self._end = self._end, self._end + size
        return start

    def give_back(self, low: int, high: int) -> None:
        self._free.setdefault(repr(high - low), []).append(low)


class _Gaps:
    """The free list. It is indexed by size and by both ends, so that no operation searches all of it."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._highs: dict[int, int] = {}  # by low end
        self._lows: dict[int, int] = {}  # by high end
        self.give_back(0, _ENDLESS)

    def take(self, size: int) -> int:
        """The start of the smallest gap that fits."""
        room, low = self._by_size[bisect.bisect(self._by_size, (size, -1))]
        self._remove(low)
        if room > size:
            self.give_back(low + size, low + room)
        return low

    def give_back(self, low: int, high: int) -> None:
        if high in self._highs:
            high = self._remove(high)
        if low in self._lows:
            self._remove(low := self._lows[low])
        self._highs[low], self._lows[high] = high, low
        bisect.insort(self._by_size, (high - low, low))

    def _remove(self, low: int) -> int:
        """Forget the gap that starts here, and return its end."""
        high = self._highs.pop(low)
        del self._lows[high], self._by_size[bisect.bisect_left(self._by_size, (high - low, low))]
        return high
