"""Buffer reuse, driven by live ranges.

A *storage* is an input or a `buffer.alloc`. Storages are shared in four ways:

- A result overwrites an operand whose live range ends at that op.
- In a region, a value that will be stored is computed in the store's target.
- The new value of a Variable or of a donated input takes over the old one's buffer.
- Temporaries, which never leave the plan, are packed into one workspace.
"""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence

from agog.ir import buffer, ops
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.kernel import INDEXED
from agog.ir.primitive import Kind
from agog.passes.memory.workspace import LiveRange, pack
from agog.passes.rewriting import Renaming


def plan_memory(
    graph: Graph,
    donated: int | None = None,
    in_place: Sequence[tuple[int, int]] = (),
    is_region: bool = False,
) -> Graph:
    """Share memory between the buffers of a graph.

    `donated` is the position of an input that the first output replaces, and `in_place` is as in
    `Boundary`. A region has a workspace of its own, and nothing escapes from it. In the example, the second
    kernel overwrites its operand, which is in the workspace.

    Before:

        func (%0: buffer<8xf32>) {
          %1 = buffer.alloc : buffer<8xf32>
          buffer.launch %0, %1 {nest = {sizes = [8], inner = null, reads = [[0]], writes = [[0]]}}
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          %4 = buffer.alloc : buffer<8xf32>
          buffer.launch %1, %4 {nest = {sizes = [8], inner = null, reads = [[0]], writes = [[0]]}}
            region (%5: tensor<f32>) {
              %6 = ag.sin %5 : tensor<f32>
              return %6
            }
          %7 = buffer.alloc : buffer<f32>
          buffer.launch %4, %7 {nest = {sizes = [8], inner = [0], reads = [[0]], writes = [[]]}}
            region (%8: tensor<f32>) {
              %9 = kernel.reduce %8 {by = ag.reduce_sum} : tensor<f32>
              return %9
            }
          return %7
        }

    After:

        func (%0: buffer<8xf32>) {
          %1 = buffer.alloc {at = 0} : buffer<8xf32>
          buffer.launch %0, %1 {nest = {sizes = [8], inner = null, reads = [[0]], writes = [[0]]}}
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          %4 = buffer.view %1 : buffer<8xf32>
          buffer.launch %1, %4 {nest = {sizes = [8], inner = null, reads = [[0]], writes = [[0]]}}
            region (%5: tensor<f32>) {
              %6 = ag.sin %5 : tensor<f32>
              return %6
            }
          %7 = buffer.alloc : buffer<f32>
          buffer.launch %4, %7 {nest = {sizes = [8], inner = [0], reads = [[0]], writes = [[]]}}
            region (%8: tensor<f32>) {
              %9 = kernel.reduce %8 {by = ag.reduce_sum} : tensor<f32>
              return %9
            }
          return %7
        }
    """
    ranges = _LiveRanges(graph, is_region)
    for position, op in enumerate(graph.ops):
        if op.primitive in (buffer.launch, buffer.copy):
            ranges.overwrite_dying(op, position)
    for position, op in enumerate(graph.ops):
        if op.primitive is buffer.store:
            ranges.build_in_target(op, position)
    donors = _donors(graph, ranges, donated) | _lenders(graph, ranges, in_place)
    for op in graph.ops:
        if op.primitive is buffer.matmul and "nest" in op.attrs:
            ranges.store_product_in_result(op, donors)
    return _rebuild(graph, ranges, donors, pack(ranges.temporaries()))


def _donors(graph: Graph, ranges: _LiveRanges, donated: int | None) -> dict[Value, Value]:
    """For each storage that can live in the memory of the input that it replaces, that input."""
    if any(op.primitive.runs_python for op in ops.all_ops(graph)):
        return {}  # Python could take hold of a buffer after the runner has found that nothing else does.
    # Only the first write to a variable finds the input's buffer still in it.
    first_writes: dict[Value, tuple[Value, int]] = {}
    for position, op in enumerate(graph.ops):
        if op.primitive is buffer.commit:
            first_writes.setdefault(op.operands[0], (op.operands[1], position))
    if donated is not None:
        first_writes.setdefault(graph.inputs[donated], (graph.outputs[0], len(graph.ops)))
    donors: dict[Value, Value] = {}
    for old, (new, position) in first_writes.items():
        if ranges.can_take_over(old, ranges.find(new), position):
            donors.setdefault(ranges.find(new), old)
    return donors


