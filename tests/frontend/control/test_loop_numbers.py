"""A Python number in a loop's carry is as precise as in a Python loop, and takes the dtype that it meets."""

import numpy as np
import pytest
from support import assert_same_bits, both_ways

import agog as ag

STEPS = 30


def test_a_clock_does_not_drift():
    def step(state, _):
        t, total = state
        return (t + 0.001, total + 0.001 * ag.cos(t)), None

    def run(total):
        return ag.scan(step, (0.0, total), length=100_000)[0]

    for call in run, ag.function(run):
        t, total = call(ag.zeros((), ag.float64))
        assert total.item() == pytest.approx(-0.5063, abs=1e-4) and t.item() == pytest.approx(100, abs=1e-9)
        t, total = call(ag.zeros(()))
        assert_same_bits(t, np.float32(100))
        assert total.dtype == ag.float32 and total.item() == pytest.approx(-0.5063, abs=1e-4)


def test_nor_does_it_in_a_staged_body_or_with_a_step_that_changes():
    @ag.function
    def step(state, dt):
        t, total = state
        return (t + dt, total + dt * ag.cos(t)), None

    @ag.function
    def run(dt):
        return ag.scan(lambda state, _: step(state, dt), (0.0, ag.zeros((), ag.float64)), length=100_000)[0][
            0
        ]

    assert [run(dt).item() for dt in (0.001, 0.002, 0.003)] == pytest.approx([100, 200, 300], abs=1e-8)
    assert run.trace_count == 2


def choose(flag, first, second):
    return ag.cond(flag, first, second) if isinstance(flag, ag.Tensor) else first() if flag else second()


def repeat(step, state, count, in_python):
    if not in_python:
        return ag.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(s[1])), (0, state))[1]
    for _ in range(count):
        state = step(state)
    return state


# Each has the start of a number, and a function of it and a tensor that gives the next of both.
BODIES = {
    "clock": (0.0, lambda t, x: (t + 0.1, x + t)),
    "passed on": (0.1, lambda dt, x: (dt, x + dt * x)),
    "counter": (0, lambda i, x: (i + 1, x + i * 0.1 - i / 7)),
    "int that becomes a float": (0, lambda t, x: (t + 0.1, x - t)),
    "operators": (0.3, lambda t, x: (abs(-t) ** 2 % 0.7 + (t > 0.2) * 0.1 + 1 / (t + 9), x + t)),
    "other ops": (0.1, lambda t, x: (t * 1.1, ag.where(x > 2, t, ag.maximum(x, t)) + ag.asarray(t, x.dtype))),
    "stored": (0.1, lambda t, x: (t + 0.1, x.at[0].set(t) + ag.full_like(x, t) + ag.stack([t, x[1]]))),
    "branch": (0.0, lambda t, x: (choose(t < 1, lambda: t + 0.1, lambda: 0.3), x + t)),
    "checkpoint": (0.0, lambda t, x: (ag.checkpoint(lambda t: t + 0.1)(t), x + t)),
    "inner loop": (
        0.0,
        lambda t, x: repeat(lambda s: (s[0] + 0.1, s[1] + s[0]), (t, x), 2, type(t) is float),
    ),
    "meets a tensor": (0.1, lambda t, x: (t + x[0] / 64, x)),
    "meets a function": (0.5, lambda t, x: (ag.sin(t), x)),
}


@both_ways
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_clock_gives_the_bits_of_a_python_loop(device, stage, dtype):
    assert_like_python(stage, "clock", dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BODIES)
def test_other_numbers_give_the_bits_of_a_python_loop(name, dtype):
    assert_like_python(ag.function, name, dtype)


def assert_like_python(stage, name, dtype):
    (start, body), x = BODIES[name], ag.asarray([1.0, 0.3], dtype)
    number, expected = repeat(lambda s: body(*s), (start, x), STEPS, in_python=True)
    if isinstance(number, float):
        number = np.array(number, "float64" if dtype == "float64" else "float32")

    def loops(x):
        scanned = ag.scan(lambda s, _: (body(*s), None), (start, x), length=STEPS)[0]
        return scanned, repeat(lambda s: body(*s), (start, x), STEPS, in_python=False)

    for found in stage(loops)(x):
        ag.tree.map(assert_same_bits, found, (number, expected))


def test_a_condition_sees_the_exact_number():
    assert ag.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 0.1, s[1] + 1), (0.0, 0))[1] == 11


def test_a_complex_number_stays_exact():
    z, total = ag.scan(
        lambda s, _: ((s[0] * (0.6 + 0.8j), s[1] + s[0]), None), (1j, np.complex128(0)), length=99
    )[0]
    assert z.item() == pytest.approx(1j * (0.6 + 0.8j) ** 99, abs=1e-13) and total.dtype == ag.complex128


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_stacked_numbers_are_rounded_once(dtype):
    def run():
        return ag.scan(lambda s, _: ((s[0] + 0.1, s[1]), s[0]), (0.0, ag.zeros((), dtype)), length=STEPS)[1]

    expected = np.cumsum([0] + [0.1] * (STEPS - 1)).astype(dtype)
    assert_same_bits(run(), expected)
    with ag.run_functions_eagerly():
        assert_same_bits(run(), expected)


def test_a_number_is_still_a_tensor_to_the_body():
    def step(t, _):
        with ag.GradientTape() as tape:
            tape.watch(t)
            y = t * t + ag.cond(t > 9, lambda: t, lambda: 3 * t)
        views = t[None], t.reshape(1), t.sum(), t.astype(ag.float16), ag.asarray([t, 1]), ag.zeros_like(t)
        return t + 1, (tape.gradient(y, t), ag.grad(ag.square)(t), [x.sum() for x in views])

    taped, transformed, views = ag.scan(step, 1.0, length=2)[1]
    assert taped.tolist() == [5, 7] and transformed.tolist() == [2, 4]
    assert [x.tolist() for x in views] == [[1, 2]] * 4 + [[2, 3], [0, 0]]


def test_gradients_and_vmap_pass_through_a_loop_with_a_clock():
    def run(x):
        return ag.scan(lambda s, _: ((s[0] + 0.1, s[1] * s[0]), None), (1.0, x), length=3)[0][1]

    assert ag.vmap(ag.grad(run))(np.ones(2)).tolist() == pytest.approx([1.1 * 1.2] * 2, rel=1e-15)
