"""What recurrent layers and cells share: how they make their parameters, and how they take a state."""

from __future__ import annotations

from typing import Any

from agog.frontend import tree
from agog.frontend.dispatch.op import located
from agog.frontend.models.recurrent.steps import GATES
from agog.frontend.models.state import Initializer

NAMES = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"  # in PyTorch's order


def rnn_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def add_parameters(layer: Any, suffix: str, make: Initializer, features: int, proj_size: int = 0) -> None:
    """Give a layer or a cell the parameters of one recurrence, with names that end in `suffix`."""
    size = layer.hidden_size
    rows = GATES[layer.mode] * size
    bias, projection = (rows,) if layer.bias else None, (proj_size, size) if proj_size else None
    shapes = (rows, features), (rows, proj_size or size), bias, bias, projection
    for name, shape in zip(NAMES, shapes, strict=True):
        if shape:
            setattr(layer, name + suffix, make.uniform(shape, size**-0.5))


def state_parts(layer: Any, hx: Any) -> tuple[Any, ...]:
    """The tensors of the state that a user passed, or `()` for None."""
    if hx is None:
        return ()
    if layer.mode != "LSTM":
        if not isinstance(hx, tuple):
            return (hx,)
        wanted = "one tensor"
    elif isinstance(hx, tuple | list) and len(hx) == 2 and all(x is not None for x in hx):
        return tuple(hx)
    else:
        wanted = "a pair of tensors (h, c)"
    raise located(TypeError(f"the state is {wanted}, not {tree.outline(hx)}"), type(layer).__name__)
