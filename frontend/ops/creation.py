"""Functions that make a tensor from data, or from a shape.

`asarray` and `from_dlpack` are plain functions, which choose how to bring data in; conversion.py and
interchange.py move the bytes. The rest are ops.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from agog.frontend import conversion
from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.dispatch.op import BAD_INPUT, F, Op, located, op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.math import elementwise
from agog.frontend.ops.promotion import (
    as_int,
    as_shape,
    as_tensor,
    as_value,
    broadcast_value,
    common_dtype,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.shapes.joining import assemble
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import ask_for, traced
from agog.ir import ops
from agog.ir.dtypes import DType, c128, f64, i64
from agog.runtime.callee import Callee
from agog.runtime.context import context, settings
from agog.runtime.devices.device import ANYWHERE, Device, find_device
from agog.runtime.devices.placement import default_device
from agog.runtime.native import loader

ShapeLike: TypeAlias = int | Sequence[int]
DeviceLike: TypeAlias = Device | str | None


def _dtype_on(dtype: DTypeLike | None, device: DeviceLike, default: DType | None = None) -> DType:
    """Put the op's result on `device`, and return `dtype`, or else `default`, or else the default float."""
    ask_for(device)
    return (default or settings.default_float) if dtype is None else as_dtype(dtype)


class _Converter(Op):
    """The type of `asarray`. Native code answers `asarray(tensor)`, and any other call runs the function."""

    def __init__(self, function: Any) -> None:
        Callee.__init__(self)
        functools.update_wrapper(self, function)
        vars(self).update(_name=function.__name__, _body=function, _miss=function)
        self._vectorcall = loader.address("call_converter")


def _with_fast_path(function: F) -> F:
    return cast(F, _Converter(function))


@_with_fast_path
def asarray(
    obj: Any, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None, copy: bool | None = None
) -> Tensor:
    """A tensor with the data of a number, nested lists, a NumPy array or another tensor.

    Args:
        obj: The data. Lists may hold tensors, and gradients flow to those.
        dtype: The dtype of the result. By default an array keeps its own, Python ints become int64, and
            Python floats become the default float: float32, unless `ag.configure` has changed it.
        device: The device of the result. By default a tensor stays where it is, and other data goes to the
            current device.
        copy: By default another library's memory is copied, unlike in NumPy, and a tensor's is shared. True
            always copies. False always shares: agog never writes to such memory, but the owner's writes show
            in the tensor.

    Raises:
        ValueError: If `copy` is False and the memory cannot be shared.

    Example:
        >>> ag.asarray([1.0, 2.0])
        Tensor([1., 2.], dtype=float32)
        >>> ag.asarray(np.array([1.0, 2.0]))
        Tensor([1., 2.], dtype=float64)
    """
    try:
        if type(obj) is Tensor and dtype is None and device is None:
            return elementwise.copy(obj) if copy else elementwise.same_value(obj)
        asked = None if device is None else find_device(device)
        wanted = None if dtype is None else as_dtype(dtype)
        plain = conversion.copy_if_plain(obj, wanted) if asked is None and copy is not False else None
        if plain is not None:
            return plain
        if isinstance(obj, Array):
            if wanted and (trace := context.trace) and trace.numbers and trace.numbers.exact(obj) is not None:
                obj = trace.numbers.exact(obj)  # It stands for a Python number, and is to be rounded once.
            return _converted(obj, wanted or obj.dtype, None if asked is ANYWHERE else asked, copy)
        if type(obj) is Padded:
            device = None if asked is ANYWHERE else asked
            return elementwise.astype(cast(Array, obj), wanted or obj.dtype, copy=bool(copy), device=device)
        if type(obj) is HostNumber and copy is not False:
            with context.scope({"is_muted": True}):
                return full((), cast(float, obj), wanted, device=asked)
        if _needs_dlpack(obj):
            tensor = from_dlpack(obj, device=asked or context.device, copy=copy is not False)
            return tensor if wanted in (None, tensor.dtype) else _converted(tensor, wanted, None, copy)
        if asked is not None and context.trace is not None:
            ask_for(asked)
        destination = asked or default_device()
        tensor = _shared(obj, wanted, destination) if copy is False else _copied(obj, wanted, destination)
        is_placed = asked in (None, ANYWHERE, tensor._spec.device) or context.trace
        if wanted in (None, tensor.dtype) and is_placed:
            return tensor
        return elementwise.astype(tensor, wanted or tensor.dtype, copy=False, device=asked)
    except BAD_INPUT as error:
        raise located(error, "asarray") from None


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, on the CPU or a GPU, through DLPack.

    agog never writes to that memory, but the owner's writes show in the tensor.

    Args:
        x: An object with a `__dlpack__` method.
        device: The device of the result. By default, that of `x`.
        copy: True always copies. With False it is an error if the memory cannot be shared.

    Example:
        >>> array = np.zeros(2, np.float32)
        >>> x = ag.from_dlpack(array)
        >>> array[0] = 5
        >>> x
        Tensor([5., 0.], dtype=float32)
    """
    if isinstance(x, Array):
        return asarray(x, device=device or x.device, copy=copy)
    from agog.frontend import interchange

    return interchange.from_dlpack(x, None if device is None else find_device(device), copy)


def _needs_dlpack(obj: Any) -> bool:
    """Whether it is an array that only DLPack can bring: one on a GPU, or PyTorch's in bfloat16."""
    if isinstance(obj, np.ndarray | type) or not hasattr(obj, "__dlpack_device__"):
        return False
    is_bfloat16 = str(getattr(obj, "dtype", "")).endswith("bfloat16")
    return is_bfloat16 or not hasattr(obj, "__array__") or obj.__dlpack_device__()[0] != 1


