"""Gives an array of NumPy's own a stand-in, its *shadow*, once it must hold traced or watched values.

The array stays wherever the code has put it. `routing.py` swaps the shadow in before each use. In a trace the
shadows are those of `traced.py`, and under an eager transform those of `eager.py`.
"""

from __future__ import annotations

from typing import Any

from agog.frontend.ndarrays.array import NumpyArray
from agog.frontend.ndarrays.cells import refusal
from agog.frontend.ndarrays.shadows.traced import TracedShadows
from agog.runtime.context import context


def of_trace() -> TracedShadows:
    trace = context.trace.outermost
    trace.own_shadows = trace.own_shadows or TracedShadows()
    shadows: TracedShadows = trace.own_shadows
    return shadows


def shadow_of(array: Any) -> NumpyArray:
    """The stand-in through which to write to an array, or to take a view of it."""
    if context.trace is not None:
        return of_trace().of(array)
    if context.transform is None:
        raise refusal(
            "this would write a value that a tape watches into a NumPy array, and so cut its gradient",
            "Use ag.grad or ag.function, in which that works, or make the array with np.zeros_like(x)",
        )
    found: NumpyArray = context.transform.stepper().shadows.of(array)
    return found
