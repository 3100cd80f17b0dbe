"""`isclose` and `allclose`, which have NumPy's names and meaning."""

import numpy as np
import pytest
from support import both_ways

import agog as ag


@both_ways
@pytest.mark.parametrize("options", [{}, {"equal_nan": True}, {"rtol": 0.5, "atol": 0}, {"atol": np.inf}])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_isclose_is_numpys(stage, options, dtype):
    x = np.array([0, 1e-9, 1, 1 + 1e-6, 2, -1, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        expected = np.isclose(x[:, None], x, **options)
    assert stage(ag.isclose)(x[:, None], x, **options).tolist() == expected.tolist()


def test_allclose_neither_wraps_nor_rounds_integers():
    assert ag.allclose(np.uint8([1, 2]), np.uint8([2, 1]), atol=1)
    assert not ag.allclose(ag.asarray([2**40]), 2**40 + 1, rtol=0)
    assert not ag.allclose(ag.asarray([2**24 + 1]), 2.0**24, rtol=0)
    assert not ag.allclose(ag.asarray([1.0, 2.0]), 1) and ag.allclose(ag.zeros(0), 1)
