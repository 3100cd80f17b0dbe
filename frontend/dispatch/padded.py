"""`Padded`: what `x[:k]` or `x[mask]` gives in a trace, where its length is known only at run time.

Every shape in the IR is static. So it holds a tensor that has room for the greatest length, padded with
zeros, and an `Extent` for each axis whose length varies. It is no `Tensor`, so that code which does not know
it fails and never reads the padding. An op that is passed one runs its rule in `frontend/ops/extents/`.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeAlias

from agog.frontend.dispatch.library import library
from agog.frontend.errors import TraceError
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import shown_size, symbol_of
from agog.ir.dtypes import DType
from agog.runtime.context import context
from agog.runtime.locations import location_outside_libraries
from agog.runtime.native.structs import COMPARISONS, IN_PLACE_SLOTS, OPERATORS

KEEP_THE_SHAPE = (
    "Take a slice of a fixed size with ag.dynamic_slice, keep the whole shape with ag.where, or do this "
    "outside the function"
)
_USE_THE_SHAPE = "Use x.shape[0], which is a traced int, and loop with ag.fori_loop"


def refusal(what: str, cure: str = KEEP_THE_SHAPE) -> TraceError:
    """The error for a use of a `Padded` that needs a static shape. `what` names the use."""
    return TraceError(
        f"{what} needs a fixed shape, but the length of a slice with a traced bound, or of a selection by a "
        f"traced mask, is not known until the function runs (at {location_outside_libraries()}). {cure}"
    )


class Extent(NamedTuple):
    """The size of an axis that is known only at run time: a `length` from 0 up to `bound`.

    `usual` is the length unless the slice is cut short by the end of the axis, such as 3 for `x[k : k + 3]`.
    """

    length: Tensor
    bound: int
    usual: int | None = None

    def shown(self) -> Tensor:
        """The length, for the user. It acts as an int, and as this extent where an op takes a size."""
        if context.trace is not None and (symbol := symbol_of(self.length)):
            context.trace.outermost.extents[symbol.value] = self
        number: Tensor = library.extents().as_number(self.length, self.bound)
        return number


def extent_of(x: Array) -> Extent | None:
    """The extent whose length `x` is, if it came from the `shape` of a `Padded`."""
    symbol = None if context.trace is None else symbol_of(x)
    return None if symbol is None else context.trace.outermost.extents.get(symbol.value)


Size: TypeAlias = int | Extent


class TracedSlice(NamedTuple):
    """A slice in an index, of which a bound is a traced tensor.

    Attributes:
        distance: `stop - start`, if that is constant.
        reach: An upper bound on the stop. It is the greatest int64 if either end may be negative.
    """

    start: Any
    stop: Any
    step: Any
    distance: int | None
    reach: int


class Outline(NamedTuple):
    """The static part of a `Padded`: each axis that has an extent, with its usual length."""

    usual: tuple[tuple[int, int | None], ...]

    def around(self, parts: Iterator[Any]) -> Padded:
        """A `Padded` of the next `parts`."""
        padded = next(parts)
        extents = {axis: Extent(next(parts), padded.shape[axis], usual) for axis, usual in self.usual}
        return Padded(padded, [extents.get(axis, size) for axis, size in enumerate(padded.shape)])


def _refuse(what: str, cure: str = KEEP_THE_SHAPE) -> Callable[..., NoReturn]:
    def method(*args: object, **kwargs: object) -> NoReturn:
        raise refusal(what, cure)

    return method


@functools.cache
def _count_for_a_temporary() -> int:
    """The reference count that `__setitem__` sees for an object that nothing else holds."""

    class Probe:
        def __setitem__(self, index: int, counts: list[int]) -> None:
            counts.append(sys.getrefcount(self))

    counts: list[int] = []
    Probe()[0] = counts
    return counts[0]


class Padded:
    """A traced tensor with a length that is known only at run time. It has the methods of `Tensor`."""

    __slots__ = ("padded", "sizes")
    __array_priority__ = Array.__array_priority__
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, padded: Tensor, sizes: Iterable[Size]) -> None:
        self.padded, self.sizes = padded, tuple(sizes)

    @property
    def extents(self) -> dict[int, Extent]:
        return {axis: size for axis, size in enumerate(self.sizes) if isinstance(size, Extent)}

    @property
    def parts(self) -> list[Tensor]:
        """The tensors that it is made of: the padded one, and the lengths."""
        return [self.padded, *(extent.length for extent in self.extents.values())]

    @property
    def outline(self) -> Outline:
        return Outline(tuple([(axis, extent.usual) for axis, extent in self.extents.items()]))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple([x.shown() if isinstance(x, Extent) else shown_size(x) for x in self.sizes])

    @property
    def size(self) -> Any:
        return functools.reduce(operator.mul, self.shape)

    @property
    def dtype(self) -> DType:
        return self.padded.dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def device(self) -> Any:
        return self.padded.device

    def __getitem__(self, index: Any) -> Any:
        return library.operator("getitem")(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        # From Python 3.14 a local variable lends its reference, and so may add nothing to the count.
        is_temporary = sys.getrefcount(self) <= _count_for_a_temporary() and not any(
            x is self for x in sys._getframe(1).f_locals.values()
        )
        library.set_item(self, is_temporary, index, value)

    def __delitem__(self, index: Any) -> None:
        library.set_item(self, False, index)

    def __copy__(self) -> Any:
        return library.identity(self)

    def __deepcopy__(self, memo: object) -> Any:
        return library.copy(self)

    def __repr__(self) -> str:
        shape = [f"at most {x.bound}" if isinstance(x, Extent) else str(x) for x in self.sizes]
        return f"Tensor(<traced>, shape=({', '.join(shape)}{',' * (self.ndim == 1)}), dtype={self.dtype})"

    __len__, __iter__ = _refuse("len()", _USE_THE_SHAPE), _refuse("a loop over its rows", _USE_THE_SHAPE)
    __bool__ = _refuse("bool()", "Reduce it with ag.any or ag.all, and branch with ag.cond")
    __int__ = __float__ = __complex__ = __contains__ = item = _refuse("reading its elements")
    __array__ = __reduce__ = numpy = tolist = __int__
    _spec = _id = _marks = property(_refuse("this"))


# The methods that `Padded` takes from `Array`.
_SHARED = """
    T mT real imag at astype conj copy reshape to_device sum mean max min argmax argmin
    itemsize nbytes ravel flatten squeeze transpose swapaxes take nonzero argsort conjugate clip round dot
    any all prod var std cumsum cumprod __divmod__ __rdivmod__ __array_namespace__
