"""Lowers a loop or branch of the `buffer` dialect, with all that is in it, to the `scalar` dialect.

The result is naive: every value goes through memory, and every index is checked and clamped.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from agog.backend.cpu.control_flow.inlining import MOST_SCALARS, Inlining, runs_of
from agog.backend.cpu.control_flow.memory import Memory, Place
from agog.backend.cpu.control_flow.products import narrow_product, small_product
from agog.backend.cpu.control_flow.unrolling import loop_over_rows, unroll
from agog.backend.machine import Machine
from agog.backend.target import CpuBindings
from agog.ir import Graph, Operation, TensorType, Value, buffer, ops, scalar, stack
from agog.ir.graph import cursor
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import emit_for, emit_if, emit_while

STEP_NANOSECONDS = 15


class Lowering:
    """`graph` is the scalar code, and `memory` says what its inputs stand for."""

    def __init__(self, control: Operation, bindings: CpuBindings, machine: Machine) -> None:
        self._bindings, self._machine = bindings, machine
        self._inlining = Inlining(control, bindings.may_specialise)
        self.graph = Graph()
        self.memory = memory = Memory(control, self._inlining, bindings, self.graph)
        private = [x for x in dict.fromkeys(control.operands) if x in memory.may_be_private]
        with self.graph:
            cursor.location = control.location
            for x in private:
                memory.make_private(x)
                _copy(x, memory.place(x, is_outside=True), memory.place(x))
            self._lower(control)
            for x in private:
                if x in memory.written[: len(control.attrs["targets"])]:
                    _copy(x, memory.place(x), memory.place(x, is_outside=True))

    def _block(self, region: Graph) -> Values:
        outer = cursor.location
        pieces = (
            x for op in region.ops if op.primitive is not buffer.view for x in self._inlining.pieces[op]
        )
        waiting: list[Operation] = []  # Steps in a row become one op.
        for op in pieces:
            if op in self._inlining.steps:
                waiting.append(op)
                continue
            if op.primitive is not buffer.alloc:
                self._steps(waiting)
            cursor.location = op.location
            self._lower(op)
        self._steps(waiting)
        cursor.location = outer
        return ()

    def _steps(self, waiting: list[Operation]) -> None:
        if waiting:
            cursor.location = waiting[0].location
            numbers, times = zip(*map(self._bindings.inner_step, waiting), strict=True)
            nanoseconds = math.ceil(min(sum(times) + STEP_NANOSECONDS * len(times), 1e12))
            scalar.steps.emit(ops.index_constant(nanoseconds), first=numbers[0], count=len(numbers))
            waiting.clear()

    def _lower(self, op: Operation) -> None:
        memory, inlining = self.memory, self._inlining
        match op.primitive:
            case buffer.alloc if op.result in memory.may_be_private:
                memory.make_private(op.result)
            case buffer.for_loop:
                self._for(op)
            case buffer.loop:
                body, flag = op.attrs["body"], op.operands[0]
                emit_while(memory.number_in(flag), lambda _: [*self._block(body), memory.number_in(flag)], ())
            case buffer.branch:
                first, second = op.regions
                emit_if(
                    memory.number_in(op.operands[0]), lambda: self._block(first), lambda: self._block(second)
                )
            case buffer.window:
                self._window(op)
            case buffer.copy | buffer.store if index := memory.index_in(op.operands[0]):
                memory.place(op.operands[1]).store(index)
            case buffer.copy | buffer.store:
                _copy(op.operands[0], *map(memory.place, op.operands))
            case buffer.launch:
                (unroll if inlining.unrolls(op) else loop_over_rows)(op, memory, self._bindings)
            case buffer.matmul if inlining.is_small(op):
                small_product(op, memory)
            case buffer.matmul if narrow := inlining.as_narrow(op):
                narrow_product(narrow, op.operands[2], memory, self._machine)
            case buffer.push | buffer.pop | buffer.height | buffer.seek:
                self._on_stack(op, op.operands[0], memory.place(op.operands[0]))

    def _for(self, loop: Operation) -> None:
        memory, buffers = self.memory, buffer.bounds_of(loop)
        lower, upper = (
            ops.index_constant(loop.attrs[name]) if name in loop.attrs else memory.number_in(x)
            for name, x in zip(("lower", "upper"), buffers, strict=True)
        )
        if loop.attrs.get("is_parallel"):  # A task is one iteration. The limits are for range analysis.
            begin, end = scalar.tasks.emit().results
            lower, upper = ops.maximum(lower + begin, lower), ops.minimum(lower + end, upper)
        root = memory.address(buffers[0]).root

        def step(index: Value, _: Values) -> Values:
            memory.place(buffers[0]).store(index)
            memory.indices[root] = index
            self._block(loop.attrs["body"])
            del memory.indices[root]
            return ()

        emit_for(lower, upper, step, (), loop.attrs["reverse"])

    def _window(self, op: Operation) -> None:
        extent = op.attrs["extent"]
        limits = map(ops.index_constant, (extent, *op.attrs["span"].start_limits(extent)))
        address = self.memory.add_window(op, scalar.clamp(self.memory.number_in(op.operands[1]), *limits))
        if op.result in self.memory.shared:
            slots = (ops.index_constant(self._bindings.address(x)[0]) for x in (op.result, address.root))
            scalar.window.emit(*slots, address.moved(1) or ops.index_constant(0))

    def _on_stack(self, op: Operation, x: Value, place: Place) -> None:
        match op.primitive:
            case buffer.push:
                for offset, lanes in _parts(x):
                    stack.push.emit(place.load(offset, lanes))
            case buffer.pop:
                for offset, lanes in reversed(list(_parts(x))):
                    place.store(stack.pop(type=TensorType(place.dtype, (lanes,) * (lanes > 1))), offset)
            case buffer.height:
                place.store(stack.height())
            case buffer.seek:
                stack.seek.emit(place.load())


def _parts(x: Value) -> Iterator[tuple[int, int]]:
    """The offset and the lanes of each scalar or vector that covers a dense buffer."""
    size = x.type.nbytes // x.dtype.part.itemsize
    runs = runs_of(size) if size > MOST_SCALARS else (1,) * size
    return zip(itertools.accumulate(runs, initial=0), runs, strict=False)


def _copy(like: Value, source: Place, destination: Place) -> None:
    for offset, x in [(offset, source.load(offset, lanes)) for offset, lanes in _parts(like)]:
        destination.store(x, offset)
