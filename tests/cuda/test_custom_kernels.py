"""Running totals, sorts and factorisations on a GPU, against NumPy and the CPU."""

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag
from agog.backend.cuda.custom_kernels import schedule
from agog.backend.cuda.custom_kernels.spec import TILE
from agog.frontend.ops.promotion import as_value
from agog.frontend.tracing import traced
from agog.ir import ops

pytestmark = pytest.mark.usefixtures("gpus")

RUNNING = [ops.cumulative_sum, ops.cumulative_prod, ops.linear_recurrence]
CUT = schedule.GROUP_SPLIT_FROM + 1
WAYS = {
    "short": ((3, 16), 1),
    "part of a warp": ((70, 17), 1),
    "two warps": ((5, 257), 1),
    "two tiles": ((2, TILE + 1), 1),
    "cut rows": ((2, CUT), 1),
    "columns": ((128, 16), 0),
    "cut columns": ((129, 17), 0),
    "few columns": ((300, 15), 0),
}


def by_name(x):
    return getattr(x, "name", None)


def run(device, primitive, *arrays, view=lambda x: x, **attrs):
    function = ag.function(lambda *xs: traced(primitive(*map(as_value, xs), **attrs)))
    with ag.device(device):
        result = function(*(view(ag.asarray(x)) for x in arrays))
    assert str(result.device).startswith(device)
    return result.numpy()


def as_on_cpu(primitive, *arrays, **options):
    result = run("cuda", primitive, *arrays, **options)
    assert_same_bits(result, run("cpu", primitive, *arrays, **options))
    return result


def exact_operands(primitive, shape, dtype="float32"):
    """Small whole numbers, so that no grouping rounds."""
    random = np.random.default_rng(0)
    signs, terms = random.choice([-1, 1], shape).astype(dtype), random.integers(1, 9, shape).astype(dtype)
    return {ops.cumulative_sum: [terms], ops.cumulative_prod: [signs]}.get(primitive, [signs, terms])


@pytest.mark.parametrize("primitive", RUNNING, ids=by_name)
@pytest.mark.parametrize("way", WAYS)
def test_running_totals(primitive, way):
    shape, axis = WAYS[way]
    arrays = exact_operands(primitive, shape)
    for reverse in False, True:
        result = as_on_cpu(primitive, *arrays, axis=axis, reverse=reverse)
        np.testing.assert_array_equal(result, primitive.reference(*arrays, axis=axis, reverse=reverse))


def test_a_line_with_more_chunks_than_a_block_has_threads():
    x = np.random.default_rng(0).integers(-9, 9, 258 * TILE, dtype=np.int32)
    assert_same_bits(run("cuda", ops.cumulative_sum, x, axis=0, reverse=False), x.cumsum(dtype=np.int32))


@pytest.mark.parametrize("shape", [(2, 3 * CUT), (300, 260)])
def test_chunks_of_several_steps(shape, monkeypatch):
    monkeypatch.setattr(schedule, "ENOUGH_BLOCKS", 6)
    arrays = exact_operands(ops.linear_recurrence, shape)
    as_on_cpu(ops.linear_recurrence, *arrays, axis=int(shape[0] == 2), reverse=False)


@pytest.mark.parametrize("axis", range(3))
def test_running_totals_of_views(axis):
    arrays = exact_operands(ops.linear_recurrence, (40, 3, 40))
    as_on_cpu(ops.linear_recurrence, *arrays, view=lambda x: x[::-2, :, 1:].mT, axis=axis, reverse=True)


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_integers_wrap(dtype):
    x = (np.random.default_rng(0).integers(0, 60, CUT) * 2 + 1).astype(dtype)
    as_on_cpu(ops.cumulative_prod, x, axis=0, reverse=False)


def test_float32_is_summed_in_float64():
    x = np.ones(CUT, np.float32)
    x[0] = 2**24
    as_on_cpu(ops.cumulative_sum, x, axis=0, reverse=False)


@pytest.mark.parametrize("axis", [0, 1], ids=["columns", "rows"])
def test_grouping_keeps_special_values(axis):
    length = CUT if axis else 700

    def lines(*starts):
        """Each goes on with its last number."""
        rows = np.float32([[*start, *start[-1:] * (length - len(start))] for start in starts])
        return rows if axis else np.tile(rows.T, 16).copy()

    inf, nan, attrs = np.inf, np.nan, {"axis": axis, "reverse": False}
    as_on_cpu(ops.cumulative_sum, lines([-0.0], [1, inf, 1], [inf, 1, -inf, 1], [1, nan, 0]), **attrs)
    factors = lines([0, -(2.0**100)], [inf, 2.0**-100], [2], [-0.5], [0, 1, inf, 1], [1, nan, 0])
    as_on_cpu(ops.cumulative_prod, factors, **attrs)
    factors = lines([2.0**100], [2.0**-100], [1, inf, 1], [1, 1, 0], [2.0**100, 2.0**100, 0, 1])
    as_on_cpu(ops.linear_recurrence, factors, lines([0], [inf, 1], [1], [inf, 1], [1]), **attrs)


