"""The examples of compiled loops and transforms, against answers that owe nothing to agog."""

import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, example

import agog as ag

pytest.importorskip("scipy", reason="the examples take diagnostics and a reference solver from SciPy")
pytest.importorskip("matplotlib", reason="the examples draw with Matplotlib")


diagnostics, no_u_turn = example("diagnostics"), example("no_u_turn")


@pytest.fixture
def digits():
    pytest.importorskip("sklearn", reason="the example's data comes with scikit-learn")
    return example("per_example_gradients")


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4 * diagnostics.monte_carlo_error(draws)


def eight_schools_by_quadrature(effects, errors):
    """The mean and mean square of each parameter. Given mu and tau, each theta is normal."""
    mu, log_tau = np.meshgrid(np.linspace(-30, 40, 281), np.linspace(-14, 7, 421))
    mu, tau = mu.reshape(-1, 1), np.exp(log_tau).reshape(-1, 1)
    spread = errors**2 + tau**2
    likelihood = np.exp(-((effects - mu) ** 2) / (2 * spread)) / np.sqrt(spread)
    weights = (np.exp(-(mu**2) / 50) * tau / (25 + tau**2))[:, 0] * likelihood.prod(1)
    theta = (effects * tau**2 + mu * errors**2) / spread
    squares = np.hstack([mu**2, tau**2, theta**2 + errors**2 * tau**2 / spread])
    return np.average(np.hstack([mu, tau, theta]), 0, weights), np.average(squares, 0, weights)


@pytest.mark.slow
def test_nuts_recovers_the_eight_schools_posterior():
    nuts = example("nuts")
    values, record = nuts.run(ag.random.key(1), 4, 1000, 5000)
    means, squares = eight_schools_by_quadrature(nuts.EFFECTS, nuts.ERRORS)
    for draws, mean, square in zip(np.moveaxis(values.numpy(), 2, 0), means, squares, strict=True):
        assert_mean(draws, mean)
        assert_mean(draws**2, square)
        assert diagnostics.r_hat(draws) < 1.01
        assert diagnostics.effective_size(draws) > 5000
    assert record.has_diverged.numpy()[:, 1000:].mean() < 0.001
    assert abs(record.acceptance.numpy()[:, 1000:].mean() - 0.95) < 0.03


def test_nuts_recovers_a_correlated_gaussian_with_unlike_scales():
    scales, mean = np.array([0.01, 1, 100]), np.array([0.05, -2, 300])
    correlation = np.array([[1, 0.9, -0.5], [0.9, 1, -0.3], [-0.5, -0.3, 1]])
    precision = np.linalg.inv(correlation * np.outer(scales, scales))

    def log_density(x):
        return -((x - mean) @ precision @ (x - mean)) / 2

    run = ag.function(
        lambda key: no_u_turn.sample(log_density, ag.zeros(3, dtype=ag.float64), key, 1000, 20_000)
    )
    records = [run(key) for key in ag.random.split(ag.random.key(0), 4)]
    standard = (np.stack([record.position[1000:] for record in records]) - mean) / scales
    for i in range(3):
        assert_mean(standard[..., i], 0)
        assert diagnostics.r_hat(standard[..., i]) < 1.01
        for j in range(i + 1):
            assert_mean(standard[..., i] * standard[..., j], correlation[i, j])
    # With no mass matrix, the trajectories would run to their limit of 1,023 steps.
    assert max(record.steps.numpy()[1000:].mean() for record in records) < 30


def test_nuts_reports_divergences_and_never_leaves_the_support():
    def log_density(x):  # Beta(2, 1): NaN below 0, and a cliff at 1
        return ag.sum(ag.where(x < 1, ag.log(x), -ag.inf))

    record = no_u_turn.sample(log_density, ag.asarray([0.5]), ag.random.key(0), 500, 20_000)
    draws = record.position.numpy()[500:].T
    assert record.has_diverged.numpy().any() and draws.min() > 0 and draws.max() < 1
    assert_mean(draws, 2 / 3)


