"""Finds what Python code that is not running now could read: a gradient rule, or a host callback.

Nothing can be observed until such code runs, so this guesses from the names in it, and errs towards too much.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from agog.frontend.control.transformed import Transformed
from agog.frontend.staging.captures.kinds import Kind, entries_of, kind_of, namespace, slots_of
from agog.frontend.staging.captures.libraries import Watched, is_library, is_library_class, is_users
from agog.runtime.callee import Callee

MAX_VALUES = 100_000


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """Every name and string in the code, and in the code that is nested in it."""
    nested = (_names_in(x) for x in code.co_consts if type(x) is CodeType)
    return frozenset(code.co_names).union([x for x in code.co_consts if type(x) is str], *nested)


class Reach:
    """The `values` that some functions could read, by their ids, and the `names` that their code mentions."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self.values: dict[int, Any] = {}
        self.names = {"__call__", "__getitem__", "__getattr__", "__iter__"}
        self._unmentioned: list[dict[str, Any]] = []  # attributes, which are followed once code names them
        waiting = list(functions)
        while waiting and len(self.values) < MAX_VALUES:
            if id(x := waiting.pop()) not in self.values:
                self.values[id(x)] = x
                waiting += self._inside(x)
            if not waiting:
                waiting = [each.pop(name) for each in self._unmentioned for name in self.names & each.keys()]

    def _inside(self, x: Any) -> Iterator[Any]:
        cls, kind = type(x), kind_of(x)
        if cls is FunctionType:
            yield from x.__closure__ or ()
            yield from (held for cell in x.__closure__ or () for held in gc.get_referents(cell))
            if is_users(x):
                self.names |= (names := _names_in(x.__code__))
                yield from (x.__globals__[name] for name in names & x.__globals__.keys())
                self.values[id(x.__globals__)] = x.__globals__
                yield from (x.__defaults__, x.__kwdefaults__)
        elif kind is Kind.CONTAINER:
            yield from entries_of(x)
        elif kind is Kind.METHOD:
            yield from (getattr(x, "__func__", None), x.__self__)
        elif issubclass(cls, Callee | Transformed):
            yield vars(x).get("__wrapped__")
        elif issubclass(
            cls, functools.partial | property | staticmethod | classmethod | functools.cached_property
        ):
            yield from gc.get_referents(x)
        elif issubclass(cls, type | ModuleType):
            if not (is_library(x.__name__) if issubclass(cls, ModuleType) else is_library_class(x)):
                self._unmentioned.append(dict(vars(x)))
        elif kind is Kind.OBJECT or issubclass(cls, Watched):
            self._unmentioned.append({**namespace(x), **{name: getattr(x, name) for name in slots_of(x)}})
            yield from cls.__mro__
            if issubclass(cls, Watched):
                yield from (getattr(x, name) for name in x._watched())
