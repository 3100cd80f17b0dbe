"""Describes where a matmul's sums go: through its fused epilogue, or through a trivial one that only stores
them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.backend.cuda.launch import Address, CudaBindings, Param, address_of, space_params
from agog.backend.cuda.nests.schedule import VECTOR_BYTES, VectorisedBody, in_steps
from agog.backend.cuda.nests.spec import BodyCode
from agog.backend.nests.body import Axis, merged
from agog.backend.nests.spec import INNER, Access, BodyNode, LoopCode
from agog.ir import Operation
from agog.ir.dtypes import DType


class Destination(NamedTuple):
    """An epilogue with its parameters. Its iteration space has `rank` axes, and numbers the vectors of the
    result in row-major order, through the whole batch.
    """

    code: BodyCode
    params: list[Param]
    rank: int
    row_vectors: int


def _over(code: BodyCode, params: list[Param], rows: list[Axis], columns: Axis) -> Destination:
    axes = [*merged(rows, 1, code.layout_count), in_steps(columns, code.lanes)]
    return Destination(code, [*params, *space_params(axes)], len(axes), axes[-1].size)


def dense(address: Address, dtype: DType, rows: int, columns: int, in_vectors: bool) -> Destination:
    """A trivial epilogue that stores into a dense matrix."""
    lanes = VECTOR_BYTES // dtype.itemsize if in_vectors else 1
    access = Access(dtype, INNER, "unit" if in_vectors else "none")
    copy = LoopCode("map", False, (access, access), (BodyNode(None, dtype),), results=(0,), params=0)
    across = Axis(columns, [0, 1])
    params: list[Param] = [0, address, columns, *across.strides]
    return _over(BodyCode(copy, (1, 1), 2, lanes), params, [Axis(rows, [0, columns])], across)


def results_of(op: Operation, bindings: CudaBindings, in_vectors: bool) -> Destination:
    """The op's own results. If it has a fused epilogue, the buffer of the bare product is never touched."""
    if "nest" not in op.attrs:
        product = op.operands[2]
        *rows, columns = product.shape
        return dense(address_of(product, bindings), product.dtype, math.prod(rows), columns, in_vectors)
    body = VectorisedBody(op, bindings)
    *outer, across = body.axes
    code, params = body.bound("map", across, body.lanes(across) if in_vectors else 1, body.axes)
    return _over(code, params, outer, across)
