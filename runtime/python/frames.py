"""Reads and replaces the operands of an instruction, while a tracing hook has its frame stopped.

Python shows a hook the frame's locals and not its value stack, so this reads CPython's frame struct. The
interpreter keeps its stack pointer in a register, so the height of the stack is worked out from the bytecode.
"""

from __future__ import annotations

import ctypes
import sys
from _ctypes import Py_DECREF, Py_INCREF, PyObj_FromPtr
from collections.abc import Sequence
from types import FrameType
from typing import Any

# From 3.14 on, a slot of the stack is a tagged pointer. Its low bit says that it owns no reference. With the
# next bit too, it is a small int that the interpreter keeps for itself.
_IS_TAGGED = sys.version_info >= (3, 14)

# Byte offsets: of the `_PyInterpreterFrame` in a frame object, and of two of its fields.
_DATA = 24
_FUNCTION = 0 if sys.version_info < (3, 12) else 16
_SLOTS = 80 if _IS_TAGGED else 72  # the locals, then the cells, then the stack

_word = ctypes.c_size_t.from_address

NULL: Any = object()  # what an empty slot reads as


def _object_at(address: int) -> Any:
    word = _word(address).value
    return NULL if word < 2 or word & 2 else PyObj_FromPtr(word & ~1)


class Frame:
    """A frame that is stopped with `height` slots in use. `frame[-1]` is the top of its value stack."""

    def __init__(self, frame: FrameType, height: int = 0) -> None:
        self.python, self._data = frame, _word(id(frame) + _DATA).value
        self._end = self._data + _SLOTS + 8 * height

    @property
    def function(self) -> Any:
        return _object_at(self._data + _FUNCTION)

    def variable(self, number: int) -> Any:
        """The value of a local, or the cell of a closure variable, by its number in the bytecode."""
        return _object_at(self._data + _SLOTS + 8 * number)

    def top(self, count: int) -> list[Any]:
        """The last `count` values on the stack, in the order in which they were pushed."""
        return list(map(_object_at, range(self._end - 8 * count, self._end, 8)))

    def ends_with(self, objects: Sequence[object]) -> bool:
        """Whether `top` would give these. It follows no pointer, so the frame may be running."""
        slots = enumerate(objects, -len(objects))
        return all(_word(self._end + 8 * at).value & ~1 == id(x) for at, x in slots)

    def __getitem__(self, position: int) -> Any:
        return _object_at(self._end + 8 * position)

    def __setitem__(self, position: int, new: Any) -> None:
        _replace(self._end + 8 * position, new)

    def set_variable(self, number: int, new: Any) -> None:
        """Only a variable that the compiler takes for possibly unbound may be set to NULL."""
        _replace(self._data + _SLOTS + 8 * number, new)


def _replace(address: int, new: Any) -> None:
    old, slot = _object_at(address), _word(address)
    if new is old:
        return
    was_owned = old is not NULL and not slot.value & 1
    if new is NULL:
        slot.value = int(_IS_TAGGED)
    else:
        Py_INCREF(new)
        slot.value = id(new) | (_IS_TAGGED and sys.getrefcount(new) >= 1 << 31)  # if it is immortal
    if was_owned:
        Py_DECREF(old)


def _check_layout(marker: object) -> None:
    data = Frame(sys._getframe())._data
    if [_word(data + at).value & ~1 for at in (_FUNCTION, _SLOTS)] != [id(_check_layout), id(marker)]:
        raise ImportError(
            "agog cannot run here: this Python lays out frames in a way that agog does not know"
        )


_check_layout(object())
