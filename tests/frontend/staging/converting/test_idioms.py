"""Common ways to write a search, a first step, a fold or a test."""

import itertools
import math

import numpy as np
import pytest
from support.converting import agrees, line_of, op_names, refusal

CALLS = ([1.0, -2.0, 3.0, 0.5], 4), ([-1.0, -2.0, 3.0, -4.0], 2), ([5.0, 1.0, 1.0, 2.0], 0), ([5.0] * 4, 1)


def returns_a_constant(x, n):
    for i in range(n):
        if x[i] > 2:
            return 7
    return -1


def returns_what_it_writes(x, n):
    y = x.copy()
    for i in range(n):
        y[i] *= 2
        if y[i] > 2:
            return y
    return y + 1


def starts_with_none(x, n):
    total, last, older = x[0], None, None
    for i in range(n):
        if older is not None:
            if older > 2:
                break
            total = total + older
        older, last = last, x[i]
    else:
        total = -total
    return total


def starts_with_zero(x, n):
    velocity = 0
    while n > 0:
        velocity = 0.9 * velocity + x
        x, n = x - 0.1 * velocity, n - 1
    return x


def raises_in_the_first_step(x, n):
    last = None
    for i in range(n):
        if last is None and x[i] < 0:
            raise ValueError("first")
        if last is not None and last > 2:
            raise ValueError("later")
        last = x[i]


def folds(x, n):
    rows = [sum((x[j] for j in range(n) if x[j] > i), x[0]) for i in range(2)]
    return rows, any(v > 4 for v in x), all(x[i] > 0 for i in range(n)), any(x > 4), all([x[0] > 0, n])


def folds_nothing(x, n):
    return max(x[i] for i in range(n)), min([v for v in x if v > 0])


def matches(x, n):
    match int(n):
        case 0 | 1:
            return x
        case 2 if x[0] > 0:
            return x * 2
    match x[0], "a":
        case (_, "b"):
            return x * 3
        case (first, _) if first > 0:
            return x + first
        case _:
            return -x


def names_in_a_test(x, n):
    y = x[0]
    while y > 4 or (half := y / 2) > 0.1:
        y = y / 2
    if n > 0 and (last := x[n - 1]) > 0:
        return last
    return half


def goes_over_a_grid(x, n):
    total = x[0]
    for i, j in itertools.product(range(n), range(3, 0, -1)):
        total += x[i] * j
    for i, j in np.ndindex(2, 4):
        if x[j] > 2 + i:
            break
    return total, i, j


SIZES = 1, 4


def uses_numbers(x, n):
    k, z = int(n), complex(x[0], 2) ** 2
    found = k in range(6, 0, -2), k not in {0, 1}, n in SIZES, (k > 1) is True, math.isclose(x[0], 1)
    return found, z.real, z.imag, k.real, [0.5, 1.5, 2.5][k - 1]


class Sign:
    def __init__(self, x):
        self.x = x

    def __bool__(self):
        return bool(self.x > 0)

    def __neg__(self):
        return self.x if self.x < 0 else -self.x


def asks_an_object(x, n):
    return x if Sign(x[0]) else -x


@pytest.mark.parametrize(
    "function",
    [
        *(
            returns_a_constant,
            returns_what_it_writes,
            starts_with_none,
            starts_with_zero,
            raises_in_the_first_step,
        ),
        *(folds, folds_nothing, matches, names_in_a_test, goes_over_a_grid, uses_numbers, asks_an_object),
    ],
)
def test_it_means_what_it_does_in_python(function):
    agrees(function, *CALLS)


def test_a_loop_around_a_fold_is_rolled():
    def f(x):
        total = x[0]
        for i in range(1000):
            total = total * 0.5 + sum(x[j] for j in range(i % 4))
        return total

    assert op_names(agrees(f, CALLS[0][0]), CALLS[0][0]).count("ag.for") == 2


def test_a_method_that_python_calls_has_a_cure():
    message = refusal(lambda x: -Sign(x), 1.0)
    assert line_of(Sign.__neg__, "return") in message and "__neg__ was not converted" in message
