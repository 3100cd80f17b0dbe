"""Converts Python and NumPy data to tensors, and dtype-like values to dtypes. `ag.asarray` is built on it.

Eagerly, the data is copied or shared. In a trace, a NumPy array becomes a captured input that is read on each
call, and small Python data becomes a literal in the graph.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from agog.frontend.constants import constant
from agog.frontend.dispatch.host_numbers import HostNumber, current
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.stand_ins import StandIn, is_stand_in
from agog.frontend.tensor import Array, DTypeLike, Tensor
from agog.ir.dtypes import BY_NAME, DType, bf16, boolean, c128, f64, i64
from agog.ir.halves import nearest
from agog.ir.types import MAX_RANK, TensorType, canonical_strides
from agog.runtime.arrays import tensor_of
from agog.runtime.bounded import Bounded
from agog.runtime.context import context, settings
from agog.runtime.devices.device import ANYWHERE, CPU, Device
from agog.runtime.native import loader
from agog.runtime.storage import Spec, family_of, spec_of

MAX_LITERAL = 1024  # elements

_BY_NUMPY: dict[np.dtype[Any], DType] = {t.dtype: t for t in BY_NAME.values() if t is not bf16}
_recent_specs: Bounded[tuple[Any, ...], Spec] = Bounded(256)


def _from_numpy_dtype(dtype: np.dtype[Any]) -> DType | None:
    return _BY_NUMPY.get(dtype) or (bf16 if bf16 == dtype else None)


def as_dtype(dtype: DTypeLike) -> DType:
    """agog's dtype for its own, NumPy's, a name, or a Python type."""
    if isinstance(dtype, DType):
        return dtype
    if dtype is float:
        return settings.default_float
    if dtype is complex:
        return settings.default_float.complex
    if isinstance(dtype, str) and dtype in BY_NAME:
        return BY_NAME[dtype]
    if isinstance(dtype, Array):  # NumPy would quietly take its dtype.
        raise TypeError(f"expected a dtype, not a {type(dtype).__name__}")
    found = None if dtype is None else _from_numpy_dtype(np.dtype(dtype).newbyteorder("="))
    if found is None:
        name = dtype if dtype is None else np.dtype(dtype)
        raise TypeError(f"agog has no dtype {name}; its dtypes are {', '.join(BY_NAME)}")
    return found


def copy_of(array: np.ndarray[Any, Any] | np.generic, device: Device = ANYWHERE) -> Tensor:
    """An eager tensor with a copy of the elements, whatever their strides, alignment or byte order."""
    key = array.dtype, array.shape, device
    spec = _recent_specs.get(key)
    if spec is None:
        spec = _recent_specs[key] = spec_of(TensorType(as_dtype(array.dtype), array.shape), device)
    tensor: Tensor = tensor_of(np.asarray(array, spec.dtype.dtype), spec)
    return tensor


def copy_if_plain(data: Any, wanted: DType | None) -> Tensor | None:
    """What `ag.asarray` gives, in the most common eager cases. For any other this gives None."""
    cls = type(data)
    if cls is list or cls is tuple:
        for_ints, for_floats = _families(wanted, settings.default_float)
        tensor: Tensor | None = loader.from_numbers(data, for_ints, for_floats)
        return tensor
    if wanted is not None or context.trace is not None or context.shadows is not None:
        return None
    device = context.device or CPU
    if cls is np.ndarray:
        return copy_of(data, device)
    if cls is float or (cls is int and data.bit_length() < 64):
        return constant(data, i64 if cls is int else settings.default_float, device)
    return None


@functools.cache
def _families(wanted: DType | None, default_float: DType) -> tuple[Spec, Spec]:
    """Those of a tensor for Python's ints, and for its floats."""
    return family_of(wanted or i64, CPU, None), family_of(wanted or default_float, CPU, None)


def refuse_mask(cls: type) -> None:
    """Raise a TypeError if this is the class of a NumPy masked array."""
    if cls is not np.ndarray and issubclass(cls, np.ndarray) and hasattr(cls, "mask"):
        raise TypeError("a masked array would lose its mask: pass `a.filled(value)`")


def stand_in_for(x: Any) -> StandIn | None:
    """The stand-in that `x` is, or that holds the current elements of this array of NumPy's."""
    if (trace := context.trace) is not None and not trace.is_library and is_stand_in(x):
        library.ndarrays().shadows.of_trace()  # It may be one from eager code.
    shadows = context.shadows if trace is None else trace.shadows()
    x = x if shadows is None else shadows.current(x)
    return x if is_stand_in(x) else None


