"""Producer-consumer fusion of loop nests, so that values pass from one op to the next in registers.

The pass walks backwards. A nest may join the group of its earliest user, and becomes an extra result of that
group if later ops use it too. Work only ever moves later, and never past a user, so no cycle can form and one
sweep is enough.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TypeAlias

from agog.ir import kernel
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.kernel import INDEXED, Nest
from agog.ir.ops import AxisMap
from agog.ir.types import Shape, TensorType
from agog.passes.memory.inplace import ViewRoots
from agog.passes.rewriting import Renaming

# Past these, a kernel runs out of registers, and each reduction's pass recomputes too much.
MAX_MEMBERS = 96
MAX_REDUCTIONS = 4

Placement: TypeAlias = dict[int, int]  # for each axis of a member's nest, the group's axis


@dataclass(eq=False)
class _FusionGroup:
    """The nests that will run as one kernel, at the position of the last of them, the `root`.

    `members` is in reverse program order. `extra_results` are members' results that are also used outside.
    """

    position: int
    sizes: Shape
    inner: Shape | None
    members: list[tuple[Operation, Placement]] = field(default_factory=list)
    extra_results: dict[Value, AxisMap] = field(default_factory=dict)
    reductions: int = 0

    @property
    def root(self) -> Operation:
        return self.members[0][0]


@dataclass
class _Uses:
    """How a value is used. `group` is the earliest user, if that is a nest that reads it with one map."""

    position: int
    group: _FusionGroup | None
    axes: AxisMap
    elsewhere: bool = False


def fuse(graph: Graph) -> Graph:
    """Merge each loop nest into its first user, where it can run there.

    Before:

        func (%0: tensor<8xf32>) {
          %1 = kernel.generic %0 {nest = {sizes = [8], inner = null,
              reads = [[0]], writes = [[0]]}} : tensor<8xf32>
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          %4 = kernel.generic %1 {nest = {sizes = [8], inner = [0],
              reads = [[0]], writes = [[]]}} : tensor<f32>
            region (%5: tensor<f32>) {
              %6 = kernel.reduce %5 {by = ag.reduce_sum} : tensor<f32>
              return %6
            }
          return %4
        }

    After:

        func (%0: tensor<8xf32>) {
          %1 = kernel.generic %0 {nest = {sizes = [8], inner = [0],
              reads = [[0]], writes = [[]]}} : tensor<f32>
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              %4 = kernel.reduce %3 {by = ag.reduce_sum} : tensor<f32>
              return %4
            }
          return %1
        }
    """
    if sum("nest" in op.attrs for op in graph.ops) < 2:
        return graph
    groups = _Grouping(graph).groups
    renamed = Renaming()
    with Graph(graph.name, graph.inputs) as result:
        for op in graph.ops:
            group = groups.get(op)
            if group is None or len(group.members) == 1:
                renamed.keep(op)
            elif op is group.root:
                cursor.location = op.location
                renamed.replace((*op.results, *group.extra_results), _emit(group, renamed).results)
    result.outputs = list(renamed.of(graph.outputs))
    return result


def _split(op: Operation) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """The operands that come before those of the nest, and those of the nest."""
    count = len(op.operands) - (len(op.attrs["nest"].reads) if "nest" in op.attrs else 0)
    return op.operands[:count], op.operands[count:]


def _placed(axes: AxisMap, placement: Placement) -> AxisMap:
    return tuple([axis if axis is None or axis == INDEXED else placement[axis] for axis in axes])


def _reduced_sizes(nest: Nest) -> Shape | None:
    return None if nest.inner is None else tuple([nest.sizes[axis] for axis in nest.inner])


def _element_count(x: Value) -> tuple[int, int]:
    """The number of elements, as a pair that also tells empty tensors of different shapes apart."""
    return math.prod(filter(None, x.shape)), x.shape.count(0)


class _Grouping:
    """Decides the group of every nest."""

    def __init__(self, graph: Graph) -> None:
        self.groups: dict[Operation, _FusionGroup] = {}
        self._uses = {value: _Uses(len(graph.ops), None, ()) for value in graph.outputs}
        self._roots = ViewRoots(graph)
        self._next_effect = len(graph.ops)
        self._next_update: dict[Value, int] = {}
        self._reduced_over: dict[Value, Shape] = {}
        for op in graph.ops:
            if op.primitive is kernel.generic:
                self._note_reduction(op)
        for position in reversed(range(len(graph.ops))):
            self._visit(graph.ops[position], position)

    def _note_reduction(self, op: Operation) -> None:
        """Remember the values that are a reduction's result, or an elementwise function of one."""
        sizes = _reduced_sizes(op.attrs["nest"])
        if sizes is None:
            alike = (x for x in op.operands if _element_count(x) == _element_count(op.results[0]))
            sizes = next((self._reduced_over[x] for x in alike if x in self._reduced_over), None)
        if sizes is not None:
            self._reduced_over[op.results[0]] = sizes

    def _visit(self, op: Operation, position: int) -> None:
        leading, operands = _split(op)
        if "nest" in op.attrs:
            nest = op.attrs["nest"]
            group, placement = self._join(op) or (
                _FusionGroup(position, nest.sizes, nest.inner),
                {axis: axis for axis in range(len(nest.sizes))},
            )
            group.members.append((op, placement))
            group.reductions += nest.inner is not None
            self.groups[op] = group
            for operand, axes in zip(operands, nest.reads, strict=True):
                self._use(
                    operand, group.position, None if INDEXED in axes else group, _placed(axes, placement)
                )
            position = group.position
        if op.has_effect:
            self._next_effect = position
        self._next_update.update(dict.fromkeys(self._roots.updated_by(op), position))
        for operand in leading:
            self._use(operand, position, None, ())

    def _use(self, value: Value, position: int, group: _FusionGroup | None, axes: AxisMap) -> None:
        uses = self._uses.get(value)
        if uses is None or position < uses.position:
            self._uses[value] = _Uses(position, group, axes, elsewhere=uses is not None)
        elif position > uses.position:
            uses.elsewhere = True
        elif group is not uses.group or axes != uses.axes:
            uses.group = None

    def _join(self, op: Operation) -> tuple[_FusionGroup, Placement] | None:
        """Try to put `op` in the group of its earliest user, adding any reduction loops that it needs.

        Returns the group and the placement of the op's loops in it, or None if the op must start a group.
        """
        if op.primitive is not kernel.generic or len(op.results) != 1:
            return None
        uses, nest = self._uses.get(op.result), op.attrs["nest"]
        if uses is None or (group := uses.group) is None or len(group.members) >= MAX_MEMBERS:
            return None
        is_plain = group.root.primitive is kernel.generic
        if not is_plain and (uses.elsewhere or nest.inner is not None):
            return None
        if op.has_effect and (not is_plain or group.position > self._next_effect):
            return None  # A check must come before later effects, and before any part of an update.
        if op.has_effect and 0 in group.sizes and 0 not in nest.sizes:
            return None  # The check would never run.
        if any(self._next_update.get(self._roots[x], math.inf) <= group.position for x in op.operands):
            return None  # It would still need the old value, so the update could not be in place.
        placement = {
            a: b for a, b in zip(nest.writes[0], uses.axes, strict=True) if a is not None and b is not None
        }
        unused = tuple([axis for axis in range(len(group.sizes)) if axis not in uses.axes])
        unused_sizes = tuple([group.sizes[axis] for axis in unused])
        if nest.inner is not None:
            if group.reductions >= MAX_REDUCTIONS:
                return None
            if group.inner is None and not unused:  # The group so far is an epilogue of the reduction.
                unused = tuple(range(len(group.sizes), len(group.sizes) + len(nest.inner)))
                group.sizes += _reduced_sizes(nest) or ()
            elif group.inner not in (None, unused) or unused_sizes != _reduced_sizes(nest):
                return None
            group.inner = unused
            placement.update(zip(nest.inner, unused, strict=True))
        elif unused and unused != group.inner:
            # The group has loops that this nest lacks, so it would be recomputed in each of their iterations.
            # Allow that only for a scalar, or if those loops can become the loops of a reduction.
            if is_plain and group.inner is None and self._reduced_over.get(op.result) == unused_sizes:
                group.inner = unused
            elif placement or uses.elsewhere:
                return None
        if uses.elsewhere:
            group.extra_results[op.result] = uses.axes
        return group, placement


