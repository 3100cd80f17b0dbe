"""Reads from a function's bytecode which names it uses, and what it reaches from them by attributes and
constant subscripts."""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from agog.runtime.native.structs import Probe

_GLOBAL_LOADS = "LOAD_GLOBAL", "LOAD_NAME"
_ATTRIBUTE_LOADS = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"


@dataclass(eq=False)
class Uses:
    """What code does with a value: the steps that it takes from it, and whether it also uses it `whole`,
    by calling it, passing it on or iterating over it."""

    steps: dict[tuple[Probe, Any], Uses] = field(default_factory=lambda: defaultdict(Uses))
    whole: bool = False

    def merge(self, other: Uses) -> None:
        self.whole |= other.whole
        for step, uses in other.steps.items():
            self.steps[step].merge(uses)


WHOLE = Uses(whole=True)


@dataclass
class Reads:
    """`locals` includes parameters and closure variables. `names` are all that could name an attribute."""

    globals: dict[str, Uses] = field(default_factory=lambda: defaultdict(Uses))
    locals: dict[str, Uses] = field(default_factory=lambda: defaultdict(Uses))
    names: set[str] = field(default_factory=set)


@functools.lru_cache(1024)
def reads_of(code: CodeType) -> Reads:
    reads = Reads()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for at, instruction in enumerate(instructions):
        name, operand = instruction.opname, instruction.argval
        if name in _GLOBAL_LOADS:
            _follow(reads.globals[operand], instructions, at + 1)
        elif "LOAD_FAST" in name or (name.startswith("LOAD") and name.endswith("DEREF")):
            *others, last = operand if isinstance(operand, tuple) else [operand]  # Some take two names.
            for other in others:
                reads.locals[other].whole = True
            _follow(reads.locals[last], instructions, at + 1)
        elif name in _ATTRIBUTE_LOADS:
            reads.names.add(operand)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = reads_of(constant)
            reads.names |= inner.names
            for global_name, uses in inner.globals.items():
                reads.globals[global_name].merge(uses)
            for free in constant.co_freevars:
                reads.locals[free].merge(inner.locals.get(free, WHOLE))
        else:
            texts = constant if isinstance(constant, tuple | frozenset) else [constant]
            reads.names.update(text for text in texts if isinstance(text, str))
    if "super" in reads.globals and code.co_argcount:
        reads.locals[code.co_varnames[0]].whole = True
    return reads


def _follow(uses: Uses, instructions: list[dis.Instruction], at: int) -> None:
    while True:
        current = instructions[at]
        if current.opname in _ATTRIBUTE_LOADS:
            uses, at = uses.steps[Probe.ATTRIBUTE, current.argval], at + 1
        elif current.opname == "LOAD_CONST" and instructions[at + 1].opname == "BINARY_SUBSCR":
            uses, at = uses.steps[Probe.ITEM, current.argval], at + 2
        else:
            uses.whole |= current.opname not in ("STORE_ATTR", "DELETE_ATTR")
            return
