"""Binds a call of a staged function, and splits its arguments into run-time leaves and a static key."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import as_dtype, from_numpy
from agog.frontend.dispatch.statics import METHODS, static_key, teach_fast_path
from agog.frontend.ops.promotion import as_int, as_items
from agog.frontend.staging.captures.guards import show
from agog.frontend.tensor import Array, DTypeLike
from agog.frontend.tracing import Trace, resolved
from agog.frontend.variable import Variable
from agog.ir.dtypes import DType
from agog.ir.types import TensorType
from agog.runtime.locations import user_location


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The shape and dtype of a tensor: to trace a function with in place of one, or for an `input_signature`.

    There, a size may be None, which accepts any.
    """

    shape: tuple[int | None, ...]
    dtype: DType

    def __init__(self, shape: Sequence[int | None], dtype: DTypeLike = float) -> None:
        if shape is None:
            raise TypeError(
                "a TensorSpec needs a rank: give None for each size that varies, as in (None, None)"
            )
        sizes = tuple([None if size is None else as_int(size, "a size") for size in as_items(shape)])
        if any(size is not None and size < 0 for size in sizes):
            raise ValueError(f"a shape cannot have a negative size: {sizes}. A size that varies is None")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", as_dtype(dtype))


def _type_of(leaf: Any, name: str) -> TensorType:
    if None in leaf.shape:
        raise ValueError(
            f"a trace needs concrete sizes, but the argument {name} is {leaf.dtype}{list(leaf.shape)}. "
            f"Pass a tensor, or a TensorSpec without None (at {user_location()})"
        )
    return TensorType(leaf.dtype, leaf.shape)


def _is_passed(x: object) -> bool:
    return isinstance(x, Array | np.ndarray | TensorSpec | np.number | np.bool_)


class _Argument(NamedTuple):
    """One argument, flattened. The fast path numbers its run-time leaves from `first`."""

    structure: tree.Structure
    items: list[Any]
    first: int


class Static(NamedTuple):
    """A static value in the argument called `name`."""

    name: str
    value: Any
    is_whole_argument: bool = False


class Feature(NamedTuple):
    """One argument's part of a key, and how a warning shows it."""

    key: Hashable
    shown: str
    has_tensors: bool


class BoundCall:
    """`leaves` are in the order of the signature, each Variable once. `numbers` says which of the fast path's
    leaves each is: first come those of the call as written, then the `defaults`."""

    def __init__(self, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.leaf_count = 0
        self.defaults: list[Any] = []
        positional = list(map(self._flatten, args))  # A lazy `*map(...)` would run after the keywords.
        self._bound = signature.bind(*positional, **{k: self._flatten(x) for k, x in kwargs.items()})
        for name, parameter in signature.parameters.items():
            if name not in self._bound.arguments and parameter.default is not parameter.empty:
                self._bound.arguments[name] = default = self._flatten(parameter.default)
                self.defaults += filter(_is_passed, default.items)
        self._bound.apply_defaults()
        self.leaves: list[Any] = []
        self.numbers: list[int] = []
        self.statics: list[Static] = []
        self._variables: dict[int, int] = {}
        self._arguments = dict(self._named())
        self.key = tuple([(name, self._key(name, argument)) for name, argument in self._arguments.items()])

    def _flatten(self, x: Any) -> _Argument:
        items, structure = tree.flatten(x)
        items = [resolved(x) if isinstance(x, Variable) else x for x in items]
        argument = _Argument(structure, items, self.leaf_count)
        self.leaf_count += sum(map(_is_passed, items))
        return argument

    def _named(self) -> Iterator[tuple[str, _Argument]]:
        for name, given in self._bound.arguments.items():
            if isinstance(given, _Argument):
                yield name, given
            else:  # *args or **kwargs
                pairs = given.items() if isinstance(given, dict) else enumerate(given)
                yield from ((f"{name}[{at!r}]", each) for at, each in pairs)

    def _key(self, name: str, argument: _Argument) -> Hashable:
        parts: list[Any] = [self._structure_key(name, argument.structure)]
        number = argument.first
        for x in argument.items:
            if not isinstance(x, Array):
                teach_fast_path(type(x))
            if not _is_passed(x):
                parts.append(static_key(x))
                if isinstance(x, METHODS):
                    self.statics += Static(name, x.__func__), Static(name, x.__self__)
                else:
                    self.statics.append(Static(name, x, argument.structure is None))
                continue
            leaf = x if isinstance(x, Array | TensorSpec) else from_numpy(x)
            place = len(self.leaves)
            if isinstance(leaf, Variable):
                place = self._variables.setdefault(id(leaf), place)
                parts.append((type(leaf), leaf.trainable, place))
            parts.append(_type_of(leaf, name))
            if place == len(self.leaves):
                self.leaves.append(leaf)
                self.numbers.append(number)
            number += 1
        return tuple(parts)

    def _structure_key(self, name: str, structure: tree.Structure) -> Hashable:
        if structure is None:
            return None
        cls, data, children = structure
        teach_fast_path(cls)
        if cls.__module__ not in ("builtins", "collections"):  # Its methods and data may capture things.
            self.statics += [Static(name, x) for x in (cls, *tree.leaves(data))]
        return cls, static_key(data), tuple([self._structure_key(name, child) for child in children])

    @property
    def structures(self) -> list[tree.Structure]:
        return [argument.structure for argument in self._arguments.values()]

    def place_of(self, variable: Array) -> int | None:
        """Which leaf a Variable is, if it was passed."""
        return self._variables.get(id(resolved(variable)))

    def attrs(self) -> tuple[Any, ...]:
        """The name and the value of each argument that is wholly static, as op callbacks get them."""
        attrs: list[Any] = []
        for name, (structure, items, _) in self._arguments.items():
            if not any(map(_is_passed, items)):
                attrs += name, tree.unflatten(structure, iter(items))
        return tuple(attrs)

    def features(self) -> dict[str, Feature]:
        features = {}
        for name, key in self.key:
            items = self._arguments[name].items
            shown = [f"{x.dtype}{list(x.shape)}" if _is_passed(x) else show(x) for x in items[:8]]
            text = shown[0] if self._arguments[name].structure is None else f"({', '.join(shown)})"
            features[name] = Feature(key, text, all(map(_is_passed, items)))
        return features

    def traced(self, trace: Trace) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments again, with an input of the trace for each leaf."""
        stand_ins: list[Array] = []
        for leaf in self.leaves:
            stand_ins.append(tensor := trace.argument(TensorType(leaf.dtype, leaf.shape), leaf))
            if isinstance(leaf, Variable):
                stand_ins[-1] = type(leaf)._holding(tensor, trainable=leaf.trainable, name=leaf.name)
                vars(stand_ins[-1]).update(vars(leaf))
                trace.stand_in(leaf, stand_ins[-1])
        by_number = dict(zip(self.numbers, stand_ins, strict=True))

        def rebuild(argument: _Argument) -> Any:
            numbers = iter(range(argument.first, self.leaf_count))

            def replace(x: Any) -> Any:
                if not _is_passed(x):
                    return x
                number = next(numbers)
                return by_number[number] if number in by_number else stand_ins[self._variables[id(x)]]

            return tree.unflatten(argument.structure, map(replace, argument.items))

        return tuple(map(rebuild, self._bound.args)), {
            name: rebuild(x) for name, x in self._bound.kwargs.items()
        }
