"""Masks, and the other ops whose result has a shape that depends on data."""

import numpy as np
import pytest
from support import assert_same_bits, every_way, interpreted
from support.gpus import on_every_device

import agog as ag

X = np.array([[2.0, 0.0, np.nan, -1.0], [-0.0, 2.0, np.nan, 2.0], [7.0, -1.0, 0.5, 3.0]], np.float32)
MASK, ROWS, COLUMNS = X > 0, np.array([True, False, True]), np.array([False, True, True, False])
NONE = np.zeros(3, bool)

INDICES = {
    "whole": (MASK,),
    "rows": (ROWS,),
    "nothing": (NONE,),
    "after a slice": (slice(1, None), None, COLUMNS),
    "with an int": (-1, COLUMNS),
    "with an array": (ROWS, np.array([[0], [3]])),
    "with an array, apart": (np.array([2, 0]), None, COLUMNS),
    "two": (ROWS, COLUMNS),
    "true": (..., np.array(True), 1),
    "false": (np.array(False),),
}
FORMS = [ag.asarray, np.asarray, np.ndarray.tolist]


def in_form(index, form):
    return tuple(form(x) if isinstance(x, np.ndarray) else x for x in index)


@pytest.mark.parametrize(("number", "index"), list(enumerate(INDICES.values())), ids=INDICES)
def test_masks_against_numpy(number, index):
    values = np.arange(X[index].size, dtype=np.float32).reshape(X[index].shape)
    written, added = X.copy(), X.copy()
    written[index] = values
    np.add.at(added, index, 10)
    own = in_form(index, FORMS[number % 3])

    def use(x):
        assigned = x * 1
        assigned[own] = values
        return x[own], assigned, x.at[own].add(10)

    for actual, expected in zip(interpreted(use, ag.asarray(X)), [X[index], written, added], strict=True):
        assert_same_bits(actual, expected)


def random_index(rng, shape):
    """Masks among all other kinds of item. Masks and arrays select equally many, so that they broadcast."""
    items, axis, count = [], 0, rng.integers(3)
    while axis < len(shape):
        size, mask = shape[axis], np.zeros(shape[axis : axis + rng.integers(1, 3)], bool)
        mask.flat[rng.permutation(mask.size)[:count]] = True
        choices = [
            *[(mask, mask.ndim)] * 3,
            (rng.integers(-size, size, (2, count)[rng.integers(2) :]), 1),
            (int(rng.integers(-size, size)), 1),
            (slice(rng.choice([None, -2, 1]), None, rng.choice([1, -1, -2])), 1),
            (None, 0),
            (bool(count), 0),
            *[([], 1)] * (not count),
            *[(..., rng.integers(len(shape) - axis + 1))] * all(item is not ... for item in items),
        ]
        item, used = choices[rng.integers(len(choices))]
        items.append(item)
        axis += used
    return tuple(items)


@pytest.mark.parametrize("seed", range(60))
def test_random_masks(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(2, 5, rng.integers(1, 5)))
    index, written = random_index(rng, x.shape), x.copy()
    written[index] = values = rng.normal(size=x[index].shape[seed % 2 :])
    own = in_form(index, FORMS[seed % 2])
    found = interpreted(lambda x: (x[own], x.at[own].set(values)), ag.asarray(x))
    for actual, expected in zip(found, [x[index], written], strict=True):
        assert_same_bits(actual, expected)


@on_every_device
def test_masks_eagerly():
    x = ag.asarray(X)
    for form in FORMS:
        assert_same_bits(x[form(MASK)], X[MASK])
    x[x > 0] = -X[MASK]
    assert_same_bits(x, np.where(MASK, -X, X))
    for found in every_way(lambda x: x.at[x < 0].set(1), x):
        assert_same_bits(found, np.where(abs(X) > 0, 1, X))


@pytest.mark.parametrize("name", ["whole", "after a slice", "with an array", "true", "false"])
def test_an_update_that_needs_no_count_takes_a_traced_mask(name):
    index, expected = INDICES[name], X.copy()
    expected[index] = 5
    arrays = {at: ag.asarray(x) for at, x in enumerate(index) if isinstance(x, np.ndarray)}

    def update(x, arrays):
        return x.at[tuple(arrays.get(at, item) for at, item in enumerate(index))].set(5)

    (found,) = interpreted(update, ag.asarray(X), arrays)
    assert_same_bits(found, expected)


