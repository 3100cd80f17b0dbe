"""NumPy's ufuncs, and their methods. NumPy itself chooses the dtypes, or refuses them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from agog.frontend.dispatch.host_numbers import current
from agog.frontend.ndarrays.array import as_key
from agog.frontend.ndarrays.cells import require_no_traps
from agog.frontend.ndarrays.functions.table import (
    agog_function,
    as_tensor,
    give,
    raise_where,
    require_defaults,
)
from agog.frontend.ndarrays.operands import (
    as_operand,
    as_result,
    dtype_of,
    is_tensor,
    to_tensor,
    to_weak,
    weak_dtype_of,
)
from agog.frontend.ndarrays.writing import as_target, store
from agog.runtime.context import context

NAMES = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor cbrt
    ceil conjugate copysign cos cosh deg2rad degrees divide divmod equal exp exp2 expm1 fabs float_power floor
    floor_divide fmax fmin fmod greater greater_equal heaviside hypot invert isfinite isinf isnan left_shift
    less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor
    matmul maximum minimum multiply negative nextafter not_equal positive power rad2deg radians reciprocal
    remainder right_shift rint sign signbit sin sinh sqrt square subtract tan tanh trunc vecdot
""".split()  # noqa: SIM905
# The ufuncs that agog has no op for. NumPy 2.1 lacks the first two.
_FORMULAS: dict[str, Any] = {
    "matvec": lambda a, x: (a @ x[..., None])[..., 0],
    "vecmat": lambda x, a: (x.conj()[..., None, :] @ a)[..., 0, :],
    "modf": lambda x: (agog_function("copysign")(_fraction(x), x), agog_function("trunc")(x)),
}
NAMES += [name for name in _FORMULAS if hasattr(np, name)]
# Those of `scipy.special`.
SPECIAL: dict[str, Any] = {
    "erf": lambda x: agog_function("erf")(x),
    "expit": lambda x: agog_function("nn.sigmoid")(x),
    "log_expit": lambda x: -agog_function("logaddexp")(0, -x),
    "logit": lambda x: agog_function("log")(x / (1 - x)),
    "gammaln": lambda x: agog_function("lgamma")(x),
    "psi": lambda x: agog_function("digamma")(x),
}
UFUNCS = {getattr(np, name) for name in NAMES}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_COMBINED: dict[Any, str] = {np.add: "add", np.subtract: "add", np.multiply: "multiply"}
_COMBINED |= {np.maximum: "max", np.minimum: "min"}


