"""Each program with run-time slices or masks, staged, against plain Python, NumPy and the interpreter."""

import numpy as np
import pytest
from support.extent_table import (
    AS_IN_NUMPY,
    BOUNDS,
    PROGRAMS,
    as_plain_python,
    assert_same_outcome,
    in_a_loop,
    inputs,
    on_canvas,
    outcome,
)
from support.op_table import EXHAUSTIVE

import agog as ag
from agog.ir.interpreter import interpret

every_program = pytest.mark.parametrize("name", PROGRAMS)
in_both_places = pytest.mark.parametrize("is_looped", [False, True], ids=["top", "loop"])


def some_programs(part):
    """A share of them, for the tests that compile the most. Each such test takes another share."""
    return pytest.mark.parametrize("name", list(PROGRAMS) if EXHAUSTIVE else list(PROGRAMS)[part::11])


def arguments(a, b):
    return *map(ag.asarray, inputs()), ag.asarray(a), ag.asarray(b)


def flat(program, is_looped):
    return in_a_loop(program) if is_looped else lambda *args: on_canvas(program(*args))


def loss_of(function):
    return lambda *args: ag.sum(ag.sin(function(*args)))


def check(function, staged=None, bounds=BOUNDS):
    staged = staged or ag.function(function)
    expected = {pair: as_plain_python(function, *arguments(*pair)) for pair in bounds}
    assert not all(isinstance(x, type) for x in expected.values()), "the program only ever raises"
    for pair in bounds:
        assert_same_outcome(outcome(staged, *arguments(*pair)), expected[pair], pair)


@pytest.mark.parametrize("name", AS_IN_NUMPY)
def test_it_means_what_it_does_in_numpy(name):
    staged = ag.function(PROGRAMS[name])
    for pair in BOUNDS:
        expected = outcome(PROGRAMS[name], *inputs(), *map(np.int64, pair))
        assert_same_outcome(outcome(staged, *arguments(*pair)), expected, pair)
    assert staged.trace_count == 1


@every_program
def test_staged(name):
    check(PROGRAMS[name])


@every_program
def test_in_a_loop(name):
    check(in_a_loop(PROGRAMS[name]))


@every_program
def test_the_interpreter_agrees_before_and_after_narrowing(name):
    function = in_a_loop(PROGRAMS[name])
    graph = ag.function(function).trace(*arguments(0, 0)).graph
    for each in graph, ag.passes.run(graph, "narrow"), ag.passes.run(graph, "expand-extents"):
        for pair in BOUNDS[:5]:
            found = outcome(
                lambda *args, each=each: interpret(each, args)[0], *inputs(), *map(np.int64, pair)
            )
            assert_same_outcome(found, as_plain_python(function, *arguments(*pair)), pair)


@some_programs(4)
def test_gradients(name):
    check(ag.grad(loss_of(flat(PROGRAMS[name], False)), argnums=(0, 1)), bounds=BOUNDS[:7])


@some_programs(0)
def test_gradients_of_a_loop(name):
    check(ag.grad(loss_of(in_a_loop(PROGRAMS[name])), argnums=(0, 1)), bounds=BOUNDS[:7])


@some_programs(1)
def test_gradients_inside_a_loop(name):
    def gradient(*args):
        return ag.concat(ag.grad(loss_of(flat(PROGRAMS[name], False)), argnums=(0, 1))(*args), axis=None)

    check(in_a_loop(gradient), bounds=BOUNDS[:5])


@some_programs(2)
def test_an_eager_tape_sees_through_the_staged_result(name):
    def gradient_of(function):
        return ag.grad(lambda *args: ag.sum(ag.sin(function(*args).astype(ag.float64))), argnums=(0, 1))

    check(gradient_of(PROGRAMS[name]), gradient_of(ag.function(PROGRAMS[name])), BOUNDS[:4])


@some_programs(3)
@in_both_places
@pytest.mark.slow
def test_forward_mode_and_second_derivatives(name, is_looped):
    function = flat(PROGRAMS[name], is_looped)

    def derivatives(x, A, *rest):
        gradient = ag.grad(lambda x: loss_of(function)(x, A, *rest))
        forward = ag.jvp(lambda x, A: function(x, A, *rest), (x, A), (A[0], A.T))[1]
        return forward, ag.grad(lambda x: gradient(x) @ A[1])(x), ag.jvp(gradient, (x,), (A[1],))[1]

    check(derivatives, bounds=[(1, 4), (0, 7), (-3, -1), (5, 2)])


@some_programs(5)
@in_both_places
def test_vmap(name, is_looped):
    function, (x, *rest, _, _) = flat(PROGRAMS[name], is_looped), arguments(0, 0)
    pairs = [pair for pair in BOUNDS if not isinstance(as_plain_python(function, *arguments(*pair)), type)]
    expected = np.stack([as_plain_python(function, *arguments(*pair)) for pair in pairs])
    over_bounds = ag.vmap(function, in_axes=(None, None, None, 0, 0))
    assert_same_outcome(over_bounds(x, *rest, *ag.asarray(pairs).T).numpy(), expected)
    shared = *rest, *map(ag.asarray, pairs[0])
    expected = np.stack([as_plain_python(function, row, *shared) for row in (x, x * 2)])
    traced_bounds = ag.vmap(function, in_axes=(0, None, None, None, None))
    found = ag.function(traced_bounds)(ag.stack([x, x * 2]), *shared)
    assert_same_outcome(found.numpy(), expected)
