"""A write moves the small slices that are held to memory of their own, and does not copy the whole."""

import random

import numpy as np
import pytest
from support import assert_same_bits, counting

import agog as ag

START = np.arange(1024 * 16, dtype=np.float32).reshape(1024, 16)
both_kinds = pytest.mark.parametrize("make", [ag.asarray, ag.Variable])

PARTS = [
    lambda x, i: x[i],
    lambda x, i: x[i, 3],
    lambda x, i: x[i : i + 3][::-1, ::-2],
    lambda x, i: x[i : i + 2].T,
    lambda x, i: x[i:i],
]


@both_kinds
def test_a_write_costs_the_rows_that_are_held(make):
    x, expected = make(START), START.copy()
    for i in range(3):
        held = [(part(x, i), part(expected, i).copy()) for part in PARTS]
        with counting() as change:
            x[i] = x[i + 5]
        expected[i] = expected[i + 5]
        assert change["allocated_bytes"] < 1024
        for ours, theirs in [*held, (x, expected)]:
            assert_same_bits(ours, theirs)


def test_so_does_a_staged_one_and_the_row_pins_nothing():
    x = ag.Variable(START)
    read, write = ag.function(lambda i: x[i]), ag.function(lambda i: x.__setitem__(i, -1.0))
    for i in range(3):
        row = read(at := ag.asarray(i))
        with counting() as change:
            write(at)
        assert change["allocated_bytes"] < 1024 and change["live_bytes"] < 1024
        assert_same_bits(row, START[i])
        assert x[i].tolist() == [-1.0] * 16


@both_kinds
@pytest.mark.parametrize("export", [ag.Tensor.numpy, np.from_dlpack])
def test_an_exported_row_keeps_its_memory(make, export):
    x = make(START)
    array = export(row := x[1])
    x[1] = 0.0
    del x
    assert_same_bits(array, START[1])
    assert np.shares_memory(array, row.numpy())


def test_a_row_that_a_tape_saved_keeps_its_value():
    x = ag.Variable(START)
    with ag.GradientTape() as tape:
        loss = ag.sum((row := x[1]) * row)
    x[1] = 0.0
    assert_same_bits(tape.gradient(loss, x)[1], 2 * START[1])


@both_kinds
def test_random_reads_writes_and_drops(make):
    x, expected, held, rng = make(START), START.copy(), [], random.Random(0)
    parts = [*PARTS * 4, lambda x, i: x[:, 2], lambda x, i: x[...]]
    for step in range(1500):
        i, action = rng.randrange(8), rng.randrange(4)
        if action == 0:
            x[i] = expected[i] = float(step)
        elif action == 1:
            part = rng.choice(parts)
            held.append((part(x, i), part(expected, i).copy()))
        elif held and rng.randrange(2):
            assert_same_bits(*held.pop(rng.randrange(len(held))))
    for ours, theirs in [*held, (x, expected)]:
        assert_same_bits(ours, theirs)
