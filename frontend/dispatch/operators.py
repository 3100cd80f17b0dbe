"""Connects tensors to the ops that are built on them, and implements `x[index] = value`.

`connect` runs once, when agog is imported. It fills `library` for the methods, and the native core's
table of ops for the operators.
"""

from __future__ import annotations

import ctypes
import os
import time
from threading import get_ident
from types import ModuleType
from typing import Any

from agog.frontend.dispatch.library import library
from agog.frontend.errors import TraceError
from agog.frontend.gradients.conversions import convert
from agog.frontend.namespace import namespace_for
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.math import comparisons, complexes, elementwise, logic, products, reductions
from agog.frontend.ops.selection import indexing
from agog.frontend.ops.shapes import manipulation
from agog.frontend.tensor import Array
from agog.frontend.tracing import allow_read, symbol_of
from agog.frontend.variable import Variable, assign_item
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.native.structs import COMPARISONS, OPERATORS

# The thread that is updating each tensor, by the tensor's id(). Others wait, or one write could undo another.
_writers: dict[int, int] = {}
os.register_at_fork(after_in_child=_writers.clear)


def _set_item(x: Array, references: int, index: Any, *value: Any) -> None:
    """The native slot calls this for `x[index] = value`, and with no value for `del x[index]`.

    `references` is the reference count of `x`, which is 1 for a temporary.
    """
    if not value:
        raise TypeError("elements cannot be deleted from a tensor")
    if isinstance(x, Variable):
        assign_item(x, index, *value)
        return
    if references == 1:
        raise TypeError(
            f"this assigns into a temporary tensor, so the write would be lost (at {user_location()}). "
            "Write x[i, j] = v, not x[i][j] = v"
        )
    if (trace := context.trace) is not None:
        symbol = symbol_of(x)
        if symbol is None or symbol.scope is not trace.scope or any(x is each for each in trace.arguments):
            raise TraceError(
                f"{trace.scope.name} assigns into a tensor that it was passed or that it captured, which a "
                f"trace cannot do (at {user_location()}). Use x = x.at[index].set(v), or an ag.Variable"
            )
    key, thread = id(x), get_ident()
    try:
        while _writers.setdefault(key, thread) != thread:
            time.sleep(1e-5)
        # Point the object `x` at the new value. Views and tape entries hold the old buffer, and not `x`.
        new = indexing.updated_in_place(x, index, *value)
        loader.become(x, new)
        x._id = new._id
    finally:
        if _writers.get(key) == thread:
            del _writers[key]


def _interchange() -> ModuleType:
    from agog.frontend import interchange  # Few programs need it.

    return interchange


def connect() -> None:
    _fill_library()
    _fill_slots()


def _fill_library() -> None:
    library.any, library.sum, library.mean = reductions.any, reductions.sum, reductions.mean
    library.max, library.argmax = reductions.max, reductions.argmax
    library.min, library.argmin = reductions.min, reductions.argmin
    library.real, library.imag, library.conj = complexes.real, complexes.imag, complexes.conj
    library.identity, library.copy = elementwise.identity, elementwise.copy
    library.astype, library.to_device = elementwise.astype, elementwise.to_device
    library.floor_divide, library.remainder = elementwise.floor_divide, elementwise.remainder
    library.reshape, library.permute_dims = manipulation.reshape, manipulation.permute_dims
    library.matrix_transpose = manipulation.matrix_transpose
    library.asarray, library.updated = asarray, indexing.updated
    library.allow_read, library.convert = allow_read, convert
    library.namespace_for, library.interchange = namespace_for, _interchange


def _fill_slots() -> None:
    known = vars(elementwise) | vars(comparisons) | vars(logic)
    known |= {"matmul": products.matmul, "getitem": indexing.getitem}
    slots = (ctypes.c_void_p * len(loader.state.operators)).from_buffer(loader.state.operators)
    for number, name in enumerate([*(name for name, _, _ in OPERATORS), *COMPARISONS]):
        slots[number] = id(loader.immortal(known[name]))
    loader.set_object(loader.state, "set_item", loader.immortal(_set_item))
