"""Fit the Lotka-Volterra equations to noisy counts, by differentiating through the solver.

    prey' = (alpha - beta * predators) * prey    predators' = (delta * prey - gamma) * predators

The solver is a loop of Runge-Kutta steps, and the fit is Levenberg and Marquardt's. Both are plain Python.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import agog as ag
from agog import Tensor

NAMES = "alpha", "beta", "gamma", "delta", "prey(0)", "predators(0)"
TRUTH = np.array([0.55, 0.028, 0.8, 0.024, 33.0, 6.0])
GUESS = np.array([0.7, 0.05, 0.7, 0.035, 25.0, 10.0])
YEARS, STEPS = 25, 1000
STEPS_PER_COUNT = 20
NOISE = 0.1  # the standard deviation of the log of a count
TIMES = np.linspace(0, YEARS, STEPS + 1)


def runge_kutta(slope: Callable[[Tensor], Tensor], start: Tensor, dt: float, steps: int) -> Tensor:
    """The start, and the state after each step of the classical fourth-order method."""
    y, states = start, ag.zeros((steps + 1, *start.shape), start.dtype)
    for i in range(steps + 1):
        states[i] = y
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return states


@ag.function
def solve(parameters: Tensor) -> Tensor:
    """Both populations at each of the TIMES."""
    alpha, beta, gamma, delta = parameters[:4]

    def slope(y: Tensor) -> Tensor:
        prey, predators = y
        return ag.stack([(alpha - beta * predators) * prey, (delta * prey - gamma) * predators])

    return runge_kutta(slope, parameters[4:], YEARS / STEPS, STEPS)


def solve_with_scipy(parameters: np.ndarray) -> np.ndarray:
    alpha, beta, gamma, delta, *start = parameters

    def slope(_: float, y: np.ndarray) -> np.ndarray:
        return y * [alpha - beta * y[1], delta * y[0] - gamma]

    return solve_ivp(slope, (0, YEARS), start, "DOP853", TIMES, rtol=1e-12, atol=1e-12).y.T


def observe(noise: float, seed: int) -> np.ndarray:
    """Counts from SciPy's solution, so that they owe nothing to the solver that is fitted to them."""
    exact = solve_with_scipy(TRUTH)[::STEPS_PER_COUNT]
    return exact * np.random.default_rng(seed).lognormal(0, noise, exact.shape)


@ag.function
def fit(guess: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, int]:
    """Least squares on the log of the counts: the parameters, their standard errors, and the iterations."""
    identity = ag.eye(len(guess), dtype=guess.dtype)

    def residuals(logs: Tensor) -> Tensor:
        return ag.log(solve(ag.exp(logs))[::STEPS_PER_COUNT] / counts).reshape(-1)

    logs, damping = ag.log(guess), 1000.0  # Fitting the logs keeps the parameters positive.
    for iterations in range(1, 201):  # noqa: B007
        misfit, jacobian = residuals(logs), ag.jacobian(residuals)(logs)
        step = ag.linalg.solve(jacobian.T @ jacobian + damping * identity, -misfit @ jacobian)
        if ag.sum(residuals(logs + step) ** 2) < ag.sum(misfit**2):
            logs, damping = logs + step, damping / 3
        else:
            damping *= 4
        if ag.max(ag.abs(step)) < 1e-9:
            break
    misfit, jacobian = residuals(logs), ag.jacobian(residuals)(logs)
    variance = ag.sum(misfit**2) / (misfit.size - logs.size)
    covariance = variance * ag.linalg.solve(jacobian.T @ jacobian, identity)
    return ag.exp(logs), ag.exp(logs) * ag.sqrt(ag.linalg.diagonal(covariance)), iterations


def plot(counts: np.ndarray, fitted: Tensor) -> Figure:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    figure.suptitle("Lotka-Volterra, fitted by gradients through the solver")
    axes = figure.subplot_mosaic([["prey", "orbit"], ["predators", "orbit"]], width_ratios=[2, 1])
    curves = [
        (solve(GUESS).numpy(), {"label": "first guess", "color": "0.75", "linewidth": 1}),
        (solve(fitted).numpy(), {"label": "fit", "color": "C0", "linewidth": 2}),
        (solve(TRUTH).numpy(), {"label": "truth", "color": "black", "linewidth": 1, "linestyle": ":"}),
    ]
    dots = {"label": "counts", "color": "C1", "s": 12, "zorder": 3}
    for at, name in enumerate(["prey", "predators"]):
        for curve, style in curves:
            axes[name].plot(TIMES, curve[:, at], **style)
        axes[name].scatter(TIMES[::STEPS_PER_COUNT], counts[:, at], **dots)
        axes[name].set(ylabel=name, ylim=0)
    axes["predators"].set(xlabel="year")
    for curve, style in curves:
        axes["orbit"].plot(*curve[: STEPS // 2].T, **style)
    axes["orbit"].scatter(*counts.T, **dots)
    axes["orbit"].set(xlabel="prey", ylabel="predators")
    figure.legend(
        *axes["orbit"].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="for the noise")
    parser.add_argument("--plot", default="lotka_volterra.png", metavar="PATH")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed must be at least 0")

    difference = np.abs(solve(TRUTH).numpy() / solve_with_scipy(TRUTH) - 1).max()
    print(f"largest relative difference from SciPy's solution: {difference:.1e}\n")

    counts, seconds = observe(NOISE, options.seed), []
    for _ in range(2):  # The first call compiles.
        began = time.perf_counter()
        fitted, errors, iterations = fit(GUESS, counts)
        seconds.append(time.perf_counter() - began)
    print(f"{'':12}{'true':>10}{'guess':>10}{'fitted':>10}{'std error':>11}")
    for row in zip(NAMES, TRUTH, GUESS, fitted.tolist(), errors.tolist(), strict=True):
        print("{:12}{:10.4f}{:10.4f}{:10.4f}{:11.4f}".format(*row))
    print(f"\ntime: {seconds[1]:.4f} s for {iterations} iterations; the first call took {seconds[0]:.1f} s")
    try:
        plot(counts, fitted).savefig(options.plot, dpi=130)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.plot}: {error}")
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
