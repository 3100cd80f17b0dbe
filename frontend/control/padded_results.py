"""Lets a traced body return a `Padded`, whose lengths are known only at run time.

A branch, a checkpoint or a nested function returns its `Parts`. What a loop carries or stacks needs a fixed
shape, so there only a slice with a usual length will do, such as `x[k:k + 3]`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Outline, Padded, trimmed
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import Trace, traced
from agog.ir import Value
from agog.runtime.context import context


class Parts:
    """A tree node with the IR values of a `Padded`. Rebuilt around tensors, it is a `Padded` again."""

    def __init__(self, outline: Outline, values: Sequence[Any]) -> None:
        self.outline, self.values = outline, values


def _joined(outline: Any, parts: Sequence[Any]) -> Any:
    if not isinstance(parts[0], Tensor):
        return Parts(outline, parts)
    if context.trace is None:
        return trimmed(parts[0], dict(outline.usual), *parts[1:])
    return outline.around(iter(parts))


tree.register(Parts, lambda x: (x.values, x.outline), _joined)


def holds_padded(result: Any) -> bool:
    return any(isinstance(x, Padded) for x in tree.leaves(result))


def _as_parts(trace: Trace, x: Any) -> Any:
    return Parts(x.outline, list(map(trace.value_of, x.parts))) if isinstance(x, Padded) else x


def _mapped(trace: Trace, convert: Callable[..., Any], result: Any, *others: Any) -> Any:
    if not any(map(holds_padded, (result, *others))):
        return result
    with trace:
        return tree.map(convert, result, *others)


def in_parts(trace: Trace, result: Any) -> Any:
    """The result of a finished trace, with `Parts` for each `Padded`."""
    return _mapped(trace, lambda x: _as_parts(trace, x), result)


def settled(trace: Trace, result: Any) -> Any:
    """The result of a finished trace, with an IR value for each `Padded` that has a usual shape."""

    def settle(x: Any) -> Any:
        return trace.value_of(y) if isinstance(y := library.extents().settled(x), Tensor) else x

    return _mapped(trace, settle, result)


def joined(trace: Trace, result: Any, results: Sequence[Any]) -> Any:
    """The result of one branch, with the same `Parts` wherever any of all the `results` has a `Padded`."""

    def join(x: Any, *others: Any) -> Any:
        is_matched = all(isinstance(y, Padded | Value) for y in others)
        if not is_matched or not holds_padded(others):
            return x
        given = [traced(y) if isinstance(y, Value) else y for y in (x, *others)]
        if len({y.ndim for y in given}) > 1:
            return x
        return _as_parts(trace, library.extents().widened(given[0], given))

    with contextlib.suppress(ValueError):  # The trees differ, which the caller will report.
        return _mapped(trace, join, result, *results)
    return result


def with_lengths_of(primal: Any, tangent: Any) -> Any:
    """The tangent of a leaf. That of a `Padded` has its lengths."""
    return Padded(tangent.padded, primal.sizes) if isinstance(primal, Padded) else tangent
