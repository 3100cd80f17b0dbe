"""StableHLO rules for reductions, cumulative ops, `matmul` and `argsort`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from agog.ir import ops
from agog.ir.dtypes import f64
from agog.ir.types import Shape, TensorType
from agog.passes.stablehlo import syntax
from agog.passes.stablehlo.builder import (
    HloValue,
    HloValues,
    Rules,
    apply,
    combiner,
    constant,
    count,
    emit,
    emit_all,
    positions,
    region,
)
from agog.passes.stablehlo.elementwise import is_nan
from agog.passes.stablehlo.indexing import line, with_line


def _reduce(reduction: ops.Reduction, combine: str, x: HloValue, *, axes: Shape) -> HloValue:
    dtype = reduction.accumulator(x.dtype)
    shape = tuple([size for axis, size in enumerate(x.shape) if axis not in axes])
    if not x.type.size:
        return constant(TensorType(x.dtype, shape), reduction.identity(dtype))
    operands = [x.astype(dtype), constant(TensorType(dtype, ()), reduction.identity(dtype))]
    body = combiner(dtype, partial(apply, combine))
    return emit("reduce", operands, TensorType(dtype, shape), body, dimensions=axes).astype(x.dtype)


def any_of(mask: HloValue, axes: Shape) -> HloValue:
    return _reduce(ops.reduce_max, "or", mask, axes=axes)


def _extreme(reduction: ops.Reduction, combine: str, x: HloValue, *, axes: Shape) -> HloValue:
    """StableHLO's maximum should give NaN if either side is NaN, but XLA's by default need not."""
    extreme = _reduce(reduction, combine, x, axes=axes)
    if not x.dtype.is_float:
        return extreme
    return any_of(is_nan(x), axes).select(math.nan, extreme)


reduce_max = partial(_extreme, ops.reduce_max, "maximum")
reduce_min = partial(_extreme, ops.reduce_min, "minimum")


def _cumulative(
    first: int, advance: Callable[..., HloValue], *operands: HloValue, axis: int, reverse: bool
) -> HloValue:
    """A sequential loop, since any other order would round, and overflow, differently."""
    x = operands[0]
    dtype = f64 if x.dtype.is_float else x.dtype

    def step(at: HloValue, total: HloValue, results: HloValue) -> HloValues:
        total = advance(total, *(line(each, axis, at).astype(dtype) for each in operands))
        return total, with_line(results, axis, at, total.astype(x.dtype))

    start = constant(TensorType(dtype, ops.with_unit_axes(x.shape, (axis,))), first)
    return count(x.shape[axis], step, [start, x.like(0)], reverse)[1]


def _matmul(a: HloValue, b: HloValue) -> HloValue:
    type, batch = TensorType(a.dtype, a.shape[:-1] + b.shape[-1:]), list(range(len(a.shape) - 2))
    if not a.type.size:
        return constant(type, 0)
    numbers = syntax.structure(
        "dot",
        lhs_batching_dimensions=batch,
        rhs_batching_dimensions=batch,
        lhs_contracting_dimensions=[len(batch) + 1],
        rhs_contracting_dimensions=[len(batch)],
    )
    precision = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
    wide = type._replace(dtype=a.dtype.wide)
    product = emit("dot_general", [a, b], wide, dot_dimension_numbers=numbers, precision_config=precision)
    return product.astype(a.dtype)


def _argsort(x: HloValue) -> HloValue:
    def precedes(a: HloValue, b: HloValue, *_: HloValue) -> HloValues:
        return [(a < b) | (is_nan(b) & a.equals(a)) if x.dtype.is_float else a < b]

    order, axis = positions(x.shape, -1), f"{len(x.shape) - 1} : i64"
    comparator = region([TensorType(each.dtype, ()) for each in (x, x, order, order)], precedes)
    return emit_all("sort", [x, order], [x.type, order.type], comparator, dimension=axis, is_stable="true")[1]


RULES: Rules = {
    ops.reduce_sum: partial(_reduce, ops.reduce_sum, "add"),
    ops.reduce_prod: partial(_reduce, ops.reduce_prod, "multiply"),
    ops.reduce_max: reduce_max,
    ops.reduce_min: reduce_min,
    ops.cumulative_sum: partial(_cumulative, 0, lambda total, x: total + x),
    ops.cumulative_prod: partial(_cumulative, 1, lambda total, x: total * x),
    ops.linear_recurrence: partial(_cumulative, 0, lambda total, factor, term: factor * total + term),
    ops.matmul: _matmul,
    ops.argsort: _argsort,
}
