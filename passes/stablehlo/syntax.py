"""How MLIR spells numbers, arrays and locations."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from agog.ir import halves
from agog.ir.dtypes import DType
from agog.ir.graph import Location
from agog.ir.types import TensorType


def elements(array: Any, dtype: DType) -> str:
    """A NumPy array or scalar, with its exact bits. Halves come in float32."""
    if array.ndim:
        return f"[{', '.join(elements(part, dtype) for part in array)}]"
    if dtype.is_complex:
        return f"({elements(array.real, dtype.part)}, {elements(array.imag, dtype.part)})"
    if array.dtype.kind != "f":
        return str(array.item()).lower()
    shortest = float(np.format_float_scientific(array))  # MLIR too reads a decimal as a float64 first.
    if np.isfinite(array) and array.dtype.type(shortest) == array:
        digits, mark, exponent = repr(shortest).partition("e")
        return f"{digits}{'' if '.' in digits else '.0'}{mark}{exponent}"
    if dtype.is_half:
        return f"0x{int(halves.to_bits(array, dtype)):04X}"
    return f"0x{int(array.view(f'u{array.itemsize}')):0{2 * array.itemsize}X}"


def tensor(type: TensorType) -> str:
    if not type.dtype.is_complex:
        return str(type)
    return f"tensor<{''.join(f'{size}x' for size in type.shape)}complex<{type.dtype.part.mnemonic}>>"


def integers(numbers: Iterable[int]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def structure(name: str, **fields: object) -> str:
    """An attribute such as `#stablehlo.dot<...>`. Its empty lists are left out."""
    return f"#stablehlo.{name}<{', '.join(f'{key} = {x}' for key, x in fields.items() if x != [])}>"


def _string(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(x) if 32 <= x < 127 and x not in b'"\\' else f"\\{x:02X}" for x in data) + '"'


def location(at: Location) -> str:
    place = f"{_string(at.file)}:{at.line}:0"
    return f"loc({_string(at.name)}({place}))" if at.name else f"loc({place})"
