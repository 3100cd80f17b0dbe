"""What runs as one kernel, and what must not."""

import re

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag


def tensor(*shape, dtype=np.float32):
    return ag.asarray((np.arange(np.prod(shape)) % 3).reshape(shape).astype(dtype))


def kernels(function, *args):
    """The steps that compute or copy, in order."""
    text = ag.function(function).trace(*args).ir("buffers")
    return " ".join(re.findall(r"buffer\.(launch|matmul|copy)", text))


def layer_norm(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return centred * ag.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain


def mlp(x, w, b):
    return x + (ag.nn.gelu(x @ w + b) @ w + b)


X, SQUARE, ROW, CUBE = tensor(3, 4), tensor(4, 4), tensor(4), tensor(2, 3, 4)
LABELS = tensor(3, dtype=np.int64)

CASES = {
    "a chain": (lambda x: ag.tanh(x * 2 + 1) * x, [X], "launch"),
    "through views": (lambda x, b: ((x * 2).T + b[:, None])[None] + 1, [X, ROW], "launch"),
    "a value that is returned too": (lambda x: (y := x * 2, y + 1), [X], "launch"),
    "both sides of a reduction": (lambda x: ag.sqrt((x * x).sum(0)), [X], "launch"),
    "sibling reductions": (lambda x: x.max(1) - x.min(1), [X], "launch"),
    "softmax": (lambda x: ag.nn.softmax(x * 2, 0), [X], "launch"),
    "layer norm": (layer_norm, [CUBE, ROW], "launch"),
    "cross-entropy": (ag.nn.sparse_softmax_cross_entropy, [X, LABELS], "launch"),
    "a gather": (lambda x, i: x[i + 1] * 2, [ROW, LABELS], "launch"),
    "the parts of a concat": (lambda x: ag.concat([x * 2, x + 1]), [X], "launch launch"),
    "an epilogue": (lambda x, w, b: ag.nn.relu(x @ w + b), [X, SQUARE, ROW], "matmul"),
    "an epilogue that reads twice": (lambda x, w: (y := x @ w) * y, [X, SQUARE], "matmul"),
    "an epilogue on a batch": (lambda x, w, b: ag.nn.relu(x @ w + b), [CUBE, SQUARE, ROW], "matmul"),
    "a residual block": (mlp, [CUBE, SQUARE, ROW], "matmul matmul"),
    "across a reshape": (lambda x: (x * 2).reshape(2, 6) + 1, [X], "launch"),
    "across a slice": (lambda x, b: (x * b)[::-1, 1:] + 1, [X, ROW], "launch"),
    "an empty reshape": (lambda x, b: (x[:0] * 2).reshape(2, 0, 4) + b, [X, ROW], "launch"),
    "softmax after a reshape": (lambda x: ag.nn.softmax((x * 2).reshape(2, 6)), [X], "launch launch"),
    "nothing for views": (lambda x: x.T[1:, ::2], [X], ""),
    "not work that a broadcast would repeat": (lambda x, b: x + ag.exp(b), [X, ROW], "launch launch"),
    "not a value read in two orders": (lambda x: (y := x * 2) + y.T, [SQUARE], "launch launch"),
    "not a product read in two orders": (lambda x: (y := x @ x) + y.T, [SQUARE], "matmul launch"),
    "not reductions of different axes": (lambda x: x.sum(1).sum(0), [SQUARE], "launch launch"),
    "not a reshape that would copy": (
        lambda x, b: (x * 2).reshape(4, 3) + b[:, None],
        [X, ROW],
        "launch launch",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_kernels(name):
    function, args, expected = CASES[name]
    assert kernels(function, *args) == expected


@pytest.mark.parametrize("name", ["an epilogue on a batch", "across a reshape", "across a slice"])
def test_moving_a_view_keeps_the_answer(name):
    function, args, _ = CASES[name]
    assert_same_bits(ag.function(function)(*args), function(*args))


def test_the_first_failing_check_is_the_one_reported():
    def lookups(x, i, j):
        first, second = x[i], x[j]
        return second, first * 2

    with pytest.raises(IndexError, match="index 7 "):
        ag.function(lookups)(ROW, ag.asarray([0, 7]), ag.asarray([0, 1, 9]))


def test_a_check_does_not_move_past_a_write():
    before, after = ag.Variable(0), ag.Variable(0)

    @ag.function
    def step(x, i):
        before.assign(1)
        found = x[i]
        after.assign(1)
        return found * 2

    with pytest.raises(IndexError):
        step(ROW, ag.asarray([0, 7]))
    assert (int(before), int(after)) == (1, 0)


def test_a_long_chain():
    @ag.function
    def count(x):
        for _ in range(1500):
            x = (x + 1).reshape(x.shape[::-1])
        return x

    assert_same_bits(count(X), np.asarray(X) + 1500)


def test_a_concat_of_many_parts():
    joined = ag.function(lambda x: ag.concat([x + part for part in range(1100)]))(ROW)
    assert_same_bits(joined, (np.arange(1100, dtype=np.float32)[:, None] + np.asarray(ROW)).ravel())
