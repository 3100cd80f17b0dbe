"""The CPU's `Evaluator`: emits the loads, stores and failed bounds checks of a nest's body, as vector
code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.nests.evaluator import Evaluator
from agog.backend.nests.spec import LoopCode, Scatter
from agog.backend.scalar import scattered
from agog.ir import kernel
from agog.ir.dtypes import DType, i64


class Surroundings(Protocol):
    """What a body needs from the kernel around it: see `tiles.Frame`."""

    slots: Pointer
    extras: Pointer
    column_strides: list[Value]

    def base(self, access: int) -> Pointer: ...

    def stop(self) -> None:
        """Leave the kernel, after a failed check."""


@dataclass(frozen=True)
class Position:
    """A point in the loops: the offset of each access there, and the values of the nodes computed so far.

    `lanes` columns are handled at once, of which only `count` exist if that is given.
    """

    offsets: list[Value]
    lanes: int = 1
    count: Value | None = None
    values: dict[int, Value] = field(default_factory=dict)

    def moved(self, steps: Value, strides: list[Value | int]) -> Position:
        return self.at(
            [offset + steps * stride for offset, stride in zip(self.offsets, strides, strict=True)]
        )

    def at(self, offsets: list[Value]) -> Position:
        return replace(self, offsets=offsets, values=dict(self.values))


class Elements(Evaluator[Position, Value]):
    """Emits one kernel's body. Its constructor emits the loads of the base addresses."""

    def __init__(self, k: Builder, frame: Surroundings, code: LoopCode) -> None:
        self.k, self.frame, self.code = k, frame, code
        self.bases = [frame.base(number).to(access.dtype) for number, access in enumerate(code.accesses)]
        self.column_strides: list[Value | int] = [
            {"none": 0, "unit": 1, "real": 2, "imag": 2, "any": stride}[access.step]  # type: ignore[misc]
            for access, stride in zip(code.accesses, frame.column_strides, strict=True)
        ]

    def _param(self, number: int) -> Value:
        return (self.frame.extras + number).load()

    def _constant(self, param: int, dtype: DType) -> Value:
        return (self.frame.extras + param).to(dtype).load()

    def _index(self, access: int, at: Position) -> Value:
        is_still = self.code.accesses[access].step == "none"
        return at.offsets[access] + (0 if is_still else self._lane_offsets(access, at))

    def _gather(self, access: int, coordinates: Sequence[int], param: int, at: Position) -> Value:
        return self.load(access, at, self._locate(coordinates, param, at))

    def _apply(self, rule: Callable[..., Value], operands: Sequence[Value]) -> Value:
        return rule(*operands)

    def _lane_offsets(self, access: int, at: Position) -> Value:
        """How far each lane is from the first. A lane that does not exist repeats the last that does."""
        lane = self.k.iota(i64, at.lanes)
        return (lane if at.count is None else lane.minimum(at.count - 1)) * self.column_strides[access]

    def _locate(self, coordinates: Iterable[int], param: int, at: Position) -> Value:
        """The offset that computed coordinates add. Their sizes and strides start at the extra `param`."""
        offset = self.k.constant(i64, 0)
        for index, _, stride in self._clamp((at.values[x] for x in coordinates), param):
            offset += index * stride
        return offset

    def _report(self, is_outside: Value, index: Value, code_param: int, at: Position) -> None:
        k = self.k
        if at.count is not None and index.lanes > 1:
            is_outside &= k.first(at.count, index.lanes)
        with k.when(is_outside.any(), likely=False):
            error = self.frame.slots[0].to(i64)
            # The first to fail reports. Other tasks go on, and a later stage finds garbage in scratch memory.
            # The index is a plain store, since it is read only after the pool has finished.
            with k.when(error.atomic_claim(self._param(code_param))):
                for lane in reversed(range(index.lanes)):
                    error[1] = is_outside.lane(lane).select(index.lane(lane), error[1])
            self.frame.stop()

    def load(self, access: int, at: Position, shift: Value | None = None) -> Value:
        first, step = self.bases[access] + at.offsets[access], self.code.accesses[access].step
        if shift is not None and shift.lanes > 1:
            return first.gather(shift + self._lane_offsets(access, at))
        first += 0 if shift is None else shift
        if step == "none" or at.lanes == 1:
            return first.load()
        if step == "unit":
            return first.load(0, at.lanes, at.count)
        if step != "any":
            part = int(step == "imag")
            both = first.load(-part, 2 * at.lanes, None if at.count is None else at.count * 2)
            return both.shuffle(range(part, 2 * at.lanes, 2))
        return self._load_strided(first, self.frame.column_strides[access], at)

    def _load_strided(self, first: Pointer, stride: Value, at: Position) -> Value:
        def one_by_one() -> Value:
            lanes = [lane if at.count is None else (at.count - 1).minimum(lane) for lane in range(at.lanes)]
            return k.vector([first.load(stride * lane) for lane in lanes])

        k, dtype = self.k, first.element
        assert isinstance(dtype, DType)
        if dtype.bits < 16 or not k.machine.can_mask(dtype):
            return one_by_one()
        loaded = k.local(dtype, 0, at.lanes)
        with k.branch(stride == 2) as (alternate, other):
            with alternate:  # as in most convolutions and poolings with a stride
                count = k.convert(at.lanes if at.count is None else at.count, i64)
                loaded.value = first.load(0, 2 * at.lanes, 2 * count - 1).shuffle(range(0, 2 * at.lanes, 2))
            with other:
                loaded.value = one_by_one()
        result: Value = loaded.value
        return result

    def store(
        self, access: int, value: Value, at: Position, shift: Value | None = None, how: Scatter = None
    ) -> None:
        k, first, value = self.k, self.bases[access] + at.offsets[access], value.splat(at.lanes)
        shift = k.constant(i64, 0) if shift is None else shift
        if shift.lanes == 1 and (at.lanes == 1 or self.code.accesses[access].step == "unit"):
            first.store(shift, scattered(how, lambda: first.load(shift, at.lanes, at.count), value), at.count)
            return
        if shift.lanes == 1 and at.count is None and not how:
            for number in range(at.lanes):
                first[shift + number * self.column_strides[access]] = value.lane(number)
            return
        # One lane at a time and in order, because two lanes may meet.
        values, offsets = k.array(value.dtype, at.lanes), k.array(i64, at.lanes)
        values.store(0, value)
        offsets.store(0, shift + self._lane_offsets(access, at))
        with k.loop(0, at.lanes if at.count is None else at.count) as lane:
            address = first + offsets[lane]
            address[0] = scattered(how, address.load, values[lane])

    def store_results(self, numbers: Iterable[int], at: Position) -> None:
        """Write the results with these numbers."""
        code = self.code
        if code.scatter:
            update, *coordinates = code.results
            shift = self._locate(coordinates, code.params - 2 * len(coordinates), at)
            self.store(len(code.accesses) - 1, at.values[update], at, shift, code.scatter)
            return
        values = {self.access_of(number): at.values[code.results[number]] for number in numbers}
        for access in list(values):
            if code.accesses[access].step == "real" and access + 1 in values and at.lanes > 1:
                self._store_complex(access, values[access], values.pop(access + 1), at)
            elif access in values:
                self.store(access, values[access], at)

    def _store_complex(self, access: int, real: Value, imag: Value, at: Position) -> None:
        order = [lane + part * at.lanes for lane in range(at.lanes) for part in range(2)]
        both = real.splat(at.lanes).shuffle(order, imag.splat(at.lanes))
        self.bases[access].store(at.offsets[access], both, None if at.count is None else at.count * 2)

    def is_index(self, access: int) -> bool:
        """Whether it only counts, and has no memory."""
        return any(node.primitive is kernel.index and node.at == access for node in self.code.nodes)

    def access_of(self, result: int) -> int:
        return len(self.code.accesses) - len(self.code.results) + result
