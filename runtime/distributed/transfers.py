"""Moves the data of each collective. Each is a generator of MPI requests, and resumes when the last is done.

MPI only carries bytes, and NumPy reduces them in the order of the ranks. MPI's own reductions have no float16
or bfloat16, need not propagate NaN, and may add in an order that varies with the rank and the message's size.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agog.ir import halves, ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Primitive

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

PIECE_BYTES = 8 << 20  # It bounds the scratch memory, and keeps counts within MPI's 32 bits.
GATHER_UP_TO = 64 << 10  # bytes from all ranks together. Up to here, one all-gather beats two rounds.

Array: TypeAlias = NDArray[Any]
Requests: TypeAlias = "Iterator[Request]"


def _bytes(x: Array) -> Array:
    return x.reshape(-1).view(np.uint8)


def _pieces(x: Array) -> Iterator[slice]:
    step = PIECE_BYTES // x.itemsize
    return (slice(start, start + step) for start in range(0, x.size, step))


def _folded(rows: Array, dtype: DType, combine: np.ufunc, divisor: int = 1) -> Array:
    """Reduce the rows, one from each rank, in order. This overwrites them."""
    numbers = halves.from_bits(rows, dtype) if dtype.is_half else rows.view(dtype.part.storage)
    total: Array = numbers[0]
    with np.errstate(all="ignore"):
        for row in numbers[1:]:
            combine(total, row, out=total)
        if divisor != 1:
            total /= divisor
    return (halves.to_bits(total, dtype) if dtype.is_half else total).view(dtype.storage)


def _all_reduce(
    ranks: Intracomm, dtype: DType, x: Array, result: Array, combine: np.ufunc = np.add, divisor: int = 1
) -> Requests:
    count = ranks.size
    for piece in _pieces(x):
        own = x[piece]
        if own.nbytes * count <= GATHER_UP_TO:
            rows = np.empty((count, own.size), x.dtype)
            yield ranks.Iallgather(_bytes(own), _bytes(rows))
            result[piece] = _folded(rows, dtype, combine, divisor)
            continue
        # Each rank folds one share, and hands that to the others.
        edges = [own.size * rank // count * x.itemsize for rank in range(count + 1)]
        sizes = [end - start for start, end in itertools.pairwise(edges)]
        size, shares = sizes[ranks.rank], (sizes, edges[:-1])
        rows = np.empty((count, size // x.itemsize), x.dtype)
        yield ranks.Ialltoallv([_bytes(own), shares], [_bytes(rows), [size] * count])
        share = _folded(rows, dtype, combine, divisor)
        yield ranks.Iallgatherv(_bytes(share), [_bytes(result[piece]), shares])


def _mean(ranks: Intracomm, dtype: DType, x: Array, result: Array) -> Requests:
    return _all_reduce(ranks, dtype, x, result, divisor=ranks.size)


def _all_gather(ranks: Intracomm, dtype: DType, x: Array, result: Array, size: int) -> Requests:
    for piece in _pieces(x):
        rows = np.empty((size, x[piece].size), x.dtype)
        yield ranks.Iallgather(_bytes(x[piece]), _bytes(rows))
        result.reshape(size, -1)[:, piece] = rows


def _reduce_scatter(ranks: Intracomm, dtype: DType, x: Array, result: Array, size: int) -> Requests:
    for piece in _pieces(result):
        own = np.ascontiguousarray(x.reshape(size, -1)[:, piece])
        rows = np.empty_like(own)
        yield ranks.Ialltoall(_bytes(own), _bytes(rows))
        result[piece] = _folded(rows, dtype, np.add)


def _broadcast_from(ranks: Intracomm, dtype: DType, x: Array, result: Array, root: int) -> Requests:
    if ranks.rank == root:
        result[:] = x
    for piece in _pieces(result):
        yield ranks.Ibcast(_bytes(result[piece]), root)


def _reduce_to(ranks: Intracomm, dtype: DType, x: Array, result: Array, root: int) -> Requests:
    yield from _all_reduce(ranks, dtype, x, result)
    if ranks.rank != root:
        result[:] = 0


# Each takes the operand and the result as flat, dense arrays, and then the attributes beside the label.
TRANSFERS: dict[Primitive, Callable[..., Requests]] = {
    ops.all_reduce_sum: _all_reduce,
    ops.all_reduce_mean: _mean,
    ops.all_reduce_max: functools.partial(_all_reduce, combine=np.maximum),
    ops.all_reduce_min: functools.partial(_all_reduce, combine=np.minimum),
    ops.all_gather: _all_gather,
    ops.reduce_scatter: _reduce_scatter,
    ops.broadcast_from: _broadcast_from,
    ops.reduce_to: _reduce_to,
}
