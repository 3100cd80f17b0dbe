"""NumPy's arrays at the ends of a staged or transformed call: its results, and the arrays that it writes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.frontend.dispatch.stand_ins import SCALAR, Form, is_stand_in
from agog.frontend.ndarrays.array import NumpyArray, new_array
from agog.frontend.ndarrays.cells import detached
from agog.frontend.ndarrays.operands import is_tracked
from agog.frontend.ndarrays.writing import as_target
from agog.frontend.tensor import Tensor
from agog.ir import TensorType
from agog.ir.sizes.substitution import sizes_in
from agog.runtime.arrays import to_numpy
from agog.runtime.context import context
from agog.runtime.native import loader
from agog.runtime.storage import spec_of


def array_maker(type: TensorType) -> Callable[[Tensor], Any]:
    """A function that makes an array of an output of this type, or a stand-in if a tape watches it."""
    if sizes_in(type) or not type.size:
        return new_array
    like = np.broadcast_to(np.zeros((), type.dtype.dtype), type.shape)
    return functools.partial(loader.as_array, spec_of(type), like, new_array)


def write_back(array: Any, new: Tensor) -> None:
    """Give an array its value after a staged call, unless the plan has already written it in place."""
    if loader.owner_of(new) is array:
        return
    if is_stand_in(array) or (context.tapes and is_tracked(new)):
        as_target(array, "a staged function").assign((...,), new)
    else:
        np.copyto(array, to_numpy(new))


def private_copy(tensor: Tensor, form: Form) -> NumpyArray:
    return NumpyArray.around(detached(tensor), form)


def released(x: NumpyArray) -> Any:
    """NumPy's own array for an eager stand-in, unless a tape still watches it."""
    return x if x.is_watched() else new_array(x.tensor(), SCALAR if x.form.is_scalar else None)
