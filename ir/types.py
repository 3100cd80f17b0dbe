"""`TensorType`, the type of every IR value, and arithmetic on shapes and strides."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

from agog.ir.dtypes import DType, i32, i64
from agog.ir.sizes.choices import less

Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 64  # NumPy's limit
MAX_SIZE = 1 << 60  # elements, and a bound on each axis


class TensorType(NamedTuple):
    """The type of an IR value: a dtype and a shape.

    Attributes:
        dtype: The type of the elements.
        shape: The size of each axis.
        strides: In the `buffer` dialect, the step of each axis in elements. None for a tensor.
        offset: In the `buffer` dialect, the number of elements before the first.

    Example:
        >>> type = ag.ir.TensorType(ag.float32, (2, 3))
        >>> print(type, type.size, type.nbytes)
        tensor<2x3xf32> 6 24
    """

    dtype: DType
    shape: Shape
    strides: Shape | None = None
    offset: int = 0

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take when they are stored with no gaps."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def layout(self) -> Shape:
        """The strides; row-major if the type has none."""
        return dense_strides(self.shape) if self.strides is None else self.strides

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie in row-major order with no gaps."""
        return self.layout == dense_strides(self.shape)

    def dense(self) -> TensorType:
        """The type of a row-major buffer with this dtype and shape."""
        return TensorType(self.dtype, self.shape, dense_strides(self.shape))

    def __str__(self) -> str:
        text = "x".join([*map(repr, self.shape), self.dtype.mnemonic])
        if self.strides is None:
            return f"tensor<{text}>"
        layout = "" if self.is_dense else f", strides={list(self.strides)}"
        return f"buffer<{text}{layout}{f', offset={self.offset!r}' if self.offset else ''}>"


def resized(shape: Shape, axis: int, size: int) -> Shape:
    """`shape`, with `size` at `axis`."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def dense_strides(shape: Shape) -> Shape:
    """Row-major strides. An axis of size 1, and every axis of an empty tensor, gets 0, so that
    equal layouts compare equal."""
    strides, step = [], 0 if 0 in shape else 1
    for size in reversed(shape):
        strides.append(0 if size == 1 else step)
        step *= size
    return tuple(reversed(strides))


def canonical_strides(shape: Shape, strides: Shape) -> Shape:
    """`strides`, with 0 for an axis of size 1 and for every axis of an empty tensor."""
    if 0 in shape:
        return (0,) * len(shape)
    return tuple([0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)])


def index_dtype(size: int) -> DType:
    """The narrowest, and so fastest, dtype that holds any position or count in a tensor of this size."""
    return i32 if less(size, i32.limits[1]) is True else i64
