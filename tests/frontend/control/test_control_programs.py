"""What solvers and samplers, written as their users write them, need of the library."""

import contextlib

import numpy as np
import pytest
from support import needs_fast_path, run_python

import agog as ag


@needs_fast_path
@pytest.mark.parametrize("rates", ["ag.asarray([0.5, 2.0])", "np.array([0.5, 2.0], np.float32)"])
def test_a_function_that_makes_its_own_constants_stays_on_the_fast_path(rates):
    # In a new process, where no other call has passed a NumPy array.
    program = f"""
        import numpy as np
        import agog as ag

        grow = ag.function(lambda y: ag.scan(lambda y, _: (y * {rates}, None), y, length=3)[0])
        y = ag.ones(2)
        grow(y)
        before = ag.debug.stats()["slow_path_calls"]
        result = grow(y)
        print(ag.debug.stats()["slow_path_calls"] - before, result.tolist())
    """
    assert run_python(program) == "0 [0.125, 8.0]\n"


@pytest.mark.parametrize("size", [3, 80])
@pytest.mark.parametrize("change", [lambda x: x.at[0].set(-1), lambda x: x * 2], ids=["update", "map"])
def test_work_on_a_value_that_was_assigned_leaves_the_variable_alone(size, change):
    v, x = ag.Variable(np.zeros(size, np.int64)), np.arange(size)

    def step(_, row):
        v.assign(new := row + 1)
        return None, ag.cumulative_sum(change(new))

    ag.scan(step, None, x[None])
    assert v.value().tolist() == (x + 1).tolist()


@pytest.mark.parametrize("stop", [0, 2, 5], ids=["no step", "two steps", "a failure"])
def test_several_variables_are_written_before_a_loop_and_in_it(device, stop):
    def step(state):
        a.assign_add(b)
        b.assign(b * 2)
        c.assign(a + c)
        total.assign_add(a[state[None]].sum())
        return state + 1

    def f(state):
        first = a.value()
        a.assign(b + 1)
        b.assign(first)
        c.assign(a)
        other.assign(c * 3)
        total.assign_add(1)
        ag.while_loop(lambda state: state < stop, step, state)
        other.assign_add(1)

    values = []
    for mode in ag.run_functions_eagerly, contextlib.nullcontext:
        a, b, c, other, total = variables = [ag.Variable(ag.arange(3) + 10 * n) for n in range(5)]
        with mode(), pytest.raises(IndexError) if stop > 3 else contextlib.nullcontext():
            ag.function(f)(ag.asarray(0))
        assert {str(v.device) for v in variables} == {f"{device}:0"}
        values.append([v.tolist() for v in variables])
    assert values[1] == values[0]


def test_python_never_gets_the_memory_that_a_loop_writes_variables_in(device):
    variables, held = [ag.Variable(ag.arange(3) + 10 * n) for n in range(3)], []

    def look():
        held.extend((v.value(), v.tolist()) for v in variables)

    def step(*_):
        ag.debug.callback(look)
        for v in variables:
            v.assign(v * 2)
        return None, None

    @ag.function
    def f():
        for v in variables:
            v.assign_add(1)
        ag.scan(step, None, length=2)

    f()
    assert len(held) == 6 and all(value.tolist() == then for value, then in held)
    assert [v.tolist() for v in variables] == [[4, 8, 12], [44, 48, 52], [84, 88, 92]]