def _emit(group: _FusionGroup, renamed: Renaming) -> Operation:
    """One operation that does the work of all the group's members."""
    reads: dict[tuple[Value, AxisMap], Value] = {}
    elements: dict[Value, Value] = {}
    with Graph() as body:
        for op, placement in reversed(group.members):
            inner: Graph = op.attrs["body"]
            local: dict[Value, Value] = {}
            for operand, axes, element in zip(
                _split(op)[1], op.attrs["nest"].reads, inner.inputs, strict=True
            ):
                read = operand, _placed(axes, placement)
                if operand not in elements and read not in reads:
                    reads[read] = body.add_input(TensorType(operand.dtype, ()))
                local[element] = elements.get(operand) or reads[read]
            for scalar in inner.ops:
                copy = scalar.copy(tuple([local[x] for x in scalar.operands]))
                if scalar.primitive is kernel.index:
                    steps = {placement[axis]: step for axis, step in enumerate(scalar.attrs["steps"])}
                    copy.attrs = {"steps": tuple([steps.get(axis, 0) for axis in range(len(group.sizes))])}
                body.ops.append(copy)
                local[scalar.result] = copy.result
            outputs = [local[x] for x in inner.outputs]
            elements[op.results[0]] = outputs[0]
    body.outputs = outputs + [elements[value] for value in group.extra_results]
    root = group.root
    writes = (*root.attrs["nest"].writes, *group.extra_results.values())
    nest = Nest(group.sizes, group.inner, tuple([axes for _, axes in reads]), writes)
    operands = renamed.of((*_split(root)[0], *(operand for operand, _ in reads)))
    return root.primitive.emit(*operands, **{**root.attrs, "nest": nest, "body": body})
