"""Computes Jacobians from a VJP, on a batch of one-hot vectors.

Reverse mode has one for each element of the target. Forward mode has one for each element of the source, and
applies the transpose of the VJP. So in both the function has run just once, and may have run eagerly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.control.bodies import Body, Environment, run
from agog.frontend.control.vmap import vmap
from agog.frontend.ops.creation import arange, zeros
from agog.frontend.ops.shapes.manipulation import broadcast_to
from agog.frontend.tensor import Array, Tensor
from agog.ir import Graph, TensorType, Value, ops
from agog.ir.primitive import Kind
from agog.ir.types import Shape
from agog.passes.control_builders import Values, closed

# Takes a target and its cotangent, and returns the cotangent of each source, or None.
VJP = Callable[[Array, Tensor], Sequence[Tensor | None]]


def jacobians(vjp: VJP, target: Array, sources: Sequence[Array], batch: Shape, fills: bool) -> list[Any]:
    """The Jacobian of the target with respect to each source.

    The target and the sources start with the `batch` axes, which appear only once in a Jacobian. A source
    that the target does not depend on gives zeros if `fills` is set, or else None.
    """
    shape = target.shape[len(batch) :]
    size = math.prod(shape)

    def row(number: Tensor) -> list[Tensor | None]:
        seed = (arange(size).reshape(shape) == number).astype(target.dtype)
        return list(vjp(target, broadcast_to(seed, target.shape)))

    found = []
    for source, rows in zip(
        sources, vmap(row, out_axes=len(batch))(arange(size, device=target.device)), strict=True
    ):
        whole = (*target.shape, *source.shape[len(batch) :])
        missing = zeros(whole, dtype=source.dtype, device=source.device) if fills and rows is None else None
        found.append(missing if rows is None else rows.reshape(whole))
    return found


def over_unit_vectors(linear: Callable[[Value], Values], type: TensorType) -> Values:
    """Emit `linear` for each one-hot tensor of this type. Its results are stacked along a new first axis."""
    from agog.passes.batching import emit_batched

    size = type.size
    (graph,), free = closed([type], lambda given: linear(given[0]))
    identity = ops.convert(ops.equal(ops.iota(shape=(size, size), steps=(1, -1)), 0), dtype=type.dtype)
    outputs = emit_batched(graph, [ops.reshaped(identity, (size, *type.shape)), *free], size)
    return [ops.with_batch_axis(x, single, size) for x, single in zip(outputs, graph.outputs, strict=True)]


def _mends_cotangents(backward: Graph, cotangents: set[int]) -> bool:
    """Whether it replaces some by their limits, as the rules for eigenvectors do where values repeat."""
    from agog.passes.analysis import activity

    active = activity.active_values((backward.inputs[at] for at in cotangents), backward.ops)
    for op in backward.ops:
        if operands := activity.numbers_in(op.operands, active):
            inputs = activity.forwards(op, operands).inputs if op.primitive.kind is Kind.CONTROL else set()
            if op.primitive is ops.stand_in or any(
                _mends_cotangents(x, inputs) for x in op.regions if inputs
            ):
                return True
    return False


def forward_jacobians(
    name: str,
    vjp: Callable[..., Sequence[Tensor | None]],
    targets: Sequence[Tensor],
    sources: Sequence[Array],
    trusts_rules: bool,
) -> list[Sequence[Tensor]] | None:
    """For each target, its Jacobian with respect to each source. `vjp` takes a cotangent for each target.

    A rule that is not linear has no transpose. So if `vjp` may apply one, the result is None, unless it
    `trusts_rules`.
    """
    types, wanted = [y._spec.type for y in targets], range(len(targets))
    body = Body(name, vjp, types, runs="at least once")
    body.finish([0.0 if x is None else x for x in body.result], [x._spec.type for x in sources])
    if not trusts_rules and (body.trace.has_user_rules or _mends_cotangents(body.graph, set(wanted))):
        return None

    def build(_: Values, outer: Environment) -> Values:
        from agog.passes.autodiff.accumulate import or_zeros
        from agog.passes.autodiff.control_flow import emit_vjp

        # Any point serves to transpose a linear function. But a backward pass takes a cotangent of 0 to mean
        # an unused value, and a rule that clips is linear only around 0.
        seeds = [ops.constant(type=x, value=float(not body.trace.has_user_rules)) for x in types]
        arguments = body.arguments(seeds, outer)

        def blocks(at: int, source: TensorType) -> Values:
            stacks = over_unit_vectors(
                lambda unit: or_zeros(emit_vjp(body.graph, arguments, {at: unit}, wanted), wanted, seeds),
                source,
            )
            columns = (ops.transposed(x, (*range(1, len(x.shape)), 0)) for x in stacks)
            shaped = (ops.reshaped(x, x.shape[:-1] + source.shape) for x in columns)
            return [
                x if x.dtype is source.dtype or x.dtype.is_complex else ops.convert(x, dtype=source.dtype)
                for x in shaped
            ]

        return [x for at, source in enumerate(sources) for x in blocks(at, source._spec.type)]

    # The targets are arguments so that it runs on their device, even if it reads no tensor.
    found = run(name, [body], targets, build, recipe=body.trace.has_user_rules)
    return [found[at :: len(targets)] for at in wanted]
