"""The types of Python values where paths join, and the tensors that carry a value of each.

A value starts out as `Same`. Where two paths leave different values in a place, `join` opens them only as far
as it must: a dict of which one item differs carries that item alone.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from agog.frontend import tree
from agog.frontend.control import arithmetic, loop_numbers
from agog.frontend.control.bounds import ANY, COUNTER, Bounds
from agog.frontend.control.checks import raise_if
from agog.frontend.control.matching import as_operand, can_hold, describe
from agog.frontend.conversion import as_dtype, from_numpy, stand_in_for
from agog.frontend.dispatch.host_numbers import HostNumber, current, unwrapped
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Extent, Outline, Padded
from agog.frontend.dispatch.stand_ins import SCALAR, Form, form_of, is_stand_in
from agog.frontend.ops.creation import zeros
from agog.frontend.ops.promotion import kind_order
from agog.frontend.staging.captures.guards import is_equal, show
from agog.frontend.staging.captures.kinds import is_plain
from agog.frontend.staging.converting.paths.aliases import is_visible
from agog.frontend.staging.converting.paths.connections import UNREAD
from agog.frontend.staging.converting.paths.places import UNSET
from agog.frontend.tensor import Array, Tensor
from agog.ir import TensorType
from agog.ir.dtypes import DType, boolean, i64
from agog.ir.ops import FLAG, INDEX
from agog.runtime.context import context
from agog.runtime.locations import user_location

NOTHING: Any = object()  # the value on a path that never gets to read it


class Unsettled:
    """What a variable holds if it is set on only some paths, or has no one type. Loading it calls `read`."""

    def __init__(self, name: str, value: Any = None, is_set: Any = None, problem: str = "") -> None:
        self.name, self.value, self.is_set, self.problem = name, value, is_set, problem
        context.trace.converter.has_unsettled = True

    def read(self) -> Any:
        if self.problem:
            context.trace.converter.refusal(f"{self.problem}. It is read at {user_location()}")
            return self
        message = f"cannot access local variable '{self.name}' where it is not associated with a value"
        with context.scope({"is_muted": True}):
            raise_if(~self.is_set, UnboundLocalError, message, self.name)
        return self.value

    def __bool__(self) -> NoReturn:
        raise TypeError(self.problem)


class Type:
    """Each subclass says how its values are carried. The leaves are tensors."""

    def leaf_types(self) -> list[TensorType]:
        return []

    def _leaves(self, x: Any) -> list[Any]:
        return []

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        raise NotImplementedError

    def leaves(self, x: Any) -> list[Any]:
        """Emit the tensors that carry `x`."""
        if x is NOTHING:
            with context.scope({"name_scope": context.name_scope + UNREAD}):
                return [zeros(each.shape, each.dtype) for each in self.leaf_types()]
        return self._leaves(x)

    def parts(self, x: Any) -> Iterator[tuple[Type, Any]]:
        """This type and those in it, each with its part of `x`."""
        yield self, x


@dataclass(eq=False)
class Same(Type):
    """One Python value on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Same):
            return False
        a, b = (_shadowed(x.value) for x in (self, other))
        return a is b or (type(a) is not tuple and _is_constant(a) and _is_constant(b) and is_equal(a, b))

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        return self.value


@dataclass
class Number(Type):
    """A Python bool, int, float or complex number."""

    dtype: DType
    bounds: Bounds

    def leaf_types(self) -> list[TensorType]:
        return [TensorType(self.dtype, ())]

    def _leaves(self, x: Any) -> list[Any]:
        return [arithmetic.exact(x, self.dtype)]

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        return loop_numbers.of_trace().shown(next(leaves), self.bounds)


