"""What a call reads and writes.

The user's own functions are observed when they run, and `known_calls.py` has the builtins that mean the same
as some instruction. Any other callee may read all that it is handed.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.frontend.debugging import host_calls
from agog.frontend.dispatch.host_numbers import current, pinned
from agog.frontend.staging.captures.footprint import After, Footprint
from agog.frontend.staging.captures.kinds import (
    MISSING,
    NATIVE_FUNCTIONS,
    Kind,
    is_plain,
    kind_of,
    lookup,
)
from agog.frontend.staging.observing import known_calls, threads, unseen
from agog.frontend.staging.observing.callees import Call, resolve
from agog.frontend.staging.observing.escapes import Reader, escape
from agog.frontend.staging.observing.known_calls import is_among
from agog.frontend.staging.observing.unseen import COPYING_PACKAGES, NATIVE_PACKAGES
from agog.runtime.callee import Callee
from agog.runtime.context import context
from agog.runtime.native.structs import Accessor
from agog.runtime.tapes import Tape

# Builtins that only pass on the items of their arguments, and others that loop over theirs.
_SHALLOW = zip, enumerate, reversed, iter, list, tuple
_LOOPING = map, filter, sum, sorted, min, max, any, all, dict, set, frozenset


def observe(footprint: Footprint, given: Call) -> tuple[After, Reader | None]:
    """Note what a call does. Also returns how the callee may read what the user's code gives back to it."""
    if (call := resolve(footprint, given)) is None:
        return None, None
    function, args = call.function, call.args
    is_method = type(function) in NATIVE_FUNCTIONS or "." in getattr(function, "__qualname__", "")
    is_output = unseen.is_output(function) or (is_method and args and unseen.is_output(args[0]))
    if is_output and not unseen.gives_an_answer(function):
        footprint.has_effects = True
        call.unwrap_numbers(current)
        return None, None
    if (after := known_calls.observe(footprint, call)) is not False:
        return after, None
    package = unseen.home_of(function)
    if package == "agog" or issubclass(type(function), Callee):
        _to_agog(footprint, call)
        return None, Reader.AGOG
    if package in unseen.THREAD_PACKAGES:
        footprint.has_effects = True
        threads.observe(footprint, given, call)
        return None, None
    unseen.check_call(footprint, function, args)
    is_cached = lookup(type(function), "cache_info") is not MISSING
    footprint.has_effects |= is_cached
    is_native = package in NATIVE_PACKAGES and type(function) is not types.FunctionType and not is_cached
    if is_native and not any(map(known_calls.may_do_anything, (function, *args))):
        return None, _to_a_builtin(footprint, call, package)
    if not is_native and package not in COPYING_PACKAGES:
        call.unwrap_numbers(pinned)
    escape(footprint, [function, *args], Reader.LIBRARY)
    if is_cached:
        return _cached(footprint, call), Reader.LIBRARY
    may_draw = not is_native and package not in ("numpy", *COPYING_PACKAGES)
    return unseen.watch_generators(footprint, function) if may_draw else None, Reader.LIBRARY


def _to_agog(footprint: Footprint, call: Call) -> None:
    function, args = call.function, call.args
    if function is host_calls.callback:
        args = args[1:]  # Its function runs on each call, and not now.
    elif function is host_calls.print:  # Nor is its file written now.
        args = [x for x in args if not hasattr(type(x), "write")]
    footprint.sees_hidden_variables |= any(
        issubclass(type(x), Tape) and id(x) in footprint.known for x in args[:1]
    )
    escape(footprint, [function, *(as_numpy(footprint, x, call.replace) for x in args)], Reader.AGOG)


def _to_a_builtin(footprint: Footprint, call: Call, package: str) -> Reader:
    reader = Reader.ITEMS if is_among(call.function, _SHALLOW) else Reader.BUILTIN
    if package == "itertools" or is_among(call.function, (*_SHALLOW, *_LOOPING)):
        for x in call.args:
            unseen.check_loop(footprint, x)
    escape(footprint, [call.function, *call.args], reader)
    return reader


def as_numpy(footprint: Footprint, x: Any, replace: Callable[[Any, Any], bool]) -> Any:
    """Hand agog a NumPy view of another library's array, so that it is an input as NumPy's are."""
    source = footprint.known.get(id(x))
    if source is None or kind_of(x) is not Kind.FOREIGN or lookup(type(x), "__dlpack__") is MISSING:
        return x
    view = footprint.read(source, Accessor.CALL, np.asarray).value
    return view if view is not MISSING and replace(x, view) else x


def _cached(footprint: Footprint, call: Call) -> After:
    """A function with an `lru_cache` runs eagerly, or the cache would keep a traced tensor."""
    found, source = None, footprint.known.get(id(call.function))
    if source is not None and not call.has_keywords and all(map(is_plain, call.args)):  # It may be cleared.
        found = known_calls.again(footprint, source, "__call__", call.args)

    def eagerly(*args: Any, **kwargs: Any) -> Any:
        with context.scope({"trace": None, "tapes": ()}):
            return call.function(*args, **kwargs)

    def after(result: Any) -> Any:
        if found is not None:
            return found(result)
        if not is_plain(result):
            footprint.root(result, f"{call.function.__name__}(...)")
            footprint.pin(result)
        return result

    call.replace(call.function, eagerly)
    return after
