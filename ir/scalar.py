"""The `scalar` dialect: the code of one CPU kernel that runs a whole loop or branch.

It is like MLIR's `scf` and `memref` together. Arithmetic is the elementwise `ag` ops, on single numbers or on
short vectors, which are tensors of rank 1. A buffer is only an address here: its type has no shape, and an
offset counts elements of the type that is loaded or stored. Unlike all other regions, these may use the
values around them.

Nothing checks a load or a store, so only the compiler writes this dialect: `ag.from_ir` refuses it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from agog.ir import attributes as attr
from agog.ir.dtypes import i64
from agog.ir.errors import require
from agog.ir.graph import Graph, Value
from agog.ir.ops import FLAG, INDEX
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [x.type for x in values]


def _control(name: str, infer: Callable[..., list[TensorType]], **attributes: attr.Attribute) -> Primitive:
    return Primitive(f"scalar.{name}", Kind.CONTROL, infer, attributes=attributes, is_isolated=False)


def _op(name: str, infer: Callable[..., Any], has_effect: bool, **attributes: attr.Attribute) -> Primitive:
    return Primitive(f"scalar.{name}", Kind.OTHER, infer, has_effect=has_effect, attributes=attributes)


def _for_type(
    lower: TensorType, upper: TensorType, *state: TensorType, reverse: bool, body: Graph
) -> list[TensorType]:
    require(lower == upper == INDEX, "the bounds must be int64")
    require(_types(body.inputs) == [INDEX, *state], "the body takes the index and the state")
    require(_types(body.outputs) == list(state), "the body gives the next state")
    return list(state)


def _while_type(flag: TensorType, *state: TensorType, body: Graph) -> list[TensorType]:
    require(flag == FLAG, "the first operand must be one bool")
    require(_types(body.inputs) == list(state), "the body takes the state")
    require(_types(body.outputs) == [FLAG, *state], "the body gives a bool and the next state")
    return list(state)


def _if_type(flag: TensorType, *, if_true: Graph, if_false: Graph) -> list[TensorType]:
    require(flag == FLAG and not if_true.inputs and not if_false.inputs, "takes one bool, and no inputs")
    require(_types(if_true.outputs) == _types(if_false.outputs), "the branches must give the same types")
    return _types(if_true.outputs)


# (lower, upper, *state): a counted loop, as `ag.for` is. The body takes the index and the state.
for_loop = _control("for", _for_type, reverse=attr.BOOLEAN, body=attr.REGION)

# (flag, *state): runs the body while the flag is true. The body gives the next flag and the next state.
while_loop = _control("while", _while_type, body=attr.REGION)

# Runs one of its two regions, as its operand says, and gives that region's outputs.
branch = _control("if", _if_type, if_true=attr.REGION, if_false=attr.REGION)


def _is_number(type: TensorType) -> bool:
    """Whether it is a scalar or a vector."""
    return type.strides is None and len(type.shape) <= 1 and type.size > 0 and not type.dtype.is_complex


def _alloca_type(*, type: TensorType) -> TensorType:
    require(type.strides is not None, "needs a buffer's type")
    return type


def _load_type(base: TensorType, offset: TensorType, *, type: TensorType) -> TensorType:
    require(base.strides is not None and _is_number(type), "loads a scalar or a vector from a buffer")
    require(offset in (INDEX, TensorType(i64, type.shape)), "needs one int64 offset, or one for each lane")
    return type


def _store_type(x: TensorType, base: TensorType, offset: TensorType) -> list[TensorType]:
    require(base.strides is not None and _is_number(x), "stores a scalar or a vector in a buffer")
    require(offset == INDEX, "needs one int64 offset")
    return []


# Memory on the kernel's stack.
alloca = _op("alloca", _alloca_type, False, type=attr.RESULT_TYPE)

# (buffer, offset): adjacent elements. With a vector of offsets it is a gather.
load = _op("load", _load_type, False, type=attr.RESULT_TYPE)

# (value, buffer, offset): writes adjacent elements.
store = _op("store", _store_type, True)


def _shuffle_type(x: TensorType, *others: TensorType, lanes: Shape) -> TensorType:
    require(_is_number(x) and others in ((), (x,)), "needs a scalar or a vector, or two of one type")
    require(lanes and all(0 <= at < x.size * (1 + len(others)) for at in lanes), "a lane does not exist")
    return TensorType(x.dtype, (len(lanes),) if len(lanes) > 1 else ())


def _muladd_type(x: TensorType, y: TensorType, z: TensorType) -> TensorType:
    require(x == y == z and _is_number(x) and x.dtype.is_float, "needs three floats of one type")
    return x


# The `lanes` of its operands, which are numbered end to end. A scalar is one lane.
shuffle = _op("shuffle", _shuffle_type, False, lanes=attr.INTEGERS)

# x * y + z, rounded once if the machine can.
muladd = _op("muladd", _muladd_type, False)


def _guard_type(index: TensorType, *limits: TensorType) -> TensorType:
    require(index.dtype is i64 and _is_number(index) and set(limits) == {INDEX}, "needs int64 operands")
    return index


# (index, size, code): as `ag.check_index`. If it fails, the kernel ends with that error code.
check = _op(
    "check", lambda index, size, code, *, wraps: _guard_type(index, size, code), True, wraps=attr.BOOLEAN
)

# (index, extent, low, high): the index, plus the extent if it is negative, and then held from low to high.
clamp = _op("clamp", lambda index, extent, low, high: _guard_type(index, extent, low, high), False)


def _on_integers(count: int) -> Callable[..., list[TensorType]]:
    def infer(*operands: TensorType, **_: int) -> list[TensorType]:
        require(operands == (INDEX,) * count, f"needs {count} int64 operands")
        return []

    return infer


# The first task that this call of the kernel has, and the one after its last.
tasks = _op("tasks", lambda: [INDEX, INDEX], False)

# (nanoseconds): has the runner run `count` of the plan's inner steps, which take about that long.
steps = _op("steps", _on_integers(1), True, first=attr.INTEGER, count=attr.INTEGER)

# (slot, base, bytes): points a slot of the plan that many bytes past the slot `base`, for steps to use.
window = _op("window", _on_integers(3), True)

# (nanoseconds): counts this much work. After enough, the runner looks for Ctrl-C and cancellation.
poll = _op("poll", _on_integers(1), True)

# (bytes): makes room on the plan's stack. In this dialect `stack.push` makes none itself.
reserve = _op("reserve", _on_integers(1), True)

# (slot): says which of the plan's slots has the table for a profile's probes. See `passes/scalar/probes.py`.
probes = _op("probes", _on_integers(1), True)

# The time in nanoseconds, from the function whose address is the first word of that table.
clock = _op("clock", lambda: INDEX, True)

# (amount): adds to a word of that table. The sum is kept in a register until the kernel ends.
count = _op("count", _on_integers(1), True, counter=attr.INTEGER)
