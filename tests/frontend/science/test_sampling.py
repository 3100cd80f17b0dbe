"""The samplers that load on first use: their fit, their gradients, and their draws under every transform.

Compiling is the cost, so each call takes a column of parameters, and draws a row for each.
"""

import math
import pickle

import numpy as np
import pytest
from scipy import special, stats
from support import assert_same_bits, run_python
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import random
from agog.frontend.dispatch.op import Op
from agog.frontend.science.sampling import counts

exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="set AGOG_TEST_EXHAUSTIVE=1")
COUNT = 2_000_000 if EXHAUSTIVE else 40_000
INF, NAN = math.inf, math.nan


@pytest.fixture
def key():
    return random.key(0)


def columns(cases):
    return [np.array(column)[:, None] for column in zip(*cases, strict=True)]


def rows(sampler, cases, **options):
    """Each case, and its draws."""
    drawn = sampler(*columns(cases), (len(cases), COUNT), key=random.key(1), **options)
    return zip(cases, drawn.numpy(), strict=True)


def assert_fits(drawn, cdf, case):
    """A chi-squared test on bins at the sample's own quantiles, tails included, so that ties do no harm.

    A draw stands for the interval that rounds to it, so the edges of floats lie between two of them.
    """
    tail = np.geomspace(30 / len(drawn), 0.02, 5)
    edges = np.unique(np.quantile(drawn, [*tail, *np.linspace(0.04, 0.96, 40), *1 - tail], method="lower"))
    edges = edges[edges < drawn.max()]
    seen = np.diff([0, *np.searchsorted(np.sort(drawn), edges, "right"), len(drawn)])
    if drawn.dtype == np.float32:
        edges = (edges.astype(float) + np.nextafter(edges, INF)) / 2
    expected = np.diff([0, *cdf(edges), 1]) * len(drawn)
    assert len(edges) and stats.chi2.sf(np.sum((seen - expected) ** 2 / expected), len(edges)) > 1e-5, case


def assert_mean(drawn, mean):
    assert np.all(abs(drawn.mean(-1) - mean) <= 5 * drawn.std(-1) / math.sqrt(drawn.shape[-1]) + 1e-12)


@pytest.mark.parametrize("dtype", [ag.float32, ag.float64])
def test_gamma_fits(dtype):
    cases = [(1e-3,), (0.05,), (0.9,), (1.0,), (2.5,), (30.0,), (3e3,), (1e6,), (1e10,)]
    for (a,), drawn in rows(random.gamma, cases, dtype=dtype):
        if dtype is ag.float64:
            drawn = np.maximum(drawn, 1e-300)
        assert_fits(drawn, stats.gamma(a).cdf, a)


@exhaustive
def test_loggamma_fits_where_gamma_underflows():
    for (a,), drawn in rows(random.loggamma, [(1e-100,), (1e-8,)]):
        assert_fits(drawn, lambda x, a=a: np.exp(a * x - special.gammaln(1 + a)), a)


def test_beta_fits():
    cases = [(1e-3, 2e-3), (0.5, 0.5), (2.0, 3.0), (0.1, 1e9), (1e3, 0.7), (1e10, 3e10), (1e-200, 3e-200)]
    *others, (_, tiny) = rows(random.beta, cases, dtype=ag.float32)
    for case, drawn in others:
        assert_fits(drawn, stats.beta(*case).cdf, case)
    assert set(tiny) == {0, 1}
    assert_mean(tiny, 0.25)


def test_dirichlet_fits(key):
    alpha = np.array([[1e-3, 2e-3, 1e-3], [0.5, 2, 7], [1e9, 2e9, 1], [1e-200, 1e-200, 2e-200], [0, 1, 2]])
    drawn = random.dirichlet(alpha, (COUNT, 5), dtype=ag.float32, key=key).numpy()
    np.testing.assert_allclose(drawn.sum(-1), 1, 1e-6)
    assert_mean(drawn.astype(float).transpose(1, 2, 0), alpha / alpha.sum(1, keepdims=True))
    for row, column in np.ndindex(3, 3):
        a = alpha[row, column]
        assert_fits(drawn[:, row, column], stats.beta(a, alpha[row].sum() - a).cdf, a)


