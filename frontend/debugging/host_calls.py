"""Host calls (`ag.debug.callback` and `ag.debug.print`): Python code that runs in order with the ops.

In a trace one becomes an `ag.host_call` op, and so runs on every call. In async mode it is queued.
"""

from __future__ import annotations

import builtins
import itertools
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any, TextIO

import numpy as np

from agog.backend.system.process import STACK_BYTES
from agog.frontend import tree
from agog.frontend.conversion import stand_in_for
from agog.frontend.dispatch.host_numbers import HostNumber, pinned
from agog.frontend.dispatch.padded import Padded, trimmed
from agog.frontend.dispatch.weak import input_for
from agog.frontend.staging.captures.notes import note_callback, note_kept
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import escape_error, location_of, symbol_of
from agog.ir import ops
from agog.ir.graph import Location, cursor
from agog.runtime.arrays import to_numbers
from agog.runtime.context import UNSEEN, context
from agog.runtime.executor import execution
from agog.runtime.locations import on_behalf_of, user_location

# Each nested call puts large keys on the C stack, which Python's recursion limit ignores.
MAX_DEPTH = STACK_BYTES // (256 << 10)
_CLASSES = {"b": bool, "i": int, "f": float, "c": complex}


def call_on_host(function: ops.HostFunction, tensors: Sequence[Array]) -> None:
    if (trace := context.trace) is not None:
        cursor.location = location_of(function.name)
        ops.host_call.emit(*map(trace.value_of, tensors), function=function)
        return
    for x in tensors:
        if symbol := symbol_of(x):
            raise escape_error(symbol)
    execution.call_host(function, tensors)


def _is_same(a: tuple[list[Any], tree.Structure], b: tuple[list[Any], tree.Structure]) -> bool:
    """Whether two flattened trees have one structure, and the very same leaves."""
    return all(map(operator.is_, a[0], b[0])) and a[1] == b[1]


def call_later(name: str, fn: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    items, structure = tree.flatten((args, kwargs))
    stand_ins = {at: x for at, x in enumerate(map(stand_in_for, items)) if x is not None}
    forms = {at: x.form for at, x in stand_ins.items()}
    items = [stand_ins[at].tensor() if at in forms else x for at, x in enumerate(items)]
    numbers = {
        at: type(x.value) for at, x in enumerate(items) if type(x) is HostNumber and input_for(x) is not None
    }
    items = [input_for(x) if at in numbers else pinned(x) for at, x in enumerate(items)]
    for at, x in enumerate(items):
        if (traced := context.trace and context.trace.numbers) and traced.bounds(x):
            items[at], numbers[at] = traced.exact(x), _CLASSES[x.dtype.kind]
    others = {at: x for at, x in enumerate(items) if not isinstance(x, Array | Padded)}
    varying = {at: tuple(x.extents) for at, x in enumerate(items) if isinstance(x, Padded)}
    lengths = [length for at in varying for length in items[at].parts[1:]]
    items = [x.padded if at in varying else x for at, x in enumerate(items)]
    count = len(items)
    note_kept(fn, others)

    def call(location: Location, *tensors: Tensor) -> None:
        if context.host_depth >= MAX_DEPTH:
            raise RecursionError(f"host callbacks are nested more than {MAX_DEPTH} deep")
        given = iter(tensors)
        leaves = [others[at] if at in others else next(given) for at in range(count)]
        for at, cls in numbers.items():
            leaves[at] = cls(to_numbers(leaves[at]))
        apart = {**UNSEEN, "is_async": False, "host_depth": context.host_depth + 1}
        with context.scope(apart), on_behalf_of(None):
            for at, axes in varying.items():
                leaves[at] = trimmed(leaves[at], axes, *itertools.islice(given, len(axes)))
            for at, form in forms.items():
                leaves[at] = leaves[at].numpy()[() if form.is_scalar else ...]
            args, kwargs = copies = tree.unflatten(structure, iter(leaves))
            before = tree.flatten(copies)
            fn(*args, **kwargs)
        # A registered class may make new leaves each time that it is flattened, with no write.
        if not _is_same(before, after := tree.flatten(copies)) and _is_same(after, tree.flatten(copies)):
            raise TypeError(
                "the function of ag.debug.callback changed a list, dict or other tree among its arguments, "
                f"but it gets a copy, so the write would be lost (at {location}). Let it capture that, as in "
                "lambda x: log.append(x), or make a copy of its own"
            )

    call_on_host(ops.HostFunction(name, call), [x for x in (*items, *lengths) if isinstance(x, Array)])


def callback(fn: Callable[..., object], /, *xs: Any, **named: Any) -> None:
    """Call `fn(*xs, **named)` when the program reaches this point, and ignore its result.

    In a staged function that is on every call, and in async mode it is in the order of the queue. `fn` gets
    the tensors and Variables among its arguments as eager tensors.

    Example:
        >>> seen = []
        >>> record = ag.function(lambda x: ag.debug.callback(lambda y: seen.append(y.item()), x * 2))
        >>> record(ag.asarray(1.0))
        >>> record(ag.asarray(2.0))
        >>> seen
        [2.0, 4.0]
    """
    if not callable(fn):
        raise TypeError(f"ag.debug.callback needs something callable, not {type(fn).__name__}")
    note_callback(fn)
    call_later("callback", fn, xs, named)


def print(
    *values: Any,
    sep: str = " ",
    end: str = "\n",
    file: TextIO | None = None,
    flush: bool = True,
    **named: Any,
) -> None:
    """Print values when the program reaches this point, which in a staged function is on every call.

    Tensors show their elements. `sep`, `end`, `file` and `flush` are as for Python's `print`. If the first
    value is a string with `{}` fields, it is a template for the other values and the `named` ones.

    Example:
        >>> report = ag.function(lambda loss: ag.debug.print("loss {:.2f}", loss))
        >>> report(ag.asarray(0.5))
        loss 0.50
    """
    given = {*map(str, range(len(values) - 1)), *named}
    fields = _fields(values[0]) if values and given else set()
    if named and not fields:
        raise TypeError(f"ag.debug.print got {', '.join(named)}, but no template such as '{{name}}' to fill")
    if fields and fields != given:
        raise TypeError(
            f"the template {values[0]!r} has the fields {sorted(fields)}, but ag.debug.print got values for "
            f"{sorted(given)} (at {user_location()})"
        )

    def show(values: tuple[Any, ...], named: dict[str, Any]) -> None:
        values, named = tree.map(lambda x: _Elements(x) if isinstance(x, Tensor) else x, (values, named))
        shown = [values[0].format(*values[1:], **named)] if fields else values
        builtins.print(*shown, sep=sep, end=end, file=file, flush=flush)

    call_later("print", show, (values, named), {})


class _Elements:
    """A tensor's elements, which look the same alone, in a container and in a template."""

    def __init__(self, x: Tensor) -> None:
        self._array = x._read("printing")

    def __repr__(self) -> str:
        return str(self._array)

    def __format__(self, spec: str) -> str:
        if not spec:
            return repr(self)
        return np.array2string(self._array, formatter={"all": lambda x: format(x, spec)})


def _fields(text: object) -> set[str]:
    """The names and numbers of a template's fields. Braces around anything else make it plain text."""
    try:
        parts = list(string.Formatter().parse(text)) if isinstance(text, str) else []
    except ValueError:
        return set()
    numbers = map(str, itertools.count())
    names = {name or next(numbers) for _, name, _, _ in parts if name is not None}
    return names if all(name.isdecimal() or name.isidentifier() for name in names) else set()
