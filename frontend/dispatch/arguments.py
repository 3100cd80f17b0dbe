"""Splits the arguments of a call into leaves, which are passed at run time, and a static cache key.

Ops and staged functions share this walk. What an argument becomes depends on the `Role` of its parameter:

    Role       A tensor is       A Python number is   Example
    OPERAND    a leaf            a `Weak` leaf        both arguments of `ag.add`
    INDEX      a leaf            a `Weak` leaf        the index of `x[i, j : j + 2]`
    TREE       a leaf            static               every argument of a staged function
    STATIC     read, and static  static               `axis`

The fast path makes the same split in native code (`runtime/native/fast_path/keys.py`). The two must find the
same leaves in the same order, and calls that share a native key must share a key here.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, ClassVar

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import element_types, from_literal, holds_arrays, widest_dtype
from agog.frontend.dispatch.host_numbers import HostNumber, pinned, unwrapped
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Extent, Outline, Padded, TracedSlice, extent_of, refusal
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.dispatch.statics import (
    from_foreign,
    from_numpy_as,
    is_foreign_array,
    static_key,
    teach_fast_path,
)
from agog.frontend.dispatch.weak import MovingSlice, Weak, input_for
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, symbol_of, value_of
from agog.ir.dtypes import bf16, i64
from agog.ir.sizes import Size
from agog.ir.types import MAX_RANK, TensorType
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native.structs import Role

_LOW, _HIGH = i64.limits
_OPERANDS = Array, float, int, Weak, np.ndarray, np.generic, list, tuple, range, Number, Padded
_PLAIN = {int, float, bool, str}
_PLAIN_BOUNDS = {int, type(None)}
_TREE, _OPERAND, _INDEX, _STATIC = Role.TREE, Role.OPERAND, Role.INDEX, Role.STATIC
_STATIC_ARGUMENT = "a size, an axis or another static argument"  # as errors name it
_LEAF, _NUMBER = object(), object()  # the positions of a leaf and of an op's static int in a template


def is_operand(x: object) -> bool:
    """Any number counts, even one that ops refuse: else `x == Fraction(1)` would quietly be False."""
    return isinstance(x, _OPERANDS)


def is_array_data(x: object) -> bool:
    """Whether `x` is an array of NumPy or another library, or a NumPy number: it becomes a tensor."""
    if isinstance(x, np.generic):
        return isinstance(x, np.number | np.bool_) or bf16 == x.dtype
    return isinstance(x, np.ndarray) or is_foreign_array(type(x))


class Arguments:
    """Accumulates the split of a call, one argument at a time, depth first.

    `key` holds the ids of some objects, so whoever caches it must keep the `statics` and the `nodes` alive,
    or drop the entry when they die. Subclasses handle further types by overriding `_add_other`.
    """

    max_depth: ClassVar[int | None] = None

    def __init__(self) -> None:
        self.leaves: list[Any] = []
        self.key: list[object] = []
        self.statics: list[object] = []
        self.nodes: list[tuple[type, Any]] = []  # the class and static data of each node but tuples and lists

    def add(self, x: Any, role: Role, depth: int = 0) -> Any:
        """Split one argument, and return its template: what `fill` needs to rebuild it around new leaves."""
        cls = type(x)
        if role is not _STATIC and isinstance(x, Array):
            return self._add_leaf(x, x._spec.type)
        if cls is HostNumber:
            return self._add_host_number(x, role, depth)
        if cls is Size:
            return self._add_operand(Weak.of_size(x)) if role in (_OPERAND, _INDEX) else self._add_static(x)
        if cls in _PLAIN:
            if role in (_OPERAND, _INDEX) and (cls is float or (cls is int and _LOW <= x <= _HIGH)):
                return self._add_operand(Weak(x))
            return self._add_static(x)
        if isinstance(x, np.ndarray | np.generic) and (role is not _TREE or is_array_data(x)):
            teach_fast_path(cls)
            return self._add_numpy(x, role, depth)
        if cls is slice and role is not _TREE:
            return self._add_slice(x, role)
        if cls in (tuple, list) and not _is_data(x, role, depth):
            return cls(self._add_children(x, cls, role, depth))
        if role is _TREE and (kind := tree.node_type(cls)) is not None:
            teach_fast_path(cls)
            children, data = kind.split(x)
            self.nodes.append((cls, data))
            tag = cls, static_key(data)
            return tree.TreeDef(cls, data, tuple(self._add_children(list(children), tag, role, depth)))
        if role is _TREE and is_foreign_array(cls):
            teach_fast_path(cls)
            return self.add(from_foreign(x, role), role, depth + 1)
        return self._add_other(x, role, depth)

    def _add_numpy(self, x: Any, role: Role, depth: int) -> Any:
        return self.add(from_numpy_as(x, role), role, depth + 1)

    def _add_host_number(self, x: HostNumber, role: Role, depth: int) -> Any:
        """As an operand, a number that changes between staged calls is an input of the graph."""
        if x.symbol is not None:
            return self.add(unwrapped(x), role, depth)
        if role not in (_OPERAND, _INDEX) or (tensor := input_for(x)) is None:
            return self.add(pinned(x), role, depth)
        if isinstance(x.value, np.generic):
            return self.add(tensor, role, depth)
        return self._add_operand(Weak(x.value, origin=x))

    def _add_other(self, x: Any, role: Role, depth: int) -> Any:
        teach_fast_path(type(x))
        return self._add_static(x)

    def _add_static(self, x: Any) -> Any:
        self.statics.append(x)
        self.key.append(static_key(x))
        return x

    def _add_leaf(self, x: object, key: Hashable) -> object:
        self.leaves.append(x)
        self.key.append(key)
        return _LEAF

    def _add_operand(self, x: Array | Weak) -> Any:
        return self._add_leaf(x, x._spec.type if isinstance(x, Array) else (Weak, x.type, x.data is None))

    def _add_children(self, children: Sequence[Any], tag: object, role: Role, depth: int) -> list[Any]:
        if self.max_depth is not None and depth > self.max_depth:
            raise ValueError(f"lists can be nested at most {self.max_depth} deep")
        self.key.append((tag, len(children)))
        return [self.add(child, role, depth + 1) for child in children]

    def _add_slice(self, x: slice, role: Role) -> Any:
        """In an index, only the length of `i : i + n` is static, so that one program serves every `i`."""
        start, stop = _as_bound(x.start), _as_bound(x.stop)
        are_ints = role is _INDEX and start.__class__ is stop.__class__ is int
        if are_ints and 0 <= start <= _HIGH and 0 <= stop <= _HIGH:
            self.key.append(MovingSlice)
            length = self._add_static(unwrapped(stop - start))
            return MovingSlice(self.add(start, _INDEX), length, self.add(x.step, _STATIC))
        self.key.append(slice)
        return slice(*(self.add(part, _STATIC) for part in (x.start, x.stop, x.step)))


def _as_bound(x: Any) -> Any:
    return int(x) if issubclass(type(x), np.integer) else x


def fill(template: Any, leaves: Iterator[Any], numbers: Iterator[int]) -> Any:
    """Rebuild an argument from the template that `Arguments.add` gave, with new leaves and static ints."""
    cls, part = type(template), functools.partial(fill, leaves=leaves, numbers=numbers)
    if template is _LEAF or template is _NUMBER:
        return next(leaves if template is _LEAF else numbers)
    if cls in (tuple, list):
        return cls(map(part, template))
    if cls is slice:
        return slice(*map(part, (template.start, template.stop, template.step)))
    if cls is MovingSlice:
        return MovingSlice(*map(part, template))
    if cls is Outline:
        return template.around(leaves)
    if cls is Extent:
        return template._replace(length=next(leaves))
    if cls is TracedSlice:
        return template._replace(
            start=part(template.start), stop=part(template.stop), step=part(template.step)
        )
    if cls is tree.TreeDef and (kind := tree.node_type(template.type)) is not None:
        return kind.join(template.data, list(map(part, template.children)))
    return template


class OpArguments(Arguments):
    """The split of a call of an op. Ops also convert what NumPy would accept, such as a list as an operand.

    The fast path cannot repeat some of those conversions. The call is then not `repeatable`, and must not
    get a dispatch-cache entry. If it `has_extents`, the op's rule in `ops/extents/` replaces its body.
    """

    max_depth = MAX_RANK

    def __init__(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], roles: Mapping[int | str, Role]
    ) -> None:
        super().__init__()
        self.repeatable, self.has_extents = True, False
        self.numbers: list[int] = []  # its static ints
        self._positions: set[int] = set()  # where those are in the key
        self._args = [self.add(x, roles.get(at, _STATIC)) for at, x in enumerate(args)]
        self._kwargs = {name: self.add(x, roles.get(name, _STATIC)) for name, x in kwargs.items()}
        self.cache_key = len(args), *kwargs, *self.key

    @property
    def held(self) -> list[object]:
        """The objects that a cache must keep alive for as long as it has this call's key."""
        return [*self.statics, *self.nodes]

    @property
    def key_without_numbers(self) -> tuple[Any, ...]:
        """The key that it shares with the calls that differ only in their static ints."""
        return *self.cache_key[: 1 + len(self._kwargs)], *(
            _NUMBER if at in self._positions else x for at, x in enumerate(self.key)
        )

    @property
    def has_symbols(self) -> bool:
        shapes = (x._spec.type.shape for x in self.leaves if isinstance(x, Array))
        return any(Size in map(type, sizes) for sizes in (self.numbers, *shapes))

    def replaced(self, leaves: list[Any], numbers: list[int]) -> OpArguments:
        """A copy for tracing, with other `numbers`, and with a type in the place of each tensor."""
        twin = copy.copy(self)
        twin.leaves, twin.numbers = leaves, numbers
        return twin

    def traced(self, trace: Trace) -> tuple[list[Any], dict[str, Any]]:
        """The arguments for the op's body, with a new input of the trace for each leaf."""
        leaves = (_traced(x, trace) for x in self.leaves)
        numbers = iter(self.numbers)
        return fill(self._args, leaves, numbers), {
            name: fill(x, leaves, numbers) for name, x in self._kwargs.items()
        }

    def _add_static(self, x: Any) -> Any:
        super()._add_static(x)
        if type(x) not in (int, Size):
            return x
        self.numbers.append(x)
        self._positions.add(len(self.key) - 1)
        return _NUMBER

    def _add_host_number(self, x: HostNumber, role: Role, depth: int) -> Any:
        self.repeatable = False
        return super()._add_host_number(x, role, depth)

    def _add_slice(self, x: slice, role: Role) -> Any:
        if {type(x.start), type(x.stop), type(x.step)} <= _PLAIN_BOUNDS:
            return super()._add_slice(x, role)
        if any(map(is_stand_in, (x.start, x.stop, x.step))):
            self.repeatable = False
            x = slice(*(end.tensor() if is_stand_in(end) else end for end in (x.start, x.stop, x.step)))
        if context.trace is not None and _varies(x.step):
            x.step._convert(_STATIC_ARGUMENT)  # raises, even if it is the length of an extent
        if role is not _INDEX or context.trace is None or not (_varies(x.start) or _varies(x.stop)):
            return super()._add_slice(x, role)
        self.has_extents, distance = True, _distance(x.start, x.stop)
        self.key.append((TracedSlice, distance, reach := _reach(x.start, x.stop)))
        start, stop = (self.add(end, _INDEX if _is_bound(end) else _STATIC) for end in (x.start, x.stop))
        return TracedSlice(start, stop, self.add(x.step, _STATIC), distance, reach)

    def _add_other(self, x: Any, role: Role, depth: int) -> Any:
        cls = type(x)
        if cls is Padded:
            if role is _STATIC:
                raise refusal(_STATIC_ARGUMENT)
            self.has_extents = True
            self.key.append(x.outline)
            for part in x.parts:
                self._add_operand(part)
            return x.outline
        if isinstance(x, Array) and (extent := extent_of(x)) is not None:
            self.has_extents = True
            self.key.append((Extent, extent.bound, extent.usual))
            return extent._replace(length=self._add_operand(x))
        if isinstance(x, Array):
            return self.add(x._convert(_STATIC_ARGUMENT).tolist(), role)
        if cls is Weak:
            return self._add_operand(x)
        if role is _OPERAND and isinstance(x, complex):
            self.repeatable = False  # The fast path would key it by its address.
            return self._add_operand(Weak(None, from_literal(np.array(x, np.complex128))))
        if isinstance(x, int | float):  # a subclass, such as an IntEnum
            self.repeatable = False
            return self.add(int(x) if isinstance(x, int) else float(x), role, depth)
        if role in (_STATIC, _INDEX) and hasattr(cls, "__index__"):
            self.repeatable = False  # The same object may give another number next time.
            return self.add(operator.index(x), role, depth)
        if isinstance(x, tuple | list | range):
            self.repeatable &= cls in (tuple, list)
            if _is_data(x, role, depth):
                return self._add_operand(_data(x, role))
            return self.add(list(x) if isinstance(x, list) else tuple(x), role, depth)
        if role is _STATIC and x is not None and (contents := _contents(x)) is not None:
            self.repeatable = False  # The fast path would key it by its address, and miss a change inside it.
            count, positions = len(self.numbers), set(self._positions)
            self.add(contents, role, depth + 1)
            self.numbers[count:], self._positions = [], positions  # The body gets the container as it is.
        return super()._add_other(x, role, depth)


