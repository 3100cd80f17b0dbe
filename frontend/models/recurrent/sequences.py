"""The ops of the recurrent layers: one runs a layer over whole sequences, and one takes a single step.

Each is an ordinary op, so an eager call finds its compiled loop at once, and one program serves all lengths.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.frontend.dispatch.op import named_op
from agog.frontend.models.recurrent.steps import GATES, Recurrence, part
from agog.frontend.ops.creation import arange
from agog.frontend.ops.promotion import as_tensor, as_value, common_dtype, floating, shape_of
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import TensorType, Value, ops
from agog.ir.dtypes import DType, i64
from agog.ir.sizes import same_shape
from agog.ir.types import Shape
from agog.passes.control_builders import Values, emit_scan
from agog.runtime.context import context


@named_op("recurrent_cell")
def run_cell(
    x: ArrayLike, state: Sequence[ArrayLike], weights: Sequence[ArrayLike], mode: str
) -> tuple[Tensor, ...]:
    """The next state. `weights` has the fields of a `Recurrence`, and an empty `state` stands for zeros."""
    dtype, shape = _dtype_of(x, *state, *weights), shape_of(x)
    recurrence = _recurrence(mode, weights, dtype)
    _check_input(shape, recurrence, ("batch",))
    rows = shape[:-1] or (1,)
    first = [ops.reshaped(each, (*rows, each.shape[-1])) for each in _state(state, shape[:-1], recurrence)]
    given = recurrence.of_inputs(ops.reshaped(as_value(x, dtype.wide), (*rows, shape[-1])))
    following, _ = recurrence.step(given, first)
    return _results([ops.reshaped(each, (*shape[:-1], each.shape[-1])) for each in following], dtype)


@named_op("recurrent")
def run_layer(
    x: ArrayLike,
    state: Sequence[ArrayLike],
    lengths: ArrayLike | None,
    weights: Sequence[ArrayLike],
    mode: str,
    batch_first: bool,
    directions: int,
    layer: int,
    layers: int,
) -> tuple[Tensor, ...]:
    """The output of one layer of a stack, and each part of its last state, with a row for each direction.

    `state` is that of the whole stack. `weights` has the fields of a `Recurrence` for each direction in turn.
    """
    dtype, shape, count = _dtype_of(x, *state, *weights), shape_of(x), len(weights) // directions
    recurrences = [_recurrence(mode, weights[at * count :][:count], dtype) for at in range(directions)]
    _check_input(shape, recurrences[0], ("batch", "steps") if batch_first else ("steps", "batch"))
    order = (1, 0, 2) if batch_first and len(shape) == 3 else range(len(shape))
    inputs = ops.transposed(as_value(x, dtype.wide), order)
    steps, *batch, features = inputs.shape
    (rows,) = batch or (1,)
    inputs = ops.reshaped(inputs, (steps, rows, features))
    whole = _state(state, (layers * directions, *batch), recurrences[0])
    is_real = None if lengths is None else _real_steps(lengths, steps, tuple(batch))
    outputs, lasts = [], []
    for at, recurrence in enumerate(recurrences):
        first = [ops.reshaped(part(s, 0, layer * directions + at, 1), (rows, s.shape[-1])) for s in whole]
        output, last = _scan(recurrence, inputs, first, is_real, reverse=bool(at))
        outputs.append(ops.reshaped(output, (steps, *batch, output.shape[-1])))
        lasts.append([ops.reshaped(s, (1, *batch, s.shape[-1])) for s in last])
    output = ops.transposed(_joined(outputs, len(shape) - 1), order)
    return _results([output, *(_joined(each, 0) for each in zip(*lasts, strict=True))], dtype)


def _scan(
    recurrence: Recurrence, x: Value, first: Values, is_real: Value | None, reverse: bool
) -> tuple[Value, Values]:
    """The output of each step, and the last state. Padding leaves the state alone, and gives zeros."""
    steps, rows, features = x.shape
    x = x if is_real is None else _where(is_real, x, ops.zeros_like(x))  # It may be NaN.
    given = recurrence.of_inputs(ops.reshaped(x, (steps * rows, features)))

    def step(state: Values, row: Values) -> tuple[Values, Values]:
        following, activations = recurrence.step(row[0], state)
        output = following[0]
        if is_real is not None:
            following = [_where(row[1], new, old) for new, old in zip(following, state, strict=True)]
            output = _where(row[1], output, ops.zeros_like(output))
        # The activations are outputs too, so that a backward pass reads them and does not recompute them.
        return following, [output, *activations]

    sequences = [ops.reshaped(given, (steps, rows, given.shape[1])), *([is_real] if is_real else [])]
    last, stacks = emit_scan(step, first, sequences, steps, reverse)
    return stacks[0], last


def _where(flags: Value, x: Value, y: Value) -> Value:
    return ops.select(ops.stretched(flags, x.shape), x, y)


def _joined(parts: Values, axis: int) -> Value:
    return ops.concat(*parts, axis=axis) if parts[1:] else parts[0]


def _dtype_of(*operands: ArrayLike | None) -> DType:
    return floating(common_dtype(*(x for x in operands if x is not None)))


def _recurrence(mode: str, weights: Sequence[ArrayLike | None], dtype: DType) -> Recurrence:
    """Halves become float32, so that no state is rounded between steps."""
    weight_ih, weight_hh, *optional = weights
    values = as_value(weight_ih, dtype.wide), as_value(weight_hh, dtype.wide)
    return Recurrence(mode, *values, *(None if x is None else as_value(x, dtype.wide) for x in optional))


def _results(values: Values, dtype: DType) -> tuple[Tensor, ...]:
    return tuple([as_tensor(traced(x), dtype) for x in values])


def _check_input(shape: Shape, recurrence: Recurrence, axes: tuple[str, ...]) -> None:
    features = recurrence.weight_ih.shape[1]
    if len(shape) not in (len(axes), len(axes) + 1) or shape[-1] != features:
        wanted = ", ".join((*axes, str(features)))
        raise ValueError(f"the input needs the shape ({wanted}), or that with no batch axis, not {shape}")


def _state(given: Sequence[ArrayLike], leading: Shape, recurrence: Recurrence) -> Values:
    """The parts of the first state, checked to have these leading axes."""
    (gates, output), dtype = recurrence.weight_hh.shape, recurrence.weight_hh.dtype
    sizes = (output, gates // GATES["LSTM"]) if recurrence.mode == "LSTM" else (output,)
    shapes = [(*leading, size) for size in sizes]
    if not given:
        return [ops.constant(type=TensorType(dtype, shape), value=0) for shape in shapes]
    for name, x, shape in zip(("hidden", "cell"), given, shapes, strict=False):
        if not same_shape(shape_of(x), shape):
            raise ValueError(f"for this input the {name} state needs the shape {shape}, not {shape_of(x)}")
    return [as_value(x, dtype) for x in given]


def _real_steps(lengths: ArrayLike, steps: int, batch: Shape) -> Value:
    """Bools of the shape `(steps, rows, 1)`, which are false in the padding."""
    given = as_tensor(lengths, i64 if 0 in shape_of(lengths) else None)
    if not given.dtype.is_integer:
        raise TypeError(f"lengths must be integers, not {given.dtype}")
    if not same_shape(given.shape, batch):
        raise ValueError(f"lengths needs the shape {batch}, with one for each sequence, not {given.shape}")
    message = f"{context.trace.scope.name}: a length is from 0 to the input's number of steps, not {{}}"
    checked = ops.check_index(
        as_value(given, i64), size=steps + 1, wraps=False, message=message, is_value=True
    )
    return as_value(arange(steps)[:, None, None] < traced(ops.reshaped(checked, (*batch, 1))))
