"""Helpers for ops that are composed of other ops, and whose operands may have run-time lengths.

They are the counterparts of those in `promotion.py`, which refuse a `Padded`.
"""

from __future__ import annotations

import functools
from typing import Any, cast

from agog.frontend.dispatch.op import BAD_INPUT, F, located, on_extents, op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.extents.sizes import padded_of, sizes_of
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.elementwise import astype
from agog.frontend.ops.promotion import as_tensor, common_dtype, require
from agog.frontend.ops.shapes.joining import in_one_dtype
from agog.frontend.tensor import Tensor
from agog.ir.dtypes import DType, f64, i64


def composed_op(body: F) -> F:
    """Make an op of a body that only passes its operands on to other ops, and so can take a `Padded`."""
    return on_extents("composed")(op(body))


def elementwise_op(body: F) -> F:
    """Make an op of a body that broadcasts its operands, and so can take a `Padded`."""
    return on_extents("elementwise")(op(body))


def locates_errors(function: F) -> F:
    """Give the errors of a plain function its name and the user's line, as those of an op have."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BAD_INPUT as error:
            raise located(error, function.__name__) from None

    return cast(F, call)


def rank_of(x: Any) -> int:
    return len(sizes_of(x))


def dtype_of(*operands: Any) -> DType:
    """The dtype to which the operands promote, leaving out any that is None."""
    return common_dtype(*(padded_of(x) for x in operands if x is not None))


def converted(x: Any, dtype: DType | None = None) -> Tensor:
    """As `as_tensor`. A `Padded` stays one, and passes for a tensor."""
    if type(x) is Padded:
        return astype(cast(Tensor, x), dtype or x.dtype, copy=False)
    return as_tensor(x, dtype)


def promoted(*operands: Any) -> list[Tensor]:
    """The operands in one dtype. They may be lists, as the items of a sequence of operands may."""
    tensors = in_one_dtype(list(map(padded_of, operands)))
    return [
        converted(x, new.dtype) if type(x) is Padded else new
        for x, new in zip(operands, tensors, strict=True)
    ]


def working_dtype(dtype: DType) -> DType:
    """The dtype in which to compute with fractions. float32 would lose the digits of large integers."""
    return dtype.wide if dtype.is_inexact else f64


def as_integers(x: Any, what: str) -> Tensor:
    """Integers or bools as int64. An empty list counts too, though it holds floats."""
    if dtype_of(x).is_inexact and 0 not in sizes_of(x):
        raise TypeError(f"{what} must be integers, not {dtype_of(x)}")
    return converted(x, i64)


def require_all(holds: Tensor, message: str) -> None:
    """As `require`, but it reduces the bools first, and so can take a `Padded`."""
    require(reductions.all(holds), message)
