"""Decides what a driver unrolls, and which buffers it keeps to itself."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from agog.backend.cpu.code import INNER, Access, LoopCode, Node
from agog.backend.cpu.drivers.code import (
    Branch,
    DriverCode,
    Loop,
    Place,
    Private,
    Shared,
    Statement,
    Step,
    Unrolled,
    Window,
)
from agog.backend.cpu.schedule import Body
from agog.backend.target import Bindings, Call, Launch
from agog.ir import Graph, Operation, Value, buffer, kernel, ops
from agog.ir.primitive import Kind
from agog.ir.types import Shape

ALWAYS_UNROLLED = 4  # elements
MOST_UNROLLED = 32  # elements, of a nest or of a private array
UNROLLED_WORK = 200  # instructions; about what it costs to call a kernel
COSTLY_WORK = 25
STEP_NANOSECONDS = 15


def schedule_driver(op: Operation, bindings: Bindings) -> Launch:
    driver = _Driver(op, bindings)
    return Launch([Call(driver.code, driver.words)], 1, driver.nanoseconds, is_driver=True)


def _nested(op: Operation) -> Iterator[Operation]:
    """The op, and those in its regions."""
    yield op
    for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
        for inner in region.ops:
            yield from _nested(inner)


def _copy(like: Value, source: Place, destination: Place) -> Unrolled:
    access = Access(like.dtype, INNER, "none")
    code = LoopCode("map", False, (access, access), (Node(None, like.dtype),), (0,), 0)
    return Unrolled(code, (like.type.size,), (), (source, destination), ((1,), (1,)))


class _Driver:
    def __init__(self, op: Operation, bindings: Bindings) -> None:
        self._bindings, self.words, self.nanoseconds = bindings, list[int](), 0.0
        # Where sizes vary, only single numbers are unrolled, so that one driver serves them all.
        self._limit = MOST_UNROLLED if bindings.may_specialise else 1
        self._passed: dict[Value, Value] = {}  # for each input of a region, its operand
        self._outer = set(op.operands)
        everything = list(_nested(op))
        for each in everything:
            for region in each.regions if each.primitive.kind is Kind.CONTROL else ():
                self._passed.update(zip(region.inputs, each.operands, strict=True))

        shared = [x for each in everything if self._is_step(each) for x in each.operands]
        shared += [each.operands[0] for each in everything if each.primitive is buffer.window]
        written = [op.operands[at] for at in op.attrs["targets"]]
        own = [*written, *(each.result for each in everything if each.primitive is buffer.alloc)]
        public = {self._locate(x)[0] for x in shared}
        private = [x for x in own if x not in public and x.type.size <= self._limit]
        self._arrays = {x: number for number, x in enumerate(private)}

        kept = [(x, self._shared(x), self._place(x)) for x in written if x in self._arrays]
        body = *(_copy(*each) for each in kept), *self._statements(op)
        epilogue = tuple([_copy(x, inside, outside) for x, outside, inside in kept])
        self.code = DriverCode(tuple([x.type.nbytes for x in private]), body, epilogue)

    def _is_step(self, op: Operation) -> bool:
        if not op.primitive.has_effect or op.primitive.kind is Kind.CONTROL:
            return False
        work, size = 3, math.inf
        if op.primitive in (buffer.copy, buffer.store):
            size = op.operands[0].type.size
        elif op.primitive is buffer.matmul:
            size = op.operands[0].type.size * op.operands[2].shape[-1]
        elif op.primitive is buffer.launch:
            size = math.prod(op.attrs["nest"].sizes)
        for scalar in op.attrs["body"].ops if "nest" in op.attrs else ():
            is_costly = Node(scalar.primitive, scalar.result.dtype).is_costly
            work += COSTLY_WORK if is_costly else scalar.primitive is not ops.constant
        return size > self._limit or (size > ALWAYS_UNROLLED and size * work > UNROLLED_WORK)

    def _locate(self, x: Value) -> tuple[Value, int]:
        """The alloc, window or operand of the driver that `x` lies in, and how many bytes into it."""
        offset = 0
        while x not in self._outer:
            offset += x.type.offset * x.dtype.itemsize
            if (x := buffer.base_of(x)) not in self._passed:
                break
            x = self._passed[x]
        return x, offset

    def _word(self, *words: int) -> int:
        self.words += words
        return len(self.words) - len(words)

    def _shared(self, x: Value) -> Place:
        slot, offset = self._bindings.place(x)
        return Shared(self._word(slot, offset * x.dtype.itemsize))

    def _place(self, x: Value) -> Place:
        storage, offset = self._locate(x)
        return Private(self._arrays[storage], offset) if storage in self._arrays else self._shared(x)

    def _block(self, region: Graph) -> tuple[Statement, ...]:
        return tuple([statement for op in region.ops for statement in self._statements(op)])

    def _statements(self, op: Operation) -> Iterator[Statement]:
        if self._is_step(op):
            number, nanoseconds = self._bindings.inner_step(op)
            self.nanoseconds += STEP_NANOSECONDS + nanoseconds
            yield Step(number)
            return
        match op.primitive:
            case buffer.loop:
                before = self.nanoseconds
                body = self._block(op.attrs["body"])
                cost = math.ceil(min(self.nanoseconds - before + 1, 1e12))
                yield Loop(self._place(op.operands[0]), body, self._word(cost))
            case buffer.branch:
                yield Branch(self._place(op.operands[0]), *map(self._block, op.regions))
            case buffer.window:
                base, start = op.operands
                slots = (self._bindings.place(x)[0] for x in (op.result, base))
                stride, extent = op.attrs["stride"] * base.dtype.itemsize, op.attrs["extent"]
                word = self._word(*slots, stride, extent, *op.attrs["span"].start_limits(extent))
                yield Window(self._place(start), word)
            case buffer.copy | buffer.store:
                yield _copy(op.operands[0], *map(self._place, op.operands))
            case buffer.matmul:
                yield self._product(op.operands[:3])
        if "nest" in op.attrs:
            yield self._nest(op)

    def _product(self, operands: Sequence[Value]) -> Unrolled:
        """A nest over the batch, the rows, the columns and the depth."""
        (a, b, c), dtype = (x.type.layout for x in operands), operands[0].dtype
        strides: tuple[Shape, ...] = (*a[:-1], 0, a[-1]), (*b[:-2], 0, b[-1], b[-2]), (*c, 0)
        nodes = (
            *(Node(None, dtype, at=number) for number in range(2)),
            Node(ops.multiply, dtype, (0, 1)),
            Node(kernel.reduce, dtype, (2,), by=ops.reduce_sum),
        )
        code = LoopCode("map", False, (Access(dtype, INNER, "none"),) * 3, nodes, (3,), 0)
        sizes = (*operands[2].shape, operands[0].shape[-1])
        self.nanoseconds += math.prod(sizes)
        return Unrolled(code, sizes, (len(sizes) - 1,), tuple(map(self._place, operands)), strides)

    def _nest(self, op: Operation) -> Unrolled:
        body, nest = Body(op, self._bindings), op.attrs["nest"]
        reads, writes = ([*map(self._place, side)] for side in buffer.nest_operands(op))
        indices = [None] * (len(body.tracks) - len(reads) - len(writes))
        accesses = tuple([Access(track.dtype, INNER, "none", len(track.indexed)) for track in body.tracks])
        code = LoopCode(
            "map", False, accesses, tuple(body.nodes), body.results, len(body.words), body.scatter
        )
        self.nanoseconds += math.prod(nest.sizes) * sum(10 if x.is_costly else 0.5 for x in body.nodes)
        strides = tuple([tuple(track.strides) for track in body.tracks])
        places = (*reads, *indices, *writes)
        return Unrolled(code, nest.sizes, nest.inner or (), places, strides, self._word(*body.words))
