"""The `kernel` dialect: loop nests with a scalar body, in the manner of MLIR's `linalg.generic`.

A body is a region on tensors of rank 0. It holds elementwise `ag` ops, constants, and `kernel.index`,
`kernel.load` and `kernel.reduce`. Nests still take and give whole tensors. Views, constants, control flow,
plain matmuls and ops that have no nest stay in the `ag` dialect at this stage.
"""

from __future__ import annotations

from typing import NamedTuple

from agog.ir import attributes as attr
from agog.ir import ops
from agog.ir.dtypes import i64
from agog.ir.errors import require
from agog.ir.graph import Graph
from agog.ir.ops import AxisMap, Span
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType

INDEXED = -1  # in an axis map: the body computes this coordinate
LONGEST_FFT = 16384  # points


class Nest(NamedTuple):
    """The iteration space of a kernel, and its indexing maps.

    There is one loop for each of `sizes`, none of which is 1. `reads` has a map for each input of the body,
    and `writes` one for each result. A map gives, for each axis of its tensor, the loop that indexes it, or
    None for an axis of size 1. `inner` lists the loops that the body's reductions run over, or is None if the
    body has no reduction. The row sums of a 4x8 matrix are:

        Nest(sizes=(4, 8), inner=(1,), reads=((0, 1),), writes=((0,),))
    """

    sizes: Shape
    inner: Shape | None
    reads: tuple[AxisMap, ...]
    writes: tuple[AxisMap, ...]

    def shape(self, axes: AxisMap) -> Shape:
        return tuple([1 if axis is None else self.sizes[axis] for axis in axes])

    def check(self, operands: tuple[TensorType, ...], body: Graph) -> None:
        require(len(operands) == len(self.reads) == len(body.inputs), "an operand lacks a map or an input")
        named = set(self.inner or ()).union(*self.reads, *self.writes)
        require(named <= {None, INDEXED, *range(len(self.sizes))}, "names a loop that it does not have")
        for operand, axes, element in zip(operands, self.reads, body.inputs, strict=True):
            require(element.type == TensorType(operand.dtype, ()), "the body's inputs must be elements")
            require(len(axes) == len(operand.shape), "a map has the wrong rank")
            for size, axis in zip(operand.shape, axes, strict=True):
                require(axis == INDEXED or size == (1 if axis is None else self.sizes[axis]), "a map misfits")


_AXIS_MAPS = attr.list_of(attr.list_of(attr.or_null(attr.INTEGER)))
NEST = attr.record_of(Nest, attr.INTEGERS, attr.or_null(attr.INTEGERS), _AXIS_MAPS, _AXIS_MAPS)
_NEST_AND_BODY = {"nest": NEST, "body": attr.REGION}


def _generic_type(*operands: TensorType, nest: Nest, body: Graph) -> list[TensorType]:
    nest.check(operands, body)
    require(len(body.outputs) == len(nest.writes), "needs a map for each result")
    return [TensorType(x.dtype, nest.shape(axes)) for x, axes in zip(body.outputs, nest.writes, strict=True)]


def _insert_type(
    x: TensorType, *rest: TensorType, spans: tuple[Span, ...], nest: Nest, body: Graph
) -> TensorType:
    nest.check(rest[len(spans) :], body)
    return x


def _scatter_type(
    x: TensorType,
    *operands: TensorType,
    accumulate: bool,
    nest: Nest,
    body: Graph,
    by: ops.Reduction | None = None,
) -> TensorType:
    nest.check(operands, body)
    return x


def _matmul_type(
    a: TensorType, b: TensorType, *rest: TensorType, nest: Nest, body: Graph
) -> list[TensorType]:
    product = ops.matmul.infer(a, b)
    assert isinstance(product, TensorType)
    return _generic_type(product, *rest, nest=nest, body=body)


def _contract_type(a: TensorType, b: TensorType, *, batch: int) -> TensorType:
    require(a.dtype is b.dtype and a.dtype.is_float, "needs floats of one dtype")
    require(0 <= batch < len(b.shape) - 1 < len(a.shape), "an axis is missing")
    require(0 not in a.shape + b.shape, "an axis is empty")
    first_depth = len(a.shape) - len(b.shape) + batch + 1
    shared = a.shape[1 : batch + 1], a.shape[first_depth:]
    require(shared == (b.shape[:batch], b.shape[batch + 1 :]), "the batch axes or the summed axes differ")
    return TensorType(a.dtype, (a.shape[0], *b.shape[: batch + 1], *a.shape[batch + 1 : first_depth]))


