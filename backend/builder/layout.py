"""Maps the types that the builder takes to LLVM's.

A type is a dtype or a ctypes type, so that Python and generated code share one definition of every struct.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any, TypeAlias

from agog.backend.builder.text import POINTER, VOID
from agog.ir.dtypes import DType, f32, f64, i32, i64, u8, u64

MemoryType: TypeAlias = DType | type[Any]

_NUMBERS: dict[MemoryType, DType] = {
    ctypes.c_int32: i32,
    ctypes.c_int64: i64,
    ctypes.c_uint8: u8,
    ctypes.c_uint64: u64,
    ctypes.c_float: f32,
    ctypes.c_double: f64,
}


def as_dtype(of: MemoryType) -> DType | None:
    """The dtype of a number type; None for pointers, arrays and structs."""
    return of if isinstance(of, DType) else _NUMBERS.get(of)


def is_aggregate(of: MemoryType) -> bool:
    return isinstance(of, type) and issubclass(of, (ctypes.Structure, ctypes.Array))


def pointee(of: MemoryType) -> MemoryType:
    """What a pointer or array type holds. Untyped pointers point to bytes."""
    target = getattr(of, "_type_", None)
    return target if isinstance(target, type) else u8


def bytes_type(size: int) -> str:
    return f"[{size} x i8]"


def size_of(of: MemoryType) -> int:
    return of.itemsize if isinstance(of, DType) else ctypes.sizeof(of)


def vector_type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def register_type(of: MemoryType | None, lanes: int = 1) -> str:
    """The LLVM type of a value. A bool is one bit here and one byte in memory; a half is its bits."""
    return _register_type(of, lanes)  # type: ignore[arg-type]


@functools.cache
def _register_type(of: MemoryType | None, lanes: int) -> str:
    if of is None:
        return VOID
    if (dtype := as_dtype(of)) is None:
        return POINTER
    if dtype.is_float and not dtype.is_half:
        return vector_type("float" if dtype is f32 else "double", lanes)
    return vector_type(f"i{1 if dtype.kind == 'b' else dtype.bits}", lanes)


@functools.cache
def overload_suffix(type: str) -> str:
    """How the name of an intrinsic spells a type: `<8 x float>` is `v8f32`."""
    lanes, _, scalar = type.strip("<>").rpartition(" x ")
    return (lanes and f"v{lanes}") + {"float": "f32", "double": "f64", POINTER: "p0"}.get(scalar, scalar)
