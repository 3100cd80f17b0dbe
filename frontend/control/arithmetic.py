"""Python's operators on the numbers that a trace does not know, with Python's results and exceptions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from agog.frontend.control import bounds
from agog.frontend.control.bounds import ANY, LEAST, Bounds
from agog.frontend.control.checks import raise_if
from agog.frontend.control.matching import as_operand
from agog.frontend.dispatch.host_numbers import HostNumber, pinned
from agog.frontend.dispatch.library import library
from agog.frontend.errors import TraceError
from agog.frontend.ops.math.comparisons import isfinite
from agog.frontend.ops.math.elementwise import floor
from agog.frontend.tensor import Tensor
from agog.ir.dtypes import DType, boolean, c128, f64, i64
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native.structs import COMPARISONS

TOO_LARGE = "a Python int that is computed at run time must fit in 64 bits"

_LOGICAL = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_DIVISIONS = {"divide": "/", "floor_divide": "//", "remainder": "%"}
_SMALL = 1 << 32


def bounds_of(x: Any) -> Bounds:
    """The bounds of a Python number, or of a tensor that stands for one."""
    if type(x) is Tensor:
        found: Bounds = context.trace.numbers.bounds(x) or ANY
        return found
    is_changing = type(x) is HostNumber
    if not isinstance(x, int):
        return ANY
    if is_changing and -_SMALL < x < _SMALL:  # The comparisons become guards.
        return Bounds(0 if x >= 0 else -_SMALL, _SMALL)
    return Bounds(int(pinned(x)), int(pinned(x)))


def exact(x: Any, dtype: DType) -> Tensor:
    """A Python number, or a tensor that stands for one, as a tensor of this dtype."""
    if type(x) is Tensor:
        x = context.trace.numbers.exact(x)
        return x if x.dtype is dtype else as_operand(x, dtype)
    if dtype is i64 and not bounds_of(x).is_within(ANY):
        raise TraceError(f"{TOO_LARGE}, and {x} does not (at {user_location()}). Use a float, or a tensor")
    return as_operand(x * 1.0 if dtype is f64 else x, dtype)


def _kind(x: Any) -> str:
    if type(x) is Tensor:
        return x.dtype.kind
    return "b" if isinstance(x, bool) else "i" if isinstance(x, int) else "f" if isinstance(x, float) else "c"


def operate(name: str, operands: Sequence[Any]) -> Tensor:
    """Apply the operator whose op has this name."""
    numbers, known = context.trace.numbers, list(map(bounds_of, operands))
    kinds, result = set(map(_kind, operands)), ANY._replace(is_data=any(x.is_data for x in known))
    is_reciprocal = name == "pow" and known[1].low < 0 and (known[1].high <= 0 or known[1].low > -_SMALL)
    if kinds == {"b"} and (name in _LOGICAL or name in ("equal", "not_equal")):
        dtype = boolean
    else:
        dtype = c128 if "c" in kinds else f64 if "f" in kinds or name == "divide" or is_reciprocal else i64
    with context.scope({"is_muted": True}):
        values = [exact(x, dtype) for x in operands]
        if name in _DIVISIONS and _may_be_zero(operands[1], known[1]):
            raise_if(values[1] == 0, ZeroDivisionError, _message(_DIVISIONS[name], dtype, kinds), name)
        # A constant stays one, so that `x ** 2` is a product, as it is for a tensor.
        value = library.operator(name)(
            values[0], *(operands[1:] if _is_constant(operands[-1]) else values[1:])
        )
        if name == "pow" and dtype is f64:
            _check_power(values[0], values[1], value, operands[1], known[0])
        elif dtype is i64 and name not in COMPARISONS:
            result = _checked(name, values, known, value)
    shown: Tensor = numbers.shown(value, result)
    return shown


def _is_constant(x: Any) -> bool:
    return type(x) is float or (type(x) is int and abs(x) < _SMALL)


def _may_be_zero(x: Any, known: Bounds) -> bool:
    return known.low <= 0 <= known.high if type(x) is Tensor else bool(x == 0)


@functools.cache
def wording(expression: str) -> str:
    """The message that this Python has for an error in arithmetic."""
    try:
        return str(eval(expression))
    except (ArithmeticError, ValueError) as error:
        return str(error)


def _message(symbol: str, dtype: DType, kinds: set[str]) -> str:
    return wording(f"{'1j' if dtype is c128 else '1.0' if 'f' in kinds else '1'} {symbol} 0")


def _check_power(base: Tensor, exponent: Tensor, result: Tensor, given: Any, known: Bounds) -> None:
    is_known = _is_constant(given)
    if (not is_known or given < 0) and known.low <= 0:
        raise_if((base == 0) & (exponent < 0), ZeroDivisionError, wording("0.0 ** -1"), "pow")
    if _kind(given) == "f" and not (is_known and given.is_integer()) and known.low < 0:
        message = "a negative number to a fractional power is complex, but this one is compiled as a float"
        raise_if((base < 0) & isfinite(base) & (floor(exponent) < exponent), ValueError, message, "pow")
    if not (is_known and 0 <= given <= 1):
        overflows = (abs(result) == np.inf) & isfinite(base) & isfinite(exponent)
        raise_if(overflows, OverflowError, "Numerical result out of range", "pow")


def _checked(name: str, values: Sequence[Tensor], known: Sequence[Bounds], result: Tensor) -> Bounds:
    """Emit the checks that an operator on ints needs, and return the bounds of its result."""
    a, b = values[0], values[-1]
    if name.endswith("shift") and known[1].low < 0:
        raise_if(b < 0, ValueError, "negative shift count", name)
    if name == "pow" and known[1].low < 0:
        message = "an int to a negative power is a float, but this one is compiled as an int"
        raise_if(b < 0, ValueError, f"{message}. Make the base a float", name)
    found = bounds.of_result(name, *known)
    if found.is_within(ANY):
        return found
    if name in ("add", "subtract"):
        overflows = (a ^ result) & (b ^ result if name == "add" else a ^ b) < 0
    elif name in ("negative", "abs", "floor_divide"):
        overflows = (a == LEAST) & (result == LEAST) & (b != 1)
    else:  # A result that has wrapped is off by a multiple of 2**64, which floats can see.
        x, y = (as_operand(each, f64) for each in values)
        real = x * y if name == "multiply" else x**y if name == "pow" else x * 2.0**y
        overflows = abs(real - as_operand(result, f64)) > 2.0**62
    raise_if(overflows, OverflowError, TOO_LARGE, name)
    grows_slowly = name in ("add", "subtract") and min(x.magnitude for x in known) <= _SMALL
    context.trace.numbers.may_overflow |= not (found.is_data or grows_slowly)
    return found.clamped()
