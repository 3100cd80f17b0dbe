"""The element types. Each is a singleton, so the library compares them with `is`."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class DType:
    """The type of a tensor's elements. `np.dtype(t)` gives NumPy's equivalent."""

    name: str
    kind: Literal["b", "i", "u", "f", "c"]
    itemsize: int
    storage: np.dtype[Any]
    """What NumPy can hold the elements in with no other package: for bfloat16, their bits."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype for this one. That of bfloat16 needs the package ml_dtypes."""
        return _numpy_bfloat16() if self is bf16 else self.storage

    @property
    def type(self) -> Any:
        """NumPy's scalar type for this dtype, such as `np.float32`, which SciPy asks a result's dtype for."""
        return self.dtype.type

    @property
    def bits(self) -> int:
        """The size of one element, in bits."""
        return 8 * self.itemsize

    @property
    def is_float(self) -> bool:
        """Whether this is a real float dtype."""
        return self.kind == "f"

    @property
    def is_complex(self) -> bool:
        """Whether this is complex64 or complex128."""
        return self.kind == "c"

    @property
    def is_inexact(self) -> bool:
        """Whether this is a float or a complex type: one that has gradients."""
        return self.kind in "fc"

    @property
    def part(self) -> DType:
        """The dtype of a complex number's real and imaginary parts. Any other is its own."""
        return f32 if self is c64 else f64 if self is c128 else self

    @property
    def complex(self) -> DType:
        """The least complex dtype that holds this float or complex one."""
        return c128 if self.part is f64 else c64

    @property
    def is_half(self) -> bool:
        """Whether this is float16 or bfloat16, which hold numbers but compute in float32."""
        return self.kind == "f" and self.itemsize == 2

    @property
    def wide(self) -> DType:
        """The dtype in which arithmetic on this one is done."""
        return f32 if self.is_half else self

    @property
    def is_integer(self) -> bool:
        """Whether this is a signed or an unsigned integer dtype, which bool is not."""
        return self.kind in "iu"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of a bool or integer type."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1

    @property
    def mnemonic(self) -> str:
        """The spelling in IR text."""
        if self is bf16:
            return "bf16"
        return "i1" if self.kind == "b" else f"{'ui' if self.kind == 'u' else self.kind}{self.bits}"

    def __eq__(self, other: object) -> bool:
        """A dtype also equals its name and NumPy's scalar type, which are accepted wherever it is."""
        if self is bf16 and sys.modules.get("ml_dtypes") is None:
            return other is self or (isinstance(other, str) and other == self.name)
        if isinstance(other, np.dtype):
            return other == self.dtype
        return other is self or other is self.dtype.type or (isinstance(other, str) and other == self.name)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


BY_NAME: dict[str, DType] = {}


def named(name: str) -> DType:
    return BY_NAME[name]


def _numpy_bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise ModuleNotFoundError(
            "NumPy has no bfloat16 without the package ml_dtypes: install it, or first convert to float32",
            name="ml_dtypes",
        ) from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _define(name: str, kind: Literal["b", "i", "u", "f", "c"], storage: str = "") -> DType:
    held = np.dtype(storage or name)
    BY_NAME[name] = DType(name, kind, held.itemsize, held)
    return BY_NAME[name]


boolean = _define("bool", "b")
i8, i16, i32, i64 = (_define(f"int{bits}", "i") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (_define(f"uint{bits}", "u") for bits in (8, 16, 32, 64))
f16, f32, f64 = (_define(f"float{bits}", "f") for bits in (16, 32, 64))
c64, c128 = (_define(f"complex{bits}", "c") for bits in (64, 128))
bf16 = _define("bfloat16", "f", storage="uint16")
