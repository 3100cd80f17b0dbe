"""Tracing: while a `Trace` is open, ops append to its graph and return traced tensors.

A traced tensor is an ordinary `Tensor` whose spec has no device, and which holds a `Symbol` in place of
memory. Any other tensor or Variable that an op uses is captured: it becomes a further input of the graph.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.dispatch.views import NumpyArguments, Stale, bases_of
from agog.frontend.errors import TraceError
from agog.frontend.tensor import Array, Tensor
from agog.ir import ops
from agog.ir.attributes import Numbers
from agog.ir.dtypes import named
from agog.ir.graph import UNKNOWN, Graph, Location, Value, cursor
from agog.ir.sizes import Symbols, is_size
from agog.ir.types import MAX_SIZE, Shape, TensorType
from agog.runtime.arrays import to_numpy
from agog.runtime.context import context, settings
from agog.runtime.devices.device import ANYWHERE, Device, find_device
from agog.runtime.devices.placement import Request
from agog.runtime.locations import location_outside_libraries, user_location
from agog.runtime.native import loader
from agog.runtime.storage import Spec, spec_of


def lazy_state_error(name: str) -> TraceError:
    return TraceError(
        f"{name} would make a new ag.Variable on each call (at {user_location()}). Make it outside the "
        "function, or only once, as in `if self.w is None: self.w = ag.Variable(...)`"
    )


class TraceScope:
    """Identifies a trace to its tensors.

    They do not refer to the `Trace` itself: the garbage collector cannot see into tensors, so a reference
    cycle through one would never be freed.
    """

    def __init__(self, name: str, location: Location) -> None:
        self.name, self.location = name, location
        # A user's gradient rule may be traced after this trace has ended. These are the guards of each.
        self.late_guards: list[Sequence[Any]] = []
        self.on_late_guards: Callable[[], object] = lambda: None

    def add_guards(self, guards: Sequence[Any]) -> None:
        self.late_guards.append(guards)
        self.on_late_guards()


class Symbol(NamedTuple):
    """What a traced tensor holds in place of memory."""

    value: Value
    scope: TraceScope


class SymbolicSpec(Spec):
    """The spec of a traced tensor that has symbolic sizes. Only an op's body reads them as they are."""

    __slots__ = ()

    def __init__(self, type: TensorType) -> None:
        self.dtype, self._type, self.strides, self.device, self.loan = type.dtype, type, (), None, None

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return tuple(map(shown_size, self.type.shape))


def shown_size(size: int) -> int:
    """A size as `x.shape` gives it. Only the body of an op gets a symbolic size as it is in the IR."""
    trace = context.trace
    if not is_size(size) or (trace is not None and trace.is_library):
        return size
    shown: int = int(size) if trace is None else trace.outermost.show_size(size)
    return shown


def _traced_spec(type: TensorType) -> Spec:
    return SymbolicSpec(_checked(type)) if any(map(is_size, type.shape)) else _fixed_spec(type)


@functools.lru_cache(256)
def _fixed_spec(type: TensorType) -> Spec:
    return spec_of(_checked(type), None)


def _checked(type: TensorType) -> TensorType:
    if any(size >= MAX_SIZE for size in (type.size, *type.shape)):
        raise MemoryError(f"a tensor of shape {type.shape} is too large")
    return type


def symbol_of(x: Array) -> Symbol | None:
    """The symbol of a traced tensor, or None for an eager one. A stale tensor is a TypeError."""
    if x._spec.device is not None:
        return None
    symbol: Symbol | Stale = loader.owner_of(x)
    if isinstance(symbol, Stale):
        raise symbol.error()
    return symbol


def value_of(x: Array) -> Value:
    """The value that `x` stands for in the current trace."""
    value: Value = context.trace.value_of(x)
    return value


def traced(value: Value) -> Tensor:
    """A tensor that stands for a value of the current trace."""
    tensor: Tensor = loader.borrow(_traced_spec(value.type), Symbol(value, context.trace.scope), 0)
    return tensor


