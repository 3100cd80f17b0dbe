"""Deep-copies a module together with the functions that hold its parts.

`copy.deepcopy` returns a function as it is. So after `self.step = lambda x: self.layer(x)`, the copy of a
module would go on computing with the original's layer.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterable
from types import CellType, FunctionType, MethodType
from typing import Any

from agog.frontend.control.transformed import Transformed
from agog.frontend.dispatch.statics import METHODS
from agog.frontend.models.module import Module, parts_of
from agog.runtime.callee import Callee


def deep_copy(module: Module, members: set[int], memo: dict[int, Any]) -> Any:
    """`members` has the ids of the module and of the modules and Variables in it.

    A function is copied if its closure or its defaults lead to one of those. It shares the rest.
    """

    def leads_in(x: Any) -> bool:
        return not members.isdisjoint(_reached(x, members))

    def own(x: Any) -> Any:
        return _copied(x, memo, members) if leads_in(x) else x

    functions = [x for x in _reached(module, members).values() if type(x) is FunctionType]
    functions = [x for x in functions if id(x) not in memo and leads_in(x)]
    cells = {id(x): x for f in functions for x in f.__closure__ or () if id(x) not in memo and leads_in(x)}
    # The new functions and cells start empty, since what they hold may lead back to them.
    memo.update({key: CellType() for key in cells})
    for f in functions:
        closure = tuple([memo.get(id(cell), cell) for cell in f.__closure__ or ()])
        memo[id(f)] = FunctionType(f.__code__, f.__globals__, closure=closure)
        functools.update_wrapper(memo[id(f)], f, updated=())
    twin = _rebuilt(module, memo, members)
    for key, cell in cells.items():
        memo[key].cell_contents = own(cell.cell_contents)
    for f in functions:
        new = memo[id(f)]
        new.__defaults__ = tuple(map(own, f.__defaults__ or ()))
        new.__kwdefaults__ = {name: own(x) for name, x in (f.__kwdefaults__ or {}).items()}
        new.__dict__ = {name: own(x) for name, x in vars(f).items()}
    return twin


def _copied(x: Any, memo: dict[int, Any], members: set[int]) -> Any:
    """`copy.deepcopy`, but with the new functions in `memo`. From Python 3.14 on it ignores those."""
    if id(x) in memo:
        return memo[id(x)]
    if (
        hasattr(type(x), "__deepcopy__")
        or isinstance(x, FunctionType | MethodType)
        or not any(type(each) is FunctionType and key in memo for key, each in _reached(x, members).items())
    ):
        return copy.deepcopy(x, memo)
    memo.setdefault(id(memo), []).append(x)  # It may be a temporary, whose id must not be reused.
    if type(x) is tuple:
        return tuple([_copied(item, memo, members) for item in x])
    return _rebuilt(x, memo, members)


def _rebuilt(x: Any, memo: dict[int, Any], members: set[int]) -> Any:
    """Copy an object by its pickling protocol, as `copy.deepcopy` does by default."""
    if isinstance(recipe := x.__reduce_ex__(4), str):
        return x
    return copy._reconstruct(x, memo, *recipe, deepcopy=functools.partial(_copied, members=members))  # type: ignore[attr-defined]


def _reached(start: Any, members: set[int]) -> dict[int, Any]:
    """All that can be reached from `start`, by id, without entering a module that is no member."""
    found, waiting = dict[int, Any](), [start]
    while waiting:
        x = waiting.pop()
        if id(x) not in found and (id(x) in members or not isinstance(x, Module)):
            found[id(x)] = x
            waiting += _held_by(x)
    return found


def _held_by(x: Any) -> Iterable[Any]:
    if isinstance(x, FunctionType):
        return x.__closure__, x.__defaults__, x.__kwdefaults__
    if isinstance(x, CellType):
        with contextlib.suppress(ValueError):  # It is empty.
            return [x.cell_contents]
    if isinstance(x, METHODS):
        return [x.__self__]
    if isinstance(x, functools.partial):
        return x.func, x.args, x.keywords
    if isinstance(x, Callee | Transformed):
        return [getattr(x, "__wrapped__", None)]
    return [part for _, part in parts_of(x) or ()]
