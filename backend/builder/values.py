"""`Value`, a scalar or a vector in generated code. Its operators emit instructions, chosen by its dtype.

It wraps an LLVM value, and has nothing to do with `agog.ir.Value`, which is a tensor in a graph.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from agog.backend.builder import halves
from agog.backend.builder.layout import register_type
from agog.backend.builder.text import Raw, listed
from agog.ir.dtypes import BY_NAME, DType, boolean, f32, f64, i32, i64
from agog.ir.halves import to_bits

if TYPE_CHECKING:
    from agog.backend.builder.function import Builder

Operand: TypeAlias = "Value | int | float"


def constant(k: Builder, dtype: DType, number: float, lanes: int = 1) -> Value:
    # Most are small integers. Floats are not looked up, since -0.0 would find 0.0.
    make = _recent_constant if isinstance(number, int) else _constant
    return Value(k, make(dtype, number, lanes), dtype, lanes)


def _constant(dtype: DType, number: float, lanes: int) -> Raw:
    if lanes > 1:
        return Raw(register_type(dtype, lanes), f"splat ({_constant(dtype, number, 1)})")
    if dtype.is_half:
        literal = str(int(to_bits(number, dtype)))
    elif dtype.is_float:  # LLVM spells a float32 too by the bits of a float64.
        literal = "0x" + struct.pack(">d", ctypes.c_float(number).value if dtype is f32 else number).hex()
    elif isinstance(number, float):
        raise TypeError(f"{number} is not a value of {dtype}")
    else:
        literal = str(int(number))
    return Raw(register_type(dtype), literal)


def literals(dtype: DType, numbers: Iterable[float]) -> str:
    """The elements of a constant vector or array."""
    return listed(_constant(dtype, number, 1) for number in numbers)


@functools.lru_cache(256)
def constant_vector(dtype: DType, numbers: tuple[int, ...]) -> Raw:
    return Raw(f"<{len(numbers)} x {register_type(dtype)}>", f"<{literals(dtype, numbers)}>")


_recent_constant = functools.lru_cache(1024)(_constant)


def _computable(x: Value) -> Value:
    if x.dtype.is_half:
        raise TypeError(f"there is no arithmetic on {x.dtype}: convert it to float32")
    return x


def _operands(x: Value, other: Operand) -> tuple[Value, Value]:
    """`x.unify(other)`, for arithmetic."""
    if isinstance(other, Value) and other.lanes > x.lanes:
        return _computable(x).splat(other.lanes), x.k.convert(other, x.dtype, other.lanes)
    return _computable(x), x.k.convert(other, x.dtype, x.lanes)


def _arithmetic(on_float: str, on_signed: str, on_unsigned: str = "") -> tuple[Any, Any]:
    """An operator and its reflection, from the instruction for each kind of dtype."""
    names = {"f": on_float, "i": on_signed}

    def forward(self: Value, other: Operand) -> Value:
        a, b = _operands(self, other)
        name = names.get(a.dtype.kind, on_unsigned or on_signed)
        if not name:
            raise TypeError(f"there is no {on_float or on_signed} on {a.dtype}")
        return Value(a.k, a.k.ir.binary(name, a.raw, b.raw), a.dtype, a.lanes)

    def reflected(self: Value, other: float) -> Value:
        return forward(self.constant(other), self)

    return forward, reflected


def _comparison(on_float: str, on_signed: str, on_unsigned: str) -> Any:
    names = {"f": f"fcmp {on_float}", "i": f"icmp {on_signed}"}

    def compare(self: Value, other: Operand) -> Value:
        a, b = _operands(self, other)
        name = names.get(a.dtype.kind) or f"icmp {on_unsigned}"
        return Value(
            a.k, a.k.ir.binary(name, a.raw, b.raw, register_type(boolean, a.lanes)), boolean, a.lanes
        )

    return compare


_Binary: TypeAlias = Callable[["Value", "Value | int | float"], "Value"]


class Value:
    """A scalar or a vector. A scalar meeting a vector is spread over its lanes, and a Python number
    takes the other side's dtype. `//` and `%` truncate, as the hardware does."""

    __slots__ = ("dtype", "k", "lanes", "raw")

    def __init__(self, k: Builder, raw: Raw, dtype: DType, lanes: int = 1) -> None:
        self.k, self.raw, self.dtype, self.lanes = k, raw, dtype, lanes

    __add__: _Binary
    __radd__: _Binary
    __sub__: _Binary
    __rsub__: _Binary
    __mul__: _Binary
    __rmul__: _Binary
    __truediv__: _Binary
    __rtruediv__: _Binary
    __floordiv__: _Binary = _arithmetic("", "sdiv", "udiv")[0]
    __mod__: _Binary = _arithmetic("", "srem", "urem")[0]
    __and__: _Binary = _arithmetic("", "and")[0]
    __or__: _Binary = _arithmetic("", "or")[0]
    __xor__: _Binary = _arithmetic("", "xor")[0]
    __lshift__: _Binary = _arithmetic("", "shl")[0]
    __rshift__: _Binary = _arithmetic("", "ashr", "lshr")[0]
    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "")
    __lt__: _Binary = _comparison("olt", "slt", "ult")
    __le__: _Binary = _comparison("ole", "sle", "ule")
    __gt__: _Binary = _comparison("ogt", "sgt", "ugt")
    __ge__: _Binary = _comparison("oge", "sge", "uge")
    __eq__: _Binary = _comparison("oeq", "eq", "eq")  # type: ignore[assignment]
    # As in Python, only this holds for a NaN.
    __ne__: _Binary = _comparison("une", "ne", "ne")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("this value exists only when the generated code runs: use k.when or select")

    def __neg__(self) -> Value:
        if not self.dtype.is_float:
            return 0 - self
        return self.like(self.k.ir.value(self.raw.type, f"fneg {_computable(self).raw}"))

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype is boolean else -1)

    def __abs__(self) -> Value:
        return self._intrinsic("fabs") if self.dtype.is_float else (self < 0).select(-self, self)

    def like(self, raw: Raw) -> Value:
        return Value(self.k, raw, self.dtype, self.lanes)

    def constant(self, number: float) -> Value:
        """`number`, with this value's dtype and lanes."""
        return constant(self.k, self.dtype, number, self.lanes)

    def unify(self, *others: Operand) -> list[Value]:
        """This value and `others`, all with the same lanes."""
        lanes = max([self.lanes, *(x.lanes for x in others if isinstance(x, Value))])
        return [self.k.convert(x, self.dtype, lanes) for x in (self, *others)]

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Choose lane by lane. At least one side must be a Value."""
        if isinstance(if_true, Value):
            a, b = if_true.unify(if_false)
        else:
            assert isinstance(if_false, Value)
            b, a = if_false.unify(if_true)
        if self.lanes > 1:
            a, b = a.splat(self.lanes), b.splat(self.lanes)
        return a.like(self.k.ir.select(self.raw, a.raw, b.raw))

    def minimum(self, other: Operand) -> Value:
        """The lesser; `other` if either is NaN."""
        return (self < other).select(self, other)

    def maximum(self, other: Operand) -> Value:
        """The greater; `other` if either is NaN."""
        return (self > other).select(self, other)

    def _intrinsic(self, name: str, *others: Operand) -> Value:
        first, *rest = _computable(self).unify(*others)
        arguments = [x.raw for x in (first, *rest)]
        return first.like(self.k.intrinsic(name, first.raw.type, arguments, [first.raw.type]))

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, rounded once. A slow library call on a machine without FMA."""
        return self._intrinsic("fma", factor, addend)

    def muladd(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, rounded once where the machine can, else twice."""
        return self.fma(factor, addend) if self.k.machine.has_fma else self * factor + addend

    def sqrt(self) -> Value:
        return self._intrinsic("sqrt")

    def floor(self) -> Value:
        return self._intrinsic("floor")

    def ceil(self) -> Value:
        return self._intrinsic("ceil")

    def trunc(self) -> Value:
        return self._intrinsic("trunc")

    def rint(self) -> Value:
        """The nearest whole number, with ties to even."""
        return self._intrinsic("rint")

    def copysign(self, sign: Operand) -> Value:
        return self._intrinsic("copysign", sign)

    @property
    def has_ldexp(self) -> bool:
        """Whether it fills whole registers of a machine that has the instruction."""
        return self.k.machine.has("avx512f") and self.lanes * self.dtype.bits in (512, 1024)

    def ldexp(self, exponent: Value) -> Value:
        """`self * 2**exponent`, rounded once. The exponent is a whole number, as a float."""
        k, lanes = self.k, self.k.machine.lanes(self.dtype)
        if self.lanes > lanes:
            low, high = (
                self.shuffle(x).ldexp(exponent.shuffle(x)) for x in (range(lanes), range(lanes, 2 * lanes))
            )
            return low.shuffle(range(2 * lanes), high)
        every_lane, usual_rounding = constant(k, BY_NAME[f"int{lanes}"], -1), constant(k, i32, 4)
        arguments = [x.raw for x in (self, exponent, self, every_lane, usual_rounding)]
        name = f"x86.avx512.mask.scalef.{'ps' if self.dtype.bits == 32 else 'pd'}.512"
        return self.like(k.intrinsic(name, self.raw.type, arguments, []))

    def leading_zeros(self) -> Value:
        zero_is_poison = constant(self.k, boolean, 0).raw
        return self.like(self.k.intrinsic("ctlz", self.raw.type, [self.raw, zero_is_poison], [self.raw.type]))

    def astype(self, dtype: DType) -> Value:
        """Convert as C does: a float outside an integer's range gives an unspecified value."""
        source = self.dtype
        if dtype is source:
            return self
        if source.is_half or dtype.is_half:
            return halves.convert(self, dtype)
        if dtype is boolean:
            return self != 0
        if source is i64 and dtype is f64 and self.lanes > 1 and not self.k.machine.converts_long_vectors:
            return self._long_as_double()
        if source.is_float and dtype.is_float:
            convert = "fpext" if dtype.bits > source.bits else "fptrunc"
        elif source.is_float:
            convert = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.is_float:
            convert = "sitofp" if source.kind == "i" else "uitofp"
        elif dtype.bits < source.bits:
            convert = "trunc"
        else:  # Nothing is emitted between equal widths.
            convert = "sext" if source.kind == "i" else "zext"
        raw = self.k.ir.cast(convert, self.raw, register_type(dtype, self.lanes))
        return Value(self.k, raw, dtype, self.lanes)

    def _long_as_double(self) -> Value:
        """int64 as float64. Each half becomes the low bits of a large float, and only their sum rounds."""
        bits = self.as_bits("uint")
        high = ((bits >> 32) ^ 0x45300000_80000000).bitcast(f64)  # 2^84 + 2^63 + the upper half
        low = ((bits & 0xFFFFFFFF) | 0x43300000_00000000).bitcast(f64)  # 2^52 + the lower half
        return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low

    def bitcast(self, dtype: DType) -> Value:
        """The same bits read as `dtype`; the number of lanes follows from the widths."""
        lanes = self.lanes * self.dtype.bits // dtype.bits
        return Value(self.k, self.k.ir.cast("bitcast", self.raw, register_type(dtype, lanes)), dtype, lanes)

    def as_bits(self, kind: str = "int") -> Value:
        """The same bits as an "int" or "uint" of the same width."""
        return self.bitcast(BY_NAME[f"{kind}{self.dtype.bits}"])

    def splat(self, lanes: int) -> Value:
        """This scalar in every lane."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot mix vectors of {self.lanes} and {lanes} lanes")
        return constant(self.k, self.dtype, 0, lanes).with_lane(0, self).shuffle([0] * lanes)

    def lane(self, index: Operand) -> Value:
        if self.lanes == 1:
            return self
        at = index if isinstance(index, Value) else constant(self.k, i32, index)
        raw = self.k.ir.value(register_type(self.dtype), f"extractelement {self.raw}, {at.raw}")
        return Value(self.k, raw, self.dtype)

    def with_lane(self, index: int, scalar: Value) -> Value:
        return self.like(
            self.k.ir.value(self.raw.type, f"insertelement {self.raw}, {scalar.raw}, i32 {index}")
        )

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes that `order` picks from this vector followed by `other`."""
        if len(order) == 1 and other is None:
            return self.lane(order[0])
        operands = self.raw, (self if other is None else other).raw, constant_vector(i32, tuple(order))
        raw = self.k.ir.value(register_type(self.dtype, len(order)), f"shufflevector {listed(operands)}")
        return Value(self.k, raw, self.dtype, len(order))

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes in a fixed tree, halving them at each step."""
        value = self
        while value.lanes > 1:
            half = value.lanes // 2
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value

    def sum(self) -> Value:
        return self.reduce(lambda a, b: a + b)

    def any(self) -> Value:
        """Whether any lane of a bool vector is set."""
        if self.lanes == 1:
            return self
        raw = self.k.intrinsic("vector.reduce.or", register_type(boolean), [self.raw], [self.raw.type])
        return Value(self.k, raw, boolean)
