"""Cumulative sums and products (prefix scans), and `diff`.

The two primitives take only real numbers. A complex sum scans each part, and a complex product is unrolled
into elementwise multiplications.
"""

from __future__ import annotations

import functools
from typing import Any, cast

from agog.frontend.dispatch.op import F, op
from agog.frontend.ops.math.reductions import as_accumulator, every_other
from agog.frontend.ops.promotion import as_axis, as_int, as_tensor, common_dtype, shape_of
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, c128
from agog.ir.types import TensorType


def _complex_cumprod(z: Value, axis: int) -> Value:
    """The cumulative product of complex numbers, as a recursive parallel scan.

    Scanning the products of adjacent pairs gives the results at odd indices. Each result at an even index is
    then the one before it times one more element.
    """
    half, rest = z.shape[axis] // 2, (z.shape[axis] - 1) // 2
    if not half:
        return z
    odd = _complex_cumprod(every_other(z, 0, half, axis) * every_other(z, 1, half, axis), axis)
    before = ops.take_slice(odd, ops.index_constant(0), spans=(ops.Span(axis, rest),))
    for start, part in (2, before * every_other(z, 2, rest, axis)), (1, odd):
        z = ops.update_slice(z, part, ops.index_constant(start), spans=(ops.Span(axis, part.shape[axis], 2),))
    return z


def _accumulate(primitive: ops.CustomKernel, value: Value, axis: int | None, initial: int | None) -> Tensor:
    if axis is None and len(value.shape) > 1:
        raise ValueError(f"the shape {value.shape} has several axes, so `axis` must be given")
    value = ops.reshaped(value, value.shape or (1,))
    along = as_axis(0 if axis is None else axis, len(value.shape))
    if not value.dtype.is_complex:
        scanned = primitive(value, axis=along, reverse=False)
    elif primitive is ops.cumulative_sum:
        scanned = ops.from_parts(*(primitive(x, axis=along, reverse=False) for x in ops.parts_of(value)))
    else:
        scanned = ops.convert(_complex_cumprod(ops.convert(value, dtype=c128), along), dtype=value.dtype)
    if initial is None:
        return traced(scanned)
    edge = TensorType(value.dtype, ops.with_unit_axes(value.shape, (along,)))
    return traced(ops.concat(ops.constant(type=edge, value=initial), scanned, axis=along))


@op
def cumulative_sum(
    x: ArrayLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The cumulative sum along an axis.

    Args:
        x: The tensor to accumulate.
        axis: The axis. It may be left out only if `x` has at most one; `cumsum` flattens instead.
        dtype: As in `sum`: by default integers accumulate in 64 bits.
        include_initial: Whether the result starts with a 0, and so is one longer.

    Example:
        >>> ag.cumulative_sum([1, 2, 3], include_initial=True)
        Tensor([0, 1, 3, 6], dtype=int64)
    """
    return _accumulate(ops.cumulative_sum, as_accumulator(x, dtype), axis, 0 if include_initial else None)


@op
def cumulative_prod(
    x: ArrayLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The cumulative product along an axis.

    The arguments are those of `cumulative_sum`, but `include_initial` starts the result with a 1.

    Example:
        >>> ag.cumulative_prod([2, 3, 4], include_initial=True)
        Tensor([ 1,  2,  6, 24], dtype=int64)
    """
    return _accumulate(ops.cumulative_prod, as_accumulator(x, dtype), axis, 1 if include_initial else None)


@op
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """NumPy's `cumsum`: the cumulative sum along an axis, or with no axis that of the flattened `a`.

    Example:
        >>> ag.cumsum([[1, 2], [3, 4]])
        Tensor([ 1,  3,  6, 10], dtype=int64)
    """
    return cumulative_sum(as_tensor(a).reshape(-1) if axis is None else a, axis, dtype=dtype)


@op
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """NumPy's `cumprod`: the cumulative product along an axis, or with no axis that of the flattened `a`.

    Example:
        >>> ag.cumprod([[1, 2], [3, 4]])
        Tensor([ 1,  2,  6, 24], dtype=int64)
    """
    return cumulative_prod(as_tensor(a).reshape(-1) if axis is None else a, axis, dtype=dtype)


def _with_second_argument_named(body: F) -> F:
    """Decide whether the second argument of `diff` is the axis or, as in NumPy and PyTorch, `n`."""

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 2 or "n" in kwargs or as_int(args[1], "the second argument") < 0:
            return body(*args, **kwargs)
        x, number = args
        if "axis" in kwargs or (len(shape_of(x)) == 1 and number > 0):
            return body(x, n=number, **kwargs)
        raise TypeError(
            f"the second argument is ambiguous. Write n={number} for the number of differences, which "
            f"NumPy means by it, or axis={number}"
        )

    return cast(F, call)


@op
@_with_second_argument_named
def diff(
    x: ArrayLike,
    /,
    axis: int = -1,
    *,
    n: int = 1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    """The differences of neighbours along an axis: `x[i + 1] - x[i]`. For bools, whether they differ.

    Pass `axis` and `n` by name. In NumPy the second argument is `n`, so one that could be either is a
    TypeError. For a vector, a number from 1 up is `n`.

    Args:
        x: The tensor.
        axis: The axis.
        n: How many times to take differences.
        prepend: A tensor or a number to join to the start of the axis first.
        append: The same, for its end.

    Example:
        >>> ag.diff([1, 4, 9, 16])
        Tensor([3, 5, 7], dtype=int64)
        >>> ag.diff([1, 4, 9, 16], n=2)
        Tensor([2, 2], dtype=int64)
    """
    given = [part for part in (prepend, x, append) if part is not None]
    tensor, dtype = as_tensor(x), common_dtype(*given)
    along = as_axis(axis, tensor.ndim)
    if as_int(n, "n") < 0:
        raise ValueError(f"n cannot be negative: {n}")
    if len(given) > 1:
        edge, parts = ops.with_unit_axes(tensor.shape, (along,)), [as_tensor(part, dtype) for part in given]
        tensor = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], along)
    for _ in range(min(n, tensor.shape[along])):
        later, earlier = (tensor[*[slice(None)] * along, part] for part in (slice(1, None), slice(-1)))
        tensor = later != earlier if dtype is boolean else later - earlier
    return tensor
