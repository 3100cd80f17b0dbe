"""`RNNCell`, `GRUCell` and `LSTMCell`, which take one step.

Attribute names are stored in pickles and checkpoints, and must stay.
"""

from __future__ import annotations

from typing import Any

from agog.frontend.models.layers import as_size
from agog.frontend.models.module import Layer
from agog.frontend.models.recurrent.parameters import add_parameters, rnn_mode, state_parts
from agog.frontend.models.recurrent.sequences import run_cell
from agog.frontend.models.state import Initializer
from agog.frontend.ops.creation import DeviceLike
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.variable import Variable


class _Cell:
    """What the three cells share."""

    mode: str
    weight_ih: Variable
    weight_hh: Variable
    bias_ih: Variable | None = None
    bias_hh: Variable | None = None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.input_size = as_size("input_size", input_size)
        self.hidden_size, self.bias = as_size("hidden_size", hidden_size, 1), bool(bias)
        add_parameters(self, "", Initializer(device, dtype), self.input_size)

    def _step(self, x: ArrayLike, hx: Any) -> tuple[Tensor, ...]:
        weights: list[Any] = [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]
        return run_cell(x, state_parts(self, hx), weights, self.mode)


class LSTMCell(_Cell, Layer):
    """One step of an `LSTM`, with the parameters `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`.

    Args:
        input_size: The size of the input's last axis.
        hidden_size: The size of the state.
        bias: Whether there are biases.
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> cell = ag.nn.LSTMCell(3, 8)
        >>> h, c = cell(ag.ones((2, 3)))
        >>> h, c = cell(ag.ones((2, 3)), (h, c))
        >>> h.shape
        (2, 8)
    """

    __module__ = "agog.nn"
    mode = "LSTM"

    def forward(self, input: ArrayLike, hx: Any = None) -> tuple[Tensor, Tensor]:
        """The next state `(h, c)`.

        Args:
            input: Of shape `(batch, input_size)` or `(input_size,)`.
            hx: The state, by default zeros. Each part is like the input, but has `hidden_size` features.
        """
        hidden, cell = self._step(input, hx)
        return hidden, cell


class GRUCell(_Cell, Layer):
    """One step of a `GRU`. The arguments and the parameters are those of `LSTMCell`.

    Example:
        >>> ag.nn.GRUCell(3, 8)(ag.ones((2, 3)), ag.zeros((2, 8))).shape
        (2, 8)
    """

    __module__ = "agog.nn"
    mode = "GRU"

    def forward(self, input: ArrayLike, hx: ArrayLike | None = None) -> Tensor:
        """The next hidden state. The shapes are those of `LSTMCell.forward`."""
        return self._step(input, hx)[0]


class RNNCell(_Cell, Layer):
    """One step of an `RNN`, whose `nonlinearity` is "tanh" or "relu". The rest is as for `LSTMCell`.

    Example:
        >>> ag.nn.RNNCell(3, 8, nonlinearity="relu")(ag.ones(3)).shape
        (8,)
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @property
    def mode(self) -> str:  # type: ignore[override]
        """PyTorch's name for the recurrence: "RNN_TANH" or "RNN_RELU"."""
        return rnn_mode(self.nonlinearity)

    def forward(self, input: ArrayLike, hx: ArrayLike | None = None) -> Tensor:
        """The next hidden state. The shapes are those of `LSTMCell.forward`."""
        return self._step(input, hx)[0]
