"""A loop's index may be the size of a new array, and the loop is still compiled as one."""

import numpy as np
import pytest

import agog as ag


def ranges(a):
    total = 0
    for i in range(len(a)):
        total += a[:i] @ np.arange(i) + np.arange(i, 20, 3).sum() + np.arange(i, 7, -2, dtype=float).sum()
    return total


def work_arrays(a):
    for i in range(1, len(a)):
        w = np.zeros(i + 1)
        w[1:] = a[:i]
        w[0] = np.ones((i, 2)).sum() + np.full(i, a[i]).sum()
        a[i] = w.mean() / 4
    return a[-1]


def elements(a):
    total = 0
    for (i, j), x in np.ndenumerate(a.reshape(-1, 2)):
        total += x * (i - j)
    return total


@pytest.mark.parametrize("function", [ranges, work_arrays, elements])
def test_the_result_and_its_gradient_are_numpys(function):
    a, direction = np.random.default_rng(0).random((2, 40))
    staged = ag.function(function)
    np.testing.assert_allclose(staged(a.copy()), function(a.copy()))
    assert "ag.for" in staged.trace(a).ir("traced")
    slope = (function(a + direction) - function(a - direction)) / 2  # Each is affine.
    np.testing.assert_allclose(ag.function(ag.grad(function))(a) @ direction, slope)


def test_a_negative_size_is_numpys_error():
    def shrinking(a):
        for i in range(len(a)):
            a[i] += np.ones(35 - i).sum()

    with pytest.raises(ValueError, match="negative dimensions"):
        ag.function(shrinking)(np.zeros(40))
