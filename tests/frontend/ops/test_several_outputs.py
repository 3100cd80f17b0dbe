"""`split` and `batch_norm`: their errors, and what their unused outputs cost."""

import numpy as np
import pytest
from support import counting, every_way

import agog as ag

X = ag.asarray(np.random.default_rng(0).normal(size=(256, 64)).astype(np.float32))
BYTES = 4 * X.size


def backward_bytes(function, x):
    """What the backward pass allocates, apart from the gradients that it starts from."""
    with ag.GradientTape() as tape:
        tape.watch(x)
        ys = function(x)
    seeds = ag.tree.map(ag.ones_like, ys)
    with counting() as change:
        tape.gradient(ys, x, seeds)
    return change["allocated_bytes"]


def test_the_parts_of_a_split_are_views():
    with counting() as change:
        parts = ag.split(X, np.array([1, 100]))
    assert [len(part) for part in parts] == [1, 99, 156] and change["allocated_bytes"] == 0


@pytest.mark.parametrize(("how", "axis"), [(3, 0), (0, 0), (-2, 0), (2, 2), ([1.5], 0), (None, 0)])
def test_split_raises_what_numpy_does(how, axis):
    with pytest.raises((ArithmeticError, IndexError, TypeError, ValueError)) as expected:
        np.split(X.numpy(), how, axis)
    with pytest.raises(expected.type, match=r"^split: "):
        ag.split(X, how, axis)


SLICES = {
    "all parts": lambda x: ag.split(x, 16),
    "some parts": lambda x: ag.split(x, 16, axis=1)[::3],
    "one part": lambda x: ag.split(x, 16)[5],
    "overlapping slices": ag.function(lambda x: [x[at : at + 16] for at in range(8)]),
    "rows": ag.function(lambda x: [x[at] for at in (0, 3, -1, 3)]),
}


@pytest.mark.parametrize("function", SLICES.values(), ids=SLICES)
def test_the_gradient_of_slices_takes_one_buffer_and_room_for_one_slice(function):
    assert backward_bytes(function, X) <= BYTES + BYTES // 16


def test_the_gradients_of_slices_and_of_the_whole_add_up():
    f = ag.function(lambda x: x[1:].sum() + (x * x).sum() + x[::-2].sum() + x[1] + x[:0].sum())
    assert [g.tolist() for g in every_way(ag.grad(f), ag.asarray([1.0, 2.0, 3.0]))] == [[3, 6, 8]] * 4


def test_unused_statistics_add_nothing_to_the_backward_pass():
    def backward(used):
        def gradient(x, seeds):
            with ag.GradientTape() as tape:
                tape.watch(x)
                outputs = ag.nn.batch_norm(x, None, None)
            return tape.gradient(list(outputs[:used]), x, seeds)

        return ag.function(gradient).trace(X, [X, X[0], X[0]][:used]).ir("optimized")

    assert backward(1).count("ag.add") == backward(3).count("ag.add") - 2
    assert "value = 0}" not in backward(1)


def test_given_statistics_are_returned_as_they_were():
    mean, variance = ag.Variable([1.0, 2.0]), ag.Variable([4.0, 16.0])
    results = ag.nn.batch_norm([[3.0, 10.0]], None, None, 0.0, mean=mean, variance=variance)
    mean.assign_add(1.0)
    assert [x.tolist() for x in results] == [[[1, 2]], [1, 2], [4, 16]]


@pytest.mark.parametrize(
    ("x", "changes", "message"),
    [
        (X[0], {}, r"channels.*\(64,\)"),
        (X, {"weight": X[0, :1]}, r"weight of shape \(64,\), not \(1,\)"),
        (X, {"bias": 0.0}, r"bias of shape \(64,\), not \(\)"),
        (X, {"mean": X[0], "variance": X}, "variance of shape"),
        (X, {"mean": X[0]}, "together"),
        (X, {"variance": X[0]}, "together"),
        (X, {"eps": -1.0}, "eps"),
    ],
)
def test_batch_norm_refuses(x, changes, message):
    with pytest.raises(ValueError, match=f"^batch_norm: .*{message}"):
        ag.nn.batch_norm(x, **{"weight": None, "bias": None} | changes)
