"""How the distributions are called: arguments, dtypes and transforms. Also the distributions of vectors."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.op_table import EXHAUSTIVE
from support.stablehlo_consumers import consumer

import agog as ag
from agog import stats
from agog.ir.interpreter import interpret

scipy_stats = pytest.importorskip("scipy.stats", reason="SciPy is the reference")
special = pytest.importorskip("scipy.special", reason="SciPy is the reference")

X, COUNTS = np.array([0.5, 1.0, 4.0]), np.array([0, 3, 12])


def test_arguments_are_bound_and_broadcast_as_in_scipy():
    expected = scipy_stats.gamma.logpdf(X, [[2], [3]], scale=1.5)
    assert_allclose(stats.gamma.logpdf(X, [[2], [3]], 0, 1.5), expected, 1e-13)
    assert_allclose(stats.gamma.logpdf(x=X, scale=1.5, a=[[2], [3]]), expected, 1e-13)
    assert_allclose(stats.gamma([[2], [3]], scale=1.5).logpdf(X), expected, 1e-13)
    assert stats.norm.logpdf(np.zeros((0, 3)), X).shape == (0, 3)


def test_a_normal_vector_of_length_one_is_one_point():
    for x in X[:1], X:
        expected = scipy_stats.multivariate_normal.logpdf(x, cov=[[2.0]])
        assert_allclose(
            stats.multivariate_normal.logpdf(x, cov=[[2.0]]).numpy(), expected, 1e-13, strict=True
        )


def test_one_trace_serves_vectors_of_any_length(tmp_path):
    def f(x):
        cov = ag.linalg.expm(x[:, None] * x)
        return stats.multivariate_normal.logpdf(x, cov=cov) + stats.dirichlet.logpdf(x, x)

    # Saving refuses a trace that pins the size, and compiles nothing.
    ag.save_function(tmp_path / "f.agog", f, ag.TensorSpec((None,), ag.float64))


def test_dtypes():
    assert stats.norm.logpdf(COUNTS).dtype == stats.norm.logpdf(1).dtype == ag.float32
    assert stats.norm.logpdf(ag.ones(2, dtype=ag.float16), 0.5).dtype == ag.float16
    assert_allclose(stats.bernoulli.logpmf(np.array([True, False]), 0.25), np.log([0.25, 0.75]), 1e-6)


def test_integers_and_python_floats_keep_their_digits_for_a_float32_result():
    assert_allclose(
        stats.nbinom.logpmf(COUNTS, 1e12, 1e12 / (1e12 + 3)), scipy_stats.poisson.logpmf(COUNTS, 3), 1e-4
    )
    counts, rate = 10**9 + 10_001 * COUNTS, 1e9 + 7
    assert_allclose(stats.poisson.logpmf(counts, rate), scipy_stats.poisson.logpmf(counts, rate), 2e-6)


def test_a_scale_costs_a_huge_shape_no_digits_in_float32():
    x = np.float32([0.9999, 1.0, 1.00004])
    expected = stats.gamma.logpdf(x.astype(float), 1e9, scale=1e-9)
    assert_allclose(stats.gamma.logpdf(x, 1e9, scale=1e-9), expected, 2e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: stats.gamma.logpdf(1.0), TypeError, r"gamma\(\) missing .* 'a'"),
        (lambda: stats.poisson(1.0, scale=2), TypeError, r"poisson\(\) got an unexpected keyword"),
        (lambda: stats.norm.logpdf(X, None), TypeError, "norm.logpdf: expected a tensor"),
        (lambda: stats.norm.cdf(X, np.ones(2)), ValueError, r"norm.cdf: the shapes \(3,\) and \(2,\)"),
        (lambda: stats.norm.pdf(1j), TypeError, "complex"),
        (lambda: stats.gamma.ppf(0.5, 2), NotImplementedError, "no closed form"),
        (lambda: stats.multivariate_normal.logpdf(X, np.zeros(2)), ValueError, "length of a point"),
        (lambda: stats.multivariate_normal.pdf(1, allow_singular=True), NotImplementedError, "diagonal"),
        (lambda: stats.dirichlet.logpdf(np.ones((4, 3)), X), ValueError, "first axis"),
        (lambda: stats.multinomial.logpmf(COUNTS, 15, [0.5, 0.5]), ValueError, "last axes"),
    ],
)
def test_bad_calls_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_frozen_distribution_is_an_argument_and_a_pickle():
    score = ag.function(lambda prior, x: prior.logpdf(x).sum())
    for mean in 1.0, 2.0:
        prior = pickle.loads(pickle.dumps(stats.norm(ag.asarray(mean), 2.0)))
        assert_allclose(score(prior, X), scipy_stats.norm(mean, 2).logpdf(X).sum(), 1e-13)
    assert score.trace_count == 1 and prior.dist is stats.norm


def test_staged_for_any_size_and_under_a_mask_it_has_the_eager_bits():
    staged = ag.function(lambda k, rate: stats.poisson.logpmf(k, rate))
    for size in 5, 70, 71:
        k = ag.arange(size)
        assert_array_equal(staged(k, 3.5), stats.poisson.logpmf(k, 3.5))
    assert staged.trace_count == 2
    masked = ag.function(lambda x: stats.expon.logpdf(x[x > 0.7]).sum())
    assert masked(ag.asarray(X)).item() == -5


def test_higher_derivatives_in_every_mode():
    def total(v):
        return stats.gamma.logpdf(X, v[0], scale=v[1]).sum()

    a, scale = v = np.array([2.5, 1.5])
    mixed = -3 / scale
    expected = [[-3 * special.polygamma(1, a), mixed], [mixed, 3 * a / scale**2 - 2 * X.sum() / scale**3]]
    assert_allclose(ag.function(ag.hessian(total))(v), expected, 1e-12)
    third = ag.grad(ag.grad(ag.grad(lambda rate: stats.poisson.logpmf(3, rate))))
    assert_allclose(ag.function(ag.vmap(third))(X), 6 / X**3, 1e-12)
    assert_allclose(ag.jvp(lambda x: stats.norm.logpdf(x, 1.0), (X,), (np.ones(3),))[1], 1 - X, 1e-13)


def test_a_mixture_has_no_nan_from_a_component_that_cannot_happen():
    def likelihood(rate):
        return ag.logaddexp(stats.poisson.logpmf(COUNTS, 0 * rate), stats.poisson.logpmf(COUNTS, rate)).sum()

    expected = -1 / (1 + np.exp(2)) + 15 / 2 - 2
    assert_allclose(ag.function(ag.grad(likelihood))(np.float64(2)), expected, 1e-12)


def test_the_reference_and_the_export_agree_with_the_kernels():
    x, a = np.array([-1, 0, 1e-307, 0.5, 98.0, 99.01, 300, np.inf]), np.array([[0.5], [1], [100]])
    concrete = ag.function(lambda x, a: stats.gamma.logpdf(x, a)).trace(ag.asarray(x), ag.asarray(a))
    found = stats.gamma.logpdf(x, a)
    assert_allclose(found, interpret(concrete.graph, [x, a])[0], 1e-13)
    if EXHAUSTIVE:
        pytest.importorskip("jax", reason="its CPU client runs the export")
        with consumer("xla") as run:
            assert_allclose(found, run(concrete.ir("stablehlo"), [x, a])[0], 1e-13)


def test_on_a_gpu(gpus):
    k = ag.asarray([0, 3, 12, -1], device="cuda:0")
    found = stats.poisson.logpmf(k, ag.asarray([2.0, 1e-39, 12.5, 1.0], device="cuda:0"))
    assert found.device == k.device
    assert_allclose(found.numpy(), scipy_stats.poisson.logpmf([0, 3, 12, -1], [2, 1e-39, 12.5, 1]), 1e-6)


COV = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 3.0]])
POINTS = np.random.default_rng(0).normal(size=(4, 3))


@pytest.mark.parametrize(
    ("x", "parameters"),
    [
        (POINTS, (X, COV)),
        (POINTS[0], (None, COV)),
        (POINTS, (X, X)),
        (X, (1.0, 2.0)),
        *(
            [(POINTS, (X, 2.0)), (X[:, None], ([1.0], [[2.0]])), (np.stack([POINTS] * 2), (X, COV))]
            * EXHAUSTIVE
        ),
    ],
)
def test_multivariate_normal(x, parameters):
    expected = scipy_stats.multivariate_normal.logpdf(x, *parameters)
    assert_allclose(stats.multivariate_normal.logpdf(x, *parameters).numpy(), expected, 1e-13, strict=True)


def test_multivariate_normal_with_a_batch_of_matrices_and_its_gradient():
    def total(cov):
        values = stats.multivariate_normal.logpdf(X, cov=cov)
        return values[0], values

    gradient, values = ag.function(ag.grad(total, has_aux=True))(np.stack([COV, COV - np.eye(3)]))
    assert_allclose(values, [scipy_stats.multivariate_normal.logpdf(X, cov=COV), np.nan], 1e-13)
    pull = np.linalg.solve(COV, X)
    assert_allclose(gradient[0], (np.outer(pull, pull) - np.linalg.inv(COV)) / 2, 1e-12)


def test_dirichlet():
    both = ag.function(ag.value_and_grad(stats.dirichlet.logpdf, argnums=(0, 1)))
    x, alpha = np.array([0.2, 0.3, 0.5]), np.array([0.5, 1.0, 40.0])
    value, (by_x, by_alpha) = both(x, alpha)
    assert_allclose(value, scipy_stats.dirichlet.logpdf(x, alpha), 1e-13)
    assert_allclose(by_x, (alpha - 1) / x, 1e-13)
    assert_allclose(by_alpha, np.log(x) + special.digamma(alpha.sum()) - special.digamma(alpha), 1e-12)
    edge = np.array([0.5, 0, 0.5])
    assert_allclose(both(edge, alpha)[0], scipy_stats.dirichlet.logpdf(edge, alpha), 1e-13)
    for outside in x * 1.1, np.array([-0.1, 0.6, 0.5]):
        assert [each.tolist() for each in ag.tree.leaves(both(outside, alpha))] == [-np.inf, [0] * 3, [0] * 3]
    assert np.isnan(both(x, alpha - 1)[0].item())

    # With the last component left out it is the beta distribution.
    x, alpha = np.array([[0.25, 0.250001]]), np.array([1e12, 3e12])
    assert_allclose(stats.dirichlet.pdf(x, alpha), scipy_stats.beta.pdf(x[0], *alpha), 1e-8)


def test_multinomial():
    x = np.array([[1, 2, 3], [0, 0, 6], [1, 1, 1], [-1, 4, 3], [0.5, 2.5, 3]])
    both = ag.function(
        lambda n, p: ag.jvp(lambda p: stats.multinomial.logpmf(x, n, p), (p,), (np.eye(3)[2],))
    )
    for p in np.array([[0.2, 0.3, 0.5], [0, 0.5, 0.5]]):
        value, slope = both(np.float64(6), p)
        expected = [*scipy_stats.multinomial.logpmf(x[:3], 6, p), -np.inf, -np.inf]
        assert_allclose(value, expected, 1e-13)
        assert_allclose(slope, np.where(np.isinf(expected), 0, 2 * x[:, 2]), 1e-13)
    for n, p in (6, [0.3, 0.3, 0.3]), (6, [-0.1, 0.6, 0.5]), (6.5, [0.2, 0.3, 0.5]):
        assert np.isnan(both(np.float64(n), np.array(p))[0].numpy()).all()
    found = stats.multinomial.pmf([250_000_001_000, 749_999_999_000], 10**12, np.array([0.25, 0.75]))
    assert_allclose(found, scipy_stats.binom.pmf(250_000_001_000, 10**12, 0.25), 1e-9)
