"""`TraceCache`: keeps the traces of one staged function, and finds or makes the one for each call."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Collection, Hashable
from typing import Any

from agog.frontend.debugging.callbacks import parts_of
from agog.frontend.dispatch.statics import goes_by_identity
from agog.frontend.sizes.changes import Changes, without_sizes
from agog.frontend.staging.captures import guards
from agog.frontend.staging.captures.guards import Change
from agog.frontend.staging.converting.converter import Converter
from agog.frontend.staging.passing import History
from agog.frontend.staging.run import Run, run_body
from agog.frontend.staging.signature import BoundCall, Passing, TensorSpec
from agog.frontend.staging.trace import CachedTrace, Match, first_match
from agog.ir.sizes.symbols import LEAST
from agog.runtime.bounded import Bounded
from agog.runtime.callee import Callee
from agog.runtime.context import context
from agog.runtime.python import version as python_version

MAX_KEYS = 1024  # A method has a key for each `self`, and a model may have hundreds of layers of one class.
MAX_TRACES_PER_KEY = 64  # for the flags, and the shapes of tensors, that guards find
MAX_FAILURES = 2  # of traces with symbolic sizes, before a function stops trying them

_ANY_SIGNATURE = inspect.signature(lambda *args, **kwargs: None)


def definition_of(function: Any) -> tuple[Any, ...]:
    """What a reloader such as IPython's `%autoreload` replaces in a function."""
    plain = function.__func__ if inspect.ismethod(function) else function
    return (plain.__code__, plain.__defaults__, plain.__kwdefaults__) if inspect.isfunction(plain) else ()


