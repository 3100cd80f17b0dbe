"""Which dtype a result has, and how Python numbers take part."""

import itertools
import operator

import numpy as np
import pytest
from support import assert_same_bits, counting, every_way, needs_fast_path
from support.op_table import DTYPES

import agog as ag

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def traced_dtype(function, *dtypes):
    concrete = ag.function(function).trace(*(ag.TensorSpec((2,), dtype) for dtype in dtypes))
    return concrete.graph.outputs[0].dtype.name


def test_two_dtypes_promote_as_in_numpy_but_a_float_outranks_any_integer():
    for pair in itertools.product(DTYPES, repeat=2):
        floats = [dtype for dtype in pair if "float" in dtype]
        expected = np.result_type(*floats or pair).name
        assert ag.result_type(*pair).name == traced_dtype(operator.mul, *pair) == expected, pair


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_python_number_counts_only_if_its_kind_is_higher(dtype):
    assert traced_dtype(lambda x: x * True, dtype) == dtype
    assert traced_dtype(lambda x: 2 * x, dtype) == ("int64" if dtype == "bool" else dtype)
    for function in (lambda x: x * 2.0), (lambda x: x / x), ag.exp, ag.mean:
        assert traced_dtype(function, dtype) == ("float64" if dtype == "float64" else "float32")
    assert ag.result_type(dtype, 2.0).name == traced_dtype(lambda x: x + 2.0, dtype)


def test_a_numpy_scalar_keeps_its_dtype():
    x = ag.ones(2)
    for _ in range(2):
        assert [(x * n).dtype for n in (np.float64(2), 2.0, np.int64(2))] == [ag.float64, x.dtype, x.dtype]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + 0.1, [0.1]),
        (lambda x: x + [0.1], [0.1]),  # noqa: RUF005
        (lambda x: ag.where(x > 0, x, 0.1), [0.1]),
        (lambda x: ag.clip(x, 0.1), [0.1]),
        (lambda x: ag.full_like(x, 0.1), [0.1]),
        (lambda x: x.at[0].set(0.1), [0.1]),
        (lambda x: ag.concat([x, [0.1]]), [0, 0.1]),
        (lambda x: ag.asarray([[x[0]], [0.1]]), [[0], [0.1]]),
    ],
)
def test_python_floats_meet_float64_at_full_precision(function, expected):
    for result in every_way(function, ag.zeros(1, ag.float64)):
        assert_same_bits(result, np.array(expected))


@pytest.mark.parametrize(
    ("function", "dtype", "numbers"),
    [
        (operator.add, "float32", [0.1, -0.0, 1e300, np.nan, 3, 2**62, 2**70, True]),
        (lambda x, n: n - x, "int64", [1, -(2**63), 2**63 - 1, 2**53 + 1]),
        (operator.mul, "uint64", [3, 2**63 - 1, 2**63, 2**64 - 1]),
        (operator.floordiv, "int8", [2, 0, -1, -128, 127]),
        (operator.pow, "float64", [4, 2, 2.0, 3, 0.5, -1, -1.0, 0, 1, 2.5, -2]),
        (operator.pow, "int32", [4, 2, 3, 0, 1, 5]),
    ],
)
def test_each_call_uses_its_own_number(function, dtype, numbers):
    x = np.array([0, 1, 4, 16], dtype)
    tensor = ag.asarray(x)
    for n in numbers * 2:
        with np.errstate(all="ignore"):
            assert_same_bits(function(tensor, n), function(x, n))


@needs_fast_path
def test_one_plan_serves_every_number():
    x = ag.ones(2, ag.int8)
    x + 0
    with counting() as change:
        assert [(x + n).tolist()[0] for n in range(-128, 127)] == list(range(-127, 128))
    assert change["slow_path_calls"] == 0


@pytest.mark.parametrize(("dtype", "bad"), [("int8", 128), ("int8", -129), ("uint64", -1), ("int64", 2**63)])
def test_an_int_that_does_not_fit_is_an_error_on_a_warm_path(dtype, bad):
    x = ag.ones(2, dtype)
    for function in operator.add, ag.full_like, lambda x, n: x.at[0].set(n):
        function(x, 1), function(x, 1)
        with pytest.raises(OverflowError, match=f"{bad} is out of bounds for {dtype}"):
            function(x, bad)


@pytest.mark.parametrize("compare", COMPARISONS)
def test_integers_compare_exactly(compare):
    small, signed, unsigned = [0, 7, 255], [-1, 2**63 - 1, 2**62 + 1], [2**64 - 1, 2**63, 2**62 + 1]
    x = ag.asarray(small, ag.uint8)
    for n in [7, 256, -1, 255, 2**70, -(2**70), 7.5] * 2:
        assert compare(x, n).tolist() == [compare(each, n) for each in small]
    a, b = ag.asarray(signed), ag.asarray(unsigned, ag.uint64)
    assert compare(a, b).tolist() == list(map(compare, signed, unsigned))
    assert compare(b, a).tolist() == list(map(compare, unsigned, signed))
    assert compare(ag.asarray(2**24 + 1), 2.0**24).item() == compare(2**24 + 1, 2.0**24)


def test_clip_takes_bounds_beyond_the_dtype():
    x = ag.asarray([0, 9, 255], ag.uint8)
    for low, high in [(1, 10), (-5, 300), (None, 10), (1, None), (None, None), (1, 2**70)] * 2:
        assert_same_bits(
            ag.clip(x, low, high), np.clip([0, 9, 255], low or 0, min(high or 255, 255)).astype("u1")
        )


def test_the_limits_of_dtypes():
    assert ag.iinfo(ag.int8) == (8, 127, -128, ag.int8)
    info = ag.finfo(ag.ones(1))
    assert (info.bits, info.eps, info.smallest_normal, info.min) == (32, 2**-23, 2**-126, -info.max)
