"""Every op under `vmap` against a loop, and under a staged `jvp` against finite differences.

All go through the interpreter, which tests the rules. A share is compiled too.
"""

import itertools

import numpy as np
import pytest
from support import interpreted, optimized
from support.op_table import AGOG, EXHAUSTIVE, NUMPY, ROWS, sample

import agog as ag
from agog.ir import ops

STEP = 1e-6


def ways(row):
    is_compiled = EXHAUSTIVE or (not row.is_elementwise and ROWS.index(row) % 6 == 0)
    return [interpreted, *[lambda f, *args: ag.tree.leaves(ag.function(f)(*args))] * is_compiled]


def choices_of_axes(shapes):
    """All first, then each alone or left out. The axis is then the last, or the second."""
    count = len(shapes)
    masks = [mask for mask in itertools.product([True, False], repeat=count) if sum(mask) in (1, count - 1)]
    others = [
        tuple(
            (-1 if (at + number) % 2 else min(1, len(shape))) if mask[at] else None
            for at, shape in enumerate(shapes)
        )
        for number, mask in enumerate(masks)
        if any(mask)
    ]
    return [(0,) * count, *others]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_vmap(row):
    rng, dtype = np.random.default_rng(0), "float64" if "f" in row.kinds else "int64"
    for number, axes in enumerate(choices_of_axes(row.shapes)):
        size = 3 if number else 2  # Sizes that the operands have too would hide a misplaced axis.
        batches = [sample(rng, (size, *shape), dtype, row.domain) for shape in row.shapes]
        pairs = list(zip(batches, axes, strict=True))
        loop = [row(NUMPY, *(x[0 if axis is None else at, ...] for x, axis in pairs)) for at in range(size)]
        args = [ag.asarray(x[0] if axis is None else np.moveaxis(x, 0, axis)) for x, axis in pairs]
        mapped = ag.vmap(lambda *xs: row(AGOG, *xs), axes)
        for way in ways(row)[: 2 if number == 1 else 1]:
            for found, rows in zip(way(mapped, *args), zip(*loop, strict=True), strict=True):
                assert found.shape == np.shape(rows)
                np.testing.assert_allclose(found, np.stack(rows), rtol=1e-9, atol=1e-9)
        assert not any(map(ops.is_loop, ops.all_ops(optimized(mapped, *args)[0])))


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_vmap_over_nothing(row):
    dtype = "float64" if "f" in row.kinds else "int64"
    one = row(NUMPY, *(sample(np.random.default_rng(0), shape, dtype, row.domain) for shape in row.shapes))
    args = [ag.asarray(np.zeros((0, *shape), dtype)) for shape in row.shapes]
    found = interpreted(ag.vmap(lambda *xs: row(AGOG, *xs)), *args)
    assert [x.shape for x in found] == [(0, *np.shape(x)) for x in one]


@pytest.mark.parametrize("row", [row for row in ROWS if row.has_gradient], ids=str)
def test_jvp(row):
    rng = np.random.default_rng(0)
    xs = [sample(rng, shape, "float64", row.domain) for shape in row.shapes]
    everything = list(range(len(xs)))
    for moving in [everything, *([at] for at in everything if len(xs) > 1)]:
        directions = [rng.normal(size=x.shape) * (at in moving) for at, x in enumerate(xs)]

        def pushed(xs, directions, moving=moving):
            def f(own):
                return row(AGOG, *(own.get(at, x) for at, x in enumerate(xs)))

            return ag.jvp(f, *([{at: side[at] for at in moving}] for side in (xs, directions)))

        here, ahead, behind = (
            row(NUMPY, *(np.asarray(x + step * d) for x, d in zip(xs, directions, strict=True)))
            for step in (0, STEP, -STEP)
        )
        slopes = [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]
        for way in ways(row)[: 2 if moving is everything else 1]:
            found = way(pushed, *ag.tree.map(ag.asarray, (xs, directions)))
            for actual, expected in zip(found, [*here, *slopes], strict=True):
                assert actual.shape == np.shape(expected)
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
