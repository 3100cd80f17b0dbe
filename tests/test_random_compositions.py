"""Random compositions of transforms and control flow agree with Python loops and finite differences."""

import pytest
from support.random_compositions import check


@pytest.mark.parametrize("seed", range(75))
def test_interpreted(seed):
    check(seed, depth=3, compiled=False)


@pytest.mark.parametrize("seed", range(100, 121))
def test_compiled(seed):
    check(seed, depth=2, compiled=True)
