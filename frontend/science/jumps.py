"""Finds where a solution crosses a jump in its field, and which inputs of the field could move that jump.

Differentiating a solver's steps treats the place of each jump as fixed. So for `where(t < start, a, b)` the
derivatives in `a` and `b` are right, but that in `start` would be 0, and `odeint` raises an error instead.

A jump can only come from a *switch*: an op such as `less` or `floor`, whose result, its *side*, is piecewise
constant. Many switches cause no jump, as in `where(y > 0, y, 0)`. So when a side changes during a step, the
change is located by bisection, and the field is evaluated on both sides of it.

A kink in the field is a jump in its tangent, and spoils second derivatives in the same way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from agog.frontend.science.dormand_prince import Field, broadcast, checksum, largest
from agog.frontend.science.real_parts import real_parts
from agog.ir import Graph, Operation, TensorType, Value, ops
from agog.ir.dtypes import f64
from agog.ir.primitive import Kind, Primitive
from agog.passes.analysis import activity
from agog.passes.control_builders import Values, emit_cond, emit_for, region, types_of
from agog.passes.optimize.inline import inline

HALVINGS = 24  # A step is bisected this many times, to bracket the point where a side changes.
REACH = 8  # The field's change in that bracket is compared with that over this many widths on each side.

# The switches that give floats, and the side of each. Any op that makes integers or bools is a switch too.
_SIDES: dict[Primitive, Callable[..., Value]] = {
    **{each: each for each in (ops.sign, ops.floor, ops.ceil, ops.trunc, ops.rint, ops.floor_divide)},
    ops.remainder: ops.floor_divide,
    ops.copysign: lambda x, y: ops.less(y, 0.0),
    ops.atan2: lambda y, x: ops.less(y, 0.0),
}


class Switches:
    """The switches of a graph, grouped by the inputs that they depend on.

    Each of the `groups` is a tuple with the positions of those inputs.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self._movers = graph, dict[Operation, tuple[int, ...]]()
        self._find(graph, [[x] * x.dtype.is_inexact for x in graph.inputs])
        self.groups = sorted(set(self._movers.values()))

    def _find(self, graph: Graph, sources: Sequence[Values]) -> None:
        """`sources` has, for each input of the outermost graph, the inputs of this one that depend on it."""
        active = [activity.active_values(each, graph.ops) for each in sources]
        for op in graph.ops:
            moved = [activity.numbers_in(op.operands, each) for each in active]
            if not any(moved):
                continue
            if op.primitive.kind is Kind.CONTROL:
                reached = [activity.forwards(op, each).inputs for each in moved]
                for body in op.regions:
                    self._find(body, [[body.inputs[at] for at in each] for each in reached])
            elif op.primitive in _SIDES or (len(op.results) == 1 and not op.result.dtype.is_inexact):
                self._movers[op] = tuple([at for at, each in enumerate(moved) if each])

    def sides(self, arguments: Values) -> Values:
        """Emit a checksum of the sides of each group."""
        zeros = [ops.constant(type=TensorType(f64, ()), value=0.0) for _ in self.groups]
        return self._emit(self.graph, arguments, zeros)[1]

    def _emit(self, graph: Graph, arguments: Values, earlier: Values) -> tuple[Values, Values]:
        """Inline a graph. Returns its outputs, and the `earlier` checksums with its own sides added."""
        sums, count = list(earlier), len(earlier)

        def visit(op: Operation, operands: Values) -> Values | None:
            if op in self._movers:
                side = _SIDES.get(op.primitive, op.primitive)(*operands, **op.attrs)
                total = checksum(ops.convert(side, dtype=f64), list(self._movers).index(op))
                sums[self.groups.index(self._movers[op])] += ops.select(ops.equal(total, total), total, 0.0)
            if op.primitive.kind is not Kind.CONTROL:
                return None
            # The checksums pass through a region as extra inputs, after a loop's carry or a branch's flag.
            carried = ops.carried(op)
            at = max(carried, op.primitive is ops.cond)

            def extended(body: Graph, inputs: Values) -> Values:
                outputs, new = self._emit(body, [*inputs[:at], *inputs[at + count :]], inputs[at:][:count])
                return *outputs[:carried], *new, *outputs[carried:]

            bodies = [
                region(types_of([*x.inputs[:at], *sums, *x.inputs[at:]]), functools.partial(extended, x))
                for x in op.regions
            ]
            given = [*operands[:at], *sums, *operands[at:]]
            results = ops.emit_like(op, given, bodies, carried + count).results
            sums[:] = results[carried:][:count]
            return *results[:carried], *results[carried + count :]

        return inline(graph, arguments, visit=visit), sums


