"""`ag.function`: caches the traces of a Python function, and finds the one for each call.

A trace is found by the call's key, and is used if its guards still hold. The fast path then gets a
dispatch-cache entry with the same guards, so a repeated call does not come here.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, cast, overload

from agog.frontend.debugging.callbacks import parts_of
from agog.frontend.dispatch.program import Program
from agog.frontend.dispatch.statics import goes_by_identity
from agog.frontend.staging import nested, user_passes
from agog.frontend.staging.captures import guards
from agog.frontend.staging.captures.guards import Change
from agog.frontend.staging.captures.notes import note_read
from agog.frontend.staging.concrete_function import ConcreteFunction, strides_of
from agog.frontend.staging.input_signature import InputSignature
from agog.frontend.staging.methods import BoundFunction
from agog.frontend.staging.passing import History
from agog.frontend.staging.retraces import Retraces, difference
from agog.frontend.staging.signature import BoundCall, Passing, TensorSpec
from agog.frontend.staging.user_passes import Passes
from agog.frontend.tracing import lazy_state_error
from agog.runtime.callee import Callee, DispatchEntry
from agog.runtime.context import context
from agog.runtime.native.structs import MAX_SKIPPED
from agog.runtime.profiling.profiles import one_step
from agog.runtime.python import version as python_version

if TYPE_CHECKING:
    from agog.frontend.staging.trace import CachedTrace, Run

P = ParamSpec("P")
R = TypeVar("R")

MAX_KEYS = 1024  # A method has a key for each `self`, and a model may have hundreds of layers of one class.
MAX_TRACES_PER_KEY = 64  # for the flags, and the shapes of tensors, that guards find

_ANY_SIGNATURE = inspect.signature(lambda *args, **kwargs: None)


class _Found(NamedTuple):
    """A trace, with what its guards read for a call (None if it is for that call alone) and its prologue made."""

    call: BoundCall
    trace: CachedTrace
    read: list[Any] | None
    values: tuple[Any, ...]


class _StaleError(Exception):
    """Another thread changed a call's Python state while its plan was being compiled."""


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
        self._read_signature()
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork may copy one that is held
        self._is_method, self._retraces = False, Retraces(self._name)
        self._passes = user_passes.checked(passes) if passes else ()
        self._inputs: InputSignature | None = None
        if input_signature is not None:
            self._inputs = InputSignature(python_function, self._name, input_signature)

    def _read_signature(self) -> None:
        """Start with no traces. It is done again if the function gets other code, as from `%autoreload`."""
        function = self.python_function
        self._definition = _definition_of(function)
        try:  # A decorator may change what is passed on, so its own signature is the one that counts.
            self._signature = python_version.signature(function, follow_wrapped=isinstance(function, Callee))
        except ValueError:
            self._signature = _ANY_SIGNATURE
        self._traces: dict[Hashable, list[CachedTrace]] = {}
        self._history = History(self._signature)
        self._skip((), ())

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
        args, kwargs = self._conformed(self._inputs.completed(args, kwargs) if self._inputs else args, kwargs)
        with context.scope({"trace": None}), self._lock():
            call, traced, _, values = self._inspect(args, kwargs)
        key, argument_keys = call.key, call.argument_keys()

        def call_if_matching(*args: Any, **kwargs: Any) -> Any:
            other = self._bind(*self._conformed(args, kwargs), Passing())
            if other.key != key:
                name, old, new = difference(argument_keys, other.argument_keys())
                raise TypeError(f"this trace of {self._name} takes {name} = {old.shown}, not {new.shown}")
            return self(*args, **kwargs)

        strides = tuple(map(strides_of, call.leaves))
        program = Program(
            traced.program.graph,
            traced.captures(values),
            None,
            is_staged=True,
            sizes_vary=traced.program.sizes_vary,
        )
        return ConcreteFunction(traced.graph, program, strides, call_if_matching)

    def _conformed(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._inputs and self._inputs.conform(args, kwargs)) or (args, kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], passing: Passing) -> BoundCall:
        try:
            return BoundCall(self._signature, args, kwargs, passing)
        except TypeError as error:
            error.args = (f"{self._name}: {error}",)
            raise

    def _lock(self) -> threading.RLock:
        lock = self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), python_version.RLock())
        if any(
            a is not b for a, b in zip(self._definition, _definition_of(self.python_function), strict=True)
        ):
            self._read_signature()
        return lock

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._inputs is not None:
            note_read(args, kwargs)
            if converted := self._inputs.conform(
                args, kwargs
            ):  # The fast path caches only the converted call.
                return nested.call_converted(self._name, self, (args, kwargs), converted)
        if context.trace is not None or context.runs_eagerly:
            run = functools.partial(nested.call_as_python, self._name, self.python_function, args, kwargs)
            if context.trace is not None:
                return nested.call_in_trace(
                    self._name, run, self._passes, lambda: self._bind(args, kwargs, Passing())
                )
            with one_step():
                return run()
        while True:
            with self._lock():
                found = self._find(args, kwargs)
            try:
                return found.trace.run(
                    found.call, found.values, functools.partial(self._offer, found, args, kwargs)
                )
            except _StaleError:
                continue

    def _offer(
        self, found: _Found, args: tuple[Any, ...], kwargs: dict[str, Any], entry: DispatchEntry
    ) -> None:
        """Give the fast path an entry for such calls. The plan is compiled, and is about to run."""
        call, traced, read, values = found
        if read is None:
            return
        if traced.is_stale(call, read):
            raise _StaleError
        is_skippable = all(call.positions.get(name, 0) < MAX_SKIPPED for name in call.by_path)
        is_interned = not call.by_path or all(sys.intern(name) is name for name in kwargs)
        with self._lock():
            is_current = len(read) == len(traced.guards) and not traced.scope.late_guards
            if is_skippable and is_interned and is_current and call.passing is self._history.passing:
                traced.complete(entry, call, read, values)
                self._remember(args, kwargs, entry)

    def _key(self, call: BoundCall) -> Hashable:
        return call.key, *(id(part) for callback in context.listeners for part in parts_of(callback))

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Found:
        """The trace for a call, which is made now if there is none."""
        history = self._history
        while True:
            call = self._bind(args, kwargs, history.passing)
            if any(isinstance(leaf, TensorSpec) for leaf in call.leaves):
                raise TypeError(
                    f"a TensorSpec has no elements: pass it to {self._name}.trace, or pass a tensor"
                )
            others, change = self._traces.get(self._key(call), ()), None
            for traced in others:
                if not isinstance(outcome := traced.find(call), Change):
                    return _Found(call, traced, *outcome)
                change = change or outcome
            for traced in others[:2]:
                history.changing.update(guards.changed_numbers(traced.guards, call.values))
            if not history.learn_from_miss(call):
                run = self._run(call, history.changing)
                if not history.move(uncopied=run.written):
                    break
            self._skip(*history.skipped())
        traced = self._cached(run, call)
        history.changing |= traced.updated_numbers
        # These arguments have no leaves, so the trace serves whether or not they are in the key.
        if history.move(by_path=traced.objects, keyed=traced.owners):
            self._skip(*history.skipped())
            call = self._bind(args, kwargs, history.passing)
        argument_keys = self._inputs.without_sizes(call) if self._inputs else call.argument_keys()
        self._retraces.note(call.key, argument_keys, change, self._is_method)
        return self._store(call, traced)

    def _inspect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Found:
        """As `_find`, for a trace whose inputs are the tensors among the arguments, and no numbers."""
        call = self._bind(args, kwargs, Passing())
        for traced in self._traces.get(self._key(call), ()):
            if not traced.prologue.takes_numbers and not isinstance(outcome := traced.find(call), Change):
                return _Found(call, traced, *outcome)
        run = self._run(call, ())
        if run.trace.created:
            run.keep_lazy_state()
            self.trace_count += 1
            run = self._run(call, ())
        traced = self._cached(run, call)
        traced.runs_once |= bool(run.written)
        self._retraces.note(
            call.key, self._inputs.without_sizes(call) if self._inputs else call.argument_keys(), None, True
        )
        return self._store(call, traced)

    def _run(self, call: BoundCall, changing: Any) -> Run:
        from agog.frontend.staging.trace import Run

        run = Run(self.python_function, self._name, call, changing)
        try:
            run.run()
        except Exception:
            if not any(source.is_number for source in run.footprint.sources):
                raise
        else:
            # It left no sign of having made its Variables, so only a second run shows whether it keeps them.
            if run.is_repeatable and not run.written:
                (again := Run(self.python_function, self._name, call, changing)).run()
                if again.trace.created:
                    raise lazy_state_error(self._name)
            return run
        return self._run(call, ())  # The error may come from code that needs real numbers.

    def _cached(self, run: Run, call: BoundCall) -> CachedTrace:
        from agog.frontend.staging.trace import CachedTrace

        self.trace_count += 1
        return CachedTrace(run, call, self._inputs is not None and self._inputs.sizes_vary, self._passes)

    def _store(self, call: BoundCall, traced: CachedTrace) -> _Found:
        """Cache a new trace, until an object dies that its key identifies by its id."""
        first, traced.first = traced.first, ()
        if traced.runs_once or isinstance(outcome := traced.find(call), Change):
            return _Found(call, traced, None, first)
        key = self._key(call)
        old = self._traces.pop(key, [])
        kept = [each for each in old if not any(guard.is_dead for guard in each.guards)][
            : MAX_TRACES_PER_KEY - 1
        ]
        if len(kept) < len(old):
            self._forget()  # A trace was dropped, and its dispatch-cache entries would keep it alive.
        if len(self._traces) >= MAX_KEYS:
            self._traces.pop(next(iter(self._traces.copy())), None)
            self._forget()
        self._traces[key] = [traced, *kept]
        traced.scope.on_late_guards = functools.partial(_forget, weakref.ref(self))
        listeners = [part for callback in context.listeners for part in parts_of(callback)]
        drop = functools.partial(_drop, weakref.ref(self), key)
        keyed_by = [*filter(goes_by_identity, call.statics), *listeners]
        traced.watches = [weakref.ref(x, drop) if type(x).__weakrefoffset__ else x for x in keyed_by]
        return _Found(call, traced, *outcome)


def _definition_of(function: Any) -> tuple[Any, ...]:
    plain = function.__func__ if inspect.ismethod(function) else function
    return (plain.__code__, plain.__defaults__, plain.__kwdefaults__) if inspect.isfunction(plain) else ()


def _forget(function: weakref.ref[Function[Any, Any]]) -> None:
    if (owner := function()) is not None:
        owner._forget()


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
