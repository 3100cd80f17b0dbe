"""What the dispatcher knows of the stand-ins for NumPy's arrays. `frontend/ndarrays/` has the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from agog.ir.types import Shape, canonical_strides, dense_strides

if TYPE_CHECKING:
    from agog.frontend.tensor import Tensor


class Form(NamedTuple):
    """The properties of an array, beside its shape and dtype, that change what NumPy code does with it.

    Attributes:
        strides: In elements, or None if they are not known. They decide whether a reshape is a view.
        is_scalar: Whether it is a number such as a `np.float64`, and not an array.
    """

    strides: Shape | None
    is_scalar: bool = False
    is_writable: bool = True


SCALAR = Form((), is_scalar=True, is_writable=False)


class StandIn:
    """An array or a number of NumPy's whose elements are a tensor's, since it is traced or watched."""

    __slots__ = ()
    form: Form

    def tensor(self) -> Tensor:
        """The elements as they are now. Later writes to the array do not reach this tensor."""
        raise NotImplementedError


def is_stand_in(x: object) -> bool:
    """Whether `x` is a stand-in. To `isinstance`, one passes for the class that it stands for."""
    return issubclass(type(x), StandIn)


def form_of(x: Any) -> Form:
    """The form of a NumPy array, a NumPy scalar or a stand-in."""
    if is_stand_in(x):
        form: Form = x.form
        return form
    if isinstance(x, np.generic):
        return SCALAR
    strides = [stride // x.itemsize for stride in x.strides] if x.size else dense_strides(x.shape)
    return Form(canonical_strides(x.shape, tuple(strides)), False, x.flags.writeable)
