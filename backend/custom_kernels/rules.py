"""The scalar arithmetic of custom kernels, written once so that all targets agree."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from agog.backend.builder import Builder, Value
from agog.ir import ops
from agog.ir.dtypes import DType, f64
from agog.ir.primitive import Primitive


class Recurrence(NamedTuple):
    """A cumulative op: `total = step(total, *elements)`, with an element from each of `arity` operands."""

    arity: int
    initial: float
    step: Callable[..., Value]  # (total, *elements)

    def start(self, k: Builder, dtype: DType) -> Value:
        """The total of no elements of this dtype. It has the dtype in which they accumulate."""
        return k.constant(f64, self.initial) if dtype.is_float else k.constant(dtype, int(self.initial))


RECURRENCES: dict[Primitive, Recurrence] = {
    ops.cumulative_sum: Recurrence(1, -0.0, lambda total, x: total + x),  # Adding -0.0 changes nothing.
    ops.cumulative_prod: Recurrence(1, 1, lambda total, x: total * x),
    ops.linear_recurrence: Recurrence(2, 0, lambda total, factor, term: factor.muladd(total, term)),
}


def sorts_before(a: Value, b: Value) -> Value:
    """The strict order of a sort. NaN goes last, and the two zeros are equal."""
    return (a < b) | ((b != b) & (a == a))


def symmetric_part(above: Value, below: Value) -> Value:
    """The mean of two elements that mirror each other. It cannot overflow, and is exact if they agree."""
    return (above == below).select(above, above * 0.5 + below * 0.5)


def divisor_for(pivot: Value) -> Value:
    """What `ag.lu` divides a column by. Under a pivot of 0 there are only zeros, which stay as they are."""
    return (pivot == 0.0).select(1.0, pivot)
