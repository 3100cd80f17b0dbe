"""Merges equal operations, and removes the checks and masks which that shows to be needless.

In `data[p[i]:p[i + 1]] @ x[columns[p[i]:p[i + 1]]]` the two lengths are computed apart. Once they are one
value, nothing is left to check or to broadcast. Unlike `cse` and `simplify`, this keeps a graph
differentiable.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from agog.ir import Graph, Operation, TensorType, Value, ops
from agog.ir.graph import cursor
from agog.ir.interpreter import evaluate
from agog.ir.primitive import Kind, Primitive
from agog.passes.extents.padding import is_in_front, lengths_of, padding_of
from agog.passes.optimize.inline import visited

_OF_EQUAL_OPERANDS = {ops.subtract: 0, ops.equal: True, ops.less_equal: True, ops.less: False}


def folded(graph: Graph) -> Graph:
    return visited(graph, _Folder().visit)


class _Folder:
    def __init__(self) -> None:
        self._known: dict[Hashable, Value] = {}

    def visit(self, op: Operation, operands: Sequence[Value]) -> list[Value] | None:
        primitive = op.primitive
        is_unique = primitive in (ops.custom_gradient, ops.external) or bool(op.regions)
        if is_unique or len(op.results) != 1 or (op.has_effect and primitive is not ops.check_index):
            return None
        return [self._emit(primitive, *operands, **op.attrs)]

    def _emit(self, primitive: Primitive, /, *operands: Value, **attrs: Any) -> Value:
        # The text tells 0.0 from -0.0. A second check of an index cannot fail, so its message is of no use.
        key = primitive, operands, repr(attrs | {"message": ""})
        if key not in self._known:
            types = primitive.result_types(operands, attrs)
            op = Operation(primitive, operands, attrs, types, cursor.location)
            if (simpler := self._simpler(op)) is None:
                cursor.append(op)
            self._known[key] = simpler or op.result
        return self._known[key]

    def _constant(self, type: TensorType, number: float) -> Value:
        return self._emit(ops.constant, type=type, value=number)

    def _simpler(self, op: Operation) -> Value | None:
        primitive, operands = op.primitive, op.operands
        numbers = list(map(ops.constant_value, operands))
        if isinstance(primitive, ops.ExtentOp):
            return self._without_needless_lengths(op)
        if primitive is ops.select and (numbers[0] is not None or operands[1] is operands[2]):
            return operands[1 if numbers[0] else 2]
        if primitive is ops.reshape and op.result.shape == operands[0].shape:
            return operands[0]
        if primitive is ops.check_index:
            return operands[0] if numbers[0] is not None and 0 <= numbers[0] < op.attrs["size"] else None
        if not operands or any(x.dtype.is_inexact for x in (*operands, op.result)):
            return None
        if primitive.kind is Kind.VIEW and numbers[0] is not None:
            return self._constant(op.result.type, numbers[0])
        if primitive.is_exact and None not in numbers:
            arrays = [np.asarray(n, x.dtype.dtype) for n, x in zip(numbers, operands, strict=True)]
            return self._constant(op.result.type, evaluate(op, arrays)[0].item())
        return self._by_identities(op, numbers) if len(operands) == 2 else None

    def _by_identities(self, op: Operation, numbers: Sequence[Any]) -> Value | None:
        """For an op on two integers."""
        primitive, (a, b) = op.primitive, op.operands
        if a is b and primitive in _OF_EQUAL_OPERANDS:
            return self._constant(op.result.type, _OF_EQUAL_OPERANDS[primitive])
        if a is b and primitive in (ops.minimum, ops.maximum):
            return a
        if primitive in (ops.add, ops.subtract) and numbers[1] == 0:
            return a
        return b if primitive is ops.add and numbers[0] == 0 else None

    def _without_needless_lengths(self, op: Operation) -> Value | None:
        x, lengths = op.operands[0], lengths_of(op)
        if op.primitive is ops.stretch and op.operands[1] is op.operands[2]:
            span = ops.Span(op.attrs["axis"], op.attrs["size"])
            return self._emit(ops.window, x, self._constant(ops.INDEX, 0), op.operands[2], spans=(span,))
        if op.primitive is ops.window and op.result.type == x.type and is_in_front(op):
            fill = 0.0 if x.dtype.is_inexact else 0
            return self._emit(ops.mask, x, *lengths.values(), axes=tuple(lengths), fill=fill)
        if op.primitive is ops.mask:
            inner = padding_of(x)
            if not lengths or (inner and inner.lengths == lengths and _is_same(inner.fill, op.attrs["fill"])):
                return x
        return None


def _is_same(a: float, b: float) -> bool:
    return repr(float(a)) == repr(float(b)) if isinstance(a, float) or isinstance(b, float) else a == b
