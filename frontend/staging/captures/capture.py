"""`Capture`: one value that a function can reach from outside its run-time arguments, and the path to it."""

from __future__ import annotations

import collections
import enum
import functools
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from agog.frontend.dispatch.statics import METHODS
from agog.frontend.tensor import Array
from agog.runtime.native.structs import Accessor

MAX_ITEMS = 1024  # The items of a longer container are compared, but not looked into.

MAPPINGS = dict, MappingProxyType, collections.ChainMap, collections.UserDict
SEQUENCES = list, tuple, bytearray, collections.deque, collections.UserList


class Kind(enum.Enum):
    """What makes a captured value the same as before."""

    PLAIN = enum.auto()  # its type and bits
    CONTAINER = enum.auto()  # its type and items
    METHOD = enum.auto()  # its function and object
    TENSOR = enum.auto()  # its identity, as for the two kinds below
    NUMPY = enum.auto()
    OBJECT = enum.auto()


_KINDS: dict[Kind, tuple[type, ...]] = {
    Kind.PLAIN: (type(None), int, float, complex, str, bytes, range, slice, frozenset, enum.Enum, np.generic),
    Kind.CONTAINER: (*MAPPINGS, *SEQUENCES, set),
    Kind.METHOD: METHODS,
    Kind.TENSOR: (Array,),
    Kind.NUMPY: (np.ndarray,),
}


def kind_of(x: object) -> Kind:
    cls: type = type(x)  # `isinstance` would ask a proxy for its `__class__`, and so run its code.
    return _kind_of_class(cls)


@functools.lru_cache(256)
def _kind_of_class(cls: type) -> Kind:
    return next((kind for kind, types in _KINDS.items() if issubclass(cls, types)), Kind.OBJECT)


def entries_of(container: Any) -> list[Any]:
    """The items of a container; of a mapping, the keys and then the values."""
    return [*container, *container.values()] if isinstance(container, MAPPINGS) else list(container)


@dataclass(eq=False, repr=False)
class Capture:
    """A value, and the access that leads to it from its `parent`: an `accessor` applied with a `key`.

    A root has no parent. Its key is the index of a static argument, or else None.
    """

    parent: Capture | None
    accessor: Accessor
    key: Any
    path: str
    value: Any
    kind: Kind
    depth: int = 0
    is_fresh: bool = False  # Each access returns a new object.
    is_used: bool = False  # If not, it is only on the path to other captures.
    is_named: bool = False  # The code accesses it explicitly, and not just through a parent that escapes.
    is_read: bool = False  # The code needs it for more than its own update.
    entries: list[Any] | None = None  # of a container that escapes
    element_reads: int = 0  # of a NumPy array: how many places in the code may read its elements

    @property
    def slot(self) -> tuple[int, Accessor, Any]:
        """Identifies where the value is stored. It is comparable between analyses while both are alive."""
        return id(self.parent.value if self.parent else self.value), self.accessor, self.key