"""
# Python's names for `OPERATORS` and `COMPARISONS`, in their order.
_METHOD_NAMES = """
    add sub mul truediv floordiv mod pow matmul and or xor lshift rshift neg pos abs invert getitem
    lt le eq ne gt ge
"""


def _operator(name: str, is_reflected: bool = False, is_in_place: bool = False) -> Callable[..., Any]:
    def method(x: Padded, *other: Any) -> Any:
        if is_in_place:
            library.check_in_place(x)
        return library.operator(name)._miss_as_operator(*((*other, x) if is_reflected else (x, *other)))

    return method


def _define_methods() -> None:
    for name in _SHARED.split():
        setattr(Padded, name, getattr(Array, name))
    for name in "__array_ufunc__", "__array_function__":
        setattr(Padded, name, vars(Array)[name])
    names = [*(name for name, _, _ in OPERATORS), *COMPARISONS]
    for name, short in zip(names, _METHOD_NAMES.split(), strict=True):
        if name != "getitem":
            setattr(Padded, f"__{short}__", _operator(name))
        if name in IN_PLACE_SLOTS:
            setattr(Padded, f"__r{short}__", _operator(name, is_reflected=True))
            setattr(Padded, f"__i{short}__", _operator(name, is_in_place=True))


_define_methods()


def has_extents(x: object) -> bool:
    """Whether an argument of an op is or holds a `Padded`, a `TracedSlice` or an `Extent`."""
    if type(x) is tuple or type(x) is list:
        return any(map(has_extents, x))
    return type(x) in (Padded, TracedSlice, Extent)


def parts_of(items: Iterable[Any]) -> list[Any]:
    """The items, with each `Padded` replaced by its parts."""
    return [part for x in items for part in (x.parts if type(x) is Padded else [x])]


def outlines_of(items: Iterable[Any]) -> list[Outline | None]:
    return [x.outline if type(x) is Padded else None for x in items]


def from_parts(outlines: Iterable[Outline | None], parts: Iterable[Any]) -> list[Any]:
    """The inverse of `parts_of`."""
    remaining = iter(parts)
    return [next(remaining) if outline is None else outline.around(remaining) for outline in outlines]


def trimmed(padded: Tensor, axes: Iterable[int], *lengths: Tensor) -> Tensor:
    """The ordinary tensor that a `Padded` stood for, from its parts once they have been computed."""
    known = dict(zip(axes, map(int, lengths), strict=True))
    return padded[tuple([slice(known.get(axis)) for axis in range(padded.ndim)])]
