"""Fit a hierarchical count model with NUTS, and check it against data sets drawn from the posterior.

The data are simulated: the moths in light traps at twelve sites, some with many traps and some with few. The
sampler is in no_u_turn.py.

    mu ~ Normal(1, 2)    tau ~ HalfStudent(4, 1)    dispersion ~ Gamma(2, scale=2)
    log(mean) ~ Normal(mu, tau), for each site      count ~ NegativeBinomial(mean, dispersion), for each trap
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
from diagnostics import effective_size, r_hat
from matplotlib.figure import Figure
from no_u_turn import sample

import agog as ag
from agog import Tensor, stats

TRAPS = np.array([2, 2, 3, 4, 6, 8, 10, 15, 20, 25, 30, 35])  # at each site
SITES = np.repeat(np.arange(len(TRAPS)), TRAPS)  # of each trap


class Parameters(NamedTuple):
    mu: Tensor
    tau: Tensor
    dispersion: Tensor  # The variance of a count is mean + mean**2 / dispersion.
    means: Tensor

    @staticmethod
    def at(position: Tensor) -> "Parameters":
        """The chains move in mu, log(tau), log(dispersion) and the logarithms of the means."""
        return Parameters(position[0], ag.exp(position[1]), ag.exp(position[2]), ag.exp(position[3:]))

    def n_and_p(self) -> tuple[Tensor, Tensor]:
        """Those of each trap's negative binomial distribution."""
        return self.dispersion, self.dispersion / (self.dispersion + self.means[SITES])


def simulate(key: Tensor) -> tuple[Parameters, Tensor]:
    """The true parameters, and the counts."""
    placing, trapping = ag.random.split(key)
    mu, tau, dispersion = ag.asarray([1.5, 0.8, 2.5], dtype=ag.float64)
    means = ag.exp(mu + tau * ag.random.normal((len(TRAPS),), dtype=ag.float64, key=placing))
    truth = Parameters(mu, tau, dispersion, means)
    return truth, ag.random.negative_binomial(*truth.n_and_p(), key=trapping)


def log_posterior(position: Tensor, counts: Tensor) -> Tensor:
    at = Parameters.at(position)
    prior = stats.norm.logpdf(at.mu, 1, 2) + stats.t.logpdf(at.tau, 4)
    prior += stats.gamma.logpdf(at.dispersion, 2, scale=2)
    log_jacobian = position[1] + position[2]
    sites = stats.norm(at.mu, at.tau).logpdf(position[3:])
    return prior + log_jacobian + sites.sum() + stats.nbinom(*at.n_and_p()).logpmf(counts).sum()


@ag.function
def fit(counts: Tensor, key: Tensor, warmup: int, draws: int) -> tuple[Parameters, Tensor]:
    """The draws of one chain, and whether each diverged."""
    starting, sampling = ag.random.split(key)
    start = 2 * ag.random.uniform((3 + len(TRAPS),), dtype=ag.float64, key=starting) - 1
    record = sample(lambda position: log_posterior(position, counts), start, sampling, warmup, draws)
    return ag.vmap(Parameters.at)(record.position[warmup:]), record.has_diverged[warmup:]


@ag.function
def predict(posterior: Parameters, key: Tensor) -> Tensor:
    """A whole new data set for each draw."""
    n, p = ag.vmap(Parameters.n_and_p)(posterior)
    return ag.random.negative_binomial(n[:, None], p, key=key)


def plot(truth: Parameters, counts: np.ndarray, means: np.ndarray, predicted: np.ndarray) -> Figure:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    figure.suptitle(f"A hierarchical count model: {len(predicted):,} posterior predictive data sets")
    sites, shares, spread = figure.subplots(1, 3)

    rows, (low, middle, high) = np.arange(len(TRAPS)), np.quantile(means, [0.05, 0.5, 0.95], axis=0)
    sites.errorbar(rows, middle, (middle - low, high - middle), fmt="o", ms=4, label="posterior, 90%")
    sites.plot(rows - 0.25, np.bincount(SITES, counts) / TRAPS, "s", ms=4, color="0.6", label="site alone")
    sites.plot(rows + 0.25, truth.means.numpy(), "x", color="C3", label="truth")
    sites.set(xlabel="site, by its number of traps", ylabel="mean count", yscale="log")
    sites.set_xticks(rows, TRAPS)

    levels = np.arange(int(np.quantile(counts, 0.97)) + 1)
    frequencies = (predicted[..., None] == levels).sum(axis=1)
    shares.fill_between(
        levels,
        *np.quantile(frequencies, [0.05, 0.95], axis=0),
        alpha=0.25,
        step="mid",
        label="predicted, 90%",
    )
    shares.step(
        levels, frequencies[:: len(predicted) // 10].T, where="mid", color="C0", linewidth=0.4, alpha=0.6
    )
    shares.plot(levels, (counts[:, None] == levels).sum(axis=0), "ko", ms=4, label="observed")
    shares.set(xlabel="moths in a trap", ylabel="traps")

    spread.hist(predicted.std(axis=1), 40, alpha=0.5, label="predicted")
    spread.axvline(counts.std(), color="k", label="observed")
    spread.set(xlabel="standard deviation of the counts", ylabel="data sets")
    for axes in sites, shares, spread:
        axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--draws", type=int, default=1000, help="for each chain")
    parser.add_argument("--seed", type=int, default=4)
    parser.add_argument("--plot", default="counts.png", metavar="PATH")
    options = parser.parse_args()
    if options.chains < 1 or min(options.warmup, options.draws) < 20:
        parser.error("--chains must be at least 1, and --warmup and --draws at least 20")

    began = time.perf_counter()
    simulating, predicting, *keys = ag.random.split(ag.random.key(options.seed), 2 + options.chains)
    truth, counts = simulate(simulating)
    chains = [fit(counts, key, options.warmup, options.draws) for key in keys]
    posterior, has_diverged = ag.tree.map(lambda *each: ag.concat(each), *chains)
    predicted = predict(posterior, predicting)

    print(f"{'':12}{'truth':>8}{'mean':>8}{'sd':>8}{'ESS':>8}{'R-hat':>8}")
    for name in Parameters._fields[:3]:
        draws = getattr(posterior, name).numpy().reshape(options.chains, -1)
        moments = f"{getattr(truth, name).item():8.2f}{draws.mean():8.2f}{draws.std(ddof=1):8.2f}"
        print(f"{name:12}{moments}{effective_size(draws):8.0f}{r_hat(draws):8.3f}")
    print(f"\ndivergences: {has_diverged.sum().item()} in {has_diverged.size:,} draws")
    print(f"time: {time.perf_counter() - began:.1f} s, with compiling")
    try:
        plot(truth, counts.numpy(), posterior.means.numpy(), predicted.numpy()).savefig(options.plot, dpi=130)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.plot}: {error}")
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
