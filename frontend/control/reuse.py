"""Lets an eager `vmap` repeat a call without tracing its function again.

The trace is kept under the guards that `ag.function` would have, but only if nothing could tell that the
function's Python did not run: it stored nothing, printed nothing, and called no other library. The function
is guarded by its code and not by its identity, so a lambda that is made anew for each call is found too.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable, Hashable, Sequence
from inspect import ismodule
from types import FunctionType
from typing import Any, NamedTuple

from agog.frontend import tree
from agog.frontend.control.bodies import Body
from agog.frontend.control.numpy_leaves import NumpyLeaves
from agog.frontend.conversion import from_numpy
from agog.frontend.dispatch.program import Program, ProgramCallee
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.staging.captures import guards
from agog.frontend.staging.captures.bodies import Replaceable
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import Kind, is_plain, kind_of
from agog.frontend.staging.captures.libraries import is_users
from agog.frontend.staging.captures.notes import note_read
from agog.frontend.staging.captures.prologue import add_final_guards, leaf_type
from agog.frontend.staging.observing.observer import call_in_footprints
from agog.frontend.staging.observing.unseen import home_of
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import location_of
from agog.ir import ops
from agog.runtime.bounded import Bounded
from agog.runtime.context import context
from agog.runtime.native.structs import Accessor, Test
from agog.runtime.python import stepping

MAX_TRACES_PER_KEY = 8  # for the numbers, the flags and the shapes that guards find


class _Kept(NamedTuple):
    """A program, and its guards. `captures` and the keys of `types` are indices of what the guards read."""

    guards: list[guards.Guard]
    types: dict[int, tuple[Any, ...]]
    captures: list[int]
    program: ProgramCallee
    structure: tree.Structure
    numpy: NumpyLeaves


_kept: Bounded[Hashable, list[_Kept]] = Bounded(256)


class EagerCall:
    """A call of a transform outside any trace.

    Attributes:
        given: What guards start from: the parts of the function, and the objects that it is passed.
    """

    def __init__(self, key: Hashable, callees: list[Any], passed: list[Any]) -> None:
        self._key, self._passed = key, passed
        self.given = Replaceable(callees + passed)

    @classmethod
    def of(
        cls, name: str, f: Any, passed: list[Any], structure: tree.Structure, recipe: Hashable
    ) -> EagerCall | None:
        """The call of `f` with the unmapped objects that are `passed`, or None if no trace may be reused.

        `structure` is that of the arguments, and `recipe` has all else that the program depends on.
        """
        if context.trace is not None or context.callbacks or context.shadows is not None:
            return None
        is_internal = _is_agogs_closure(f) and not hasattr(f, "__wrapped__")  # It may change its cells.
        if is_internal or kind_of(f) is Kind.FOREIGN or sys.gettrace():
            return None
        callees: list[Any] = []
        if not _has_only_names(structure) or (outline := _opened(f, callees, passed, ())) is None:
            return None
        key = outline, *map(_label, callees + passed), structure, recipe, location_of(name), context._scopes
        return cls(key, callees, passed)

    def repeated(self, arguments: Sequence[Tensor]) -> Any:
        """The call's result from a kept program, or NOTHING."""
        for kept in _kept.get(self._key, ()):
            read = guards.check(kept.guards, self.given.as_arguments())
            if isinstance(read, list) and all(_type(read[at]) == old for at, old in kept.types.items()):
                captures = [x if isinstance(x := read[at], Array) else from_numpy(x) for at in kept.captures]
                results = kept.program(*arguments, *captures)
                return kept.numpy.restored(tree.unflatten(kept.structure, iter(results)))
        return guards.NOTHING

    def observed(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function in its trace, and note what it reads, even if it is a layer or a library's."""
        result = call_in_footprints(stepping.current.stepper.footprints, f, args, kwargs)
        note_read(result)
        return result

    def keep(self, body: Body, program: Program) -> None:
        """Keep the program that was built from this body, if it can stand for later runs of the function."""
        footprint, trace, structure = body.stores.footprint, body.trace, tree.flatten(body.result)[1]
        if footprint.stores or footprint.has_effects or footprint.why_once or footprint.sees_hidden_variables:
            return
        if trace.created or trace.python_code or not _has_only_names(structure):
            return
        if any(isinstance(op.primitive, ops.Composite) for op in ops.all_ops(body.graph)):
            return  # Its derivative is Python that runs later, so no guard has seen what that reads.
        add_final_guards(footprint, trace)
        captures = [footprint.root(x, "a capture") for x in trace.captures()]
        found_again = [x.value for x in footprint.sources if footprint.known.get(id(x.value)) is not x]
        # The body got these functions as values, so it can tell them from others with the same code.
        for function in filter(is_users, self._passed + found_again):
            footprint.pin(function)
        arrays = [x for x in footprint.sources if _is_array(x.value)]
        found, indices = footprint.guards(arrays)
        if footprint.program.lines or _would_hold_data(footprint, found):
            return
        if any(is_stand_in(x.value) for x in arrays):  # The trace may have merged two that share memory.
            return
        types = {indices[x]: _type(x.value) for x in arrays}
        new = _Kept(
            found, types, [indices[x] for x in captures], ProgramCallee(program), structure, body.numpy
        )
        others = [x for x in _kept.get(self._key, ()) if not any(guard.is_dead for guard in x.guards)]
        _kept[self._key] = [new, *others][:MAX_TRACES_PER_KEY]


def _is_agogs_closure(x: Any) -> bool:
    return type(x) is FunctionType and x.__closure__ is not None and home_of(x) == "agog"


def _opened(x: Any, callees: list[Any], passed: list[Any], within: tuple[Any, ...]) -> Hashable:
    """A key for the wrappers around a function, as in `ag.grad(partial(f, w))`. None if one has state.

    What they wrap is appended to `callees`, and the arguments that they bind to `passed`. `within` has the
    wrappers around `x`.
    """
    if type(x) is functools.partial and (is_users(x.func) or home_of(x.func) == "agog"):
        passed += *x.args, *x.keywords.values()
        label, held = (len(x.args), *x.keywords), [x.func]
    elif _is_agogs_closure(x):
        label, held = (id(x.__code__),), gc.get_referents(*x.__closure__)
        if x in within or not all(callable(each) or is_plain(each) or ismodule(each) for each in held):
            return None
    else:
        callees.append(x)
        return ()
    outlines = [_opened(each, callees, passed, (*within, x)) for each in held]
    return None if None in outlines else (label, *outlines)


def _label(x: Any) -> Hashable:
    """The part of the key for one of the `given` objects. Guards test the rest."""
    if is_users(x):
        return id(x.__code__), id(x.__globals__)
    return id(x) if kind_of(x) is Kind.FIXED else None


def _is_array(x: Any) -> bool:
    return issubclass(type(x), Array) or kind_of(x) in (Kind.TENSOR, Kind.NUMPY)


def _type(x: Any) -> tuple[Any, ...]:
    return (x._spec.type, x._spec.device, x._marks) if isinstance(x, Array) else leaf_type(x)


def _has_only_names(x: Any) -> bool:
    """Whether a tree's structure is all classes and names. No guard would follow any other object in it."""
    if isinstance(x, tuple):
        return all(map(_has_only_names, x))
    return x is None or isinstance(x, str | type)


def _would_hold_data(footprint: Footprint, found: Sequence[guards.Guard]) -> bool:
    """Whether the guards keep a buffer, a copy of an array, or an object that takes no weak reference."""
    if any(type(x.value) is memoryview for x in footprint.sources):
        return True
    fixed = (x for x in footprint.sources if x.test is Test.SAME or (x.accessor is Accessor.ROOT and x.path))
    held = (x.value for x in fixed if not type(x.value).__weakrefoffset__ and not callable(x.value))
    return not all(map(is_plain, held)) or any(type(guard.key) is functools.partial for guard in found)
