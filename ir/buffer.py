"""The `buffer` dialect: allocations, views of them, and the kernel launches that write to them.

It is the last stage before a plan, and corresponds to MLIR's `memref` level. Launches have no results: they
write to some of their operands, so the order of the ops matters. Every type has strides, and an offset from
the address of the input, `alloc` or `window` (a subview at a run-time index) that it views.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Graph, Operation, Value
from agog.ir.kernel import NEST, Nest
from agog.ir.ops import FLAG, HOST_FUNCTION, INDEX, REDUCTION, SPAN, CustomKernel, HostFallback, Reduction
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import TensorType, canonical_strides


def _buffer(type: TensorType) -> TensorType:
    require(type.strides is not None, "needs buffers")
    return type


# A new buffer, or with `at` the part of the workspace at that byte offset. An operand is a donated input: its
# memory is reused if nothing else holds it when the plan runs.
alloc = Primitive(
    "buffer.alloc",
    Kind.OTHER,
    lambda donor=None, *, type, at=None: _buffer(type),
    attributes={"type": attr.RESULT_TYPE, "at": attr.optional(attr.INTEGER)},
)

# The same memory, addressed in another way.
view = Primitive(
    "buffer.view",
    Kind.OTHER,
    lambda base, *, type: _buffer(base) and _buffer(type),
    attributes={"type": attr.RESULT_TYPE},
)

# (base, start): a subview at a run-time index. It is base, advanced to the span's start along an axis of this
# stride and extent.
window = Primitive(
    "buffer.window",
    Kind.OTHER,
    lambda base, start, *, span, stride, extent: _buffer(base),
    attributes={"span": SPAN, "stride": attr.INTEGER, "extent": attr.INTEGER},
)


def _effect_op(
    name: str,
    check: Callable[..., object],
    kind: Kind = Kind.OTHER,
    record: type[Primitive] = Primitive,
    **fields: Any,
) -> Primitive:
    """An op with no results, whose operands are all buffers. `check` is its type rule."""

    @functools.wraps(check)
    def infer(*operands: TensorType, **attrs: Any) -> list[TensorType]:
        check(*map(_buffer, operands), **attrs)
        return []

    return record(f"buffer.{name}", kind, infer, has_effect=True, **fields)


class _Wrapper(Primitive):
    """Runs the `ag` op that its attribute `of` names, and so has that op's attributes too."""

    def attributes_given(self, literals: Mapping[str, Any]) -> Mapping[str, attr.Attribute]:
        of = literals.get("of")
        return {**self.attributes, **of.attributes} if isinstance(of, Primitive) else self.attributes


def _check_copy(source: TensorType, destination: TensorType) -> None:
    require(source.nbytes == destination.nbytes, "needs buffers of one size")


def _check_predicated(operands: tuple[TensorType, ...], targets: tuple[int, ...], *regions: Graph) -> None:
    require(operands and operands[0][:2] == FLAG[:2], "the first operand must be one bool")
    _check_regions(operands, targets, *regions)


def _check_for(
    *operands: TensorType,
    targets: tuple[int, ...],
    reverse: bool,
    body: Graph,
    lower: int | None = None,
    upper: int | None = None,
    is_parallel: bool = False,
) -> None:
    bounds = [x[:2] for x in operands[len(targets) : len(targets) + 2]]
    require(bounds == [INDEX[:2]] * 2, "two int64 bounds must follow the targets")
    _check_regions(operands, targets, body)


def _check_regions(operands: tuple[TensorType, ...], targets: tuple[int, ...], *regions: Graph) -> None:
    require(all(0 <= at < len(operands) for at in targets), "a target is not an operand")
    passed = [x._replace(offset=0) for x in operands]
    fits = all([x.type for x in region.inputs] == passed and not region.outputs for region in regions)
    require(fits, "a region takes the operands, and returns nothing")


def _check_launch(
    *operands: TensorType,
    nest: Nest,
    body: Graph,
    accumulate: bool | None = None,
    by: Reduction | None = None,
) -> None:
    nest.check(operands[: len(nest.reads)], body)
    require(len(operands) == len(nest.reads) + len(nest.writes), "needs a buffer for each result")


def _check_matmul(
    a: TensorType, b: TensorType, *rest: TensorType, nest: Nest | None = None, body: Graph | None = None
) -> None:
    require(rest and rest[0].shape == a.shape[:-1] + b.shape[-1:], "needs a buffer for the product")
    require((nest is None) == (body is None) and (nest or len(rest) == 1), "an epilogue is a nest and a body")
    if nest and body:
        _check_launch(*rest, nest=nest, body=body)


# (source, destination), both dense. Does nothing if they are the same memory.
copy = _effect_op("copy", _check_copy)

# Writes its `values` to a dense buffer.
fill = _effect_op(
    "fill",
    lambda x, *, values: require(len(values.data) == x.nbytes, "needs a value for each element"),
    attributes={"values": attr.ELEMENTS},
)

# (variable, buffer): points the Variable that was passed as this input at the buffer. With `is_early` it
# comes before the op that writes the buffer, and takes effect when that op ends, even if it fails.
commit = _effect_op(
    "commit",
    lambda variable, new, *, is_early=False: _check_copy(variable, new),
    attributes={"is_early": attr.optional(attr.BOOLEAN)},
)

# Runs its body while its first operand is true. The region's inputs alias the operands. It has no outputs,
# and stores to the operands that `targets` numbers.
loop = _effect_op(
    "loop",
    lambda *x, targets, body: _check_predicated(x, targets, body),
    Kind.CONTROL,
    attributes={"targets": attr.INTEGERS, "body": attr.REGION},
    runs_python=True,
)

