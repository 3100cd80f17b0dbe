"""NumPy's names outside the standard: the few that agog has too, and the advice for the rest."""

import re

import numpy as np
import pytest
from support import ROOT, both_ways

import agog as ag

NUMPY = dict(
    re.findall(r"^\| `(.+?)` \| `(.+)` \|$", (ROOT / "docs/numpy-names.md").read_text(), re.MULTILINE)
)
DATA = {
    "x": np.array([[0.5, -0.25, 0], [1.5, 2.5, -0.75], [0.125, 3, 1]]),
    "y": np.array([[2.0, 3, -1], [-2, 0.75, 4], [1, 1.5, -3]]),
    "v": np.array([3.0, -1, 2]),
    "w": np.array([0.5, 4, 1]),
    "i": np.array([2, 0, 2]),
    "bins": np.array([-1.0, 0, 2.5]),
}


@pytest.mark.parametrize("call", NUMPY)
def test_the_advice_for_a_numpy_name_gives_numpys_answer(call):
    assert not hasattr(ag, call.partition("(")[0])
    data = DATA | {"x": np.where(DATA["y"] == 4, np.nan, DATA["x"])} if call.startswith("nan") else DATA
    shared = {"np": np, "ag": ag, "n": 4, "f": lambda row: row / row.sum()}
    actual = eval(NUMPY[call], shared | ag.tree.map(ag.asarray, data))
    with np.errstate(all="ignore"):
        expected = eval(f"np.{call}", shared | data)
    if isinstance(expected, type | np.dtype):
        assert actual == (ag.Tensor if expected is np.ndarray else expected)
        return
    for ours, theirs in zip(ag.tree.leaves(actual), ag.tree.leaves(expected), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.asarray(ours), theirs, 1e-6)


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
