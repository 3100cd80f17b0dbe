"""What the body reads from, and writes to, the NumPy arrays that are outside it.

An array that goes straight to an op is an input of the graph, and so is a slice or a reshape of one. What
NumPy computes from an array is a constant of the trace, which is then guarded on every element. If those
change, or a traced value is written there, the array gets a stand-in instead (`frontend/ndarrays/shadows/`).
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from agog.frontend.dispatch.host_numbers import current, moving_parts, pinned, with_numbers
from agog.frontend.staging.captures.footprint import After, Footprint, path_of
from agog.frontend.staging.captures.kinds import MISSING, NATIVE_FUNCTIONS, is_plain, lookup
from agog.frontend.staging.captures.records import ArrayWrite, Source
from agog.frontend.staging.observing.containers import load_moving
from agog.runtime.locations import on_behalf_of, user_location
from agog.runtime.native.structs import Accessor

_METADATA = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"}
_VIEWS = {"T", "mT", "real", "imag"}
VIEW_METHODS = {"reshape", "ravel", "transpose", "squeeze", "swapaxes", "view", "astype"}


def elements(x: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return x.shape, x.dtype, _distinct(x).tobytes()


def has_elements(old: tuple[Any, ...], x: np.ndarray[Any, Any]) -> bool:
    return elements(x) == old


def _distinct(x: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view with one element along each broadcast axis, which may be very long."""
    return np.asarray(x)[(*[slice(None) if stride else slice(1) for stride in x.strides], ...)]


