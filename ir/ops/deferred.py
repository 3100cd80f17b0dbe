"""Ops that stand for the two halves of a loop's gradient, until a late pass lowers them to an undo log.

The log is an effect, which no transform could handle. Until then the gradient is a pure function of the loop,
so it can be differentiated and batched again. No pass rewrites these ops' regions, since `simplify` would
change their derivatives.
"""

from __future__ import annotations

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Graph
from agog.ir.ops.effects import Composite, all_ops, custom_gradient
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType


def can_defer(region: Graph) -> bool:
    """Whether it can be differentiated with no Python rule, and run again without that showing."""
    primitives = {op.primitive for op in all_ops(region)}
    return not any(x.is_observable or x is custom_gradient or isinstance(x, Composite) for x in primitives)


def _primal_type(*operands: TensorType, body: Graph) -> list[TensorType]:
    require(list(operands) == [x.type for x in body.inputs], "the operands must match the region's inputs")
    require(can_defer(body), "the region cannot have writes, host calls, collectives or custom gradients")
    return [x.type for x in body.outputs]


def _vjp_type(*operands: TensorType, given: Shape, wanted: Shape, body: Graph) -> list[TensorType]:
    inputs, seeds = operands[: len(body.inputs)], list(operands[len(body.inputs) :])
    outputs = _primal_type(*inputs, body=body)
    for positions, types in (given, outputs), (wanted, inputs):
        floats = [at for at, x in enumerate(types) if x.dtype.is_inexact]
        require(list(positions) == [at for at in floats if at in positions], "must name floats, in order")
    require(seeds == [outputs[at] for at in given], "needs a gradient for each given output")
    return [inputs[at] for at in wanted]


# (*inputs, *gradients): the vector-Jacobian product of its region. From the gradients of the outputs that
# `given` numbers, it gives those of the inputs that `wanted` numbers.
vjp = Primitive(
    "ag.vjp",
    Kind.OTHER,
    _vjp_type,
    attributes={"given": attr.INTEGERS, "wanted": attr.INTEGERS, "body": attr.REGION},
)

# Runs its region once. A later `ag.vjp` of the same region and operands reads this run's undo log, and need
# not run the region again.
primal = Primitive("ag.primal", Kind.OTHER, _primal_type, attributes={"body": attr.REGION})
