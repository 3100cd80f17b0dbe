"""SciPy, scikit-learn and einops, on tensors."""

import importlib.util

import numpy as np
import pytest
from support import ROOT, both_ways, run_python

import agog as ag

EINOPS = {
    "rearrange": lambda einops, x: einops.rearrange(x, "a (b c) d -> (d a) c b", b=2),
    "rearrange a list": lambda einops, x: einops.rearrange([x, 2 * x], "n a b c -> a (n b) c"),
    "mean": lambda einops, x: einops.reduce(x, "a (b 2) c -> c b", "mean"),
    "max": lambda einops, x: einops.reduce(x, "... c -> c ()", "max"),
    "repeat": lambda einops, x: einops.repeat(x, "a b c -> a (n b) c 2", n=3),
    "pack": lambda einops, x: einops.pack([x, x[:, 0]], "a * c")[0],
    "unpack": lambda einops, x: einops.unpack(x, [(), (-1,)], "a * c")[1],
}


@pytest.mark.slow
def test_scipy_and_scikit_learn_give_numpys_answers():
    if not importlib.util.find_spec("sklearn"):
        pytest.skip("scikit-learn and SciPy come with the test extra")
    calls = str(ROOT / "tests/support/library_calls.py")
    program = f"""
        import sys, pytest
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", {calls!r}]
        sys.stdout = sys.stderr
        sys.exit(pytest.main(options))
    """
    run_python(program, SCIPY_ARRAY_API="1", PYTEST_ADDOPTS="")


@both_ways
@pytest.mark.parametrize("name", EINOPS)
def test_einops_has_numpys_values_and_gradients(stage, name):
    einops = pytest.importorskip("einops.array_api", reason="einops comes with the test extra")
    x, direction = np.random.default_rng(0).normal(size=(2, 2, 4, 3))

    def loss(x):
        return (EINOPS[name](einops, x) ** 2).sum()

    actual = stage(lambda x: EINOPS[name](einops, x))(ag.asarray(x))
    assert isinstance(actual, ag.Tensor)
    np.testing.assert_allclose(actual.numpy(), EINOPS[name](einops, x), strict=True)
    slope = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    assert np.vdot(stage(ag.grad(loss))(x), direction) == pytest.approx(slope)


def rosenbrock(x):
    return ag.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.fixture
def optimize():
    return pytest.importorskip("scipy.optimize", reason="SciPy comes with the test extra")


@both_ways
@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP", "Newton-CG", "trust-exact"])
def test_minimize_goes_where_exact_derivatives_lead(optimize, stage, method):
    start, needs_hessian = [1.3, 0.7, 0.8], method in ("Newton-CG", "trust-exact")
    ours, theirs = (stage(ag.hessian(rosenbrock)), optimize.rosen_hess) if needs_hessian else (None, None)
    actual = optimize.minimize(stage(ag.value_and_grad(rosenbrock)), start, (), method, True, ours)
    expected = optimize.minimize(optimize.rosen, start, (), method, optimize.rosen_der, theirs)
    assert actual.success
    np.testing.assert_allclose(actual.x, expected.x, 1e-5)
    np.testing.assert_allclose(actual.x, 1, 1e-2)


@both_ways
@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B"])
def test_minimize_in_float32_from_a_tensor(optimize, stage, method):
    f = stage(ag.value_and_grad(lambda x: rosenbrock(x.astype(ag.float32))))
    np.testing.assert_allclose(optimize.minimize(f, ag.zeros(3), method=method, jac=True).x, 1, 1e-3)


def test_least_squares_takes_a_jacobian(optimize):
    def residuals(x):
        return ag.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]])

    np.testing.assert_allclose(optimize.least_squares(residuals, [2.0, 2.0], ag.jacobian(residuals)).x, 1)
