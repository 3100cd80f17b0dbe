"""Fit an epidemic that spreads along a chain of towns, through a simulation in plain NumPy loops.

`simulate` and `misfit` know nothing of agog. One line compiles them together with their gradient, and SciPy's
optimiser does the rest.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import agog as ag

NAMES = "contact rate", "recovery rate", "travel", "first cases", "contacts in lockdown"
TRUTH = np.array([0.42, 0.14, 0.03, 20.0, 0.55])
GUESS = np.array([0.3, 0.1, 0.1, 5.0, 0.8])
PEOPLE = np.array([90e3, 25e3, 140e3, 40e3, 60e3, 110e3])
DAYS, STEPS_PER_DAY = 150, 8
LOCKDOWN = range(30, 70)


def simulate(parameters: np.ndarray) -> np.ndarray:
    """The new cases of each day and town."""
    contact, recovery, travel, first_cases, lockdown = parameters
    towns, dt = len(PEOPLE), 1 / STEPS_PER_DAY
    healthy, ill, cases = PEOPLE.copy(), np.zeros(towns), np.zeros((DAYS, towns))
    ill[0] = first_cases
    for day in range(DAYS):
        rate = contact * lockdown if LOCKDOWN.start <= day < LOCKDOWN.stop else contact
        for _ in range(STEPS_PER_DAY):
            share = ill / PEOPLE
            for town in range(towns):
                met = share[town]
                if town > 0:
                    met += travel * (share[town - 1] - share[town])
                if town < towns - 1:
                    met += travel * (share[town + 1] - share[town])
                infected = healthy[town] * (1 - np.exp(-rate * met * dt))
                healthy[town] -= infected
                ill[town] += infected - recovery * ill[town] * dt
                cases[day, town] += infected
    return cases


def misfit(logs: np.ndarray, counts: np.ndarray) -> float:
    """The mean negative log likelihood of Poisson counts, less a constant. Logs keep parameters positive."""
    expected = simulate(np.exp(logs)) + 1e-9
    return np.mean(expected - counts - counts * np.log(expected / np.maximum(counts, 1)))


misfit_and_gradient = ag.function(ag.value_and_grad(misfit))


def fit(counts: np.ndarray) -> tuple[np.ndarray, int]:
    """The parameters, and how many simulations it took to find them."""
    result = minimize(misfit_and_gradient, np.log(GUESS), args=(counts,), jac=True, method="L-BFGS-B")
    return np.exp(result.x), result.nfev


def plot(counts: np.ndarray, fitted: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    figure.suptitle("New cases a day, fitted by gradients through NumPy loops")
    guessed, found = simulate(GUESS), simulate(fitted)
    for town, axes in enumerate(figure.subplots(2, 3, sharex=True).flat):
        axes.axvspan(LOCKDOWN.start, LOCKDOWN.stop, color="0.93", label="lockdown")
        axes.plot(guessed[:, town], color="0.7", linewidth=1, label="first guess")
        axes.plot(counts[:, town], ".", color="C1", markersize=4, label="counts")
        axes.plot(found[:, town], color="C0", label="fit")
        axes.set(title=f"town {town + 1}", xlabel="day" if town >= 3 else "")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="for the counts")
    parser.add_argument("--plot", default="epidemic.png", metavar="PATH")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed must be at least 0")

    counts = np.random.default_rng(options.seed).poisson(simulate(TRUTH))
    fitted, simulations = fit(counts)
    print(f"{'':22}{'true':>9}{'guess':>9}{'fitted':>9}")
    for row in zip(NAMES, TRUTH, GUESS, fitted, strict=True):
        print("{:22}{:9.3f}{:9.3f}{:9.3f}".format(*row))
    print(f"\nthe fit took {simulations} simulations")
    for name, function in ("in NumPy", misfit), ("compiled, with its gradient", misfit_and_gradient):
        began = time.perf_counter()
        function(np.log(fitted), counts)
        print(f"one misfit {name}: {1000 * (time.perf_counter() - began):.2f} ms")
    try:
        plot(counts, fitted).savefig(options.plot, dpi=130)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.plot}: {error}")
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
