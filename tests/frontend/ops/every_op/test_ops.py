"""Every op against NumPy: eager and staged, by the slow path and by the fast."""

import inspect
import itertools

import numpy as np
import pytest
from support import assert_same_bits, defined_in, every_way, linalg_table, numpy_table
from support.gpus import on_every_device
from support.op_table import (
    AGOG,
    DTYPES,
    EXHAUSTIVE,
    EXHAUSTIVE_ROWS,
    FLOATS,
    NUMPY,
    ROWS,
    edge_values,
    sample,
)

import agog as ag

pytestmark = on_every_device


def _spaced(x):
    return ag.asarray(np.stack([x, x], -1))[..., 1]


LAYOUTS = {
    "dense": ag.asarray,
    "transposed": lambda x: ag.asarray(x.T.copy()).T,
    "reversed": lambda x: ag.flip(ag.asarray(np.flip(x))),
    "spaced": _spaced,
}

# The shapes of the first operand, and of any others.
ELEMENTWISE_SHAPES = [
    ((), ()),
    ((0, 3), (3,)),
    ((1,), ()),
    ((3, 1), (17,)),
    ((3, 7), (3, 7)),
    ((2, 33), ()),
    ((2, 3, 15), (3, 1)),
]


def expected_results(row, arrays):
    with np.errstate(all="ignore"):
        if not row.to_float:
            return row(NUMPY, *arrays)
        dtype = arrays[0].dtype if arrays[0].dtype.kind == "f" else np.float32
        precise = [x.astype(dtype).astype(np.float64) for x in arrays]
        return [np.asarray(x).astype(dtype) for x in row(NUMPY, *precise)]


def check(row, arrays, layout="dense"):
    if row.is_unordered:
        arrays = [np.round(x * 64) / 64 if x.dtype.kind == "f" else x for x in arrays]
    first, *others = every_way(lambda *xs: row(AGOG, *xs), *map(LAYOUTS[layout], arrays))
    for actual, expected in zip(first, expected_results(row, arrays), strict=True):
        assert isinstance(actual, ag.Tensor)
        if not (row.ulps and actual.dtype.is_float):
            assert_same_bits(actual, expected)
            continue
        info = np.finfo(expected.dtype)
        tolerance = row.ulps * float(info.eps)
        least = tolerance if row.cancels else row.ulps * float(info.smallest_subnormal)
        np.testing.assert_allclose(actual.numpy(), expected, tolerance, least, strict=True)
    for results in others:
        for actual, expected in zip(results, first, strict=True):
            assert_same_bits(actual, expected)


def dtypes_of(row):
    return [dtype for dtype in DTYPES if np.dtype(dtype).kind in row.kinds]


def share(choices, number, count=1):
    """`count` of the choices, spread out, and starting at another place for each row."""
    if EXHAUSTIVE or not choices:
        return choices
    return [choices[(number + at * len(choices) // count) % len(choices)] for at in range(count)]


def value_cases():
    for number, row in enumerate(ROWS):
        floats = [dtype for dtype in dtypes_of(row) if dtype in FLOATS]
        others = [dtype for dtype in dtypes_of(row) if dtype not in FLOATS]
        count = 2 if row.is_elementwise and not row.to_float else 1
        for dtype in share(floats, number) + share(others, number, count):
            yield pytest.param(row, dtype, id=f"{row}-{dtype}")


def layout_cases():
    for number, row in enumerate(ROWS):
        dtype = dtypes_of(row)[-1 - (number + 1) % 2]
        for layout in share(list(LAYOUTS)[not EXHAUSTIVE :], number):
            for first, other in share(ELEMENTWISE_SHAPES, number) if row.is_elementwise else [((), ())]:
                shapes = [first, other, other][: len(row.shapes)] if row.is_elementwise else row.shapes
                yield pytest.param(row, dtype, layout, shapes, id=f"{row}-{layout}-{shapes}")


@pytest.mark.parametrize(("row", "dtype"), list(value_cases()))
def test_values(row, dtype):
    rng = np.random.default_rng(0)
    if not row.is_elementwise:
        check(row, [sample(rng, shape, dtype, row.domain) for shape in row.shapes])
        return
    combinations = np.array(list(itertools.product(edge_values(dtype), repeat=len(row.shapes))))
    check(row, [np.concatenate([edges, sample(rng, 37, dtype, row.domain)]) for edges in combinations.T])


@pytest.mark.parametrize(("row", "dtype", "layout", "shapes"), list(layout_cases()))
def test_shapes_and_layouts(row, dtype, layout, shapes):
    rng = np.random.default_rng(1)
    check(row, [sample(rng, shape, dtype, row.domain) for shape in shapes], layout)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if "f" not in row.kinds or "b" not in row.kinds], ids=str
)
def test_other_dtypes_are_refused(row):
    dtype = "bool" if "f" in row.kinds else "float32"
    with pytest.raises(TypeError, match=f"^{row.name}: .*{dtype}"):
        row(AGOG, *(ag.asarray(np.ones(shape, dtype)) for shape in row.shapes))


def test_every_public_op_has_a_row():
    public = [getattr(module, name) for module in (ag, ag.nn, ag.linalg, ag.fft) for name in module.__all__]
    ops = {x.__name__ for x in public if inspect.isroutine(x) and ".frontend.ops." in defined_in(x)}
    ops.remove("dropout")  # Like the draws of ag.random, it has no one value to compare.
    give_no_tensor = {
        "broadcast_shapes",
        "can_cast",
        "from_dlpack",
        "finfo",
        "iinfo",
        "isdtype",
        "result_type",
    }
    cannot_be_traced = {"nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"}
    rows = {row.name for row in (*ROWS, *EXHAUSTIVE_ROWS, *linalg_table.ROWS)} - {"getitem", "at"}
    # An op on images has one implementation for every rank, so the row for one axis stands for the others.
    ops -= {name.replace("1d", rank) for name in rows for rank in ("2d", "3d")} - rows
    assert ops - give_no_tensor - cannot_be_traced - (numpy_table.NAMES - rows) == rows
