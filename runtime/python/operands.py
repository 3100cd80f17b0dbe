"""Proves that some objects are the operands of the operator that a frame is running."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from types import CodeType, FrameType

from agog.runtime.bounded import Bounded
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import stack_heights

_OPERAND_COUNTS = {"BINARY_OP": 2, "UNARY_NEGATIVE": 1, "UNARY_INVERT": 1}

# By the id() of a code object, since its hash is slow. The code is kept too, so that its id is not reused.
_known: Bounded[int, tuple[dict[int, tuple[int, int]], CodeType]] = Bounded(256)


def _operators(code: CodeType) -> dict[int, tuple[int, int]]:
    """For the offset of each operator, how many operands it has, and the height of the stack with those."""
    bytecode = dis.Bytecode(code)
    heights = stack_heights(bytecode, instructions := list(bytecode))
    return {
        x.offset: (_OPERAND_COUNTS[x.opname], heights[x.offset])
        for x in instructions
        if x.opname in _OPERAND_COUNTS and x.offset in heights
    }


def are_operands(frame: FrameType, objects: Sequence[object]) -> bool:
    """Whether the frame is running an operator, and has these very objects on top of its stack."""
    if (known := _known.get(id(code := frame.f_code))) is None:
        known = _known[id(code)] = _operators(code), code
    count, height = known[0].get(frame.f_lasti, (0, 0))
    return count == len(objects) and Frame(frame, height).ends_with(objects)
