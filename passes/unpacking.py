"""Scalar replacement of the short vectors that a loop carries, before it is batched.

A batch of states such as `(x, y, z)` has the shape `(batch, 3)`. Code that takes the state apart and stacks
it again then works on strided columns, which neither vectorise nor fuse. If the loop carries three scalars
instead, each becomes a contiguous vector over the batch, and one iteration is a few fused kernels.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.primitive import Kind
from agog.ir.types import TensorType
from agog.passes.control_builders import Values, region, types_of
from agog.passes.optimize.dce import eliminate_dead_code
from agog.passes.rewriting import converted

SHORT = 9  # the most elements of a tensor that is unpacked
MOST_SCALAR_OPS = 1000
_NARROW = (2,), (3,), (4,)

Elements: TypeAlias = "np.ndarray[Any, Any]"  # of dtype object: a scalar Value for each element of a tensor


def _is_short(x: Value) -> bool:
    return 0 < x.type.size <= SHORT


def _moves_elements(op: Operation) -> bool:
    """Whether the op only rearranges elements, in a way that is known at compile time. Its NumPy reference
    can then be run on an array of scalar Values."""
    if op.primitive in (ops.take_slice, ops.update_slice):
        return all(x.made_by(ops.constant) for x in op.operands[1 + op.primitive.updates_part :])
    return op.primitive in (ops.reshape, ops.transpose, ops.broadcast, ops.concat)


def _can_unpack(op: Operation) -> bool:
    values = *op.operands, *op.results
    if op.primitive in (ops.reduce_sum, ops.matmul):
        return all(_is_short(x) and not x.dtype.is_half for x in values) and op.result.dtype.is_float
    is_known = op.primitive.kind is Kind.ELEMENTWISE or op.primitive is ops.constant or _moves_elements(op)
    return is_known and all(map(_is_short, values))


def is_worth_unpacking(loop: Operation) -> bool:
    """Whether it carries a short vector, and does more than elementwise work along it."""
    body: Graph = loop.attrs["body"]
    if not any(x.shape and _is_short(x) for x in loop.results[: ops.carried(loop)]):
        return False
    unpacked = list(filter(_can_unpack, body.ops))
    if any(x.shape and _is_short(x) for op in body.ops if not _can_unpack(op) for x in op.operands):
        return False  # Each iteration would pack it again.
    # Along a longer axis, sums and broadcasts fill vectors as they are.
    is_along = (
        op.primitive in (ops.take_slice, ops.update_slice, ops.concat)
        or (op.primitive.kind not in (Kind.ELEMENTWISE, Kind.SOURCE) and op.operands[0].shape[-1:] in _NARROW)
        for op in unpacked
    )
    return any(is_along) and sum(op.result.type.size for op in unpacked) <= MOST_SCALAR_OPS


def emit_unpacked(loop: Operation, operands: Values) -> Values:
    """Emit the loop with a scalar for each element of the short vectors that it carries or only reads."""
    body, count = loop.attrs["body"], ops.carried(loop)
    split = [
        bool(x.shape) and _is_short(x) and not ops.is_sequence(loop, at) for at, x in enumerate(operands)
    ]

    def flattened(values: Iterable[Value], scalars: _Scalars) -> list[Value]:
        pairs = itertools.zip_longest(values, split[:count])
        return [y for x, is_split in pairs for y in (scalars.of(x).flat if is_split else [scalars.whole(x)])]

    def bind(originals: Values, flags: Sequence[bool], flat: Values) -> _Scalars:
        scalars, given = _Scalars(), iter(flat)
        for x, is_split in itertools.zip_longest(originals, flags):
            scalars.bind(x, list(itertools.islice(given, x.type.size)) if is_split else next(given))
        return scalars

    def step(inputs: Values) -> Values:
        scalars = bind(body.inputs, split, inputs)
        for op in body.ops:
            cursor.location = op.location
            scalars.visit(op)
        return flattened(body.outputs, scalars)

    cursor.location, start, types = loop.location, list[Value](), list[TensorType]()
    for x, like, is_split in zip(operands, body.inputs, split, strict=True):
        parts = list(map(ops.copy, _taken_apart(x))) if is_split else [x]
        start, types = start + parts, types + (types_of(parts) if is_split else [like.type])
    carries = sum(
        x.type.size if is_split else 1 for x, is_split in zip(operands[:count], split, strict=False)
    )
    results = ops.emit_like(loop, start, [eliminate_dead_code(region(types, step))], carries).results
    return list(map(bind(loop.results, split[:count], results).whole, loop.results))


def _taken_apart(x: Value) -> list[Value]:
    if not x.shape:
        return [x]
    flat, one = ops.reshaped(x, (x.type.size,)), (ops.Span(0, 1),)
    return [
        ops.reshaped(ops.take_slice(flat, ops.index_constant(at), spans=one), ()) for at in range(x.type.size)
    ]


def _as_elements(scalars: Values, like: Value) -> Elements:
    return np.array(scalars, dtype=object).reshape(like.shape)


class _Scalars:
    """What each value of the old body has become: its elements, a whole tensor, or both."""

    def __init__(self) -> None:
        self._elements: dict[Value, Elements] = {}
        self._whole: dict[Value, Value] = {}

    def bind(self, x: Value, new: Value | Values) -> None:
        if isinstance(new, Value):
            self._whole[x] = new
        else:
            self._elements[x] = _as_elements(new, x)

    def of(self, x: Value) -> Elements:
        if x not in self._elements:
            self.bind(x, _taken_apart(self._whole[x]))
        return self._elements[x]

    def whole(self, x: Value) -> Value:
        if x not in self._whole:
            first, *others = self._elements[x].flat
            joined = (
                ops.concat(*(ops.reshaped(y, (1,)) for y in (first, *others)), axis=0) if others else first
            )
            self._whole[x] = ops.reshaped(joined, x.shape)
        return self._whole[x]

    def visit(self, op: Operation) -> None:
        if _can_unpack(op):
            self.bind(op.result, list(self._compute(op)))
            return
        for x, new in zip(
            op.results, op.primitive.emit(*map(self.whole, op.operands), **op.attrs).results, strict=True
        ):
            self.bind(x, new)

    def _compute(self, op: Operation) -> Iterable[Value]:
        primitive, size = op.primitive, op.result.type.size
        if primitive is ops.constant:
            return [ops.constant(type=TensorType(op.result.dtype, ()), value=op.attrs["value"])] * size
        if primitive.kind is Kind.ELEMENTWISE:
            return [
                primitive(*x, **op.attrs) for x in zip(*(self.of(x).flat for x in op.operands), strict=True)
            ]
        arrays = list(map(self.of, op.operands))
        if primitive is ops.matmul:
            return list(np.matmul(*arrays).flat)
        if primitive is ops.reduce_sum:
            axes = op.attrs["axes"]
            return map(_sum, np.moveaxis(arrays[0], axes, range(-len(axes), 0)).reshape(size, -1))
        for at in range(len(arrays) - len(op.attrs.get("spans", ())), len(arrays)):
            arrays[at] = ops.constant_value(op.operands[at])
        assert primitive.reference is not None
        return list(np.asarray(primitive.reference(*arrays, **op.attrs), dtype=object).flat)


def _sum(terms: Elements) -> Value:
    """As a reduction does, it adds in a wider dtype, and starts from 0."""
    dtype, wide = terms[0].dtype, ops.reduce_sum.accumulator(terms[0].dtype)
    widened = [converted(x, wide) for x in terms]
    return converted(functools.reduce(operator.add, widened) + 0, dtype)
