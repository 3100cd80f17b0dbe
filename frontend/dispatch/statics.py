"""Cache keys for static values, in Python and in the fast path.

`static_key` decides when two static values are the same. The native code knows only Python's basic types and
tensors. For any other type, `teach_fast_path` registers an expander: a function that replaces an object by
values that the native code does know.
"""

from __future__ import annotations

import array
import ctypes
import itertools
import struct
from types import MethodType
from typing import Any, Generic, TypeVar

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import copy_of, stand_in_for
from agog.frontend.dispatch.lending import LENT_CLASSES, leaf_for
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.stand_ins import SCALAR, StandIn, form_of
from agog.frontend.tensor import Array
from agog.runtime.bounded import Bounded
from agog.runtime.callee import expanders
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native import loader
from agog.runtime.native.structs import Role

MAX_TYPES = 1024

_FLOATS = np.float32, np.float64
_STEPPED = slice, range  # Their parts are the key, since `range(0, 3, 2) == range(0, 4, 2)`.

F = TypeVar("F")


class BoundMethod(Generic[F]):
    """The base of agog's own counterparts to Python's bound methods."""

    def __init__(self, function: F, instance: object) -> None:
        self.__func__, self.__self__ = function, instance


# Each lookup of a method makes a new object, so a method is identified by its `__func__` and its `__self__`.
METHODS = MethodType, BoundMethod


def goes_by_identity(x: object) -> bool:
    """Whether `static_key` uses the id of `x`, and not its value."""
    return type(x).__hash__ in (None, object.__hash__) and not issubclass(type(x), slice | set | bytearray)


def static_key(x: Any) -> Any:
    """A key that is equal for values of one type and the same bits: 1 and 1.0 differ, and NaN matches NaN."""
    if isinstance(x, np.generic | bytearray):
        return type(x), bytes(x.tobytes() if isinstance(x, np.generic) else x)
    if isinstance(x, float | complex):
        return type(x), struct.pack("2d", x.real, x.imag)
    if isinstance(x, _STEPPED):
        return type(x), static_key((x.start, x.stop, x.step))
    if isinstance(x, tuple | list):
        return type(x), tuple([static_key(item) for item in x])
    if isinstance(x, set | frozenset):
        return type(x), frozenset(map(static_key, x))
    if isinstance(x, METHODS):
        return _expand_method(x)
    return type(x), id(x) if goes_by_identity(x) else x


def from_numpy_as(x: Any, role: int) -> Any:
    """NumPy data as Python numbers if it is static or a scalar index, and otherwise as a tensor."""
    if (stand_in := stand_in_for(x)) is not None:
        return stand_in.tensor()
    if role == Role.STATIC or (role == Role.INDEX and isinstance(x, np.integer)):
        if context.trace is not None and isinstance(x, np.ndarray):
            context.trace.outermost.concretized.append((x, None))
        return x.tolist()
    return leaf_for(x)


def _expand_numpy(x: Any, role: int) -> Any:
    """The expander for NumPy data that cannot be passed in place: a scalar, a subclass or a stand-in, say.

    An op gets a tensor, or Python numbers if the parameter is static. A staged function treats NumPy's data
    differently from a tensor, so its key also gets a tag, the `Form` and the name of the class.
    """
    is_float = type(x) in _FLOATS and role != Role.STATIC and context.trace is None  # a common case
    found, form = (copy_of(x), SCALAR) if is_float else (from_numpy_as(x, role), form_of(x))
    return (_NUMPY, *form, type(x).__name__, found) if role == Role.TREE else found


loader.set_object(loader.state, "expand_numpy", loader.immortal(_expand_numpy))


def is_foreign_array(cls: type) -> bool:
    """Whether this is a class of arrays other than agog's and NumPy's, such as PyTorch's or `array.array`."""
    is_array = hasattr(cls, "__dlpack__") or issubclass(cls, array.array | memoryview | ctypes.Array)
    return is_array and not issubclass(cls, Array | np.ndarray | StandIn)


def from_foreign(x: Any, role: int) -> Any:
    """Another library's array as a tensor. An expander that raises sends the call to the slow path."""
    if role != Role.TREE:
        raise TypeError
    with context.scope({"is_muted": True}):
        return library.asarray(x, device=ANYWHERE)


_NODE, _METHOD, _NUMPY = object(), object(), object()
_node_numbers: Bounded[Any, int] = Bounded(4096)
_next_number = itertools.count()


def _expand_method(x: Any, role: int = Role.TREE) -> tuple[Any, ...]:
    if role != Role.TREE:
        raise TypeError
    return _METHOD, id(x.__func__), id(x.__self__)


def _expand_node(x: Any, role: int) -> tuple[Any, ...]:
    """A tree node as a tuple.

    Its static data may be a new object each time, so it is interned as a number.
    """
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
    """Register how the fast path keys objects of this type.

    Mutable containers that are not tree nodes are left out, since their address would not show a change.
    Calls that pass one always take the slow path.
    """
    if cls in expanders or issubclass(cls, set | bytearray):
        return
    if len(expanders) >= MAX_TYPES:
        expanders.clear()
    if cls in LENT_CLASSES:
        expanders[cls] = loader.expand_array
    elif issubclass(cls, np.ndarray | np.generic | StandIn):
        expanders[cls] = _expand_numpy
    elif is_foreign_array(cls):
        expanders[cls] = from_foreign
    elif issubclass(cls, METHODS):
        expanders[cls] = _expand_method
    elif tree.node_type(cls) is not None:
        expanders[cls] = _expand_node
    elif not issubclass(cls, list | dict | tuple):
        expanders[cls] = None
    expanders[object] = None  # `_NODE` and the like are keyed by their addresses.
