"""The VJPs of branches, loops and checkpoints.

- A scan stacks the residuals of its body, and its backward pass is a scan in the other direction.
- A cond or a checkpoint keeps only its operands, and its backward pass runs the region again.
- A while loop counts its iterations, and its backward pass recovers each state by binomial checkpointing.

Each backward pass is made of ordinary ops, so it can be transformed in turn. This module and `reverse.py` are
mutually recursive, as graphs and regions are.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.passes import control_builders
from agog.passes.analysis import activity
from agog.passes.analysis.effects import communicates, final_values, unobservable
from agog.passes.autodiff.accumulate import Accumulator, widened_sum
from agog.passes.autodiff.checkpointing import fold_in_reverse
from agog.passes.autodiff.reverse import Differentiation, Observer
from agog.passes.control_builders import Values
from agog.passes.optimize.inline import inline

Gradients: TypeAlias = Mapping[int, Value]  # by the number of an input or an output


def emit_vjp(
    graph: Graph, arguments: Values, given: Gradients, wanted: Sequence[int], observe: Observer | None = None
) -> Gradients:
    """Emit `graph` without its effects, and then its backward pass, into the current graph.

    `given` has the gradients of some outputs. Returns those of the `wanted` inputs, leaving out any that no
    gradient reaches.
    """
    differentiation = Differentiation(unobservable(graph), wanted, saves_all=True)
    saved = inline(differentiation.forward, arguments)[len(graph.outputs) :]
    return _emit_backward(differentiation, saved, given, wanted, observe)


def _emit_backward(
    differentiation: Differentiation,
    saved: Values,
    given: Gradients,
    wanted: Sequence[int],
    observe: Observer | None,
) -> Gradients:
    backward = differentiation.backward(list(given), wanted, observe)
    if final_values(backward.graph):
        raise ValueError(
            "a custom gradient rule that is used inside control flow, a checkpoint or jvp cannot write a "
            "Variable, nor draw from the global random stream"
        )
    inputs = backward.graph.inputs[len(saved) + len(given) :]
    externals = [
        ops.external(type=x.type, source=at) for x, at in zip(inputs, backward.externals, strict=True)
    ]
    gradients = inline(backward.graph, [*saved, *given.values(), *externals])
    return dict(zip(backward.produces, gradients, strict=True))


def _or_zeros(gradients: Gradients, numbers: Sequence[int], like: Values) -> list[Value]:
    return [gradients.get(at) or ops.zeros_like(like[at]) for at in numbers]


def _returning_inputs(body: Graph, invariant: Sequence[int]) -> Graph:
    """The body, with these inputs as extra outputs.

    The gradient accumulated so far for each then seeds the body's backward pass. An iteration that reads a
    few elements of the input therefore adds to only those.
    """
    return body.with_ops(body.ops, [*body.outputs, *(body.inputs[at] for at in invariant)])


class _Totals:
    """The state of a loop's backward pass: the gradients of the operands that `outputs` has as keys.

    Each seeds that output of the body, and is replaced by the gradient of its input. But a sum over the steps
    would stall in half precision. So for such an invariant operand the state is float32, and seeds nothing.
    """

    def __init__(self, op: Operation, outputs: Mapping[int, int]) -> None:
        self._operands, self._outputs = op.operands, outputs
        self._widened = {at for at in ops.invariant_positions(op) if op.operands[at].dtype.is_half}

    def first(self, start: Gradients) -> Values:
        values = zip(self._outputs, _or_zeros(start, list(self._outputs), self._operands), strict=True)
        return [ops.convert(x, dtype=x.dtype.wide) if at in self._widened else x for at, x in values]

    def seeds(self, state: Values) -> dict[int, Value]:
        pairs = zip(self._outputs.items(), state, strict=True)
        return {output: x for (at, output), x in pairs if at not in self._widened}

    def next(self, state: Values, found: Gradients) -> Values:
        values = zip(self._outputs, state, _or_zeros(found, list(self._outputs), self._operands), strict=True)
        return [widened_sum(total, x) if at in self._widened else x for at, total, x in values]

    def gradients(self, state: Values) -> dict[int, Value]:
        return {
            at: ops.convert(x, dtype=self._operands[at].dtype) if at in self._widened else x
            for at, x in zip(self._outputs, state, strict=True)
        }


class PreparedScan(NamedTuple):
    """A scan whose body is differentiated. That body returns its own `outputs`,
    and then the `returned_inputs`."""

    body: Differentiation
    outputs: int
    returned_inputs: list[int]
    positions: list[int]  # for each saved value: among the scan's operands and then its results


class ControlFlowGradients:
    """Differentiates the control flow of one graph. `prepare` runs in the forward pass, and
    `gradients` in the backward."""

    def __init__(self) -> None:
        self._scans: dict[Operation, PreparedScan] = {}

    def prepare(self, op: Operation, operands: Values, watched: set[int]) -> Values:
        """Emit a loop like `op` with extra results: a while loop's trip count, or a scan's stacked residuals.

        Returns only the results that `op` has.
        """
        body, count = op.attrs["body"], ops.carried(op)
        if op.primitive is ops.while_loop:

            def counting(state: Values) -> Values:
                return *inline(body, [*state[:-1], *operands[count:]]), state[-1] + 1

            return control_builders.emit_while([*operands[:count], ops.index_constant(0)], counting)[:-1]
        inputs, invariant = activity.forwards(op, watched)[0], ops.invariant_positions(op)
        returned_inputs = [at for at in invariant if at in inputs]
        inner = Differentiation(_returning_inputs(body, returned_inputs), sorted(inputs), invariant)
        positions = {x: at for at, x in enumerate(inner.forward.inputs) if at >= count}
        outputs = inner.forward.outputs[: len(body.outputs)]
        outputs += [x for x in inner.saved if x not in positions and x not in outputs[count:]]
        positions = {x: len(operands) + at for at, x in enumerate(outputs) if at >= count} | positions
        scan = ops.emit_like(op, operands, [inner.forward.with_ops(inner.forward.ops, outputs)])
        self._scans[scan] = PreparedScan(
            inner, len(body.outputs), returned_inputs, [positions[x] for x in inner.saved]
        )
        return scan.results[: len(op.results)]

    def gradients(
        self,
        op: Operation,
        arriving: Gradients,
        watched: set[int],
        cotangents: Accumulator,
        observe: Observer | None,
    ) -> Gradients:
        """Emit the gradients of the `watched` operands of any op with regions.

        For each invariant operand it takes the gradient so far out of `cotangents`, and the one that it
        returns includes that. So a region that reads a few elements does no work on the others.
        """
        inputs, results = activity.forwards(op, watched)
        reached, _ = activity.backwards(op, results.intersection(arriving))
        wanted, given = sorted(inputs & reached), {at: arriving[at] for at in arriving if at in results}
        if not wanted:
            return {}
        so_far = {
            at: total
            for at in ops.invariant_positions(op)
            if at in wanted and (total := cotangents.take_whole(op.operands[at]))
        }
        if not ops.is_loop(op):
            return _recomputing_vjp(op, given, so_far, wanted, observe)
        start = {at: given[at] for at in given if at < ops.carried(op)} | so_far
        if op.primitive is ops.scan:
            return _scan_vjp(op, self._scans[op], given, start, wanted, observe)
        return _while_vjp(op, start, wanted, observe)


def _recomputing_vjp(
    op: Operation, given: Gradients, so_far: Gradients, wanted: Sequence[int], observe: Observer | None
) -> Gradients:
    """The VJP of a cond or a checkpoint: the same op, whose regions recompute and then
    run their backward passes."""
    seeds = {**given, **dict(enumerate(so_far.values(), len(op.results)))}

    def through(region: Graph) -> Values:
        found = emit_vjp(_returning_inputs(region, list(so_far)), op.operands, seeds, wanted, observe)
        return _or_zeros(found, wanted, op.operands)

    sides = [functools.partial(through, region) for region in op.regions]
    values = (
        control_builders.emit_cond(op.operands[0], *sides)
        if op.primitive is ops.cond
        else control_builders.emit_checkpoint(*sides)
    )
    return dict(zip(wanted, values, strict=True))


def _scan_vjp(
    op: Operation,
    stacked: PreparedScan,
    given: Gradients,
    start: Gradients,
    wanted: Sequence[int],
    observe: Observer | None,
) -> Gradients:
    inner, count, forward = stacked.body, ops.carried(op), [*op.operands, *op.results]
    body: Graph = op.attrs["body"]
    returned = {at: number for number, at in enumerate(stacked.returned_inputs, stacked.outputs)}
    totals = _Totals(op, {at: returned.get(at, at) for at in wanted if not ops.is_sequence(op, at)})
    sequences = [at for at in wanted if ops.is_sequence(op, at)]
    saved_outputs = {x: at for at, x in enumerate(inner.forward.outputs)}
    arriving = {
        at if at < stacked.outputs else saved_outputs[body.outputs[at]]: gradient
        for at, gradient in given.items()
        if at >= count
    }
    kept = [forward[at] for at in stacked.positions]
    stacks = [x for x, each in zip(kept, inner.saved, strict=True) if x.type != each.type]

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        row = iter(rows)
        saved = [x if x.type == each.type else next(row) for x, each in zip(kept, inner.saved, strict=True)]
        seeds = totals.seeds(state) | dict(zip(arriving, row, strict=True))
        found = _emit_backward(inner, saved, seeds, wanted, observe)
        return totals.next(state, found), _or_zeros(found, sequences, body.inputs)

    state, rows = control_builders.emit_scan(
        step,
        totals.first(start),
        [*stacks, *arriving.values()],
        op.attrs["length"],
        not op.attrs["reverse"],
    )
    return totals.gradients(state) | dict(zip(sequences, rows, strict=True))


def _while_vjp(op: Operation, start: Gradients, wanted: Sequence[int], observe: Observer | None) -> Gradients:
    body, count = unobservable(op.attrs["body"]), ops.carried(op)
    invariant, returned_inputs = op.operands[count:], [at for at in wanted if at >= count]
    totals = _Totals(op, {at: at if at < count else count + returned_inputs.index(at) for at in wanted})

    def backward_step(state: Values, gradients: Values) -> Values:
        returning, seeds = _returning_inputs(body, returned_inputs), totals.seeds(gradients)
        return totals.next(gradients, emit_vjp(returning, [*state, *invariant], seeds, wanted, observe))

    gradients = fold_in_reverse(
        lambda state: inline(body, [*state, *invariant]),
        op.operands[:count],
        op.results[-1],
        backward_step,
        totals.first(start),
        is_shared=communicates(body),
    )
    return totals.gradients(gradients)
