"""Builds the structs of `structs.py` from Python, by field name.

Every field of those structs is 64 bits, so a struct is a run of words in an `array`. That is several times
quicker to fill than a `ctypes.Structure`, each of whose pointers would need a cast.
"""

from __future__ import annotations

import array
import ctypes
from collections.abc import Callable, Sequence


def packer(struct: type[ctypes.Structure]) -> Callable[..., tuple[int, ...]]:
    """A function from every field of a struct, by keyword, to its words. A pointer is given as its address.

    For example, `packer(Commit)(slot=3, moment=2, input=0)` is `(2, 0, 3)`. The function is compiled from
    text, as `namedtuple` does, so that CPython checks and orders the names and no dict is made for a call.
    """
    names = [field[0] for field in struct._fields_]
    assert ctypes.sizeof(struct) == 8 * len(names), f"a field of {struct.__name__} is not one word"
    pack: Callable[..., tuple[int, ...]] = eval("lambda *, {0}: ({0},)".format(", ".join(names)))
    return pack


class Arena:
    """Owns arrays of words that native code points into. They live as long as it does."""

    def __init__(self) -> None:
        self._arrays: list[array.array[int]] = []

    def add(self, words: Sequence[int]) -> int:
        """Store a copy of the words, and return its address, or 0 if there are none."""
        if not words:
            return 0
        self._arrays.append(stored := array.array("q", words))
        return stored.buffer_info()[0]
