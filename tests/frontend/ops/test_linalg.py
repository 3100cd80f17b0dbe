"""Cholesky and the solves: every size of tile and panel, layouts, failures, and bad input."""

import itertools

import numpy as np
import pytest
from support import assert_same_bits, counting, every_way

import agog as ag
from agog.ir.interpreter import interpret
from agog.linalg import cholesky, diagonal, outer, solve, solve_triangular

SIZES = [*range(1, 11), 15, 16, 17, 35, 67, 131]

every_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def definite(*shape, dtype=np.float64):
    x = normal(*shape, shape[-1])
    return (x @ x.mT / max(1, shape[-1]) + np.eye(shape[-1])).astype(dtype)


def assert_product(a, x, b):
    """`a @ x` is `b`, to within what a backward stable method allows."""
    eps, a, x = np.finfo(b.dtype).eps, np.asarray(a, np.float64), np.asarray(x, np.float64)
    assert abs(a @ x - b).max() <= 16 * eps * (abs(a) @ abs(x)).max()


@every_float
def test_cholesky_of_every_size(dtype):
    for size in SIZES:
        a = definite(2, size, dtype=dtype)
        factor = cholesky(a).numpy()
        assert_product(factor, factor.mT, a)
        assert_same_bits(factor, np.tril(factor))
        assert_same_bits(cholesky(a, upper=True), factor.mT)


@every_float
def test_solves_of_every_size(dtype):
    for size, columns in itertools.product(SIZES, [1, 2, 3, 8, 17, 37, 150]):
        a, b = normal(2, size, size, dtype=dtype), normal(2, size, columns, dtype=dtype)
        assert_product(a, solve(a, b), b)
        for upper, triangle in (False, np.tril), (True, np.triu):
            a = definite(2, size, dtype=dtype)
            unread = np.where(triangle(np.ones_like(a)), a, np.nan)
            assert_product(triangle(a), solve_triangular(unread, b, upper=upper), b)


def test_a_unit_diagonal_is_not_read():
    a = np.array([[np.nan, np.nan], [2, 0]])
    assert solve_triangular(a, [1.0, 5.0], lower=True, unitriangular=True).tolist() == [1, 3]
    assert solve_triangular(a, [5.0, 1.0], lower=True, unitriangular=True, left=False).tolist() == [3, 1]


@pytest.mark.parametrize(
    "function", [lambda a, b: cholesky(a), solve, lambda a, b: solve_triangular(a, b, upper=True)]
)
def test_strides_do_not_change_a_bit(function):
    a, b = definite(3, 21), normal(3, 21, 19)
    layouts = [
        lambda x: ag.asarray(x.T.copy()).T,
        lambda x: ag.flip(ag.asarray(np.flip(x))),
        lambda x: ag.asarray(np.stack([x, x], -1))[..., 1],
    ]
    for layout in layouts:
        assert_same_bits(function(layout(a), layout(b)), function(a, b))
    assert_same_bits(function(a, b[..., :1])[..., 0], function(a, b)[..., 0])


def test_solve_pivots():
    assert solve([[0.0, 1.0], [2.0, 0.0]], [3.0, 4.0]).tolist() == [2, 3]
    assert solve([[1e-20, 1.0], [1.0, 1.0]], [1.0, 2.0]).tolist() == [1, 1]


@pytest.mark.parametrize("size", [2, 20])
@pytest.mark.parametrize("flaw", [-1, 0, np.nan])
@pytest.mark.parametrize("place", [0, -1])
def test_only_the_matrix_that_fails_is_nan(size, flaw, place):
    a = np.stack([np.eye(size)] * 3)
    a[1, place, place] = flaw
    for factor in every_way(cholesky, a):
        assert np.isnan(factor[1]).all() and (factor[::2].numpy() == np.eye(size)).all()
    for x in solve(a, np.ones(size)), solve_triangular(a, np.ones(size), lower=True):
        assert np.isfinite(x).all(1).tolist() == [True, flaw == -1, True]


