"""The ops of `ag.fft`: discrete Fourier transforms, and their helpers.

They check their arguments, crop or zero-pad the signal, and emit one of three primitives: `fft`, `rfft` or
`irfft`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import DeviceLike, arange, zeros
from agog.frontend.ops.math.complexes import conj
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.promotion import as_axes, as_int, as_items, as_tensor, as_value, common_dtype, inexact
from agog.frontend.ops.shapes.joining import concat, roll
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import f64
from agog.ir.types import Shape, resized
from agog.runtime.context import settings

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Sizes: TypeAlias = Sequence[int] | None


def _checked_norm(norm: Norm | None) -> str:
    if norm is not None and norm not in tuple(ops.OPPOSITE_NORMS):
        raise ValueError(f"the norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm or "backward"


def _signal(x: ArrayLike) -> Tensor:
    """`x` as floats or complex numbers, with float16 and bfloat16 upcast to float32."""
    dtype = inexact(common_dtype(x))
    return as_tensor(as_tensor(x, dtype), dtype.wide)


def _as_sizes(n: int | None) -> Sizes:
    """The `n` of a 1D transform, checked, as the `s` of an n-dimensional one."""
    if n is not None and as_int(n, "the number of points") < 1:
        raise ValueError(f"a transform needs at least one point, not {n}")
    return None if n is None else [n]


def _axes_and_sizes(x: Tensor, s: Sizes, axes: Axes, is_half: bool = False) -> tuple[Shape, list[int]]:
    """The axes to transform, and the signal's size along each.

    With `is_half`, `x` is a spectrum from `rfft`, which has only the non-negative frequencies of the last
    axis.
    """
    given = None if s is None else [as_int(size, "a size") for size in as_items(s)]
    along = as_axes(tuple(range(-len(given), 0)) if axes is None and given is not None else axes, x.ndim)
    if given is not None and len(given) != len(along):
        raise ValueError(f"the sizes {s} do not match the axes {axes}")
    sizes = [x.shape[axis] if not given or given[at] == -1 else given[at] for at, axis in enumerate(along)]
    if is_half and sizes and not given:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if min(sizes, default=1) < 1:
        raise ValueError(f"a transform needs at least one point, not {min(sizes)}")
    return along, sizes


def _crop_or_pad(x: Tensor, axes: Shape, sizes: Sequence[int]) -> Value:
    """`x`, cropped or padded with zeros to these sizes along these axes."""
    for axis, size in zip(axes, sizes, strict=True):
        if (missing := size - x.shape[axis]) > 0:
            x = concat([x, zeros(resized(x.shape, axis, missing), x.dtype)], axis)
        elif missing:
            x = x[*[slice(None)] * axis, :size]
    return as_value(x)


def _complex(x: ArrayLike, s: Sizes, axes: Axes, norm: str, inverse: bool) -> Tensor:
    signal = _signal(x)
    signal = as_tensor(signal, signal.dtype.complex)
    along, sizes = _axes_and_sizes(signal, s, axes)
    return (
        traced(ops.fft(_crop_or_pad(signal, along, sizes), axes=along, inverse=inverse, norm=norm))
        if along
        else signal
    )


def _from_real(x: ArrayLike, s: Sizes, axes: Axes, norm: str) -> Tensor:
    if (signal := _signal(x)).dtype.is_complex:
        raise TypeError(f"needs real numbers, not {signal.dtype}")
    along, sizes = _axes_and_sizes(signal, s, axes)
    if not along:
        raise ValueError("needs at least one axis")
    return traced(ops.rfft(_crop_or_pad(signal, along, sizes), axes=along, norm=norm))


def _to_real(x: ArrayLike, s: Sizes, axes: Axes, norm: str) -> Tensor:
    spectrum = _signal(x)
    along, sizes = _axes_and_sizes(spectrum, s, axes, is_half=True)
    if not along:
        raise ValueError("needs at least one axis")
    half = _crop_or_pad(as_tensor(spectrum, spectrum.dtype.complex), along, [*sizes[:-1], sizes[-1] // 2 + 1])
    return traced(ops.irfft(half, axes=along, size=sizes[-1], norm=norm))


@op
def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The discrete Fourier transform along an axis, as in NumPy.

    Args:
        x: A real or complex tensor. float32 gives complex64, and float64 gives complex128.
        n: The size of the signal. `x` is cropped or padded with zeros to fit it.
        axis: The axis to transform.
        norm: Which direction is divided by `n`: "backward", which is the inverse, or "forward". With "ortho",
            both are divided by `sqrt(n)`.

    Example:
        >>> ag.fft.fft([1.0, 1.0, 1.0, 1.0]).real
        Tensor([4., 0., 0., 0.], dtype=float32)
    """
    return _complex(x, _as_sizes(n), as_int(axis, "an axis"), _checked_norm(norm), inverse=False)


