"""Running totals, and `diff`. Integers accumulate in 64 bits unless `dtype` says otherwise."""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.reductions import every_other, widened
from agog.frontend.ops.promotion import as_axis, as_int, as_tensor, common_dtype
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, c128
from agog.ir.types import TensorType


def _complex_products(z: Value, axis: int) -> Value:
    """The running product of pairs of neighbours gives every other result, and one more factor the rest."""
    half, rest = z.shape[axis] // 2, (z.shape[axis] - 1) // 2
    if not half:
        return z
    odd = _complex_products(every_other(z, 0, half, axis) * every_other(z, 1, half, axis), axis)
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
        totals = primitive(value, axis=along, reverse=False)
    elif primitive is ops.cumulative_sum:
        totals = ops.from_parts(*(primitive(x, axis=along, reverse=False) for x in ops.parts_of(value)))
    else:
        totals = ops.convert(_complex_products(ops.convert(value, dtype=c128), along), dtype=value.dtype)
    if initial is None:
        return traced(totals)
    edge = TensorType(value.dtype, ops.with_unit_axes(value.shape, (along,)))
    return traced(ops.concat(ops.constant(type=edge, value=initial), totals, axis=along))


@op
def cumulative_sum(
    x: ArrayLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, which a vector need not name. `include_initial` puts a 0 first."""
    return _accumulate(ops.cumulative_sum, widened(x, dtype), axis, 0 if include_initial else None)


@op
def cumulative_prod(
    x: ArrayLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, which a vector need not name. `include_initial` puts a 1 first."""
    return _accumulate(ops.cumulative_prod, widened(x, dtype), axis, 1 if include_initial else None)


@op
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum along an axis. With no axis, that of the flattened `a`."""
    return cumulative_sum(as_tensor(a).reshape(-1) if axis is None else a, axis, dtype=dtype)


@op
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running product along an axis. With no axis, that of the flattened `a`."""
    return cumulative_prod(as_tensor(a).reshape(-1) if axis is None else a, axis, dtype=dtype)


@op
def diff(
    x: ArrayLike,
    /,
    axis: int = -1,
    *,
    n: int = 1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    """Each element less the one before it along an axis, `n` times over. For bools, whether they differ.

    First `prepend` and `append`, which may be single numbers, are joined to the ends of that axis.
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