class TraceCache:
    """The traces for one definition of a `Function`, its `owner`, whose lock must be held to use it.

    It refers to its owner weakly, so that a function is freed without the garbage collector.
    """

    def __init__(self, owner: Any) -> None:
        self._owner: Any = weakref.proxy(owner)
        self._name = owner._name
        function = owner.python_function
        self._definition = definition_of(function)
        try:  # A decorator may change what is passed on, so its own signature is the one that counts.
            signature = python_version.signature(function, follow_wrapped=isinstance(function, Callee))
        except ValueError:
            signature = _ANY_SIGNATURE
        self._signature, self.history = signature, History(signature)
        self._traces: dict[Hashable, list[CachedTrace]] = {}
        self._changes: Bounded[int, Changes] = Bounded(MAX_KEYS)  # A hash keeps no argument alive.
        owner._skip((), ())

    def is_for(self, function: Any) -> bool:
        return list(map(id, self._definition)) == list(map(id, definition_of(function)))

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], passing: Passing) -> BoundCall:
        try:
            specified = self._owner._inputs.names if self._owner._inputs else ()
            return BoundCall(self._signature, args, kwargs, passing, specified)
        except TypeError as error:
            error.args = (f"{self._name}: {error}",)
            raise

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Match:
        """The trace for a call, which is made now if there is none."""
        history = self.history
        while True:
            call = self.bind(args, kwargs, history.passing)
            if any(isinstance(leaf, TensorSpec) for leaf in call.leaves):
                raise TypeError(
                    f"a TensorSpec has no elements: pass it to {self._name}.trace, or pass a tensor"
                )
            if history.move(uncopied=call.numpy_integers):
                self._owner._skip(*history.skipped())
                continue
            others, change = (
                [*self._traces.get(_key(call), ()), *self._traces.get(_symbolic_key(call), ())],
                None,
            )
            for other in others:
                if isinstance(outcome := other.match(call), Match):
                    return outcome
                change = change or (None if outcome.path == "a size" else outcome)
            for other in others[:2]:
                history.changing.update(guards.changed_numbers(other.guards, call.values))
            if not history.learn_from_miss(call):
                run = self._run_for_any_size(call) or self._run(call, history.changing)
                if not history.move(uncopied=run.written):
                    break
                run.footprint.rewind()
            self._owner._skip(*history.skipped())
        run.finish()
        history.changing |= run.footprint.updated_numbers
        shared, fixed = run.classify_arguments()
        if history.move(by_path=shared, keyed=fixed):  # They have no leaves, so the trace still serves.
            self._owner._skip(*history.skipped())
            call = self.bind(args, kwargs, history.passing)
        return self._add(run, call, change)

    def inspect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Match:
        """As `find`, for a trace that has every argument in its key, and every number as a constant."""
        call = self.bind(args, kwargs, Passing())
        for other in self._traces.get(_key(call), ()):
            if not other.prologue.takes_numbers and isinstance(outcome := other.match(call), Match):
                return outcome
        run = self._run(call, ())
        if run.trace.created:
            run.keep_lazy_state()
            self._owner.trace_count += 1
            run = self._run(call, ())
        run.finish()
        return self._add(run, call, None)

    def _run_for_any_size(self, call: BoundCall) -> Run | None:
        """Trace with a symbol for each size that may vary. None if none does, or the body needs ints."""
        owner, key = self._owner, _symbolic_key(call)
        if (changes := self._changes.get(hash(key))) is None:
            changes = self._changes[hash(key)] = Changes()
        changes.note(sizes := [size for x in call.leaves for size in x.shape])
        positions = changes.positions.union(owner._inputs.open_sizes(call) if owner._inputs else ())
        if (
            changes.failures >= MAX_FAILURES
            or owner._passes
            or context.listeners
            or all(sizes[at] < LEAST for at in positions)
        ):
            return None
        from agog.frontend.sizes.staged import CallSizes

        try:
            run = self._run(call, self.history.changing, lambda: CallSizes(call.leaves, positions))
        except Exception:  # If the call is at fault, a trace for its own sizes will say so.
            changes.failures += 1
            return None
        if run.written or run.serves_other_sizes():
            return run
        changes.failures = MAX_FAILURES if not run.trace.created else changes.failures
        run.footprint.rewind()
        return None

    def _run(self, call: BoundCall, changing: Collection[str], sizes: Any = None) -> Run:
        converter = Converter(is_enabled=self._owner._converts, may_start_again=True)
        return run_body(self._owner.python_function, self._name, call, changing, converter, sizes)

    def _add(self, run: Run, call: BoundCall, change: Change | None) -> Match:
        """Make a run's trace, and keep it until an object dies that its key identifies by its id."""
        owner = self._owner
        match = first_match(run, call, owner._sizes_vary, owner._passes)
        is_uncached = match.read is None and not (run.trace.created or run.written)
        why = run.footprint.why_once or "reads something that changes whenever it is read"
        owner._note_trace(call, change, why if is_uncached else "")
        if match.read is None:
            return match
        key, trace = (_key if match.trace.program.symbols is None else _symbolic_key)(call), match.trace
        old = self._traces.pop(key, [])
        alive = [each for each in old if not any(guard.is_dead for guard in each.guards)]
        kept = alive[: MAX_TRACES_PER_KEY - 1]
        if is_full := len(self._traces) >= MAX_KEYS:
            self._traces.pop(next(iter(self._traces.copy())), None)
        if is_full or len(kept) < len(old):
            owner._forget()  # A trace was dropped, and its dispatch-cache entries would keep it alive.
        self._traces[key] = [trace, *kept]
        trace.scope.on_late_guards = _while_alive(self, lambda cache: cache._owner._forget())
        drop = _while_alive(self, lambda cache: cache._traces.pop(key, None))
        keyed_by = *filter(goes_by_identity, call.statics), *_listeners()
        trace.watches = [weakref.ref(x, drop) if type(x).__weakrefoffset__ else x for x in keyed_by]
        return match


def _listeners() -> list[object]:
    return [part for callback in context.listeners for part in parts_of(callback)]


def _key(call: BoundCall) -> Hashable:
    return call.key, context.has_floats, *map(id, _listeners())


def _symbolic_key(call: BoundCall) -> Hashable:
    """The key of a trace with symbolic sizes."""
    return "any size", without_sizes(_key(call))


def _while_alive(cache: TraceCache, action: Callable[[TraceCache], object]) -> Callable[..., None]:
    """A callback that acts on the cache, and does not keep it alive."""
    reference = weakref.ref(cache)

    def act(*_: object) -> None:
        if (alive := reference()) is not None:
            action(alive)

    return act
