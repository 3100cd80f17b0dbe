"""Attention over so many queries that it takes them a block at a time."""

import numpy as np
import pytest
from support import DEFINE_PEAK_BYTES, run_python

import agog as ag


def normal(*shape):
    return ag.asarray(np.random.default_rng(shape).standard_normal(shape))


def plain(q, k, v, mask, causal, scale):
    visible = np.tri(q.shape[-2], k.shape[-2], dtype=bool) if causal else True
    visible = visible if mask is None else mask & visible
    return ag.nn.softmax(ag.where(visible, q @ k.mT * scale, -1e300)) @ v


@pytest.mark.parametrize("shape, causal", [(None, False), ((1100, 600), True), ((2, 1, 600), False)])
def test_blocks_give_the_result_and_the_gradients_of_the_whole(shape, causal):
    mask = shape and (normal(*shape) > -0.5).at[..., 0].set(True)

    def results(attend):
        def loss(q, k, v, scale):
            return ag.sin(y := attend(q, k, v, mask, causal, scale=scale)).sum(), y

        operands = normal(2, 1100, 4), normal(1, 600, 4), normal(600, 3), normal()
        return ag.tree.leaves(ag.value_and_grad(loss, (0, 1, 2, 3), has_aux=True)(*operands))

    for found, expected in zip(results(ag.nn.attention), results(plain), strict=True):
        np.testing.assert_allclose(found, expected, 1e-10, 1e-10, equal_nan=False)


def test_each_block_drops_other_weights_and_its_gradient_drops_the_same():
    q, k = ag.zeros((1280, 2)), ag.zeros((200, 2))
    weights, pullback = ag.vjp(lambda v: ag.nn.attention(q, k, v, dropout=0.25), ag.eye(200))
    is_kept = weights.numpy() > 0
    assert abs(is_kept.mean() - 0.75) < 0.01 and len(np.unique(is_kept, axis=0)) == 1280
    np.testing.assert_allclose(pullback(ag.ones((1280, 200)))[0][:, 0], weights.sum(0), rtol=1e-5)


def test_new_lengths_share_a_trace():
    f = ag.function(lambda x: ag.nn.attention(x, x, x, causal=True))
    for n in 1030, 1100, 1152, 1300:
        x = normal(n, 2)
        np.testing.assert_allclose(f(x), plain(x, x, x, None, True, 0.5**0.5), atol=1e-12)
    assert f.trace_count == 2


def test_memory_is_in_proportion_to_the_length():
    """The scores of 8,192 positions would take 268 MB."""
    program = f"""
        {DEFINE_PEAK_BYTES}
        import agog as ag
        gradient = ag.grad(lambda x: ag.nn.attention(x, x, x, causal=True).sum())
        def peak(n):
            for f in gradient, ag.function(gradient):
                assert ag.allclose(f(ag.ones((n, 4))).sum(), 4 * n, 1e-3)
            return peak_bytes() / 1e6
        print(-peak(2048) + peak(8192))
    """
    assert float(run_python(program)) < 80
