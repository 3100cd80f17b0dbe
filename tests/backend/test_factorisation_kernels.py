"""The CPU's kernels for host fallbacks, on matrices that are hard to factor, and where NumPy takes over."""

import numpy as np
import pytest
from support import assert_same_bits, interpreted
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import linalg
from agog.runtime.compile import python_steps

EPSILON = np.finfo(np.float64).eps
SQUARES = [(3, 3), (9, 9), *[(n, n) for n in (1, 2, 4, 5, 19, 70) if EXHAUSTIVE]]
SHAPES = [*SQUARES, (21, 18), (3, 7), *[(1, 5), (5, 1), (20, 33)] * EXHAUSTIVE]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def hard_matrices(rows, columns, copies=40):
    """Of low rank, with values that repeat or nearly do, huge, tiny, and graded either way."""
    rng, eye = np.random.default_rng(0), np.eye(rows, columns)
    x, band = normal(copies, rows, columns), eye + np.eye(rows, columns, 1)
    kinds = [x, x * 0, x * 1e305, x * 1e-300, x.round(), x[:, :1] * x[..., :1], x * (x > 0.7), x * 0 + 0.1]
    kinds += [eye + x * 10 ** rng.uniform(-18, -12, (copies, 1, 1)), band * x.round()]
    for decades in 3, 20, 150:
        grades = np.outer(*(np.logspace(-decades / 2, decades / 2, size) for size in (rows, columns)))
        for scales in grades, grades[::-1, ::-1], 10 ** rng.uniform(-decades, decades, x.shape):
            kinds += [x * scales, x * scales * band, x * scales * (band - eye)]
    x = np.concatenate(kinds)
    return x, np.maximum(abs(x).max((1, 2), keepdims=True), 1e-300)


def assert_rounding(errors):
    assert abs(errors).max() < 16 * max(errors.shape[1:]) * EPSILON


def assert_orthonormal(columns):
    assert_rounding(
        np.pad(columns.mT @ columns - np.eye(columns.shape[2]), [(0, 0), (0, columns.shape[1]), (0, 0)])
    )


def assert_largest_are_positive(columns):
    assert (columns.max(1) >= -columns.min(1)).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("full", [False, True])
def test_svd_and_qr(shape, full):
    (x, size), count = hard_matrices(*shape), min(shape)
    u, s, vh = map(np.asarray, linalg.svd(x, full_matrices=full))
    assert_rounding(u[..., :count] * (s[:, None] / size) @ vh[:, :count] - x / size)
    assert (np.diff(s) <= 0).all() and not np.signbit(s).any()
    assert_same_bits(linalg.svdvals(x), s)
    assert_largest_are_positive(u[..., :count])
    q, r = map(np.asarray, linalg.qr(x, mode="complete" if full else "reduced"))
    assert_rounding(q @ (r / size) - x / size)
    assert not np.tril(r, -1).any()
    for columns in u, vh.mT, q:
        assert_orthonormal(columns)


@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_eigh(shape):
    x, size = hard_matrices(*shape)
    values, vectors = map(np.asarray, linalg.eigh(x))
    assert_rounding(vectors * (values[:, None] / size) @ vectors.mT - (x / size + x.mT / size) / 2)
    assert_orthonormal(vectors)
    assert_largest_are_positive(vectors)
    assert (np.diff(values) >= 0).all()
    assert_same_bits(linalg.eigvalsh(x), values)
    for at in range(0, len(x), 13):  # A matrix's neighbours in the batch do not matter.
        for alone, together in zip(linalg.eigh(x[at]), (values, vectors), strict=True):
            assert_same_bits(alone, together[at])


def test_small_values_of_a_graded_matrix_are_accurate():
    x = normal(6, 6) * np.logspace(0, -20, 6)
    expected = np.linalg.slogdet(x).logabsdet
    assert np.log(linalg.svdvals(x).numpy()).sum() == pytest.approx(expected, abs=1e-11)
    assert np.log(linalg.eigvalsh(x.T @ x).numpy()).sum() == pytest.approx(2 * expected, abs=1e-9)


