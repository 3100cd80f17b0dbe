"""The incomplete gamma and beta functions, their logarithms and their derivatives."""

import importlib.util
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
from support.op_table import EXHAUSTIVE
from support.special_oracles import log_beta_tails, log_gamma_tails, with_slopes
from support.stablehlo_consumers import consumer

import agog as ag
from agog import special
from agog.frontend.science.special.incomplete_beta import log_betainc, log_betaincc
from agog.frontend.science.special.incomplete_gamma import log_gammainc, log_gammaincc

COUNT = 150 if EXHAUSTIVE else 4  # points in each region
EDGES = [0.0, 1.0, -1.0, 2.0, 0.5, math.inf, math.nan]


def decades(generator, low, high):
    return 10 ** generator.uniform(low, high, COUNT)


def deviations(generator):
    return generator.normal(size=COUNT) * decades(generator, -1, 1.3)


def gamma_points(generator):
    for bounds in (-15, 0), (-1, 2.5), (2, 17):
        a = decades(generator, *bounds)
        yield a, abs(a + deviations(generator) * np.sqrt(a))
        yield a, a * decades(generator, -1, 1)
        yield a, decades(generator, -3, 1.5)
    yield decades(generator, -3, 10), decades(generator, -100, 30)


def beta_points(generator):
    for bounds in [(-15, 0, -15, 1), (-1, 2.5, -1, 2.5), (-6, 2, 2, 15), (2, 15, -2, 2), (1.5, 15, 1.5, 15)]:
        a, b = decades(generator, *bounds[:2]), decades(generator, *bounds[2:])
        x = abs(a + deviations(generator) * np.sqrt(a * b / (a + b + 1))) / (a + b)
        yield a, b, np.where(x < 1, x, generator.uniform(size=COUNT))
        near_zero = decades(generator, -15, 0) ** generator.choice([0.1, 1, 6], COUNT)
        yield a, b, np.where(np.arange(COUNT) % 2, near_zero, 1 - decades(generator, -15, 0))


def with_gradient(function, point):
    gradient = ag.grad(lambda *xs: function(*xs).sum(), tuple(range(len(point))))
    return np.array([function(*point), *gradient(*map(ag.asarray, point))])


FAMILIES = {
    "gamma": (
        gamma_points,
        log_gamma_tails,
        (log_gammainc, log_gammaincc),
        (special.gammainc, special.gammaincc),
    ),
    "beta": (beta_points, log_beta_tails, (log_betainc, log_betaincc), (special.betainc, special.betaincc)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_tails_and_their_gradients_are_accurate_at_every_scale(family):
    regions, oracle, logarithms, tails = FAMILIES[family]
    points = np.concatenate(list(regions(np.random.default_rng(0))), 1)
    truths = [with_slopes(oracle, *point) for point in points.T]
    for side in 0, 1:
        logs = [[each[side] for each in truth] for truth in truths]
        with mp.workdps(40):
            plain = [[mp.exp(value) * each for each in (1, *slopes)] for value, *slopes in logs]
        for function, expected in (logarithms[side], logs), (tails[side], plain):
            np.testing.assert_allclose(
                with_gradient(function, points), np.array(expected, float).T, 1e-11, 1e-200
            )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "arity"), [("gammainc", 2), ("gammaincc", 2), ("betainc", 3), ("betaincc", 3)]
)
def test_values_are_those_of_scipy_at_the_edges_and_between(name, arity, dtype):
    generator = np.random.default_rng(0)
    shapes = 10 ** generator.uniform(-1.5, 2.5, (arity - 1, 3000))
    draws = (generator.gamma if arity == 2 else generator.beta)(*shapes)
    points = np.c_[np.array(list(itertools.product(EDGES, repeat=arity))).T, [*shapes, draws]].astype(dtype)
    expected = getattr(sp, name)(*points.astype(float)).astype(dtype)
    found = getattr(special, name)(*points)
    np.testing.assert_allclose(found, expected, 2e-7 if dtype == "float32" else 1e-11, strict=True)