def test_the_windows_of_the_warm_up_double():
    is_inside, is_last = no_u_turn.windows(1000)
    assert (np.flatnonzero(is_last) + 1).tolist() == [100, 150, 250, 450, 950]
    assert np.flatnonzero(is_inside).tolist() == list(range(75, 950))
    assert [no_u_turn.windows(steps)[1].sum() for steps in (0, 5, 20, 149, 150)] == [0, 0, 1, 1, 1]


def test_the_diagnostics_know_good_chains_from_bad():
    from scipy.signal import lfilter

    noise = np.random.default_rng(0).standard_normal((4, 20_000))
    for memory in -0.3, 0, 0.8:
        chains, size = lfilter([1], [1, -memory], noise), noise.size * (1 - memory) / (1 + memory)
        assert diagnostics.effective_size(chains) == pytest.approx(size, rel=0.1)
        assert diagnostics.monte_carlo_error(chains) == pytest.approx(chains.std() / size**0.5, rel=0.05)
        assert diagnostics.r_hat(chains) < 1.002
    odd_one = np.arange(4)[:, None] == 0
    for chains in noise + odd_one, noise * (1 + 2 * odd_one), noise + np.linspace(0, 2, 20_000):
        assert diagnostics.r_hat(chains) > 1.05


def test_the_ode_solution_and_its_jacobian_match_scipy():
    ode = example("lotka_volterra")
    for parameters in ode.TRUTH, ode.GUESS:
        np.testing.assert_allclose(ode.solve(parameters), ode.solve_with_scipy(parameters), 1e-7)
    jacobian = ag.jacobian(lambda parameters: ode.solve(parameters)[-1])(ag.asarray(ode.TRUTH))
    ends = [[ode.solve_with_scipy(ode.TRUTH + h)[-1] for h in (h, -h)] for h in np.diag(1e-5 * ode.TRUTH)]
    np.testing.assert_allclose(jacobian * ode.TRUTH, np.transpose([(a - b) / 2e-5 for a, b in ends]), 1e-4)


@pytest.mark.slow
def test_the_fit_recovers_the_parameters_that_made_the_data():
    ode = example("lotka_volterra")
    np.testing.assert_allclose(ode.fit(ode.GUESS, ode.observe(0, 0))[0], ode.TRUTH, 1e-6)
    for seed in range(5):
        fitted, errors, _ = map(np.asarray, ode.fit(ode.GUESS, ode.observe(ode.NOISE, seed)))
        assert (np.abs(fitted - ode.TRUTH) < 4 * errors).all() and (errors < 0.05 * ode.TRUTH).all()


def test_per_example_gradients_equal_those_of_a_loop(digits):
    images, labels, _ = digits.spoiled_digits(0)
    weights, images, labels = digits.new_weights(ag.random.key(0)), images[:50], labels[:50]
    rows = [ag.grad(digits.loss)(weights, *row) for row in zip(images, labels, strict=True)]
    for gradients in digits.gradients, ag.function(digits.gradients):
        for name, found in gradients(weights, images, labels).items():
            np.testing.assert_allclose(found, np.stack([row[name] for row in rows]), 1e-4, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("nuts", r"^tau +3\.\d\d +3\.\d\d +0\.0\d\d +\d+ +1\.00\d$"),
        ("lotka_volterra", r"^alpha +0\.5500 +0\.7000 +0\.5\d+ +0\.01\d+$"),
        ("epidemic", r"^contact rate +0\.420 +0\.300 +0\.4[12]\d$"),
        ("per_example_gradients", r"^of the 90 changed labels, [78]\d are among"),
    ],
    ids=["nuts", "ode", "epidemic", "digits"],
)
def test_an_example_runs_from_any_directory_and_saves_its_plot(name, pattern, tmp_path, request):
    if name == "per_example_gradients":
        request.getfixturevalue("digits")
    command = [sys.executable, ROOT / "examples" / f"{name}.py", "--plot", "plot.png"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert re.search(pattern, done.stdout, re.MULTILINE), done.stdout
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
