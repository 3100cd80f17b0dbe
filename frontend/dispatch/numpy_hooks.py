"""`__array_ufunc__` and `__array_function__`, which a tensor has only under a tape or in a trace.

At other times, and for an operator such as `array + tensor`, NumPy must not find them. It then converts the
tensor, or leaves the operator to it, with no call into Python.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import TYPE_CHECKING, Any

import numpy as np

from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.stand_ins import StandIn
from agog.runtime.context import context
from agog.runtime.python.operators import running_operator

if TYPE_CHECKING:
    from agog.runtime.python.frames import Frame
    from agog.runtime.python.instructions import Instruction


def writes_tensors_in_place() -> bool:
    """Whether `array += tensor` changes the array. Usually it only rebinds the name, to a new tensor.

    But `ag.grad(f)(2.0)` passes `f` a tensor in place of a float, and `array += 2.0` does change the array.
    """
    return context.has_floats


def on_a_float(name: str, operands: Sequence[Any]) -> Any:
    """Apply an operator to NumPy's data and a tensor that a transform may have made from a Python float.

    The result is NumPy's data, as it would be for the float. Returns None for any other operands.
    """
    if len(operands) != 2 or sum(isinstance(x, np.ndarray | np.generic) for x in operands) != 1:
        return None
    return library.ndarrays().calling.on_a_float(getattr(np, name, None), *operands)


class NumpyHook:
    """The descriptor for either hook. It raises AttributeError whenever NumPy must not find that."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, x: object, owner: type | None = None) -> Any:
        if context.trace is None and not context.tapes:
            raise AttributeError(self._name)
        if self._name == "__array_function__":
            return _bound(library.ndarrays().calling.array_function, x)
        kind = running_operator(sys._getframe(1))
        if kind is not None and not (kind == "in place" and writes_tensors_in_place()):
            raise AttributeError(self._name)
        return _bound(_array_ufunc, x)


def _bound(function: Any, x: object) -> Any:
    return function if x is None else function.__get__(x)


def _array_ufunc(x: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`__array_ufunc__`. It also sees an operator that C code applies, as in `sum([array, tensor])`.

    Such a call is told from `np.add(array, tensor)` by whether the calling code mentions the ufunc's name.
    """
    name = _OPERATORS.get(ufunc) if method == "__call__" and not kwargs else None
    if name and inputs[0] is not x and ufunc.__name__ not in sys._getframe(1).f_code.co_names:
        return library.operator(name)(*inputs)
    return library.ndarrays().calling.array_ufunc(x, ufunc, method, *inputs, **kwargs)


_OPERATORS = {getattr(np, name): name for name in ("add", "subtract", "multiply", "divide", "matmul")}


def is_numpys(function: Any) -> bool:
    """Whether it is a function, a class or a method of NumPy's."""
    cls = type(function)
    if cls is MethodDescriptorType:
        return function.__objclass__ in (np.ndarray, np.generic, np.ufunc)
    if cls is BuiltinFunctionType and isinstance(function.__self__, np.ndarray | np.generic | np.ufunc):
        return True
    if cls in (BuiltinFunctionType, FunctionType, type):
        return str(function.__module__).partition(".")[0] == "numpy"
    return cls in _FUNCTION_CLASSES


_FUNCTION_CLASSES = np.ufunc, type(np.sum)
_ARRAYS = np.ndarray, np.generic, np.flatiter, StandIn


def involves_numpy(frame: Frame, instruction: Instruction) -> bool:
    """Whether `ndarrays/routing.py` should see an instruction. It is here so that few programs load that."""
    if instruction.kind in ("load_global", "leave"):
        return False
    for x in (operands := frame.top(instruction.operands)):
        items = (
            (x.values() if type(x) is dict else x) if type(x) in (tuple, list, dict) and len(x) < 64 else [x]
        )
        if any(issubclass(type(item), _ARRAYS) for item in items):
            return True
    if instruction.kind == "load_item":
        return operands[0] is np.r_ or operands[0] is np.c_
    return instruction.kind.startswith("call") and any(map(is_numpys, operands[:2]))
