"""Branches and loops, and their gradients, against the CPU. Their bodies work in place wherever they can."""

import numpy as np
import pytest
from support.gpus import assert_same_on_both

import agog as ag
from agog.passes.autodiff import log_checkpoints

pytestmark = pytest.mark.usefixtures("gpus")


def by_scan(xs, w):
    def step(h, x):
        h = ag.tanh(h @ w + x)
        return h, h.sum()

    last, sums = ag.scan(step, xs[0], xs)
    return (last * last).sum() + sums.sum()


def by_while(xs, w):
    def step(state):
        return state[0] + 1, state[1] + w[0, 0] * ag.sin(state[1])

    return ag.while_loop(lambda state: state[0] < 3, step, (0, xs))[1].sum()


def by_cond(xs, w):
    def step(h, i):
        return ag.cond(xs[i, 0] > 0, lambda: h.at[i].add(xs[i] @ w[i]), lambda: ag.nn.softmax(h)), None

    return (ag.scan(step, w[0], ag.arange(len(xs)))[0] ** 2).sum()


def in_place(xs, w):
    def row(i, xs):
        def element(j, xs):
            branches = [
                lambda: xs.at[i, j].set(xs[i, j] * xs[i - 1, j - 1]),
                lambda: xs.at[i].add(w[j] * xs[0, j]),
            ]
            return ag.switch((xs[i, j] > 0).astype(int), branches)

        return ag.fori_loop(0, i + (w[0, 0] > 0), element, xs)

    return (ag.fori_loop(1, 3, row, xs) ** 2).sum()


def test_a_log_that_outgrows_its_budget(monkeypatch, own_cache):
    monkeypatch.setattr(log_checkpoints, "LOG_BYTES", 16)
    monkeypatch.setattr(log_checkpoints, "STATES_IN_LOG", 0)
    gradient = ag.grad(lambda x, n: ag.fori_loop(0, n, lambda i, y: ag.sin(y) * x, x))
    assert_same_on_both(gradient, np.float64(1.1), np.int64(11))


def test_a_log_keeps_its_bytes_when_it_grows():
    gradient = ag.grad(lambda x: ag.fori_loop(0, 5, lambda i, y: y * y, x).sum())
    assert_same_on_both(gradient, np.linspace(0.9, 1, 3000))


@pytest.mark.parametrize("convert", [int, lambda n: ag.asarray(n, device="cuda")])
def test_an_index_error_in_a_counted_loop(convert):
    x = ag.ones(3, device="cuda")
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        ag.function(lambda n: ag.fori_loop(0, n, lambda i, s: s + x[i], 0.0))(convert(5)).item()


@pytest.mark.parametrize("loss", [by_scan, by_while, by_cond, in_place])
def test_gradients(loss):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(4, 5))
    xs[:, 0] = 1, -1, 1, -1
    assert_same_on_both(ag.value_and_grad(loss, (0, 1)), xs, rng.normal(size=(5, 5)))


@pytest.mark.parametrize(
    ("shape", "axis"), [((0,), None), ((70,), None), ((30_000,), None), ((3, 70), 1), ((70, 3), 0)], ids=str
)
def test_a_running_sum_replaces_the_total_that_other_threads_read(shape, axis):
    def f(xs, start):
        return ag.scan(lambda total, x: (total + x.sum(axis), None), start, xs)[0]

    xs = np.random.default_rng(0).integers(-9, 9, (2, *shape))
    assert_same_on_both(f, xs, xs[0].sum(axis))