@dataclass
class Elements(Type):
    """A tensor. With a `form` it is NumPy's, as it has been on every path so far.

    If it may be a Variable or an array from outside, a second leaf is its tag (`origins.py`).
    """

    type: TensorType
    form: Form | None = None
    has_tag: bool = False

    def leaf_types(self) -> list[TensorType]:
        return [self.type, *[INDEX] * self.has_tag]

    def _leaves(self, x: Any) -> list[Any]:
        tags = [context.trace.converter.origins.tag_of(x)] if self.has_tag else []
        x = x.read() if is_stand_in(x) else x
        is_tensor = isinstance(x, Array) and loop_numbers.of_trace().exact(x) is None
        tags = [as_operand(tag, i64) if type(tag) is int else tag for tag in tags]
        return [x if is_tensor else as_operand(x, self.type.dtype), *tags]

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        tensor = next(leaves)
        if self.has_tag:
            context.trace.converter.origins.set_tag(tensor, next(leaves))
        return _in_form(tensor, self.form)


@dataclass
class Lengths(Type):
    """A `Padded`, or with a `form` a stand-in for one. Its `sizes` are ints, and extents with no length."""

    dtype: DType
    sizes: tuple[Any, ...]
    form: Form | None = None

    def _extents(self) -> dict[int, Extent]:
        return Padded(NOTHING, self.sizes).extents

    def leaf_types(self) -> list[TensorType]:
        shape = tuple([x.bound if isinstance(x, Extent) else x for x in self.sizes])
        return [TensorType(self.dtype, shape), *[INDEX] * len(self._extents())]

    def _leaves(self, x: Any) -> list[Any]:
        x = from_numpy(x) if isinstance(x, np.ndarray) else x
        parts: list[Any] = library.extents().widened(x, [x, Padded(NOTHING, self.sizes)]).parts
        return parts

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        outline = Outline(tuple([(axis, x.usual) for axis, x in self._extents().items()]))
        return _in_form(outline.around(leaves), self.form)


def _in_form(x: Any, form: Form | None) -> Any:
    return x if form is None else library.ndarrays().array.NumpyArray.around(x, form)


def _join_forms(a: Form | None, b: Form | None) -> Form | None:
    if a is None or b is None or a.is_scalar or b.is_scalar:
        return a and b and SCALAR
    return Form(a.strides if a.strides == b.strides else None, False, a.is_writable and b.is_writable)


def may_be_written(type: Type) -> bool:
    """Whether it is carried as a tensor that another variable may hold too."""
    return isinstance(type, Elements) or (isinstance(type, Lengths) and type.form is not None)


@dataclass
class Node(Type):
    """A tuple, a list, a dict or another node of a tree, like the `example`."""

    example: Any = dataclasses.field(compare=False)
    children: list[Type]

    def leaf_types(self) -> list[TensorType]:
        return [each for child in self.children for each in child.leaf_types()]

    def _pairs(self, x: Any) -> Iterator[tuple[Type, Any]]:
        is_absent = x is NOTHING or x is UNSET
        items = [NOTHING] * len(self.children) if is_absent else tree.children_like(self.example, x)
        return zip(self.children, items or (), strict=True)

    def _leaves(self, x: Any) -> list[Any]:
        return [leaf for child, item in self._pairs(x) for leaf in child.leaves(item)]

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        return _with_children(self.example, [child.build(leaves, name) for child in self.children])

    def parts(self, x: Any) -> Iterator[tuple[Type, Any]]:
        yield self, x
        for child, item in self._pairs(x):
            yield from child.parts(item)


@dataclass
class Maybe(Type):
    """A variable that some path leaves unset. A last leaf says whether it is set."""

    inner: Type

    def leaf_types(self) -> list[TensorType]:
        return [*self.inner.leaf_types(), FLAG]

    def _leaves(self, x: Any) -> list[Any]:
        is_set = x.is_set if type(x) is Unsettled else as_operand(x is not UNSET)
        return [*self.inner.leaves(_unwrapped(x)), is_set]

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        return Unsettled(name, self.inner.build(leaves, name), next(leaves))

    def parts(self, x: Any) -> Iterator[tuple[Type, Any]]:
        yield self, x
        yield from self.inner.parts(_unwrapped(x))


def _unwrapped(x: Any) -> Any:
    return x.value if type(x) is Unsettled else NOTHING if x is UNSET else x


@dataclass
class Conflict(Type):
    """No type fits. The part at `path` is described for two paths. `problem` is the whole message."""

    first: str = ""
    second: str = ""
    path: str = ""
    problem: str = ""

    def build(self, leaves: Iterator[Tensor], name: str) -> Any:
        return Unsettled(name, problem=self.problem)


