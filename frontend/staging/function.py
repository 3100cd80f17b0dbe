"""`ag.function`: caches the traces of a Python function, and finds the one for each call.

A trace is found by the call's key, and is used if its guards on captured values still hold. The fast path
then gets a dispatch-cache entry with the same guards, so a repeated call does not come here.
"""

from __future__ import annotations

import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast, overload

import numpy as np

from agog.frontend import tree
from agog.frontend.debugging.callbacks import parts_of
from agog.frontend.dispatch.arguments import is_numpy_data
from agog.frontend.dispatch.program import Program
from agog.frontend.dispatch.statics import teach_fast_path
from agog.frontend.ops.creation import asarray
from agog.frontend.staging.captures import guards
from agog.frontend.staging.captures.guards import Change
from agog.frontend.staging.concrete_function import ConcreteFunction, strides_of
from agog.frontend.staging.input_signature import InputSignature
from agog.frontend.staging.methods import BoundFunction
from agog.frontend.staging.retraces import Retraces, difference
from agog.frontend.staging.signature import BoundCall, TensorSpec
from agog.frontend.staging.trace import CachedTrace, lazy_state_error
from agog.frontend.tensor import Array
from agog.ir import Graph
from agog.runtime.callee import Callee, DispatchEntry
from agog.runtime.context import context
from agog.runtime.profiling.profiles import one_step

P = ParamSpec("P")
R = TypeVar("R")
Passes = Sequence[Callable[[Graph], Graph]]

MAX_KEYS = 1024  # A method has a key for each `self`, and a model may have hundreds of layers of one class.
MAX_TRACES_PER_KEY = 8  # for captures that go back and forth, such as a training flag

_ANY_SIGNATURE = inspect.signature(lambda *args, **kwargs: None)