def test_a_product_may_span_the_whole_range_of_float64():
    x = np.ones(600)
    x[0], x[300:302], x[400:402] = 2.0**-1074, 2.0**1023, 2.0**-1000
    as_on_cpu(ops.cumulative_prod, x, axis=0, reverse=False)


def check_order(x, view=lambda x: x):
    assert_same_bits(run("cuda", ops.argsort, x, view=view), np.argsort(view(x), kind="stable"))


@pytest.mark.parametrize(
    "shape",
    [(1,), (300, 8), (3, 9), (5, 300), (2, TILE), (2, TILE + 1), (3 * TILE,), (2, 4 * TILE + 5)],
    ids=str,
)
def test_argsort_is_stable_with_nan_last(shape):
    keys = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, *range(-20, 20)])
    check_order(np.random.default_rng(0).choice(keys, shape))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float64"])
def test_argsort_of_each_kind_of_key(dtype):
    x = np.random.default_rng(0).integers(-130, 130, TILE + 70).astype(dtype)
    check_order(x if dtype != "bool" else np.arange(len(x)) % 3 == 0)


def test_argsort_of_views_and_of_runs_that_do_not_interleave():
    check_order(np.random.default_rng(0).random((4, 30, 5), np.float32), lambda x: x[::-1, 1:].mT)
    for view in lambda x: x, lambda x: x[::-1]:
        check_order(np.arange(2 * TILE + 9, dtype=np.float32), view)


def system(batch, size, sides, dtype="float64"):
    random = np.random.default_rng(size)
    a, b = (random.normal(size=(*batch, size, columns)).astype(dtype) for columns in (size, sides))
    return a, a + 2 * size * np.eye(size, dtype=dtype), b


def check_close(primitive, *arrays, view=lambda x: x, **attrs):
    result = run("cuda", primitive, *arrays, view=view, **attrs)
    expected = primitive.reference(*(view(x).astype(np.float64) for x in arrays), **attrs)
    tolerance = 1e4 * np.finfo(result.dtype).eps * abs(expected).max()
    np.testing.assert_allclose(result, expected, atol=tolerance)


SYSTEMS = [((), 1, 1), ((70,), 3, 2), ((2, 3), 9, 1), ((3,), 17, 5), ((2,), 4, 70), ((), 52, 3)]


@pytest.mark.parametrize(("batch", "size", "sides"), SYSTEMS, ids=str)
def test_factorisations(batch, size, sides):
    general, dominant, b = system(batch, size, sides)
    check_close(ops.cholesky, dominant)
    check_close(ops.solve, general, b)
    check_close(ops.solve_triangular, dominant, b, lower=True, unit_diagonal=False)
    check_close(ops.solve_triangular, general / size, b, lower=False, unit_diagonal=True)


def test_matrices_too_large_for_shared_memory(monkeypatch):
    monkeypatch.setattr(schedule, "SHARED_BYTES", (64,))
    general, dominant, b = system((2,), 20, 35, "float32")
    check_close(ops.cholesky, dominant)
    check_close(ops.lu, general)
    check_close(ops.solve, general, b)
    check_close(ops.solve_triangular, dominant, b, lower=False, unit_diagonal=False)


def test_factorisations_of_views():
    _, a, b = system((3, 4), 6, 6)
    view = {"view": lambda x: x[::-1, 1:, ::-1, ::-1].mT}
    check_close(ops.cholesky, a, **view)
    check_close(ops.solve, a, b, **view)
    check_close(ops.solve_triangular, a, b, lower=False, unit_diagonal=False, **view)


def test_a_bad_matrix_spoils_only_its_own_result():
    _, a, b = system((6,), 5, 2)
    a[0], a[1, :, 4], a[2, 3, 1], a[3, 0, 0], a[4, 2, 2] = 0, 0, np.nan, np.nan, -1
    cases = [(ops.cholesky, [a], {}), (ops.solve, [a, b], {})]
    cases += [(ops.solve_triangular, [a, b], {"lower": True, "unit_diagonal": False})]
    for primitive, arrays, attrs in cases:
        result, expected = (run(device, primitive, *arrays, **attrs) for device in ("cuda", "cpu"))
        np.testing.assert_allclose(result, expected, rtol=1e-12)
        assert np.isfinite(result[5]).all()
        assert not np.isfinite(result[0]).any()


@pytest.mark.parametrize(("batch", "size", "sides"), [(0, 3, 2), (2, 0, 2), (2, 3, 0)])
def test_empty_operands(batch, size, sides):
    _, a, b = system((batch,), size, sides)
    assert run("cuda", ops.cholesky, a).shape == a.shape
    as_on_cpu(ops.solve, a, b)
    as_on_cpu(ops.solve_triangular, a, b, lower=False, unit_diagonal=False)
    as_on_cpu(ops.argsort, b)
    as_on_cpu(ops.cumulative_sum, b, axis=1, reverse=True)
