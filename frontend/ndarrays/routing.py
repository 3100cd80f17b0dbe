"""What happens at an instruction of the user's code that may involve NumPy, before it runs.

A shadow takes the place of its array. An array that is about to be written or indexed with a traced or
watched value gets one. And a function that NumPy's protocols do not cover, such as `np.array`, goes to the
table.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable
from types import BuiltinFunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.dispatch.numpy_hooks import is_numpys, writes_tensors_in_place
from agog.frontend.dispatch.op import Op
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.ndarrays import calling, shadows
from agog.frontend.ndarrays.array import Flat
from agog.frontend.ndarrays.cells import require_no_traps, unseen_read
from agog.frontend.ndarrays.functions import TABLE
from agog.frontend.ndarrays.operands import as_operand, holds_tracked, is_tensor, is_tracked, stand_in_or_self
from agog.frontend.ndarrays.shadows import shadow_of
from agog.frontend.ndarrays.writing import as_viewable
from agog.frontend.staging.captures.kinds import Kind, kind_of
from agog.frontend.staging.captures.libraries import is_users
from agog.frontend.staging.captures.notes import note_read
from agog.frontend.staging.observing.escapes import arrays_in
from agog.frontend.staging.observing.known_calls import is_among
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
PARTS = "real", "imag", "flat"  # the attributes through which an array is written
_READ_THEIR_LISTS = sum, map, functools.reduce, itertools.chain
_WRITING_METHODS = {"fill", "sort", "put", "partition", "__setitem__"}
_WRITE_THEIR_FIRST = {np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal}
_BLANKS: dict[Any, Any] = {np.empty: np.zeros, np.empty_like: np.zeros_like, np.ndarray: np.zeros}


def _is_own(x: Any) -> bool:
    """Whether it is an array of NumPy's own."""
    return issubclass(type(x), np.ndarray)


def current(x: Any) -> Any:
    """An operand, with its shadow in place of an array, also in an index."""
    if type(x) is tuple and any(map(_is_own, x)):
        return _with_items(x, current)
    if type(x) is np.flatiter and (whole := current(x.base)) is not x.base:
        return Flat(whole, x.index)
    if not _is_own(x) and not is_stand_in(x):
        return x
    if context.trace is not None:
        shadows.of_trace().is_stale(x)  # This also notes that NumPy may now change the array.
    return stand_in_or_self(x)


def _with_items(x: Any, function: Callable[[Any], Any]) -> Any:
    """Map over a list or a tuple. If no item changes it gives `x`, whose reads the observer follows."""
    items = type(x)(map(function, x))
    if all(map(operator.is_, items, x)):
        return x
    note_read(x)
    return items


def _current_inside(x: Any) -> Any:
    return _with_items(x, _current_inside) if type(x) in (list, tuple) else current(x)


def _current_leaves(x: Any) -> Any:
    if all(current(leaf) is leaf for leaf in tree.leaves(x)):
        return x
    note_read(x)
    return tree.map(current, x)


def _needs_a_shadow(target: Any, *given: Any) -> bool:
    """Whether `target` is an array of NumPy's own, and a write of the `given` values must go to a shadow."""
    if not _is_own(target):
        return False
    return holds_tracked(given) or (
        context.trace is not None and shadows.of_trace().is_from_outside_the_region(target)
    )


def target_for(x: Any, *given: Any) -> Any:
    """Where a write of the `given` values to an array, or to its `flat`, must go: `x` or its shadow."""
    if type(x) is np.flatiter and _needs_a_shadow(x.base, *given):
        return Flat(shadow_of(x.base))
    return shadow_of(x) if _needs_a_shadow(x, *given) else x


def route(frame: Frame, instruction: Instruction) -> None:
    """Replace the operands on the frame's stack that NumPy must not see."""
    kind, count = instruction.kind, instruction.operands
    if kind in ("call", "call_unpacked"):
        _route_call(Call(frame, instruction))
        return
    is_store = kind == "store_item" and isinstance(frame[1 - count], np.ndarray | np.flatiter)
    if kind in _USE_THEIR_OPERANDS or is_store:
        positions = range(-count, 0)
    elif kind == "identify" and any(map(is_stand_in, frame.top(2))):
        positions = range(-2, 0)
    else:
        positions = range(-1, 0) if kind in ("contains", "store_attribute") else range(0)
    for at in positions:
        frame[at] = current(frame[at])
    if kind == "operate" and count == 2:
        _route_lists(frame)
    operands = frame.top(count)
    if is_store:
        frame[1 - count] = target_for(operands[1], operands[0], *operands[2:])
    elif kind == "store_attribute" and instruction.name in PARTS:
        frame[-1] = target_for(operands[-1], *operands[:-1])
    elif kind == "load_item" and holds_tracked(operands[1:]):
        if _is_own(operands[0]) and context.trace is not None:
            frame[-count] = shadow_of(operands[0])
        elif operands[0] is np.r_ or operands[0] is np.c_:
            frame[-count] = _Joiner(operands[0])
    elif kind == "operate" and instruction.name.endswith("=") and _needs_a_shadow(*operands):
        is_write = not is_tensor(operands[1]) or writes_tensors_in_place()
        frame[-2] = shadow_of(operands[0]) if is_write else operands[0]


