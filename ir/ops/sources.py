"""Ops that make a tensor from their attributes alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir.dtypes import i64
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType


def _constant_type(*, type: TensorType, value: float) -> TensorType:
    if not type.dtype.is_float:
        low, high = type.dtype.limits
        require(isinstance(value, int) and low <= value <= high, "the value does not fit the type")
    return type


def _iota_type(*, shape: Shape, steps: Shape) -> TensorType:
    require(len(shape) == len(steps), "needs one step for each axis")
    return TensorType(i64, shape)


def _iota(*, shape: Shape, steps: Shape) -> Any:
    total = np.zeros(shape, np.int64)
    for index, step in zip(np.indices(shape, sparse=True), steps, strict=True):
        total += index * step
    return total


# One number in every element. Other data is always an input of the graph.
constant = Primitive(
    "ag.constant",
    Kind.SOURCE,
    _constant_type,
    lambda type, value: np.full(type.shape, value, type.dtype.dtype),
)

# Each element is the sum over the axes of its index times that axis's step.
iota = Primitive("ag.iota", Kind.SOURCE, _iota_type, _iota)


def zeros_like(x: Value) -> Value:
    return constant(type=x.type, value=0)


def index_constant(number: int) -> Value:
    return constant(type=TensorType(i64, ()), value=number)


def positions(shape: Shape, axis: int) -> Value:
    """Each element's index along `axis`."""
    return iota(shape=shape, steps=tuple(int(each == axis) for each in range(len(shape))))


def constant_value(x: Value) -> Any:
    """The number that fills `x`, or None if it is not a constant."""
    op = x.made_by(constant)
    return None if op is None else op.attrs["value"]
