"""`ag.linalg` and `ag.fft` against NumPy and finite differences, and the steps in which NumPy computes.

Each row is tried on real or on complex numbers. AGOG_TEST_EXHAUSTIVE=1 tries both.
"""

import numpy as np
import pytest
from support import (
    assert_same_bits,
    both_ways,
    counting,
    every_way,
    interpreted,
    needs_fast_path,
    optimized,
    run_python,
)
from support.linalg_table import ROWS, sample
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import fft, linalg

CASES = [
    pytest.param(row, dtype, id=f"{row}-{dtype}")
    for number, row in enumerate(ROWS)
    for dtype in (row.dtypes if EXHAUSTIVE else [row.dtypes[number % len(row.dtypes)]])
]


def assert_close(found, expected, tolerance=1e-11):
    for x, y in zip(ag.tree.leaves(found), ag.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, tolerance, tolerance, strict=True)


def inner(xs, ys):
    return sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True))


def slope(function, xs, directions, step=1e-6):
    ahead, behind = (
        function(*(x + by * d for x, d in zip(xs, directions, strict=True))) for by in (step, -step)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def by_numpy(function):
    """It tests the rules, and compiles nothing."""
    return lambda *arrays: interpreted(function, *map(ag.asarray, arrays))


@pytest.mark.parametrize(("row", "dtype"), CASES)
def test_values(row, dtype):
    arrays = row.arrays(dtype)
    assert_close(row(ag, *map(ag.asarray, arrays)), row.expected(*arrays))


@pytest.mark.parametrize(("row", "dtype"), [case for case in CASES if case.values[0].has_gradient])
def test_derivatives_to_second_order(row, dtype):
    xs, directions = row.arrays(dtype), row.arrays(dtype, seed=1)
    weights = [sample(y.shape, y.dtype, 2) for y in row.expected(*xs)]

    def function(*xs):
        return row(ag, *xs)

    def gradient(*xs):
        return ag.vjp(function, *xs)[1](list(map(ag.asarray, weights)))

    def tangent(*xs):
        return ag.jvp(function, xs, tuple(map(ag.asarray, directions)))[1]

    def curvature(*xs):
        return ag.vjp(gradient, *xs)[1](tuple(map(ag.asarray, directions)))

    expected = slope(by_numpy(function), xs, directions)
    assert_close(by_numpy(tangent)(*xs), expected, 1e-6)
    assert inner(by_numpy(gradient)(*xs), directions) == pytest.approx(inner(weights, expected), 1e-6, 1e-6)
    assert_close(by_numpy(curvature)(*xs), slope(by_numpy(gradient), xs, directions), 1e-5)


@pytest.mark.parametrize(("row", "dtype"), [case for case in CASES if case.values[0].shapes])
def test_vmap(row, dtype):
    members = row.arrays(dtype), row.arrays(dtype, seed=1)
    found = by_numpy(ag.vmap(lambda *xs: row(ag, *xs)))(*map(np.stack, zip(*members, strict=True)))
    assert_close(found, list(map(np.stack, zip(*(row.expected(*xs) for xs in members), strict=True))))


ON_MATRICES = [linalg.svd, linalg.svdvals, linalg.qr, linalg.pinv]
ON_SQUARES = [linalg.eig, linalg.eigh, linalg.eigvalsh, linalg.det, linalg.slogdet]


def total(results):
    return sum(ag.sum(ag.real(x)) for x in ag.tree.leaves(results))


@pytest.mark.parametrize("shape", [(0, 2, 2), (2, 0, 0), (2, 0), (0, 2)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_empty_matrices(shape, dtype):
    x = np.zeros(shape, dtype)
    for function in ON_MATRICES + ON_SQUARES * (shape[-1] == shape[-2]):
        found, expected = by_numpy(function)(x), ag.tree.leaves(getattr(np.linalg, function.__name__)(x))
        assert [y.shape for y in found] == [y.shape for y in expected]
        assert by_numpy(ag.grad(lambda x, function=function: total(function(x))))(x)[0].shape == shape


def test_empty_steps(device):
    assert linalg.det(ag.zeros((2, 0, 0))).tolist() == [1, 1]
    assert linalg.svd(ag.zeros((2, 0))).U.tolist() == [[1, 0], [0, 1]]
    assert fft.rfft(ag.zeros((0, 4))).shape == (0, 3)
    assert linalg.vector_norm(ag.zeros(0), ord=np.inf).item() == 0


@pytest.mark.parametrize("flaw", [np.nan, np.inf])
def test_only_a_matrix_that_is_not_finite_gives_nan(flaw):
    x = sample((3, 3, 3), "float64")
    x[1, 2, 0] = flaw
    for function in ON_MATRICES + ON_SQUARES:
        for found, alone in zip(*(ag.tree.leaves(function(y)) for y in (x, x[2])), strict=True):
            assert np.isnan(found.numpy()[1]).all()
            assert_close(found.numpy()[2, ...], alone)


def test_a_matrix_on_which_lapack_fails_gives_nan(monkeypatch):
    def eigvalsh(x, original=np.linalg.eigvalsh):
        if (x == 7).any():
            raise np.linalg.LinAlgError("Eigenvalues did not converge")
        return original(x)

    monkeypatch.setattr(np.linalg, "eigvalsh", eigvalsh)
    assert_same_bits(linalg.eigvalsh(np.array([[[7.0]], [[2.0]]], complex)), [[np.nan], [2.0]])


def test_a_negative_rcond_means_the_machines_precision():
    a, b = np.diag([2.0, 1e-20]), np.ones(2)
    for lstsq in (linalg.lstsq, ag.function(linalg.lstsq)):
        for rcond in (-1, ag.asarray(-1.0)):
            x, _, rank, _ = lstsq(a, b, rcond)
            assert x.tolist() == [0.5, 0] and rank == 1


def test_results_have_names_on_every_path():
    x = ag.eye(2)
    with ag.op_callback(lambda *_, **__: None):
        watched = linalg.svd(x)
    for result in watched, *every_way(linalg.svd, x):
        assert result._fields == ("U", "S", "Vh")


@pytest.mark.parametrize("dtype", [ag.float16, ag.bfloat16])
def test_halves_compute_in_float32(dtype):
    x = ag.asarray([[300.0, 1.0], [2.0, 400.0]], dtype)
    for function in linalg.svdvals, linalg.matrix_norm, linalg.inv:
        found, wide = function(x), function(ag.astype(x, ag.float32))
        assert found.dtype == dtype and found.tolist() == ag.astype(wide, dtype).tolist()
    assert linalg.eigvals(x).dtype == fft.rfft(x).dtype == ag.complex64


def test_gradients_of_values_are_finite_where_they_repeat():
    x = 2 * np.eye(3)
    for values in (
        linalg.svdvals,
        linalg.eigvalsh,
        linalg.eigvals,
        lambda x: linalg.svd(x).S,
        lambda x: linalg.eigh(x).eigenvalues,
    ):
        assert_close(ag.grad(lambda x, values=values: total(values(x)))(ag.asarray(x)), np.eye(3))
        (tangent,) = by_numpy(lambda x, values=values: ag.jvp(lambda x: total(values(x)), (x,), (x,))[1])(x)
        assert tangent == pytest.approx(6)
    assert_close(by_numpy(ag.grad(lambda x: total(linalg.pinv(x))))(x), np.full((3, 3), -0.25))


@pytest.mark.parametrize("rank", range(4))
def test_the_derivatives_of_det_hold_at_any_rank(rank):
    x, direction = np.triu(sample((3, 3), "float64")) * (np.arange(3) < rank), sample((3, 3), "float64", 1)
    gradient = by_numpy(ag.grad(linalg.det))
    assert inner(gradient(x), [direction]) == pytest.approx(
        slope(lambda x: [np.linalg.det(x)], [x], [direction])[0], abs=1e-8
    )
    (hessian,) = by_numpy(ag.hessian(linalg.det))(x)
    assert_close(np.tensordot(hessian, direction), slope(gradient, [x], [direction]), 1e-7)


@pytest.mark.parametrize("order", [0.5, 1, 2, 3, np.inf, -1, "fro", "nuc"])
def test_the_gradient_of_a_norm_is_zero_at_zero(order):
    x = np.zeros((2, 2) if isinstance(order, str) else 2)
    assert not by_numpy(ag.grad(lambda x: linalg.norm(x, order)))(x)[0].any()


def test_unused_and_repeated_ops_go():
    def function(x):
        linalg.qr(x)
        return linalg.svd(x).U, linalg.svd(x).S

    assert [op.name for op in optimized(function, ag.eye(2))[0].ops] == ["ag.svd"]


def test_any_layout(device):
    x = sample((4, 6), "float32")
    tensor = ag.asarray(x)
    for view in lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[2:, ::-2]:
        for found in every_way(lambda x, view=view: (linalg.qr(view(x)), fft.rfft(view(x))), tensor):
            assert found[1].device == tensor.device
            assert_close(found, (np.linalg.qr(view(x)), np.fft.rfft(view(x))), 1e-6)
    assert_close(fft.rfft(ag.broadcast_to(tensor[0, 0], (4,))), np.fft.rfft(np.full(4, x[0, 0])), 1e-6)


def test_in_loops_and_branches(device):
    def function(matrices):
        def step(total, x):
            ag.debug.callback(seen.append, total)
            return total + ag.cond(x[0, 0] > 0, linalg.det, lambda x: linalg.svdvals(x)[0], x), linalg.qr(x).R

        return ag.scan(step, ag.zeros((), ag.float64), matrices)

    matrices, seen = sample((3, 2, 2), "float64"), []
    matrices[:, 0, 0] = 1, -1, 2
    terms = np.where([True, False, True], np.linalg.det(matrices), np.linalg.svdvals(matrices)[:, 0])
    assert_close(ag.function(function)(ag.asarray(matrices)), (terms.sum(), np.linalg.qr(matrices).R))
    assert_close(seen, list(np.cumsum([0, *terms[:2]])))


def test_updates_in_async_mode(device):
    x = sample((2, 2), "float64")
    variable = ag.Variable(x)
    step = ag.function(lambda: variable.assign(linalg.pinv(variable) + variable))
    with ag.async_scope():
        for _ in range(3):
            step()
            x = np.linalg.pinv(x) + x
    assert_close(variable.numpy(), x)


@needs_fast_path
def test_the_fast_path():
    x = ag.eye(3)
    linalg.eigh(x)
    with counting() as change:
        linalg.eigh(x)
    assert change["slow_path_calls"] == 0


def test_a_plan_from_the_disk_cache():
    program = """
        import sys
        import agog as ag
        assert "svd" not in vars(ag.linalg) and "rfftn" not in vars(ag.fft)  # not loaded yet
        x = ag.asarray([[3.0, 0.0], [0.0, 4.0]])
        print(ag.function(lambda x: ag.linalg.svd(ag.fft.irfftn(ag.fft.rfftn(x))).S)(x).tolist())
        print("agog.runtime.compile.linker" in sys.modules)
    """
    assert run_python(program).startswith("[4.0, 3.0]") and run_python(program) == "[4.0, 3.0]\nFalse\n"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda z: linalg.svd(z(3)), ValueError, r"svd: needs matrices.*\(3,\)"),
        (lambda z: linalg.svd(z((2, 2)), full_matrices=None), TypeError, "`full_matrices`"),
        (lambda z: linalg.eigh(z((2, 3))), ValueError, r"eigh: needs square.*\(2, 3\)"),
        (lambda z: linalg.qr(z((2, 2)), mode="r"), ValueError, "qr: .*'complete', not 'r'"),
        (lambda z: linalg.pinv(z((3, 2, 2)), rtol=z(2)), ValueError, "pinv: .*broadcast"),
        (lambda z: linalg.matrix_power(z((2, 2)), 0.5), TypeError, "exponent must be an integer"),
        (lambda z: linalg.matrix_norm(z((2, 2)), ord=3), ValueError, "matrix_norm: .*not 3"),
        (lambda z: linalg.vector_norm(z(2), ord="fro"), ValueError, "vector_norm: .*not 'fro'"),
        (lambda z: linalg.norm(z((2, 2, 2)), 2), ValueError, "one axis or two"),
        (lambda z: linalg.cross(z(3), z(1)), ValueError, "cross: needs size 3"),
        (lambda z: linalg.lstsq(z((3, 2)), z(2)), ValueError, "lstsq: .*as many rows"),
        (lambda z: fft.fft(z(0)), ValueError, "fft: .*at least one point"),
        (lambda z: fft.fft(z(4), n=-1), ValueError, "at least one point"),
        (lambda z: fft.irfft(z(1)), ValueError, "at least one point"),
        (lambda z: fft.fft(z(4), norm="unit"), ValueError, "not 'unit'"),
        (lambda z: fft.rfft(z(4, ag.complex64)), TypeError, "rfft: needs real"),
        (lambda z: fft.fftn(z((2, 2)), s=(2,), axes=(0, 1)), ValueError, "do not match"),
        (lambda z: fft.fftn(z((2, 2)), axes=(0, 0)), ValueError, "repeated"),
        (lambda z: fft.fftfreq(4, dtype=ag.int32), TypeError, "real floats"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(ag.zeros)


def top_eigenvector(x):
    values, vectors = linalg.eigh(x)
    return values[-1] * vectors[:, -1:] * vectors[:, -1].conj()


def lower_projector(x):
    vectors = linalg.eigh(x).eigenvectors[:, :2]
    return vectors @ vectors.conj().T


def top_of_eig(x):
    values, vectors = linalg.eig(x)
    return abs(vectors[:, ag.argmax(values.real)]) ** 2


def rank_one_part(x):
    u, s, vh = linalg.svd(x)
    return s[0] * u[:, :1] * vh[0]


def polar_factor(x):
    u, _, vh = linalg.svd(x, full_matrices=False)
    return u @ vh


def diagonal(*values, shape=(3, 3)):
    return np.eye(*shape) * np.pad(values, (0, shape[1] - len(values)))


ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (top_eigenvector, diagonal(1, 1, 3)),
        (top_eigenvector, diagonal(0, 0, 3) + 0j),
        (lower_projector, diagonal(1, 1, 3)),
        (lower_projector, ROTATION @ diagonal(1, 1, 3) @ ROTATION.T),
        (top_of_eig, diagonal(1, 1, 3) + np.eye(3, k=2)),
        (rank_one_part, diagonal(2, 0, 0)),
        (rank_one_part, diagonal(2, 1, 1)),
        (rank_one_part, diagonal(2, 0, 0) + 0j),
        (rank_one_part, diagonal(2, 0, 0, shape=(5, 3))),
        (rank_one_part, diagonal(2, 0, 0, shape=(3, 5))),
        (polar_factor, np.eye(3)),
        (polar_factor, ROTATION),
        (lambda x: linalg.pinv(x, rtol=0.2), ROTATION @ diagonal(3, 2, 0.3)),
        (lambda x: linalg.pinv(x, rtol=0.2), diagonal(3, 0.3, 0.3, shape=(4, 3)) * 1j),
        (lambda x: linalg.pinv(x, rtol=0.2), np.eye(3)),
        (lambda x: linalg.lstsq(x, np.arange(3.0), 0.2).solution, diagonal(3, 2, 0.3, shape=(3, 4))),
    ],
)
def test_gradients_where_values_repeat_or_are_cut_off(function, x):
    rng = np.random.default_rng(1)
    weights, step = rng.normal(size=interpreted(function, ag.asarray(x))[0].shape), rng.normal(size=x.shape)

    def loss(x):
        y = function(x)
        return ag.sum((y.real + y.imag if y.dtype.is_complex else y) * weights)

    above, below = (interpreted(loss, ag.asarray(x + h * step))[0] for h in (1e-6, -1e-6))
    slope = (above - below) / 2e-6
    (gradient,) = interpreted(ag.grad(loss), ag.asarray(x))
    assert inner([gradient], [step]) == pytest.approx(slope, rel=1e-6)


@pytest.mark.slow
@both_ways
def test_compiled_gradients_where_values_repeat(device, stage):
    for function, x, slope in (
        (top_eigenvector, diagonal(1, 1, 3), 0.75),
        (rank_one_part, diagonal(0, 0, 2), 1),
    ):
        gradient = stage(ag.grad(lambda x, function=function: function(x)[0, 2]))(ag.asarray(x))
        assert ag.all(ag.isfinite(gradient)) and gradient[0, 2].item() == pytest.approx(slope)


@both_ways
@pytest.mark.parametrize("x", [diagonal(1, 1, 3), np.eye(3), ROTATION @ diagonal(2, 2, 3) @ ROTATION.T])
def test_a_matrix_function_at_repeated_values_has_no_finite_wrong_derivative(stage, x):
    def logarithm(x):
        values, vectors = linalg.eigh(x)
        return vectors * ag.log(values) @ vectors.T

    assert ag.any(ag.isnan(stage(ag.grad(lambda x: logarithm(x).sum()))(x)))
    if np.count_nonzero(x) == 3:
        assert not ag.all(ag.isfinite(stage(lambda x: ag.jvp(logarithm, (x,), (ag.ones_like(x),))[1])(x)))


def test_the_hessian_of_a_simple_eigenvalue_is_finite_where_others_repeat():
    hessian = ag.hessian(lambda x: linalg.eigvalsh(x)[-1])(diagonal(1, 1, 3)).numpy()
    assert np.isfinite(hessian).all() and hessian[0, 2, 0, 2] == 0.25


@pytest.mark.parametrize(("order", "size"), [(2, 1e20), (2, 1e-30), (3, 1e20), (100, 1.0), (-2, 1e-30)])
def test_a_norm_is_right_where_the_powers_in_it_are_out_of_range(order, size):
    x = np.array([3.0, -4.0])
    norm, gradient = ag.value_and_grad(lambda x: linalg.norm(x, order))((x * size).astype(np.float32))
    expected = np.linalg.norm(x, order)
    assert norm.item() == pytest.approx(expected * size, rel=1e-6, abs=0)
    np.testing.assert_allclose(gradient, np.sign(x) * (abs(x) / expected) ** (order - 1), 1e-5, 1e-7)
