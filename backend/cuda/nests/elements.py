"""The CUDA `Evaluator`: emits the loads, stores and failed bounds checks of a nest's body, for one thread's
vectors.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from agog.backend.builder import Builder, Operand, Pointer, Value, gpu
from agog.backend.cuda.nests.spec import COLUMN, BodyCode
from agog.backend.cuda.params import ParamReader
from agog.backend.nests.evaluator import Evaluator
from agog.ir import ops
from agog.ir.dtypes import DType, boolean, i64

Vector: TypeAlias = list[Value]  # one value for each lane, or one for them all


def lane_of(vector: Vector, lane: int) -> Value:
    return vector[lane % len(vector)]


@dataclass(frozen=True)
class Position:
    """The offset of each layout at the first lane of a vector, and the nodes already computed there."""

    offsets: list[Value]
    values: dict[int, Vector] = field(default_factory=dict)


def unrolled(first: Value, stride: Operand, end: Value, count: int) -> list[tuple[Value, Value]]:
    """The flat indices of `count` vectors, `stride` apart, each with whether it is before `end`.

    One that is not repeats the first, so it may be loaded and stored like the others, with no branch.
    """
    numbers = [first + stride * at for at in range(1, count)]
    return [
        (first, first.k.constant(boolean, True)),
        *(((x < end).select(x, first), x < end) for x in numbers),
    ]


class Elements(Evaluator[Position, Vector]):
    """A lane past the end of a row repeats the last column, so loads and stores need no mask."""

    def __init__(self, k: Builder, params: ParamReader, body: BodyCode) -> None:
        self.k, self.body, self.code = k, body, body.loops
        self.is_active: Value | None = None  # False in a thread whose values are not used, and may be wrong
        self._bases = params.numbers(len(self.code.accesses))
        self._params = params.numbers(self.code.params)
        if any(node.primitive is ops.check_index for node in self.code.nodes):
            self._error = params.pointer(i64)
        self._columns, self._column_strides = params.number(), params.numbers(body.layout_count)

    def count(self, at: Position) -> Value:
        """How many lanes of the vector lie within the row; or more, if all do."""
        if self.body.is_even:
            return self.k.constant(i64, self.body.lanes)
        return self._columns - at.offsets[COLUMN]

    def compute(self, numbers: Iterable[int], *positions: Position) -> None:
        """As in the base class, but vectorised loads come first, and nodes that are known are kept."""
        numbers = [number for number in numbers if number not in positions[0].values]
        contiguous = [x for x in numbers if self.code.nodes[x].primitive is None and self._is_contiguous(x)]
        self._load_vectors(contiguous, positions)
        super().compute([number for number in numbers if number not in contiguous], *positions)

    def load(self, access: int, at: Position) -> Vector:
        if self.body.layouts[access] is None:  # Its parameter holds the number itself.
            return [gpu.from_bits(self._bases[access], self.code.accesses[access].dtype)]
        return [self._pointer(access, offset).load() for offset in self._index(access, at)]

    def _param(self, number: int) -> Value:
        return self._params[number]

    def _constant(self, param: int, dtype: DType) -> Vector:
        return [gpu.from_bits(self._params[param], dtype)]

    def _gather(self, access: int, coordinates: Sequence[int], param: int, at: Position) -> Vector:
        return [address.load() for address in self._locate(access, coordinates, param, at)]

    def _apply(self, rule: Callable[..., Value], operands: Sequence[Vector]) -> Vector:
        return [rule(*(lane_of(x, lane) for x in operands)) for lane in range(max(map(len, operands)))]

    def _is_contiguous(self, access: int) -> bool:
        return self.code.accesses[access][2:4] == ("unit", 0)

    def _pointer(self, access: int, offset: Value) -> Pointer:
        return gpu.device_pointer(self._bases[access], self.code.accesses[access].dtype) + offset

    def _index(self, access: int, at: Position) -> Vector:
        layout, step = self.body.layouts[access], self.code.accesses[access].step
        assert layout is not None
        first = at.offsets[layout]
        if step == "none":
            return [first]
        stride, last = 1 if step == "unit" else self._column_strides[layout], self.count(at) - 1
        return [first, *(first + last.minimum(lane) * stride for lane in range(1, self.body.lanes))]

    def _can_vectorise(self, accesses: Iterable[int], positions: Sequence[Position]) -> Value:
        """Whether the vectors are whole and aligned. That changes how they move, never what is computed."""
        lanes, stray = self.body.lanes, []
        for access, at in itertools.product(accesses, positions):
            size = self.code.accesses[access].dtype.itemsize
            offset = 0 if self.body.is_even else self._index(access, at)[0] * size
            stray.append(self._bases[access] + offset & size * lanes - 1)
        is_aligned = functools.reduce(operator.or_, stray) == 0
        return functools.reduce(operator.and_, (self.count(at) >= lanes for at in positions), is_aligned)

    def _load_vectors(self, accesses: Sequence[int], positions: Sequence[Position]) -> None:
        """Load these operands, with vector instructions if they allow it. There is one branch for all of
        them, so that the loads are in flight together.
        """
        if not accesses:
            return
        k, lanes = self.k, self.body.lanes
        loads = [
            (access, at, [k.local(self.code.accesses[access].dtype, 0) for _ in range(lanes)])
            for access, at in itertools.product(accesses, positions)
        ]
        with k.branch(self._can_vectorise(accesses, positions), likely=True) as branches:
            for is_whole, branch in zip((True, False), branches, strict=True):
                with branch:
                    for access, at, held in loads:
                        addresses = [self._pointer(access, offset) for offset in self._index(access, at)]
                        vector = (
                            gpu.load_vector_lanes(addresses[0], lanes)
                            if is_whole
                            else [x.load() for x in addresses]
                        )
                        for local, value in zip(held, vector, strict=True):
                            local.value = value
        for access, at, held in loads:
            at.values[access] = [local.value for local in held]

    def _locate(self, access: int, coordinates: Sequence[int], param: int, at: Position) -> list[Pointer]:
        """For each lane, the address of the element at the coordinates that these nodes hold."""
        offsets, addresses = self._index(access, at), []
        for lane in range(max(len(offsets), *(len(at.values[x]) for x in coordinates))):
            offset = lane_of(offsets, lane)
            for index, _, stride in self._clamp((lane_of(at.values[x], lane) for x in coordinates), param):
                offset += index * stride
            addresses.append(self._pointer(access, offset))
        return addresses

    def _report(self, is_outside: Value, index: Value, code_param: int, at: Position) -> None:
        """The thread goes on afterwards, which is safe because whatever uses an index clamps it."""
        k = self.k
        with k.when(is_outside if self.is_active is None else is_outside & self.is_active, likely=False):
            is_first = gpu.atomic(self._error + 2, "xchg", k.constant(i64, 1)) == 0
            with k.when(is_first):
                self._error[0], self._error[1] = self._params[code_param], index

    def store_results(self, results: Iterable[int], *positions: Position) -> None:
        first = len(self.code.accesses) - len(self.code.results)
        nodes = {first + result: self.code.results[result] for result in results}  # by access
        contiguous = {access: node for access, node in nodes.items() if self._is_contiguous(access)}
        strided = {access: node for access, node in nodes.items() if access not in contiguous}
        self._store_lanes(strided, positions)
        if not contiguous:
            return
        with self.k.branch(self._can_vectorise(contiguous, positions), likely=True) as (whole, in_part):
            with whole:
                for (access, node), at in itertools.product(contiguous.items(), positions):
                    values = [lane_of(at.values[node], lane) for lane in range(self.body.lanes)]
                    gpu.store_vector_lanes(self._pointer(access, self._index(access, at)[0]), values)
            with in_part:
                self._store_lanes(contiguous, positions)

    def _store_lanes(self, nodes: Mapping[int, int], positions: Sequence[Position]) -> None:
        for (access, node), at in itertools.product(nodes.items(), positions):
            for lane, offset in enumerate(self._index(access, at)):
                self._pointer(access, offset)[0] = lane_of(at.values[node], lane)

    def destination(self, at: Position) -> tuple[Pointer, Value]:
        """Where a scatter writes, and that destination's row-major index along the indexed axes."""
        _, *coordinates = self.code.results
        param, number = self.code.params - 2 * len(coordinates), self.k.constant(i64, 0)
        for index, size, _ in self._clamp((at.values[x][0] for x in coordinates), param):
            number = number * size + index
        return self._locate(len(self.code.accesses) - 1, coordinates, param, at)[0], number
