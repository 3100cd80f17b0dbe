"""The parts of complex numbers. A real tensor counts as complex numbers on the real axis."""

from __future__ import annotations

from agog.frontend.dispatch.op import op, view_op, views_if
from agog.frontend.ops.promotion import as_value, floating, own_dtype
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops


@view_op
def real(x: ArrayLike, /) -> Tensor:
    """The real part, as a view. For a real tensor that is the tensor itself.

    Example:
        >>> ag.real([1 + 2j, 3j])
        Tensor([1., 0.], dtype=float32)
    """
    value = as_value(x)
    return traced(ops.real_part(value) if value.dtype.is_complex else value)


@views_if(lambda x: own_dtype(x).is_complex)
@op
def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part, as a view. For a real tensor it is zeros.

    Example:
        >>> ag.imag([1 + 2j, 3j])
        Tensor([2., 3.], dtype=float32)
    """
    value = as_value(x)
    return traced(
        ops.imag_part(value) if value.dtype.is_complex else ops.broadcast_zero(value.dtype, value.shape)
    )


@op
def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate.

    Example:
        >>> ag.conj([1 + 2j, 3j])
        Tensor([1.-2.j, 0.-3.j], dtype=complex64)
    """
    return traced(ops.conjugate(as_value(x)))


@op
def angle(x: ArrayLike, /) -> Tensor:
    """The angle from the positive real axis, in radians from -pi to pi. Its gradient at 0 is 0.

    Example:
        >>> ag.angle([1, 1j]).numpy().round(3)
        array([0.   , 1.571], dtype=float32)
    """
    if own_dtype(x).is_complex:
        return traced(ops.atan2(*reversed(ops.parts_of(as_value(x)))))
    return traced(ops.atan2(0, as_value(x, floating(own_dtype(x)))))
