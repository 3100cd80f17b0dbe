"""Emits a control-flow kernel from its description, one statement at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.control_flow.products import narrow_product, small_product
from agog.backend.cpu.control_flow.spec import (
    Branch,
    ControlFlowCode,
    Loop,
    NarrowProduct,
    Place,
    Private,
    Rows,
    SmallProduct,
    Statement,
    Steps,
    Unrolled,
    Window,
)
from agog.backend.cpu.control_flow.unrolling import unroll
from agog.backend.cpu.nests.elements import Elements
from agog.backend.cpu.nests.tiles import PARAMETERS
from agog.backend.target import POLL_NANOSECONDS, Runner
from agog.ir.dtypes import boolean, i64, u8

# Of instructions with no branch. LLVM's time to select them grows with the square of their number.
LONGEST_RUN = 1500


def control_flow_kernel(name: str, code: ControlFlowCode) -> Routine:
    return Routine(name, None, PARAMETERS, lambda k, slots, words, *_: _Driver(k, slots, words, code).emit())


@dataclass
class _Surroundings:
    """Those of an unrolled nest."""

    slots: Pointer
    extras: Pointer
    bases: Sequence[Pointer]
    column_strides: list[Value]
    leave: Callable[[], None]

    def base(self, walk: int) -> Pointer:
        return self.bases[walk]

    def stop(self) -> None:
        self.leave()


class _Driver:
    def __init__(self, k: Builder, slots: Pointer, words: Pointer, code: ControlFlowCode) -> None:
        self.k, self.slots, self.words, self.code = k, slots, words, code
        self.runner = slots[0].to(Runner)
        self.arrays = [k.array(u8, size) for size in code.arrays]
        self.until_poll = k.local(i64, POLL_NANOSECONDS)

    def emit(self) -> None:
        with self.k.repeat() as self.whole:
            self._block(self.code.body)
            self.whole.leave()
        self._block(self.code.epilogue)

    def _address(self, place: Place) -> Pointer:
        if isinstance(place, Private):
            return self.arrays[place.array] + place.offset
        address: Pointer = self.slots[self.words[place.word]] + self.words[place.word + 1]
        return address

    def _ask_runner(self, function: Pointer, *arguments: Value) -> None:
        self.k.call(function, None, self.runner, *arguments)
        self.whole.leave_if(self.runner.error[0] != 0)

    def _block(self, statements: Sequence[Statement]) -> None:
        k = self.k
        for statement in statements:
            if k.straight_run > LONGEST_RUN:
                with k.when(self.runner.error[0] != 0, likely=False):  # Never, but LLVM cannot know that.
                    k.pause()
            match statement:
                case Unrolled():
                    self._unroll(statement, self._bases(statement))
                case Rows(row, steps, word):
                    bases = self._bases(row)
                    with k.loop(0, self.words[word]) as at:
                        self._unroll(row, [base + at * step for base, step in zip(bases, steps, strict=True)])
                case SmallProduct(places=factors):
                    small_product(statement, *map(self._address, factors))
                case NarrowProduct(places=factors, word=word):
                    narrow_product(k, statement, self.words + word, *map(self._address, factors))
                case Window(place, word):
                    new, base, stride, extent, low, high = (self.words[word + at] for at in range(6))
                    start = self._address(place).to(i64)[0]
                    start = (start < 0).select(start + extent, start).maximum(low).minimum(high)
                    self.slots[new] = self.slots[base] + start * stride
                case Steps(first, stop):
                    with k.loop(first, stop) as number:
                        self._ask_runner(self.runner.run_step, number)
                case Branch(flag, if_true, if_false):
                    with k.branch(self._address(flag).to(boolean)[0]) as (then, otherwise):
                        with then:
                            self._block(if_true)
                        with otherwise:
                            self._block(if_false)
                case Loop():
                    self._loop(statement)

    def _bases(self, nest: Unrolled) -> list[Pointer]:
        return [self.k.null() if place is None else self._address(place) for place in nest.places]

    def _unroll(self, nest: Unrolled, bases: Sequence[Pointer]) -> None:
        strides = [self.k.constant(i64, each[-1] if each else 0) for each in nest.strides]
        around = _Surroundings(self.slots, self.words + nest.word, bases, strides, self.whole.leave)
        unroll(nest, Elements(self.k, around, nest.code))

    def _loop(self, statement: Loop) -> None:
        with self.k.repeat() as loop:
            loop.leave_if(~self._address(statement.flag).to(boolean)[0])
            self._block(statement.body)
            self.until_poll.value -= self.words[statement.word]
            with self.k.when(self.until_poll.value < 0, likely=False):
                self.until_poll.value = POLL_NANOSECONDS
                self._ask_runner(self.runner.poll)
