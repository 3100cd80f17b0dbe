"""Lowers the matmuls inside a control-flow kernel, where a small size is known at compile time."""

from __future__ import annotations

import functools
import itertools

from agog.backend.cpu.control_flow.inlining import Narrow, runs_of
from agog.backend.cpu.control_flow.memory import Memory
from agog.backend.cpu.control_flow.unrolling import as_dtype, offset_of
from agog.backend.machine import Machine
from agog.ir import Operation, TensorType, Value, ops, scalar
from agog.ir.dtypes import DType
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import emit_for, shuffled, splat

_CHAINS = 8  # of additions, to hide their latency


def _zero(dtype: DType, lanes: int = 1) -> Value:
    return splat(ops.constant(type=TensorType(dtype, ()), value=0), lanes)


def small_product(product: Operation, memory: Memory) -> None:
    """Each sum runs in order of depth, as in the general kernel."""
    a, b, c = map(memory.place, product.operands)
    along_a, along_b, along_c = (x.type.layout for x in product.operands)
    strides = (*along_a[:-1], 0, along_a[-1]), (*along_b[:-2], 0, along_b[-1], along_b[-2]), (*along_c, 0)
    wide, sums = c.dtype.wide, dict[int, Value]()
    load = functools.cache(lambda place, at: as_dtype(place.load(at), wide))
    for point in itertools.product(*map(range, (*product.operands[2].shape, product.operands[0].shape[-1]))):
        at_a, at_b, at_c = (offset_of(point, each) for each in strides)
        sums[at_c] = scalar.muladd(load(a, at_a), load(b, at_b), sums.get(at_c) or _zero(wide))
    for at_c, value in sums.items():
        c.store(as_dtype(value, c.dtype), at_c)


def narrow_product(narrow: Narrow, result: Value, memory: Memory, machine: Machine) -> None:
    product = _NarrowProduct(narrow, result, memory, machine)
    (product.sum_rows if narrow.sums_rows else product.dot_rows)()


class _NarrowProduct:
    """Vectors cover a row of the matrix. The last overlaps the one before, so that none needs a mask."""

    def __init__(self, narrow: Narrow, result: Value, memory: Memory, machine: Machine) -> None:
        self._matrix, self._vector, self._result = map(memory.place, (narrow.matrix, narrow.vector, result))
        self._narrow, self._wide = narrow, result.dtype.wide
        self._lanes = lanes = min(runs_of(min(narrow.rows, narrow.width))[0], machine.lanes(self._wide))
        self._starts = [min(start, narrow.width - lanes) for start in range(0, narrow.width, lanes)]

    def _row(self, number: Value) -> list[Value]:
        row = self._matrix.moved(number * self._narrow.stride)
        return [as_dtype(row.load(start, self._lanes), self._wide) for start in self._starts]

    def sum_rows(self) -> None:
        count, rows = len(self._starts), self._narrow.rows
        chains = max(1, _CHAINS // count)

        def add_row(number: Value, sums: Values) -> Values:
            weight = splat(as_dtype(self._vector.moved(number).load(), self._wide), self._lanes)
            return [scalar.muladd(weight, part, x) for part, x in zip(self._row(number), sums, strict=True)]

        def add_block(block: Value, sums: Values) -> Values:
            return [
                x for at in range(chains) for x in add_row(block * chains + at, sums[at * count :][:count])
            ]

        zero, blocks, rest = map(ops.index_constant, (0, rows // chains, rows - rows % chains))
        sums = emit_for(zero, blocks, add_block, [_zero(self._wide, self._lanes)] * (chains * count))
        firsts = emit_for(rest, ops.index_constant(rows), add_row, sums[:count])
        for at, start in enumerate(self._starts):
            self._result.store(
                as_dtype(sum(sums[count + at :: count], firsts[at]), self._result.dtype), start
            )

    def dot_rows(self) -> None:
        lanes, rows, wide = self._lanes, self._narrow.rows, self._wide
        weights = [as_dtype(self._vector.load(start, lanes), wide) for start in self._starts]
        repeated = -self._narrow.width % lanes  # of the last vector's lanes

        def terms(number: Value) -> Value:
            before = total = _zero(wide, lanes)
            for weight, part in zip(weights, self._row(number), strict=True):
                before, total = total, scalar.muladd(weight, part, total)
            return shuffled(
                before, total, lanes=tuple([at + lanes * (at >= repeated) for at in range(lanes)])
            )

        def dot_block(block: Value, _: Values) -> Values:
            top = ops.minimum(block * lanes, rows - lanes)  # The last block overlaps too.
            sums = _sum_of_each([terms(top + lane) for lane in range(lanes)])
            self._result.moved(top).store(as_dtype(sums, self._result.dtype))
            return ()

        emit_for(ops.index_constant(0), ops.index_constant(-(-rows // lanes)), dot_block, ())


def _sum_of_each(vectors: list[Value]) -> Value:
    """Given as many vectors as they have lanes: the sum of each, in a lane of its own."""
    lanes = len(vectors)
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffled(a, b, lanes=evens) + shuffled(a, b, lanes=odds) for a, b in pairs]
    return vectors[0]
