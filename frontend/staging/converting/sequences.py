"""What a `for` can loop over without Python: ranges, the rows of tensors, and `zip` and the like of those."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from agog.backend.forks import cached_property
from agog.frontend.control.bounds import GREATEST
from agog.frontend.control.checks import raise_if
from agog.frontend.control.loop_numbers import is_python_number
from agog.frontend.dispatch.host_numbers import HostNumber, pinned
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import StandIn
from agog.frontend.staging.converting.instructions import is_run_time
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.staging.converting.scalars import as_number, greatest, least
from agog.frontend.staging.observing.observer import call_in_footprints
from agog.frontend.tensor import Array
from agog.runtime.context import context
from agog.runtime.locations import user_location

ENDLESS = GREATEST


class Rows:
    """`length` items, of which `at(k)` computes one. Those numbers may be traced, or change between calls."""

    def __init__(self, length: Any, at: Callable[[Any], Any]) -> None:
        self._length, self.at = length, at

    @property
    def length(self) -> Any:
        """It is negative for some empty ranges."""
        return self._length

    @property
    def is_static(self) -> bool:
        """Whether the trace can know the length."""
        return not is_python_number(self.length)

    def indices(self, start: int) -> tuple[Any, Any, Callable[[Any], Any]]:
        """The bounds of a counted loop over the items from `start` on, and the item at an index."""
        return start, self.length, self.at

    def __iter__(self) -> Iterator[Any]:
        if not self.is_static:
            self._refuse()
        return map(self.at, range(pinned(self.length)))

    def _refuse(self, *_: object) -> NoReturn:
        raise context.trace.converter.refusal(
            f"this range has a length that is known only at run time (at {user_location()}). Loop over it "
            "with a `for` statement, and not in a comprehension or another function"
        )

    __len__ = __getitem__ = __contains__ = __bool__ = _refuse


class Range(Rows):
    def __init__(self, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            range(*[1] * len(bounds))  # raises
        given = list(map(_as_index, bounds))
        self._start, self._stop, self._step = ([0, *given, 1] if len(given) == 1 else [*given, 1])[:3]
        if is_python_number(self._step):
            flag = context.trace.numbers.exact(self._step == 0)
            raise_if(flag, ValueError, "range() arg 3 must not be zero", "range")
        else:
            self._step = range(0, 0, pinned(self._step)).step
        self.at = self._at

    def _at(self, position: Any) -> Any:
        is_unit = type(self._step) is int and abs(self._step) == 1
        if is_unit and self._step < 0:
            return self._start - position
        return self._start + (position if is_unit else position * self._step)

    @cached_property
    def length(self) -> Any:
        if type(self._step) is int and abs(self._step) == 1:
            return self._stop - self._start if self._step > 0 else self._start - self._stop
        return -((self._start - self._stop) // self._step)

    @property
    def is_static(self) -> bool:
        return not any(map(is_python_number, (self._start, self._stop, self._step)))

    def indices(self, start: int) -> tuple[Any, Any, Callable[[Any], Any]]:
        if type(self._step) is not int or self._step != 1:
            return super().indices(start)
        return self._start + start if start else self._start, self._stop, lambda index: index


def _as_index(x: Any) -> Any:
    if not is_run_time(x):
        return x if type(x) is HostNumber and x.__class__ is int else range(x).stop
    if x.shape or x.dtype.kind not in ("bi" if is_python_number(x) else "iu"):
        raise TypeError(f"a bound of range() must be an integer, not {x.dtype} of shape {x.shape}")
    return as_number(x)


def rows_of(x: Any) -> Rows | None:
    if type(x) is range:
        return Range(x.start, x.stop, x.step)
    if issubclass(type(x), Array | Padded | StandIn) and x.ndim:
        return Rows(x.shape[0], x.__getitem__)
    if type(x) is np.ndarray and x.ndim and x.dtype.kind in "biufc" and x.dtype.char not in "gG":
        row = library.ndarrays().routing.rows_of(x)
        return Rows(
            len(x), lambda k: row(k, lambda: call_in_footprints(footprints(), operator.getitem, (x, k), {}))
        )
    return x if issubclass(type(x), Rows) else None


def of_call(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """What stands for a call of `range`, `zip` or the like after `in`. None if it must be made."""
    if function is range and not keywords:
        is_plain = not any(is_run_time(x) or type(x) is HostNumber for x in args)
        return range(*args) if is_plain else Range(*args)
    if function is itertools.count and not keywords and len(args) <= 2 and all(type(x) is int for x in args):
        start, step = args[0] if args else 0, args[1] if len(args) == 2 else 1
        return Rows(ENDLESS, lambda position: start + position * step)
    if function is enumerate and args and (rows := rows_of(args[0])) is not None:
        match [*args[1:], *keywords.values()], list(keywords):
            case ([] | [int()]) as starts, [] | ["start"]:
                return Rows(rows.length, lambda k: (starts[0] + k if starts else k, rows.at(k)))
    if function is reversed and len(args) == 1 and not keywords:
        is_sequence = type(args[0]) is not Rows and (rows := rows_of(args[0])) is not None
        return (
            Rows(rows.length, lambda k: rows.at(rows.length - 1 - k))
            if is_sequence and rows is not None
            else None
        )
    if function is zip and args and keywords.keys() <= {"strict"}:
        return _zipped(list(map(rows_of, args)), keywords.get("strict"))
    if function is np.ndindex and not keywords:
        sizes = args[0] if len(args) == 1 and type(args[0]) is tuple else args
        is_plain = all(isinstance(x, int) and x >= 0 for x in sizes)
        return _product([Range(x) for x in sizes]) if is_plain else None
    if function is np.ndenumerate and len(args) == 1 and not keywords and _has_static_elements(args[0]):
        indices, whole = _product([Range(x) for x in args[0].shape]), rows_of(args[0])
        return Rows(indices.length, lambda k: (index := indices.at(k), _element(whole, index)))
    if function is itertools.product and keywords.keys() <= {"repeat"}:
        repeat = keywords.get("repeat", 1)
        if type(repeat) is int and repeat > 0 and all(type(x) in (range, Range) for x in args):
            return _product(list(map(rows_of, args)) * repeat)
    return None


def _has_static_elements(x: Any) -> bool:
    return (
        isinstance(x, np.ndarray)
        and rows_of(x) is not None
        and all(isinstance(size, int) for size in x.shape)
    )


def _element(rows: Any, index: tuple[Any, ...]) -> Any:
    return rows.at(index[0])[index[1:]] if index[1:] else rows.at(index[0])


def _product(parts: list[Any]) -> Rows:
    lengths = [greatest(x.length, 0) for x in parts]

    def at(position: Any) -> tuple[Any, ...]:
        places = []
        for length in lengths[:0:-1]:
            places.append(position % length)
            position = position // length
        return tuple([x.at(k) for x, k in zip(parts, [position, *places[::-1]], strict=False)])

    return Rows(functools.reduce(operator.mul, lengths, 1), at)


def _zipped(parts: list[Any], is_strict: Any) -> Rows | None:
    if any(x is None for x in parts):
        return None
    if is_strict and not all(x.is_static and x.length == parts[0].length for x in parts):
        return None
    return Rows(functools.reduce(least, [x.length for x in parts]), lambda k: tuple([x.at(k) for x in parts]))
