"""Binds a call of a staged function to its parameters, and defines `TensorSpec`.

`dispatch/arguments.py` splits each argument into leaves and a key. This adds what only functions need:
parameter names, default values, and one input for a Variable that is passed twice.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from agog.frontend import tree
from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.arguments import Arguments, fill, is_numpy_data
from agog.frontend.dispatch.statics import METHODS
from agog.frontend.ops.promotion import as_int, as_items
from agog.frontend.staging.captures.guards import show
from agog.frontend.tensor import Array, DTypeLike
from agog.frontend.tracing import Trace, resolved
from agog.frontend.variable import Variable
from agog.ir.dtypes import DType
from agog.ir.types import TensorType
from agog.runtime.locations import user_location
from agog.runtime.native.structs import Role


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The shape and dtype of a tensor, for `Function.trace` or an `input_signature`.

    Args:
        shape: The size of each axis. In an `input_signature`, a size of None accepts any size.
        dtype: The dtype. By default it is that of Python floats.

    Example:
        >>> total = ag.function(ag.sum, input_signature=[ag.TensorSpec([None], ag.float32)])
        >>> total([1, 2, 3])
        Tensor(6., dtype=float32)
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


class Static(NamedTuple):
    """A static value in the argument called `name`."""

    name: str
    value: Any
    is_whole_argument: bool = False


class ArgumentKey(NamedTuple):
    """One argument's part of a call's key, and how a message shows the argument."""

    key: Hashable
    shown: str
    has_tensors: bool


class _Argument:
    """One argument of a call. `BoundCall._split` gives it its template, and its part of the leaves."""

    template: Any
    leaves: range  # indices into `_FunctionArguments.leaves`

    def __init__(self, value: Any) -> None:
        self.value = value


class _FunctionArguments(Arguments):
    """Also accepts a `TensorSpec` as a leaf. Errors blame the argument called `name`."""

    name = ""

    def _add_other(self, x: Any, role: Role, depth: int) -> Any:
        if not isinstance(x, TensorSpec):
            return super()._add_other(x, role, depth)
        shape = tuple([size for size in x.shape if size is not None])
        if shape != x.shape:
            raise ValueError(
                f"a trace needs concrete sizes, but the argument {self.name} is {x.dtype}{list(x.shape)}. "
                f"Pass a tensor, or a TensorSpec without None (at {user_location()})"
            )
        return self._add_leaf(x, TensorType(x.dtype, shape))


def _is_passed(x: object) -> bool:
    return isinstance(x, Array | TensorSpec) or is_numpy_data(x)


class BoundCall:
    """A call of a staged function, bound to its signature, so that `f(a, b)` and `f(b=b, a=a)` share a `key`.

    `leaves` are the inputs of the trace, in the order of the signature, with each Variable only once. The
    fast path does not bind. It numbers every leaf in the order of the call as written, and then those of
    the default values, which it is given as `defaults`. `numbers` holds that number for each of the `leaves`,
    and `leaf_count` is how many the fast path finds.
    """

    def __init__(self, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        positional, named = list(map(_Argument, args)), {name: _Argument(x) for name, x in kwargs.items()}
        as_written = [*positional, *named.values()]
        self._bound = signature.bind(*positional, **named)
        self.defaults: list[Any] = []
        for name, parameter in signature.parameters.items():
            if name not in self._bound.arguments and parameter.default is not parameter.empty:
                self._bound.arguments[name] = default = _Argument(parameter.default)
                as_written.append(default)
                self.defaults += filter(_is_passed, tree.leaves(default.value))
        self._bound.apply_defaults()

        self.leaves: list[Any] = []
        self.statics: list[Static] = []
        self._variables: dict[int, int] = {}  # the index in `leaves` of each Variable, by its id()
        self._indices: list[int] = []  # the index in `leaves` of each leaf that the split found
        self._arguments, self._found = dict(self._named()), _FunctionArguments()
        self.key = tuple([(name, self._split(name, argument)) for name, argument in self._arguments.items()])

        indices = [self._indices[at] for argument in as_written for at in argument.leaves]
        number_of = {index: number for number, index in enumerate(indices)}
        self.numbers, self.leaf_count = [number_of[index] for index in range(len(self.leaves))], len(indices)

    def _named(self) -> Iterator[tuple[str, _Argument]]:
        for name, given in self._bound.arguments.items():
            if isinstance(given, _Argument):
                yield name, given
            else:  # *args or **kwargs
                pairs = given.items() if isinstance(given, dict) else enumerate(given)
                yield from ((f"{name}[{at!r}]", each) for at, each in pairs)

    def _split(self, name: str, argument: _Argument) -> Hashable:
        """Collect the leaves and the static values of one argument, and return its part of the key."""
        found = self._found
        found.name, found.key, found.statics = name, [], []
        first_leaf, first_node = len(found.leaves), len(found.nodes)
        argument.template = found.add(argument.value, Role.TREE)
        argument.leaves = range(first_leaf, len(found.leaves))
        for position, leaf in enumerate(found.leaves[first_leaf:]):
            index = len(self.leaves)
            if isinstance(leaf, Variable):
                leaf = cast(Variable, resolved(leaf))
                index = self._variables.setdefault(id(leaf), index)
                found.key.append((type(leaf), leaf.trainable, position, index))
            if index == len(self.leaves):
                self.leaves.append(leaf)
            self._indices.append(index)
        for cls, data in found.nodes[first_node:]:
            if cls.__module__ not in ("builtins", "collections"):  # Its methods and data may capture things.
                self.statics += [Static(name, x) for x in (cls, *tree.leaves(data))]
        for x in found.statics:
            if isinstance(x, METHODS):
                self.statics += Static(name, x.__func__), Static(name, x.__self__)
            else:
                self.statics.append(Static(name, x, x is argument.value))
        return tuple(found.key)

    @property
    def nodes(self) -> Sequence[object]:
        """The classes and static data of the trees. The key has their ids, so a cache must hold them."""
        return self._found.nodes

    def index_of(self, variable: Array) -> int | None:
        """The index of a Variable in `leaves`, or None if it was not passed."""
        return self._variables.get(id(resolved(variable)))

    def attrs(self) -> tuple[Any, ...]:
        """The name and the value of each argument that is wholly static, as op callbacks get them."""
        attrs: list[Any] = []
        for name, argument in self._arguments.items():
            if not argument.leaves:
                attrs += name, fill(argument.template, iter(()))
        return tuple(attrs)

    def argument_keys(self) -> dict[str, ArgumentKey]:
        argument_keys = {}
        for name, key in self.key:
            items, structure = tree.flatten(self._arguments[name].value)
            shown = [f"{x.dtype}{list(x.shape)}" if _is_passed(x) else show(x) for x in items[:8]]
            text = shown[0] if structure is None else f"({', '.join(shown)})"
            argument_keys[name] = ArgumentKey(key, text, all(map(_is_passed, items)))
        return argument_keys

    def traced(self, trace: Trace) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments for the function's body, with a new input of the trace for each leaf."""
        stand_ins: list[Array] = []
        for leaf in self.leaves:
            stand_ins.append(tensor := trace.argument(TensorType(leaf.dtype, leaf.shape), leaf))
            if isinstance(leaf, Variable):
                stand_ins[-1] = type(leaf)._holding(tensor, trainable=leaf.trainable, name=leaf.name)
                vars(stand_ins[-1]).update(vars(leaf))
                trace.stand_in(leaf, stand_ins[-1])

        def rebuild(argument: _Argument) -> Any:
            for at, passed in zip(
                argument.leaves, filter(_is_passed, tree.leaves(argument.value)), strict=True
            ):
                trace.numpy_arguments.mark(stand_ins[self._indices[at]], passed)
            return fill(argument.template, (stand_ins[self._indices[at]] for at in argument.leaves))

        return tuple(map(rebuild, self._bound.args)), {
            name: rebuild(x) for name, x in self._bound.kwargs.items()
        }
