"""The functions that `ag.special` can name, and how a derivative of one is evaluated."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from agog.ir.dtypes import DType, f64
from agog.ir.ops.elementwise.arithmetic import convert
from agog.ir.special import normal
from agog.ir.special.arithmetic import Arithmetic, Orders, Raw, Raws
from agog.ir.special.bessel import bessel_i
from agog.ir.special.incomplete_beta import beta_density, incomplete_beta
from agog.ir.special.incomplete_gamma import gamma_density, incomplete_gamma
from agog.ir.special.jets import Jet
from agog.ir.special.logit import logit, logit_slope
from agog.ir.special.stirling import betaln, gamma


class Algorithm(NamedTuple):
    """`slope` has the position of an operand, and a closed form of the derivative in that one.

    `needs_float64` says that float32 has too few spare digits for the algorithm. For a derivative it never
    has enough.
    """

    compute: Callable[..., Jet]
    arity: int = 1
    slope: tuple[int, Callable[..., Jet]] | None = None
    needs_float64: bool = False


def _inverse(compute: Callable[[Jet], Jet], factor: float, scale: float) -> Algorithm:
    return Algorithm(compute, slope=(0, lambda x: normal.inverse_slope(compute(x), factor, scale)))


ALGORITHMS = {
    "erfcx": Algorithm(normal.erfcx),
    "ndtr": Algorithm(normal.ndtr, slope=(0, normal.normal_density)),
    "log_ndtr": Algorithm(normal.log_ndtr),
    "erfinv": _inverse(normal.erfinv, 1.0, math.sqrt(math.pi) / 2),
    "erfcinv": _inverse(normal.erfcinv, 1.0, -math.sqrt(math.pi) / 2),
    "ndtri": _inverse(normal.ndtri, 0.5, math.sqrt(2 * math.pi)),
    "i0": Algorithm(partial(bessel_i, order=0, is_scaled=False)),
    "i1": Algorithm(partial(bessel_i, order=1, is_scaled=False)),
    "i0e": Algorithm(partial(bessel_i, order=0, is_scaled=True)),
    "i1e": Algorithm(partial(bessel_i, order=1, is_scaled=True)),
    "logit": Algorithm(logit, slope=(0, logit_slope)),
    "gamma": Algorithm(gamma, needs_float64=True),
    "betaln": Algorithm(betaln, 2, needs_float64=True),
    # The last operand of these is 1 for the lower tail, and -1 for the upper.
    "gamma_tail": Algorithm(partial(incomplete_gamma, takes_log=False), 3, (1, gamma_density), True),
    "log_gamma_tail": Algorithm(partial(incomplete_gamma, takes_log=True), 3, needs_float64=True),
    "beta_tail": Algorithm(partial(incomplete_beta, takes_log=False), 4, (2, beta_density), True),
    "log_beta_tail": Algorithm(partial(incomplete_beta, takes_log=True), 4, needs_float64=True),
}


def evaluate(kind: type[Arithmetic], dtype: DType, operands: Raws, name: str, orders: Orders) -> Raw:
    """That derivative of that function, in this kind of arithmetic."""
    compute, arity, slope, needs_float64 = ALGORITHMS[name]
    working = f64 if needs_float64 or any(orders) else dtype
    if slope is not None and orders[slope[0]]:
        compute, orders = slope[1], tuple([order - (at == slope[0]) for at, order in enumerate(orders)])
    on = kind(operands[0], working, dtype, orders)
    jets = [Jet(on, {on.indices[0]: on.apply(convert, x, dtype=working)}) for x in operands]
    for at, x in enumerate(jets):
        if orders[at]:
            x.terms[tuple([int(each == at) for each in range(arity)])] = on.constant(1.0)
    coefficient = compute(*jets).dense()[-1]
    return on.apply(convert, coefficient * float(math.prod(map(math.factorial, orders))), dtype=dtype)
