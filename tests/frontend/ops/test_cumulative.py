"""Running sums and products: layouts, long sums, and derivatives at zeros."""

import itertools
import math

import numpy as np
import pytest
from support import assert_same_bits, both_ways, counting, every_way

import agog as ag
from agog.ir.interpreter import interpret


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("shape", [(1,), (0, 5), (9, 1, 2), (3, 1100), (700, 37), (2, 3, 4, 5)])
def test_every_axis_and_layout_gives_the_same_bits(shape, dtype):
    x = np.random.default_rng(0).uniform(-9, 9, shape).astype(dtype)
    wide = "float64" if dtype == "float32" else dtype
    views = lambda x: x, lambda x: x.T, lambda x: x[..., ::-2], lambda x: x[::-1]
    for view, axis in itertools.product(views, range(len(shape))):
        expected = np.cumsum(view(x), axis, wide).astype(dtype)
        assert_same_bits(ag.cumsum(view(ag.asarray(x)), axis, dtype), expected)


def test_a_long_float32_sum_does_not_stall():
    assert ag.cumulative_sum(ag.ones(2**24 + 64))[-1].item() == 2**24 + 64
    steps = np.ones((65, 16), np.float32)
    steps[0] = 2**24
    assert ag.cumulative_sum(steps, 0)[-1].tolist() == [2**24 + 64] * 16


def test_special_values():
    x = np.array([-0.0, -0.0, np.inf, 1, -np.inf, 1], np.float32)
    with np.errstate(invalid="ignore"):
        assert_same_bits(ag.cumsum(x), np.cumsum(x))
        assert_same_bits(ag.cumprod(x), np.cumprod(x))


def test_a_new_shape_compiles_nothing():
    for axis in range(2):
        ag.cumsum(ag.asarray(np.ones((5, 6))), axis)
        with counting() as change:
            ag.cumsum(ag.asarray(np.ones((31, 17, 9))), 2 * axis)
        assert change["kernels_compiled"] == change["disk_cache_hits"] == 0


@pytest.mark.parametrize("x", [[2, 0, 3, 5], [0, 0, 3, 5], [0, 2, 0, 0], [0, 0, 0, 0]])
@pytest.mark.parametrize("along", [(), (1,), (0, 3)])
def test_derivatives_of_a_running_product_at_zeros(x, along):
    """The derivative of a product by distinct factors is the product of the others."""
    function = ag.grad(lambda x: ag.cumulative_prod(x).sum())
    for index in along:
        function = ag.grad(lambda x, function=function, index=index: function(x)[index])

    def expected(taken):
        ends = range(max(taken) + 1, 5) if len(set(taken)) == len(taken) else ()
        return sum(math.prod(x[i] for i in range(end) if i not in taken) for end in ends)

    assert function(ag.asarray(x, ag.float32)).tolist() == [expected((*along, i)) for i in range(4)]


def test_the_gradient_of_a_product_survives_huge_factors_after_zeros():
    assert ag.grad(lambda x: ag.cumprod(x)[-1])(ag.asarray([0, 0, 1e30, 1e30])).tolist() == [0] * 4


def test_the_references_agree_with_the_kernels():
    x = ag.asarray(np.random.default_rng(0).normal(size=(5, 6)))
    function = ag.function(ag.grad(lambda x: (ag.cumsum(ag.cumprod(x, 0), 1) ** 2).sum()))
    np.testing.assert_allclose(interpret(function.trace(x).graph, [x.numpy()])[0], function(x), 1e-12)


def test_a_matrix_needs_an_axis():
    with pytest.raises(ValueError, match=r"cumulative_sum: .*\(2, 3\).*axis"):
        ag.cumulative_sum(ag.ones((2, 3)))
    with pytest.raises(ValueError, match="cumprod: axis 2"):
        ag.cumprod(ag.ones((2, 3)), 2)


@both_ways
@pytest.mark.parametrize(("shape", "number"), [((2, 3, 4), 1), ((2, 3), 0), ((2, 3), 2), ((4,), 0)])
def test_diff_refuses_a_second_argument_that_could_be_n_or_the_axis(stage, shape, number):
    x = ag.ones(shape)
    for _ in range(2):  # The fast path must not take the call below for one of these.
        ag.diff(x, axis=min(number, 1)), ag.diff(x, n=number)
    with pytest.raises(TypeError, match=f"n={number}.*axis={number}.*test_cumulative.py"):
        stage(lambda x: ag.diff(x, number))(x)


def test_diff_takes_a_second_argument_that_can_mean_only_one_thing():
    x = np.arange(12).reshape(3, 4) ** 3

    def calls(x):
        return ag.diff(x[0], 1), ag.diff(x[0], 2), ag.diff(x, 2, axis=0), ag.diff(x, -2), ag.diff(x, 0, n=2)

    expected = np.diff(x[0]), np.diff(x[0], 2), np.diff(x, 2, 0), np.diff(x, 1, 0), np.diff(x, 2, 0)
    for results in every_way(calls, ag.asarray(x)):
        ag.tree.map(assert_same_bits, results, expected)
