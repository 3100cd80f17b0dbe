"""Calls one of NumPy's functions on arguments of which some may be traced or watched."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import stand_in_for
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.ndarrays.array import NumpyArray
from agog.frontend.ndarrays.cells import refusal
from agog.frontend.ndarrays.functions import TABLE, ufuncs
from agog.frontend.ndarrays.operands import (
    as_result,
    holds_tracked,
    is_tensor,
    is_tracked,
    leaves,
    stand_in_or_self,
    to_tensor,
)
from agog.frontend.tensor import Array, Tensor
from agog.runtime.context import context, settings

# In plain code these give a tensor for a tensor, since NumPy calls its method or attribute of that name. So
# they do for a traced or watched one. Every other function gives NumPy's result.
_CALL_METHODS = {np.amax, np.amin, np.argmax, np.argmin, np.imag, np.max, np.mean, np.min, np.real, np.sum}
_OTHERWISE = "Write it with other functions, or call it outside the function"
_SIGNATURE_ERRORS = "unexpected keyword argument", "positional argument"


def entry_for(function: Any) -> Callable[..., Any] | None:
    """What implements a function, a ufunc or a ufunc's method such as `np.add.outer`, if anything does."""
    ufunc, method = (
        (function, "__call__") if type(function) is np.ufunc else (getattr(function, "__self__", None), "")
    )
    if type(ufunc) is not np.ufunc:
        return TABLE.get(function)
    found = ufuncs.METHODS.get(method or function.__name__)
    return functools.partial(found, ufunc) if found and ufuncs.is_known(ufunc) else None


def name_of(function: Any) -> str:
    if type(ufunc := getattr(function, "__self__", None)) is np.ufunc:
        return f"{name_of(ufunc)}.{function.__name__}"
    module = getattr(function, "__module__", None) or "numpy" * hasattr(np, function.__name__)
    return f"{module.replace('numpy', 'np', 1)}.{function.__name__}".lstrip(".")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function in _CALL_METHODS and args and is_tensor(args[0]) and kwargs.get("out") is None:
        return function._implementation(*args, **kwargs)
    if (entry := entry_for(function)) is None:
        return on_values(name_of(function), function, args, kwargs)
    try:
        return entry(*args, **kwargs)
    except TypeError as error:
        if type(error) is TypeError and any(words in str(error) for words in _SIGNATURE_ERRORS):
            problem = str(error).partition("() ")[2].partition(" (at ")[0]
            raise refusal(f"{name_of(function)} of a traced or watched array {problem}", _OTHERWISE) from None
        raise


def on_values(name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Let NumPy call a function that has no entry, unless that would lose a trace's value or a gradient."""
    error = f"{name} does not take a traced or watched array"
    if context.trace is not None:
        raise refusal(error, _OTHERWISE)
    result = function(*_values(args), **{key: _values(x) for key, x in kwargs.items()})
    given = map(stand_in_or_self, leaves([args, [*kwargs.values()]]))
    is_watched = any(x.is_watched() if is_stand_in(x) else is_tracked(x) for x in given)
    if is_watched and (result is None or not all(map(_has_no_gradient, tree.leaves(result)))):
        raise refusal(
            f"{error}, so it would cut the gradient",
            "Write it with other functions, or pass ag.stop_gradient(x)",
        )
    return result


def _has_no_gradient(x: Any) -> bool:
    return isinstance(x, int | str) or (isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biu")


def _values(x: Any) -> Any:
    """An eager argument, with NumPy's own arrays in place of stand-ins and tensors."""
    if type(x) in (list, tuple):
        return type(x)(map(_values, x))
    if issubclass(type(x), Array):
        return x.numpy()
    return x if (stand_in := stand_in_for(x)) is None else stand_in.values()  # type: ignore[attr-defined]


def array_function(x: Any, function: Any, classes: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """NumPy's protocol, for stand-ins, and for tensors while a tape records or a trace is open."""
    if not all(issubclass(cls, NumpyArray | Array | Padded | np.ndarray) for cls in classes):
        return NotImplemented
    if holds_tracked([args, list(kwargs.values())]):
        return call(function, *args, **kwargs)
    return function._implementation(*args, **kwargs)


def array_ufunc(x: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if holds_tracked([inputs, list(kwargs.values())]):
        return call(function, *inputs, **kwargs)
    return function(*map(_as_array, inputs), **{key: _as_array(x) for key, x in kwargs.items()})


def _as_array(x: Any) -> Any:
    return (
        tuple(map(_as_array, x)) if type(x) is tuple else np.asarray(x) if issubclass(type(x), Array) else x
    )


def on_a_float(ufunc: Any, *operands: Any) -> Any:
    """Apply a ufunc to NumPy's data and a tensor that a transform may have made from a Python float.

    Plain code would have had the float, so the result is NumPy's. Returns None for any other operands.
    """
    at = int(isinstance(operands[0], np.ndarray | np.generic))
    x, data = operands[at], operands[1 - at]
    is_float = type(x) is Tensor and not x.ndim and x.dtype is settings.default_float and is_tensor(x)
    if not (type(ufunc) is np.ufunc and is_float and is_tracked(x)) or (
        context.trace and context.trace.is_library
    ):
        return None
    number = as_result(to_tensor(x, x.dtype.dtype if data.dtype.kind in "fc" else float))
    return call(ufunc, *((data, number) if at else (number, data)))
