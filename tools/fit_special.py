"""Derives the coefficients of the special functions, and rewrites ir/special/coefficients.py.

    python tools/fit_special.py

Each fit interpolates at Chebyshev's nodes in 60 digits, which comes within a small factor of the best
polynomial. It prints its greatest relative error. The float64 fits have a few terms to spare, because their
derivatives serve too.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp
import numpy as np
from numpy.polynomial import Polynomial, polynomial

Real: TypeAlias = Any  # one of mpmath's numbers
Series: TypeAlias = Any  # an array of them

mp.mp.dps = 60

ERFCX_KNEE = 3.0
ERFINV_NEAR_END, ERFINV_FAR_MIDDLE = 6.0, 2.0
BESSEL_NEAR_END = 10.0
UNIFORM_TERMS = 17


def fit(function: Callable[[Real], Real], low: Real, high: Real, terms: int) -> tuple[float, ...]:
    """The coefficients of a polynomial near `function` between the bounds, the constant term first."""
    nodes = [
        (high + low + (high - low) * mp.cospi(mp.mpf(2 * k + 1) / (2 * terms))) / 2 for k in range(terms)
    ]
    powers = mp.matrix([[x**k for k in range(terms)] for x in nodes])
    found = [float(each) for each in mp.lu_solve(powers, list(map(function, nodes)))]
    points = mp.linspace(low, high, 202)[1:-1]
    error = max(abs(polynomial.polyval(x, found) / function(x) - 1) for x in points)
    print(f"{function.__name__}, {terms} terms: {float(error):.1e}")
    return tuple(found)


def both(
    function: Callable[[Real], Real], low: Real, high: Real, single_terms: int, double_terms: int
) -> str:
    """The text of a table with a fit for each dtype."""
    single = tuple([float(str(np.float32(each))) for each in fit(function, low, high, single_terms)])
    return f"{{f32: {single}, f64: {fit(function, low, high, double_terms)}}}"


def erfcx(t: Real) -> Real:
    x = ERFCX_KNEE * (1 + t) / (1 - t)
    return (x + ERFCX_KNEE) * mp.exp(x * x) * mp.erfc(x)


def erfinv_near(t: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-(t + ERFINV_NEAR_END / 2)))
    return mp.erfinv(x) / x


def erfinv_far(t: Real) -> Real:
    root = mp.exp(t + ERFINV_FAR_MIDDLE)
    log_complement = -(root**2) - mp.log(1 + mp.sqrt(-mp.expm1(-(root**2))))
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_complement, root) / root


def bessel_near(order: int, terms: int) -> tuple[float, ...]:
    """Taylor's series, in x². Its terms are all positive, and it keeps every derivative at 0 exact."""
    return tuple([float(1 / (2 ** (2 * k + order) * mp.fac(k) * mp.fac(k + order))) for k in range(terms)])


def bessel_far(order: int) -> str:
    def scaled_bessel(t: Real) -> Real:
        x = 2 * BESSEL_NEAR_END / (t + 1)
        return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)

    return both(scaled_bessel, -1, 1, 5, 18)


def uniform_expansion() -> tuple[tuple[float, ...], ...]:
    """The power series of z / u, which turns a beta density in u into a normal one in z.

    In suitable units, u u' = z (1 + g u - h u²), with g = (b - a) / (a + b) and h = (1 - g²) / 4. The series
    is found for g = 1 and any h. A term has one degree in g² and h together, which restores g.
    """
    zero, one = np.array([mp.mpf(0)]), np.array([mp.mpf(1)])

    def convolved(first: list[Series], second: list[Series], power: int, indices: range) -> Series:
        total = zero
        for at in indices:
            total = polynomial.polyadd(total, polynomial.polymul(first[at], second[power - at]))
        return total

    u, square, series = [zero, one], [zero, zero, one], [one]
    for k in range(1, UNIFORM_TERMS):
        square.append(polynomial.polysub(u[k], polynomial.polymulx(square[k])) * 2 / (k + 2))
        u.append(polynomial.polysub(square[k + 2], convolved(u, u, k + 2, range(2, k + 1))) / 2)
        series.append(-convolved(series, u, k + 1, range(k)))

    def restored(row: Series) -> tuple[float, ...]:
        h = Polynomial([mp.mpf(0), mp.mpf(1)])
        terms = (h**j * (1 - 4 * h) ** (len(row) - 1 - j) * each for j, each in enumerate(row))
        return tuple([float(mp.chop(each, 1e-40)) for each in sum(terms, 0 * h).coef])

    return tuple(map(restored, series))


def main() -> None:
    far_start, far_end = (mp.log(w) / 2 - ERFINV_FAR_MIDDLE for w in (ERFINV_NEAR_END, 745))
    near = [f"{{f32: {bessel_near(order, 16)}, f64: {bessel_near(order, 24)}}}" for order in (0, 1)]
    stirling = tuple([float(mp.bernoulli(2 * k) / (2 * k * (2 * k - 1))) for k in range(1, 9)])
    text = f'''"""Polynomials, with the constant term first. tools/fit_special.py writes this file."""

from agog.ir.dtypes import f32, f64

# fmt: off

# (x + knee) erfcx(x) in (x - knee) / (x + knee), for x >= 0
ERFCX_KNEE = {ERFCX_KNEE}
ERFCX = {both(erfcx, -1, 1, 11, 27)}

# With w = -log(1 - x²): erfinv(x) / x in w - end / 2 up to that end, and erfinv(x) / √w in log √w - middle
ERFINV_NEAR_END, ERFINV_FAR_MIDDLE = {ERFINV_NEAR_END}, {ERFINV_FAR_MIDDLE}
ERFINV_NEAR = {both(erfinv_near, -ERFINV_NEAR_END / 2, ERFINV_NEAR_END / 2, 11, 24)}
ERFINV_FAR = {both(erfinv_far, far_start, far_end, 13, 36)}

# For the orders n = 0 and 1: I(x) / x^n in x² up to the end, and then √x exp(-x) I(x) in 2 end / x - 1
BESSEL_NEAR_END = {BESSEL_NEAR_END}
BESSEL_NEAR = ({near[0]}, {near[1]})
BESSEL_FAR = ({bessel_far(0)}, {bessel_far(1)})

# x (lgamma(x) - (x - 1/2) log x + x - log √(2π)) in 1 / x²
STIRLING = {stirling}

# For `by_expansion` in tails.py: the coefficient of each power, in (1 - lean²) / 4. Odd ones lack a lean.
UNIFORM = {uniform_expansion()}
'''
    Path(__file__).parents[1].joinpath("ir/special/coefficients.py").write_text(wrapped(text), "utf-8")


def wrapped(text: str) -> str:
    """Fill long lines, where the formatter would give each number a line of its own."""
    lines = (
        textwrap.fill(line, 110, subsequent_indent="    ", break_on_hyphens=False)
        for line in text.splitlines()
    )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    main()
