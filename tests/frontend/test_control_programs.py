"""What solvers and samplers, written as their users write them, need of the library."""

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
