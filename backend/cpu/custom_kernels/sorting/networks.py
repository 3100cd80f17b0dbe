"""Bitonic sorting networks on a few vector registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from agog.backend.builder import Value

# The words of an item, or of a register of items. They are compared in order.
Item: TypeAlias = tuple[Value, ...]


def precedes(a: Item, b: Item) -> Value:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & precedes(a[1:], b[1:]))


def _ordered(a: Item, b: Item) -> tuple[Item, Item]:
    if len(a) == 1 and a[0].dtype.is_float:  # LLVM finds the two instructions only in this form.
        return (a[0].minimum(b[0]),), (a[0].maximum(b[0]),)
    in_order, pairs = precedes(a, b), list(zip(a, b, strict=True))
    return tuple([in_order.select(x, y) for x, y in pairs]), tuple([in_order.select(y, x) for x, y in pairs])


def sort(registers: Sequence[Item]) -> list[Item]:
    network = _Network(registers)
    network.bits.reverse()  # Any numbering of unsorted items will do. This one needs the fewest shuffles.
    return network.merge(range(len(network.bits)))


def merge(first: Sequence[Item], second: Sequence[Item]) -> list[Item]:
    """Of two sorted runs of the same length."""
    network = _Network([*first, *second])
    return network.merge([len(network.bits) - 1])


class _Network:
    """Each step compares the items whose ranks differ in one bit.

    That is a `min` and a `max` of whole registers if the bit selects the register. If it selects the lane, it
    first trades places with one that selects the register, by two shuffles for each pair of registers.

    Attributes:
        bits: For each bit of an item's place, the lane's first, which bit of its rank that is.
    """

    def __init__(self, registers: Sequence[Item]) -> None:
        self._registers, self._lanes = list(registers), registers[0][0].lanes
        self._lane_bits = self._lanes.bit_length() - 1
        self.bits = list(range((len(registers) * self._lanes).bit_length() - 1))

    def merge(self, levels: Sequence[int]) -> list[Item]:
        """For each level, merge the pairs of runs of `2**level` items."""
        steps = [(level, bit) for level in levels for bit in range(level, -1, -1)]
        last = range(self._lane_bits, len(self.bits))
        for at, (level, bit) in enumerate(steps):
            self._bring_out(bit, [*(each for _, each in steps[at:]), *last])
            if bit == level:
                self._reverse_second_runs(level)
            for i, j in self._pairs(bit):
                self._registers[i], self._registers[j] = _ordered(self._registers[i], self._registers[j])
        for bit in last:
            self._bring_out(bit, last)
        lanes = [self._place(lane) for lane in range(self._lanes)]
        return [self._shuffled(at * self._lanes, lanes) for at in range(len(self._registers))]

    def _place(self, rank: int) -> int:
        return sum((rank >> bit & 1) << at for at, bit in enumerate(self.bits))

    def _shuffled(self, rank: int, lanes: Sequence[int]) -> Item:
        return tuple([x.shuffle(lanes) for x in self._registers[self._place(rank) // self._lanes]])

    def _pairs(self, bit: int) -> list[tuple[int, int]]:
        step = self._place(1 << bit) // self._lanes
        return [(at, at + step) for at in range(len(self._registers)) if not at & step]

    def _bring_out(self, bit: int, needed: Sequence[int]) -> None:
        """Make the bit select the register, in place of the one that is `needed` last."""
        if (inner := self.bits.index(bit)) >= self._lane_bits:
            return
        evicted = max(self.bits[self._lane_bits :], key=lambda x: [*needed, x].index(x))
        step = 1 << inner
        low = [lane - step + self._lanes if lane & step else lane for lane in range(self._lanes)]
        for i, j in self._pairs(evicted):
            pairs = list(zip(self._registers[i], self._registers[j], strict=True))
            self._registers[i] = tuple([a.shuffle(low, b) for a, b in pairs])
            self._registers[j] = tuple([a.shuffle([lane + step for lane in low], b) for a, b in pairs])
        self.bits[self.bits.index(evicted)], self.bits[inner] = bit, evicted

    def _reverse_second_runs(self, level: int) -> None:
        registers, flipped = divmod(self._place((1 << level) - 1), self._lanes)
        old, lanes = list(self._registers), [lane ^ flipped for lane in range(self._lanes)]
        for _, at in self._pairs(level):
            self._registers[at] = tuple([x.shuffle(lanes) for x in old[at ^ registers]])