def _varies(x: object) -> bool:
    """Whether `x` is a tensor whose elements a trace cannot know."""
    return isinstance(x, Array) and bool(x._marks or symbol_of(x))


def _is_bound(x: object) -> bool:
    return isinstance(x, Array | int | np.integer)


def _reach(start: Any, stop: Any) -> int:
    """The `reach` of a `TracedSlice`. The range of an end is known if it comes from a loop's index."""
    numbers = context.trace.numbers

    def limits(end: Any) -> tuple[int, int]:
        return (end, end) if type(end) is int else ((numbers and numbers.bounds(end)) or (_LOW, _HIGH))[:2]

    (low, _), (least, high) = limits(0 if start is None else start), limits(stop)
    return high if min(low, least) >= 0 else _HIGH


def _distance(start: object, stop: object) -> int | None:
    """`stop - start`, if it is a constant. It is None for ints of under 32 bits, which may overflow."""
    from agog.passes.analysis.distances import distance  # Few programs need it.

    if not isinstance(start, Array) or not isinstance(stop, Array) or start.dtype.bits < 32:
        return None
    return distance(value_of(start), value_of(stop))


def _is_data(x: Sequence[Any], role: Role, depth: int) -> bool:
    """Whether a sequence holds the elements of one tensor: `x + [1, 2]` or `x[[0, 2]]`, not `x[0, 2]`."""
    return role is _OPERAND or (role is _INDEX and (depth > 0 or not isinstance(x, tuple)))