def test_t_fits():
    for (df,), drawn in rows(random.t, [(0.1,), (1.0,), (4.0,), (1e12,)]):
        assert_fits(drawn, stats.t(df).cdf, df)


@pytest.mark.parametrize("name", ["gumbel", "laplace", "exponential"])
def test_a_location_scale_family_fits_and_has_gradients(name, key):
    family = {"gumbel": stats.gumbel_r, "laplace": stats.laplace, "exponential": stats.expon}[name]
    sampler, skipped = getattr(random, name), name == "exponential"
    for case, drawn in rows(sampler, [x[skipped:] for x in [(0.0, 1e-30), (-3.0, 2.0), (1e30, 1e29)]]):
        assert_fits(drawn, family(*[0] * skipped, *case).cdf, case)
    assert sampler(3, key=key).shape == sampler((3,)).shape == sampler(3, shape=3).shape == (3,)
    assert (
        ag.grad(lambda scale: sampler(scale=scale, key=key))(2.0) == sampler(key=key) != sampler(3.0, key=key)
    )


def test_a_lone_loop_index_is_a_shape_in_staged_code_too(key):
    def total():
        count = 0
        for _ in range(2):
            for size in range(40):
                count += random.exponential(size % 2, key=key).size
        return count

    assert ag.function(total)() == total() == 40


INTERVALS = [(-INF, INF), (-1, 2), (-INF, -3), (9.9, 11), (10, INF), (-41, -40), (1e4, INF), (2, 2 + 2e-5)]


def test_truncated_normal_is_the_quantile_of_one_uniform_number():
    """The whole line gives that number. The narrowest intervals are uniform, to within their width."""
    narrow = [(1, 1 + 1e-6), (1e-30, 3e-30), (-1e-200, 1e-200), (50, 50 + 1e-8)]
    draw = lambda ends: random.truncated_normal(*map(np.float64, ends), 1000, key=random.key(0)).numpy()  # noqa: E731
    u = stats.norm.cdf(draw((-INF, INF)))
    assert stats.kstest(u, "uniform").pvalue > 1e-3
    for ends in INTERVALS:
        np.testing.assert_allclose(
            stats.truncnorm(*ends).cdf(draw(ends)), u, 0, 1e-7 if ends[0] > 99 else 1e-9
        )
    for lower, upper in narrow:
        np.testing.assert_allclose((draw((lower, upper)) - lower) / (upper - lower), u, 0, 2e-6)
    assert set(draw((1e200, INF))) == {1e200} and set(draw((3, 3))) == {3}
    assert all(np.isnan(draw(ends)).all() for ends in [(2, 1), (NAN, 1), (0, NAN), (INF, INF), (-INF, -INF)])


@exhaustive
def test_truncated_normal_has_the_implicit_gradient(key):
    lower, upper = np.array([*INTERVALS, (1, 1 + 1e-6), (12, 12.001)], float).T

    @ag.function
    def gradients(lower, upper):
        drawn, pullback = ag.vjp(lambda *ends: random.truncated_normal(*ends, key=key), lower, upper)
        return drawn, *pullback(ag.ones_like(drawn))

    x, by_lower, by_upper = map(np.asarray, gradients(ag.asarray(lower), ag.asarray(upper)))
    u = stats.truncnorm.cdf(x, lower, upper)
    np.testing.assert_allclose(by_lower, (1 - u) * np.exp((x - lower) * (x + lower) / 2), 1e-6)
    np.testing.assert_allclose(by_upper, u * np.exp((x - upper) * (x + upper) / 2), 1e-6)


