"""Static values: when two are the same, and how the fast path learns to key each type."""

from __future__ import annotations

import itertools
import struct
from types import MethodType
from typing import Any, Generic, TypeVar

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import from_numpy
from agog.runtime.bounded import Bounded
from agog.runtime.callee import expanders
from agog.runtime.native.structs import Role

MAX_TYPES = 1024


F = TypeVar("F")


class BoundMethod(Generic[F]):
    """The base of agog's own counterparts to Python's bound methods."""

    __func__: F
    __self__: object


# Each lookup of a method makes a new object, so a method is identified by its `__func__` and its `__self__`.
METHODS = MethodType, BoundMethod


def goes_by_identity(x: object) -> bool:
    return type(x).__hash__ in (None, object.__hash__) and not issubclass(type(x), slice | set | bytearray)


def static_key(x: Any) -> Any:
    """Equal for values of one type and the same bits: 1, 1.0 and True differ, and NaN matches NaN."""
    if isinstance(x, np.generic | bytearray):
        return type(x), bytes(x.tobytes() if isinstance(x, np.generic) else x)
    if isinstance(x, float | complex):
        return type(x), struct.pack("2d", x.real, x.imag)
    if isinstance(x, slice):
        return slice, static_key((x.start, x.stop, x.step))
    if isinstance(x, tuple | list):
        return type(x), tuple([static_key(item) for item in x])
    if isinstance(x, set | frozenset):
        return type(x), frozenset(map(static_key, x))
    if isinstance(x, METHODS):
        return _expand_method(x)
    return type(x), id(x) if goes_by_identity(x) else x


def from_numpy_as(x: Any, role: int) -> Any:
    """What a NumPy array or scalar is in a role: a tensor, or Python numbers."""
    if role == Role.STATIC or (role == Role.INDEX and isinstance(x, np.integer)):
        return x.tolist()
    return from_numpy(x)


_NODE, _METHOD = object(), object()
_node_numbers: Bounded[Any, int] = Bounded(4096)
_next_number = itertools.count()


def _expand_method(x: Any, role: int = Role.TREE) -> tuple[Any, ...]:
    if role != Role.TREE:
        raise TypeError
    return _METHOD, id(x.__func__), id(x.__self__)


def _expand_node(x: Any, role: int) -> tuple[Any, ...]:
    """A node of a tree as a tuple. Its data may be made afresh each time, so a number stands for it."""
    kind = tree.node_type(type(x))
    if kind is None or role != Role.TREE:
        raise TypeError
    children, data = kind.split(x)
    key = type(x), static_key(data), _Held(data)
    if key not in _node_numbers:
        _node_numbers[key] = next(_next_number)
    return _NODE, _node_numbers[key], *children


class _Held:
    """Keeps an object alive inside a key, so that its id cannot be reused. It takes no part in equality."""

    def __init__(self, x: object) -> None:
        self.x = x

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return True


def teach_fast_path(cls: type) -> None:
    """Tell the fast path how to key objects of this type, unless they can change unseen."""
    if cls in expanders or issubclass(cls, set | bytearray):
        return
    if len(expanders) >= MAX_TYPES:
        expanders.clear()
    if issubclass(cls, np.ndarray | np.generic):
        expanders[cls] = from_numpy_as
    elif issubclass(cls, METHODS):
        expanders[cls] = _expand_method
    elif tree.node_type(cls) is not None:
        expanders[cls] = _expand_node
    elif not issubclass(cls, list | dict | tuple):
        expanders[cls] = None
    expanders[object] = None  # for the markers above
