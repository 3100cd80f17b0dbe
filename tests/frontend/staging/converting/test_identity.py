"""Which object a variable holds after a run-time branch or loop: swapped arrays, results, and `is`."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from support.converting import agrees, agrees_on_arrays, assert_same, line_of, op_names, refusal

import agog as ag

CALLS = [([1.0, -2.0, 3.0], [0.5, 1.0, -1.0], n) for n in (0, 1, 2, 5)]


def swaps(a, b, n):
    for _ in range(n):
        b[1:] = a[:-1] + 1
        a, b = b, a
    return a


def swaps_unless_it_stops(a, b, n):
    for _ in range(100_000):
        b[1:] = a[:-1] + b[1:]
        if b[1] > n:
            break
        a, b = b, a
    return b


def swaps_in_a_nest(a, b, n):
    for i in range(n):
        for _ in range(i):
            b[1:] = a[:-1] + 1
            a, b = b, a
        b[0] = i
    return a


def rotates_with_its_own(a, b, n):
    c = np.zeros(3)
    for _ in range(n):
        c[1:] = a[:-1] + b[1:]
        a, b, c = b, c, a
    return c


def copies_back(x, _, n):
    a, b = x, x.copy()
    for _ in range(n):
        b[1:] = a[:-1] + 1
        a, b = b, a
    if a is not x:
        x[:] = a


def returns_between_swaps(a, b, n):
    for _ in range(n):
        b += a
        if b[0] > 3:
            return b
        a, b = b, a
    return a


def returns_what_it_writes(a, _, n):
    for _ in range(n):
        a *= 0.5
        if a[2] < 1:
            return a
    raise ValueError("no convergence")


def returns_one_of_them(a, b, n):
    if n > 2:
        return a
    return b if n else a + b


@pytest.mark.parametrize(
    "function",
    [
        *(swaps, swaps_unless_it_stops, swaps_in_a_nest, rotates_with_its_own, copies_back),
        *(returns_between_swaps, returns_what_it_writes, returns_one_of_them),
    ],
)
def test_the_callers_arrays(function):
    assert agrees_on_arrays(function, *CALLS).trace_count == 1


def test_tensors_that_are_swapped():
    def f(a, b, n):
        return returns_between_swaps(swaps(a.copy(), b.copy(), n), b, n).sum()

    assert "ag.for" in op_names(agrees(f, *CALLS), *CALLS[0])
    agrees(ag.grad(f), *CALLS)


def test_attributes_that_are_swapped():
    def run(state, n):
        for _ in range(n):
            state.new[1:] = state.old[:-1] + 1
            state.old, state.new = state.new, state.old

    a, b = np.zeros(3), np.ones(3)
    state = SimpleNamespace(old=a, new=b)
    ag.function(run)(state, ag.asarray(3))
    assert state.old is b and state.new is a
    assert_same([a, b], [np.array([0.0, 2, 2]), np.array([1.0, 1, 3])])


def test_a_chosen_variable_is_returned_itself():
    v = ag.Variable(1.0)
    f = ag.function(lambda x: v if x > 0 else x)
    assert f(ag.asarray(1.0)) is v
    assert_same(f(ag.asarray(-1.0)), ag.asarray(-1.0))


def test_views_of_them_are_not_swapped():
    with pytest.raises(ag.errors.TraceError, match="may or may not be b,"):
        ag.function(lambda a, b, n: swaps(a[1:], b[1:], n))(np.ones(3), np.ones(3), ag.asarray(2))


def test_an_array_that_may_be_a_tensor_is_not_updated_unseen():
    def f(a, x):
        chosen = a if x[0] > 0 else x
        chosen += 1
        return chosen

    with pytest.raises(ag.errors.TraceError, match="NumPy array on one path"):
        ag.function(f)(np.ones(2, "f"), ag.ones(2))


def compares_tensors(x):
    y = x if x > 0 else x * 2
    return y is x


def compares_lists(x):
    a, b = [x], [x * 2]
    chosen = a if x > 0 else b
    return chosen is a


def has_two_names_for_a_list(x):
    if x > 0:
        a = b = [x]
    else:
        a, b = [x * 2], [x * 3]
    a[0] = x * 9
    return b[0]


def changes_a_list_for_a_while(x):
    a, b = [x], [x * 2]
    chosen = a if x > 0 else b
    a.append(x * 5)
    last = chosen[-1]
    a.pop()
    return last


def has_two_orders(x):
    return {"a": x, "b": -x} if x > 0 else {"b": x, "a": -x}


def adds_keys_in_two_orders(x):
    table = {}
    if x > 0:
        table["a"], table["b"] = x, -x
    else:
        table["b"], table["a"] = x, -x
    return list(table.values())


VARIABLES = ag.Variable(1.0), ag.Variable(2.0)


def assigns_to_a_chosen_variable(x):
    chosen = VARIABLES[0] if x > 0 else VARIABLES[1]
    chosen.assign(x)


REFUSED = {
    compares_tensors: ("y is x", "`is`"),
    compares_lists: ("chosen is", "`is`"),
    has_two_names_for_a_list: ("if x", "one of several lists"),
    changes_a_list_for_a_while: ("if x", "one of several lists"),
    has_two_orders: ("if x", r"keys in the order \['a', 'b'\]"),
    adds_keys_in_two_orders: ("if x", "in one order"),
    assigns_to_a_chosen_variable: (".assign", "Write to each Variable"),
}


@pytest.mark.parametrize("function", REFUSED)
def test_refusals_name_the_line(function):
    text, pattern = REFUSED[function]
    message = refusal(function, 1.0)
    assert line_of(function, text) in message and re.search(pattern, message), message
