"""Connects tensors to the ops that are built on them.

`connect` runs once, when agog is imported. It fills `library` for the methods, and the native core's
table of ops for the operators.
"""

from __future__ import annotations

import ctypes
import functools
from types import ModuleType

from agog.frontend.dispatch import writes
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.op import write_out
from agog.frontend.gradients.conversions import convert
from agog.frontend.namespace import namespace_for
from agog.frontend.ops import random
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.math import (
    comparisons,
    complexes,
    cumulative,
    elementwise,
    logic,
    products,
    reductions,
)
from agog.frontend.ops.numpy_names import PLACEHOLDERS
from agog.frontend.ops.placeholders import Placeholder
from agog.frontend.ops.selection import indexing, masks, sorting
from agog.frontend.ops.shapes import manipulation, repeating
from agog.frontend.tracing import allow_read
from agog.runtime.native import loader
from agog.runtime.native.structs import COMPARISONS, OPERATORS


def _interchange() -> ModuleType:
    from agog.frontend import interchange  # Few programs need it.

    return interchange


def _extents() -> ModuleType:
    from agog.frontend.ops.extents import rules  # Few programs need it.

    return rules


@functools.cache
def _ndarrays() -> ModuleType:
    from agog.frontend import ndarrays  # Programs on tensors do not need it.

    return ndarrays


def _converter() -> object:
    from agog.frontend.staging.converting.converter import Converter  # Eager programs do not need it.

    return Converter()


def connect() -> None:
    _fill_library()
    _fill_slots()


def _fill_library() -> None:
    library.any, library.sum, library.mean = reductions.any, reductions.sum, reductions.mean
    library.max, library.argmax = reductions.max, reductions.argmax
    library.min, library.argmin = reductions.min, reductions.argmin
    library.real, library.imag, library.conj = complexes.real, complexes.imag, complexes.conj
    library.identity, library.copy = elementwise.same_value, elementwise.copy
    library.astype, library.to_device = elementwise.astype, elementwise.to_device
    library.floor_divide, library.remainder = elementwise.floor_divide, elementwise.remainder
    library.reshape, library.permute_dims = manipulation.reshape, manipulation.permute_dims
    library.matrix_transpose = manipulation.matrix_transpose
    library.asarray, library.updated = asarray, indexing.updated
    library.all, library.prod = reductions.all, reductions.prod
    library.var, library.std = reductions.var, reductions.std
    library.cumsum, library.cumprod = cumulative.cumsum, cumulative.cumprod
    library.clip, library.round = elementwise.clip, elementwise.round
    library.squeeze, library.repeat = manipulation.squeeze, repeating.repeat
    library.take, library.nonzero = indexing.take, masks.nonzero
    library.argsort, library.searchsorted = sorting.argsort, sorting.searchsorted
    for name in "argpartition", "diagonal", "dot", "ravel", "swapaxes", "trace":
        setattr(library, name, PLACEHOLDERS[name])
    library.combined = Placeholder("agog.frontend.ops.selection.combining", "combined")
    library.write_out = write_out
    library.reserving_keys = random.reserving_keys
    library.allow_read, library.convert = allow_read, convert
    library.namespace_for, library.interchange = namespace_for, _interchange
    library.set_item, library.check_in_place = writes.set_item, writes.check_padded_in_place
    library.extents, library.converter, library.ndarrays = _extents, _converter, _ndarrays


def _fill_slots() -> None:
    known = vars(elementwise) | vars(comparisons) | vars(logic)
    known |= {"matmul": products.matmul, "getitem": indexing.getitem}
    library.operator = known.__getitem__
    slots = (ctypes.c_void_p * len(loader.state.operators)).from_buffer(loader.state.operators)
    for number, name in enumerate([*(name for name, _, _ in OPERATORS), *COMPARISONS]):
        slots[number] = id(loader.immortal(known[name]))
    loader.set_object(loader.state, "set_item", loader.immortal(writes.set_item))
    loader.set_object(loader.state, "check_in_place", loader.immortal(writes.check_in_place))
