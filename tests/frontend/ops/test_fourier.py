"""The kernels of `ag.fft`, along every route that a size or a layout can take.

AGOG_TEST_EXHAUSTIVE=1 tries many more sizes, and every case in both precisions on both devices.
"""

import numpy as np
import pytest
from support import assert_same_bits
from support.gpus import on_every_device
from support.op_table import EXHAUSTIVE

import agog as ag

NAMES = "fft", "ifft", "rfft", "irfft"

# Each shape is transformed along its axis 1.
IN_ONE_STEP = [
    *((9, size) for size in (1, 2, 3, 16, 105, 840, 2 * 11 * 13, 127, 131, 262)),
    (2, 49, 37),  # lines side by side, and some left over
    (1, 6, 300),  # points that are far apart
    (19, 10, 2),  # neither the lines nor their points are adjacent
    (1, 256),  # folded
    (3, 77, 2),
]
IN_SEVERAL_STEPS = [(1, 1024), (2, 5 * 131), (1, 4099)]
if EXHAUSTIVE:
    IN_ONE_STEP += [(lines, size) for lines in (1, 17) for size in range(4, 280)]
    IN_ONE_STEP += [(40, 16384), (1, 4093, 40), (1, 4096, 40)]
    IN_SEVERAL_STEPS += [
        (1, 2 * 4099),
        (2, 12 * 4099),
        (9, 3**9),
        (1, 10**5, 3),
        (1, 131 * 137),
        (1, 1 << 20),
    ]


def signal(shape, dtype, is_complex=True):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape)).astype(dtype)
    return real + 1j * imag if is_complex else real


def assert_accurate(found, function, x, **options):
    """The error is what a few roundings give, which a twiddle that is off by a few ulp would exceed."""
    expected = function(x.astype(np.result_type(x, np.longdouble)), **options)
    assert found.shape == expected.shape and found.dtype == function(x, **options).dtype
    bound = 3 * np.finfo(x.dtype).eps + 4 * np.finfo(np.longdouble).eps
    assert np.linalg.norm(np.ravel(found - expected)) <= bound * np.linalg.norm(expected.ravel())


@pytest.mark.parametrize(
    ("shape", "most"), [((9, 256), 0.25), ((9, 262), 0.25), ((1, 1024), 0.35), ((1, 4099), 0.25)], ids=str
)
def test_float32_rounds_once_in_each_step(shape, most):
    """To round the exact result gives an error of 0.21 eps, as NumPy's has."""
    exact = np.fft.fft((x := signal(shape, np.float32)).astype(complex))
    assert np.linalg.norm(ag.fft.fft(x).numpy() - exact) < most * np.finfo(np.float32).eps * np.linalg.norm(
        exact
    )


def check_transforms(shape, dtype):
    for name, norm in zip(NAMES, ["ortho", "backward", "forward", "backward"], strict=True):
        x, options = signal(shape, dtype, name != "rfft"), {"n": shape[1], "axis": 1, "norm": norm}
        found = getattr(ag.fft, name)(ag.asarray(x), **options).numpy()
        assert_accurate(found, getattr(np.fft, name), x, **options)
        if name == "rfft":
            assert not found[:, [0] if shape[1] % 2 else [0, -1]].imag.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", IN_ONE_STEP, ids=str)
def test_short_lines(shape, dtype):
    check_transforms(shape, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64] if EXHAUSTIVE else [np.float64])
@pytest.mark.parametrize("shape", IN_SEVERAL_STEPS, ids=str)
def test_long_lines(shape, dtype):
    check_transforms(shape, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64] if EXHAUSTIVE else [np.float64])
@pytest.mark.parametrize(
    "shape",
    IN_ONE_STEP[:40] + IN_SEVERAL_STEPS[:5] if EXHAUSTIVE else [(9, 1), (9, 120), (9, 262), (1, 256)],
    ids=str,
)
def test_on_a_gpu(on_gpu, shape, dtype):
    check_transforms(shape, dtype)


@on_every_device
@pytest.mark.parametrize("size", [8, 15, 1024, *[4099] * EXHAUSTIVE])
def test_irfft_ignores_the_imaginary_parts_that_a_real_signal_cannot_have(size):
    half = signal((1, size // 2 + 1), np.float64)
    spoilt = half.copy()
    spoilt.imag[:, [0] if size % 2 else [0, -1]] = np.nan
    assert_same_bits(*(ag.fft.irfft(ag.asarray(x), size).numpy() for x in (half, spoilt)))


@pytest.mark.parametrize("size", [12, 15, 131])
def test_a_line_is_unaffected_by_its_neighbours(size):
    x = signal((11, size), np.float32, is_complex=False)
    spoilt = x.copy()
    spoilt[::2] = np.nan
    clean, found = (ag.fft.rfft(ag.asarray(each)).numpy() for each in (x, spoilt))
    assert_same_bits(found[1::2], clean[1::2])
    assert np.isnan(found[::2]).all()


def test_strides_change_no_bit():
    x = ag.asarray(signal((40, 36), np.float32))
    for view in x.T, x[::-1, ::-1], x[::2, 1::3], ag.broadcast_to(x[:, :1], (40, 9)), x.real.T[::-2]:
        for transform in (ag.fft.fft2, ag.fft.irfft2) if view.dtype == x.dtype else (ag.fft.rfft2,):
            assert_same_bits(transform(view).numpy(), transform(ag.asarray(view.numpy().copy())).numpy())


def test_threads_share_a_large_transform():
    x = signal((3, 96, 250), np.float32, is_complex=False)
    assert_accurate(ag.fft.rfftn(ag.asarray(x)).numpy(), np.fft.rfftn, x)


def test_a_new_size_compiles_no_kernel():
    def kernels(size):
        concrete = ag.function(ag.fft.fft).trace(ag.asarray(signal((9, size), np.float32)))
        return concrete.ir("llvm")

    assert kernels(64) == kernels(7 * 11) == kernels(1009)


def test_the_number_of_lines_may_vary():
    for lines in 20, 21, 35, 2, 3, 0, 1, 9:
        x = signal((128, lines), np.float32)
        assert_accurate(ag.fft.fft(ag.asarray(x), axis=0).numpy(), np.fft.fft, x, axis=0)


def test_a_loop_and_its_gradient_run_without_python():
    def energy(x):
        smooth = ag.fori_loop(0, 3, lambda _, x: ag.fft.irfft(ag.fft.rfft(x) * 0.5), x)
        return ag.sum(smooth * smooth)

    x, gradient = ag.asarray(signal((16,), np.float64, is_complex=False)), ag.function(ag.grad(energy))
    np.testing.assert_allclose(gradient(x).numpy(), x.numpy() / 32, atol=1e-15)
    assert "buffer.hosted" not in gradient.trace(x).ir("buffers")
