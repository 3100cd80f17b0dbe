"""A scatter that combines the values that meet at one place by their maximum, minimum or product."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.creation import positions
from agog.ir.ops.elementwise.arithmetic import bitwise_or, convert, equal, not_equal, select
from agog.ir.ops.indexing import gather, scatter
from agog.ir.ops.reductions import Reduction, reduce_max, reduce_min, reduce_prod
from agog.ir.ops.views import with_batch_axis
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import TensorType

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


def _extreme_derivative(op: Operation, index: int, g: Value) -> Value:
    """The values that tie at a place share its gradient equally."""
    x, update, *indices = op.operands
    pairs = (x, op.result), (update, gather(op.result, *indices))
    chosen = [bitwise_or(equal(own, best), not_equal(own, own)) for own, best in pairs]
    old, new = (convert(each, dtype=x.dtype) for each in chosen)
    share = g / scatter(old, new, *indices, accumulate=True)
    return select(chosen[index], gather(share, *indices) if index else share, 0)


def _product_derivative(op: Operation, index: int, g: Value) -> Value:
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
    return (_product_derivative if op.attrs["by"] is reduce_prod else _extreme_derivative)(op, index, g)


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
