"""Tells capture analysis which functions a trace passed to `ag.debug.callback`.

Those run on each call, and not while tracing, so the trace needs no guards on what they read.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Iterable
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, MethodWrapperType
from typing import Any, TypeAlias

# A function, and the call site that passed it.
HostCallback: TypeAlias = tuple[Callable[..., object], Hashable]


class HostCallbacks:
    """The host callbacks of a trace.

    `counts` has, for the code of each, the number of places that passed it as a callback. If more places than
    that use the function, it may also be called in the trace.
    """

    def __init__(self, host_callbacks: Iterable[HostCallback] = ()) -> None:
        self._methods: set[tuple[int, str]] = set()
        places: set[tuple[CodeType, Hashable]] = set()
        for function, place in host_callbacks:
            while type(function) is functools.partial:
                function = function.func
            if isinstance(function, MethodType | BuiltinMethodType | MethodWrapperType):
                self._methods.add((id(function.__self__), getattr(function, "__name__", "")))
            if (code := _code_of(function) or _code_of(type(function).__call__)) is not None:
                places.add((code, place))
        self._spare = collections.Counter(code for code, _ in places)
        self.counts = frozenset(self._spare.items())

    def accounts_for(self, function: Any, uses: int) -> bool:
        """Whether these uses of a function, and all that were counted before, may be as a callback."""
        code = _code_of(function)
        if code is None or code not in self._spare:
            return False
        self._spare[code] -= uses
        return self._spare[code] >= 0

    def has_method(self, owner: object, name: str) -> bool:
        return (id(owner), name) in self._methods

    def is_bound_to(self, owner: object) -> bool:
        """Whether a method of this very object will be called, as with `seen.append`."""
        return any(id(owner) == bound for bound, _ in self._methods)


def _code_of(function: Any) -> CodeType | None:
    plain = function.__func__ if type(function) is MethodType else function
    return plain.__code__ if type(plain) is FunctionType else None