def _original(footprint: Footprint, x: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if (edits := footprint.edits_of(x)).original is None:
        edits.original = _distinct(x).copy()
    original: np.ndarray[Any, Any] = edits.original
    return original


def read_all(footprint: Footprint, source: Source, may_change: bool = False) -> None:
    """Guard on every element of an array. `may_change` says that NumPy could write to it."""
    x = source.value
    follows_writes(footprint, x)
    _guard_elements(footprint, source)
    if x.dtype.hasobject:
        footprint.refuse(f"computes with {source.path}, an array of Python objects", "Use a list")
    if may_change and not (edits := footprint.edits_of(x)).may_change_unseen:
        edits.may_change_unseen = True
        footprint.at_end.append(functools.partial(_store_all, footprint, source))


def _guard_elements(footprint: Footprint, source: Source) -> None:
    x, original = source.value, _original(footprint, source.value)
    if not (edits := footprint.edits_of(x)).is_guarded:
        edits.is_guarded = True
        footprint.pin(x)  # The graph may have captured a view that NumPy made of it.
        footprint.satisfies(source, functools.partial(has_elements, (x.shape, x.dtype, original.tobytes())))
        if issubclass(type(lookup(type(x), "mask")), property):
            mask = footprint.read(source, Accessor.ATTRIBUTE, "_mask")
            if type(mask.value) is np.ndarray:
                _guard_elements(footprint, mask)


def read_buffer(footprint: Footprint, x: memoryview) -> None:
    """Guard on the bytes of a `memoryview` from outside. It counts as a plain value, but they may change."""
    sources = [each for each in footprint.sources if each.value is x]
    if sources and not (edits := footprint.edits_of(x)).is_guarded and type(x.obj) is not bytes:
        edits.is_guarded = True
        for source in sources:
            footprint.satisfies(source, functools.partial(_has_bytes, x.tobytes()))


def _has_bytes(old: bytes, x: memoryview) -> bool:
    return x.tobytes() == old


def _store_all(footprint: Footprint, source: Source) -> None:
    """Add a store of the final elements, which must then be those of every call."""
    x, original = source.value, _original(footprint, source.value)
    writes = [write for write in footprint.array_writes if np.shares_memory(x, write.region)]
    for write in writes:
        with_numbers((write.key, write.value), pinned)
    if _distinct(x).tobytes() != original.tobytes():
        undo = functools.partial(operator.setitem, x, ..., original)
        footprint.store(operator.setitem, x, (..., x.copy()), undo, source.path)


def follows_writes(footprint: Footprint, x: np.ndarray[Any, Any]) -> bool:
    """Whether the body has written elements that it now reads. If so, the trace is guarded on all of them."""
    if (source := footprint.known.get(id(x))) is not None:
        footprint.note_late_read(source)
    if not any(np.shares_memory(x, write.region) for write in footprint.array_writes):
        changed = (each.holder for each in footprint.edits.values() if each.may_change_unseen)
        return any(
            type(each) is np.ndarray and each is not x and np.may_share_memory(x, each) for each in changed
        )
    for write in footprint.array_writes:
        _guard_elements(footprint, write.source)
        with_numbers((write.key, write.value), pinned)
    return True


def _region(x: np.ndarray[Any, Any], key: Any) -> np.ndarray[Any, Any]:
    """A view of the elements at an index, or of all of them if they depend on the call."""
    parts = key if type(key) is tuple else (key,)
    if moving_parts(key) or not all(type(part) in (int, slice) or part is None for part in parts):
        return x
    try:
        region: np.ndarray[Any, Any] = np.asarray(x)[(*parts, ...)]
    except (IndexError, TypeError):
        return x
    return region


def load_attribute(footprint: Footprint, source: Source, name: str) -> After:
    x = source.value
    if name in _METADATA or (name in _VIEWS and not follows_writes(footprint, x)):
        return footprint.expect(source, Accessor.ATTRIBUTE, name)
    if type(lookup(type(x), name)) not in NATIVE_FUNCTIONS:  # A method is judged when it is called.
        read_all(footprint, source, may_change=True)
    return None


def load(footprint: Footprint, source: Source, key: Any) -> After:
    x = source.value
    if not is_plain(key) or follows_writes(footprint, _region(x, key)):
        with_numbers(key, pinned)
        read_all(footprint, source, may_change=True)
        return None
    if moving_parts(key):
        return load_moving(footprint, source, key)
    return footprint.expect(source, Accessor.ITEM, key)


def call_view_method(footprint: Footprint, source: Source, name: str, args: list[Any]) -> After:
    """A call such as `a.reshape(-1, 1)`, which a guard can make again."""
    if follows_writes(footprint, source.value):
        read_all(footprint, source, may_change=True)
        return None
    call = operator.methodcaller(name, *with_numbers(tuple(args), pinned))
    return footprint.expect(source, Accessor.CALL, call, f"{source.path}.{name}(...)")


def store(footprint: Footprint, source: Source, key: Any, value: Any) -> tuple[After, Any]:
    """`x[key] = value`, for a number or an eager tensor. Also returns what to store while tracing."""
    x, now = source.value, with_numbers(key, current)
    _original(footprint, x)
    try:
        old = np.array(x[now])
    except Exception:  # NumPy will raise it again.
        with_numbers(key, pinned)
        footprint.read(source, Accessor.ATTRIBUTE, "shape")
        return None, value

    def after(_: object) -> None:
        footprint.array_writes.append(ArrayWrite(source, _region(x, key), key, value, user_location()))
        undo = functools.partial(operator.setitem, x, now, old)
        footprint.store(operator.setitem, x, (key, value), undo, path_of(source.path, Accessor.ITEM, now))

    return after, current(value)


def keep_arguments_apart(footprint: Footprint) -> None:
    """An argument is read by the plan, which would miss a write that is replayed after it."""
    written = {id(each.target): each for each in footprint.stores if isinstance(each.target, np.ndarray)}
    for store, argument in itertools.product(written.values(), footprint.converted):
        if not _are_apart(argument.value, store.target):
            with on_behalf_of(store.location):
                what = f"changes {store.path}, whose memory is also that of the argument {argument.path}"
                footprint.refuse(what, "Pass a copy")
        names = argument.name, footprint.known[id(store.target)].name
        footprint.program.mentioned.update(names)
        footprint.program.require(f"{{}}({', '.join(names)})", _are_apart)


def _are_apart(argument: Any, array: np.ndarray[Any, Any]) -> bool:
    return not issubclass(type(argument), np.ndarray) or not np.shares_memory(argument, array)


def finish(footprint: Footprint, captured: Iterable[np.ndarray[Any, Any]]) -> None:
    """Guard on the arrays that went to agog's code and did not become inputs each time."""
    counts = footprint.arrays_given.copy()
    counts.subtract(footprint.known[id(x)] for x in captured if id(x) in footprint.known)
    for source in +counts:
        _guard_elements(footprint, source)
    if any(isinstance(each.target, np.ndarray) for each in footprint.stores):
        for source in footprint.sources:  # Other arrays could overlap where these do not.
            if issubclass(type(source.value), np.ndarray) and source.moving_key is MISSING:
                footprint.pin(source.value)
