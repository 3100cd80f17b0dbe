"""The basic layers of `ag.nn`. They have PyTorch's arguments, names, layouts and initial distributions.

So PyTorch's weights load into them. Attribute names are stored in pickles and checkpoints, and must stay.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from agog.frontend.dispatch.op import located, named_op
from agog.frontend.models.module import Layer
from agog.frontend.models.state import Initializer, as_array, converted, replace
from agog.frontend.ops import random
from agog.frontend.ops.creation import DeviceLike, arange, ones
from agog.frontend.ops.math.elementwise import stop_gradient, where
from agog.frontend.ops.nn.convolution import conv2d
from agog.frontend.ops.nn.functional import batch_norm, layer_norm
from agog.frontend.ops.promotion import as_floats, as_tensor, as_value, shape_of
from agog.frontend.ops.selection.indexing import checked_indices
from agog.frontend.ops.shapes.repeating import pad
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.frontend.variable import Variable
from agog.ir import ops
from agog.ir.dtypes import DType, f64, i64

_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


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


def _pair(name: str, x: int | Sequence[int], least: int) -> tuple[int, int]:
    pair = tuple(x) if isinstance(x, Sequence) else (x, x)
    if len(pair) != 2:
        raise ValueError(f"{name} is an int or a pair of them, not {x!r}")
    return as_size(name, pair[0], least), as_size(name, pair[1], least)


def _bound(fan_in: int) -> float:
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
        make, bound = Initializer(device, dtype), _bound(self.in_features)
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


class Conv2d(Layer):
    """A 2D convolution, by `ag.nn.conv2d`, with learned filters.

    `weight` has the shape `(out_channels, in_channels // groups, *kernel_size)`. It and `bias` start uniform
    within `±1 / sqrt(n)`, for filters of `n` elements. Sizes are each one int, or a pair for the height and
    the width.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of filters.
        kernel_size: The size of a filter.
        stride: The distance between windows.
        padding: How much to add on each side, or "valid" or "same".
        dilation: The distance between the elements of a window.
        groups: Into how many groups the channels and the filters are split.
        bias: Whether there is a bias.
        padding_mode: What to pad with: "zeros", "reflect", "replicate" or "circular".
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> ag.nn.Conv2d(1, 4, 3, padding="same")(ag.ones((2, 1, 8, 8))).shape
        (2, 4, 8, 8)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels = as_size("in_channels", in_channels)
        self.out_channels = as_size("out_channels", out_channels)
        self.kernel_size, self.stride = _pair("kernel_size", kernel_size, 1), _pair("stride", stride, 1)
        self.padding = padding if isinstance(padding, str) else _pair("padding", padding, 0)
        self.dilation, self.groups = _pair("dilation", dilation, 1), as_size("groups", groups, 1)
        self.padding_mode = padding_mode
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups must divide both {in_channels} and {out_channels} channels")
        if isinstance(padding, str) and padding != "valid" and (padding, self.stride) != ("same", (1, 1)):
            raise ValueError(f"a named padding is 'valid', or 'same' with a stride of 1, not {padding!r}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {list(_PADDING_MODES)}, not {padding_mode!r}")
        shape = self.out_channels, self.in_channels // self.groups, *self.kernel_size
        make, bound = Initializer(device, dtype), _bound(math.prod(shape[1:]))
        self.weight = make.uniform(shape, bound)
        self.bias = make.uniform(shape[:1], bound) if bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """Convolve `x`, which has the shape `(batch, in_channels, height, width)`, or is one such image."""
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            extras = [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size, strict=True)]
            totals = extras if isinstance(padding, str) else [2 * each for each in padding]
            widths = [(0, 0)] * (as_array("x", x).ndim - 2) + [
                (each // 2, each - each // 2) for each in totals
            ]
            x, padding = pad(x, widths, mode=_PADDING_MODES[self.padding_mode]), (0, 0)
        return conv2d(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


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


class LayerNorm(Layer):
    """Layer normalisation, by `ag.nn.layer_norm`, with a learned scale and shift that start as 1 and 0.

    Args:
        normalized_shape: The shape of the last axes of the input, over which the statistics are taken.
        eps: What is added to the variance.
        elementwise_affine: If False, there is neither a `weight` nor a `bias`.
        bias: If False, there is no `bias`.
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> ag.nn.LayerNorm(2)([1.0, 3.0]).numpy().round(3)
        array([-1.,  1.], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.normalized_shape = tuple([as_size("normalized_shape", size) for size in sizes])
        self.eps, self.elementwise_affine = eps, elementwise_affine
        make = Initializer(device, dtype)
        self.weight = make.full(self.normalized_shape, 1) if elementwise_affine else None
        self.bias = make.full(self.normalized_shape, 0) if elementwise_affine and bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise `x`, whose shape ends with `normalized_shape`."""
        if self.weight is None:
            return _unscaled_norm(x, self.bias, self.normalized_shape, self.eps)
        return layer_norm(x, self.weight, self.bias, self.eps)


@named_op("layer_norm")
def _unscaled_norm(x: ArrayLike, bias: ArrayLike | None, shape: Sequence[int], eps: float) -> Tensor:
    return layer_norm(x, ones(shape, as_floats(x).dtype), bias, eps)


class BatchNorm(Layer):
    """Batch normalisation, by `ag.nn.batch_norm`. It replaces PyTorch's `BatchNorm1d`, `2d` and `3d`.

    In training it normalises by the batch's statistics, and updates the buffers `running_mean` and
    `running_var`, the latter with the unbiased variance. After `eval()` it normalises by those buffers.
    They are at least float32, since float16 could overflow and bfloat16 would round small updates away.

    Args:
        num_features: The number of channels, which are on axis 1.
        eps: What is added to the variance.
        momentum: The weight of each new batch in the running statistics. With None they are plain averages of
            all the batches.
        affine: Whether there is a learned `weight` and `bias`, which start as 1 and 0.
        track_running_stats: If False, there are no buffers, and the batch's statistics are always used.
        device: The device of the Variables. By default, the current one.
        dtype: The dtype of the parameters. By default, the default float.
        bias: If False, there is no `bias`.

    Example:
        >>> norm = ag.nn.BatchNorm(1, momentum=0.5)
        >>> y = norm([[1.0], [3.0]])
        >>> norm.running_mean  # halfway from 0 to the batch's mean
        Variable([1.], dtype=float32, trainable=False)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps = as_size("num_features", num_features), eps
        self.momentum = None if momentum is None else as_fraction("momentum", momentum)
        self.affine, self.track_running_stats = affine, track_running_stats
        make, shape, tracks = Initializer(device, dtype), (self.num_features,), track_running_stats
        self.weight = make.full(shape, 1) if affine else None
        self.bias = make.full(shape, 0) if affine and bias else None
        self.running_mean = make.full(shape, 0, dtype=make.dtype.wide, trainable=False) if tracks else None
        self.running_var = make.full(shape, 1, dtype=make.dtype.wide, trainable=False) if tracks else None
        self.num_batches_tracked = make.full((), 0, dtype=i64) if tracks else None

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise `x`, of shape `(batch, num_features, ...)`. Training updates the running statistics."""
        x = as_array("x", x)
        shape, mean, variance = x.shape, self.running_mean, self.running_var
        if shape[1:2] != (self.num_features,):
            problem = f"x needs a shape like (batch, {self.num_features}, ...), not {shape}"
            raise located(ValueError(problem), "BatchNorm")
        if not self.training and mean is not None:
            return batch_norm(x, self.weight, self.bias, self.eps, mean=mean, variance=variance)[0]
        count = math.prod((shape[0], *shape[2:]))
        if count == 1:
            problem = f"x of shape {shape} has one value a channel, and so no variance: call eval() first"
            raise located(ValueError(problem), "BatchNorm")
        y, *statistics = batch_norm(x, self.weight, self.bias, self.eps)
        if count and self.training and self.track_running_stats and mean is not None:
            running: list[Any] = [self.num_batches_tracked, mean, variance]
            _track(running, statistics, count / (count - 1), self.momentum)
        return y

    def _running_statistics(self) -> list[Variable]:
        return [x for x in (self.running_mean, self.running_var) if isinstance(x, Variable)]

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        halves = [x for x in self._running_statistics() if x.dtype.is_half]  # from a pickle of agog 0.1.0
        replace("BatchNorm", halves, lambda x: converted(x, x.dtype.wide, x.device))


@named_op("track_statistics")
def _track(
    running: Sequence[ArrayLike],
    batch: Sequence[ArrayLike],
    correction: ArrayLike,
    momentum: ArrayLike | None,
) -> None:
    """Update the Variables `running`: the count of batches, the mean and the variance.

    `batch` has this batch's mean and biased variance, and `correction` is the factor that unbiases the
    latter.
    """
    batches, *averages = map(as_tensor, running)
    seen = batches + 1
    ops.assign(as_value(batches), as_value(seen))
    share = as_tensor(1 / as_tensor(seen, f64) if momentum is None else momentum, f64)
    for old, new, factor in zip(averages, batch, (1, correction), strict=True):
        now = (1 - share) * old + share * as_tensor(factor, f64) * stop_gradient(new)
        ops.assign(as_value(old), as_value(now, old.dtype))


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
