"""Upcasting: float16 and bfloat16 ("halves") are storage types, and arithmetic on them is done in float32.

After this pass a half is only moved, selected, converted, or used in a matmul. That is all that a target has
to support. The pass's name is `widen`.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.ir import halves, ops
from agog.ir.dtypes import f32
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.optimize.inline import visited
from agog.passes.optimize.trace_cleanup import drop_unused


def upcast(graph: Graph) -> Graph:
    """Compute each op on float16 or bfloat16 in float32, and round its result.

    Before:

        func (%0: tensor<4xf16>) {
          %1 = ag.exp %0 : tensor<4xf16>
          return %1
        }

    After:

        func (%0: tensor<4xf16>) {
          %1 = ag.convert %0 {dtype = f32} : tensor<4xf32>
          %2 = ag.exp %1 : tensor<4xf32>
          %3 = ag.convert %2 {dtype = f16} : tensor<4xf16>
          return %3
        }
    """
    return _run(graph, _Upcaster())


def upcast_op_body(graph: Graph) -> Graph:
    """As `upcast`, for the body of one library op such as softmax: only its outputs are rounded, not its
    constants or intermediate values.

    Derivatives are taken of the result, so they too are computed in float32 and rounded once.
    """
    return _run(graph, _OpBodyUpcaster())


def is_upcast(op: Operation) -> bool:
    """Whether the op converts float16 or bfloat16 to float32."""
    return op.primitive is ops.convert and op.operands[0].dtype.is_half and op.result.dtype is f32


def _run(graph: Graph, upcaster: _Upcaster) -> Graph:
    if not any(_computes_on_halves(op) for op in graph.ops):
        return graph
    result = visited(graph, upcaster.visit)
    drop_unused(result, 0, result.outputs)
    return result


def _computes_on_halves(op: Operation) -> bool:
    primitive = op.primitive
    if not any(x.dtype.is_half for x in op.operands) or primitive.accepts_halves:
        return False
    if primitive is ops.scatter:
        return bool(op.attrs["accumulate"])
    return primitive.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) or isinstance(primitive, ops.CustomKernel)


class _Upcaster:
    def __init__(self) -> None:
        self._wide: dict[Value, Value] = {}

    def visit(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not _computes_on_halves(op):
            return None
        if op.primitive is ops.scatter and operands[2].type.size == 1:
            # One index cannot repeat, so the rest of the tensor need not be upcast.
            x, update, *indices = operands
            total = ops.convert(self.wide(ops.gather(x, *indices)) + self.wide(update), dtype=x.dtype)
            return [ops.scatter(x, total, *indices, accumulate=False)]
        return self.in_float32(op, operands)

    def in_float32(self, op: Operation, operands: Sequence[Value]) -> list[Value]:
        results = op.primitive.emit(*map(self.wide, operands), **op.attrs).results
        return [
            self.rounded(new, old) if old.dtype.is_half else new
            for new, old in zip(results, op.results, strict=True)
        ]

    def rounded(self, wide: Value, like: Value) -> Value:
        return ops.convert(wide, dtype=like.dtype)

    def number(self, constant: Value) -> float:
        return float(halves.nearest(ops.constant_value(constant), constant.dtype))

    def wide(self, x: Value) -> Value:
        if x.dtype.is_half and x not in self._wide:
            self._wide[x] = self._converted(x)
        return self._wide.get(x, x)

    def _converted(self, x: Value) -> Value:
        if x.made_by(ops.constant):
            return ops.constant(type=x.type._replace(dtype=f32), value=self.number(x))
        if x.op is not None and isinstance(view := x.op.primitive, ops.View):
            source, *rest = x.op.operands
            # Converting first lets the gradient of a broadcast be summed before it is rounded.
            if view.follow(source.type, **x.op.attrs) is not None:
                return view(self.wide(source), *rest, **x.op.attrs)
        return ops.convert(x, dtype=f32)


class _OpBodyUpcaster(_Upcaster):
    """Remembers the unrounded float32 twin of each half that it computes. Later operations read the twin."""

    def __init__(self) -> None:
        super().__init__()
        self._computed: set[Value] = set()

    def visit(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
        if op.primitive is ops.convert and operands[0] in self._computed and not op.result.dtype.is_half:
            return [ops.convert(self.wide(operands[0]), **op.attrs)]
        if self._moves_twins(op, operands):
            return self.in_float32(op, operands)
        return super().visit(op, operands)

    def _moves_twins(self, op: Operation, operands: Sequence[Value]) -> bool:
        if op.primitive in (ops.select, ops.stand_in):
            return any(x in self._wide for x in operands)
        if op.primitive is ops.concat:
            return not self._computed.isdisjoint(operands)
        primitive = op.primitive
        moves = primitive.kind is Kind.VIEW or primitive.reads_part or primitive.updates_part
        return (moves or primitive is ops.copy) and operands[0] in self._computed

    def rounded(self, wide: Value, like: Value) -> Value:
        narrow = super().rounded(wide, like)
        self._wide[narrow] = wide
        self._computed.add(narrow)
        return narrow

    def number(self, constant: Value) -> float:
        return float(ops.constant_value(constant))
