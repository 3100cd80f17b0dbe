"""The hierarchical count model, from the simulated data to the plot."""

import re
import sys

import numpy as np
import pytest
from support import example
from support.op_table import EXHAUSTIVE

import agog as ag

stats = pytest.importorskip("scipy.stats", reason="the example takes its diagnostics from SciPy")
pytest.importorskip("matplotlib", reason="the example draws with Matplotlib")


@pytest.mark.slow
def test_the_model_is_the_one_described_and_predicts_its_own_means():
    counts, rng = example("counts"), np.random.default_rng(0)
    position, observed = rng.normal(1, 0.5, 3 + len(counts.TRAPS)), rng.poisson(3, len(counts.SITES))
    mu, (tau, dispersion), means = position[0], np.exp(position[1:3]), np.exp(position[3:])
    prior = stats.norm(1, 2).logpdf(mu) + stats.t(4).logpdf(tau) + stats.gamma(2, scale=2).logpdf(dispersion)
    sites = stats.norm(mu, tau).logpdf(np.log(means)).sum()
    traps = stats.nbinom(dispersion, 1 / (1 + means[counts.SITES] / dispersion)).logpmf(observed).sum()
    found = ag.function(counts.log_posterior)(ag.asarray(position), ag.asarray(observed))
    np.testing.assert_allclose(found, prior + np.log(tau * dispersion) + sites + traps, 1e-12)

    posterior = counts.Parameters(*(ag.asarray(np.stack([x] * 4000)) for x in (mu, tau, dispersion, means)))
    predicted = counts.predict(posterior, ag.random.key(0)).numpy()
    np.testing.assert_allclose(predicted.mean(axis=0), means[counts.SITES], 0.1)
    truth = posterior._replace(means=ag.asarray(means))
    assert len(counts.plot(truth, observed, posterior.means.numpy(), predicted).axes) == 3


@pytest.mark.skipif(not EXHAUSTIVE, reason="compiling the sampler is slow: set AGOG_TEST_EXHAUSTIVE=1")
def test_the_count_model_recovers_the_truth_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    path = tmp_path / "counts.png"
    monkeypatch.setattr(sys, "argv", ["counts.py", "--chains", "2", "--draws", "500", "--plot", str(path)])
    example("counts").main()
    printed = capsys.readouterr().out
    for name in "mu", "tau", "dispersion":
        truth, mean, deviation, size, r_hat = map(
            float, re.search(rf"^{name} (.*)", printed, re.M)[1].split()
        )
        assert abs(mean - truth) < 4 * deviation < 2.5 * truth and size > 100 and r_hat < 1.05
    assert int(re.search(r"divergences: (\d+) in 1,000 draws", printed)[1]) < 10
    assert path.read_bytes().startswith(b"\x89PNG")
