"""Cumulative ops (prefix sums and their kin) along an `axis`. With `reverse` they start from its end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import f64
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.creation import constant, index_constant
from agog.ir.ops.custom_kernel import CustomKernel
from agog.ir.ops.elementwise.arithmetic import FLOATS, NUMBERS, convert
from agog.ir.ops.indexing import Span, concat, take_slice
from agog.ir.primitive import Derivative, Kind, each
from agog.ir.types import TensorType, resized


def _cumulative(
    name: str, arity: int, kinds: str, forwards: Callable[..., Any], rule: Derivative
) -> CustomKernel:
    """Define a cumulative op. `forwards` is its reference along axis 0. Floats are accumulated in float64."""

    def infer(*types: TensorType, axis: int, reverse: bool) -> TensorType:
        fits = len(types) == types.count(types[0]) == arity and types[0].dtype.kind in kinds
        require(fits, f"needs {arity} operands of one type, of the kinds {kinds!r}")
        require(0 <= axis < len(types[0].shape), "the axis is out of range")
        return types[0]

    def reference(*arrays: Any, axis: int, reverse: bool) -> Any:
        dtype, step = arrays[0].dtype, -1 if reverse else 1
        wide = np.float64 if dtype.kind == "f" else dtype
        totals = forwards(*(np.moveaxis(x, axis, 0)[::step].astype(wide) for x in arrays))
        return np.moveaxis(totals[::step], 0, axis).astype(dtype)

    return CustomKernel(
        f"ag.{name}",
        Kind.OTHER,
        infer,
        reference,
        rule,
        attributes={"axis": attr.AXIS, "reverse": attr.BOOLEAN},
    )


def _shifted(x: Value, first: float, axis: int, reverse: bool) -> Value:
    """`x` shifted by one element in the direction of accumulation, with `first` in the gap."""
    if not x.shape[axis]:
        return x
    edge = constant(type=TensorType(x.dtype, resized(x.shape, axis, 1)), value=first)
    rest = take_slice(x, index_constant(int(reverse)), spans=(Span(axis, x.shape[axis] - 1),))
    return concat(rest, edge, axis=axis) if reverse else concat(edge, rest, axis=axis)


def products_of_others(x: Value, axis: int) -> Value:
    """For each element, the product of all the others along `axis`, computed without division."""
    before, after = (
        _shifted(cumulative_prod(x, axis=axis, reverse=reverse), 1, axis, reverse)
        for reverse in (False, True)
    )
    return before * after


def _accumulated_cotangent(g: Value, factors: Value, axis: int, reverse: bool) -> Value:
    """The whole gradient of each partial result: its own, plus what flows back from the later ones."""
    return linear_recurrence(_shifted(factors, 0, axis, not reverse), g, axis=axis, reverse=not reverse)


def _cumulative_prod_derivative(g: Value, r: Value, x: Value, *, axis: int, reverse: bool) -> Value:
    """Divides by nothing, so zeros need no care. It works in float64, since in float32 either factor could
    overflow where their product does not."""
    if x.dtype is not f64:
        wide = convert(x, dtype=f64)
        products = cumulative_prod(wide, axis=axis, reverse=reverse)
        gradient = _cumulative_prod_derivative(
            convert(g, dtype=f64), products, wide, axis=axis, reverse=reverse
        )
        return convert(gradient, dtype=x.dtype)
    return _shifted(r, 1, axis, reverse) * _accumulated_cotangent(g, x, axis, reverse)


def _linear_recurrence(factors: Any, terms: Any) -> Any:
    totals = terms.copy()
    for step in range(len(totals)):
        totals[step] += factors[step] * (totals[step - 1] if step else 0)
    return totals


def _linear_recurrence_derivative(op: Operation, index: int, g: Value) -> Value:
    carried = _accumulated_cotangent(g, op.operands[0], **op.attrs)
    return carried if index else carried * _shifted(op.result, 0, **op.attrs)


# The cumulative sum along an axis, from its end if `reverse`.
cumulative_sum: CustomKernel = _cumulative(
    "cumulative_sum",
    1,
    NUMBERS,
    np.add.accumulate,
    each(lambda g, r, x, axis, reverse: cumulative_sum(g, axis=axis, reverse=not reverse)),
)
# The cumulative product along an axis, from its end if `reverse`.
cumulative_prod: CustomKernel = _cumulative(
    "cumulative_prod", 1, NUMBERS, np.multiply.accumulate, each(_cumulative_prod_derivative)
)

# (factors, terms): from a total of 0, each step gives `factor * total + term`.
linear_recurrence: CustomKernel = _cumulative(
    "linear_recurrence", 2, FLOATS, _linear_recurrence, _linear_recurrence_derivative
)
