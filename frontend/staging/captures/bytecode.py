"""Finds in a function's bytecode the names that it loads, and the access paths that start at each.

An access path is a chain of attributes and constant subscripts. In `f(cfg.sizes[0])` there is one of two
accesses from `cfg`. The value at its end escapes, and so does `f`. Nothing here looks at live values.
"""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeAlias

from agog.runtime.native.structs import Accessor

_GLOBAL_LOADS = "LOAD_GLOBAL", "LOAD_NAME"
_ATTRIBUTE_LOADS = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"
_STATEMENT_ENDS = "STORE", "POP", "RETURN", "YIELD", "JUMP"

_Instruction: TypeAlias = tuple[str, Any]  # an instruction's name and operand

# In `Reads.names`, this means that the code may read attributes that it does not name.
ANY_ATTRIBUTE = "__dict__"


@dataclass(eq=False)
class Uses:
    """What code does with a value.

    Attributes:
        accesses: The uses of each attribute or item that the code takes from it.
        escapes: In how many places the code uses the value itself: calls it, passes it on or iterates over
            it.
        optional: The attributes that the code asks for with `getattr` or `hasattr`.
        is_read: Whether the code loads it for more than its own update, such as `n += 1` or `n = n + 1`.
        is_indexed: Whether the code reads, in that sense, an item whose key is in a variable.
    """

    accesses: dict[tuple[Accessor, Any], Uses] = field(default_factory=lambda: defaultdict(Uses))
    escapes: int = 0
    optional: set[str] = field(default_factory=set)
    is_read: bool = False
    is_indexed: bool = False

    def merge(self, other: Uses) -> None:
        self.escapes += other.escapes
        self.optional |= other.optional
        self.is_read |= other.is_read
        self.is_indexed |= other.is_indexed
        for access, uses in other.accesses.items():
            self.accesses[access].merge(uses)


ESCAPES, UNUSED = Uses(escapes=1), Uses()


@dataclass
class Reads:
    """What one code object reads, including the code that is nested in it.

    Attributes:
        globals: The uses of each global.
        locals: The uses of each local, parameter and closure variable.
        names: Every name and string constant that could name an attribute.
        imports: The modules that it imports.
        fields: The last access of each path that is read, if that access is by name.
    """

    globals: dict[str, Uses] = field(default_factory=lambda: defaultdict(Uses))
    locals: dict[str, Uses] = field(default_factory=lambda: defaultdict(Uses))
    names: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    fields: set[tuple[Accessor, str]] = field(default_factory=set)


@functools.lru_cache(1024)
def reads_of(code: CodeType, deferred: frozenset[tuple[CodeType, int]] = frozenset()) -> Reads:
    """Analyse a code object.

    `deferred` pairs the code of each host callback with the number of places that register it. Such a nested
    function is skipped, unless more places than that use it: then it may also run in the trace.
    """
    reads = Reads()
    instructions = [x for x in dis.get_instructions(code) if x.opname not in ("EXTENDED_ARG", "PRECALL")]
    for at, instruction in enumerate(instructions):
        name, operand = instruction.opname, instruction.argval
        if name in _GLOBAL_LOADS:
            _follow(reads.globals[operand], instructions, at)
            if _computes_name(instructions, at) and instructions[at + 1].opname != "LOAD_GLOBAL":
                reads.names.add(ANY_ATTRIBUTE)  # A local may be any object.
        elif name == "LOAD_FAST" and operand in code.co_cellvars + code.co_freevars:
            pass  # Python 3.13 hands a cell to an inner function this way.
        elif "LOAD_FAST" in name or (name.startswith("LOAD") and name.endswith("DEREF")):
            if isinstance(operand, tuple):  # Python 3.13 has instructions that take two names.
                reads.locals[operand[0]].escapes += 1
                operand = operand[1]
            _follow(reads.locals[operand], instructions, at)
        elif name in (*_ATTRIBUTE_LOADS, "IMPORT_FROM"):
            reads.names.add(operand)
        elif name == "IMPORT_NAME":
            reads.imports.add(operand)
    _note_reads(reads, list(_normalized(code, instructions)))
    unseen = {x for x, count in deferred if reads.locals.get(x.co_name, UNUSED).escapes <= count}
    unseen -= {x for x in unseen if x.co_name in code.co_cellvars}  # Another inner function may call it.
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if constant not in unseen:
                _include(reads, constant, reads_of(constant, deferred))
        else:
            texts = constant if isinstance(constant, tuple | frozenset) else [constant]
            reads.names.update(text for text in texts if isinstance(text, str))
    if "super" in reads.globals and code.co_argcount:
        reads.locals[code.co_varnames[0]].escapes += 1
    return reads


def _include(reads: Reads, nested: CodeType, inner: Reads) -> None:
    reads.names |= inner.names
    reads.imports |= inner.imports
    reads.fields |= inner.fields
    for name, uses in inner.globals.items():
        reads.globals[name].merge(uses)
    for name in nested.co_freevars:
        reads.locals[name].merge(inner.locals.get(name, UNUSED))


