"""The record of an op that is not a loop nest, such as a sort, and so has its own kernel on each target."""

from __future__ import annotations

from collections.abc import Callable

from agog.ir.ops.views import over_leading_axes
from agog.ir.primitive import Batching, Primitive
from agog.ir.types import TensorType


class CustomKernel(Primitive):
    """An op on whole rows or matrices, which never fuses. It becomes a `buffer.procedure`.

    Its operands may have any strides, and share their leading batch axes.
    """

    batching: Batching | None = over_leading_axes
    scratch: Callable[..., list[TensorType]] = lambda *operands: []  # from the operands' types
