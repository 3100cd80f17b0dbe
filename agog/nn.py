"""Building blocks of neural networks."""

from agog.frontend.ops.attention import attention
from agog.frontend.ops.convolution import avg_pool2d, conv2d, max_pool2d
from agog.frontend.ops.nn import (
    batch_norm,
    gelu,
    layer_norm,
    log_softmax,
    one_hot,
    relu,
    sigmoid,
    silu,
    softmax,
    softmax_cross_entropy,
    softplus,
    sparse_softmax_cross_entropy,
)

__all__ = [
    "attention",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "one_hot",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_cross_entropy",
    "softplus",
    "sparse_softmax_cross_entropy",
]
