"""`Ufunc`: an elementwise op of two operands, with NumPy's methods `reduce`, `accumulate`, `outer` and `at`.

The ops behind those methods are in `math/folds.py` and `selection/combining.py`, which load on first use.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from agog.frontend.dispatch.op import Op
from agog.frontend.ops.placeholders import Placeholder
from agog.frontend.tensor import Array, ArrayLike, Axes, DTypeLike, Index, Out, Tensor

_reduce, _accumulate, _outer = (
    Placeholder("agog.frontend.ops.math.folds", name) for name in ("reduce", "accumulate", "outer")
)
_update = Placeholder("agog.frontend.ops.selection.combining", "update")


class Ufunc(Op):
    """The type of the elementwise ops of two operands, such as `ag.add` and `ag.maximum`."""

    if TYPE_CHECKING:

        def __call__(self, x1: ArrayLike, x2: ArrayLike, /, *, out: Out = None) -> Tensor: ...

    def reduce(
        self,
        array: ArrayLike,
        axis: Axes = 0,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
    ) -> Tensor:
        """Combine the elements along some axes, and `initial`. The op must be associative, or `subtract`.

        Example:
            >>> ag.add.reduce([[1, 2], [3, 4]])
            Tensor([4, 6], dtype=int64)
        """
        result: Tensor = _reduce(array, initial, self._name, axis, dtype, keepdims, out)
        return result

    def accumulate(
        self, array: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: Out = None
    ) -> Tensor:
        """Return the running results of `reduce` along an axis.

        Example:
            >>> ag.maximum.accumulate([1, 3, 2])
            Tensor([1, 3, 3], dtype=int64)
        """
        result: Tensor = _accumulate(array, self._name, axis, dtype, out)
        return result

    def outer(self, x1: ArrayLike, x2: ArrayLike, /, *, out: Out = None) -> Tensor:
        """Apply the op to every pair of elements. The result has the axes of `x1`, and then those of `x2`.

        Example:
            >>> ag.multiply.outer([1, 2], [3, 4]).tolist()
            [[3, 4], [6, 8]]
        """
        result: Tensor = _outer(x1, x2, self._name, out)
        return result

    def at(self, a: Array, indices: Index, b: ArrayLike, /) -> None:
        """Combine `a[indices]` with `b` in place, once for each time that an index occurs.

        `add`, `subtract`, `multiply`, `maximum` and `minimum` can do this, to a tensor or a Variable.

        Example:
            >>> x = ag.zeros(2)
            >>> ag.add.at(x, [0, 0], 1)
            >>> x
            Tensor([2., 0.], dtype=float32)
        """
        _update(a, indices, b, self._name)


UFUNCS: dict[str, Ufunc] = {}


def ufunc(body: Callable[[ArrayLike, ArrayLike], Tensor]) -> Ufunc:
    """Make an elementwise function of two operands an op."""
    UFUNCS[body.__name__] = made = Ufunc(body)
    return made
