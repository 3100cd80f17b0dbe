"""Tells from its bytecode which operator a frame is running."""

from __future__ import annotations

import opcode
from types import FrameType

_PERCENT = 6, 19  # NB_REMAINDER and NB_INPLACE_REMAINDER
_FIRST_IN_PLACE, _SUBSCRIPT = 13, 26


def is_running_percent(frame: FrameType) -> bool:
    """Whether the frame is running `%` or `%=`, as in `"%.3f" % loss`."""
    code, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode.opname[code] == "BINARY_OP" and argument in _PERCENT


def running_operator(frame: FrameType) -> str | None:
    """Returns "in place" for an operator such as `+=`, "binary" for any other binary one, or else None."""
    code, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    if opcode.opname[code] == "BINARY_OP" and argument != _SUBSCRIPT:
        return "in place" if argument >= _FIRST_IN_PLACE else "binary"
    return "binary" if opcode.opname[code] == "COMPARE_OP" else None
