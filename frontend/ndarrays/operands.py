"""Turns what NumPy's functions take into tensors of NumPy's dtypes, and tensors into their results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from agog.frontend.control import loop_numbers
from agog.frontend.control.integers import as_integer
from agog.frontend.conversion import as_dtype, from_numpy, stand_in_for
from agog.frontend.dispatch.host_numbers import HostNumber, current
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import SCALAR, Form, is_stand_in
from agog.frontend.gradients.conversions import recording_tapes
from agog.frontend.ndarrays import layouts
from agog.frontend.ndarrays.array import Flat, NumpyArray, bounds_of, new_array, sizes_of, strides_of
from agog.frontend.ndarrays.cells import refusal
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.shapes.joining import stack
from agog.frontend.tensor import Array, Tensor
from agog.ir.dtypes import DType, i64
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native import loader

_PYTHON_NUMBERS = bool, int, float, complex
_HOLDERS = tuple, list


def leaves(x: Any) -> Iterator[Any]:
    """What an argument holds, at any depth of lists, tuples and slices."""
    if issubclass(type(x), _HOLDERS) or type(x) is slice:
        for item in (x.start, x.stop, x.step) if type(x) is slice else x:
            yield from leaves(item)
    else:
        yield x


def is_tracked(x: Any) -> bool:
    """Whether NumPy must not read `x` itself: it is traced or watched, or a stand-in has its elements."""
    if is_stand_in(x) or type(x) in (Flat, Padded):
        return True
    if not issubclass(type(x), Array):
        return issubclass(type(x), np.ndarray) and stand_in_for(x) is not None
    if context.trace is not None and (x._marks or x._spec.device is None):
        return True
    return x.dtype.is_inexact and loader.is_watched(recording_tapes(), x)


def holds_tracked(x: Any) -> bool:
    return any(map(is_tracked, leaves(x)))


def exact_number(x: Any) -> Tensor | None:
    """The tensor that holds `x`, if that stands for a Python number in a run-time branch or loop."""
    numbers = type(x) is Tensor and context.trace and context.trace.numbers
    return numbers.exact(x) if numbers else None


def is_tensor(x: Any) -> bool:
    """Whether plain code would have a tensor here too, and not a Python number that a loop carries."""
    return issubclass(type(x), Array | Padded) and exact_number(x) is None


def is_operand(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic, *_PYTHON_NUMBERS, *_HOLDERS, range, Flat, Array, Padded))


def as_operand(x: Any) -> Any:
    """An array, a tensor or a number. A list becomes an array, as it does in `np.asarray`."""
    if issubclass(type(x), np.ndarray):
        require_plain_class(type(x))
        return stand_in_or_self(x)
    if type(x) is Flat:
        return x.line.copy()
    if type(x) in (HostNumber, *_PYTHON_NUMBERS) or issubclass(
        type(x), NumpyArray | np.generic | Array | Padded
    ):
        return x
    if not holds_tracked(x):
        return np.asarray(x)
    return NumpyArray.around(stacked(x, np.result_type(*(dtype_of(as_operand(each)) for each in leaves(x)))))


def stand_in_or_self(x: Any) -> Any:
    return x if (stand_in := stand_in_for(x)) is None else stand_in


def require_plain_class(cls: type) -> None:
    """A subclass such as `np.matrix` has methods of its own, and NumPy's results keep it."""
    if cls not in (np.ndarray, np.memmap) and issubclass(cls, np.ndarray):
        cure = "Pass a.filled(value)" if hasattr(cls, "mask") else "Pass np.asarray(a)"
        raise refusal(f"a {cls.__name__} would lose what makes it more than an array, such as a mask", cure)


def stacked(x: Any, dtype: np.dtype[Any]) -> Any:
    """One tensor from nested lists."""
    if not issubclass(type(x), _HOLDERS) or not holds_tracked(x):
        return to_tensor(as_operand(x), dtype)
    return stack([stacked(item, dtype) for item in x])


def weak_dtype_of(x: Any) -> Any:
    """NumPy's dtype for an operand, or the class of a Python int, float or complex number."""
    x = current(x) if (exact := exact_number(x)) is None else loop_numbers.example(exact)
    if type(x) in _PYTHON_NUMBERS:
        return np.dtype(bool) if type(x) is bool else type(x)
    return x.dtype.dtype if issubclass(type(x), Array | Padded) else x.dtype


def dtype_of(x: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(weak_dtype_of(x))
    return dtype


def common_dtype(operands: Iterable[Any]) -> np.dtype[Any]:
    """What they promote to. Python's numbers are weak."""
    found = map(weak_dtype_of, operands)
    return np.result_type(*(x() if isinstance(x, type) else x for x in found))


def own_dtype(dtype: Any) -> DType:
    """agog's dtype for what NumPy takes as one."""
    try:
        return as_dtype(np.dtype(dtype))
    except TypeError:
        np.dtype(dtype)  # raises, if NumPy has none either
    raise refusal(f"agog has no dtype {np.dtype(dtype)}", "Use numbers of at most 64 bits, or bools")


def to_tensor(x: Any, dtype: Any = None) -> Any:
    """An operand as a tensor, which is of this dtype if one is given. It is cast as by `astype`."""
    wanted = own_dtype(dtype_of(x) if dtype is None else dtype)
    if is_stand_in(x):
        x = x.read()
    elif (exact := exact_number(x)) is not None:
        bounds = context.trace.numbers.bounds(x)
        x = as_integer(exact, bounds, wanted, "asarray") if bounds and exact.dtype is i64 else exact
    elif issubclass(type(x), np.ndarray | np.generic):
        x = from_numpy(x)
    elif type(x) is HostNumber:
        return asarray(x, wanted, device=ANYWHERE)
    elif not issubclass(type(x), Array | Padded):
        return from_numpy(np.asarray(x, wanted.dtype)[()])
    if x.dtype is wanted:
        return x
    return (x.real if x.dtype.is_complex and wanted.kind not in "bc" else x).astype(wanted)


def to_weak(x: Any, dtype: Any) -> Any:
    """As `to_tensor`, but a Python number stays one. It must then meet a tensor of that dtype."""
    is_weak = type(current(x)) in (int, float) and (type(current(x)) is int or np.dtype(dtype).kind in "fc")
    return x if is_weak and np.dtype(dtype).kind != "b" else to_tensor(x, dtype)


def as_result(
    x: Any, operands: Iterable[Any] = (), is_elementwise: bool = False, keeps_rank_0: bool = False
) -> Any:
    """What an op gave, as NumPy would give it. A tensor of rank 0 is a number, unless it `keeps_rank_0`."""
    if issubclass(type(x), _HOLDERS):
        items = [as_result(item, operands, is_elementwise, keeps_rank_0) for item in x]
        return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)
    if not issubclass(type(x), Array | Padded):
        return x
    if not x.ndim:
        return new_array(x, None if keeps_rank_0 else SCALAR)
    strides = layouts.in_order_of(bounds_of(sizes_of(x)), map(strides_of, operands), is_elementwise)
    return new_array(x, Form(strides))
