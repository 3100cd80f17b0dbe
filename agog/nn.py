"""Building blocks of neural networks: modules and layers, which hold Variables, and stateless functions.

Layers have PyTorch's arguments, names and layouts, so its weights load.
"""

from agog.frontend.models.layers import BatchNorm, Conv2d, Dropout, Embedding, LayerNorm, Linear
from agog.frontend.models.module import Module, Sequential
from agog.frontend.models.multi_head import MultiHeadAttention
from agog.frontend.models.recurrent.cells import GRUCell, LSTMCell, RNNCell
from agog.frontend.models.recurrent.layers import GRU, LSTM, RNN
from agog.frontend.models.state import Mismatches as Mismatches
from agog.frontend.ops.nn.attention import attention
from agog.frontend.ops.nn.convolution import avg_pool2d, conv2d, max_pool2d
from agog.frontend.ops.nn.functional import (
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
from agog.frontend.ops.random import dropout
from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.spellings.hooks import explain_names as _explain_names

# Pickles also store the types of results under this module's name, so those are imported too.
__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm",
    "Conv2d",
    "Dropout",
    "Embedding",
    "GRUCell",
    "LSTMCell",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiHeadAttention",
    "RNNCell",
    "Sequential",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "dropout",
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

_publish(globals())
_explain_names(globals())
