"""Random NumPy programs: staged, they give NumPy's results and leave NumPy's arguments.

`AGOG_TEST_NUMPY_SEEDS=0:1000` runs that range of programs.
"""

import itertools
import os
import re

import numpy as np
import pytest
from support.converting import assert_same, defined
from support.numpy_programs import CALLS, arguments, program

import agog as ag

SEEDS = range(*map(int, os.environ.get("AGOG_TEST_NUMPY_SEEDS", "0:16").split(":")))
# What agog may refuse, since it cannot know while it traces which memory a write reaches, or a length.
REFUSALS = "may share its memory", "may or may not", "may be the same", "needs a fixed shape"


def sharing(values):
    """Which pairs of arrays are one object, and which share memory."""
    arrays = [(at, x) for at, x in enumerate(values) if type(x) is np.ndarray]
    pairs = itertools.combinations(arrays, 2)
    return {(i, j, x is y) for (i, x), (j, y) in pairs if np.shares_memory(x, y)}


def skip_if_refused(error):
    """Only in a chosen range of seeds: none of the programs that run by default may be refused."""
    if "AGOG_TEST_NUMPY_SEEDS" in os.environ and any(words in str(error) for words in REFUSALS):
        pytest.skip(str(error))
    raise error


@pytest.mark.parametrize("seed", SEEDS)
def test_results_and_arguments(seed):
    function = defined(text := program(seed), np=np)
    staged = ag.function(function)
    print(text)
    for call in (*CALLS, 0):
        ours, theirs = arguments(seed, call), arguments(seed, call)
        try:
            found = [*staged(*ours), *ours]
        except ag.errors.TraceError as error:
            skip_if_refused(error)
        expected = [*function(*theirs), *theirs]
        assert_same(found, expected)
        # A view in a variable that a run-time branch or loop rebinds comes back as an array of its own.
        is_rebound = re.search(r"^ {8,}\w+ = ", text, re.MULTILINE)
        assert sharing(found) <= sharing(expected) if is_rebound else sharing(found) == sharing(expected)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_gradients(seed):
    """Those of a staged function are those of an eager tape, which follows the same writes in another way."""
    function = defined(text := program(seed), np=np)
    print(text)
    args = arguments(seed, 0)
    floats = tuple(at for at, x in enumerate(args) if type(x) is not float and np.result_type(x).kind == "f")
    if not floats or args[0] is args[1]:
        return

    def loss(*args):
        total = np.float64(0)
        for x in function(*args):
            total = total + np.sum(np.real(x) * np.cos(np.arange(np.size(x))).reshape(np.shape(x)))
        return total

    try:
        found = ag.function(ag.value_and_grad(loss, floats))(*args)
        expected = ag.value_and_grad(loss, floats)(*arguments(seed, 0))
    except TypeError as error:
        skip_if_refused(error)
    assert_same(found, expected, 1e-4)
    assert_same(expected[0], loss(*arguments(seed, 0)))
