"""Op callbacks: functions that are called after each op of a thread, and may replace its outputs.

The thread is muted while they run, so that the ops which a callback itself uses fire no callbacks.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.statics import METHODS
from agog.frontend.gradients.conversions import Deferral
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import traced
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader

Callback: TypeAlias = Callable[..., Sequence[Any] | None]


def parts_of(callback: Callback) -> tuple[object, ...]:
    """The objects that identify a callback: itself, or the function and the object of a bound method."""
    return (callback.__func__, callback.__self__) if isinstance(callback, METHODS) else (callback,)


def _others(callback: Callback) -> tuple[Callback, ...]:
    ids = list(map(id, parts_of(callback)))
    return tuple([each for each in context.callbacks if list(map(id, parts_of(each))) != ids])


def _is_active(callback: Callback) -> bool:
    return len(_others(callback)) < len(context.callbacks)


def add_op_callback(fn: Callback) -> None:
    """Call a function after each op of this thread. Adding it a second time does nothing.

    It is called for eager ops, for calls of staged functions, and for ops that are added to a trace.

    Args:
        fn: Called as `fn(op_type, inputs, attrs, outputs, op_name=None, graph=None)`. `attrs` is a flat tuple
            of alternating names and values. `graph` is the graph that is being traced, if any. If `fn`
            returns a sequence, that replaces the outputs.

    Example:
        >>> def log(op_type, inputs, attrs, outputs, op_name=None, graph=None):
        ...     print(op_type, outputs[0].shape)
        >>> ag.add_op_callback(log)
        >>> y = ag.ones(2) + 1
        ones (2,)
        add (2,)
        >>> ag.remove_op_callback(log)
    """
    if not callable(fn):
        raise ValueError(f"an op callback must be callable, unlike {fn!r}")
    if not _is_active(fn):
        context.update({"callbacks": (*context.callbacks, fn)})


def remove_op_callback(fn: Callback) -> None:
    """Remove one of this thread's op callbacks.

    Raises:
        KeyError: If `fn` is not one of them.

    Example:
        >>> log = lambda op_type, *args, **kwargs: print(op_type)
        >>> ag.add_op_callback(log)
        >>> ag.remove_op_callback(log)
        >>> x = ag.ones(2)
    """
    if not _is_active(fn):
        raise KeyError(f"{fn!r} is not an op callback of this thread")
    context.update({"callbacks": _others(fn)})


def clear_op_callbacks() -> None:
    """Remove all of this thread's op callbacks.

    Example:
        >>> ag.add_op_callback(lambda op_type, *args, **kwargs: print(op_type))
        >>> ag.clear_op_callbacks()
        >>> x = ag.ones(2)
    """
    context.update({"callbacks": ()})


@contextlib.contextmanager
def op_callback(fn: Callback) -> Iterator[None]:
    """Add an op callback for a `with` block. See `add_op_callback`. If it was already added, it stays.

    Example:
        >>> x = ag.ones(2)
        >>> with ag.op_callback(lambda op_type, *args, **kwargs: print(op_type)):
        ...     y = x * 2 + 1
        multiply
        add
    """
    was_active = _is_active(fn)
    try:
        add_op_callback(fn)
        yield
    finally:
        if not was_active:
            context.update({"callbacks": _others(fn)})


def snapshot(x: Array) -> Tensor:
    """The current value of `x`, as a new tensor that tapes treat as `x`."""
    trace = context.trace
    tensor: Tensor = loader.alias(x) if trace is None else traced(trace.value_of(x))
    tensor._id = x._id
    return tensor


def as_input(x: Array) -> Tensor:
    return x if type(x) is Tensor else snapshot(x)


def fire(
    listeners: Sequence[Callback],
    op_type: str,
    inputs: tuple[Tensor, ...],
    attrs: tuple[Any, ...],
    outputs: tuple[Tensor, ...],
) -> tuple[Tensor, ...]:
    """Call the callbacks in turn, and return the outputs that the last one left. The thread must be muted."""
    trace, scope = context.trace, context.name_scope
    if trace is None:
        op_name, graph = scope + op_type if scope else None, None
    else:
        op_name, graph = trace.unique_name(scope + op_type), trace.graph
    for callback in listeners:
        with Deferral() as conversions:
            returned = callback(op_type, inputs, attrs, outputs, op_name=op_name, graph=graph)
        if returned is not None:
            replaced = replacement(callback, returned, op_type, outputs)
            # A callback may convert a watched tensor to look at it, but not to compute a replacement.
            if conversions.noted and any(map(operator.is_not, replaced, outputs)):
                x, conversion = conversions.noted[0]
                raise conversion.error(x)
            outputs = replaced
    return outputs


def replacement(
    callback: Callback, returned: object, op_type: str, outputs: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    """Check what a callback returned in place of these outputs, and convert it to tensors.

    A replacement is a new object. If a callback returned the op's input, `y[0] = 1` would otherwise change
    that too.
    """
    count = len(outputs)

    def problem(what: str) -> str:
        name = getattr(callback, "__name__", type(callback).__name__)
        return (
            f"the op callback {name} returned {what} for {op_type}, which has {count} "
            f"output{'s' * (count != 1)} (at {user_location()}). Return None, or a list with one for each"
        )

    if not isinstance(returned, Sequence) or isinstance(returned, str | bytes):
        raise TypeError(problem(f"a {type(returned).__name__}"))
    if len(returned) != count:
        raise ValueError(problem(f"{len(returned)} outputs"))
    for x in returned:
        if not isinstance(x, Array | np.ndarray | np.generic | int | float | complex | list):
            raise TypeError(problem(f"a {type(x).__name__} in place of a tensor"))

    def as_output(x: Any, old: Tensor) -> Tensor:
        if isinstance(x, Array):
            return x if x is old else library.asarray(x)
        is_weak = (
            isinstance(x, int | float | complex | list)
            and not isinstance(x, np.generic)
            and old.dtype.is_inexact
        )
        return library.asarray(x, old.dtype if is_weak else None, device=old._spec.device)

    return tuple(map(as_output, returned, outputs))
