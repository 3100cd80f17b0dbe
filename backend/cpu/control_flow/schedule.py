"""Turns a loop or branch into the description of a control-flow kernel.

It decides which nests are unrolled into the kernel, which ops are left to the runner, and which buffers
become the kernel's private arrays.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agog.backend.cpu.control_flow.spec import (
    Branch,
    ControlFlowCode,
    Loop,
    NarrowProduct,
    Place,
    Private,
    Rows,
    Shared,
    SmallProduct,
    Statement,
    Steps,
    Unrolled,
    Window,
)
from agog.backend.cpu.nests.body import GridBody
from agog.backend.nests.spec import INNER, Access, BodyNode, LoopCode
from agog.backend.target import Call, CpuBindings, CpuLaunch
from agog.ir import Graph, Operation, Value, buffer, kernel, ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind
from agog.ir.types import Shape, dense_strides

ALWAYS_UNROLLED = 4  # copies of a body
MOST_UNROLLED = 64  # elements: of a nest, of a private array, or of a row of a narrow matrix
MOST_SCALARS = 4  # along an axis. So few are often taken apart and stacked again, which vectors would slow.
MOST_LANES = 16
MOST_NARROW = 1 << 20  # elements; a larger matrix is worth sharing among threads
MOST_ROWS = 1 << 13  # of a nest that a driver loops over, for the same reason
UNROLLED_WORK = 200  # instructions; about what it costs to call a kernel
COSTLY_WORK = 25
DRIVER_WORK = 20_000  # in all. LLVM's time grows faster than the length of a function.
STEP_NANOSECONDS = 15


def schedule_control_flow(op: Operation, bindings: CpuBindings) -> CpuLaunch:
    driver = _Driver(op, bindings)
    return CpuLaunch([Call(driver.code, driver.words)], 1, driver.nanoseconds, is_control_flow=True)


def _nested(op: Operation, depth: int = 0) -> dict[Operation, int]:
    """The op and those in its regions, each with the number of loops around it."""
    depths = {op: depth}
    for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
        for inner in region.ops:
            depths |= _nested(inner, depth + (op.primitive is buffer.loop))
    return depths


def _parts(op: Operation) -> list[Operation]:
    """A product apart from its epilogue."""
    if op.primitive is not buffer.matmul or "nest" not in op.attrs:
        return [op]
    product = Operation(buffer.matmul, op.operands[:3], {}, (), op.location)
    return [product, Operation(buffer.launch, op.operands[2:], op.attrs, (), op.location)]


def _runs(size: int) -> Shape:
    """Powers of two that add up to `size`. They need no masks, so what they touch can stay in registers."""
    rest = [1 << bit for bit in reversed(range(MOST_LANES.bit_length())) if size % MOST_LANES >> bit & 1]
    return (*[MOST_LANES] * (size // MOST_LANES), *rest)


def _is_costly(scalar: Operation) -> bool:
    return BodyNode(scalar.primitive, scalar.result.dtype).is_costly


def _strides(launch: Operation) -> Iterator[Shape]:
    """For each operand and result, those along the axes of the nest."""
    nest = launch.attrs["nest"]
    for x, axes in zip(launch.operands, nest.reads + nest.writes, strict=True):
        moves = dict(zip(axes, x.type.layout, strict=True))
        yield tuple([moves.get(axis, 0) for axis in range(len(nest.sizes))])


def _runs_of_nest(launch: Operation) -> Shape:
    """The vectors for its last axis, if they pay and everything along that axis is contiguous."""
    sizes = launch.attrs["nest"].sizes
    if not sizes or "accumulate" in launch.attrs or any(x[-1] not in (0, 1) for x in _strides(launch)):
        return ()
    pays = sizes[-1] > MOST_SCALARS or any(map(_is_costly, launch.attrs["body"].ops))
    return _runs(sizes[-1]) if pays else ()


def _copies(launch: Operation) -> int:
    """Of its body, if it is unrolled."""
    sizes, runs = launch.attrs["nest"].sizes, _runs_of_nest(launch)
    copies: int = math.prod(sizes[:-1]) * len(runs) if runs else math.prod(sizes)
    return copies


def _body_work(launch: Operation) -> int:
    scalars = launch.attrs["body"].ops
    return 3 + sum(COSTLY_WORK if _is_costly(x) else x.primitive is not ops.constant for x in scalars)


def _suits_rows(launch: Operation) -> bool:
    """Whether it is cheap work on many rows of a few numbers, laid out so that vectors would gain nothing.

    `vmap` makes such nests of code that takes a small state apart and stacks it again.
    """
    nest, scalars = launch.attrs["nest"], launch.attrs["body"].ops
    if "accumulate" in launch.attrs or any(_is_costly(x) or x.primitive is kernel.index for x in scalars):
        return False
    width, strides = math.prod(nest.sizes[1:]), list(_strides(launch))
    if not nest.sizes or 0 in nest.sizes or nest.sizes[0] > MOST_ROWS:
        return False
    if width > MOST_SCALARS or width * len(scalars) > UNROLLED_WORK:
        return False
    if 0 in (nest.inner or ()) or not all(0 in axes for axes in nest.writes):
        return False  # The rows are not independent.
    walks = strides if width > 1 else strides[len(nest.reads) :]
    return nest.inner is not None or any(any(x) and x != dense_strides(nest.sizes) for x in walks)


def _access(dtype: DType, stride: int, coordinates: int = 0) -> Access:
    return Access(dtype, INNER, "none" if stride == 0 else "unit" if stride == 1 else "any", coordinates)


def _is_number(x: Value) -> bool:
    """Whether it has rank 0, or is the element of a vector that a loop has come to."""
    return not x.shape or (x.shape == (1,) and buffer.base_of(x).made_by(buffer.window) is not None)


def _copy(like: Value, source: Place, destination: Place) -> Unrolled:
    dtype = like.dtype.part
    size = like.type.nbytes // dtype.itemsize
    code = LoopCode("map", False, (_access(dtype, 1),) * 2, (BodyNode(None, dtype),), (0,), 0)
    runs = _runs(size) if size > MOST_SCALARS else ()
    return Unrolled(code, (size,), (), (source, destination), ((1,), (1,)), runs)


class _Narrow(NamedTuple):
    """A product, seen as one of a narrow matrix and a vector."""

    matrix: Value
    vector: Value
    rows: int
    stride: int
    width: int
    sums_rows: bool


def _as_narrow(op: Operation, limit: int) -> _Narrow | None:
    a, b, c = op.operands
    if len(c.shape) != 2 or 1 not in c.shape or not c.dtype.is_float:
        return None
    matrix, vector, deep = (a, b, 1) if c.shape[1] == 1 else (b, a, 0)
    if min(matrix.shape) < 2 or matrix.type.size > MOST_NARROW or vector.type.layout[1 - deep] != 1:
        return None
    shape, strides = matrix.shape, matrix.type.layout
    for across in 0, 1:
        if strides[across] == 1 and shape[across] <= limit:
            return _Narrow(
                matrix, vector, shape[1 - across], strides[1 - across], shape[across], across != deep
            )
    return None


class _Driver:
    def __init__(self, op: Operation, bindings: CpuBindings) -> None:
        self._bindings, self.words, self.nanoseconds = bindings, list[int](), 0.0
        # Where sizes vary, only single numbers are unrolled, so that one driver serves them all.
        self._limit = MOST_UNROLLED if bindings.may_specialise else 1
        self._passed: dict[Value, Value] = {}  # for each input of a region, its operand
        self._outer = set(op.operands)
        depths, self._left_out = _nested(op), set[Operation]()
        self._ration(sorted(depths, key=depths.__getitem__, reverse=True))
        everything = [part for each in depths for part in self._pieces(each)]
        for each in everything:
            for region in each.regions if each.primitive.kind is Kind.CONTROL else ():
                self._passed.update(zip(region.inputs, each.operands, strict=True))

        shared = [x for each in everything if self._is_step(each) for x in each.operands]
        shared += [each.operands[0] for each in everything if each.primitive is buffer.window]
        shared += [x for each in everything for x in bindings.shown_to(each)]
        written = [op.operands[at] for at in op.attrs["targets"]]
        own = [*written, *(each.result for each in everything if each.primitive is buffer.alloc)]
        public = {self._locate(x)[0] for x in shared}
        private = [x for x in own if x not in public and self._fits(x.type.size, [x])]
        # A loop copies the few numbers that it only reads, even if steps read them too.
        indexed = {
            self._locate(each.operands[0])[0] for each in everything if each.primitive is buffer.window
        }
        fixed = [
            x
            for x in (dict.fromkeys(op.operands) if op.primitive is buffer.loop else ())
            if x not in written
            and x not in indexed
            and x.type.is_dense
            and x.type.size <= MOST_SCALARS
            and self._fits(x.type.size, [x])
        ]
        private += fixed
        self._arrays = {x: number for number, x in enumerate(private)}

        kept = [(x, self._shared(x), self._place(x)) for x in written if x in self._arrays]
        copied = [*kept, *((x, self._shared(x), self._place(x)) for x in fixed)]
        body = *(_copy(*each) for each in copied), *self._statements(op)
        epilogue = tuple([_copy(x, inside, outside) for x, outside, inside in kept])
        self.code = ControlFlowCode(tuple([x.type.nbytes for x in private]), body, epilogue)

    def _ration(self, innermost_first: Sequence[Operation]) -> None:
        """What comes after the driver is full is left to the runner."""
        room = DRIVER_WORK
        for op in innermost_first:
            if room > 0:
                room -= sum(self._work(piece) for piece in self._pieces(op) if not self._is_step(piece))
            else:
                self._left_out.add(op)

    def _work(self, op: Operation) -> int:
        """Roughly the instructions that the driver needs to do it itself."""
        match op.primitive:
            case buffer.launch:
                return (_copies(op) if self._unrolls(op) else MOST_SCALARS) * _body_work(op)
            case buffer.matmul:
                size = op.operands[0].type.size * op.operands[2].shape[-1]
                return 3 * size if self._is_small(op) else UNROLLED_WORK
            case buffer.copy | buffer.store:
                return 2 * min(op.operands[0].type.size, MOST_SCALARS)
        return 0

    def _pieces(self, op: Operation) -> list[Operation]:
        """The op, or its parts if the driver is to compute the first itself."""
        parts = _parts(op)
        return [op] if op in self._left_out or self._is_step(parts[0]) else parts

    def _is_step(self, op: Operation) -> bool:
        if not op.primitive.has_effect or op.primitive.kind is Kind.CONTROL:
            return False
        if op in self._left_out:
            return True
        match op.primitive:
            case buffer.copy | buffer.store:
                return not self._fits(op.operands[0].type.size, op.operands)
            case buffer.matmul:
                return "nest" in op.attrs or not (self._is_small(op) or _as_narrow(op, self._limit))
            case buffer.launch:
                return not (self._unrolls(op) or (self._bindings.may_specialise and _suits_rows(op)))
        return True

    def _unrolls(self, launch: Operation) -> bool:
        size = math.prod(launch.attrs["nest"].sizes)
        # What it reads decides, since it may write a number into a row of a scan's results.
        if not self._fits(size, buffer.nest_operands(launch)[0] or launch.operands):
            return False
        copies = _copies(launch)
        return copies <= ALWAYS_UNROLLED or copies * _body_work(launch) <= UNROLLED_WORK

    def _is_small(self, product: Operation) -> bool:
        a, _, c = product.operands
        return self._fits(a.type.size * c.shape[-1], product.operands)

    def _fits(self, size: int, tensors: Sequence[Value]) -> bool:
        """Whether work on these tensors may be unrolled. Where sizes vary, an axis of 1 may yet grow."""
        return 0 < size <= self._limit and (self._bindings.may_specialise or all(map(_is_number, tensors)))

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
        slot, offset = self._bindings.address(x)
        return Shared(self._word(slot, offset * x.dtype.itemsize))

    def _place(self, x: Value) -> Place:
        storage, offset = self._locate(x)
        return Private(self._arrays[storage], offset) if storage in self._arrays else self._shared(x)

    def _block(self, region: Graph) -> tuple[Statement, ...]:
        pieces = (piece for op in region.ops for piece in self._pieces(op))
        block: list[Statement] = []
        for statement in (each for piece in pieces for each in self._statements(piece)):
            last = block[-1] if block else None
            if isinstance(statement, Steps) and isinstance(last, Steps) and last.stop == statement.start:
                block[-1] = Steps(last.start, statement.stop)
            else:
                block.append(statement)
        return tuple(block)

    def _statements(self, op: Operation) -> Iterator[Statement]:
        if self._is_step(op):
            number, nanoseconds = self._bindings.inner_step(op)
            self.nanoseconds += STEP_NANOSECONDS + nanoseconds
            yield Steps(number, number + 1)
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
                slots = (self._bindings.address(x)[0] for x in (op.result, base))
                stride, extent = op.attrs["stride"] * base.dtype.itemsize, op.attrs["extent"]
                word = self._word(*slots, stride, extent, *op.attrs["span"].start_limits(extent))
                yield Window(self._place(start), word)
            case buffer.copy | buffer.store:
                yield _copy(op.operands[0], *map(self._place, op.operands))
            case buffer.matmul:
                narrow = None if self._is_small(op) else _as_narrow(op, self._limit)
                yield self._narrow(narrow, op.operands[2]) if narrow else self._small_product(op.operands)
            case buffer.launch:
                yield self._nest(op, _runs_of_nest(op)) if self._unrolls(op) else self._rows(op)

    def _small_product(self, operands: Sequence[Value]) -> SmallProduct:
        a, b, c = (x.type.layout for x in operands)
        strides: tuple[Shape, ...] = (*a[:-1], 0, a[-1]), (*b[:-2], 0, b[-1], b[-2]), (*c, 0)
        sizes = (*operands[2].shape, operands[0].shape[-1])
        self.nanoseconds += math.prod(sizes)
        return SmallProduct(operands[0].dtype, sizes, tuple(map(self._place, operands)), strides)

    def _narrow(self, narrow: _Narrow, result: Value) -> NarrowProduct:
        matrix, vector, rows, stride, width, sums_rows = narrow
        places, lanes = tuple(map(self._place, (matrix, vector, result))), _runs(min(rows, width))[0]
        self.nanoseconds += rows * (1 + 0.02 * width * result.dtype.itemsize)
        return NarrowProduct(result.dtype, width, lanes, sums_rows, places, self._word(rows, stride))

    def _rows(self, op: Operation) -> Rows:
        whole = self._nest(op, ())
        pairs = zip(whole.strides, whole.code.accesses, strict=True)
        steps = tuple([strides[0] * access.dtype.itemsize for strides, access in pairs])
        return Rows(whole._replace(sizes=(1, *whole.sizes[1:])), steps, self._word(whole.sizes[0]))

    def _nest(self, op: Operation, runs: Shape) -> Unrolled:
        body, nest = GridBody(op, self._bindings), op.attrs["nest"]
        reads, writes = ([*map(self._place, side)] for side in buffer.nest_operands(op))
        indices = [None] * (len(body.views) - len(reads) - len(writes))
        accesses = tuple([_access(x.dtype, x.strides[-1] if runs else 0, len(x.indexed)) for x in body.views])
        code = LoopCode(
            "map", False, accesses, tuple(body.nodes), body.results, len(body.params), body.scatter
        )
        self.nanoseconds += math.prod(nest.sizes) * sum(10 if x.is_costly else 0.5 for x in body.nodes)
        strides = tuple([tuple(view.strides) for view in body.views])
        places = (*reads, *indices, *writes)
        return Unrolled(code, nest.sizes, nest.inner or (), places, strides, runs, self._word(*body.params))