def test_qr_has_the_signs_of_lapack():
    x = normal(5, 5)
    x = np.stack([x, np.triu(x), x * np.logspace(200, -200, 5), np.eye(5) + x * 1e-200, np.eye(5)[::-1]])
    np.testing.assert_allclose(linalg.qr(x).Q, np.linalg.qr(x).Q, atol=1e-14)


@pytest.mark.parametrize("shape", [(12, 9), (3, 7)], ids=str)
@pytest.mark.parametrize("rtol", [1e-10, 0.3])
def test_pinv_cuts_off_what_numpy_does(shape, rtol):
    x = normal(20, *shape)
    x = np.concatenate([x, x[..., :2] @ x[:, :2], x * 0, x * 0.01 + np.eye(*shape)])
    for scale in 1, 1e300, 1e-300:
        found = linalg.pinv(x * scale, rtol=rtol).numpy() * scale
        np.testing.assert_allclose(found, np.linalg.pinv(x, rtol=rtol), 1e-9, 1e-12)


def test_determinants_keep_their_range():
    diagonals = [[1e300, 1e300, -1e-300, 1e-300], [1e200] * 4, [-5e-324, 1, 1, 1], [1e300, 1e300, 0, -1]]
    x = np.stack([np.diag(each)[[1, 0, 2, 3]] for each in diagonals])
    np.testing.assert_allclose(linalg.det(x), [1, -np.inf, 5e-324, 0], 1e-15)
    expected = [1, -1, 1, 0], [0, 4 * np.log(1e200), np.log(5e-324), -np.inf]
    np.testing.assert_allclose(linalg.slogdet(x), expected, 1e-15, 1e-15)
    np.testing.assert_allclose(linalg.slogdet(y := normal(3, 40, 40)), np.linalg.slogdet(y), 1e-13)


def test_float32_is_factored_in_float64():
    x = (1 / (1 + np.arange(6) + np.arange(6)[:, None])).astype(np.float32)
    for name in "det", "eigvalsh":
        np.testing.assert_allclose(getattr(linalg, name)(x), getattr(np.linalg, name)(x), 2e-7, strict=True)


def test_the_gradient_of_det_at_any_rank():
    x = np.concatenate([normal(200, 4, 4).round(), [np.diag([1, 1e-310, 2, 3]), np.zeros((4, 4))]])
    gradient = ag.grad(lambda x: linalg.det(x).sum())
    np.testing.assert_allclose(gradient(ag.asarray(x)), interpreted(gradient, ag.asarray(x))[0], atol=1e-13)


@pytest.mark.parametrize("flaw", [np.nan, -np.inf])
def test_a_flaw_stays_in_its_matrix(flaw):
    x = normal(3, 6, 6)
    x[1, 4, 2] = flaw
    for function in linalg.eigh, linalg.svd, linalg.qr, linalg.slogdet:
        for result in map(np.asarray, function(x)):
            assert np.isnan(result[1]).all() and np.isfinite(result[::2]).all()


def test_only_what_is_complex_or_too_large_goes_to_numpy(monkeypatch):
    names, original = [], python_steps.fallback_step
    monkeypatch.setattr(python_steps, "fallback_step", lambda *args: names.append(args[0]) or original(*args))

    def function(x, tall):
        step = lambda _, x: linalg.qr(x).Q + linalg.svd(x).U  # noqa: E731
        return ag.fori_loop(0, 2, step, x), linalg.det(x * 1j), linalg.svdvals(tall)

    tall = normal(100_000, 3)
    np.testing.assert_allclose(ag.function(function)(normal(5, 5), tall)[2], np.linalg.svdvals(tall))
    assert sorted(names) == ["ag.det", "ag.svdvals"]


@pytest.mark.parametrize("columns", [3, 256][: 1 + EXHAUSTIVE])
def test_the_tallest_matrix_that_fits_in_scratch_memory(columns):
    x = normal({3: 47_600, 256: 728}[columns], columns)
    u, s, vh = map(np.asarray, linalg.svd(x, full_matrices=False))
    np.testing.assert_allclose(u * s @ vh, x, atol=1e-11)
