"""Tracks which tensors are views of which, so that `writes.py` can refuse a write that would be lost.

A slice, a reshape or a transpose has a weak reference to its *base*, the tensor that it was made from. The
dispatcher sets that, for the ops that `views_if` declares. A base goes *stale* when a view of it is assigned
into: NumPy would have changed the base too, so any later use of it is an error.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from agog.frontend.errors import TraceError
from agog.ir.dtypes import boolean
from agog.ir.graph import Location
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.storage import Spec, Storage, spec_of

CURE = (
    "Assign into the original, as in x[0, 1] = 5 (x[i, j], not x[i][j]), or into a tensor of its own, as in "
    "row = x[0].copy()"
)

PLACEHOLDER = Spec(boolean, (), (), None)  # Only the placeholders of `NumpyArguments` have this spec.


def bases_of(x: Storage) -> list[Any]:
    """The base of `x`, the base of that, and so on, without those that have died."""
    bases = []
    while (x := loader.base_of(x)) is not None and x._spec is not PLACEHOLDER:
        bases.append(x)
    return bases


class Stale(NamedTuple):
    """What a stale tensor holds in place of memory: the line that assigned into its view."""

    written_at: Location
    is_by_alias: bool = False  # The write was to what may be the same tensor, after a run-time branch.

    def error(self) -> TypeError:
        if self.is_by_alias:
            return TraceError(
                f"this tensor is used (at {user_location()}) after {self.written_at} assigned into one that, "
                "after a run-time branch or loop, may be the same. Copy one of them, as in y = x.copy()"
            )
        return TypeError(
            f"this tensor is used (at {user_location()}) after {self.written_at} assigned into a slice, a "
            f"reshape or a transpose of it. Tensors are values, so that write did not reach it. {CURE}"
        )


def make_stale(x: Storage, written_at: Location, is_by_alias: bool = False) -> None:
    """Make any use of `x` an error. It keeps its id and shape, but has no device and so matches no plan."""
    loader.become(x, loader.borrow(spec_of(x._spec.type, None), Stale(written_at, is_by_alias), 0))


def refuse_if_stale(x: Storage) -> None:
    if isinstance(stale := loader.owner_of(x), Stale):
        raise stale.error()


class NumpyArguments:
    """Marks the tensors that stand for the NumPy arguments of a call, for as long as this object lives.

    Plain Python would write to those arrays, so a write to such a tensor is refused. Each becomes a view of
    one placeholder, so that its own views are marked too, and so that its in-place operators are checked.
    """

    _placeholder: Storage | None = None

    def mark(self, stand_in: Any, passed: object) -> Any:
        """Mark `stand_in` if what was `passed` is a NumPy array or stands for one, and return it."""
        if stand_in is not passed and is_numpy_argument(passed):
            self.protect(stand_in)
        return stand_in

    def protect(self, x: Storage) -> None:
        if self._placeholder is None:
            self._placeholder = loader.borrow(PLACEHOLDER, None, 0)
        loader.link(x, self._placeholder)


def is_numpy_argument(x: object) -> bool:
    return stands_for_numpy(x) if isinstance(x, Storage) else isinstance(x, np.ndarray)


def stands_for_numpy(x: Storage) -> bool:
    """Whether `x` stands for a NumPy argument, or for a view of one. An element such as `a[0]` is no view."""
    base = loader.base_of(x)
    while base is not None and base._spec is not PLACEHOLDER:
        base = loader.base_of(base) if x._spec.shape else None
    return base is not None
