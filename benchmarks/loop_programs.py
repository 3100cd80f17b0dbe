"""Scalar loop nests, each written twice: with functional loops, and as the plain Python that Numba takes.

The functional form takes a namespace `xp`, so that JAX can run it too. Neither form changes its arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from benchmarks.harness import normal

Arrays = tuple[Any, ...]


class Program(NamedTuple):
    """`arguments` makes them for a size, and a gradient is taken of the first. `size` is the one to time.

    `jax_size` is one at which JAX's gradient fits in memory, or None if JAX has no gradient of it.
    """

    name: str
    functional: Callable[..., Any]
    plain: Callable[..., Any]
    arguments: Callable[[int], Arrays]
    size: int
    jax_size: int | None = None


def _near_one(*shape: int) -> Any:
    return 1 + 0.01 * normal(shape, np.float64)


def triangle(xp: Any, a: Any) -> Any:
    def row(i: Any, a: Any) -> Any:
        return xp.fori_loop(1, i, lambda j, a: a.at[i, j].set(a[i, j] * a[i - 1, j - 1]), a)

    return xp.fori_loop(1, len(a), row, a)


def plain_triangle(a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a)):
        for j in range(1, i):
            a[i, j] *= a[i - 1, j - 1]
    return a


def guarded(xp: Any, a: Any) -> Any:
    def row(i: Any, a: Any) -> Any:
        def element(j: Any, a: Any) -> Any:
            return xp.cond(j < i, lambda: a.at[i, j].set(a[i, j] * a[i - 1, j - 1]), lambda: a)

        return xp.fori_loop(1, len(a), element, a)

    return xp.fori_loop(1, len(a), row, a)


def plain_guarded(a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a)):
        for j in range(1, len(a)):
            if j < i:
                a[i, j] *= a[i - 1, j - 1]
    return a


def warping(xp: Any, x: Any, y: Any) -> Any:
    """The cost of the best alignment of two series, by dynamic time warping."""

    def row(i: Any, cost: Any) -> Any:
        def element(j: Any, cost: Any) -> Any:
            best = xp.minimum(xp.minimum(cost[i, j + 1], cost[i, j]), cost[i + 1, j])
            return cost.at[i + 1, j + 1].set((x[i] - y[j]) ** 2 + best)

        return xp.fori_loop(0, len(y), element, cost)

    start = xp.full((len(x) + 1, len(y) + 1), 1e30, dtype=x.dtype).at[0, 0].set(0.0)
    return xp.fori_loop(0, len(x), row, start)[-1, -1]


def plain_warping(x: Any, y: Any) -> Any:
    cost = np.full((len(x) + 1, len(y) + 1), 1e30)
    cost[0, 0] = 0.0
    for i in range(len(x)):
        for j in range(len(y)):
            cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + min(min(cost[i, j + 1], cost[i, j]), cost[i + 1, j])
    return cost[-1, -1]


def axpy(xp: Any, x: Any, y: Any) -> Any:
    return xp.fori_loop(0, len(x), lambda i, y: y.at[i].set(2.5 * x[i] + y[i]), y)


def plain_axpy(x: Any, y: Any) -> Any:
    y = y.copy()
    for i in range(len(x)):
        y[i] = 2.5 * x[i] + y[i]
    return y


def crc(xp: Any, data: Any) -> Any:
    def byte(i: Any, crc: Any) -> Any:
        def bit(_: Any, crc: Any) -> Any:
            return xp.cond(crc & 1 != 0, lambda: crc >> 1 ^ 0xEDB88320, lambda: crc >> 1)

        return xp.fori_loop(0, 8, bit, crc ^ data[i].astype(int))

    return xp.fori_loop(0, len(data), byte, 0xFFFFFFFF)


def plain_crc(data: Any) -> Any:
    crc = 0xFFFFFFFF
    for i in range(len(data)):
        crc ^= data[i]
        for _ in range(8):
            crc = crc >> 1 ^ 0xEDB88320 if crc & 1 != 0 else crc >> 1
    return crc


def gauss_seidel(xp: Any, u: Any) -> Any:
    def row(i: Any, u: Any) -> Any:
        def element(j: Any, u: Any) -> Any:
            return u.at[i, j].set(0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1]))

        return xp.fori_loop(1, len(u) - 1, element, u)

    return xp.fori_loop(0, 10, lambda _, u: xp.fori_loop(1, len(u) - 1, row, u), u)


def plain_gauss_seidel(u: Any) -> Any:
    u = u.copy()
    for _ in range(10):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1])
    return u


def _heun_step(mu: Any, x: Any, v: Any, h: Any) -> Any:
    """One step of Van der Pol's oscillator, and an estimate of its error."""
    a = mu * (1 - x * x) * v - x
    x1, v1 = x + h * v, v + h * a
    a1 = mu * (1 - x1 * x1) * v1 - x1
    return x + h / 2 * (v + v1), v + h / 2 * (a + a1), h / 2 * (abs(v1 - v) + abs(a1 - a))


