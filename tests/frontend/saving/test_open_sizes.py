"""Saved functions whose specs have None: the sizes that they serve, and what is refused."""

import itertools
import math

import numpy as np
import pytest
from support import counting, needs_fast_path
from support.gpus import on_every_device

import agog as ag
from agog import TensorSpec
from agog.errors import TraceError
from agog.frontend.saving import coverage

pytest.importorskip("safetensors", reason="a saved function is a safetensors file")

VECTOR, MATRIX = TensorSpec([None]), TensorSpec([None, None])
TABLE = np.linspace(-1, 1, 40, dtype=np.float32)


def data(*shape):
    return ag.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def assert_close(actual, expected):
    for a, b in zip(ag.tree.leaves(actual), ag.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-5, strict=True)


def takes(f, *shapes):
    """Whether a function takes these shapes. Nothing is compiled."""
    try:
        ag.function(f).trace(*map(TensorSpec, shapes))
    except (ValueError, IndexError, ZeroDivisionError):
        return False
    return True


def branches(x):
    if len(x) > 30:
        raise ValueError(f"{len(x)} is too long")
    return x * 2 if len(x) == 7 else x[1:] - x[:-1]


def floats(x):
    n = len(x)
    return x / n**0.5 + math.log(n) + 1 / (n - 3) + n**2 * np.sqrt(n) + x ** ag.asarray(2 * n / n)


@pytest.mark.parametrize(
    ("f", "sizes"),
    [
        (branches, [0, 1, 2, 7, 8, 30]),
        (floats, [1, 2, 4, 37]),
        (lambda x: (x + ag.asarray(TABLE)[: len(x)], ag.asarray(len(x))), [1, 9, 40]),
        (lambda x: x.reshape(-1, 8).sum(1), [8, 40]),
    ],
    ids=["branches", "floats", "table", "multiples"],
)
def test_it_serves_the_sizes_that_the_original_does(reloaded, f, sizes):
    loaded = reloaded(f, VECTOR)
    assert loaded.input_signature == (VECTOR,)
    assert [n for n in range(50) if takes(loaded, [n])] == [n for n in range(50) if takes(f, [n])]
    for n in sizes:
        assert_close(loaded(data(n)), ag.function(f)(data(n)))


def test_the_size_of_an_image_may_be_open(reloaded):
    up = ag.nn.ConvTranspose1d(1, 1, 3, stride=2, padding=1)

    def f(x):
        return up(ag.nn.interpolate(x, scale_factor=0.5), output_size=[x.shape[2] - 1])

    loaded = reloaded(f, TensorSpec([1, 1, None]))
    assert_close(loaded(data(1, 1, 9)), ag.function(f)(data(1, 1, 9)))


def test_sizes_are_independent_or_equal_as_the_function_needs(reloaded):
    loaded = reloaded(lambda a, b, mask: (a * mask) @ b, MATRIX, MATRIX, MATRIX)
    for n, m, k in itertools.product([0, 1, 2, 5], repeat=3):
        assert takes(loaded, [n, m], [m, k], [n, m])
    assert_close(loaded(data(2, 3), data(3, 4), data(2, 3)), data(2, 3) ** 2 @ data(3, 4))
    with pytest.raises(
        ValueError, match=r"b.shape\[0\] equal to a.shape\[1\].*got a of shape \[2, 3\], b of"
    ):
        loaded(data(2, 3), data(4, 4), data(2, 3))


def test_one_size_may_have_to_follow_another(reloaded):
    loaded = reloaded(lambda a, b: a[1:] + b, VECTOR, VECTOR)
    assert all(takes(loaded, [n + 1], [n]) for n in (0, 1, 2, 3, 50)) and not takes(loaded, [5], [5])


def test_an_error_states_the_sizes_that_are_served(reloaded):
    with pytest.raises(ValueError, match=r"saved for x.shape\[0\] from 0 to 30, but got x of shape \[31\]"):
        reloaded(branches, VECTOR)(data(31))
    with pytest.raises(ValueError, match="up, except where the original raised an error"):
        reloaded(lambda x: x.reshape(-1, 8), VECTOR)(data(20))
    with pytest.raises(ValueError, match=r"float32\[None, 2\] as x, but got the shape \[2, 3\]"):
        reloaded(lambda x: x, TensorSpec([None, 2]))(data(2, 3))


