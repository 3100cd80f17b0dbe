"""`ag.function`, and the slow path of a staged function's call.

`cache.py` finds a trace by the call's key, and uses it if its guards still hold. The fast path then gets a
dispatch-cache entry with the same guards, so a repeated call does not come here.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast, overload

from agog.frontend.models.wrapper import ModuleWrapper
from agog.frontend.staging import nested, user_passes
from agog.frontend.staging.captures.guards import Change, StaleError
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.staging.captures.notes import note_read
from agog.frontend.staging.concrete_function import ConcreteFunction, strides_of
from agog.frontend.staging.input_signature import InputSignature
from agog.frontend.staging.methods import BoundFunction
from agog.frontend.staging.retraces import Retraces, difference
from agog.frontend.staging.signature import BoundCall, Passing
from agog.frontend.staging.user_passes import Passes
from agog.runtime.callee import Callee, DispatchEntry
from agog.runtime.context import context
from agog.runtime.native.structs import MAX_SKIPPED
from agog.runtime.profiling.profiles import one_step
from agog.runtime.python.version import RLock

if TYPE_CHECKING:
    from agog.frontend.staging.cache import TraceCache
    from agog.frontend.staging.trace import Match

P = ParamSpec("P")
R = TypeVar("R")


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
        convert: bool = True,
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"ag.function needs something callable, not {type(python_function).__name__}")
        super().__init__()
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self.trace_count = python_function, 0
        self._name: str = getattr(python_function, "__name__", type(python_function).__name__)
        self._cache: TraceCache | None = None
        self._locks: dict[int, Any] = {}  # by process: a fork may copy one that is held
        self._is_method, self._retraces = False, Retraces(self._name)
        self._passes = user_passes.checked(passes) if passes else ()
        self._converts = bool(convert)
        self._inputs: InputSignature | None = None
        if input_signature is not None:
            self._inputs = InputSignature(python_function, self._name, input_signature)

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        """The specs of the leading parameters, if it was given any."""
        return None if self._inputs is None else self._inputs.specs

    @property
    def _sizes_vary(self) -> bool:
        return self._inputs is not None and self._inputs.sizes_vary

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
        return function, (self.python_function, self.input_signature, self._passes, self._converts)

    def trace(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Return the trace for these arguments, without running it.

        A `TensorSpec` whose sizes are all known may stand for any tensor. With no arguments, the trace is for
        the `input_signature`.

        Example:
            >>> ag.function(ag.exp).trace(ag.TensorSpec([2, 3]))
            <ConcreteFunction exp(tensor<2x3xf32>) -> (tensor<2x3xf32>)>
        """
        args = self._inputs.completed(args, kwargs) if self._inputs else args
        with context.scope({"trace": None}), self._traces() as cache:
            match = cache.inspect(*self._conformed(args, kwargs))
        key, argument_keys = match.call.key, match.call.argument_keys()

        def call_if_matching(*args: Any, **kwargs: Any) -> Any:
            other = self._bind(*self._conformed(args, kwargs))
            if other.key != key:
                name, old, new = difference(argument_keys, other.argument_keys())
                raise TypeError(f"this trace of {self._name} takes {name} = {old.shown}, not {new.shown}")
            return self(*args, **kwargs)

        program, strides = copy.copy(match.trace.program), tuple(map(strides_of, match.call.leaves))
        program.captures = match.captures
        return ConcreteFunction(match.trace.graph, program, strides, call_if_matching)

    @contextlib.contextmanager
    def _traces(self) -> Iterator[TraceCache]:
        """Lock the cache of traces. A function that has been given other code starts with a new one."""
        from agog.frontend.staging.cache import TraceCache  # Eager programs need none of this.

        with self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), RLock()):
            if self._cache is None or not self._cache.is_for(self.python_function):
                self._cache = TraceCache(self)
            yield self._cache

    def _conformed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        return (self._inputs and self._inputs.conform(args, kwargs)) or (args, kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundCall:
        with self._traces() as cache:
            return cache.bind(args, kwargs, Passing())

    def _note_trace(self, call: BoundCall, change: Change | None, why_once: str) -> None:
        self.trace_count += 1
        if self.trace_count == 1:
            self._retraces.note_first(self.python_function)
        if why_once:
            self._retraces.note_uncached(why_once)
            return
        argument_keys = self._inputs.without_sizes(call) if self._inputs else call.argument_keys()
        self._retraces.note(call.key, argument_keys, change, self._is_method)

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._inputs is not None:
            note_read(args, kwargs)
            converted = self._inputs.conform(args, kwargs)
            if converted is not None:  # The fast path caches only the converted call.
                return nested.call_converted(self._name, self, (args, kwargs), converted)
        converts_numpy = self._inputs is not None and context.trace is None  # A trace has done so by now.
        run = functools.partial(
            nested.call_as_python, self._name, self.python_function, args, kwargs, converts_numpy
        )
        if context.trace is not None:
            with nested.converting(self._converts):
                return nested.call_in_trace(self._name, run, self._passes, lambda: self._bind(args, kwargs))
        if context.runs_eagerly:
            with one_step():
                return run()
        while True:
            with self._traces() as cache:
                match = cache.find(args, kwargs)
            if context.shadows is not None and any(
                context.shadows.current(x) is not x for x in match.read or ()
            ):
                return run()  # It reads an array whose elements are now in a shadow.
            with contextlib.suppress(StaleError):
                return match.trace.run(match, functools.partial(self._offer, match, args, kwargs))

    def _offer(self, match: Match, args: Any, kwargs: dict[str, Any], entry: DispatchEntry) -> None:
        """Give the fast path an entry for such calls. The plan is compiled, and is about to run."""
        if match.is_stale():
            raise StaleError
        call = match.call
        is_skippable = all(call.positions.get(name, 0) < MAX_SKIPPED for name in call.by_path)
        if is_skippable and (not call.by_path or all(map(_is_matched_by_address, kwargs))):
            with self._traces() as cache:
                if call.passing is cache.history.passing and match.trace.complete(entry, match):
                    self._remember(args, kwargs, entry)


class StagedModule(ModuleWrapper, Function[..., Any]):
    """A staged module, which `ag.function(model)` returns. It has the model's methods and attributes too."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._is_built = True


def _is_matched_by_address(keyword: str) -> bool:
    return keyword.isidentifier() and sys.intern(keyword) is keyword


@overload
def function(
    fn: Watched, input_signature: Sequence[Any] | None = None, passes: Passes = (), convert: bool = True
) -> StagedModule: ...
@overload
def function(
    fn: Callable[P, R],
    input_signature: Sequence[Any] | None = None,
    passes: Passes = (),
    convert: bool = True,
) -> Function[P, R]: ...
@overload
def function(
    fn: None = None, input_signature: Sequence[Any] | None = None, passes: Passes = (), convert: bool = True
) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def function(
    fn: Any = None,
    input_signature: Sequence[Any] | None = None,
    passes: Passes = (),
    convert: bool = True,
) -> Any:
    """Stage a function: trace it into a graph, compile that, and run the compiled code on later calls.

    The staged function gives the results and has the effects of the plain one, or is refused with a
    `TraceError`. Only output, such as `print`, happens once for each trace. Tensors, and numbers that have
    been seen to change, are passed at run time. It is traced again for a new rank or dtype, for a size that
    changes for the first time, and when anything else that it read has changed.

    Args:
        fn: The function. Without it, `function` returns a decorator. If it is a module, the result still has
            its methods and attributes, such as `parameters` and `eval`.
        input_signature: A `TensorSpec`, or a tree of them, for each leading parameter but a method's `self`.
            Calls are checked against it, and Python and NumPy data is converted to its dtypes. A size of None
            accepts any size. One trace then serves all sizes from 2 up, unless the body needs the number
            itself.
        passes: Functions from a graph to a graph, which run on each trace before the compiler's own passes.
            See `ag.extend.rewrite`.
        convert: Whether Python's own `if`, `while` and `for` may be on traced values, in this function and in
            those that it calls. Without it they must be on Python's, and every loop unrolls.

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
        return functools.partial(function, input_signature=input_signature, passes=passes, convert=convert)
    return (StagedModule if isinstance(fn, Watched | StagedModule) else Function)(
        fn, input_signature, passes, convert
    )
