"""Random loops with run-time slices, masks and updates agree with plain Python and with the interpreter."""

import numpy as np
import pytest
from support.extent_table import as_plain_python, assert_same_outcome, outcome
from support.op_table import EXHAUSTIVE
from support.random_slices import N, random_program

import agog as ag
from agog.ir.interpreter import interpret


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(400 if EXHAUSTIVE else 5))
def test_random_program(seed):
    (program, source), rng = random_program(seed), np.random.default_rng(seed)
    floats = [rng.uniform(-1, 1, shape) for shape in (N, N, (N, N), ())]
    arrays = [*floats, rng.integers(-N, N, N), np.asarray(rng.integers(-2, N))]
    args, staged = list(map(ag.asarray, arrays)), ag.function(program)
    expected = as_plain_python(program, *args)  # A few programs raise, as when a mask changes its count.
    assert_same_outcome(outcome(staged, *args), expected, source)
    traced = staged.trace(*args).graph
    for graph in traced, ag.passes.run(traced, "narrow"):
        assert_same_outcome(outcome(interpret, graph, arrays), expected, source)

    gradient = ag.grad(lambda *args: sum(ag.sum(ag.sin(x)) for x in program(*args)), argnums=(0, 1, 2, 3))
    assert_same_outcome(outcome(ag.function(gradient), *args), as_plain_python(gradient, *args), source)
