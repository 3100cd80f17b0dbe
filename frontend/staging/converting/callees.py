"""Finds what to call in place of a function, a method or another callable of the user's."""

from __future__ import annotations

import dis
import functools
import importlib
import inspect
from types import CodeType, FunctionType, MethodType
from typing import Any

from agog.frontend.staging.captures.kinds import lookup
from agog.frontend.staging.captures.libraries import is_users
from agog.frontend.staging.observing.attributes import ORIGINAL
from agog.runtime.bounded import Bounded
from agog.runtime.python.stepping import at_full_speed

STATEMENTS_MODULE = f"{__package__}.statements"

_TESTS = {
    number
    for name, number in dis.opmap.items()
    if "JUMP" in name or name in ("FOR_ITER", "UNARY_NOT", "CONTAINS_OP")
}
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# By the id of a function's code, which is kept too: its converted code, or else why there is none.
_codes: Bounded[int, tuple[CodeType, CodeType | str]] = Bounded(4096)


def converted(function: Any, reasons: dict[CodeType, str]) -> Any:
    """The converted form of a callable, or else the callable itself. `reasons` gets why code was left."""
    cls = type(function)
    if cls is FunctionType:
        return _function(function, reasons) if is_users(function) else function
    if cls is MethodType:
        inner = converted(function.__func__, reasons)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if cls is functools.partial:
        inner = converted(function.func, reasons)
        return function if inner is function.func else cls(inner, *function.args, **function.keywords)
    if cls is type:
        start = lookup(function, "__init__")
        inner = converted(start, reasons) if is_users(start) else start
        return function if inner is start else functools.partial(_construct, function, inner)
    method = lookup(cls, "__call__")
    if is_users(method) and (inner := _function(method, reasons)) is not method:
        return MethodType(inner, function)
    return function


def _construct(cls: Any, start: Any, /, *args: Any, **kwargs: Any) -> Any:
    x = cls.__new__(cls, *args, **kwargs)
    if isinstance(x, cls):
        (start if type(x) is cls else type(x).__init__)(x, *args, **kwargs)
    return x


def _function(function: FunctionType, reasons: dict[CodeType, str]) -> FunctionType:
    code = function.__code__
    if ORIGINAL in vars(function) or code.co_name in _COMPREHENSIONS:
        return function
    if (known := _codes.get(id(code))) is None:
        known = _codes[id(code)] = code, at_full_speed(_code, code, function.__globals__)
    if isinstance(new := known[1], str):
        reasons[code] = new
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple([cells[name] for name in new.co_freevars])
    twin = FunctionType(new, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__, vars(twin)[ORIGINAL] = function.__kwdefaults__, function
    return twin


def has_tests(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, CodeType) and x.co_name in _COMPREHENSIONS)
    return not _TESTS.isdisjoint(code.co_code[::2]) or any(map(has_tests, inner))


def _code(code: CodeType, space: dict[str, Any]) -> CodeType | str:
    if not has_tests(code):
        return ""
    if code.co_flags & _ASYNC:
        return "it is async"
    from agog.frontend.staging.converting.syntax.nodes import UnconvertibleError
    from agog.frontend.staging.converting.syntax.rewriting import converted_code

    try:
        new = converted_code(code, space, importlib.import_module(STATEMENTS_MODULE))
    except UnconvertibleError as error:
        return str(error)
    except RecursionError:
        return "it is nested too deeply"
    return "" if new == code else new