def _converted(x: Array, dtype: DType, device: Device | None, copy: bool | None) -> Tensor:
    if copy is False and dtype is not x.dtype:
        raise ValueError(f"converting {x.dtype} to {dtype} needs a copy, but copy=False")
    if copy is False and device is not None and x._spec.device not in (None, device):
        raise ValueError(f"moving from {x.device} to {device} needs a copy, but copy=False")
    if device is None and dtype is x.dtype:
        return elementwise.copy(x) if copy else elementwise.same_value(x)
    return elementwise.astype(x, dtype, copy=bool(copy), device=device)


def _shared(obj: Any, wanted: DType | None, device: Device) -> Tensor:
    tensor = conversion.sharing(obj, device)
    if tensor is None or wanted not in (None, tensor.dtype):
        raise ValueError("copy=False, but this data cannot be used without a copy")
    return tensor


def _copied(obj: Any, wanted: DType | None, device: Device) -> Tensor:
    if isinstance(obj, np.ndarray | np.generic):
        return conversion.from_numpy(obj, device)
    types = conversion.element_types(obj)
    if conversion.holds_arrays(types) or Padded in types:
        return assemble(obj, wanted)
    return conversion.from_python(obj, types, wanted, device)


@op
def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """A tensor with `fill_value` in every element.

    By default the dtype is that of `fill_value`, which may also be a tensor that broadcasts to the shape.

    Example:
        >>> ag.full(3, 7)
        Tensor([7, 7, 7], dtype=int64)
    """
    value = as_value(fill_value, _dtype_on(dtype, device, own_dtype(fill_value)))
    return traced(ops.copy(broadcast_value(value, as_shape(shape))))


@op
def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros. By default its dtype is the default float, where NumPy's is float64.

    Example:
        >>> ag.zeros(3)
        Tensor([0., 0., 0.], dtype=float32)
    """
    return traced(ops.stretched(as_value(0, _dtype_on(dtype, device)), as_shape(shape)))


@op
def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of ones. By default its dtype is the default float, where NumPy's is float64.

    Example:
        >>> ag.ones(3, ag.int32)
        Tensor([1, 1, 1], dtype=int32)
    """
    return traced(ops.stretched(as_value(1, _dtype_on(dtype, device)), as_shape(shape)))


