"""`a[index] = value` and `out=`, into a stand-in or into an array of NumPy's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.frontend.control.checks import raise_if
from agog.frontend.dispatch.host_numbers import current
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.ndarrays.array import NumpyArray, as_key
from agog.frontend.ndarrays.cells import detached
from agog.frontend.ndarrays.operands import (
    as_operand,
    dtype_of,
    exact_number,
    holds_tracked,
    is_tensor,
    stacked,
    to_tensor,
    to_weak,
)
from agog.frontend.ndarrays.shadows import shadow_of
from agog.frontend.ops.math.elementwise import where
from agog.frontend.tensor import Array
from agog.runtime.context import context


def as_target(x: Any, name: str) -> Any:
    """The stand-in through which to write to an argument."""
    if not isinstance(x, np.ndarray):
        if issubclass(type(x), Array):  # NumPy sees a tensor as a read-only array.
            raise ValueError(f"{name}: assignment destination is read-only")
        raise TypeError(f"{name}: the destination must be an array, not {x.__class__.__name__}")
    return x if is_stand_in(x) else shadow_of(x)


def as_stored(value: Any, dtype: np.dtype[Any]) -> Any:
    """A value as an assignment casts it."""
    if issubclass(type(value), tuple | list):
        return stacked(value, dtype) if holds_tracked(value) else to_tensor(np.array(value, dtype))
    value = as_operand(value)
    is_python = exact_number(value) is not None or type(current(value)) in (int, float, complex)
    if is_python and dtype_of(value).kind == "c" and dtype.kind not in "bc":
        raise TypeError("float() argument must be a string or a real number, not 'complex'")
    is_number = is_python or isinstance(value, np.generic)
    if is_number and dtype.kind in "iu" and dtype_of(value).kind == "f" and holds_tracked(value):
        real = to_tensor(value)
        if context.trace is None:
            int(real.item())  # raises for NaN and infinity
        else:
            raise_if(real != real, ValueError, "cannot convert float NaN to integer", "setitem")
    return to_weak(value, dtype)


def set_item(target: NumpyArray, index: Any, value: Any) -> None:
    key = as_key(index)
    if not (is_stand_in(value) and value.is_at(target, key)):
        target.require_writable()
        if type(value) is NumpyArray:  # Read it first: after a branch it may be the target itself.
            value = NumpyArray.around(value.tensor(), value.form)
        target.assign(key, as_stored(value, target.dtype))


def store(out: Any, result: Any, name: str, mask: Any = True) -> Any:
    """Write a function's result, which is a tensor, to its `out`, and return that."""
    target = as_target(out, name)
    if result.ndim > target.ndim:
        raise ValueError(
            f"{name}: a result of shape {result.shape} does not fit into the shape {target.shape}"
        )
    if not target.form.is_writable:
        raise ValueError(f"{name}: output array is read-only")
    result = to_tensor(result, target.dtype)
    target.assign(
        (...,), result if mask is True else where(to_tensor(as_operand(mask)), result, target.read())
    )
    return out


def require_cast(given: Any, wanted: Any, casting: Any) -> None:
    if not np.can_cast(given, wanted, casting):
        raise TypeError(
            f"Cannot cast array data from {given} to {np.dtype(wanted)} according to the rule {casting!r}"
        )


def as_array(x: Any) -> Any:
    """A stand-in with the elements of an argument, which is only to be read."""
    x = as_operand(x)
    return x if is_stand_in(x) else NumpyArray.around(detached(to_tensor(x)))


def as_viewable(x: Any) -> Any:
    """A stand-in for an argument of which a function gives a view."""
    x = as_operand(x)
    if is_stand_in(x):
        return x
    is_array = issubclass(type(x), np.ndarray)
    if is_array and context.trace is not None:
        return shadow_of(x)
    made = NumpyArray.around(detached(to_tensor(x)))
    made.form = made.form._replace(is_writable=not (is_array or is_tensor(x)))  # No write could reach those.
    return made
