"""Each kernel for a matrix product, against NumPy in float64. The interpreter catches stray accesses."""

import re

import numpy as np
import pytest
from support import assert_same_bits
from support.gpus import assemble_for_all, needs_ptxas

import agog as ag
from agog.backend.cuda import target
from agog.backend.cuda.matmul import schedule
from agog.backend.cuda.matmul.spec import FmaCode, TensorCoreCode, ThinCode, WarpgroupCode

pytestmark = pytest.mark.usefixtures("on_gpu")

AMPERE, TURING = "cuda:0", "cuda:1"
ROUNDING = {"float64": 0, "float32": 0, "float16": 2**-11, "bfloat16": 2**-8}


@pytest.fixture
def launches(monkeypatch):
    """The launches of each scheduled product. A limit is lowered so that small products get large tiles."""
    seen = []

    def spy(*arguments, **options):
        found = schedule.schedule_matmul(*arguments, **options)
        seen.extend(found)
        return found

    monkeypatch.setattr(target, "schedule_matmul", spy)
    monkeypatch.setattr(schedule, "ENOUGH_TILES", 4)
    return seen


def numbers(*shape):
    """Every dtype holds them exactly."""
    return np.random.default_rng(shape).integers(-100, 100, shape) / 32


def placed(array, dtype="float32", device=AMPERE):
    return ag.asarray(array, device="cpu").astype(getattr(ag, dtype)).to_device(device)


def read(x):
    return x.to_device("cpu").astype(ag.float64).numpy()


def laid_out(array, layout, dtype="float32", device=AMPERE):
    """A view with these values, amid NaNs. It lies by (r)ows or (c)olumns, which are aligned unless they
    are (s)hifted, (b)ackwards or have (g)aps."""
    array = array.mT if "c" in layout else array
    *_, rows, columns = array.shape
    start, step = 1 if "s" in layout else 8, 2 if "g" in layout else 1
    whole = np.full((*array.shape[:-2], rows + 1, (step * columns + 23) & -8), np.nan)
    part = np.s_[..., :rows, start : start + step * columns : step]
    if "b" in layout:
        part = np.s_[..., rows:0:-1, start + columns : start : -1]
    whole[part] = array
    view = placed(whole, dtype, device)[part]
    return view.mT if "c" in layout else view


def assert_product(found, a, b):
    expected, dtype = a @ b, str(found.dtype)
    slack = (1e-15 if dtype == "float64" else 1e-6) * (abs(a) @ abs(b)) + ROUNDING[dtype] * abs(expected)
    assert found.shape == expected.shape
    np.testing.assert_array_less(abs(read(found) - expected), slack + 1e-300)


def kinds(launches):
    return [
        (type(x.body), x.body.rows if type(x.body) is ThinCode else x.body.tiling.columns) for x in launches
    ]


SUM = ThinCode, 1
KERNELS = [  # (m, depth, n), dtype, device, the layouts of A and B, and the kernels
    ((200, 21, 197), "float32", AMPERE, "rr cc", [(FmaCode, 128)]),
    ((201, 21, 197), "bfloat16", TURING, "rc", [(FmaCode, 128)]),
    ((70, 37, 61), "float32", AMPERE, "rr rc cr cc", [(FmaCode, 64)]),
    ((71, 37, 61), "float16", TURING, "cr", [(FmaCode, 64)]),
    ((72, 19, 61), "float64", AMPERE, "rr cc", [(FmaCode, 64)]),
    ((19, 531, 22), "float32", AMPERE, "rr", [(FmaCode, 64), SUM]),
    ((202, 139, 197), "bfloat16", AMPERE, "rr cc", [(TensorCoreCode, 128)]),
    ((66, 2051, 67), "float16", AMPERE, "rc", [(TensorCoreCode, 128), SUM]),
    ((73, 171, 61), "float16", AMPERE, "rc cr", [(TensorCoreCode, 64)]),
    ((250, 331, 243), "bfloat16", AMPERE, "rr cc", [(WarpgroupCode, 256)]),
    ((256, 384, 256), "float16", AMPERE, "rc cr", [(WarpgroupCode, 256)]),
    ((243, 267, 125), "float16", AMPERE, "rr cc", [(WarpgroupCode, 128)]),
    ((1, 75, 301), "float32", AMPERE, "rr rc", [(ThinCode, 1)]),
    ((301, 75, 1), "bfloat16", AMPERE, "rc cc", [(ThinCode, 1)]),
    ((7, 75, 41), "float64", AMPERE, "rr rc", [(ThinCode, 4)]),
    ((41, 75, 3), "float16", TURING, "rc cr", [(ThinCode, 4)]),
    ((1, 40_003, 1), "float32", AMPERE, "rc", [(ThinCode, 1), SUM]),
    ((35, 1100, 2), "float32", AMPERE, "cr", [(ThinCode, 4), SUM]),
]


