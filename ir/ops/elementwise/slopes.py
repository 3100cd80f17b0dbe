"""`ag.scale_gradient`, with which an op states its derivatives apart from the formula for its value."""

from __future__ import annotations

from agog.ir.ops.elementwise.arithmetic import FLOATS, elementwise

# (x, factor): gives `x`, and multiplies its gradient by `factor`. The factor gets no gradient itself, but
# higher derivatives are taken through it.
scale_gradient = elementwise(
    "scale_gradient", 2, FLOATS, lambda x, factor: x, lambda g, r, x, factor: g * factor, None, is_exact=False
)
