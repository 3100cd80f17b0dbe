"""Notices the long Python loops that a trace unrolls, for profiles to point out.

The observer reports each jump backwards. So this sees any loop, converted or not, and comprehensions too.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator, Mapping
from types import FrameType

from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace
from agog.ir import Value
from agog.runtime.locations import CallSite
from agog.runtime.profiling.costs import Cause

MOST_UNROLLED = 32  # steps. A loop of no more is unrolled on purpose, so that its ops can fuse.


class PythonLoop:
    """One loop of one frame, which has just jumped from the offset `source` back to its start."""

    def __init__(self, frame: FrameType, source: int, trace: Trace) -> None:
        code, self.graph = frame.f_code, trace.graph
        # A `for` jumps to its own line after each step. A `while` jumps from its test, at the bottom.
        lines = (line for start, end, line in code.co_lines() if start <= source < end and line)
        self._location = CallSite(code.co_filename, min([frame.f_lineno, *lines]))
        self._location.code = code
        self._steps = 1 + (dis.opname[code.co_code[frame.f_lasti]] != "FOR_ITER")
        self._traced, self._layers, self._inputs = len(trace.graph.ops), 0, set[Value]()

    def note_step(self, trace: Trace) -> None:
        """A step that uses further Variables is a layer or a parameter of a model, and must be unrolled."""
        added, self._traced = self.graph.ops[self._traced :], len(self.graph.ops)
        if not added:
            return
        fresh = {x for op in added for x in op.operands if x.op is None} - self._inputs
        self._inputs |= fresh
        sources = (trace.sources[self.graph.inputs.index(x)] for x in fresh)
        self._layers += any(isinstance(x, Array) and x._marks for x in sources)
        self._steps += 1
        if self._steps > MOST_UNROLLED and self._steps > 2 * self._layers:
            trace.outermost.unrolled[self._location] = self._steps


def causes(trace: Trace, reasons: Mapping[tuple[str, int], str], converts: bool) -> Iterator[Cause]:
    """`reasons` has, by its file and line, why a loop could not be rolled."""
    cure = "Use ag.scan, or " + (
        "a `for` statement over a range or a tensor. Stack any list of tensors that it reads into one"
        if converts
        else "leave out `convert=False`"
    )
    for location, steps in trace.unrolled.items():
        problem = "The loop ran in Python while it was traced, so each of its steps was compiled on its own"
        if reason := reasons.get(location[:2]):
            problem = f"{problem}. It could not be compiled as a loop: {reason.rstrip('.')}"
        yield Cause("unrolled loop", trace.graph.name, location, problem, cure, steps)
