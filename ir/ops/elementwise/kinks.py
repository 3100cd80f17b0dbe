"""`ag.kink`, which makes the second derivatives of a norm NaN where the norm is 0.

The gradient there is taken to be 0. The chain rule would then give `norm(x) ** 2` a Hessian of 0, where the
true one is 2I, and no rule for the norm alone can get that right. So it gives NaN instead, but only for a
direction that moves `x`: the zero distance from a point to itself still has finite derivatives.
"""

from __future__ import annotations

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import boolean
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.ops.creation import zeros_like
from agog.ir.ops.elementwise.arithmetic import select
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import TensorType


def _kink_type(value: TensorType, x: TensorType, where: TensorType, *, of: str) -> TensorType:
    require(value == x and x.dtype.is_float, "needs two float operands of one type")
    require(where == TensorType(boolean, x.shape), "needs a mask of their shape")
    require(of in ("value", "gradient", "tangent"), "`of` is 'value', 'gradient' or 'tangent'")
    return value


def _nan_unless_zero(x: Value, where: Value) -> Value:
    """NaN where the mask is set and `x` is not 0, and otherwise 0.

    It is linear in `x`, so it can be transposed. Three factors make even the least subnormal overflow.
    """
    huge, masked = float(np.finfo(x.dtype.dtype).max), select(where, x, zeros_like(x))
    return masked * huge * huge * huge + -masked * huge * huge * huge


def _first(g: Value, r: Value, value: Value, x: Value, where: Value, *, of: str) -> Value:
    return kink(g, x, where, of="tangent" if of == "gradient" else "gradient")


def _second(g: Value, r: Value, value: Value, x: Value, where: Value, *, of: str) -> Value | None:
    if of == "value":
        return None
    return _nan_unless_zero(g, where) if of == "gradient" else g * _nan_unless_zero(value, where)


# (value, x, where): returns `value`, which `of` says is `x` itself, its gradient or its tangent. Where the
# mask is set a gradient becomes 0, and the derivative of a gradient or a tangent with respect to `x` is NaN.
kink: Primitive = Primitive(
    "ag.kink",
    Kind.ELEMENTWISE,
    _kink_type,
    lambda value, x, where, of: np.where(where & (of == "gradient"), 0, value),
    each(_first, _second, None),
    attributes={"of": attr.STRING},
)
