"""The type of a value."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

from agog.ir.dtypes import DType

Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 64  # NumPy's limit
MAX_SIZE = 1 << 60  # elements, and a bound on each axis


class TensorType(NamedTuple):
    """A dtype and a shape. In the buffer dialect it also has strides and an offset, in elements."""

    dtype: DType
    shape: Shape
    strides: Shape | None = None
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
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
        return TensorType(self.dtype, self.shape, dense_strides(self.shape))

    def __str__(self) -> str:
        text = "x".join([*map(str, self.shape), self.dtype.mnemonic])
        if self.strides is None:
            return f"tensor<{text}>"
        layout = "" if self.is_dense else f", strides={list(self.strides)}"
        return f"buffer<{text}{layout}{f', offset={self.offset}' if self.offset else ''}>"


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def dense_strides(shape: Shape) -> Shape:
    """Row-major strides. A stride that is never taken is 0, so that equal layouts compare equal."""
    strides, step = [], 0 if 0 in shape else 1
    for size in reversed(shape):
        strides.append(0 if size == 1 else step)
        step *= size
    return tuple(reversed(strides))


def canonical_strides(shape: Shape, strides: Shape) -> Shape:
    """`strides`, with 0 for each one that is never taken."""
    if 0 in shape:
        return (0,) * len(shape)
    return tuple([0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)])
