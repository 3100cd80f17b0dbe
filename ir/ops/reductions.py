"""Ops that combine the elements along some axes: reductions and `matmul`.

`combining_scatter` is a reduction of the values that meet at each place of a tensor.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import BY_NAME, DType, f64
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.creation import positions
from agog.ir.ops.elementwise.arithmetic import (
    ANY,
    COMPLEX,
    NUMBERS,
    add,
    bitwise_or,
    convert,
    equal,
    maximum,
    minimum,
    multiply,
    not_equal,
    select,
)
from agog.ir.ops.indexing import gather, scatter
from agog.ir.ops.rows.cumulative import products_of_others
from agog.ir.ops.views import (
    inverse,
    over_leading_axes,
    reshaped,
    spread,
    transpose,
    transposed,
    with_batch_axis,
)
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import Shape, TensorType


class Reduction(Primitive, kw_only=True):
    """Folds the elements along `axes` with `combine`, and drops those axes."""

    combine: Primitive
    identity: Callable[[DType], float]
    rounds: bool  # `combine` rounds, so floats are accumulated in float64 to keep long sums accurate.

    def accumulator(self, dtype: DType) -> DType:
        return f64 if self.rounds and dtype.is_float else dtype


def _reduction(
    name: str, combine: Primitive, ufunc: Any, identity: Callable[[DType], float], rule: Callable[..., Value]
) -> Reduction:
    rounds = combine in (add, multiply)
    kinds = NUMBERS + COMPLEX if combine is add else NUMBERS if rounds else ANY

    def infer(x: TensorType, *, axes: Shape) -> TensorType:
        require(list(axes) == [axis for axis in range(len(x.shape)) if axis in axes], "needs sorted axes")
        require(x.dtype.kind in kinds, f"needs numbers of the kinds {kinds!r}")
        return TensorType(x.dtype, tuple([size for axis, size in enumerate(x.shape) if axis not in axes]))

    def reference(x: Any, *, axes: Shape) -> Any:
        wide = np.result_type(x.dtype, np.float64) if x.dtype.kind in "fc" else x.dtype
        initial = identity(BY_NAME[wide.name])
        return np.asarray(ufunc.reduce(x, axes, wide, initial=initial)).astype(x.dtype)

    return Reduction(
        f"ag.{name}",
        Kind.REDUCTION,
        infer,
        reference,
        each(rule),
        is_linear=combine is add,
        is_partwise=combine is add,
        batching=over_leading_axes,
        attributes={"axes": attr.AXES},
        combine=combine,
        identity=identity,
        rounds=rounds,
    )


def is_extreme(x: Value, extreme: Value, axes: Shape) -> Value:
    """Which elements give the maximum or minimum `extreme`. If that is NaN, the NaNs do."""
    chosen = equal(x, spread(extreme, x.shape, axes))
    return bitwise_or(chosen, not_equal(x, x)) if x.dtype.is_float else chosen


def _extreme_derivative(g: Value, r: Value, x: Value, *, axes: Shape) -> Value:
    chosen = is_extreme(x, r, axes)
    ties = reduce_sum(convert(chosen, dtype=x.dtype), axes=axes)
    return select(chosen, spread(g / ties, x.shape, axes), 0)


def _product_derivative(g: Value, r: Value, x: Value, *, axes: Shape) -> Value:
    """The product of the other elements. A quotient would fail where the whole is 0 or infinite."""
    order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
    moved = transposed(convert(x, dtype=f64), order)
    rows = reshaped(moved, (*r.shape, math.prod(x.shape[axis] for axis in axes)))
    others = transposed(reshaped(products_of_others(rows, len(r.shape)), moved.shape), inverse(order))
    return spread(g, x.shape, axes) * convert(others, dtype=x.dtype)


reduce_sum = _reduction(
    "reduce_sum", add, np.add, lambda _: 0, lambda g, r, x, axes: spread(g, x.shape, axes)
)
reduce_prod = _reduction("reduce_prod", multiply, np.multiply, lambda _: 1, _product_derivative)
reduce_max = _reduction(
    "reduce_max", maximum, np.maximum, lambda t: -math.inf if t.is_float else t.limits[0], _extreme_derivative
)
reduce_min = _reduction(
    "reduce_min", minimum, np.minimum, lambda t: math.inf if t.is_float else t.limits[1], _extreme_derivative
)


REDUCTION = attr.instance_of(Reduction, "a reduction, such as ag.reduce_sum")

_UFUNCS: dict[Reduction, Any] = {reduce_max: np.maximum, reduce_min: np.minimum, reduce_prod: np.multiply}


def _combining_type(x: TensorType, update: TensorType, *indices: TensorType, by: Reduction) -> TensorType:
    require(by in _UFUNCS, "combines by a maximum, a minimum or a product")
    require(x.dtype.bits >= 32 and not x.dtype.is_complex, "needs real numbers of 32 or 64 bits")
    require(update == gather.infer(x, *indices), "the update must have the type of x[indices]")
    return x


def _combine(x: Any, update: Any, *indices: Any, by: Reduction) -> Any:
    result = x.copy()
    if x.size:
        clamped = [np.clip(index, 0, size - 1) for index, size in zip(indices, x.shape, strict=False)]
        _UFUNCS[by].at(result, tuple(clamped), update)
    return result


def _scattered_extreme_derivative(op: Operation, index: int, g: Value) -> Value:
    """The values that tie at a place share its gradient equally."""
    x, update, *indices = op.operands
    pairs = (x, op.result), (update, gather(op.result, *indices))
    chosen = [bitwise_or(equal(own, best), not_equal(own, own)) for own, best in pairs]
    old, new = (convert(each, dtype=x.dtype) for each in chosen)
    share = g / scatter(old, new, *indices, accumulate=True)
    return select(chosen[index], gather(share, *indices) if index else share, 0)


def _scattered_product_derivative(op: Operation, index: int, g: Value) -> Value:
    """The product of the other factors at a place. Zeros cannot be divided out, so they are counted apart."""
    *factors, indices = *op.operands[:2], op.operands[2:]
    is_zero = [equal(each, 0) for each in factors]
    nonzero = [select(flag, 1, each) for flag, each in zip(is_zero, factors, strict=True)]
    counts = [convert(flag, dtype=g.dtype) for flag in is_zero]
    # These are all 0, but a lone zero among the others carries a second derivative.
    zeros = [select(flag, each, 0) for flag, each in zip(is_zero, factors, strict=True)]
    totals = [g, combining_scatter(*nonzero, *indices, by=reduce_prod)]
    totals += [scatter(*each, *indices, accumulate=True) for each in (counts, zeros)]
    g, product, count, zero = (gather(each, *indices) if index else each for each in totals)
    others = count - counts[index]
    of_zeros = select(equal(others, 0), 1, select(equal(others, 1), zero - zeros[index], 0))
    return g * (product / nonzero[index] * of_zeros)


def _combining_derivative(op: Operation, index: int, g: Value) -> Value:
    if op.attrs["by"] is reduce_prod:
        return _scattered_product_derivative(op, index, g)
    return _scattered_extreme_derivative(op, index, g)


def _batched_combining(op: Operation, size: int, *operands: Value) -> Value:
    x, update, *indices = map(with_batch_axis, operands, op.operands, [size] * len(operands))
    return combining_scatter(x, update, positions(indices[0].shape, 0), *indices, **op.attrs)


# (x, update, *indices): as `ag.scatter`, but each element of x[indices] becomes the maximum, the minimum or
# the product of itself and the update, whichever the reduction `by` computes.
combining_scatter: Primitive = Primitive(
    "ag.combining_scatter",
    Kind.OTHER,
    _combining_type,
    _combine,
    _combining_derivative,
    batching=_batched_combining,
    attributes={"by": REDUCTION},
)


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    require(a.dtype is b.dtype and a.dtype.kind in NUMBERS + COMPLEX, "needs numbers of one dtype")
    require(len(a.shape) == len(b.shape) >= 2 and a.shape[:-2] == b.shape[:-2], "needs equal batch axes")
    require(a.shape[-1] == b.shape[-2], "the inner sizes differ")
    return TensorType(a.dtype, a.shape[:-1] + b.shape[-1:])


def matrix_transpose(x: Value) -> Value:
    rank = len(x.shape)
    return transpose(x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _batched_matmul(op: Operation, size: int, a: Value, b: Value) -> Value:
    """If only `a` is batched, or `b` is a batch of vectors, fold the batch into the rows of one matmul."""
    *batch, rows, columns = op.result.shape
    rank = len(op.result.shape)
    if b.type == op.operands[1].type:
        order = (*range(1, rank - 1), 0, rank - 1, rank)
        product = matmul(reshaped(transposed(a, order), (*batch, size * rows, a.shape[-1])), b)
        return transposed(reshaped(product, (*batch, size, rows, columns)), inverse(order))
    if a.type == op.operands[0].type and columns == 1:
        vectors = transposed(reshaped(b, b.shape[:-1]), (*range(1, rank - 1), 0, rank - 1))
        product = transposed(matmul(vectors, matrix_transpose(a)), (rank - 2, *range(rank - 2), rank - 1))
        return reshaped(product, (size, *op.result.shape))
    return over_leading_axes(op, size, a, b)


# The product of the matrices in the last two axes. The other axes must be equal.
matmul: Primitive = Primitive(
    "ag.matmul",
    Kind.OTHER,
    _matmul_type,
    np.matmul,
    each(
        lambda g, r, a, b: matmul(g, matrix_transpose(b)), lambda g, r, a, b: matmul(matrix_transpose(a), g)
    ),
    multiplies_complex=True,
    batching=_batched_matmul,
    fuses_with_user=True,
    accepts_any_strides=True,
)
