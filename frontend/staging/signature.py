"""Binds a call of a staged function to its parameters, and defines `TensorSpec`.

`dispatch/arguments.py` splits each argument into leaves and a key. This adds what only functions need:
parameter names, default values, and one input for a Variable that is passed twice.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.arguments import Arguments, is_array_data
from agog.frontend.dispatch.host_numbers import can_vary
from agog.frontend.dispatch.stand_ins import Form, form_of
from agog.frontend.dispatch.statics import METHODS, goes_by_identity, static_key
from agog.frontend.ops.promotion import as_int, as_items
from agog.frontend.staging.captures.guards import show
from agog.frontend.tensor import Array, DTypeLike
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


class Passing(NamedTuple):
    """The arguments that the key leaves out, unless they are tensors, and which of them are not copied."""

    by_path: frozenset[str] = frozenset()
    uncopied: frozenset[str] = frozenset()


class ArgumentKey(NamedTuple):
    """One argument's part of a call's key, and how a message shows the argument."""

    key: Hashable
    shown: str
    has_tensors: bool


class _Argument:
    """One argument of a call. `BoundCall._split` gives it its part of the leaves."""

    leaves = range(0)  # indices into `_FunctionArguments.leaves`

    def __init__(self, value: Any, position: int | None = None) -> None:
        self.value, self.position = value, position


class _FunctionArguments(Arguments):
    """Also accepts a `TensorSpec` as a leaf. Errors blame the argument called `name`."""

    name, keeps_numpy = "", True

    def _add_numpy(self, x: Any, role: Role, depth: int) -> Any:
        if self.keeps_numpy:
            self.key += x.__class__, form_of(x)
        return super()._add_numpy(x, role, depth)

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


def is_passed(x: object) -> bool:
    return isinstance(x, Array | TensorSpec) or is_array_data(x)


def _is_mutable_tree(x: Any) -> bool:
    if isinstance(x, tuple):
        return any(map(_is_mutable_tree, x))
    return x is not None and tree.node_type(type(x)) is not None


class BoundCall:
    """A call of a staged function, bound to its signature, so that `f(a, b)` and `f(b=b, a=a)` share a `key`.

    `leaves` are the inputs of the trace, in the order of the signature, with each Variable only once. The
    fast path does not bind. It numbers every leaf in the order of the call as written, and then those of
    the default values, which it is given as `defaults`. `numbers` holds that number for each of the `leaves`,
    and `leaf_count` is how many the fast path finds.

    `values` has each argument by its name, such as "x" or "args[0]", and `positions` its place in the call as
    written. Those in `by_path` add no leaves, and nothing to the key. Those that are `specified` by an
    input signature are tensors in the body.
    """

    def __init__(
        self,
        signature: inspect.Signature,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        passing: Passing,
        specified: Collection[str] = (),
    ) -> None:
        self.specified = specified
        positional = [_Argument(x, at) for at, x in enumerate(args)]
        named = {name: _Argument(x, at) for at, (name, x) in enumerate(kwargs.items(), len(args))}
        as_written = [*positional, *named.values()]
        self._bound, self.passing = signature.bind(*positional, **named), passing
        for name, parameter in signature.parameters.items():
            if name not in self._bound.arguments and parameter.default is not parameter.empty:
                self._bound.arguments[name] = default = _Argument(parameter.default)
                as_written.append(default)
        self._bound.apply_defaults()
        self._arguments, self._found = dict(self._named()), _FunctionArguments()
        self.values = {name: x.value for name, x in self._arguments.items()}
        self.positions = {name: x.position for name, x in self._arguments.items() if x.position is not None}
        self.by_path = {
            x for x in passing.by_path if x in self.values and not isinstance(self.values[x], Array)
        }
        # The fast path does not see a default, so guards must find what may change in one.
        self.by_path |= {
            name for name, x in self._arguments.items() if x.position is None and _is_mutable_tree(x.value)
        }
        self.uncopied = passing.uncopied & self.by_path

        self.leaves: list[Any] = []
        self.statics: list[Any] = []  # The key has the ids of some of these.
        self._variables: dict[int, int] = {}  # the index in `leaves` of each Variable, by its id()
        self._indices: list[int] = []  # the index in `leaves` of each leaf that the split found
        self.key = tuple([(name, self._split(name, argument)) for name, argument in self._arguments.items()])

        indices = [self._indices[at] for argument in as_written for at in argument.leaves]
        number_of = {index: number for number, index in enumerate(indices)}
        self.numbers, self.leaf_count = [number_of[index] for index in range(len(self.leaves))], len(indices)
        defaults = (x.value for x in as_written if x.position is None and x.leaves)
        self.defaults = [leaf for x in defaults for leaf in tree.leaves(x) if is_passed(leaf)]

    def _named(self) -> Iterator[tuple[str, _Argument]]:
        for name, given in self._bound.arguments.items():
            if isinstance(given, _Argument):
                yield name, given
            else:  # *args or **kwargs
                pairs = given.items() if isinstance(given, dict) else enumerate(given)
                yield from ((f"{name}[{at!r}]", each) for at, each in pairs)

    def _split(self, name: str, argument: _Argument) -> Hashable:
        """Collect the leaves and the static values of one argument, and return its part of the key."""
        if name in self.by_path:
            return ("by path", name in self.uncopied)
        found = self._found
        found.name, found.key, found.statics = name, [], []
        found.keeps_numpy = name not in self.specified
        first_leaf = len(found.leaves)
        try:
            found.add(argument.value, Role.TREE)
        except RecursionError:
            raise tree.too_deep(argument.value, f"the argument {name}") from None
        argument.leaves = range(first_leaf, len(found.leaves))
        for position, leaf in enumerate(found.leaves[first_leaf:]):
            index = len(self.leaves)
            if isinstance(leaf, Variable):
                index = self._variables.setdefault(id(leaf), index)
                found.key.append((type(leaf), leaf.trainable, position, index))
            if index == len(self.leaves):
                self.leaves.append(leaf)
            self._indices.append(index)
        for x in found.statics:
            self.statics += (x.__func__, x.__self__) if isinstance(x, METHODS) else (x,)
        return tuple(found.key)

    @property
    def numpy_integers(self) -> list[str]:
        """The arguments such as a `np.int64`. They may be sizes, so they are passed as ints are."""
        return [name for name, x in self.values.items() if issubclass(type(x), np.integer)]

    @property
    def nodes(self) -> Sequence[object]:
        """The classes and static data of the trees. The key has their ids, so a cache must hold them."""
        return self._found.nodes

    def index_of(self, variable: Array) -> int | None:
        """The index of a Variable in `leaves`, or None if it was not passed."""
        return self._variables.get(id(variable))

    def attrs(self) -> tuple[Any, ...]:
        """The name and the value of each argument that is wholly static, as op callbacks get them."""
        static = (name for name, x in self.values.items() if not any(map(is_passed, tree.leaves(x))))
        return tuple([x for name in static for x in (name, self.values[name])])

    def outline(self, name: str) -> tuple[int, dict[str, int]]:
        """A hash of an argument without its numbers and plain objects, and a hash of each number by path."""
        parts, numbers = [], {}
        for path, x in tree.with_paths(self.values[name], name):
            if can_vary(x) and not is_passed(x):
                numbers[path] = hash(static_key(x))
            is_open = path in numbers or (goes_by_identity(x) and not callable(x))
            parts.append((path, type(x) if is_open or is_passed(x) else static_key(x)))
        types = [part for part in dict(self.key)[name] if isinstance(part, TensorType | Form)]  # type: ignore[attr-defined]
        nodes = hash(tuple(parts)), hash(tuple(types))
        return hash(nodes), numbers

    def argument_keys(self) -> dict[str, ArgumentKey]:
        argument_keys = {}
        for name, key in self.key:
            items, structure = tree.flatten(self._arguments[name].value)
            shown = [
                f"{x.dtype}{list(x.shape)}" if is_passed(x) and hasattr(x, "dtype") else show(x)
                for x in items[:8]
            ]
            text = shown[0] if structure is None else f"({', '.join(shown)})"
            argument_keys[name] = ArgumentKey(key, text, all(map(is_passed, items)))
        return argument_keys

    def leaves_of(self, name: str) -> list[int]:
        """The index in `leaves` of each leaf of an argument."""
        return [self._indices[at] for at in self._arguments[name].leaves]

    def arranged(self, values: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments for the function's body, from a value for each name."""
        new = {id(argument): values[name] for name, argument in self._arguments.items()}
        kwargs = {name: new[id(x)] for name, x in self._bound.kwargs.items()}
        return tuple([new[id(x)] for x in self._bound.args]), kwargs
