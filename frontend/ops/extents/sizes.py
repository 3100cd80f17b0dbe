"""Matches and broadcasts sizes that are known only at run time, with a check for when the op runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agog.frontend.dispatch.padded import Extent, Padded, Size
from agog.frontend.ops.promotion import as_value, require_zero, shape_of
from agog.frontend.tracing import traced, value_of
from agog.ir import Value, ops
from agog.ir.dtypes import DType
from agog.ir.types import Shape

# The least bound of an extent. Reshapes and broadcasts treat an axis of size 1 as one that never varies.
LEAST_BOUND = 2


def extent(length: Value, bound: int, usual: int | None = None) -> Extent:
    return Extent(traced(length), max(bound, LEAST_BOUND), usual)


def sizes_of(x: Any) -> tuple[Size, ...]:
    return x.sizes if isinstance(x, Padded) else shape_of(x)


def padded_of(x: Any) -> Any:
    return x.padded if isinstance(x, Padded) else x


def length_of(size: Size) -> Value:
    return value_of(size.length) if isinstance(size, Extent) else ops.index_constant(size)


def bound_of(size: Size) -> int:
    return size.bound if isinstance(size, Extent) else size


def usual_of(size: Size) -> int | None:
    return size.usual if isinstance(size, Extent) else size


def bounds_of(sizes: Iterable[Size]) -> Shape:
    return tuple(map(bound_of, sizes))


def count_of(sizes: Iterable[Size]) -> Value:
    """The product of the sizes."""
    return functools.reduce(operator.mul, list(map(length_of, sizes)) or [ops.index_constant(1)])


def extents_in(sizes: Iterable[Size]) -> dict[int, Extent]:
    return {axis: size for axis, size in enumerate(sizes) if isinstance(size, Extent)}


def is_same(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal, and have one bound."""
    if isinstance(a, Extent) and isinstance(b, Extent):
        return a.bound == b.bound and length_of(a) is length_of(b)
    return not isinstance(a, Extent) and not isinstance(b, Extent) and a == b


def masked(x: Value, extents: Mapping[int, Extent], fill: float = 0) -> Value:
    """`x`, with `fill` past the length of each of these axes."""
    axes = tuple(sorted(extents))
    fill = float(fill) if x.dtype.is_inexact else fill if x.dtype.is_integer else bool(fill)
    return ops.mask(x, *(length_of(extents[axis]) for axis in axes), axes=axes, fill=fill) if axes else x


def operand(x: Any, dtype: DType | None = None) -> Value:
    """An operand's value, with zeros as its padding."""
    return masked(as_value(padded_of(x), dtype), extents_in(sizes_of(x)))


def result(x: Value, sizes: Sequence[Size]) -> Any:
    """A tensor of these sizes, which is a `Padded` if any is an extent."""
    extents = extents_in(sizes)
    return Padded(traced(masked(x, extents)), sizes) if extents else traced(x)


def stretched(x: Any, axis: int, new: Size, error: type[Exception] = ValueError) -> Any:
    """`x`, with one axis broadcast to a new size. When the op runs, its size must be that or 1."""
    sizes = list(sizes_of(x))
    old, sizes[axis] = sizes[axis], new
    if is_same(old, new) or is_same(old, 1):
        return x
    if not isinstance(old, Extent) and not isinstance(new, Extent):
        raise error(f"the sizes {old} and {new} do not broadcast")
    before, after = length_of(old), length_of(new)
    excess = ops.select(ops.equal(before, 1), 0, before - after)
    require_zero(excess, "the shapes do not broadcast: two lengths differ by {}", error)
    return result(ops.stretch(operand(x), before, after, axis=axis, size=bound_of(new)), sizes)


def common_size(sizes: Sequence[Size]) -> Size:
    """The size to which these broadcast, if they do."""
    fixed = next((size for size in sizes if not isinstance(size, Extent) and size != 1), None)
    varying = list(extents_in(sizes).values())
    if fixed is not None or not varying:
        return 1 if fixed is None else fixed
    common = varying[0]
    for other in varying[1:]:
        if not is_same(common, other):
            length = ops.select(ops.equal(length_of(common), 1), length_of(other), length_of(common))
            # A usual length of 1 says nothing of the result's, since it broadcasts to any other.
            usuals = [size.usual for size in (common, other) if size.usual != 1]
            usual = next((each for each in usuals if each is not None), None) if usuals else 1
            common = extent(length, max(common.bound, other.bound), usual)
    return common


def broadcast(
    operands: Sequence[Any], error: type[Exception] = ValueError, skip: int = 0
) -> tuple[list[Any], list[Size]]:
    """The operands with equal extents, so that their padded tensors broadcast, and the common sizes.

    The last `skip` axes take no part.
    """
    found, common = list(operands), []
    for axis in range(-max(len(sizes_of(x)) for x in operands), -skip):
        ranks = {at: rank for at, x in enumerate(found) if (rank := len(sizes_of(x))) >= -axis}
        common.append(common_size([sizes_of(found[at])[axis] for at in ranks]))
        for at, rank in ranks.items():
            found[at] = stretched(found[at], rank + axis, common[-1], error)
    return found, common


def broadcast_to(x: Any, sizes: Sequence[Size], dtype: DType | None = None) -> Value:
    """The value of `x`, broadcast to these sizes. It may have more axes than they do, of size 1."""
    x = result(operand(x, dtype), sizes_of(x))
    rank = len(sizes_of(x))
    for axis, size in enumerate([*[1] * rank, *sizes][len(sizes) :]):
        x = stretched(x, axis, size)
    value = operand(x)
    return ops.stretched(ops.reshaped(value, value.shape[max(0, rank - len(sizes)) :]), bounds_of(sizes))


def equal_size(a: Size, b: Size, what: str) -> Size:
    """One size for two that must be equal. `what` names them in the error."""
    if is_same(a, b):
        return a
    if not isinstance(a, Extent) and not isinstance(b, Extent):
        raise ValueError(f"{what} differ: they are {a} and {b}")
    require_zero(length_of(a) - length_of(b), f"{what} differ by {{}}")
    if not isinstance(a, Extent) or not isinstance(b, Extent):
        return b if isinstance(a, Extent) else a
    return extent(ops.minimum(length_of(a), length_of(b)), min(a.bound, b.bound), a.usual or b.usual)


def resized(x: Any, new: Mapping[int, Size]) -> Any:
    """`x`, with other sizes for some axes. Their lengths must be the same as before."""
    sizes = sizes_of(x)
    changed = {axis: new[axis] for axis in sorted(new) if not is_same(sizes[axis], new[axis])}
    if not changed:
        return x
    spans = tuple([ops.Span(axis, bound_of(size)) for axis, size in changed.items()])
    starts = [ops.index_constant(0)] * len(spans)
    value = ops.window(operand(x), *starts, *map(length_of, changed.values()), spans=spans)
    return result(value, [changed.get(axis, size) for axis, size in enumerate(sizes)])


def with_shape(x: Any, shape: Shape, what: str) -> Any:
    """`x` as an ordinary tensor. When the op runs, it must have this shape."""
    return resized(x, {axis: equal_size(sizes_of(x)[axis], size, what) for axis, size in enumerate(shape)})
