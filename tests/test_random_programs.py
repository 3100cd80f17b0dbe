"""Random programs agree between the NumPy interpreter, eager ops and staging."""

import pytest
from random_programs import check


@pytest.mark.parametrize("seed", range(60))
def test_random_program(seed):
    check(seed)
