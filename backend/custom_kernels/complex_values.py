"""Complex arithmetic in generated code, on a pair of scalars or vectors."""

from __future__ import annotations

from dataclasses import dataclass

from agog.backend.builder import Builder, Operand, Pointer, Value
from agog.ir.dtypes import DType


@dataclass(frozen=True, eq=False)
class Complex:
    real: Value
    imag: Value

    @staticmethod
    def load(memory: Pointer, index: Operand, lanes: int = 1) -> Complex:
        """From memory in which the lanes of each real part are followed by those of its imaginary part."""
        at = memory + index * (2 * lanes)
        return Complex(at.load(0, lanes), at.load(lanes, lanes))

    def store(self, memory: Pointer, index: Operand) -> None:
        at = memory + index * (2 * self.real.lanes)
        at.store(0, self.real)
        at.store(self.real.lanes, self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real.unify(self.imag, other.real, other.imag)
        return Complex(a.muladd(c, -(b * d)), a.muladd(d, b * c))

    def scaled(self, factor: Operand) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def plus_scaled(self, other: Complex, factor: Operand) -> Complex:
        return Complex(other.real.muladd(factor, self.real), other.imag.muladd(factor, self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_minus_i(self) -> Complex:
        return Complex(self.imag, -self.real)

    def astype(self, dtype: DType) -> Complex:
        return Complex(self.real.astype(dtype), self.imag.astype(dtype))


class ComplexLocal:
    """A mutable variable, as `Builder.local` makes for real numbers."""

    def __init__(self, k: Builder, initial: Complex) -> None:
        self._real, self._imag = (k.local(x.dtype, x, x.lanes) for x in (initial.real, initial.imag))

    @property
    def value(self) -> Complex:
        return Complex(self._real.value, self._imag.value)

    @value.setter
    def value(self, z: Complex) -> None:
        self._real.value, self._imag.value = z.real, z.imag
