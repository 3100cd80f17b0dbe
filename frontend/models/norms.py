"""The normalisation layers. Attribute names are stored in pickles and checkpoints, and must stay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from agog.frontend.dispatch.op import located, named_op
from agog.frontend.models.layers import as_fraction, as_size
from agog.frontend.models.module import Layer
from agog.frontend.models.state import Initializer, as_array, converted, replace
from agog.frontend.ops.creation import DeviceLike, ones
from agog.frontend.ops.math.elementwise import stop_gradient
from agog.frontend.ops.nn.normalisation import batch_norm, group_norm, layer_norm, rms_norm
from agog.frontend.ops.promotion import as_floats, as_tensor, as_value
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.variable import Variable
from agog.ir import ops
from agog.ir.dtypes import f64, i64


def _as_shape(given: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(
        [as_size("normalized_shape", size) for size in (given if isinstance(given, Sequence) else [given])]
    )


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
        self.normalized_shape = _as_shape(normalized_shape)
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
    """Batch normalisation, by `ag.nn.batch_norm`. It takes any number of axes.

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
    _ranks: tuple[int, ...] = ()  # those that a subclass accepts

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
        if self._ranks and len(shape) not in self._ranks:
            problem = f"x needs {' or '.join(map(str, self._ranks))} axes, but has the shape {shape}"
            raise located(ValueError(problem), type(self).__name__)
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


class BatchNorm1d(BatchNorm):
    """`BatchNorm` for inputs of shape `(batch, channels)` or `(batch, channels, length)`.

    Example:
        >>> ag.nn.BatchNorm1d(3)(ag.ones((2, 3))).shape
        (2, 3)
    """

    __module__ = "agog.nn"
    _ranks = 2, 3


class BatchNorm2d(BatchNorm):
    """`BatchNorm` for inputs of shape `(batch, channels, height, width)`.

    Example:
        >>> ag.nn.BatchNorm2d(3)(ag.ones((2, 3, 4, 4))).shape
        (2, 3, 4, 4)
    """

    __module__ = "agog.nn"
    _ranks = (4,)


class BatchNorm3d(BatchNorm):
    """`BatchNorm` for inputs of shape `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.BatchNorm3d(3)(ag.ones((2, 3, 4, 4, 4))).shape
        (2, 3, 4, 4, 4)
    """

    __module__ = "agog.nn"
    _ranks = (5,)


class GroupNorm(Layer):
    """Group normalisation, by `ag.nn.group_norm`, with a learned scale and shift that start as 1 and 0.

    Args:
        num_groups: Into how many groups the channels are split.
        num_channels: The number of channels, which are on axis 1.
        eps: What is added to the variance.
        affine: If False, there is neither a `weight` nor a `bias`.
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.
        bias: If False, there is no `bias`.

    Example:
        >>> ag.nn.GroupNorm(1, 2)([[1.0, 3.0]]).numpy().round(3)
        array([[-1.,  1.]], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_groups = as_size("num_groups", num_groups, 1)
        self.num_channels = as_size("num_channels", num_channels)
        self.eps, self.affine = eps, affine
        if num_channels % num_groups:
            raise ValueError(f"{num_groups} groups must divide {num_channels} channels")
        make = Initializer(device, dtype)
        self.weight = make.full((self.num_channels,), 1) if affine else None
        self.bias = make.full((self.num_channels,), 0) if affine and bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise `x`, of shape `(batch, num_channels, ...)`."""
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    """Normalisation by the root mean square, by `ag.nn.rms_norm`, with a learned scale that starts as 1.

    Args:
        normalized_shape: The shape of the last axes of the input, over which the mean is taken.
        eps: What is added to the mean square. By default, the machine epsilon.
        elementwise_affine: If False, there is no `weight`.
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> ag.nn.RMSNorm(2)([1.0, 7.0]).numpy().round(3)
        array([0.2, 1.4], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = _as_shape(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = (
            Initializer(device, dtype).full(self.normalized_shape, 1) if elementwise_affine else None
        )

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise `x`, whose shape ends with `normalized_shape`."""
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)
