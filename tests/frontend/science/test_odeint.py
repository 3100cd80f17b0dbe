"""`ag.odeint`. Its loops take long to compile, so most cases share a program or run in the interpreter."""

import traceback
from unittest import mock

import numpy as np
import pytest
import scipy.integrate
from support import interpreted
from support.op_table import EXHAUSTIVE

import agog as ag
from agog.frontend.science import dormand_prince

exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="needs AGOG_TEST_EXHAUSTIVE=1")
LOOSE = {"rtol": 1e-6, "atol": 1e-6}


def general(y, t, p):
    """Its parameters choose among many equations."""
    return p[0] * y + p[1] * y * y + p[2] * ag.cos(t) + p[3] * ag.sqrt(p[4] - t)


def solve(y0, times, linear=0.0, square=0.0, forcing=0.0, root=0.0, edge=1e9, **options):
    p = np.array([linear, square, forcing, root, edge])
    return ag.odeint(general, np.float64(y0), np.array(times, float), p, **options).numpy()


@pytest.mark.parametrize("times", [[0, 0.1, 0.11, 9], [3, 3, 1, 1], [2, 0, -1, -4], [5, 5, 5, 5]], ids=str)
def test_times_in_either_direction_and_repeated(times):
    def exact(t):
        return (np.cos(t) + np.sin(t)) / 2 + np.exp(times[0] - t)

    found = solve(exact(times[0]), times, linear=-1, forcing=1)
    np.testing.assert_allclose(found, exact(np.array(times)), rtol=3e-7, atol=3e-7)
    assert found[0] == exact(times[0])


def test_the_error_follows_the_tolerance():
    times = np.array([0, 1.0, 2.5, 6.0])
    exact = 1 / (1 + 9 * np.exp(-times))
    for tolerance in 1e-4, 1e-8, 1e-12:
        error = abs(solve(0.1, times, linear=1, square=-1, rtol=tolerance, atol=tolerance) - exact).max()
        assert tolerance / 1000 < error < 10 * tolerance
    assert abs(solve(0.1, times, linear=1, square=-1, rtol=1, atol=1, hmax=0.01) - exact).max() < 1e-10
    assert solve(0, times, linear=1, rtol=0, atol=0).tolist() == [0] * 4


@pytest.mark.parametrize(
    "problem",
    [
        {"square": 1},
        {"root": 1, "edge": 1},
        {"linear": 1000},
        {"linear": -300, "forcing": 1, "mxstep": 150},
    ],
    ids=["a pole", "a NaN", "an overflow", "too many steps"],
)
def test_a_failure_gives_nan_from_there_on(problem):
    found = solve(1, [0, 0.5, 3, 4], **problem)
    assert np.isfinite(found[:2]).all() and np.isnan(found[2:]).all()


def test_it_ends_promptly_on_a_stiff_equation_or_a_nan():
    assert np.isnan(solve(1, [0, 1, 2, 3], linear=-1e12)[1:]).all()
    assert np.isnan(solve(np.nan, [0, 1, 2, 3])).all()


def test_nothing_is_evaluated_past_the_last_time():
    assert solve(0, [-0.1, 0.1, 0.2, 0.3], root=1, edge=0.3)[-1] == pytest.approx(0.4**1.5 / 1.5, rel=1e-5)


@pytest.mark.parametrize("times", [[0, 2, 1, 3], [0, 1, 1, 0], [0, np.nan, 1, 2], [0, 1, 2, np.inf]], ids=str)
def test_times_that_are_out_of_order_or_not_finite(times):
    with pytest.raises(ValueError, match="odeint: the times must be finite"):
        solve(1, times)


def test_a_negative_tolerance():
    with pytest.raises(ValueError, match="cannot be negative"):
        solve(1, [0, 1, 2, 3], rtol=-1.0)


