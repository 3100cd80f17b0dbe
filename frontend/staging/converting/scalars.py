"""Takes Python numbers out of traced tensors, and chooses between two scalars as `min` and `max` do."""

from __future__ import annotations

from typing import Any

from agog.frontend.control import arithmetic, loop_numbers
from agog.frontend.control.bounds import DATA, GREATEST, Bounds
from agog.frontend.control.checks import raise_if
from agog.frontend.control.matching import as_operand
from agog.frontend.errors import TraceError
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.shapes.manipulation import reshape
from agog.frontend.staging.converting.branches import choose, truth, unswallowable
from agog.frontend.staging.converting.instructions import as_tensor
from agog.frontend.staging.converting.paths.places import Result
from agog.ir.dtypes import boolean, c128, f64, i64, u64
from agog.runtime.context import context
from agog.runtime.locations import user_location

_EXACT = {"b": boolean, "i": i64, "u": i64, "f": f64, "c": c128}


def as_number(x: Any, how: str = "item()", error: type[Exception] = TypeError) -> Any:
    """The only element of a tensor, as a Python number. A gradient still flows through it."""
    numbers, x = loop_numbers.of_trace(), as_tensor(x)
    if numbers.bounds(x):
        return x
    if (exact := numbers.exact(x)) is not None:
        return numbers.shown(exact, DATA)
    if x.size != 1:
        raise error(f"{how} needs a tensor of one element, not one of shape {x.shape}")
    with context.scope({"is_muted": True}):
        x = reshape(x, ())
        if x.dtype is u64:
            raise_if(x > GREATEST, OverflowError, arithmetic.TOO_LARGE, how)
        bounds = Bounds(*x.dtype.limits).clamped() if x.dtype.is_integer else DATA
        return numbers.shown(as_operand(x, _EXACT[x.dtype.kind]), bounds._replace(is_data=True))


def least(a: Any, b: Any) -> Any:
    return _chosen(truth(b < a), b, a, min)


def greatest(a: Any, b: Any) -> Any:
    return _chosen(truth(b > a), b, a, max)


def _chosen(flag: Any, new: Any, old: Any, pick: Any) -> Any:
    if type(flag) is bool:
        return new if flag else old
    from agog.frontend.staging.converting.paths.joins import worded
    from agog.frontend.staging.converting.paths.values import Number, Same, join

    try:
        what = f"{pick.__name__}() at {user_location()}"
        joined = worded(Result(), join(Same(old), Same(new)), what, ("for one argument", "for another, in"))
    except TraceError as error:
        raise unswallowable(error) from None
    if not context.trace.converter.regions and any(x.dtype.is_inexact for x in joined.leaf_types()):
        return choose(flag, lambda: new, lambda: old)  # A `where` could put the other's NaN in a gradient.
    with context.scope({"is_muted": True}):
        exact = context.trace.numbers.exact(flag)
        leaves = [where(exact, a, b) for a, b in zip(joined.leaves(new), joined.leaves(old), strict=True)]
    context.trace.converter.aliases.note_results(leaves)
    if isinstance(joined, Number) and joined.dtype is i64:
        a, b = map(arithmetic.bounds_of, (new, old))
        joined = Number(i64, joined.bounds._replace(low=pick(a.low, b.low), high=pick(a.high, b.high)))
    return joined.build(iter(leaves), "")
