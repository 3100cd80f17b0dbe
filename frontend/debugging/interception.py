"""Presents the call of an op to the op callbacks: operands as input tensors, and the rest as attributes.

The op itself then runs with callbacks muted, and so can still take the fast path.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np

from agog.frontend.constants import constant
from agog.frontend.conversion import as_dtype, element_types, from_numpy, widest_dtype
from agog.frontend.debugging.callbacks import Callback, fire, replacement, snapshot
from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Padded
from agog.frontend.tensor import Array, Tensor
from agog.ir.dtypes import DType, bf16, boolean, f64, i64
from agog.runtime.context import context, settings
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native.structs import Role

_Arguments: TypeAlias = tuple[Any, ...]

# For these ops a Python int is an index or a bound, so it does not take the dtype of another operand.
_TAKE_INDICES = {"repeat", "take", "take_along_axis", "sparse_softmax_cross_entropy", "randint"}


class Interceptor:
    """Runs one op and fires the callbacks for it.

    `updates` says that the op writes its first argument, in which case the callbacks see the old value.
    Every op comes through here while a callback is on, so the common cases are written for speed.
    """

    def __init__(
        self, name: str, body: Callable[..., Any], names: Sequence[str], roles: Sequence[Role], updates: bool
    ) -> None:
        self._name = name
        self._writes_variable = body.__annotations__.get("return") == "None"
        self._updates = updates or self._writes_variable
        positional = names[: body.__code__.co_argcount]
        defaults = dict(zip(positional[::-1], (body.__defaults__ or ())[::-1], strict=False))
        defaults |= body.__kwdefaults__ or {}
        self._parameters = [(each, role, defaults.get(each)) for each, role in zip(names, roles, strict=True)]
        # Most ops take some operands, and then only static arguments.
        self._operand_count = count = len(list(takewhile(lambda role: role is Role.OPERAND, roles)))
        self._is_regular = all(role is Role.STATIC for role in roles[count:])
        self._is_getitem = list(roles) == [Role.OPERAND, Role.INDEX]
        self._takes_indices = name in _TAKE_INDICES
        self._default_attrs = tuple([x for each in names[count:] for x in (each, defaults.get(each))])
        self._places = {each: 2 * at + 1 for at, each in enumerate(names[count:])}

    def call(
        self,
        op: Callable[..., Any],
        args: _Arguments,
        kwargs: dict[str, Any],
        callbacks: Sequence[Callback],
        muted: list[bool],
        trace: object,
    ) -> Any:
        muted[0] = True
        try:
            shown = args
            if args and (type(first := args[0]) is not Tensor or self._updates) and isinstance(first, Array):
                shown = (snapshot(first), *[snapshot(x) if x is first else x for x in args[1:]])
            elif self._writes_variable and type(first) is list:
                shown = (list(map(snapshot, first)), *args[1:])
            result = op(*args, **kwargs)
            count, attrs = self._operand_count, self._default_attrs
            if self._is_regular and len(args) >= count:
                inputs = shown[:count]
                if kwargs or len(args) > count:
                    attrs = self._attrs(args[count:], kwargs)
            elif self._is_getitem and not kwargs and type(args[1]) in (int, slice):
                inputs, attrs = (shown[0],), ("index", args[1])
            else:
                inputs, attrs = self._sort(shown, kwargs)
            for x in inputs:
                if type(x) is not Tensor:
                    inputs = _as_tensors(inputs, self._takes_indices)
                    break
            if type(result) is not Tensor:
                return self._fire_for_several(callbacks, inputs, attrs, result, args)
            if trace is not None or context.name_scope or context.tapes:
                return fire(callbacks, self._name, inputs, attrs, (result,))[0]
            outputs: tuple[Tensor, ...] = (result,)
            for callback in callbacks:
                returned = callback(self._name, inputs, attrs, outputs, op_name=None, graph=None)
                if returned is not None:
                    outputs = replacement(callback, returned, self._name, outputs)
            return outputs[0]
        finally:
            muted[0] = False

    def _attrs(self, statics: _Arguments, kwargs: dict[str, Any]) -> _Arguments:
        attrs = [*self._default_attrs]
        if statics:
            attrs[1 : 2 * len(statics) : 2] = statics
        for name in kwargs:
            attrs[self._places[name]] = kwargs[name]
        return tuple(attrs)

    def _sort(self, args: _Arguments, kwargs: dict[str, Any]) -> tuple[_Arguments, _Arguments]:
        """Split any call into its operands and its attributes."""
        operands: list[Any] = []
        attrs: list[Any] = []
        for at, (name, role, default) in enumerate(self._parameters):
            x: Any = args[at] if at < len(args) else kwargs.get(name, default)
            if role is Role.OPERAND or (role is Role.TREE and isinstance(x, _ARRAYS)):
                operands.append(x)
            elif role is Role.TREE:
                operands += x
            else:
                attrs += name, x
                if role is Role.INDEX and type(x) is not int:
                    parts = x if isinstance(x, tuple) else (x,)
                    operands += [part for part in parts if isinstance(part, (*_ARRAYS, list))]
        return tuple(operands), tuple(attrs)

    def _fire_for_several(
        self,
        callbacks: Sequence[Callback],
        inputs: _Arguments,
        attrs: _Arguments,
        result: Any,
        args: _Arguments,
    ) -> Any:
        """Fire the callbacks for an op whose result is not a single tensor.

        If the op writes Variables, they are its first argument, alone or in a list, and the outputs that
        callbacks see are their new values. They see a `Padded` as its padded tensor.
        """
        if type(result) is Padded:
            return self._fire_for_several(callbacks, inputs, attrs, [result], args)[0]
        if not self._writes_variable:
            rebuild = getattr(result, "_make", type(result))
            shown = tuple([x.padded if type(x) is Padded else x for x in result])
            pairs = zip(result, fire(callbacks, self._name, inputs, attrs, shown), strict=True)
            return rebuild([Padded(new, x.sizes) if type(x) is Padded else new for x, new in pairs])
        variables = args[0] if type(args[0]) is list else args[:1]
        written = tuple(map(snapshot, variables))
        replaced = fire(callbacks, self._name, inputs, attrs, written)
        for variable, old, new in zip(variables, written, replaced, strict=True):
            if new is not old:
                variable.assign(new)
        return result


_ARRAYS = Array, np.ndarray


def _as_tensors(operands: _Arguments, takes_indices: bool) -> tuple[Tensor, ...]:
    tensors = []
    for x in operands:
        cls = type(x)
        if cls is Tensor:
            tensors.append(x)
        elif cls is float or cls is int or cls is bool:
            tensors.append(_number(x, () if takes_indices else operands))
        elif cls is Padded:
            tensors.append(x.padded)
        elif cls is HostNumber:
            arrays = [y for y in operands if isinstance(y, _ARRAYS)]
            example = _as_tensors((x.value, *arrays), takes_indices)[0]
            tensors.append(library.asarray(x, example.dtype))
        elif isinstance(x, Array):
            tensors.append(snapshot(x))
        elif x is not None:
            tensors.append(_data(x, operands))
    return tuple(tensors)


def _data(x: Any, operands: _Arguments) -> Tensor:
    """NumPy data or a list as a tensor that is tied to no device.

    Python floats take the other operands' dtype.
    """
    if isinstance(x, np.ndarray | np.generic):
        captured = None if context.trace is None else context.trace.last_numpy_capture(x)
        return from_numpy(x) if captured is None else captured
    widest = widest_dtype(element_types(x))
    if widest is None or not widest.is_inexact:
        return library.asarray(x, device=ANYWHERE)
    met = _number(0.0, operands).dtype
    return library.asarray(x, met.complex if widest.is_complex else met, device=ANYWHERE)


def _number(x: float, operands: _Arguments) -> Tensor:
    """A Python number as a tensor, with the dtype and device of another operand if that dtype can hold it."""
    device = ANYWHERE
    for other in operands:
        if isinstance(other, Array):
            dtype, device = other._spec.dtype, other._spec.device or ANYWHERE
            if dtype.is_inexact or (type(x) is int and dtype.is_integer and _holds(dtype, x)):
                return constant(x, dtype.part, device)
        elif isinstance(other, np.ndarray | np.generic) and (other.dtype.kind == "f" or bf16 == other.dtype):
            return constant(x, as_dtype(other.dtype), device)
    if isinstance(x, int):
        return constant(x, boolean if type(x) is bool else i64 if _holds(i64, x) else f64, device)
    return constant(x, settings.default_float, device)


def _holds(dtype: DType, x: float) -> bool:
    low, high = dtype.limits
    return low <= x <= high
