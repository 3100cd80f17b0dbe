"""`clip_by_global_norm`, which scales a tree of gradients down in one op."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from agog.frontend import tree
from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.math.comparisons import isfinite
from agog.frontend.ops.math.elementwise import maximum, sqrt, stop_gradient, where
from agog.frontend.ops.promotion import as_inexact, as_tensor, as_value, common_dtype, inexact, shape_of
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import f64, i64

T = TypeVar("T")


def clip_by_global_norm(gradients: T, max_norm: ArrayLike) -> tuple[T, Tensor]:
    """Scale all gradients by one factor, so that their joint Euclidean norm is at most `max_norm`.

    Gradients whose norm is within that keep their values. No square overflows or underflows on the way.

    Args:
        gradients: A tree of tensors, in which None stays None.
        max_norm: A number or a scalar tensor, at least 0.

    Returns:
        A tree like `gradients`, with their dtypes, and their norm before clipping, which is at least float32.
        If a gradient is not finite then neither is the norm, and the step is best skipped.

    Example:
        >>> ag.optim.clip_by_global_norm([ag.asarray(3.0), None, ag.asarray(4.0)], 2.5)
        ([Tensor(1.5, dtype=float32), None, Tensor(2., dtype=float32)], Tensor(5., dtype=float32))
    """
    leaves: Any
    leaves, structure = tree.flatten(gradients)
    norm, *clipped = _clip(leaves, max_norm)
    return tree.unflatten(structure, iter(clipped)), norm


@named_op("clip_by_global_norm")
def _clip(leaves: Sequence[ArrayLike], max_norm: ArrayLike) -> list[Tensor]:
    if shape_of(max_norm):
        raise ValueError(f"max_norm must be a scalar, not of shape {shape_of(max_norm)}")
    limit, tensors = as_tensor(max_norm, f64), list(map(as_inexact, leaves))
    message = "clip_by_global_norm: max_norm must be at least 0"
    ops.check_index(as_value(~(limit >= 0), i64), size=1, wraps=False, message=message, is_value=True)
    parts = [[as_tensor(p, f64) for p in ((x.real, x.imag) if x.dtype.is_complex else (x,))] for x in tensors]
    flat = [x for each in parts for x in each if 0 not in x.shape]
    # Any square of a float32 fits a float64. Only wider numbers need a pass to find their scale.
    unit = _greatest(flat) if any(x.dtype.part is f64 for x in tensors) else None

    def scaled(x: Tensor) -> Tensor:
        return x if unit is None else x / unit

    total = sum(((scaled(x) * scaled(x)).sum() for x in flat), as_tensor(0, f64))
    root = where(total == 0, 0, sqrt(where(total == 0, 1, total)))  # Its gradient at 0 is 0, as a norm's is.
    norm = root if unit is None else root * unit
    is_kept = norm <= limit
    factor = where(is_kept, 0, limit) / where(is_kept, 1, root)
    results = [as_tensor(norm, inexact(common_dtype(*tensors)).wide.part)]
    for x, own in zip(tensors, parts, strict=True):
        new = [as_value(where(is_kept, each, scaled(each) * factor), x.dtype.part) for each in own]
        results.append(traced(ops.from_parts(*new) if x.dtype.is_complex else new[0]))
    return results


def _greatest(tensors: Sequence[Tensor]) -> Tensor:
    """The greatest magnitude among these, as a constant, or 1 if that is 0 or not finite."""
    found = functools.reduce(maximum, (abs(stop_gradient(x)).max() for x in tensors), as_tensor(0, f64))
    return where(isfinite(found) & (found > 0), found, 1)
