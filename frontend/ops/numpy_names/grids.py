"""Grids of coordinates, geometric sequences, and conversions between flat indices and coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import named_op, op
from agog.frontend.ops.creation import arange, asarray, linspace, zeros
from agog.frontend.ops.math.cumulative import cumprod
from agog.frontend.ops.math.elementwise import clip, copy, sign, where
from agog.frontend.ops.math.transcendental import log10
from agog.frontend.ops.numpy_names.views import is_column_major
from agog.frontend.ops.operands import as_integers, dtype_of, locates_errors, promoted, require_all
from agog.frontend.ops.promotion import as_items, as_shape, as_tensor, common_shape, inexact, shape_of
from agog.frontend.ops.selection.masks import nonzero, unravelled
from agog.frontend.ops.shapes.joining import stack
from agog.frontend.ops.shapes.manipulation import broadcast_to, moveaxis, reshape
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.ir.dtypes import boolean, c128, f64, i64
from agog.ir.types import Shape, dense_strides
from agog.runtime.context import settings


def _crossed(vectors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Each vector along an axis of its own."""
    axes = range(len(vectors))
    return tuple(
        [copy(reshape(x, [-1 if each == at else 1 for each in axes])) for at, x in enumerate(vectors)]
    )


def _dense(lines: Sequence[Tensor]) -> Tensor:
    shape = common_shape(*(x.shape for x in lines))
    return stack([broadcast_to(x, shape) for x in lines])


@op
def indices(dimensions: Sequence[int], dtype: DTypeLike = int, sparse: bool = False) -> Any:
    """For each axis of a shape, the index of every element along it, stacked on a new first axis.

    With `sparse`, a tuple of tensors that have size 1 along all axes but their own.

    Example:
        >>> ag.indices((2, 2)).tolist()
        [[[0, 0], [1, 1]], [[0, 1], [0, 1]]]
    """
    lines = _crossed([arange(size, dtype=dtype) for size in as_shape(dimensions)])
    return lines if sparse else _dense(lines) if lines else zeros(0, dtype)


@named_op("mgrid")
def grid(slices: slice | tuple[slice, ...], sparse: bool) -> Any:
    """`mgrid[slices]`, or with `sparse`, `ogrid[slices]`."""
    if not all(isinstance(x, slice) and x.stop is not None for x in as_items(slices)):
        raise TypeError(f"the index must be slices that have a stop, not {slices!r}")
    bounds = [(x.start or 0, x.stop, 1 if x.step is None else x.step) for x in as_items(slices)]
    dtype = i64 if all(isinstance(n, int) for each in bounds for n in each) else settings.default_float
    vectors = [
        linspace(start, stop, int(abs(step)), dtype=dtype)
        if isinstance(step, complex)
        else arange(start, stop, step, dtype)
        for start, stop, step in bounds
    ]
    if isinstance(slices, slice):
        return vectors[0]
    return _crossed(vectors) if sparse else _dense(_crossed(vectors))


@locates_errors
def ix_(*vectors: ArrayLike) -> tuple[Tensor, ...]:
    """An index that selects every combination of the indices in some vectors, or of the true ones in masks.

    Example:
        >>> ag.arange(9).reshape(3, 3)[ag.ix_([0, 2], [1, 2])].tolist()
        [[1, 2], [7, 8]]
    """
    found = []
    for given in vectors:
        if (x := asarray(given)).ndim != 1:
            raise ValueError(f"needs vectors, not the shape {x.shape}")
        is_empty_list = isinstance(given, list | tuple) and not given
        found.append(nonzero(given)[0] if x.dtype is boolean else x.astype(i64) if is_empty_list else x)
    return _crossed(found)


def _spaced(found: Tensor, axis: int, dtype: DTypeLike | None, *given: Any) -> Tensor:
    return moveaxis(
        as_tensor(found, inexact(dtype_of(*given)) if dtype is None else as_dtype(dtype)), 0, axis
    )


