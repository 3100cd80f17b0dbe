"""Reverse mode for loops, by an undo log on the plan's stack.

The forward pass pushes what the backward pass cannot get otherwise, and the backward pass pops it:

- A small value is pushed as it is, if it is costly to compute again or its operands are gone. That includes
  the flag of a branch, and the number of steps that a while loop took.
- An array that is updated in place is never pushed. Each write pushes the elements that it overwrites, and
  the backward pass puts them back. It thus *restores* each version of the array in turn, and reads from it
  what the forward pass read. An array that no derivative reads is not restored, and its writes cost nothing.

So the log takes time and memory in proportion to the work of the loop. `log_checkpoints.py` bounds the
memory.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agog.ir import ops, stack
from agog.ir.graph import Graph, Operation, Value, backward_locations, cursor
from agog.ir.primitive import Kind
from agog.passes.analysis import activity
from agog.passes.analysis.ranges import Ranges
from agog.passes.autodiff import log_checkpoints
from agog.passes.autodiff.accumulate import (
    SMALL,
    Accumulator,
    Gradients,
    LoopCotangents,
    or_zeros,
    returning_inputs,
)
from agog.passes.autodiff.control_flow import ControlFlowGradients
from agog.passes.autodiff.reverse import operand_gradients
from agog.passes.autodiff.unused_paths import Paths, perhaps_unused
from agog.passes.control_builders import Values, emit_cond, emit_for, emit_while
from agog.passes.memory.inplace import input_versions, replaced_operands
from agog.passes.optimize.inline import inline
from agog.passes.rewriting import Renaming


@dataclass
class Analyses:
    """What all the regions of one nest share. `reads` has, for each loop, the arrays that it must restore."""

    ranges: Ranges
    reads: dict[Operation, set[int]] = field(default_factory=dict)


class Reversal:
    """One region's forward pass with its pushes, and its backward pass with its pops.

    Args:
        graph: The region.
        given: The outputs that have gradients.
        wanted: The inputs that need them.
        known: The forward values that the backward pass can be handed. `needs` lists those that it takes.
        restored: For each input that the backward pass must restore, the output that is its last version.
        used: Those of the `given` outputs that later code surely uses. By default, all.

    Attributes:
        reads: The restored inputs whose elements the backward pass uses.
        most_bytes: A bound on what the forward pass leaves on the stack. It may be infinite.
    """

    def __init__(
        self,
        graph: Graph,
        given: Sequence[int],
        wanted: Sequence[int],
        known: Collection[Value],
        restored: Mapping[int, int],
        analyses: Analyses,
        used: Sequence[int] | None = None,
    ) -> None:
        self._graph, self._known, self._analyses = graph, known, analyses
        self._active = activity.active_values((graph.inputs[at] for at in wanted), graph.ops)
        self._forward = {*graph.inputs, *(x for op in graph.ops for x in op.results)}
        self._unused = perhaps_unused(graph, [graph.outputs[at] for at in (given if used is None else used)])
        self._inner: dict[Operation, _Branch | _Loop] = {}
        self._popped: dict[Operation | None, list[Value]] = {}  # by the op that they are pushed after
        self._pops: list[Value] = []  # those for the op that the backward pass has come to
        self._overwritten: dict[Operation, Value] = {}
        self._have: dict[Value, Value] = {}  # the forward values that the backward pass has at this point
        self._versions = {graph.outputs[output]: at for at, output in restored.items()}
        self._cotangents = Accumulator()
        self.needs: list[Value] = []
        self.reads: set[int] = set()
        with Graph() as self._backward:
            for at in given:
                seed = self._backward.add_input(graph.outputs[at].type)
                if graph.outputs[at] in self._active:
                    self._cotangents.add(graph.outputs[at], seed)
            for x in (graph.outputs[at] for at in restored.values()):
                self._have[x] = self._backward.add_input(x.type)
            for op, cursor.location in backward_locations(reversed(graph.ops)).items():
                self._pops = self._popped.setdefault(op, [])
                self._reverse(op)
            self._pops, self._versions = self._popped.setdefault(None, []), {}
            found = {at: total for at in wanted if (total := self._cotangents.get(graph.inputs[at]))}
            self._produces = list(found)
            self._backward.outputs = [*found.values(), *self._get(graph.inputs[at] for at in restored)]
        own = sum(x.type.nbytes for values in self._popped.values() for x in values)
        self.most_bytes: float = own + sum(x.most_bytes for x in self._inner.values())

    def emit_forward(self, arguments: Values) -> Renaming:
        """Emit the region with its pushes, and return what each of its values has become."""
        values, outer = Renaming(zip(self._graph.inputs, arguments, strict=True)), cursor.location
        _push(values.of(self._popped[None]))
        for op in self._graph.ops:
            cursor.location, operands = op.location, values.of(op.operands)
            if op in self._overwritten:
                values[self._overwritten[op]] = _overwritten_by(op, operands)
            if op in self._inner:
                values.replace(op.results, self._inner[op].emit_forward(operands))
            else:
                values.replace(op.results, op.primitive.emit(*operands, **op.attrs).results)
            _push(values.of(self._popped[op]))
        cursor.location = outer
        return values

    def emit_outputs(self, arguments: Values) -> Values:
        return self.emit_forward(arguments).of(self._graph.outputs)

    def emit_backward(
        self, seeds: Iterable[Value], last_versions: Values, known: Mapping[Value, Value]
    ) -> tuple[Gradients, Values]:
        """Emit the backward pass. Returns the gradients that it finds, and the restored inputs."""
        outputs = inline(self._backward, [*seeds, *last_versions, *(known[x] for x in self.needs)])
        return dict(zip(self._produces, outputs, strict=False)), outputs[len(self._produces) :]

    # The backward pass of each op

    def _reverse(self, op: Operation) -> None:
        arriving = {at: x for at, x in enumerate(map(self._cotangents.take, op.results)) if x}
        watched = activity.numbers_in(op.operands, self._active)
        versions = {at: x for at, x in replaced_operands(op).items() if op.results[at] in self._versions}
        if op.primitive is ops.cond or ops.is_loop(op):
            found = self._reverse_control(op, arriving, watched, versions) if arriving or versions else {}
        else:
            if versions:
                self._undo(op)
            is_active = arriving and not self._active.isdisjoint(activity.differentiable_operands(op))
            found = self._apply_rule(op, arriving, watched) if is_active else {}
        for at, gradient in found.items():
            self._cotangents.add(op.operands[at], gradient)

    def _undo(self, update: Operation) -> None:
        _, new, *place = update.operands
        old = self._overwritten[update] = Value(new.type)
        attrs = update.attrs | ({"accumulate": False} if update.primitive is ops.scatter else {})
        operands = self._get([old, *place])
        self._step_back(
            update.result, update.operands[0], update.primitive(self._have[update.result], *operands, **attrs)
        )

    def _step_back(self, new: Value, old: Value, restored: Value) -> None:
        """The array that held the version `new` now holds `old`."""
        self._have[old] = restored
        del self._have[new]
        if new in self._versions:
            self._versions[old] = self._versions.pop(new)

    def _apply_rule(self, op: Operation, arriving: Gradients, watched: set[int]) -> Gradients:
        """Emit an op's VJP rule. The rule reads forward values directly, so it is traced into a graph of its
        own, and then copied with those values replaced by what `_get` gives."""
        with Graph() as rule:
            if op.primitive is ops.checkpoint:
                found = ControlFlowGradients().gradients(op, arriving, watched, self._cotangents, None)
            else:
                given = [arriving.get(at) for at in range(len(op.results))]
                found = operand_gradients(op, given, watched, Paths.SEVERAL, op in self._unused)
        used = [
            x
            for x in (*(x for each in rule.ops for x in each.operands), *found.values())
            if x in self._forward
        ]
        renamed = Renaming(zip(used, self._get(used), strict=True))
        for each in rule.ops:
            renamed.keep(each)
        return dict(zip(found, renamed.of(found.values()), strict=True))

    def _reverse_control(
        self, op: Operation, arriving: Gradients, watched: set[int], versions: Mapping[int, int]
    ) -> Gradients:
        wanted, given = activity.gradient_paths(op, watched, arriving)
        if not wanted and not versions:
            return {}
        so_far = self._cotangents.take_invariants(op, wanted)
        restored = {operand: result for result, operand in versions.items()}
        inner = self._inner[op] = (_Loop if ops.is_loop(op) else _Branch)(
            op, given, so_far, wanted, restored, self._analyses, op in self._unused
        )
        self.reads.update(self._versions[op.results[restored[at]]] for at in inner.reads if at in restored)
        last = [op.results[at] for at in inner.restored.values()]
        last_versions = [self._have[x] if x in self._versions else self._get([x])[0] for x in last]
        operands = dict(zip(inner.needs, self._get(op.operands[at] for at in inner.needs), strict=True))
        found, first_versions = inner.emit_backward(
            {at: arriving[at] for at in given}, so_far, last_versions, operands
        )
        for new, at, x in zip(last, inner.restored, first_versions, strict=True):
            self._step_back(new, op.operands[at], x)
        return found

    # How the backward pass gets forward values

    def _get(self, values: Iterable[Value]) -> list[Value]:
        """Emit what stands for these forward values here: each is handed over, computed again, or popped."""
        values, have = list(values), self._have
        pending = values[::-1]
        while pending:
            if (x := pending[-1]) in have:
                self.reads.update([self._versions[x]] if x in self._versions else [])
                pending.pop()
            elif x in self._known:
                self.needs.append(x)
                have[x] = self._backward.add_input(x.type)
            elif x.op is None or not self._is_recomputed(x.op):
                self._pops.append(x)
                have[x] = stack.pop(type=x.type)
            elif missing := [each for each in x.op.operands if each not in have]:
                pending += missing
            else:
                cursor.append(copy := x.op.copy(tuple(self._get(x.op.operands))))
                have.update(zip(x.op.results, copy.results, strict=True))
        return [have[x] for x in values]

    def _is_recomputed(self, op: Operation) -> bool:
        if op.primitive.reads_part and op.result.type.size < op.operands[0].type.size:
            return self._is_at_hand(op.operands[0])
        return _is_cheap(op)

    def _is_at_hand(self, array: Value) -> bool:
        """Whether the backward pass can get it without popping anything large."""
        pending, seen = [array], set()
        while pending:
            x = pending.pop()
            if x in seen or x in self._have or x in self._known or x.type.size <= SMALL:
                continue
            if x.op is None or not _is_cheap(x.op):
                return False
            seen.add(x)
            pending += x.op.operands
        return True


def _is_cheap(op: Operation) -> bool:
    """Whether to recompute an op, rather than push its result. An elementary function of a scalar is pushed,
    as it costs more than a push and a pop."""
    primitive = op.primitive
    if primitive.kind is Kind.ELEMENTWISE and primitive is not ops.stand_in:
        return primitive.is_exact or primitive in (ops.copy, ops.check_index) or op.result.type.size > SMALL
    return primitive.kind in (Kind.SOURCE, Kind.VIEW) or primitive.reads_part or primitive is ops.literal


def _push(popped: Values) -> None:
    for x in reversed(popped):
        stack.push.emit(x)


def _overwritten_by(update: Operation, operands: Values) -> Value:
    x, _, *place = operands
    return (
        ops.gather(x, *place)
        if update.primitive is ops.scatter
        else ops.take_slice(x, *place, **update.attrs)
    )


class _Branch:
    """The reversal of an `ag.cond`: a cond on the same flag. `needs` and `reads` number its operands."""

    def __init__(
        self,
        op: Operation,
        given: Sequence[int],
        so_far: Gradients,
        wanted: Sequence[int],
        restored: Mapping[int, int],
        analyses: Analyses,
        may_be_unused: bool,
    ) -> None:
        self._op, self._wanted, self.restored = op, wanted, restored
        seeded = [*given, *range(len(op.results), len(op.results) + len(so_far))]
        self._sides, used = [], () if may_be_unused or len(given) > 1 else given
        for region in op.regions:
            known = {x for at, x in enumerate(region.inputs) if at not in restored}
            self._sides.append(
                Reversal(
                    returning_inputs(region, list(so_far)), seeded, wanted, known, restored, analyses, used
                )
            )
        pairs = zip(op.regions, self._sides, strict=True)
        self.needs = sorted({0}.union(*(activity.numbers_in(x.inputs, side.needs) for x, side in pairs)))
        self.reads = self._sides[0].reads | self._sides[1].reads
        self.most_bytes = max(side.most_bytes for side in self._sides)

    def emit_forward(self, operands: Values) -> Values:
        (first, second), count = self._sides, len(self._op.results)
        return emit_cond(
            operands[0],
            lambda: first.emit_outputs(operands)[:count],
            lambda: second.emit_outputs(operands)[:count],
        )

    def emit_backward(
        self, given: Gradients, so_far: Gradients, last_versions: Values, operands: Mapping[int, Value]
    ) -> tuple[Gradients, Values]:
        def through(number: int) -> Values:
            inputs = self._op.regions[number].inputs
            known = {inputs[at]: x for at, x in operands.items()}
            found, first = self._sides[number].emit_backward(
                [*given.values(), *so_far.values()], last_versions, known
            )
            return *or_zeros(found, self._wanted, inputs), *first

        results = emit_cond(operands[0], lambda: through(0), lambda: through(1))
        return dict(zip(self._wanted, results, strict=False)), results[len(self._wanted) :]


class _Loop:
    """The reversal of an `ag.for` or an `ag.while`: a counted loop in the other direction."""

    def __init__(
        self,
        op: Operation,
        given: Sequence[int],
        so_far: Gradients,
        wanted: Sequence[int],
        restored: Mapping[int, int],
        analyses: Analyses,
        may_be_unused: bool,
    ) -> None:
        self._op, self._count, self._is_counted = op, ops.carried(op), op.primitive is ops.for_loop
        self._cotangents = cotangents = LoopCotangents.of(op, wanted)
        body = returning_inputs(op.attrs["body"], [at for at in wanted if at >= self._count])
        read = {*body.outputs, *(x for each in body.ops for x in each.operands)}
        used = [] if may_be_unused else [at for at in given if body.inputs[at] in read]

        def reverse(positions: Iterable[int]) -> Reversal:
            known, arrays = set(body.inputs[self._count :]), {at: at for at in sorted(positions)}
            return Reversal(body, cotangents.seeded, wanted, known, arrays, analyses, used)

        if op not in analyses.reads:  # A trial shows which of the arrays that it updates are worth restoring.
            versions = input_versions(body)
            in_place = [
                at
                for at, x in enumerate(op.results)
                if x.type.size > SMALL and versions.get(body.outputs[at]) == at
            ]
            analyses.reads[op] = reverse(in_place).reads if in_place else set()
        self.reads = analyses.reads[op]
        self.restored = {at: at for at in sorted({*restored, *self.reads})}
        self._body = reverse(self.restored)
        each, steps = self._body.most_bytes, _most_steps(op, analyses.ranges)
        self.most_bytes: float = each * steps if each and steps else 0  # Either may be infinite.
        self._budget = log_checkpoints.budget_for(op.results)
        self._is_checkpointed = self.most_bytes > self._budget
        self.most_bytes += 0 if self._is_counted else ops.INDEX.nbytes
        needed = activity.numbers_in(body.inputs, self._body.needs) | (
            ops.deciding_positions(op) if self._is_counted else set()
        )
        self.needs = list(range(self._count, len(op.operands))) if self._is_checkpointed else sorted(needed)

    def _first(self, operands: Mapping[int, Value]) -> Value:
        """Steps are numbered from the lower bound, whichever way the index goes."""
        return operands[self._count] if self._is_counted else ops.index_constant(0)

    def _at_step(self, step: Value, operands: Mapping[int, Value]) -> dict[int, Value]:
        """The inputs of the body that are not carried."""
        inputs = {at: x for at, x in operands.items() if at >= self._count}
        if self._is_counted:
            is_mirrored = self._is_checkpointed and self._op.attrs["reverse"]
            inputs[self._count] = (
                inputs[self._count] + inputs[self._count + 1] - 1 - step if is_mirrored else step
            )
        return inputs

    def _logged_step(self, operands: Mapping[int, Value]) -> log_checkpoints.Step:
        def logged(step: Value, state: Values) -> Values:
            return self._body.emit_outputs([*state, *self._at_step(step, operands).values()])[: self._count]

        return logged

    def emit_forward(self, given: Values) -> Values:
        operands, steps = dict(enumerate(given)), list[Value]()

        def repeat(step: log_checkpoints.Step, state: Values) -> Values:
            if self._is_counted:
                is_reversed = self._op.attrs["reverse"] and not self._is_checkpointed
                return emit_for(given[self._count], given[self._count + 1], step, state, is_reversed)
            *last, count = emit_while(
                [*state, self._first(operands)], lambda x: [*step(x[-1], x[:-1]), x[-1] + 1]
            )
            steps.append(count)
            return last

        step, start = self._logged_step(operands), given[: self._count]
        if self._is_checkpointed:
            last = log_checkpoints.emit_forward(repeat, step, self._first(operands), start, self._budget)
        else:
            last = repeat(step, start)
        _push(steps)
        return last

    def emit_backward(
        self, given: Gradients, so_far: Gradients, last_versions: Values, operands: Mapping[int, Value]
    ) -> tuple[Gradients, Values]:
        cotangents, inputs = self._cotangents, self._op.attrs["body"].inputs
        start = cotangents.first({**given, **so_far})

        def step_back(step: Value, state: Values) -> Values:
            sums = state[: len(start)]
            known = {inputs[at]: x for at, x in self._at_step(step, operands).items()}
            found, versions = self._body.emit_backward(
                cotangents.seeds(sums).values(), state[len(start) :], known
            )
            return *cotangents.next(sums, found), *versions

        first, state = self._first(operands), [*start, *last_versions]
        end = operands[self._count + 1] if self._is_counted else stack.pop(type=ops.INDEX)
        if self._is_checkpointed:
            step = self._logged_step(operands)
            loop = log_checkpoints.Loop(step, first, end, self._op.results, list(self.restored), self._budget)
            last = log_checkpoints.emit_backward(loop, step_back, state)
        else:
            last = emit_for(first, end, step_back, state, not self._op.attrs.get("reverse"))
        return cotangents.gradients(last[: len(start)]), last[len(start) :]


def _most_steps(loop: Operation, ranges: Ranges) -> float:
    """A bound on the iterations of a loop that ends without an error."""
    if loop.primitive is not ops.for_loop:
        return math.inf
    body = loop.attrs["body"]
    index, most = body.inputs[ops.carried(loop)], ranges.most_steps(*ops.bounds_of(loop))
    for op in body.ops:  # An index that passes a bounds check lies in [-size, size).
        if op.primitive is ops.check_index and op.operands[0] is index:
            most = min(most, 2 * op.attrs["size"])
    return most