def test_multivariate_normal_fits(key):
    mean, cov = np.array([1.0, -2]), np.array([[[4, 1.9], [1.9, 1]], [[1e-20, 0], [0, 1e20]]])
    drawn = random.multivariate_normal(mean, cov, (COUNT, 2), key=key).numpy()
    for each, matrix in zip(drawn.swapaxes(0, 1), cov, strict=True):
        white = np.linalg.solve(np.linalg.cholesky(matrix), (each - mean).T)
        assert_fits(white[0], stats.norm.cdf, matrix)
        assert_fits((white**2).sum(0), stats.chi2(2).cdf, matrix)
    line = random.multivariate_normal(mean, np.ones((2, 2)), COUNT, method="eigh", key=key).numpy()
    np.testing.assert_allclose(line[:, 0] - 3, line[:, 1], atol=1e-7)
    assert_fits(line[:, 0], stats.norm(1).cdf, "singular")
    assert np.isnan(random.multivariate_normal(mean, -np.eye(2), COUNT, method="eigh", key=key).numpy()).all()


def test_poisson_fits():
    cases = [(1e-2,), (0.7,), (9.99,), (10.0,), (14.3,), (300.0,), (1e5,), (1e15,), (9e18,), (1e-6,), (0.0,)]
    *others, (_, tiny), (_, zero) = rows(random.poisson, cases)
    for (rate,), drawn in others:
        assert_fits(drawn, (stats.poisson(rate) if rate < 1e10 else stats.norm(rate, rate**0.5)).cdf, rate)
        if rate > 1e10:  # Every integer can come up.
            assert_fits(drawn % 64, stats.randint(0, 64).cdf, rate)
    assert tiny.sum() < 15 and not zero.any()


def test_binomial_fits():
    cases = [(1, 0.5), (19, 0.5), (20, 0.5), (21, 0.52), (100, 0.95), (1000, 0.3), (10**12, 3e-12)]
    cases += [
        (10**12, 2e-11),
        (10**12, 1 - 2e-11),
        (10**12, 0.4),
        (2**62, 1e-17),
        (7, 0.0),
        (7, 1.0),
        (0, 0.5),
    ]
    for (n, p), drawn in rows(random.binomial, cases):
        if n * p * (1 - p):
            assert_fits(drawn, (stats.binom(n, p) if n < 2**53 else stats.poisson(n * p)).cdf, (n, p))
        else:
            assert set(drawn) == {n * p}


def test_negative_binomial_fits():
    for case, drawn in rows(
        random.negative_binomial, [(0.01, 0.1), (2.5, 0.2), (1e9, 1 - 1e-8), (3.0, 1e-9)]
    ):
        assert_fits(drawn, stats.nbinom(*case).cdf, case)


@pytest.mark.parametrize("p", [0.0, 0.05, 0.3, 0.5])
def test_the_chance_to_accept_a_count_is_between_the_squeeze_and_one(p):
    def bounds(u: "ArrayLike", mean: "ArrayLike", p: "ArrayLike | None"):  # noqa: F821
        return *counts.propose(u, mean, p), counts.squeeze(mean, p)

    means = np.r_[np.arange(10, 20, 0.13), np.geomspace(20, 1e15, 40)][:, None]
    means = np.ceil(means / p) * p if p else means
    u = np.linspace(-0.5, 0.5, 4001)[1:-1]
    _, chance, squeeze = map(np.asarray, Op(bounds)(u, means, np.float64(p) if p else None))
    assert chance.max() <= 1 and np.all(chance[:, abs(u) <= counts.CENTRAL] >= squeeze)


def test_choice_fits(key):
    weights = np.array([2, 0, 1, 5.0]) * 1e300
    p = weights / weights.sum()
    assert_fits(random.choice(4, COUNT, p=weights, key=key).numpy(), np.cumsum(p).take, "weighted")
    assert_fits(random.choice(7, COUNT, key=key).numpy(), stats.randint(0, 7).cdf, "uniform")
    pairs = ag.vmap(lambda key: random.choice(4, 2, False, weights, key=key))(
        random.split(key, COUNT)
    ).numpy()
    joint = np.outer(p / (1 - p), p) * (1 - np.eye(4))
    assert_fits(pairs @ [4, 1], np.cumsum(joint).take, "without replacement")
    assert joint[*pairs.T].all()


def test_choice_takes_slices_along_an_axis(key):
    x, indices = np.arange(12.0).reshape(3, 4), random.choice(4, (2, 2), replace=False, key=key).numpy()
    assert sorted(indices.flat) == [0, 1, 2, 3]
    assert_same_bits(random.choice(x, (2, 2), replace=False, axis=-1, key=key), x[:, indices])
    assert random.choice(x).shape == (4,) and random.choice(0, 0).shape == (0,)


