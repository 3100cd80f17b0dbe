"""The functions that answer a question about arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from agog.frontend.ndarrays.functions import ufuncs
from agog.frontend.ndarrays.functions.table import TABLE, as_tensor, implements
from agog.frontend.ndarrays.operands import (
    as_operand,
    as_result,
    exact_number,
    holds_tracked,
    is_tracked,
    weak_dtype_of,
)


def _all(flags: Any) -> Any:
    """A Python bool, or what stands for one in a trace."""
    from agog.frontend.staging.converting.branches import truth

    answer = as_tensor(flags).all()
    return truth(answer) if holds_tracked(answer) else bool(answer)


@implements("allclose")
def allclose(*args: Any, **options: Any) -> Any:
    return _all(TABLE[np.isclose](*args, **options))


@implements("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_tensor(a1), as_tensor(a2)
    if a.shape != b.shape:
        return False
    same = as_tensor(ufuncs.call(np.equal, a1, a2))
    return _all(same | ((a != a) & (b != b)) if equal_nan else same)


@implements("array_equiv")
def array_equiv(a1: Any, a2: Any) -> Any:
    try:
        np.broadcast_shapes(as_tensor(a1).shape, as_tensor(a2).shape)
    except ValueError:
        return False
    return _all(ufuncs.call(np.equal, a1, a2))


@implements("iscomplex")
def iscomplex(x: Any) -> Any:
    return as_result(as_tensor(x).imag != 0, [x], is_elementwise=True)


@implements("isreal")
def isreal(x: Any) -> Any:
    return as_result(as_tensor(x).imag == 0, [x], is_elementwise=True)


@implements("iterable")
def iterable(y: Any) -> bool:
    return issubclass(type(y), list | tuple) or bool(y.ndim)


def _example(x: Any) -> Any:
    """Something of the same kind, for a function that looks only at dtypes."""
    if issubclass(type(x), list | tuple) and holds_tracked(x):
        x = as_operand(x)
    if not is_tracked(x):
        return x
    kind = weak_dtype_of(x)
    is_number = isinstance(x, np.generic) or exact_number(x) is not None
    return kind() if isinstance(kind, type) else np.zeros((), kind)[() if is_number else ...]


def _on_examples(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*map(_example, args), **kwargs)


for _function in np.result_type, np.can_cast, np.common_type, np.finfo, np.iinfo:
    TABLE[_function] = functools.partial(_on_examples, _function)
for _question in np.iscomplexobj, np.isrealobj, np.isscalar:
    TABLE[_question] = functools.partial(_on_examples, _question)