def _shadowed(x: Any) -> Any:
    """`a += 1` leaves the shadow of an array where the array was."""
    return stand_in if issubclass(type(x), np.ndarray) and (stand_in := stand_in_for(x)) is not None else x


def _is_constant(x: Any) -> bool:
    return is_plain(x) and type(x) is not HostNumber


def _with_children(example: Any, children: Sequence[Any]) -> Any:
    kind = tree.node_type(type(example))
    assert kind is not None
    return kind.join(kind.split(example)[1], children)


def opened(type: Type) -> Type:
    """A `Same` as a type that can hold other values too, if there is one."""
    if not isinstance(type, Same):
        return type
    x, numbers = type.value, loop_numbers.of_trace()
    if isinstance(x, Unsettled):
        return Conflict(problem=x.problem) if x.problem else Maybe(Same(x.value))
    if (exact := numbers.exact(x)) is not None:
        return Number(exact.dtype, numbers.bounds(x) or ANY)
    if current(x).__class__ in (bool, int, float, complex):
        bounds = arithmetic.bounds_of(x)
        return Number(loop_numbers.exact_dtype(x), bounds) if bounds.is_within(ANY) else type
    may_be_an_origin = context.trace.converter.origins.may_be_one
    if isinstance(x, Array):
        return Elements(x._spec.type, None, may_be_an_origin(x))
    if isinstance(x, np.number | np.bool_) or (isinstance(x, np.ndarray) and x.dtype.kind in "biufc"):
        form, dtype, sizes = (
            form_of(x),
            as_dtype(x.dtype),
            tuple(map(unwrapped, getattr(x, "sizes", x.shape))),
        )
        is_fixed = not any(isinstance(size, Extent) for size in sizes)
        return (
            Elements(TensorType(dtype, sizes), form, may_be_an_origin(x))
            if is_fixed
            else Lengths(dtype, _without_lengths(sizes), form)
        )
    if isinstance(x, Padded):
        return Lengths(x.dtype, _without_lengths(x.sizes))
    if x is not None and (kind := tree.node_type(x.__class__)) is not None:
        return Node(x, list(map(Same, kind.split(x)[0])))
    return type


def _without_lengths(sizes: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x._replace(length=NOTHING) if isinstance(x, Extent) else x for x in sizes])


def _tensors_in(x: Any) -> list[Any]:
    x = _shadowed(x)
    found: list[Any] = x.parts() if is_stand_in(x) else [x.padded if isinstance(x, Padded) else x]
    return found


def detached(type: Type) -> Type:
    """The type, opened wherever it holds a tensor of a region that has ended."""
    if isinstance(type, Same):
        held = [type.value.value, type.value.is_set] if isinstance(type.value, Unsettled) else type.value
        tensors = (x for leaf in tree.leaves(held) for x in _tensors_in(leaf))
        if all(is_visible(x) for x in tensors if isinstance(x, Array)):
            return type
    match type := opened(type):
        case Node():
            return Node(type.example, list(map(detached, type.children)))
        case Maybe():
            return Maybe(detached(type.inner))
    return type


def join(a: Type, b: Type, is_loop: bool = False) -> Type:
    """The type that holds both. In a loop, `a` is that of the last attempt, and ints' bounds are widened."""
    if a == b:
        return a
    for one, other in (a, b), (b, a):
        if isinstance(one, Same) and one.value is NOTHING:
            return detached(other)
    for one, other in (a, b), (b, a):
        if isinstance(one, Same) and one.value is UNSET:
            whole = opened(other) if isinstance(other, Same) and isinstance(other.value, Unsettled) else other
            return detached(whole) if isinstance(whole, Maybe | Conflict) else Maybe(detached(whole))
    x, y = opened(a), opened(b)
    if isinstance(x, Conflict) or isinstance(y, Conflict):
        return x if isinstance(x, Conflict) else y
    if isinstance(x, Maybe) or isinstance(y, Maybe):
        first, second = (new.inner if isinstance(new, Maybe) else old for old, new in ((a, x), (b, y)))
        return inner if isinstance(inner := join(first, second, is_loop), Conflict) else Maybe(inner)
    return _join_opened(x, y, is_loop) or Conflict(_describe(a), _describe(b))


