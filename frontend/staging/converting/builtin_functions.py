"""`int`, `float`, `min`, `math.sqrt` and the like, for arguments that are traced.

Each gives what stands for a Python number, and raises Python's errors when the function runs.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agog.frontend.control import arithmetic, loop_numbers
from agog.frontend.control.bounds import ANY
from agog.frontend.control.checks import raise_if
from agog.frontend.control.loop_numbers import is_python_number
from agog.frontend.control.matching import as_operand
from agog.frontend.dispatch.host_numbers import pinned
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.math import comparisons, elementwise, reductions, transcendental
from agog.frontend.ops.promotion import kind_order
from agog.frontend.staging.captures.notes import converted
from agog.frontend.staging.converting.branches import truth
from agog.frontend.staging.converting.instructions import as_tensor, is_run_time
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.staging.converting.scalars import as_number, greatest, least
from agog.frontend.staging.converting.sequences import Range
from agog.frontend.staging.observing.observer import call_in_footprints
from agog.frontend.tensor import Array, Tensor
from agog.ir.dtypes import f64, i64
from agog.runtime.context import context

_OPS = vars(transcendental) | vars(elementwise) | vars(comparisons)
_SHORT = 32  # elements, which `min` compares one by one

# The functions of `math` that never raise, that raise where they give NaN, and that may also overflow.
_TOTAL = "atan", "atan2", "asinh", "tanh", "erf", "copysign", "isnan", "isinf", "isfinite"
_PARTIAL = "sqrt", "sin", "cos", "tan", "asin", "acos", "acosh", "atanh", "log2", "log10", "log1p"
_GROWING = "exp", "expm1", "sinh", "cosh"


def in_place_of(function: Any, args: Sequence[Any]) -> Any:
    """What to call for these arguments. That is the function itself, if it is none of those here."""
    is_padded = bool(args) and type(as_tensor(args[0])) is Padded
    if function is len:
        return (lambda x: x.shape[0]) if is_padded else len
    return function if is_padded else _FUNCTIONS.get(function, function)


def _apply(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """Call a function of float64 tensors, and let its result stand for a Python number."""
    numbers = [as_number(x, "float()") if is_run_time(x) else x for x in args]
    for x in numbers:
        math.fabs(loop_numbers.example(x) if is_run_time(x) else x)  # raises for what is no real number
    is_data = any(arithmetic.bounds_of(x).is_data for x in numbers)
    with context.scope({"is_muted": True}):
        result = function(*(arithmetic.exact(x, f64) for x in numbers))
        return loop_numbers.of_trace().shown(result, ANY._replace(is_data=is_data))


def _partial(name: str, x: Tensor) -> Tensor:
    result: Tensor = _OPS[name](x)
    is_outside = x < 0 if name == "sqrt" else (comparisons.isnan(result) & (x == x))
    if name.startswith("log") or name == "atanh":
        is_outside = is_outside | (comparisons.isinf(result) & comparisons.isfinite(x))
    raise_if(is_outside, ValueError, "math domain error", name)
    return result


def _growing(name: str, x: Tensor) -> Tensor:
    result: Tensor = _OPS[name](x)
    raise_if(comparisons.isinf(result) & comparisons.isfinite(x), OverflowError, "math range error", name)
    return result


def _log(x: Tensor, base: Tensor | None = None) -> Tensor:
    if base is None:
        return _partial("log", x)
    above, below = _log(x), _log(base)
    raise_if(below == 0, ZeroDivisionError, arithmetic.wording("1.0 / 0"), "log")
    return above / below


def _lgamma(x: Tensor) -> Tensor:
    is_pole = (x <= 0) & (elementwise.floor(x) == x) & comparisons.isfinite(x)
    raise_if(is_pole, ValueError, "math domain error", "lgamma")
    return _growing("lgamma", x)


def _pow(x: Tensor, y: Tensor) -> Tensor:
    result, are_finite = x**y, comparisons.isfinite(x) & comparisons.isfinite(y)
    is_outside = comparisons.isnan(result) | ((x == 0) & (y < 0))
    raise_if(are_finite & is_outside, ValueError, "math domain error", "pow")
    raise_if(are_finite & comparisons.isinf(result), OverflowError, "math range error", "pow")
    return result


def _fmod(x: Tensor, y: Tensor) -> Tensor:
    is_outside = ((y == 0) | comparisons.isinf(x)) & (x == x) & (y == y)
    raise_if(is_outside, ValueError, "math domain error", "fmod")
    return elementwise.copysign(abs(x) % abs(y), x)


def _hypot(*sides: Tensor) -> Tensor:
    return functools.reduce(transcendental.hypot, sides[1:], abs(sides[0]))


def _integer(rounded: Callable[[Tensor], Tensor] | None, x: Any) -> Tensor:
    """`int(rounded(x))`. With no function to round it, a float is cut towards zero."""
    number = as_number(x, "int()")
    if number.dtype.kind in "bi":
        result: Tensor = number if number.dtype is i64 else +number
        return result

    def convert(real: Tensor) -> Tensor:
        raise_if(real != real, ValueError, "cannot convert float NaN to integer", "int")
        raise_if(comparisons.isinf(real), OverflowError, "cannot convert float infinity to integer", "int")
        raise_if((real >= 2.0**63) | (real < -(2.0**63)), OverflowError, arithmetic.TOO_LARGE, "int")
        return as_operand(real if rounded is None else rounded(real), i64)

    return _apply(convert, number)


def _round(x: Any, ndigits: Any = None) -> Any:
    return _integer(elementwise.round, x) if ndigits is None else round(x, ndigits)


def _modular_power(*args: Any, **keywords: Any) -> Any:
    if len(args) + len(keywords) == 3 and is_python_number(next(filter(is_run_time, args))):
        raise context.trace.converter.needs_number("pow() with a modulus", "Multiply in a loop, with `%`")
    return pow(*args, **keywords)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Tensor:
    def compare(x: Tensor, y: Tensor, relative: Tensor, absolute: Tensor) -> Tensor:
        raise_if((relative < 0) | (absolute < 0), ValueError, "tolerances must be non-negative", "isclose")
        gap = abs(x - y)
        is_near = (gap <= relative * abs(x)) | (gap <= relative * abs(y)) | (gap <= absolute)
        return (x == y) | (is_near & comparisons.isfinite(x) & comparisons.isfinite(y))

    return _apply(compare, a, b, rel_tol, abs_tol)


def _complex(real: Any = 0, imag: Any = 0) -> Any:
    parts = [as_number(x, "complex()") if is_run_time(x) else x for x in (real, imag)]
    if any(isinstance(loop_numbers.example(x) if is_run_time(x) else x, complex) for x in parts):
        return parts[0] + parts[1] * 1j
    return _apply(lambda x, y: x + y * 1j, *parts)


def part(name: str, x: Tensor) -> Any:
    """The `real` or the `imag` of a Python number."""
    if not x.dtype.is_complex:
        return +x if name == "real" else loop_numbers.example(x) * 1
    numbers = loop_numbers.of_trace()
    with context.scope({"is_muted": True}):
        return numbers.shown(getattr(numbers.exact(x), name), numbers.bounds(x))


def look_up(table: Sequence[Any], index: Any) -> Any:
    """An item of a list or a tuple of Python numbers."""
    items = [pinned(x) for x in call_in_footprints(footprints(), tuple, (table,), {})]
    dtype = max(map(loop_numbers.exact_dtype, items), key=kind_order)
    if dtype is i64:
        arithmetic.exact(max(items, key=abs), i64)  # raises for one that is too large
    with context.scope({"is_muted": True}):
        return as_number(as_operand(items, dtype)[as_tensor(index)])


def _quantified(builtin: Any, *args: Any) -> Any:
    """`any` or `all`, of a vector or of a list or tuple with traced items."""
    items: Any = as_tensor(args[0]) if len(args) == 1 else None
    if is_run_time(items) and items.ndim == 1:
        return truth(getattr(items, builtin.__name__)())
    if type(items) not in (list, tuple) or not any(map(is_run_time, items)):
        return builtin(*args)
    return functools.reduce(operator.and_ if builtin is all else operator.or_, map(truth, items))


def item(x: Any) -> Any:
    """`x.item()`. As in eager code, no gradient flows through it."""
    with context.scope({"is_muted": True}):
        return as_number(elementwise.stop_gradient(x), "item()", ValueError)


def _extreme(builtin: Any, *args: Any, key: Any = None, **default: Any) -> Any:
    pick = least if builtin is min else greatest
    if not args or default.keys() - {"default"} or (default and len(args) > 1):
        return builtin(*args, **default)  # raises
    if len(args) == 1 and key is None and is_run_time(x := args[0]) and x.ndim == 1 and len(x) > _SHORT:
        # Python passes over a NaN, unless it is the first.
        others = elementwise.where(x != x, x[0], x)
        return x[reductions.argmin(others) if builtin is min else reductions.argmax(others)]
    items = list(args[0]) if len(args) == 1 else args
    if key is None:
        return functools.reduce(pick, items) if items else builtin(items, **default)
    keyed = [_Keyed(converted(key)(x), x) for x in items]
    return functools.reduce(pick, keyed).item if keyed else builtin(items, **default)


class _Keyed(NamedTuple):
    key: Any
    item: Any

    def __lt__(self, other: Any) -> Any:
        return self.key < other.key

    def __gt__(self, other: Any) -> Any:
        return self.key > other.key


_REAL: dict[str, Callable[..., Tensor]] = {
    **{name: _OPS[name] for name in _TOTAL},
    **{name: functools.partial(_partial, name) for name in _PARTIAL},
    **{name: functools.partial(_growing, name) for name in _GROWING},
    "log": _log,
    "lgamma": _lgamma,
    "pow": _pow,
    "fmod": _fmod,
    "hypot": _hypot,
    "fabs": abs,
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): functools.partial(_apply, function) for name, function in _REAL.items()},
    **{each: functools.partial(_extreme, each) for each in (min, max)},
    **{each: functools.partial(_integer, None) for each in (int, math.trunc)},
    math.floor: functools.partial(_integer, elementwise.floor),
    math.ceil: functools.partial(_integer, elementwise.ceil),
    float: functools.partial(_apply, lambda x: x),
    **{each: functools.partial(_quantified, each) for each in (any, all)},
    math.isclose: _isclose,
    complex: _complex,
    pow: _modular_power,
    bool: truth,
    round: _round,
    range: Range,
    Array.item: item,
}
