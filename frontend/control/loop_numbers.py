"""Keeps the Python numbers in a loop's carry as precise as they are in a Python loop.

A clock that starts at `0.0` and gains `0.001` stays a Python float in plain code: a double, which takes the
dtype of each tensor that it meets. A traced body sees it as a tensor of the default float, which stands for
an *exact* tensor of float64. Python's operators among such numbers compute on the exact tensors, and give
another number. Any other op takes the exact tensor as a weak operand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from agog.frontend.control.matching import as_leaf, is_number
from agog.frontend.dispatch.weak import Weak
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import symbol_of
from agog.ir import Value
from agog.ir.dtypes import DType, boolean, c128, f64, i64
from agog.runtime.context import context, settings
from agog.runtime.native import loader

_EXAMPLES: dict[str, complex] = {"b": False, "i": 0, "f": 0.0, "c": 0j}


def exact_dtype(number: complex) -> DType:
    """The dtype that holds a Python number."""
    if isinstance(number, int):
        return boolean if isinstance(number, bool) else i64
    return f64 if isinstance(number, float) else c128


def example(exact: Tensor | Value) -> complex:
    """A Python number of the kind that this holds, for the rules of promotion."""
    return _EXAMPLES[exact.dtype.kind]


def result_dtype(exact: DType, beside: Iterable[DType] = ()) -> DType:
    """The dtype of a number that becomes a tensor: the default float, unless it is `beside` a double."""
    if not exact.is_inexact or any(dtype.part is f64 for dtype in beside):
        return exact
    return settings.default_float.complex if exact.is_complex else settings.default_float


def current() -> LoopNumbers | None:
    """The numbers of the loop whose body is being traced, if one is."""
    numbers: LoopNumbers | None = None if context.trace is None else context.trace.numbers
    return numbers if numbers is not None and numbers.is_in_loop else None


def as_number(x: Tensor) -> Tensor:
    """Let an int64 scalar stand for a Python int, as the length of `x[:k]` does, in a loop or not."""
    if (trace := context.trace) is None:
        return x
    trace.numbers = trace.numbers or LoopNumbers()
    shown: Tensor = trace.numbers.shown(x)
    return shown


class LoopNumbers:
    """Which traced tensors stand for Python numbers, in a trace and in the bodies that are nested in it."""

    def __init__(self, outer: LoopNumbers | None = None) -> None:
        self._exact: dict[Value, Tensor] = {} if outer is None else outer._exact
        self.is_in_loop: bool = outer is not None and outer.is_in_loop
        self._outer_tapes: tuple[Any, ...] = () if outer is None else (*outer._outer_tapes, *context.tapes)

    def shown(self, exact: Tensor) -> Tensor:
        """The tensor that the body sees for this number."""
        tensor = as_leaf(exact, result_dtype(exact.dtype)) if exact.dtype.is_inexact else exact
        if symbol := symbol_of(tensor):
            self._exact[symbol.value] = exact
        return tensor

    def exact(self, x: object) -> Tensor | None:
        """The exact tensor, if `x` stands for a number. One that a tape watches is an ordinary tensor."""
        if type(x) is not Tensor or (symbol := symbol_of(x)) is None or symbol.value not in self._exact:
            return None
        tapes = *self._outer_tapes, *context.tapes
        return None if tapes and loader.is_watched(tapes, x) else self._exact[symbol.value]

    def weakened(self, x: Any) -> Any:
        """An op's operand, or a list of them, with a `Weak` for each float or complex number."""
        if type(x) in (list, tuple):
            return type(x)(map(self.weakened, x))
        exact = self.exact(x)
        return Weak(None, exact) if exact is not None and exact.dtype.is_inexact else x

    def operate(self, op: Callable[..., Tensor], operands: Sequence[Any], divides: bool) -> Tensor:
        """Apply one of Python's operators, in double precision if all the operands are numbers."""
        numbers: list[Any] = [x if is_number(x) else self.exact(x) for x in operands]
        if any(x is None for x in numbers):
            return op(*operands)
        dtypes = [exact_dtype(x) if is_number(x) else x.dtype for x in numbers]
        if divides or any(dtype.is_inexact for dtype in dtypes):
            numbers = [x if is_number(x) or x.dtype.is_inexact else as_leaf(x, f64) for x in numbers]
        result = op(*numbers)
        return self.shown(result) if result.dtype.kind in _EXAMPLES else result
