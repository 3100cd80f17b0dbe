"""The ops of `ag.linalg` that follow SciPy and JAX. `support/linalg_table.py` has their derivatives."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from support import interpreted
from support.linalg_table import sample, tridiagonal_solve
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import linalg


def assert_close(found, expected, tolerance=1e-11):
    np.testing.assert_allclose(
        found, expected, tolerance, tolerance * abs(expected).max(initial=0), strict=True
    )


def by_numpy(function, *arrays):
    return interpreted(function, *map(ag.asarray, arrays))


@pytest.mark.parametrize("shape", [(2, 19, 19), (21, 10), (3, 5), (1, 1)], ids=str)
def test_lu_factor_has_the_factors_and_pivots_of_lapack(shape, device):
    a = sample(shape, "float64")
    for found, expected in zip(linalg.lu_factor(a), scipy.linalg.lu_factor(a), strict=True):
        assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:Diagonal number")
def test_a_singular_matrix_has_factors_but_no_solution(device):
    a = np.array([[0.0, 1, 2], [0, 2, 4], [0, 4, 1]])
    factors = linalg.lu_factor(a)
    for found, expected in zip(factors, scipy.linalg.lu_factor(a), strict=True):
        assert_close(found, expected)
    assert not np.isfinite(linalg.lu_solve(factors, np.ones(3))).all()
    with pytest.raises(IndexError, match="pivot"):
        linalg.lu_solve((factors[0], np.int32([1, 2, 3])), np.ones(3)).numpy()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("trans", [0, "T", 2])
def test_transposed_systems(dtype, trans):
    a, b = sample((4, 4), dtype), sample((4, 2), dtype)
    factors, number = scipy.linalg.lu_factor(a), {"T": 1}.get(trans, trans)

    def solutions(a, b):
        return (
            linalg.lu_solve(factors, b, trans),
            linalg.solve_triangular(a, b, trans),
            linalg.solve_triangular(a, b, trans, True, True),
            linalg.solve_triangular(a, b.T, trans=trans, upper=False, left=False),
        )

    turned = [np.tril(a), np.tril(a).T, np.tril(a).T.conj()][number]
    expected = (
        scipy.linalg.lu_solve(factors, b, number),
        scipy.linalg.solve_triangular(a, b, trans),
        scipy.linalg.solve_triangular(a, b, trans, True, True),
        b.T @ np.linalg.inv(turned),
    )
    for pair in zip(by_numpy(solutions, a, b), expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("lower", [False, True])
def test_only_one_triangle_is_read_and_the_pair_survives_vmap(lower):
    roots, b = sample((2, 3, 3), "complex128"), sample((3,), "float64")
    a, other = roots @ roots.mT.conj(), np.where(np.tri(3, dtype=bool), 0, np.nan)
    other = other if lower else other.T

    def solution(a):
        c, flags = ag.vmap(lambda x: linalg.cho_factor(x + other, lower))(a)
        return linalg.cho_solve((c + other, flags), b)

    assert_close(by_numpy(solution, a)[0], np.linalg.solve(a, b))


HARD = [
    [[1, 1e8], [0, -1]],
    [[-1e10, 0], [1e10, -1]],
    [[-50, 1], [0, -60]],
    [[0, 1e3], [-1e3, 0]],
    [[-49, 24], [-64, 31]],
    [[-1e9, 1e9], [0.5, -0.5]],
    [[700, 1], [2, 3]],
    [[-1.7e308, 0], [1.7e308, 0]],
    [[1e-20, 1e-30], [0, 0]],
]


def test_expm_of_large_and_small_norms_in_one_batch():
    found = linalg.expm(np.array([*HARD, [[np.inf, 0], [0, 0]], [[0, np.nan], [0, 0]]])).numpy()
    with mpmath.workdps(60):
        expected = np.array([mpmath.expm(x).tolist() for x in HARD], float)
    np.testing.assert_allclose(found[:-2], expected, rtol=1e-11)
    assert np.isnan(found[-2:]).all()


def test_the_gradient_of_expm_is_its_frechet_derivative():
    a, g = np.float32([[[0, 0], [0, 0]], [[-3, 2], [1, 0.5]]]), np.float32([[1, 2], [3, 4]])
    expected = [scipy.linalg.expm_frechet(x.T, g, compute_expm=False) for x in a]
    assert_close(by_numpy(ag.grad(lambda a: (linalg.expm(a) * g).sum()), a)[0], np.float32(expected), 1e-6)


@pytest.mark.skipif(not EXHAUSTIVE, reason="needs AGOG_TEST_EXHAUSTIVE=1")
def test_the_loops_on_every_device(device):
    assert linalg.tridiagonal_solve([0.0, 1.0], [0.0, 1.0], [2.0, 0.0], [4.0, 3.0]).tolist() == [1, 2]
    assert_close(linalg.expm(np.array([[0.0, 3], [-3, 0]]))[0], np.array([np.cos(3), np.sin(3)]))


def test_a_tridiagonal_system_that_needs_pivots():
    dl, d, du = sample((3, 3, 8), "float64")
    d[0], d[1, 0], dl[:, 0], du[:, -1] = 0, 1e-20, np.nan, np.nan
    b = sample((8, 2), "float64")
    assert_close(linalg.tridiagonal_solve(dl, d, du, b), tridiagonal_solve(dl, d, du, b))
    assert not np.isfinite(linalg.tridiagonal_solve(dl * 0, d, du, b)[0]).any()


def every_op(a, b):
    diagonal = linalg.diagonal(a)
    return (
        linalg.lu_solve(linalg.lu_factor(a), b),
        linalg.cho_solve(linalg.cho_factor(a), b),
        linalg.tridiagonal_solve(0 * diagonal, diagonal, 0 * diagonal, b),
        linalg.expm(a * 0) @ b / 4,
    )


@pytest.mark.parametrize(
    ("batch", "size", "sides", "dtype"),
    [
        ((), 0, (0,), "float32"),
        ((0,), 2, (2, 3), "float32"),
        ((), 2, (2, 0), "float32"),
        ((1, 1), 1, (3, 1, 2), "int64"),
        ((2, 1), 3, (4, 3, 1), "float16"),
    ],
    ids=str,
)
def test_shapes_and_dtypes(batch, size, sides, dtype):
    a, b = np.broadcast_to(4 * np.eye(size, dtype=dtype), (*batch, size, size)), np.ones(sides, dtype)
    for found in by_numpy(every_op, a, b):
        assert_close(found, (a @ b / 16).astype("float32" if dtype == "int64" else dtype))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda z: linalg.expm(z((2, 3))), ValueError, "expm: needs square"),
        (lambda z: linalg.lu_factor(z(3)), ValueError, "lu_factor: needs matrices"),
        (lambda z: linalg.cho_factor(z((2, 3))), ValueError, "cho_factor: needs square"),
        (lambda z: linalg.cho_solve(z((2, 2)), z(2)), TypeError, "cho_solve: .* pair that cho_factor"),
        (lambda z: linalg.cho_solve((z((2, 2)), z(2)), z(2)), TypeError, "second item is a bool"),
        (lambda z: linalg.lu_solve((z((2, 2)), z(2)), z(2)), TypeError, "pivots must be integers"),
        (lambda z: linalg.lu_solve((z((2, 2)), [0]), z(2)), ValueError, r"pivots like \(2,\)"),
        (lambda z: linalg.lu_solve((z((2, 2)), [0, 1]), z(3)), ValueError, "lu_solve: .*right-hand side"),
        (lambda z: linalg.solve_triangular(z((2, 2)), z(2), 3), ValueError, "`trans` is"),
        (lambda z: linalg.solve_triangular(z((2, 2)), z(2), True), ValueError, "`trans` is"),
        (lambda z: linalg.tridiagonal_solve(z(2), z(3), z(2), z(3)), ValueError, "needs diagonals"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(ag.zeros)
