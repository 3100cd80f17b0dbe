"""The steps that lead from a cell to one of its views. Each can be read through, and most written through.

A step reads a tensor and an array of NumPy's alike, so the same chain also makes a call's results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from agog.frontend.dispatch.op import op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.linalg.matrices import diagonal
from agog.frontend.ops.promotion import as_value
from agog.frontend.ops.selection.indexing import updated_in_place
from agog.frontend.ops.shapes.manipulation import broadcast_to, permute_dims
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.types import Shape


def _is_tensor(x: Any) -> bool:
    return issubclass(type(x), Array | Padded)


class Index(NamedTuple):
    key: tuple[Any, ...]

    def read(self, x: Any) -> Any:
        return x[self.key]

    def write(self, x: Any, new: Any) -> Any:
        return updated_in_place(x, self.key, new)


class Transposed(NamedTuple):
    axes: Shape

    def read(self, x: Any) -> Any:
        return permute_dims(x, self.axes) if _is_tensor(x) else x.transpose(self.axes)

    def write(self, x: Any, new: Any) -> Any:
        return permute_dims(new, tuple(map(self.axes.index, range(len(self.axes)))))


class Reshaped(NamedTuple):
    shape: tuple[Any, ...]

    def read(self, x: Any) -> Any:
        return x.reshape(self.shape)

    def write(self, x: Any, new: Any) -> Any:
        return new.reshape(x.shape)


@op
def from_parts(real: ArrayLike, imag: ArrayLike) -> Tensor:
    return traced(ops.from_parts(as_value(real), as_value(imag)))


class Part(NamedTuple):
    """The real or the imaginary part of complex numbers."""

    name: str

    def read(self, x: Any) -> Any:
        return getattr(x, self.name)

    def write(self, x: Any, new: Any) -> Any:
        return from_parts(new, x.imag) if self.name == "real" else from_parts(x.real, new)


class Broadcast(NamedTuple):
    shape: tuple[Any, ...]

    def read(self, x: Any) -> Any:
        return (broadcast_to if _is_tensor(x) else np.broadcast_to)(x, self.shape)


class Diagonal(NamedTuple):
    """Of the last two axes."""

    offset: int

    def read(self, x: Any) -> Any:
        return diagonal(x, offset=self.offset) if _is_tensor(x) else x.diagonal(self.offset, -2, -1)


Step: TypeAlias = Index | Transposed | Reshaped | Part | Broadcast | Diagonal


def read_through(x: Any, steps: Sequence[Step]) -> Any:
    for step in steps:
        x = step.read(x)
    return x


def write_through(x: Any, steps: Sequence[Any], new: Any) -> Any:
    """`x`, with a new value in the view that the steps lead to."""
    return steps[0].write(x, write_through(steps[0].read(x), steps[1:], new) if steps[1:] else new)


def is_basic(key: tuple[Any, ...]) -> bool:
    """Whether it has only ints, slices, None and `...`, and so gives a view."""
    return all(x is None or x is ... or type(x) is slice or _is_int(x) for x in key)


def _is_int(x: Any) -> bool:
    if _is_tensor(x):
        return not x.ndim and x.dtype.is_integer
    return not isinstance(x, bool | np.bool_ | np.ndarray) and hasattr(x.__class__, "__index__")


def _is_whole(x: Any) -> bool:
    return type(x) is slice and x.start is x.stop is x.step is None


def _spelt_out(key: tuple[Any, ...], rank: int) -> list[Any]:
    """An index with `...` expanded, and with a whole slice for each axis that it leaves out."""
    at = next((at for at, x in enumerate(key) if x is ...), len(key))
    used = sum(x is not None and x is not ... for x in key)
    return [*key[:at], *[slice(None)] * (rank - used), *key[at + 1 :]]


def strides_after(key: tuple[Any, ...], strides: Shape) -> Shape:
    """The strides of the view that a basic index gives."""
    remaining = iter(strides)
    pairs = ((x, 0 if x is None else next(remaining)) for x in _spelt_out(key, len(strides)))
    return tuple([stride * int((x and x.step) or 1) for x, stride in pairs if x is None or type(x) is slice])


def followed_by(steps: tuple[Step, ...], key: tuple[Any, ...], rank: int) -> tuple[Step, ...]:
    """Append an index to the steps that lead to a view of this rank.

    `a[i][j]` and `a.T[j, i]` are merged into `a[i, j]`, so that a write costs only what it changes.
    """
    last = steps[-1] if steps else None
    if type(last) is Index and len(key) == 1 and (key[0] is ... or (rank and _is_whole(key[0]))):
        return steps
    if not is_basic(key) or any(x is None or x is ... for x in key) or len(key) > rank:
        return *steps, Index(key)
    parts = _spelt_out(key, rank)
    if type(last) is Index and all(_is_whole(x) or _is_int(x) for x in last.key):
        remaining = iter(parts)
        merged = [next(remaining) if type(x) is slice else x for x in last.key]
        return *steps[:-1], Index((*merged, *remaining))
    if type(last) is Transposed and sum(type(x) is slice for x in parts) < 2:
        return followed_by(steps[:-1], tuple([parts[last.axes.index(at)] for at in range(rank)]), rank)
    return *steps, Index(key)


def is_same_place(a: Any, b: Any) -> bool:
    """Whether two chains, or two parts of them, surely select the same elements."""
    if type(a) is not type(b):
        return False
    if type(a) is slice:
        return is_same_place((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    if issubclass(type(a), tuple):
        return len(a) == len(b) and all(map(is_same_place, a, b))
    return a is b or (type(a) in (int, str) and a == b)
