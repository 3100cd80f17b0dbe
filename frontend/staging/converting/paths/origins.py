"""Keeps track, at run time, of which of the caller's objects a variable holds after a branch or a loop.

An *origin* is a NumPy array from outside the trace, or a Variable. A joined tensor that may be one has a
*tag*: a run-time int, which is the origin's number or else 0. By it, a function returns the very array that
it was passed, and a loop that swaps two arrays leaves the right elements in each.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.tensor import Array
from agog.runtime.context import context


def _stand_in(x: Any) -> Any:
    return x if is_stand_in(x) else library.ndarrays().shadows.shadow_of(x)


def identity(x: Any) -> Array | None:
    """What a write to `x` changes: the tensor, the Variable, or the tensor of an array's cell."""
    if isinstance(x, np.ndarray):
        tensor: Array = _stand_in(x).cell.tensor
        return tensor
    is_number = context.trace.numbers is not None and context.trace.numbers.exact(x) is not None
    return x if isinstance(x, Array) and not is_number else None


def whole(x: Any) -> Array | None:
    """The same, but None for a view."""
    return None if isinstance(x, np.ndarray) and _stand_in(x).steps else identity(x)


class Origin(NamedTuple):
    number: int
    value: Any  # the Variable, or the array's stand-in


class Choice(NamedTuple):
    """A tensor that is one of these `origins` if its `tag` has that one's number."""

    tensor: Array
    tag: Array
    origins: Sequence[Origin]


class Origins:
    """The origins and the tags of one run of a body. Each table's key is the id of an `identity`."""

    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}
        self._tags: dict[int, tuple[Array, Array]] = {}
        self._joins: dict[int, tuple[Array, Sequence[Array | None]]] = {}

    def get(self, x: Array) -> Origin | None:
        return self._origins.get(id(x))

    def tag_of(self, x: Any) -> Array | int:
        """The tag of any value. It is an int unless the value is a joined one."""
        if (tensor := whole(x)) is None:
            return 0
        if id(tensor) in self._tags:
            return self._tags[id(tensor)][1]
        if not tensor._marks:
            owner: Any = _stand_in(x).cell.owner if isinstance(x, np.ndarray) else None
            if getattr(owner, "source", None) is None or owner.is_part:
                return 0
            x = owner.stand_in
        return self._origins.setdefault(id(tensor), Origin(len(self._origins) + 1, x)).number

    def may_be_one(self, x: Any) -> bool:
        return type(tag := self.tag_of(x)) is not int or tag != 0

    def are_same(self, a: Any, b: Any) -> Any:
        """`a is b`, if one is an origin and the other may be. Otherwise None."""
        if not self._tags or not all(isinstance(x, np.ndarray | Array) for x in (a, b)):
            return None
        tags = sorted(map(self.tag_of, (a, b)), key=lambda x: type(x) is int)
        return tags[0] == tags[1] if type(tags[0]) is not int and type(tags[1]) is int and tags[1] else None

    def candidates(self, x: Array, others: Iterable[Array]) -> list[Any]:
        """What a joined tensor may be, given its aliases. Those of a loop's variable are not yet known."""
        if id(x) not in self._tags:
            return []
        return [each.value for each in (self._origins.values() if self.is_carried(x) else self.among(others))]

    def set_tag(self, x: Array, tag: Array) -> None:
        self._tags[id(x)] = x, tag

    def choices(self, others_of: Any) -> dict[int, Choice]:
        """Those of the joined tensors that may be an origin. `others_of` lists what one may be."""
        found = (Choice(x, tag, self.among(others_of(x))) for x, tag in self._tags.values())
        return {id(each.tensor): each for each in found if each.origins}

    def among(self, tensors: Iterable[Array]) -> list[Origin]:
        return [origin for x in tensors if (origin := self.get(x)) is not None]

    # What a joined tensor was on each path

    def note_join(self, x: Array, paths: Sequence[Array | None]) -> None:
        """`x` is exactly one of these. None stands for anything else, and no paths for a loop's variable."""
        self._joins[id(x)] = x, paths

    def is_carried(self, x: Array) -> bool:
        """Whether it is what a step of a loop finds in a variable."""
        return id(x) in self._joins and not self._joins[id(x)][1]

    def resolved(self, x: Array | None) -> set[int] | None:
        """The ids of the tensors, none of them joined, of which `x` is surely one. None if unknown."""
        found, waiting = set[int](), [x]
        while waiting:
            if (x := waiting.pop()) is None:
                return None
            if id(x) not in found:
                found.add(id(x))
                waiting += self._joins.get(id(x), (x, ()))[1]
        return {at for at in found if not self._joins.get(at, (None, ()))[1]}
