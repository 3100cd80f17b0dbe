"""Notices which sizes differ between calls that are otherwise alike, and makes symbols of those."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from agog.frontend.dispatch.stand_ins import Form
from agog.ir.sizes.symbols import LEAST, Symbols
from agog.ir.types import TensorType, dense_strides


def without_sizes(key: Any) -> Any:
    """A call's key, with only the dtype and the rank of each tensor."""
    if type(key) is TensorType:
        return key.dtype, len(key.shape)
    if type(key) is not tuple:
        return key
    return tuple([_dense(x, then) or without_sizes(x) for x, then in itertools.zip_longest(key, key[1:])])


def _dense(form: Any, type_: Any) -> Form | None:
    """The form of a row-major NumPy array, without the strides that follow from its sizes."""
    is_array = type(form) is Form and type(type_) is TensorType
    return form._replace(strides=None) if is_array and form.strides == dense_strides(type_.shape) else None


class Changes:
    """The history of some calls that differ only in their sizes. Each is given as a flat list of those.

    Attributes:
        positions: The positions in that list at which the calls have differed.
        count: How many calls have been noted.
        failures: How often a trace with symbols was of no use.
    """

    def __init__(self) -> None:
        self.positions, self.count, self.failures = set[int](), 0, 0
        self._first: Sequence[int] = ()

    def note(self, sizes: Sequence[int]) -> None:
        self._first, self.count = self._first or sizes, self.count + 1
        self.positions.update(
            at for at, (old, new) in enumerate(zip(self._first, sizes, strict=False)) if old != new
        )


def with_symbols(
    symbols: Symbols, sizes: Sequence[int], positions: Collection[int], are_apart: bool = False
) -> list[Any]:
    """The sizes, with symbols at these positions. Equal ones share a symbol, unless they `are_apart`."""
    made: dict[int, Any] = {}
    result = list(sizes)
    for at in sorted(at for at in positions if sizes[at] >= LEAST):
        if are_apart or sizes[at] not in made:
            made[sizes[at]] = symbols.new(sizes[at])
        result[at] = made[sizes[at]]
    return result
