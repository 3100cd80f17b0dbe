"""A nest's body as numbered nodes, and the axes along which its operands move."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from agog.backend.nests.spec import BodyNode, Scatter
from agog.backend.target import PlanBindings
from agog.ir import Operation, Value, buffer, halves, kernel, ops
from agog.ir.dtypes import DType, f32, i64
from agog.ir.kernel import INDEXED
from agog.ir.ops import AxisMap
from agog.ir.types import Shape


class NestView(NamedTuple):
    """An operand, result or index, with a stride for each axis of the nest."""

    dtype: DType
    slot: int
    offset: int
    strides: list[int]
    is_scalar: bool = False
    indexed: tuple[tuple[int, int], ...] = ()  # the size and stride of each axis that the body indexes
    part: Literal["real", "imag"] | None = None


class Axis(NamedTuple):
    size: int
    strides: list[int]  # one for each track


class Body:
    """A nest's body as nodes, with the tracks and the run-time words that they read."""

    def __init__(self, op: Operation, bindings: PlanBindings) -> None:
        self._bindings, self.nest = bindings, op.attrs["nest"]
        body = op.attrs["body"]
        operands, results = buffer.nest_operands(op)
        self.scatter: Scatter = None
        if "accumulate" in op.attrs:
            self.scatter = "add" if op.attrs["accumulate"] else "set"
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
                params = [_param(op.attrs["value"], dtype)]
            case ops.check_index:
                size = op.attrs["size"]
                params = [-size if op.attrs["wraps"] else 0, size, self._bindings.error_code(op)]
        self.params += params
        return BodyNode(op.primitive, dtype, operands, len(self.params) - len(params) if params else 0)


def _layout(value: Value) -> Shape:
    """Its strides. Those of an empty tensor are never taken, so they may as well be the usual ones."""
    if value.type.size:
        return value.type.layout
    sizes = [size or 1 for size in value.shape]
    return tuple([0 if size == 1 else math.prod(sizes[at + 1 :]) for at, size in enumerate(value.shape)])


def _param(number: float, dtype: DType) -> int:
    """The 64-bit word whose low bytes hold `number`."""
    if not dtype.is_float:
        return ctypes.c_int64(int(number)).value
    if dtype.is_half:
        return int(halves.to_bits(number, dtype))
    held = ctypes.c_float(number) if dtype is f32 else ctypes.c_double(number)
    return int.from_bytes(bytes(held), "little", signed=True)


def merged(axes: Sequence[Axis], least: int, views: int) -> list[Axis]:
    """Join neighbours that every track crosses evenly, then pad in front to at least `least` axes."""
    joined: list[Axis] = []
    for axis in axes:
        if joined and joined[-1].strides == [stride * (axis.size or 1) for stride in axis.strides]:
            axis = Axis(joined.pop().size * axis.size, axis.strides)
        joined.append(axis)
    return [Axis(1, [0] * views)] * (least - len(joined)) + joined


def by_result(axes: Sequence[Axis], view: int) -> list[Axis]:
    """The axes of a map, in the order in which the memory of this track has them."""
    return sorted(axes, key=lambda axis: -abs(axis.strides[view]))


def divided(axes: Sequence[Axis], inner: Shape, views: int) -> tuple[list[Axis], list[Axis], bool]:
    """The kept and the reduced axes, each merged, and whether vectors should lie along the last kept one."""
    # Follow the track that moves along the most axes: vectors go where it moves least.
    guide = max(range(views), key=lambda view: sum(axis.strides[view] != 0 for axis in axes))
    order = sorted(range(len(axes)), key=lambda axis: -(abs(axes[axis].strides[guide]) or math.inf))
    kept = merged([axes[axis] for axis in order if axis not in inner], 1, views)
    reduced = merged([axes[axis] for axis in order if axis in inner], 1, views)
    return kept, reduced, bool(order) and order[-1] not in inner
