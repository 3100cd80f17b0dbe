"""The associative operators of the prefix scans. A *summary* is the effect of a run of elements on the
accumulator: their sum, their product, or the map `h -> a * h + b` of a linear recurrence.

A product is kept as a significand and a separate exponent. Otherwise the product of one run could overflow or
underflow where the serial result does not, and turn a result of zero or infinity into NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from agog.backend.builder import Value
from agog.backend.custom_kernels.rules import RECURRENCES
from agog.backend.math.floats import BIAS, FRACTION_BITS, power_of_two
from agog.ir import ops
from agog.ir.dtypes import DType, f64, i32, i64
from agog.ir.primitive import Primitive

Summary: TypeAlias = list[Value]
_BIAS = BIAS[f64]


class Algebra(NamedTuple):
    """How summaries are made from an element or an initial value, joined, and turned back into a result."""

    of_element: Callable[..., Summary]
    of_total: Callable[[Value], Summary]  # It must come first in a join.
    join: Callable[[Summary, Summary], Summary]  # (earlier, later)
    total: Callable[[Summary], Value]  # of a summary that begins with one


def _two_to(exponent: Value) -> Value:
    return power_of_two((exponent + _BIAS).astype(i64))


def _split(x: Value) -> Summary:
    """m and e with x = m 2^e. Unless it is zero or not finite, m is between 2^-52 and 4 in magnitude."""
    field = (x.as_bits() >> FRACTION_BITS[f64]).astype(i32) & 2 * _BIAS + 1
    exponent = (field - _BIAS).minimum(_BIAS - 1)
    return [x * _two_to(-exponent), exponent.astype(i64)]


def _unsplit(x: Summary) -> Value:
    """In two halves, each of which is a float. Past the limit, every result is zero or infinite."""
    significand, limit = x[0], 2 * (_BIAS - 1)
    exponent = x[1].maximum(-limit).minimum(limit).astype(i32)
    return significand * _two_to(exponent >> 1) * _two_to(exponent - (exponent >> 1))


def _product(a: Summary, b: Summary) -> Summary:
    significand, exponent = _split(a[0] * b[0])
    return [significand, exponent + a[1] + b[1]]


def _compose(earlier: Summary, later: Summary) -> Summary:
    """Compose two maps `h -> a * h + b`. Each summary is the significand and exponent of `a`, and then
    `b`."""
    significand, exponent = _split(earlier[2])
    return [*_product(earlier, later), _unsplit([significand * later[0], exponent + later[1]]) + later[2]]


def algebra(primitive: Primitive, dtype: DType) -> Algebra:
    if primitive is ops.linear_recurrence:
        return Algebra(
            lambda factor, term: [*_split(factor), term],
            lambda total: [*_split(total.constant(0)), total],
            _compose,
            lambda summary: summary[2],
        )
    if primitive is ops.cumulative_prod and dtype.is_float:
        return Algebra(_split, _split, _product, _unsplit)
    step = RECURRENCES[primitive].step
    return Algebra(lambda x: [x], lambda x: [x], lambda a, b: [step(*a, *b)], lambda summary: summary[0])
