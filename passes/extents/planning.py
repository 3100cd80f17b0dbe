"""Decides which values a narrowed loop computes element by element, and which it reads from memory.

Most padded values are never stored: each loop that needs one computes its elements again. A value is stored,
as far as its lengths, if that would repeat much work, or if it reads a tensor that is updated before its last
use. That tensor would otherwise be copied whole. These choices affect only the cost, and never a result.
"""

from __future__ import annotations

import collections
from typing import NamedTuple

from agog.ir import Graph, Operation, Value, ops
from agog.ir.primitive import Kind
from agog.passes.extents.padding import is_in_front, lengths_of, padding_of, starts_of
from agog.passes.memory.inplace import ViewRoots

MAX_DEPTH = 60  # operations from one stored value to the next, since elements are computed recursively

_READS = ops.window, ops.gather
_STORABLE = ops.mask, ops.window, ops.stretch
_CUMULATIVE = ops.cumulative_sum, ops.cumulative_prod


class _Use(NamedTuple):
    """The position of an op that computes a lazy value's elements. The use is *aligned* if the op is an
    update that reads each element only at the position that it then writes."""

    position: int
    is_aligned: bool


class StorageChoices:
    """The choices for one graph.

    Attributes:
        lazy: The values whose elements are computed where they are needed.
        stored: Those that are written to memory where they are defined.
        deferred: Results of matmuls, cumulative ops and updates, of which a mask keeps only a part. That
            mask is stored, and computes just that part.
    """

    def __init__(self, graph: Graph) -> None:
        self._ops, self._roots = graph.ops, ViewRoots(graph)
        self.lazy, self.stored, self.deferred = set[Value](), set[Value](), set[Value]()
        self._depths: dict[Value, int] = {}  # of the lazy values that come from padded ones
        self._updates = collections.defaultdict[Value, list[int]](list)
        reads = collections.Counter(op.operands[0] for op in graph.ops if op.primitive in _READS)
        for position, op in enumerate(graph.ops):
            for root in self._roots.updated_by(op):
                self._updates[root].append(position)
            if op.primitive.kind is Kind.CONTROL:
                given = (op.operands[at] for at in ops.invariant_positions(op))
                self.stored.update(
                    x for x in given if x.op and x.op.primitive in _STORABLE and lengths_of(x.op)
                )
            elif len(op.results) == 1:
                self._classify(op, is_shared=reads[op.result] > 1)
        self._store_what_updates_change()

    def _classify(self, op: Operation, is_shared: bool) -> None:
        x, primitive = op.result, op.primitive
        depth = max((self._depths.get(each, 0) for each in op.operands), default=0)
        if primitive in _STORABLE:
            source, is_padded = op.operands[0], bool(lengths_of(op))
            if primitive is ops.mask and self._can_defer(source):
                self.deferred.add(source)
            is_costly = source in self.deferred or depth > MAX_DEPTH or (is_shared and depth > 1)
            if is_costly if is_padded else depth:
                self.stored.add(x)
            if is_padded:
                self._depths[x] = 1 if x in self.stored else depth + 1
        elif primitive is ops.gather and depth:
            if any(each in self._depths for each in op.operands[1:]):
                self._depths[x] = depth + 1
            else:
                self.stored.add(x)
        elif isinstance(primitive, ops.Reduction):
            if (padding := padding_of(op.operands[0])) and padding.lengths.keys() - set(op.attrs["axes"]):
                self._depths[x] = 1
        elif depth and x.type.size > 1 and (primitive.kind is Kind.ELEMENTWISE or _is_followed(op)):
            self._depths[x] = depth + 1
        if x in self._depths or (x.type.size > 1 and self._is_free(op)):
            self.lazy.add(x)

    def _is_free(self, op: Operation) -> bool:
        """Whether its result repeats a smaller tensor, or is computed from only such values."""
        if op.primitive is ops.broadcast and op.result.type != op.operands[0].type:
            return True
        is_simple = op.primitive.kind in (Kind.SOURCE, Kind.ELEMENTWISE) or _is_followed(op)
        return is_simple and not op.has_effect and self.lazy.issuperset(op.operands)

    def _can_defer(self, x: Value) -> bool:
        if x.op is None or x.op.primitive in (ops.matmul, *_CUMULATIVE):
            return x.op is not None
        return x.op.primitive in (ops.update_window, ops.masked_scatter) and x.op.operands[0] in self.lazy

    def _store_what_updates_change(self) -> None:
        uses = collections.defaultdict[Value, set[_Use]](set)
        for position, op in reversed(list(enumerate(self._ops))):
            own = {_Use(position, op.primitive is ops.update_window)}
            if (
                len(op.results) == 1
                and op.result in self.lazy
                and not isinstance(op.primitive, ops.Reduction)
            ):
                later = uses.pop(op.result, set())
                if op.primitive in _STORABLE and self._is_overwritten(op, position, later):
                    self.stored.add(op.result)
                if op.result not in self.stored:
                    keeps = op.primitive.kind is Kind.ELEMENTWISE or op.primitive in (ops.mask, ops.reshape)
                    own = {_Use(at, is_aligned and keeps) for at, is_aligned in later}
            for x in self.lazy.intersection(op.operands):
                uses[x] |= own

    def _is_overwritten(self, op: Operation, position: int, uses: set[_Use]) -> bool:
        """Whether the op's result is read from a tensor that is updated before one of these uses ends."""
        read = op.operands[0].made_by(ops.gather) or op
        if read.primitive is ops.stretch or read.operands[0] in self._depths:
            return False
        source = read.operands[0]
        if read.primitive is ops.mask and source.type.size != self._roots[source].type.size:
            return False  # A smaller view is copied, at no more cost than its use.
        return any(
            use.position > at or not (use.is_aligned and _is_same_place(read, self._ops[at]))
            for at in self._updates[self._roots[source]]
            for use in uses
            if position < at <= use.position
        )


def _is_followed(op: Operation) -> bool:
    """Whether the op is a view that only permutes, adds or broadcasts axes."""
    view = op.primitive
    return isinstance(view, ops.View) and view.follow(op.operands[0].type, **op.attrs) is not None


def _is_same_place(read: Operation, update: Operation) -> bool:
    if update.primitive is not ops.update_window or read.operands[0] is not update.operands[0]:
        return False
    if read.primitive is ops.mask:
        return is_in_front(update) and read.result.type == update.operands[1].type
    return read.attrs.get("spans") == update.attrs["spans"] and starts_of(read) == starts_of(update)
