"""Turns a finished footprint into the start of each call: the guards, the inputs and the host code."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from agog.frontend.dispatch.host_numbers import pinned, with_numbers
from agog.frontend.dispatch.stand_ins import form_of, is_stand_in
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.guards import Change, check
from agog.frontend.staging.captures.kinds import MISSING, Kind, holder_of, kind_of
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.captures.replay import compiled
from agog.frontend.staging.observing import arrays
from agog.frontend.staging.observing.containers import index_template
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace
from agog.runtime.arrays import to_stored
from agog.runtime.executor.futures import is_pending
from agog.runtime.native.structs import Accessor, Test


def add_final_guards(footprint: Footprint, trace: Trace) -> None:
    """Add the guards that are known only once the body has ended, such as on a tensor that Python read."""
    for x, value in trace.concretized:
        if (source := footprint.known.get(id(x))) is None:
            continue
        if isinstance(x, Array):
            footprint.satisfies(source, functools.partial(_has_value_of, value))
        else:
            arrays.read_all(footprint, source)
    captured = trace.numpy_captures.values()
    arrays.finish(footprint, (each.array for each in captured))
    inputs = set(map(id, trace.sources))
    for source in list(footprint.known.values()):
        if (
            issubclass(type(source.value), Array)
            and is_pending(source.value)
            and id(source.value) not in inputs
        ):
            _guard_without_reading(footprint, source)
    _require_distinct(footprint)
    _look_up_moving_keys(footprint)


def _has_memory(x: Array) -> bool:
    return x._spec.device is not None and not is_pending(x)


def _guard_without_reading(footprint: Footprint, source: Source) -> None:
    """A parameter that nothing has read has no memory yet. As a leaf, it would block the fast path."""
    for name in "shape", "dtype", "_marks":
        footprint.read(source, Accessor.ATTRIBUTE, name)


def _has_value_of(old: Array, x: Array) -> bool:
    if x._spec.type != old._spec.type or x._spec.device is None:
        return False
    is_unchanged = x._address == old._address and x._spec is old._spec
    return is_unchanged or to_stored(x).tobytes() == to_stored(old).tobytes()


def _require_distinct(footprint: Footprint) -> None:
    """A store to one object must not reach what the body read from another, as it would if they were one."""
    classes = {type(store.target) for store in footprint.stores} | footprint.compared
    targets = {id(holder_of(store.target)) for store in footprint.stores}
    for source in list(footprint.known.values()):
        names = holder_of(source.value)
        if names is not source.value and id(names) in targets and id(names) in footprint.known:
            footprint.read(source, Accessor.ATTRIBUTE, "__dict__", names, f"vars({source.path})")
            classes.add(type(source.value))
    groups: dict[type, list[Source]] = collections.defaultdict(list)
    for source in footprint.known.values():
        if type(source.value) in classes and kind_of(source.value) in (Kind.OBJECT, Kind.CONTAINER):
            groups[type(source.value)].append(source)
    for group in groups.values():
        if len(group) > 1 and not all(x.test is Test.SAME or x.accessor is Accessor.ROOT for x in group):
            names = [x.name for x in group]
            footprint.program.mentioned.update(names)
            ids = ", ".join(f"id({name})" for name in names)
            footprint.program.require(
                " is not ".join(names) if len(names) == 2 else f"len({{{{{ids}}}}}) == {len(names)}"
            )


def _look_up_moving_keys(footprint: Footprint) -> None:
    """Let the prologue make each look-up such as `batches[step]`, whose key changes between calls.

    Guards run before the prologue, so if one needs the item too, the key is pinned instead.
    """
    program = footprint.program
    guarded = {each for x in footprint.all_sources() for each in (x.parent, x.twin)}
    for x in footprint.sources:
        if (key := x.moving_key) is MISSING or x.parent is None:
            continue
        if x in guarded or x.test is not Test.TYPE or x.name in program.mentioned:
            with_numbers(key, pinned)
            x.moving_key = MISSING
            continue
        template, operands = index_template(key)
        program.mentioned.add(x.parent.name)
        program.lines.append(
            f"{x.name} = {x.parent.name}[{template.format(*map(program.name_of, operands))}]"
        )
        x.test, x.moving_key = Test.NONE, None


def leaf_type(x: Any) -> tuple[Any, ...]:
    """What a graph depends on in an input. It can change in place, as by `v.trainable = False`."""
    if isinstance(x, Array):
        return Array, x.shape, x.dtype, getattr(x, "trainable", None)
    if isinstance(x, np.ndarray) or is_stand_in(x):
        return x.__class__, x.shape, x.dtype, form_of(x)
    return type(x), type(x) is not int or -(1 << 63) <= x < 1 << 63


class Prologue:
    """How a call finds the inputs that a trace captured.

    The guards read some values, of which those at the indices `passed` go to `function`. That returns None to
    decline the call, or else a tuple of the values called `names`. With no function, the passed values are
    that tuple. Its first `leaf_count` items, and then the `constants`, are the call's further leaves.

    Attributes:
        inputs: For each input that the graph captured, its position among the further leaves.
        takes_numbers: Whether any number is passed at run time.
    """

    def __init__(
        self, footprint: Footprint, captures: Sequence[Any], passed: set[int], needed: Iterable[str]
    ) -> None:
        """`passed` has the ids of the call's own leaves, and `needed` the names that the replay reads."""
        program, by_name = footprint.program, {x.name: x for x in footprint.sources}
        names = {id(x): name for name, x in program.inputs.items()}
        names |= {
            at: x.name for at, x in footprint.known.items() if kind_of(x.value) in (Kind.TENSOR, Kind.NUMPY)
        }
        # A tensor or Variable that no op took is a leaf too, since the body may have read its shape.
        tested = (x for x in footprint.sources if x.test is not Test.NONE or x.moving_key is None)
        read = [x.value for x in tested if x.accessor is not Accessor.ARGUMENT or id(x.value) not in passed]
        arrays_read = [x for x in read if issubclass(type(x), Array) and (_has_memory(x) or id(x) in passed)]
        leaves = list({id(x): x for x in (*captures, *arrays_read)}.values())
        found = [x for x in leaves if id(x) in names]
        self.constants = tuple([x for x in leaves if id(x) not in names])
        positions = {id(x): at for at, x in enumerate((*found, *self.constants))}
        self.inputs, self.leaf_count = [positions[id(x)] for x in captures], len(found)

        returned = list(dict.fromkeys([*(names[id(x)] for x in found), *needed]))
        has_function = bool(program.lines or [*needed])
        size_lines = program.size_lines([*returned, *sorted(program.mentioned)])
        taken = dict.fromkeys([*returned, *sorted(program.mentioned)] if has_function else returned)
        sources = [by_name[name] for name in taken if name in by_name and by_name[name].moving_key is MISSING]
        self.guards, indices = footprint.guards(sources)
        self.passed, self._sources = [indices[x] for x in sources], [x.name for x in indices]
        self.names = returned if has_function else None
        self.function: Callable[..., Any] | None = None
        if has_function:
            lines = [*size_lines, *program.lines, f"return ({''.join(f'{name}, ' for name in returned)})"]
            self.function = compiled("prologue", (x.name for x in sources), lines, program.constants)
        self.takes_numbers = any(x.is_number and x.name not in program.pinned for x in footprint.sources)

    def values(self, passed: Sequence[Any]) -> tuple[Any, ...] | None:
        try:
            return tuple(passed) if self.function is None else self.function(*passed)
        except Exception:  # The body will raise it again, at the user's line, or catch it.
            return None

    def leaves(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return *values[: self.leaf_count], *self.constants

    def _guarded(self, footprint: Footprint) -> list[Source]:
        by_name = {x.name: x for x in footprint.all_sources()}
        return [by_name[name] for name in self._sources]

    def passed_to_the_body(self, footprint: Footprint) -> list[Any]:
        """The passed values, as they were in the run that was traced."""
        sources = self._guarded(footprint)
        return [sources[at].value for at in self.passed]

    def finds_the_bodys_values(self, footprint: Footprint, arguments: Mapping[str, Any]) -> bool:
        """Whether the guards, in the state from before the call, read the objects that the body did.

        They do not if the body stored a value by one path and read it by another, or if another thread has
        changed it. A value that is a new object on each access is not compared.
        """
        read, again = check(self.guards, arguments), check(self.guards, arguments)
        if isinstance(read, Change) or isinstance(again, Change):
            return False
        rows = zip(self._guarded(footprint), read, again, strict=True)
        return all(
            x.test is not Test.TYPE or first is x.value or first is not second for x, first, second in rows
        )
