"""`for` and `while`: which become loops of the IR, which unroll, and that both keep Python's meaning."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support.converting import agrees, assert_same, keeps_state, line_of, op_names, refusal

import agog as ag

COUNTS = 0, 1, 6, 27
DATA = np.random.default_rng(0).normal(size=(2, 40)).astype("f").tolist()


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def ranges(n):
    a = b = c = 0
    for i in range(n):
        a += i
    for i in range(n, -3, -2):
        b = b * 2 % 1001 + i
    for i in range(1, 9, n - 1):
        c += i
    return a, b, c


def jumps(n):
    total = 0.0
    for i in range(n):
        if i % 2:
            continue
        for j in range(i):
            if j > 3:
                break
            total += j / 2
        else:
            total += 100
        if total > 500:
            break
    else:
        total = -total
    return total


def returns_from_a_nest(n):
    for i in range(n):
        j = 0
        while j < i:
            if i * j > 11:
                return i, j
            j += 1
    return -1, -1


def while_true(n):
    k = 0
    while True:
        k += 3
        if k > n:
            return k


def while_else(n):
    while (n := n - 2) > 0:
        if n == 5:
            break
    else:
        return n * 100
    return n


def counts(n):
    for k in itertools.count(2):
        if k * k > n:
            break
    return k


def index_afterwards(n):
    for i in range(n):
        last = i * 2
    return i, last


def reads_the_step_before(n):
    total = 0
    for i in range(n):
        if i > 0:
            total += previous  # noqa: F821
        previous = i * i  # noqa: F841
    return total


def breaks_out_of_a_list(n):
    found = "none"
    for name, limit in zip(["a", "bb", "ccc"], [1, 5, 9], strict=True):
        found = len(name)
        if n < limit:
            break
    return found


def fills(n):
    out = ag.zeros(30, ag.int32)
    for i in range(n):
        out[i] = out[i - 1] + i
    return out


def goes_out_of_bounds(n):
    x, total = ag.arange(10), 0
    for i in range(n):
        total += int(x[i])
    return total


def swaps(n):
    a, b = ag.arange(4.0), ag.zeros(4)
    for _ in range(n):
        for i in range(1, 3):
            b[i] = (a[i - 1] + a[i + 1]) / 2
        a, b = b, a
    a[0] = 7
    return a, b


def state_in_a_dict(n):
    state = {"x": ag.ones(2), "n": 0, "name": "s"}
    for _ in range(n):
        state = {**state, "x": state["x"] * 1.5, "n": state["n"] + 1}
    return state


def closure_in_the_body(n):
    x = ag.asarray(1.0)
    for i in range(n):
        scale = 1 + i / 10

        def scaled(y):
            return y * scale  # noqa: B023

        x = ag.sin(scaled(x))
    return x


def slices(n):
    x, total = ag.arange(30.0), 0.0
    for i in range(n):
        for value in x[i:n]:
            total += float(value)
    return total


WITH_A_TRACED_COUNT = [
    *(collatz, ranges, jumps, returns_from_a_nest, while_true, while_else, counts, index_afterwards),
    *(reads_the_step_before, breaks_out_of_a_list, fills, goes_out_of_bounds, swaps, state_in_a_dict),
    *(closure_in_the_body, slices),
]


@pytest.mark.parametrize("function", WITH_A_TRACED_COUNT)
def test_a_traced_count(function):
    agrees(function, *COUNTS)


def rows(x):
    total = 0.0
    for value in x:
        total = total * 0.5 + value
    return total


def sequences(x):
    total = 0.0
    for i, (a, b, k) in enumerate(zip(x, reversed(x), range(3, 99), strict=False), start=1):
        total += a * b / (i + k)
    return total


def total_changes_shape(x):
    total = 0
    for i in range(len(x)):
        total = total + x * x[i]
    return total.sum()


def starts_at_none(x):
    best = None
    for value in x:
        if best is None or value > best:
            best = value
    return best


def python_while(x):
    i, total = 0, 0.0
    while i < len(x):
        total += ag.sin(x[i])
        i += 1
    return total


def clock(x):
    t, y = 0.0, x[0]
    for _ in range(len(x)):
        y, t = y + ag.sin(t) * x[1], t + 0.001
    return y * (t - 0.001 * len(x) + 1)


def sorts(x):
    x = x.copy()
    for i in range(1, len(x)):
        value, j = x[i], i - 1
        while j >= 0 and x[j] > value:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = value
    return x @ ag.arange(len(x))


def short_nest(x):
    total = 0.0
    for i in range(20):
        for j in range(20):
            for k in range(20):
                total += x[i] * x[j] * x[k] / 100
    return total


def parameters_in_a_list(x):
    weights = [x[0], x[1]]
    for value in x:
        gradients = ag.grad(lambda w, value=value: (w[0] * value + w[1]) ** 2)(weights)
        weights = [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)]
    return weights[0] + weights[1]


ROLLED = (
    rows,
    sequences,
    total_changes_shape,
    starts_at_none,
    python_while,
    clock,
    sorts,
    parameters_in_a_list,
)


@pytest.mark.parametrize("function", [*ROLLED, short_nest])
def test_python_bounds_and_gradients(function):
    agrees(function, *DATA)
    staged = ag.function(ag.grad(function))
    assert_same(staged(ag.asarray(DATA[0])), ag.grad(function)(ag.asarray(DATA[0])), 1e-3)


@pytest.mark.parametrize("function", ROLLED)
def test_the_graph_does_not_grow_with_the_count(function):
    few, many = (op_names(ag.function(function), np.ones(size, "f")) for size in (50, 50_000))
    assert few == many and len(few) < 150


def test_short_loops_in_one_another_do_not_multiply():
    assert len(op_names(ag.function(short_nest), DATA[0])) < 1000


def test_a_short_loop_unrolls():
    assert "ag.for" not in op_names(ag.function(rows), [1.0, 2.0, 3.0])


def test_a_short_loop_of_rejection_samplers_rolls():
    def chain(shape):
        for _ in range(30):
            shape = ag.random.gamma(shape + 1)
        return shape

    names = op_names(ag.function(chain), 1.0)
    assert "ag.for" in names and names.count("ag.while") == 1


def test_a_billion_steps_of_python_numbers_compile():
    def f(x):
        total = 0.0
        for i in range(10**9):
            total += 1 / (1 + i)
        return x * total

    assert "ag.for" in op_names(ag.function(f), 1.0)


def test_a_count_that_changes_is_not_traced_again():
    def f(x, n):
        for i in range(n):
            x = x + i
        return x

    staged = ag.function(f)
    for n in 40, 50, 60, 1000, 77, 3, 0:
        assert staged(ag.asarray(0), n) == n * (n - 1) // 2
    assert staged.trace_count <= 4


def test_state_is_carried():
    def run(state, x):
        for value in x:
            state.mean += (value - state.mean) / (state.count + 1)
            state.count += 1
        return state.count

    staged = keeps_state(run, SimpleNamespace(mean=ag.asarray(0.0), count=0), *DATA, *DATA)
    assert staged.trace_count <= 3


def test_an_optimiser_and_the_random_stream():
    def train():
        ag.random.seed(0)
        model = ag.nn.Linear(2, 1)
        optimiser = ag.optim.Adam(model.parameters(), 0.1)

        def run(x):
            for _ in range(50):
                noisy = x + ag.random.normal(x.shape)
                optimiser.step(ag.grad(lambda m, noisy=noisy: (m(noisy) ** 2).sum())(model))
            return model(x)

        return run

    expected, staged = train()(ag.ones((3, 2))), ag.function(train())
    assert_same(staged(ag.ones((3, 2))), expected, 1e-4)
    assert "ag.for" in op_names(staged, np.ones((3, 2), "f"))


# These need the values of Python numbers, or change Python objects. Most of them have to unroll.


def indexes_a_list(x):
    scales = [1 + k / 100 for k in range(40)]
    for i in range(40):
        x = x * scales[i]
    return x


def grows(x):
    for _ in range(40):
        x = ag.concat([x.reshape(-1), ag.ones(1)])
    return x


def makes_keys(x):
    table = {}
    for i in range(40):
        table[f"k{i % 2}"] = x = x + 1
    return table


def needs_the_count_afterwards(x):
    n = 0
    for _ in range(40):
        x, n = x + 1, n + 1
    return ag.ones(n) * x


def catches_what_tracing_raises(x):
    names = {3: 10.0}
    for i in range(40):
        try:
            x = x + names[i]
        except Exception:
            x = x + 1
    return x


def takes_from_an_iterator(x):
    items = (k * k for k in range(100))
    for _ in range(40):
        x = x + next(items)
    return x, next(items)


def big_ints(x):
    factorial, total = 1, 0.0
    for i in range(1, 40):
        factorial *= i
        total += x / float(factorial) + x / float(2**i << 40)
    return total, factorial


def only_python(x):
    a, b = 0, 1
    for _ in range(200):
        a, b = b, a + b
    while b > 1:
        b //= 3
    return x, a, b


def numpy_arrays(x):
    a, b = np.zeros(2), np.zeros(40)
    for i in range(40):
        a = a + i
        b[i] = i
    return x, a, b


def asks_for_types(x):
    for i in range(40):
        x = x + isinstance(i, int) + (type(i / 2) is float) + hasattr(i, "shape") + np.isscalar(i)
    return x


def aliases_what_it_writes(x):
    a = ag.zeros(40)
    best = a
    for i in range(40):
        a[i] = x + best.sum()
        best = a if i else a + 1
    return best


HARD_TO_ROLL = [
    *(indexes_a_list, grows, makes_keys, needs_the_count_afterwards, catches_what_tracing_raises),
    *(takes_from_an_iterator, big_ints, only_python, numpy_arrays, asks_for_types, aliases_what_it_writes),
]


@pytest.mark.parametrize("function", HARD_TO_ROLL)
def test_a_loop_that_is_hard_to_roll_keeps_its_meaning(function):
    agrees(function, 1.0, 2.0)


def test_an_attempt_leaves_no_effect():
    def f(state, x):
        for i in range(40):
            state.calls += 1
            state.log.append(state.calls)
            x = x * state.scales[i]
        return x

    keeps_state(f, SimpleNamespace(calls=0, log=[], scales=[1.01] * 40), 1.0, 2.0)


def test_an_init_scope_runs_once_for_each_step():
    calls = itertools.count()

    def f(x):
        for _ in range(40):
            with ag.init_scope():
                step = next(calls)
            x = x + step
        return x

    assert ag.function(f)(ag.asarray(0)) == sum(range(40)) and next(calls) == 40


def test_layers_that_a_loop_makes_get_the_same_weights():
    def weights(stage):
        ag.random.seed(3)
        made = []

        def f(x):
            for _ in range(0 if made else 34):
                made.append(ag.Variable(ag.random.normal(())))
            return x + made[-1]

        return stage(f)(ag.asarray(0.0))

    assert_same(weights(ag.function), weights(lambda f: f))


def test_a_generator_is_closed_at_the_break():
    def f(x):
        log = []

        def items():
            try:
                yield from range(5)
            finally:
                log.append("closed")

        for k in items():
            if k == 2:
                break
        return x, list(log)

    agrees(f, 1.0)


# Refusals


def changes_shape(n):
    x = ag.ones(1)
    for _ in range(n):
        x = ag.concat([x, x])
    return x


def appends_for_a_traced_count(n):
    ys = []
    while n > 0:
        ys.append(n)
        n = n - 1
    return ys


def comprehension(n):
    return [k for k in range(n)]


def breaks_out_of_a_generator(n):
    for k in (k for k in range(5)):
        if k > n:
            break
    return k


def writes_to_an_argument(n):
    for _ in range(n):
        n[...] = 0
    return n


def keeps_the_best(n):
    x = ag.zeros(3)
    best = x + 1
    for i in range(n):
        x[i] = best.sum()
        if i == 1:
            best = x
    return best


def writes_through_a_variable(n):
    x = y = ag.zeros(3)
    for i in range(n):
        y[i] = 1
        y = y * 2
    return x


def indexes_a_list_by_a_count(n):
    total = 0
    for i in range(n):
        total += [abs, int, round][i](n)
    return total


def names_a_step(n):
    table = {}
    for i in range(n):
        table = {"last": len(f"{i}")}
    return table


REFUSED = {
    changes_shape: ("for _", r"`x` is float32 of shape \(1,\) before a step, but float32 of shape \(2,\)"),
    appends_for_a_traced_count: ("ys.append", r"ys\.append"),
    comprehension: ("return", "with a `for` statement"),
    breaks_out_of_a_generator: ("for k", "iterator"),
    writes_to_an_argument: ("n[...]", r"x\.copy\(\)"),
    keeps_the_best: ("for i", "`best` may be the same tensor"),
    writes_through_a_variable: ("for i", "may be the same"),
    indexes_a_list_by_a_count: ("total +=", r"ag\.asarray\(data\)\[i\]"),
    names_a_step: ("len(", "making text"),
}


@pytest.mark.parametrize("function", REFUSED)
def test_refusals_name_the_line(function):
    text, pattern = REFUSED[function]
    message = refusal(function, 3)
    assert line_of(function, text) in message and re.search(pattern, message), message


def trajectory(rates, first=0, step=1):
    y, states = rates[:2], ag.ones((50, 2)) * rates[2]
    for i in range(first, 45)[::step]:
        states[i] = y
        y = ag.sin(y * rates[2]) + y / 2
    return states[::7]


@pytest.mark.parametrize("first, step", [(0, 1), (3, 1), (-2, 1), (1, -1)])
def test_the_rows_of_a_jacobian_share_one_forward_pass(first, step):
    staged = agrees(ag.jacrev(lambda rates: trajectory(rates, first, step)), [0.3, 0.5, 0.9])
    assert "ag.vjp" not in op_names(staged, [0.3, 0.5, 0.9])


def test_a_hessian_through_a_loop_that_fills_and_reads_an_array():
    def f(rates):
        states = ag.ones(40) * rates[0]
        for i in range(1, 40):
            states[i] = ag.sin(states[i - 1] * rates[1]) + 0.5
        return ag.sum(states) + ag.sum(trajectory(rates))

    agrees(ag.hessian(f), [0.3, 0.5, 0.9])


def test_large_arrays_that_trade_places_give_pythons_values_and_gradients():
    def wave(u, first, last):
        before, now, after = u.copy(), u * 2, np.zeros_like(u)
        for step in range(first, last):
            after[1:-1] = now[2:] + now[:-2] - before[1:-1] / (step + 9)
            before, now, after = now, after, before
        return now @ np.arange(len(u)) + before.sum()

    u, direction = np.random.default_rng(0).random((2, 300))
    staged = ag.function(ag.value_and_grad(wave))
    for bounds in (0, 0), (5, 2), (1, 2), (-2, 1), (2, 9), (0, 8):
        value, gradient = staged(u, *map(ag.asarray, bounds))
        np.testing.assert_allclose([value, gradient @ direction], [wave(x, *bounds) for x in (u, direction)])
