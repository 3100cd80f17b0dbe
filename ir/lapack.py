"""The NumPy code behind the ops of `ops/linalg/factorisations.py`.

A running plan cannot raise LinAlgError, so a matrix that is not finite, or on which LAPACK fails, gives NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir.dtypes import BY_NAME
from agog.ir.types import Shape, TensorType

_NAN = {"f": math.nan, "c": complex(math.nan, math.nan)}
_DOUBLE = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}
# With more rows than this LAPACK uses a blocked iteration, so `eig` and `eigvals` may differ in their order.
_ONE_ORDER_UP_TO = 75


def nan_on_failure(compute: Callable[..., Any], infer: Callable[..., list[TensorType]]) -> Callable[..., Any]:
    """Make an op's reference from `compute`, which gets finite matrices in double precision.

    The results are cast to the types that `infer` gives. If the whole batch fails, each matrix is tried
    alone, so that only the bad ones give NaN.
    """

    @functools.lru_cache(64)  # Inference takes longer than factoring a small matrix.
    def result_types(*operands: tuple[Any, Shape], **attrs: Any) -> list[TensorType]:
        return infer(*(TensorType(BY_NAME[dtype.name], shape) for dtype, shape in operands), **attrs)

    def attempt(arrays: list[Any], attrs: dict[str, Any]) -> tuple[Any, ...] | None:
        if np.count_nonzero(np.isfinite(arrays[0])) < arrays[0].size:  # Some routines would never end.
            return None
        try:
            found = compute(*arrays, **attrs)
        except np.linalg.LinAlgError:
            return None
        return found if isinstance(found, tuple) else (found,)

    def reference(*arrays: Any, **attrs: Any) -> tuple[Any, ...]:
        types = result_types(*[(x.dtype, x.shape) for x in arrays], **attrs)
        doubles = [x.astype(_DOUBLE[x.dtype.kind], copy=False) for x in arrays]
        if found := attempt(doubles, attrs):
            return tuple([np.asarray(x, type.dtype.dtype) for x, type in zip(found, types, strict=True)])
        results = tuple([np.full(x.shape, _NAN[x.dtype.kind], x.dtype.dtype) for x in types])
        for index in np.ndindex(arrays[0].shape[:-2]):
            for result, x in zip(results, attempt([x[index] for x in doubles], attrs) or (), strict=False):
                result[index] = x
        return results

    return reference


def _hermitian(x: Any) -> Any:
    return x / 2 + x.mT.conj() / 2


def _fix_phases(vectors: Any) -> Any:
    """Scale each column, in place, so that its largest element is real and positive. Returns the factors."""
    largest = abs(vectors).argmax(-2, keepdims=True)
    pivots = np.take_along_axis(vectors, largest, -2)
    vectors *= (factors := pivots.conj() / abs(pivots))
    np.put_along_axis(vectors, largest, abs(pivots), -2)
    return factors


def eigh(x: Any, *, numpy_signs: bool = False, upper: bool = False) -> tuple[Any, Any]:
    values, vectors = np.linalg.eigh(_hermitian(x), "U" if upper else "L")
    if x.size and not numpy_signs:
        _fix_phases(vectors)
    return values, vectors


def eigvalsh(x: Any) -> Any:
    return np.linalg.eigvalsh(_hermitian(x))


def _common_order(x: Any, values: Any) -> Any:
    """Indices that put eigenvalues in an order which does not depend on whether their vectors were computed.

    It sorts them along a slanted line, on which rounding can only exchange values that are about equal. The
    conjugate pairs of a real matrix stay together.
    """
    heights = values.imag if x.dtype.kind == "c" else abs(values.imag)
    return np.argsort(values.real + heights / math.pi, stable=True)


def eig(x: Any, *, numpy_order: bool = False) -> tuple[Any, Any]:
    values, vectors = np.linalg.eig(x)
    if numpy_order or x.shape[-1] <= _ONE_ORDER_UP_TO:
        return values, vectors
    order = _common_order(x, values)
    return np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)


def eigvals(x: Any, *, numpy_order: bool = False) -> Any:
    values = np.linalg.eigvals(x)
    if numpy_order or x.shape[-1] <= _ONE_ORDER_UP_TO:
        return values
    return np.take_along_axis(values, _common_order(x, values), -1)


def svd(x: Any, *, full: bool, numpy_signs: bool = False) -> tuple[Any, Any, Any]:
    u, s, vh = np.linalg.svd(x, full_matrices=full)
    if x.size and not numpy_signs:
        count = s.shape[-1]
        vh[..., :count, :] *= _fix_phases(u[..., :count]).mT.conj()
    return u, s, vh


def qr(x: Any, *, full: bool) -> Any:
    return np.linalg.qr(x, "complete" if full else "reduced")


def pinv(x: Any, rtol: Any) -> Any:
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    inverses = np.where(s <= np.maximum(rtol, 0)[..., None] * s[..., :1], 0, 1 / s)
    return (vh.mT.conj() * inverses[..., None, :]) @ u.mT.conj()


def adjugate(x: Any) -> Any:
    """The determinant times the inverse is accurate however ill-conditioned the matrix, since both come
    from one LU and their errors cancel. Only where either is out of range is an SVD needed."""
    determinants = np.asarray(np.linalg.det(x))[..., None, None]
    is_regular = abs(determinants) >= np.finfo(x.dtype).tiny
    result = determinants * np.linalg.inv(np.where(is_regular, x, np.eye(x.shape[-1])))
    if (rest := ~(is_regular & np.isfinite(result)).all((-2, -1))).any():
        u, s, vh = np.linalg.svd(x[rest])
        others = np.where(np.eye(x.shape[-1], dtype=bool), 1, s[:, None, :]).prod(-1)
        scales = others * np.linalg.det(u @ vh)[:, None]
        result[rest] = (vh.mT.conj() * scales[:, None, :]) @ u.mT.conj()
    return result
