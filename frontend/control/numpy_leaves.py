"""How a transform passes NumPy's arrays to a function, and gives back what was computed from them alone."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.stand_ins import SCALAR, Form, form_of, is_stand_in
from agog.frontend.staging.captures.notes import converted
from agog.runtime.context import context

NUMPY = np.ndarray, np.number, np.bool_


def private(tensor: Any, passed: Any, is_slice: bool = False) -> Any:
    """What the function gets for a tensor that was made from this argument. No write reaches the argument."""
    if not isinstance(passed, NUMPY):
        return tensor
    library.ndarrays().operands.require_plain_class(passed.__class__)
    form = form_of(passed)
    if is_slice:
        form = SCALAR if not tensor.ndim else Form(None if tensor.ndim > 1 else (1,))
    return library.ndarrays().results.private_copy(tensor, form._replace(is_writable=not form.is_scalar))


class NumpyLeaves:
    """Remembers which leaves of a function's result are NumPy's, while they are tensors."""

    def __init__(self, result: Any) -> None:
        self._classes = [x.__class__ if isinstance(x, NUMPY) else None for x in tree.leaves(result)]

    def restored(self, result: Any) -> Any:
        if not any(self._classes):
            return result
        leaves, structure = tree.flatten(result)
        new_array = library.ndarrays().array.new_array
        found = (
            x if cls is None else new_array(x, None if x.ndim or cls is np.ndarray else SCALAR)
            for x, cls in zip(leaves, self._classes, strict=True)
        )
        return tree.unflatten(structure, found)


def released(result: Any) -> Any:
    """A result, with NumPy's own arrays in place of the stand-ins that nothing traces or watches any more."""
    if context.trace is not None or not any(map(is_stand_in, tree.leaves(result))):
        return result
    return tree.map(lambda x: library.ndarrays().results.released(x) if is_stand_in(x) else x, result)


class Transform:
    """The outermost transform whose function is running."""

    def __init__(self, base: FrameType) -> None:
        self._base = base
        self._stepper: Any = None

    def stepper(self) -> Any:
        """Start to step through the user's code, since an array of NumPy's may now have a shadow."""
        self._stepper = self._stepper or library.ndarrays().stepper.Stepper(self._base)
        return self._stepper


def call_transformed(
    f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], has_floats: bool
) -> Any:
    """Call the function that `grad` or another transform was given."""
    outer = context.transform
    transform = context.transform = outer or Transform(sys._getframe())
    if is_first := has_floats and not context.has_floats:
        context.update({"has_floats": True})
    try:
        result = converted(f)(*args, **kwargs)
        return result if transform._stepper is None else transform._stepper.with_shadows(result)
    finally:
        context.transform = outer
        if is_first:
            context.update({"has_floats": False})
        if outer is None and transform._stepper is not None:
            transform._stepper.close()
        del transform  # It holds this frame.
