"""Reads and changes the callee and the arguments of a call that a frame is about to make."""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

from agog.runtime.python.frames import NULL, Frame
from agog.runtime.python.instructions import Instruction, instructions_of


def callee_position(frame: Frame, instruction: Instruction) -> int:
    return -instruction.operands + (frame[-instruction.operands] is NULL)


def callee_of(frame: Frame, instruction: Instruction) -> Any:
    return frame[callee_position(frame, instruction)]


def running_instruction(frame: FrameType) -> Instruction | None:
    """The one that a frame is in the middle of. Python 3.11 may make a call from the PRECALL before it."""
    instructions, offset = instructions_of(frame.f_code), frame.f_lasti
    while dis.opname[frame.f_code.co_code[offset]] == "CACHE":  # where a call of Python code leaves it
        offset -= 2
    if dis.opname[frame.f_code.co_code[offset]] == "PRECALL":
        offset = min(at for at in instructions if at > offset)
    return instructions.get(offset)


class Call:
    """A method's object is the first of the `args`, unless the callee is bound to it."""

    def __init__(self, frame: Frame, instruction: Instruction) -> None:
        self._frame, self._at = frame, callee_position(frame, instruction)
        self._is_unpacked = instruction.kind == "call_unpacked"
        self._slots = [at for at in range(self._at + 1, -instruction.number) if frame[at] is not NULL]
        self._names = frame[-1] if instruction.number else tuple(filter(None, instruction.name.split("=")))

    @property
    def function(self) -> Any:
        return self._frame[self._at]

    @function.setter
    def function(self, new: Any) -> None:
        self._frame[self._at] = new

    def _values(self) -> list[Any]:
        return [self._frame[at] for at in self._slots]

    @property
    def args(self) -> list[Any]:
        """Those that an iterator is still to give are left out."""
        values = self._values()
        if self._is_unpacked:
            return list(values[0]) if type(values[0]) in (tuple, list) else []
        return values[: len(values) - len(self._names)]

    @property
    def keywords(self) -> dict[str, Any]:
        values = self._values()
        if self._is_unpacked:
            return dict(values[1]) if values[1:] else {}
        return dict(zip(self._names, values[len(values) - len(self._names) :], strict=True))

    def map_arguments(self, function: Callable[[Any], Any]) -> None:
        """A tuple or a dict of arguments is replaced only if one of them changes."""
        for at, x in zip(self._slots, self._values(), strict=True):
            if not self._is_unpacked:
                self._frame[at] = function(x)
            elif type(x) in (tuple, list, dict):
                old = list(x.values() if type(x) is dict else x)
                if not all(map(operator.is_, old, new := tuple(map(function, old)))):
                    self._frame[at] = dict(zip(x, new, strict=True)) if type(x) is dict else new

    def map_starred(self, function: Callable[[Any], Any]) -> None:
        """Replace the `x` of `f(*x)`."""
        if self._is_unpacked:
            self._frame[self._slots[0]] = function(self._frame[self._slots[0]])
