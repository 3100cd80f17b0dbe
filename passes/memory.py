"""Shares memory between buffers: results overwrite operands that die, updates take over the old value's
buffer, and what never leaves the plan is packed into one workspace."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator

from agog.ir import buffer
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.kernel import INDEXED

ALIGNMENT = 64


def plan_memory(graph: Graph, donated: int | None = None) -> Graph:
    """`donated` is the number of an input that the first output replaces."""
    lives = _Lives(graph)
    for position, op in enumerate(graph.ops):
        if op.primitive is buffer.matmul and "nest" in op.attrs:
            lives.pending_products.append(op)
        elif op.primitive in (buffer.launch, buffer.copy):
            lives.overwrite_dying(op, position)
    donors: dict[Value, Value] = {}
    updates = [
        (op.operands[0], op.operands[1], at)
        for at, op in enumerate(graph.ops)
        if op.primitive is buffer.commit
    ]
    if donated is not None:
        updates.append((graph.inputs[donated], graph.outputs[0], len(graph.ops)))
    taken: set[Value] = set()
    for old, new, position in updates:
        # Only the first write to a variable finds the input's buffer still in it.
        if old not in taken and lives.can_take_over(old, lives.find(new), position):
            donors.setdefault(lives.find(new), old)
        taken.add(old)
    for op in lives.pending_products:
        lives.store_product_in_result(op, donors)
    return _rebuild(graph, lives, donors, _pack(lives))


def _in_step(op: Operation, read: Value, written: Value, lives: _Lives) -> bool:
    """Whether `op` reads each element of the storage `read` only just before it writes the same element of
    the storage `written`, so that the two can be one."""
    if op.primitive is buffer.copy:
        return op.operands[0].type.offset == 0 and not buffer.base_of(op.operands[0]).made_by(buffer.window)
    if "nest" not in op.attrs or (op.primitive is buffer.matmul and read in map(lives.find, op.operands[:2])):
        return False
    nest = op.attrs["nest"]
    walks = set()
    operands, results = buffer.nest_operands(op)
    for value, axes in zip(operands + results, nest.reads + nest.writes, strict=True):
        if lives.find(value) in (read, written):
            revisited = nest.inner is not None and not set(axes).isdisjoint(nest.inner)
            if revisited or INDEXED in axes or buffer.base_of(value).made_by(buffer.window):
                return False
            strides = frozenset((axis, n) for axis, n in zip(axes, value.type.layout, strict=True) if n)
            walks.add((value.dtype.itemsize, value.type.offset, strides))
    return len(walks) == 1


class _Lives:
    """When each storage is first and last used, as storages merge."""

    def __init__(self, graph: Graph) -> None:
        self.ops = graph.ops
        self.first: dict[Value, int] = {}
        self.last: dict[Value, int] = {}
        self.merged: dict[Value, Value] = {}
        self.pending_products: list[Operation] = []
        self.escaping = set(map(buffer.storage_of, graph.outputs))
        self.failures = [position for position, op in enumerate(graph.ops) if buffer.can_fail(op)]
        for position, op in enumerate(graph.ops):
            if op.primitive is buffer.commit:
                self.escaping.add(buffer.storage_of(op.operands[1]))
            elif op.primitive is not buffer.view:
                for storage in map(buffer.storage_of, op.operands):
                    self.first.setdefault(storage, position)
                    self.last[storage] = position

    def find(self, value: Value) -> Value:
        storage = buffer.storage_of(value)
        while storage in self.merged:
            storage = self.merged[storage]
        return storage

    def merge(self, storage: Value, into: Value) -> None:
        self.merged[storage] = into
        self.last[into] = max(self.last[into], self.last.pop(storage))
        if storage in self.escaping:
            self.escaping.add(into)

    def overwrite_dying(self, op: Operation, position: int) -> None:
        copies = op.primitive is buffer.copy
        operands, results = (op.operands[:1], op.operands[1:]) if copies else buffer.nest_operands(op)
        busy = set(map(self.find, results))
        for result in results:
            if not result.made_by(buffer.alloc) or self.first[result] != position:
                continue
            for old in map(self.find, operands):
                dies = old.op is not None and old not in self.escaping and self.last.get(old) == position
                fits = old.type.nbytes == result.type.nbytes and old not in busy
                # A buffer that leaves the plan stays apart, so that it can take over a variable's instead.
                if (
                    dies
                    and fits
                    and (copies or result not in self.escaping)
                    and _in_step(op, old, result, self)
                ):
                    self.merge(result, old)
                    busy.add(old)
                    break

    def can_take_over(self, old: Value, new: Value, done: int) -> bool:
        """Whether `new`, complete at position `done`, can live in the memory of the input `old`."""
        if new.op is None or new not in self.first or old in self.escaping:
            return False
        start, last = self.first[new], self.last.get(old, -1)
        if not old.type.is_dense or old.type.nbytes != new.type.nbytes or last > start:
            return False
        if bisect.bisect_left(self.failures, start) != bisect.bisect_left(self.failures, done):
            return False  # A failure half way would leave neither the old value nor the new.
        return last < start or _in_step(self.ops[start], old, new, self)

    def store_product_in_result(self, op: Operation, donors: dict[Value, Value]) -> None:
        """The product needs no room of its own if the epilogue can turn it into a result in place."""
        product = op.operands[2]
        for result in map(self.find, buffer.nest_operands(op)[1]):
            if result not in donors and _in_step(op, product, result, self):
                self.merge(product, result)
                return


def _pack(lives: _Lives) -> dict[Value, int]:
    """An offset in the workspace for each storage that never leaves the plan: the first gap that fits."""
    starts, ends = defaultdict(list), defaultdict(list)
    for storage, last in lives.last.items():
        if storage.op is not None and storage not in lives.escaping:
            starts[lives.first[storage]].append(storage)
            ends[last].append(storage)
    offsets: dict[Value, int] = {}
    gaps = [(0, 1 << 256)]
    for position in sorted({*starts, *ends}):
        for storage in starts[position]:
            size = _padded(storage)
            at = next(index for index, (low, high) in enumerate(gaps) if high - low >= size)
            offsets[storage], high = gaps[at]
            gaps[at : at + 1] = [(offsets[storage] + size, high)] * (offsets[storage] + size < high)
        for storage in ends[position]:
            _free(gaps, offsets[storage], offsets[storage] + _padded(storage))
    return offsets


def _padded(storage: Value) -> int:
    return max(1, -(-storage.type.nbytes // ALIGNMENT)) * ALIGNMENT


def _free(gaps: list[tuple[int, int]], low: int, high: int) -> None:
    at = bisect.bisect(gaps, (low, high))
    if gaps[at][0] == high:
        high = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == low:
        at -= 1
        low = gaps.pop(at)[0]
    gaps.insert(at, (low, high))


def _rebuild(graph: Graph, lives: _Lives, donors: dict[Value, Value], offsets: dict[Value, int]) -> Graph:
    if not (lives.merged or donors or offsets):
        return graph
    renamed: dict[Value, Value] = {}

    def rebuilt(op: Operation) -> Iterator[Value]:
        operands = [renamed.get(x, x) for x in op.operands]
        if op.primitive is buffer.alloc and op.result in lives.merged:
            yield buffer.view(renamed[lives.find(op.result)], **op.attrs)
        elif op.primitive is buffer.alloc:
            donor = [donors[op.result]] if op.result in donors else []
            yield buffer.alloc(
                *donor, **op.attrs, **({"at": offsets[op.result]} if op.result in offsets else {})
            )
        elif op.primitive is buffer.view:
            yield buffer.view(buffer.base_of(operands[0]), **op.attrs)
        elif op.primitive is not buffer.copy or len(set(map(lives.find, op.operands))) == 2:
            yield from op.primitive.emit(*operands, **op.attrs).results

    location = cursor.location
    with Graph(graph.name, graph.inputs) as result:
        for op in graph.ops:
            cursor.location = op.location
            renamed.update(zip(op.results, list(rebuilt(op)), strict=True))
    cursor.location = location
    result.outputs = [renamed.get(x, x) for x in graph.outputs]
    return result
