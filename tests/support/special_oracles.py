"""The incomplete gamma and beta functions in mpmath, for parameters that its own functions cannot reach.

They use the textbook fractions, and quadrature near a narrow peak, with digits enough that nothing cancels.
"""

import itertools

import mpmath as mp

NARROW = 1e4  # From here on, a fraction takes too long near the peak.


def _fraction(first, parts):
    """first + p(1) / (q(1) + ...), by Lentz's method."""
    total, upper, lower = first, first, 0
    for n in itertools.count(1):
        p, q = parts(n)
        upper, lower = q + p / upper, 1 / (q + p * lower)
        total *= upper * lower
        if n > 2 and abs(upper * lower - 1) < mp.eps * 1000 and n % 2:
            return total


def _from_peak(log_density, x, peak, width):
    """The smaller tail, and whether that is the lower one."""
    step = -width if x < peak else width
    tail = mp.quad(
        lambda t: mp.exp(log_density(x + t * step)), [0, 4, 20], method="gauss-legendre", maxdegree=4
    )
    return tail * width, x < peak


def _gamma_tail(a, x):
    scale = mp.loggamma(a)
    if a > NARROW and abs(x - a) < 4 * mp.sqrt(a):
        return _from_peak(lambda t: (a - 1) * mp.log(t) - t - scale, x, a, mp.sqrt(a))
    weight = mp.exp(a * mp.log(x) - x - scale)
    if x < a + 10:
        return weight / _fraction(a, lambda n: (-(a + n // 2) * x if n % 2 else n // 2 * x, a + n)), True
    return weight / _fraction(x + 1 - a, lambda n: (n * (a - n), x + 1 - a + 2 * n)), False


def _beta_tail(a, b, x):
    scale, peak = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b), a / (a + b)
    width = mp.sqrt(peak * (1 - peak) / (a + b))
    if min(a, b) > NARROW and abs(x - peak) < 4 * width:
        return _from_peak(lambda t: (a - 1) * mp.log(t) + (b - 1) * mp.log(1 - t) - scale, x, peak, width)
    is_lower = x < (a + 5) / (a + b + 10)
    a, b, x = (a, b, x) if is_lower else (b, a, 1 - x)

    def parts(n):
        m = n // 2
        return (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n)), 1

    return mp.exp(a * mp.log(x) + b * mp.log(1 - x) - scale) / a / _fraction(mp.mpf(1), parts), is_lower


def _log_tails(tail, is_lower):
    logs = mp.log(tail), mp.log1p(-tail)
    return mp.matrix(logs if is_lower else logs[::-1])


def log_gamma_tails(a, x):
    """The logarithms of the lower and the upper tail."""
    return _log_tails(*_gamma_tail(a, x))


def log_beta_tails(a, b, x):
    return _log_tails(*_beta_tail(a, b, x))


def with_slopes(function, *point):
    """The value and each first derivative, by differences whose step is far below a float's precision."""
    spread = max(*(abs(mp.log10(x)) for x in point[:-1]), mp.log10(point[-1]))  # decades that may cancel
    with mp.workdps(55 + 3 * int(spread)):
        point = [mp.mpf(float(x)) for x in point]
        value, slopes = function(*point), []
        for at, x in enumerate(point):
            step = x * mp.mpf(10) ** -(30 + int(spread))
            slopes.append((function(*point[:at], x + step, *point[at + 1 :]) - value) / step)
        return value, *slopes
