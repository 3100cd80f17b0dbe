"""Convolutional layers. Attribute names are stored in pickles and checkpoints, and must stay."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.frontend.dispatch.op import located
from agog.frontend.models.layers import as_size, initial_bound
from agog.frontend.models.module import Layer
from agog.frontend.models.state import Initializer, as_array
from agog.frontend.ops.creation import DeviceLike
from agog.frontend.ops.nn import convolution
from agog.frontend.ops.nn.windows import Sizes, sliding_windows
from agog.frontend.ops.shapes.repeating import pad
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor

_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_PLAIN = {1: convolution.conv1d, 2: convolution.conv2d, 3: convolution.conv3d}
_TRANSPOSED = {
    1: convolution.conv_transpose1d,
    2: convolution.conv_transpose2d,
    3: convolution.conv_transpose3d,
}


class _Filters:
    """The arguments and the parameters that plain and transposed convolutions share."""

    _rank: int

    def _sizes(self, name: str, x: Sizes, least: int) -> tuple[int, ...]:
        sizes = tuple(x) if isinstance(x, Sequence) else (x,) * self._rank
        if len(sizes) != self._rank:
            many = ("one", "a pair", "three")[self._rank - 1]
            raise ValueError(f"{name} is an int or {many} of them, not {x!r}")
        return tuple([as_size(name, size, least) for size in sizes])

    def _set_sizes(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes,
        groups: int,
    ) -> None:
        self.in_channels = as_size("in_channels", in_channels)
        self.out_channels = as_size("out_channels", out_channels)
        self.kernel_size = self._sizes("kernel_size", kernel_size, 1)
        self.stride = self._sizes("stride", stride, 1)
        self.dilation, self.groups = self._sizes("dilation", dilation, 1), as_size("groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups must divide both {in_channels} and {out_channels} channels")

    def _set_parameters(self, make: Initializer, first: int, second: int, bias: bool) -> None:
        """`first` and `second` are the numbers of channels along the first two axes of the weight."""
        shape = first, second // self.groups, *self.kernel_size
        bound = initial_bound(math.prod(shape[1:]))
        self.weight = make.uniform(shape, bound)
        self.bias = make.uniform((self.out_channels,), bound) if bias else None


class _Conv(Layer, _Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = padding if isinstance(padding, str) else self._sizes("padding", padding, 0)
        self.padding_mode = padding_mode
        if isinstance(padding, str) and padding != "valid" and (padding, max(self.stride)) != ("same", 1):
            raise ValueError(f"a named padding is 'valid', or 'same' with a stride of 1, not {padding!r}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {list(_PADDING_MODES)}, not {padding_mode!r}")
        self._set_parameters(Initializer(device, dtype), self.out_channels, self.in_channels, bias)

    def forward(self, x: ArrayLike) -> Tensor:
        """Convolve `x`, which has the shape `(batch, in_channels, ...)`, or is one such image."""
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            windows = sliding_windows(self._rank, self.kernel_size, self.stride, padding, self.dilation)
            widths = [(0, 0)] * (as_array("x", x).ndim - self._rank) + [(w.before, w.after) for w in windows]
            x, padding = pad(x, widths, mode=_PADDING_MODES[self.padding_mode]), 0
        return _PLAIN[self._rank](x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(Layer, _Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding, self.padding_mode = self._sizes("padding", padding, 0), padding_mode
        self.output_padding = self._sizes("output_padding", output_padding, 0)
        if padding_mode != "zeros":
            raise ValueError(f"the padding_mode of a transposed convolution is 'zeros', not {padding_mode!r}")
        self._set_parameters(Initializer(device, dtype), self.in_channels, self.out_channels, bias)

    def forward(self, x: ArrayLike, output_size: Sequence[int] | None = None) -> Tensor:
        """Apply the layer to `x`, which has the shape `(batch, in_channels, ...)`, or is one such image.

        `output_size` is the result's shape, or its last axes. It takes the place of `output_padding`.
        """
        extra = self.output_padding if output_size is None else self._padding_for(x, output_size)
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return _TRANSPOSED[self._rank](x, self.weight, self.bias, *options)

    def _padding_for(self, x: ArrayLike, output_size: Sequence[int]) -> tuple[int, ...]:
        rank, shape = self._rank, as_array("x", x).shape
        if len(shape) <= rank or len(output_size) not in (rank, len(shape)):
            problem = f"an output_size of {tuple(output_size)} does not suit x, of the shape {shape}"
            raise located(ValueError(problem), type(self).__name__)
        windows = sliding_windows(rank, self.kernel_size, self.stride, self.padding, self.dilation)
        least = convolution.transposed_extents(shape, windows)
        extra = tuple([size - each for size, each in zip(output_size[-rank:], least, strict=True)])
        if not all(0 <= each < step for each, step in zip(extra, self.stride, strict=True)):
            most = tuple([each + step - 1 for each, step in zip(least, self.stride, strict=True)])
            problem = f"output_size must be from {least} to {most}, not {tuple(output_size[-rank:])}"
            raise located(ValueError(problem), type(self).__name__)
        return extra


class Conv1d(_Conv):
    """`Conv2d` for inputs of shape `(batch, channels, length)`.

    Example:
        >>> ag.nn.Conv1d(1, 4, 3, padding="same")(ag.ones((2, 1, 8))).shape
        (2, 4, 8)
    """

    __module__ = "agog.nn"
    _rank = 1


class Conv2d(_Conv):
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
    _rank = 2


class Conv3d(_Conv):
    """`Conv2d` for inputs of shape `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.Conv3d(1, 4, 3, padding="same")(ag.ones((2, 1, 8, 8, 8))).shape
        (2, 4, 8, 8, 8)
    """

    __module__ = "agog.nn"
    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` for inputs of shape `(batch, channels, length)`.

    Example:
        >>> ag.nn.ConvTranspose1d(4, 1, 2, stride=2)(ag.ones((2, 4, 8))).shape
        (2, 1, 16)
    """

    __module__ = "agog.nn"
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """A 2D transposed convolution, by `ag.nn.conv_transpose2d`, with learned filters.

    `weight` has the shape `(in_channels, out_channels // groups, *kernel_size)`. It and `bias` start uniform
    within `±1 / sqrt(n)`, where `n` is the size of `weight[0]`. Sizes are each one int, or a pair for the
    height and the width.

    Args:
        in_channels: The number of channels of the input.
        out_channels: That of the result.
        kernel_size: The size of a filter.
        stride: The distance between windows of the result.
        padding: How much to drop from each side of the result.
        output_padding: How much to add to its end.
        groups: Into how many groups the channels are split.
        bias: Whether there is a bias.
        dilation: The distance between the elements of a window.
        padding_mode: Only "zeros".
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> ag.nn.ConvTranspose2d(4, 1, 2, stride=2)(ag.ones((2, 4, 8, 8))).shape
        (2, 1, 16, 16)
    """

    __module__ = "agog.nn"
    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`ConvTranspose2d` for inputs of shape `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.ConvTranspose3d(4, 1, 2, stride=2)(ag.ones((2, 4, 8, 8, 8))).shape
        (2, 1, 16, 16, 16)
    """

    __module__ = "agog.nn"
    _rank = 3
