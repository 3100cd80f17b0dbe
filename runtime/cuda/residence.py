"""Finds the scalars of a GPU plan that can stay on the host.

Python numbers start there. A counted loop's index, and the condition and offsets that follow from it, are
computed there too, so that the host can launch iteration after iteration and never wait for the GPU.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence

from agog.ir import Graph, Operation, Value, buffer
from agog.ir.kernel import INDEXED
from agog.ir.primitive import Kind

_ANYWHERE = buffer.alloc, buffer.view, buffer.push, buffer.height, buffer.seek  # on host or device


class Residence:
    """Starts with every candidate in `on_host`: the inputs that are `given` there, and the integer scalars
    that the graph allocates. It then removes those that some op needs on the device, until nothing changes.
    """

    def __init__(self, graph: Graph, given: Iterable[Value]) -> None:
        self._passed: dict[Value, Value] = {}
        self.on_host = dict.fromkeys(given)
        pending = list(buffer.all_steps(graph))
        for op in pending:
            for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
                self._passed.update(zip(region.inputs, op.operands, strict=True))
            if op.primitive is buffer.alloc and "at" in op.attrs and _is_count(op.result):
                self.on_host[op.result] = None
        users: dict[Value, list[Operation]] = collections.defaultdict(list)
        for op in pending:
            for x in op.operands:
                users[self.storage(x)].append(op)
        while pending:
            for x in list(self._on_device(pending.pop())):
                if (storage := self.storage(x)) in self.on_host:
                    del self.on_host[storage]
                    pending += users[storage]

    def storage(self, x: Value) -> Value:
        """The input or alloc that `x` lies in, seen through regions."""
        storage = buffer.storage_of(x)
        while storage in self._passed:
            storage = buffer.storage_of(self._passed[storage])
        return storage

    def is_on_host(self, x: Value) -> bool:
        return self.storage(x) in self.on_host

    def runs_on_host(self, op: Operation) -> bool:
        """Whether a launch, copy or store works only on scalars that are on the host."""
        is_single = not op.attrs["nest"].sizes if op.primitive is buffer.launch else True
        return is_single and all(map(self.is_on_host, op.operands))

    def _on_device(self, op: Operation) -> Iterator[Value]:
        """The operands that this op needs on the device, given where the others are."""
        if op.primitive in _ANYWHERE or op.primitive.kind is Kind.CONTROL:
            return
        operands: Sequence[Value] = op.operands
        if op.primitive is buffer.window:
            yield operands[0]
        elif op.primitive in (buffer.copy, buffer.store):
            yield from () if self.is_on_host(operands[0]) else operands
        elif "nest" not in op.attrs:
            yield from operands
        elif op.primitive is buffer.matmul or not self.runs_on_host(op):
            reads, results = buffer.nest_operands(op)
            yield from (*results, *(operands[:3] if op.primitive is buffer.matmul else ()))
            for x, axes in zip(reads, op.attrs["nest"].reads, strict=True):
                yield from [x] if INDEXED in axes or any(x.type.layout) else []


def _is_count(x: Value) -> bool:
    return x.type.size == 1 and not x.dtype.is_inexact
