"""Control flow: the ops that run regions, which are calls, branches and loops.

All have one layout, so that most passes need not tell them apart. Each region has an input for each operand
and an output for each result. In a loop, the first outputs are *carried*: they become the first inputs of the
next iteration. The other operands are loop-invariant, except for the sequences that a scan reads a row at a
time, and the lower bound of a counted loop, whose input is the index.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from agog.ir import attributes as attr
from agog.ir.dtypes import boolean, i64
from agog.ir.errors import require
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import TensorType

FLAG, INDEX = TensorType(boolean, ()), TensorType(i64, ())


class Control(Primitive):
    is_loop: bool = False
    is_predicated: bool = False  # Its first operand, a bool, decides whether or which region runs.


def _control(name: str, infer: Callable[..., list[TensorType]], **fields: Any) -> Control:
    return Control(f"ag.{name}", Kind.CONTROL, infer, **fields)


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [x.type for x in values]


def _call_type(*operands: TensorType, body: Graph) -> list[TensorType]:
    require(list(operands) == _types(body.inputs), "the operands must match the region's inputs")
    return _types(body.outputs)


# Runs its region once.
call = _control("call", _call_type, attributes={"body": attr.REGION})

# A call that is rematerialised: the backward pass keeps only its operands, and computes the rest again.
checkpoint = _control("checkpoint", _call_type, attributes={"body": attr.REGION})


def _cond_type(*operands: TensorType, if_true: Graph, if_false: Graph) -> list[TensorType]:
    require(operands[:1] == (FLAG,), "the first operand must be one bool")
    results = _call_type(*operands, body=if_true)
    require(results == _call_type(*operands, body=if_false), "the branches must give the same types")
    return results


# Runs the first of its two regions if its first operand is true, and otherwise the second.
cond = _control(
    "cond", _cond_type, is_predicated=True, attributes={"if_true": attr.REGION, "if_false": attr.REGION}
)


def _while_type(*operands: TensorType, body: Graph) -> list[TensorType]:
    results = _call_type(*operands, body=body)
    require(results[:1] == [FLAG], "the first value carried must be one bool")
    require(results == list(operands[: len(results)]), "the body must keep the types of what it carries")
    return results


# Runs the body for as long as the first value that it carries is true. It carries all its results.
while_loop = _control(
    "while", _while_type, is_loop=True, is_predicated=True, attributes={"body": attr.REGION}
)


def _for_type(*operands: TensorType, carries: int, reverse: bool, body: Graph) -> list[TensorType]:
    results = _call_type(*operands, body=body)
    require(len(results) == carries, "the body must give just what it carries")
    require(results == list(operands[:carries]), "the body must keep the types of what it carries")
    require(operands[carries : carries + 2] == (INDEX, INDEX), "two int64 bounds must follow what it carries")
    return results


# (*carried, lower, upper, *invariant): a counted loop. It runs the body for each index from `lower` up to but
# not including `upper`, or with `reverse` for the same indices from the last. The body's input for `lower` is
# the index.
for_loop = _control(
    "for",
    _for_type,
    is_loop=True,
    attributes={"carries": attr.INTEGER, "reverse": attr.BOOLEAN, "body": attr.REGION},
)


def stacked(type: TensorType, length: int) -> TensorType:
    """The type of `length` such tensors, stacked along a new first axis."""
    return TensorType(type.dtype, (length, *type.shape))


def _scan_type(
    *operands: TensorType, carries: int, length: int, reverse: bool, body: Graph
) -> list[TensorType]:
    inputs, outputs = _types(body.inputs), _types(body.outputs)
    require(len(operands) == len(inputs) and length >= 0, "needs a length, and an operand for each input")
    require(0 <= carries <= min(len(inputs), len(outputs)), "carries more than the body takes or gives")
    is_kept = list(operands[:carries]) == inputs[:carries] == outputs[:carries]
    require(is_kept, "the body must keep the types of what it carries")
    fits = all(x in (each, stacked(each, length)) for x, each in zip(operands, inputs, strict=True))
    require(fits, "an operand must have its input's type, or be a stack of those")
    return outputs[:carries] + [stacked(each, length) for each in outputs[carries:]]


# Runs the body `length` times. An operand with one axis more than its input is a *sequence*, of which each
# step gets one row. The outputs after the first `carries` are stacked.
scan = _control(
    "scan",
    _scan_type,
    is_loop=True,
    attributes={
        "carries": attr.INTEGER,
        "length": attr.INTEGER,
        "reverse": attr.BOOLEAN,
        "body": attr.REGION,
    },
)


def carried(op: Operation) -> int:
    """The number of loop-carried values, which is 0 for an op that is not a loop."""
    return len(op.results) if op.primitive is while_loop else int(op.attrs.get("carries", 0))


def is_sequence(op: Operation, number: int) -> bool:
    """Whether a scan reads this operand a row at a time."""
    return op.operands[number].type != op.regions[0].inputs[number].type


def bounds_of(loop: Operation) -> tuple[Value, Value]:
    """The lower and the upper bound of a counted loop."""
    return loop.operands[carried(loop)], loop.operands[carried(loop) + 1]


def invariant_positions(op: Operation) -> list[int]:
    """The positions of the operands that a region gets as they are, each time that it runs."""
    first = carried(op) + (op.primitive is for_loop)
    return [at for at in range(first, len(op.operands)) if not is_sequence(op, at)]


def deciding_positions(op: Operation) -> set[int]:
    """The positions of the operands that decide which region runs, or how often: a flag, or two bounds."""
    if op.primitive is for_loop:
        return {carried(op), carried(op) + 1}
    return {0} if isinstance(op.primitive, Control) and op.primitive.is_predicated else set()


def is_loop(op: Operation) -> bool:
    return isinstance(op.primitive, Control) and op.primitive.is_loop


def emit_like(
    op: Operation, operands: Sequence[Value], regions: Sequence[Graph], carries: int | None = None
) -> Operation:
    """Emit an op like `op`, on other operands and regions. Give `carries` if their number has changed."""
    new = iter(regions)
    attrs: dict[str, Any] = {name: next(new) if isinstance(x, Graph) else x for name, x in op.attrs.items()}
    if carries is not None and "carries" in attrs:
        attrs["carries"] = carries
    return op.primitive.emit(*operands, **attrs)
