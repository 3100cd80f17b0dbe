"""A long loop that appends to a list is compiled as a loop, and keeps Python's meaning."""

import copy
import dataclasses

import numpy as np
import pytest

import agog as ag
from agog.frontend import tree

STEPS = 40


def after_each_step(y):
    ys = [y]
    for _ in range(STEPS):
        y = y * 0.9 + 1
        ys.append(y)
    return ys, y


def before_each_step(y):
    ys = []
    for _ in range(STEPS):
        ys.append(y)
        y = y * 0.9 + 1
    return ys, y


def copies_and_numbers(y):
    y, t, rows, times = y.copy(), 0.0, [], []
    for i in range(3, 3 + 2 * STEPS, 2):
        y[0] += y[1]
        t += 0.1
        rows.append((i, y.copy(), {"sum": y.sum()}, "text", None))
        times.append(t)
        times.append(-t)
    return rows, times


@dataclasses.dataclass
class Log:
    state: object
    losses: list


def through_attributes(y):
    log = Log(y, [])
    for _ in range(STEPS):
        log.state = log.state / 2
        log.losses.append(log.state.sum())
    return log.losses


def written_afterwards(y):
    ys, y = after_each_step(y)
    y[0] = -1
    ys[5][1] = -2
    return ys, y


def comprehensions(y):
    table = np.arange(2.0 * STEPS).reshape(STEPS, 2)
    scaled = [y * i for i in range(STEPS)]
    nested = [[(k + a * b * y).sum() for a, b in table] for k, _ in enumerate("ab")]
    return scaled, nested, [i * 2 for i in range(STEPS)], [a + b for a, b in zip(y, table[0], strict=True)]


ROLLED = (
    after_each_step,
    before_each_step,
    copies_and_numbers,
    through_attributes,
    written_afterwards,
    comprehensions,
)


def one_array_again_and_again(y):
    y, ys = y.copy(), []
    for _ in range(STEPS):
        y[0] += 1
        ys.append(y)
    return ys


def written_in_the_next_step(y):
    y, ys = y.copy(), []
    for _ in range(STEPS):
        y[0] = 7
        y = y + 1
        ys.append(y)
    return ys


def kept_for_two_steps(y):
    older, old, ys = y + 0, y + 1, []
    for _ in range(STEPS):
        older[0] = 0
        older, old = old, old + 1
        ys.append(old)
    return ys


def in_two_lists(y):
    before, after = [], []
    for _ in range(STEPS):
        before.append(y)
        y = y + 1
        after.append(y)
    after[20][0] = -1
    return before, after


def unchanged_on_some_paths(y):
    ys = []
    for i in range(STEPS):
        if i % 2:
            y = y + 1
        ys.append(y)
    ys[21][0] = -1
    return ys


def reads_the_list(y):
    ys = [y]
    for _ in range(STEPS):
        ys.append(ys[-1] + len(ys))
    return ys


def sums_the_list(y):
    ys = [y]
    for _ in range(STEPS):
        ys.append(sum(ys) / 2)
    return ys


def one_list_again_and_again(y):
    row, ys = [y.sum()], []
    for _ in range(STEPS):
        ys.append(row)
    row[0] = 5
    return ys


def on_some_steps(y):
    ys = []
    for i in range(STEPS):
        y = y + 1
        if i % 8 == 0:
            ys.append(y)
    return ys


def numbers_that_are_needed(y):
    sizes = []
    for i in range(STEPS):
        y = y + 1
        sizes.append(i % 2 + 1)
    return y[: sizes[3]].reshape(sizes[3], 1), {sizes[0]: 0}


def closures_and_views(y):
    table = np.zeros((STEPS, 2))
    rows = [row for row in table]
    rows[3][0] = y[0].item()
    return [f() for f in [lambda: i for i in range(STEPS)]], table  # noqa: B023


def new_lists_inside_tuples(y):
    ys = []
    for _ in range(STEPS):
        ys.append((y.sum(), ("notes", [])))
    ys[3][1][1].append(1)
    return ys


UNROLLED = (
    new_lists_inside_tuples,
    closures_and_views,
    one_array_again_and_again,
    written_in_the_next_step,
    kept_for_two_steps,
    in_two_lists,
    unchanged_on_some_paths,
    reads_the_list,
    sums_the_list,
    one_list_again_and_again,
    on_some_steps,
    numbers_that_are_needed,
)


def outcome(function, y):
    leaves, structure = tree.flatten([function(y), y])
    arrays = [id(x) for x in leaves if isinstance(x, np.ndarray | ag.Tensor) and x.ndim]
    return structure, list(map(type, leaves)), list(map(arrays.index, arrays)), leaves


@pytest.mark.parametrize("make", [np.array, ag.asarray])
@pytest.mark.parametrize("function", [*ROLLED, *UNROLLED])
def test_the_lists_hold_what_python_puts_there(function, make):
    y, staged = make(np.array([1.0, 2.0])), ag.function(function)
    (*expected, values), (*found, leaves) = (outcome(each, copy.copy(y)) for each in (function, staged))
    assert found == expected
    for ours, theirs in zip(leaves, values, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert function not in ROLLED or "ag.for" in staged.trace(y).ir("traced")


def test_a_list_from_outside_grows_on_each_call():
    log = []

    @ag.function
    def run(x, steps):
        for _ in range(steps):
            x = x + 1
            log.append(x * 2)

    for steps in 40, 40, 41, 43:
        run(ag.asarray(0), steps)
    assert [x.item() for x in log] == [2 * k + 2 for steps in (40, 40, 41, 43) for k in range(steps)]


@pytest.mark.parametrize(("make", "stack"), [(np.array, np.array), (ag.asarray, ag.stack)])
def test_the_code_for_a_stacked_list_and_its_gradient_does_not_grow_with_it(make, stack):
    def loss(y, steps):
        ys = [y]
        for _ in range(steps):
            y = y * 0.99
            ys.append(y)
        return (stack(ys) ** 2).sum()

    y, staged = make(np.array([1.0, 2.0])), ag.function(ag.value_and_grad(loss))
    assert len({len(staged.trace(y, steps).ir("optimized").splitlines()) for steps in (50, 100)}) == 1
    value, gradient = staged(y, 50)
    factor = sum(0.99 ** (2 * k) for k in range(51))
    np.testing.assert_allclose([value, *gradient], [5 * factor, 2 * factor, 4 * factor])
