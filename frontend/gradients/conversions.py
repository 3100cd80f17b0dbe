"""Refuses to convert a watched tensor to a Python number or to another library's array.

What is computed from such a copy is a constant to the tape, and nothing would show that a gradient was lost.
So `float(x)`, `np.asarray(x)`, DLPack, pickling and the static parameters of ops all come through here.
`x.item()`, `x.numpy()` and `x.tolist()` do not: they ask for a constant.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.dispatch.library import library
from agog.frontend.tensor import Array
from agog.ir.graph import Location, Value
from agog.runtime.context import context
from agog.runtime.locations import location_outside_libraries, user_frame
from agog.runtime.native import loader
from agog.runtime.python.operators import is_running_percent
from agog.runtime.tapes import Tape


class Conversion(NamedTuple):
    """What converted a tensor, such as "float()", and on which line."""

    how: str
    location: Location

    def error(self, x: Array) -> TypeError:
        return TypeError(
            f"{self.how} would cut the gradient of a {type(x).__name__} ({x._spec.type}) that a tape watches "
            f"(at {self.location}). Compute with agog's own functions, such as ag.exp(x) or A @ x. For a "
            "constant, use x.item(), x.numpy(), x.tolist() or ag.stop_gradient(x)"
        )


class ConvertedInput(Value):
    """An input of a graph, which no op uses, for a captured tensor that Python converted during the trace.

    A later call may run under a tape that watches that tensor. As an input, the tensor is in the fast path's
    key, so such a call reaches `Program`, which repeats the check.
    """

    __slots__ = ("conversion",)
    conversion: Conversion


class Deferral:
    """In its `with` block, conversions that would cut a gradient on the tapes now recording are only `noted`.

    The caller decides afterwards whether a gradient was lost: an op callback may have only logged the value,
    and a custom gradient has a rule for it.
    """

    def __init__(self) -> None:
        self.noted: list[tuple[Array, Conversion]] = []

    def __enter__(self) -> Deferral:
        self.tapes = recording_tapes()
        self._outer, context.deferral = context.deferral, self
        return self

    def __exit__(self, *exception: object) -> None:
        context.deferral = self._outer


def recording_tapes() -> tuple[Tape, ...]:
    """This thread's tapes, with those outside the open traces, which will record the traced calls."""
    tapes, trace = context.tapes, context.trace
    while trace is not None:
        tapes, trace = tapes + trace.outer_tapes, trace.parent
    return tapes


def allow_conversion(x: Array, how: str | Conversion) -> None:
    """Raise a TypeError if a tape that is recording watches `x`, and make the open traces remember it."""
    tapes = recording_tapes()
    is_watched = x.dtype.is_inexact and loader.is_watched(tapes, x)
    if not (is_watched or (x.dtype.is_inexact and context.trace is not None)):
        return
    conversion = Conversion(how, location_outside_libraries()) if isinstance(how, str) else how
    if is_watched:
        deferral = context.deferral
        newer = tapes if deferral is None else tuple([tape for tape in tapes if tape not in deferral.tapes])
        if loader.is_watched(newer, x):
            raise conversion.error(x)
        deferral.noted.append((x, conversion))
    trace = context.trace
    while trace is not None and not trace.is_closed:
        marker = ConvertedInput(x._spec.type)
        marker.conversion = conversion
        trace.capture_converted(x, marker)
        trace = trace.parent


def convert(x: Array, how: str, read: Callable[..., Any]) -> np.ndarray[Any, Any]:
    """The elements of `x`, for `Array._convert`, while a tape is recording or a trace is open."""
    frame, _ = user_frame()
    if how == "float()" and frame is not None and is_running_percent(frame):  # as in `"%f" % x`
        return x._read("formatting", read)
    array = x._read(how, read)
    is_eager = context.transform is not None and context.trace is None and x.dtype.is_inexact
    if not (
        is_eager and loader.is_watched(context.tapes, x) and library.ndarrays().stepper.follows_conversion()
    ):
        allow_conversion(x, how)
    return array