@op
def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`, with the same arguments.

    Example:
        >>> ag.fft.ifft([4.0, 0.0, 0.0, 0.0]).real
        Tensor([1., 1., 1., 1.], dtype=float32)
    """
    return _complex(x, _as_sizes(n), as_int(axis, "an axis"), _checked_norm(norm), inverse=True)


@op
def fftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The discrete Fourier transform along several axes.

    Args:
        x: A real or complex tensor.
        s: The size of the signal along each of the axes. `x` is cropped or padded with zeros to fit, and -1
            keeps its size.
        axes: The axes to transform. By default the last `len(s)`, or with no `s` all of them.
        norm: As in `fft`, with the product of the sizes for `n`.

    Example:
        >>> ag.fft.fftn([[1.0, 1.0], [1.0, 1.0]]).real.tolist()
        [[4.0, 0.0], [0.0, 0.0]]
    """
    return _complex(x, s, axes, _checked_norm(norm), inverse=False)


@op
def ifftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`, with the same arguments.

    Example:
        >>> ag.fft.ifftn([[4.0, 0.0], [0.0, 0.0]]).real.tolist()
        [[1.0, 1.0], [1.0, 1.0]]
    """
    return _complex(x, s, axes, _checked_norm(norm), inverse=True)


@op
def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """`fft` of real numbers, at only the `n // 2 + 1` frequencies that are not negative.

    Raises:
        TypeError: If `x` is complex.

    Example:
        >>> abs(ag.fft.rfft([1.0, 0.0, -1.0, 0.0]))
        Tensor([0., 2., 0.], dtype=float32)
    """
    return _from_real(x, _as_sizes(n), as_int(axis, "an axis"), _checked_norm(norm))


@op
def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`: a real signal of size `n`.

    For `m` frequencies, `n` is `2 * (m - 1)` by default. So give it to get back a signal of odd size.

    Example:
        >>> ag.fft.irfft([0.0, 2.0, 0.0])
        Tensor([ 1.,  0., -1.,  0.], dtype=float32)
    """
    return _to_real(x, _as_sizes(n), as_int(axis, "an axis"), _checked_norm(norm))


@op
def rfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`fftn` of real numbers: `rfft` along the last of the axes, and `fft` along the others.

    Example:
        >>> ag.fft.rfftn(ag.ones((4, 4))).shape
        (4, 3)
    """
    return _from_real(x, s, axes, _checked_norm(norm))


@op
def irfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`. `s` has the sizes of the result, of which the last is even by default.

    Example:
        >>> ag.fft.irfftn(ag.fft.rfftn(ag.ones((4, 5))), s=(4, 5)).shape
        (4, 5)
    """
    return _to_real(x, s, axes, _checked_norm(norm))


@op
def fft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`fftn`, by default along the last two axes.

    Example:
        >>> ag.fft.fft2(ag.ones((2, 2))).real.tolist()
        [[4.0, 0.0], [0.0, 0.0]]
    """
    return fftn(x, s, axes, norm)


@op
def ifft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """The inverse of `fft2`, with the same arguments.

    Example:
        >>> ag.fft.ifft2([[4, 0], [0, 0]]).real.tolist()
        [[1.0, 1.0], [1.0, 1.0]]
    """
    return ifftn(x, s, axes, norm)


@op
def rfft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`rfftn`, by default along the last two axes.

    Example:
        >>> ag.fft.rfft2(ag.ones((3, 4))).shape
        (3, 3)
    """
    return rfftn(x, s, axes, norm)


@op
def irfft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft2`. `s` is as in `irfftn`.

    Example:
        >>> ag.fft.irfft2(ag.ones((3, 3))).shape
        (3, 4)
    """
    return irfftn(x, s, axes, norm)


@op
def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The `fft` of a signal with Hermitian symmetry, of which `x` is the first half. The result is real.

    `n` is the size of the whole signal, with the same default as in `irfft`.

    Example:
        >>> ag.fft.hfft([1.0, 2.0, 3.0])  # the fft of [1, 2, 3, 2]
        Tensor([ 8., -2.,  0., -2.], dtype=float32)
    """
    return _to_real(
        conj(_signal(x)), _as_sizes(n), as_int(axis, "an axis"), ops.OPPOSITE_NORMS[_checked_norm(norm)]
    )


@op
def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`: from a real spectrum, the first half of a signal with Hermitian symmetry.

    Example:
        >>> ag.fft.ihfft([8.0, -2.0, 0.0, -2.0]).real
        Tensor([1., 2., 3.], dtype=float32)
    """
    return conj(_from_real(x, _as_sizes(n), as_int(axis, "an axis"), ops.OPPOSITE_NORMS[_checked_norm(norm)]))


def _frequencies(cycles: Tensor, n: int, d: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    if not (chosen := settings.default_float if dtype is None else as_dtype(dtype)).is_float:
        raise TypeError(f"frequencies are real floats, not {chosen}")
    return as_tensor(cycles / (n * as_tensor(d, f64)), chosen)


@op
def fftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Tensor:
    """The frequency of each element of an `fft` of `n` samples that are `d` apart, in cycles per unit of `d`.

    By default the dtype is the default float.

    Example:
        >>> ag.fft.fftfreq(4)
        Tensor([ 0.  ,  0.25, -0.5 , -0.25], dtype=float32)
    """
    _as_sizes(n := as_int(n, "the number of points"))
    at = arange(n, device=device)
    return _frequencies(where(2 * at < n, at, at - n), n, d, dtype)


@op
def rfftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Tensor:
    """As `fftfreq`, for the `n // 2 + 1` elements of an `rfft`.

    Example:
        >>> ag.fft.rfftfreq(4)
        Tensor([0.  , 0.25, 0.5 ], dtype=float32)
    """
    _as_sizes(n := as_int(n, "the number of points"))
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype)


def _shifted(x: ArrayLike, axes: Axes, direction: int) -> Tensor:
    tensor = as_tensor(x)
    along = as_axes(axes, tensor.ndim)
    return roll(tensor, [direction * (tensor.shape[axis] // 2) for axis in along], along)


@op
def fftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """`x` rolled along these axes, or all, so that the frequency 0 is in the middle.

    Example:
        >>> ag.fft.fftshift([0, 1, 2, -2, -1])
        Tensor([-2, -1,  0,  1,  2], dtype=int64)
    """
    return _shifted(x, axes, 1)


@op
def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`. The two differ only along axes of odd size.

    Example:
        >>> ag.fft.ifftshift([-2, -1, 0, 1, 2])
        Tensor([ 0,  1,  2, -2, -1], dtype=int64)
    """
    return _shifted(x, axes, -1)