def _route_lists(frame: Frame) -> None:
    """In `array + [x, y]` the list is converted to an array, so its items need their shadows too."""
    for at, other in (-1, frame[-2]), (-2, frame[-1]):
        if type(frame[at]) in (list, tuple) and (_is_own(other) or is_tensor(other)):
            frame[at] = _current_inside(frame[at])
            if at == -1 and _is_own(other) and holds_tracked(frame[at]):
                frame[at] = as_operand(frame[at])


def guard(frame: Frame, instruction: Instruction) -> None:
    """Once there are shadows, keep their arrays from the code that is not stepped through."""
    if instruction.kind == "leave" and _is_own(x := frame[-1]):
        code = frame.python.f_code
        if code.co_name == "__array__" and is_tracked(x):
            raise unseen_read()
        if code.co_flags & inspect.CO_GENERATOR or code.co_name == "<lambda>":
            frame[-1] = current(x)  # It often goes to a builtin, as in `sum(a for a in arrays)`.
    elif instruction.kind in ("operate", "load_item", "contains"):
        operands = frame.top(instruction.operands)
        foreign = [x for x in operands if type(x) is memoryview or kind_of(x) is Kind.FOREIGN]
        if any(map(is_tracked, arrays_in(x for x in foreign if type(x) is not np.flatiter))):
            raise unseen_read()


class _Joiner:
    """Stands for `np.r_` or `np.c_` for one instruction."""

    def __init__(self, joiner: Any) -> None:
        self._joiner = joiner

    def __getitem__(self, key: Any) -> Any:
        return calling.call(type(self._joiner).__getitem__, self._joiner, key)


def _route_call(call: Call) -> None:
    function = call.function.__func__ if type(call.function) is MethodType else call.function
    is_storing = type(function) is MethodDescriptorType and function.__objclass__ in (list, dict)
    call.map_starred(lambda x: tuple(current(x)) if isinstance(x, np.ndarray) and is_tracked(x) else x)
    if is_users(function) or (is_storing and function is not list.extend):
        return
    only_reads = issubclass(type(function), Op) or is_among(function, _READ_THEIR_LISTS)
    call.map_arguments(
        _current_leaves if function is tree.map else _current_inside if only_reads else current
    )
    if context.trace is not None and is_among(function, (np.errstate, np.seterr)):
        require_no_traps([*call.args, *call.keywords.values()])
    if (replacement := replacement_for(call.function, call.args, call.keywords)) is not None:
        call.function = replacement


def replacement_for(function: Any, args: list[Any], keywords: dict[str, Any]) -> Callable[..., Any] | None:
    """What to call in place of a function or a method of NumPy's, if NumPy cannot make this call."""
    if type(function) is np.vectorize and holds_tracked([args, [*keywords.values()]]):
        return functools.partial(calling.call, np.vectorize.__call__, function)
    if function is operator.setitem and args and (target := target_for(*args)) is not args[0]:
        return lambda _, key, value: operator.setitem(target, key, value)
    if function is np.fromiter or not is_numpys(function):  # An iterator does not show what it will give.
        return TABLE[function] if function is np.fromiter else None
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
        not is_stand_in(x)
        and not writes
        and (function := getattr(np, name, None)) in TABLE
        and name != "reshape"
    ):
        return calling.call(function, x, *args, **keywords)
    return getattr(shadow_of(x) if writes and _is_own(x) else as_viewable(as_operand(x)), name)(
        *args, **keywords
    )


def rows_of(x: Any) -> Callable[[Any, Callable[[], Any]], Any]:
    """A function `(index, read)` that gives a row of a NumPy array, for a loop that may be rolled.

    It calls `read()` for NumPy's own row, unless the index is traced or the shadow has been written.
    """
    shadow = shadow_of(x)  # It is made before the loop, so that it counts as from outside the body.
    return lambda at, read: shadow[at] if is_tracked(at) or current(x) is not x else read()
