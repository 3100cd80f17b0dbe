"""What the body reads from, and writes to, the lists, dicts, sets and deques that are outside it.

A trace is guarded on as little as it needs. `log.append(x)` and `cache[key] = x` read nothing, and
`cache[key]` reads one item. Any other use reads the whole container as it was before the call.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Iterable
from typing import Any

from agog.frontend.dispatch.host_numbers import current, moving_parts, pinned, with_numbers
from agog.frontend.staging.captures.footprint import After, Footprint, Modelled, path_of
from agog.frontend.staging.captures.guards import is_equal
from agog.frontend.staging.captures.kinds import (
    MAPPINGS,
    MISSING,
    Kind,
    base_of,
    entries_of,
    is_plain,
    kind_of,
)
from agog.frontend.staging.captures.records import Edits, Source
from agog.runtime.native.structs import Accessor

MAX_GUARDED_ITEMS = 64  # More plain items than this are compared by one guard, in Python.
MAX_LENT_ITEMS = 1024  # In a longer container, every number is a constant.

_EXACT = dict, list, tuple


def fixed_key(footprint: Footprint, key: Any) -> Any:
    """A key as a guard can hold it. The trace depends on its value, or on which object it is."""
    with_numbers(key, footprint.pin)
    return with_numbers(key, current)


def edited(footprint: Footprint, x: Any) -> Edits:
    edits = footprint.edits_of(x)
    if edits.original is None:
        edits.original = entries_of(x)
    return edits


def read_all(footprint: Footprint, source: Source, may_change: bool = False) -> None:
    """Guard on every item of a container. `may_change` says that code which is not observed could edit it."""
    x, edits = source.value, edited(footprint, source.value)
    if may_change and not edits.may_change_unseen and base_of(x) not in (tuple, frozenset, MAPPINGS[1]):
        edits.may_change_unseen = True
        footprint.at_end.append(functools.partial(_store_all, footprint, source))
    footprint.note_late_read(source)
    if edits.is_guarded:
        return
    edits.is_guarded, entries = True, edits.original or ()
    for cls, setting in (collections.deque, "maxlen"), (collections.defaultdict, "default_factory"):
        if issubclass(type(x), cls):
            footprint.read(source, Accessor.ATTRIBUTE, setting)
    for key in edits.moving_keys:
        with_numbers(key, pinned)
    can_lend = type(x) in (list, dict) and not (may_change or edits.is_rearranged)
    if can_lend and len(entries) <= MAX_LENT_ITEMS and footprint.has_changing_items(source):
        _lend_numbers(footprint, source, entries)
    elif len(entries) > MAX_GUARDED_ITEMS and all(map(is_plain, entries)):
        footprint.satisfies(source, functools.partial(_has_entries, entries))
    elif type(x) in _EXACT:
        for key, item in _items(footprint, source, entries):
            footprint.read(source, Accessor.ITEM, key, item)
    else:
        _read_items(footprint, footprint.derive(source, entries_of, entries), entries)


def _items(footprint: Footprint, source: Source, entries: tuple[Any, ...]) -> Iterable[tuple[Any, Any]]:
    """The original keys and items of a list, a tuple or a dict. This guards on the keys."""
    if type(source.value) is not dict:
        footprint.read(source, Accessor.LENGTH, None, len(entries))
        return enumerate(entries)
    keys = entries[: len(entries) // 2]
    read_keys(footprint, source, keys)
    return zip(keys, entries[len(keys) :], strict=True)


def _lend_numbers(footprint: Footprint, source: Source, entries: tuple[Any, ...]) -> None:
    """Until the trace ends, a container holds stand-ins for its numbers that change, for any reader."""
    x, edits = source.value, footprint.edits_of(source.value)

    edits.has_loans = True

    def take_back(key: Any, item: Any, shown: Any) -> None:
        if x[key] is shown:
            x[key] = item

    for key, item in _items(footprint, source, entries):
        found: Any = footprint.expect(source, Accessor.ITEM, key)
        if (shown := found(item)) is not item and kind_of(item) is not Kind.METHOD and key not in edits.keys:
            x[key] = shown
            footprint.loans.append(functools.partial(take_back, key, item, shown))


def read_keys(footprint: Footprint, source: Source, keys: tuple[Any, ...]) -> None:
    """Guard on the keys of a dict, and on their order."""
    _read_items(footprint, footprint.derive(source, tuple, keys, f"list({source.path})"), keys)


def _read_items(footprint: Footprint, source: Source, items: tuple[Any, ...]) -> None:
    footprint.read(source, Accessor.LENGTH, None, len(items))
    for at, item in enumerate(items):
        footprint.read(source, Accessor.ITEM, at, item)


def _has_entries(old: tuple[Any, ...], container: Any) -> bool:
    now = entries_of(container)
    return len(now) == len(old) and (all(map(operator.is_, now, old)) or all(map(is_equal, old, now)))


def _store_all(footprint: Footprint, source: Source) -> None:
    """Replace the stores to a container that is guarded in full by one, of its final entries."""
    x, edits = source.value, footprint.edits_of(source.value)
    old, new = edits.original or (), entries_of(x)
    footprint.compared.add(type(x))  # Even if it ends as it began, an alias could have seen it change.
    footprint.stores = [each for each in footprint.stores if each.target is not x or each.function is setattr]
    if edits.has_loans or len(old) != len(new) or not all(map(operator.is_, old, new)):
        footprint.store(refill, x, new, functools.partial(refill, x, *old), source.path)


def refill(container: Any, *entries: Any) -> None:
    """Give a container these entries, in the form of `entries_of`."""
    base = base_of(container)
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(entries, entries[len(entries) // 2 :], strict=False):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, entries)


def _needs_no_guard(footprint: Footprint, source: Source, key: Any = MISSING) -> bool:
    """Whether reading this item, or the length, needs no further guard. It may guard the whole container."""
    footprint.note_late_read(source, Accessor.ITEM, key)
    edits = footprint.edits.get(id(source.value))
    if edits is None:
        return False
    if key is not MISSING and key in edits.keys and not edits.is_rearranged:
        return True
    if edits.is_rearranged or (key is MISSING and edits.keys and isinstance(source.value, dict)):
        read_all(footprint, source)
    return edits.is_guarded


def _is_hashable(key: Any) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True


def length(footprint: Footprint, source: Source) -> After:
    if _needs_no_guard(footprint, source):
        return None
    added = edits.appended if (edits := footprint.edits.get(id(source.value))) else 0
    found: Any = footprint.expect(source, Accessor.LENGTH, None)
    return lambda count: found(count - added) + added if added else found(count)


def test(footprint: Footprint, source: Source) -> None:
    """The body asks whether a container is empty."""
    edits = footprint.edits.get(id(source.value))
    if not _needs_no_guard(footprint, source) and not (edits and edits.appended):
        footprint.read(source, Accessor.CALL, bool, path=f"bool({source.path})")


def contains(footprint: Footprint, source: Source, key: Any) -> bool:
    """Guard on whether a dict or a set has a key. Returns whether it has, by a guard that was needed."""
    if not _is_hashable(key := fixed_key(footprint, key)) or _needs_no_guard(footprint, source, key):
        return False
    return footprint.read(source, Accessor.CONTAINS, key).value is True


def load(footprint: Footprint, source: Source, key: Any) -> After:
    """`x[key]`, for a dict, a list, a tuple or a deque."""
    x = source.value
    if issubclass(type(x), MAPPINGS):
        return _load_value(footprint, source, fixed_key(footprint, key))
    if kind_of(key) is not Kind.PLAIN or type(key) is slice:
        with_numbers(key, pinned)
        read_all(footprint, source)
        return None
    if moving_parts(key) and id(x) not in footprint.edits and type(x) in _EXACT:
        return load_moving(footprint, source, key)
    if not hasattr(index := pinned(key), "__index__"):
        return None
    edits, index = footprint.edits.get(id(x)), operator.index(index)
    if edits is not None and (edits.keys or edits.appended):
        if -edits.appended <= index < 0 and not edits.is_rearranged:
            return None
        if index < 0 and not edits.keys:
            index += edits.appended
        elif index < 0 or index >= len(x) - edits.appended:
            read_all(footprint, source)
            return None
    return (
        None if _needs_no_guard(footprint, source, index) else footprint.expect(source, Accessor.ITEM, index)
    )


def _load_value(footprint: Footprint, source: Source, key: Any) -> After:
    x = source.value
    if not _is_hashable(key):
        return None
    if type(x) is dict:
        return (
            None if _needs_no_guard(footprint, source, key) else footprint.expect(source, Accessor.ITEM, key)
        )
    if contains(footprint, source, key):
        return footprint.expect(source, Accessor.ITEM, key)
    if issubclass(type(x), collections.defaultdict) and not dict.__contains__(x, key):
        footprint.read(source, Accessor.ATTRIBUTE, "default_factory")
        return _storing_result(footprint, source, key)
    return None


def _storing_result(footprint: Footprint, source: Source, key: Any) -> After:
    def after(value: Any) -> Any:
        _stored(footprint, source, key, value, MISSING)
        return value

    edited(footprint, source.value)
    return after


def load_moving(footprint: Footprint, source: Source, key: Any) -> After:
    """`x[key]` where the key changes, as in `schedule[self.t]`. The host looks it up on each call."""
    try:
        kind = kind_of(source.value[with_numbers(key, current)])
    except Exception:
        kind = None
    if kind is Kind.PLAIN:
        footprint.program.mentioned.add(source.name)
        template, operands = index_template(key)
        return lambda value: footprint.program.record(value, f"{source.name}[{template}]", *operands)
    if kind in (Kind.TENSOR, Kind.NUMPY):
        return functools.partial(footprint.read_moving, source, with_numbers(key, current), key)
    return footprint.expect(source, Accessor.ITEM, with_numbers(key, pinned))


def index_template(key: Any) -> tuple[str, list[Any]]:
    """An index as an expression with no spaces, with a `{}` for each of the operands."""
    operands: list[Any] = []

    def text(part: Any) -> str:
        if type(part) is slice:
            return f"slice({text(part.start)},{text(part.stop)},{text(part.step)})"
        if type(part) is tuple:
            return f"({''.join(f'{text(each)},' for each in part)})"
        operands.append(part)
        return "{}"

    return text(key), operands


def store(footprint: Footprint, source: Source, key: Any, value: Any) -> After:
    """`x[key] = value`, or `del x[key]` if the value is MISSING."""
    x, base = source.value, base_of(source.value)
    is_list = base is list and type(current(key)) is int and value is not MISSING
    if not is_list and not issubclass(base, dict):
        with_numbers(key, pinned)
        read_all(footprint, source, may_change=True)
        return None
    edits, now = edited(footprint, x), with_numbers(key, current)
    if moving_parts(key) and not edits.is_guarded and value is not MISSING:
        edits.is_rearranged = True
        edits.moving_keys.append(key)
        with_numbers(key, lambda part: footprint.pin(current(part)))
    else:
        key = fixed_key(footprint, key)
        edits.is_rearranged |= is_list and now < 0
    if not _is_hashable(now) or (is_list and not -len(x) <= now < len(x)):
        read_all(footprint, source)
        return None
    if value is MISSING:
        contains(footprint, source, key)
    old = list.__getitem__(x, now) if is_list else dict.get(x, now, MISSING)
    return lambda _: _stored(footprint, source, key, value, old)


def _stored(footprint: Footprint, source: Source, key: Any, value: Any, old: Any) -> None:
    x, base, now = source.value, base_of(source.value), with_numbers(key, current)
    edits, path = footprint.edits_of(x), path_of(source.path, Accessor.ITEM, now)
    edits.keys.add(now)
    if value is MISSING:  # To put the item back would change the order.
        footprint.store(base.__delitem__, x, (key,), lambda: refill(x, *edits.original), path)
    elif old is MISSING:
        footprint.store(base.__setitem__, x, (key, value), lambda: base.__delitem__(x, now), path)
    else:
        footprint.store(base.__setitem__, x, (key, value), lambda: base.__setitem__(x, now, old), path)


# Methods


def call_method(footprint: Footprint, source: Source, name: str, args: list[Any]) -> Modelled:
    """A call of one of a container's builtin methods, by position. False if it needs the whole container."""
    x, base = source.value, base_of(source.value)
    is_dict = issubclass(base, dict)
    match name, args:
        case "__len__", []:
            return length(footprint, source)
        case "__getitem__", [key] if type(x) is base:
            return load(footprint, source, key)
        case "__setitem__", [key, value]:
            return store(footprint, source, key, value)
        case "__contains__", [key] if is_dict or base is set:
            contains(footprint, source, key)
            return None
        case "get" | "setdefault" | "pop", [key, *_] if is_dict and _is_hashable(current(key)):
            return _look_up(footprint, source, name, fixed_key(footprint, key))
        case "append", [item] if base is list:
            return _appending(footprint, source, [item])
        case "extend" | "__iadd__", [items] if base is list and type(items) in (list, tuple):
            return extend(footprint, source, items)
        case ("append" | "appendleft" | "add" | "discard", [_]) | ("clear", []) if base is not bytearray:
            return _rearranging(footprint, source, getattr(base, name), args)
        case "update", [items] if is_dict and type(items) is dict and footprint.source_of(items) is None:
            return _updating(footprint, source, items)
    return False


