"""The shadows under an eager transform. What they hold at its end is written back to the arrays."""

from __future__ import annotations

import builtins
import collections
import copy
import functools
import gc
import operator
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CellType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from agog.frontend.conversion import copy_of
from agog.frontend.dispatch.stand_ins import form_of
from agog.frontend.ndarrays.array import NumpyArray
from agog.frontend.ndarrays.cells import refusal, unseen_read
from agog.frontend.ndarrays.shadows.memory import root_of, view_in, whole_of
from agog.frontend.staging.captures.libraries import is_library
from agog.frontend.staging.observing.escapes import arrays_in
from agog.frontend.staging.observing.known_calls import is_among
from agog.frontend.staging.observing.unseen import home_of
from agog.runtime.callee import Callee
from agog.runtime.python.calls import Call, running_instruction
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import variable_count

_ITERATORS = type(iter(np.zeros(1))), reversed, enumerate, zip
# What moves values about or shows them, and computes nothing from an array's elements.
_PASSING = {"agog", "collections", "_collections", "contextlib", "dataclasses", "logging", "types", "typing"}
_PASSING_BUILTINS = """
    callable dict enumerate getattr hasattr id isinstance iter len list print reversed setattr super tuple
    type vars zip
"""
_PASSING_FUNCTIONS = (*map(vars(builtins).get, _PASSING_BUILTINS.split()), copy.copy, functools.partial)


def _only_passes_on(function: Any) -> bool:
    if type(function) is functools.partial:
        return _only_passes_on(function.func)
    function = function.__func__ if type(function) is MethodType else function
    if type(function) in (MethodDescriptorType, BuiltinFunctionType):
        owner = getattr(function, "__objclass__", None) or type(function.__self__)
        if owner in (list, dict, tuple, collections.deque):
            return True
    package = home_of(function)
    is_own = package in _PASSING or issubclass(type(function), Callee) or not is_library(package)
    return is_own or is_among(function, _PASSING_FUNCTIONS)


def _iterated(values: Iterable[Any], seen: dict[int, Any]) -> Iterator[Any]:
    """The arrays that the iterators among these have yet to read. It skips those `seen`, by their ids."""
    waiting = [x for x in values if issubclass(type(x), Iterator | CellType)]
    while waiting:
        if id(x := waiting.pop()) in seen:
            continue
        seen[id(x)], parts = x, gc.get_referents(x)
        if type(x) in _ITERATORS[:2] and operator.length_hint(x):
            yield from (each for each in parts if type(each) is np.ndarray and each.ndim == 1)
        waiting += (each for each in parts if issubclass(type(each), Iterator | tuple))


class EagerShadows:
    def __init__(self) -> None:
        self._wholes: dict[int, tuple[Any, NumpyArray]] = {}  # by the id of the root
        self._known: dict[int, tuple[Any, NumpyArray]] = {}  # by the id of the array

    def current(self, x: Any) -> Any:
        """What holds the elements of `x` now: its shadow, or else itself."""
        if not self._wholes or not issubclass(type(x), np.ndarray):
            return x
        if id(x) not in self._known:
            if (found := self._wholes.get(id(root_of(x)))) is None:
                return x
            self._known[id(x)] = x, view_in(found[1], found[0], x)
        return self._known[id(x)][1]

    def of(self, x: Any) -> NumpyArray:
        if id(root_of(x)) not in self._wholes:
            whole = whole_of(x)
            pair = whole, NumpyArray.around(copy_of(whole), form_of(whole))
            self._wholes[id(root_of(x))] = self._known[id(whole)] = pair
            self._redirect_loops(root_of(x))
        found: NumpyArray = self.current(x)
        return found

    def _redirect_loops(self, root: Any) -> None:
        """A `for` over a vector has an iterator on its frame's stack, which would go on reading the array.

        Any other iterator over it cannot be replaced, and is refused.
        """
        seen: dict[int, Any] = {}
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if not is_library(frame.f_globals.get("__name__")) and (now := running_instruction(frame)):
                below = Frame(frame, height := now.height - now.operands * (now.kind != "load_global"))
                for at in range(variable_count(frame.f_code) - height, 0):
                    if (new := self._redirected(old := below[at])) is not old:
                        below[at], seen[id(old)] = new, old
                if any(root_of(x) is root for x in _iterated(below.top(height), seen)):
                    raise refusal(
                        "this writes a watched value to an array that an earlier iterator has yet to read",
                        "Make the iterator after the write, or stage the function",
                    )

    def _redirected(self, x: Any) -> Any:
        if type(x) not in _ITERATORS:
            return x
        make, parts, *state = x.__reduce__()
        new = [self._redirected(self.current(each)) for each in parts]
        if all(map(operator.is_, new, parts)):
            return x
        if make is iter:  # A stand-in's own iterator has no state to set.
            return map(new[0].__getitem__, range(state[0], len(new[0])))
        made = make(*new)
        for each in state:
            made.__setstate__(each)
        return made

    def require_unseen_by(self, call: Call) -> None:
        """Refuse a call of a library that could read an array whose elements are now in a shadow."""
        if not self._wholes or _only_passes_on(call.function):
            return
        is_builtin = home_of(call.function) in ("builtins", "itertools", "_functools", "_operator")
        found = arrays_in([call.function, *call.args, *call.keywords.values()], opens_objects=not is_builtin)
        if any(self.current(x) is not x for x in found):
            raise unseen_read()

    def write_back(self) -> None:
        for array, shadow in self._wholes.values():
            if array.flags.writeable:
                np.copyto(array, shadow.values())
