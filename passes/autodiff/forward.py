"""Forward-mode differentiation (JVP). It has no rules of its own.

A linear op is applied to the tangents. An elementwise op has a diagonal Jacobian, so its VJP rule serves as
it is. For any other op the JVP is the transpose of the VJP, which is linear, and transposing a linear
function is taking its VJP.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes import control_builders
from agog.passes.analysis import activity
from agog.passes.analysis.effects import is_observable
from agog.passes.autodiff.control_flow import emit_vjp
from agog.passes.autodiff.reverse import operand_gradients
from agog.passes.control_builders import Values
from agog.passes.optimize.inline import expand, inline
from agog.passes.optimize.upcast import upcast

Tangents: TypeAlias = Mapping[int, Value]  # by the number of an input or an output; the others are zero


def emit_jvp(graph: Graph, arguments: Values, given: Tangents) -> tuple[Values, Tangents]:
    """Emit `graph` with tangents beside its values. Returns its outputs and their tangents.

    `given` has the tangents of some inputs. In the example, `%1` is the tangent of `%0`.

    Before:

        func (%0: tensor<f32>) {
          %1 = ag.sin %0 : tensor<f32>
          return %1
        }

    After:

        func (%0: tensor<f32>, %1: tensor<f32>) {
          %2 = ag.sin %0 : tensor<f32>
          %3 = ag.cos %0 : tensor<f32>
          %4 = ag.multiply %1, %3 : tensor<f32>
          return %2, %4
        }
    """
    graph = expand(graph)
    outputs, tangents = _emit_jvp(graph, arguments, given)
    if not ops.is_adaptive(graph) or is_observable(graph):
        return outputs, tangents
    # Steps that are chosen to suit the tangents would differ across a batch of tangents. Only a further
    # derivative needs them. So the values come from a copy without markers, and the derivatives from above.
    values, found = _emit_jvp(_without_markers(graph), arguments, given)
    values = [ops.stand_in(x, y) if y.dtype.is_inexact else y for x, y in zip(outputs, values, strict=True)]
    return values, {at: ops.stand_in(x, found[at]) for at, x in tangents.items()}


def _without_markers(graph: Graph) -> Graph:
    def visit(op: Operation, operands: Values) -> Values | None:
        if op.primitive.kind is Kind.CONTROL:
            return ops.emit_like(op, operands, list(map(_without_markers, op.regions))).results
        return [ops.zeros_like(op.result)] if op.primitive is ops.tangent_error else None

    types = control_builders.types_of(graph.inputs)
    return control_builders.region(types, lambda inputs: inline(graph, inputs, visit=visit))


def _emit_jvp(graph: Graph, arguments: Values, given: Tangents) -> tuple[Values, Tangents]:
    graph = upcast(expand(graph))
    tangents = {graph.inputs[at]: tangent for at, tangent in given.items()}
    renamed: dict[Value, Value] = {}

    def visit(op: Operation, operands: Values) -> Values | None:
        if op.primitive is ops.tangent_error and op.operands[0] in tangents:
            moved = (tangents.get(x) or ops.zeros_like(x) for x in op.operands[:3])
            return [ops.maximum(ops.tangent_error(*operands), _error_ratios(*moved, operands[3]))]
        if not any(x in tangents for x in activity.differentiable_operands(op)):
            return None
        arriving = {at: tangents[x] for at, x in enumerate(op.operands) if x in tangents}
        if op.primitive.kind is Kind.CONTROL:
            results, found = _control_jvp(op, operands, arriving)
        else:
            attrs = {name: x.renamed(renamed) if name == "rule" else x for name, x in op.attrs.items()}
            copy = op.primitive.emit(*operands, **attrs)
            renamed.update(zip(op.results, copy.results, strict=True))  # A custom rule may read them.
            results, found = copy.results, _op_jvp(copy, arriving)
        tangents.update((op.results[at], tangent) for at, tangent in found.items())
        return results

    outputs = inline(graph, arguments, visit=visit, renamed=renamed)
    return outputs, {at: tangents[x] for at, x in enumerate(graph.outputs) if x in tangents}


def _error_ratios(*operands: Value) -> Value:
    """The error of a tangent over its tolerance, or 0 where that is not finite.

    It adds a new `ag.tangent_error`, so that a further derivative brings in the error of its tangents too.
    """
    error, size, atol, rtol = map(ops.absolute, operands)
    ratios = error / (atol + rtol * size)
    return ops.maximum(ops.select(ops.less(ratios, math.inf), ratios, 0.0), ops.tangent_error(*operands))


def _op_jvp(op: Operation, arriving: Tangents) -> Tangents:
    primitive, floats = op.primitive, [at for at, x in enumerate(op.results) if x.dtype.is_inexact]
    if not floats:
        return {}
    if primitive is ops.vjp and _has_symmetric_hessian(op.attrs["body"]):
        return _jvp_of_vjp(op, arriving)
    if primitive.is_linear:
        operands = [
            arriving.get(at) or (ops.zeros_like(x) if x.dtype.is_inexact else x)
            for at, x in enumerate(op.operands)
        ]
        return {0: primitive(*operands, **op.attrs)}
    # A diagonal Jacobian is its own transpose. `kink` is left out, as it treats the two modes differently.
    if (primitive.kind is Kind.ELEMENTWISE and primitive is not ops.kink) or primitive is ops.assign:
        terms = [term for at, tangent in arriving.items() if (term := ops.times_derivative(op, at, tangent))]
        return {0: functools.reduce(operator.add, terms)} if terms else {}
    return _jvp_by_transposition(op, arriving, floats)


def _jvp_by_transposition(op: Operation, arriving: Tangents, floats: Sequence[int]) -> Tangents:
    paired: list[Value] = []  # for each gradient that the rule gives, the tangent of that operand

    def backward(inputs: Values) -> Values:
        given = dict(zip(floats, inputs, strict=True))
        found = operand_gradients(op, [given.get(at) for at in range(len(op.results))], set(arriving))
        paired.extend(arriving[at] for at in found)
        return list(found.values())

    results = [op.results[at] for at in floats]
    (linear,), free = control_builders.closed(control_builders.types_of(results), backward)
    found = emit_vjp(
        linear, [*map(ops.zeros_like, results), *free], dict(enumerate(paired)), range(len(floats))
    )
    return {floats[at]: tangent for at, tangent in found.items()}


def _second_order(vjp: Operation, direction: Tangents, seeds: Tangents, wanted: Sequence[int]) -> Tangents:
    """The gradient of `dot(g, J(x) @ direction) + dot(seeds, f(x))`, for an `ag.vjp` of `f` at `x` with `g`.

    It is the VJP of a JVP, and so another `ag.vjp`, of a loop that is as sparse as the first.
    """
    body, count = vjp.attrs["body"], len(vjp.attrs["body"].inputs)
    given = dict(seeds)

    def with_tangents(inputs: Values) -> Values:
        outputs, tangents = _emit_jvp(body, inputs, direction)
        paired = {
            at: x for at, x in zip(vjp.attrs["given"], vjp.operands[count:], strict=True) if at in tangents
        }
        given.update(enumerate(paired.values(), len(outputs)))
        return *outputs, *(tangents[at] for at in paired)

    (extended,), free = control_builders.closed(control_builders.types_of(body.inputs), with_tangents)
    return emit_vjp(extended, [*vjp.operands[:count], *free], given, wanted)


def vjp_of_vjp(op: Operation, arriving: Sequence[Value | None], active: set[int]) -> Tangents:
    """The gradients of the active operands of an `ag.vjp`. Those of its seeds are a JVP of its region."""
    body, count = op.attrs["body"], len(op.attrs["body"].inputs)
    direction = {at: x for at, x in zip(op.attrs["wanted"], arriving, strict=True) if x}
    inputs = sorted(at for at in active if at < count)
    found = dict(_second_order(op, direction, {}, inputs)) if inputs else {}
    if len(inputs) < len(active):
        _, tangents = emit_jvp(body, op.operands[:count], direction)
        found |= {
            at: tangents[output] for at, output in enumerate(op.attrs["given"], count) if output in tangents
        }
    return found


def _has_symmetric_hessian(graph: Graph) -> bool:
    """True unless the graph has an op whose derivative is not that of its value, such as `stop_gradient`."""
    markers = ops.stop_gradient, ops.scale_gradient, ops.stand_in, ops.kink
    return not any(op.primitive in markers for op in ops.all_ops(graph))


def _jvp_of_vjp(op: Operation, arriving: Tangents) -> Tangents:
    """Forward over reverse, computed as reverse over forward."""
    count, wanted = len(op.attrs["body"].inputs), op.attrs["wanted"]
    seeds = {output: arriving[at] for at, output in enumerate(op.attrs["given"], count) if at in arriving}
    found = _second_order(op, {at: x for at, x in arriving.items() if at < count}, seeds, wanted)
    return {number: found[at] for number, at in enumerate(wanted) if at in found}


def _interleaved(values: Values, tangents: Tangents, numbers: set[int]) -> list[Value]:
    """Each value, followed by its tangent if its position is in `numbers`. Loop-carried values
    thus stay in front."""
    return [
        x
        for at, value in enumerate(values)
        for x in ((value, tangents.get(at) or ops.zeros_like(value)) if at in numbers else (value,))
    ]


def _deinterleaved(interleaved: Values, numbers: set[int]) -> tuple[Values, Tangents]:
    values, tangents, items = list[Value](), {}, iter(interleaved)
    for value in items:
        if len(values) in numbers:
            tangents[len(values)] = next(items)
        values.append(value)
    return values, tangents


def _control_jvp(op: Operation, operands: Values, arriving: Tangents) -> tuple[Values, Tangents]:
    inputs, outputs = activity.forwards(op, set(arriving))

    def extended(graph: Graph, arguments: Values) -> Values:
        return _interleaved(*_emit_jvp(graph, *_deinterleaved(arguments, inputs)), outputs)

    before = op.regions[0].inputs
    types = control_builders.types_of(_interleaved(before, dict(enumerate(before)), inputs))
    bodies, read_by_rules = control_builders.closed(
        types, *(functools.partial(extended, x) for x in op.regions)
    )
    carries = sum(1 + (at in inputs) for at in range(ops.carried(op)))
    new = ops.emit_like(op, [*_interleaved(operands, arriving, inputs), *read_by_rules], bodies, carries)
    return _deinterleaved(new.results, outputs)
