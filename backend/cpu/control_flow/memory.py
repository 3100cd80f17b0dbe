"""Where the buffers of a loop or branch lie, as the scalar code of its kernel sees them.

A *root* is an operand of the outermost op, or a `buffer.alloc` inside it. Every other buffer is a view or a
window of a root, or is passed to a region. A small root that no step touches is *private*: it lies on the
kernel's stack, and most such end in registers. Any other is an input of the kernel.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.backend.cpu.control_flow.inlining import MOST_SCALARS, Inlining
from agog.backend.target import CpuBindings
from agog.ir import Graph, Operation, TensorType, Value, buffer, ops, scalar
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind


class Place(NamedTuple):
    """Elements of one dtype, which begin `start + offset` elements into `base`. `start` may be None for 0."""

    base: Value
    dtype: DType
    start: Value | None
    offset: int

    def moved(self, by: Value) -> Place:
        """With a vector, each lane then has its own place, and a load gathers."""
        if self.start is None:
            return self._replace(start=by)
        start = (
            scalar.shuffle(self.start, lanes=(0,) * by.type.size)
            if by.shape != self.start.shape
            else self.start
        )
        return self._replace(start=start + by)

    def _at(self, offset: int) -> Value:
        offset += self.offset
        if self.start is None:
            return ops.index_constant(offset)
        if self.start.shape and offset:
            return self.start + scalar.shuffle(ops.index_constant(offset), lanes=(0,) * self.start.type.size)
        return self.start + offset if offset else self.start

    def load(self, offset: int = 0, lanes: int = 1) -> Value:
        return scalar.load(self.base, self._at(offset), type=TensorType(self.dtype, (lanes,) * (lanes > 1)))

    def store(self, x: Value, offset: int = 0) -> None:
        scalar.store.emit(x, self.base, self._at(offset))


class Address(NamedTuple):
    """So many bytes into a root, and then each of the `moves`: an index times a stride in bytes."""

    root: Value
    bytes: int = 0
    moves: tuple[tuple[Value, int], ...] = ()

    def moved(self, unit: int) -> Value | None:
        """Emit the sum of the moves, counted in elements of `unit` bytes."""
        terms = [x if stride == unit else x * (stride // unit) for x, stride in self.moves]
        return sum(terms[1:], terms[0]) if terms else None


class Memory:
    """`inputs` has the root that each input of the kernel's graph stands for."""

    def __init__(self, control: Operation, inlining: Inlining, bindings: CpuBindings, graph: Graph) -> None:
        self._graph, self._outer = graph, set(control.operands)
        self._passed: dict[Value, Value] = {}  # for each input of a region, its operand
        self._windows: dict[Value, Address] = {}
        self._private: dict[Value, Value] = {}
        self.inputs: dict[Value, Value] = {}
        self.indices: dict[Value, Value] = {}  # for the root of each enclosing loop's index, its value
        for op in inlining.pieces:
            for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
                self._passed.update(zip(region.inputs, op.operands, strict=True))
        # Steps find these roots and windows in the plan's slots.
        self.shared = {
            each
            for op in inlining.steps
            for x in (*op.operands, *bindings.shown_to(op))
            for each in self._bases(x)
        }
        self.written = [control.operands[at] for at in control.attrs["targets"]]
        self.written += buffer.bounds_of(control)[:1] if control.primitive is buffer.for_loop else ()
        allocs = (op.result for op in inlining.pieces if op.primitive is buffer.alloc)
        own = [x for x in (*self.written, *allocs) if x not in self.shared and not bindings.holds_variable(x)]
        # A loop also copies the few numbers that it only reads, so that they are known not to change.
        read = (x for x in control.operands if buffer.is_loop(control) and x not in self.written)
        own += [x for x in read if x.type.is_dense and x.type.size <= MOST_SCALARS]
        windows = (op.result for op in inlining.pieces if op.primitive is buffer.window)
        indexed = {self._bases(x)[-1] for x in windows}  # These could not be in registers.
        self.may_be_private = {x for x in own if x not in indexed and inlining.fits(x.type.size, [x])}

    def can_be_shared(self, loop: Operation) -> bool:
        """Whether threads can share a parallel loop. They cannot if it still copies all of a target, or if a
        step reads the index, which has one place in the plan's memory."""
        inside = (op for op in buffer.all_steps(loop.attrs["body"]) if op.primitive.kind is not Kind.CONTROL)
        innermost = {self._bases(x)[0] for op in inside if op.has_effect for x in op.operands}
        *targets, index = self.written
        return innermost.isdisjoint(targets) and index not in self.shared

    def _bases(self, x: Value) -> list[Value]:
        """The windows that `x` lies in, from the innermost, and then its root."""
        found = []
        while x not in self._outer:
            if (x := buffer.base_of(x)) in self._passed:
                x = self._passed[x]
            elif window := x.made_by(buffer.window):
                found.append(x)
                x = window.operands[0]
            else:
                break
        return [*found, x]

    def make_private(self, root: Value) -> None:
        self._private[root] = scalar.alloca(type=root.type.dense())

    def add_window(self, window: Operation, start: Value) -> Address:
        """Record that a window begins at this index of its axis."""
        outer, stride = self._origin(buffer.base_of(window.operands[0])), window.attrs["stride"]
        if window.attrs["extent"] == 1:  # Any stride will do, and that of a longer axis needs no new kernel.
            stride = math.prod(window.result.shape[window.attrs["span"].axis + 1 :])
        moves = *outer.moves, (start, stride * window.result.dtype.itemsize)
        address = self._windows[window.result] = outer._replace(moves=moves)
        return address

    def _origin(self, base: Value) -> Address:
        """The address from which the offset of a view of `base` counts."""
        if base in self._passed:
            return self.address(self._passed[base])
        return self._windows.get(base) or Address(base)

    def address(self, x: Value) -> Address:
        if x in self._outer:
            return Address(x)
        origin = self._origin(buffer.base_of(x))
        return origin._replace(bytes=origin.bytes + x.type.offset * x.dtype.itemsize)

    def place(self, x: Value, is_outside: bool = False) -> Place:
        """Emit the address of `x`. With `is_outside`, that in the plan's memory even if it is private."""
        address, dtype = self.address(x), x.dtype.part
        base = None if is_outside else self._private.get(address.root)
        if base is None:
            if address.root not in self.inputs:
                self.inputs[address.root] = self._graph.add_input(TensorType(address.root.dtype, (), ()))
            base = self.inputs[address.root]
        return Place(base, dtype, address.moved(dtype.itemsize), address.bytes // dtype.itemsize)

    def index_in(self, x: Value) -> Value | None:
        """The index of an enclosing loop, if that is what `x` holds."""
        return self.indices.get(self.address(x).root)

    def number_in(self, x: Value) -> Value:
        return self.index_in(x) or self.place(x).load()

    def is_unaliased(self, root: Value) -> bool:
        """Whether nothing else reaches the memory of this input while the kernel runs.

        The operands of the op are all live, so those that it writes overlap no other. Allocs may share bytes.
        """
        return root in self._outer and root not in self.shared
