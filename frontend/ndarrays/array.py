"""`NumpyArray`, the stand-in for an array or a number of NumPy's. Its operators are in `methods.py`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from agog.frontend.conversion import as_dtype, stand_in_for
from agog.frontend.dispatch.host_numbers import pinned
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Extent, Padded
from agog.frontend.dispatch.stand_ins import SCALAR, Form, StandIn, form_of, is_stand_in
from agog.frontend.ndarrays import layouts, views
from agog.frontend.ndarrays.cells import Cell, detached, refusal
from agog.frontend.ndarrays.views import Step
from agog.frontend.ops.promotion import as_axes
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import symbol_of
from agog.ir import TensorType, ops
from agog.ir.types import Shape, canonical_strides, dense_strides
from agog.runtime.arrays import to_own_array
from agog.runtime.context import context
from agog.runtime.native import loader


def sizes_of(x: Any) -> tuple[Any, ...]:
    """The shape of a tensor, with an `Extent` for each length that varies."""
    sizes: tuple[Any, ...] = x.sizes if type(x) is Padded else x.shape
    return sizes


def bounds_of(sizes: Iterable[Any]) -> Shape:
    return tuple([x.bound if type(x) is Extent else x for x in sizes])


class NumpyArray(StandIn):
    """The view of a `cell` that the `steps` lead to. It passes for what it stands for in `isinstance`."""

    __slots__ = ("__weakref__", "_last_read", "cell", "dtype", "form", "sizes", "steps")
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, cell: Cell, steps: tuple[Step, ...], value: Any, form: Form) -> Any:
        return object.__new__(NumpyNumber if form.is_scalar else NumpyArray)

    def __init__(self, cell: Cell, steps: tuple[Step, ...], value: Any, form: Form) -> None:
        self.cell, self.steps, self.form = cell, steps, form
        self.sizes = sizes_of(value)
        self.dtype: np.dtype[Any] = value.dtype.dtype
        self._last_read = (None, None) if context.trace is None else (symbol_of(cell.tensor), value)

    @staticmethod
    def around(value: Any, form: Form | None = None) -> NumpyArray:
        """A new array, by default in C's order. A write changes `value` itself, so detach it first."""
        return NumpyArray(Cell(value), (), value, form or Form(dense_strides(bounds_of(sizes_of(value)))))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type if self.form.is_scalar else np.ndarray

    # Elements

    def read(self) -> Any:
        """The elements, for an op that is called at once. It may be the cell's own tensor."""
        value = self.cell.read()
        if not self.steps:
            return value
        symbol, last = self._last_read
        if symbol is not None and symbol is symbol_of(self.cell.tensor) and self._is_from_this_trace(last):
            return last  # So a run-time length stays one value, which needs no check against itself.
        return views.read_through(value, self.steps)

    @staticmethod
    def _is_from_this_trace(x: Any) -> bool:
        symbol = symbol_of(x.padded if type(x) is Padded else x)
        return symbol is not None and context.trace is not None and symbol.scope is context.trace.scope

    def tensor(self) -> Tensor:
        tensor: Tensor = detached(self.read())
        return tensor

    def parts(self) -> list[Tensor]:
        """The tensors that it depends on: the cell's, and those of its lengths and indices."""
        found = [self.cell.tensor, *(x.length for x in self.sizes if type(x) is Extent)]
        for key in (step.key for step in self.steps if type(step) is views.Index):
            ends = (end for x in key for end in ((x.start, x.stop) if type(x) is slice else (x,)))
            found += [x for x in ends if type(x) is Tensor]
        return found

    def is_watched(self) -> bool:
        return bool(context.tapes) and loader.is_watched(context.tapes, self.cell.tensor)

    def values(self) -> Any:
        """NumPy's own array or number, which is read-only. Only an eager one has any."""
        array = self.read()._read("np.asarray()")
        return array[()] if self.form.is_scalar else array

    def assign(self, key: tuple[Any, ...], new: Any) -> None:
        """Write a tensor of its dtype, or a Python number, at an index that `as_key` has converted."""
        self.require_writable()
        self.cell.prepare_to_write()
        steps = views.followed_by(self.steps, key, self.ndim)
        self.cell.write(views.write_through(self.cell.read(), steps, new))

    def require_writable(self) -> None:
        if self.form.is_scalar:
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        if not self.form.is_writable:
            raise ValueError("assignment destination is read-only")

    # Its type

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple([x.shown() if type(x) is Extent else x for x in self.sizes])

    @shape.setter
    def shape(self, _: object) -> None:
        raise refusal("a traced or watched array cannot be given another shape", "Use a = a.reshape(shape)")

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> Any:
        return functools.reduce(operator.mul, self.shape) if self.sizes else 1

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return len(self.read())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        if symbol_of(self.cell.tensor) is None:
            return repr(self.values())
        shape = tuple([f"at most {x.bound}" if type(x) is Extent else x for x in self.sizes])
        return (
            f"np.{self.dtype}(<traced>)"
            if self.form.is_scalar
            else f"array(<traced>, {shape=}, dtype={self.dtype})"
        )

    def __str__(self) -> str:
        return str(self.values()) if symbol_of(self.cell.tensor) is None else repr(self)

    # Views

    def _view(
        self, steps: tuple[Step, ...], value: Any, strides: Shape | None, is_writable: bool = True
    ) -> Any:
        if self.form.is_scalar:  # What is made from a number is a new array.
            return new_array(value)
        strides = strides and canonical_strides(bounds_of(sizes_of(value)), strides)
        return NumpyArray(
            self.cell, steps, value, Form(strides, False, is_writable and self.form.is_writable)
        )

    def through(self, step: Step, strides: Shape | None, is_writable: bool = True) -> Any:
        return self._view((*self.steps, step), step.read(self.read()), strides, is_writable)

    def __getitem__(self, index: Any) -> Any:
        key = as_key(index)
        steps = views.followed_by(self.steps, key, self.ndim)
        is_merged = len(steps) <= len(self.steps)
        value = views.read_through(self.cell.read(), steps) if is_merged else self.read()[key]
        if not value.ndim and not any(x is ... for x in key):
            return new_array(value, SCALAR)
        if not views.is_basic(key) or is_array_index(index):
            is_in_c_order = layouts.follows_c_order(self.form.strides) and not views.is_basic(key[:1])
            return new_array(value, None if is_in_c_order or value.ndim < 2 else Form(None))
        strides = self.form.strides
        return self._view(steps, value, None if strides is None else views.strides_after(key, strides))

    def is_at(self, other: NumpyArray, key: tuple[Any, ...]) -> bool:
        """Whether it is `other[key]`, as it is when `a[key] += x` stores it back."""
        return self.cell is other.cell and views.is_same_place(
            self.steps, views.followed_by(other.steps, key, other.ndim)
        )

    def permuted(self, axes: Any = None) -> Any:
        order = tuple(reversed(range(self.ndim))) if axes is None else as_axes(axes, self.ndim)
        if len(order) != self.ndim:
            raise ValueError("axes don't match array")
        if self.form.is_scalar:
            return self
        strides = self.form.strides
        return self.through(views.Transposed(order), strides and tuple([strides[axis] for axis in order]))

    def reshaped(self, shape: Any, copy: bool | None = None) -> Any:
        """Reshape it. The result is a view where NumPy's would be, and otherwise a copy."""
        value, strides = self.read().reshape(shape), self.form.strides
        sizes = sizes_of(value)
        if self.form.is_scalar or copy:
            return new_array(value, SCALAR if self.form.is_scalar and not sizes else None)
        if not layouts.is_static((*self.sizes, *sizes)):
            strides = None
        elif strides is not None:
            type_ = TensorType(as_dtype(self.dtype), self.sizes, strides)
            strides = ops.reshape.restride(type_, shape=sizes) if math.prod(sizes) else dense_strides(sizes)
            if strides is None:
                if copy is False:
                    raise ValueError("Unable to avoid creating a copy while reshaping.")
                return new_array(value)
        if (
            strides is not None
            or _long_sizes(sizes) == _long_sizes(self.sizes)
            or _long_sizes(self.sizes) == 1
        ):
            return self._view((*self.steps, views.Reshaped(value.shape)), value, strides)
        return self.perhaps_a_view(value)

    def perhaps_a_view(self, value: Any) -> Any:
        """A new array that NumPy might have made a view of this one. A write to either is then refused."""
        new = NumpyArray.around(detached(value), Form(None))
        new.cell.may_be(self.cell)
        return new


