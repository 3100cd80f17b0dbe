"""Sorting, searching and `nextafter`, on the values at which they tend to go wrong; and `einsum`'s order."""

import numpy as np
import pytest
from support import assert_same_bits
from support.gpus import on_every_device
from support.op_table import NUMPY, edge_values

import agog as ag
from agog.frontend.ops.promotion import as_value
from agog.frontend.tracing import traced
from agog.ir import ops


@on_every_device
def test_ties_zeros_and_nan():
    array = np.random.default_rng(0).choice(edge_values("float32"), 150)
    x = ag.asarray(array)
    for descending in False, True:
        assert_same_bits(ag.argsort(x, descending=descending), NUMPY.argsort(array, descending=descending))
    for actual, expected in zip(ag.top_k(x, 9), NUMPY.top_k(array, 9), strict=True):
        assert_same_bits(actual, expected)
    for side in "left", "right":
        assert_same_bits(ag.searchsorted(ag.sort(x), x, side), np.searchsorted(np.sort(array), array, side))
    assert_same_bits(ag.isin(x, x[:40]), np.isin(array, array[:40]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint32", "int8", "uint64"])
def test_rows_of_every_length_sort_stably(dtype):
    draw = np.random.default_rng(0)
    lengths = 1, 6, 7, 31, 64, 65, 129, 1000, 8192, 8193, 40_001
    for shape in *((3, n) for n in lengths), (70, 5), (65_536,):
        spread = (draw.standard_normal(shape) * 1e9).astype(np.int64).astype(dtype)
        edges = draw.choice(edge_values(dtype), shape)
        for array in spread, np.where(draw.random(shape) < 0.5, spread, edges):
            order, x = np.argsort(array, kind="stable"), ag.asarray(array)
            assert_same_bits(ag.argsort(x), order)
            assert ag.sort(x).numpy().tobytes() == np.take_along_axis(array, order, -1).tobytes()
    columns = array.reshape(-1, 4)
    assert_same_bits(ag.sort(columns, 0, descending=True), NUMPY.sort(columns, 0, descending=True))


@on_every_device
def test_the_gradient_of_a_sort_goes_to_where_each_element_came_from():
    array = np.random.default_rng(0).integers(0, 900, (2, 2500)).astype(np.float32)
    value, gradient = ag.value_and_grad(lambda x: ag.sort(x)[:, ::50].sum())(ag.asarray(array))
    ranks = np.argsort(np.argsort(array, kind="stable"))
    assert value == np.sort(array)[:, ::50].sum() and (gradient.numpy() == (ranks % 50 == 0)).all()


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool", "float16"])
def test_the_extremes_of_many_short_rows(dtype):
    values = edge_values("float32" if dtype == "float16" else dtype)
    with np.errstate(over="ignore"):
        array = np.random.default_rng(0).choice(values, (2, 2100, 5)).astype(dtype)
    assert_same_bits(ag.argmax(array, -1), array.argmax(-1))
    assert_same_bits(ag.argmin(array, 2, keepdims=True), array.argmin(2, keepdims=True))


def test_the_extremes_of_many_short_rows_that_a_traced_mask_selects():
    def extremes(x):
        return x[x[:, 0] > 0].argmax(1), x[:, x[0] > 0].argmin(1)

    array = np.random.default_rng(0).normal(size=(4100, 8))
    for found, expected in zip(ag.function(extremes)(ag.asarray(array)), extremes(array), strict=True):
        assert_same_bits(found, expected)


def test_complex_numbers():
    array = np.random.default_rng(0).choice([0, 1, 2, 3, np.nan], (60, 2)).view(np.complex128)[:, 0]
    z, numbers = ag.asarray(array), array[~np.isnan(array)]
    assert_same_bits(ag.isin(z, z[:34] + 1j), np.isin(array, array[:34] + 1j))
    assert ag.unique_values(numbers).tolist() == np.unique(numbers).tolist()
    assert ag.vecdot(numbers, numbers).item() == np.vdot(numbers, numbers)
    assert ag.einsum("i,i", numbers, numbers).item() == numbers @ numbers
    for unordered in ag.sort, lambda z: ag.top_k(z, 1), lambda z: ag.searchsorted(z, z):
        with pytest.raises(TypeError, match="complex"):
            unordered(z)


def test_a_search_compares_as_the_operators_do():
    assert ag.searchsorted(ag.arange(4, dtype=ag.uint8), 300).item() == 4
    assert ag.searchsorted(ag.arange(4), 1.5).item() == 2
    assert ag.isin(ag.asarray([0.1, 0.3]), [0.1, 0.2]).tolist() == [True, False]
    large = ag.asarray([2**62, 2**62 + 1], ag.uint64)
    assert ag.isin(large, ag.arange(-50, 1) + 2**62).tolist() == [True, False]


@pytest.mark.parametrize("half", [ag.float16, ag.bfloat16])
def test_nextafter_steps_through_every_half(half):
    pytest.importorskip("ml_dtypes", reason="NumPy needs it for bfloat16")
    every = np.arange(2**16, dtype=np.uint16).view(half.dtype)
    for target in -np.inf, 0.0, np.inf:
        with np.errstate(all="ignore"):
            expected = np.nextafter(every, np.full_like(every, target)).astype(np.float32)
            expected[every == target] = target  # NumPy's float16 keeps the sign of the first zero.
        assert_same_bits(ag.nextafter(every, target).astype(ag.float32), expected)


def test_einsum_keeps_its_products_small():
    square, vector = ag.TensorSpec((64, 64), ag.float32), ag.TensorSpec((64,), ag.float32)
    graph = ag.function(lambda *xs: ag.einsum("ij,jk,kl,l", *xs)).trace(square, square, square, vector).graph
    assert [op.result.type.size for op in graph.ops if op.primitive is ops.matmul] == [64] * 3


def test_true_first_takes_any_length_density_and_strides():
    draw = np.random.default_rng(0)
    true_first = ag.function(lambda x: traced(ops.true_first(as_value(x))))
    for length in 0, 1, 8, 15, 16, 1001:
        flags = draw.random((6, length)) < np.array([[0], [0.02], [0.5], [0.98], [1], [1]])
        flags[-1, : length // 2] = False
        for step in 1, -2:
            expected = np.argsort(~flags[:, ::step], kind="stable")
            assert_same_bits(true_first(ag.asarray(flags)[:, ::step]), expected)


@pytest.mark.parametrize("kth", [(0, 5), (-4,)])
def test_a_partition_near_one_end(kth):
    draw = np.random.default_rng(0)
    array = np.float32([draw.choice(edge_values("float32"), 2051), np.arange(2051), *[[np.nan] * 2051] * 2])
    array[1, :9], array[1, -9:] = draw.permutation(9) - 4, draw.permutation(9) + 2045
    array[2, [2, 900, 2050]] = np.inf, 1, np.inf
    order = ag.argpartition(ag.asarray(array), kth).numpy()
    assert (np.sort(order) == np.arange(2051)).all()
    found, expected = np.take_along_axis(array, order, 1), np.sort(array)
    assert_same_bits(ag.partition(ag.asarray(array.T), kth, 0).T, found)
    np.testing.assert_array_equal(found[:, kth], expected[:, kth])
    np.testing.assert_array_equal(np.sort(found[:, : kth[-1]]), expected[:, : kth[-1]])


def test_isin_of_many_integers():
    least, greatest = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    near = np.arange(6000)
    sought, table = np.concatenate([near - 3000, least + near, greatest - near]), near[:40] * 3
    span = sought.size + table.size
    ends = [np.append(table[1:], 3 - span + more) for more in (115, 114, 113)]
    for each in table - 50, least + table, greatest - table, table << 56, *ends:
        assert_same_bits(ag.isin(ag.asarray(sought), ag.asarray(each)), np.isin(sought, each, kind="sort"))


def test_uniform_keys_that_tie_or_differ_only_in_their_low_bits():
    draw = np.random.default_rng(0)
    argsort = ag.function(lambda x: traced(ops.argsort_uniform(as_value(x))))
    for length in 0, 2, 512, 1001:
        keys = draw.integers(0, 2**64, (4, length), np.uint64) & np.uint64(
            [[2**64 - 1], [2**63 + 2047], [3], [0]]
        )
        assert_same_bits(argsort(ag.asarray(keys)[:, ::-1]), np.argsort(keys[:, ::-1], kind="stable"))
