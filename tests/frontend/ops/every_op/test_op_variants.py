"""More ways to call composed ops. The interpreter runs them, because compiling takes the time."""

import array
import collections
import functools

import numpy as np
import pytest
from support import interpreted
from support.op_table import AGOG, NUMPY

import agog as ag

CALLS = {
    "meshgrid": lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 0], indexing="ij"),
    "diff": lambda xp, x: [xp.diff(x, prepend=x, append=1), xp.diff(x, axis=0, n=5), xp.diff(x > 0)],
    "repeat": lambda xp, x: [xp.repeat(x, 2), xp.repeat(x, 0, axis=1), xp.repeat(x, [2, 0, 1], axis=1)],
    "pad with constants": lambda xp, x: [
        xp.pad(x, 1),
        xp.pad(x, {-1: (1, 2), 0: 3} if xp is AGOG else ((3, 3), (0, 0), (1, 2))),
        xp.pad(x[0], (1, 2), constant_values=((1, 2), (3, 4))),
    ],
    "pad with copies": lambda xp, x: [
        xp.pad(x[:1], (1, 7), mode) for mode in ("edge", "reflect", "symmetric", "wrap")
    ],
    "sort": lambda xp, x: [xp.sort(x, 0, descending=True), xp.argsort(x, 1), xp.sort(x[..., :0])],
    "top_k": lambda xp, x: [*xp.top_k(x, 1, 0), *xp.top_k(x, 0), *xp.top_k(xp.tile(x.reshape(-1), 2), 3)],
    "searchsorted": lambda xp, x: [
        xp.searchsorted(x[0, 0], x, "right", xp.argsort(x[0, 0])),
        xp.searchsorted(x[0, 0, :0], x),
    ],
    "isin": lambda xp, x: [xp.isin(x, xp.tile(x + 2, 2), invert=True), xp.isin(x, x[:0]), xp.isin(x, 1)],
    "tensordot": lambda xp, x: [xp.tensordot(x, x, 0), xp.tensordot(x, x), xp.tensordot(x, x, (0, -1))],
    "vecdot": lambda xp, x: [xp.vecdot(x, x[0], axis=-2), xp.vecdot(x > 0, x < 2)],
    "einsum": lambda xp, x: [
        xp.einsum("iii", x),
        xp.einsum("...iij,...kj", x[None], x[:2]),
        xp.einsum("ab,cd,bce->da", x[0], x[1], x),
        xp.einsum("ij,ij->j", x[0, :1], x[1]),
        xp.einsum("ij,jk", x[0] > 0, x[1] > 0),
        xp.einsum(x, [..., 1, 0], [0, ...]),
    ],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_against_numpy(call):
    batch = np.random.default_rng(0).integers(-4, 5, (2, 3, 3, 3)).astype(np.float64)
    found = interpreted(ag.vmap(lambda x: call(AGOG, x)), ag.asarray(batch))
    for actual, *expected in zip(found, *(call(NUMPY, x) for x in batch), strict=True):
        np.testing.assert_array_equal(actual, np.stack(expected), strict=True)


@pytest.mark.parametrize(
    "make", [collections.deque, collections.UserList, functools.partial(array.array, "q")]
)
def test_a_static_container_is_read_on_each_call(make):
    x, numbers, by_axis = ag.zeros(4), make([1, 3]), {0: [1, 1]}
    for first in (1, 1, 2):
        numbers[0] = by_axis[0][0] = first
        assert len(ag.pad(x, numbers)) == first + 7 and len(ag.pad(x, by_axis)) == first + 5
        assert len(ag.split(x, numbers)[0]) == first
