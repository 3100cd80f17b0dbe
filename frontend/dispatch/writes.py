"""`x[index] = value` and `x += y`, and the refusal of writes that would be lost.

Tensors are values, so a write to a view never reaches its base (`views.py`). Where a program shows that it
expects otherwise, it gets an error:

    The write                                                     Is refused
    `x[0][1] = v`, into any temporary                             at the write
    `row[1] = v`, where the base is a Variable, or is an          at the write
        argument or a capture of the current trace, or has
        other views through which the write could be looked for
    `row[1] = v`, where the base is any other tensor              if the base is used again
    `row += v`, where the code never reads `row` again            at the write
    Either kind, on what stands for a caller's NumPy array        at the write
"""

from __future__ import annotations

import sys
import time
from typing import Any, cast

from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.views import CURE, PLACEHOLDER, bases_of, make_stale, stands_for_numpy
from agog.frontend.errors import TraceError
from agog.frontend.ops.selection import indexing
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Symbol, Trace, symbol_of
from agog.frontend.variable import Variable, assign_item
from agog.runtime.bounded import Bounded
from agog.runtime.context import context
from agog.runtime.executor.host_callbacks import refuse_unseen_write
from agog.runtime.locations import user_location
from agog.runtime.native import loader

# Whether the result of an in-place operator is dropped, by the id() of its code and its offset in that. The
# code is kept too, so that its id is not reused.
_is_dropped: Bounded[tuple[int, int], tuple[bool, object]] = Bounded(1024)


def set_item(whole: Array | Padded, is_temporary: bool, index: Any, *value: Any) -> None:
    """`x[index] = value`, and with no value `del x[index]`.

    The native slot does without this for an eager write to a Variable, or to a tensor that is no view and no
    temporary.
    """
    if not value:
        raise TypeError("elements cannot be deleted from a tensor")
    x = whole.padded if isinstance(whole, Padded) else whole
    if isinstance(x, Variable):
        assign_item(x, index, *value)
        return
    if is_view := loader.base_of(x) is not None:
        _check_bases(x)
    if is_temporary:
        raise TypeError(
            f"this assigns into a temporary tensor, so the write would be lost (at {user_location()}). {CURE}"
        )
    if (trace := context.trace) is not None:
        require_own(x, trace)
        if trace.converter is not None:
            trace.converter.will_write(x)
    if context.host_depth:
        refuse_unseen_write("setitem", [x])
    try:  # Other threads wait, or one write could undo another.
        while not loader.take_holds(x) and x._writer != loader.thread_number():
            time.sleep(1e-5)
        # Point the object `x` at the new value. Views and tape entries hold the old buffer, and not `x`.
        new: Any = indexing.updated_in_place(cast(Array, whole), index, *value)
        new = new if x is whole else new.padded
        loader.become(x, new)
        x._id = new._id
    finally:
        loader.end_holds(x)
    if is_view:
        for base in bases_of(x):
            make_stale(base, user_location())
        loader.link(x, None)


def require_own(x: Array, trace: Trace) -> None:
    """Refuse to assign into a tensor that the traced function did not make.

    A converted `if` or loop has a trace of its own, but may assign into the tensors of its function.
    """
    while trace.region is not None and trace.parent is not None:
        if (symbol := symbol_of(x)) and symbol.scope is trace.scope:
            return
        trace = trace.parent
    if _is_from_outside(x, trace):
        raise TraceError(
            f"{trace.scope.name} assigns into a tensor that it was passed or that it captured, which a trace "
            f"cannot do (at {user_location()}). Start with x = x.copy(), or use x = x.at[index].set(v) or an "
            "ag.Variable"
        )


def _is_from_outside(x: Array, trace: Trace) -> bool:
    """Whether the trace was passed `x` or captures it, and so cannot change what its caller sees."""
    if x._spec.device is not None:
        return True
    symbol = loader.owner_of(x)
    return isinstance(symbol, Symbol) and (
        symbol.scope is not trace.scope or any(x is each for each in trace.arguments)
    )


def _check_bases(x: Array) -> None:
    """Refuse an assignment into a view unless making its bases stale will catch every read that misses it."""
    if stands_for_numpy(x):
        raise _numpy_argument_error(x)
    trace = context.trace
    for base in bases_of(x):
        if isinstance(base, Variable):
            raise TypeError(
                f"this assigns into a slice, a reshape or a transpose of a Variable, and the write would not "
                f"reach the Variable (at {user_location()}). {CURE}"
            )
        if trace is not None and _is_from_outside(base, trace):
            raise TraceError(
                f"{trace.scope.name} assigns into a slice, a reshape or a transpose of a tensor that it was "
                f"passed or that it captured, and the write would not reach that tensor (at "
                f"{user_location()}). In place of x[0, 1] = 5 use x = x.at[0, 1].set(5), or assign into a "
                "tensor of its own, as in row = x[0].copy()"
            )
    if loader.has_siblings(x):
        raise TypeError(
            "this assigns into a slice, a reshape or a transpose of a tensor that is still in use, and the "
            f"write would reach neither that tensor nor its other views (at {user_location()}). {CURE}"
        )


def check_padded_in_place(x: Padded) -> None:
    """As `check_in_place`, for the operators of a `Padded`, which call it for any operand."""
    if stands_for_numpy(x.padded):
        raise _numpy_argument_error(x.padded)
    if (base := loader.base_of(x.padded)) is not None:
        check_in_place(x.padded, base, depth=3)


def check_in_place(x: Tensor, root: Array, depth: int = 1) -> None:
    """The native slots call this before `x += y` and the like, if `x` is a view. `root` is its farthest base.

    Those operators make a new tensor and rebind the name, which is what `total = x[0]; total += x[1]` wants.
    But if nothing reads the name afterwards, the statement can only have been meant to change the base.
    That statement is `depth` frames up.
    """
    if root._spec is PLACEHOLDER and stands_for_numpy(x):
        raise _numpy_argument_error(x)
    if not x._spec.shape:  # An element of a vector is no view in NumPy either.
        return
    frame = sys._getframe(depth)
    site = id(frame.f_code), frame.f_lasti
    if (known := _is_dropped.get(site)) is None:
        from agog.runtime.python.dead_stores import is_dead_update  # Few programs need it.

        known = _is_dropped[site] = is_dead_update(frame.f_code, frame.f_lasti), frame.f_code
    if known[0]:
        raise TypeError(
            "this in-place operator on a slice, a reshape or a transpose makes a new tensor that is never "
            f"read, and leaves the original as it was (at {user_location()}). Update the original, as in "
            "x[0] += 1 or x[0, 1] = 5, or use the result, as in row = x[0].copy() and then row += 1"
        )


def _numpy_argument_error(x: Array) -> TraceError:
    if (trace := context.trace) and trace.converter and trace.converter.may_be_a_variable(x):
        return TraceError(
            "this writes to what, after a run-time branch or loop, is a Variable on one path and not on "
            f"another (at {user_location()}). Write to the Variable in that branch, or use x = x + y"
        )
    return TraceError(
        "this writes to a NumPy array that an input_signature, ag.cond or the like has turned into a tensor, "
        f"so the caller's array would not change (at {user_location()}). Return the new value, as in "
        "a = a + 1 or a = a.at[0].set(1), or start with a = a.copy()"
    )