def test_fold_in_gives_new_keys(key):
    folded = ag.vmap(lambda n: random.fold_in(key, n))(ag.arange(-500, 500)).tolist()
    assert len({*folded, *random.split(key, 1000).tolist(), key.item()}) == 2001
    assert folded[499] == random.fold_in(key, -1).item() == random.fold_in(key, 2**64 - 1).item()


def derivatives_of_quantile(a, x, step=1e-3):
    """The first two, in `a`, by finite differences."""
    below, above = special.gammainc(a, x), special.gammaincc(a, x)
    h = step * np.minimum(a, np.sqrt(a)) / np.maximum(1, abs(np.log(x / a)))
    at = [
        np.where(below < 0.5, special.gammaincinv(a + k * h, below), special.gammainccinv(a + k * h, above))
        for k in range(-2, 3)
    ]
    return np.dot([1, -8, 0, 8, -1], at) / (12 * h), np.dot([-1, 16, -30, 16, -1], at) / (12 * h * h)


def test_gamma_has_the_implicit_gradient_to_second_order(key):
    a = np.repeat([0.02, 0.3, 1, 2.5, 40, 1e4, 1e-4, 1e-200, 0, 1e8, 1e12], 200)

    @ag.function
    def derivatives(a):
        first = ag.grad(lambda a: random.gamma(a, key=key).sum())
        return random.gamma(a, key=key), *ag.jvp(first, (a,), (ag.ones_like(a),))

    x, first, second = map(np.asarray, derivatives(ag.asarray(a)))
    expected = derivatives_of_quantile(a[:1200], x[:1200])
    np.testing.assert_allclose(first[:1200], expected[0], 1e-7)
    np.testing.assert_allclose(second[:1200], expected[1], 1e-4, 1e-6)
    assert np.all(first[x == 0] == 0) and np.isfinite(first).all()
    np.testing.assert_allclose(first[-400:], np.sqrt(x[-400:] / a[-400:]), 1e-7)


@exhaustive
@pytest.mark.parametrize(
    ("draw", "slope"),
    [
        (lambda a: random.beta(a, 2.0), lambda a: 2 / (a + 2) ** 2),
        (lambda a: random.dirichlet(ag.stack([a, 2 * a + 1], -1))[..., 0], lambda a: 1 / (3 * a + 1) ** 2),
        (lambda a: ag.log(abs(random.t(a))), lambda a: 0.5 / a - special.polygamma(1, a / 2) / 4),
    ],
)
def test_the_mean_gradient_is_that_of_the_expectation(draw, slope):
    random.seed(0)
    a = np.array([0.05, 0.7, 6.0])
    found = ag.grad(lambda a: draw(a).sum())(ag.asarray(np.repeat(a[:, None], COUNT, 1)))
    assert_mean(found.numpy(), slope(a))


def several(a, key):
    return random.gamma(a, key=key), random.poisson(a * 9, key=key)


def test_draws_do_not_depend_on_staging_or_on_how_rejections_are_retried(key):
    a, staged = ag.asarray(np.tile([0.1, 1.0, 2.5, 4.9], 500)), ag.function(several)
    whole = several(a, key)
    for size in (64, 3, 100, 777, 2000) if EXHAUSTIVE else (3, 100, 777):
        for part, expected in zip(staged(a[:size].copy(), key), whole, strict=True):
            assert_same_bits(part, expected[:size])
    assert staged.trace_count == 2


@pytest.mark.parametrize("shape", [(), pytest.param((100,), marks=exhaustive)])
def test_vmap_and_loops_draw_what_successive_calls_do(shape):
    a, results = ag.asarray(np.tile([0.1, 1.0, 2.5, 4.9], 25)), []
    for run in (
        lambda: ag.stack([random.gamma(each, shape) for each in a]),
        lambda: ag.vmap(lambda each: random.gamma(each, shape))(a),
        lambda: ag.scan(lambda _, each: (None, random.gamma(each, shape)), None, a)[1],
    ):
        random.seed(0)
        results.append(run().numpy())
    assert len(np.unique(results[0])) == results[0].size
    assert_same_bits(results[1], results[0])
    assert_same_bits(results[2], results[0])


