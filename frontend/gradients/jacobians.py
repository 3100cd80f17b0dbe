"""Computes Jacobians from a VJP, on a batch of one-hot vectors.

Reverse mode has one for each element of the target. Forward mode has one for each element of the source, and
applies the transpose of the VJP. So in both the function has run just once, and may have run eagerly.

The batch needs a trace of the backward pass. So a small eager Jacobian takes a backward pass for each row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.control.bodies import Body, Environment, run
from agog.frontend.control.vmap import vmap
from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.creation import arange, zeros
from agog.frontend.ops.shapes.joining import stack
from agog.frontend.ops.shapes.manipulation import broadcast_to
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.ir import Graph, TensorType, Value, ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind
from agog.ir.types import Shape
from agog.passes.analysis.effects import communicates
from agog.passes.control_builders import Values, closed
from agog.runtime.context import context
from agog.runtime.devices.device import CPU
from agog.runtime.tapes import Tape

_MOST_ROWS = 32  # Tracing a pullback takes longer than this many calls of a small one.
_MOST_WORK = 100_000  # It also takes longer than touching this many elements.

# Takes a target and its cotangent, and returns the cotangent of each source, or None.
VJP = Callable[[Array, Tensor], Sequence[Tensor | None]]


def goes_by_rows(tape: Tape, targets: Sequence[Array], rows: int, recorders: int = 0) -> bool:
    """Whether to run a backward pass for each row, which for a small Jacobian is faster than one on a batch.

    The choice must not show in any result. It would show on a tape that records the passes, whose derivatives
    have NaN in more places at a singular point. `recorders` is how many tapes the caller checks for that.
    """
    if context.trace is not None or context.callbacks or len(context.tapes) > recorders:
        return False
    is_small = 0 < rows <= _MOST_ROWS and all(y._spec.device is CPU for y in targets)
    return is_small and rows * tape.mean_work() <= _MOST_WORK


@named_op("jacobian")
def _seeds(dtype: DType, batch: Shape, shape: Shape) -> tuple[Tensor, ...]:
    """Each one-hot tensor of this shape, repeated along the `batch` axes."""
    size = math.prod(shape)
    identity = (arange(size)[:, None] == arange(size, device=CPU)).astype(dtype)
    return tuple([broadcast_to(x.reshape(shape), (*batch, *shape)) for x in identity])


@named_op("jacobian")
def _joined(rows: Sequence[ArrayLike], axis: int, shape: Shape) -> Tensor:
    return stack(rows, axis).reshape(shape)


def jacobians(
    vjp: VJP, target: Array, sources: Sequence[Array], batch: Shape, fills: bool, by_rows: bool
) -> list[Any]:
    """The Jacobian of the target with respect to each source.

    The target and the sources start with the `batch` axes, which appear only once in a Jacobian. A source
    that the target does not depend on gives zeros if `fills` is set, or else None.
    """
    shape = target.shape[len(batch) :]
    size = math.prod(shape)

    def row(number: Tensor) -> list[Tensor | None]:
        seed = (arange(size).reshape(shape) == number).astype(target.dtype)
        return list(vjp(target, broadcast_to(seed, target.shape)))

    def whole(source: Array, rows: Any) -> Tensor | None:
        full = (*target.shape, *source.shape[len(batch) :])
        if rows is None:
            return zeros(full, dtype=source.dtype, device=source.device) if fills else None
        return _joined(rows, len(batch), full) if type(rows) is tuple else rows.reshape(full)

    if by_rows and size:
        passes = [vjp(target, seed) for seed in _seeds(target.dtype, batch, shape)]
        found = [None if rows[0] is None else rows for rows in zip(*passes, strict=True)]
    else:
        found = vmap(row, out_axes=len(batch))(arange(size, device=target.device))
    return list(map(whole, sources, found))


def over_unit_vectors(linear: Callable[[Value], Values], type: TensorType) -> Values:
    """Emit `linear` for each one-hot tensor of this type. Its results are stacked along a new first axis."""
    from agog.passes.batching import emit_batched

    size = type.size
    (graph,), free = closed([type], lambda given: linear(given[0]))
    identity = ops.convert(ops.equal(ops.iota(shape=(size, size), steps=(1, -1)), 0), dtype=type.dtype)
    outputs = emit_batched(graph, [ops.reshaped(identity, (size, *type.shape)), *free], size)
    return [ops.with_batch_axis(x, single, size) for x, single in zip(outputs, graph.outputs, strict=True)]


def _mends_cotangents(backward: Graph, cotangents: set[int]) -> bool:
    """Whether a backward graph replaces some cotangents by their limits, and so is not linear in them.

    The rules for eigenvectors do that where eigenvalues repeat.
    """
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
    `trusts_rules`. The same goes for a collective, which sums over the ranks differently in the two modes.
    """
    types, wanted = [y._spec.type for y in targets], range(len(targets))
    body = Body(name, vjp, types, runs="at least once")
    body.finish([0.0 if x is None else x for x in body.result], [x._spec.type for x in sources])
    is_special = body.trace.has_user_rules or communicates(body.graph)
    if not trusts_rules and (is_special or _mends_cotangents(body.graph, set(wanted))):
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
