"""Rules for the ops that make or rearrange elements: `zeros`, `reshape`, `concat`, `nonzero` and so on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.dispatch.padded import Extent, Padded, Size, refusal
from agog.frontend.ops import creation
from agog.frontend.ops.extents import sizes
from agog.frontend.ops.extents.lifting import lifted
from agog.frontend.ops.extents.sizes import bound_of, bounds_of, extents_in, length_of, masked, sizes_of
from agog.frontend.ops.math.elementwise import astype
from agog.frontend.ops.promotion import as_axis, as_int, as_items, as_shape, require_zero, shape_of
from agog.frontend.ops.shapes import joining, manipulation
from agog.frontend.tracing import value_of
from agog.ir import TensorType, Value, ops
from agog.ir.dtypes import boolean, i64


def coordinates(flat: Value, among: Sequence[Size]) -> list[Value]:
    """The index along each axis, from indices in row-major order."""
    found = []
    for size in among[:0:-1]:
        length = ops.stretched(length_of(size), flat.shape)
        found.append(ops.remainder(flat, length))
        flat = ops.floor_divide(flat, length)
    return [flat, *found[::-1]]


def _rearranged(x: Any, new: Sequence[Size]) -> Any:
    """The elements of `x`, in row-major order, in other sizes."""
    old, shape = sizes_of(x), bounds_of(new)
    if isinstance(x, Padded) and all(
        len([size for size in each if not sizes.is_same(size, 1)]) <= 1 for each in (old, new)
    ):
        size = next((size for size in new if not sizes.is_same(size, 1)), 1)
        along = next(iter(x.extents))
        return sizes.result(ops.reshaped(sizes.operand(sizes.resized(x, {along: size})), shape), new)
    flat = ops.stretched(ops.index_constant(0), shape)
    for axis, size in enumerate(new):
        flat = flat * ops.stretched(length_of(size), shape) + ops.positions(shape, axis)
    indices = coordinates(masked(flat, extents_in(new)), old)
    return sizes.result(ops.gather(ops.reshaped(sizes.operand(x), bounds_of(old or [1])), *indices), new)


def flattened(x: Any) -> Any:
    return reshape(x, -1) if isinstance(x, Padded) else manipulation.reshape(x, -1)


def _as_sizes(shape: Any) -> list[Size]:
    items = [shape] if isinstance(shape, Extent) else as_items(shape)
    return [size if isinstance(size, Extent) else as_int(size, "a size") for size in items]


def _as_shape(shape: Any) -> list[Size]:
    as_shape(bounds_of(wanted := _as_sizes(shape)))  # raises if one is negative
    return wanted


def filled(body: Callable[..., Any], shape: Any, *args: Any, **kwargs: Any) -> Any:
    """`zeros`, `ones`, `empty` and `full`."""
    if body.__name__ != "full":
        return broadcast_to(body((), *args, **kwargs), shape)
    fill, *rest = args or [kwargs.pop("fill_value")]
    cast = lifted(lambda x: body(shape_of(x), x, *rest, **kwargs), fill)
    return broadcast_to(cast, shape)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Any:
    if not isinstance(start, Extent) or stop is not None or not isinstance(step, int) or step != 1:
        raise refusal("arange with these arguments", "Slice a longer one, as in ag.arange(n)[a:b]")
    numbers = astype(creation.arange(start.bound, device=device), i64 if dtype is None else dtype)
    return sizes.result(value_of(numbers), [start])


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    wanted, message = _as_sizes(shape), "cannot reshape: there are {} elements too many"
    given = [size for size in wanted if not sizes.is_same(size, -1)]
    rest, count = math.prod(bounds_of(given)), sizes.count_of(sizes_of(x))
    if min(bounds_of(given), default=0) < 0 or len(wanted) - len(given) > bool(rest):
        raise ValueError(f"cannot reshape to {bounds_of(wanted)}")
    if len(given) == len(wanted):
        require_zero(count - sizes.count_of(given), message)
        return _rearranged(x, wanted)
    if extents_in(given):
        raise refusal("reshape with a size of -1 beside one that varies", "Give every size")
    if rest > 1:
        require_zero(ops.remainder(count, rest), message)
    usual = list(map(sizes.usual_of, x.sizes))
    free = sizes.extent(
        count if rest == 1 else ops.floor_divide(count, rest),
        x.padded.size // rest,
        None if None in usual else math.prod(size or 0 for size in usual) // rest,
    )
    return _rearranged(x, [free if sizes.is_same(size, -1) else size for size in wanted])


def squeeze(x: Padded, /, axis: Any = None) -> Any:
    if axis is None:
        raise refusal("squeeze with no axis", "Name the axes to drop")
    axes = [as_axis(each, x.ndim) for each in as_items(axis)]
    ones = {at: sizes.equal_size(x.sizes[at], 1, f"the size of axis {at} and 1") for at in axes}
    return lifted(manipulation.squeeze, sizes.resized(x, ones), axis)


def broadcast_to(x: Any, /, shape: Any) -> Any:
    if (rank := len(sizes_of(x))) > len(wanted := _as_shape(shape)):
        raise ValueError(f"cannot broadcast {rank} axes to {len(wanted)}")
    return sizes.result(sizes.broadcast_to(x, wanted), wanted)


def _in_one_dtype(arrays: Any) -> list[Any]:
    if isinstance(arrays, Padded):
        raise refusal("a loop over its rows")
    tensors = joining.in_one_dtype(list(map(sizes.padded_of, arrays)))
    return [Padded(t, x.sizes) if isinstance(x, Padded) else t for t, x in zip(tensors, arrays, strict=True)]


def concat(arrays: Any, /, axis: int | None = 0) -> Any:
    parts = [flattened(x) if axis is None else x for x in _in_one_dtype(arrays)]
    along = as_axis(axis or 0, parts[0].ndim)
    if len({x.ndim for x in parts}) > 1:
        raise ValueError("the parts must have the same number of axes")
    common = {
        at: functools.reduce(functools.partial(sizes.equal_size, what=f"the sizes of axis {at}"), each)
        for at, each in enumerate(zip(*map(sizes_of, parts), strict=True))
        if at != along
    }
    own = [sizes_of(x)[along] for x in parts]
    starts = [ops.index_constant(0)]
    for size in own:
        starts.append(starts[-1] + length_of(size))
    bound = sum(bounds_of(own))
    usual = list(map(sizes.usual_of, own))
    total = sizes.extent(starts[-1], bound, None if None in usual else sum(size or 0 for size in usual))
    whole = [common.get(at, total if extents_in(own) else bound) for at in range(parts[0].ndim)]
    joined = ops.constant(type=TensorType(parts[0].dtype, bounds_of(whole)), value=0)
    for x, start in zip(parts, starts, strict=False):
        part = sizes.resized(x, common)
        spans = tuple([ops.Span(at, bound_of(size)) for at, size in enumerate(sizes_of(part))])
        place = [start if at == along else starts[0] for at in range(len(whole))]
        place += map(length_of, sizes_of(part))
        joined = ops.update_window(joined, sizes.operand(part), *place, spans=spans, accumulate=False)
        joined = masked(joined, extents_in(whole))
    return sizes.result(joined, whole)


def stack(arrays: Any, /, axis: int = 0) -> Any:
    return concat([manipulation.expand_dims(x, as_int(axis, "an axis")) for x in _in_one_dtype(arrays)], axis)


def true_coordinates(mask: Any) -> list[Padded]:
    """For each axis, the indices of the elements that are not 0."""
    flat = flattened(mask if extents_in(sizes_of(mask)) else sizes.padded_of(mask))
    (size,) = sizes_of(flat)
    if bound_of(size) < sizes.LEAST_BOUND:
        flat = sizes.resized(flat, {0: (size := sizes.extent(length_of(size), 0))})
    flags = sizes.operand(flat, boolean)
    if isinstance(size, Extent):
        ones, places = masked(ops.convert(flags, dtype=i64), {0: size}), ops.positions(flags.shape, 0)
        count = ops.reduce_sum(ones, axes=(0,))
        before = masked(ops.cumulative_sum(ones, axis=0, reverse=False), {0: size}) - ones
        targets = ops.select(flags, before, ops.stretched(count, flags.shape) + places - before)
        first = ops.masked_scatter(
            ops.zeros_like(places), places, targets, length_of(size), axes=(0,), accumulate=False
        )
    else:  # `passes/extents/selections.py` recognises the count in just this form.
        first, count = ops.true_first(flags), ops.reduce_sum(ops.convert(flags, dtype=i64), axes=(0,))
    found = sizes.extent(count, bound_of(size))
    return [sizes.result(x, [found]) for x in coordinates(masked(first, {0: found}), sizes_of(mask))]


def nonzero(x: Padded, /) -> tuple[Padded, ...]:
    return tuple(true_coordinates(x))
