"""The operators and methods of `NumpyArray`, and its conversions to Python's and NumPy's own values."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.frontend.dispatch.numpy_hooks import writes_tensors_in_place
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.ndarrays import calling, layouts
from agog.frontend.ndarrays.array import Flat, NumpyArray
from agog.frontend.ndarrays.cells import refusal
from agog.frontend.ndarrays.functions import TABLE, viewing
from agog.frontend.ndarrays.functions.table import require_defaults
from agog.frontend.ndarrays.operands import is_operand, is_tensor
from agog.frontend.ndarrays.writing import require_cast, set_item
from agog.runtime.context import context

_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "mod": np.remainder,
    "floordiv": np.floor_divide,
    "pow": np.power,
    "matmul": np.matmul,
    "divmod": np.divmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_COMPARISONS |= {"eq": np.equal, "ne": np.not_equal}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

# The methods that are NumPy's functions of the same names.
_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose clip conj conjugate cumprod cumsum diagonal dot max mean
    min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""


def _operator(ufunc: np.ufunc, is_reflected: bool = False, is_in_place: bool = False) -> Callable[..., Any]:
    def method(x: NumpyArray, other: Any) -> Any:
        writes = is_in_place and not x.form.is_scalar
        if other is None and ufunc in (np.equal, np.not_equal) and x.ndim:
            return np.full_like(x, ufunc is np.not_equal, bool)
        if not is_operand(other) or (is_tensor(other) and not (writes and writes_tensors_in_place())):
            return NotImplemented  # As in plain code, a tensor takes over, and gives a tensor.
        if ufunc is np.multiply and isinstance(x, np.integer) and type(other) in (list, tuple):
            return NotImplemented  # This repeats the list.
        return calling.call(ufunc, *((other, x) if is_reflected else (x, other)), out=x if writes else None)

    return method


def _reshape(x: NumpyArray, *shape: Any, **options: Any) -> Any:
    return viewing.reshape(x, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(x: NumpyArray, *axes: Any) -> Any:
    return x.permuted(axes[0] if len(axes) == 1 else axes or None)


def _astype(
    x: NumpyArray,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    require_cast(x.dtype, dtype, casting)
    result = TABLE[np.array](x, dtype, copy=copy or None, order=order)
    return result[()] if x.form.is_scalar else result


def _copy(x: NumpyArray, order: str = "C") -> Any:
    return x if x.form.is_scalar else TABLE[np.array](x, order=order)


def _flatten(x: NumpyArray, order: str = "C") -> Any:
    return viewing.reshape(x, -1, order, copy=True)


def _view(x: NumpyArray, dtype: Any = None) -> Any:
    require_defaults("ndarray.view", dtype=dtype is None or dtype is np.ndarray or dtype == x.dtype)
    return x[...]


def _in_place(function: Any) -> Callable[..., None]:
    return lambda x, *args, **options: set_item(x, ..., calling.call(function, x, *args, **options))


def _item(x: NumpyArray, *index: Any) -> Any:
    key = index[0] if len(index) == 1 else index
    return _to_item((x[key] if type(key) is tuple else Flat(x)[key]) if index else x)


def _to_list(x: Any) -> Any:
    if context.trace is None and not (is_stand_in(x) and x.is_watched()):
        return x.read().tolist()
    return [_to_list(row) for row in x] if x.ndim else _to_item(x)


def _to_item(x: Any) -> Any:
    """Unlike a tensor's `item`, it keeps the gradient: NumPy code does not mean a constant by it."""
    if not is_stand_in(x):
        return x.item()
    if context.trace is None and x.is_watched():
        return x.reshape(())[()].astype(np.result_type(x.dtype, float))
    if context.trace is None or context.trace.converter is None:
        return x.read().item()
    from agog.frontend.staging.converting.scalars import as_number

    return as_number(x, "item()", ValueError)


