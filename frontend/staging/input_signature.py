"""The `input_signature` of a staged function: checks a call against it, and converts data to its dtypes."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import element_types, holds_arrays, widest_dtype
from agog.frontend.dispatch.arguments import is_array_data
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.ops.creation import asarray
from agog.frontend.staging.captures.guards import show
from agog.frontend.staging.signature import ArgumentKey, BoundCall, TensorSpec
from agog.frontend.tensor import Array
from agog.ir.dtypes import DType, bf16
from agog.ir.types import TensorType
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.locations import user_location
from agog.runtime.python import version as python_version

_Parameter = inspect.Parameter
_POSITIONAL = _Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # Data is never cast to a lower rank.


class InputSignature:
    """A tree of specs for each of a function's leading parameters, after a method's `self`."""

    def __init__(
        self, function: Callable[..., Any], name: str, specs: Sequence[Any], is_method: bool = False
    ) -> None:
        self._name = name
        if not isinstance(specs, list | tuple):
            raise TypeError(
                f"{name}: input_signature is a list with an entry for each parameter, not {_shown(specs)}"
            )
        for leaf in tree.leaves(specs):
            if not isinstance(leaf, TensorSpec):
                raise TypeError(f"{name}: input_signature holds only ag.TensorSpecs, not {_shown(leaf)}")
        self.specs: tuple[Any, ...] = tree.map(lambda spec: spec, tuple(specs))
        self.sizes_vary = any(None in spec.shape for spec in tree.leaves(specs))

        parameters = _parameters(function)
        positional = [each for each in parameters if each.kind in _POSITIONAL]
        self._first = int(is_method or any(each.name in ("self", "cls") for each in positional[:1]))
        rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
        missing = self._first + len(specs) - len(positional)
        if missing > 0 and rest is None:
            names = ", ".join(each.name for each in positional[self._first :])
            raise TypeError(
                f"{name}: input_signature has {len(specs)} entries, which is more than the positional "
                f"parameters ({names}){' after self' * self._first}"
            )
        # For each position: its name in messages, whether it can be passed by keyword, and its default.
        self._positional = [(x.name, x.kind is x.POSITIONAL_OR_KEYWORD, x.default) for x in positional]
        self._positional += [(f"{rest}[{at}]", False, _Parameter.empty) for at in range(missing)]
        self.names = {name for name, _, _ in self._positional[self._first : self._first + len(specs)]}

    def conform(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The arguments with their data converted, or None if they fit as they are."""
        positional, named, changed = list(args), dict(kwargs), False
        for at, spec in enumerate(self.specs, self._first):
            name, is_keyword, default = self._positional[at]
            if at < len(args):
                positional[at] = new = self._tree(name, spec, args[at])
                changed |= new is not args[at]
            elif is_keyword and name in kwargs:
                named[name] = new = self._tree(name, spec, kwargs[name])
                changed |= new is not kwargs[name]
            elif default is _Parameter.empty:
                raise TypeError(self._mismatch(name, spec, "nothing"))
            elif (new := self._tree(name, spec, default)) is not default or not is_keyword:
                changed = True
                if is_keyword:
                    named[name] = new
                else:
                    positional.append(new)
        return (tuple(positional), named) if changed else None

    def completed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments for `Function.trace`. If no parameter with a spec was passed, the specs are used."""
        described = (name for name, _, _ in self._positional[self._first :][: len(self.specs)])
        return (
            (*args, *self.specs) if len(args) == self._first and kwargs.keys().isdisjoint(described) else args
        )

    def open_sizes(self, call: BoundCall) -> Iterator[int]:
        """Where the specs have None, among the sizes of all the call's leaves."""
        starts = [0, *itertools.accumulate(len(x.shape) for x in call.leaves)]
        for (name, _, _), specs in zip(self._positional[self._first :], self.specs, strict=False):
            if name not in call.values:  # A wrapper takes it under another name.
                continue
            numbers = iter(call.leaves_of(name))
            for spec, number in zip(_specs_in_order(specs, call.values[name]), numbers, strict=False):
                yield from (starts[number] + axis for axis, size in enumerate(spec.shape) if size is None)

    def without_sizes(self, call: BoundCall) -> dict[str, ArgumentKey]:
        """The keys of a call's arguments, without the tensor types of those that the specs describe.

        A new size is expected there, and so must not count towards the warning about retraces.
        """
        argument_keys = call.argument_keys()
        for name in list(argument_keys)[self._first :][: len(self.specs)]:
            key: Any = argument_keys[name].key
            parts: list[Hashable] = [part for part in key if not isinstance(part, TensorType)]
            argument_keys[name] = argument_keys[name]._replace(key=tuple(parts))
        return argument_keys

    def _mismatch(self, path: str, spec: Any, passed: str) -> str:
        return (
            f"{self._name}: the input_signature wants {_shown(spec)} for the argument {path}, "
            f"but got {passed} (at {user_location()})"
        )

    def _tree(self, path: str, spec: Any, x: Any) -> Any:
        """Check a tree against its specs, and convert its data.

        Returns `x` itself if nothing is converted.
        """
        if isinstance(spec, TensorSpec):
            return self._leaf(path, spec, x)
        if type(spec) in (tuple, list) and type(x) in (tuple, list):
            spec = type(x)(spec)
        specs, kind = tree.children_like(x, spec), tree.node_type(type(x))
        if specs is None or kind is None:
            raise TypeError(self._mismatch(path, spec, _shown(x)))
        children, data = kind.split(x)
        old = list(children)
        paths = (path + suffix for suffix in tree.child_paths(x))
        new = [self._tree(*each) for each in zip(paths, specs, old, strict=True)]
        return x if all(a is b for a, b in zip(old, new, strict=True)) else kind.join(data, new)

    def _leaf(self, path: str, spec: TensorSpec, x: Any) -> Any:
        new = x
        if not isinstance(x, Array | TensorSpec):
            try:
                new = converted_data(x, spec.dtype)
            except (TypeError, ValueError, OverflowError) as error:
                cls = TypeError if isinstance(error, TypeError) else ValueError
                raise cls(self._mismatch(path, spec, f"{_shown(x)}: {error}")) from None
        if isinstance(new, Array | TensorSpec) and new.dtype is not spec.dtype:
            raise TypeError(self._mismatch(path, spec, f"{_shown(new)}: tensors are not cast, so use astype"))
        if len(new.shape) != len(spec.shape) or any(
            wanted not in (None, size) for wanted, size in zip(spec.shape, new.shape, strict=True)
        ):
            passed = _shown(x) if new is x or hasattr(x, "shape") else f"{_shown(x)}, of shape {new.shape}"
            raise ValueError(self._mismatch(path, spec, passed))
        return new


