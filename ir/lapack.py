"""The NumPy code behind the ops of `ops/linalg/factorisations.py`.

A running plan cannot raise LinAlgError, so a matrix that is not finite, or on which LAPACK fails, gives NaN.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir.dtypes import BY_NAME
from agog.ir.types import TensorType

_NAN = {"f": math.nan, "c": complex(math.nan, math.nan)}


def nan_on_failure(compute: Callable[..., Any], infer: Callable[..., list[TensorType]]) -> Callable[..., Any]:
    """Make an op's reference from `compute`, which gets finite matrices in double precision.

    The results are cast to the types that `infer` gives. If the whole batch fails, each matrix is tried
    alone, so that only the bad ones give NaN.
    """

    def reference(*arrays: Any, **attrs: Any) -> tuple[Any, ...]:
        types = infer(*(TensorType(BY_NAME[x.dtype.name], x.shape) for x in arrays), **attrs)
        arrays = tuple([x.astype(np.promote_types(x.dtype, np.float64), copy=False) for x in arrays])

        def attempt(index: tuple[int, ...]) -> tuple[Any, ...]:
            parts = [x[index] for x in arrays] if index else arrays
            if not np.isfinite(parts[0]).all():  # Some routines would never end.
                raise np.linalg.LinAlgError
            found = compute(*parts, **attrs)
            return found if isinstance(found, tuple) else (found,)

        with contextlib.suppress(np.linalg.LinAlgError):
            return tuple(
                [np.asarray(x, type.dtype.dtype) for x, type in zip(attempt(()), types, strict=True)]
            )
        results = tuple([np.full(x.shape, _NAN[x.dtype.kind], x.dtype.dtype) for x in types])
        for index in np.ndindex(arrays[0].shape[:-2]):
            with contextlib.suppress(np.linalg.LinAlgError):
                for result, x in zip(results, attempt(index), strict=True):
                    result[index] = x
        return results

    return reference


def _hermitian(x: Any) -> Any:
    return x / 2 + x.mT.conj() / 2


def _fix_phases(vectors: Any) -> Any:
    """Scale each complex column, in place, so that its largest element is real and
    positive. Returns the factors."""
    largest = abs(vectors).argmax(-2, keepdims=True)
    pivots = np.take_along_axis(vectors, largest, -2)
    vectors *= (factors := pivots.conj() / abs(pivots))
    np.put_along_axis(vectors, largest, abs(pivots), -2)
    return factors


def eigh(x: Any) -> tuple[Any, Any]:
    values, vectors = np.linalg.eigh(_hermitian(x))
    if x.dtype.kind == "c" and x.size:
        _fix_phases(vectors)
    return values, vectors


def eigvalsh(x: Any) -> Any:
    return np.linalg.eigvalsh(_hermitian(x))


def svd(x: Any, *, full: bool) -> tuple[Any, Any, Any]:
    u, s, vh = np.linalg.svd(x, full_matrices=full)
    if x.dtype.kind == "c" and x.size:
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