@on_every_device
def test_gradients_staging_and_vmap(reloaded):
    model = ag.nn.Linear(3, 2)

    @ag.function(input_signature=[TensorSpec([None, 3])])
    def original(x):
        return ag.tanh(model(x)).sum(0) / len(x) ** 0.5

    def gradients(f, weights, x):
        with ag.GradientTape() as tape:
            tape.watch(x)
            y = f(x).sum()
        return y, tape.gradient(y, [x, *weights])

    loaded = reloaded(original)
    staged = ag.function(
        lambda x: gradients(loaded, loaded.parameters(), x), input_signature=loaded.input_signature
    )
    for x in data(4, 3), data(6, 3), data(1, 3):
        expected = gradients(original, model.parameters(), x)
        assert_close(gradients(loaded, loaded.parameters(), x), expected)
        assert_close(staged(x), expected)
    assert staged.trace_count == 2
    assert_close(ag.vmap(loaded)(data(2, 4, 3)), ag.stack([original(x) for x in data(2, 4, 3)]))


@needs_fast_path
def test_a_new_size_takes_the_fast_path_and_only_the_graph_that_serves_it(reloaded):
    loaded, inputs = reloaded(branches, VECTOR), [data(n) for n in range(32)]
    loaded(inputs[11]), loaded(inputs[12])
    with counting() as change:
        results = [loaded(x) for x in inputs[13:31]]
    assert change["slow_path_calls"] == 0
    assert all(np.array_equal(y, np.diff(x.numpy())) for x, y in zip(inputs[13:31], results, strict=True))
    assert loaded(inputs[7]).shape == (7,)
    with pytest.raises(ValueError, match="from 0 to 30"):
        loaded(inputs[31])


def test_the_graphs_share_their_variables_and_constants(reloaded, tmp_path):
    original = ag.nn.BatchNorm(3)
    loaded = reloaded(original, TensorSpec([None, 3]))
    for x in data(2, 3), data(9, 3):
        assert_close(loaded(x), original(x))
    assert_close(loaded.variables["running_var"], original.running_var)
    reloaded(lambda x: x[:, None] * np.arange(100, dtype=np.float32), VECTOR)
    assert len(ag.load(tmp_path / "f.safetensors")) == 1


def test_a_loaded_function_is_saved_again_with_open_or_fixed_sizes(reloaded):
    loaded = reloaded(lambda x, y: branches(x + y), VECTOR, VECTOR)
    again = reloaded(loaded)
    assert [n for n in range(40) if takes(again, [n], [n])] == list(range(31))
    assert_close(again(data(7), data(7)), data(7) * 4)
    assert reloaded(loaded, data(5), data(5)).input_signature == (TensorSpec([5]),) * 2


def catches(x):
    try:
        return x + ag.ones(3)
    except ValueError:
        return x


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (
            lambda x: ag.stack([row * 2 for row in x]),
            r"needs x.shape\[0\] as a Python number.*open_sizes.py:",
        ),
        (lambda x: x[: math.ceil(len(x) / 2)], "as a Python number"),
        (lambda x: x if len(x) / 2 > 3 else -x, "as a Python number"),
        (lambda x: x * 2.0 ** len(x), "as a Python number"),
        (lambda x: x + TABLE[: len(x)], "as a Python number"),
        (lambda x: x if len(x) < 100 else x * len(str(len(x))), "as a Python number"),
        (lambda x: (x, len(x)), "has a result that is no tensor, and that depends on a size"),
        (lambda x: x + ag.ones(11), r"works only for a few values of x.shape\[0\]"),
        (lambda x: x + ag.ones(7), "raises for each size that was tried.*do not broadcast"),
        (catches, "catches an op's error"),
        (lambda x: ag.debug.print(x), "calls Python"),
    ],
)
def test_refusals(tmp_path, f, message):
    with pytest.raises(TraceError, match=message):
        ag.save_function(tmp_path / "f.safetensors", f, VECTOR)
    assert not list(tmp_path.iterdir())


def test_there_is_a_limit_on_the_traces(reloaded, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_GRAPHS", 8)
    with pytest.raises(TraceError, match="needs more than 8 traces"):
        reloaded(ag.exp, MATRIX)


def test_a_partition_serves_rows_of_any_length(reloaded):
    loaded = reloaded(lambda x: ag.argpartition(x, -2), VECTOR)
    for x in data(5), data(2051):
        assert_close(loaded(x), ag.argpartition(x, -2))
