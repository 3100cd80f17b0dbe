"""The special functions against mpmath and SciPy. The incomplete ones have a file of their own."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT = 100 if EXHAUSTIVE else 7
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, math.inf, -math.inf, math.nan]


def decades(low, high):
    return 10 ** np.linspace(low, high, COUNT)


def signed(x):
    return np.r_[x, -x]


def erfcinv(y):
    start = sp.erfcinv(float(y))
    return (
        mp.findroot(lambda x: mp.log(mp.erfc(x) / y), (start, start + 1e-9)) if y < 0.1 else mp.erfinv(1 - y)
    )


LINE = signed(np.r_[decades(-12, 0), np.linspace(1.1, 26, COUNT)])
WIDE = np.r_[LINE, signed(decades(1.5, 7))]
UNIT = np.r_[decades(-140, -1), decades(-4, -0.35), 0.5 + decades(-7, -1), 1 - decades(-7, -1)]
POLES = np.r_[decades(-12, 2.2), -decades(-12, -1), -np.linspace(1.13, 160.71, COUNT)]
UNARY = {
    "erf": (mp.erf, LINE[abs(LINE) < 7]),
    "erfc": (mp.erfc, LINE[LINE > -7]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), WIDE[WIDE > -27]),
    "erfinv": (mp.erfinv, signed(UNIT[UNIT > 1e-20])),
    "erfcinv": (erfcinv, np.r_[UNIT, 2 - decades(-6, -1)]),
    "ndtr": (mp.ncdf, LINE[LINE < 7] * 1.4),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), WIDE[WIDE < 37]),
    "ndtri": (lambda p: -mp.sqrt(2) * erfcinv(2 * p), UNIT),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), LINE[abs(LINE) > 1e-4] * 3),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), LINE * 3),
    "logit": (lambda p: mp.log(p / (1 - p)), UNIT[abs(UNIT - 0.5) > 1e-5]),
    "entr": (lambda x: -x * mp.log(x), np.r_[UNIT, decades(1, 30)]),
    "gamma": (mp.gamma, POLES),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), np.r_[POLES, decades(3, 20)]),
    "digamma": (mp.digamma, np.r_[POLES, decades(3, 20)]),
    "i0": (lambda x: mp.besseli(0, x), np.r_[LINE, 700]),
    "i1": (lambda x: mp.besseli(1, x), np.r_[LINE, -700]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), WIDE),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), WIDE),
}


def derivatives(function, order, at=0):
    """The function and its derivatives in one argument, as one staged call."""
    found = [function]
    for _ in range(order):
        found.append(ag.grad(lambda *xs, last=found[-1]: last(*xs).sum(), at))
    return ag.function(lambda *xs: ag.stack([each(*xs) for each in found]))


def true_derivatives(function, x):
    """The value and two derivatives."""
    with mp.workdps(110):
        x = mp.mpf(float(x))
        step = abs(x) * mp.mpf(10) ** -25
        below, here, above = (function(x + each * step) for each in (-1, 0, 1))
        return [float(here), float((above - below) / 2 / step), float((above - 2 * here + below) / step**2)]


@pytest.mark.parametrize("name", UNARY)
def test_a_function_and_its_derivatives_are_accurate_in_float64(name):
    truth, points = UNARY[name]
    found = derivatives(getattr(special, name), 2)(ag.asarray(points)).numpy()
    expected = np.array([true_derivatives(truth, x) for x in points]).T
    np.testing.assert_allclose(found[:2], expected[:2], 1e-11, 1e-305)
    np.testing.assert_allclose(found[2], expected[2], 1e-9, 1e-305)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_are_those_of_scipy_at_the_edges_and_between(dtype):
    names, generator = [*UNARY, "gammasgn"], np.random.default_rng(0)
    x = np.r_[EDGES, generator.normal(0, 10, 2000), generator.uniform(0, 1, 2000), decades(-37, 1.9)].astype(
        dtype
    )
    found = ag.function(lambda x: [getattr(special, name)(x) for name in names])(ag.asarray(x))
    for name, each in zip(names, found, strict=True):
        expected = getattr(sp, name)(x.astype(float))
        if name in ("i0", "i1"):  # SciPy has NaN for these limits.
            expected[np.isinf(x)] = [np.inf, np.inf if name == "i0" else -np.inf]
        tolerance = 2e-6 if dtype == "float32" else 1e-10
        least = np.finfo(dtype).smallest_normal
        np.testing.assert_allclose(each, expected.astype(dtype), tolerance, least, err_msg=name, strict=True)


def test_factorials_are_exact():
    assert special.gamma(np.arange(1.0, 17)).tolist() == [math.factorial(n) for n in range(16)]


def test_gradients_at_special_points():
    def slopes(function, x):
        return derivatives(function, 2)(ag.asarray(x, ag.float64))[1:].tolist()

    assert slopes(special.i0, 0) == [0, 0.5] and slopes(special.i1, 0) == [0.5, 0]
    assert slopes(special.i0e, 0)[0] == 0 and slopes(special.i1e, 0)[0] == 0.5
    assert slopes(special.entr, 0)[0] == math.inf and slopes(special.logit, 0.5) == [4, 0]
    assert slopes(special.expit, -1000) == [0, 0] and slopes(special.log_expit, -1000) == [1, 0]
    assert slopes(special.log_ndtr, -1e100)[0] == pytest.approx(1e100)
    assert slopes(special.log_ndtr, 1e100) == [0, 0]


def test_the_log_of_beta_keeps_its_digits_for_huge_and_tiny_arguments():
    sizes = [1e-20, 0.3, 1.0, 7.9, 8.1, 1e7, 1e30]
    points = [*itertools.product(sizes, sizes), (-2.5, 1.25), (-2.5, 1e12), (1e12, -0.5), (-7.25, -3.5)]
    a, b = map(np.array, zip(*points, strict=True))
    with mp.workdps(75):
        pairs = [(mp.mpf(x), mp.mpf(y)) for x, y in points]
        expected = [
            [float((mp.loggamma(x) + mp.loggamma(y) - mp.loggamma(x + y)).real) for x, y in pairs],
            *([float(mp.psi(n, x) - mp.psi(n, x + y)) for x, y in pairs] for n in (0, 1)),
        ]
    np.testing.assert_allclose(derivatives(special.betaln, 2)(ag.asarray(a), ag.asarray(b)), expected, 1e-11)


@pytest.mark.parametrize("name", ["beta", "betaln", "xlogy", "xlog1py"])
def test_a_function_of_two_has_the_values_of_scipy(name):
    pairs = np.r_[list(itertools.product(EDGES, EDGES)), np.random.default_rng(0).normal(0, 10, (500, 2))]
    if name.startswith("beta"):  # SciPy's signs at the poles, and its values for NaN, follow no rule.
        pairs = pairs[~np.isnan(pairs).any(1) & ~np.isinf(pairs).all(1)]
    found, expected = getattr(special, name)(*pairs.T).numpy(), getattr(sp, name)(*pairs.T)
    if name == "beta":
        found, expected = (np.where(np.isinf(x), np.inf, x) for x in (found, expected))
    np.testing.assert_allclose(found, expected, 1e-10)


def test_a_zero_factor_hides_an_infinite_logarithm_from_the_gradient():
    x, y = ag.asarray([0.0, 0.0, 2.0]), ag.asarray([0.0, math.e, 4.0])
    for function, shift in (special.xlogy, 0), (special.xlog1py, 1):
        found = ag.grad(lambda x, y, f=function: f(x, y).sum(), (0, 1))(x, y - shift)
        np.testing.assert_allclose(found, [[0, 1, math.log(4)], [0, 0, 0.5]], 1e-6)


def test_polygamma_takes_orders_as_a_tensor():
    n, x = np.array([0, 1, 2, 7, 150])[:, None], np.array([0.3, 2.5, 40.0, 1e4])
    x = np.where(n > 100, x + 1, x)
    expected = [
        [float(mp.psi(int(k), mp.mpf(each))) for each in row] for k, row in zip(n.flat, x, strict=True)
    ]
    np.testing.assert_allclose(special.polygamma(n, x), expected, 1e-11)
    assert np.isnan(special.polygamma([-1, 0.5, 171], 2.0).numpy()).all()
    slopes = ag.grad(lambda x: special.polygamma(n[:4], x).sum())(ag.asarray(x[:4]))
    np.testing.assert_allclose(slopes, sp.polygamma(n[:4] + 1, x[:4]), 1e-11)


def test_multigammaln():
    a = np.array([[1.01, 7.5, 1e9]])
    np.testing.assert_allclose(special.multigammaln(a, 3), sp.multigammaln(a, 3), 1e-12)
    assert np.isnan(special.multigammaln(np.array([[1.0, 0.7, -3.2]]), 3).numpy()).all()
    with pytest.raises(ValueError, match="at least 1"):
        special.multigammaln(a, 0)
    with pytest.raises(TypeError, match="must be an integer"):
        special.multigammaln(a, 2.5)


def test_logsumexp_with_weights_and_signs():
    inf = math.inf
    a = np.array([[1e3, 999], [0, -50], [-inf, -inf], [inf, 1], [1, 1], [1, 2], [1e4, 1], [math.nan, 1]])
    b = np.array([[0.5, 2], [1, 1], [1, 1], [-1, 2], [1, -1], [1, -1], [0, 3], [1, 1]])
    for options in {"b": b, "return_sign": True}, {"b": b, "keepdims": True}, {"return_sign": True}:
        np.testing.assert_allclose(special.logsumexp(a, 1, **options), sp.logsumexp(a, 1, **options), 1e-13)
    assert special.logsumexp(np.zeros((2, 0)), 1, np.ones(0)).tolist() == [-inf, -inf]


def test_logsumexp_takes_a_selection_by_a_traced_mask():
    def f(x):
        kept = x[x > 1]
        return special.logsumexp(kept) + special.logsumexp(kept, b=kept)

    staged, x = ag.function(ag.value_and_grad(f)), np.array([0.5, 2.0, -1.0, 3.0])
    value, gradient = staged(ag.asarray(x))
    plain, weighted = np.exp(x) @ (x > 1), (x * np.exp(x)) @ (x > 1)
    np.testing.assert_allclose(value, np.log(plain * weighted), 1e-13)
    np.testing.assert_allclose(gradient, (x > 1) * np.exp(x) * (1 / plain + (1 + x) / weighted), 1e-13)
    value, gradient = staged(ag.asarray(x - 5))
    assert value == -math.inf and not gradient.any()


def test_logsumexp_has_a_gradient_in_a_weight_of_zero():
    a, b = np.array([1.0, 2.0, 3.0, -np.inf]), np.array([2.0, 1.0, 0.0, 1.0])
    found = ag.grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))(ag.asarray(a), ag.asarray(b))
    np.testing.assert_allclose(found, np.exp(a) / (b @ np.exp(a)) * [b, np.ones(4)], 1e-13)


def test_operands_are_taken_as_by_other_ops():
    assert special.erfcx(np.arange(3)).dtype == special.ndtr(True).dtype == ag.float32
    assert special.gammainc(np.ones((0, 1), "f4"), np.ones(3, "f4")).shape == (0, 3)
    half = special.erfcx(np.array([1, 2], "f2"))
    np.testing.assert_array_equal(half, sp.erfcx([1.0, 2.0]).astype("f2"), strict=True)
    with pytest.raises(TypeError, match="real"):
        special.erfcx(1j)
    with pytest.raises(ValueError, match="broadcast"):
        special.betaln(np.ones(2), np.ones(3))


def test_a_function_works_in_a_compiled_loop_and_on_a_selection():
    @ag.function
    def total(x):
        result = special.erfcx(x[x > 0]).sum()
        for at in range(ag.sum(x < 3)):
            result += special.erfcx(x[at])
        return result

    x = np.array([-1.0, 0.5, 2.0, 4.0])
    assert total(x) == pytest.approx(sp.erfcx(x[1:]).sum() + sp.erfcx(x[:3]).sum(), 1e-13)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('name = "zeta", orders = [0]', "is one of"),
        ('name = "betaln", orders = [0, 0]', "needs 2 float"),
        ('name = "erfcx", orders = [-1]', "from 0 up"),
    ],
)
def test_the_op_checks_its_attributes(attributes, message):
    with pytest.raises(ag.errors.IRError, match=message):
        ag.ir.parse(f"func (%x: tensor<f32>) {{\n%y = ag.special %x {{{attributes}}}\nreturn %y\n}}")
