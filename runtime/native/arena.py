"""Builds the structs of `structs.py` from Python, by field name.

Every field of those structs is 64 bits, so a struct is a run of words in an `array`. That is several times
quicker to fill than a `ctypes.Structure`, each of whose pointers would need a cast.
"""

from __future__ import annotations

import array
import ctypes
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any


@functools.cache
def _in_order(struct: Any) -> tuple[int, Callable[[dict[str, int]], tuple[int, ...]]]:
    names = [name for name, _ in struct._fields_]
    assert ctypes.sizeof(struct) == 8 * len(names), f"a field of {struct.__name__} is not one word"
    return len(names), operator.itemgetter(*names)


def words_of(struct: type[ctypes.Structure], /, **fields: int) -> tuple[int, ...]:
    """The words of one struct. Every field must be given, and a pointer is given as its address.

    For example, `words_of(Commit, slot=3, moment=2, input=0)` is `(2, 0, 3)`.
    """
    count, pick = _in_order(struct)
    if len(fields) != count:
        raise TypeError(f"{struct.__name__} has {count} fields, which are not {', '.join(fields)}")
    return pick(fields)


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
