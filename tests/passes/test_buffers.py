"""Which buffers share memory: updates in place, results over dead operands, and the workspace."""

import itertools
import random
import re

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag
from agog.ir import TensorType, Value
from agog.ir.dtypes import u8
from agog.passes.memory.workspace import ALIGNMENT, LiveRange, pack

START = np.arange(400, dtype=np.float32).reshape(20, 20) % 7


def buffers(function, *args):
    return ag.function(function).trace(*args).ir("buffers")


def swap(v, w, i):
    old = v.value()
    v.assign(w)
    w.assign(old)


def keep_old(v, w, i):
    old = v.value()
    v.assign_add(w)
    return old


def read_old_later(v, w, i):
    old = v.value()
    v.assign_add(w)
    return old.sum(0)


def write_twice(v, w, i):
    v.assign_add(w)
    v.assign(v * 2)


# Each with the number of variables that are updated in place.
UPDATES = {
    "elementwise": (lambda v, w, i: v.assign_sub(0.5 * w), 1),
    "two variables": (lambda v, w, i: (w.assign(w * 0.5 + v), v.assign_sub(w)), 2),
    "twice": (write_twice, 1),
    "an epilogue": (lambda v, w, i: v.assign_sub(w @ w), 1),
    "a slice": (lambda v, w, i: v.assign(v.at[3].set(w[0])), 1),
    "a scatter": (lambda v, w, i: v.assign(v.at[i].add(w[:2])), 1),
    "a swap": (swap, 1),
    "its transpose": (lambda v, w, i: v.assign(v.T), 0),
    "itself reversed": (lambda v, w, i: v.assign_add(v[::-1]), 0),
    "itself shifted": (lambda v, w, i: v.assign(v.at[1:].set(v[:-1])), 1),
    "its first row": (lambda v, w, i: v.assign_sub(v[0] * w), 0),
    "its own product": (lambda v, w, i: v.assign_sub(v @ w), 0),
    "the old value is returned": (keep_old, 0),
    "the old value is read later": (read_old_later, 0),
    "a check that could fail half way": (lambda v, w, i: v.assign_add(w[0][ag.astype(w, ag.int64)]), 0),
}


@pytest.mark.parametrize("name", UPDATES)
def test_updates(name):
    update, in_place = UPDATES[name]
    rows = ag.asarray([4, 4])

    def step(v, w):
        result = update(v, w, rows)
        return [result] if isinstance(result, ag.Tensor) else []

    def outcome(function):
        v, w = ag.Variable(START), ag.Variable(START.T)
        return [*function(v, w), v, w]

    assert buffers(step, ag.Variable(START), ag.Variable(START)).count("buffer.alloc %") == in_place
    for staged, eager in zip(outcome(ag.function(step)), outcome(step), strict=True):
        assert_same_bits(staged, eager)


def test_a_write_that_nobody_can_see_is_not_committed():
    text = buffers(write_twice, ag.Variable(START), ag.Variable(START), 0)
    assert text.count("buffer.commit") == 1


def test_a_chain_of_updates_copies_once():
    chain = buffers(lambda x: x.at[0].set(1).at[1].set(2).at[2].set(3), ag.asarray(START))
    assert (chain.count("buffer.alloc"), chain.count("buffer.copy")) == (1, 1)


def test_a_reduction_over_one_element_does_not_overwrite_what_it_reads_again():
    def function(x, w):
        a = x @ w
        b = a + 1
        return b.sum(1, keepdims=True) * a, b[::-1] + b

    args = ag.asarray(START), ag.asarray(START[:, :1])
    for staged, eager in zip(ag.function(function)(*args), function(*args), strict=True):
        assert_same_bits(staged, eager)


def test_a_chain_of_products_needs_two_temporaries():
    def power(x):
        y = x
        for _ in range(9):
            y = y @ x
        return y

    offsets = re.findall(r"at = (\d+)", buffers(power, ag.asarray(START)))
    assert offsets == ["0", "1600"] * 4


def test_blocks_that_live_together_never_overlap():
    draw = random.Random(0)
    ranges = {}
    for _ in range(300):
        first = draw.randrange(200)
        ranges[Value(TensorType(u8, (draw.randrange(1000),)))] = LiveRange(first, first + draw.randrange(20))
    offsets = pack(ranges)
    assert all(offset % ALIGNMENT == 0 for offset in offsets.values())
    for a, b in itertools.combinations(sorted(ranges, key=offsets.get), 2):
        together = ranges[a].first <= ranges[b].last and ranges[b].first <= ranges[a].last
        assert not together or offsets[a] + a.type.nbytes <= offsets[b]
    assert max(offsets.values()) < sum(block.type.nbytes for block in ranges) / 5


def test_neighbouring_gaps_join():
    left, middle, right, last, whole = (Value(TensorType(u8, (size,))) for size in (64, 64, 64, 64, 192))
    ranges = {
        left: LiveRange(0, 1),
        middle: LiveRange(0, 2),
        right: LiveRange(0, 1),
        last: LiveRange(0, 3),
        whole: LiveRange(3, 3),
    }
    assert pack(ranges)[whole] == 0
