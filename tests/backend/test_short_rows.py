"""Many short rows have a kernel of their own, which must give the bits of the general one."""

import numpy as np
import pytest
from support import assert_same_bits
from support.op_table import EXHAUSTIVE

import agog as ag
from agog.backend.cpu.nests import schedule
from agog.backend.cpu.nests.short_row_schedule import MANY_ROWS, schedule_short_rows

ROWS = MANY_ROWS + 1500 + 5  # several tasks, and a last vector that is partial


def rows_of(length, dtype, rows=ROWS):
    """Numbers whose sums depend on their order, with ties, zeros of both signs, infinities and NaNs."""
    draw, shape = np.random.default_rng(length), (rows, length)
    if np.dtype(dtype).kind != "f":
        return draw.integers(-3, 9, shape).astype(dtype)
    x = draw.choice([-1, 1, 1.1], shape) * 2.0 ** draw.choice([-9, 0, 9 if dtype == "float16" else 60], shape)
    x[::5] = draw.choice([-0.0, -0.0, 0.0], x[::5].shape)
    x[1::50] = draw.choice([1, np.inf, -np.inf, np.nan], x[1::50].shape)
    return x.astype(dtype)


@pytest.fixture
def check(monkeypatch):
    """Compares a function of all the rows with the same of a few, and sees that their kernels differ."""
    chosen = []

    def spy(*args):
        chosen.append(found := schedule_short_rows(*args))
        return found

    def compare(function, x):
        few = ag.function(lambda x: function(x))
        ends = [(part, few(ag.asarray(x[part]))) for part in (slice(55), slice(-55, None))]
        assert not any(chosen)
        whole = ag.function(lambda x: function(x))
        whole.trace(ag.asarray(x)).ir("llvm")  # A call may find its plan on disk, and schedule nothing.
        assert any(chosen)
        for part, expected in ends:
            for ours, theirs in zip(*map(ag.tree.leaves, (whole(ag.asarray(x)), expected)), strict=True):
                assert_same_bits(ours[part], theirs)

    monkeypatch.setattr(schedule, "schedule_short_rows", spy)
    return compare


DTYPES = ["float32", "float64", "float16", "int8", "int64", "bool"]
SAMPLE = [(3, "float32"), (10, "float32"), (13, "float64"), (2, "float16"), (5, "int8"), (4, "bool")]


@pytest.mark.parametrize(
    ("length", "dtype"), [(n, dtype) for n in range(2, 17) for dtype in DTYPES] if EXHAUSTIVE else SAMPLE
)
def test_reductions(length, dtype, check):
    check(lambda x: (x.sum(1), x.max(1), ag.argmin(x, 1)), rows_of(length, dtype))


PROGRAMS = {
    "softmax": (ag.nn.softmax, 6),
    "a product": (lambda x: x.prod(1), 7),
    "a row for all": (lambda x: x * ag.asarray([1.0, 2.0, 3.0]) - x[:, :1], 3),
    "rows with gaps": (lambda x: x[:, 1:4] + x[:, :6:2], 7),
    "windows that overlap": (lambda x: ag.nn.max_pool1d(x, 3, 2), 131),
    "a gather": (lambda x: ag.arange(9.0)[(x > 0) * 8].sum(1), 3),
    "cross": (lambda x: ag.linalg.cross(x, x * x), 3),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, check):
    function, length = PROGRAMS[name]
    check(function, rows_of(length, "float32"))


def test_an_update_in_place_reads_each_row_before_it_is_written():
    x = rows_of(3, "int64")
    state = ag.Variable(x)
    ag.function(lambda: state.assign(state - state.sum(1, keepdims=True)))()
    assert_same_bits(state.value(), x - x.sum(1, keepdims=True))


def test_an_index_is_checked_in_the_last_row_and_not_beyond():
    total = ag.function(lambda table, i: table[i - 20].sum(1))
    indices = np.full((ROWS, 3), 21)
    assert total(ag.arange(9), indices).tolist() == [3] * ROWS
    indices[-1, -1] = 29
    with pytest.raises(IndexError, match="index 9 "):
        total(ag.arange(9), indices)


def test_a_plan_for_any_length_leaves_short_rows_to_their_kernel():
    peaks = ag.function(lambda x: ag.argmax(x, 1), input_signature=[ag.TensorSpec([None, None])])
    for rows, length in (9, 40), (ROWS, 3), (ROWS + 9, 3), (ROWS, 10), (ROWS, 17), (9, 3):
        x = rows_of(length, "float32", rows)
        assert_same_bits(peaks(x), x.argmax(1))