def _updating(footprint: Footprint, source: Source, items: dict[Any, Any]) -> After:
    afters = [store(footprint, source, key, value) for key, value in items.items()]

    def after(_: object) -> None:
        for each in filter(None, afters):
            each(None)

    return after


def _look_up(footprint: Footprint, source: Source, name: str, key: Any) -> After:
    old = dict.get(source.value, key, MISSING)
    found = footprint.expect(source, Accessor.ITEM, key) if contains(footprint, source, key) else None
    if name == "setdefault" and old is MISSING:
        return _storing_result(footprint, source, key)
    if name != "pop" or old is MISSING:
        return found
    edited(footprint, source.value)

    def after(value: Any) -> Any:
        _stored(footprint, source, key, MISSING, old)
        return found(value) if found else value

    return after


def extend(footprint: Footprint, source: Source, items: list[Any] | tuple[Any, ...]) -> After:
    if (other := footprint.source_of(items)) is not None:
        read_all(footprint, other)
    return _appending(footprint, source, list(items))


def _appending(footprint: Footprint, source: Source, items: list[Any]) -> After:
    x, edits = source.value, edited(footprint, source.value)

    def after(result: Any) -> Any:
        edits.appended += len(items)
        for item in items:
            undo = functools.partial(_remove_last, x, item)
            footprint.store(list.append, x, (item,), undo, f"{source.path}.append")
        return result

    return after


def _remove_last(x: Any, item: Any) -> None:
    """Undo an append, though another thread may have appended since."""
    base = base_of(x)
    base.__delitem__(x, next(at for at in reversed(range(len(x))) if base.__getitem__(x, at) is item))


def _rearranging(footprint: Footprint, source: Source, method: Any, args: list[Any]) -> After:
    x, edits = source.value, edited(footprint, source.value)
    if base_of(x) is set:
        args = [fixed_key(footprint, each) for each in args]
    if method is collections.deque.append and x.maxlen is None:
        undo = functools.partial(_remove_last, x, *args)
    else:
        undo = functools.partial(refill, x, *entries_of(x))

    def after(result: Any) -> Any:
        edits.is_rearranged = True
        footprint.store(method, x, tuple(args), undo, f"{source.path}.{method.__name__}")
        return result

    return after
