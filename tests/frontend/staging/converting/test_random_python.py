"""Random Python with control flow on tensors: staged results, state and gradients are plain Python's.

`AGOG_TEST_PYTHON_SEEDS=0:1000` runs that range of programs.
"""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from support.converting import assert_same, defined
from support.python_programs import program

import agog as ag

SEEDS = range(*map(int, os.environ.get("AGOG_TEST_PYTHON_SEEDS", "0:16").split(":")))


def new_state():
    return SimpleNamespace(total=ag.asarray(0.2, ag.float64), count=0, flag=True)


def calls(seed):
    rng = np.random.default_rng(seed)
    return [(ag.asarray(rng.uniform(-1, 1, 4)), ag.asarray(n)) for n in (3, 0, 1, 5, 2, 4)]


@pytest.mark.parametrize("seed", SEEDS)
def test_results_and_state(seed):
    function = defined(text := program(seed))
    staged, ours, theirs = ag.function(function), new_state(), new_state()
    print(text)
    for x, n in calls(seed):
        assert_same(staged(x, n, ours), function(x, n, theirs), 1e-9)
        assert_same(vars(ours), vars(theirs), 1e-9)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_gradients(seed):
    function = defined(text := program(seed))
    print(text)

    def loss(x, n):
        return function(x, n, new_state())[0]

    staged = ag.grad(ag.function(loss)) if seed % 4 else ag.function(ag.grad(loss))
    for x, n in calls(seed):
        assert_same(staged(x, n), ag.grad(loss)(x, n), 1e-7)
