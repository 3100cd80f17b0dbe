"""Memory in generated code: `p[i]`, `p + i`, `p.field`, and whole or partial vectors."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from agog.backend.builder.layout import (
    MemoryType,
    as_dtype,
    is_aggregate,
    pointee,
    register_type,
    size_of,
)
from agog.backend.builder.text import POINTER, VOID, Raw
from agog.backend.builder.values import Operand, Value
from agog.ir.dtypes import DType, boolean, i32, i64, u8

if TYPE_CHECKING:
    from agog.backend.builder.function import Builder

_assign = object.__setattr__  # `Pointer.__setattr__` emits a store to a struct's field.


@functools.cache
def _fields(struct: Any) -> dict[str, tuple[int, MemoryType]]:
    declared = (field for base in struct.__mro__ for field in vars(base).get("_fields_", ()))
    return {name: (getattr(struct, name).offset, of) for name, of in declared}


class Pointer:
    """An address, and the type of what lies there. Fields of a struct read and write as attributes."""

    __slots__ = ("element", "k", "raw")
    k: Builder
    raw: Raw
    element: MemoryType

    def __init__(self, k: Builder, raw: Raw, element: MemoryType) -> None:
        _assign(self, "k", k)
        _assign(self, "raw", raw)
        _assign(self, "element", element)

    def to(self, element: MemoryType) -> Pointer:
        """The same address, pointing to another type."""
        return Pointer(self.k, self.raw, element)

    @property
    def address(self) -> Value:
        return Value(self.k, self.k.ir.cast("ptrtoint", self.raw, register_type(i64)), i64)

    @property
    def is_null(self) -> Value:
        return self == self.k.null()

    def __eq__(self, other: Pointer) -> Value:  # type: ignore[override]
        return Value(
            self.k, self.k.ir.binary("icmp eq", self.raw, other.raw, register_type(boolean)), boolean
        )

    def __ne__(self, other: Pointer) -> Value:  # type: ignore[override]
        return ~(self == other)

    def __bool__(self) -> bool:
        raise TypeError("this pointer exists only when the generated code runs: use is_null")

    def __add__(self, index: Operand) -> Pointer:
        if isinstance(index, int) and index == 0:
            return self
        at = index.astype(i64) if isinstance(index, Value) else self.k.constant(i64, index)
        return Pointer(self.k, self.k.ir.offset(self.raw, size_of(self.element), at.raw), self.element)

    def inside(self, index: Value) -> Pointer:
        """`self + index`, where that is known to lie in the same allocation. It helps LLVM vectorise."""
        return Pointer(
            self.k, self.k.ir.offset(self.raw, size_of(self.element), index.raw, True), self.element
        )

    def __getitem__(self, index: Operand) -> Any:
        """The number or pointer at `index`; for a struct or an array, a pointer to it."""
        at, element = self + index, self.element
        if is_aggregate(element):
            return at if hasattr(element, "_fields_") else at.to(pointee(element))
        if as_dtype(element) is None:
            return Pointer(self.k, self.k.ir.load(POINTER, at.raw, align=8), pointee(element))
        return at.load()

    def __setitem__(self, index: Operand, value: Operand | Pointer) -> None:
        if isinstance(value, Pointer):
            self.k.ir.store(value.raw, (self + index).raw, align=8)
        else:
            self.store(index, self.k.convert(value, self._dtype))

    def field(self, name: str) -> Pointer:
        """The address of a struct's field."""
        struct: Any = self.element
        offset, of = _fields(struct)[name]
        return (self.to(u8) + offset).to(of)

    def __getattr__(self, name: str) -> Any:
        return self.field(name)[0]

    def __setattr__(self, name: str, value: Operand | Pointer) -> None:
        self.field(name)[0] = value

    @property
    def _dtype(self) -> DType:
        dtype = as_dtype(self.element)
        if dtype is None:
            raise TypeError(f"{self.element} is not a number type")
        return dtype

    def load(self, index: Operand = 0, lanes: int = 1, count: Value | None = None) -> Value:
        """`lanes` adjacent elements. With `count`, touch only that many; the other lanes are zero."""
        k, at, dtype = self.k, self + index, self._dtype
        if dtype is boolean:
            return at.to(u8).load(0, lanes, count) != 0
        vector = register_type(dtype, lanes)
        # A mapped file can have weights at any address.
        align = 1 if k.machine.allows_unaligned_loads else dtype.itemsize
        if count is None:
            return Value(k, k.ir.load(vector, at.raw, align), dtype, lanes)
        zero = k.constant(dtype, 0, lanes)
        if k.machine.can_mask(dtype):
            arguments = [at.raw, k.constant(i32, align).raw, k.first(count, lanes).raw, zero.raw]
            return zero.like(k.intrinsic("masked.load", vector, arguments, [vector, POINTER]))
        staging = k.array(dtype, lanes)
        staging.store(0, zero)
        with k.loop(0, count.minimum(lanes)) as i:
            staging[i] = at[i]
        return staging.load(0, lanes)

    def store(self, index: Operand, value: Value, count: Value | None = None) -> None:
        """Write the lanes of `value`, or the first `count` of them, to adjacent elements."""
        k, at, dtype = self.k, self + index, self._dtype
        if value.dtype is not dtype:
            raise TypeError(f"cannot store {value.dtype} as {dtype}")
        if dtype is boolean:
            at.to(u8).store(0, value.astype(u8), count)
        elif count is None:
            k.ir.store(value.raw, at.raw, align=dtype.itemsize)
        elif k.machine.can_mask(dtype) and not k.machine.has_slow_masked_stores:
            mask = k.first(count, value.lanes)
            arguments = [value.raw, at.raw, k.constant(i32, dtype.itemsize).raw, mask.raw]
            k.intrinsic("masked.store", VOID, arguments, [value.raw.type, POINTER])
        else:
            with k.branch(count >= value.lanes) as (whole, partial):
                with whole:
                    at.store(0, value)
                with partial:
                    at._store_in_pieces(value, count.maximum(0))

    def _store_in_pieces(self, value: Value, count: Value) -> None:
        """Store the first `count` lanes, by one store for each bit of `count`: 7 lanes go as 4, 2 and 1.

        The number of lanes must be a power of two, and `count` less than that.
        """
        while half := value.lanes // 2:
            rest = self.k.local(value.dtype, value.shuffle(range(half)), half)
            with self.k.when(count & half != 0):
                self.store(count & -value.lanes, rest.value)
                rest.value = value.shuffle(range(half, value.lanes))
            value = rest.value

    def store_unaligned(self, value: Value) -> None:
        """Write the lanes of `value` at this address, which may be any."""
        self.k.ir.store((value.astype(u8) if value.dtype is boolean else value).raw, self.raw, align=1)

    def gather(self, indices: Value) -> Value:
        """The element at each lane's index."""
        if indices.lanes == 1:
            return self.load(indices)
        return self.k.vector([self.load(indices.lane(lane)) for lane in range(indices.lanes)])

    def prefetch(self) -> None:
        """Ask for this cache line ahead of a read. Any address is safe."""
        read, keep, data = (self.k.constant(i32, n).raw for n in (0, 3, 1))
        self.k.intrinsic("prefetch", VOID, [self.raw, read, keep, data], [POINTER])

    def atomic_load(self) -> Value:
        """Read indivisibly. This and the two methods below are sequentially consistent."""
        type = register_type(self._dtype)
        raw = self.k.ir.value(type, f"load atomic {type}, {self.raw} seq_cst, align 8")
        return Value(self.k, raw, self._dtype)

    def atomic(self, operation: str, operand: Operand) -> Value:
        """Apply "add", "sub" or "xchg" indivisibly, and return what was there before."""
        value = self.k.convert(operand, self._dtype)
        return value.like(self.k.ir.atomic(operation, self.raw, value.raw, "seq_cst"))

    def atomic_claim(self, operand: Operand) -> Value:
        """Store it if 0 is there, indivisibly, and return whether that was so."""
        k, value = self.k, self.k.convert(operand, self._dtype)
        outcome = k.ir.compare_exchange(self.raw, value.constant(0).raw, value.raw, "seq_cst")
        return Value(k, k.ir.member(outcome, 1, register_type(boolean)), boolean)
