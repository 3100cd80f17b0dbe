"""Scalar loop nests in plain Python. agog and Numba are given the same source, and JAX a functional form.

`xp` is agog here, and NumPy in the copy of this module that Numba compiles. No program changes its arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

import agog
from benchmarks.harness import normal

Arrays = tuple[Any, ...]
xp: Any = agog


class Program(NamedTuple):
    """`arguments` makes them for a size, and a gradient is taken of the first. `size` is the one to time.

    `jax_size` is one at which the gradient of `in_jax` fits in memory. JAX has no gradient of the others.
    """

    name: str
    plain: Callable[..., Any]
    arguments: Callable[[int], Arrays]
    size: int
    in_jax: Callable[..., Any] | None = None
    jax_size: int = 0


def _near_one(*shape: int) -> Any:
    return 1 + 0.01 * normal(shape, np.float64)


def triangle(a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a)):
        for j in range(1, i):
            a[i, j] *= a[i - 1, j - 1]
    return a


def guarded_in_jax(a: Any) -> Any:
    def row(i: Any, a: Any) -> Any:
        def element(j: Any, a: Any) -> Any:
            return lax.cond(j < i, lambda: a.at[i, j].set(a[i, j] * a[i - 1, j - 1]), lambda: a)

        return lax.fori_loop(1, len(a), element, a)

    return lax.fori_loop(1, len(a), row, a)


def guarded(a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a)):
        for j in range(1, len(a)):
            if j < i:
                a[i, j] *= a[i - 1, j - 1]
    return a


def warping_in_jax(x: Any, y: Any) -> Any:
    """The cost of the best alignment of two series, by dynamic time warping."""

    def row(i: Any, cost: Any) -> Any:
        def element(j: Any, cost: Any) -> Any:
            best = jnp.minimum(jnp.minimum(cost[i, j + 1], cost[i, j]), cost[i + 1, j])
            return cost.at[i + 1, j + 1].set((x[i] - y[j]) ** 2 + best)

        return lax.fori_loop(0, len(y), element, cost)

    start = jnp.full((len(x) + 1, len(y) + 1), 1e30, dtype=x.dtype).at[0, 0].set(0.0)
    return lax.fori_loop(0, len(x), row, start)[-1, -1]


def warping(x: Any, y: Any) -> Any:
    cost = xp.full((len(x) + 1, len(y) + 1), 1e30, dtype=x.dtype)
    cost[0, 0] = 0.0
    for i in range(len(x)):
        for j in range(len(y)):
            cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + min(min(cost[i, j + 1], cost[i, j]), cost[i + 1, j])
    return cost[-1, -1]


def axpy_in_jax(x: Any, y: Any) -> Any:
    return lax.fori_loop(0, len(x), lambda i, y: y.at[i].set(2.5 * x[i] + y[i]), y)


def axpy(x: Any, y: Any) -> Any:
    y = y.copy()
    for i in range(len(x)):
        y[i] = 2.5 * x[i] + y[i]
    return y


def crc(data: Any) -> Any:
    crc = 0xFFFFFFFF
    for i in range(len(data)):
        crc ^= int(data[i])
        for _ in range(8):
            crc = crc >> 1 ^ 0xEDB88320 if crc & 1 != 0 else crc >> 1
    return crc


def gauss_seidel_in_jax(u: Any) -> Any:
    def row(i: Any, u: Any) -> Any:
        def element(j: Any, u: Any) -> Any:
            return u.at[i, j].set(0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1]))

        return lax.fori_loop(1, len(u) - 1, element, u)

    return lax.fori_loop(0, 10, lambda _, u: lax.fori_loop(1, len(u) - 1, row, u), u)


def gauss_seidel(u: Any) -> Any:
    u = u.copy()
    for _ in range(10):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1])
    return u


def heun_step(mu: Any, x: Any, v: Any, h: Any) -> Any:
    """One step of Van der Pol's oscillator, and an estimate of its error."""
    a = mu * (1 - x * x) * v - x
    x1, v1 = x + h * v, v + h * a
    a1 = mu * (1 - x1 * x1) * v1 - x1
    return x + h / 2 * (v + v1), v + h / 2 * (a + a1), h / 2 * (abs(v1 - v) + abs(a1 - a))


def adaptive(mu: Any, end: Any) -> Any:
    t, x, v, h = 0.0, 2.0, 0.0, 1e-3
    while t < end:
        h = min(h, end - t)
        x1, v1, error = heun_step(mu, x, v, h)
        if error < 1e-6:
            t, x, v = t + h, x1, v1
        h *= min(2.0, 0.9 * xp.sqrt(1e-6 / error))
    return x


def newton(c: Any) -> Any:
    roots = xp.zeros_like(c)
    for i in range(len(c)):
        x = c[i]
        for _ in range(50):
            change = (x * x * x + x - c[i]) / (3 * x * x + 1)
            x -= change
            if abs(change) < 1e-12:
                break
        roots[i] = x
    return roots


def sparse(x: Any, data: Any, columns: Any, starts: Any) -> Any:
    y = xp.zeros_like(x)
    for i in range(len(x)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += data[k] * x[columns[k]]
        y[i] = total
    return y


def sliced(x: Any, data: Any, columns: Any, starts: Any) -> Any:
    y = xp.zeros_like(x)
    for i in range(len(x)):
        y[i] = (data[starts[i] : starts[i + 1]] * x[columns[starts[i] : starts[i + 1]]]).sum()
    return y


def _sparse_matrix(rows: int) -> Arrays:
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.integers(0, 30, rows)])
    return _near_one(rows), _near_one(starts[-1]), rng.integers(0, rows, starts[-1]), starts


def _two_series(size: int) -> Arrays:
    return normal((size,), np.float64), normal((size + 1,), np.float64)[1:]


def _matrix(size: int) -> Arrays:
    return (_near_one(size, size),)


NESTS = [
    Program("Scalar nest: a triangular update", triangle, _matrix, 1000),
    Program("Scalar nest: the same under a branch", guarded, _matrix, 1000, guarded_in_jax, 48),
    Program("Scalar nest: dynamic time warping", warping, _two_series, 500, warping_in_jax, 100),
    Program("Scalar nest: axpy", axpy, _two_series, 100_000, axpy_in_jax, 3000),
    Program("Scalar nest: CRC-32, bit by bit", crc, lambda n: (np.arange(n).astype(np.uint8),), 100_000),
    Program("Scalar nest: ten sweeps of Gauss-Seidel", gauss_seidel, _matrix, 200, gauss_seidel_in_jax, 40),
]
DATA_DEPENDENT = [
    Program("An adaptive ODE solver", adaptive, lambda n: (np.float64(2), np.float64(n)), 30),
    Program("Newton's method with `break`", newton, lambda n: (np.linspace(-9, 9, n),), 10_000),
    Program("Rows of a sparse matrix", sparse, _sparse_matrix, 10_000),
    Program("The same rows, as slices", sliced, _sparse_matrix, 10_000),
]