def _lenders(graph: Graph, ranges: _LiveRanges, in_place: Sequence[tuple[int, int]]) -> dict[Value, Value]:
    """As `_donors`, for the caller's arrays that are written in place. As in NumPy, a failure may leave one
    half written."""
    steps = (op for op in graph.ops if op.primitive in (buffer.commit, buffer.host_call))
    kept = Counter(map(ranges.find, [*graph.outputs, *(x for op in steps for x in op.operands)]))
    pairs = ((graph.outputs[output], graph.inputs[input]) for output, input in in_place)
    return {
        ranges.find(new): old
        for new, old in pairs
        if new.type.is_dense and kept[ranges.find(new)] == 1 and ranges.can_take_over(old, ranges.find(new))
    }


def _can_alias(op: Operation, read: Value, written: Value, ranges: _LiveRanges) -> bool:
    """Whether `op` reads each element of the storage `read` only just before it writes the same element of
    the storage `written`, so that the two can be one."""
    if op.primitive is buffer.copy:
        return op.operands[0].type.offset == 0 and not buffer.base_of(op.operands[0]).made_by(buffer.window)
    if "nest" not in op.attrs or (
        op.primitive is buffer.matmul and read in map(ranges.find, op.operands[:2])
    ):
        return False
    nest = op.attrs["nest"]
    accesses = set()
    operands, results = buffer.nest_operands(op)
    for value, axes in zip(operands + results, nest.reads + nest.writes, strict=True):
        if ranges.find(value) in (read, written):
            # Each reduction pass rereads what lies along the reduced axes, even if they have size 1.
            revisited = nest.inner == () or not set(axes).isdisjoint(nest.inner or ())
            if revisited or INDEXED in axes or buffer.base_of(value).made_by(buffer.window):
                return False
            strides = frozenset((axis, n) for axis, n in zip(axes, value.type.layout, strict=True) if n)
            accesses.add((value.dtype.itemsize, value.type.offset, strides))
    return len(accesses) == 1


