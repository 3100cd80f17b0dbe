"""Connects tensors to the ops that are built on them.

`connect` runs once, when agog is imported. It fills `library` for the methods, and the native core's
table of ops for the operators. It also gives profiles the viewer.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from agog.frontend.dispatch import writes
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.op import Op, write_out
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
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import allow_read
from agog.frontend.variable import Variable, assign_item
from agog.ir.dtypes import f64, i64
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native import loader
from agog.runtime.native.structs import COMPARISONS, OPERATORS
from agog.runtime.profiling.records import Profile
from agog.runtime.storage import family_of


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


def _draw_profile(profile: Profile, is_framed: bool) -> str:
    from agog.frontend.viewer import timings  # Few programs need it.
    from agog.frontend.viewer.page import framed, page

    text = page(timings.gather(profile))
    return framed(text) if is_framed else text


def connect() -> None:
    Profile._draw = _draw_profile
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
    fields: dict[str, list[object]] = {
        "operators": [known[name] for name in (*(name for name, _, _ in OPERATORS), *COMPARISONS)],
        "find_reusing_op": [_find_reusing_op],
        "set_item": [writes.set_item],
        "item_updates": [indexing.updated_in_place, assign_item],
        "check_in_place": [writes.check_in_place],
        "list_families": [family_of(dtype, ANYWHERE, None) for dtype in (i64, f64)],
    }
    for field, objects in fields.items():
        loader.set_object(loader.state, field, *loader.immortal(objects))


_PLAIN_OPERANDS = Tensor, Variable, float
_reusing_ops: dict[tuple[int, int], Op] = {}


def _find_reusing_op(number: int, at: int, *operands: Any) -> Op | None:
    """The form of an operator's op to which the operand `at` is donated, if that is a dying temporary.

    An example is the `a * b` of `a * b + c`. The operand has one reference, but that is not enough: C code
    may have borrowed it from a tuple, a `functools.partial` or an array of objects. So the operand must be
    on the interpreter's stack, and all must have types for which the interpreter calls the slot directly.
    """
    from agog.runtime.python.operands import are_operands  # Programs on small tensors do not need it.

    for x in operands:
        if not (type(x) in _PLAIN_OPERANDS or (type(x) is int and abs(x) <= i64.limits[1])):
            return None
    if (caller := sys._getframe().f_back) is None or not are_operands(caller, operands):
        return None
    if (found := _reusing_ops.get((number, at))) is None:
        usual: Any = library.operator(OPERATORS[number][0])
        found = _reusing_ops.setdefault((number, at), Op(usual._body, usual._name, donated=at))
    return found