def test_the_interpolant_has_order_four():
    a = np.array([(*x, *[0] * (7 - len(x))) for x in ((), *dormand_prince.STAGES)])
    c, (first, *_, last), at = a.sum(1), np.eye(7), 0.3
    assert c[1:] == pytest.approx(dormand_prince.NODES)
    bend = (first - a[-1]) * (1 - at) + (a[-1] - last) * at + np.array(dormand_prince.BULGE) * at * (1 - at)
    weights = (a[-1] + bend * (1 - at)) * at
    trees = np.array([c**0, c, c**2, a @ c, c**3, c * (a @ c), a @ c**2, a @ a @ c])
    assert trees @ weights == pytest.approx(at ** np.r_[1, 2, 3, 3, 4, 4, 4, 4] / [1, 2, 3, 6, 4, 8, 12, 24])
    assert trees @ dormand_prince.ERROR == pytest.approx(np.zeros(8), abs=1e-14)


def test_float32_against_scipy():
    def pendulum(y, t):
        return [y[1], -np.sin(y[0])]

    times = np.linspace(1e6, 1e6 + 1, 4)  # A float32 clock could not tell the steps apart.
    expected = scipy.integrate.odeint(pendulum, [1, 0], times - 1e6, rtol=1e-12, atol=1e-12)
    (found,) = interpreted(lambda y0: ag.odeint(pendulum, y0, times), ag.asarray([1.0, 0.0]))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=3e-6)


def test_in_float32_many_changes_below_the_rounding_add_up():
    def creep(y0):
        return ag.odeint(lambda y, t: 1e-6, y0, [0, 1], hmax=0.04)[-1]

    assert interpreted(creep, ag.asarray(1.0))[0] == np.float32(1 + 1e-6)


def test_trees_of_any_dtypes_and_control_flow():
    def f(y, t, options):
        assert options["name"] == "spin"
        rate = options["rate"] if t >= 0 else 0.0
        return {"z": 1j * rate * y["z"], "count": 1, "none": y["none"], "half": -y["half"]}

    def run(half):
        y0 = {"z": 1j, "count": 0, "none": ag.zeros((0, 2)), "half": half}
        return ag.odeint(f, y0, range(2), {"name": "spin", "rate": 2.0})

    z, count, none, half = interpreted(run, ag.ones(2, dtype=ag.float16))
    np.testing.assert_allclose(z, np.complex64([1j, 1j * np.exp(2j)]), atol=1e-5, strict=True)
    np.testing.assert_allclose(count, np.float32([0, 1]), atol=1e-6, strict=True)
    np.testing.assert_array_equal(half, np.float16([[1, 1], [1 / np.e] * 2]), strict=True)
    assert none.shape == (2, 0, 2)


def decay(y0, rate, times, **options):
    return ag.odeint(lambda y, t, rate: -rate * y, y0, times, rate, **options)[-1]


def decay_gradients(y0, rate, times):
    return ag.grad(decay, (0, 1, 2))(np.float64(y0), np.float64(rate), np.array(times, float))


@pytest.mark.parametrize(
    ("y0", "rate", "times"),
    [(2, 0.5, [0, 1, 2]), (2, 0.5, [2, 2, 0]), (2, 0.5, [1, 1, 1]), (0, 1, [0, 1, 5])],
    ids=["forwards", "backwards", "no time", "an equilibrium"],
)
def test_gradients(y0, rate, times):
    span = times[-1] - times[0]
    factor = np.exp(-rate * span)
    expected = factor, -span * y0 * factor, np.array([1, 0, -1]) * rate * y0 * factor
    for found, wanted in zip(decay_gradients(y0, rate, times), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-7)


def test_the_gradient_of_a_failure_is_nan():
    assert all(np.isnan(x) for x in decay_gradients(1, -1000, [0, 0.5, 1])[:2])


def test_a_fitting_loop_compiles_once():
    def step(rate):
        return decay_gradients(1, rate, [0, 1, 2]), solve(1, [0, 0, 0, 1], linear=-rate, rtol=rate * 1e-6)[-1]

    step(0.5)
    with mock.patch("agog.frontend.dispatch.program.make_plan", side_effect=AssertionError):
        for rate in 0.6, 0.7:
            assert step(rate)[1].item() == pytest.approx(np.exp(-rate), rel=1e-5)