def _specs_in_order(specs: Any, x: Any) -> Iterator[TensorSpec]:
    """The spec of each leaf of an argument, whose dicts may be in another order."""
    if isinstance(specs, TensorSpec):
        yield specs
    elif (kind := tree.node_type(type(x))) is not None:
        like = tree.children_like(x, type(x)(specs) if type(x) in (tuple, list) else specs) or ()
        for spec, child in zip(like, kind.split(x)[0], strict=False):
            yield from _specs_in_order(spec, child)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The function's parameters. If it is a wrapper that takes only `*args`, those of what it wraps."""
    try:
        own = list(python_version.signature(function, follow_wrapped=False).parameters.values())
    except ValueError:
        own = [_Parameter("args", _Parameter.VAR_POSITIONAL)]
    if own and own[0].kind is _Parameter.VAR_POSITIONAL and hasattr(function, "__wrapped__"):
        return _parameters(function.__wrapped__)
    return own


def converted_data(x: Any, dtype: DType) -> Any:
    """Python or NumPy data as a NumPy array of this dtype, or as a tensor."""
    if is_array_data(x):
        x = x if isinstance(x, np.ndarray) or is_stand_in(x) else np.asarray(x)
        if dtype == x.dtype and context.trace is None:
            return x
        _check_cast(x, dtype)
    elif not isinstance(x, int | float | complex | list | tuple | range):
        raise TypeError("that is no tensor, array, number or list")
    elif holds_arrays(types := element_types(x)):
        return asarray(x)
    elif (widest := widest_dtype(types)) is None:
        _check_cast(np.asarray(x), dtype)
        return asarray(x, dtype, device=ANYWHERE)
    elif types:
        _check_kind(widest.dtype, dtype)
    # A trace reads a captured array on each call, and so must see the array itself.
    if context.trace is not None or dtype is bf16 or is_stand_in(x):
        return asarray(x, dtype, device=ANYWHERE)
    with np.errstate(over="ignore"):
        return np.asanyarray(x, dtype.dtype)


def _check_kind(given: np.dtype[Any], dtype: DType) -> None:
    kind = "f" if bf16 == given else given.kind
    if kind not in _KIND_RANKS:
        raise TypeError("its elements are not numbers")
    if _KIND_RANKS[kind] > _KIND_RANKS[dtype.kind]:
        raise TypeError(f"a cast to {dtype} could lose values, so make it yourself")


def _check_cast(array: np.ndarray[Any, Any] | np.generic, dtype: DType) -> None:
    _check_kind(array.dtype, dtype)
    if not dtype.is_integer or np.can_cast(array.dtype, dtype.dtype) or not array.size:
        return
    if context.trace is not None and isinstance(array, np.ndarray):
        raise TypeError(f"a trace cannot check that its later values fit {dtype}, so cast it yourself")
    for value in int(np.asarray(array).min()), int(np.asarray(array).max()):
        if not dtype.limits[0] <= value <= dtype.limits[1]:
            raise ValueError(f"{value} is out of bounds for {dtype}")


def _shown(x: Any) -> str:
    if isinstance(x, TensorSpec):
        return f"{x.dtype}{list(x.shape)}"
    return show(x) if x is None or tree.node_type(type(x)) is None else tree.outline(x)