# A loop nest, with a result for each of its `writes`.
generic = Primitive(
    "kernel.generic", Kind.OTHER, _generic_type, attributes=_NEST_AND_BODY, accepts_any_strides=True
)

# (x, *starts, *operands): x, with the nest's one result written over a slice of it.
insert = Primitive(
    "kernel.insert",
    Kind.OTHER,
    _insert_type,
    attributes={"spans": ops.SPANS, **_NEST_AND_BODY},
    updates_part=True,
)

# (x, *operands): x, with the body's first output written at the coordinates that its other outputs give.
# It accumulates by adding, unless `by` is another reduction.
scatter = Primitive(
    "kernel.scatter",
    Kind.OTHER,
    _scatter_type,
    attributes={"accumulate": attr.BOOLEAN, "by": attr.optional(ops.REDUCTION), **_NEST_AND_BODY},
    updates_part=True,
)

# (a, b, *operands): the nest is an epilogue, whose first input is an element of a @ b.
matmul = Primitive(
    "kernel.matmul", Kind.OTHER, _matmul_type, attributes=_NEST_AND_BODY, accepts_any_strides=True
)

# (a, b): `result[i, *batch, column, *rows]` is the sum of `a[i, *batch, *rows, *depth] * b[*batch, column,
# *depth]` over the depth. `batch` is the number of those axes. Only the CPU has a kernel for it.
contract = ops.CustomKernel(
    "kernel.contract",
    Kind.OTHER,
    _contract_type,
    attributes={"batch": attr.INTEGER},
    accepts_any_strides=True,
)

# An uninitialised tensor, for `kernel.insert` to fill.
empty = Primitive("kernel.empty", Kind.OTHER, lambda *, type: type, attributes={"type": attr.RESULT_TYPE})


def is_fft_size(size: int) -> bool:
    """Whether `kernel.fft` takes it. A line must fit in a cache, and one that is not smooth is padded."""
    return 0 < size <= LONGEST_FFT and (size <= LONGEST_FFT // 4 or ops.is_smooth(size))


def _fft_type(
    x: TensorType, *, axis: int, size: int, inverse: bool, norm: str, to_real: bool = False, period: int = 1
) -> TensorType:
    require(is_fft_size(size), "the size is too large for one step")
    if to_real:
        result = ops.irfft.infer(x, axes=(axis,), size=size, norm=norm)
    elif x.dtype.is_complex:
        result = ops.fft.infer(x, axes=(axis,), inverse=inverse, norm=norm)
    else:
        result = ops.rfft.infer(x, axes=(axis,), norm=norm)
    assert isinstance(result, TensorType)
    require(x.dtype is result.dtype or inverse == to_real, "only the transform to real numbers is an inverse")
    require(to_real or x.shape[axis] == size, "the size does not match the axis")
    has_room = not to_real and axis + 1 < len(x.shape) and size * x.shape[axis + 1] <= period
    require(period == 1 or (period > 1 and has_room), "the period does not cover this axis and the next")
    return result


# An `ag.fft`, `ag.rfft` or `ag.irfft` along one axis. With a `period` above 1, element `k` of the line at
# index `j` of the next axis is then multiplied by its twiddle: `exp(-2 pi i j k / period)`, or for an inverse
# the conjugate.
fft = ops.CustomKernel(
    "kernel.fft",
    Kind.OTHER,
    _fft_type,
    attributes={
        "axis": attr.AXIS,
        "size": attr.INTEGER,
        "inverse": attr.BOOLEAN,
        "norm": attr.STRING,
        "to_real": attr.optional(attr.BOOLEAN),
        "period": attr.optional(attr.INTEGER),
    },
)

# In a body: the sum over the nest's axes of the loop's index times that axis's step.
index = Primitive(
    "kernel.index", Kind.OTHER, lambda *, steps: TensorType(i64, ()), attributes={"steps": attr.INTEGERS}
)

# In a body: the element of an input at these INDEXED coordinates, each clamped to its axis.
load = Primitive("kernel.load", Kind.OTHER, lambda x, *coordinates: x)

# In a body: its operand, reduced over the inner axes.
reduce = Primitive(
    "kernel.reduce",
    Kind.OTHER,
    lambda x, *, by: x,
    attributes={"by": ops.REDUCTION},
)