def adaptive(xp: Any, mu: Any, end: Any) -> Any:
    def step(state: Any) -> Any:
        t, x, v, h = state
        h = xp.minimum(h, end - t)
        x1, v1, error = _heun_step(mu, x, v, h)
        t, x, v = xp.cond(error < 1e-6, lambda: (t + h, x1, v1), lambda: (t, x, v))
        return t, x, v, h * xp.minimum(2.0, 0.9 * xp.sqrt(1e-6 / error))

    return xp.while_loop(lambda state: state[0] < end, step, (0 * mu, 2 + 0 * mu, 0 * mu, 1e-3 + 0 * mu))[1]


_compiled_heun_step: Any = numba.njit(_heun_step)


def plain_adaptive(mu: Any, end: Any) -> Any:
    t, x, v, h = 0.0, 2.0, 0.0, 1e-3
    while t < end:
        h = min(h, end - t)
        x1, v1, error = _compiled_heun_step(mu, x, v, h)
        if error < 1e-6:
            t, x, v = t + h, x1, v1
        h *= min(2.0, 0.9 * np.sqrt(1e-6 / error))
    return x


def newton(xp: Any, c: Any) -> Any:
    """The root of x**3 + x = c, for each c."""

    def solve(i: Any, roots: Any) -> Any:
        def step(state: Any) -> Any:
            k, x, _ = state
            change = (x * x * x + x - c[i]) / (3 * x * x + 1)
            return k + 1, x - change, abs(change) < 1e-12

        return roots.at[i].set(xp.while_loop(lambda s: (s[0] < 50) & ~s[2], step, (0, c[i], False))[1])

    return xp.fori_loop(0, len(c), solve, xp.zeros_like(c))


def plain_newton(c: Any) -> Any:
    roots = np.zeros_like(c)
    for i in range(len(c)):
        x = c[i]
        for _ in range(50):
            change = (x * x * x + x - c[i]) / (3 * x * x + 1)
            x -= change
            if abs(change) < 1e-12:
                break
        roots[i] = x
    return roots


def sparse(xp: Any, x: Any, data: Any, columns: Any, starts: Any) -> Any:
    def row(i: Any, y: Any) -> Any:
        return y.at[i].set(
            xp.fori_loop(starts[i], starts[i + 1], lambda k, s: s + data[k] * x[columns[k]], 0.0)
        )

    return xp.fori_loop(0, len(x), row, xp.zeros_like(x))


def sliced(xp: Any, x: Any, data: Any, columns: Any, starts: Any) -> Any:
    def row(i: Any, y: Any) -> Any:
        own = slice(starts[i], starts[i + 1])
        return y.at[i].set(data[own] @ x[columns[own]])

    return xp.fori_loop(0, len(x), row, xp.zeros_like(x))


def plain_sparse(x: Any, data: Any, columns: Any, starts: Any) -> Any:
    y = np.zeros_like(x)
    for i in range(len(x)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += data[k] * x[columns[k]]
        y[i] = total
    return y


def _sparse_matrix(rows: int) -> Arrays:
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.integers(0, 30, rows)])
    return _near_one(rows), _near_one(starts[-1]), rng.integers(0, rows, starts[-1]), starts


def _two_series(size: int) -> Arrays:
    return normal((size,), np.float64), normal((size + 1,), np.float64)[1:]


NESTS = [
    Program("Scalar nest: a triangular update", triangle, plain_triangle, lambda n: (_near_one(n, n),), 1000),
    Program(
        "Scalar nest: the same under a branch", guarded, plain_guarded, lambda n: (_near_one(n, n),), 1000, 48
    ),
    Program("Scalar nest: dynamic time warping", warping, plain_warping, _two_series, 500, 100),
    Program("Scalar nest: axpy", axpy, plain_axpy, _two_series, 100_000, 3000),
    Program(
        "Scalar nest: CRC-32, bit by bit", crc, plain_crc, lambda n: (np.arange(n).astype(np.uint8),), 100_000
    ),
    Program(
        "Scalar nest: ten sweeps of Gauss-Seidel",
        gauss_seidel,
        plain_gauss_seidel,
        lambda n: (_near_one(n, n),),
        200,
        40,
    ),
]
DATA_DEPENDENT = [
    Program("An adaptive ODE solver", adaptive, plain_adaptive, lambda n: (np.float64(2), np.float64(n)), 30),
    Program("Newton's method with `break`", newton, plain_newton, lambda n: (np.linspace(-9, 9, n),), 10_000),
    Program("Rows of a sparse matrix", sparse, plain_sparse, _sparse_matrix, 10_000),
    Program("The same rows, as slices", sliced, plain_sparse, _sparse_matrix, 10_000),
]
