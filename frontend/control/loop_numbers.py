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
from agog.frontend.dispatch.library import library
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
    shown: Tensor = trace.numbers.shown(x, is_of_length=True)
    return shown


class LoopNumbers:
    """Which traced tensors stand for Python numbers, in a trace and in the bodies that are nested in it."""

    def __init__(self, outer: LoopNumbers | None = None) -> None:
        self._exact: dict[Value, Tensor] = {} if outer is None else outer._exact
        self._of_lengths: set[Value] = set() if outer is None else outer._of_lengths
        self.is_in_loop: bool = outer is not None and outer.is_in_loop
        self._outer_tapes: tuple[Any, ...] = () if outer is None else (*outer._outer_tapes, *context.tapes)

    def shown(self, exact: Tensor, is_of_length: bool = False) -> Tensor:
        """The tensor that the body sees for this number, which may be a length or computed from one."""
        tensor = as_leaf(exact, result_dtype(exact.dtype)) if exact.dtype.is_inexact else exact
        if symbol := symbol_of(tensor):
            self._exact[symbol.value] = exact
            self._of_lengths.update([symbol.value] * is_of_length)
        return tensor

    def _is_of_length(self, x: Any) -> bool:
        symbol = symbol_of(x) if self._of_lengths and self.exact(x) is not None else None
        return symbol is not None and symbol.value in self._of_lengths

    def beside(self, x: Any, name: str, operands: Iterable[Any]) -> Any:
        """One of the operands of the op with this name. A length takes the dtype of the integer tensors."""
        if not self._is_of_length(x) or x.dtype is not i64:
            return x
        return library.extents().cast_length(x, name, [y if self.exact(y) is None else 0 for y in operands])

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

    def operate(self, op: Callable[..., Tensor], operands: Sequence[Any], name: str) -> Tensor:
        """Apply one of Python's operators, in double precision if all the operands are numbers."""
        numbers: list[Any] = [x if is_number(x) else self.exact(x) for x in operands]
        if any(x is None for x in numbers):
            return op(*operands)
        if is_of_length := any(map(self._is_of_length, operands)):
            numbers = library.extents().as_in_python(name, numbers)
        dtypes = [exact_dtype(x) if is_number(x) else x.dtype for x in numbers]
        if name == "divide" or any(dtype.is_inexact for dtype in dtypes):
            numbers = [x if is_number(x) or x.dtype.is_inexact else as_leaf(x, f64) for x in numbers]
        result = op(*numbers)
        return self.shown(result, is_of_length) if result.dtype.kind in _EXAMPLES else result