def location_of(name: str) -> Location:
    """The location for an op of this name that is being called now.

    In a backward pass it is the line, the name scope and the module of the forward op.
    """
    here = user_location()
    return here._replace(name=(here.name or context.name_scope) + name, module=here.module or context.module)


def ask_for(device: Device | str | None) -> None:
    """In the body of an op: run on this device, wherever the inputs are."""
    if device is not None:
        context.trace.ask_for(find_device(device), is_transfer=True)


def executing_eagerly() -> bool:
    """Return whether ops run at once. They do everywhere but in a function that is being traced.

    Example:
        >>> ag.executing_eagerly()
        True
        >>> ag.function(ag.executing_eagerly)()
        False
    """
    return context.trace is None


def escape_error(symbol: Symbol) -> TraceError:
    """The error for a traced tensor that is used outside its trace."""
    made = symbol.value.op.location if symbol.value.op else symbol.scope.location
    return TraceError(
        f"a tensor made at {made}, while {symbol.scope.name} was being traced, is used outside that trace "
        f"(at {user_location()}). Return it, alone or in a tree, or keep it in an ag.Variable"
    )


_USE_OPS = "Use agog's function in place of another library's, such as ag.exp for np.exp or math.exp"
_INDEX_A_TENSOR = "To index a NumPy array or a list with it, make that a tensor: ag.asarray(data)[i]"
_KEEP_THE_TENSOR = "Keep it a tensor and return it, see its elements with ag.debug.print or ag.debug.callback"
_CURES = {
    "bool()": "Choose between values with ag.where or ag.cond, loop with ag.while_loop",
    "int()": f"{_INDEX_A_TENSOR}. To make it an integer, use x.astype(ag.int64)",
    "round()": "Use ag.round",
    "float()": _USE_OPS,
    "complex()": _USE_OPS,
    "np.asarray()": _USE_OPS,
    "DLPack": _USE_OPS,
    "formatting": "Print it with ag.debug.print",
    "using it as a Python int": f"{_INDEX_A_TENSOR}. Loop over range(n) with a `for` statement",
    "a size, an axis or another static argument": (
        "Pass a Python number for a size, an axis, a step or another option. For a length that varies, slice "
        "a tensor of the greatest length, as in ag.arange(n)[:k]"
    ),
}


def _cure(x: Array, how: str) -> str:
    if how == "np.asarray()" and not x.dtype.is_inexact:  # NumPy converts an index like any other argument.
        return f"{_INDEX_A_TENSOR}. {_USE_OPS}"
    return _CURES.get(how, _KEEP_THE_TENSOR)


def allow_read(x: Array, how: str) -> None:
    """Check that Python may read the elements of `x`, when `x` is traced or a trace is open.

    A trace can read only an eager Tensor, and not a Variable. The read is noted, so that the trace is guarded
    on that value.
    """
    symbol, trace = symbol_of(x), context.trace
    if symbol is not None and (trace is None or not trace.can_see(symbol)):
        raise escape_error(symbol)
    if symbol is not None or x._marks:
        if trace.converter is not None and trace.numbers is not None and trace.numbers.bounds(x):
            raise trace.converter.needs_number(how, _cure(x, how))
        why = trace.converter.why_not_converted() if how == "bool()" and trace.converter else ""
        raise TraceError(
            f"{how} needs the elements of a {type(x).__name__} ({x._spec.type}), which are not known while "
            f"{trace.scope.name} is traced (at {location_outside_libraries()}). {why}{_cure(x, how)}, or do "
            "this outside the function"
        )
    trace.concretized.append((x, loader.alias(x)))


class _NumpyCapture(NamedTuple):
    """A NumPy array that a trace captured, and a copy of what it held at that moment."""

    array: np.ndarray[Any, Any]
    snapshot: Tensor