def test_jvp_under_vmap():
    def tangent(rate):
        return ag.jvp(lambda rate: decay(1.0, rate, [0, 1], **LOOSE), (rate,), (1.0,))

    rates = np.float32([0, 0.5, 2])
    found = interpreted(ag.vmap(tangent), ag.asarray(rates))
    np.testing.assert_allclose(found, [np.exp(-rates), -np.exp(-rates)], atol=1e-5)


WAVE = np.sin(20) / 20


def waving(power):
    """At 0 it is at rest, and so are its derivatives below that power."""
    return lambda k: ag.odeint(lambda y, t: k**power * ag.cos(20 * t), np.float64(0), [0, 1], **LOOSE)[-1]


def forward(f, size=1.0):
    return lambda k: ag.jvp(f, (k,), (np.float64(size),))[1] / size


@pytest.mark.parametrize(
    ("derivative", "factor"),
    [
        (ag.grad(ag.grad(waving(2))), 2),
        pytest.param(ag.hessian(waving(2)), 2, marks=exhaustive),
        pytest.param(forward(ag.grad(waving(2)), 1e-12), 2, marks=exhaustive),
        pytest.param(ag.grad(forward(waving(2))), 2, marks=exhaustive),
        pytest.param(ag.grad(ag.grad(ag.grad(waving(3)))), 6, marks=exhaustive),
        pytest.param(lambda k: ag.grad(waving(1))(k + 1e-12), 1, marks=exhaustive),
    ],
)
def test_higher_derivatives_at_rest(derivative, factor):
    assert ag.function(derivative)(np.float64(0)).item() == pytest.approx(factor * WAVE, abs=2e-4)


@exhaustive
def test_a_derivative_of_a_gradient_through_a_custom_rule_is_refused():
    @ag.custom_gradient
    def same(x):
        return x, lambda g: g

    def solution(k):
        return waving(2)(k) + ag.odeint(lambda y, t: same(k * k), np.float64(0), [0, 1])[-1]

    assert ag.grad(solution)(np.float64(1)).item() == pytest.approx(2 * WAVE + 2, abs=1e-4)
    with pytest.raises(ValueError, match="cannot control the error"):
        ag.grad(ag.grad(solution))(np.float64(1))


def switched(y, t, rate, when, level, gap):
    """It has a jump in time, and one of size `gap` on the state, which is a kink if that is 0."""
    slope = rate if t < when else 2 * rate
    return slope + ag.where(y > level, y - level + gap, 0)


def switched_solution(*args):
    return ag.odeint(switched, np.float64(0), [0, 3], *args)[-1]


def test_a_jump_is_refused_only_if_it_is_crossed_and_can_move():
    by_rate = ag.grad(switched_solution)
    # y reaches 1 at t = 1 / 2 + 1 / (2 rate), and from there is 1 + 2 rate (exp(t - that) - 1).
    assert by_rate(*np.array([0.5, 1, 1, 0])).item() == pytest.approx(4 * np.exp(1.5) - 2, rel=1e-4)
    assert by_rate(*np.array([0.5, 1, 9, 1])).item() == pytest.approx(5, rel=1e-5)
    with pytest.raises(ValueError, match="f jumps at a place") as caught:
        by_rate(*np.array([0.5, 1, 1, 0.001]))
    assert f"{__file__}:{switched_solution.__code__.co_firstlineno + 1}" in "".join(
        traceback.format_exception_only(caught.value)
    )


@exhaustive
def test_a_second_derivative_is_refused_if_a_kink_is_crossed():
    def solution(k):
        return ag.odeint(lambda y, t: k * k + ag.nn.relu(y - 1), np.float64(0), [0, 1])[-1]

    second = ag.function(ag.grad(ag.grad(solution)))
    assert second(np.float64(0.5)).item() == pytest.approx(2)
    with pytest.raises(ValueError, match="f has a kink"):
        second(np.float64(2))


