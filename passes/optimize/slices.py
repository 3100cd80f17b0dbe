"""Takes a slice of a view straight from the tensor that is viewed."""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.passes.memory.inplace import replaced_operands
from agog.passes.rewriting import rewrite_graph


def merge_slices(graph: Graph) -> Graph:
    """Turn `x[i][j]` and `x.T[j, i]` into `x[i, j]`, and a concat of `x[:k]` and `x[k:n]` into `x[:n]`.

    In a loop that updates `x`, the row would otherwise be copied. And its gradient would cost the whole view.

    Before:

        func (%0: tensor<9x9xf32>, %1: tensor<i64>, %2: tensor<i64>) {
          %3 = ag.slice %0, %1 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<1x9xf32>
          %4 = ag.reshape %3 {shape = [9]} : tensor<9xf32>
          %5 = ag.slice %4, %2 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<1xf32>
          return %5
        }

    After this pass and `dce`:

        func (%0: tensor<9x9xf32>, %1: tensor<i64>, %2: tensor<i64>) {
          %3 = ag.slice %0, %1, %2 {spans = [{axis = 0, size = 1, step = 1}, {axis = 1, size = 1, step = 1}]}
              : tensor<1x1xf32>
          %4 = ag.reshape %3 {shape = [1]} : tensor<1xf32>
          return %4
        }
    """
    if not any(op.primitive is ops.take_slice for op in graph.ops):
        return graph
    updated: set[Value] = set()

    def rule(op: Operation) -> Value | None:
        updated.update(op.operands[at] for at in replaced_operands(op).values())
        return _rejoined(op, updated) if op.primitive is ops.concat else _merged(op, updated)

    return rewrite_graph(graph, rule)


def _rejoined(op: Operation, updated: set[Value]) -> Value | None:
    """A concat, with one slice for each run of slices that lie side by side in one tensor."""
    axis, runs = op.attrs["axis"], list[tuple[Value, int | None, int]]()
    for x in op.operands:
        source, start = _cut_from(x, axis, updated)
        if runs and start is not None and runs[-1][0] is source and runs[-1][1] == start - runs[-1][2]:
            runs[-1] = source, runs[-1][1], runs[-1][2] + x.shape[axis]
        else:
            runs.append((source, start, x.shape[axis]))
    if len(runs) == len(op.operands):
        return None
    parts = [
        x if start is None else ops.take_slice(x, ops.index_constant(start), spans=(ops.Span(axis, size, 1),))
        for x, start, size in runs
    ]
    return ops.concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def _cut_from(x: Value, axis: int, updated: set[Value]) -> tuple[Value, int | None]:
    """The tensor of which `x` is a slice along that axis alone, and its start there. Or else `x` and None."""
    part = x
    while (view := part.made_by(ops.reshape)) is not None:
        part = view.operands[0]
    cut = part.made_by(ops.take_slice)
    if cut and part.shape == x.shape and cut.attrs["spans"] == (ops.Span(axis, x.shape[axis], 1),):
        source, start = cut.operands[0], ops.constant_value(cut.operands[1])
        if start is not None and 0 <= start <= source.shape[axis] - x.shape[axis] and source not in updated:
            return source, start
    return x, None


def _merged(op: Operation, updated: set[Value]) -> Value | None:
    """One slice in place of a slice of views, or None.

    It declines if the viewed tensor has been updated by now, since the slice would keep its old version
    alive.
    """
    if op.primitive is not ops.take_slice or all(x.made_by(ops.constant) for x in op.operands[1:]):
        return None
    x, cuts = op.operands[0], list(zip(op.attrs["spans"], op.operands[1:], strict=True))
    kept = [axis for axis, size in enumerate(op.result.shape) if size != 1]  # as axes of `x`
    while (view := x.op) and {*kept, *(span.axis for span, _ in cuts)} <= (axes := _source_axes(view)).keys():
        x, kept = view.operands[0], [axes[axis] for axis in kept]
        cuts = [(span._replace(axis=axes[span.axis]), start) for span, start in cuts]
        cuts += zip(view.attrs.get("spans", ()), view.operands[1:], strict=True)
    if x is op.operands[0] or x in updated:
        return None
    spans, starts = zip(*sorted(cuts, key=lambda cut: cut[0].axis), strict=True)
    part = ops.take_slice(x, *starts, spans=spans)
    if kept != sorted(kept):
        part = ops.transposed(part, [*(axis for axis in range(len(part.shape)) if axis not in kept), *kept])
    return ops.reshaped(part, op.result.shape)


def _source_axes(op: Operation) -> dict[int, int]:
    """For each axis of a view that is a whole axis of its operand, that axis. Empty for any other op."""
    if op.primitive is ops.take_slice:
        cut = {span.axis for span in op.attrs["spans"]}
        return {axis: axis for axis in range(len(op.result.shape)) if axis not in cut}
    view = next((x for x in (ops.reshape, ops.transpose) if x is op.primitive), None)
    followed = view and view.follow(op.operands[0].type, **op.attrs)
    return {axis: source for source, axis in enumerate(followed or ()) if axis is not None}
