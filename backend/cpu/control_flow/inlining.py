"""Decides which ops of a loop or branch its kernel computes itself, and which it leaves to the runner."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agog.backend.nests.spec import BodyNode
from agog.ir import Operation, Value, buffer, kernel, ops
from agog.ir.primitive import Kind
from agog.ir.sizes import Size
from agog.ir.types import Shape, dense_strides

ALWAYS_UNROLLED = 4  # copies of a body
MOST_UNROLLED = 64  # elements: of a nest, of a private array, or of a row of a narrow matrix
MOST_SCALARS = 4  # along an axis. So few are often taken apart and stacked again, which vectors would slow.
MOST_LANES = 16
MOST_NARROW = 1 << 20  # elements; a larger matrix is worth sharing among threads
MOST_ROWS = 1 << 13  # of a nest that the kernel loops over, for the same reason
UNROLLED_WORK = 200  # instructions; about what it costs to call a kernel
COSTLY_WORK = 25
KERNEL_WORK = 20_000  # in all. LLVM's time grows faster than the length of a function.


def _nested(op: Operation, depth: int = 0) -> dict[Operation, int]:
    """The op and those in its regions, each with the number of loops around it."""
    depths = {op: depth}
    for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
        for inner in region.ops:
            depths |= _nested(inner, depth + buffer.is_loop(op))
    return depths


def _parts(op: Operation) -> list[Operation]:
    """A matmul and its epilogue, as two ops. Any other op stays whole."""
    if op.primitive is not buffer.matmul or "nest" not in op.attrs:
        return [op]
    product = Operation(buffer.matmul, op.operands[:3], {}, (), op.location)
    return [product, Operation(buffer.launch, op.operands[2:], op.attrs, (), op.location)]


def runs_of(size: int) -> Shape:
    """The lanes of the vectors that cover an axis: powers of two, so that none needs a mask."""
    rest = [1 << bit for bit in reversed(range(MOST_LANES.bit_length())) if size % MOST_LANES >> bit & 1]
    return (*[MOST_LANES] * (size // MOST_LANES), *rest)


def is_costly(op: Operation) -> bool:
    return op.primitive.kind is Kind.ELEMENTWISE and BodyNode(op.primitive, op.result.dtype).is_costly


def nest_strides(launch: Operation) -> Iterator[Shape]:
    """For each operand and result, its strides along the axes of the nest."""
    nest = launch.attrs["nest"]
    for x, axes in zip(launch.operands, nest.reads + nest.writes, strict=True):
        moves = dict(zip(axes, x.type.layout, strict=True))
        yield tuple([moves.get(axis, 0) for axis in range(len(nest.sizes))])


def runs_of_nest(launch: Operation) -> Shape:
    """The vectors for its last axis, if they pay and everything along that axis is contiguous."""
    sizes = launch.attrs["nest"].sizes
    if not sizes or "accumulate" in launch.attrs or any(x[-1] not in (0, 1) for x in nest_strides(launch)):
        return ()
    pays = sizes[-1] > MOST_SCALARS or any(map(is_costly, launch.attrs["body"].ops))
    return runs_of(sizes[-1]) if pays else ()


def _copies(launch: Operation) -> int:
    """How many copies of its body unrolling would make."""
    sizes, runs = launch.attrs["nest"].sizes, runs_of_nest(launch)
    copies: int = math.prod(sizes[:-1]) * len(runs) if runs else math.prod(sizes)
    return copies


def _body_work(launch: Operation) -> int:
    scalars = launch.attrs["body"].ops
    return 3 + sum(COSTLY_WORK if is_costly(x) else x.primitive is not ops.constant for x in scalars)


def _suits_rows(launch: Operation) -> bool:
    """Whether it is cheap work on many rows of a few numbers, laid out so that vectors would gain nothing.

    `vmap` makes such nests of code that takes a small state apart and stacks it again.
    """
    nest, scalars = launch.attrs["nest"], launch.attrs["body"].ops
    if "accumulate" in launch.attrs or any(is_costly(x) or x.primitive is kernel.index for x in scalars):
        return False
    width, strides = math.prod(nest.sizes[1:]), list(nest_strides(launch))
    if not nest.sizes or 0 in nest.sizes or nest.sizes[0] > MOST_ROWS:
        return False
    if width > MOST_SCALARS or width * len(scalars) > UNROLLED_WORK:
        return False
    if 0 in (nest.inner or ()) or not all(0 in axes for axes in nest.writes):
        return False  # The rows are not independent.
    deciding = strides if width > 1 else strides[len(nest.reads) :]
    return nest.inner is not None or any(any(x) and x != dense_strides(nest.sizes) for x in deciding)


def _is_number(x: Value) -> bool:
    """Whether it has rank 0, or is a subview of one element, such as `xs[i]` in a loop."""
    return not x.shape or (x.type.size == 1 and buffer.base_of(x).made_by(buffer.window) is not None)


class Narrow(NamedTuple):
    """A product, seen as one of a matrix with short contiguous rows and a vector.

    It weights and sums the rows, or else dots each one.
    """

    matrix: Value
    vector: Value
    rows: int
    stride: int
    width: int
    sums_rows: bool


class Inlining:
    """The decisions for one loop or branch. `pieces` has the ops that stand for each op in it.

    Where sizes vary only single numbers are unrolled, so that one kernel serves them all.
    """

    def __init__(self, control: Operation, may_specialise: bool) -> None:
        self._may_specialise, self._limit = may_specialise, MOST_UNROLLED if may_specialise else 1
        self.pieces: dict[Operation, list[Operation]] = {}
        self.steps: set[Operation] = set()  # the pieces that are left to the runner
        depths, room = _nested(control), KERNEL_WORK
        has_loop = any(map(buffer.is_loop, depths))  # Only then is unrolling worth pinning a size.
        for op in sorted(depths, key=depths.__getitem__, reverse=True):  # Innermost loops get the room first.
            parts = _parts(op)
            if not op.primitive.has_effect or op.primitive.kind is Kind.CONTROL:
                self.pieces[op] = [op]
            elif room > 0 and (has_loop or not _is_symbolic(op)) and self._can_inline(parts[0]):
                self.pieces[op] = parts
                self.steps.update(x for x in parts if not self._can_inline(x))
                room -= sum(self._work(x) for x in parts if x not in self.steps)
            else:
                self.pieces[op] = [op]
                self.steps.add(op)

    def _can_inline(self, op: Operation) -> bool:
        match op.primitive:
            case buffer.copy | buffer.store | buffer.push | buffer.pop | buffer.height | buffer.seek:
                return self.fits(op.operands[0].type.size, op.operands)
            case buffer.matmul:
                return self.is_small(op) or self.as_narrow(op) is not None
            case buffer.launch:
                return self.unrolls(op) or (self._may_specialise and _suits_rows(op))
        return False

    def _work(self, op: Operation) -> int:
        """Roughly the instructions that the kernel needs to do it itself."""
        match op.primitive:
            case buffer.launch:
                return (_copies(op) if self.unrolls(op) else MOST_SCALARS) * _body_work(op)
            case buffer.matmul:
                size = op.operands[0].type.size * op.operands[2].shape[-1]
                return 3 * size if self.is_small(op) else UNROLLED_WORK
        return 2 * min(op.operands[0].type.size, MOST_SCALARS)

    def unrolls(self, launch: Operation) -> bool:
        size = math.prod(launch.attrs["nest"].sizes)
        # What it reads decides, since it may write a number into a row of a scan's results.
        if not self.fits(size, buffer.nest_operands(launch)[0] or launch.operands):
            return False
        copies = _copies(launch)
        return copies <= ALWAYS_UNROLLED or copies * _body_work(launch) <= UNROLLED_WORK

    def is_small(self, product: Operation) -> bool:
        a, _, c = product.operands
        return self.fits(a.type.size * c.shape[-1], product.operands)

    def fits(self, size: int, tensors: Sequence[Value]) -> bool:
        """Whether work on these tensors may be unrolled. Where sizes vary, an axis of 1 may yet grow."""
        return 0 < size <= self._limit and (self._may_specialise or all(map(_is_number, tensors)))

    def as_narrow(self, product: Operation) -> Narrow | None:
        a, b, c = product.operands
        if len(c.shape) != 2 or 1 not in c.shape or not c.dtype.is_float:
            return None
        matrix, vector, deep = (a, b, 1) if c.shape[1] == 1 else (b, a, 0)
        if min(matrix.shape) < 2 or matrix.type.size > MOST_NARROW or vector.type.layout[1 - deep] != 1:
            return None
        shape, strides = matrix.shape, matrix.type.layout
        for across in 0, 1:
            if strides[across] == 1 and shape[across] <= self._limit:
                down = 1 - across
                return Narrow(matrix, vector, shape[down], strides[down], shape[across], across != deep)
        return None


def _is_symbolic(op: Operation) -> bool:
    return any(Size in map(type, x.shape) for x in op.operands)
