"""Ops that make a tensor from data, or from a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from agog.frontend import conversion
from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import BAD_INPUT, located, op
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
from agog.runtime.context import context, settings
from agog.runtime.devices.device import ANYWHERE, Device, find_device
from agog.runtime.devices.placement import default_device

ShapeLike: TypeAlias = int | Sequence[int]
DeviceLike: TypeAlias = Device | str | None


def _chosen(dtype: DTypeLike | None, device: DeviceLike, default: DType | None = None) -> DType:
    ask_for(device)
    return (default or settings.default_float) if dtype is None else as_dtype(dtype)


def asarray(
    obj: Any, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None, copy: bool | None = None
) -> Tensor:
    """A tensor with the data of a number, nested lists, a NumPy array or another tensor.

    Python floats become the default float and ints int64; NumPy data keeps its dtype. Foreign memory is
    copied, unless `copy=False` asks to share it. Shared memory is never written, but changes to it show.
    """
    try:
        asked = None if device is None else find_device(device)
        wanted = None if dtype is None else as_dtype(dtype)
        if isinstance(obj, Array):
            return _converted(obj, wanted or obj.dtype, None if asked is ANYWHERE else asked, copy)
        if _is_beyond_numpy(obj):
            tensor = from_dlpack(obj, device=asked or context.device, copy=copy is not False)
            return tensor if wanted in (None, tensor.dtype) else _converted(tensor, wanted, None, copy)
        if asked is not None and context.trace is not None:
            ask_for(asked)
        place = asked or default_device()
        tensor = _shared(obj, wanted, place) if copy is False else _copied(obj, wanted, place)
        if wanted in (None, tensor.dtype) and (
            asked in (None, ANYWHERE, tensor._spec.device) or context.trace
        ):
            return tensor
        return elementwise.astype(tensor, wanted or tensor.dtype, copy=False, device=asked)
    except BAD_INPUT as error:
        raise located(error, "asarray") from None


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, on the CPU or a GPU. That memory is never written,
    but changes to it show. With `copy=False` it is an error if the memory cannot be shared."""
    if isinstance(x, Array):
        return asarray(x, device=device or x.device, copy=copy)
    from agog.frontend import interchange

    return interchange.from_dlpack(x, None if device is None else find_device(device), copy)


def _is_beyond_numpy(obj: Any) -> bool:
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
        return elementwise.copy(x) if copy else elementwise.identity(x)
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
    if conversion.holds_arrays(types):
        return assemble(obj, wanted)
    return conversion.from_python(obj, types, wanted, device)


@op
def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """A tensor with `fill_value` in every element."""
    value = as_value(fill_value, _chosen(dtype, device, own_dtype(fill_value)))
    return traced(ops.copy(broadcast_value(value, as_shape(shape))))


@op
def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros."""
    return traced(ops.stretched(as_value(0, _chosen(dtype, device)), as_shape(shape)))


@op
def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of ones."""
    return traced(ops.stretched(as_value(1, _chosen(dtype, device)), as_shape(shape)))


@op
def empty(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor to be filled later. It holds zeros."""
    return zeros(shape, dtype, device=device)


@op
def full_like(
    x: ArrayLike, /, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """`full`, with the shape and dtype of `x`."""
    return full(shape_of(x), fill_value, _chosen(dtype, device, own_dtype(x)))


@op
def zeros_like(x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`zeros`, with the shape and dtype of `x`."""
    return zeros(shape_of(x), _chosen(dtype, device, own_dtype(x)))


@op
def ones_like(x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`ones`, with the shape and dtype of `x`."""
    return ones(shape_of(x), _chosen(dtype, device, own_dtype(x)))


@op
def empty_like(x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`empty`, with the shape and dtype of `x`."""
    return zeros_like(x, dtype, device=device)


def _counting(count: int) -> Tensor:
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
    """The numbers from `start` up to but not including `stop`, `step` apart. One argument is the stop."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(isinstance(x, int | float) for x in (start, stop, step)):
        raise TypeError(f"needs numbers, not {start!r}, {stop!r} and {step!r}")
    if step == 0:
        raise ZeroDivisionError("the step is zero")
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        chosen, numbers = _chosen(dtype, device, i64), range(start, stop, step)
        wide = chosen if chosen.is_integer else i64
        for end in (numbers[0], numbers[-1]) if numbers else ():
            as_value(end, wide)  # raises if it does not fit
        # Arithmetic wraps, so it is right modulo 2**64 even where uint64 goes beyond int64.
        first, stride = ((n + 2**63) % 2**64 - 2**63 for n in (start, step))
        return as_tensor(_counting(len(numbers)) * stride + first, chosen)
    if not math.isfinite(span := (stop - start) / step):
        raise ValueError(f"cannot count from {start} to {stop} in steps of {step}")
    return as_tensor(
        as_tensor(_counting(max(0, math.ceil(span))), f64) * step + start, _chosen(dtype, device)
    )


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
    """`num` evenly spaced numbers from `start` to `stop`, along a new first axis."""
    (count,), given = as_shape(as_int(num, "num")), common_dtype(start, stop)
    wide = c128 if given.is_complex else f64
    first, last, intervals = as_tensor(start, wide), as_tensor(stop, wide), max(1, count - bool(endpoint))
    index = _counting(count).reshape(count, *[1] * max(first.ndim, last.ndim))
    numbers = elementwise.where(index == intervals, last, index * ((last - first) / intervals) + first)
    chosen = _chosen(dtype, device, given if given.is_inexact else None)
    return as_tensor(numbers if chosen.is_inexact else elementwise.floor(numbers), chosen)


def _diagonals(shape: tuple[int, ...]) -> Tensor:
    """Each element's column less its row."""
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
    """A matrix with ones on the diagonal `k` places above the main one, and zeros elsewhere."""
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return as_tensor(_diagonals(shape) == as_int(k, "k"), _chosen(dtype, device))


@op
def tril(x: ArrayLike, /, k: int = 0) -> Tensor:
    """`x` with zeros above the diagonal `k` of its last two axes."""
    return elementwise.where(_diagonals(shape_of(x)) <= as_int(k, "k"), x, False)


@op
def triu(x: ArrayLike, /, k: int = 0) -> Tensor:
    """`x` with zeros below the diagonal `k` of its last two axes."""
    return elementwise.where(_diagonals(shape_of(x)) >= as_int(k, "k"), x, False)
