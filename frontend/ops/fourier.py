"""Discrete Fourier transforms, which NumPy computes on the host.

`n` or `s` gives the sizes of the signal, which is cut or padded with zeros to fit. `norm` names the direction
that divides by their product; "ortho" has both divide by its root.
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


def _checked(norm: Norm | None) -> str:
    if norm is not None and norm not in tuple(ops.OPPOSITE_NORMS):
        raise ValueError(f"the norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm or "backward"


def _signal(x: ArrayLike) -> Tensor:
    dtype = inexact(common_dtype(x))
    return as_tensor(as_tensor(x, dtype), dtype.wide)


def _one(n: int | None) -> Sizes:
    if n is not None and as_int(n, "the number of points") < 1:
        raise ValueError(f"a transform needs at least one point, not {n}")
    return None if n is None else [n]


def _extents(x: Tensor, s: Sizes, axes: Axes, is_half: bool = False) -> tuple[Shape, list[int]]:
    """The axes, and the signal's size along each. If `is_half`, `x` is half of a spectrum along the last."""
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


def _fitted(x: Tensor, axes: Shape, sizes: Sequence[int]) -> Value:
    for axis, size in zip(axes, sizes, strict=True):
        if (missing := size - x.shape[axis]) > 0:
            x = concat([x, zeros(resized(x.shape, axis, missing), x.dtype)], axis)
        elif missing:
            x = x[*[slice(None)] * axis, :size]
    return as_value(x)


def _complex(x: ArrayLike, s: Sizes, axes: Axes, norm: str, inverse: bool) -> Tensor:
    signal = _signal(x)
    signal = as_tensor(signal, signal.dtype.complex)
    along, sizes = _extents(signal, s, axes)
    return (
        traced(ops.fft(_fitted(signal, along, sizes), axes=along, inverse=inverse, norm=norm))
        if along
        else signal
    )


def _from_real(x: ArrayLike, s: Sizes, axes: Axes, norm: str) -> Tensor:
    if (signal := _signal(x)).dtype.is_complex:
        raise TypeError(f"needs real numbers, not {signal.dtype}")
    along, sizes = _extents(signal, s, axes)
    if not along:
        raise ValueError("needs at least one axis")
    return traced(ops.rfft(_fitted(signal, along, sizes), axes=along, norm=norm))


def _to_real(x: ArrayLike, s: Sizes, axes: Axes, norm: str) -> Tensor:
    spectrum = _signal(x)
    along, sizes = _extents(spectrum, s, axes, is_half=True)
    if not along:
        raise ValueError("needs at least one axis")
    half = _fitted(as_tensor(spectrum, spectrum.dtype.complex), along, [*sizes[:-1], sizes[-1] // 2 + 1])
    return traced(ops.irfft(half, axes=along, size=sizes[-1], norm=norm))


@op
def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The discrete Fourier transform along an axis."""
    return _complex(x, _one(n), as_int(axis, "an axis"), _checked(norm), inverse=False)


@op
def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _complex(x, _one(n), as_int(axis, "an axis"), _checked(norm), inverse=True)


@op
def fftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`fft` along each of these axes, or else of the last `len(s)`, or else of all."""
    return _complex(x, s, axes, _checked(norm), inverse=False)


@op
def ifftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _complex(x, s, axes, _checked(norm), inverse=True)


@op
def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """`fft` of real numbers, at the `n // 2 + 1` frequencies that are not negative."""
    return _from_real(x, _one(n), as_int(axis, "an axis"), _checked(norm))


@op
def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`. The result's size is even unless `n` says otherwise."""
    return _to_real(x, _one(n), as_int(axis, "an axis"), _checked(norm))


@op
def rfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _from_real(x, s, axes, _checked(norm))


@op
def irfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    return _to_real(x, s, axes, _checked(norm))


@op
def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real `fft` of a signal with Hermitian symmetry, of which `x` is the first half."""
    return _to_real(conj(_signal(x)), _one(n), as_int(axis, "an axis"), ops.OPPOSITE_NORMS[_checked(norm)])


@op
def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return conj(_from_real(x, _one(n), as_int(axis, "an axis"), ops.OPPOSITE_NORMS[_checked(norm)]))


def _frequencies(cycles: Tensor, n: int, d: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    if not (chosen := settings.default_float if dtype is None else as_dtype(dtype)).is_float:
        raise TypeError(f"frequencies are real floats, not {chosen}")
    return as_tensor(cycles / (n * as_tensor(d, f64)), chosen)


@op
def fftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Tensor:
    """The frequency of each element of an `fft` of `n` samples that are `d` apart."""
    _one(n := as_int(n, "the number of points"))
    at = arange(n, device=device)
    return _frequencies(where(2 * at < n, at, at - n), n, d, dtype)


@op
def rfftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Tensor:
    """The frequency of each element of an `rfft` of `n` samples that are `d` apart."""
    _one(n := as_int(n, "the number of points"))
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype)


def _shifted(x: ArrayLike, axes: Axes, direction: int) -> Tensor:
    tensor = as_tensor(x)
    along = as_axes(axes, tensor.ndim)
    return roll(tensor, [direction * (tensor.shape[axis] // 2) for axis in along], along)


@op
def fftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """`x` rolled along these axes, or all, so that the frequency 0 is in the middle."""
    return _shifted(x, axes, 1)


@op
def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
