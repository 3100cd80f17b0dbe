"""Ops that build complex numbers and take them apart, and the chain rule for complex values.

The gradient of a complex value x + iy is dL/dx + i dL/dy. Every other op that takes complex operands is
holomorphic, and its rule multiplies by the ordinary derivative f'. A tangent goes through that rule as it is.
A gradient needs conj(f'), so `operand_gradient` conjugates before and after the rule.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.elementwise.arithmetic import equal, less, select, sqrt
from agog.ir.ops.elementwise.transcendental import acos, acosh, asin, asinh, cosh, exp, power, tan, tanh
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import TensorType


def _from_parts_type(real: TensorType, imag: TensorType) -> TensorType:
    fits = real == imag and real.dtype.is_float and not real.dtype.is_half
    require(fits, "needs two float32 or float64 operands of one type")
    return TensorType(real.dtype.complex, real.shape)


def _from_parts(real: Any, imag: Any) -> Any:
    result = np.array(real, np.result_type(real, np.complex64))
    result.imag = imag
    return result


def _part_type(z: TensorType) -> TensorType:
    require(z.dtype.is_complex, "needs complex numbers")
    return TensorType(z.dtype.part, z.shape)


def _linear(
    name: str, infer: Callable[..., TensorType], reference: Callable[..., Any], *rules: Callable[..., Value]
) -> Primitive:
    return Primitive(
        f"ag.{name}", Kind.ELEMENTWISE, infer, reference, each(*rules), is_exact=True, is_linear=True
    )


# (real, imag): the complex numbers with these parts.
from_parts: Primitive = _linear(
    "complex", _from_parts_type, _from_parts, lambda g, *_: real_part(g), lambda g, *_: imag_part(g)
)

# The real part of complex numbers.
real_part: Primitive = _linear("real", _part_type, np.real, lambda g, *_: from_parts(g, 0))

# The imaginary part of complex numbers.
imag_part: Primitive = _linear("imag", _part_type, np.imag, lambda g, *_: from_parts(0, g))


def parts_of(z: Value) -> tuple[Value, Value]:
    return real_part(z), imag_part(z)


def conjugate(z: Value) -> Value:
    """The complex conjugate. A real value is returned as it is."""
    return from_parts(real_part(z), -imag_part(z)) if z.dtype.is_complex else z


def _plus_one(z: Value) -> Value:
    """Adding 1 + 0i would lose the sign of a zero, which tells the side of a branch cut."""
    return z - -1


def _over_cosine(g: Value, sine: Value) -> Value:
    return g / (sqrt(_plus_one(-sine)) * sqrt(_plus_one(sine)))


def _times_i(z: Value) -> Value:
    return from_parts(-imag_part(z), real_part(z))


def _over_cosh_squared(g: Value, z: Value) -> Value:
    """Where the real part is large, cosh(z) is exp(±z) / 2 to the last bit, and may overflow."""
    is_left = less(real_part(z), 0)
    is_far = less(20, select(is_left, -real_part(z), real_part(z)))
    inverse = select(is_far, exp(select(is_left, z, -z)) * 2, 1 / cosh(select(is_far, 0, z)))
    return g * (inverse * inverse)


# Derivatives for a complex first operand, where the real rule uses a comparison, cancels, or is wrong on one
# side of a branch cut.
_RULES: dict[Primitive, Callable[..., Value]] = {
    asin: _over_cosine,
    acos: lambda g, z: _over_cosine(-g, z),
    asinh: lambda g, z: _over_cosine(g, _times_i(z)),
    tan: lambda g, z: _over_cosh_squared(g, _times_i(z)),
    tanh: _over_cosh_squared,
    acosh: lambda g, z: g / (sqrt(z - 1) * sqrt(_plus_one(z))),
    power: lambda g, z, w: g * (w * power(select(equal(w, 0), select(equal(z, 0), 1, z), z), w - 1)),
}


def times_derivative(op: Operation, index: int, factor: Value) -> Value | None:
    """Apply the op's derivative rule for one operand to `factor`, with no conjugation."""
    if factor.dtype.is_complex and index == 0 and op.primitive in _RULES:
        return _RULES[op.primitive](factor, *op.operands)
    assert op.primitive.derivative is not None
    return op.primitive.derivative(op, index, factor)


def operand_gradient(op: Operation, index: int, gradient: Value) -> Value | None:
    """The VJP for one operand of an op with one result."""
    if not (gradient.dtype.is_complex and op.primitive.multiplies_complex):
        return times_derivative(op, index, gradient)
    product = times_derivative(op, index, conjugate(gradient))
    return None if product is None else conjugate(product)
