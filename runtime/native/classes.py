"""Makes Python classes whose objects are C structs, and whose type slots are functions of the native core."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from agog.runtime.native.loader import address, immortal
from agog.runtime.python.version import Type

T = TypeVar("T", bound=type)

# CPython's numbers for slots,
SET_ITEM, CALL, CLEAR, DEALLOC, COMPARE, TRAVERSE, _MEMBERS = 3, 50, 51, 52, 67, 71, 72
LENGTHS = 4, 45  # of a mapping, and of a sequence
OBJECT, SLOT, WORD, SIZE = 6, 16, 17, 19  # and for the types of members
_SUBCLASSABLE, _HAS_VECTORCALL, _IS_COLLECTED, _BINDS_LIKE_A_FUNCTION = 1 << 10, 1 << 11, 1 << 14, 1 << 17


class _Slot(ctypes.Structure):
    _fields_ = (("number", ctypes.c_int), ("function", ctypes.c_void_p))


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("is_read_only", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


_make_type = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)(
    ("PyType_FromSpecWithBases", ctypes.pythonapi)
)


def native_class(
    struct: type[ctypes.Structure],
    slots: Mapping[int, str | int],
    members: Sequence[tuple[str, int, str, bool]] = (),
    *,
    is_final: bool = False,
) -> Callable[[T], T]:
    """A decorator that remakes a class with `PyType_FromSpecWithBases`, with `struct` as its objects' layout.

    They have no `__dict__`. The class's methods carry over, but cannot use `super()`. `slots` maps a slot's
    number to the name of a function of the core, or to an address. Each of the `members` exposes a field as
    an attribute: it is the attribute's name, its type, the field, and whether it is read-only.
    """

    def remake(cls: T) -> T:
        rows = [
            (name.encode(), kind, getattr(struct, field).offset, fixed)
            for name, kind, field, fixed in members
        ]
        table = immortal((_Member * (len(rows) + 1))(*(_Member(*row) for row in rows)))
        filled = [_Slot(number, address(x) if isinstance(x, str) else x) for number, x in slots.items()]
        filled.append(_Slot(_MEMBERS, ctypes.addressof(table)))
        name = f"{cls.__module__}.{cls.__name__}".encode()
        flags = (0 if is_final else _SUBCLASSABLE) | (_IS_COLLECTED if TRAVERSE in slots else 0)
        spec = immortal(
            _TypeSpec(name, ctypes.sizeof(struct), 0, flags, (_Slot * (len(filled) + 1))(*filled))
        )
        remade: T = _make_type(ctypes.addressof(spec), cls.__bases__)
        for attribute, value in vars(cls).items():
            if attribute not in ("__dict__", "__weakref__"):
                setattr(remade, attribute, value)
        return immortal(remade)  # type: ignore[no-any-return]

    return remake


def enable_vectorcall(cls: Any) -> None:
    """Let CPython call a class's objects without packing the arguments into a tuple.

    In 3.11 a subclass does not inherit that. If the class has `__get__`, a method call makes no bound method.
    """
    Type.from_address(id(cls)).flags |= _HAS_VECTORCALL | (
        _BINDS_LIKE_A_FUNCTION if hasattr(cls, "__get__") else 0
    )
