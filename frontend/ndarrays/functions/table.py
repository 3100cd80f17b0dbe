"""The table itself, and what its entries share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from agog.frontend.control.checks import raise_if
from agog.frontend.dispatch.library import library
from agog.frontend.ndarrays.cells import refusal
from agog.frontend.ndarrays.operands import as_operand, as_result, common_dtype, to_tensor
from agog.frontend.ndarrays.writing import store
from agog.runtime.context import context

F = TypeVar("F", bound=Callable[..., Any])
# Gives the dtype to which some operands are cast, or None for their own.
Rule = Callable[[Sequence[Any]], Any]

TABLE: dict[Any, Callable[..., Any]] = {}


def numpy_function(name: str) -> Any:
    """By a name such as "linalg.solve". None if this version of NumPy lacks it."""
    found: Any = np
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


@functools.cache
def agog_function(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), library.namespace_for(None))


def implements(*names: str) -> Callable[[F], F]:
    def register(entry: F) -> F:
        TABLE.update({function: entry for function in map(numpy_function, names) if function is not None})
        return entry

    return register


def require_defaults(name: str, **options: bool) -> None:
    """Refuse a call with an option that is not supported, as in `require_defaults("put", mode=is_raise)`."""
    for option in (option for option, is_supported in options.items() if not is_supported):
        raise refusal(f"np.{name} of a traced or watched array does not take this `{option}`", "Leave it out")


def as_tensor(x: Any, dtype: Any = None) -> Any:
    """An argument as a tensor, which is of this dtype if one is given."""
    return to_tensor(as_operand(x), dtype)


def give(result: Any, out: Any, name: str, operands: Sequence[Any] = (), **options: bool) -> Any:
    """An op's result as NumPy would give it, or written to `out`."""
    return as_result(result, operands, **options) if out is None else store(out, result, name)


def raise_where(flag: Any, cls: type[Exception], message: str) -> None:
    """Raise now, or in a trace when the function runs, if this tensor of one bool is true."""
    if context.trace is not None:
        raise_if(flag, cls, message, "NumPy")
    elif flag:
        raise cls(message)


def unchanged(operands: Sequence[Any]) -> None:
    return None


def inexact(operands: Sequence[Any]) -> np.dtype[Any]:
    """Integers and bools become float64."""
    dtype = common_dtype(operands)
    return dtype if dtype.kind in "fc" else np.dtype(float)


def double(operands: Sequence[Any]) -> np.dtype[Any]:
    return np.result_type(common_dtype(operands), np.float64)
