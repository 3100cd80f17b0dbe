"""In a trace, keeps an iterator over one of NumPy's own arrays from reading old elements.

items = zip(a, b)
a[0] = x  # `a` gets a shadow, which `items` must read from now on.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from agog.frontend.ndarrays.routing import current
from agog.frontend.staging.observing.known_calls import is_among
from agog.runtime.python.calls import Call, callee_of
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import Instruction

_ITERTOOLS = """
    accumulate chain compress cycle dropwhile filterfalse groupby islice pairwise starmap takewhile tee
    zip_longest
"""
_LAZY = (iter, zip, map, filter, enumerate, *map(vars(itertools).get, _ITERTOOLS.split()))


def follow_shadows(frame: Frame, instruction: Instruction) -> None:
    """Replace each array that an instruction is about to iterate over. The observer has noted the read."""
    if instruction.kind == "iterate" and _has_rows(frame[-1]):
        frame[-1] = _rows(frame[-1])
    elif instruction.kind.startswith("call"):
        function, call = callee_of(frame, instruction), Call(frame, instruction)
        if function is reversed and any(map(_has_rows, call.args)):
            call.function = lambda x: _rows(x[::-1])
        elif is_among(function, _LAZY):
            arrays = list(filter(_has_rows, call.args))
            call.map_arguments(lambda x: _rows(x) if is_among(x, arrays) else x)


def _has_rows(x: Any) -> bool:
    return type(x) is np.ndarray and x.ndim > 0


def _rows(x: Any) -> Iterator[Any]:
    return (current(x)[at] for at in range(len(x)))
