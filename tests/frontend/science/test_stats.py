"""The distributions of one number, against their textbook formulas in mpmath and against SciPy."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
from support.op_table import EXHAUSTIVE

import agog as ag

scipy_stats = pytest.importorskip("scipy.stats", reason="SciPy is the reference")

INF, NAN = np.inf, np.nan
TAILS = "cdf", "sf", "logcdf", "logsf"


@functools.cache
def _lgamma(x, precision):
    return mp.loggamma(x)


def lgamma(x):
    return _lgamma(x, mp.mp.prec)


def xlogy(x, y):
    return x * mp.log(y) if x else 0


def log_choose(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def log_t(z, df):
    peak = lgamma((df + 1) / 2) - lgamma(df / 2) - mp.log(df * mp.pi) / 2
    return peak - (df + 1) / 2 * mp.log1p(z * z / df)


def log_gamma(z, a):
    return xlogy(a - 1, z) - z - lgamma(a)


# With loc = 0 and scale = 1
LOG_DENSITIES = {
    "norm": lambda z: -(z * z + mp.log(2 * mp.pi)) / 2,
    "cauchy": lambda z: -mp.log(mp.pi * (1 + z * z)),
    "laplace": lambda z: -abs(z) - mp.log(2),
    "logistic": lambda z: -abs(z) - 2 * mp.log1p(mp.exp(-abs(z))),
    "uniform": lambda z: 0,
    "expon": lambda z: -z,
    "lognorm": lambda z, s: -((mp.log(z) / s) ** 2 + mp.log(2 * mp.pi)) / 2 - mp.log(s * z),
    "t": log_t,
    "gamma": log_gamma,
    "chi2": lambda z, df: log_gamma(z / 2, df / 2) - mp.log(2),
    "beta": lambda z, a, b: xlogy(a - 1, z) + xlogy(b - 1, 1 - z) + lgamma(a + b) - lgamma(a) - lgamma(b),
    "bernoulli": lambda k, p: xlogy(k, p) + xlogy(1 - k, 1 - p),
    "binom": lambda k, n, p: log_choose(n, k) + xlogy(k, p) + xlogy(n - k, 1 - p),
    "nbinom": lambda k, n, p: log_choose(n + k - 1, k) + xlogy(n, p) + xlogy(k, 1 - p),
    "poisson": lambda k, mu: log_gamma(mu, k + 1),
}
DISCRETE = "bernoulli", "binom", "nbinom", "poisson"

# Ordinary shapes, and then some at the edge of their domain or outside it
SHAPES = dict.fromkeys(LOG_DENSITIES, ((),)) | {
    "lognorm": [(0.7,), (0,), (NAN,)],
    "t": [(3.5,), (0.4,), (INF,), (0,), (NAN,)],
    "gamma": [(2.5,), (0.5,), (1,), (2,), (0,), (NAN,)],
    "chi2": [(3,), (1,), (2,), (-1,)],
    "beta": [(2.5, 1.5), (0.5, 0.5), (1, 1), (1, 3), (3, 1), (0, 1), (1, -1)],
    "bernoulli": [(0.3,), (0,), (1,), (-0.1,), (1.1,), (NAN,)],
    "binom": [(7, 0.3), (3, 0), (3, 1), (0, 0.5), (2.5, 0.5), (-1, 0.5), (3, 1.5)],
    "nbinom": [(2.5, 0.3), (0.5, 1), (0, 0.5), (2, 0), (2, 1.5)],
    "poisson": [(3.5,), (0,), (-1,), (NAN,)],
}


def log_name(name):
    return "logpmf" if name in DISCRETE else "logpdf"


def columns(rows, dtype=np.float64):
    return list(np.array(list(rows), dtype).T.copy())


@functools.cache
def with_gradients(name, method):
    """The values, and the derivative of each in every argument. Tests share its kernels."""

    @ag.function
    def evaluate(*operands):
        value, pullback = ag.vjp(getattr(getattr(ag.stats, name), method), *operands)
        return value, *pullback(ag.ones_like(value))

    def call(*operands):
        """At one size, so that it is traced once."""
        padded = [ag.asarray(np.resize(x, 1024)) for x in operands]
        return [x.numpy()[: len(operands[0])] for x in evaluate(*padded)]

    return call


def hard_points(name, dtype):
    """Standardised points with their shapes: the peak, its sides and the far tails, for all sizes."""
    tiny, huge, largest = (1e-37, 1e30, 1e9) if dtype is np.float32 else (1e-300, 1e200, 1e15)
    sizes, scores = (1e-8, 0.3, 1, 1.5, 2, 7, 130, 1e5, largest), (-20, -3, -0.1, 0, 1, 6, 40)
    positive = tiny, 1e-9, 0.02, 0.6, 1.25, 9, 300, 1e12
    real = 0, *positive, *(-x for x in positive)
    chances = 1e-9, 0.01, 0.3, 0.5, 1 - 2**-20

    def around(mean, variance, *more):
        points = [*(mean + score * variance**0.5 for score in scores), mean / 2, mean * 3, *more]
        return [np.floor(x) if name in DISCRETE else x for x in points if x > 0] + [0] * (name in DISCRETE)

    if name in ("gamma", "chi2"):
        return [(z, a) for a in sizes for z in around(a, a, tiny, 1, huge)]
    if name == "beta":
        moments = {(a, b): (a / (a + b), a * b / (a + b) ** 3) for a in sizes for b in sizes}
        return [(z, *ab) for ab, each in moments.items() for z in around(*each, tiny, 0.999) if z < 1 - 1e-6]
    if name == "poisson":
        return [(k, mu) for mu in (tiny, *sizes) for k in around(mu, mu, 1, 2, 20, 1e6)]
    if name == "binom":
        pairs = itertools.product((1, 2, 17, 1e4, 2**24, largest), chances)
        return [(k, n, p) for n, p in pairs for k in around(n * p, n * p * (1 - p), 1, n) if k <= n]
    if name == "nbinom":
        pairs = [*itertools.product(sizes, chances), (1e12, 1 - 3e-12 if dtype is np.float64 else 0.5)]
        return [(k, n, p) for n, p in pairs for k in around(n / p - n, n * (1 - p) / p**2, 1, 5)]
    return {
        "t": [(z, df) for df in (*sizes, 1e12) for z in (*real, huge)],
        "lognorm": [(z, s) for s in (0.01, 1, 50) for z in (*positive, huge)],
        "bernoulli": [(k, p) for k in (0, 1) for p in (tiny, *chances)],
        "uniform": [(0,), (0.3,), (1,)],
        "expon": [(z,) for z in (0, *positive)],
        "cauchy": [(z,) for z in (*real, huge)],
    }.get(name, [(z,) for z in real])


def true_log_density(name, x, *parameters):
    if name in DISCRETE:
        return LOG_DENSITIES[name](x - parameters[-1], *parameters[:-1])
    *shapes, loc, scale = parameters
    return LOG_DENSITIES[name]((x - loc) / scale, *shapes) - mp.log(scale)


def with_true_gradients(function, row):
    """By central differences, in so many digits that their error is nothing."""
    with mp.workdps(90 if all(x == 0 or 1e-20 < abs(x) < 1e20 for x in row) else 450):
        row = [mp.mpf(float(x)) for x in row]
        results = [function(*row)]
        for at, x in enumerate(row):
            step = (abs(x) or abs(row[0]) or 1) * mp.mpf(10) ** -25  # A loc of 0 moves as the point does.
            up, down = (function(*row[:at], x + each, *row[at + 1 :]) for each in (step, -step))
            results.append((up - down) / (2 * step))
        return [float(mp.re(x)) for x in results]


def assert_close(found, expected, operands, rtol, atol=0.0):
    with np.errstate(all="ignore"):
        expected = np.asarray(expected).astype(found.dtype)
        is_close = np.isclose(found, expected, rtol, atol + np.finfo(found.dtype).tiny, equal_nan=True)
    rows = np.column_stack([*operands, found, expected])[~is_close]
    assert is_close.all(), f"{len(rows)} rows of operands, found, expected: {rows[:6].tolist()}"


IN_FLOAT32 = LOG_DENSITIES if EXHAUSTIVE else ("t", "gamma", "nbinom", "poisson")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, np.float64) for name in SHAPES), *((name, np.float32) for name in IN_FLOAT32)],
)
def test_a_log_density_and_its_gradients_over_the_whole_domain(name, dtype):
    place = (0,) if name in DISCRETE else (0, 1)
    rows = [(*row, *place) for row in hard_points(name, dtype)]
    operands = columns(rows if EXHAUSTIVE else rows[:: 1 + len(rows) // 40], dtype)
    true = functools.partial(true_log_density, name)
    expected = columns(with_true_gradients(true, row) for row in zip(*operands, strict=True))
    value, *gradients = with_gradients(name, log_name(name))(*operands)
    assert value.dtype == dtype
    # float64 has no wider type for a product such as n p, whose rounding moves the mean.
    rtol = 3e-6 if dtype is np.float32 else 1e-13 + 1e-15 * np.sqrt(np.max(np.abs(operands[1:]), axis=0))
    assert_close(value, expected[0], operands, rtol, rtol)
    for operand, found, slope in zip(operands, gradients, expected[1:], strict=True):
        # These slopes are differences of two quotients, each of which is rounded in float64.
        is_difference = name in ("beta", "binom", "nbinom")
        size = np.max(operands, axis=0) / np.maximum(operand + (operand == 0), 1e-20) if is_difference else 0
        assert_close(found, slope, operands, 10 * rtol, 1e-14 + 1e-15 * size)


def edge_points(name):
    points = -INF, -1, 0, 0.25, 1, 2, 3, 4.5, 7, 8, INF, NAN
    places = [(0,), (2,), (NAN,)] if name in DISCRETE else [(0, 1), (-0.5, 2), (0, 0), (0, -1), (NAN, 1)]
    return columns((x, *shapes, *place) for x in points for shapes in SHAPES[name] for place in places)


def from_scipy(name, method, operands):
    with np.errstate(all="ignore"):
        expected = getattr(getattr(scipy_stats, name), method)(*operands)
        is_unfit = np.isnan(getattr(scipy_stats, name).cdf(0.25, *operands[1:])) | np.isnan(operands[0])
    if method.endswith(("pdf", "pmf")):  # SciPy has inf - inf there.
        expected[np.isinf(operands[0])] = -INF if "log" in method else 0
    return np.where(is_unfit, NAN, expected), is_unfit


# Compiling is the cost, so by default only these are tried beside the log densities.
SAMPLE = (
    "norm.logcdf cauchy.logsf laplace.logcdf uniform.logsf expon.logcdf gamma.pdf lognorm.sf bernoulli.logsf"
)
SAMPLE += " poisson.pmf poisson.cdf"
METHODS = [
    (name, method)
    for name in SHAPES
    for method in (log_name(name), log_name(name)[3:], *TAILS)
    if EXHAUSTIVE or method == log_name(name) or f"{name}.{method}" in SAMPLE.split()
]


@pytest.mark.parametrize(("name", "method"), METHODS)
def test_edges_and_unfit_parameters(name, method):
    operands = edge_points(name)
    expected, is_unfit = from_scipy(name, method, operands)
    value, *gradients = with_gradients(name, method)(*operands)
    assert_close(value, expected, operands, 1e-12, 1e-15)
    for at, found in enumerate(gradients):
        assert_close(np.isnan(found) * 1.0 * ~is_unfit, 0 * is_unfit, operands, 0)
        moved = [[x + step * (at == n) for n, x in enumerate(operands)] for step in (1e-6, -1e-6)]
        up, down = (from_scipy(name, method, each)[0] for each in moved)
        with np.errstate(all="ignore"):
            is_smooth = abs(up + down - 2 * expected) < 1e-9 * np.minimum(abs(up - down) * 1e4 + 1e-6, 1)
            slope = np.where(is_smooth, (up - down) / 2e-6, found)
        assert_close(found, slope, operands, 1e-5, 1e-7)


def beta_tails(a, b, x, y):
    return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, y, regularized=True)


def gamma_tails(a, x):
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)


def t_tails(z, df):
    smaller = beta_tails(df / 2, 0.5, df / (df + z * z), 0)[0] / 2
    return (smaller, 1 - smaller) if z < 0 else (1 - smaller, smaller)


# The two tails, and standardised points with their shapes
FAR_TAILS = {
    "norm": (lambda z: (mp.ncdf(z), mp.ncdf(-z)), [(-1e6,), (-37,), (0.3,), (30,)]),
    "cauchy": (lambda z: (mp.atan2(1, -z) / mp.pi, mp.atan2(1, z) / mp.pi), [(-1e30,), (1,), (1e30,)]),
    "logistic": (lambda z: (1 / (1 + mp.exp(-z)), 1 / (1 + mp.exp(z))), [(-1e4,), (-50,), (50,)]),
    "expon": (lambda z: (-mp.expm1(-z), mp.exp(-z)), [(1e-30,), (1,), (50,), (1e6,)]),
    "lognorm": (lambda z, s: (mp.ncdf(mp.log(z) / s), mp.ncdf(-mp.log(z) / s)), [(1e-30, 0.5), (40, 0.5)]),
    "t": (t_tails, [(-1e200, 3), (-1e25, 0.5), (-50, 1e3), (1e-9, 4), (0.028, 4), (0.03, 4), (9, 1e6)]),
    "gamma": (lambda z, a: gamma_tails(a, z), [(1e-30, 20), (2000, 3), (60, 0.01), (1100, 1e3)]),
    "beta": (lambda z, a, b: beta_tails(a, b, z, 1 - z), [(1e-30, 20, 3), (0.999, 2, 200.5), (0.4, 0.01, 9)]),
    "poisson": (lambda k, mu: gamma_tails(k + 1, mu)[::-1], [(3, 2000), (300, 1e-3), (0, 1e-20)]),
    "binom": (lambda k, n, p: beta_tails(n - k, k + 1, 1 - p, p), [(2, 900, 0.9), (20, 40, 1e-20)]),
    "nbinom": (lambda k, n, p: beta_tails(n, k + 1, p, 1 - p), [(900, 2.5, 0.9), (1, 40, 1e-20)]),
}


@pytest.mark.parametrize(
    ("name", "method"),
    [*itertools.product(FAR_TAILS, TAILS)]
    if EXHAUSTIVE
    else [("norm", "logcdf"), ("cauchy", "logsf"), ("poisson", "cdf")],
)
def test_far_tails_and_their_gradients(name, method):
    tails, rows = FAR_TAILS[name]

    def true(*row):
        other, own = tails(*row)[:: 1 if method.endswith("sf") else -1]
        return (mp.log(own) if own < 0.5 else mp.log1p(-other)) if "log" in method else own

    def true_slope(*row):
        other, own = tails(*row)[:: 1 if method.endswith("sf") else -1]
        return true(*row) if "log" in method or own < 0.5 else -other  # The 1 would take all the digits.

    operands = columns((*row, *((0,) if name in DISCRETE else (0, 1))) for row in rows)
    value, *gradients = with_gradients(name, method)(*operands)
    _, *slopes = columns(with_true_gradients(true_slope, row) for row in rows)
    with mp.workdps(60):
        assert_close(value, [float(true(*map(mp.mpf, row))) for row in rows], operands, 1e-11)
    for found, slope in zip(
        gradients, [0 * value, *slopes[1:]] if name in DISCRETE else slopes, strict=False
    ):
        assert_close(found, slope, operands, 1e-8)


@pytest.mark.parametrize("name", SHAPES if EXHAUSTIVE else ["t"])
def test_tails_in_float32(name):
    operands = [x.astype(np.float32) for x in edge_points(name)]
    for method in TAILS if EXHAUSTIVE else ["sf"]:
        found = getattr(getattr(ag.stats, name), method)(*operands).numpy()
        assert found.dtype == np.float32
        assert_close(found, from_scipy(name, method, [x.astype(float) for x in operands])[0], operands, 2e-5)


@pytest.mark.parametrize(
    "name", ["norm", "lognorm", "cauchy", "laplace", "logistic", "uniform", "expon", "bernoulli"]
)
def test_quantiles(name):
    levels = -0.1, 0, 1e-300, 1e-20, 0.1, 0.3, 0.5, 0.5 + 1e-9, 0.9, 1 - 1e-12, 1, 1.1, NAN
    places = [(0,), (2,)] if name in DISCRETE else [(0, 1), (-0.5, 2), (0, -1)]
    shapes = [(0.25,), (1.5,)] if name in DISCRETE else SHAPES[name]
    operands = columns((q, *each, *place) for q in levels for each in shapes for place in places)
    distribution, reference = getattr(ag.stats, name), getattr(scipy_stats, name)
    found = ag.function(lambda *x: (distribution.ppf(*x), distribution.isf(*x)))(*operands)
    with np.errstate(all="ignore"):
        assert_close(found[0].numpy(), reference.ppf(*operands), operands, 1e-12, 1e-15)
        assert_close(found[1].numpy(), reference.isf(*operands), operands, 1e-12, 1e-15)


def test_gradients_keep_their_digits_on_the_way_to_a_limit():
    """There they are tiny, but a sampler that moves in the logarithm multiplies them by the parameter."""
    for name, row, at in ("t", (1.5, 1e12, 0, 1), 1), ("nbinom", (7, 1e12, 1 - 3e-12, 0), 1):
        expected = with_true_gradients(functools.partial(true_log_density, name), row)[1 + at]
        found = with_gradients(name, log_name(name))(*columns([row]))[1 + at]
        np.testing.assert_allclose(found, expected, 1e-12)


def test_a_mass_of_zero_has_its_gradient_at_the_edge_of_the_parameter():
    cases = [("poisson", [(0, 0, 0), (1, 0, 0), (2, 0, 0), (-1, 0, 0)], [-1, 1, 0, 0])]
    if EXHAUSTIVE:
        cases += [
            ("bernoulli", [(0, 0, 0), (1, 0, 0), (0, 1, 0), (2, 0, 0)], [-1, 1, -1, 0]),
            ("binom", [(0, 5, 0, 0), (1, 5, 0, 0), (2, 5, 0, 0), (4, 5, 1, 0)], [-5, 5, 0, -5]),
            ("nbinom", [(0, 2.5, 1, 0), (1, 2.5, 1, 0), (2, 2.5, 1, 0)], [2.5, -2.5, 0]),
        ]
    for name, rows, expected in cases:
        np.testing.assert_allclose(with_gradients(name, "pmf")(*columns(rows))[-2], expected, 1e-13)