def _as_array(x: NumpyArray, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    """It is read-only unless it is a copy, so no write to it is lost."""
    array: np.ndarray[Any, Any] = x.read().__array__(dtype, copy)
    return array


def _pickled(x: NumpyArray, protocol: int) -> Any:
    array = _as_array(x, copy=True)
    return (array[()] if x.form.is_scalar else array).__reduce_ex__(protocol)


def _delete(x: NumpyArray, index: Any) -> None:
    raise ValueError("cannot delete array elements")


def _missing(x: NumpyArray, name: str) -> Any:
    if name.startswith("_") or not hasattr(x.__class__, name):
        raise AttributeError(f"'numpy.{x.__class__.__name__}' object has no attribute {name!r}")
    if callable(getattr(x.__class__, name)):
        return lambda *args, **kwargs: calling.on_values(
            f"ndarray.{name}", getattr(x.__class__, name), (x, *args), kwargs
        )
    return calling.on_values(f"ndarray.{name}", getattr, (x, name), {})


def _strides(x: NumpyArray) -> tuple[int, ...]:
    if x.form.strides is None or not layouts.is_static(x.sizes) or min(x.sizes, default=2) < 2:
        raise refusal("the strides that NumPy would give this array are not known", "Use its shape")
    return tuple([stride * x.itemsize for stride in x.form.strides])


class _Flags:
    """`a.flags`, which cannot be set."""

    __slots__ = ("_array",)
    _array: NumpyArray
    _KEYS = ("c_contiguous", "f_contiguous", "writeable")

    def __init__(self, x: NumpyArray) -> None:
        object.__setattr__(self, "_array", x)

    def __setattr__(self, name: str, value: object) -> None:
        raise refusal(f"`flags.{name}` of a traced or watched array cannot be set", "Set it outside")

    def __getattr__(self, name: str) -> bool:
        form, sizes = self._array.form, self._array.sizes
        if name == "writeable":
            return form.is_writable
        if name not in self._KEYS or form.strides is None or not layouts.is_static(sizes):
            raise refusal(f"`flags.{name}` of this traced or watched array is not known", "Leave it out")
        step = 1 if name == "c_contiguous" else -1
        return layouts.is_contiguous(sizes[::step], form.strides[::step])

    def __getitem__(self, key: str) -> bool:
        return self.__getattr__(next((x for x in self._KEYS if key in (x.upper(), x[0].upper())), key))


def _converts(function: Any) -> Callable[..., Any]:
    return lambda x, *args: function(x.read(), *args)


def _part(name: str) -> property:
    return property(TABLE[getattr(np, name)], lambda x, value: set_item(getattr(x, name), ..., value))


def methods() -> dict[str, Any]:
    found: dict[str, Any] = {name: _forwards(getattr(np, name)) for name in _FUNCTIONS.split()}
    found |= {f"__{name}__": _forwards(ufunc) for name, ufunc in _UNARY.items()}
    found |= {f"__{name}__": _operator(ufunc) for name, ufunc in (_BINARY | _COMPARISONS).items()}
    found |= {f"__r{name}__": _operator(ufunc, is_reflected=True) for name, ufunc in _BINARY.items()}
    found |= {f"__i{name}__": _operator(ufunc, is_in_place=True) for name, ufunc in _BINARY.items()}
    conversions = bool, int, float, complex, operator.index, math.floor, math.ceil
    found |= {f"__{each.__name__}__": _converts(each) for each in conversions}
    found |= {
        "reshape": _reshape,
        "transpose": _transpose,
        "astype": _astype,
        "copy": _copy,
        "item": _item,
        "flatten": _flatten,
        "view": _view,
        "sort": _in_place(np.sort),
        "partition": _in_place(np.partition),
        "T": property(NumpyArray.permuted),
        "mT": property(viewing.matrix_transpose),
        "real": _part("real"),
        "imag": _part("imag"),
        "strides": property(_strides),
        "flags": property(_Flags),
        "flat": property(Flat, lambda x, value: np.put(x, np.arange(x.size), value)),
        "fill": lambda x, value: None if x.form.is_scalar else set_item(x, ..., value),
        "__round__": lambda x, digits=None: round(x.read()) if digits is None else np.round(x, digits),
        "compress": lambda x, condition, *args, **kwargs: TABLE[np.compress](condition, x, *args, **kwargs),
        "tolist": _to_list,
        "__format__": lambda x, spec: format(x.read(), spec) if spec else str(x),
        "__contains__": lambda x, value: bool((x == value).any()),
        "__copy__": functools.partialmethod(_copy, "K"),
        "__deepcopy__": lambda x, memo: _copy(x, "K"),
        "__reduce_ex__": _pickled,
        "__setitem__": set_item,
        "__delitem__": _delete,
        "__array__": _as_array,
        "__array_namespace__": lambda x, **options: np.zeros(()).__array_namespace__(**options),
        "__getattr__": _missing,
        "__array_function__": calling.array_function,
        "__array_ufunc__": calling.array_ufunc,
    }
    return found


def define() -> None:
    for name, method in methods().items():
        setattr(NumpyArray, name, method)


def _forwards(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: calling.call(function, *args, **kwargs)
