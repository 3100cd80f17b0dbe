"""Reads a kernel's parameters inside the kernel, in the order in which its schedule listed them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from agog.backend.builder import Builder, Pointer, Value, gpu
from agog.backend.cuda.launch import MAX_PARAMS, Code
from agog.ir.dtypes import DType, i64, u64


class Divisor(NamedTuple):
    """A run-time divisor, with the magic number and the shift that divide by it."""

    value: Value
    reciprocal: Value
    shift: Value

    def divmod(self, x: Value) -> tuple[Value, Value]:
        """Exact for any int64 that is not negative."""
        (high,) = gpu.ptx(x.k, "mul.hi.u64 $0, $1, $2;", [u64], x << 1, self.reciprocal, is_pure=True)
        quotient = (high >> self.shift.astype(u64)).astype(i64)
        return quotient, x - quotient * self.value


class Space(NamedTuple):
    """An iteration space: several axes that are flattened into one index. Each axis has a stride in each of
    several layouts, so one index gives the offsets of all operands.
    """

    size: Value
    outermost: list[Value]
    others: list[tuple[Divisor, list[Value]]]  # from the innermost out

    def offsets(self, position: Value, start: Sequence[Value] | None = None) -> list[Value]:
        """The offset of each layout at this flat index, added to those in `start`."""
        offsets = list(start or [position.constant(0)] * len(self.outermost))
        for size, strides in self.others:
            position, index = size.divmod(position)
            offsets = [offset + index * stride for offset, stride in zip(offsets, strides, strict=True)]
        return [offset + position * stride for offset, stride in zip(offsets, self.outermost, strict=True)]


class ParamReader:
    """Each method consumes the next parameters."""

    def __init__(self, params: Iterator[Value]) -> None:
        self._params = params

    def number(self) -> Value:
        return next(self._params)

    def numbers(self, count: int) -> list[Value]:
        return [self.number() for _ in range(count)]

    def pointer(self, element: DType) -> Pointer:
        return gpu.device_pointer(self.number(), element)

    def divisor(self) -> Divisor:
        return Divisor(*self.numbers(3))

    def space(self, rank: int, layouts: int) -> Space:
        size, outermost = self.number(), self.numbers(layouts)
        return Space(size, outermost, [(self.divisor(), self.numbers(layouts)) for _ in range(rank - 1)])


def kernel(name: str, code: Code, emit: Callable[[Builder, ParamReader], None]) -> gpu.Kernel:
    """The entry point whose body `emit` writes. If the parameters are too many to pass, it takes the address
    of a table of them.
    """
    is_direct = code.params <= MAX_PARAMS

    def body(k: Builder, *parameters: Value) -> None:
        params = iter(parameters)
        if not is_direct:
            table = gpu.device_pointer(next(params), i64)
            params = iter([table[at] for at in range(code.params)])
        emit(k, ParamReader(params))
        assert next(params, None) is None, "the schedule gave more parameters than the kernel takes"

    parameters = (i64,) * (code.params if is_direct else 1)
    return gpu.Kernel(name, None, parameters, body, threads=code.threads, blocks=code.blocks)
