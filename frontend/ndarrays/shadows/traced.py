"""The shadows of one trace.

An array that the body made is *fresh*, and its shadow starts as a constant. One from *outside* is an input of
the graph, and the call writes it back. A shadow is *live* once it has taken the array's place: when it is
written, or from the start for an argument and for a capture that changes between calls.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from agog.frontend.conversion import as_dtype, from_literal
from agog.frontend.dispatch.host_numbers import unwrapped
from agog.frontend.dispatch.stand_ins import form_of, is_stand_in
from agog.frontend.errors import TraceError
from agog.frontend.ndarrays.array import NumpyArray
from agog.frontend.ndarrays.cells import detached, refusal
from agog.frontend.ndarrays.operands import own_dtype, require_plain_class
from agog.frontend.ndarrays.shadows.memory import (
    are_apart,
    is_same_memory,
    overlaps_itself,
    root_of,
    view_in,
    whole_of,
)
from agog.frontend.ops.creation import full
from agog.frontend.staging.captures.callbacks import may_read
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.reach import Reach
from agog.frontend.staging.captures.records import Source, Store
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import SymbolicSpec, Trace, symbol_of
from agog.ir import TensorType
from agog.ir.graph import UNKNOWN
from agog.ir.types import dense_strides
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.native.structs import Accessor
from agog.runtime.python import stepping


def _footprints() -> list[Footprint]:
    """The footprints of the bodies that are being traced, the outermost first."""
    found: list[Footprint] = getattr(stepping.current.stepper, "footprints", [])
    return found


class Shadow:
    """Owns the cell of a `stand_in` for all of an `array`."""

    def __init__(self, array: Any, tensor: Tensor, is_live: bool) -> None:
        self.array, self.is_live = array, is_live
        self.stand_in = NumpyArray.around(tensor, form_of(array))
        self.stand_in.cell.owner = self

    def before_read(self) -> None:
        pass

    def before_write(self) -> None:
        raise NotImplementedError


class Fresh(Shadow):
    """The shadow of an array that the traced code made. `home` is the footprint of the body that made it.

    Attributes:
        is_suspect: Whether NumPy may have changed the array since the shadow was made.
    """

    def __init__(self, array: Any, home: Footprint | None) -> None:
        self.array, self._home, self.is_suspect = array, home, False
        self._trace: Trace = context.trace.outermost if home is None else home.trace
        super().__init__(array, self._constant(), is_live=False)

    def _constant(self) -> Tensor:
        first = self.array.flat[0] if self.array.size else np.zeros((), self.array.dtype)[()]
        is_uniform = self.array.tobytes() == first.tobytes() * self.array.size
        self._elements = None if is_uniform else self.array.copy()
        with self._trace.resumed():
            made: Tensor = detached(
                full(self.array.shape, from_literal(first))
                if self._elements is None
                else from_literal(self._elements)
            )
        return made

    def before_read(self) -> None:
        if self.is_suspect and not self.is_live:
            self.is_suspect = False
            if self._elements is None or self._elements.tobytes() != self.array.tobytes():
                loader.become(self.stand_in.cell.tensor, self._constant())

    def before_write(self) -> None:
        self.before_read()
        if not self.is_live:
            self.is_live = True
            footprints = _footprints()
            for each in footprints[footprints.index(self._home) + 1 :] if self._home in footprints else ():
                if each.trace.region is not None:
                    each.trace.region.woken.append(self)


class Outside(Shadow):
    """The shadow of an argument or a capture. With `is_part`, the array is a view of the `source`."""

    def __init__(
        self, array: Any, tensor: Tensor, source: Source | None, is_live: bool, is_part: bool = False
    ) -> None:
        super().__init__(array, tensor, is_live)
        self.source, self.is_part, self.may_be_written = source, is_part, False
        self._first = symbol_of(tensor)

    @property
    def is_written(self) -> bool:
        return symbol_of(self.stand_in.cell.tensor) is not self._first

    @property
    def input(self) -> Any:
        assert self._first is not None
        return self._first.value

    def before_write(self) -> None:
        """Refuse the first write to a capture, and ask for another trace that expects it.

        What the body has done with the array so far, such as taking views of it, would miss the write.
        """
        if overlaps_itself(self.array):
            raise refusal("this writes to an array whose elements overlap one another", "Pass a copy")
        if self.may_be_written:
            return
        source, converter = self.source, context.trace.converter
        while (
            source is not None and source.parent is not None and isinstance(source.parent.value, np.ndarray)
        ):
            source = source.parent
        if source is not None and converter is not None and converter.may_start_again:
            converter.written_arrays.add(source.path)
        name = "a NumPy array" if source is None else source.path
        raise refusal(
            f"{context.trace.outermost.scope.name} writes to {name}, which is from outside it",
            "Write to a copy and return that, or pass the array to a staged function",
        )


class TracedShadows:
    def __init__(self) -> None:
        self._fresh: dict[int, Fresh] = {}  # by the id of the root
        self._outside: dict[int, Outside] = {}  # by the id of each array that has just those elements
        self._stand_ins: dict[int, tuple[Any, NumpyArray]] = {}  # by the id of the array
        self._owners: dict[int, Shadow] = {}  # by the id of the cell's tensor

    # Finding a stand-in

    def current(self, x: Any) -> Any:
        """What holds the elements of `x` now: a stand-in, or else itself."""
        x = x if context.shadows is None else context.shadows.current(x)
        if is_stand_in(x):
            return x if x.cell.tensor._spec.device is None else self.of(x)
        if not issubclass(type(x), np.ndarray):
            return x
        if (shadow := self._find(x)) is None:
            return self.of(x) if _changes(x) else x
        return self.of(x) if shadow.is_live else x

    def _find(self, x: Any) -> Shadow | None:
        if id(x) in self._outside or is_stand_in(x):
            return self._outside.get(id(x))
        return self._fresh.get(id(root_of(x))) if self._fresh else None

    def of(self, x: Any) -> NumpyArray:
        """A stand-in for an array, whether or not it is live. `x` may be a stand-in from eager code."""
        if id(x) not in self._stand_ins:
            shadow = self._find(x) or self._add(x)
            if shadow.array is x:
                stand_in = shadow.stand_in
            elif type(shadow) is Outside:
                stand_in = NumpyArray(shadow.stand_in.cell, (), shadow.stand_in.read(), form_of(x))
            else:
                stand_in = view_in(shadow.stand_in, shadow.array, x)
            self._stand_ins[id(x)] = x, stand_in
            for footprint in _footprints()[:1]:
                if (source := footprint.known.get(id(x))) is not None:
                    footprint.stand_ins[id(stand_in)] = stand_in, source
        return self._stand_ins[id(x)][1]

    def _add(self, x: Any) -> Shadow:
        require_plain_class(x.__class__)
        type_, footprints = TensorType(own_dtype(x.dtype.newbyteorder("=")), x.shape), _footprints()
        source = footprints[0].known.get(id(x)) if footprints else None
        holders = [] if is_stand_in(x) else [_holder(each, x) for each in footprints]
        shadow: Shadow
        if source is not None or is_stand_in(x):
            shadow = self._same_as(x) or self._captured(x, type_, source)
        elif holders and holders[0] is not None:  # NumPy made it from an array that is guarded on.
            with context.trace.outermost.resumed():
                shadow = Outside(x, detached(from_literal(x.copy())), holders[0], is_live=False, is_part=True)
        else:
            makers = [each for each, holder in zip(footprints, holders, strict=True) if holder is None]
            home = (
                footprints[next((at for at, each in enumerate(holders) if each), len(holders)) - 1]
                if makers
                else None
            )
            shadow = self._fresh[id(root_of(x))] = Fresh(whole_of(x), home)
        if type(shadow) is Outside:
            self._outside[id(x)] = shadow
        self._owners[id(shadow.stand_in.cell.tensor)] = shadow
        return shadow

    def _same_as(self, x: Any) -> Outside | None:
        return next(
            (each for each in self._outside.values() if each.is_live and is_same_memory(each.array, x)), None
        )

    @staticmethod
    def _captured(x: Any, type_: TensorType, source: Source | None) -> Outside:
        trace = context.trace.outermost
        with trace.resumed():
            shadow = Outside(x, trace.capture(type_, x), source, is_stand_in(x) or _changes(x))
        shadow.may_be_written = source is not None and _is_written(source)
        return shadow

    def argument(self, x: Any, source: Source, tensor: Tensor | None) -> NumpyArray:
        """The stand-in for an argument. `tensor` is its input, unless it is found by its path."""
        require_plain_class(x.__class__)
        type_ = TensorType(as_dtype(x.dtype), tuple(map(unwrapped, x.shape)))
        shadow = self._same_as(x) or Outside(
            x, context.trace.capture(type_, x) if tensor is None else tensor, source, True
        )
        shadow.may_be_written = True
        self._outside[id(x)] = self._owners[id(shadow.stand_in.cell.tensor)] = shadow
        self._stand_ins.pop(id(x), None)
        whole = shadow.stand_in
        if tensor is not None and type(tensor._spec) is SymbolicSpec:
            shape = tensor._spec.type.shape
            if form_of(x).strides == dense_strides(x.shape):
                whole.form = whole.form._replace(strides=dense_strides(shape))
            else:  # Other strides do not follow from the sizes, so those are pinned.
                tuple(map(int, shape))
        own = whole if shadow.source is source else NumpyArray(whole.cell, (), whole.read(), form_of(x))
        self._stand_ins[id(x)] = x, own
        return own

    # What the observer and the converter ask

    def is_stale(self, x: Any) -> bool:
        """Whether unobserved code would find old elements in this array. Notes that it may change them."""
        if type(shadow := self._find(x)) is Fresh:
            shadow.is_suspect = True
        return shadow is not None and shadow.is_live

    @staticmethod
    def is_from_outside_the_region(x: Any) -> bool:
        """Whether a write to it must be carried by a run-time branch or loop."""
        return context.trace.region is not None and _holder(_footprints()[-1], x) is not None

    def may_lose(self, tensor: Any) -> None:
        """A write may or may not reach the cell with this tensor, which is then of no more use."""
        if type(shadow := self._owners.get(id(tensor))) is Fresh:
            shadow.before_write()
        elif type(shadow) is Outside:
            name = "an array from outside" if shadow.source is None else shadow.source.path
            raise refusal(
                f"this writes to what may or may not be {name}, after a run-time branch or a step of a loop",
                f"Write to {name} itself, as in a[:] = b in place of a = b, or start with a copy of it",
            )

    # The end of the trace

    def _outside_once(self) -> Iterator[Outside]:
        return iter(dict.fromkeys(self._outside.values()))

    def finish(self, footprint: Footprint) -> list[Outside]:
        """Guard on how the arrays from outside overlap, and return those that the call must write back."""
        arrays = [
            x
            for x in footprint.sources
            if _is_array(x.value) and not (x.parent and _is_array(x.parent.value))
        ]
        for shadow in self._outside_once():
            stores = (x.target for x in footprint.stores if issubclass(type(x.target), np.ndarray))
            if not shadow.is_live and not all(are_apart(1, x, shadow.array) for x in stores):
                shadow.before_write()  # NumPy has written to it.
            for twin in (
                x for x in arrays if x is not shadow.source and self._outside.get(id(x.value)) is shadow
            ):
                if shadow.source is not None and not shadow.is_part:
                    _require(footprint, is_same_memory, [shadow.source, twin])
        written = [each for each in self._outside_once() if each.is_written]
        others = {id(x.value): x for x in arrays if self._outside.get(id(x.value)) not in written}
        sources = [*(each.source for each in written if each.source), *others.values()]
        if written and len(sources) > 1:
            for at, source in enumerate(sources[: len(written)]):
                for other in (x for x in sources[at + 1 :] if not are_apart(1, source.value, x.value)):
                    footprint.refuse(
                        f"writes to {source.path}, whose memory overlaps that of {other.path}", "Pass a copy"
                    )
            _require(footprint, are_apart, sources, f"{len(written)}, ")
        return written

    def check_python_code(
        self, footprint: Footprint, reach: Reach, held: list[Any], written: list[Outside]
    ) -> None:
        """A callback or a gradient rule runs unobserved, and would find old elements in a shadowed array."""
        stores = (Store(operator.setitem, x.array, (..., None), lambda: None, "", UNKNOWN) for x in written)
        is_fresh = (
            type(self._find(x)) is Fresh and self.is_stale(x) for x in held if issubclass(type(x), np.ndarray)
        )
        if any(is_fresh) or any(may_read(reach, store) for store in stores):
            raise TraceError(
                f"{footprint.name} writes to a NumPy array that a callback or a gradient rule may read "
                f"(at {user_location()}). Pass the array to that as an argument"
            )


def _is_array(x: Any) -> bool:
    return issubclass(type(x), np.ndarray) or (is_stand_in(x) and not x.form.is_scalar)


def _require(footprint: Footprint, test: Any, sources: list[Source], first: str = "") -> None:
    footprint.program.mentioned.update(names := [x.name for x in sources])
    footprint.program.require(f"{{}}({first}{', '.join(names)})", test)


def _holder(footprint: Footprint, x: Any) -> Source | None:
    """The source of an array from outside this footprint that has the memory of `x`."""
    if (source := footprint.known.get(id(x))) is not None:
        return source
    root, known = root_of(x), footprint.known.values()
    return next(
        (each for each in known if issubclass(type(each.value), np.ndarray) and root_of(each.value) is root),
        None,
    )


def _is_written(source: Source) -> bool:
    converter = context.trace.converter
    return source.accessor is Accessor.ARGUMENT or (
        converter is not None and source.path in converter.written_arrays
    )


def _changes(x: Any) -> bool:
    """Whether it is an array from outside that is to be passed at run time from the start."""
    source = next((each.known.get(id(x)) for each in _footprints()), None)
    if source is None or type(x) is not np.ndarray or x.dtype.kind not in "biufc":
        return False
    if source.path in _footprints()[0].changing:
        _footprints()[0].has_changing_arrays = True
        return True
    return _is_written(source)
