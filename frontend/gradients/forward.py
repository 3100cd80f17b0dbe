"""`ag.jvp`: forward-mode derivatives. A trace uses the IR's forward mode, and eager code uses two VJPs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control import padded_results
from agog.frontend.control.bodies import Body, Environment, run
from agog.frontend.control.matching import (
    Mismatch,
    as_leaf,
    can_hold,
    describe,
    is_number,
    named_leaves,
    require_functions,
    type_of,
)
from agog.frontend.control.numpy_leaves import NumpyLeaves, call_transformed, private
from agog.frontend.gradients.parameters import (
    Parameter,
    parameters_in,
    refusing_uncounted_reads,
    standing_for,
)
from agog.frontend.gradients.transforms import as_tensors, vjp, vjp_by
from agog.frontend.ops.creation import zeros_like
from agog.frontend.tensor import Tensor
from agog.ir import ops
from agog.passes.control_builders import Values
from agog.runtime.context import context
from agog.runtime.locations import user_location


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return `f(*primals)` and its derivative in the direction of `tangents`: a Jacobian-vector product.

    Integers have no derivative: their tangents are ignored going in, and are zero coming out. Outside a trace
    `f` runs eagerly, so it may branch on tensors.

    Args:
        f: The function to differentiate.
        primals: A tuple of its arguments, which may be trees.
        tangents: A tuple of the same structure, shapes and dtypes.

    Example:
        >>> ag.jvp(lambda x: x * x, (3.0,), (1.0,))
        (Tensor(9., dtype=float32), Tensor(6., dtype=float32))
    """
    require_functions("jvp", f=f)
    for name, given in ("primals", primals), ("tangents", tangents):
        if not isinstance(given, tuple | list):
            raise TypeError(
                f"jvp: {name} must be a tuple with an item for each argument, not {describe(given)} "
                f"(at {user_location()})"
            )
    mismatch = Mismatch("jvp", "argument", "in primals", "in tangents", "A tangent has its primal's type")
    leaves, structure = tree.flatten(tuple(primals))
    moving: dict[int, tuple[Tensor, Tensor]] = {}
    for at, pair in enumerate(mismatch.pairs(tuple(primals), tuple(tangents))):
        _, primal, tangent = pair
        type = type_of(
            tangent
            if isinstance(primal, float | complex) and is_number(primal) and not is_number(tangent)
            else primal
        )
        if type_of(primal).dtype.is_inexact:
            if not (type.dtype.is_inexact and can_hold(type, primal) and can_hold(type, tangent)):
                raise mismatch.error(pair)
            moving[at] = as_leaf(primal, type.dtype), as_leaf(tangent, type.dtype)
    if not moving:
        raise TypeError(f"jvp: no primal is a float, and an integer has no derivative (at {user_location()})")

    results: list[NumpyLeaves] = []

    def flat(*floats: Tensor) -> Any:
        own = dict(zip(moving, floats, strict=True))
        items = (private(own[at], x) if at in own else x for at, x in enumerate(leaves))
        has_floats = any(leaves[at].__class__ is float for at in moving)
        arguments = tree.unflatten(structure, items)
        result = call_transformed(refusing_uncounted_reads(f, primals), arguments, {}, has_floats)
        results.append(NumpyLeaves(result))
        return result

    points, directions = zip(*moving.values(), strict=True)
    found = parameters_in(primals, range(len(primals)))
    parameters = {number: found[at] for number, at in enumerate(moving) if at in found}
    values, derivatives = (_on_tapes if context.trace is None else _in_trace)(
        flat, points, directions, parameters
    )
    return results[-1].restored(values), derivatives


def _on_tapes(
    f: Callable[..., Any],
    points: Sequence[Tensor],
    directions: Sequence[Tensor],
    parameters: Mapping[int, Parameter],
) -> tuple[Any, Any]:
    """The VJP is linear in its cotangent, so the VJP of the VJP is the JVP."""
    result, pullback = vjp_by(lambda *floats: as_tensors("jvp", f(*floats)), points, parameters)
    zeros, structure = tree.flatten(tree.map(zeros_like, result))
    floats = [at for at, x in enumerate(zeros) if x.dtype.is_inexact]

    def placed(some: Sequence[Tensor]) -> Any:
        own = dict(zip(floats, some, strict=True))
        return tree.unflatten(structure, (own.get(at, x) for at, x in enumerate(zeros)))

    _, transposed = vjp(lambda *some: pullback(placed(some)), *(zeros[at] for at in floats))
    return result, placed(transposed(tuple(directions)))


def _in_trace(
    f: Callable[..., Any],
    points: Sequence[Tensor],
    directions: Sequence[Tensor],
    parameters: Mapping[int, Parameter],
) -> tuple[Any, Any]:
    def call(*floats: Tensor) -> Any:
        with standing_for(floats, parameters):
            return f(*floats)

    body = Body("jvp", call, list(map(type_of, points)))
    body.result = padded_results.in_parts(body.trace, body.result)
    outputs = [x for _, x in named_leaves("jvp", "result", body.result)]
    body.finish(outputs, list(map(type_of, outputs)))

    def build(given: Values, outer: Environment) -> Values:
        from agog.passes.autodiff.forward import emit_jvp

        arguments = body.arguments(given[: len(points)], outer)
        tangents = dict(enumerate(given[len(points) :]))
        tangents |= {capture: tangents[at] for capture, at in _captured_primals(body, parameters).items()}
        values, found = emit_jvp(body.graph, arguments, tangents)
        return *values, *(found.get(at) or ops.zeros_like(x) for at, x in enumerate(values))

    results, structure = iter(run("jvp", [body], [*points, *directions], build)), tree.flatten(body.result)[1]
    values, tangents = tree.unflatten(structure, results), tree.unflatten(structure, results)
    if padded_results.holds_padded(values):
        return values, tree.map(padded_results.with_lengths_of, values, tangents)
    return values, tangents


def _captured_primals(body: Body, parameters: Mapping[int, Parameter]) -> dict[int, int]:
    """The inputs of the body that capture the Variable of a primal, each with the position of that primal."""
    from agog.passes.analysis.activity import active_values

    graph, found = body.graph, dict[int, int]()
    captures = {x._id: at for at, x in enumerate(body.captures, len(body.trace.arguments)) if x._marks}
    for at, parameter in parameters.items():
        if parameter.variable._id not in captures:
            continue
        if not parameter.is_lone or active_values([graph.inputs[at]], graph.ops).isdisjoint(graph.outputs):
            found.setdefault(captures[parameter.variable._id], at)
    return found
