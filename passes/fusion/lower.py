"""Lowers each `ag` op that computes to a loop nest of its own. Transposes and broadcasts become indexing
maps.

An op on empty tensors becomes a nest like any other, so it shares its kernel with other sizes. The exceptions
are an update that changes nothing and a gather from an empty tensor, which need no nest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.kernel import INDEXED, Nest
from agog.ir.ops import AxisMap, Reduction, Span, View
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType
from agog.passes.optimize.upcast import is_upcast
from agog.passes.rewriting import rewrite_graph, use_counts


class NestBuilder:
    """Collects the operands and the body of a nest over `shape`. Use it as `with nest.body:`."""

    def __init__(self, shape: Shape, reduced: Shape | None = None) -> None:
        numbers = iter(range(len(shape)))
        self.axes: AxisMap = tuple([None if size == 1 else next(numbers) for size in shape])
        self.sizes = tuple([size for size in shape if size != 1])
        self.inner = None if reduced is None else tuple(a for i in reduced if (a := self.axes[i]) is not None)
        self.body = Graph()
        self.operands: list[Value] = []
        self._elements: dict[tuple[Value, AxisMap], Value] = {}

    def read(self, x: Value, axes: AxisMap | None = None) -> Value:
        """The element of `x` at the current iteration. It looks through views, and computes constants and
        iotas in the body."""
        axes = self.axes if axes is None else axes
        while x.op is not None and isinstance(view := x.op.primitive, View):
            source = x.op.operands[0]
            moved = view.follow(source.type, **x.op.attrs)
            if moved is None:
                break
            x, axes = source, tuple([None if axis is None else axes[axis] for axis in moved])
        if x.op is not None and is_upcast(x.op):  # A float32 copy would triple the traffic.
            return ops.convert(self.read(x.op.operands[0], axes), dtype=x.dtype)
        if constant := x.made_by(ops.constant):
            return ops.constant(type=TensorType(x.dtype, ()), value=constant.attrs["value"])
        if iota := x.made_by(ops.iota):
            steps = dict(zip(axes, iota.attrs["steps"], strict=True))
            return kernel.index(steps=tuple([steps.get(axis, 0) for axis in range(len(self.sizes))]))
        return self.operand(x, axes)

    def operand(self, x: Value, axes: AxisMap) -> Value:
        if (x, axes) not in self._elements:
            self.operands.append(x)
            self._elements[x, axes] = self.body.add_input(TensorType(x.dtype, ()))
        return self._elements[x, axes]

    def attrs(self, outputs: Sequence[Value], writes: AxisMap | None = None) -> dict[str, Any]:
        self.body.outputs = list(outputs)
        writes = self.axes if writes is None else writes
        reads = tuple([axes for _, axes in self._elements])
        return {"nest": Nest(self.sizes, self.inner, reads, (writes,)), "body": self.body}

    def finish(self, output: Value, writes: AxisMap | None = None) -> Value:
        return kernel.generic(*self.operands, **self.attrs([output], writes))


def lower(graph: Graph) -> Graph:
    """Turn each op that computes into a loop nest of its own.

    Before:

        func (%0: tensor<2x3xf32>) {
          %1 = ag.transpose %0 {axes = [1, 0]} : tensor<3x2xf32>
          %2 = ag.exp %1 : tensor<3x2xf32>
          return %2
        }

    After this pass and `dce`:

        func (%0: tensor<2x3xf32>) {
          %1 = kernel.generic %0 {nest = {sizes = [3, 2], inner = null,
              reads = [[1, 0]], writes = [[0, 1]]}} : tensor<3x2xf32>
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          return %1
        }
    """

    is_nested = _nested_concats(graph)

    def rule(op: Operation) -> Value | None:
        if op.primitive is ops.concat and next(is_nested):
            return None
        if op.primitive is ops.reshape and (source := op.operands[0].op) and is_upcast(source):
            return ops.convert(ops.reshape(*source.operands, **op.attrs), **source.attrs)
        lowering = _BY_PRIMITIVE.get(op.primitive) or _BY_KIND.get(op.primitive.kind)
        return None if lowering is None or is_upcast(op) else lowering(op)

    # Upcasts are lowered last, so that a nest that reads one can still recognise it and read the half
    # directly.
    graph = rewrite_graph(graph, rule)
    if not any(map(is_upcast, graph.ops)):
        return graph
    return rewrite_graph(graph, lambda op: _elementwise(op) if is_upcast(op) else None)


def _elementwise(op: Operation) -> Value:
    nest = NestBuilder(op.result.shape)
    with nest.body:
        element = op.primitive(*map(nest.read, op.operands), **op.attrs)
    return nest.finish(element)


def _reduction(op: Operation) -> Value:
    (x,), reduced = op.operands, op.attrs["axes"]
    assert isinstance(op.primitive, Reduction)
    nest = NestBuilder(x.shape, reduced)
    with nest.body:
        total = kernel.reduce(nest.read(x), by=op.primitive)
    return nest.finish(total, tuple([axis for i, axis in enumerate(nest.axes) if i not in reduced]))


def _matmul(op: Operation) -> Value | None:
    """Targets multiply floats with a kernel of their own. Anything else is a sum of products."""
    a, b = op.operands
    if a.dtype.is_float:
        return None
    nest = NestBuilder((*op.result.shape, a.shape[-1]), (len(a.shape),))
    *batch, row, column, k = nest.axes
    with nest.body:
        term = nest.read(a, (*batch, row, k)) * nest.read(b, (*batch, k, column))
        total = kernel.reduce(term, by=ops.reduce_sum)
    return nest.finish(total, nest.axes[:-1])


def _indexed(nest: NestBuilder, indices: Sequence[Value]) -> tuple[list[Value], AxisMap]:
    """The coordinates that `indices` hold, and the map of the tensor that they index."""
    rank = len(indices[0].shape)
    coordinates = [nest.read(index, nest.axes[:rank]) for index in indices]
    return coordinates, (INDEXED,) * len(indices) + nest.axes[rank:]


def _gather(op: Operation) -> Value:
    x, *indices = op.operands
    if not x.type.size:
        return ops.zeros_like(op.result)
    nest = NestBuilder(op.result.shape)
    with nest.body:
        coordinates, axes = _indexed(nest, indices)
        element = kernel.load(nest.operand(x, axes), *coordinates)
    return nest.finish(element)


def _scatter(op: Operation) -> Value:
    x, update, *indices = op.operands
    if not update.type.size or not x.type.size:  # An empty tensor has no place to clamp an index to.
        return x
    nest = NestBuilder(update.shape)
    with nest.body:
        coordinates, axes = _indexed(nest, indices)
        attrs = nest.attrs([nest.read(update), *coordinates], axes)
    return kernel.scatter(x, *nest.operands, **{"accumulate": True, **op.attrs}, **attrs)


def _insert(x: Value, update: Value, starts: Sequence[Value], spans: tuple[Span, ...]) -> Value:
    nest = NestBuilder(update.shape)
    with nest.body:
        attrs = nest.attrs([nest.read(update)])
    return kernel.insert(x, *starts, *nest.operands, spans=spans, **attrs)


def _update_slice(op: Operation) -> Value:
    x, update, *starts = op.operands
    if x.type.size and not update.type.size:
        return x
    return _insert(x, update, starts, op.attrs["spans"])


def _nested_concats(graph: Graph) -> Iterator[bool]:
    """For each concat in turn, whether only another one uses it. That one then copies its parts directly."""
    concats = [op for op in graph.ops if op.primitive is ops.concat]
    uses = use_counts(graph)
    nested = {x for op in concats for x in op.operands if uses[x] == 1}
    return (op.result in nested for op in concats)


def _concat(op: Operation) -> Value:
    result = kernel.empty(type=op.result.type)
    waiting = [(op.result, dict[int, int]())]  # each part, and where it starts on the axes that are cut
    while waiting:
        part, starts = waiting.pop()
        if (joined := part.made_by(ops.concat)) is None:
            spans = tuple([Span(axis, part.shape[axis]) for axis in sorted(starts)])
            result = _insert(result, part, [ops.index_constant(starts[x.axis]) for x in spans], spans)
            continue
        axis = joined.attrs["axis"]
        cuts = itertools.accumulate((x.shape[axis] for x in joined.operands), initial=starts.get(axis, 0))
        waiting += reversed([(x, starts | {axis: at}) for x, at in zip(joined.operands, cuts, strict=False)])
    return result


_BY_KIND: dict[Kind, Callable[[Operation], Value | None]] = {
    Kind.ELEMENTWISE: _elementwise,
    Kind.REDUCTION: _reduction,
}
_BY_PRIMITIVE: dict[Primitive, Callable[[Operation], Value | None]] = {
    ops.matmul: _matmul,
    ops.gather: _gather,
    ops.scatter: _scatter,
    ops.combining_scatter: _scatter,
    ops.update_slice: _update_slice,
    ops.concat: _concat,
}
