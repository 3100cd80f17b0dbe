"""The parts of complex numbers. A real tensor counts as complex numbers on the real axis."""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.promotion import as_value, floating, own_dtype
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops


@op
def real(x: ArrayLike, /) -> Tensor:
    """The real part."""
    value = as_value(x)
    return traced(ops.real_part(value) if value.dtype.is_complex else value)


@op
def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part."""
    value = as_value(x)
    return traced(ops.imag_part(value) if value.dtype.is_complex else ops.zeros_like(value))


@op
def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate."""
    return traced(ops.conjugate(as_value(x)))


@op
def angle(x: ArrayLike, /) -> Tensor:
    """The angle from the positive real axis, from -pi to pi."""
    if own_dtype(x).is_complex:
        return traced(ops.atan2(*reversed(ops.parts_of(as_value(x)))))
    return traced(ops.atan2(0, as_value(x, floating(own_dtype(x)))))
