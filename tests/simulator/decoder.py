"""What the decoding of an instruction works with: names in scope, operands, and the block being built.

A register is a slot in a list, and so is a constant. An instruction becomes steps, each a function of a
Group of threads.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simulator.errors import Rejected
from simulator.memory import Variable
from simulator.parser import NAME, items, literal
from simulator.values import JUNK, PRED, U32, U64, UNSIGNED, raw, reinterpret, uniform, width

ADDRESS = re.compile(rf"\[\s*({NAME}|\d+)\s*(?:\+\s*(-?\d+)\s*)?\]")
SPECIAL = re.compile(r"%(n?tid|n?ctaid)\.[xyz]|%laneid")


class Register(NamedTuple):
    slot: int
    dtype: np.dtype


@dataclass(eq=False)
class Block:
    """Steps that run in a row. A thread then goes to the target that `choice` picks, or ends if none."""

    number: int = -1
    steps: list = field(default_factory=list)
    gate: object = None  # Given the Group that waits to enter: which threads may, as a mask or True.
    choice: int | None = None
    targets: list = field(default_factory=list)
    last: object = None  # instruction, for messages
    uses: set = field(default_factory=set)
    defines: set = field(default_factory=set)
    live: list = field(default_factory=list)  # on entry
    dead: list = field(default_factory=list)  # on leaving


class Decoder:
    def __init__(self, version, target, is_specific):
        self.version, self.target, self.is_specific = version, target, is_specific
        self.registers, self.blocks, self.origins = [], [], {}
        self.scopes, self.instruction = [], None
        self.has_cas = False
        self._constants, self._fixed, self._written, self._extensions = {}, set(), [], []
        self._junk = {dtype: uniform(JUNK, dtype) for dtype in (PRED, *UNSIGNED.values())}
        self.carry = self.new_register(PRED)
        self.begin(Block())

    # Blocks

    def begin(self, block):
        block.number, self.block = len(self.blocks), block
        self.blocks.append(block)

    def fall_into(self, block):
        self.leave([block])
        self.begin(block)

    def leave(self, targets, choice=None):
        self.block.targets, self.block.choice, self.block.last = targets, choice, self.instruction

    def gate(self, ready):
        """Make threads wait before this instruction. Call it before looking at any operand."""
        self.fall_into(Block(gate=ready))

    def emit(self, step):
        self.block.steps.append(step)
        self.origins[step] = self.instruction
        self.block.defines.update(self._written)
        extensions, self._written, self._extensions = self._extensions, [], []
        for register, slot, dtype in extensions:
            self._written.append(register.slot)
            self.compute(_extension(dtype, register.dtype), register.slot, (slot, dtype))

    # Operands

    def require(self, target, version):
        if self.target < target or self.version < version:
            raise Rejected(f"it needs sm_{target} and PTX {version / 10}")

    def operands(self, *counts):
        if len(self.instruction.operands) not in counts:
            raise Rejected(f"it takes {' or '.join(map(str, counts))} operands")
        return self.instruction.operands

    def find(self, name):
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        return None

    def lookup(self, name, kind):
        if not isinstance(found := self.find(name), kind):
            raise Rejected(f"{name} is not a declared {kind.__name__.lower()}")
        return found

    def new_register(self, dtype):
        self.registers.append(self._junk[raw(dtype)])
        return Register(len(self.registers) - 1, raw(dtype))

    def constant(self, bits, dtype):
        if (bits, dtype) not in self._constants:
            self._constants[bits, dtype] = self._fix(uniform(bits, dtype))
        return self._constants[bits, dtype]

    def _fix(self, array):
        self._fixed.add(len(self.registers))
        self.registers.append(array)
        return len(self.registers) - 1

    def immediate(self, text):
        if (number := literal(text)) is None or number[1]:
            raise Rejected(f"{text} is not an integer")
        return number[0]

    def vector(self, text, count):
        if len(found := items(text)) != count or (count > 1 and text[0] != "{"):
            raise Rejected(f"{text} is not a vector of {count}")
        return found

    def read(self, register):
        if register.slot not in self.block.defines:
            self.block.uses.add(register.slot)
        return register.slot

    def write(self, register):
        self._written.append(register.slot)
        return register.slot

    def source(self, text, dtype, may_be_wider=False):
        """The slot of an operand. Ask for sources before destinations, since this may emit steps."""
        found = self.find(text)
        if isinstance(found, Register):
            if self._is_wider(text, found, dtype, may_be_wider):
                return self.temporary(lambda x: x.astype(raw(dtype)), (self.read(found), found.dtype))
            return self.read(found)
        if number := literal(text):
            if number[1] != width(dtype) and (number[1] or dtype.kind == "f"):
                raise Rejected(f"{text} is not a number of the instruction's type")
            return self.constant(number[0] != 0 if dtype is PRED else number[0], dtype)
        if isinstance(found, Variable) and (dtype is U64 or (dtype is U32 and found.space == "shared")):
            return self.constant(found.address, dtype)
        if text[0] == "!" and dtype is PRED:
            return self.temporary(np.invert, (self.source(text[1:], PRED), PRED))
        if SPECIAL.fullmatch(text) and raw(dtype) is U32:
            slot = self.write(self.new_register(U32))
            self.emit(lambda g: g.registers.__setitem__(slot, g.batch.special(text, g.threads)))
            return slot
        raise Rejected(f"{text} is not a declared register, or cannot be used here")

    def destination(self, text, dtype, may_be_wider=False):
        """The slot that the next step must fill."""
        register = self.new_register(dtype) if text == "_" else self.lookup(text, Register)
        if not self._is_wider(text, register, dtype, may_be_wider):
            return self.write(register)
        slot = self.write(self.new_register(dtype))
        self._extensions.append((register, slot, dtype))
        return slot

    def _is_wider(self, text, register, dtype, may_be_wider):
        if register.dtype is raw(dtype):
            return False
        if may_be_wider and width(register.dtype) > width(dtype):
            return True
        raise Rejected(f"{text} has {width(register.dtype)} bits, not {width(dtype)}")

    def split_address(self, text):
        if not (found := ADDRESS.fullmatch(text)):
            raise Rejected(f"{text} is not an address")
        return found[1], int(found[2] or 0)

    def address(self, text, space):
        """The slot of a 64-bit address."""
        base, offset = self.split_address(text)
        found = self.find(base)
        if isinstance(found, Variable) and found.space != space:
            if space is not None:
                raise Rejected(f"{base} is in {found.space} memory")
            return self.constant(found.generic_address + offset, U64)
        if isinstance(found, Register) and found.dtype is U32 and space == "shared":
            step = uniform(offset, U32)
            return self.temporary(lambda x: (x + step).astype(U64), (self.read(found), U32))
        slot = self.source(base, U64)
        return self.temporary(np.add, (slot, U64), (self.constant(offset, U64), U64)) if offset else slot

    # Pure functions of registers

    def apply(self, function, result, *dtypes):
        """Decode the usual instruction: a destination, and then sources of these types."""
        destination, *texts = self.operands(1 + len(dtypes))
        sources = [(self.source(text, dtype), dtype) for text, dtype in zip(texts, dtypes, strict=True)]
        self.compute(function, self.destination(destination, result), *sources)

    def temporary(self, function, *sources):
        """The slot of a function of (slot, dtype) pairs. A function of constants is computed now."""
        if all(slot in self._fixed for slot, _ in sources):
            return self._fix(function(*[self.registers[slot].view(dtype) for slot, dtype in sources]))
        slot = self.write(self.new_register(U64))
        self.compute(function, slot, *sources)
        return slot

    def compute(self, function, out, *sources):
        self.emit((_binary if len(sources) == 2 else _any_arity)(function, out, *sources))


def _extension(narrow, wide):
    return lambda x: (x if narrow.kind == "i" else reinterpret(x, raw(narrow))).astype(wide)


def _binary(function, out, first, second):
    """Most steps are these, so this one is spelt out for speed."""
    (i, s), (j, t) = first, second

    def step(g):
        r = g.registers
        a, b = r[i], r[j]
        r[out] = function(a if a.dtype is s else reinterpret(a, s), b if b.dtype is t else reinterpret(b, t))

    return step


def _any_arity(function, out, *sources):
    def step(g):
        r = g.registers
        r[out] = function(*[reinterpret(r[slot], dtype) for slot, dtype in sources])

    return step
