"""What solvers and samplers, written as their users write them, need of the library."""

import pytest
from support import needs_fast_path, run_python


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
