"""Updates that combine old elements with new: `x.at[index].max(v)` and its kin, and a ufunc's `at`."""

from __future__ import annotations

import math
from typing import Any

from agog.frontend.dispatch.op import located, on_extents
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.extents import sizes
from agog.frontend.ops.math import elementwise
from agog.frontend.ops.operands import converted, dtype_of, rank_of
from agog.frontend.ops.promotion import kind_order
from agog.frontend.ops.selection.indexing import counting_index, getitem, updated
from agog.frontend.tensor import Array, ArrayLike, Index, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean, i32
from agog.ir.types import dense_strides

_REDUCTIONS = {"maximum": ops.reduce_max, "minimum": ops.reduce_min, "multiply": ops.reduce_prod}


def _may_repeat(index: Any) -> bool:
    items = index if type(index) is tuple else (index,)
    return any(isinstance(x, Array | Padded) and x.dtype is not boolean and rank_of(x) for x in items)


@on_extents("composed")
@counting_index("at")
def combined(x: ArrayLike, index: Index, value: ArrayLike, name: str) -> Tensor:
    """`x`, after the ufunc with this name has combined each element of `x[index]` with its value."""
    dtype, own = dtype_of(x), sizes.sizes_of(x)
    if kind_order(dtype_of(value)) > kind_order(dtype):
        raise TypeError(f"cannot combine {dtype_of(value)} with {dtype}: cast with ag.astype")
    if name in ("add", "subtract"):
        return updated(x, index, value if name == "add" else -converted(value, dtype), True)
    new = converted(value, dtype)
    if not _may_repeat(index):
        return updated(x, index, getattr(elementwise, name)(getitem(x, index), new), False)
    by, shape = _REDUCTIONS[name], sizes.bounds_of(own)
    wide = dtype.wide if dtype.is_inexact or dtype.bits >= 32 else i32
    places = getitem(sizes.result(ops.iota(shape=shape, steps=dense_strides(shape)), own), index)
    selected = sizes.sizes_of(places)
    # Padding goes to place 0, where it must change nothing.
    values = sizes.masked(
        sizes.broadcast_to(new, selected, wide), sizes.extents_in(selected), by.identity(wide)
    )
    flat = ops.reshaped(sizes.operand(x, wide), (math.prod(shape),))
    found = traced(ops.reshaped(ops.combining_scatter(flat, values, sizes.operand(places), by=by), shape))
    result: Tensor = sizes.result(sizes.operand(found, dtype), own)
    return result


def update(x: Array, index: Index, value: ArrayLike, name: str) -> None:
    """A ufunc's `at`."""
    if name not in (*_REDUCTIONS, "add", "subtract"):
        raise located(TypeError("only add, subtract, multiply, maximum and minimum have `at`"), name)
    if not isinstance(x, Array | Padded):
        raise located(TypeError(f"`at` changes a tensor or a Variable, not {type(x).__name__}"), name)
    x[...] = combined(x, index, value, name)
