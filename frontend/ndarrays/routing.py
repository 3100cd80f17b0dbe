"""What happens at an instruction of the user's code that may involve NumPy, before it runs.

A shadow takes the place of its array. An array that is about to be written or indexed with a traced or
watched value gets one. And a function that NumPy's protocols do not cover, such as `np.array`, goes to the
table.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import BuiltinFunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from agog.frontend.conversion import stand_in_for
from agog.frontend.dispatch.numpy_hooks import is_numpys, writes_tensors_in_place
from agog.frontend.ndarrays import calling, shadows
from agog.frontend.ndarrays.array import NumpyArray
from agog.frontend.ndarrays.functions import TABLE
from agog.frontend.ndarrays.operands import as_operand, holds_tracked, is_tensor, is_tracked
from agog.frontend.ndarrays.shadows import shadow_of
from agog.frontend.ndarrays.writing import as_viewable
from agog.frontend.staging.captures.libraries import is_users
from agog.runtime.context import context
from agog.runtime.python.calls import Call
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import Instruction

_USE_THEIR_OPERANDS = {
    "load_attribute",
    "load_method",
    "load_item",
    "operate",
    "test",
    "iterate",
    "format",
    "match",
}
_WRITING_METHODS = {"fill", "sort", "put", "partition", "__setitem__"}
_WRITE_THEIR_FIRST = {np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal}
_BLANKS: dict[Any, Any] = {np.empty: np.zeros, np.empty_like: np.zeros_like, np.ndarray: np.zeros}


def _is_own(x: Any) -> bool:
    """Whether it is an array of NumPy's own."""
    return issubclass(type(x), np.ndarray)


def current(x: Any) -> Any:
    """An operand, with its shadow in place of an array, also in an index."""
    if type(x) is tuple and any(map(_is_own, x)):
        return tuple(map(current, x))
    if not _is_own(x) and type(x) is not NumpyArray:
        return x
    if context.trace is not None:
        shadows.of_trace().is_stale(x)
    return x if (stand_in := stand_in_for(x)) is None else stand_in


def _needs_a_shadow(target: Any, *given: Any) -> bool:
    """Whether NumPy cannot itself write these to an array."""
    if not _is_own(target):
        return False
    return holds_tracked(given) or (
        context.trace is not None and shadows.of_trace().is_from_outside_the_region(target)
    )


def route(frame: Frame, instruction: Instruction) -> None:
    kind, count = instruction.kind, instruction.operands
    if kind in ("call", "call_unpacked"):
        _route_call(Call(frame, instruction))
        return
    if kind in _USE_THEIR_OPERANDS or (kind == "store_item" and isinstance(frame[1 - count], np.ndarray)):
        positions = range(-count, 0)
    elif kind == "identify" and NumpyArray in map(type, frame.top(2)):
        positions = range(-2, 0)
    else:
        positions = range(-1, 0) if kind in ("contains", "store_attribute") else range(0)
    for at in positions:
        frame[at] = current(frame[at])
    operands = frame.top(count)
    if kind == "store_item" and _needs_a_shadow(operands[1], operands[0], *operands[2:]):
        frame[1 - count] = shadow_of(operands[1])
    elif (
        kind == "load_item"
        and _is_own(operands[0])
        and context.trace is not None
        and holds_tracked(operands[1:])
    ):
        frame[-count] = shadow_of(operands[0])
    elif kind == "operate" and instruction.name.endswith("=") and _needs_a_shadow(*operands):
        is_write = not is_tensor(operands[1]) or writes_tensors_in_place()
        frame[-2] = shadow_of(operands[0]) if is_write else operands[0]


def _route_call(call: Call) -> None:
    function = call.function.__func__ if type(call.function) is MethodType else call.function
    if is_users(function) or (
        type(function) is MethodDescriptorType and function.__objclass__ in (list, dict)
    ):
        return
    call.map_arguments(_current_items if function is sum else current)
    if (replacement := replacement_for(call.function, call.args, call.keywords)) is not None:
        call.function = replacement


def _current_items(x: Any) -> Any:
    return list(map(current, x)) if type(x) is list else current(x)


def replacement_for(function: Any, args: list[Any], keywords: dict[str, Any]) -> Callable[..., Any] | None:
    """What to call in place of a function or a method of NumPy's, if NumPy cannot make this call."""
    if not is_numpys(function):
        return None
    given, owner = [*args, *keywords.values()], getattr(function, "__self__", None)
    is_bound = type(function) is BuiltinFunctionType and isinstance(owner, np.ndarray | np.generic)
    if is_bound or (type(function) is MethodDescriptorType and function.__objclass__ is not np.ufunc):
        x, writes = current(owner) if is_bound else args[0], function.__name__ in _WRITING_METHODS
        if not (
            holds_tracked([x, given])
            or (writes and _needs_a_shadow(x))
            or _needs_a_shadow(keywords.get("out"))
        ):
            return None
        return functools.partial(_call_method, function.__name__, writes, *[x] * is_bound)
    if type(function) is MethodDescriptorType:  # a ufunc's, which is the first argument
        found = replacement_for(getattr(args[0], function.__name__), args[1:], keywords)
        return found and (lambda _, /, *rest, **named: found(*rest, **named))
    if holds_tracked(given) or any(map(_needs_a_shadow, _targets(function, args, keywords))):
        is_covered = calling.entry_for(function) is not None or type(function) in (np.ufunc, type(np.sum))
        return functools.partial(calling.call, function) if is_covered else None
    is_blank = function in _BLANKS and (
        function is not np.ndarray or (len(args) < 3 and keywords.keys() <= {"shape", "dtype"})
    )
    return _BLANKS[function] if is_blank and context.trace is not None else None


def _targets(function: Any, args: list[Any], keywords: dict[str, Any]) -> list[Any]:
    """The arguments to which a function writes."""
    out = keywords.get("out")
    found = list(out) if type(out) is tuple else [out]
    if type(function) is np.ufunc:
        return found + args[function.nin :]
    return found + args[:1] if function in _WRITE_THEIR_FIRST or function.__name__ == "at" else found


def _call_method(name: str, writes: bool, x: Any, /, *args: Any, **keywords: Any) -> Any:
    if (
        type(x) is not NumpyArray
        and not writes
        and (function := getattr(np, name, None)) in TABLE
        and name != "reshape"
    ):
        return calling.call(function, x, *args, **keywords)
    return getattr(shadow_of(x) if writes and _is_own(x) else as_viewable(as_operand(x)), name)(
        *args, **keywords
    )


def rows_of(x: Any) -> Callable[[Any, Callable[[], Any]], Any]:
    """Gives a row of an array of NumPy's own, for a loop that may be rolled. It is told how to read one."""
    shadow = shadow_of(x)  # Here it is known which regions the array is from outside of.
    return lambda at, read: shadow[at] if is_tracked(at) or current(x) is not x else read()
