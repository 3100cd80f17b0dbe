"""One trace and one plan for many sizes: the results are those of a trace for each."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest
from support import assert_same_bits, needs_fast_path
from support.sized_programs import PROGRAMS

import agog as ag
from agog import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*has been retraced")

SHAPES = [(40, 33), (41, 35), (9, 70), (70, 70), (2, 2), (7, 3), (1, 66), (5, 1), (0, 4), (130, 90)]
# These need the number itself, or take another path for some of the sizes in the test of counts.
PINNING = {"attention", "sizes as keys", "branches on sizes"}


def matrix(*shape):
    return ag.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32))


def slow_calls():
    return ag.debug.stats()["slow_path_calls"]


def outcome(function, *args):
    try:
        return [np.asarray(x) for x in ag.tree.leaves(function(*args))]
    except (ValueError, IndexError, ArithmeticError) as error:
        return type(error), str(error)


def assert_same(found, expected):
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, tuple):
        assert found == expected
    else:
        for pair in zip(found, expected, strict=True):
            assert_same_bits(*pair)


def weighted(program):
    def loss(x):
        results = [
            y for y in ag.tree.leaves(program(x)) if isinstance(y, ag.Tensor) and y.dtype is ag.float32
        ]
        return sum((ag.sin(y).sum() for y in results), x.sum())

    return loss


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_symbolic_trace_gives_the_bits_of_a_trace_for_that_size(name):
    staged = ag.function(PROGRAMS[name])
    for shape in SHAPES[:2]:
        staged(matrix(*shape))
    for shape in SHAPES[1:]:
        x = matrix(*shape)
        assert_same(*(outcome(f, x) for f in (staged, ag.function(PROGRAMS[name]))))


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - PINNING))
def test_new_lengths_are_not_traced(name):
    staged = ag.function(PROGRAMS[name])
    for rows in range(80, 120, 4):
        staged(matrix(rows, 70))
    assert staged.trace_count == 2


@pytest.mark.parametrize(
    "name", ["sum", "variance", "matmul", "concat", "last", "gather", "tile", "scan", "loop nest", "solve"]
)
@pytest.mark.parametrize("how", ["eager", "inside", "outside"])
def test_gradients_for_new_sizes(name, how):
    loss = weighted(PROGRAMS[name])
    gradient = {
        "eager": ag.grad(loss if name != "loop nest" else ag.function(loss)),
        "inside": ag.function(ag.grad(loss)),
        "outside": ag.grad(ag.function(loss)),
    }[how]
    for rows in range(20, 28):
        found = gradient(x := matrix(rows, 5))
    np.testing.assert_allclose(found, ag.function(ag.grad(loss))(x), rtol=1e-4, atol=1e-4)


@needs_fast_path
@pytest.mark.parametrize("offset", [0, -1])
def test_the_gradient_of_a_diagonal_serves_every_size(offset):
    gradient = ag.function(ag.grad(lambda x: (ag.linalg.diagonal(x, offset=offset) ** 2).sum()))
    for n in range(5, 10):
        x, before = matrix(2, n, n), slow_calls()
        found = gradient(x)
        assert n < 8 or slow_calls() == before
        np.testing.assert_array_equal(found, 2 * x.numpy() * np.eye(n, k=offset))
    assert gradient.trace_count == 2


def test_the_gradient_of_many_rows_keeps_the_one_at_a_symbolic_position():
    first = tuple(range(36))
    gradient = ag.grad(ag.function(lambda x: 2 * x[len(x) - 1] + sum(x[i] for i in first)))
    for n in 45, 43, 38, 36:
        assert gradient(ag.ones(n)).tolist() == [(i < 36) + 2 * (i == n - 1) for i in range(n)]


EAGER = {
    "arithmetic": lambda xp, x: x * 2.0 + x[0],
    "strided": lambda xp, x: x[::2, ::-1] - x.T.T[::2],
    "mask": lambda xp, x: x[x > 0],
    "masked rows": lambda xp, x: x[x[:, 0] > -9],
    "concat": lambda xp, x: xp.concat([x, x[2:]]),
    "matmul": lambda xp, x: x @ x.T,
    "slices": lambda xp, x: x[: len(x) - 2][3 : len(x) - 3][-1],
    "creation": lambda xp, x: xp.zeros((len(x), 2), dtype=x.dtype) + xp.arange(len(x))[:, None],
    "reshape": lambda xp, x: x.reshape(len(x), -1, 2).mean(0),
}


@needs_fast_path
@pytest.mark.parametrize("name", EAGER)
def test_eager_ops_on_new_sizes_stay_native(name):
    for rows in range(20, 200):
        x, before = matrix(rows, 6), slow_calls()
        found = EAGER[name](ag, x)
        calls = slow_calls() - before
        np.testing.assert_allclose(found, EAGER[name](np, np.asarray(x)), rtol=1e-5, atol=1e-5)
    assert calls == 0


def test_errors_on_new_sizes_show_the_real_ones():
    take = ag.function(lambda x, i: x[i])
    for n in range(3, 20):
        x = ag.ones(n)
        assert take(x, ag.asarray(n - 1)) == x[ag.asarray(n - 1)] == x[n - 1] == (x + ag.ones(n))[-n] - 1
        for failing in lambda: take(x, ag.asarray(n)), lambda: x[ag.asarray(n)], lambda: x[n]:  # noqa: B023
            with pytest.raises(IndexError, match=f"index {n} is out of bounds for axis 0 with size {n} "):
                failing()
        with pytest.raises(ValueError, match=rf"\({n},\) and \({n + 1},\) do not broadcast"):
            x + ag.ones(n + 1)
    assert take.trace_count == 2


def test_sizes_that_were_equal_may_part_and_others_may_be_tied():
    outer = ag.function(lambda a, b: a[:, None] * b)
    shifted = ag.function(lambda a, b: a[1:] + b)
    for n, m in (3, 3), (4, 4), (5, 5), (5, 8), (9, 6), (7, 7):
        assert outer(ag.ones(n), ag.ones(m)).shape == (n, m)
        assert shifted(ag.arange(n + 1), ag.arange(n)).tolist() == list(range(1, 2 * n, 2))
    assert (outer.trace_count, shifted.trace_count) == (3, 2)
    with pytest.raises(ValueError, match="do not broadcast"):
        shifted(ag.arange(9), ag.arange(9))


def test_python_keeps_real_ints():
    log = []

    @ag.function
    def f(x):
        n = x.shape[0]
        log.append((n, x.shape, n / 2))
        try:
            y = x.reshape(2, -1)
        except ValueError:
            y = x
        return y, isinstance(n, int), type(n), np.zeros(n).shape, list(range(n))[-1]

    for n in range(2, 9):
        y, *rest = f(ag.ones(n))
        assert y.shape == ((n,) if n % 2 else (2, n // 2)) and rest == [True, int, (n,), n - 1]
    assert log == [(n, (n,), n / 2) for n in range(2, 9)] and {type(n) for n, _, _ in log} == {int}


def test_callbacks_and_custom_rules_see_each_calls_size():
    seen = []

    @ag.custom_gradient
    def scaled(x):
        n = x.shape[0]
        return x, lambda g: g * n

    @ag.function
    def f(x):
        n = len(x)
        ag.debug.callback(lambda y: seen.append((n, len(y))), x)
        return scaled(x).sum()

    for n in range(2, 7):
        assert ag.grad(f)(ag.ones(n)).tolist() == [n] * n
    assert seen == [(n, n) for n in range(2, 7)]


def test_numpy_arguments_keep_their_views():
    @ag.function
    def f(a):
        flat = a.reshape(-1)
        flat[0] = len(a)  # It reaches `a` only if that is contiguous.
        return a.sum(0)

    for n in range(2, 9):
        for make in np.zeros, lambda shape: np.zeros(shape, order="F"):
            ours, theirs = make((3, n)), make((3, n))
            np.testing.assert_array_equal(f(ours), f.python_function(theirs))
            np.testing.assert_array_equal(ours, theirs)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(50, 16), nn.Embedding(256, 16), nn.LayerNorm(16)
        self.attention, self.head = nn.MultiHeadAttention(16, 2, batch_first=True), nn.Linear(16, 50)

    def forward(self, tokens):
        x = self.norm(self.words(tokens) + self.places(ag.arange(tokens.shape[1])))
        return self.head(x + self.attention(x, x, x, is_causal=True, need_weights=False)[0])


def gpt_step():
    model = GPT()
    optimizer = ag.optim.Adam(model.parameters())

    def step(tokens):
        with ag.GradientTape() as tape:
            loss = nn.sparse_softmax_cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).mean()
        optimizer.step(tape.gradient(loss, model.parameters()))
        return loss

    step(ag.zeros((2, 3), dtype=ag.int64))
    return step, lambda n: ag.arange(2 * n).reshape(2, n) % 50


def lstm_gradient():
    def loss(weights, xs):
        h = c = ag.zeros((2, 8))
        for x in xs:
            i, f, g, o = ag.split(ag.concat([h, x], axis=1) @ weights, 4, axis=1)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * ag.tanh(g)
            h = nn.sigmoid(o) * ag.tanh(c)
        return h.sum() / len(xs)

    return lambda xs: ag.grad(loss)(LSTM_WEIGHTS, xs), lambda n: ag.ones((n, 2, 3))


LSTM_WEIGHTS = matrix(11, 32)


@needs_fast_path
@pytest.mark.parametrize("make", [gpt_step, lstm_gradient])
def test_200_lengths_take_three_traces_and_no_more_memory(make):
    function, batch = make()
    staged, lengths = ag.function(function), np.random.default_rng(0).permutation(np.arange(3, 203)).tolist()
    for n in lengths[:50]:
        staged(batch(n))
    gc.collect()
    tracemalloc.start()
    live = ag.debug.stats()["live_bytes"]
    for n in lengths[50:]:
        assert ag.isfinite(staged(batch(n))).all()
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert staged.trace_count <= 3 and ag.debug.stats()["live_bytes"] == live
    assert grown < 300_000


@needs_fast_path
def test_sizes_that_repeat_get_an_entry_of_their_own():
    f = ag.function(lambda x: x * len(x))
    for n in 2, 3, 4:
        f(ag.ones(n))
    x, before = ag.ones(9), slow_calls()
    assert all(f(x)[0] == 9 for _ in range(1000))
    assert 1 <= slow_calls() - before <= 8


def test_threads_and_async_mode_share_a_template():
    f, wrong = ag.function(lambda x: (x @ x.T).sum()), []

    def work(first):
        wrong.extend(n for n in range(first, 400, 3) if f(ag.ones((n, 16))).item() != 16 * n * n)

    threads = [threading.Thread(target=work, args=(first,)) for first in (2, 3, 4)]
    for thread in threads:
        thread.start()
    with ag.async_scope():
        work(300)
    for thread in threads:
        thread.join()
    assert not wrong and f.trace_count <= 3


def test_a_pullback_is_derived_again_for_sizes_that_fail_its_own_guards(monkeypatch):
    from agog.frontend.sizes.gradients import SizedGradients

    def with_a_guard(self, *args, **options):
        program = plain(self, *args, **options)
        int(program.symbols.inputs[0])
        return program

    plain = SizedGradients.program
    monkeypatch.setattr(SizedGradients, "program", with_a_guard)
    f = ag.function(lambda x: (x[1:] ** 2).mean())
    for n in range(3, 9):
        np.testing.assert_allclose(ag.grad(f)(ag.ones(n)), [0] + [2 / (n - 1)] * (n - 1), rtol=1e-6)


def test_a_template_tells_static_ints_apart():
    for n in 0, *range(2, 12), 1, 0, 50:
        x = ag.arange(n)
        assert ag.zeros(n).shape == (n,) and ag.zeros((0, n)).shape == (0, n)
        for index in slice(2, None), slice(None, 2), slice(None, None, 2), slice(1, n):
            assert x[index].tolist() == list(range(n))[index]