# A counted loop. Its bounds are the two operands after the targets, and before each iteration it writes the
# index over the first of them. The attributes `lower` and `upper` repeat a bound that is a constant. With
# `is_parallel` both are, and the iterations are independent.
for_loop = _effect_op(
    "for",
    _check_for,
    Kind.CONTROL,
    attributes={
        "targets": attr.INTEGERS,
        "reverse": attr.BOOLEAN,
        "lower": attr.optional(attr.INTEGER),
        "upper": attr.optional(attr.INTEGER),
        "is_parallel": attr.optional(attr.BOOLEAN),
        "body": attr.REGION,
    },
    runs_python=True,
)

# Runs one of its two regions, as its first operand says.
branch = _effect_op(
    "branch",
    lambda *x, targets, if_true, if_false: _check_predicated(x, targets, if_true, if_false),
    Kind.CONTROL,
    attributes={"targets": attr.INTEGERS, "if_true": attr.REGION, "if_false": attr.REGION},
)

# (source, target), in a region: overwrites the target. With `is_variable` the target is a Variable's, and
# must hold all of the old value or all of the new one wherever something could fail.
store = _effect_op(
    "store",
    lambda source, target, *, is_variable: _check_copy(source, target),
    attributes={"is_variable": attr.BOOLEAN},
)

# As `stack.push`, from a dense buffer.
push = _effect_op("push", lambda x: None)

# As `stack.pop`, into a dense buffer.
pop = _effect_op("pop", lambda x: None)

# As `stack.height`, into a buffer.
height = _effect_op("height", lambda x: require(x[:2] == INDEX[:2], "needs one int64"))

# As `stack.seek`, from a buffer.
seek = _effect_op("seek", lambda x: require(x[:2] == INDEX[:2], "needs one int64"))

STACK_OPS = push, pop, height, seek

# Gives its operands to a Python function, which may keep them.
host_call = _effect_op(
    "host_call", lambda *operands, function: None, attributes={"function": HOST_FUNCTION}, runs_python=True
)

# (*operands, *results): runs a loop nest. If `accumulate` is given, true or false, the nest is a scatter.
launch = _effect_op(
    "launch",
    _check_launch,
    attributes={
        "nest": NEST,
        "body": attr.REGION,
        "accumulate": attr.optional(attr.BOOLEAN),
        "by": attr.optional(REDUCTION),
    },
)

# (a, b, product), then the other operands and the results of the epilogue if it has one.
matmul = _effect_op(
    "matmul", _check_matmul, attributes={"nest": attr.optional(NEST), "body": attr.optional(attr.REGION)}
)

# (*operands, result, *scratch buffers): runs the custom kernel of the op `of`, with that op's attributes.
procedure = _effect_op(
    "procedure",
    lambda *operands, of, **attrs: None,
    record=_Wrapper,
    attributes={"of": attr.instance_of(CustomKernel, "an op with a custom kernel, such as ag.argsort")},
)

# (*operands, *results): the host fallback. NumPy computes the op `of`, with that op's attributes, from the
# first `arity` buffers.
hosted = _effect_op(
    "hosted",
    lambda *operands, of, arity, **attrs: None,
    record=_Wrapper,
    attributes={
        "of": attr.instance_of(HostFallback, "an op that NumPy computes, such as ag.svd"),
        "arity": attr.INTEGER,
    },
    runs_python=True,
)


def base_of(value: Value) -> Value:
    """The input, `alloc` or `window` from whose address the offset of `value` counts."""
    op = value.made_by(view)
    return value if op is None else op.operands[0]


def part_of(value: Value) -> Literal["real", "imag"] | None:
    """Whether `value` views the real or the imaginary parts of a complex buffer, or neither.

    Only such a view has elements half the size of its base's.
    """
    if 2 * value.dtype.itemsize != base_of(value).dtype.itemsize:
        return None
    return "imag" if value.type.offset % 2 else "real"


def storage_of(value: Value) -> Value:
    """The input or `alloc` whose memory `value` lies in."""
    while value.op is not None and value.op.primitive is not alloc:
        value = value.op.operands[0]
    return value


def nest_operands(op: Operation) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """What the nest of a launch, or of a matrix product's epilogue, reads and what it writes."""
    operands = op.operands[2:] if op.primitive is matmul else op.operands
    count = len(op.attrs["nest"].reads)
    return operands[:count], operands[count:]


def is_loop(op: Operation) -> bool:
    return op.primitive in (loop, for_loop)


def bounds_of(counted: Operation) -> tuple[Value, Value]:
    """The buffers of a counted loop's lower bound, which is also that of its index, and of its upper one."""
    count = len(counted.attrs["targets"])
    return counted.operands[count], counted.operands[count + 1]


def all_steps(graph: Graph) -> Iterator[Operation]:
    """Its ops and those of its loops and branches, but not those in the bodies of nests."""
    for op in graph.ops:
        yield op
        for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
            yield from all_steps(region)


def can_fail(op: Operation) -> bool:
    """Whether the op may raise: a failed check, an error in Python code, an interrupt, or a full stack."""
    if op.primitive.runs_python or op.primitive is push:
        return True
    if op.primitive is branch:
        return any(can_fail(inner) for region in op.regions for inner in region.ops)
    return "body" in op.attrs and any(inner.has_effect for inner in op.attrs["body"].ops)


def parts_of(z: Value) -> list[Value]:
    """Views of the real and the imaginary parts of a complex buffer. A real buffer is its only part."""
    if not z.dtype.is_complex:
        return [z]
    strides = canonical_strides(z.shape, tuple([2 * stride for stride in z.type.layout]))
    types = (TensorType(z.dtype.part, z.shape, strides, 2 * z.type.offset + at) for at in range(2))
    return [view(base_of(z), type=type) for type in types]
