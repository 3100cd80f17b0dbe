"""`Variable`: mutable state that staged functions may read and write. Each write is an `ag.assign` op."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, Self

from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.op import named_op
from agog.frontend.dispatch.padded import Padded, refusal
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.math import elementwise
from agog.frontend.ops.promotion import as_tensor, as_value, broadcast_value, kind_order, own_dtype, shape_of
from agog.frontend.ops.selection.indexing import counting_index, updated
from agog.frontend.staging.eval_during_trace import compute_now
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Index, Tensor
from agog.ir import ops
from agog.runtime.context import UNSEEN, context
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.native.structs import Mark

_ASSIGN = "v.assign(value)"
# The attributes by which other libraries change a parameter, and what does that here.
_FOREIGN_SETTERS = {"requires_grad": "v.trainable = flag", "data": _ASSIGN, "value": _ASSIGN, "flat": _ASSIGN}


def _in_place(apply: Callable[[Any, Any], Tensor]) -> Any:
    """An in-place operator. It is one op, so that no other thread writes between its read and its write."""

    @named_op(f"assign_{apply.__name__.rstrip('_')}")
    def update(variable: ArrayLike, other: ArrayLike) -> None:
        _write(variable, apply(as_tensor(variable), other))

    def method(variable: Variable, other: ArrayLike) -> Variable:
        update(variable, other)
        return variable

    return method


class Variable(Array):
    """A mutable tensor of a fixed dtype and shape, which can be used wherever a tensor can.

    A staged function reads its current value on each call, and may write it. `v += x`, the other in-place
    operators and `v[index] = x` all write it. A write reuses the memory if nothing else holds the old value.

    Args:
        value: The initial value, which is copied.
        dtype: The dtype. By default it is the one that `ag.asarray` gives the value.
        trainable: Whether gradient tapes watch it whenever it is read. An integer or bool is never trainable.
        name: A label, which its `repr` shows.

    Example:
        >>> count = ag.Variable(0.0)
        >>> @ag.function
        ... def tick():
        ...     count.assign_add(1)
        >>> tick()
        >>> tick()
        >>> count
        Variable(2., dtype=float32)
    """

    __module__ = "agog"
    __hash__ = object.__hash__
    name: str | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return cls._holding(_NOTHING, trainable=False, name=None)  # Native code needs a buffer in it.

    def __init__(
        self,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        if isinstance(value, Padded):
            raise refusal("a Variable")
        with context.scope({"is_muted": True}):
            given = asarray(value, dtype)
            initial = given if context.trace is None else library.reserving_keys(lambda: compute_now(given))
        with context.scope(UNSEEN):
            self._hold(elementwise.copy(initial), trainable, name)
        trace = context.trace
        while trace is not None:
            trace.created.append(weakref.ref(self))
            trace = trace.parent

    @classmethod
    def _holding(cls, value: Tensor, *, trainable: bool, name: str | None) -> Self:
        """A Variable that takes `value` without copying it. The value must be dense or traced."""
        variable = object.__new__(cls)
        variable._hold(value, trainable, name)
        return variable

    def _hold(self, value: Tensor, trainable: bool, name: str | None) -> None:
        loader.become(self, value)
        loader.identify(self)
        self.trainable, self.name = trainable, name

    @property
    def trainable(self) -> bool:
        """Whether tapes watch it without being asked. It can be set. Integers and bools stay False."""
        return bool(self._marks & Mark.TRAINABLE)

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._marks = Mark.VARIABLE | (Mark.TRAINABLE if trainable and self.dtype.is_inexact else 0)

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may define such an attribute.
        if name in _FOREIGN_SETTERS and getattr(type(self), name, None) is getattr(Variable, name, None):
            raise AttributeError(
                f"setting `{name}` would not change a Variable (at {user_location()}). "
                f"Write {_FOREIGN_SETTERS[name]}"
            )
        super().__setattr__(name, value)

    def value(self) -> Tensor:
        """Return the current value as a tensor, which later writes do not change.

        Example:
            >>> v = ag.Variable(1.0)
            >>> old = v.value()
            >>> v += 1
            >>> old
            Tensor(1., dtype=float32)
        """
        return elementwise.same_value(self)

    def assign(self, value: ArrayLike) -> Self:
        """Replace the value by one of the same shape, or fill it with a scalar. Returns the Variable.

        Raises:
            TypeError: If the value is of a higher kind, such as a float for an integer Variable.
            ValueError: If the value has another shape and is not a scalar.

        Example:
            >>> ag.Variable([1.0, 2.0]).assign([3.0, 4.0])
            Variable([3., 4.], dtype=float32)
        """
        _assign(self, value)
        return self

    def assign_add(self, delta: ArrayLike) -> Self:
        """Add to the value, as `+=` does. Returns the Variable.

        Example:
            >>> ag.Variable([1.0, 2.0]).assign_add(1)
            Variable([2., 3.], dtype=float32)
        """
        _assign_add(self, delta)
        return self

    def assign_sub(self, delta: ArrayLike) -> Self:
        """Subtract from the value, as `-=` does. Returns the Variable.

        Example:
            >>> ag.Variable([1.0, 2.0]).assign_sub(1)
            Variable([0., 1.], dtype=float32)
        """
        _assign_sub(self, delta)
        return self

    def _multiply(self, factor: ArrayLike) -> Self:
        _assign_mul(self, factor)
        return self

    def _divide(self, divisor: ArrayLike) -> Self:
        _assign_div(self, divisor)
        return self

    __iadd__, __isub__, __imul__, __itruediv__ = assign_add, assign_sub, _multiply, _divide

    # Without these, `v **= 2` would rebind the name to a Tensor, and leave the Variable as it was.
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __iand__, __ior__, __ixor__ = _in_place(operator.and_), _in_place(operator.or_), _in_place(operator.xor)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)

    def __repr__(self) -> str:
        named = [] if self.name is None else [f"name={self.name!r}"]
        return self._show(*named, *["trainable=False"] * (self.dtype.is_inexact and not self.trainable))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._unpickle, (self.trainable, *self._pickled()), vars(self)

    @classmethod
    def _unpickle(cls, trainable: bool, *tensor: Any) -> Self:
        """Stored pickles name this method, so it must stay."""
        return cls._holding(Tensor._unpickle(*tensor), trainable=trainable, name=None)


_NOTHING = asarray([])


def _write(variable: Any, value: Any) -> None:
    if kind_order(own_dtype(value)) > kind_order(variable.dtype):
        raise TypeError(
            f"cannot store {own_dtype(value)} in a Variable of {variable.dtype}: cast it with ag.astype"
        )
    if shape_of(value) not in ((), variable.shape):
        raise ValueError(f"cannot store the shape {shape_of(value)} in a Variable of shape {variable.shape}")
    ops.assign(as_value(variable), broadcast_value(as_value(value, variable.dtype), variable.shape))


@named_op("assign")
def _assign(variable: ArrayLike, value: ArrayLike) -> None:
    _write(variable, value)


@named_op("assign_add")
def _assign_add(variable: ArrayLike, delta: ArrayLike) -> None:
    _write(variable, as_tensor(variable) + delta)


@named_op("assign_sub")
def _assign_sub(variable: ArrayLike, delta: ArrayLike) -> None:
    _write(variable, as_tensor(variable) - delta)


@named_op("assign_mul")
def _assign_mul(variable: ArrayLike, factor: ArrayLike) -> None:
    _write(variable, as_tensor(variable) * factor)


@named_op("assign_div")
def _assign_div(variable: ArrayLike, divisor: ArrayLike) -> None:
    _write(variable, as_tensor(variable) / divisor)


@counting_index("setitem")
def assign_item(variable: ArrayLike, index: Index, value: ArrayLike) -> None:
    _write(variable, updated(variable, index, value, False))