class JumpMonitor(NamedTuple):
    """The solver's `Monitor` for the jumps of a graph.

    A *point* is a state followed by a clock. `arguments` gives the graph's inputs for those two.
    """

    switches: Switches
    arguments: Field
    atol: Value

    def _sides(self, point: Values) -> Values:
        return self.switches.sides(self.arguments(point[:-1], point[-1]))

    def _values(self, point: Values) -> Values:
        return real_parts(inline(self.switches.graph, self.arguments(point[:-1], point[-1])))

    def first(self) -> Values:
        return [ops.constant(type=ops.FLAG, value=False) for _ in self.switches.groups]

    def next(self, flags: Values, start: Values, change: Values) -> Values:
        """For each group, whether it has made the field jump so far. A step counts as a straight line."""
        if not flags:
            return ()

        def point(fraction: Value) -> Values:
            return [x + by * broadcast(fraction, x) for x, by in zip(start, change, strict=True)]

        def changed(fraction: Value, since: Values) -> Values:
            return list(map(ops.not_equal, since, self._sides(point(fraction))))

        def halve(_: Value, carried: Values) -> Values:
            low, width, *flips = carried
            middle = low + width * 0.5
            is_past = _any(found := changed(middle, first))
            flips = [ops.select(is_past, new, old) for new, old in zip(found, flips, strict=True)]
            return ops.select(is_past, low, middle), width * 0.5, *flips

        def examine() -> Values:
            whole = ops.zeros_like(one), one, *ever
            low, width, *flips = emit_for(ops.index_constant(0), ops.index_constant(HALVINGS), halve, whole)
            jumps = self._jumps(point(low), point(low + width), change)
            return [ops.bitwise_or(x, ops.bitwise_and(jumps, y)) for x, y in zip(flags, flips, strict=True)]

        one, first = ops.constant(type=start[-1].type, value=1.0), self._sides(start)
        ever = changed(one, first)
        return emit_cond(_any(ever), examine, lambda: flags)

    def _jumps(self, low: Values, high: Values, change: Values) -> Value:
        """Whether the field changes more from `low` to `high` than over longer intervals before and after.

        A continuous field changes less there. Those intervals span many rounding errors of the point, and a
        jump must also be well above the rounding error of the field.
        """
        epsilon = max(float(np.finfo(x.dtype.dtype).eps) for x in low)
        share = max(REACH / 2**HALVINGS, rounding := epsilon ** (2 / 3))
        reach = [
            by * share + ops.sign(by) * ops.absolute(x) * rounding for x, by in zip(low, change, strict=True)
        ]
        before, after = map(ops.subtract, low, reach), map(ops.add, high, reach)
        least, found = ops.minimum(self.atol * 1e4, epsilon**0.5), []
        for a, b, c, d in zip(*(self._values([*x]) for x in (before, low, high, after)), strict=True):
            if a.type.size:
                smooth = ops.absolute(b - a) + ops.absolute(d - c)
                noise = (
                    broadcast(least, a)
                    + broadcast(largest(smooth) / REACH, a)
                    + ops.absolute(b) * epsilon**0.5
                )
                found.append(largest(ops.less(smooth + noise, ops.absolute(c - b))))
        return _any(found)


def _any(flags: Values) -> Value:
    return functools.reduce(ops.bitwise_or, flags, ops.constant(type=ops.FLAG, value=False))