@pytest.mark.parametrize(("shape", "dtype", "device", "layouts", "kernels"), KERNELS)
def test_each_kernel_at_any_address_and_stride(gpus, launches, shape, dtype, device, layouts, kernels):
    if TensorCoreCode in dict(kernels) and gpus.devices[0].hardware.target == target.TURING:
        pytest.skip("this GPU is older than sm_80")
    if WarpgroupCode in dict(kernels) and gpus.devices[0].hardware.target != target.HOPPER:
        pytest.skip("this GPU is not sm_90")
    a, b = numbers(*shape[:2]), numbers(*shape[1:])
    if not ROUNDING[dtype]:  # Sums of these round, and so show their order.
        a = (a / 3).astype(np.float32).astype(np.float64)

    def product(left, right):
        with ag.device(device):
            return laid_out(a, left, dtype, device) @ laid_out(b, right, dtype, device)

    for left, right in layouts.split():
        launches.clear()
        aligned = product(left, right)
        assert kinds(launches) == kernels
        assert_product(aligned, a, b)
        assert_same_bits(read(product(left + "s", right + "s")), read(aligned))
    assert_product(product(left + "b", right + "g"), a, b)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "shape",
    [(0, 5, 70), (70, 5, 0), (70, 0, 30), (1, 0, 30), (1, 1, 1), (65, 1, 17), (64, 32, 64), (600, 3, 20)],
    ids=str,
)
def test_sizes_at_the_edges(shape, dtype):
    a, b = numbers(*shape[:2]), numbers(*shape[1:])
    assert_product(placed(a, dtype) @ placed(b, dtype), a, b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 20, 9), (3, 9, 21)),
        ((5, 7, 9), (9, 21)),  # Its rows count as those of one matrix.
        ((20, 9), (3, 9, 21)),
        ((2, 1, 3, 2, 5), (4, 1, 5, 3)),
        ((0, 20, 9), (0, 9, 21)),
        ((2, 17, 600), (2, 600, 18)),
        ((70_000, 1, 2), (70_000, 2, 1)),
    ],
    ids=str,
)
def test_batches(left, right):
    a, b = numbers(*left), numbers(*right)
    assert_product(placed(a) @ placed(b), a, b)


@pytest.mark.parametrize(("m", "n"), [(1, 30), (30, 20)])
def test_strides_of_zero(m, n):
    a, b = numbers(m, 1), numbers(11, 1)
    found = ag.broadcast_to(placed(a), (m, 11)) @ ag.broadcast_to(placed(b), (11, n))
    assert_product(found, np.broadcast_to(a, (m, 11)), np.broadcast_to(b, (11, n)))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("m", [2, 20])
def test_an_infinity_reaches_only_its_own_row(m, dtype):
    a, b = np.ones((m, 11)), np.ones((11, 19))
    expected = a @ b
    a[-1, -1] = expected[-1] = np.inf
    np.testing.assert_array_equal(read(placed(a, dtype) @ placed(b, dtype)), expected)


def test_float32_keeps_all_its_bits():
    a = np.full((20, 20), 1 + 2.0**-23)
    np.testing.assert_array_equal(read(placed(a) @ placed(np.eye(20))), a)


def test_halves_are_summed_in_float32():
    a = np.concatenate([np.full((20, 1), 2048), np.ones((20, 100))], axis=1)
    assert (read(placed(a, "float16") @ placed(np.ones((101, 20)), "float16")) == 2148).all()


@pytest.mark.parametrize("side", [1, 4, 64, 4096])
def test_no_accumulator_runs_long_enough_to_stall(launches, side):
    def product(one):
        return ag.broadcast_to(one, (side, 2**25)) @ ag.broadcast_to(one, (2**25, side))

    ag.function(product).trace(ag.TensorSpec((), ag.float32)).ir("ptx")
    assert 2**25 / launches[0].grid[1] / (1 if side > 4 else launches[0].threads) <= 2**16


def test_wgmma_is_kept_to_the_gpus_and_drivers_that_have_it():
    assert target.target_for((9, 0), 12_000) == target.HOPPER
    assert target.target_for((9, 0), 11_080) == target.target_for((10, 0), 13_000) == target.AMPERE


def layer(a, b, bias):
    return [ag.maximum(a @ b + bias, 0)]


def several_results(a, b, bias):
    product = a @ b
    return product, product > bias, (product * bias).astype(ag.float64)


def costly(a, b, bias):
    return [ag.tanh(a @ b) - bias.mT]


@pytest.mark.parametrize(
    ("function", "left", "n", "dtype"),
    [
        (layer, (130, 9), 127, "float32"),
        (layer, (131, 40), 127, "bfloat16"),
        (layer, (250, 270), 250, "bfloat16"),
        (several_results, (2, 120, 256), 120, "float16"),
        (layer, (18, 520), 23, "float64"),
        (layer, (50, 30), 3, "float32"),
        (several_results, (3, 17, 9), 19, "float32"),
        (several_results, (1, 33), 45, "float16"),
        (costly, (21, 9), 21, "float32"),
    ],
)
def test_an_epilogue_runs_in_the_kernel_and_changes_no_bit(launches, function, left, n, dtype):
    arrays = numbers(*left) / 8, numbers(*left[:-2], left[-1], n), numbers(1, n)
    operands = [placed(x, dtype) for x in arrays]
    staged = ag.function(function)(*operands)
    assert len(launches[-1].body.product.epilogue.loops.nodes) > 1
    for found, expected in zip(staged, function(*operands), strict=True):
        assert_same_bits(read(found), read(expected))


@needs_ptxas
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("function", [lambda a, b: a @ b, lambda a, b: layer(a.mT, b.mT, b[0])])
def test_the_large_kernels_spill_nothing(function, dtype):
    spec = ag.TensorSpec((4096, 4096), getattr(ag, dtype))
    ptx = ag.function(function).trace(spec, spec).ir("ptx")
    assert ("mma.sync" in ptx) == (dtype == "bfloat16") and "tf32" not in ptx
    for report in assemble_for_all(ptx):
        assert re.findall(r"(\d+) bytes (?:spill|stack)", report) == ["0"] * 3
