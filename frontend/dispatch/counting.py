"""Ops whose result may have a shape that depends on data, such as `nonzero` and `x[mask]`.

Every shape in the IR is static. So the body of such an op raises `NeedsCountError`, and a Python fallback
runs in its place. That reads a count from the data, and passes it to ordinary ops as a static argument.
A trace cannot read it. There a mask gives a `Padded` (`padded.py`), and the other such ops are refused.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, cast

import numpy as np

from agog.frontend.conversion import element_types, holds_arrays, stand_in_for
from agog.frontend.dispatch.arguments import OpArguments
from agog.frontend.dispatch.op import BAD_INPUT, F, Op, Specialization, located
from agog.frontend.errors import TraceError
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import symbol_of, value_of
from agog.ir import ops
from agog.ir.interpreter import evaluate
from agog.runtime.bounded import Bounded
from agog.runtime.callee import MAX_ENTRIES
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.storage import Spec


class NeedsCountError(Exception):
    """Raised by the body of a counting op when its result's shape depends on the values of its operands."""


class CountingOp(Op):
    """An op that returns `fallback(op, *arguments)` when its body raises `NeedsCountError`."""

    def __init__(
        self, body: Callable[..., Any], fallback: Callable[..., Any], name: str | None, donated: int | None
    ) -> None:
        super().__init__(body, name, donated)
        self._fallback = fallback
        self._needs_count: Bounded[Hashable, list[object]] = Bounded(MAX_ENTRIES)  # with `arguments.held`
        # The specs of the tensors that need a count as the only argument. Such a call skips the slow path,
        # which takes longer to find that out than a small op takes to run.
        self._counted_specs: Bounded[Spec, None] = Bounded(MAX_ENTRIES)

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        is_lone = len(args) == 1 and type(args[0]) is Tensor and not kwargs
        spec = args[0]._spec if is_lone and context.trace is None and not context.callbacks else None
        if spec not in self._counted_specs:
            try:
                return super()._miss(*args, **kwargs)
            except NeedsCountError:
                if context.trace is not None and context.trace.is_library:
                    raise
            if spec is not None:
                self._counted_specs[spec] = None
        try:
            return self._fallback(self, *args, **kwargs)
        except BAD_INPUT as error:
            raise located(error, self._name) from None

    def _specialization(self, arguments: OpArguments) -> Specialization:
        if arguments.cache_key in self._needs_count:
            raise NeedsCountError
        try:
            return super()._specialization(arguments)
        except NeedsCountError:
            self._needs_count[arguments.cache_key] = arguments.held
            raise


def counting_op(
    fallback: Callable[..., Any], name: str | None = None, *, donated: int | None = None
) -> Callable[[F], F]:
    """As `named_op`, for a body that may raise `NeedsCountError`."""

    def decorate(body: F) -> F:
        return cast(F, CountingOp(body, fallback, name, donated))

    return decorate


def refuse_trace(what: str, cure: str) -> None:
    """In a trace, raise the error for a data-dependent shape. `cure` tells the user what to do instead."""
    if context.trace is not None:
        raise TraceError(
            f"the shape of {what} depends on data, which is not known while {context.trace.scope.name} is "
            f"traced (at {user_location()}). {cure}, or do this outside the function"
        )


def known_elements(x: Any) -> np.ndarray[Any, Any] | None:
    """The elements of an operand, or None if they depend on a trace's inputs.

    A trace that reads the elements of a captured tensor or array is guarded on them.
    """
    trace = context.trace
    x = x if (stand_in := stand_in_for(x)) is None else stand_in.tensor()
    if isinstance(x, Array):
        if trace is None or not (x._marks or symbol_of(x)):
            return x._read("counting")
        source = value_of(x).op
        if source is None or source.primitive not in (ops.constant, ops.literal):
            return None
        return np.asarray(evaluate(source, ())[0])
    if isinstance(x, list | tuple) and holds_arrays(element_types(x)):
        parts: list[Any] = list(map(known_elements, x))
        return None if any(part is None for part in parts) else np.array(parts)
    if trace is not None and isinstance(x, np.ndarray):
        trace.concretized.append((x, x.copy()))
    return np.asarray(x)