def test_gradients_at_the_ends_and_outside_the_domain():
    a, zeros = np.array([0.5, 1.0, 2.0, -1.0]), np.zeros(4)
    for function, point, slopes in [
        (special.gammainc, (a, zeros), [np.inf, 1, 0]),
        (log_gammaincc, (a, zeros), [-np.inf, -1, 0]),
        (special.gammainc, (a, zeros + np.inf), [0, 0, 0]),
        (special.betainc, (a, zeros + 3, zeros), [np.inf, 3, 0]),
        (log_betainc, (zeros + 3, a, zeros + 1), [np.inf, 3, 0]),
    ]:
        found = with_gradient(function, np.array(point))
        np.testing.assert_allclose(found[-1, :3], slopes, 1e-13)
        assert not found[1:-1, :3].any() and np.isnan(found[:, 3]).all()


def test_the_beta_tails_take_the_distance_from_one_separately():
    a, b, y = np.array([[3.0] * 2, [1.0] * 2, [1e-30, 0.75]])
    np.testing.assert_allclose(log_betainc(a, b, 1 - y, y), 3 * np.log1p(-y), 1e-13)
    np.testing.assert_allclose(log_betaincc(a, b, 1 - y, y), np.log(-np.expm1(3 * np.log1p(-y))), 1e-13)


def true_derivative(oracle, point, orders):
    with mp.workdps(30):
        return float(mp.diff(lambda *xs: mp.exp(oracle(*xs)[0]), tuple(map(mp.mpf, point)), orders))


GAMMAS = [(1e-7, 0.5), (2.0, 1.0), (3.0, 7.0), (100.0, 100.0), (100.0, 30.0)]
BETAS = [(1e-5, 2.0, 0.3), (2.0, 3.0, 0.3), (4.0, 1.0, 0.9), (50.0, 150.0, 0.25), (0.5, 1e6, 1e-5)]


@pytest.mark.parametrize(
    ("family", "orders"),
    [("gamma", (3, 0)), ("gamma", (1, 2)), ("beta", (1, 1, 0)), ("beta", (0, 1, 1))]
    + [("gamma", (5, 0)), ("gamma", (0, 3)), ("beta", (2, 1, 0)), ("beta", (0, 2, 0)), ("beta", (1, 1, 2))]
    * EXHAUSTIVE,
)
def test_higher_derivatives(family, orders):
    _, oracle, _, (function, _) = FAMILIES[family]
    points = GAMMAS if family == "gamma" else BETAS
    for at in np.repeat(range(len(orders)), orders).tolist():
        function = ag.grad(lambda *xs, last=function: last(*xs).sum(), at)
    found = ag.function(function)(*map(ag.asarray, np.array(points).T.copy()))
    np.testing.assert_allclose(found, [true_derivative(oracle, each, orders) for each in points], 1e-9, 1e-15)


def value_and_slope(a, x):
    return ag.jvp(lambda a: special.gammainc(a, x), (a,), (ag.ones_like(a),))


def test_a_result_does_not_depend_on_its_neighbours():
    a, x = map(ag.asarray, np.array(GAMMAS * 4).T.copy())
    together = np.array(ag.vmap(value_and_slope)(a, x))
    for at in range(len(GAMMAS)):
        alone = np.array(ag.vmap(value_and_slope)(a * 0 + a[at], x * 0 + x[at]))
        assert (alone[:, at] == together[:, at]).all()


def test_the_gpu_agrees_with_the_cpu(gpus):
    a, x = np.array(GAMMAS).T.copy()
    expected = special.gammainc(a, x)
    found = special.gammainc(ag.asarray(a, device="cuda:0"), ag.asarray(x, device="cuda:0"))
    assert str(found.device) == "cuda:0"
    np.testing.assert_allclose(found.numpy(), expected, 1e-13)


def test_the_interpreter_agrees_with_the_kernels():
    a, x = np.array(GAMMAS).T.copy()
    graph = ag.function(value_and_slope).trace(ag.asarray(a), ag.asarray(x)).graph
    expected = value_and_slope(ag.asarray(a), ag.asarray(x))
    np.testing.assert_allclose(ag.ir.interpreter.interpret(graph, [a, x]), expected, 1e-12)


@pytest.mark.skipif(
    importlib.util.find_spec("jax") is None, reason="jax, which runs the module, is not installed"
)
def test_the_export_agrees_with_the_kernels():
    point = [ag.asarray(x) for x in np.array(GAMMAS).T.copy()]
    with consumer("xla") as run:
        (found,) = run(ag.function(special.gammainc).trace(*point).ir("stablehlo"), point)
    np.testing.assert_allclose(found, special.gammainc(*point), 1e-12)
