"""`interpolate`, which resizes images one axis after another, and samples them where PyTorch does."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.elementwise import floor, maximum
from agog.frontend.ops.nn.adaptive import adaptive_pool, along, places, taken
from agog.frontend.ops.nn.windows import Sizes, per_axis
from agog.frontend.ops.promotion import (
    as_floats,
    as_items,
    as_tensor,
    as_value,
    as_wide_floats,
    floating,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.shapes.joining import concat, stack
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import f32, f64, i64
from agog.ir.types import Shape, resized

_ANY_RANK = "nearest", "nearest-exact", "area"
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_SHARPNESS = -0.75  # of the cubic kernel, as in PyTorch and OpenCV
_SMALL_IMAGE = 128  # the height plus the width


def _ratio(above: int, below: int) -> Tensor:
    """A quotient of sizes, as a tensor: a float would pin them."""
    return as_tensor(traced(ops.index_constant(above)), f64) / traced(ops.index_constant(below))


def _repeated(x: Tensor, times: Sequence[int]) -> Tensor:
    """Each element, so many times along each of the axes after the first two."""
    pairs = list(zip(x.shape[2:], times, strict=True))
    single = ops.reshaped(as_value(x), (*x.shape[:2], *(n for size, _ in pairs for n in (size, 1))))
    spread = ops.stretched(single, (*x.shape[:2], *(n for pair in pairs for n in pair)))
    return traced(ops.reshaped(spread, (*x.shape[:2], *(size * count for size, count in pairs))))


def _doubled(x: Tensor, axis: int) -> Tensor:
    """Linear interpolation to twice the size, the usual case, with slices in place of gathers."""

    def part(start: int | None, stop: int | None) -> Tensor:
        return x[(*[slice(None)] * axis, slice(start, stop))]

    before = concat([part(None, 1), part(None, -1)], axis=axis)
    after = concat([part(1, None), part(-1, None)], axis=axis)
    halves = [0.25 * before + 0.75 * x, 0.75 * x + 0.25 * after]
    return stack(halves, axis=axis + 1).reshape(resized(x.shape, axis, 2 * x.shape[axis]))


def _cubic_weights(t: Tensor) -> list[Tensor]:
    """The weights of the four elements around a point that lies `t` past the second of them."""

    def near(distance: Tensor) -> Tensor:
        return ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance * distance + 1

    def far(distance: Tensor) -> Tensor:
        return _SHARPNESS * (distance - 1) * (distance - 2) * (distance - 2)

    return [far(1 + t), near(t), near(1 - t), far(2 - t)]


def _resampled(x: Tensor, axis: int, count: int, factor: float | None, mode: str, aligns: bool) -> Tensor:
    extent = x.shape[axis]
    step = _ratio(extent, count) if factor is None else as_tensor(1 / factor, f64)
    if mode in _ANY_RANK:  # PyTorch finds the nearest element in float32, which decides some ties.
        at = as_tensor(places(count), f32) + (0.5 if mode == "nearest-exact" else 0)
        return taken(x, as_tensor(at * as_tensor(step, f32), i64), axis)
    if count == extent and mode != "bicubic":
        return x
    if count == 2 * extent and factor in (None, 2) and mode != "bicubic" and not aligns:
        return _doubled(x, axis)
    at = as_tensor(places(count), f64)
    source = at * _ratio(extent - 1, max(count - 1, 1)) if aligns else (at + 0.5) * step - 0.5
    source = source if mode == "bicubic" else maximum(source, 0)
    first, t = as_tensor(floor(source), i64), source - floor(source)
    weights = enumerate(_cubic_weights(t), -1) if mode == "bicubic" else enumerate([1 - t, t])
    terms = (taken(x, first + tap, axis) * along(as_tensor(w, x.dtype), axis, x) for tap, w in weights)
    return functools.reduce(operator.add, terms)


def _scaled(extent: int, factor: float) -> int:
    """`floor(extent * factor)`. For a factor such as 0.5 integers give the same, and do not pin the size."""
    above, below = factor.as_integer_ratio()
    return extent * above // below if below <= 1024 else math.floor(extent * factor)


def _new_sizes(extents: Shape, size: Sizes | None, scale_factor: Any) -> tuple[Shape, Sequence[float | None]]:
    """The size of the result along each axis, and the factor that was given for it, if any."""
    rank = len(extents)
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if size is not None:
        return per_axis(size, rank, "size", 1), [None] * rank
    factors = [float(each) for each in as_items(scale_factor)]
    if len(factors) not in (1, rank) or not all(0 < each < math.inf for each in factors):
        raise ValueError(f"scale_factor is one positive number, or {rank} of them, not {scale_factor!r}")
    factors *= rank // len(factors)
    return tuple(map(_scaled, extents, factors)), factors


def _nearest_factors(
    extents: Shape, counts: Shape, factors: Sequence[float | None]
) -> Sequence[float | None]:
    """In a small 2D image, PyTorch ignores a factor such as 1.05 that only keeps or doubles a size."""
    if len(counts) != 2 or all(x is None or x.is_integer() for x in factors) or sum(counts) > _SMALL_IMAGE:
        return factors
    return [None if count in (n, 2 * n) else x for n, count, x in zip(extents, counts, factors, strict=True)]


@op
def interpolate(
    x: ArrayLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize images, as in PyTorch.

    Args:
        x: Images of shape `(batch, channels, ...)`, with one, two or three more axes.
        size: The new size: one int, or one for each of those axes.
        scale_factor: In place of `size`, what to multiply the sizes by. They are then rounded down.
        mode: "nearest", "nearest-exact" (which samples at the centres of the new elements) or "area" (a
            mean); "linear" for one axis, "bilinear" or "bicubic" for two, or "trilinear" for three.
        align_corners: For the last four modes: whether the centres of the corner elements keep their places.
            Otherwise the edges of the image do.
        recompute_scale_factor: Whether to sample by the ratio of the sizes, and not by `scale_factor`.

    Example:
        >>> ag.nn.interpolate([[[0.0, 4.0]]], scale_factor=2)
        Tensor([[[0., 0., 4., 4.]]], dtype=float32)
        >>> ag.nn.interpolate([[[0.0, 4.0]]], 4, mode="linear")
        Tensor([[[0., 1., 3., 4.]]], dtype=float32)
    """
    shape = shape_of(x)
    extents, rank = shape[2:], len(shape) - 2
    if mode not in _ANY_RANK and mode not in _RANKS:
        raise ValueError(f"mode is one of {[*_ANY_RANK, *_RANKS]}, not {mode!r}")
    if rank not in (allowed := [_RANKS[mode]] if mode in _RANKS else [1, 2, 3]):
        needed = " or ".join(str(each + 2) for each in allowed)
        raise ValueError(
            f"mode {mode!r} needs images of {needed} axes, batch and channels first, not {shape}"
        )
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"align_corners is only for the modes {list(_RANKS)}, not {mode!r}")
    counts, factors = _new_sizes(extents, size, scale_factor)
    if 0 in extents or 0 in counts:
        raise ValueError(f"cannot resize images of the shape {shape} to {counts}")
    if mode == "area":
        return adaptive_pool(ops.reduce_sum, rank, as_floats(x), counts)
    y = as_wide_floats(x) if mode in _RANKS else as_tensor(x)
    if recompute_scale_factor:
        factors = [None] * rank
    elif mode == "nearest":
        factors = _nearest_factors(extents, counts, factors)
    times = [count // extent for count, extent in zip(counts, extents, strict=True)]
    is_whole = [count == n * extent for count, n, extent in zip(counts, times, extents, strict=True)]
    if (
        mode in _ANY_RANK
        and all(is_whole)
        and all(a in (None, b) for a, b in zip(factors, times, strict=True))
    ):
        return _repeated(y, times)
    for axis in reversed(range(rank)):
        y = _resampled(y, axis + 2, counts[axis], factors[axis], mode, bool(align_corners))
    return as_tensor(y, floating(own_dtype(x))) if mode in _RANKS else y
