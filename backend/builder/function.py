"""`Builder`, which emits the body of one function: constants, local variables and structured control flow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agog.backend.builder.layout import (
    MemoryType,
    as_dtype,
    bytes_type,
    overload_suffix,
    pointee,
    register_type,
    size_of,
)
from agog.backend.builder.pointers import Pointer
from agog.backend.builder.text import POINTER, VOID, Block, Body, Raw
from agog.backend.builder.values import Operand, Value, constant, constant_vector
from agog.ir.dtypes import DType, i32, i64, u8

if TYPE_CHECKING:
    from agog.backend.builder.module import Module


class Local:
    """A mutable variable, read and written through `value`. LLVM keeps it in a register."""

    def __init__(self, k: Builder, of: MemoryType, lanes: int) -> None:
        self._k, self._of, self._lanes = k, of, lanes
        self._type = register_type(of, lanes)
        self._slot = k.ir.allocate(self._type)

    @property
    def value(self) -> Any:
        return self._k.wrap(self._k.ir.load(self._type, self._slot), self._of, self._lanes)

    @value.setter
    def value(self, value: Operand | Pointer) -> None:
        self._k.ir.store(self._k.unwrap(value, self._of, self._lanes), self._slot)


@dataclass(frozen=True)
class Loop:
    """The `break` and `continue` of a `Builder.repeat` block."""

    _k: Builder
    _start: Block
    _end: Block

    def leave(self) -> None:
        self._k.jump(self._end)

    def again(self) -> None:
        self._k.jump(self._start)

    def leave_if(self, condition: Value) -> None:
        following = self._k.ir.new_block()
        self._k.ir.branch(condition.raw, self._end, following)
        self._k.ir.block = following


class Builder:
    """Appends to one function. By convention it is called `k`."""

    def __init__(self, module: Module, result: MemoryType | None) -> None:
        self.module, self.machine, self._result, self.ir = module, module.machine, result, Body()

    # Values

    def lanes(self, dtype: DType) -> int:
        return self.machine.lanes(dtype)

    def constant(self, dtype: DType, number: float, lanes: int = 1) -> Value:
        return constant(self, dtype, number, lanes)

    def convert(self, x: Operand, dtype: DType, lanes: int = 1) -> Value:
        """`x` as a Value with these lanes. A Value must already have the dtype."""
        if not isinstance(x, Value):
            return constant(self, dtype, x, lanes)
        if x.dtype is not dtype:
            raise TypeError(f"expected {dtype}, found {x.dtype}")
        return x if x.lanes == lanes else x.splat(lanes)

    def vector(self, scalars: Sequence[Value]) -> Value:
        result = self.constant(scalars[0].dtype, 0, len(scalars))
        for lane, scalar in enumerate(scalars):
            result = result.with_lane(lane, scalar)
        return result

    def iota(self, dtype: DType, lanes: int) -> Value:
        """Each lane's own number."""
        if lanes == 1:
            return self.constant(dtype, 0)
        return Value(self, constant_vector(dtype, tuple(range(lanes))), dtype, lanes)

    def first(self, count: Value, lanes: int) -> Value:
        """A mask of the first `count` lanes. `count` must fit in 32 bits."""
        return self.iota(i32, lanes) < count.astype(i32)

    def null(self, element: MemoryType = u8) -> Pointer:
        return Pointer(self, Raw(POINTER, "null"), element)

    def pointer(self, address: Value, element: MemoryType = u8) -> Pointer:
        return Pointer(self, self.ir.cast("inttoptr", address.raw, POINTER), element)

    def choose(self, condition: Value, if_true: Pointer, if_false: Pointer) -> Pointer:
        return Pointer(self, self.ir.select(condition.raw, if_true.raw, if_false.raw), if_true.element)

    # Storage

    def local(self, of: MemoryType, initial: Operand | Pointer, lanes: int = 1) -> Local:
        local = Local(self, of, lanes)
        local.value = initial
        return local

    def array(self, element: MemoryType, count: int) -> Pointer:
        """Uninitialised stack memory that lasts until the function returns."""
        return Pointer(self, self.ir.allocate(bytes_type(size_of(element) * count), 16), element)

    def table(self, dtype: DType, numbers: Sequence[float]) -> Pointer:
        """Read-only numbers in the module."""
        return Pointer(self, self.module.table(dtype, tuple(numbers)), dtype)

    def symbol(self, name: str, element: MemoryType, *, define: bool = False) -> Pointer:
        """A global variable of the process, or with `define` a zeroed one that this module exports."""
        return Pointer(self, self.module.variable(name, size_of(element), define), element)

    # Control flow

    @property
    def straight_run(self) -> int:
        """How many instructions there have been since the last branch."""
        return len(self.ir.block.lines)

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Loop]:
        """Like `while True`. The block ends it with `leave` or `leave_if`."""
        start, end = self.ir.new_block(), self.ir.new_block()
        self.ir.jump(start, start)
        yield Loop(self, start, end)
        self.ir.jump(start, end)

    @contextlib.contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Like `for i in range(start, stop, step)`, for a positive step."""
        counter = self.local(i64, start)
        with self.repeat() as loop:
            index = counter.value
            loop.leave_if(index >= stop)
            yield index
            counter.value = index + step

    @contextlib.contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        """Run the body if a scalar condition holds."""
        body, end = self.ir.new_block(), self.ir.new_block()
        self.ir.branch(condition.raw, body, end, likely)
        self.ir.block = body
        yield
        self.ir.jump(end, end)

    @contextlib.contextmanager
    def branch(self, condition: Value, likely: bool | None = None) -> Iterator[tuple[Any, Any]]:
        """`with k.branch(c) as (then, otherwise):`, and a `with` block for each of the two."""
        then, otherwise, end = (self.ir.new_block() for _ in range(3))
        self.ir.branch(condition.raw, then, otherwise, likely)
        yield self._arm(then, end), self._arm(otherwise, end)

    @contextlib.contextmanager
    def _arm(self, block: Block, end: Block) -> Iterator[None]:
        self.ir.block = block
        yield
        self.ir.jump(end, end)

    def ret(self, value: Operand | Pointer | None = None) -> None:
        """Return from the generated function. Whatever the block emits after this is unreachable."""
        if self._result is None:
            self.ir.effect("ret void")
        else:
            assert value is not None
            self.ir.effect(f"ret {self.unwrap(value, self._result)}")
        self.ir.block = self.ir.new_block()

    def call(self, function: Pointer, result: MemoryType | None, *arguments: Value | Pointer) -> Any:
        """Call the function at an address."""
        raw = self.ir.call(register_type(result), function.raw.name, [x.raw for x in arguments])
        return None if result is None else self.wrap(raw, result)

    def pause(self) -> None:
        """Tell the processor that this is a spin loop."""
        if self.machine.is_x86:
            self.intrinsic("x86.sse2.pause", VOID, [], [])
        else:  # Arm's own hint, `yield`, takes no time on a core with one thread, and so would not wait.
            self.refetch_instructions()

    def refetch_instructions(self) -> None:
        """Drop the instructions that this core has fetched ahead, before it runs code that another wrote.

        On Arm, no atomic orders the fetching of instructions. On x86 there is nothing to do for code in newly
        mapped pages.
        """
        if not self.machine.is_x86:
            self.intrinsic("aarch64.isb", VOID, [self.constant(i32, 15).raw], [])  # 15 is the whole system.

    # For this package only

    def jump(self, block: Block) -> None:
        self.ir.jump(block, self.ir.new_block())

    def wrap(self, raw: Raw, of: MemoryType, lanes: int = 1) -> Any:
        dtype = as_dtype(of)
        return Pointer(self, raw, pointee(of)) if dtype is None else Value(self, raw, dtype, lanes)

    def unwrap(self, x: Operand | Pointer, of: MemoryType, lanes: int = 1) -> Raw:
        dtype = as_dtype(of)
        if isinstance(x, Pointer) and dtype is None:
            return x.raw
        if isinstance(x, Pointer) or dtype is None:
            raise TypeError(f"expected {of}, found {x}")
        return self.convert(x, dtype, lanes).raw

    def intrinsic(self, name: str, result: str, arguments: list[Raw], overloads: list[str]) -> Raw:
        """Call an LLVM intrinsic, whose full name ends with the types in `overloads`."""
        name = ".".join(["llvm", name, *map(overload_suffix, overloads)])
        callee = self.module.declare(name, result, (x.type for x in arguments))
        return self.ir.call(result, callee.name, arguments)
