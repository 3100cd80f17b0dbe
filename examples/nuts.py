"""Sample the eight-schools model with NUTS. All the chains, and their warm-up, are one compiled function.

The data are the estimated effects of coaching on test scores, from Rubin (1981), "Estimation in Parallel
Randomized Experiments". The sampler is in no_u_turn.py.

    mu ~ Normal(0, 5)    tau ~ HalfCauchy(5)    theta ~ Normal(mu, tau)    effect ~ Normal(theta, error)
"""

import argparse
import time

import numpy as np
from diagnostics import effective_size, monte_carlo_error, r_hat
from matplotlib.figure import Figure
from no_u_turn import Draw, sample

import agog as ag

SCHOOLS = "ABCDEFGH"
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
NAMES = "mu", "tau", *(f"theta {school}" for school in SCHOOLS)


def parameters(position: ag.Tensor) -> tuple[ag.Tensor, ag.Tensor, ag.Tensor]:
    """The chains move in mu, log(tau) and (theta - mu) / tau, where the posterior has no narrow funnel."""
    mu, tau = position[0], ag.exp(position[1])
    return mu, tau, mu + tau * position[2:]


def log_density(position: ag.Tensor) -> ag.Tensor:
    mu, tau, theta = parameters(position)
    prior = -((mu / 5) ** 2) / 2 - ag.log1p((tau / 5) ** 2) - ag.sum(position[2:] ** 2) / 2
    log_jacobian = position[1]
    return prior + log_jacobian - ag.sum(((theta - EFFECTS) / ERRORS) ** 2) / 2


@ag.function
def run(key: ag.Tensor, chains: int, warmup: int, draws: int) -> tuple[ag.Tensor, Draw]:
    """The parameters by chain, draw and name; and the sampler's record, which includes the warm-up."""

    def chain(key: ag.Tensor) -> tuple[ag.Tensor, Draw]:
        starting, sampling = ag.random.split(key)
        start = 4 * ag.random.uniform((len(NAMES),), dtype=ag.float64, key=starting) - 2
        record = sample(log_density, start, sampling, warmup, draws, target=0.95)
        mu, tau, theta = ag.vmap(parameters)(record.position[warmup:])
        return ag.concat([mu[:, None], tau[:, None], theta], axis=1), record

    return ag.vmap(chain)(ag.random.split(key, chains))


def plot(values: np.ndarray, has_diverged: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    figure.suptitle(f"Eight schools by NUTS: {len(values)} chains of {values.shape[1]:,} draws")
    axes = figure.subplot_mosaic([["mu", "mu trace", "schools"], ["tau", "tau trace", "joint"]])
    for at, name in enumerate(NAMES[:2]):
        bins = np.linspace(*np.quantile(values[..., at], [0.0005, 0.998]), 36)
        for number, chain in enumerate(values[..., at], 1):
            axes[name].hist(chain, bins, density=True, histtype="step", label=f"chain {number}")
            axes[f"{name} trace"].plot(chain[:500], linewidth=0.5, alpha=0.8)
        axes[name].set(xlabel=rf"$\{name}$", ylabel="posterior density")
        axes[f"{name} trace"].set(xlabel="draw, at the start of each chain", ylabel=rf"$\{name}$")
    axes["tau"].legend(frameon=False)

    schools, rows = axes["schools"], np.arange(len(SCHOOLS))
    low, middle, high = np.quantile(values[..., 2:], [0.05, 0.5, 0.95], axis=(0, 1))
    schools.errorbar(EFFECTS, rows - 0.15, xerr=1.645 * ERRORS, fmt="s", ms=4, color="0.65", label="alone")
    schools.errorbar(middle, rows + 0.15, xerr=(middle - low, high - middle), fmt="o", ms=4, label="pooled")
    schools.set(xlabel="effect, with a 90% interval", ylabel="school", ylim=(7.6, -1.6))
    schools.set_yticks(rows, list(SCHOOLS))
    schools.legend(frameon=False, ncols=2, loc="upper center")

    joint, theta, tau = axes["joint"], values[..., 2], values[..., 1]
    joint.scatter(theta, tau, s=3, alpha=0.15, linewidths=0)
    divergent = f"divergent: {has_diverged.sum()}"
    joint.scatter(theta[has_diverged], tau[has_diverged], s=18, marker="x", color="C3", label=divergent)
    joint.set(xlabel=r"$\theta_A$", ylabel=r"$\tau$", yscale="log")
    joint.legend(loc="lower right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--warmup", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=5000, help="for each chain")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="nuts.png", metavar="PATH")
    options = parser.parse_args()
    if options.chains < 1 or min(options.warmup, options.draws) < 20:
        parser.error("--chains must be at least 1, and --warmup and --draws at least 20")

    seconds = []
    for _ in range(2):  # The first call compiles.
        began = time.perf_counter()
        values, record = run(ag.random.key(options.seed), options.chains, options.warmup, options.draws)
        seconds.append(time.perf_counter() - began)

    print(f"{'':8}{'mean':>8}{'sd':>8}{'MC error':>10}{'ESS':>8}{'R-hat':>8}")
    for name, draws in zip(NAMES, np.moveaxis(values.numpy(), 2, 0), strict=True):
        trust = f"{monte_carlo_error(draws):10.3f}{effective_size(draws):8.0f}{r_hat(draws):8.3f}"
        print(f"{name:8}{draws.mean():8.2f}{draws.std(ddof=1):8.2f}{trust}")
    has_diverged, gradients = record.has_diverged.numpy()[:, options.warmup :], record.steps.sum().item()
    print(f"\ndivergences: {has_diverged.sum()} in {has_diverged.size:,} draws")
    print(f"time: {seconds[1]:.3f} s for {gradients:,} gradients; the first call took {seconds[0]:.1f} s")
    try:
        plot(values.numpy(), has_diverged).savefig(options.plot, dpi=130)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.plot}: {error}")
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