def _join_opened(x: Type, y: Type, is_loop: bool) -> Type | None:
    match x, y:
        case Number(), Number():
            dtype, bounds = max(x.dtype, y.dtype, key=kind_order), x.bounds.hull(y.bounds)
            if dtype is not i64:
                bounds = (Bounds(0, 1) if dtype is boolean else ANY)._replace(is_data=bounds.is_data)
            elif is_loop and bounds[:2] != x.bounds[:2]:
                bounds = bounds.widened()
            return Number(dtype, bounds)
        case (Number() as number, Elements() as tensor) | (Elements() as tensor, Number() as number):
            return tensor if can_hold(tensor.type, _example(number)) else None
        case Elements(), Elements():
            form = _join_forms(x.form, y.form)
            has_tag = (x.has_tag or y.has_tag) and form is not SCALAR
            return Elements(x.type, form, has_tag) if x.type == y.type else None
        case Lengths() | Elements(), Lengths() | Elements():
            return _join_lengths(*(_as_lengths(each) for each in (x, y)))
        case Node(), Node():
            return _join_nodes(x, y, is_loop)
    return None


def _example(number: Number) -> Any:
    return loop_numbers.example(*number.leaf_types())


def _as_lengths(x: Any) -> Lengths:
    return x if isinstance(x, Lengths) else Lengths(x.type.dtype, x.type.shape, x.form)


def _join_lengths(x: Lengths, y: Lengths) -> Lengths | None:
    if x.dtype is not y.dtype or len(x.sizes) != len(y.sizes):
        return None
    sizes = []
    for pair in zip(x.sizes, y.sizes, strict=True):
        if not any(isinstance(each, Extent) for each in pair):
            if pair[0] != pair[1]:
                return None
            sizes.append(pair[0])
            continue
        a, b = (each if isinstance(each, Extent) else Extent(NOTHING, each, each) for each in pair)
        sizes.append(Extent(NOTHING, max(a.bound, b.bound), a.usual if a.usual == b.usual else None))
    return Lengths(x.dtype, tuple(sizes), _join_forms(x.form, y.form))


def _join_nodes(x: Node, y: Node, is_loop: bool) -> Type | None:
    others = tree.children_like(x.example, _with_children(y.example, y.children))
    if others is None:
        return None
    if isinstance(x.example, dict) and list(x.example) != list(y.example):
        return Conflict(*(f"a dict with its keys in the order {list(each.example)}" for each in (x, y)))
    children = [join(*pair, is_loop) for pair in zip(x.children, others, strict=True)]
    for path, child in zip(tree.child_paths(x.example), children, strict=True):
        if isinstance(child, Conflict):
            return dataclasses.replace(child, path=path + child.path)
    return Node(x.example, children)


def _describe(type: Type) -> str:
    match opened(type):
        case Number() as number:
            return f"a Python {_example(number).__class__.__name__}"
        case Elements() as tensor:
            return describe(tensor.type)
        case Lengths() as padded:
            return f"{padded.dtype} of {len(padded.sizes)} axes, with a run-time length"
        case Node() as node:
            return describe(node.example)
        case Same() as same if is_plain(same.value) or callable(same.value):
            return show(same.value)
    return f"an object of class {vars(type)['value'].__class__.__name__}"


def as_counters(type: Type) -> Type:
    """The first guess for a variable that a loop sets: any tensor of its type, or a number that counts."""
    x = opened(type)
    if isinstance(x, Number) and x.dtype is not boolean:
        return Number(x.dtype, x.bounds.widened() if x.dtype is i64 else x.bounds)
    is_value = (
        isinstance(x, Elements) and isinstance(type, Same) and isinstance(type.value, Tensor | np.generic)
    )
    return x if is_value else type


def narrowed(head: Type, exact: Type) -> Type:
    """For an int that a step leaves within small bounds, as `% m` does, those bounds."""
    is_small = isinstance(exact, Number) and exact.dtype is i64 and exact.bounds.is_within(COUNTER, -1)
    return exact if is_small else head