class Trace:
    """A graph under construction, which is the thread's current trace inside a `with` block.

    `sources` holds what was passed or captured for each input of the graph. A library trace is that of the
    body of one op. In it, other ops run their bodies directly, with no dispatch and no callbacks. A closed
    trace becomes a graph that can have no further inputs, so it captures nothing that its ops do not use.
    """

    def __init__(self, name: str, *, is_library: bool = False, is_closed: bool = False) -> None:
        settings.fix()
        self.graph, self.is_library, self.is_closed = Graph(name), is_library, is_closed
        self.scope = TraceScope(name, UNKNOWN if is_library else user_location())
        self.parent: Trace | None = context.trace
        self.sources: list[Any] = []
        self.arguments: list[Array] = []
        self.numpy_arguments = NumpyArguments()
        self.created: list[weakref.ref[Array]] = []  # the Variables that the function made
        self.computed: dict[Value, Array] = {}  # values that `eval_during_trace` has evaluated
        self.concretized: list[tuple[Any, Any]] = []  # tensors and arrays that Python read, with copies
        self.python_code: list[Any] = []  # the callbacks and rules of the graph, in the outermost trace
        self.numpy_captures: dict[int, _NumpyCapture] = {}  # by the index of the input
        self.request: Request | None = None
        self.has_extents = False  # In a library trace, whether an argument is a `Padded` or makes one.
        self.has_user_rules = False  # Whether a backward pass in it has applied a user's gradient rule.
        self.extents: dict[Value, Any] = {}  # in the outermost trace, each `Extent` by its length
        self.numbers: Any = None  # Its `LoopNumbers`, if a tensor may stand for a Python number.
        self.converter: Any = None if is_library or self.parent is None else self.parent.converter
        self.region: Any = None  # Its `Region`, if it is for a path through Python's own control flow.
        self.own_shadows: Any = None  # in the outermost trace, its `Shadows`, once it needs them
        self.symbols: Symbols | None = None  # in the outermost trace, if it has symbolic sizes
        self.show_size: Callable[[int], int] = int  # what `x.shape` gives for a symbolic size
        self.unrolled: dict[Location, int] = {}  # in the outermost trace, the steps of its long Python loops
        self.swallowed: TraceError | None = None  # raised again at the end, in case the body caught it
        self._names: collections.Counter[str] = collections.Counter()
        self._converted: set[int] = set()  # by id()
        self._values: dict[int, Value] = {}  # for each Variable and captured tensor, by id()

    @property
    def outermost(self) -> Trace:
        return self if self.parent is None else self.parent.outermost

    def shadows(self) -> Any:
        """The `Shadows` of the NumPy arrays that hold traced or watched values, or None if there are none."""
        return None if self.is_library else self.outermost.own_shadows or context.shadows

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Add ops to this trace, from one that is nested in it."""
        cursor.graphs.append(self.graph)
        try:
            with context.scope({"trace": self, "tapes": (), "is_muted": True}):
                yield
        finally:
            cursor.graphs.pop()

    def __enter__(self) -> Trace:
        self.outer_tapes, self._outside = context.tapes, (context.name_scope, cursor.location)
        context.name_scope = ""  # The trace may be reused under any name scope.
        self._modules = context.module, context.module_paths
        if self.parent is None:  # An outermost trace may also be reused in any module.
            context.module, context.module_paths = "", {}
        cursor.graphs.append(self.graph)
        cursor.location = self.scope.location
        context.switch(self, ())
        return self

    def __exit__(self, cls: object = None, error: object = None, traceback: object = None) -> None:
        cursor.graphs.pop()
        context.name_scope, cursor.location = self._outside
        context.module, context.module_paths = self._modules
        context.switch(self.parent, self.outer_tapes)
        self.outer_tapes = ()
        if self.swallowed and self.swallowed is not error and isinstance(error, Exception | None):
            raise self.swallowed from None

    def unique_name(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else self.unique_name(f"{name}_{self._names[name] - 1}")

    def ask_for(self, device: Device, is_transfer: bool) -> None:
        """Request that the whole program run on this device. `is_transfer` makes copies to it explicit."""
        if device is ANYWHERE:
            return
        if self.request is not None and self.request.device is not device:
            raise TraceError(
                f"{self.scope.name} asks for both {self.request.device} and {device}, but a staged function "
                f"runs on one device (at {user_location()}). Stage the work of each device apart"
            )
        self.request = Request(device, is_transfer or (self.request is not None and self.request.is_transfer))

    def argument(self, type: TensorType, source: Any = None) -> Tensor:
        """Add an input to the graph, and return its tensor. All arguments come before any capture.

        If the `source` is a Variable, it reads as that input from now on.
        """
        tensor = traced(value := self._input(type, source))
        if isinstance(source, Array) and source._marks:
            self.write(source, value)
        self.arguments.append(tensor)
        return tensor

    def capture(self, type: TensorType, array: Any) -> Tensor:
        """Add an input for an array of NumPy's or a stand-in, which each call passes as it then is."""
        return traced(self._input(type, array))

    def _input(self, type: TensorType, source: Any) -> Value:
        self.sources.append(source)
        return self.graph.add_input(type)

    def can_see(self, symbol: Symbol) -> bool:
        """Whether the symbol belongs to this trace or to one that encloses it."""
        return symbol.scope is self.scope or (self.parent is not None and self.parent.can_see(symbol))

    def value_of(self, x: Array) -> Value:
        """The IR value of `x` at this point. If `x` comes from outside this trace, it is captured."""
        symbol = symbol_of(x)
        if symbol is not None and symbol.scope is self.scope:
            return symbol.value
        if id(x) not in self._values:
            if symbol is not None and not self.can_see(symbol):
                raise escape_error(symbol)
            self._values[id(x)] = self._input(x._spec.type, x)
        return self._values[id(x)]

    def views_among(self, results: Sequence[Array]) -> list[tuple[int, int]]:
        """For each result that is a view of an input, its index and that of the input."""
        by_value = {value: at for at, value in enumerate(self.graph.inputs)}
        by_id = {id(source): at for at, source in enumerate(self.sources)}
        views = []
        for number, result in enumerate(results):
            for root in bases_of(result)[-1:]:
                symbol = symbol_of(root)
                at = by_id.get(id(root), by_value.get(symbol.value) if symbol else None)
                views += [] if at is None else [(number, at)]
        return views

    def capture_converted(self, x: Array, marker: Value) -> None:
        """Add an input for an eager tensor that Python converted. See `conversions.ConvertedInput`."""
        if id(x) not in self._converted:
            self._converted.add(id(x))
            self.sources.append(x)
            self.graph.inputs.append(marker)

    def write(self, variable: Array, value: Value) -> None:
        """From now on `variable` reads as `value`."""
        self._values[id(variable)] = value

    def literal(self, array: np.ndarray[Any, Any]) -> Tensor:
        """Embed the array in the graph as a constant."""
        if not self.is_library:
            cursor.location = location_of("asarray")
        type = TensorType(named(array.dtype.name), array.shape)
        if type.dtype.is_complex:
            parts = [self.value_of(self.literal(part)) for part in (array.real, array.imag)]
            return traced(ops.from_parts(*parts))
        if array.size <= 1:
            return traced(ops.constant(type=type, value=array.item() if array.size else 0))
        return traced(ops.literal(type=type, values=Numbers(type.dtype, array.tobytes())))

    def capture_numpy(self, array: np.ndarray[Any, Any], snapshot: Tensor) -> Tensor:
        """Capture a NumPy array. `captures` decides whether it is read again on each call."""
        self.numpy_captures[len(self.sources)] = _NumpyCapture(array, snapshot)
        return traced(self._input(snapshot._spec.type, snapshot))

    def last_numpy_capture(self, array: np.ndarray[Any, Any]) -> Tensor | None:
        """The tensor of the latest capture of this array. A new capture would count as another use."""
        numbers = (
            number for number in reversed(self.numpy_captures) if self.numpy_captures[number].array is array
        )
        return next((traced(self.graph.inputs[number]) for number in numbers), None)

    def captures(self) -> tuple[Any, ...]:
        """What each call must pass after its arguments.

        A NumPy array is passed itself, so that each call sees its current elements. If the function changed
        it while it was traced, the copy from when it was captured is passed instead.
        """
        sources = list(self.sources)
        for number, captured in self.numpy_captures.items():
            now = captured.array.astype(captured.snapshot.dtype.dtype)
            if now.tobytes() == to_numpy(captured.snapshot).tobytes():
                sources[number] = captured.array
        return tuple(sources[len(self.arguments) :])
