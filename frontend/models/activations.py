"""Activations as layers, for models that come from PyTorch. `Sequential` takes the plain functions too."""

from __future__ import annotations

from typing import TypeVar

from agog.frontend.models.module import Layer
from agog.frontend.ops.math.transcendental import tanh
from agog.frontend.ops.nn import functional
from agog.frontend.tensor import ArrayLike, Tensor

T = TypeVar("T")


class ReLU(Layer):
    """`ag.nn.relu` as a layer. `inplace` has no effect.

    Example:
        >>> ag.nn.ReLU()([-1.0, 1.0]).numpy().round(2)
        array([0., 1.], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.relu(x)


class LeakyReLU(Layer):
    """`ag.nn.leaky_relu` as a layer. `inplace` has no effect.

    Example:
        >>> ag.nn.LeakyReLU()([-1.0, 1.0]).numpy().round(2)
        array([-0.01,  1.  ], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope
        self.inplace = inplace

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.leaky_relu(x, self.negative_slope)


class ELU(Layer):
    """`ag.nn.elu` as a layer. `inplace` has no effect.

    Example:
        >>> ag.nn.ELU()([-1.0, 1.0]).numpy().round(2)
        array([-0.63,  1.  ], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.elu(x, self.alpha)


class GELU(Layer):
    """`ag.nn.gelu` as a layer. `approximate` is "none" or "tanh".

    Example:
        >>> ag.nn.GELU()([-1.0, 1.0]).numpy().round(2)
        array([-0.16,  0.84], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate
        if approximate not in ("none", "tanh"):
            raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.gelu(x, self.approximate == "tanh")


class SiLU(Layer):
    """`ag.nn.silu` as a layer. `inplace` has no effect.

    Example:
        >>> ag.nn.SiLU()([-1.0, 1.0]).numpy().round(2)
        array([-0.27,  0.73], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.silu(x)


class Sigmoid(Layer):
    """`ag.nn.sigmoid` as a layer.

    Example:
        >>> ag.nn.Sigmoid()([-1.0, 1.0]).numpy().round(2)
        array([0.27, 0.73], dtype=float32)
    """

    __module__ = "agog.nn"

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.sigmoid(x)


class Tanh(Layer):
    """`ag.tanh` as a layer.

    Example:
        >>> ag.nn.Tanh()([-1.0, 1.0]).numpy().round(2)
        array([-0.76,  0.76], dtype=float32)
    """

    __module__ = "agog.nn"

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return tanh(x)


class Softmax(Layer):
    """`ag.nn.softmax` as a layer. `dim` is the axis.

    Example:
        >>> ag.nn.Softmax(0)([-1.0, 1.0]).numpy().round(2)
        array([0.12, 0.88], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.softmax(x, self.dim)


class LogSoftmax(Layer):
    """`ag.nn.log_softmax` as a layer. `dim` is the axis.

    Example:
        >>> ag.nn.LogSoftmax(0)([-1.0, 1.0]).numpy().round(2)
        array([-2.13, -0.13], dtype=float32)
    """

    __module__ = "agog.nn"

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the function to `x`."""
        return functional.log_softmax(x, self.dim)


class Identity(Layer):
    """A layer that returns its input. It stands in for one that is removed.

    Example:
        >>> ag.nn.Identity()(ag.ones(2))
        Tensor([1., 1.], dtype=float32)
    """

    __module__ = "agog.nn"

    def forward(self, x: T) -> T:
        """`x` itself."""
        return x
