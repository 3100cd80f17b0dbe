"""The `stack` dialect: a stack of bytes that grows as a plan runs. It holds the undo log of a gradient.

Each run of a plan has one stack, which starts empty. All these ops are effects, so they keep their order.
Nothing checks that a pop matches a push, so only the compiler writes them: `ag.from_ir` refuses them.
"""

from __future__ import annotations

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.ops import INDEX
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import TensorType


def _seek_type(height: TensorType) -> list[TensorType]:
    require(height == INDEX, "needs one int64")
    return []


# Puts the elements of its operand on the stack. It raises MemoryError if the stack cannot grow.
push = Primitive("stack.push", Kind.OTHER, lambda x: [], has_effect=True)

# Takes a tensor of this type off the stack.
pop = Primitive(
    "stack.pop", Kind.OTHER, lambda *, type: type, has_effect=True, attributes={"type": attr.RESULT_TYPE}
)

# The number of bytes on the stack.
height = Primitive("stack.height", Kind.OTHER, lambda: INDEX, has_effect=True)

# Goes back to an earlier height. That drops what was pushed since, or restores what was only popped since.
seek = Primitive("stack.seek", Kind.OTHER, _seek_type, has_effect=True)
