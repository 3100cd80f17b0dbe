"""Keeps the Python numbers in a loop's carry as precise as they are in a Python loop.

A clock that starts at `0.0` and gains `0.001` stays a Python float in plain code: a double, which takes the
dtype of each tensor that it meets. A traced body sees it as a tensor of the default float, which stands for
an *exact* tensor of float64. Python's operators among such numbers compute on the exact tensors, and give
another number. Any other op takes the exact tensor as a weak operand.

A number that plain Python would have in any case, such as the index of a converted `for` or the length of
`x[:k]`, also has `Bounds`. Its operators raise what Python's do (`arithmetic.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.frontend import tree
from agog.frontend.control.bounds import Bounds
from agog.frontend.control.integers import cast_number
from agog.frontend.control.matching import as_leaf, is_number
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.weak import Weak
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import Trace, symbol_of
from agog.ir import TensorType, Value
from agog.ir.dtypes import DType, boolean, c128, f64, i64
from agog.runtime.context import context, settings
from agog.runtime.native import loader

_EXAMPLES: dict[str, complex] = {"b": False, "i": 0, "f": 0.0, "c": 0j}


def exact_dtype(number: complex) -> DType:
    """The dtype that holds a Python number."""
    if isinstance(number, int):
        return boolean if isinstance(number, bool) else i64
    return f64 if isinstance(number, float) else c128


def example(exact: Tensor | Value | TensorType) -> Any:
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


def of_trace() -> LoopNumbers:
    """The numbers of the current trace. The traces around it share them."""

    def of(trace: Trace) -> LoopNumbers:
        trace.numbers = trace.numbers or LoopNumbers(None if trace.parent is None else of(trace.parent))
        numbers: LoopNumbers = trace.numbers
        return numbers

    return of(context.trace)


def as_number(x: Tensor, bound: int) -> Tensor:
    """Let an int64 scalar stand for a Python int up to a bound, as the length of `x[:k]` does."""
    return x if context.trace is None else of_trace().shown(x, Bounds(0, bound, is_data=True))


def is_python_number(x: object) -> bool:
    """Whether `x` is a traced tensor where plain Python would have a number."""
    numbers = context.trace and context.trace.numbers
    return numbers is not None and numbers.bounds(x) is not None


class _Number(NamedTuple):
    shown: Tensor
    exact: Tensor
    bounds: Bounds | None


class LoopNumbers:
    """Which traced tensors stand for Python numbers, in a trace and in the bodies that are nested in it.

    Attributes:
        may_overflow: Whether this trace has an int that comes from no tensor, and could pass 64 bits.
    """

    def __init__(self, outer: LoopNumbers | None = None) -> None:
        self._numbers: dict[int, _Number] = {} if outer is None else outer._numbers  # by the id of `shown`
        self.is_in_loop: bool = outer is not None and outer.is_in_loop
        self.may_overflow = False
        self._outer_tapes: tuple[Any, ...] = () if outer is None else (*outer._outer_tapes, *context.tapes)

    def shown(self, exact: Tensor, bounds: Bounds | None = None) -> Tensor:
        """The tensor that the body sees for this number. With `bounds`, it has all of Python's arithmetic."""
        is_rounded = exact.dtype.is_inexact
        tensor: Tensor = as_leaf(exact, result_dtype(exact.dtype)) if is_rounded else loader.alias(exact)
        if bounds is not None and exact.dtype is boolean:
            bounds = Bounds(0, 1, bounds.is_data)
        if symbol_of(tensor):
            self._numbers[id(tensor)] = _Number(tensor, exact, bounds)
        return tensor

    def _find(self, x: object) -> _Number | None:
        """The number that `x` stands for, if any. A tensor that a tape was told to watch stands for none."""
        if (number := self._numbers.get(id(x))) is None or not number.exact.dtype.is_inexact:
            return number
        alone = ((tape,) for tape in (*self._outer_tapes, *context.tapes))
        is_source = any(loader.is_watched(on, x) and not loader.is_watched(on, number.exact) for on in alone)
        return None if is_source else number

    def exact(self, x: object) -> Tensor | None:
        """The exact tensor, if `x` stands for a number."""
        return None if (number := self._find(x)) is None else number.exact

    def bounds(self, x: object) -> Bounds | None:
        return None if (number := self._find(x)) is None else number.bounds

    def beside(self, x: Any, name: str, operands: Iterable[Any]) -> Any:
        """One of the operands of the op with this name. An int takes the dtype of the integer tensors."""
        if (number := self._find(x)) is None or number.bounds is None or x.dtype is not i64:
            return x
        others = [y if self.exact(y) is None else 0 for y in operands]
        return cast_number(number.exact, number.bounds, name, others)

    def weakened(self, x: Any) -> Any:
        """An op's operand, or a list of them, with a `Weak` for each float or complex number."""
        if type(x) in (list, tuple):
            return type(x)(map(self.weakened, x))
        exact = self.exact(x)
        return Weak(None, exact) if exact is not None and exact.dtype.is_inexact else x

    def as_data(self, items: Sequence[Any]) -> Any:
        """A list that is one operand. One of floats keeps its precision until it meets a dtype."""
        leaves: list[Any] = [self.exact(x) if type(x) is Tensor else x for x in tree.leaves(items)]
        traced = [x for x in leaves if type(x) is Tensor]
        if traced and all(type(x) in (Tensor, bool, int, float) for x in leaves):
            kinds = {x.dtype.kind if type(x) is Tensor else exact_dtype(x).kind for x in leaves}
            if "f" in kinds and "c" not in kinds:
                return Weak(None, as_leaf(items, f64))
        return items

    def operate(self, op: Callable[..., Tensor], operands: Sequence[Any], name: str) -> Tensor:
        """Apply one of Python's operators, in double precision if all the operands are numbers."""
        numbers: list[Any] = [x if is_number(x) else self.exact(x) for x in operands]
        others = [x for x, number in zip(operands, numbers, strict=True) if number is None]
        is_python = any(self.bounds(x) is not None for x in operands)
        if is_python and not others:
            from agog.frontend.control import arithmetic  # Few programs need it.

            return arithmetic.operate(name, operands)
        if is_python and isinstance(others[0], np.ndarray | np.generic):
            array: Tensor = library.ndarrays().calling.call(getattr(np, name), *operands)
            return array
        if others:
            return op(*operands)
        dtypes = [exact_dtype(x) if is_number(x) else x.dtype for x in numbers]
        if name == "divide" or any(dtype.is_inexact for dtype in dtypes):
            numbers = [x if is_number(x) or x.dtype.is_inexact else as_leaf(x, f64) for x in numbers]
        result = op(*numbers)
        return self.shown(result) if result.dtype.kind in _EXAMPLES else result
