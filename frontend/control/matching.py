"""Checks and converts the arguments of control flow and transforms, and reports where two trees differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from agog.frontend import tree
from agog.frontend.dispatch.padded import Padded, refusal
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.promotion import kind_order, own_dtype
from agog.frontend.tensor import Array, Tensor
from agog.ir import TensorType, Value
from agog.ir.dtypes import DType
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE, Device
from agog.runtime.locations import user_location


def is_number(x: object) -> bool:
    """Whether it is a Python number, which has no dtype of its own."""
    return isinstance(x, int | float | complex) and not isinstance(x, np.generic)


def as_leaf(x: Any, dtype: DType | None = None) -> Tensor:
    """`x` as a tensor, converted without firing op callbacks."""
    return _converted(x, dtype, None)


def as_operand(x: Any, dtype: DType | None = None) -> Tensor:
    """Like `as_leaf`, but data from Python or NumPy follows the other operands to their device."""
    return _converted(x, dtype, ANYWHERE)


def _converted(x: Any, dtype: DType | None, device: Device | None) -> Tensor:
    if type(x) is Tensor and dtype is None:
        return x
    with context.scope({"is_muted": True}):
        return asarray(x, dtype, device=device)


def type_of(x: Any) -> TensorType:
    if is_number(x):
        return TensorType(own_dtype(x), ())
    return x.type if isinstance(x, Value) else as_leaf(x)._spec.type


def can_hold(type: TensorType, x: Any) -> bool:
    """Whether `x` has this type, or is a Python number that can take it."""
    if is_number(x):
        return not type.shape and kind_order(own_dtype(x)) <= kind_order(type.dtype)
    return type_of(x) == type


def describe(x: Any) -> str:
    """A few words on a leaf or a tree, for messages."""
    if isinstance(x, TensorType):
        return f"{x.dtype} of shape {x.shape}"
    if is_number(x):
        return f"the Python {type(x).__name__} {x}"
    if isinstance(x, Value | Array | np.ndarray | np.generic):
        return describe(type_of(x))
    return (
        "None" if x is None else f"a dict with {tree.outline(x)}" if isinstance(x, dict) else tree.outline(x)
    )


class Pair(NamedTuple):
    """The values at the same path in two trees."""

    path: str
    first: Any
    second: Any


# Tensors from outside a branch or loop, each with the type that would have made it fit there.
WantedTypes: TypeAlias = Sequence[tuple[Array, TensorType]]


class NestedTypeError(TypeError):
    """A mismatch that an enclosing loop may fix, if a `wanted` tensor is a Python number in its carry."""

    wanted: WantedTypes = ()


class Mismatch(NamedTuple):
    """Matches two trees, and words the error if they differ.

    The message reads "{op}: {root}[0] is ... {first}, but ... {second}. {cure}".
    """

    op: str
    root: str
    first: str
    second: str
    cure: str

    def error(self, pair: Pair, wanted: WantedTypes = ()) -> TypeError:
        message = (
            f"{self.op}: {pair.path} is {describe(pair.first)} {self.first}, but {describe(pair.second)} "
            f"{self.second} (at {user_location()}). {self.cure}"
        )
        if not wanted or context.trace is None:
            return TypeError(message)
        error = NestedTypeError(message)
        error.wanted = wanted
        return error

    def pairs(self, first: Any, second: Any, path: str | None = None) -> Iterator[Pair]:
        """The leaves of two trees of one structure, in the order of the first."""
        here = Pair(self.root if path is None else path, first, second)
        kind = tree.node_type(type(first))
        if kind is None and tree.node_type(type(second)) is None:
            for x in first, second:
                require_leaf(self.op, here.path, x)
            yield here
            return
        if kind is None or (others := tree.children_like(first, second)) is None:
            raise self.error(here)
        for suffix, child, other in zip(tree.child_paths(first), kind.split(first)[0], others, strict=True):
            yield from self.pairs(child, other, here.path + suffix)


def require_leaf(op: str, path: str, x: Any) -> None:
    if isinstance(x, Padded):
        cure = "Use the whole tensor and slice it where it is needed, or fix the shape with x.reshape(shape)"
        raise refusal(f"{op}: {path}", cure)
    if not isinstance(x, Value | Array | np.ndarray | np.number | np.bool_ | int | float | complex):
        raise TypeError(
            f"{op}: {path} is a {type(x).__name__}, but must be a tensor, a number or a tree of them "
            f"(at {user_location()})"
        )


def named_leaves(op: str, root: str, x: Any) -> list[tuple[str, Any]]:
    """Each leaf with its path. All must be tensors or numbers."""
    return [(path, leaf) for path, leaf, _ in Mismatch(op, root, "", "", "").pairs(x, x)]


def require_functions(op: str, **functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"{op}: {name} must be a function, not {describe(function)} (at {user_location()})"
            )


def with_tensors(arguments: Any) -> Any:
    """The arguments with NumPy data converted to tensors, so that a traced value can index it."""
    is_numpy, trace = np.ndarray | np.number | np.bool_, context.trace

    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, is_numpy):
            return leaf
        return as_leaf(leaf) if trace is None else trace.numpy_arguments.mark(as_leaf(leaf), leaf)

    def converted(x: Any) -> Any:
        has_any = any(isinstance(leaf, is_numpy) for leaf in tree.leaves(x))
        return tree.map(stand_in, x) if has_any else x

    return [converted(x) for x in arguments]
