"""Discrete Fourier transforms along some axes. `norm` means what it does in `numpy.fft`.

`passes/complexes/fourier.py` lowers them to steps that have kernels.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.ops.creation import positions
from agog.ir.ops.elementwise.arithmetic import bitwise_or, equal, select
from agog.ir.ops.elementwise.complexes import from_parts, parts_of
from agog.ir.ops.views import over_leading_axes
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import Shape, TensorType, resized

# For each norm, the one that gives the transform in the other direction the same scale factor.
OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}

LARGEST_RADIX = 127  # Beyond it, Bluestein's algorithm is faster than a pass with the prime as its radix.


def norm_factor(size: int, inverse: bool, norm: str) -> float:
    """What a transform's sums are multiplied by."""
    return 1 / math.sqrt(size) if norm == "ortho" else 1 / size if inverse == (norm == "backward") else 1.0


def prime_factors(size: int) -> list[int]:
    """In rising order, each as often as it divides the size."""
    factors, trial = [], 2
    while trial * trial <= size:
        if size % trial:
            trial += 1
        else:
            factors.append(trial)
            size //= trial
    return factors + [size] * (size > 1)


def is_smooth(size: int) -> bool:
    """Whether each of its prime factors can be the radix of a pass."""
    return max(prime_factors(size), default=1) <= LARGEST_RADIX


def bluestein_size(size: int) -> int:
    """The length of Bluestein's convolution for this size: a power of two times a small odd number."""
    return min(odd << ((2 * size - 2) // odd).bit_length() for odd in (1, 3, 5, 7, 9, 15, 35))


def is_own_mirror(frequencies: Value, size: int) -> Value:
    """Whether each is 0 or Nyquist, which are their own negatives. A real signal's spectrum is real there."""
    return bitwise_or(equal(frequencies, 0), equal(frequencies * 2, size))


def _check(x: TensorType, axes: Shape, norm: str, kind: str) -> None:
    require(x.dtype.kind == kind and not x.dtype.is_half, "cannot transform this dtype")
    require(axes and len(set(axes)) == len(axes), "needs distinct axes")
    require(all(0 <= axis < len(x.shape) and x.shape[axis] for axis in axes), "needs axes with elements")
    require(norm in OPPOSITE_NORMS, f"the norms are {', '.join(OPPOSITE_NORMS)}")


def _fft_type(x: TensorType, *, axes: Shape, inverse: bool, norm: str) -> TensorType:
    _check(x, axes, norm, "c")
    return x


def _rfft_type(x: TensorType, *, axes: Shape, norm: str) -> TensorType:
    _check(x, axes, norm, "f")
    return TensorType(x.dtype.complex, resized(x.shape, axes[-1], x.shape[axes[-1]] // 2 + 1))


def _irfft_type(x: TensorType, *, axes: Shape, size: int, norm: str) -> TensorType:
    _check(x, axes, norm, "c")
    require(size > 0 and size // 2 + 1 == x.shape[axes[-1]], "the size does not match the last of the axes")
    return TensorType(x.dtype.part, resized(x.shape, axes[-1], size))


def _fft(x: Any, *, axes: Shape, inverse: bool, norm: Any) -> Any:
    return (np.fft.ifftn if inverse else np.fft.fftn)(x, axes=axes, norm=norm)


def _rfft(x: Any, *, axes: Shape, norm: Any) -> Any:
    return np.fft.rfftn(x, axes=axes, norm=norm)


def _irfft(x: Any, *, axes: Shape, size: int, norm: Any) -> Any:
    return np.fft.irfftn(x, [*(x.shape[axis] for axis in axes[:-1]), size], axes, norm)


def _scale_paired(half: Value, axis: int, size: int, factor: float) -> Value:
    """Scale the bins of a half spectrum that also stand for a negative frequency: all but 0 and Nyquist."""
    is_alone, parts = is_own_mirror(positions(half.shape, axis), size), parts_of(half)
    return from_parts(*(select(is_alone, x, x * factor) for x in parts))


def _rfft_derivative(g: Value, r: Value, x: Value, *, axes: Shape, norm: str) -> Value:
    size = x.shape[axes[-1]]
    return irfft(_scale_paired(g, axes[-1], size, 0.5), axes=axes, size=size, norm=OPPOSITE_NORMS[norm])


def _irfft_derivative(g: Value, r: Value, x: Value, *, axes: Shape, size: int, norm: str) -> Value:
    return _scale_paired(rfft(g, axes=axes, norm=OPPOSITE_NORMS[norm]), axes[-1], size, 2)


# The transform of complex numbers, or its `inverse`.
fft: Primitive = Primitive(
    "ag.fft",
    Kind.OTHER,
    _fft_type,
    _fft,
    each(
        lambda g, r, x, axes, inverse, norm: fft(g, axes=axes, inverse=not inverse, norm=OPPOSITE_NORMS[norm])
    ),
    is_linear=True,
    batching=over_leading_axes,
    attributes={"axes": attr.AXES, "inverse": attr.BOOLEAN, "norm": attr.STRING},
)

# The transform of real numbers, without the negative frequencies along the last of the axes.
rfft: Primitive = Primitive(
    "ag.rfft",
    Kind.OTHER,
    _rfft_type,
    _rfft,
    each(_rfft_derivative),
    is_linear=True,
    batching=over_leading_axes,
    attributes={"axes": attr.AXES, "norm": attr.STRING},
)

# The inverse of `ag.rfft`, with this `size` along the last of the axes.
irfft: Primitive = Primitive(
    "ag.irfft",
    Kind.OTHER,
    _irfft_type,
    _irfft,
    each(_irfft_derivative),
    is_linear=True,
    batching=over_leading_axes,
    attributes={"axes": attr.AXES, "size": attr.INTEGER, "norm": attr.STRING},
)

FOURIER_TRANSFORMS = fft, rfft, irfft
