"""Packs temporary buffers into one workspace, by best fit. Buffers whose live ranges do not
overlap may share bytes."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from typing import NamedTuple

from agog.ir.graph import Value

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
    gaps = _Gaps()
    offsets: dict[Value, int] = {}
    for _, ends, block in sorted(events, key=lambda event: event[:2]):
        size = max(1, -(-block.type.nbytes // ALIGNMENT)) * ALIGNMENT
        if ends:
            gaps.give_back(offsets[block], offsets[block] + size)
        else:
            offsets[block] = gaps.take(size)
    return offsets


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
