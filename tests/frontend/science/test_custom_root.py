"""`ag.custom_root`."""

from unittest import mock

import numpy as np
import pytest
import scipy.optimize
from support import both_ways, interpreted

import agog as ag

ONE, EIGHT = np.float64(1), np.float64(8)


def newton(f, x):
    while abs(f(x)) > 1e-12:
        x = x - f(x) / ag.grad(f)(x)
    return x


def cube_root(a):
    return ag.custom_root(lambda x: x**3 - a, ag.ones_like(a), newton)


def along(f):
    return lambda x: ag.jvp(f, (x,), (ag.ones_like(x),))[1]


@both_ways
def test_the_value_and_the_gradient(stage):
    value, gradient = stage(ag.value_and_grad(cube_root))(ag.asarray(EIGHT))
    assert [value.item(), gradient.item()] == pytest.approx([2, 1 / 12])


def test_higher_orders_in_both_modes():
    def derivatives(a):
        second = ag.hessian(cube_root), along(along(cube_root))
        return [f(a) for f in (*second, ag.grad(along(ag.grad(ag.grad(cube_root)))))]

    assert interpreted(derivatives, ag.asarray(EIGHT)) == pytest.approx(
        [-1 / 144, -1 / 144, -80 / 81 / 2**11]
    )


def test_vmap_and_loops():
    def derivatives(a):
        def twice(a):
            return ag.fori_loop(0, 2, lambda _, x: cube_root(x), a)

        batched = ag.vmap(cube_root)
        return ag.vmap(ag.grad(cube_root))(a), ag.jacfwd(batched)(a), ag.vmap(ag.grad(twice))(a)

    a = np.array([8.0, 27.0])
    slopes, jacobian, nested = interpreted(derivatives, ag.asarray(a))
    np.testing.assert_allclose([slopes, nested], [a ** (-2 / 3) / 3, a ** (-8 / 9) / 9])
    np.testing.assert_allclose(jacobian, np.diag(slopes))


def test_solve_may_leave_agog_and_a_repeated_call_compiles_nothing():
    def root(a):
        return ag.custom_root(lambda x: x**3 - a, ONE, lambda f, _: scipy.optimize.brentq(f, 0, 9))

    assert ag.grad(root)(ag.asarray(EIGHT)).item() == pytest.approx(1 / 12)
    with mock.patch("agog.frontend.dispatch.program.make_plan", side_effect=AssertionError):
        assert ag.grad(root)(ag.asarray(ONE)).item() == pytest.approx(1 / 3)


def test_a_tree_of_unknowns_and_a_variable():
    matrix, b = np.array([[3, 1, 0], [0.5, 2, 1], [0, -1, 4]]), ag.Variable(np.array([1.0, 2.0, 3.0]))

    def f(x):
        return matrix @ ag.concat([x["pair"], x["last"][None]]) - b

    def solve(f, guess):
        x = ag.linalg.solve(matrix, b)
        return {"last": x[2], "pair": x[:2]}

    def jacobians(first):
        with ag.GradientTape() as tape:
            tape.watch(first)
            root = ag.custom_root(f, {"pair": np.zeros(2), "last": first}, solve)
        return tape.jacobian(root["pair"], [b, first], "zero")

    by_b, by_guess = interpreted(jacobians, ag.asarray(ONE))
    np.testing.assert_allclose(by_b, np.linalg.inv(matrix)[:2])
    assert by_guess.tolist() == [0, 0]


def test_a_complex_root():
    def root(a):
        return ag.custom_root(lambda z: z * z - a, a, lambda f, a: ag.sqrt(a))

    assert interpreted(along(root), ag.asarray(np.complex128(3 + 4j))) == [pytest.approx(0.5 / (2 + 1j))]


def test_an_elementwise_equation_needs_no_matrix():
    def total(a):
        return ag.custom_root(lambda x: x * x - a, a, lambda f, a: ag.sqrt(a)).sum()

    assert (interpreted(ag.grad(total), ag.full(10**6, 4.0))[0] == 0.25).all()


def root_of(f, solve):
    return ag.grad(lambda a: ag.custom_root(f, a, solve).sum())(ag.ones(2))


@pytest.mark.parametrize(
    ("f", "solve", "error", "words"),
    [
        (ag.sin, None, TypeError, "solve must be a function"),
        (ag.sin, lambda f, x: x[:1], TypeError, r"shape \(1,\) from solve"),
        (ag.sin, lambda f, x: (x, 3), TypeError, "tuple of length 2 from solve"),
        (ag.sin, lambda f, x: x > 0, TypeError, "must be floats"),
        (ag.sum, lambda f, x: x, ValueError, "1 real residuals for 2 real unknowns"),
    ],
)
def test_bad_input(f, solve, error, words):
    with pytest.raises(error, match=words):
        root_of(f, solve)