@functools.lru_cache(4096)
def _loop(ufunc: np.ufunc, given: tuple[Any, ...], dtype: Any, casting: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes of the inner loop that NumPy would choose: the operands', and then the results'."""
    if dtype is None:
        return ufunc.resolve_dtypes(given, casting=casting)
    signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes(given, signature=signature, casting=casting)


def _special_loop(ufunc: np.ufunc, given: Any) -> tuple[np.dtype[Any], ...]:
    """SciPy's ufuncs do not all answer `resolve_dtypes`."""
    return (ufunc(np.ones((), given)).dtype,) * 2


def _cast(ufunc: np.ufunc, operands: Sequence[Any], dtypes: Sequence[Any]) -> list[Any]:
    """Python's numbers stay weak where they can, so that `x ** 2` is a product."""
    is_python = [type(current(x)) in (int, float) for x in operands]
    if all(is_python) or len(set(dtypes[: ufunc.nin])) > 1:
        return list(map(to_tensor, operands, dtypes))
    if ufunc in _COMPARISONS and dtypes[0].kind in "iuO":  # An int need not fit the other's dtype.
        return [x if is_python[at] else to_tensor(x) for at, x in enumerate(operands)]
    return list(map(to_weak, operands, dtypes))


def call(
    ufunc: np.ufunc,
    /,
    *given: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
    **options: Any,
) -> Any:
    if not ufunc.nin <= len(given) <= ufunc.nargs:
        raise TypeError(f"{ufunc.__name__}() takes from {ufunc.nin} to {ufunc.nargs} positional arguments")
    outs = [*given[ufunc.nin :], *(out if type(out) is tuple else [out]), None][: ufunc.nout]
    require_defaults(ufunc.__name__, order=order == "K", where=where is True or outs[0] is not None)
    operands = list(map(as_operand, given[: ufunc.nin]))
    kinds = (*map(weak_dtype_of, operands), *(x if x is None else dtype_of(x) for x in outs))
    dtypes = _loop(ufunc, kinds, dtype, casting) if ufunc in UFUNCS else _special_loop(ufunc, kinds[0])
    if context.trace is not None and np.dtype(dtypes[-1]).kind in "fc":
        require_no_traps(np.geterr().values())
    found = _apply(ufunc, _cast(ufunc, operands, dtypes), options)
    tensors = map(to_tensor, found if ufunc.nout > 1 else [found], dtypes[ufunc.nin :])
    is_elementwise = ufunc.signature is None
    results = [
        as_result(x, operands, is_elementwise) if target is None else store(target, x, ufunc.__name__, where)
        for x, target in zip(tensors, outs, strict=True)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]


def is_known(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    return ufunc in UFUNCS or (
        name in SPECIAL and getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    )


def _apply(ufunc: np.ufunc, operands: list[Any], options: dict[str, Any]) -> Any:
    if ufunc not in UFUNCS:
        return SPECIAL[ufunc.__name__](*operands)
    if ufunc is np.power and is_tensor(exponent := operands[1]) and exponent.dtype.kind == "i":
        raise_where((exponent < 0).any(), ValueError, "Integers to negative integer powers are not allowed.")
    if ufunc is np.reciprocal and operands[0].dtype.is_integer:
        return operands[0] * (abs(operands[0]) == 1)
    return (_FORMULAS.get(ufunc.__name__) or agog_function(ufunc.__name__))(*operands, **options)


def _fraction(x: Any) -> Any:
    return agog_function("where")(agog_function("isinf")(x), 0, x - agog_function("trunc")(x))


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    a, b = (as_tensor(x) for x in (a, b))
    return call(ufunc, as_result(a[(..., *[None] * b.ndim)]), as_result(b), **options)


def _reduced(ufunc: np.ufunc, a: Any, dtype: Any) -> Any:
    """The operand, in the dtype in which NumPy would reduce it."""
    given = dtype_of(a := as_operand(a))
    return to_tensor(a, dtype or ufunc.resolve_dtypes((None, given, None), reduction=True)[0])


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x, function = _reduced(ufunc, array, dtype), agog_function(ufunc.__name__)
    initial = None if initial is None else as_tensor(initial, dtype_of(x))
    if where is not True:
        if ufunc.identity is None and initial is None:
            raise ValueError(f"'{ufunc.__name__}' has no identity, so a `where` mask needs an `initial`")
        neutral = initial if ufunc.identity is None else to_tensor(np.array(ufunc.identity), dtype_of(x))
        x = agog_function("where")(as_tensor(where, bool), x, neutral)
    if not x.ndim and axis in (0, -1):
        axis = None
    if initial is None and ufunc in _REDUCTIONS:
        result = agog_function(_REDUCTIONS[ufunc])(x, axis=axis, keepdims=keepdims)
    else:
        result = function.reduce(x, axis=axis, keepdims=keepdims, initial=initial)
    return give(to_tensor(result, dtype_of(x)), _only(out), "reduce", [array])


_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_REDUCTIONS |= {np.logical_and: "all", np.logical_or: "any"}
_CUMULATIVE: dict[Any, str] = {np.add: "cumsum", np.multiply: "cumprod"}


def _only(out: Any) -> Any:
    return out[0] if type(out) is tuple else out


def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    x = _reduced(ufunc, array, dtype)
    function = agog_function(_CUMULATIVE.get(ufunc) or f"{ufunc.__name__}.accumulate")
    result = to_tensor(function(x, axis=axis), dtype_of(x))
    return give(result, _only(out), "accumulate", [array])


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    target, b = as_target(a, "at"), as_operand(b)
    # NumPy casts each result, but this casts `b` first. That would differ for a float and an array of ints.
    is_exact = weak_dtype_of(b) is int or np.result_type(target.dtype, dtype_of(b)).kind == target.dtype.kind
    require_defaults(f"{ufunc.__name__}.at", ufunc=ufunc in _COMBINED, dtype=is_exact)
    value = to_tensor(b, target.dtype)
    combine = "max" if ufunc is np.add and target.dtype == bool else _COMBINED[ufunc]
    update = getattr(target.read().at[as_key(indices)], combine)
    target.assign((...,), update(-value if ufunc is np.subtract else value))


METHODS: dict[str, Any] = {
    "__call__": call,
    "outer": outer,
    "reduce": reduce,
    "accumulate": accumulate,
    "at": at,
}
