"""Moves reshapes and slices out from between elementwise ops, so that those ops can fuse.

A nest's indexing maps can express a transpose or a broadcast. They cannot express a slice, or a reshape that
splits or merges axes, because those do not map one loop to one whole axis.
"""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.primitive import Kind
from agog.ir.types import Shape, dense_strides
from agog.passes.optimize.upcast import is_upcast
from agog.passes.rewriting import Renaming, rewrite_graph


def sink_reshapes(graph: Graph) -> Graph:
    """Move reshapes after the elementwise ops that use them.

    `reshape(x) + y` becomes `reshape(x + reshape(y))`, if `x` can fuse and `y` can be reshaped without a
    copy.

    Before:

        func (%0: tensor<2x3xf32>) {
          %1 = ag.exp %0 : tensor<2x3xf32>
          %2 = ag.reshape %1 {shape = [6]} : tensor<6xf32>
          %3 = ag.sin %2 : tensor<6xf32>
          return %3
        }

    After this pass and `dce`:

        func (%0: tensor<2x3xf32>) {
          %1 = ag.exp %0 : tensor<2x3xf32>
          %2 = ag.sin %1 : tensor<2x3xf32>
          %3 = ag.reshape %2 {shape = [6]} : tensor<6xf32>
          return %3
        }
    """
    if not any(op.primitive is ops.reshape and _blocks_fusion(op) for op in graph.ops):
        return graph
    return rewrite_graph(graph, _sink)


def _blocks_fusion(reshape: Operation) -> bool:
    (x,) = reshape.operands
    if x.op is None or ops.reshape.follow(x.type, **reshape.attrs) is not None:
        return False
    return x.op.primitive.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) or x.op.primitive.fuses_with_user


def _sink(op: Operation) -> Value | None:
    if op.primitive is ops.reshape and op.operands[0].made_by(ops.reshape):
        return _reshaped(op.operands[0], op.result.shape)
    if op.primitive.kind is not Kind.ELEMENTWISE:
        return None
    for x in op.operands:
        if (reshape := x.made_by(ops.reshape)) and _blocks_fusion(reshape):
            shape = reshape.operands[0].shape
            if all(_reshapes_freely(y, shape) for y in op.operands):
                flat = op.primitive(*[_reshaped(y, shape) for y in op.operands], **op.attrs)
                return ops.reshape(flat, shape=op.result.shape)
    return None


def _reshapes_freely(x: Value, shape: Shape) -> bool:
    """Whether `x` can take this shape with no copy, and without cutting off the op that computes it."""
    if x.made_by(ops.constant) or _unwrapped(x, ops.reshape).shape == shape:
        return True
    compact = _unwrapped(x, ops.broadcast)
    spread = x.type._replace(strides=dense_strides(compact.shape))
    return _is_given(compact) and (0 in shape or ops.reshape.restride(spread, shape=shape) is not None)


def _reshaped(x: Value, shape: Shape) -> Value:
    if (number := ops.constant_value(x)) is not None:
        return ops.constant(type=x.type._replace(shape=shape), value=number)
    x = _unwrapped(x, ops.reshape)
    if x.shape != shape and (half := _before_upcast(x)):  # Keep the upcast where a nest can see it.
        return ops.convert(ops.reshaped(half, shape), dtype=x.dtype)
    return ops.reshaped(x, shape)


def _before_upcast(x: Value) -> Value | None:
    """If `x` is an upcast half, perhaps reshaped or broadcast: the same view of that half."""
    if x.op is None:
        return None
    if is_upcast(x.op):
        return x.op.operands[0]
    if x.op.primitive in (ops.reshape, ops.broadcast) and (half := _before_upcast(x.op.operands[0])):
        return x.op.primitive(half, **x.op.attrs)
    return None


def _unwrapped(x: Value, view: ops.View) -> Value:
    return op.operands[0] if (op := x.made_by(view)) else x


def _is_given(x: Value) -> bool:
    """Whether `x` is in memory whatever fuses: an input or a Variable, perhaps reshaped or upcast."""
    source = _unwrapped(x, ops.reshape).op
    if source is not None and is_upcast(source):
        return _is_given(source.operands[0])
    return source is None or source.primitive is ops.assign


def hoist_slices(graph: Graph) -> Graph:
    """Move slices before the elementwise ops that feed them.

    `(x + y)[s]` becomes `x[s] + y[s]`, if the start is constant and nothing else uses the sum.

    Before:

        func (%0: tensor<100xf32>) {
          %1 = ag.constant {value = 5} : tensor<i64>
          %2 = ag.exp %0 : tensor<100xf32>
          %3 = ag.slice %2, %1 {spans = [{axis = 0, size = 3, step = 1}]} : tensor<3xf32>
          return %3
        }

    After this pass and `dce`:

        func (%0: tensor<100xf32>) {
          %1 = ag.constant {value = 5} : tensor<i64>
          %2 = ag.slice %0, %1 {spans = [{axis = 0, size = 3, step = 1}]} : tensor<3xf32>
          %3 = ag.exp %2 : tensor<3xf32>
          return %3
        }
    """
    narrowed = _narrowed(graph)
    if not narrowed:
        return graph
    renamed = Renaming()
    with Graph(graph.name, graph.inputs) as result:
        for op in graph.ops:
            cursor.location = op.location
            if op.primitive is ops.take_slice and op.operands[0] in narrowed:
                renamed[op.result] = renamed[op.operands[0]]
            elif op.results and (cut := narrowed.get(op.results[0])):
                operands = zip(op.operands, renamed.of(op.operands), strict=True)
                parts = [new if old in narrowed else _sliced(new, cut) for old, new in operands]
                renamed[op.result] = op.primitive(*parts, **op.attrs)
            else:
                renamed.keep(op)
    result.outputs = list(renamed.of(graph.outputs))
    return result


def _narrowed(graph: Graph) -> dict[Value, Operation]:
    """The elementwise results of which only a fixed slice is ever needed, each with that slice."""
    if not any(op.primitive is ops.take_slice for op in graph.ops):
        return {}
    needed: dict[Value, Operation | None] = dict.fromkeys(graph.outputs)  # None for all of it
    narrowed = {}
    for op in reversed(graph.ops):
        cut = None
        if op.primitive is ops.take_slice and all(x.made_by(ops.constant) for x in op.operands[1:]):
            cut = op
        elif _can_narrow(op) and (cut := needed.get(op.result)):
            narrowed[op.result] = cut
        for x in op.operands:
            needed[x] = cut if needed.get(x, cut) is cut else None
    return narrowed


def _can_narrow(op: Operation) -> bool:
    """Whether a slice may move above `op`.

    It may not if an operand is an iota or the broadcast of a computed value. Those fuse with `op` now, and
    slicing them would force them into memory.
    """
    if op.primitive.kind is not Kind.ELEMENTWISE or op.has_effect:
        return False
    return not any(
        x.made_by(ops.iota) or (x.made_by(ops.broadcast) and not _is_given(_unwrapped(x, ops.broadcast)))
        for x in op.operands
    )


def _sliced(x: Value, cut: Operation) -> Value:
    if (number := ops.constant_value(x)) is not None:
        return ops.constant(type=x.type._replace(shape=cut.result.shape), value=number)
    starts = [ops.index_constant(ops.constant_value(start)) for start in cut.operands[1:]]
    return ops.take_slice(x, *starts, **cut.attrs)