@op
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """`base ** linspace(start, stop, num)`. If the limits are tensors, the samples lie along `axis`.

    Example:
        >>> ag.logspace(0, 2, 3)
        Tensor([  1.,  10., 100.], dtype=float32)
    """
    wide = c128 if dtype_of(start, stop, base).is_complex else f64
    shape = common_shape(*map(shape_of, (start, stop, base)))
    exponents = linspace(
        broadcast_to(as_tensor(start, wide), shape), stop, num, dtype=wide, endpoint=endpoint
    )
    return _spaced(as_tensor(base, wide) ** exponents, axis, dtype, start, stop, base)


@op
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """`num` numbers from `start` to `stop`, each a fixed multiple of the one before.

    Raises:
        ValueError: If a limit is 0.

    Example:
        >>> ag.geomspace(1, 8, 4)
        Tensor([1., 2., 4., 8.], dtype=float32)
    """
    is_complex = dtype_of(start, stop).is_complex or (dtype is not None and as_dtype(dtype).is_complex)
    first, last = (as_tensor(x, c128 if is_complex else f64) for x in (start, stop))
    require_all((first != 0) & (last != 0), "a geometric sequence cannot include 0")
    direction = sign(first)
    found = logspace(log10(first / direction), log10(last / direction), num, endpoint) * direction
    index = arange(len(found)).reshape(len(found), *[1] * (found.ndim - 1))
    found = where(index == num - 1, last, found) if endpoint else found  # The limits are exact.
    return _spaced(where(index == 0, first, found), axis, dtype, start, stop)


@op
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The Vandermonde matrix, whose columns are the powers of a vector from `N - 1` down to 0.

    Example:
        >>> ag.vander([2, 3], 3).tolist()
        [[4, 2, 1], [9, 3, 1]]
    """
    if (vector := as_tensor(x)).ndim != 1:
        raise ValueError(f"needs a vector, not the shape {vector.shape}")
    shape = as_shape((len(vector), len(vector) if N is None else N))
    powers = cumprod(where(arange(shape[1]) == 0, True, vector[:, None]), 1)
    return powers if increasing else copy(powers[:, ::-1])


def _steps(shape: Shape, order: str) -> Shape:
    return dense_strides(shape[::-1])[::-1] if is_column_major(order) else dense_strides(shape)


@op
def unravel_index(indices: ArrayLike, shape: int | Sequence[int], order: str = "C") -> tuple[Tensor, ...]:
    """The coordinates in a shape of some indices into its flattened elements: a tensor for each axis.

    Raises:
        ValueError: If an index is negative or out of bounds.

    Example:
        >>> ag.unravel_index(5, (2, 3))
        (Tensor(1, dtype=int64), Tensor(2, dtype=int64))
    """
    flat, sizes = as_integers(indices, "the indices"), as_shape(shape)
    require_all(
        (flat >= 0) & (flat < math.prod(sizes)),
        f"an index is out of bounds for the shape {(*map(int, sizes),)}",
    )
    step = -1 if is_column_major(order) else 1
    return unravelled(flat, sizes[::step])[::step]


@op
def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: int | Sequence[int],
    mode: str | Sequence[str] = "raise",
    order: str = "C",
) -> Tensor:
    """The inverse of `unravel_index`.

    `mode` says what a coordinate out of bounds does, for all axes or for each: "raise", "wrap" or "clip".

    Example:
        >>> ag.ravel_multi_index((1, 2), (2, 3))
        Tensor(5, dtype=int64)
    """
    sizes, found = as_shape(dims), as_tensor(0)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(sizes) or not {*modes} <= {"raise", "wrap", "clip"}:
        raise ValueError(f"needs {len(sizes)} coordinates, each with the mode 'raise', 'wrap' or 'clip'")
    for given, size, step, how in zip(
        promoted(*multi_index), sizes, _steps(sizes, order), modes, strict=True
    ):
        x = as_integers(given, "the coordinates")
        if how == "raise" or not size:
            require_all(
                (x >= 0) & (x < size), f"a coordinate is out of bounds for the shape {(*map(int, sizes),)}"
            )
        found = found + (x % size if how == "wrap" else clip(x, 0, size - 1)) * step
    return found