def in_a_loop(y, t, k):
    return ag.fori_loop(0, 2, lambda i, total: total + (t > k + i), 0.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda y, t, k: ag.where(t < k, 1.0, 2.0),
        pytest.param(lambda y, t, k: ag.floor(t / k), marks=exhaustive),
        pytest.param(lambda y, t, k: t % k, marks=exhaustive),
        pytest.param(lambda y, t, k: ag.arange(3.0)[(t / k).astype(ag.int32)], marks=exhaustive),
        pytest.param(lambda y, t, k: 0.0 if t < 0.1 else 1.0 if t < k else 2.0, marks=exhaustive),
        pytest.param(in_a_loop, marks=exhaustive),
    ],
)
def test_the_time_of_a_jump_has_no_derivative(f):
    def solution(k):
        return ag.odeint(f, 0.0, [0, 1], k, rtol=1e-2, atol=1e-2)[-1]

    with pytest.raises(ValueError, match="f jumps at a place"):
        interpreted(lambda k: ag.jvp(solution, (k,), (1.0,)), ag.asarray(0.6))


@exhaustive
def test_a_variable_has_a_gradient_even_if_a_trial_step_gives_nan():
    rate = ag.Variable(1.0)

    def gradient(y0):
        with ag.GradientTape() as tape:
            y = ag.odeint(lambda y, t: -rate * ag.sqrt(y), y0, [0, 1.8], rtol=1e-3, atol=1e-3)[-1]
        return tape.gradient(y, rate)

    assert interpreted(gradient, ag.asarray(1.0))[0] == pytest.approx(-0.18, abs=5e-3)


@exhaustive
def test_higher_derivatives_and_jacobians():
    point = np.float64(2), np.float64(0.5), np.arange(3.0)
    (_, mixed), (_, second) = ag.hessian(decay, (0, 1))(*point)
    assert [mixed.item(), second.item()] == pytest.approx([-2 / np.e, 8 / np.e], rel=1e-6)
    for transform in ag.jacfwd, ag.jacrev:
        found = transform(lambda rate: ag.odeint(lambda y, t: -rate * y, 1.0, point[2]))(np.float64(1))
        np.testing.assert_allclose(found, -point[2] * np.exp(-point[2]), atol=1e-7)


@exhaustive
def test_sizes_that_change_and_gradients_on_every_device(device):
    staged = ag.function(ag.grad(lambda rate, times: decay(1.0, rate, times, **LOOSE)))
    for count in 3, 4, 5, 6:
        assert staged(ag.asarray(1.0), ag.linspace(0, 1, count)).item() == pytest.approx(-1 / np.e, 1e-4)
    assert staged.trace_count == 2


COUNTER = ag.Variable(0)


def counted(y, t):
    COUNTER.assign_add(1)
    return y


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ag.odeint(1.0, 1.0, [0, 1]), TypeError, "f must be a function"),
        (lambda: ag.odeint(ag.add, "one", [0, 1]), TypeError, "y0 is a str"),
        (lambda: ag.odeint(ag.add, (), [0, 1]), ValueError, "y0 is empty"),
        (lambda: ag.odeint(ag.add, 1.0, []), ValueError, "times is empty"),
        (lambda: ag.odeint(ag.add, 1.0, 1.0), TypeError, "times must be a vector"),
        (lambda: ag.odeint(ag.add, 1.0, [0, 1], atol=ag.ones(2)), TypeError, "atol must be one real number"),
        (lambda: ag.odeint(lambda y, t: y[:1], ag.ones(2), [0, 1]), TypeError, r"shape \(1,\) from f"),
        (lambda: ag.odeint(lambda y, t: y * 1j, 1.0, [0, 1]), TypeError, "complex64"),
        (lambda: ag.odeint(lambda y, t: y[0], (1.0, 2.0), [0, 1]), TypeError, "tuple of length 2"),
        (lambda: ag.odeint(counted, 1.0, [0, 1]), ValueError, "cannot write a Variable"),
    ],
)
def test_bad_input_names_the_line(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert f"{__file__}:{call.__code__.co_firstlineno}" in str(caught.value)
