"""Building blocks of neural networks."""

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
    "batch_norm",
    "gelu",
    "layer_norm",
    "log_softmax",
    "one_hot",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_cross_entropy",
    "softplus",
    "sparse_softmax_cross_entropy",
]
