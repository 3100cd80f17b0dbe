"""`RNN`, `GRU` and `LSTM`, which run over whole sequences.

Attribute names are stored in pickles and checkpoints, and must stay.
"""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.models.layers import as_fraction, as_size
from agog.frontend.models.module import Layer
from agog.frontend.models.recurrent.parameters import NAMES, add_parameters, rnn_mode, state_parts
from agog.frontend.models.recurrent.sequences import run_layer
from agog.frontend.models.state import Initializer
from agog.frontend.ops import random
from agog.frontend.ops.creation import DeviceLike, asarray
from agog.frontend.ops.shapes.joining import concat, stack
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor


class _Stack:
    """What the three layers share: layers of one or two directions, each of which feeds the next."""

    mode: str
    training: bool

    def _build(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int,
        make: Initializer,
    ) -> None:
        self.input_size = as_size("input_size", input_size, 1)
        self.hidden_size = as_size("hidden_size", hidden_size, 1)
        self.num_layers = as_size("num_layers", num_layers, 1)
        self.proj_size = as_size("proj_size", proj_size)
        self.bias, self.batch_first, self.bidirectional = bool(bias), bool(batch_first), bool(bidirectional)
        self.dropout = as_fraction("dropout", dropout)
        if self.proj_size >= self.hidden_size:
            raise ValueError(f"proj_size must be below hidden_size, {hidden_size}, not {proj_size}")
        features = self.input_size
        for layer in range(self.num_layers):
            for suffix in self._suffixes(layer):
                add_parameters(self, suffix, make, features, self.proj_size)
            features = (self.proj_size or self.hidden_size) * (1 + self.bidirectional)

    def flatten_parameters(self) -> None:
        """Do nothing. PyTorch's models call this to lay their weights out for cuDNN.

        Example:
            >>> ag.nn.LSTM(3, 8).flatten_parameters()
        """

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _run(self, x: Any, hx: Any, lengths: ArrayLike | None) -> tuple[Tensor, ...]:
        """The output, and each part of the last state."""
        state, lasts = state_parts(self, hx), []
        if isinstance(lengths, list | tuple) and HostNumber in map(type, lengths):
            lengths = stack([asarray(n) for n in lengths])  # As a constant, each list would cost a trace.
        for layer in range(self.num_layers):
            if layer and self.dropout and self.training:
                x = random.dropout(x, self.dropout)
            suffixes = self._suffixes(layer)
            weights: list[Any] = [getattr(self, name + suffix, None) for suffix in suffixes for name in NAMES]
            x, *last = run_layer(
                x, state, lengths, weights, self.mode, self.batch_first, len(suffixes), layer, self.num_layers
            )
            lasts.append(last)
        return x, *(concat(each) if each[1:] else each[0] for each in zip(*lasts, strict=True))


class LSTM(_Stack, Layer):
    """Long short-term memory. A call runs over whole sequences, as a compiled loop.

    Layer `k` has the parameters `weight_ih_l{k}`, `weight_hh_l{k}`, `bias_ih_l{k}` and `bias_hh_l{k}`, and
    with a projection `weight_hr_l{k}`. Those of the backward direction end in `_reverse`. Their rows are for
    the input, forget, cell and output gates. All start uniform within `±1 / sqrt(hidden_size)`.

    Args:
        input_size: The size of the input's last axis.
        hidden_size: The size of the state.
        num_layers: The number of layers, each of which reads the output of the one before.
        bias: Whether there are biases.
        batch_first: Whether the batch axis of the input and the output comes before that of the steps.
        dropout: The probability of dropout between two layers, in training.
        bidirectional: Whether each layer also runs backwards. The two outputs are joined on the last axis.
        proj_size: If it is not 0, each step projects the hidden state down to this size.
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> output, (h, c) = ag.nn.LSTM(3, 8)(ag.ones((5, 2, 3)), lengths=[5, 2])
        >>> output.shape, h.shape
        ((5, 2, 8), (1, 2, 8))
    """

    __module__ = "agog.nn"
    mode = "LSTM"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        make = Initializer(device, dtype)
        self._build(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size, make
        )

    def forward(
        self, input: ArrayLike, hx: Any = None, *, lengths: ArrayLike | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return `output, (h_n, c_n)`: the top layer's hidden state at each step, and each one's last state.

        Args:
            input: Of shape `(steps, batch, input_size)`, or with `batch_first` `(batch, steps, input_size)`.
                One sequence may come with no batch axis, and then the states have none either.
            hx: The first state `(h_0, c_0)`, by default zeros. Each part has the shape
                `(num_layers * directions, batch, size)`, whatever `batch_first` is.
            lengths: The number of steps of each sequence, if they are padded at the end. The padding has no
                effect, its output is zeros, and the last state is that after a sequence's own last step.

        Raises:
            ValueError: If a shape does not fit, or a length is negative or more than the number of steps.
        """
        output, hidden, cell = self._run(input, hx, lengths)
        return output, (hidden, cell)


class GRU(_Stack, Layer):
    """Gated recurrent units. A call runs over whole sequences, as a compiled loop.

    The arguments and the parameters are those of `LSTM`, with no projection. The rows of a parameter are for
    the reset, update and new gates, in that order.

    Example:
        >>> output, h = ag.nn.GRU(3, 8, bidirectional=True)(ag.ones((5, 2, 3)))
        >>> output.shape, h.shape
        ((5, 2, 16), (2, 2, 8))
    """

    __module__ = "agog.nn"
    mode = "GRU"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        make = Initializer(device, dtype)
        self._build(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, make)

    def forward(
        self, input: ArrayLike, hx: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return `output, h_n`. It is as `LSTM.forward`, with no cell state."""
        output, hidden = self._run(input, hx, lengths)
        return output, hidden


class RNN(_Stack, Layer):
    """Elman's recurrence, `h = nonlinearity(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`.

    A call runs over whole sequences, as a compiled loop. `nonlinearity` is "tanh" or "relu". The other
    arguments and the parameters are those of `LSTM`, with no projection.

    Example:
        >>> output, h = ag.nn.RNN(3, 8, nonlinearity="relu")(ag.ones((5, 3)))
        >>> output.shape, h.shape
        ((5, 8), (1, 8))
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        make = Initializer(device, dtype)
        self._build(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, make)

    @property
    def mode(self) -> str:  # type: ignore[override]
        """PyTorch's name for the recurrence: "RNN_TANH" or "RNN_RELU"."""
        return rnn_mode(self.nonlinearity)

    def forward(
        self, input: ArrayLike, hx: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return `output, h_n`. It is as `LSTM.forward`, with no cell state."""
        output, hidden = self._run(input, hx, lengths)
        return output, hidden
