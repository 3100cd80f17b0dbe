"""Makes an exception that is raised under a run-time test happen when the function runs, if that test holds.

One with a class and a message becomes a check in the graph. Any other is raised by a host call.
"""

from __future__ import annotations

import dis
import functools
import gc
import traceback
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from agog.frontend import tree
from agog.frontend.control.checks import raise_if
from agog.frontend.debugging.host_calls import call_later
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.kinds import lookup
from agog.frontend.staging.captures.libraries import is_library, is_users
from agog.frontend.staging.converting.instructions import is_run_time
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.tensor import Tensor
from agog.ir.graph import Location
from agog.runtime.context import context
from agog.runtime.locations import on_behalf_of, raise_at, user_location

# What plain Python raises for values. Any other error that the user did not raise may be one of tracing.
_OF_VALUES = ArithmeticError, LookupError, ValueError, NameError
# These keep more than their arguments.
_WITH_FIELDS = OSError, UnicodeError, SyntaxError, StopIteration, SystemExit, ImportError, BaseExceptionGroup


def require_deferrable(error: BaseException, what: str) -> None:
    """Raise, unless plain Python would raise this error too on the path where it was met."""
    if isinstance(error, TraceError | KeyboardInterrupt | GeneratorExit):
        raise error
    frame, offset = _last_frame(error)
    is_own = dis.opname[frame.f_code.co_code[offset]] in ("RAISE_VARARGS", "RERAISE")
    if (is_own and not is_library(frame.f_globals.get("__name__"))) or isinstance(error, _OF_VALUES):
        return
    if not isinstance(error, Exception):
        raise error
    raise TraceError(
        f"every path through {what} is traced, and one fails at {_location_of(error)}, with "
        f"{type(error).__name__}: {error}"
    ) from error


def _last_frame(error: BaseException) -> tuple[Any, int]:
    last: Any = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    return last.tb_frame, last.tb_lasti


def _location_of(error: BaseException) -> Location:
    steps = traceback.walk_tb(error.__traceback__)
    users = [(x.f_code.co_filename, line) for x, line in steps if not is_library(x.f_globals.get("__name__"))]
    return Location(*users[-1]) if users else user_location()


def is_simple(error: BaseException) -> bool:
    """Whether its class and one message are all that there is to it."""
    has_message = not error.args or (len(error.args) == 1 and type(error.args[0]) is str and error.args[0])
    is_shared = id(type(error)) not in footprints()[0].fresh and not is_users(lookup(type(error), "__new__"))
    has_more = vars(error) or error.__cause__ or isinstance(error, _WITH_FIELDS)
    return (
        bool(has_message)
        and is_shared
        and not has_more
        and id(error) not in context.trace.converter.late_errors
    )


def raise_later(error: BaseException, flag: Tensor | bool = True) -> None:
    """Add the raising of an error to the trace. Only a simple one may have a `flag`."""
    location = _location_of(error)
    with on_behalf_of(location):
        if is_simple(error):
            raise_if(flag, type(error), "".join(error.args))
            return
        _, make = context.trace.converter.late_errors.get(id(error), (None, None))
        parts = error.args, dict(vars(error)), _fields(error)
        function, values = make or (functools.partial(_like, type(error), error.__cause__), parts)
        call_later("raise", lambda *given: raise_at(function(*given), location), values, {})
        raise_if(True, type(error), "")  # It tells the passes, and a handler around it, what this path does.


def _fields(error: BaseException) -> Any:
    """The arguments with which a builtin exception sets its fields."""
    return error.__reduce__()[1] if isinstance(error, _WITH_FIELDS) else None


def _like(cls: Any, cause: Any, args: Any, attributes: dict[str, Any], fields: Any) -> BaseException:
    error: BaseException = cls.__new__(cls, *args) if fields is None else cls(*fields)
    error.args = args
    vars(error).update(attributes)
    if cause is not None:
        error.__cause__ = cause
    return error


def exception(cls: Any, make: FunctionType) -> Any:
    """`make()`, for `raise cls(...)`. If its message needs a traced value, it is called again at run time."""
    trace, values = context.trace, [gc.get_referents(cell) for cell in make.__closure__ or ()]
    is_class = isinstance(cls, type) and issubclass(cls, BaseException)
    if not is_class or not any(map(is_run_time, tree.leaves(values))):
        return make()
    before = trace.swallowed
    try:
        error = make()
        if trace.swallowed is before and "<traced>" not in repr(error.args):
            return error
    except TraceError:
        error = cls.__new__(cls)
    trace.swallowed = before
    again: Callable[..., Any] = functools.partial(_call_with_cells, make.__code__, make.__globals__)
    trace.converter.late_errors[id(error)] = error, (again, tuple(values))
    return error


def _call_with_cells(code: Any, space: dict[str, Any], *values: list[Any]) -> Any:
    return FunctionType(code, space, None, None, tuple([CellType(*held) for held in values]))()
