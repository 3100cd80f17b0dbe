"""Random programs agree between the NumPy interpreter, eager ops and staging."""

import pytest
from support.gpus import on_every_device
from support.op_table import EXHAUSTIVE
from support.random_programs import check

pytestmark = on_every_device


@pytest.mark.parametrize("seed", range(200 if EXHAUSTIVE else 20))
def test_random_program(seed):
    check(seed)
