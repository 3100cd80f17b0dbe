"""Which operands of a control-flow op can influence which of its results, at any depth and over any number of
iterations.

The op and its nested regions are flattened into one directed graph, with a back edge for each loop-carried
value. A query is then one graph search. A fixed point for each loop would take time exponential in the depth
of nesting. Dead code elimination and activity analysis both use it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from agog.ir import ops
from agog.ir.graph import Operation, Value
from agog.ir.primitive import Kind


class Reached(NamedTuple):
    """The positions of the inputs and outputs of an op's regions that a search reached."""

    inputs: set[int]
    outputs: set[int]


class _Ports(NamedTuple):
    """The nodes of a control-flow op: one for the decision to run it, and one for each operand and result."""

    itself: int
    inputs: Sequence[int]
    outputs: Sequence[int]


class Reachability:
    """The dependence graph of one control-flow op.

    Each inner op has edges from `operands(op)` to its results. Paths go only through values that `admits`
    accepts.
    """

    def __init__(
        self,
        op: Operation,
        operands: Callable[[Operation], Sequence[Value]] = lambda op: op.operands,
        admits: Callable[[Value], bool] = lambda _: True,
    ) -> None:
        self._operands, self._admits = operands, admits
        self._nodes = itertools.count()
        self._edges: list[tuple[int, int]] = []
        self._effects: list[int] = []
        self._ports = self._add_control(op)

    def forwards(self, inputs: Iterable[int]) -> Reached:
        """What depends on these inputs."""
        return self._search([self._ports.inputs[at] for at in inputs], self._edges)

    def backwards(self, outputs: Iterable[int], to_run: bool = False) -> Reached:
        """What these outputs depend on. With `to_run`, also what the op's effects and
        its predicate depend on."""
        starts = [self._ports.outputs[at] for at in outputs]
        starts += [self._ports.itself, *self._effects] if to_run else []
        return self._search(starts, [(end, start) for start, end in self._edges])

    def _add_control(self, op: Operation) -> _Ports:
        itself, edges, effects = next(self._nodes), self._edges, len(self._effects)
        inputs, outputs = ([next(self._nodes) for _ in side] for side in (op.operands, op.results))
        for at in range(ops.carried(op)):
            edges += (inputs[at], outputs[at]), (outputs[at], inputs[at])
        if deciding := [at for at in ops.deciding_positions(op) if self._admits(op.operands[at])]:
            edges += *((inputs[at], itself) for at in deciding), *((itself, output) for output in outputs)
        for region in op.regions:
            # Two ops may share a region, so each gets nodes of its own for it.
            nodes = dict(zip(region.inputs, inputs, strict=True))
            for inner in region.ops:
                self._add(inner, nodes)
            edges += zip([nodes[x] for x in region.outputs], outputs, strict=True)
        if op.primitive.has_effect or len(self._effects) > effects:
            self._effects.append(itself)
        return _Ports(itself, inputs, outputs)

    def _add(self, op: Operation, nodes: dict[Value, int]) -> None:
        if op.primitive.kind is Kind.CONTROL:
            ports = self._add_control(op)
            self._edges += zip([nodes[x] for x in op.operands], ports.inputs, strict=True)
            nodes.update(zip(op.results, ports.outputs, strict=True))
            return
        itself = next(self._nodes)
        self._edges += [(nodes[x], itself) for x in self._operands(op) if self._admits(x)]
        nodes.update((x, itself if self._admits(x) else next(self._nodes)) for x in op.results)
        if op.has_effect:
            self._effects.append(itself)

    def _search(self, pending: list[int], edges: Iterable[tuple[int, int]]) -> Reached:
        following, seen = defaultdict(list), set(pending)
        for start, end in edges:
            following[start].append(end)
        while pending:
            for node in following[pending.pop()]:
                if node not in seen:
                    seen.add(node)
                    pending.append(node)
        _, *sides = self._ports
        return Reached(*({at for at, node in enumerate(side) if node in seen} for side in sides))
