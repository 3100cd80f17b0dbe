"""The gradient of a scan's weight matrix is one product after the backward scan."""

import numpy as np
import pytest
from support import interpreted, optimized

import agog as ag
from agog.ir import ops

RNG = np.random.default_rng(0)
W, XS, TABLE = (ag.asarray(RNG.normal(size=shape) / 4) for shape in ((16, 16), (3, 2, 16), (64, 16)))

# Each step, and whether its backward pass may keep a sum as large as the matrix.
STEPS = {
    "right": (lambda w, h: h @ w, False),
    "transposed": (lambda w, h: h @ w.T, False),
    "left": (lambda w, h: (w @ h.T).T, False),
    "twice": (lambda w, h: ag.sin(h @ w) @ w.T, False),
    "also elementwise": (lambda w, h: h @ w + (w * w).sum(0), True),
    "large factors": (lambda w, h: h + ((TABLE * h[0]) @ w).sum(0), True),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_gradient_is_that_of_the_unrolled_loop(name):
    step, keeps_sum = STEPS[name]

    def scanned(w):
        return ag.scan(lambda h, x: (ag.tanh(step(w, h) + x), None), XS[0], XS)[0].sum() + (w * w).sum()

    def unrolled(w):
        h = XS[0]
        for x in XS:
            h = ag.tanh(step(w, h) + x)
        return h.sum() + (w * w).sum()

    np.testing.assert_allclose(*(interpreted(ag.grad(f), W) for f in (scanned, unrolled)), 1e-10, 1e-13)
    backward = [op for op in optimized(ag.grad(scanned), W)[0].ops if op.primitive is ops.scan][-1]
    assert any(x.shape == W.shape for x in backward.results) == keeps_sum
