"""Ops that combine the elements along some axes: reductions, `matmul` and `argsort`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import BY_NAME, DType, f64, i64
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.cumulative import products_of_others
from agog.ir.ops.custom_kernel import CustomKernel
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
from agog.ir.ops.views import inverse, over_leading_axes, reshaped, spread, transpose, transposed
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


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    require(a.dtype is b.dtype and a.dtype.kind in NUMBERS + COMPLEX, "needs numbers of one dtype")
    require(len(a.shape) == len(b.shape) >= 2 and a.shape[:-2] == b.shape[:-2], "needs equal batch axes")
    require(a.shape[-1] == b.shape[-2], "the inner sizes differ")
    return TensorType(a.dtype, a.shape[:-1] + b.shape[-1:])


def matrix_transpose(x: Value) -> Value:
    rank = len(x.shape)
    return transpose(x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _batched_matmul(op: Operation, size: int, a: Value, b: Value) -> Value:
    """If only `a` is batched, or `b` is a batch of vectors, fold the batch into the rows
    of one large matmul."""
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


def _argsort_type(x: TensorType) -> TensorType:
    require(x.shape and not x.dtype.is_complex, "needs an axis of real numbers")
    return TensorType(i64, x.shape)


# The stable order along the last axis, with NaN last.
argsort = CustomKernel(
    "ag.argsort",
    Kind.OTHER,
    _argsort_type,
    lambda x: np.argsort(x, kind="stable"),
    scratch=lambda x: [_argsort_type(x)],
)