def _follow(uses: Uses, instructions: Sequence[dis.Instruction], load: int) -> None:
    """Note what the instructions after a load do with its value."""
    accesses, end = _accesses_after(instructions, load)
    for access in accesses:
        uses = uses.accesses[access]
    previous, is_alone = instructions[load - 1], isinstance(instructions[load].argval, str)
    called = previous.argval if previous.opname == "LOAD_GLOBAL" and is_alone else None
    match [(x.opname, x.argrepr or x.argval) for x in instructions[end : end + 2]]:
        case [("CALL", 1), *_] if called == "len":
            uses.accesses[Accessor.LENGTH, None].escapes += 1
        case _ if called in ("getattr", "hasattr") and _gets_constant(instructions, load - 1):
            uses.optional.add(instructions[end].argval)
            uses.accesses[Accessor.ATTRIBUTE, instructions[end].argval].escapes += called == "getattr"
        case _ if called and _computes_name(instructions, load - 1):
            uses.escapes += 1
            uses.accesses[Accessor.ATTRIBUTE, "__dict__"].escapes += 1
        case [("STORE_ATTR" | "DELETE_ATTR", _), *_] | [("LOAD_CONST", _), ("STORE_SUBSCR", _)]:
            pass
        case [("LOAD_CONST", _), ("BINARY_OP", "+=")]:
            pass  # A counter is only stored back, so it cannot affect the result.
        case _:
            uses.escapes += 1


def _computes_name(instructions: Sequence[dis.Instruction], start: int) -> bool:
    """Whether the call that starts here can read an attribute that the code does not name."""
    called = instructions[start].argval
    return bool(called == "vars" or (called == "getattr" and not _gets_constant(instructions, start)))


def _gets_constant(instructions: Sequence[dis.Instruction], start: int) -> bool:
    """Whether the call that starts here is like `getattr(x.y, "name")`, with at most a simple default."""
    _, end = _accesses_after(instructions, start + 1)
    match [(x.opname, x.argval) for x in instructions[end : end + 3]]:
        case [("LOAD_CONST", str()), ("CALL", 2), *_] | [("LOAD_CONST", str()), _, ("CALL", 3)]:
            return True
    return False


def _accesses_after(
    instructions: Sequence[dis.Instruction], load: int
) -> tuple[list[tuple[Accessor, Any]], int]:
    """The accesses that follow a load, and the index of the first instruction after them."""
    accesses, at = [], load + 1
    while found := _first_access(instructions[at : at + 4]):
        accesses.append(found[0])
        at += found[1]
    return accesses, at


def _first_access(ahead: Sequence[dis.Instruction]) -> tuple[tuple[Accessor, Any], int] | None:
    """The access that these instructions begin with, and how many of them it takes."""
    match [x.opname for x in ahead]:
        case [name, *_] if name in _ATTRIBUTE_LOADS:
            return (Accessor.ATTRIBUTE, ahead[0].argval), 1
        case ["COPY", "LOAD_ATTR", *_]:  # x.name += ...
            return (Accessor.ATTRIBUTE, ahead[1].argval), 2
        case ["LOAD_CONST", "BINARY_SUBSCR", *_]:
            return (Accessor.ITEM, ahead[0].argval), 2
        case ["LOAD_CONST", "COPY", "COPY", "BINARY_SUBSCR"]:  # x[key] += ...
            return (Accessor.ITEM, ahead[0].argval), 4
    return None


def _normalized(code: CodeType, instructions: Sequence[dis.Instruction]) -> Iterator[_Instruction]:
    """The instructions, spelt alike in every version of Python and for every kind of local."""
    cells = code.co_cellvars + code.co_freevars
    for x in instructions:
        if "_FAST" in x.opname:
            names = x.argval if isinstance(x.argval, tuple) else (x.argval,)
            verbs = [part for part in x.opname.split("_") if part in ("LOAD", "STORE")]
            for verb, name in zip(verbs, names, strict=False):
                yield "CELL" if name in cells else f"{verb}_LOCAL", name  # A cell goes to an inner function.
        elif x.opname == "LOAD_ATTR" and "NULL|self" in x.argrepr:
            yield "LOAD_METHOD", x.argval
        else:
            yield x.opname.replace("_DEREF", "_LOCAL"), x.argval


def _note_reads(reads: Reads, instructions: list[_Instruction]) -> None:
    """Set `is_read`, `is_indexed` and `fields`.

    `x.t += 1` does not count as a read of `x.t`, because a COPY comes between the load of `x` and the access.
    """
    for start, (load, name) in enumerate(instructions):
        if load not in ("LOAD_GLOBAL", "LOAD_LOCAL"):
            continue
        accesses, end = _access_path(instructions, start)
        if _is_stored_back(instructions, start, end):
            continue
        uses = (reads.globals if load == "LOAD_GLOBAL" else reads.locals)[name]
        for access in accesses:
            if access is None:
                uses.is_indexed = True
                break
            uses = uses.accesses[access]
        else:
            uses.is_read = True
        reads.fields.update(access for access in accesses[-1:] if access and isinstance(access[1], str))


def _access_path(
    instructions: list[_Instruction], load: int
) -> tuple[list[tuple[Accessor, Any] | None], int]:
    """The accesses that follow a load, with None for a key in a variable, and the index at which they end."""
    accesses: list[tuple[Accessor, Any] | None] = []
    at = load + 1
    while True:
        match instructions[at : at + 2]:
            case [("LOAD_ATTR", name), _]:
                accesses.append((Accessor.ATTRIBUTE, name))
                at += 1
            case [("LOAD_CONST" | "LOAD_LOCAL" | "LOAD_GLOBAL" as source, key), ("BINARY_SUBSCR", _)]:
                accesses.append((Accessor.ITEM, key) if source == "LOAD_CONST" else None)
                at += 2
            case _:
                return accesses, at


def _is_stored_back(instructions: list[_Instruction], start: int, end: int) -> bool:
    """Whether the value that `start:end` loads only feeds an update of itself, as in `n = n + 1`."""
    *owner, (load, operand) = instructions[start:end]
    target = [*owner, (load.replace("LOAD", "STORE").replace("BINARY", "STORE"), operand)]
    for at in range(end, len(instructions)):
        if instructions[at][0].startswith(_STATEMENT_ENDS):
            break
        if instructions[at][0] == "BINARY_OP" and instructions[at + 1 : at + 1 + len(target)] == target:
            return True
    return False
