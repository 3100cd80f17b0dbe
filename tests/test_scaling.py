"""Long programs cost in proportion to their length. Calls and instructions are counted, not timed."""

import gc
import re
import sys

import numpy as np
import pytest

import agog as ag
from agog.backend.cpu.control_flow import inlining, kernel
from benchmarks.graphs import GRAPHS, long_loop


def calls_made(work):
    """Of Python's functions and of builtins. Each turn of a generator counts too."""
    count, before = 0, sys.getprofile()

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(before)
    return count


@pytest.mark.parametrize("name", GRAPHS)
def test_four_times_the_ops_make_four_times_the_calls(name, monkeypatch):
    monkeypatch.setattr(inlining, "KERNEL_WORK", 300)
    GRAPHS[name](400)()  # This imports, and compiles most kernels.
    for _ in range(20 * (name == "an eager tape")):  # Until the sizes that repeat have plans of their own.
        GRAPHS[name](800)()
    few, many = (calls_made(GRAPHS[name](ops)) for ops in (200, 800))
    assert many < 4.4 * few


def loop_text(ops):
    call = long_loop(ops)
    return call.func.trace(*call.args).ir("llvm")


def test_a_full_loop_kernel_grows_no_further(monkeypatch):
    monkeypatch.setattr(inlining, "KERNEL_WORK", 300)
    assert loop_text(60).count("\n") == loop_text(240).count("\n")


def test_a_loop_kernel_has_no_very_long_block():
    lengths = [block.count("\n") for block in re.split(r":\n", loop_text(150))]
    assert sum(lengths) > 3 * kernel.LONGEST_RUN
    assert max(lengths) < 1.1 * kernel.LONGEST_RUN


@pytest.mark.parametrize("room", [1, 40, 120, 250, 10_000])
def test_a_loop_kernel_may_fill_up_anywhere(room, monkeypatch):
    monkeypatch.setattr(inlining, "KERNEL_WORK", room)
    monkeypatch.setattr(kernel, "LONGEST_RUN", 50)
    rows = np.random.default_rng(0).integers(-2, 3, (3, 3)).astype(np.float64)

    def step(state, row):
        state = ag.scan(lambda x, _: (ag.tanh(x @ rows) + row, None), state, length=2)[0]
        state = ag.cond(state[0] > 0, lambda x: x[::-1] * room, lambda x: x - x.sum(), state)
        return state / room, state[1]

    def run(state):
        return ag.scan(step, state, rows)

    with ag.run_functions_eagerly():
        expected = run(ag.asarray(rows[0]))
    for ours, theirs in zip(ag.function(run)(rows[0]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_compiling_leaves_the_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        GRAPHS["an elementwise chain"](10)()
        with pytest.raises(MemoryError):
            ag.function(lambda x: ag.broadcast_to(x, (1 << 59,)) + 1)(ag.ones(1))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
