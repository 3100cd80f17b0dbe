"""The kernels of large nests, whose threads take several vectors at once, against NumPy."""

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag
from agog.backend.cuda import target
from agog.backend.cuda.nests.schedule import LARGE, schedule_nest

pytestmark = pytest.mark.usefixtures("on_gpu")


@pytest.fixture
def specs(monkeypatch):
    """Of the kernels that are scheduled."""
    seen = []

    def spy(*arguments):
        launches = schedule_nest(*arguments)
        seen.extend(launch.body for launch in launches)
        return launches

    monkeypatch.setattr(target, "schedule_nest", spy)
    return seen


def matrix(columns, dtype="float32"):
    """Just large enough, with a number of rows that leaves the last block partly idle."""
    shape = -(-LARGE // columns) | 1, columns
    return (np.random.default_rng(columns).standard_normal(shape) * 3).astype(dtype)


def shifted(array, by):
    """The same values, at an address that is this many elements past an aligned one."""
    return ag.asarray(np.concatenate([np.zeros(by, array.dtype), array.ravel()]))[by:].reshape(array.shape)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize(("columns", "is_even"), [(48, True), (47, False)])
def test_a_map_at_any_alignment(specs, columns, is_even, dtype):
    a, add = matrix(columns, dtype), ag.function(lambda x, row: x + row)
    for by in 0, 1:
        assert_same_bits(add(shifted(a, by), ag.asarray(a[0])), a + a[0])
    assert specs[-1].unroll > 1 and specs[-1].body.lanes > 1 and specs[-1].body.is_even == is_even


def test_whole_packs_in_rows_that_start_anywhere():
    a = matrix(32).repeat(2, 1)[:, :35].copy()
    x = ag.asarray(a)[:, :32]
    assert_same_bits(x * 2, a[:, :32] * 2)
    for axis in 0, 1:
        assert_same_bits(x.max(axis), a[:, :32].max(axis))


@pytest.mark.parametrize("columns", [256, 260])
def test_a_transposed_operand(columns):
    a = matrix(columns)
    assert_same_bits(ag.asarray(a) - ag.asarray(a[::-1].T.copy()).T, a - a[::-1])


def test_an_update_in_place_happens_once():
    a = matrix(36)
    v = ag.Variable(a)
    v.assign_add(1)
    assert_same_bits(v, a + 1)


def test_a_gather_checks_only_its_own_indices():
    table, index = matrix(8)[:50], np.random.default_rng(0).integers(-50, 50, LARGE + 3)
    x = ag.asarray(table)
    assert_same_bits(x[ag.asarray(index), 2], table[index, 2])
    index[-1] = 50
    with pytest.raises(IndexError, match="index 50"):
        x[ag.asarray(index), 2]


@pytest.mark.parametrize(
    ("columns", "dtype", "is_persistent"),
    [
        *((columns, "float32", True) for columns in (2, 10, 100, 768, 1027, 4096)),
        (770, "float64", True),
        (4100, "float32", False),
        (20_001, "float32", False),
    ],
)
def test_rows_are_normalised(specs, columns, dtype, is_persistent):
    a, softmax = matrix(columns, dtype), ag.function(lambda x: ag.nn.softmax(x))
    weights = np.exp(a.astype(np.float64))
    found = softmax(ag.asarray(a))
    np.testing.assert_allclose(found, weights / weights.sum(1, keepdims=True), 1e-5)
    assert specs[-1].is_persistent == is_persistent
    assert_same_bits(softmax(shifted(a, 1)), found)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("columns", [3, 200, 5001, 50_000])
def test_each_element_counts_once(columns, axis):
    a = matrix(columns, "int32")
    assert_same_bits(ag.asarray(a).sum(axis, ag.int32), a.sum(axis, np.int32))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("columns", [12, 300, 12_000])
def test_a_reduction_may_replace_the_rows_that_it_reads(columns, axis):
    a = matrix(columns)
    v = ag.Variable(a)
    ag.function(lambda: v.assign(v - v.max(axis, keepdims=True)))()
    assert_same_bits(v, a - a.max(axis, keepdims=True))
