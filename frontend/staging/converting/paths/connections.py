"""Finds the sources of a gradient that its target depends on along only some paths.

On the other paths an eager tape gives None, which tells an optimiser to leave the source alone. A compiled
branch or loop could give only zeros. Each value here has a mask, with a bit for each source that reaches it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.activity import differentiable_operands

UNREAD = "unread/"  # the name scope of the zeros that a path gives for what it never gets to read

# By the file and the line of each converted statement, how many steps it surely runs if it is a loop.
Statements = Mapping[tuple[str, int], int]


def partly_connected(
    block: Sequence[Operation], sources: Sequence[Value], targets: Sequence[Value], statements: Statements
) -> list[int]:
    """The positions of the sources that reach the targets on only some paths through the ops in `block`."""
    seeds: dict[Value, int] = {}
    for at, source in enumerate(sources):
        for x in _versions(source):
            seeds[x] = seeds.get(x, 0) | 1 << at
    found = [_Masks(each).after(block, dict(seeds)) for each in ({}, statements)]
    sometimes, always = (_union(masks.get(x, 0) for x in targets) for masks in found)
    return [at for at in range(len(sources)) if (sometimes & ~always) >> at & 1]


def _versions(x: Value) -> Iterable[Value]:
    """A Variable's value, and those that it had before."""
    yield x
    while x.op is not None and x.op.primitive is ops.assign:
        yield (x := x.op.operands[0])


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


class _Masks:
    """Finds which sources reach each value.

    Through one of the `statements`, a source must reach it on every path. Through any other branch or loop,
    one path is enough.
    """

    def __init__(self, statements: Statements) -> None:
        self._statements = statements

    def after(self, block: Sequence[Operation], masks: dict[Value, int]) -> dict[Value, int]:
        for op in block:
            if op.primitive.kind is Kind.CONTROL:
                found = self._control(op, [masks.get(x, 0) for x in op.operands])
            elif self._statements and UNREAD in op.location.name:
                found = [-1] * len(op.results)
            else:
                found = [_union(masks.get(x, 0) for x in differentiable_operands(op))] * len(op.results)
            for x, mask in zip(op.results, found, strict=True):
                masks[x] = masks.get(x, 0) | mask if x.dtype.is_inexact else 0
        return masks

    def _region(self, graph: Graph, given: Sequence[int]) -> list[int]:
        masks = self.after(graph.ops, dict(zip(graph.inputs, given, strict=True)))
        return [masks[x] for x in graph.outputs]

    def _control(self, op: Operation, given: list[int]) -> list[int]:
        steps = self._statements.get(op.location[:2])
        meet: Callable[[int, int], int] = operator.or_ if steps is None else operator.and_
        if not ops.is_loop(op):
            paths = [self._region(each, given) for each in op.regions]
            return [functools.reduce(meet, masks) for masks in zip(*paths, strict=True)]
        count = ops.carried(op)
        state, others = given[:count], given[count:]
        for _ in range(min(steps or 0, count)):
            state, before = self._region(op.regions[0], state + others)[:count], state
            if state == before:
                break
        while True:
            outputs = self._region(op.regions[0], state + others)
            state, before = list(map(meet, state, outputs)), state
            if state == before:
                return state + outputs[count:]
