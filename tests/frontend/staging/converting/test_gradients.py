"""Gradients through run-time branches and loops are the eager tape's, which never visits an unused value."""

import contextlib

import pytest
from support.converting import agrees, assert_same, line_of, refusal

import agog as ag


def before_a_branch(x):
    y = ag.sqrt(ag.stack([x, x]))
    y = ag.tanh(y @ y) * x
    return y if x > 0 else x * 2


def before_no_step(x):
    y, total = ag.sin(ag.log(x)) * x, x
    for _ in range(int(x)):
        total = total + y
    return total


def beside_a_used_result(x):
    y, z = (ag.sin(ag.sqrt(x)), x * 2) if x < 1 else (x, x)
    return y if x > 0 else z


def overwritten(x):
    for _ in range(40):
        last = ag.sin(ag.sqrt(x))
        x = x + 1
    return last


def in_a_step(x):
    total = x
    for i in range(40):
        y = ag.cos(ag.log(x + i))
        total = max(total, y * 5)
    return total


@pytest.mark.parametrize(
    "function", [before_a_branch, before_no_step, beside_a_used_result, overwritten, in_a_step]
)
def test_an_unused_value_puts_no_nan_in_a_gradient(function):
    def taped(x):
        with ag.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    gradients = ag.grad(ag.function(function)), ag.function(taped)
    for x in map(ag.asarray, (-1.5, 2.0)):
        expected = ag.grad(function)(x)
        assert ag.isfinite(expected)
        for gradient in gradients:
            assert_same(gradient(x), expected)


V, W = ag.Variable(2.0), ag.Variable(3.0)


def on_one_path(x, **options):
    with ag.GradientTape() as tape:
        y = V * x if x > 0 else V * W
    return tape.gradient(y, [V, W], **options)


def in_a_loop_that_may_not_run(x, **options):
    with ag.GradientTape() as tape:
        y = V * x
        for _ in range(int(x)):
            y = y * W
    return tape.gradient(y, [V, W], **options)


@pytest.mark.parametrize("function", [on_one_path, in_a_loop_that_may_not_run])
def test_a_gradient_that_is_none_on_some_paths_is_refused(function):
    message = refusal(function, 1.0)
    assert line_of(function, "tape.gradient") in message and "source 1" in message
    agrees(lambda x: function(x, unconnected_gradients="zero"), -1.0, 2.0)


def test_a_gradient_that_is_there_on_every_path_or_on_none():
    def f(x):
        with ag.GradientTape() as tape:
            y = x
            for _ in range(40):
                y = y * V if y < 5 else y - V
        return tape.gradient(y, [V, W])

    agrees(f, 1.0, 9.0)


def test_a_tape_under_a_branch_is_not_carried_to_the_next_with():
    def f(x):
        if x > 0:
            with ag.GradientTape() as tape:
                y = V * x
            x = tape.gradient(y, V)
        with contextlib.nullcontext(x * 2) as tape:
            return tape

    agrees(f, -1.0, 2.0)
