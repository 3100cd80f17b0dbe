"""Reverse-mode differentiation. It splits a graph into a forward graph, which also returns the residuals, and
a backward graph, which reads them.

Elementwise values are recomputed in the backward graph. Only inputs, outputs and the results of costlier ops
are saved.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from agog.ir import ops
from agog.ir.errors import IRError
from agog.ir.graph import Graph, Location, Operation, Value, backward_locations, cursor
from agog.ir.primitive import Kind
from agog.passes.analysis.activity import active_values, differentiable_operands, numbers_in
from agog.passes.autodiff.accumulate import Accumulator
from agog.passes.autodiff.unused_paths import (
    Paths,
    guarded_against_nan,
    perhaps_unused,
    reads_values,
    zero_if_unused,
)
from agog.passes.extents import narrow
from agog.passes.optimize.dce import eliminate_dead_code
from agog.passes.optimize.inline import expand, inline, visited
from agog.passes.optimize.upcast import upcast

# Running these again inside a fused backward kernel is cheaper than storing and loading their results.
_RECOMPUTED = (Kind.SOURCE, Kind.VIEW, Kind.ELEMENTWISE)
_SMALL_PART = 4  # A slice this many times smaller than its source is worth saving.

# A hook for debugging tools. It may emit operations on each gradient that leaves one of the user's ops, and
# gets that op's location.
Observer: TypeAlias = Callable[[Value, Location], None]


@dataclass(frozen=True)
class Backward:
    """A backward graph.

    Its inputs are the saved values, the given gradients, and then the `externals`: tensors from outside that
    custom rules read. Its outputs are the gradients of the forward inputs at the positions in `produces`.
    """

    graph: Graph
    produces: list[int]
    externals: list[Any]


class Differentiation:
    """A graph, prepared for gradients with respect to its `watched` inputs.

    `forward` returns the graph's outputs and then the `saved` values (the residuals). Those that are not
    inputs are differentiable outputs like any other, which is what makes gradients of gradients work.

    For the body of a loop, `invariant` has the positions of the loop-invariant inputs. `saves_all` skips the
    trial backward pass that finds which values are needed. Use it when both passes go into one graph, where
    saving is free.
    """

    def __init__(
        self,
        graph: Graph,
        watched: Sequence[int],
        invariant: Sequence[int] | None = None,
        saves_all: bool = False,
    ) -> None:
        self.source = graph
        # A narrowed loop saves single elements, where it would have saved padded tensors.
        self._graph = graph = upcast(narrow(expand(graph)))
        self._active = self._active_values(watched)
        self._has_regions = any(op.primitive.kind is Kind.CONTROL for op in graph.ops)
        self._is_region = saves_all or invariant is not None
        self._paths = Paths.SEVERAL if self._has_regions or self._is_region else Paths.ONE
        # What a custom rule reads is unknown until it is traced.
        self._saves_all = saves_all or has_custom_rules(graph)
        if self._has_regions:
            self._graph = graph = self._with_prepared_loops()
            self._active = self._active_values(watched)
        self._recomputed = _recomputed(graph, invariant)
        self.saved = self._choose_saved(watched)
        self.forward = graph.with_ops(graph.ops, graph.outputs + self.saved)
        self.differentiable = [
            number
            for number, value in enumerate(self.forward.outputs)
            if value in self._active and (number < len(graph.outputs) or value.op is not None)
        ]

    def backward(
        self,
        given: Sequence[int],
        wanted: Sequence[int],
        observe: Observer | None = None,
        paths: Paths | None = None,
    ) -> Backward:
        """The backward graph from the gradients of the `given` outputs to those of the `wanted` inputs.

        In the example, the inputs of the backward graph are the saved `%0` and the gradient of the output.

        Before:

            func @f(%0: tensor<f32>) {
              %1 = ag.sin %0 : tensor<f32>
              return %1
            }

        After:

            func @f_backward(%0: tensor<f32>, %1: tensor<f32>) {
              %2 = ag.cos %0 : tensor<f32>
              %3 = ag.multiply %1, %2 : tensor<f32>
              return %3
            }
        """
        outputs = [self.forward.outputs[number] for number in given]
        tail, produces = self._reverse(outputs, wanted, observe, paths or self._paths)
        externals = [op for op in tail.ops if op.primitive is ops.external]
        inputs = [*self.saved, *tail.inputs, *(op.result for op in externals)]
        needed, missing = self._slice(tail, set(inputs), recompute_all=True)
        if missing:
            raise IRError("a custom gradient rule reads a value that its forward pass did not keep")
        sliced = Graph(tail.name, inputs).with_ops(needed, tail.outputs)
        with Graph(tail.name) as graph:  # a copy, so that its inputs are nobody's results
            graph.outputs = inline(sliced, [graph.add_input(value.type) for value in inputs])
        return Backward(graph, produces, [op.attrs["source"] for op in externals])

    def _active_values(self, inputs: Sequence[int]) -> set[Value]:
        return active_values((self._graph.inputs[index] for index in inputs), self._graph.ops)

    def _with_prepared_loops(self) -> Graph:
        # That module differentiates regions, and so imports this one.
        from agog.passes.autodiff.control_flow import ControlFlowGradients

        self._control_flow = ControlFlowGradients()

        def visit(op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
            if op.primitive is not ops.scan or self._active.isdisjoint(op.results):
                return None
            return self._control_flow.prepare(op, operands, numbers_in(op.operands, self._active))

        return visited(self._graph, visit)

    def _choose_saved(self, watched: Sequence[int]) -> list[Value]:
        graph = self._graph
        if self._saves_all:  # that is, enough to recompute anything
            costly = (op for op in graph.ops if op not in self._recomputed)
            return [*graph.inputs, *(result for op in costly for result in op.results)]
        outputs = [value for value in graph.outputs if value in self._active]
        while True:
            tail, _ = self._reverse(outputs, watched, keep_alive, self._paths)
            _, saved = self._slice(tail, set(tail.inputs), recompute_all=False)
            # A saved value may get a gradient in a second derivative, and a `pullback` then reads more
            # values.
            more = [x for x in saved if x.op and x.op.primitive.pullback and x in self._active]
            if set(more).issubset(outputs):
                return saved
            outputs += more

    def _reverse(
        self, outputs: Sequence[Value], wanted: Sequence[int], observe: Observer | None, paths: Paths
    ) -> tuple[Graph, list[int]]:
        """Emit the backward operations, and give the positions of the inputs that get a gradient.

        The graph is not yet closed: it uses the forward graph's values freely, until `_slice` cuts it loose.
        """
        graph = self._graph
        active, cotangents = self._active_values(wanted), Accumulator()
        used = () if paths is Paths.UNSURE else outputs
        unused = set() if paths is Paths.ONE else perhaps_unused(graph, used, not self._is_region)
        with Graph(f"{graph.name}_backward") as tail:
            for value in outputs:
                seed = tail.add_input(value.type)
                if value in active:
                    cotangents.add(value, seed)
            for op, cursor.location in backward_locations(reversed(graph.ops)).items():
                arriving = list(map(cotangents.take, op.results))
                if any(arriving) and not active.isdisjoint(differentiable_operands(op)):
                    numbers = numbers_in(op.operands, active)
                    if is_control := op.primitive.kind is Kind.CONTROL:
                        given = {at: gradient for at, gradient in enumerate(arriving) if gradient}
                        guards_nan = op in unused and not self._is_region and op.primitive is not ops.cond
                        sums = Accumulator() if guards_nan else cotangents
                        found = self._control_flow.gradients(op, given, numbers, sums, observe, op in unused)
                        if guards_nan:
                            found = {at: zero_if_unused(op, arriving, x) for at, x in found.items()}
                    else:
                        found = operand_gradients(op, arriving, numbers, paths, op in unused)
                    for number, gradient in found.items():
                        operand = op.operands[number]
                        cotangents.add(operand, gradient)
                        is_inner = operand.op is not None and operand.op.location is op.location
                        if observe and not (is_inner or is_control) and (total := cotangents.get(operand)):
                            observe(total, op.location)  # the sum, which may overflow
            produced = {at: total for at in wanted if (total := cotangents.get(graph.inputs[at]))}
        tail.outputs = list(produced.values())
        # A region must not keep an operand that only the dead part of its recomputation reads.
        if self._has_regions and not self._saves_all:
            tail = eliminate_dead_code(tail)
        return tail, list(produced)

    def _slice(
        self, tail: Graph, known: set[Value], recompute_all: bool
    ) -> tuple[list[Operation], list[Value]]:
        """The backward slice of `tail`: the operations that compute its outputs from `known`, forward ones
        among them if they are cheap to recompute. Also gives the values that they still lack."""
        needed = dict.fromkeys(tail.outputs)
        free = set() if recompute_all else set(self._graph.outputs)  # these exist anyway
        kept = []
        for is_backward, block in (True, tail.ops), (False, self._graph.ops):
            for op in reversed(block):
                results = [x for x in op.results if x in needed and x not in known]
                cheap = op in self._recomputed and free.isdisjoint(results)
                if (results and (is_backward or cheap)) or (is_backward and op.has_effect):
                    kept.append(op)
                    needed.update(dict.fromkeys(op.operands))
                    for result in results:
                        del needed[result]
        return kept[::-1], [value for value in needed if value not in known]


def has_custom_rules(*graphs: Graph) -> bool:
    primitives = (op.primitive for graph in graphs for op in ops.all_ops(graph))
    return any(each is ops.custom_gradient or isinstance(each, ops.Composite) for each in primitives)


_OBSERVER = ops.HostFunction("observer", lambda *_: None)


def keep_alive(gradient: Value, _: Location) -> None:
    """Stands for any observer in the trial backward pass.

    An observer may read a gradient that nothing else does, such as one that flows into `floor`.
    """
    ops.host_call.emit(gradient, function=_OBSERVER)


def _recomputed(graph: Graph, invariant: Sequence[int] | None) -> set[Operation]:
    """The operations that the backward pass runs again, so that their results need not be saved."""
    chosen = {op for op in graph.ops if op.primitive.kind in _RECOMPUTED or op.primitive is ops.literal}
    # Recomputing a stand-in would need its first operand, which the forward pass otherwise never computes.
    chosen -= {
        op for op in chosen if op.primitive is ops.stand_in and not op.operands[1].made_by(ops.constant)
    }
    if invariant is None:
        return chosen
    # A loop stacks each saved value once for each iteration. So recompute what is loop-invariant, and save a
    # small slice rather than the changing tensor that it comes from.
    unchanging = {graph.inputs[at] for at in invariant}
    for op in graph.ops:
        is_simple = not op.regions and (op in chosen or not op.has_effect)
        if is_simple and unchanging.issuperset(op.operands):
            unchanging.update(op.results)
            chosen.add(op)
        elif op.primitive is ops.take_slice and op.operands[0] not in unchanging and _is_small_part(op):
            chosen.remove(op)
    return chosen


def _is_small_part(op: Operation) -> bool:
    return _SMALL_PART * op.result.type.size < op.operands[0].type.size


def operand_gradients(
    op: Operation,
    arriving: Sequence[Value | None],
    active: set[int],
    paths: Paths = Paths.ONE,
    may_be_unused: bool = False,
) -> dict[int, Value]:
    """Emit the gradients of the operands with these numbers, for any op but control flow."""
    start = len(cursor.graphs[-1].ops)
    if op.primitive is ops.custom_gradient:
        rule, first = op.attrs["rule"], len(op.results)
        if max(active) >= first + op.attrs["arity"]:
            raise ValueError(ops.closure_message(rule.name))
        found = dict(enumerate(rule.trace(arriving, rule.find), first))
    elif op.primitive is ops.vjp:
        from agog.passes.autodiff.forward import vjp_of_vjp  # That module imports this one.

        found = dict(vjp_of_vjp(op, arriving, active))
    elif op.primitive.pullback is not None:
        found = {0: op.primitive.pullback(op, *arriving)}
    else:
        (gradient,) = arriving
        assert gradient is not None
        found = {at: ops.operand_gradient(op, at, gradient) for at in sorted(active)}
        if paths is not Paths.ONE and not may_be_unused:
            found = {at: x and guarded_against_nan(op, at, gradient, x, paths) for at, x in found.items()}
    gradients = {at: gradient for at, gradient in found.items() if gradient is not None and at in active}
    if may_be_unused and reads_values(op, cursor.graphs[-1].ops[start:]):
        return {at: zero_if_unused(op, arriving, x) for at, x in gradients.items()}
    return gradients
