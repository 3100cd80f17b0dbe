"""The matrix exponential, by scaling and squaring around a Taylor polynomial. It needs only products."""

from __future__ import annotations

import math

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import eye, ones_like
from agog.frontend.ops.linalg.matrices import as_matrices
from agog.frontend.ops.math.comparisons import isfinite
from agog.frontend.ops.math.elementwise import ceil, maximum, stop_gradient, where
from agog.frontend.ops.math.reductions import max, sum
from agog.frontend.ops.math.transcendental import log2
from agog.frontend.ops.promotion import as_tensor, as_value, common_dtype, inexact
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import f64, i64
from agog.passes.control_builders import Values, emit_for

# For a norm of up to 1, the terms past this degree change neither the value nor its first two derivatives.
_DEGREE, _BLOCK = 20, 4


@op
def expm(A: ArrayLike) -> Tensor:
    """The exponential of each square matrix. It computes in double precision, whatever the dtype.

    A matrix that is not finite gives NaN, and a result that overflows holds infinities or NaN.

    Example:
        >>> ag.linalg.expm([[0.0, 2.0], [0.0, 0.0]]).tolist()
        [[1.0, 2.0], [0.0, 1.0]]
    """
    dtype = inexact(common_dtype(A))
    a = as_tensor(traced(as_matrices(A, dtype)), f64.complex if dtype.is_complex else f64)
    if not a.size:
        return as_tensor(a, dtype)
    # The norm is scaled down, since it could overflow where no element does.
    norm = max(sum(abs(stop_gradient(a) * 2.0**-64), -2, keepdims=True), -1, keepdims=True)
    halvings = as_tensor(where(isfinite(norm), maximum(ceil(log2(norm)) + 64, 0), 0), i64)
    identity = eye(a.shape[-1], dtype=f64)

    # A matrix is held as `diag(ones) + rest`. An element of `ones` is 1 while the diagonal is near 1 there,
    # and else 0. So rounding loses neither a slow rate beside a fast one, nor an element that has decayed.
    def square(step: Value, state: Values) -> Values:
        ones, rest = map(traced, state)
        diagonal = sum(where(identity == 1, stop_gradient(rest), 0), -1, keepdims=True)
        kept = where(abs(diagonal + (ones - 1)) < 0.5, ones, 0)
        rest = rest + (ones - kept) * identity
        squared = where(traced(step) < halvings, rest @ rest + (kept + kept.mT) * rest, rest)
        return as_value(kept), as_value(squared)

    start = ones_like(a[..., :1], dtype=f64), _expm1(a * 0.5 ** as_tensor(halvings, f64))
    ones, rest = map(
        traced, emit_for(ops.index_constant(0), as_value(max(halvings)), square, list(map(as_value, start)))
    )
    return as_tensor((rest + ones * identity) * where(isfinite(norm), ones_like(norm), math.nan), dtype)


def _expm1(a: Tensor) -> Tensor:
    """The Taylor polynomial of `expm(a) - I`, by Horner's rule in a power of `a`, to save products."""
    powers = [a]
    while len(powers) < _BLOCK:
        powers.append(powers[-1] @ a)
    total = None
    for first in reversed(range(1, _DEGREE, _BLOCK)):
        total = None if total is None else total @ powers[-1]
        for at in reversed(range(_BLOCK)):
            term = powers[at] * (1 / math.factorial(first + at))
            total = term if total is None else total + term
    assert total is not None
    return total