@op
def empty(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor to be filled later. It holds zeros: agog never exposes uninitialised memory.

    It is a broadcast of one zero, and gets memory of its own when it is first written.

    Example:
        >>> ag.empty((2, 3)).shape
        (2, 3)
    """
    return traced(ops.broadcast_zero(_dtype_on(dtype, device), as_shape(shape)))


@op
def full_like(
    x: ArrayLike, /, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """`full`, with the shape of `x`, and by default its dtype.

    Example:
        >>> ag.full_like([1.0, 2.0], 7)
        Tensor([7., 7.], dtype=float32)
    """
    return full(shape_of(x), fill_value, _dtype_on(dtype, device, own_dtype(x)))


@op
def zeros_like(x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`zeros`, with the shape of `x`, and by default its dtype.

    Example:
        >>> ag.zeros_like([1, 2])
        Tensor([0, 0], dtype=int64)
    """
    return zeros(shape_of(x), _dtype_on(dtype, device, own_dtype(x)))


@op
def ones_like(x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`ones`, with the shape of `x`, and by default its dtype.

    Example:
        >>> ag.ones_like([1, 2])
        Tensor([1, 1], dtype=int64)
    """
    return ones(shape_of(x), _dtype_on(dtype, device, own_dtype(x)))


@op
def empty_like(x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`empty`, with the shape of `x`, and by default its dtype.

    Example:
        >>> ag.empty_like([1, 2]).shape
        (2,)
    """
    return empty(shape_of(x), _dtype_on(dtype, device, own_dtype(x)))


def _iota(count: int) -> Tensor:
    return traced(ops.positions((count,), 0))


@op
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """The numbers from `start` up to but not including `stop`, `step` apart. A lone argument is the stop.

    The three give the shape, so they cannot be traced tensors. By default the dtype is int64 if all are ints,
    and otherwise the default float.

    Example:
        >>> ag.arange(3)
        Tensor([0, 1, 2], dtype=int64)
        >>> ag.arange(1, 2, 0.25)
        Tensor([1.  , 1.25, 1.5 , 1.75], dtype=float32)
    """
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(isinstance(x, int | float) for x in (start, stop, step)):
        raise TypeError(f"needs numbers, not {start!r}, {stop!r} and {step!r}")
    if step == 0:
        raise ZeroDivisionError("the step is zero")
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        chosen, step = _dtype_on(dtype, device, i64), int(step)
        count = max(0, ((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step))
        for end in (start, start + (count - 1) * step) if count else ():
            as_value(end, chosen if chosen.is_integer else i64)  # raises if it does not fit
        # Arithmetic wraps, so it is right modulo 2**64 even where uint64 goes beyond int64.
        first, stride = (n if abs(n) < 2**63 else (n + 2**63) % 2**64 - 2**63 for n in (start, step))
        return as_tensor(_iota(count) * stride + first, chosen)
    if not math.isfinite(span := (stop - start) / step):
        raise ValueError(f"cannot count from {start} to {stop} in steps of {step}")
    return as_tensor(as_tensor(_iota(max(0, math.ceil(span))), f64) * step + start, _dtype_on(dtype, device))


@op
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: int = 50,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`.

    Args:
        start: The first number. If it or `stop` is a tensor, they broadcast, and the numbers lie along a new
            first axis.
        stop: The last number.
        num: How many numbers there are.
        dtype: By default that of `start` and `stop`, or the default float for integers. An integer dtype
            rounds the numbers down.
        device: The device of the result.
        endpoint: If False, the numbers end one step short of `stop`.

    Example:
        >>> ag.linspace(0, 1, 5)
        Tensor([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    (count,), given = as_shape(as_int(num, "num")), common_dtype(start, stop)
    wide = c128 if given.is_complex else f64
    first, last, intervals = as_tensor(start, wide), as_tensor(stop, wide), max(1, count - bool(endpoint))
    index = _iota(count).reshape(count, *[1] * max(first.ndim, last.ndim))
    numbers = elementwise.where(index == intervals, last, index * ((last - first) / intervals) + first)
    chosen = _dtype_on(dtype, device, given if given.is_inexact else None)
    return as_tensor(numbers if chosen.is_inexact else elementwise.floor(numbers), chosen)


def _diagonals(shape: tuple[int, ...]) -> Tensor:
    """For each element of the last two axes, the number of its diagonal: its column minus its row."""
    if len(shape) < 2:
        raise ValueError(f"needs at least two axes, not the shape {shape}")
    return traced(ops.iota(shape=shape[-2:], steps=(-1, 1)))


@op
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A matrix with ones on a diagonal, and zeros elsewhere.

    Args:
        n_rows: The number of rows.
        n_cols: The number of columns. By default the matrix is square.
        k: The diagonal: 0 is the main one, and positive numbers are above it.
        dtype: By default, the default float.
        device: The device of the result.

    Example:
        >>> ag.eye(2, 3, k=1)
        Tensor([[0., 1., 0.],
                [0., 0., 1.]], dtype=float32)
    """
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return as_tensor(_diagonals(shape) == as_int(k, "k"), _dtype_on(dtype, device))


@op
def tril(x: ArrayLike, /, k: int = 0) -> Tensor:
    """The lower triangle: `x` with zeros above the diagonal `k` of its last two axes.

    0 is the main diagonal, and positive numbers are above it. Unlike NumPy's, it takes no vector.

    Example:
        >>> ag.tril([[1, 2], [3, 4]])
        Tensor([[1, 0],
                [3, 4]], dtype=int64)
    """
    return elementwise.where(_diagonals(shape_of(x)) <= as_int(k, "k"), x, False)


@op
def triu(x: ArrayLike, /, k: int = 0) -> Tensor:
    """The upper triangle: `x` with zeros below the diagonal `k` of its last two axes.

    0 is the main diagonal, and positive numbers are above it. Unlike NumPy's, it takes no vector.

    Example:
        >>> ag.triu([[1, 2], [3, 4]])
        Tensor([[1, 2],
                [0, 4]], dtype=int64)
    """
    return elementwise.where(_diagonals(shape_of(x)) >= as_int(k, "k"), x, False)
