"""Reading and writing by index, against NumPy."""

import threading

import numpy as np
import pytest
from support import PATIENCE, assert_same_bits, counting, every_way, in_thread, needs_fast_path
from support.op_table import EXHAUSTIVE

import agog as ag


def random_item(rng, size, block):
    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 3))

    kind = rng.choice(["slice", "slice", "int", "numpy int", "list", "array"]) if size else "slice"
    if kind == "slice":
        return slice(bound(), bound(), rng.choice([None, None, 1, 2, -1, -3]))
    if kind.endswith("int"):
        return (int if kind == "int" else np.int16)(rng.integers(-size, size))
    array = rng.integers(-size, size, block[rng.integers(len(block) + 1) :])
    return array.tolist() if kind == "list" and array.size else array.astype(np.int32)


def random_case(seed):
    """An array, an index for it, and values to write there."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([0, 1, 2, 3, 5, 9], rng.integers(5), p=[0.05, 0.15, 0.2, 0.2, 0.2, 0.2])
    block = tuple(rng.integers(4, size=rng.integers(1, 3)))
    items = [random_item(rng, int(size), block) for size in shape]
    start, stop = sorted(rng.integers(len(items) + 1, size=2))
    if rng.random() < 0.4:
        items[start:stop] = [...]
    elif rng.random() < 0.3:
        del items[stop:]
    for _ in range(rng.choice([0, 0, 1, 2])):
        items.insert(rng.integers(len(items) + 1), None)
    index = items[0] if len(items) == 1 else tuple(items)
    x = np.asarray(rng.integers(100, size=shape), np.float32)
    chosen = np.shape(x[index])
    return x, index, np.asarray(rng.integers(100, size=chosen[rng.integers(len(chosen) + 1) :]), np.float32)


@pytest.mark.parametrize("seed", range(600 if EXHAUSTIVE else 40))
def test_random_indices(seed):
    x, index, value = random_case(seed)
    written, added = x.copy(), x.copy()
    written[index] = value
    np.add.at(added, index, value)

    def use(x, value):
        assigned = x + 0
        assigned[index] = value
        return x[index], x.at[index].set(value), x.at[index].add(value), assigned

    tensor = ag.asarray(x.T.copy()).T if seed % 2 else ag.asarray(x)
    for results in every_way(use, tensor, ag.asarray(value)):
        for actual, expected in zip(results, [x[index], written, added, written], strict=True):
            assert_same_bits(actual, expected)
    assert_same_bits(tensor, x)


def test_every_slice_of_a_short_axis():
    x = np.arange(3)
    tensor, bounds = ag.asarray(x), [None, -4, -1, 0, 1, 2, 3, 4]
    for index in [slice(a, b, step) for step in (None, 2, -1) for a in bounds for b in bounds] * 2:
        assert tensor[index].tolist() == x[index].tolist(), index


def test_anything_that_is_an_integer_may_be_an_index_or_a_bound():
    class Counter:
        count = 0

        def __index__(self):
            return self.count

    x, counter = ag.arange(6), Counter()
    for n in 1, 2, 3:
        counter.count = n
        for number in ag.asarray(n), np.uint8(n), np.array(n), counter:
            assert x[number].item() == n
            assert x[number:].tolist() == list(range(n, 6))
            assert x[::number].tolist() == list(range(0, 6, n))


def test_a_traced_step_is_an_error():
    with pytest.raises(ag.errors.TraceError, match="Pass a Python number for a size, an axis, a step"):
        ag.function(lambda x, step: x[::step])(ag.arange(3), ag.asarray(1))


@needs_fast_path
def test_one_plan_serves_every_row_and_window():
    x = ag.arange(20)
    x[0], x[0:4]
    with counting() as change:
        found = [(x[at].item(), x[at : at + 4].tolist()) for at in range(17)]
    assert found == [(at, list(range(at, at + 4))) for at in range(17)]
    assert change["slow_path_calls"] == 0
    assert x[18:22].tolist() == [18, 19]


def assign(x, index):
    x = x + 0
    x[index] = 7
    return x


USES = [lambda x, i: x[i], lambda x, i: x.at[i].set(1), lambda x, i: x.at[i].add(1), assign]


@pytest.mark.filterwarnings("ignore:.*retraced")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("form", [int, np.int64, lambda n: [0, n], lambda n: ag.asarray([0] * 18 + [n])])
def test_out_of_bounds_is_found_on_a_warm_path(use, form):
    x = ag.arange(5.0)
    for call in use, ag.function(use):
        for fine in 4, 4, -5:
            call(x, form(fine))
        for bad in 5, -6, 2**63 - 1, -(2**63):
            with pytest.raises(IndexError, match=rf"index {bad} is out .* size 5.*test_indexing.py:\d+"):
                call(x, form(bad))


@pytest.mark.parametrize("index", [2**64, np.uint64(2**64 - 1), np.array([2**64 - 1], np.uint64)])
def test_a_huge_index_does_not_wrap(index):
    with pytest.raises(IndexError, match="out of bounds"):
        ag.arange(5.0)[index]


def test_an_empty_axis_has_no_index():
    for use in USES:
        with pytest.raises(IndexError, match="size 0"):
            use(ag.zeros((0, 2)), [0])


def test_an_unused_or_empty_selection_is_still_checked():
    with pytest.raises(IndexError, match="index 3"):
        ag.function(lambda x, i: (x[i], x)[1])(ag.zeros(2), ag.asarray([3]))
    with pytest.raises(IndexError, match="index 3"):
        ag.zeros((2, 0))[[3]]


def test_a_failed_assignment_changes_nothing():
    x = ag.arange(4.0) + 0
    for _ in range(2):
        with pytest.raises(IndexError):
            x[ag.asarray([0, 1, 4])] = 9
    assert x.tolist() == [0, 1, 2, 3]


def test_assignment_changes_nothing_made_before():
    for _ in range(2):
        x = ag.arange(4.0)
        for make in (lambda x: x[1:], ag.Tensor.numpy, ag.Variable, ag.identity, ag.asarray):
            before = make(x)
            expected = before.tolist()
            x[2] += 1
            assert before.tolist() == expected
        assert x.tolist() == [0, 1, 7, 3]


def test_assignment_may_read_what_it_overwrites():
    for _ in range(2):
        x, order = ag.arange(40), ag.arange(39, -1, -1)
        x[::-1] = x
        assert x.tolist() == order.tolist()
        x[1:] = x[:-1]
        assert x.tolist() == [39, *range(39, 0, -1)]
        order[order] = order
        assert order.tolist() == list(range(40))


def test_assignment_into_a_broadcast_changes_one_element():
    for _ in range(2):
        x = ag.broadcast_to(ag.arange(2), (2, 2))
        x[0, 0] = 5
        assert x.tolist() == [[5, 1], [0, 1]]


@needs_fast_path
def test_assignment_reuses_memory_that_is_not_shared():
    x = ag.zeros(1000)
    x[0] = 1.0
    with counting() as change:
        for at in range(10):
            x[at] = 2.0
    assert change["allocated_bytes"] < 4000
    assert x.sum().item() == 20


def test_assignment_is_differentiable():
    def loss(x, v):
        y = x * x
        before = y * x
        y[1] = v * 3
        return (y + before).sum()

    for dx, dv in every_way(ag.grad(loss, (0, 1)), ag.asarray([1.0, 2.0]), ag.asarray(1.0)):
        assert (dx.tolist(), dv.item()) == ([5, 12], 3)


def test_an_assignment_that_would_be_lost_is_an_error():
    x = ag.zeros((2, 2))
    with pytest.raises(TypeError, match=r"x\[i, j\]"):
        x[0][1] = 1
    with pytest.raises(TypeError, match=r"x\[i, j\]"):
        x[0][1] += 1
    with pytest.raises(ag.errors.TraceError, match=r"\.at"):
        ag.function(lambda argument: argument.__setitem__(0, 1))(x)
    with pytest.raises(ag.errors.TraceError, match=r"\.at"):
        ag.function(lambda: x.__setitem__(0, 1))()


def test_threads_that_fill_one_tensor_lose_no_write():
    x, has_computed, has_written = ag.zeros(2), threading.Event(), threading.Event()

    def dawdle(*_, **__):
        has_computed.set()
        has_written.wait(0.2)  # The other thread would write now, if it did not wait its turn.

    def first():
        with ag.op_callback(dawdle):
            x[0] = 1

    writing = in_thread(first)
    assert has_computed.wait(PATIENCE)
    x[1] = 2
    has_written.set()
    writing.result()
    assert x.tolist() == [1, 2]