def test_a_mask_that_is_written_in_the_function_is_known():
    assert ag.function(lambda x: x[ag.asarray([True, False, True])])(ag.arange(3)).tolist() == [0, 2]


def test_a_variable_takes_masks():
    v = ag.Variable([[1.0, -2.0], [-3.0, 4.0]])
    v[v < 0] = [5, 6]
    assert v[v > 4].tolist() == [5, 6]
    ag.function(lambda: v.__setitem__(v[:, 0] > 1, [8, 9]))()
    assert v.tolist() == [[1, 5], [8, 9]]


@pytest.mark.parametrize("use", [ag.unique_values, lambda x: ag.repeat(x, x.astype(ag.int32))])
def test_a_trace_is_refused_with_the_cure(use):
    for transform in ag.function, ag.vmap:
        with pytest.raises(ag.errors.TraceError, match=r"depends on data.*dependent.py:\d+.*ag\.where"):
            transform(use)(ag.ones((2, 2)) if transform is ag.vmap else ag.ones(2))


@pytest.mark.parametrize("form", [np.array, ag.asarray, list])
def test_a_captured_mask_does_not_go_stale(form):
    mask = form([True, False, False])

    @ag.function
    def chosen(x):
        for _ in range(2):
            x = ag.where(mask, x, -1)
        return ag.cond(x[0] < 9, lambda: x[mask], lambda: -x[mask])

    x = ag.arange(3)
    assert chosen(x).tolist() == chosen(x).tolist() == [0] and chosen.trace_count == 1
    mask[2] = True
    assert chosen(x).tolist() == [0, 2]
    mask = form([False, True, True])
    assert chosen(x).tolist() == [1, 2]


def test_a_mask_that_the_function_changes_itself_is_traced_once():
    @ag.function
    def prefixes(x):
        mask, sums = np.zeros(3, bool), []
        for at in range(3):
            mask[at] = True
            sums.append(x[mask].sum())
        return ag.stack(sums)

    x = ag.arange(1, 4)
    assert prefixes(x).tolist() == prefixes(x).tolist() == [1, 3, 6] and prefixes.trace_count == 1


@pytest.mark.parametrize("array", [X, X[:0]], ids=["floats", "empty"])
def test_nonzero_and_unique(array, device):
    x = ag.asarray(array)
    for found in ag.nonzero(x), ag.where(x):
        for actual, expected in zip(found, np.nonzero(array), strict=True):
            assert_same_bits(actual, expected)
            assert actual.device == x.device
    expected = np.unique(array, True, True, True, equal_nan=False)
    everything = ag.unique_all(x)
    for actual, each in zip(everything, expected, strict=True):
        np.testing.assert_array_equal(actual.numpy(), each, strict=True)
    assert_same_bits(ag.unique_values(x), everything.values)
    assert_same_bits(ag.unique_counts(x).counts, everything.counts)
    assert_same_bits(ag.unique_inverse(x).inverse_indices, everything.inverse_indices)


def test_repeat_by_a_tensor():
    x = ag.asarray(X)
    for counts in [2, 0, 1], [2]:
        assert_same_bits(ag.repeat(x, ag.asarray(counts, ag.uint8), 0), np.repeat(X, counts, 0))


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        (lambda x: x[x > 1], [0, 1, 1, 1]),
        (lambda x: x.at[x > 2].set(x[:2]), [2, 2, 0, 0]),
        (lambda x: x.at[x > 2].set(x[0]), [3, 1, 0, 0]),
        (ag.unique_values, [1, 1, 1, 0]),
        (lambda x: ag.repeat(x, ag.asarray([3, 0, 1, 2])), [3, 0, 1, 2]),
    ],
)
def test_gradients_flow_through_what_is_selected(select, expected):
    x, counts = ag.asarray([1.0, 2.0, 3.0, 3.0]), np.array(expected)
    first = ag.grad(lambda x: (select(x) ** 2).sum())
    assert first(x).tolist() == (2 * counts * x).tolist()
    assert ag.jvp(first, [x], [ag.ones(4)])[1].tolist() == (2 * counts).tolist()


def test_each_is_one_op_to_a_callback():
    x, seen = ag.asarray([3, 0, 3]), []
    mask = x > 0
    with ag.op_callback(lambda name, *_, **__: seen.append(name)):
        x[mask], ag.nonzero(x), ag.repeat(x, x), ag.unique_counts(x).counts, ag.top_k(x, 1).indices
    assert seen == ["getitem", "nonzero", "repeat", "unique_counts", "top_k"]
