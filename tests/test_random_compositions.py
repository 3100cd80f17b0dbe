"""Random compositions of transforms and control flow agree with Python loops and finite differences."""

import pytest
from support.op_table import EXHAUSTIVE
from support.random_compositions import check


@pytest.mark.parametrize("seed", range(100 if EXHAUSTIVE else 45))
def test_interpreted(seed):
    check(seed, depth=3, compiled=False)


@pytest.mark.parametrize("seed", range(100, 200 if EXHAUSTIVE else 111))
def test_compiled(seed):
    check(seed, depth=2, compiled=True)
