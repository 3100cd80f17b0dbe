"""What differs between versions of CPython, and the check that agog knows the one that is running.

Generated code reads CPython's objects directly, so on a Python with other layouts it would end the process.
Importing this module raises ImportError there instead. `agog` imports it before anything else, so it must run
on every system and on older Pythons.
"""

from __future__ import annotations

import _thread
import ctypes
import sys
from collections.abc import Callable
from ctypes import POINTER, Structure, c_int64, c_ulong, c_void_p
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import inspect
    from importlib.machinery import ModuleSpec
    from types import FrameType

VERSIONS = (3, 11), (3, 12), (3, 13), (3, 14)

# An object whose reference count has a negative low half is immortal, and its count must not change.
HAS_IMMORTAL_OBJECTS = sys.version_info >= (3, 12)
# Before this, a module replaces any error that is raised while it looks for a missing attribute.
_MODULES_PASS_ERRORS_ON = sys.version_info >= (3, 13)
# A signal's handler may run, and raise, between `__enter__` and the block that `with` protects.
_WITH_CHECKS_SIGNALS = sys.version_info >= (3, 14)
_TUPLES_CACHE_THEIR_HASH = _ANNOTATIONS_ARE_LAZY = sys.version_info >= (3, 14)


class Object(Structure):
    """CPython's object header."""

    _fields_: ClassVar[Any] = (("refcount", c_int64), ("type", c_void_p))


Ref = POINTER(Object)
Refs = POINTER(Ref)


class Tuple(Object):
    _fields_ = (("size", c_int64), *[("hash", c_int64)] * _TUPLES_CACHE_THEIR_HASH, ("items", Ref * 1))


class List(Object):
    _fields_ = (("size", c_int64), ("items", Refs), ("capacity", c_int64))


class Float(Object):
    _fields_ = (("bits", c_int64),)


class Slice(Object):
    _fields_ = (("parts", Ref * 3),)


class Type(Object):
    _fields_ = (("before_flags", c_void_p * 19), ("flags", c_ulong))


# A re-entrant lock that Ctrl-C cannot leave held by a `with` statement.
RLock: Any = _thread.RLock
if _WITH_CHECKS_SIGNALS:

    class RLock(RLock):  # type: ignore[no-redef, misc]
        # Signals are handled after a call of a C function, but not after an attribute is read, nor when a
        # Python function returns.
        _acquired = property(RLock.acquire)

        def __enter__(self) -> Any:
            return self._acquired


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """`inspect.signature`, which from 3.14 on would raise for an annotation whose names are not defined."""
    import inspect

    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if _ANNOTATIONS_ARE_LAZY:
        options["annotation_format"] = __import__("annotationlib").Format.FORWARDREF
    return inspect.signature(function, **options)


def explain_missing_attributes(spec: ModuleSpec, advise: Callable[[str], str | None]) -> None:
    """Add `advise(name)` to the AttributeError for each name that this spec's module lacks.

    A `__getattr__` could do so, but CPython caches no attribute of a module that has one, which adds a
    quarter to the time of `ag.exp(x)`. Instead this uses the list in which CPython looks for a missing name,
    to see if it is a submodule that is still being imported.
    """

    class Submodules(list[str]):
        def __contains__(self, name: Any) -> bool:
            if super().__contains__(name):
                return True
            if (advice := advise(name)) and (caller := sys._getframe().f_back):
                message = f"module {spec.name!r} has no attribute {name!r}. {advice}"
                if _MODULES_PASS_ERRORS_ON:
                    raise AttributeError(message)
                _reword_next_error(caller, name, message)
            return False

    vars(spec)["_uninitialized_submodules"] = Submodules()


def _reword_next_error(caller: FrameType, name: str, message: str) -> None:
    """Trace the caller's next event, which is the AttributeError unless `hasattr` swallows that."""
    outer, local = sys.gettrace(), caller.f_trace

    def trace(frame: FrameType, event: Any, argument: Any) -> Any:
        sys.settrace(outer)
        caller.f_trace = local
        if event == "exception" and isinstance(argument[1], AttributeError) and argument[1].name == name:
            argument[1].args = (message,)
        debugger = outer if event == "call" else local
        return debugger and debugger(frame, event, argument)

    caller.f_trace = trace
    sys.settrace(trace)


def _unknown_layout() -> str | None:
    """Read one object of each kind through its struct, and name the first kind that reads wrongly."""
    item, number = object(), 1.0
    header = Object.from_address(id(item))
    references = header.refcount
    a_tuple, a_list, a_slice = (item,), [item], slice(None, None, item)

    def is_item(pointer: Any) -> bool:
        return c_void_p.from_buffer(pointer).value == id(item)

    if header.type != id(object) or header.refcount < references + 3:
        return "objects"
    read: Any = Tuple.from_address(id(a_tuple))
    if tuple.__basicsize__ != Tuple.items.offset or read.size != 1 or not is_item(read.items[0]):
        return "tuples"
    read = List.from_address(id(a_list))
    if list.__basicsize__ != ctypes.sizeof(List) or read.size != 1 or not is_item(read.items[0]):
        return "lists"
    if Float.from_address(id(number)).bits != 0x3FF << 52:
        return "floats"
    if not is_item(Slice.from_address(id(a_slice)).parts[2]):
        return "slices"
    return None if Type.from_address(id(tuple)).flags == tuple.__flags__ else "types"


def _fault() -> str | None:
    """Why agog cannot run here, if it cannot."""
    if sys.implementation.name != "cpython":
        return f"it needs CPython, and this is {sys.implementation.name}"
    if sys.version_info[:2] not in VERSIONS:
        first, last, this = ("{}.{}".format(*x) for x in (VERSIONS[0], VERSIONS[-1], sys.version_info))
        return f"it needs Python {first} to {last}, and this is {this}"
    if "t" in getattr(sys, "abiflags", getattr(sys, "winver", "")):
        return "it needs the ordinary build of Python, with the GIL, and this one is free-threaded"
    if hasattr(sys, "gettotalrefcount"):
        return "it needs the ordinary build of Python, and this is a debug build"
    if sys.maxsize < 1 << 32:
        return "it needs a 64-bit Python"
    kind = _unknown_layout()
    return kind and f"this Python lays out {kind} in a way that agog does not know"


if _reason := _fault():
    raise ImportError(f"agog cannot run here: {_reason}")
