"""logsumexp where its terms are huge, infinite or missing."""

import math

import numpy as np
from support import every_way

import agog as ag

INF, NAN = math.inf, math.nan

# The elements, the result, and the gradient
CASES = [
    ([1000, 1000, -INF], 1000 + math.log(2), [0.5, 0.5, 0]),
    ([-1000, -1000, -3e38], math.log(2) - 1000, [0.5, 0.5, 0]),
    ([-INF, -INF, -INF], -INF, [0, 0, 0]),
    ([INF, 1000, -INF], INF, [1, 0, 0]),
    ([INF, INF, 0], INF, [0.5, 0.5, 0]),
    ([INF, NAN, 0], NAN, [NAN] * 3),
]


def test_extremes():
    x, values, gradients = (np.array(column, np.float32) for column in zip(*CASES, strict=True))
    for found in every_way(lambda x: ag.logsumexp(x, 1), x):
        np.testing.assert_allclose(found, values, 1e-6)
    for found in every_way(ag.grad(lambda x: ag.logsumexp(x, 1).sum()), ag.asarray(x)):
        np.testing.assert_allclose(found, gradients, 1e-6)


def test_an_impossible_row_leaves_the_other_gradients_finite():
    first = ag.grad(lambda x: ag.logsumexp(ag.logsumexp(x, 1)))
    x = ag.asarray([[-INF, -INF], [0, 0]])
    assert first(x).tolist() == [[0, 0], [0.5, 0.5]]
    assert ag.grad(lambda x: first(x)[1, 0])(x).tolist() == [[0, 0], [0.25, -0.25]]


def test_no_elements():
    x = ag.zeros((2, 0))
    assert ag.logsumexp(x, 1).tolist() == [-INF, -INF] and ag.logsumexp(x, 0).shape == (0,)
    assert ag.grad(ag.logsumexp)(x).shape == (2, 0)
