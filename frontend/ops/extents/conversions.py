"""Converts between a `Padded` and a tensor of fixed shape, for the results of branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agog.frontend.dispatch.op import named_op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.extents import sizes
from agog.frontend.ops.selection.masks import as_padded
from agog.frontend.tensor import ArrayLike
from agog.ir.types import Shape
from agog.runtime.context import context


@named_op("getitem")
def with_shape(x: ArrayLike, shape: Shape) -> Any:
    return sizes.with_shape(x, shape, "the length of a slice that is carried or stacked and its full length")


@named_op("getitem")
def with_extents(x: ArrayLike, extents: Sequence[tuple[int, int, int | None]]) -> Any:
    """`x`, with an extent for these axes, each of which comes with its bound and its usual length."""
    own = sizes.sizes_of(x)
    new = {at: sizes.extent(sizes.length_of(own[at]), bound, usual) for at, bound, usual in extents}
    return sizes.resized(x, new)


def settled(x: Any) -> Any:
    """A slice such as `x[k:k + 3]` as an ordinary tensor, which checks its length. Anything else as it is."""
    if not isinstance(x, Padded):
        return x
    shape = tuple(map(sizes.usual_of, x.sizes))
    with context.scope({"is_muted": True}):
        return x if None in shape else with_shape(x, shape)  # type: ignore[arg-type]


def widened(x: Any, others: Sequence[Any]) -> Any:
    """`x`, with extents that can hold the lengths of any of the `others`, which include it."""
    extents = []
    for axis, found in enumerate(zip(*map(sizes.sizes_of, others), strict=False)):
        if sizes.extents_in(found):
            usual = set(map(sizes.usual_of, found))
            extents.append((axis, max(sizes.bounds_of(found)), usual.pop() if len(usual) == 1 else None))
    with context.scope({"is_muted": True}):
        return with_extents(x if isinstance(x, Padded) else as_padded(x), extents)  # type: ignore[arg-type]
