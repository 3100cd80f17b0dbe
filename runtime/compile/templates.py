"""`Template`: a plan for symbolic sizes, from which the fast path makes a plan for each call.

It is the words of a `Plan` with holes in them, and a *size program* that fills the holes. That is
straight-line code on integers: it reads sizes and strides from the call's inputs, checks the guards, and
computes the rest. `native/fast_path/templates.py` runs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agog.ir.dtypes import i64
from agog.ir.sizes import Size, Symbols, is_size
from agog.ir.sizes.substitution import Substitution, needed_for
from agog.ir.types import TensorType
from agog.runtime.compile.serialised_plan import SerialisedPlan
from agog.runtime.devices.device import Device
from agog.runtime.native import structs
from agog.runtime.native.arena import Arena, packer
from agog.runtime.native.structs import RECENT_SIZES, Code
from agog.runtime.plan import Layout, Plan
from agog.runtime.storage import family_of

_pack_template = packer(structs.Template)


class Read(NamedTuple):
    """A number that a call supplies, and the int or the size that it must equal. See `structs.Code`."""

    code: Code
    source: int
    word: int
    expected: Any


def unchecked(symbols: Symbols, reads: Sequence[Read], values: Sequence[Any]) -> Substitution:
    """The sizes of a call that has these values for the reads. No guard is checked."""
    given: dict[int, Any] = {}
    for read, value in zip(reads, values, strict=True):
        if type(read.expected) is Size and read.expected.name == "input":
            given.setdefault(read.expected.number, value)
    return Substitution(symbols, given)


def bound(symbols: Symbols, reads: Sequence[Read], values: Sequence[Any]) -> Substitution | None:
    """As `unchecked`, but None if the sizes fail a guard."""
    sizes = unchecked(symbols, reads, values)
    agree = all(sizes(read.expected) == value for read, value in zip(reads, values, strict=True))
    return sizes if agree and sizes.passes_guards() else None


class _Pointer(int):
    """An offset in bytes into the template's words."""


class _SpecHole(NamedTuple):
    family: int
    rank: int
    layout: int


class _Words(Layout):
    """Lays a plan out in one list, which keeps its sizes symbolic and its addresses relative."""

    def __init__(self) -> None:
        super().__init__()
        self.words: list[Any] = []

    def add(self, words: Sequence[Any]) -> int:
        start = len(self.words)
        self.words += words
        return _Pointer(8 * start) if words else 0

    def spec(self, type: TensorType, device: Device) -> Any:
        if not any(map(is_size, (*type.shape, *type.layout))):
            return super().spec(type, device)
        layout = self.add([*type.shape, *type.layout]) // 8
        return _SpecHole(id(family_of(type.dtype, device, None)), len(type.shape), layout)


class _SizeProgram:
    """The `instructions`, and the `constants` that fill the first registers."""

    def __init__(self, symbols: Symbols, reads: Sequence[Read], wanted: Sequence[Size]) -> None:
        expected = [x.expected for x in reads if type(x.expected) is Size]
        checked = needed_for([*expected, *symbols.guarded.values()])
        sizes = needed_for([*checked, *wanted])
        numbers = (x for size in sizes for x in size.operands if type(x) is not Size)
        self._constants = {x: at for at, x in enumerate(dict.fromkeys([-1, *numbers]))}
        self.constants, self.instructions = list(self._constants), list[int]()
        self._registers: dict[int, int] = {}
        found = [self._emit(*read[:3]) for read in reads]
        for read, register in zip(reads, found, strict=True):
            if type(read.expected) is not Size:
                self._emit(Code.WITHIN, register, read.expected, read.expected)
            elif read.expected.name == "input":
                self._registers.setdefault(read.expected.number, register)
        self._compute(checked)
        for read, register in zip(reads, found, strict=True):
            if type(read.expected) is Size and register != self.register(read.expected):
                negative = self._emit(Code.MULTIPLY, register, self.register(-1))
                self._emit(Code.WITHIN, self._emit(Code.ADD, negative, self.register(read.expected)), 0, 0)
        for size in symbols.guarded.values():
            if size.number in self._registers:
                low, high = (min(max(x, i64.limits[0]), i64.limits[1]) for x in (size.low, size.high))
                self._emit(Code.WITHIN, self.register(size), low, high)
        self._compute(sizes)

    def register(self, x: Any) -> int:
        return self._registers[x.number] if type(x) is Size else self._constants[x]

    def _compute(self, sizes: Sequence[Size]) -> None:
        """Emit the code for each size that has no register yet, and whose operands all have one.

        The others depend on a symbol that no read gives. That was a forward pass's, and only guards use it.
        """
        for size in (x for x in sizes if x.operands and x.number not in self._registers):
            if all(type(x) is not Size or x.number in self._registers for x in size.operands):
                code = Code[size.name.upper()]
                self._registers[size.number] = self._emit(code, *map(self.register, size.operands))

    def _emit(self, code: Code, a: int, b: int = 0, c: int = 0) -> int:
        self.instructions += code, a, b, c
        return len(self.constants) + len(self.instructions) // 4 - 1


class Template:
    """Owns a `native.structs.Template`, which is at `address`.

    `load(serialised, layout, sizes)` makes a `Plan`. The guards of the `symbols` must be complete.
    """

    def __init__(
        self, serialised: SerialisedPlan, symbols: Symbols, reads: Sequence[Read], load: Callable[..., Plan]
    ) -> None:
        self._serialised, self._load, self.has_loops = serialised, load, serialised.has_loops
        self.scalars = {x.source for x in reads if x.code is Code.SCALAR}  # the inputs whose limits it checks
        self._plan = load(serialised, layout := _Words())  # It holds what the words point to.
        words = list(enumerate(layout.words))
        holes = [(at, x) for at, x in words if type(x) is Size]
        specs = [(at, *x) for at, x in words if type(x) is _SpecHole]
        pointers = [at for at, x in words if type(x) is _Pointer]
        program = _SizeProgram(symbols, reads, [x for _, x in holes])
        self._arena = Arena()
        add = self._arena.add
        self.address = add(
            _pack_template(
                word_count=len(words),
                words=add([0 if type(x) in (Size, _SpecHole) else x for _, x in words]),
                plan=self._plan.address // 8,
                pointer_count=len(pointers),
                pointers=add(pointers),
                hole_count=len(holes),
                holes=add([word for at, x in holes for word in (at, program.register(x))]),
                spec_count=len(specs),
                specs=add([word for spec in specs for word in spec]),
                constant_count=len(program.constants),
                constants=add(program.constants),
                instruction_count=len(program.instructions) // 4,
                instructions=add(program.instructions),
                recent=add([0] * 2 * RECENT_SIZES),
            )
        )

    def instance(self, sizes: Substitution) -> Plan:
        """An ordinary plan for these sizes, made in Python, for the slow path."""
        return self._load(self._serialised.for_sizes(sizes.apply), Layout(), sizes)
