"""Random loop nests against plain Python and the interpreter, with their derivatives, and under `vmap`.

`AGOG_TEST_LOOP_SEEDS=0:1000` runs that range of programs.
"""

import os

import numpy as np
import pytest
from support import interpreted
from support.loop_programs import STRAY, LoopProgram, catch_stray_accesses

import agog as ag
from agog.passes.autodiff import checkpointing, log_checkpoints
from agog.passes.scalar import checks

SEEDS = range(*map(int, os.environ.get("AGOG_TEST_LOOP_SEEDS", "0:4").split(":")))
FLOATS = 0, 1, 2


def outcome(function, *arguments):
    try:
        return [np.asarray(x) for x in ag.tree.leaves(function(*arguments))]
    except IndexError as error:
        return str(error).partition(" (at")[0]


def assert_same(found, expected):
    assert type(found) is type(expected), (found, expected)
    for x, y in zip(found, expected, strict=True) if isinstance(found, list) else ():
        np.testing.assert_allclose(x, y, 1e-9, 1e-11)


def in_python(function, *arguments):
    with ag.run_functions_eagerly():
        return outcome(function, *arguments)


@pytest.fixture(autouse=True)
def _guarded(monkeypatch, own_cache):
    catch_stray_accesses(monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_and_its_gradient(seed, monkeypatch):
    if seed % 2:  # Every loop then outgrows its log, and its snapshots too.
        monkeypatch.setattr(log_checkpoints, "LOG_BYTES", seed % 7 * 12)
        monkeypatch.setattr(log_checkpoints, "STATES_IN_LOG", 0)
        monkeypatch.setattr(checkpointing, "MOST_SNAPSHOTS", 2 + seed % 3)
    program = LoopProgram(seed)
    both = ag.value_and_grad(program.loss, FLOATS)
    expected = in_python(both, *program.arguments)
    assert_same(outcome(interpreted, both, *program.arguments), expected)
    # With the tape outside, the forward plan has no log and the backward plan runs the loops again.
    staged = ag.function(both) if seed % 3 else ag.value_and_grad(ag.function(program.loss), FLOATS)
    found = outcome(staged, *program.arguments)
    assert_same(found, expected)
    assert isinstance(found, list) or found == expected


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_other_transforms(seed):
    program = LoopProgram(seed + 100_000)
    *floats, count = program.arguments
    gradient = ag.grad(program.loss, 1)

    def along(f):
        return lambda *x: ag.jvp(lambda *y: f(*y, x[-1]), x[:-1], tuple(map(ag.cos, x[:-1])))

    def batched(f):
        def run(a, v, s, n):
            batch = ag.stack([v, v[::-1], v * 0.5]), ag.stack([n, n // 2, n * 0])
            if ag.executing_eagerly():
                return ag.tree.map(
                    lambda *x: ag.stack(x), *(f(a, v, s, n) for v, n in zip(*batch, strict=True))
                )
            return ag.vmap(lambda v, n: f(a, v, s, n))(*batch)

        return run

    transformed = [
        along(program),
        batched(program),
        batched(gradient),
        ag.grad(lambda *x: ag.sum(batched(program.loss)(*x)), FLOATS),
        ag.grad(lambda *x: ag.sum(gradient(*x) ** 2), FLOATS),
        along(gradient),
    ][seed // 3 % 6]
    assert_same(outcome(ag.function(transformed), *floats, count), in_python(transformed, *floats, count))


def test_a_check_that_is_wrongly_removed_is_caught(monkeypatch):
    monkeypatch.setattr(checks._CheckRemover, "_simplified", lambda _, op, x: x[0] if len(x) > 2 else None)
    with pytest.raises(ValueError, match=STRAY):
        ag.function(lambda x: ag.fori_loop(0, 11, lambda i, s: s + x[i], 0.0))(ag.ones(10))
