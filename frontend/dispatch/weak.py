"""Weakly typed operands: Python numbers, which take the dtype of the tensor that they are combined with.

In `x * 2.5` the number is an input of the program, so `x * 3.5` reuses the same program. Where an op's body
does depend on the value, as `x ** 2` does, it asks through `fits`, `equals` or `pinned`. The program is then
cached only for the values that give the same answers.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.conversion import copy_of
from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import traced
from agog.ir.dtypes import f64, i64
from agog.ir.sizes import Size
from agog.ir.types import TensorType


def bits_of(number: float) -> int:
    """The number as a plan receives it, in an int64: an int itself, or the bits of a float64."""
    bits: int = struct.unpack("q", struct.pack("d", number))[0] if isinstance(number, float) else number
    return bits


class Weak:
    """What the body of an op gets for a Python number, or for a list of floats.

    An int or a float is in `number`. A list or a complex number is in `data`. `tensor` is the traced input
    for either. `limits` is the range of `bits` for which the program that is being traced is valid. If the
    number changes between the calls of a staged function, `origin` is what the user's code passed.
    """

    tensor: Tensor  # int64, float64 or complex128

    def __init__(
        self, number: float | None, data: Tensor | None = None, origin: HostNumber | None = None
    ) -> None:
        self.number, self.data, self.origin = number, data, origin
        self.type = (
            TensorType(i64 if isinstance(number, int) else f64, ())
            if data is None
            else TensorType(data.dtype, data.shape)
        )
        self.bits = 0 if number is None else bits_of(number)
        self.limits = i64.limits

    @classmethod
    def of_size(cls, size: Size) -> Weak:
        """A symbolic size as an operand. Comparing its `bits` adds guards."""
        weak = cls(size.example)
        weak.bits = size  # type: ignore[assignment]
        return weak

    def narrow(self, low: Any, high: Any) -> bool:
        """Whether `bits` is in [low, high]. `limits` shrinks to the values that give the same answer."""
        least, greatest = self.limits
        if self.bits < low:
            self.limits = least, min(greatest, low - 1)
        elif self.bits > high:
            self.limits = max(least, high + 1), greatest
        else:
            self.limits = max(least, low), min(greatest, high)
        return bool(low <= self.bits <= high)

    def __repr__(self) -> str:
        return repr(self.number)


def input_for(x: HostNumber) -> Tensor | None:
    """The tensor that stands for a number in the graph. None if it is to be a constant of the trace."""
    if (computed := x.program.in_graph(x)) is not None:
        return traced(computed)
    if not x.program.varies(x) or (type(x.value) is int and not i64.limits[0] <= x.value <= i64.limits[1]):
        return None
    if x.name not in x.program.inputs:
        x.program.inputs[x.name] = copy_of(np.asarray(x.value))
    tensor: Tensor = x.program.inputs[x.name]
    return tensor


def require_within(x: Weak, low: int, high: int) -> None:
    """Guard the open trace on the `bits` of `x` lying in [low, high], since an op's program needs that."""
    if x.origin is not None and low == high:
        x.origin.program.pin(x.origin)
    elif x.origin is not None:
        x.origin.program.require("{} <= {}({}) <= {}", low, bits_of, x.origin, high)


class MovingSlice(NamedTuple):
    """`slice(start, start + length, step)`, with the start passed at run time."""

    start: Weak
    length: int
    step: Any


def is_int(x: object) -> bool:
    return isinstance(x.number if isinstance(x, Weak) else x, int) and not isinstance(x, bool)


def fits(x: Any, low: float, high: float) -> bool:
    """Whether an int lies in [low, high]."""
    return x.narrow(low, high) if isinstance(x, Weak) else bool(low <= x <= high)


def equals(x: object, number: float) -> bool:
    """Whether `x` is a Python number equal to `number`, which must not be zero (0.0 or -0.0)."""
    if not isinstance(x, Weak):
        return isinstance(x, int | float) and x == number
    if x.number is None or (isinstance(x.number, int) and number != int(number)):
        return False
    bits = bits_of(type(x.number)(number))
    return x.narrow(bits, bits)


def pinned(x: Weak) -> Any:
    """The number itself. The program is then valid only for this value."""
    x.narrow(bits := int(x.bits), bits)
    return x.number
