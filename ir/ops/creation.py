"""Ops that make a tensor from their attributes alone: `constant`, `iota` and `literal`."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir import halves
from agog.ir.attributes import Numbers
from agog.ir.dtypes import DType, i64
from agog.ir.errors import require
from agog.ir.graph import PRIMITIVES, Value
from agog.ir.ops.views import stretched
from agog.ir.primitive import Kind, Primitive
from agog.ir.sizes import Size
from agog.ir.types import Shape, TensorType


def _constant_type(*, type: TensorType, value: float) -> TensorType:
    require(not isinstance(value, complex), "the value must be real: ag.complex joins two constants")
    if not type.dtype.is_inexact:
        low, high = type.dtype.limits
        require(isinstance(value, int) and low <= value <= high, "the value does not fit the type")
    return type


def _iota_type(*, shape: Shape, steps: Shape) -> TensorType:
    require(len(shape) == len(steps), "needs one step for each axis")
    require(all(size >= 0 for size in shape), "a size is negative")
    return TensorType(i64, shape)


def _iota(*, shape: Shape, steps: Shape) -> Any:
    total = np.zeros(shape, np.int64)
    for index, step in zip(np.indices(shape, sparse=True), steps, strict=True):
        total += index * step
    return total


class _Constant(Primitive):
    """The value may be a symbolic size. That is always an int64, so any other dtype takes a cast."""

    def __call__(self, *operands: Value | float, **attrs: Any) -> Value:
        wanted = attrs.get("type")
        if type(attrs.get("value")) is not Size or wanted is None or wanted.dtype is i64:
            return self.emit(**attrs).result
        size = self.emit(type=wanted._replace(dtype=i64), value=attrs["value"]).result
        return PRIMITIVES["ag.convert"](size, dtype=wanted.dtype)


# One real number in every element.
constant = _Constant(
    "ag.constant",
    Kind.SOURCE,
    _constant_type,
    lambda type, value: np.full(type.shape, halves.as_numbers(value, type.dtype)),
    attributes={"type": attr.RESULT_TYPE, "value": attr.ELEMENT},
)

# Each element is the sum over the axes of its index times that axis's step.
iota = Primitive(
    "ag.iota", Kind.SOURCE, _iota_type, _iota, attributes={"shape": attr.INTEGERS, "steps": attr.INTEGERS}
)


def _literal_type(*, type: TensorType, values: Numbers) -> TensorType:
    require(values.dtype is type.dtype and len(values.data) == type.nbytes, "needs a value for each element")
    require(not type.dtype.is_complex, "the values must be real: ag.complex joins two literals")
    return type


# A list that was written in the program. Any other data is an input of the graph.
literal = Primitive(
    "ag.literal",
    Kind.OTHER,
    _literal_type,
    lambda type, values: values.array.reshape(type.shape),
    attributes={"type": attr.RESULT_TYPE, "values": attr.ELEMENTS},
)


def broadcast_zero(dtype: DType, shape: Shape) -> Value:
    """Zeros that take the memory of one. It is an iota, since a constant would be folded to the shape."""
    return stretched(PRIMITIVES["ag.convert"](iota(shape=(), steps=()), dtype=dtype), shape)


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
