"""`np.einsum`, and the functions of `np.linalg` whose options differ from those of agog's own."""

from __future__ import annotations

import functools
import math
import operator
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.ndarrays.functions.shared import Shared
from agog.frontend.ndarrays.functions.table import (
    agog_function,
    as_tensor,
    give,
    implements,
    inexact,
    raise_where,
    require_defaults,
)
from agog.frontend.ndarrays.operands import as_operand, as_result, dtype_of, to_tensor
from agog.frontend.ndarrays.writing import as_array, as_viewable
from agog.frontend.ops.linalg import factorisations
from agog.runtime.context import context

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _spelt(axes: Any) -> str:
    return "".join("..." if axis is ... else _LETTERS[axis] for axis in axes)


def _with_subscripts(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Turn `(a, [0, 1], b, [1], [0])` into `("AB,B->A", a, b)`."""
    if isinstance(args[0], str):
        return args
    output = f"->{_spelt(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(_spelt, args[1::2])) + output, *args[:-1:2]


def _sums_nothing(subscripts: str) -> bool:
    given, arrow, wanted = subscripts.replace(" ", "").replace(".", "").partition("->")
    return set(given) <= set(wanted) if arrow else len(set(given)) == len(given)


@implements("einsum")
def einsum(*args: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    subscripts, *arrays = _with_subscripts(args)
    operands = list(map(as_operand, arrays))
    dtype = dtype or np.result_type(*map(dtype_of, operands))
    result = to_tensor(agog_function("einsum")(subscripts, *(to_tensor(x, dtype) for x in operands)), dtype)
    if len(operands) == 1 and _sums_nothing(subscripts) and result.ndim and out is None:
        return as_viewable(operands[0]).perhaps_a_view(result)
    return give(result, out, "einsum", operands)


def _matrices(a: Any) -> Any:
    return as_tensor(a, inexact([as_operand(a)]))


def _for_svd(a: Any) -> Any:
    raise_where(
        agog_function("isnan")(x := _matrices(a)).any(), np.linalg.LinAlgError, "SVD did not converge"
    )
    return x


def _mirrored(x: Any, is_upper: bool) -> Any:
    """NumPy reads one triangle of a Hermitian matrix, where agog takes the mean of the two."""
    _require_square(x)
    half = agog_function("triu")(x, k=1) if is_upper else agog_function("tril")(x, k=-1)
    return agog_function("where")(np.eye(x.shape[-1], dtype=bool), x.real, half + half.mT.conj())


def _require_square(x: Any) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")


def _unless_it_failed(result: Any, operands: list[Any], problem: str) -> Any:
    """agog gives NaN or infinities where NumPy raises."""
    after, *before = (agog_function("isfinite")(x).all() for x in (result, *operands))
    raise_where(functools.reduce(operator.and_, before, ~after), np.linalg.LinAlgError, problem)
    return as_result(result)


@implements("linalg.cholesky")
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    factor = agog_function("linalg.cholesky")(x := _mirrored(_matrices(a), upper), upper=upper)
    return _unless_it_failed(factor, [x], "Matrix is not positive definite")


@implements("linalg.inv")
def inv(a: Any) -> Any:
    _require_square(x := _matrices(a))
    return _unless_it_failed(agog_function("linalg.inv")(x), [x], "Singular matrix")


@implements("linalg.solve")
def solve(a: Any, b: Any) -> Any:
    dtype = np.result_type(*(inexact([as_operand(x)]) for x in (a, b)))
    _require_square(x := as_tensor(a, dtype))
    solution = agog_function("linalg.solve")(x, y := as_tensor(b, dtype))
    return _unless_it_failed(solution, [x, y], "Singular matrix")


@implements("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    dtype = np.result_type(*(inexact([as_operand(x)]) for x in (a, b)))
    x, residuals, rank, values = agog_function("linalg.lstsq")(
        as_tensor(a, dtype), as_tensor(b, dtype), rcond=rcond
    )
    rows, columns = np.shape(a)
    found = as_result((x, residuals, to_tensor(rank, np.int32), values))
    is_defined = np.broadcast_to(found[2] == columns, residuals.shape) if rows > columns else slice(0)
    return found[0], as_array(found[1])[is_defined], *found[2:]


def _of_any_matrix(function: Callable[[Any], Any], a: Any) -> Any:
    """`eig` or `eigvals`. Older NumPy gives real results where it can, but a trace gives complex ones."""
    is_finite = agog_function("isfinite")(x := _matrices(a)).all()
    raise_where(~is_finite, np.linalg.LinAlgError, "Array must not contain infs or NaNs")
    found = function(x)
    parts = found if isinstance(found, tuple) else [found]
    may_be_real = not x.dtype.is_complex and np.isrealobj(np.linalg.eigvals(np.eye(1)))
    if context.trace is None and may_be_real and not parts[0].imag.any():
        found = tree.map(lambda each: each.real, found)
    return as_result(found)


implements("linalg.eig")(functools.partial(_of_any_matrix, factorisations.eig_as_numpy))
implements("linalg.eigvals")(functools.partial(_of_any_matrix, factorisations.eigvals_as_numpy))


def _is_upper(UPLO: str) -> bool:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return UPLO.upper() == "U"


@implements("linalg.eigh")
def eigh(a: Any, UPLO: str = "L") -> Any:
    return as_result(factorisations.eigh_as_numpy(_mirrored(_matrices(a), upper := _is_upper(UPLO)), upper))


@implements("linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return as_result(factorisations.eigvalsh(_mirrored(_matrices(a), _is_upper(UPLO))))


@implements("linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    require_defaults("linalg.qr", mode=mode in ("reduced", "complete", "r"))
    factors = as_result(agog_function("linalg.qr")(_matrices(a), mode="reduced" if mode == "r" else mode))
    return factors.R if mode == "r" else factors


@implements("linalg.svd")
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    require_defaults("linalg.svd", hermitian=not hermitian)
    if not compute_uv:
        return as_result(agog_function("linalg.svdvals")(_for_svd(a)))
    return as_result(factorisations.svd_as_numpy(_for_svd(a), bool(full_matrices)))


@implements("linalg.svdvals")
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if (np.ndim(x) if axis is None else np.size(axis)) == 2 and ord in (2, -2, "nuc"):
        _for_svd(x)
    return Shared("linalg.norm", "a", inexact).call(x, ord, axis, keepdims)


@implements("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements("linalg.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Any:
    require_defaults("linalg.pinv", hermitian=not hermitian)
    return as_result(agog_function("linalg.pinv")(_for_svd(a), rtol=rtol if rcond is None else rcond))


@implements("linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    require_defaults("linalg.matrix_rank", hermitian=not hermitian)
    if tol is None:
        return as_result(agog_function("linalg.matrix_rank")(_for_svd(A), rtol=rtol))
    return np.count_nonzero(svd(A, compute_uv=False) > as_array(tol)[..., None], axis=-1)


@implements("linalg.matrix_power")
def matrix_power(a: Any, n: int) -> Any:
    _require_square(as_array(a))
    if n == 1:
        return as_viewable(a)
    return as_result(agog_function("linalg.matrix_power")(as_tensor(inv(a) if n < 0 else a), abs(n)))


def _cond_takes_nan() -> bool:
    """Newer NumPy gives NaN for a matrix that holds one, and older NumPy raises."""
    try:
        return bool(np.isnan(np.linalg.cond([[np.nan]])))
    except np.linalg.LinAlgError:
        return False


@implements("linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        matrices = _matrices(x) if _cond_takes_nan() else _for_svd(x)
        values = as_result(agog_function("linalg.svdvals")(matrices))
        found = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        inverse = as_result(agog_function("linalg.inv")(_matrices(x)))
        found = np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(inverse, p, (-2, -1))
    return np.where(np.isnan(found) & ~np.isnan(x).any((-2, -1)), np.inf, found)[()]


@implements("linalg.tensorinv")
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind < 1:
        raise ValueError("Invalid ind argument.")
    rows, columns = (x := as_array(a)).shape[:ind], x.shape[ind:]
    return np.linalg.inv(x.reshape(math.prod(columns), -1)).reshape(columns + rows)


@implements("linalg.tensorsolve")
def tensorsolve(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    return np.linalg.solve(x.reshape(y.size, -1), y.reshape(-1)).reshape(x.shape[y.ndim :])
