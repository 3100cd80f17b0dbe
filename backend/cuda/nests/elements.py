"""Evaluates the body of a loop nest on one pack: loads, scalar rules, checks and stores."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from agog.backend.builder import Builder, Pointer, Value, gpu
from agog.backend.cuda.nests.spec import COLUMN, BodyCode
from agog.backend.cuda.params import Words
from agog.backend.nests.spec import Node
from agog.backend.scalar import RULES
from agog.ir import kernel, ops
from agog.ir.dtypes import i64

Pack: TypeAlias = list[Value]  # one value for each lane, or one for them all


def lane_of(pack: Pack, lane: int) -> Value:
    return pack[lane % len(pack)]


@dataclass(frozen=True)
class Position:
    """The offset of each layout at the first lane of a pack, and the nodes already computed there."""

    offsets: list[Value]
    values: dict[int, Pack] = field(default_factory=dict)

    def at(self, offsets: list[Value]) -> Position:
        return Position(offsets, dict(self.values))


class Elements:
    """The body of one kernel. A lane past the last column repeats that column, so it may load and store."""

    def __init__(self, k: Builder, words: Words, body: BodyCode) -> None:
        self.k, self.body, self.code = k, body, body.loops
        self._bases = words.numbers(len(self.code.accesses))
        self._words = words.numbers(self.code.words)
        if any(node.primitive is ops.check_index for node in self.code.nodes):
            self._fault = words.pointer(i64)
        self._columns, self._column_strides = words.number(), words.numbers(body.layout_count)

    def count(self, at: Position) -> Value:
        """How many columns there are from the pack's first on."""
        return self._columns - at.offsets[COLUMN]

    def compute(self, numbers: Iterable[int], at: Position) -> None:
        """Those that `at` holds already are left as they are."""
        nodes = {number: self.code.nodes[number] for number in numbers if number not in at.values}
        reads = [number for number, node in nodes.items() if node.primitive is None]
        self._load_packs([number for number in reads if self._is_packed(number)], at)
        for number, node in nodes.items():
            # An indexed operand has no element of its own: `kernel.load` reads it.
            if number not in at.values and not (number in reads and self.code.accesses[number].coordinates):
                at.values[number] = self._evaluate(node, at)

    def _evaluate(self, node: Node, at: Position) -> Pack:
        match node.primitive:
            case None if self.body.layouts[node.at] is None:
                return [gpu.from_bits(self._bases[node.at], node.dtype)]
            case None:
                return [self._pointer(node.at, offset).load() for offset in self._offsets(node.at, at)]
            case ops.constant:
                return [gpu.from_bits(self._words[node.at], node.dtype)]
            case kernel.index:
                return self._offsets(node.at, at)
            case kernel.load:
                places = self._locate(node.operands[0], node.operands[1:], node.at, at)
                return [place.load() for place in places]
            case ops.check_index:
                return [
                    self._check(x, *self._words[node.at : node.at + 3]) for x in at.values[node.operands[0]]
                ]
        rule, packs = RULES[node.primitive], [at.values[operand] for operand in node.operands]
        if node.primitive is ops.convert:
            rule = functools.partial(rule, dtype=node.dtype)
        return [rule(*(lane_of(pack, lane) for pack in packs)) for lane in range(max(map(len, packs)))]

    def _is_packed(self, access: int) -> bool:
        return self.code.accesses[access][2:4] == ("unit", 0)

    def _pointer(self, access: int, offset: Value) -> Pointer:
        return gpu.device_pointer(self._bases[access], self.code.accesses[access].dtype) + offset

    def _offsets(self, access: int, at: Position) -> Pack:
        layout, step = self.body.layouts[access], self.code.accesses[access].step
        assert layout is not None
        first = at.offsets[layout]
        if step == "none":
            return [first]
        stride, last = 1 if step == "unit" else self._column_strides[layout], self.count(at) - 1
        return [first, *(first + last.minimum(lane) * stride for lane in range(1, self.body.lanes))]

    def _can_pack(self, accesses: Iterable[int], at: Position) -> Value:
        """Whether the pack is whole and aligned. That changes how it moves, never what is computed."""
        lanes, stray = self.body.lanes, []
        for access in accesses:
            size = self.code.accesses[access].dtype.itemsize
            stray.append(self._bases[access] + self._offsets(access, at)[0] * size & size * lanes - 1)
        return (self.count(at) >= lanes) & (functools.reduce(operator.or_, stray) == 0)

    def _load_packs(self, accesses: Sequence[int], at: Position) -> None:
        """All under one branch, so that they are in flight together."""
        if not accesses:
            return
        k, lanes = self.k, self.body.lanes
        held = {x: [k.local(self.code.accesses[x].dtype, 0) for _ in range(lanes)] for x in accesses}
        with k.branch(self._can_pack(accesses, at), likely=True) as branches:
            for is_whole, branch in zip((True, False), branches, strict=True):
                with branch:
                    for access in accesses:
                        places = [self._pointer(access, offset) for offset in self._offsets(access, at)]
                        pack = gpu.load_pack(places[0], lanes) if is_whole else [x.load() for x in places]
                        for local, value in zip(held[access], pack, strict=True):
                            local.value = value
        at.values.update((access, [local.value for local in held[access]]) for access in accesses)

    def _clamped(self, coordinates: Iterable[int], word: int, at: Position, lane: int) -> list[list[Value]]:
        """Each computed coordinate, with the size and the stride of its axis."""
        found = []
        for axis, coordinate in enumerate(coordinates):
            size, stride = self._words[word + 2 * axis : word + 2 * axis + 2]
            found.append([lane_of(at.values[coordinate], lane).maximum(0).minimum(size - 1), size, stride])
        return found

    def _locate(self, access: int, coordinates: Sequence[int], word: int, at: Position) -> list[Pointer]:
        offsets, places = self._offsets(access, at), []
        for lane in range(max(len(offsets), *(len(at.values[x]) for x in coordinates))):
            shifts = (index * stride for index, _, stride in self._clamped(coordinates, word, at, lane))
            places.append(
                self._pointer(access, functools.reduce(operator.add, shifts, lane_of(offsets, lane)))
            )
        return places

    def _check(self, index: Value, low: Value, size: Value, number: Value) -> Value:
        """The first thread to fail reports. All go on, since whatever uses an index clamps it."""
        k = self.k
        with k.when((index < low) | (index >= size), likely=False):
            is_first = gpu.atomic(self._fault + 2, "xchg", k.constant(i64, 1)) == 0
            with k.when(is_first):
                self._fault[0], self._fault[1] = number, index
        return (index < 0).select(index + size, index)

    def store_results(self, results: Iterable[int], at: Position) -> None:
        code = self.code
        first = len(code.accesses) - len(code.results)
        packs = {first + result: at.values[code.results[result]] for result in results}
        packed = {access: pack for access, pack in packs.items() if self._is_packed(access)}
        self._store_lanes({access: pack for access, pack in packs.items() if access not in packed}, at)
        if not packed:
            return
        with self.k.branch(self._can_pack(packed, at), likely=True) as (whole, in_part):
            with whole:
                for access, pack in packed.items():
                    values = [lane_of(pack, lane) for lane in range(self.body.lanes)]
                    gpu.store_pack(self._pointer(access, self._offsets(access, at)[0]), values)
            with in_part:
                self._store_lanes(packed, at)

    def _store_lanes(self, packs: Mapping[int, Pack], at: Position) -> None:
        for access, pack in packs.items():
            for lane, offset in enumerate(self._offsets(access, at)):
                self._pointer(access, offset)[0] = lane_of(pack, lane)

    def destination(self, at: Position) -> tuple[Pointer, Value]:
        """Where a scatter writes, and the number of that place among all that its coordinates could name."""
        _, *coordinates = self.code.results
        word, number = self.code.words - 2 * len(coordinates), self.k.constant(i64, 0)
        for index, size, _ in self._clamped(coordinates, word, at, 0):
            number = number * size + index
        return self._locate(len(self.code.accesses) - 1, coordinates, word, at)[0], number