class Function(Callee, Generic[P, R]):
    """A staged function, which `ag.function` returns.

    Attributes:
        python_function: The function that it traces.
        trace_count: How many times it has been traced.

    Example:
        >>> f = ag.function(lambda x: x + 1)
        >>> _ = f(ag.zeros(2)), f(ag.ones(2)), f(ag.ones(3))
        >>> f.trace_count
        2
    """

    def __init__(
        self,
        python_function: Callable[P, R],
        input_signature: Sequence[Any] | None = None,
        passes: Passes = (),
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"ag.function needs something callable, not {type(python_function).__name__}")
        super().__init__()
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self.trace_count = python_function, 0
        self._name: str = getattr(python_function, "__name__", type(python_function).__name__)
        try:  # A decorator may change what is passed on, so its own signature is the one that counts.
            self._signature = inspect.signature(
                python_function, follow_wrapped=isinstance(python_function, Callee)
            )
        except ValueError:
            self._signature = _ANY_SIGNATURE
        self._traces: dict[Hashable, list[CachedTrace]] = {}
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork may copy one that is held
        self._is_method, self._retraces = False, Retraces(self._name)
        self._passes = _checked(passes) if passes else ()
        self._inputs: InputSignature | None = None
        if input_signature is not None:
            self._inputs = InputSignature(python_function, self._name, input_signature)

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        """The specs of the leading parameters, if it was given any."""
        return None if self._inputs is None else self._inputs.specs

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def __repr__(self) -> str:
        return f"<agog function {self._name}>"

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True
        is_defined_there = getattr(self, "__qualname__", "").rpartition(".")[0] == owner.__qualname__
        if self._inputs is not None and is_defined_there:
            self._inputs = InputSignature(
                self.python_function, self._name, self._inputs.specs, is_method=True
            )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundFunction(self, instance)

    def __reduce__(self) -> Any:
        """Pickle by name if the function's name leads to this object, as under `@function`; else by parts."""
        module, name = inspect.getmodule(self.python_function), getattr(self, "__qualname__", "")
        found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        if found is cast(Any, self):
            return name
        return function, (self.python_function, self.input_signature, self._passes)

    def trace(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Return the trace for these arguments, without running it.

        A `TensorSpec` whose sizes are all known may stand for any tensor. With no arguments, the trace is for
        the `input_signature`.

        Example:
            >>> ag.function(ag.exp).trace(ag.TensorSpec([2, 3]))
            <ConcreteFunction exp(tensor<2x3xf32>) -> (tensor<2x3xf32>)>
        """
        call = self._bind_conformed(self._inputs.completed(args, kwargs) if self._inputs else args, kwargs)
        traced, _ = self._find(call)
        key, argument_keys = call.key, call.argument_keys()

        def call_if_matching(*args: Any, **kwargs: Any) -> Any:
            other = self._bind_conformed(args, kwargs)
            if other.key != key:
                name, old, new = difference(argument_keys, other.argument_keys())
                raise TypeError(f"this trace of {self._name} takes {name} = {old.shown}, not {new.shown}")
            return self(*args, **kwargs)

        return ConcreteFunction(
            traced.graph, traced.program, tuple(map(strides_of, call.leaves)), call_if_matching
        )

    def _bind_conformed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundCall:
        converted = self._inputs.conform(args, kwargs) if self._inputs else None
        return self._bind(*converted or (args, kwargs))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundCall:
        try:
            return BoundCall(self._signature, args, kwargs)
        except TypeError as error:
            error.args = (f"{self._name}: {error}",)
            raise

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._inputs and (converted := self._inputs.conform(args, kwargs)):
            return self(*converted[0], **converted[1])  # The fast path caches only the converted call.
        if context.runs_eagerly and context.trace is None:
            positional, named = _with_tensors(args, kwargs)
            with one_step():
                return self.python_function(*positional, **named)
        call = self._bind(args, kwargs)
        if any(isinstance(leaf, TensorSpec) for leaf in call.leaves):
            raise TypeError(f"a TensorSpec has no elements: pass it to {self._name}.trace, or pass a tensor")
        traced, values = self._find(call)
        if context.trace is not None:
            context.trace.concretized += traced.concretized
            context.trace.host_callbacks += traced.host_callbacks
        first, traced.first = traced.first, None
        if context.listeners:
            return (first or traced.program).call_with_callbacks(context.listeners, call.leaves, call.attrs())
        if first is not None or values is None:
            return (first or traced.program)(call.leaves)

        def remember(entry: DispatchEntry) -> None:
            captured = range(call.leaf_count, call.leaf_count + len(entry.captures))
            entry.inputs = [*call.numbers, *captured]
            entry.captures = (*call.defaults, *entry.captures, *traced.also_passed)
            entry.held.append(call.nodes)
            for _, static, _ in call.statics:
                entry.depend_on(static)
            if any(isinstance(x, np.ndarray) for x in entry.captures):
                teach_fast_path(np.ndarray)  # No argument may have registered the type.
            guards.add_to_entry(traced.guards, values, entry)
            self._remember(args, kwargs, entry)

        return traced.program(call.leaves, remember)

    def _find(self, call: BoundCall) -> tuple[CachedTrace, list[Any] | None]:
        """The trace for a call, which is made now if there is none, and the values that its guards read.

        The values are None if the guards of a new trace fail at once, because a capture changes on every
        read.
        """
        statics = [static.value for static in call.statics]
        listeners = [part for callback in context.listeners for part in parts_of(callback)]
        key = call.key, *map(id, listeners)
        with self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.RLock()):
            kept, changes = [], []
            for traced in self._traces.get(key, ()):
                outcome = guards.check(traced.guards, statics) if traced.applies_to(call) else None
                if isinstance(outcome, list):
                    return traced, outcome
                changes += [outcome] if outcome else []
                if outcome is None or outcome.may_return:
                    kept.append(traced)
            traced = self._trace(call)
            traced.keyed_by += map(guards.weak_reference, listeners)
            self._store(key, [traced, *kept][:MAX_TRACES_PER_KEY])
            argument_keys = self._inputs.without_sizes(call) if self._inputs else call.argument_keys()
            self._retraces.note(call.key, argument_keys, changes[0] if changes else None, self._is_method)
            outcome = guards.check(traced.guards, statics)
            return traced, None if isinstance(outcome, Change) else outcome

    def _trace(self, call: BoundCall) -> CachedTrace:
        sizes_vary = self._inputs is not None and self._inputs.sizes_vary
        traced = CachedTrace(self.python_function, self._name, call, sizes_vary, self._passes)
        self.trace_count += 1
        if not traced.created_variables:
            return traced
        # Only a second run of the body shows whether it keeps the Variables or makes them anew.
        first: Program = traced.program
        traced = CachedTrace(self.python_function, self._name, call, sizes_vary, self._passes)
        self.trace_count += 1
        if traced.created_variables:
            raise lazy_state_error(self._name)
        traced.first = first
        return traced

    def _store(self, key: Hashable, traces: list[CachedTrace]) -> None:
        """Cache the traces for a key, until an object dies that the key identifies by its id."""
        if len(self._traces.pop(key, ())) >= len(traces):
            self._forget()  # A trace was dropped, and its dispatch-cache entries would keep it alive.
        if len(self._traces) >= MAX_KEYS:
            self._traces.pop(next(iter(self._traces.copy())), None)
            self._forget()
        self._traces[key] = traces
        drop = functools.partial(_drop, weakref.ref(self), key)
        alive = [reference() for reference in traces[0].keyed_by if isinstance(reference, weakref.ref)]
        traces[0].watches = [weakref.ref(x, drop) for x in alive]


def _checked(passes: Passes) -> tuple[Any, ...]:
    """The user's passes, as a tuple. Only functions are accepted, not the names of built-in passes.

    The built-in passes run later anyway, and some of them would lose gradients if they ran this early.
    """
    given = tuple([passes] if callable(passes) else passes)
    if not all(map(callable, given)):
        raise TypeError(f"passes is a list of functions from a graph to a graph, not {passes!r}")
    return given


def _with_tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Convert the NumPy data among the arguments to tensors, on the device where a staged call would run.

    An argument that holds none is passed on as the same object.
    """
    placed = (x._spec.device for x in tree.leaves((args, kwargs)) if isinstance(x, Array))
    device = context.device or next(placed, None)

    def convert(x: Any) -> Any:
        return asarray(x, device=device) if is_numpy_data(x) else x

    def converted(x: Any) -> Any:
        return tree.map(convert, x) if any(map(is_numpy_data, tree.leaves(x))) else x

    return list(map(converted, args)), {name: converted(x) for name, x in kwargs.items()}


def _drop(function: weakref.ref[Function[Any, Any]], key: Hashable, _: object) -> None:
    if (owner := function()) is not None:
        owner._traces.pop(key, None)


@overload
def function(
    fn: Callable[P, R], input_signature: Sequence[Any] | None = None, passes: Passes = ()
) -> Function[P, R]: ...
@overload
def function(
    fn: None = None, input_signature: Sequence[Any] | None = None, passes: Passes = ()
) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def function(
    fn: Callable[P, R] | None = None, input_signature: Sequence[Any] | None = None, passes: Passes = ()
) -> Any:
    """Stage a function: trace it into a graph, compile that, and run the compiled code on later calls.

    Tensors, Variables and NumPy arrays, in any tree, are passed at run time. Every other argument is static.
    The function is traced again for a new shape, dtype or static value, and when a global or another value
    that it captures is rebound. Its Python code runs only while it is traced.

    Args:
        fn: The function. Without it, `function` returns a decorator.
        input_signature: A `TensorSpec`, or a tree of them, for each leading parameter but a method's `self`.
            Calls are checked against it, and Python and NumPy data is converted to its dtypes. A size of None
            accepts any size. Each size is still traced, but with no warning, and the traces share their
            kernels.
        passes: Functions from a graph to a graph, which run on each trace before the compiler's own passes.
            See `ag.extend.rewrite`.

    Example:
        >>> @ag.function
        ... def affine(x):
        ...     print("tracing")
        ...     return x * 2 + 1
        >>> affine(ag.asarray([1.0, 2.0]))
        tracing
        Tensor([3., 5.], dtype=float32)
        >>> affine(ag.asarray([3.0, 4.0]))
        Tensor([7., 9.], dtype=float32)
    """
    if fn is None:
        return functools.partial(Function, input_signature=input_signature, passes=passes)
    return Function(fn, input_signature, passes)
