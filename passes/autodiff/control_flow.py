"""The VJPs of branches, loops and checkpoints.

- A scan stacks the residuals of its body, and its backward pass is a scan in the other direction. The
  gradient of a weight matrix is one product after that (`summed_products.py`).
- A cond or a checkpoint keeps only its operands, and its backward pass runs the region again.
- Any other loop keeps only its operands too, and so does a scan whose residuals would be too large. Its
  backward pass is an `ag.vjp` of it, which `passes/lower_vjps.py` later turns into an undo log. If it holds
  Python code or collectives, its backward pass is built at once instead, by binomial checkpointing.

Each backward pass is made of pure ops, so it can be transformed in turn. This module and `reverse.py` are
mutually recursive, as graphs and regions are.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from agog.ir import ops
from agog.ir.graph import Graph, Operation
from agog.ir.sizes import less
from agog.passes import control_builders
from agog.passes.analysis import activity
from agog.passes.analysis.effects import communicates, final_values, unobservable
from agog.passes.autodiff.accumulate import (
    SMALL,
    Accumulator,
    Gradients,
    LoopCotangents,
    or_zeros,
    returning_inputs,
)
from agog.passes.autodiff.checkpointing import fold_in_reverse
from agog.passes.autodiff.reverse import Differentiation, Observer, keep_alive
from agog.passes.autodiff.summed_products import sink_products
from agog.passes.autodiff.unused_paths import Paths
from agog.passes.control_builders import Values
from agog.passes.loop_forms import for_as_scan, for_as_while, scan_as_for
from agog.passes.memory.inplace import ViewRoots, input_versions
from agog.passes.optimize.inline import expand, inline
from agog.passes.optimize.loops import with_constants
from agog.passes.rewriting import everywhere, rewrite_graph, zeros

# A scan stacks its residuals, unless they would take this many bytes and either it has this many steps, or
# they are this many times the size of its operands and results.
LARGE_STACKS, LONG_SCAN, MOST_GROWTH = 512 << 20, 1 << 16, 16


def emit_vjp(
    graph: Graph,
    arguments: Values,
    given: Gradients,
    wanted: Sequence[int],
    observe: Observer | None = None,
    paths: Paths | None = None,
) -> Gradients:
    """Emit `graph` without its effects, and then its backward pass, into the current graph.

    `given` has the gradients of some outputs. Returns those of the `wanted` inputs, leaving out any that no
    gradient reaches.
    """
    differentiation = Differentiation(unobservable(graph), wanted, saves_all=True)
    saved = inline(differentiation.forward, arguments)[len(graph.outputs) :]
    return _emit_backward(differentiation, saved, given, wanted, observe, paths)


def _emit_backward(
    differentiation: Differentiation,
    saved: Values,
    given: Gradients,
    wanted: Sequence[int],
    observe: Observer | None,
    paths: Paths | None = None,
) -> Gradients:
    backward = differentiation.backward(list(given), wanted, observe, paths)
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

    def prepare(self, op: Operation, operands: Values, watched: set[int]) -> Values | None:
        """Emit a scan like `op` whose extra results are its stacked residuals, and return the others.

        Returns None, and emits nothing, if the scan should not stack them.
        """
        body, count = op.attrs["body"], ops.carried(op)
        inputs, invariant = activity.forwards(op, watched)[0], ops.invariant_positions(op)
        returned_inputs = [at for at in invariant if at in inputs]
        inner = Differentiation(returning_inputs(body, returned_inputs), sorted(inputs), invariant)
        positions = {x: at for at, x in enumerate(inner.forward.inputs) if at >= count}
        outputs = inner.forward.outputs[: len(body.outputs)]
        outputs += [x for x in inner.saved if x not in positions and x not in outputs[count:]]
        if not _suits_stacks(op, inner.forward, outputs[len(body.outputs) :]) and ops.can_defer(_alone(op)):
            return None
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
        may_be_unused: bool = False,
    ) -> Gradients:
        """Emit the gradients of the `watched` operands of a control-flow op.

        For an invariant operand, the gradient includes the sum so far, which it takes out of `cotangents`.
        """
        wanted, contributing = activity.gradient_paths(op, watched, arriving)
        if not wanted:
            return {}
        given, so_far = {at: arriving[at] for at in contributing}, cotangents.take_invariants(op, wanted)
        if not ops.is_loop(op):
            is_unsure = op.primitive is ops.cond and (may_be_unused or len(given) > 1)
            return _recomputing_vjp(op, given, so_far, wanted, observe, Paths.UNSURE if is_unsure else None)
        if op in self._scans:
            start = {at: given[at] for at in given if at < ops.carried(op)} | dict(so_far)
            return _scan_vjp(op, self._scans[op], given, start, wanted, observe)
        alone = _alone(op)
        if observe not in (None, keep_alive) or not ops.can_defer(alone):
            return _unless_adaptive(op, _checkpointing_vjp(op, given, so_far, wanted, observe))
        seeds, wanted = _seeds(op, given, so_far), [at for at in wanted if at in watched]
        attrs = {
            "given": tuple(seeds),
            "wanted": tuple(wanted),
            "body": returning_inputs(alone, list(so_far)),
        }
        return dict(zip(wanted, ops.vjp.emit(*op.operands, *seeds.values(), **attrs).results, strict=True))


def _alone(loop: Operation) -> Graph:
    """A graph of just this loop, with its observable effects removed and its composite ops expanded."""
    types = control_builders.types_of(loop.operands)
    graph = control_builders.region(types, lambda x: loop.primitive.emit(*x, **loop.attrs).results)
    is_expanded = not any(isinstance(op.primitive, ops.Composite) for op in ops.all_ops(graph))
    return unobservable(graph if is_expanded else everywhere(expand)(graph))


def _unless_adaptive(loop: Operation, found: Gradients) -> Gradients:
    """Refuse derivatives of these gradients if the loop chooses its steps for its tangents.

    The derivative of an `ag.vjp` has tangents, but that of a backward pass in pure ops has none.
    """
    if not ops.is_adaptive(loop.attrs["body"]):
        return found
    message = (
        "odeint cannot control the error in a derivative of its gradient if f has a custom gradient, or "
        "under an op callback or check_numerics. Take the inner derivative with ag.jvp"
    )
    always = ops.constant(type=ops.FLAG, value=True)
    refusing = ops.refusing_derivatives(list(found.values()), loop.operands, always, message, 1)
    return dict(zip(found, refusing, strict=True))


def _suits_stacks(scan: Operation, body: Graph, residuals: Values) -> bool:
    """Whether a scan should stack its residuals. It should not if one is a whole array that each step updates
    in place, or if the stacks would be too large."""
    length, roots, versions = scan.attrs["length"], ViewRoots(body), input_versions(body)
    in_place = {at for at in range(ops.carried(scan)) if versions.get(body.outputs[at]) == at}
    whole = (x for x in residuals if x.type.size == roots[x].type.size > SMALL)
    if any(versions.get(roots[x]) in in_place for x in whole):
        return False
    stacks, own = (sum(x.type.nbytes for x in values) for values in (residuals, scan.operands + scan.results))
    is_moderate = less(length, LONG_SCAN) & less(length * stacks, MOST_GROWTH * own)
    return bool(less(length * stacks, LARGE_STACKS) | is_moderate)


def _seeds(op: Operation, given: Gradients, so_far: Gradients) -> Gradients:
    """The gradients of the outputs of a region that also returns the inputs in `so_far`."""
    return {**given, **dict(enumerate(so_far.values(), len(op.results)))}


def _recomputing_vjp(
    op: Operation,
    given: Gradients,
    so_far: Gradients,
    wanted: Sequence[int],
    observe: Observer | None,
    paths: Paths | None,
) -> Gradients:
    """The VJP of a cond or a checkpoint: the same op, whose regions recompute and then
    run their backward passes."""
    seeds = _seeds(op, given, so_far)

    def through(region: Graph) -> Values:
        found = emit_vjp(returning_inputs(region, list(so_far)), op.operands, seeds, wanted, observe, paths)
        return or_zeros(found, wanted, op.operands)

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
    """The VJP of a scan that has stacked its residuals: a scan over them in the other direction."""
    inner, count, forward = stacked.body, ops.carried(op), [*op.operands, *op.results]
    body: Graph = op.attrs["body"]
    returned = {at: number for number, at in enumerate(stacked.returned_inputs, stacked.outputs)}
    seeded = {at: returned.get(at, at) for at in wanted if not ops.is_sequence(op, at)}
    cotangents = LoopCotangents(op, seeded)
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
        seeds = cotangents.seeds(state) | dict(zip(arriving, row, strict=True))
        found = _emit_backward(inner, saved, seeds, wanted, observe)
        return cotangents.next(state, found), or_zeros(found, sequences, body.inputs)

    state, rows = control_builders.emit_scan(
        step,
        cotangents.first(start),
        [*stacks, *arriving.values()],
        op.attrs["length"],
        not op.attrs["reverse"],
    )
    results = sink_products([*state, *rows])
    of_sequences = dict(zip(sequences, results[len(state) :], strict=True))
    return cotangents.gradients(results[: len(state)]) | of_sequences


def _checkpointing_vjp(
    loop: Operation, given: Gradients, so_far: Gradients, wanted: Sequence[int], observe: Observer | None
) -> Gradients:
    """The VJP of a loop in pure ops. Each kind of loop is first rewritten as the next more general one."""
    if loop.primitive is not ops.while_loop:

        def more_general(operands: Values) -> Values:
            is_scan = loop.primitive is ops.scan
            return scan_as_for(loop, operands, zeros) if is_scan else for_as_while(loop, operands)

        alone = control_builders.region(control_builders.types_of(loop.operands), more_general)
        return emit_vjp(
            returning_inputs(alone, list(so_far)), loop.operands, _seeds(loop, given, so_far), wanted, observe
        )
    body, count = unobservable(loop.attrs["body"]), ops.carried(loop)
    start, invariant = loop.operands[:count], loop.operands[count:]
    cotangents = LoopCotangents.of(loop, wanted)
    returning = returning_inputs(body, [at for at in wanted if at >= count])

    def step(state: Values) -> Values:
        return inline(body, [*state, *invariant])

    def backward_step(state: Values, gradients: Values) -> Values:
        found = emit_vjp(returning, [*state, *invariant], cotangents.seeds(gradients), wanted, observe)
        return cotangents.next(gradients, found)

    *_, steps = control_builders.emit_while(
        [*start, ops.index_constant(0)], lambda x: [*step(x[:-1]), x[-1] + 1]
    )
    first = cotangents.first({**given, **so_far})
    return cotangents.gradients(fold_in_reverse(step, start, steps, backward_step, first, communicates(body)))


def with_stacks(vjp: Operation) -> Graph | None:
    """The region of an `ag.vjp` as a scan, if it is one loop of known length whose residuals suit stacks."""
    body, wanted = vjp.attrs["body"], vjp.attrs["wanted"]
    if [op.primitive for op in ops.all_ops(body) if ops.is_loop(op)] != [ops.for_loop]:
        return None
    body = with_constants(body, [None if x.dtype.is_inexact else x for x in vjp.operands[: len(body.inputs)]])
    body = rewrite_graph(body, lambda op: for_as_scan(op) if op.primitive is ops.for_loop else None)
    active = activity.active_values((body.inputs[at] for at in wanted), body.ops)
    for op in body.ops:
        if op.primitive is ops.scan:
            with Graph():
                is_stacked = ControlFlowGradients().prepare(
                    op, op.operands, activity.numbers_in(op.operands, active)
                )
            return body if is_stacked else None
    return None


def emit_pure_vjp(op: Operation) -> Values:
    """Emit what an `ag.vjp` computes, with no undo log.

    It passes an observer that does nothing, because a loop with an observer never becomes an `ag.vjp`.
    """
    body, wanted = with_stacks(op) or op.attrs["body"], op.attrs["wanted"]
    inputs, seeds = op.operands[: len(body.inputs)], op.operands[len(body.inputs) :]
    given = dict(zip(op.attrs["given"], seeds, strict=True))
    return or_zeros(emit_vjp(body, inputs, given, wanted, lambda *_: None), wanted, inputs)