def test_empty_tensors():
    assert cholesky(ag.zeros((2, 0, 0))).shape == (2, 0, 0) and cholesky(ag.zeros((0, 3, 3))).shape == (
        0,
        3,
        3,
    )
    assert ag.grad(lambda a: cholesky(a).sum())(ag.zeros((0, 0))).shape == (0, 0)
    assert diagonal(ag.zeros((2, 0, 3))).shape == (2, 0)
    for function in solve, lambda a, b: solve_triangular(a, b, upper=True):
        assert function(ag.zeros((0, 0)), ag.zeros(0)).shape == (0,)
        assert function(ag.zeros((0, 2, 2)), ag.zeros(2)).shape == (0, 2)
        assert function(ag.eye(2), ag.zeros((0, 2, 3))).shape == (0, 2, 3)
        gradient = ag.grad(lambda a, function=function: function(a, ag.zeros((2, 0))).sum())
        assert gradient(ag.eye(2)).tolist() == [[0, 0], [0, 0]]


def log_density(a, b):
    factor = cholesky(a)
    return -0.5 * ag.sum(solve_triangular(factor, b, lower=True) ** 2) - ag.sum(ag.log(diagonal(factor)))


def test_the_gradient_of_a_normal_density():
    a, b = definite(11), normal(11)
    weights = np.linalg.solve(a, b)
    for found in every_way(ag.grad(log_density), ag.asarray(a), ag.asarray(b)):
        np.testing.assert_allclose(found, (np.outer(weights, weights) - np.linalg.inv(a)) / 2, atol=1e-13)
        assert_same_bits(found, found.mT)


def test_the_references_agree_with_the_kernels():
    a, b = ag.asarray(definite(2, 5)), ag.asarray(normal(2, 5, 3))
    function = ag.function(ag.grad(lambda a, b: log_density(a, solve(a, b))))
    (expected,) = interpret(function.trace(a, b).graph, [a.numpy(), b.numpy()])
    np.testing.assert_allclose(function(a, b), expected, atol=1e-13)


def test_a_new_shape_compiles_nothing():
    def run(a, b):
        return cholesky(a), solve(a, b), solve_triangular(a, b, upper=a.ndim > 2, unitriangular=a.ndim > 2)

    run(definite(3), normal(3))
    with counting() as change:
        run(definite(4, 41), normal(4, 41, 23))
    assert change["kernels_compiled"] == change["disk_cache_hits"] == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda z: cholesky(z((2, 3))), ValueError, r"cholesky: .*square.*\(2, 3\)"),
        (lambda z: cholesky(z(2)), ValueError, r"cholesky: .*square.*\(2,\)"),
        (lambda z: cholesky(z((2, 2)), upper="L"), TypeError, "cholesky: `upper`"),
        (lambda z: solve(z((2, 2)), 1.0), ValueError, r"solve: .*\(2, 2\).*not \(\)"),
        (lambda z: solve(z((5, 2, 2)), z((5, 2))), ValueError, r"solve: .*\(5, 2, 2\).*not \(5, 2\)"),
        (lambda z: solve(z((5, 2, 2)), z((4, 2, 1))), ValueError, r"solve: .*\(5, 2, 2\) and \(4, 2, 1\)"),
        (lambda z: solve_triangular(z((2, 2)), z(2), upper=True, lower=False), TypeError, "exactly one"),
        (lambda z: solve_triangular(z((2, 2)), z(2), lower="U"), TypeError, "`lower`"),
        (lambda z: solve_triangular(z((2, 2)), z((2, 3)), upper=True, left=False), ValueError, r"k, 2\)"),
        (lambda z: diagonal(z(3)), ValueError, r"diagonal: .*\(3,\)"),
        (lambda z: outer(z(3), z((1, 3))), ValueError, r"outer: .*\(3,\) and \(1, 3\)"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(ag.zeros)