def test_a_gpu_draws_what_the_cpu_does(gpus, key):
    a = ag.asarray(np.tile([0.1, 1.0, 2.5, 4.9], 500))
    expected = several(a, key)
    with ag.device("cuda:0"):
        gamma, poisson = several(a, key)
        np.testing.assert_allclose(gamma.numpy(), expected[0].numpy(), 1e-12)
        assert_same_bits(poisson.numpy(), expected[1].numpy())
        with pytest.raises(ValueError, match="`rate` must be"):
            several(a * NAN, key)[1].numpy()


def test_a_float_draw_outside_its_domain_is_nan(key):
    a = np.tile([-1, NAN, INF, -INF, 0], 400)
    drawn = random.gamma(a, key=key).numpy()
    assert np.isnan(drawn[a != 0]).all() and not drawn[a == 0].any()
    assert np.isnan(random.exponential(a).numpy()[a != 0]).all()
    for _, drawn in rows(random.t, [(0.0,), (-1.0,), (NAN,), (INF,)]):
        assert np.isnan(drawn).all()


@exhaustive
def test_empty_draws():
    assert random.gamma(np.ones((0, 3))).shape == (0, 3) and random.poisson(20.0, 0).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        *((lambda x=x: random.poisson(x), ValueError, "`rate` must be") for x in (-1.0, NAN, INF, 1e19)),
        *(
            (lambda x=x: random.binomial(x, 0.5), ValueError, "`n` must be")
            for x in (-1.0, 2.5, NAN, INF, 1e19)
        ),
        *((lambda x=x: random.binomial(3.0, x), ValueError, "`p` must be") for x in (-0.1, 1.1, NAN)),
        (lambda: rows(random.negative_binomial, [(0.0, 0.5)] * 4), ValueError, "`n` must be"),
        (lambda: rows(random.negative_binomial, [(1.0, 0.0)] * 4), ValueError, "`p` must be"),
        (lambda: rows(random.negative_binomial, [(9.0, 1e-30)] * 4), ValueError, "does not fit int64"),
        (lambda: random.poisson(1000.0, dtype=ag.int8), ValueError, "does not fit int8"),
        (lambda: random.poisson(1.0, dtype=ag.bool), TypeError, "integer or a real float"),
        (lambda: random.gamma(1.0, dtype=ag.int32), TypeError, "needs a float dtype"),
        (lambda: random.gamma([1.0, 2.0], 3), ValueError, "cannot broadcast"),
        (lambda: random.exponential(random.key(0), (3,)), TypeError, "Pass a key as key="),
        (lambda: random.dirichlet(1.0), ValueError, "needs a last axis"),
        (lambda: random.multivariate_normal([0.0], np.eye(2)), ValueError, "needs the shapes"),
        (lambda: random.multivariate_normal([0.0], np.eye(1), method="qr"), ValueError, "`method` is"),
        (lambda: random.choice(3, 4, replace=False), ValueError, "4 of 3 items without replacement"),
        (lambda: random.choice(0), ValueError, "1 of 0 items"),
        (lambda: random.choice(2.5), TypeError, "`a` must be an int"),
        (lambda: random.choice(3, p=[0.5, 0.5]), ValueError, "a weight for each of 3"),
        (lambda: random.choice(2, p=[-0.5, 1.5]), ValueError, "negative, infinite or NaN"),
        (lambda: random.choice(2, p=[0.0, 0.0]), ValueError, "too few weights"),
        (lambda: random.fold_in(random.key(0), 1.0), TypeError, "one integer"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_samplers_load_on_first_use_and_pickle_by_name():
    assert pickle.loads(pickle.dumps(random.gamma)) is random.gamma
    run_python("""
        import sys, agog as ag
        from agog.random import fold_in
        key = ag.random.key(0)
        assert not any("sampling" in name for name in sys.modules)
        assert fold_in(key, 0) != key
    """)
