"""Horizontal fusion: merges the elementwise nests that compute the next state of a loop.

`fuse.py` merges a nest only into its user. So the parts of a state, such as `x`, `y` and `z` over a batch,
each get a kernel. As each reads the others, their results need buffers of their own, and a copy on each
iteration. One kernel reads the state once, and overwrites it.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.kernel import INDEXED, Nest
from agog.ir.ops import AxisMap
from agog.ir.primitive import Kind
from agog.ir.types import TensorType
from agog.passes.control_builders import Values
from agog.passes.optimize.inline import inline
from agog.passes.rewriting import Renaming, rewrite_graph, use_counts

MOST_RESULTS, MOST_OPS = 8, 200  # Past these, a kernel runs out of registers.


def fuse_siblings(graph: Graph) -> Graph:
    """In the body of a loop, merge elementwise nests of one shape that follow one another.

    Before:

        func (%0: tensor<99xf32>, %1: tensor<99xf32>, %2: tensor<i64>) {
          %3, %4 = ag.for %0, %1, %2, %2 {carries = 2, reverse = false}
            region (%5: tensor<99xf32>, %6: tensor<99xf32>, %7: tensor<i64>, %8: tensor<i64>) {
              %9 = kernel.generic %6 {nest = {sizes = [99], inner = null, reads = [[0]], writes = [[0]]}}
                region (%10: tensor<f32>) {
                  %11 = ag.sin %10
                  return %11
                }
              %12 = kernel.generic %5 {nest = {sizes = [99], inner = null, reads = [[0]], writes = [[0]]}}
                region (%13: tensor<f32>) {
                  %14 = ag.cos %13
                  return %14
                }
              return %9, %12
            }
          return %3, %4
        }

    After:

        func (%0: tensor<99xf32>, %1: tensor<99xf32>, %2: tensor<i64>) {
          %3, %4 = ag.for %0, %1, %2, %2 {carries = 2, reverse = false} : tensor<99xf32>, tensor<99xf32>
            region (%5: tensor<99xf32>, %6: tensor<99xf32>, %7: tensor<i64>, %8: tensor<i64>) {
              %9, %10 = kernel.generic %6, %5 {nest = {sizes = [99], inner = null, reads = [[0], [0]], writes
                  = [[0], [0]]}} : tensor<99xf32>, tensor<99xf32>
                region (%11: tensor<f32>, %12: tensor<f32>) {
                  %13 = ag.sin %11 : tensor<f32>
                  %14 = ag.cos %12 : tensor<f32>
                  return %13, %14
                }
              return %9, %10
            }
          return %3, %4
        }
    """

    def rule(op: Operation) -> Values | None:
        return (
            ops.emit_like(op, op.operands, [_merged(op.attrs["body"])]).results if ops.is_loop(op) else None
        )

    return rewrite_graph(graph, rule) if any(map(ops.is_loop, graph.ops)) else graph


def _is_plain_map(op: Operation) -> bool:
    if op.primitive is not kernel.generic or op.has_effect:
        return False
    nest = op.attrs["nest"]
    is_full = all(set(axes) >= set(range(len(nest.sizes))) for axes in nest.writes)
    return bool(nest.sizes) and nest.inner is None and is_full and not any(INDEXED in x for x in nest.reads)


def _can_join(op: Operation, group: Sequence[Operation]) -> bool:
    if not _is_plain_map(op) or op.attrs["nest"].sizes != group[0].attrs["nest"].sizes:
        return False
    members = [*group, op]
    written = {
        x: axes for each in group for x, axes in zip(each.results, each.attrs["nest"].writes, strict=True)
    }
    reads = zip(op.operands, op.attrs["nest"].reads, strict=True)
    is_small = sum(len(each.results) for each in members) <= MOST_RESULTS
    is_small &= sum(len(each.attrs["body"].ops) for each in members) <= MOST_OPS
    return is_small and all(written.get(x, axes) == axes for x, axes in reads)


def _groups(body: Graph) -> list[list[Operation]]:
    """The body's ops in order, in runs that can merge. Views and constants move ahead of a run."""
    groups, run = list[list[Operation]](), list[Operation]()
    for op in body.ops:
        is_free = op.primitive.kind in (Kind.VIEW, Kind.SOURCE)
        if is_free and not any(x.op in run for x in op.operands):
            groups.append([op])
        elif run and _is_plain_map(run[0]) and _can_join(op, run):
            run.append(op)
        else:
            groups.append(run)
            run = [op]
    return [each for each in (*groups, run) if each]


def _merged(body: Graph) -> Graph:
    uses = use_counts(body)
    renamed = Renaming()
    with Graph(body.name, body.inputs) as result:
        for group in _groups(body):
            if len(group) == 1:
                renamed.keep(group[0])
            else:
                cursor.location = group[-1].location
                inside = collections.Counter(x for op in group for x in op.operands)
                _emit(group, {x for op in group for x in op.results if uses[x] > inside[x]}, renamed)
    result.outputs = list(renamed.of(body.outputs))
    return result


def _emit(group: Sequence[Operation], used_outside: set[Value], renamed: Renaming) -> None:
    reads: dict[tuple[Value, AxisMap], Value] = {}
    elements: dict[tuple[Value, AxisMap], Value] = {}
    with Graph() as body:
        for op in group:
            nest = op.attrs["nest"]
            for read in (accesses := list(zip(op.operands, nest.reads, strict=True))):
                if read not in elements and read not in reads:
                    reads[read] = body.add_input(TensorType(read[0].dtype, ()))
            outputs = inline(op.attrs["body"], [elements.get(read) or reads[read] for read in accesses])
            elements.update(zip(zip(op.results, nest.writes, strict=True), outputs, strict=True))
    writes = [write for write in elements if write[0] in used_outside]
    body.outputs = [elements[write] for write in writes]
    nest = Nest(nest.sizes, None, *(tuple([axes for _, axes in side]) for side in (reads, writes)))
    merged = kernel.generic.emit(*renamed.of(x for x, _ in reads), nest=nest, body=body)
    renamed.replace((x for x, _ in writes), merged.results)
