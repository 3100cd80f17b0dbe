"""The layers that change the size of an image, and have no parameters: the poolings and `Upsample`."""

from __future__ import annotations

from collections.abc import Sequence

from agog.frontend.models.module import Layer
from agog.frontend.ops.nn import adaptive, pooling
from agog.frontend.ops.nn.adaptive import OutputSize
from agog.frontend.ops.nn.interpolation import interpolate
from agog.frontend.ops.nn.windows import Sizes
from agog.frontend.tensor import ArrayLike, Tensor

_MAX = {1: pooling.max_pool1d, 2: pooling.max_pool2d, 3: pooling.max_pool3d}
_AVERAGE = {1: pooling.avg_pool1d, 2: pooling.avg_pool2d, 3: pooling.avg_pool3d}
_ADAPTIVE_MAX = {
    1: adaptive.adaptive_max_pool1d,
    2: adaptive.adaptive_max_pool2d,
    3: adaptive.adaptive_max_pool3d,
}
_ADAPTIVE_AVERAGE = {
    1: adaptive.adaptive_avg_pool1d,
    2: adaptive.adaptive_avg_pool2d,
    3: adaptive.adaptive_avg_pool3d,
}


def _no_indices(return_indices: bool) -> bool:
    if return_indices:
        raise ValueError("a pooling gives no indices, so return_indices must be False")
    return False


class _MaxPool(Layer):
    _rank: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = _no_indices(return_indices)
        self.ceil_mode = ceil_mode

    def forward(self, x: ArrayLike) -> Tensor:
        """Pool `x`, which has the shape `(batch, channels, ...)`, or is one such image."""
        return _MAX[self._rank](x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)


class _AvgPool(Layer):
    _rank: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, x: ArrayLike) -> Tensor:
        """Pool `x`, which has the shape `(batch, channels, ...)`, or is one such image."""
        options = self.ceil_mode, self.count_include_pad, self.divisor_override
        return _AVERAGE[self._rank](x, self.kernel_size, self.stride, self.padding, *options)


class _AdaptiveAvgPool(Layer):
    _rank: int

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def forward(self, x: ArrayLike) -> Tensor:
        """Pool `x`, which has the shape `(batch, channels, ...)`, or is one such image."""
        return _ADAPTIVE_AVERAGE[self._rank](x, self.output_size)


class _AdaptiveMaxPool(Layer):
    _rank: int

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        self.output_size, self.return_indices = output_size, _no_indices(return_indices)

    def forward(self, x: ArrayLike) -> Tensor:
        """Pool `x`, which has the shape `(batch, channels, ...)`, or is one such image."""
        return _ADAPTIVE_MAX[self._rank](x, self.output_size)


class MaxPool1d(_MaxPool):
    """`MaxPool2d` for inputs of shape `(batch, channels, length)`.

    Example:
        >>> ag.nn.MaxPool1d(2)(ag.ones((2, 3, 8))).shape
        (2, 3, 4)
    """

    __module__ = "agog.nn"
    _rank = 1


class MaxPool2d(_MaxPool):
    """`ag.nn.max_pool2d` as a layer. `return_indices` must be False.

    Example:
        >>> ag.nn.MaxPool2d(2)(ag.ones((2, 3, 8, 8))).shape
        (2, 3, 4, 4)
    """

    __module__ = "agog.nn"
    _rank = 2


class MaxPool3d(_MaxPool):
    """`MaxPool2d` for inputs of shape `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.MaxPool3d(2)(ag.ones((2, 3, 8, 8, 8))).shape
        (2, 3, 4, 4, 4)
    """

    __module__ = "agog.nn"
    _rank = 3


class AvgPool1d(_AvgPool):
    """`AvgPool2d` for inputs of shape `(batch, channels, length)`.

    Example:
        >>> ag.nn.AvgPool1d(2)(ag.ones((2, 3, 8))).shape
        (2, 3, 4)
    """

    __module__ = "agog.nn"
    _rank = 1


class AvgPool2d(_AvgPool):
    """`ag.nn.avg_pool2d` as a layer.

    Example:
        >>> ag.nn.AvgPool2d(2)(ag.ones((2, 3, 8, 8))).shape
        (2, 3, 4, 4)
    """

    __module__ = "agog.nn"
    _rank = 2


class AvgPool3d(_AvgPool):
    """`AvgPool2d` for inputs of shape `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.AvgPool3d(2)(ag.ones((2, 3, 8, 8, 8))).shape
        (2, 3, 4, 4, 4)
    """

    __module__ = "agog.nn"
    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for inputs of shape `(batch, channels, length)`.

    Example:
        >>> ag.nn.AdaptiveMaxPool1d(1)(ag.ones((2, 3, 8))).shape
        (2, 3, 1)
    """

    __module__ = "agog.nn"
    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`ag.nn.adaptive_max_pool2d` as a layer. `return_indices` must be False.

    Example:
        >>> ag.nn.AdaptiveMaxPool2d(1)(ag.ones((2, 3, 8, 8))).shape
        (2, 3, 1, 1)
    """

    __module__ = "agog.nn"
    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for inputs of shape `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.AdaptiveMaxPool3d(1)(ag.ones((2, 3, 8, 8, 8))).shape
        (2, 3, 1, 1, 1)
    """

    __module__ = "agog.nn"
    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for inputs of shape `(batch, channels, length)`.

    Example:
        >>> ag.nn.AdaptiveAvgPool1d(1)(ag.ones((2, 3, 8))).shape
        (2, 3, 1)
    """

    __module__ = "agog.nn"
    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`ag.nn.adaptive_avg_pool2d` as a layer.

    Example:
        >>> ag.nn.AdaptiveAvgPool2d(1)(ag.ones((2, 3, 8, 8))).shape
        (2, 3, 1, 1)
    """

    __module__ = "agog.nn"
    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for inputs of shape `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.AdaptiveAvgPool3d(1)(ag.ones((2, 3, 8, 8, 8))).shape
        (2, 3, 1, 1, 1)
    """

    __module__ = "agog.nn"
    _rank = 3


class Upsample(Layer):
    """`ag.nn.interpolate` as a layer.

    Example:
        >>> ag.nn.Upsample(scale_factor=2, mode="bilinear")(ag.ones((2, 3, 4, 4))).shape
        (2, 3, 8, 8)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, x: ArrayLike) -> Tensor:
        """Resize `x`, which has the shape `(batch, channels, ...)`."""
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(x, self.size, self.scale_factor, *options)
