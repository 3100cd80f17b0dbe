"""`Cell`: the memory that an array and its views share."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, Protocol

from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Padded
from agog.frontend.errors import TraceError
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import Trace, symbol_of, traced
from agog.runtime.context import context
from agog.runtime.locations import location_outside_libraries
from agog.runtime.native import loader


def refusal(problem: str, cure: str) -> TypeError:
    """The error to raise. In a trace it is a TraceError, which ends the trace even if it is caught."""
    message = f"{problem} (at {location_outside_libraries()}). {cure}"
    if (trace := context.trace) is None:
        return TypeError(message)
    error = TraceError(message)
    trace.swallowed = trace.swallowed or error
    return error


def unseen_read() -> TypeError:
    return refusal(
        "this hands an array that holds traced or watched values to code that agog cannot follow",
        "Pass the array itself to NumPy's functions, and copy it with a.copy()",
    )


def require_no_traps(settings: Iterable[Any]) -> None:
    """Refuse the settings of `np.errstate` or `np.seterr` that trap floating-point errors."""
    if any(type(x) is str and x in ("raise", "call") for x in settings):
        raise refusal(
            "compiled code does not trap floating-point errors, as np.errstate or np.seterr asks",
            'Use np.errstate(all="ignore") in the function, and test the result with np.isfinite',
        )


def detached(x: Any) -> Any:
    """Another object for the value that a tensor has now. To a tape it is the same tensor."""
    if type(x) is Padded:
        return Padded(detached(x.padded), x.sizes)
    if x._marks:
        return library.identity(x)
    twin = loader.alias(x) if context.trace is None else traced(context.trace.value_of(x))
    twin._id = x._id
    return twin


class Owner(Protocol):
    """What keeps a cell in step with the array of NumPy's that it shadows."""

    def before_read(self) -> None: ...
    def before_write(self) -> None: ...


class Cell:
    """Holds the elements of an array and its views, as one tensor.

    A write changes that tensor object in place. So a run-time branch or loop carries it as it does any tensor
    that is assigned into.

    Attributes:
        owner: The shadow that the cell belongs to, if it is one's.
        rivals: The cells that might be the same memory in NumPy. While one of them lives, a write is refused.
    """

    __slots__ = ("__weakref__", "owner", "rivals", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.owner: Owner | None = None
        self.rivals: tuple[weakref.ref[Cell], ...] = ()

    @property
    def tensor(self) -> Tensor:
        """The value, with its padding if its length varies."""
        tensor: Tensor = self.value.padded if type(self.value) is Padded else self.value
        return tensor

    def read(self) -> Any:
        if self.owner is not None:
            self.owner.before_read()
        return self.value

    def may_be(self, other: Cell) -> None:
        for cell in filter(None, (other, *(each() for each in other.rivals))):
            self.rivals, cell.rivals = (*self.rivals, weakref.ref(cell)), (*cell.rivals, weakref.ref(self))

    def prepare_to_write(self) -> None:
        if any(each() is not None for each in self.rivals):
            raise refusal(
                "this writes to an array that may share its memory with another. Whether it does depends on "
                "the order in which NumPy would have laid out a result",
                "Give one of them a copy, as in a.copy().reshape(-1) or a.flatten()",
            )
        if (trace := context.trace) is not None:
            self._require_own(trace)
        if self.owner is not None:
            self.owner.before_write()
        if trace is not None and trace.converter is not None:
            trace.converter.will_write(self.tensor)

    def _require_own(self, trace: Trace) -> None:
        """Refuse a write to an outer array, as from `scan`'s body. A converted `if` or `for` may make one."""
        symbol = symbol_of(self.tensor)
        while symbol is None or symbol.scope is not trace.scope:
            if trace.region is None or trace.parent is None:
                raise refusal(
                    f"the body of {trace.scope.name} writes to a NumPy array from outside it",
                    "Write to a copy and return that, or use Python's `for` and `if` in a staged function",
                )
            trace = trace.parent

    def write(self, new: Any) -> None:
        """Call `prepare_to_write` before computing the new value."""
        new = new.padded if type(new) is Padded else new
        loader.become(self.tensor, new)
        self.tensor._id = new._id
