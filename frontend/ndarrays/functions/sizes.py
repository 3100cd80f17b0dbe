"""Lets a run-time int, such as a loop's index, be the size of a new array, if a bound on it is known."""

from __future__ import annotations

import math
from typing import Any

from agog.frontend.control import arithmetic
from agog.frontend.control.checks import raise_if
from agog.frontend.control.loop_numbers import is_python_number
from agog.frontend.dispatch.padded import extent_of
from agog.frontend.ops.extents import sizes
from agog.frontend.ops.math.elementwise import maximum
from agog.frontend.ops.promotion import as_items
from agog.frontend.tracing import value_of
from agog.ir.dtypes import i64
from agog.runtime.context import context

MOST_ELEMENTS = 1 << 24  # An array of run-time size is padded to its bound, up to this.


def is_run_time_int(x: Any) -> bool:
    return is_python_number(x) and x.dtype is i64


def as_shape(shape: Any) -> list[Any]:
    items = list(as_items(shape))
    varying = [at for at, x in enumerate(items) if is_run_time_int(x) and extent_of(x) is None]
    if varying and math.prod(arithmetic.bounds_of(x).high for x in items) <= MOST_ELEMENTS:
        for at in varying:
            if arithmetic.bounds_of(items[at]).low < 0:
                is_negative = context.trace.numbers.exact(items[at] < 0)
                raise_if(is_negative, ValueError, "negative dimensions are not allowed", "zeros")
            items[at] = as_length(items[at])
    return items


def as_length(x: Any) -> Any:
    """A run-time int as a length, with 0 for a negative one. One with no small bound is left as it is."""
    most = arithmetic.bounds_of(x).high
    if most > MOST_ELEMENTS or extent_of(x) is not None:
        return x
    return sizes.extent(value_of(maximum(arithmetic.exact(x, i64), 0)), most).shown()
