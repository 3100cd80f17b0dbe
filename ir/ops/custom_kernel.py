"""The record of an op that is no loop nest, and so has a kernel of its own on each target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from agog.ir.ops.views import over_leading_axes
from agog.ir.primitive import Batching, Primitive
from agog.ir.types import TensorType


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CustomKernel(Primitive):
    """Works on whole rows or matrices. Its operands have any strides, and the same leading batch axes."""

    batching: Batching | None = over_leading_axes
    scratch: Callable[..., list[TensorType]] = lambda *operands: []  # its working room, from their types