class _LiveRanges:
    """The position of the first and last use of each storage. Merged storages form a union-find set."""

    def __init__(self, graph: Graph, is_region: bool) -> None:
        self.ops = graph.ops
        self.uses: dict[Value, list[int]] = {x: [] for x in graph.inputs if is_region}
        self.stored: set[Value] = set()
        self.first: dict[Value, int] = {}
        self.last: dict[Value, int] = {}
        self.merged: dict[Value, Value] = {}
        self.escaping = set(map(buffer.storage_of, graph.outputs))
        self.failures = [position for position, op in enumerate(graph.ops) if buffer.can_fail(op)]
        for position, op in enumerate(graph.ops):
            if op.primitive is buffer.store:
                self.stored.add(buffer.storage_of(op.operands[0]))
            if op.primitive is buffer.host_call and not is_region:
                self.escaping.update(map(buffer.storage_of, op.operands))
            if op.primitive is buffer.commit:
                self.escaping.add(buffer.storage_of(op.operands[1]))
            elif op.primitive is not buffer.view:
                for storage in map(buffer.storage_of, op.operands):
                    self.first.setdefault(storage, position)
                    self.last[storage] = position
                    if is_region:
                        self.uses.setdefault(storage, []).append(position)

    def find(self, value: Value) -> Value:
        storage = buffer.storage_of(value)
        while storage in self.merged:
            storage = self.merged[storage]
        return storage

    def merge(self, storage: Value, into: Value) -> None:
        self.merged[storage] = into
        self.last[into] = max(self.last[into], self.last.pop(storage))
        for marked in self.escaping, self.stored:
            if storage in marked:
                marked.add(into)
        if storage in self.uses:
            self.uses[into] += self.uses.pop(storage)

    def overwrite_dying(self, op: Operation, position: int) -> None:
        """Merge each new result of `op` into an operand that is last used there, if the two can alias."""
        copies = op.primitive is buffer.copy
        operands, results = (op.operands[:1], op.operands[1:]) if copies else buffer.nest_operands(op)
        busy = set(map(self.find, results))
        for result in results:
            if not result.made_by(buffer.alloc) or self.first[result] != position:
                continue
            if (result in self.escaping or result in self.stored) and not copies:
                continue  # It stays apart, so that it can take over a variable's buffer or a target instead.
            for old in map(self.find, operands):
                if old in self.escaping or old in self.stored:
                    continue  # It may yet be built in a variable, and so outlive its last use here.
                dies = old.op is not None and self.last.get(old) == position
                fits = old.type.nbytes == result.type.nbytes and old not in busy
                if dies and fits and _can_alias(op, old, result, self):
                    self.merge(result, old)
                    busy.add(old)
                    break

    def can_take_over(self, old: Value, new: Value, done: int | None = None) -> bool:
        """Whether `new` can live in the memory of the input `old`. Nothing may fail until it is `done`."""
        if new.op is None or new not in self.first or old in self.escaping:
            return False
        start, last = self.first[new], self.last.get(old, -1)
        if not old.type.is_dense or old.type.nbytes != new.type.nbytes or last > start:
            return False
        is_safe = done is None or self._is_safe(start, done)
        return is_safe and (last < start or _can_alias(self.ops[start], old, new, self))

    def _is_safe(self, start: int, done: int) -> bool:
        """Whether no op in this range can fail. A failure there would leave neither the old
        value nor the new."""
        return bisect.bisect_left(self.failures, start) == bisect.bisect_left(self.failures, done)

    def build_in_target(self, store: Operation, position: int) -> None:
        """Let what is stored be computed in the target itself, if nothing needs the target meanwhile."""
        new, target = map(self.find, store.operands)
        if new.op is None or new.type.nbytes != target.type.nbytes:
            return
        start, uses = self.first[new], self.uses[target]
        if any(start < use <= self.last[new] and use != position for use in uses):
            return
        if store.attrs["is_variable"] and not self._is_safe(start, position):
            return
        if start not in uses or start == position or _can_alias(self.ops[start], target, new, self):
            self.merge(new, target)

    def store_product_in_result(self, op: Operation, donors: dict[Value, Value]) -> None:
        """The product needs no room of its own if the epilogue can turn it into a result in place."""
        product = op.operands[2]
        for result in map(self.find, buffer.nest_operands(op)[1]):
            if result.op is not None and result not in donors and _can_alias(op, product, result, self):
                self.merge(product, result)
                return

    def temporaries(self) -> dict[Value, LiveRange]:
        """The storages that never leave the plan."""
        return {
            storage: LiveRange(self.first[storage], last)
            for storage, last in self.last.items()
            if storage.op is not None and storage not in self.escaping
        }


def _rebuild(
    graph: Graph, ranges: _LiveRanges, donors: dict[Value, Value], offsets: dict[Value, int]
) -> Graph:
    if not (ranges.merged or donors or offsets or any(op.primitive.kind is Kind.CONTROL for op in graph.ops)):
        return graph
    renamed = Renaming()

    def rebuilt(op: Operation) -> Iterator[Value]:
        operands = renamed.of(op.operands)
        if op.primitive is buffer.alloc and op.result in ranges.merged:
            yield buffer.view(*renamed.of([ranges.find(op.result)]), **op.attrs)
        elif op.primitive is buffer.alloc:
            donor = [donors[op.result]] if op.result in donors else []
            place = {"at": offsets[op.result]} if op.result in offsets else {}
            yield buffer.alloc(*donor, **op.attrs, **place)
        elif op.primitive is buffer.view:
            yield buffer.view(buffer.base_of(operands[0]), **op.attrs)
        elif op.primitive.kind is Kind.CONTROL:
            ops.emit_like(op, operands, [plan_memory(region, is_region=True) for region in op.regions])
        elif op.primitive not in (buffer.copy, buffer.store) or len(set(map(ranges.find, op.operands))) == 2:
            yield from op.primitive.emit(*operands, **op.attrs).results

    with Graph(graph.name, graph.inputs) as result:
        for op in graph.ops:
            cursor.location = op.location
            renamed.replace(op.results, list(rebuilt(op)))
    result.outputs = list(renamed.of(graph.outputs))
    return result
