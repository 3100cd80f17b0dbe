"""The `buffer` dialect: memory, views of it, and launches that write to it, in the order in which they run.

Every type has strides, and an offset from the address of the input, `alloc` or `window` that it views.
"""

from __future__ import annotations

from agog.ir.graph import Operation, Value
from agog.ir.primitive import Kind, Primitive

# Memory of its own, or with `at` that many bytes into the workspace. An operand is an input whose memory
# it takes over, if nothing else holds that memory when the plan runs.
alloc = Primitive("buffer.alloc", Kind.OTHER, lambda *donor, type, at=None: type)

view = Primitive("buffer.view", Kind.OTHER, lambda base, *, type: type)

# (base, start): base, moved along an axis of this stride and extent to where the span starts.
window = Primitive("buffer.window", Kind.OTHER, lambda base, start, *, span, stride, extent: base)


def _step(name: str, kind: Kind = Kind.OTHER) -> Primitive:
    return Primitive(f"buffer.{name}", kind, lambda *operands, **attrs: [], has_effect=True)


# (source, destination), both dense. Does nothing if they are the same memory.
copy = _step("copy")

# (variable, buffer): the variable that was passed as this input holds the buffer from now on. If it
# `is_early`, that is only once the next op has ended, which keeps the buffer whole even if it fails.
commit = _step("commit")

# Runs its body for as long as its first operand holds true. The inputs of a region are the very memory of
# the operands, and it has no outputs: it stores in the operands whose numbers are the `targets`.
loop = _step("loop", Kind.CONTROL)

# Runs one of its two regions, as its first operand says.
branch = _step("branch", Kind.CONTROL)

# (source, target), in a region: a copy that ends the use of what the target held. If it `is_variable`, the
# target must hold the old value or the new one, whole, wherever something could fail.
store = _step("store")

# Gives its operands to a Python function, which may keep them.
host_call = _step("host_call")

# (*operands, *results) of a nest. With `accumulate` it is a scatter.
launch = _step("launch")

# (a, b, product), then the other operands and the results of the epilogue if it has one.
matmul = _step("matmul")

# (*operands, result, *spares) of the procedure that it is `of`, with that op's attributes.
procedure = _step("procedure")


def base_of(value: Value) -> Value:
    """The input, `alloc` or `window` from whose address the offset of `value` counts."""
    op = value.made_by(view)
    return value if op is None else op.operands[0]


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


def can_fail(op: Operation) -> bool:
    if op.primitive in (host_call, loop):  # A loop can be interrupted.
        return True
    if op.primitive is branch:
        return any(can_fail(inner) for region in op.regions for inner in region.ops)
    return "body" in op.attrs and any(inner.has_effect for inner in op.attrs["body"].ops)