class NumpyNumber(NumpyArray):
    """The stand-in for a NumPy scalar. Code may tell it from an array by its lack of `__len__`."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def __getattribute__(self, name: str) -> Any:
        if name in ("__len__", "__iter__", "__contains__"):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __hash__(self) -> int:  # type: ignore[override]
        if symbol_of(self.cell.tensor) is not None:
            raise refusal("a traced number cannot be a key, or be put in a set", "Index an array with it")
        return hash(self.values())


class Flat:
    """`a.flat`, through which a write reaches `a` whatever its strides."""

    def __init__(self, x: NumpyArray, start: int = 0) -> None:
        self.line, self._start = x.through(views.Reshaped((-1,)), None), start

    def __getitem__(self, index: Any) -> Any:
        return self.line[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        if np.ndim(value):  # NumPy repeats or cuts the values.
            value = np.resize(value, np.shape(self.line[index]))
        self.line[index] = value

    def __iter__(self) -> Iterator[Any]:
        return map(self.line.__getitem__, range(self._start, len(self.line)))

    def __len__(self) -> int:
        return len(self.line)


def _long_sizes(sizes: tuple[Any, ...]) -> Any:
    """The sizes other than 1, or just 1 if there are fewer than two of those.

    Whatever the strides, a reshape is a view if it keeps these sizes, or if it starts from a vector.
    """
    long = [x.length if type(x) is Extent else x for x in sizes if type(x) is Extent or x != 1]
    return 1 if len(long) < 2 else [x if isinstance(x, int) else id(symbol_of(x)) for x in long]


def new_array(value: Any, form: Form | None = None) -> Any:
    """An array with a tensor's elements. It is NumPy's own, unless they are traced or watched."""
    if context.trace is None and not (context.tapes and loader.is_watched(context.tapes, value)):
        array = to_own_array(value)
        return array[()] if form is SCALAR else array
    return NumpyArray.around(detached(value), form)


def strides_of(x: Any) -> Shape | None:
    """An operand's strides, or None if they are not known. A tensor or a number counts as in C's order."""
    return form_of(x).strides if isinstance(x, np.ndarray) else ()


def as_key(index: Any) -> tuple[Any, ...]:
    """An index as a tuple that an op takes."""
    return tuple(map(_as_part, index)) if issubclass(type(index), tuple) else (_as_part(index),)


def _as_part(x: Any) -> Any:
    if type(x) is slice:
        return (
            slice(_as_part(x.start), _as_part(x.stop), pinned(x.step))
            if any(map(is_stand_in, (x.start, x.stop)))
            else x
        )
    if (stand_in := stand_in_for(x)) is not None:
        return stand_in.tensor()
    return library.identity(x) if issubclass(type(x), Array) and x._marks else x


def is_array_index(index: Any) -> bool:
    """An array of rank 0 indexes as an int does, but gives a copy."""
    parts = index if issubclass(type(index), tuple) else (index,)
    return any(is_stand_in(x) and not x.form.is_scalar for x in parts)
