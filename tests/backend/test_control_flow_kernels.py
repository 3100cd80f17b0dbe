"""What a loop's kernel computes itself (unrolled nests, small or narrow products) against usual kernels."""

import itertools

import numpy as np
import pytest
from support import assert_same_bits, counting
from support.op_table import AGOG, DTYPES, EXHAUSTIVE, FLOATS, ROWS, edge_values, sample

import agog as ag


def in_a_loop(function, *sequences):
    """`function` of each row, stacked."""
    return ag.function(lambda *xs: ag.scan(lambda _, rows: (None, function(*rows)), None, xs)[1])(*sequences)


def op_cases():
    for number, row in enumerate(ROWS):
        dtypes = [dtype for dtype in DTYPES if np.dtype(dtype).kind in row.kinds]
        for dtype in dtypes if EXHAUSTIVE else [dtypes[-1 - number % 3 % len(dtypes)]]:
            yield pytest.param(row, dtype, (13, 19)[number % 2], id=f"{row}-{dtype}")


@pytest.mark.parametrize(("row", "dtype", "width"), list(op_cases()))
def test_an_op_gives_in_a_loop_what_it_gives_eagerly(row, dtype, width):
    rng = np.random.default_rng(0)
    if row.is_elementwise:
        edges = np.array(list(itertools.product(edge_values(dtype), repeat=len(row.shapes)))).T
        arrays = [np.concatenate([x, sample(rng, 37, dtype, row.domain)]) for x in edges]
        arrays = [np.resize(x, (len(x) // width + 1, width)) for x in arrays]
    else:
        arrays = [np.stack([sample(rng, shape, dtype, row.domain) for _ in range(2)]) for shape in row.shapes]
    looped = in_a_loop(lambda *xs: list(row(AGOG, *xs)), *arrays)
    eager = zip(*(row(AGOG, *map(ag.asarray, xs)) for xs in zip(*arrays, strict=True)), strict=True)
    for actual, expected in zip(looped, map(np.stack, eager), strict=True):
        if row.is_elementwise or not row.ulps or expected.dtype.kind != "f":
            assert_same_bits(actual, expected)
        else:
            tolerance = row.ulps * float(np.finfo(expected.dtype).eps)
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    "shape", [(5,), (8,), (27,), (64,), (65,), (3, 7), (7, 3), (2, 2, 9), (0, 6), (6, 0)]
)
def test_reductions_and_broadcasts_over_any_axes(shape):
    x = np.random.default_rng(0).integers(-3, 4, (3, *shape)).astype(np.float32)
    x[0] = -0.0

    def f(x, xp=ag):
        sums = [xp.sum(x, axis) for axis in (None, 0, -1)] + [xp.prod(xp.sign(x), -1), xp.any(x > 2, -1)]
        centred = x - xp.sum(x, -1, keepdims=True) + xp.arange(shape[-1], dtype=x.dtype) * 3
        constant = xp.sum(xp.broadcast_to(xp.sum(x), (6,)))
        extremes = [xp.min(x + 9, -1), xp.argmax(x, -1), xp.max(x.astype(xp.int8) - 9)] if x.size else []
        return [*sums, centred, constant, x[..., ::-1] + x, x[..., 1:] * x[..., :-1], *extremes]

    for actual, *expected in zip(in_a_loop(f, x), *(f(each, np) for each in x), strict=True):
        assert_same_bits(actual, np.stack(expected))


@pytest.mark.parametrize("width", [3, 7, 21])
def test_vectors_of_indices_and_of_random_numbers(width):
    table, keys = ag.arange(100.0), ag.random.split(ag.random.key(0), 3)
    indices = np.random.default_rng(0).integers(-100, 100, (3, width))

    def f(at, key):
        return ag.exp(table[at] / 50), ag.random.normal((width,), key=key), ag.zeros(5).at[at % 5].add(1)

    for actual, *expected in zip(in_a_loop(f, indices, keys), *map(f, indices, keys), strict=True):
        assert_same_bits(actual, np.stack(expected))
    indices[1, -2:] = 123, 456
    with pytest.raises(IndexError, match="123"):
        in_a_loop(f, indices, keys)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape",
    [(2, 2), (3, 0), (41, 2), (37, 3), (3, 50), (10, 10), (203, 5), (67, 16), (99, 25), (70, 64), (66, 65)],
)
def test_products_of_a_matrix_and_a_vector(shape, dtype):
    rng, (rows, width) = np.random.default_rng(0), shape
    wide = rng.integers(-4, 5, (rows, width + 3)).astype(dtype)
    wide[:, width:] = np.nan  # What lies beside the matrix must not reach a result.
    v, u = (rng.integers(-4, 5, (2, size)).astype(dtype) for size in (width, rows))

    def f(wide, v, u):
        m = wide[:, :width]
        return m @ v, u @ m, m.T @ u, v @ m.T + u, (u @ m) * v + 1, m[::-1] @ v, m @ v[::-1]

    wides = np.stack([wide, wide[::-1]])
    for actual, *expected in zip(in_a_loop(f, wides, v, u), *map(f, wides, v, u), strict=True):
        np.testing.assert_array_equal(actual, np.stack(expected), strict=True)


def test_an_infinity_counts_once_where_vectors_overlap():
    m, v = np.ones((2, 40, 7), np.float32), np.ones((2, 7), np.float32)
    m[0, 5, 3] = v[1, 3] = np.inf
    assert_same_bits(in_a_loop(ag.matmul, m, v), (m * v[:, None]).sum(-1))


@pytest.mark.parametrize("size", [2, 5, 12, 40])
def test_a_product_may_replace_its_own_factor(size):
    shift, start = np.roll(np.eye(size), 1, 0), np.arange(size, dtype=float)

    def f(m, x):
        return ag.scan(lambda s, _: ((m @ s[0], s[1] @ m + 1, s[2] @ m + s[2]), None), (x, x, x), length=3)[0]

    expected = (
        np.roll(start, 3),
        np.roll(start, -3) + 3,
        start @ np.linalg.matrix_power(shift + np.eye(size), 3),
    )
    np.testing.assert_array_equal(ag.function(f)(shift, start), expected)


def test_one_kernel_serves_any_number_of_rows(own_cache):
    def descend(x):
        return ag.scan(lambda w, _: (w - 0.001 * ag.tanh(x @ w) @ x, None), ag.ones(6), length=3)[0]

    ag.function(descend)(np.ones((100, 6), np.float32))
    with counting() as change:
        ag.function(descend)(np.ones((777, 6), np.float32))
    assert change["kernels_compiled"] == 0


@pytest.mark.parametrize("shape", [(100, 2), (33, 3), (70, 4), (2, 50, 2), (9000, 2)])
def test_many_rows_of_a_few_numbers(shape):
    rng, table = np.random.default_rng(0), np.arange(20.0, dtype=np.float32)
    x, w = (rng.integers(-9, 10, each).astype(np.float32) for each in (shape, shape[-1]))

    def step(x, xp):
        y = xp.stack([x[..., at - 1] * 2 - x[..., at] for at in range(shape[-1])], -1) * w
        y = y - xp.sum(y, -1, keepdims=True) + xp.max(x, 0) + xp.arange(shape[-1], dtype=x.dtype)
        y = xp.clip(y + y[::-1], -9, 9)
        return xp.asarray(table)[y.astype(xp.int64)] * w + x[..., :1]

    looped = ag.function(lambda x: ag.scan(lambda x, _: (step(x, ag), None), x, length=3)[0])
    assert_same_bits(looped(x), step(step(step(x, np), np), np))
