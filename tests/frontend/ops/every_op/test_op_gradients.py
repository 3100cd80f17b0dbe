"""Every op's gradient against finite differences, and by hand where those cannot tell."""

import numpy as np
import pytest
from support import assert_same_bits, every_way
from support.gpus import on_every_device
from support.op_table import AGOG, EXHAUSTIVE, NUMPY, ROWS, sample

import agog as ag

pytestmark = on_every_device

STEP = 1e-6


def gradients(function, xs, weights):
    """The gradients of the sum of the results times the weights."""
    with ag.GradientTape() as tape:
        tape.watch(xs)
        results = function(*xs)
    return tape.gradient(results, xs, output_gradients=weights, unconnected_gradients="zero")


def slope(function, xs, directions, weights):
    """How fast the sum of the results times the weights grows, as `xs` move in these directions."""

    def total(step):
        results = function(*(np.asarray(x + step * d) for x, d in zip(xs, directions, strict=True)))
        return sum(np.vdot(result, weight) for result, weight in zip(results, weights, strict=True))

    return (total(STEP) - total(-STEP)) / (2 * STEP)


def check(function, oracle, xs, ways):
    rng = np.random.default_rng(1)
    weights = [rng.normal(size=np.shape(result)) for result in oracle(*xs)]
    arguments = ag.tree.map(ag.asarray, (xs, weights))
    for found in ways(lambda xs, weights: gradients(function, xs, weights), *arguments):
        for at, x in enumerate(xs):
            assert (found[at].shape, found[at].dtype) == (x.shape, ag.float64)
            directions = [rng.normal(size=x.shape) if each == at else 0 for each in range(len(xs))]
            expected = slope(oracle, xs, directions, weights)
            assert np.vdot(found[at], directions[at]) == pytest.approx(expected, rel=1e-5, abs=1e-6)


def staged(function, *args):
    return [ag.function(function)(*args)]


def point(row):
    rng = np.random.default_rng(0)
    return [sample(rng, shape, "float64", row.domain) for shape in row.shapes]


DIFFERENTIABLE = [row for row in ROWS if row.has_gradient]
COSTLY = {"softmax", "log_softmax", "softmax_cross_entropy", "sparse_softmax_cross_entropy", "var", "std"}


@pytest.mark.parametrize("row", DIFFERENTIABLE, ids=str)
def test_first_order(row):
    check(lambda *xs: row(AGOG, *xs), lambda *xs: row(NUMPY, *xs), point(row), every_way)


@pytest.mark.parametrize(
    "row", [row for row in DIFFERENTIABLE if EXHAUSTIVE or (row.ulps and row.name not in COSTLY)], ids=str
)
def test_second_order(row):
    xs = point(row)
    weights = [ag.asarray(np.cos(np.arange(y.size)).reshape(y.shape)) for y in row(NUMPY, *xs)]

    def first(*xs):
        return gradients(lambda *xs: row(AGOG, *xs), list(xs), weights)

    check(first, lambda *xs: first(*map(ag.asarray, xs)), xs, every_way if EXHAUSTIVE else staged)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (ag.max, [1, 3, 3, 2], [0, 0.5, 0.5, 0]),
        (ag.min, [1, 1, 1, 1], [0.25] * 4),
        (lambda x: ag.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: ag.minimum(1, x), [0, 1, 2], [1, 0.5, 0]),
        (lambda x: ag.logaddexp(x, 1), [1, -np.inf], [0.5, 0]),
        (ag.nn.relu, [-1, 0, -0.0, 1], [0, 0, 0, 1]),
        (ag.abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: ag.hypot(x, x), [0], [0]),
        (ag.std, [2, 2], [0, 0]),
        (lambda x: x[[0, 2, 0, 0]], [1, 2, 3], [3, 0, 1]),
        (lambda x: ag.zeros(2).at[[0, 0, 1]].set(x), [1, 2, 3], [0, 1, 1]),
        (lambda x: x**0, [0, 1e-45, 2], [0, 0, 0]),
        (lambda x: x**1, [0, 2], [1, 1]),
        (lambda x: x**2 + x**3 + x**4, [0, -1], [0, -3]),
        (lambda x: x**2.5, [0], [0]),
        (lambda x: ag.where(x > 0, ag.sqrt(ag.where(x > 0, x, 1.0)), 0.0), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: 0**x, [1, 2.5], [0, 0]),
        (ag.prod, [2, 0, 3], [0, 6, 0]),
        (ag.prod, [0, 0, 3], [0, 0, 0]),
        (lambda x: ag.stop_gradient(x) * x, [2, 3], [2, 3]),
        (lambda x: x.astype(ag.int32) * x, [2.5], [2]),
        (lambda x: x.astype(ag.float64) * 2, [1], [2]),
        (ag.nn.sigmoid, [-1e30, 0, 1e30], [0, 0.25, 0]),
        (ag.nn.softplus, [-1e30, 0, 1e30], [0, 0.5, 1]),
        (lambda x: ag.nn.gelu(x, approximate=True), [-1e30, 0, 1e30], [0, 0.5, 1]),
    ],
)
def test_at_ties_zeros_and_extremes(function, x, expected):
    for found in every_way(ag.grad(lambda x: function(x).sum()), ag.asarray(x, ag.float32)):
        assert_same_bits(found + 0.0, np.array(expected, np.float32))


NORMS = {
    "abs": ag.abs,
    "hypot": lambda x: ag.hypot(x[0], x[1]),
    "hypot with a number": lambda x: ag.hypot(x, 0),
    "std": ag.std,
    "std along an axis": lambda x: ag.std(x, 1, correction=1),
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_a_norm_has_the_gradient_zero_at_zero(norm):
    for found in every_way(ag.grad(lambda x: norm(x).sum()), ag.asarray([[0.0, -0.0], [0.0, 0.0]])):
        assert found.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (ag.prod, [2, 0, 3], [3, 5, 2]),
        (ag.prod, [0, 0, 3], [3, 3, 0]),
        (lambda x: x ** ag.asarray([0.0, 1.0, 2.0]), [0, 0, 0], [0, 0, 2]),
    ],
)
def test_second_order_at_zero(function, x, expected):
    first = ag.grad(lambda x: function(x).sum())
    found = ag.function(ag.grad(lambda x: first(x).sum()))(ag.asarray(x, ag.float32))
    assert found.tolist() == expected


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_product_that_leaves_the_range_keeps_the_gradients_that_do_not(scale):
    gradient = ag.grad(ag.prod)(np.array([scale, scale, 5.0]))
    np.testing.assert_allclose(gradient[:2], 5 * scale)
