"""The basic layers of `ag.nn`. They have PyTorch's arguments, names, layouts and initial distributions.

So PyTorch's weights load into them. Attribute names are stored in pickles and checkpoints, and must stay.
"""

from __future__ import annotations

import math
import operator
from typing import Any

from agog.frontend.dispatch.op import named_op
from agog.frontend.models.module import Layer
from agog.frontend.models.state import Initializer
from agog.frontend.ops import random
from agog.frontend.ops.creation import DeviceLike, arange
from agog.frontend.ops.math.elementwise import stop_gradient, where
from agog.frontend.ops.promotion import as_axis, as_tensor, shape_of
from agog.frontend.ops.selection.indexing import checked_indices
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir.dtypes import DType, i64


def as_size(name: str, x: Any, least: int = 0) -> int:
    if isinstance(x, bool) or not hasattr(x, "__index__"):
        raise TypeError(f"{name} must be an int, not {x!r}")
    if x < least:
        raise ValueError(f"{name} must be at least {least}, not {x}")
    return operator.index(x)


def as_fraction(name: str, x: float) -> float:
    if not 0 <= x <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {x}")
    return x


def initial_bound(fan_in: int) -> float:
    return 1 / math.sqrt(fan_in) if fan_in else 0.0


class Linear(Layer):
    """A fully connected layer: `x @ weight.T + bias`.

    `weight` has the shape `(out_features, in_features)`. It and `bias` start uniform within
    `±1 / sqrt(in_features)`.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the result's last axis.
        bias: Whether there is a bias.
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> ag.nn.Linear(2, 8)(ag.ones((5, 2))).shape
        (5, 8)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features = as_size("in_features", in_features)
        self.out_features = as_size("out_features", out_features)
        make, bound = Initializer(device, dtype), initial_bound(self.in_features)
        self.weight = make.uniform((self.out_features, self.in_features), bound)
        self.bias = make.uniform((self.out_features,), bound) if bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """Map `x` of shape `(..., in_features)` to `(..., out_features)`."""
        return linear(x, self.weight, self.bias)


@named_op("linear")
def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None) -> Tensor:
    if shape_of(x)[-1:] != shape_of(weight)[-1:]:
        raise ValueError(f"x needs {shape_of(weight)[-1]} features on its last axis, but is {shape_of(x)}")
    y = as_tensor(x) @ as_tensor(weight).T
    return y if bias is None else y + bias


class Embedding(Layer):
    """A table of learned vectors, which are looked up by index. `weight` starts standard normal.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The size of a row.
        padding_idx: A row that starts as zeros and gets no gradient, or None.
        device: The device of the table. By default, the current one.
        dtype: Its dtype. By default, the default float.

    Example:
        >>> ag.nn.Embedding(10, 4)([[1, 2, 9]]).shape
        (1, 3, 4)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        rows = self.num_embeddings = as_size("num_embeddings", num_embeddings)
        columns = self.embedding_dim = as_size("embedding_dim", embedding_dim)
        if padding_idx is not None and as_size("padding_idx", padding_idx, -rows) >= rows:
            raise ValueError(f"padding_idx must be below {rows}, not {padding_idx}")
        padding = self.padding_idx = None if padding_idx is None else operator.index(padding_idx) % rows

        def draw(dtype: DType, key: Tensor) -> Tensor:
            table = random.normal((rows, columns), dtype=dtype, key=key)
            return table if padding is None else where(arange(rows)[:, None] == padding, 0, table)

        self.weight = Initializer(device, dtype).drawn((rows, columns), draw)

    def forward(self, indices: ArrayLike) -> Tensor:
        """The row of each index, along a new last axis. A negative or too large index is an IndexError."""
        return _embedding(indices, self.weight, self.padding_idx)


@named_op("embedding")
def _embedding(indices: ArrayLike, weight: ArrayLike, padding: int | None) -> Tensor:
    given, count = as_tensor(indices, i64 if 0 in shape_of(indices) else None), shape_of(weight)[0]
    if not given.dtype.is_integer:
        raise TypeError(f"the indices must be integers, not {given.dtype}")
    numbers = traced(
        checked_indices(given, count, f"index {{}} is out of bounds for {count} rows", wraps=False)
    )
    rows = as_tensor(weight)[numbers]
    return rows if padding is None else where(numbers[..., None] == padding, stop_gradient(rows), rows)


class Dropout(Layer):
    """`ag.nn.dropout` with probability `p` in training, and the identity after `eval()`.

    It draws from the global random stream.

    Example:
        >>> ag.nn.Dropout(0.5).eval()(ag.ones(3))
        Tensor([1., 1., 1.], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, p: float = 0.5) -> None:
        self.p = as_fraction("p", p)

    def forward(self, x: ArrayLike) -> Tensor:
        """`x`, with each element zeroed with probability `p`, and the rest scaled up."""
        return random.dropout(x, self.p, self.training)


class Flatten(Layer):
    """Joins the axes from `start_dim` to `end_dim`, both included, into one.

    Example:
        >>> ag.nn.Flatten()(ag.ones((2, 3, 4))).shape
        (2, 12)
    """

    __module__ = "agog.nn"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: ArrayLike) -> Tensor:
        """`x`, with those axes joined."""
        return _flatten(x, self.start_dim, self.end_dim)


@named_op("flatten")
def _flatten(x: ArrayLike, start: int, end: int) -> Tensor:
    shape = shape_of(x) or (1,)
    first, last = as_axis(start, len(shape)), as_axis(end, len(shape))
    if first > last:
        raise ValueError(f"start_dim, {start}, comes after end_dim, {end}, in the shape {shape}")
    return as_tensor(x).reshape((*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))
