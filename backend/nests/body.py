"""Reads a `buffer` op's loop nest for a target's scheduler, and reorders and merges its axes.

`Body` splits the nest into what goes into the kernel's code (a list of nodes) and what stays a run-time
parameter (addresses, strides and constants).
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

from agog.backend.nests.spec import BodyNode, Scatter
from agog.backend.target import PlanBindings
from agog.ir import Operation, Value, buffer, halves, kernel, ops
from agog.ir.dtypes import DType, f32, i64
from agog.ir.kernel import INDEXED
from agog.ir.ops import AxisMap
from agog.ir.sizes import is_size
from agog.ir.types import Shape

_COSTLY_NODE = 16  # A costly node has about as many instructions as this many cheap ones.


class NestView(NamedTuple):
    """A strided view of an operand or a result, with a stride for each axis of the nest.

    A `kernel.index` has one too, with no memory: its offset is its value.
    """

    dtype: DType
    slot: int
    offset: int
    strides: list[int]
    is_scalar: bool = False
    indexed: tuple[tuple[int, int], ...] = ()  # the size and stride of each axis that the body indexes
    part: Literal["real", "imag"] | None = None


class Axis(NamedTuple):
    size: int
    strides: list[int]  # one for each view


class Body:
    """A nest's body as numbered `nodes`, with the `views` and the run-time `params` that they read.

    The views are those of the operands, then of the indices, and from `first_result` on those of the results.
    """

    def __init__(self, op: Operation, bindings: PlanBindings) -> None:
        self._bindings, self.nest = bindings, op.attrs["nest"]
        body = op.attrs["body"]
        operands, results = buffer.nest_operands(op)
        self.scatter: Scatter = None
        if "accumulate" in op.attrs:
            combine = op.attrs.get("by", ops.reduce_sum).combine
            self.scatter = combine.name.removeprefix("ag.") if op.attrs["accumulate"] else "set"
        # Where everything has rank 0, nothing is set apart as a scalar: the kernel for vectors will do.
        self._has_scalars = any(self.nest.reads + self.nest.writes)
        self.views = list(map(self._view, operands, self.nest.reads))
        self.nodes = [BodyNode(None, x.dtype, at=number) for number, x in enumerate(operands)]
        self.params: list[int] = []
        numbers = {value: number for number, value in enumerate(body.inputs)}
        for scalar in body.ops:
            numbers[scalar.result] = len(self.nodes)
            self.nodes.append(self._node(scalar, tuple([numbers[x] for x in scalar.operands])))
        self.first_result = len(self.views)
        self.views += map(self._view, results, self.nest.writes)
        self.results = tuple([numbers[x] for x in body.outputs])
        self.params += [param for pair in self.views[-1].indexed for param in pair]

    @property
    def code_size(self) -> int:
        """Roughly the length of one copy of its code, counted in cheap nodes. It limits unrolling."""
        return sum(_COSTLY_NODE if node.is_costly else 1 for node in self.nodes)

    def _view(self, value: Value, axes: AxisMap) -> NestView:
        strides, indexed = [0] * len(self.nest.sizes), []
        for axis, size, stride in zip(axes, value.shape, _layout(value), strict=True):
            if axis == INDEXED:
                indexed.append((size, stride))
            elif axis is not None:
                strides[axis] = stride
        is_scalar = self._has_scalars and not axes
        return NestView(
            value.dtype,
            *self._bindings.address(value),
            strides,
            is_scalar,
            tuple(indexed),
            buffer.part_of(value),
        )

    def _node(self, op: Operation, operands: tuple[int, ...]) -> BodyNode:
        dtype, params = op.result.dtype, []
        match op.primitive:
            case kernel.reduce:
                return BodyNode(op.primitive, dtype, operands, by=op.attrs["by"])
            case kernel.index:
                self.views.append(NestView(i64, 0, 0, list(op.attrs["steps"])))
                return BodyNode(op.primitive, dtype, at=len(self.views) - 1)
            case kernel.load:
                params = [param for pair in self.views[operands[0]].indexed for param in pair]
            case ops.constant:
                params = [as_param(op.attrs["value"], dtype)]
            case ops.check_index:
                size = op.attrs["size"]
                params = [-size if op.attrs["wraps"] else 0, size, self._bindings.error_code(op)]
            case _:
                return BodyNode(op.primitive, dtype, operands, attrs=tuple(sorted(op.attrs.items())))
        self.params += params
        return BodyNode(op.primitive, dtype, operands, len(self.params) - len(params) if params else 0)


def _layout(value: Value) -> Shape:
    """Its strides. An empty tensor's are never used, so it gets dense ones, and shares the usual kernel."""
    if value.type.size:
        return value.type.layout
    sizes = [size or 1 for size in value.shape]
    return tuple([0 if size == 1 else math.prod(sizes[at + 1 :]) for at, size in enumerate(value.shape)])


def as_param(number: float, dtype: DType) -> int:
    """The 64-bit kernel parameter whose low bytes hold `number`."""
    if is_size(number):
        return cast(int, number)
    if not dtype.is_float:
        return ctypes.c_int64(int(number)).value
    if dtype.is_half:
        return int(halves.to_bits(number, dtype))
    held = ctypes.c_float(number) if dtype is f32 else ctypes.c_double(number)
    return int.from_bytes(bytes(held), "little", signed=True)


def merged(axes: Sequence[Axis], least: int, views: int) -> list[Axis]:
    """Coalesce adjacent axes that every view can step through as one, then pad in front to `least` axes.

    For example, a dense 4 by 8 matrix has one axis of 32.
    """
    joined: list[Axis] = []
    for axis in axes:
        if joined and joined[-1].strides == [stride * (axis.size or 1) for stride in axis.strides]:
            axis = Axis(joined.pop().size * axis.size, axis.strides)
        joined.append(axis)
    return [Axis(1, [0] * views)] * (least - len(joined)) + joined


def by_result(axes: Sequence[Axis], view: int) -> list[Axis]:
    """The axes of a map, from the greatest stride in this view to the least."""
    return sorted(axes, key=lambda axis: -abs(axis.strides[view]))


def divided(axes: Sequence[Axis], inner: Shape, views: int) -> tuple[list[Axis], list[Axis], bool]:
    """Split a reduction's axes into the kept and the reduced ones, each ordered by stride and merged.

    Also says whether the innermost axis in memory is a kept one, which makes it an outer-axis reduction.
    """
    # Order them by the view that has a stride on the most axes. Vectors go along its least stride.
    guide = max(range(views), key=lambda view: sum(axis.strides[view] != 0 for axis in axes))
    order = sorted(range(len(axes)), key=lambda axis: -(abs(axes[axis].strides[guide]) or math.inf))
    kept = merged([axes[axis] for axis in order if axis not in inner], 1, views)
    reduced = merged([axes[axis] for axis in order if axis in inner], 1, views)
    return kept, reduced, bool(order) and order[-1] not in inner
