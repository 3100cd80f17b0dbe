"""Takes the arguments of an op apart, as the fast path does: into run-time leaves and a static key."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from agog.frontend.conversion import (
    element_types,
    from_literal,
    holds_arrays,
    widest_dtype,
)
from agog.frontend.dispatch.statics import from_numpy_as, static_key, teach_fast_path
from agog.frontend.dispatch.weak import MovingSlice, Weak
from agog.frontend.tensor import Array, Tensor, library
from agog.frontend.tracing import Trace
from agog.ir.dtypes import i64
from agog.ir.types import MAX_RANK
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native.structs import Role

_LOW, _HIGH = i64.limits
_OPERANDS = Array, float, int, Weak, np.ndarray, np.generic, list, tuple, range, Number


def is_operand(x: object) -> bool:
    """Any number counts, even one that ops refuse: else `x == Fraction(1)` would quietly be False."""
    return isinstance(x, _OPERANDS)


class OpArguments:
    """`held` keeps alive whatever the fast path's key for this call knows by its address.

    If an argument had to be converted in a way that the fast path cannot repeat, it is not `repeatable`.
    """

    def __init__(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], roles: Mapping[int | str, Role]
    ) -> None:
        self.leaves: list[Array | Weak] = []
        self.held: list[object] = []
        self.repeatable = True
        self._key: list[Hashable] = [len(args), *kwargs]
        self._args = [self._take(x, roles.get(at, Role.STATIC)) for at, x in enumerate(args)]
        self._kwargs = {name: self._take(x, roles.get(name, Role.STATIC)) for name, x in kwargs.items()}
        self.key = tuple(self._key)

    def traced(self, trace: Trace) -> tuple[list[Any], dict[str, Any]]:
        """The arguments again, with an input of the trace for each leaf."""
        return _traced(self._args, trace), {name: _traced(x, trace) for name, x in self._kwargs.items()}

    def _leaf(self, x: Array | Weak) -> Any:
        self.leaves.append(x)
        self._key.append(x._spec.type if isinstance(x, Array) else (Weak, x.type, x.data is None))
        return x

    def _take(self, x: Any, role: Role, depth: int = 0) -> Any:
        cls, is_passed = type(x), role in (Role.OPERAND, Role.INDEX)
        if isinstance(x, Array):
            if role is Role.STATIC:
                return self._take(x._read("a size, an axis or a bound of a slice").tolist(), role)
            return self._leaf(x)
        if is_passed and (cls is float or (cls is int and _LOW <= x <= _HIGH)):
            return self._leaf(Weak(x))
        if isinstance(x, np.ndarray | np.generic):
            teach_fast_path(cls)
            return self._take(from_numpy_as(x, role), role, depth + 1)
        if role is Role.OPERAND and isinstance(x, complex):
            self.repeatable = False  # The fast path would know it only by its address.
            return self._leaf(Weak(None, from_literal(np.array(x, np.complex128))))
        if isinstance(x, int | float) and cls not in (bool, int, float):
            self.repeatable = False
            return self._take(int(x) if isinstance(x, int) else float(x), role, depth)
        if role in (Role.STATIC, Role.INDEX) and not isinstance(x, int) and hasattr(cls, "__index__"):
            self.repeatable = False  # It may stand for another number next time.
            return self._take(operator.index(x), role, depth)
        if cls is slice:
            return self._slice(x, role)
        if isinstance(x, tuple | list | range):
            if depth > MAX_RANK:
                raise ValueError(f"lists can be nested at most {MAX_RANK} deep")
            self.repeatable &= cls in (tuple, list)
            if is_passed and (role is Role.OPERAND or depth or not isinstance(x, tuple)):
                return self._leaf(_data(x, role))
            self._key.append((isinstance(x, list), len(x)))
            items = [self._take(item, role, depth + 1) for item in x]
            return items if isinstance(x, list) else tuple(items)
        if role is Role.STATIC and (contents := _contents(x)) is not None:
            self.repeatable = False  # The fast path would know it by its address, and miss a change.
            self._take(contents, role, depth + 1)
        teach_fast_path(cls)
        self._key.append(static_key(x))
        self.held.append(x)
        return x

    def _slice(self, x: slice, role: Role) -> slice | MovingSlice:
        start, stop = (int(end) if isinstance(end, np.integer) else end for end in (x.start, x.stop))
        are_ints = role is Role.INDEX and type(start) is type(stop) is int
        if are_ints and 0 <= min(start, stop) <= max(start, stop) <= _HIGH:
            self._key.append((MovingSlice, stop - start))
            return MovingSlice(self._leaf(Weak(start)), stop - start, self._take(x.step, Role.STATIC))
        self._key.append(slice)
        return slice(*(self._take(part, Role.STATIC) for part in (x.start, x.stop, x.step)))


def _traced(x: Any, trace: Trace) -> Any:
    if isinstance(x, Array):
        return trace.argument(x._spec.type)
    if isinstance(x, Weak | MovingSlice):
        weak = x if isinstance(x, Weak) else x.start
        weak.tensor = trace.argument(weak.type)
    elif type(x) in (tuple, list):
        return type(x)(_traced(item, trace) for item in x)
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
    if role is Role.INDEX and not all(
        issubclass(each, Array | Number | np.ndarray | np.bool_) for each in types
    ):
        raise IndexError(f"a list in an index holds integers, unlike {items!r:.80}: did you mean a tuple?")
    if holds_arrays(types) or (widest := widest_dtype(types)) is None or not widest.is_inexact:
        return library.asarray(items, device=ANYWHERE)
    if role is Role.INDEX:
        return library.asarray(items, dtype=None if types else i64, device=ANYWHERE)
    return Weak(None, from_literal(np.array(items, widest.dtype)))