def from_numpy(array: np.ndarray[Any, Any] | np.generic, device: Device = ANYWHERE) -> Tensor:
    """A tensor for NumPy data. Eagerly it is a copy. A trace captures an array, and reads it on each call."""
    if (stand_in := stand_in_for(array)) is not None:
        return stand_in.tensor()
    refuse_mask(type(array))
    if context.trace is None or isinstance(array, np.generic):
        return from_literal(array, device)
    tensor: Tensor = context.trace.capture_numpy(np.asarray(array), copy_of(array))
    return tensor


def from_literal(array: np.ndarray[Any, Any] | np.generic, device: Device = ANYWHERE) -> Tensor:
    """Like `from_numpy`, for data that cannot change. A trace embeds up to `MAX_LITERAL` elements."""
    if context.trace is None:
        return copy_of(array, device)
    if array.size > MAX_LITERAL:
        return from_numpy(array, device)
    tensor: Tensor = context.trace.literal(np.asarray(array, as_dtype(array.dtype).dtype))
    return tensor


def layout_of(array: np.ndarray[Any, Any]) -> TensorType | None:
    """Its type with its strides, or None if it has no memory that kernels could read."""
    dtype = _from_numpy_dtype(array.dtype)
    if dtype is None or not array.flags.aligned or any(stride % dtype.itemsize for stride in array.strides):
        return None
    strides = canonical_strides(array.shape, tuple([stride // dtype.itemsize for stride in array.strides]))
    return TensorType(dtype, array.shape, strides) if array.size else None


def sharing(data: object, device: Device) -> Tensor | None:
    """A tensor on the data's own memory, or None if it has none that kernels could read."""
    if not device.is_host or isinstance(data, int | float | complex | list | tuple | range | np.generic):
        return None
    if is_stand_in(data):
        return from_numpy(cast(Any, data), device)
    refuse_mask(type(data))
    type_ = layout_of(array := np.asarray(data))
    if type_ is None and (array.size or _from_numpy_dtype(array.dtype) is None):
        return None
    if type_ is None or context.trace is not None:
        return from_numpy(array, device)
    tensor: Tensor = loader.borrow(spec_of(type_, device), array, array.ctypes.data)
    return tensor


def element_types(data: Any, depth: int = 0) -> set[type]:
    """The Python types of the elements of nested lists, tuples and ranges."""
    if isinstance(data, range):
        return {int}
    if not isinstance(data, list | tuple):
        has_stand_in = isinstance(data, np.ndarray) and stand_in_for(data) is not None
        return {Tensor if has_stand_in else _class_of(data)}
    if depth > MAX_RANK:
        raise ValueError(f"a tensor can have at most {MAX_RANK} axes")
    types = set(map(type, data))
    if any(issubclass(each, Sequence | HostNumber | np.ndarray | StandIn) for each in types):
        return set().union(*(element_types(item, depth + 1) for item in data))
    return types


def _class_of(x: Any) -> type:
    return Tensor if is_stand_in(x) else type(current(x))


def holds_arrays(types: set[type]) -> bool:
    """Whether these `element_types` include a Tensor or a Variable."""
    return any(issubclass(each, Array) for each in types)


def widest_dtype(types: set[type]) -> DType | None:
    """The dtype that holds Python numbers of these types with no loss; None if they are something else."""
    if any(issubclass(each, np.generic) or not issubclass(each, int | float | complex) for each in types):
        return None
    if any(issubclass(each, complex) for each in types):
        return c128
    return boolean if types == {bool} else i64 if types and all(issubclass(t, int) for t in types) else f64


def from_python(data: Any, types: set[type], wanted: DType | None, device: Device = ANYWHERE) -> Tensor:
    """A tensor for Python data that has these `element_types`.

    Its dtype is `wanted` if the data converts to that directly. Otherwise it is one that holds the data
    without loss, and the caller casts it.
    """
    widest = widest_dtype(types)
    if widest is None:
        for each in types:
            refuse_mask(each)
        return from_numpy(np.asarray(data), device)
    if widest is f64 and wanted is not None and wanted.is_integer:
        wanted = f64  # agog's cast to integers saturates, and NumPy's would not.
    if widest is c128 and wanted is not None and not wanted.is_complex:
        wanted = c128  # The caller's cast then raises the usual error.
    dtype = wanted or as_dtype({f64: float, c128: complex}.get(widest, widest))
    try:
        if type(data) in (float, int, bool) and context.trace is None:
            return constant(data, dtype, device)
        with np.errstate(over="ignore"):
            array = nearest(data, bf16) if dtype is bf16 else np.array(data, dtype.dtype)
    except OverflowError as error:
        if "C long" not in str(error) and "too big" not in str(error):  # The latter is on Windows.
            raise
        raise OverflowError(
            f"a Python integer is out of bounds for {dtype}: give a dtype that holds it"
        ) from None
    return from_literal(array, device)
