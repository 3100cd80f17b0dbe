"""The Array API's functions on dtypes: their limits, kinds and promotion. They are plain Python, not ops."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import located
from agog.frontend.ops.promotion import own_dtype, promote_types, with_number
from agog.frontend.tensor import DTypeLike
from agog.ir.dtypes import BY_NAME, DType, bf16, boolean


class FloatInfo(NamedTuple):
    """The result of `finfo`. `eps` is the gap between 1 and the next float, and `min` is `-max`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    """The result of `iinfo`."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return as_dtype(x if isinstance(x, DType | type) else getattr(x, "dtype", x))


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of a tensor's. A complex dtype has those of its parts.

    Returns:
        A named tuple of `bits`, `eps`, `max`, `min`, `smallest_normal` and `dtype`. The limits are Python
        floats.

    Raises:
        ValueError: For an integer dtype or bool.

    Example:
        >>> ag.finfo(ag.float16).max
        65504.0
    """
    dtype = _dtype_of(type).part
    if not dtype.is_float:
        raise located(ValueError(f"needs a float dtype, not {dtype}"), "finfo")
    if dtype is bf16:
        greatest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, greatest, -greatest, 2.0**-126, dtype)
    info = np.finfo(dtype.dtype)
    eps, greatest, least, smallest = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, greatest, least, smallest, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's.

    Returns:
        A named tuple of `bits`, `max`, `min` and `dtype`.

    Raises:
        ValueError: For any other dtype.

    Example:
        >>> ag.iinfo(ag.int8).min
        -128
    """
    dtype = _dtype_of(type)
    if not dtype.is_integer:
        raise located(ValueError(f"needs an integer dtype, not {dtype}"), "iinfo")
    least, greatest = dtype.limits
    return IntegerInfo(dtype.bits, greatest, least, dtype)


_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether a dtype is of some kind.

    Args:
        dtype: The dtype to test.
        kind: A dtype; or "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex
            floating" or "numeric"; or a tuple of these, of which any may match.

    Example:
        >>> ag.isdtype(ag.uint8, "integral")
        True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str) or kind in BY_NAME:
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise located(ValueError(f"there is no kind {kind!r}; the kinds are {', '.join(_KINDS)}"), "isdtype")
    return as_dtype(dtype).kind in _KINDS[kind]


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Whether `to` holds every value of a dtype, or of a tensor's, and is of the same kind.

    The kinds are bool, integers, and floats with complex numbers. So an integer never casts to a float, as it
    can in NumPy.

    Example:
        >>> ag.can_cast(ag.uint8, ag.int16), ag.can_cast(ag.int8, ag.float32)
        (True, False)
    """
    source, target = _dtype_of(from_), as_dtype(to)
    groups = {{"u": "i", "c": "f"}.get(dtype.kind, dtype.kind) for dtype in (source, target)}
    return len(groups) == 1 and promote_types(source, target) is target


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype to which these tensors, dtypes and Python numbers promote.

    A Python number takes the dtype of the rest, unless it is of a higher kind. An integer dtype with a float
    one gives that float, where NumPy may give a wider one.

    Example:
        >>> ag.result_type(ag.int8, 1), ag.result_type(ag.int64, ag.float32)
        (int8, float32)
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one tensor or dtype")
    dtype, numbers = boolean, [x for x in arrays_and_dtypes if x.__class__ in (bool, int, float, complex)]
    for x in arrays_and_dtypes:
        if type(x) not in (bool, int, float, complex):
            dtype = promote_types(dtype, _dtype_of(x))
    return functools.reduce(with_number, map(own_dtype, numbers), dtype)
