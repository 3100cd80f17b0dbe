"""The methods that a tensor shares with NumPy's array, other than the most common, which `tensor.py` has.

Each calls an op, through `dispatch/library.py`. None changes the tensor.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from agog.frontend.dispatch.library import library
from agog.frontend.spellings.hooks import advised
from agog.runtime.native import structs
from agog.runtime.native.classes import DEALLOC, native_class
from agog.runtime.storage import Storage

if TYPE_CHECKING:
    from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Out, Tensor

F = TypeVar("F", bound=Callable[..., Any])


def _numpy_calls_it(body: F) -> F:
    """Make a method give NumPy's own result when NumPy calls it, and advice for an unknown keyword.

    Outside a tape or a trace, a tensor has no `__array_function__` (`dispatch/numpy_hooks.py`). So
    `np.std(x)` calls `x.std`, with NumPy's keywords, and must still return an array in NumPy's dtype.
    """
    name = body.__name__

    @functools.wraps(body)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "")[:6] == "numpy.":
            return getattr(np.asarray(self), name)(*args, **kwargs)
        try:
            return body(self, *args, **kwargs)
        except TypeError as error:
            if str(error).startswith(f"{body.__qualname__}() got"):
                error.args = (advised(error, name),)
            raise

    return cast(F, method)


@native_class(structs.Storage, {DEALLOC: "destroy_storage"})
class Methods(Storage):
    """A base class of `Tensor` and `Variable`, which has the methods of NumPy's arrays."""

    def ravel(self, order: str = "C") -> Tensor:
        """Return the elements as a vector. See `ag.ravel`.

        Example:
            >>> ag.ones((2, 3)).ravel().shape
            (6,)
        """
        return library.ravel(self, order)

    def flatten(self, order: str = "C") -> Tensor:
        """Return a copy of the elements as a vector.

        Example:
            >>> ag.ones((2, 3)).flatten().shape
            (6,)
        """
        return library.copy(library.ravel(self, order))

    @_numpy_calls_it
    def squeeze(self, axis: Axes = None) -> Tensor:
        """Drop axes of size 1. See `ag.squeeze`.

        Example:
            >>> ag.ones((1, 3)).squeeze().shape
            (3,)
        """
        return library.squeeze(self, axis)

    @_numpy_calls_it
    def transpose(self, *axes: int | Sequence[int] | None) -> Tensor:
        """Put the axes in this order, given as a tuple or one by one. By default they are reversed.

        Example:
            >>> ag.ones((2, 3, 4)).transpose(1, 0, 2).shape
            (3, 2, 4)
        """
        return library.permute_dims(self, axes[0] if len(axes) == 1 else axes or None)

    @_numpy_calls_it
    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """Swap two axes.

        Example:
            >>> ag.ones((2, 3, 4)).swapaxes(0, -1).shape
            (4, 3, 2)
        """
        return library.swapaxes(self, axis1, axis2)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """Return a diagonal. See `ag.diagonal`.

        Example:
            >>> ag.eye(2).diagonal()
            Tensor([1., 1.], dtype=float32)
        """
        return library.diagonal(self, offset, axis1, axis2)

    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: Out = None
    ) -> Tensor:
        """Return the sum of a diagonal. See `ag.trace`.

        Example:
            >>> ag.eye(2).trace()
            Tensor(2., dtype=float32)
        """
        return library.trace(self, offset, axis1, axis2, dtype, out)

    @_numpy_calls_it
    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Tensor:
        """Repeat each element. See `ag.repeat`, and for PyTorch's method `ag.tile`.

        Example:
            >>> ag.arange(2).repeat(2)
            Tensor([0, 0, 1, 1], dtype=int64)
        """
        return library.repeat(self, repeats, axis)

    @_numpy_calls_it
    def take(self, indices: ArrayLike, axis: int | None = None, out: Out = None) -> Tensor:
        """Return the slices at these indices. See `ag.take`.

        Example:
            >>> ag.arange(3).take([2, 0])
            Tensor([2, 0], dtype=int64)
        """
        return library.write_out(library.take(self, indices, axis), out, "take")

    @_numpy_calls_it
    def nonzero(self) -> tuple[Tensor, ...]:
        """Return the indices of the elements that are not 0. See `ag.nonzero`.

        Example:
            >>> ag.arange(3).nonzero()
            (Tensor([1, 2], dtype=int64),)
        """
        return library.nonzero(self)

    @_numpy_calls_it
    def argsort(
        self, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
    ) -> Tensor:
        """Return the indices that sort an axis, or the flattened tensor. Every `kind` of sort is stable.

        Example:
            >>> ag.asarray([3, 1, 2]).argsort()
            Tensor([1, 2, 0], dtype=int64)
        """
        return library.argsort(library.ravel(self)) if axis is None else library.argsort(self, axis)

    @_numpy_calls_it
    def argpartition(self, kth: int | Sequence[int], axis: int | None = -1) -> Tensor:
        """Return indices that partition an axis. See `ag.argpartition`.

        Example:
            >>> ag.asarray([3, 1, 2]).argpartition(1)
            Tensor([1, 2, 0], dtype=int64)
        """
        return library.argpartition(self, kth, axis)

    @_numpy_calls_it
    def searchsorted(self, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> Tensor:
        """Return where `v` would go in this sorted vector. See `ag.searchsorted`.

        Example:
            >>> ag.asarray([1, 3]).searchsorted(2)
            Tensor(1, dtype=int64)
        """
        return library.searchsorted(self, v, side, sorter)

    def conjugate(self) -> Tensor:
        """The same as `conj`.

        Example:
            >>> ag.asarray(1 + 2j).conjugate().item()
            (1-2j)
        """
        return library.conj(self)

    @_numpy_calls_it
    def clip(self, min: ArrayLike | None = None, max: ArrayLike | None = None, out: Out = None) -> Tensor:
        """Limit the elements to a range. See `ag.clip`.

        Example:
            >>> ag.arange(4).clip(1, 2)
            Tensor([1, 1, 2, 2], dtype=int64)
        """
        return library.write_out(library.clip(self, min, max), out, "clip")

    @_numpy_calls_it
    def round(self, decimals: int = 0, out: Out = None) -> Tensor:
        """Round to some decimal places. See `ag.round`.

        Example:
            >>> ag.asarray(1.26).round(1)
            Tensor(1.3, dtype=float32)
        """
        return library.round(self, decimals, out)

    def dot(self, b: ArrayLike, out: Out = None) -> Tensor:
        """Return the dot product with `b`. See `ag.dot`.

        Example:
            >>> ag.ones(2).dot([3, 4])
            Tensor(7., dtype=float32)
        """
        return library.dot(self, b, out)

    @_numpy_calls_it
    def any(self, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
        """Return whether any element is true. See `ag.any`.

        Example:
            >>> ag.arange(2).any()
            Tensor(True, dtype=bool)
        """
        return library.write_out(library.any(self, axis, keepdims=keepdims), out, "any")

    @_numpy_calls_it
    def all(self, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
        """Return whether every element is true. See `ag.all`.

        Example:
            >>> ag.arange(2).all()
            Tensor(False, dtype=bool)
        """
        return library.write_out(library.all(self, axis, keepdims=keepdims), out, "all")

    @_numpy_calls_it
    def prod(
        self, axis: Axes = None, dtype: DTypeLike | None = None, out: Out = None, keepdims: bool = False
    ) -> Tensor:
        """Return the product of the elements. See `ag.prod`.

        Example:
            >>> ag.asarray([2, 3]).prod()
            Tensor(6, dtype=int64)
        """
        return library.write_out(library.prod(self, axis, dtype=dtype, keepdims=keepdims), out, "prod")

    @_numpy_calls_it
    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """Return the variance, after a cast to `dtype`. See `ag.var`.

        Example:
            >>> ag.asarray([1.0, 5.0]).var()
            Tensor(4., dtype=float32)
        """
        x = self if dtype is None else library.astype(self, dtype, copy=False)
        return library.write_out(library.var(x, axis, ddof=ddof, keepdims=keepdims), out, "var")

    @_numpy_calls_it
    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """Return the standard deviation, after a cast to `dtype`. See `ag.std`.

        Example:
            >>> ag.asarray([1.0, 5.0]).std()
            Tensor(2., dtype=float32)
        """
        x = self if dtype is None else library.astype(self, dtype, copy=False)
        return library.write_out(library.std(x, axis, ddof=ddof, keepdims=keepdims), out, "std")

    @_numpy_calls_it
    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None) -> Tensor:
        """Return the cumulative sum. See `ag.cumsum`.

        Example:
            >>> ag.asarray([2, 3]).cumsum()
            Tensor([2, 5], dtype=int64)
        """
        return library.write_out(library.cumsum(self, axis, dtype), out, "cumsum")

    @_numpy_calls_it
    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None) -> Tensor:
        """Return the cumulative product. See `ag.cumprod`.

        Example:
            >>> ag.asarray([2, 3]).cumprod()
            Tensor([2, 6], dtype=int64)
        """
        return library.write_out(library.cumprod(self, axis, dtype), out, "cumprod")
