"""Replaces each op that computes on complex numbers by real ops on their parts."""

from __future__ import annotations

from agog.ir import Graph, Operation, Value, ops
from agog.ir.dtypes import DType, boolean
from agog.ir.primitive import Kind
from agog.passes.complexes.formulas import FORMULAS, Parts
from agog.passes.rewriting import converted, everywhere, rewrite_graph


@everywhere
def split(graph: Graph) -> Graph:
    return rewrite_graph(graph, _Splitter().rule)


class _Splitter:
    def __init__(self) -> None:
        self._parts: dict[Value, Parts] = {}

    def rule(self, op: Operation) -> Value | None:
        primitive, operands = op.primitive, op.operands
        if not any(x.dtype.is_complex for x in (*operands, *op.results)):
            return None
        match primitive:
            case ops.real_part | ops.imag_part:
                return self.parts(operands[0])[primitive is ops.imag_part]
            case ops.convert:
                return self._converted(operands[0], op.result.dtype)
            case ops.equal | ops.not_equal:
                join = ops.bitwise_and if primitive is ops.equal else ops.bitwise_or
                return join(*map(primitive, *map(self.parts, operands)))
            case ops.select:
                pairs = zip(*map(self.parts, operands[1:]), strict=True)
                return ops.from_parts(*(ops.select(operands[0], *pair) for pair in pairs))
            case _ if primitive.is_partwise:
                sides = zip(*map(self.parts, operands), strict=True)
                return ops.from_parts(*(primitive(*side, **op.attrs) for side in sides))
            case ops.matmul | ops.Convolution():
                (a, b), (c, d) = map(self._factors, operands)
                ac, bd, ad, bc = (primitive(*pair, **op.attrs) for pair in ((a, c), (b, d), (a, d), (b, c)))
                return ops.from_parts(ac - bd, ad + bc)
        if primitive in FORMULAS:
            return ops.from_parts(*FORMULAS[primitive](*(x for z in operands for x in self.parts(z))))
        return None

    def parts(self, z: Value) -> Parts:
        if z not in self._parts:
            self._parts[z] = self._known_parts(z) or ops.parts_of(z)
        return self._parts[z]

    def _factors(self, z: Value) -> Parts:
        """The parts of a matmul's operand. They will be copied to memory, so split
        first and broadcast afterwards."""
        if (view := z.made_by(ops.broadcast)) is None:
            return self.parts(z)
        x, y = self.parts(*view.operands)
        return ops.broadcast(x, **view.attrs), ops.broadcast(y, **view.attrs)

    def _known_parts(self, z: Value) -> Parts | None:
        """The parts of `z` if it is an `ag.complex`, or a view of one. Then `z` itself
        need never be stored."""
        views = []
        while z.op is not None and z.op.primitive.kind is Kind.VIEW:
            views.append(z.op)
            z = z.op.operands[0]
        if (made := z.made_by(ops.from_parts)) is None:
            return None
        x, y = made.operands
        for view in reversed(views):
            x, y = (view.primitive(part, *view.operands[1:], **view.attrs) for part in (x, y))
        return x, y

    def _converted(self, z: Value, dtype: DType) -> Value:
        if not z.dtype.is_complex:
            return ops.from_parts(converted(z, dtype.part), 0)
        x, y = self.parts(z)
        if dtype is boolean:
            return ops.bitwise_or(ops.not_equal(x, 0), ops.not_equal(y, 0))
        if dtype.is_complex:
            return ops.from_parts(converted(x, dtype.part), converted(y, dtype.part))
        return converted(x, dtype)
