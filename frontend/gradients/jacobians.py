"""Computes Jacobians by `vmap` over a VJP, with a one-hot cotangent for each element of the target."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.control.vmap import vmap
from agog.frontend.ops.creation import arange, zeros
from agog.frontend.ops.shapes.manipulation import broadcast_to
from agog.frontend.tensor import Array, Tensor
from agog.ir.types import Shape

# Takes a target and its cotangent, and returns the cotangent of each source, or None.
VJP = Callable[[Array, Tensor], Sequence[Tensor | None]]


def jacobians(vjp: VJP, target: Array, sources: Sequence[Array], batch: Shape, fills: bool) -> list[Any]:
    """The Jacobian of the target with respect to each source.

    The target and the sources start with the `batch` axes, which appear only once in a Jacobian. A source
    that the target does not depend on gives zeros if `fills` is set, or else None.
    """
    shape = target.shape[len(batch) :]
    size = math.prod(shape)

    def row(number: Tensor) -> list[Tensor | None]:
        seed = (arange(size).reshape(shape) == number).astype(target.dtype)
        return list(vjp(target, broadcast_to(seed, target.shape)))

    found = []
    for source, rows in zip(
        sources, vmap(row, out_axes=len(batch))(arange(size, device=target.device)), strict=True
    ):
        whole = (*target.shape, *source.shape[len(batch) :])
        missing = zeros(whole, dtype=source.dtype, device=source.device) if fills and rows is None else None
        found.append(missing if rows is None else rows.reshape(whole))
    return found