def _traced(x: Array | TensorType | Weak, trace: Trace) -> Tensor | Weak:
    if not isinstance(x, Weak):
        return trace.argument(x._spec.type if isinstance(x, Array) else x)
    x.tensor = trace.argument(x.type)
    return x


def _contents(x: Any) -> Any:
    """What a container that is no list holds, such as a dict, a deque or another library's array."""
    if isinstance(x, Mapping):
        return list(x.items())
    if isinstance(x, Sequence) and not isinstance(x, str | bytes):
        return list(x)
    return np.asarray(x) if hasattr(type(x), "__array__") else None


def _data(items: Sequence[Any], role: Role) -> Tensor | Weak:
    """A list of numbers or tensors as one operand. Floats keep their precision until they meet a dtype."""
    types = element_types(items)
    if Padded in types:
        raise refusal("a list of tensors", "Join them with ag.stack")
    if role is Role.INDEX and not all(
        issubclass(each, Array | Number | np.ndarray | np.bool_) for each in types
    ):
        raise IndexError(f"a list in an index holds integers, unlike {items!r:.80}: did you mean a tuple?")
    if holds_arrays(types) or (widest := widest_dtype(types)) is None or not widest.is_inexact:
        return library.asarray(items, device=ANYWHERE)
    if role is Role.INDEX:
        return library.asarray(items, dtype=None if types else i64, device=ANYWHERE)
    return Weak(None, from_literal(np.array(items, widest.dtype)))
