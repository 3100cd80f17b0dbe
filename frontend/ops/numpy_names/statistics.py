"""Weighted means, ranges, covariances and correlations."""

from __future__ import annotations

from typing import Any

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import full
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.complexes import conj, real
from agog.frontend.ops.math.elementwise import clip, complex_parts, maximum, sqrt
from agog.frontend.ops.numpy_names.diagonals import diagonal
from agog.frontend.ops.numpy_names.views import with_rank
from agog.frontend.ops.operands import composed_op, dtype_of, require_all, working_dtype
from agog.frontend.ops.promotion import as_axes, as_int, as_tensor, as_value, inexact, promote_types, shape_of
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to, expand_dims, moveaxis, squeeze
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Out, Tensor
from agog.frontend.tracing import traced
from agog.ir import errors, ops
from agog.ir.dtypes import DType, i64
from agog.ir.sizes import same_shape


@composed_op
def ptp(a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """The range along some axes: the greatest element less the least.

    Example:
        >>> ag.ptp([4, 1, 3])
        Tensor(3, dtype=int64)
    """
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


def _require_nonzero(total: Tensor) -> None:
    fails, raises = as_value(reductions.any(total == 0), i64), errors.name_for(ZeroDivisionError)
    ops.check_index(fails, size=1, wraps=False, message="average: the weights add up to 0", raises=raises)


@op
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean along some axes. With `returned`, a tuple of that and the sum of the weights.

    The weights have the shape of `a`, or the sizes of those axes.

    Raises:
        ZeroDivisionError: If the weights add up to 0.

    Example:
        >>> ag.average([1, 5], weights=[3, 1])
        Tensor(2., dtype=float32)
    """
    dtype = dtype_of(a, weights)
    x = as_tensor(a, working_dtype(dtype))
    axes = as_axes(axis, x.ndim)
    if weights is None:
        found = reductions.mean(x, axes, keepdims=keepdims)
        total = full((), x.size // max(found.size, 1), x.dtype)
    else:
        w = as_tensor(weights, x.dtype)
        if w.shape != x.shape and axis is None:
            raise TypeError(f"weights of shape {w.shape} for the shape {x.shape} need an axis")
        if not same_shape(w.shape, x.shape):
            if w.shape != tuple([x.shape[each] for each in axes]):
                raise ValueError(f"weights of shape {w.shape} do not fit axis {axis} of the shape {x.shape}")
            w = moveaxis(expand_dims(w, tuple(range(w.ndim, x.ndim))), tuple(range(w.ndim)), axes)
        total = reductions.sum(w, axes, keepdims=keepdims)
        _require_nonzero(total)
        found = reductions.sum(x * w, axes, keepdims=keepdims) / total
    found = as_tensor(found, inexact(dtype))
    return (found, broadcast_to(as_tensor(total, found.dtype), found.shape)) if returned else found


def _variables(m: ArrayLike, rowvar: bool, dtype: DType) -> Tensor:
    """A matrix with a row for each variable."""
    if len(shape_of(m)) > 2:
        raise ValueError(f"needs a vector or a matrix, not the shape {shape_of(m)}")
    x = as_tensor(m, dtype)
    return x.T if x.ndim == 2 and not rowvar else with_rank(x, 2)


def _weights(given: ArrayLike, name: str, x: Tensor) -> Tensor:
    w = as_tensor(given, x.dtype.part)
    if w.shape != x.shape[1:]:
        raise ValueError(f"{name} must have the shape {x.shape[1:]}, not {w.shape}")
    require_all(~(w < 0), f"{name} cannot be negative")
    if name == "fweights" and dtype_of(given).is_inexact:
        require_all(w % 1 == 0, "fweights must be whole numbers")
    return w


@op
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The covariance matrix of some variables. That of one variable is a scalar.

    Args:
        m: A vector of observations, or a matrix with a row for each variable.
        y: More variables, in the same form.
        rowvar: If False, the variables are the columns.
        bias: Whether to divide by the number of observations, and not by one less.
        ddof: Divide by the number of observations less this, whatever `bias` is.
        fweights: How many times each observation occurred.
        aweights: The relative importance of each observation.
        dtype: The dtype of the result. By default it is that of the data, or the default float.

    Example:
        >>> ag.cov([1, 2, 3], [3, 2, 1]).tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
    """
    own = dtype_of(m, y)
    chosen = inexact(own) if dtype is None else as_dtype(dtype)
    parts = [
        _variables(each, rowvar, promote_types(working_dtype(own), chosen))
        for each in (m, y)
        if each is not None
    ]
    x = concat(parts) if y is not None else parts[0]
    lost = int(not bias) if ddof is None else as_int(ddof, "ddof")
    if fweights is None and aweights is None:
        centred = weighted = x - reductions.mean(x, 1, keepdims=True)
        freedom: Any = max(x.shape[1] - lost, 0)
    else:
        counts = 1 if fweights is None else _weights(fweights, "fweights", x)
        importance = 1 if aweights is None else _weights(aweights, "aweights", x)
        w = as_tensor(counts * importance)
        centred = x - average(x, 1, w, keepdims=True)
        weighted, total = centred * w, reductions.sum(w)
        freedom = maximum(total - lost * reductions.sum(w * importance) / total, 0)
    return as_tensor(squeeze(centred @ conj(weighted).T / freedom), chosen)


@op
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The matrix of Pearson's correlation coefficients. The arguments are those of `cov`.

    Example:
        >>> ag.corrcoef([1, 2, 3], [6, 4, 2]).tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
    """
    own = dtype_of(x, y)
    chosen = inexact(own) if dtype is None else as_dtype(dtype)
    found = cov(x, y, rowvar, dtype=promote_types(working_dtype(own), chosen))
    if not found.ndim:
        return as_tensor(found / found, chosen)
    deviations = sqrt(real(diagonal(found)))
    found = found / deviations[:, None] / deviations
    if found.dtype.is_complex:  # Rounding may have taken a coefficient past 1.
        found = traced(ops.from_parts(*(as_value(clip(part, -1, 1)) for part in complex_parts(found))))
        return as_tensor(found, chosen)
    return as_tensor(clip(found, -1, 1), chosen)
