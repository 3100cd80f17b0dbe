"""Finds out from bytecode whether the result of a statement such as `row += 1` is ever read.

In doubt the answer is that it is read, as for a name that a closure shares.
"""

from __future__ import annotations

import dis
import itertools
import re
from dis import Instruction
from types import CodeType

from agog.runtime.python.instructions import NEVER_FALL_THROUGH

_READ_ANY_NAME = {"locals", "vars", "globals", "eval", "exec"}


def is_dead_update(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` is an in-place operator on a name that is not read afterwards.

    Further in-place operators on that name do not count as reads. Other code may read a global, so its
    update is dead only if this code can overwrite it before it calls anything, as `for row in x: row += 1`
    does.
    """
    bytecode = dis.Bytecode(code)
    instructions = [x for x in bytecode if x.opname != "EXTENDED_ARG"]
    stores = {
        operator.offset: (operator, store)
        for operator, store in itertools.pairwise(instructions)
        if operator.opname == "BINARY_OP" and operator.argrepr.endswith("=") and _accesses(store)
    }
    if offset not in stores or not _READ_ANY_NAME.isdisjoint(code.co_names):
        return False
    store = stores[offset][1]
    name = _accesses(store)[0][1]
    updates = [operator for operator, each in stores.values() if _accesses(each)[0] == ("STORE", name)]
    uses: dict[int, str] = {}  # what each instruction first does with the name, outside those updates
    for x in instructions:
        actions = [action for action, each in _accesses(x) if each == name]
        if any(_is_part_of(x, update) for update in updates):
            # One instruction may end an update, and begin the next statement on its line.
            actions = actions[1:] if x.opname.startswith("STORE") else []
        if actions:
            uses[x.offset] = actions[0]
    successors = _successors(bytecode)
    if "LOAD" in _first_uses(store.offset, successors, uses):
        return False
    calls = {x.offset: "CALL" for x in instructions if x.opname.startswith("CALL")}
    return "FAST" in store.opname or "STORE" in _first_uses(store.offset, successors, uses | calls)


def _accesses(x: Instruction) -> list[tuple[str, str]]:
    """Pairs such as `("LOAD", "row")`, for each local or global that the instruction uses. Some use two."""
    if not re.search("_(FAST|NAME|GLOBAL)", x.opname):
        return []
    names = x.argval if isinstance(x.argval, tuple) else [x.argval]
    return list(zip(re.findall("LOAD|STORE|DELETE", x.opname), names, strict=False))


def _is_part_of(x: Instruction, operator: Instruction) -> bool:
    """Whether `x` lies in the statement of an in-place operator, whose position covers all of that."""
    if x.positions is None or operator.positions is None or None in (*x.positions, *operator.positions):
        return False
    first_line, last_line, first_column, last_column = operator.positions
    start = x.positions.lineno, x.positions.col_offset
    return (first_line, first_column) <= start < (last_line, last_column)


def _successors(bytecode: dis.Bytecode) -> dict[int, list[int]]:
    """The offsets at which the code may go on after each instruction, exception handlers included."""
    instructions, successors = list(bytecode), {}
    for x, following in itertools.zip_longest(instructions, instructions[1:]):
        targets = [each.target for each in bytecode.exception_entries if each.start <= x.offset < each.end]  # type: ignore[attr-defined]
        if x.opcode in dis.hasjrel:
            targets.append(x.argval)
        if following is not None and x.opname not in NEVER_FALL_THROUGH:
            targets.append(following.offset)
        successors[x.offset] = targets
    return successors


def _first_uses(start: int, successors: dict[int, list[int]], uses: dict[int, str]) -> set[str]:
    """The first of the `uses` on each path from `start`."""
    found, seen, waiting = set[str](), {start}, [start]
    while waiting:
        if (offset := waiting.pop()) in uses:
            found.add(uses[offset])
        else:
            waiting += set(successors[offset]) - seen
            seen.update(successors[offset])
    return found
