"""Decodes bytecode into the few kinds of instruction that can read or change an object.

Loads of locals and constants, jumps and the like are left out, since they touch only the frame.
"""

from __future__ import annotations

import dis
import functools
import itertools
import re
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

_PUSHES_NULL_LAST = sys.version_info >= (3, 13)
_ALWAYS_HAS_KEYWORDS = sys.version_info >= (3, 14)
_STOPS_AT_PREFIX = sys.version_info < (3, 12)  # A hook sees an EXTENDED_ARG, and not what it extends.

# For each kind: its opcodes, and how many values each takes from the stack.
_KINDS: dict[str, dict[str, int]] = {
    "load_global": {"LOAD_GLOBAL": 1},
    "load_name": {"LOAD_NAME": 0, "LOAD_FROM_DICT_OR_GLOBALS": 0},
    "store_name": {"STORE_NAME": 1, "DELETE_NAME": 0},
    "store_global": {"STORE_GLOBAL": 1, "DELETE_GLOBAL": 0},
    "load_cell": {"LOAD_DEREF": 0, "LOAD_CLASSDEREF": 0, "LOAD_FROM_DICT_OR_DEREF": 0},
    "store_cell": {"STORE_DEREF": 1, "DELETE_DEREF": 0},
    "load_attribute": {"LOAD_ATTR": 1, "IMPORT_FROM": 1},
    "load_inherited": {"LOAD_SUPER_ATTR": 3},
    "load_method": {"LOAD_METHOD": 1},
    "store_attribute": {"STORE_ATTR": 2, "DELETE_ATTR": 1},
    "load_item": {"BINARY_SUBSCR": 2, "BINARY_SLICE": 3},
    "store_item": {"STORE_SUBSCR": 3, "STORE_SLICE": 4},
    "delete_item": {"DELETE_SUBSCR": 2},
    "call": {"CALL": 2, "CALL_KW": 3},
    "call_unpacked": {"CALL_FUNCTION_EX": 3},
    "operate": {"BINARY_OP": 2, "COMPARE_OP": 2, "UNARY_NEGATIVE": 1, "UNARY_INVERT": 1, "UNARY_POSITIVE": 1},
    "contains": {"CONTAINS_OP": 2},
    "identify": {"IS_OP": 2},
    "test": {"TO_BOOL": 1, "UNARY_NOT": 1},
    "iterate": {
        **dict.fromkeys(("GET_ITER", "GET_YIELD_FROM_ITER", "GET_LEN", "UNPACK_SEQUENCE", "UNPACK_EX"), 1),
        **dict.fromkeys(("LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"), 1),
    },
    "match": {"MATCH_CLASS": 3, "MATCH_KEYS": 2},
    "format": {"FORMAT_VALUE": 1, "FORMAT_SIMPLE": 1, "FORMAT_WITH_SPEC": 2, "CONVERT_VALUE": 1},
    "build_set": {"BUILD_SET": 0, "SET_ADD": 1},
    "build_dict": {"BUILD_MAP": 0, "MAP_ADD": 2},
    "enter_context": {"BEFORE_WITH": 1},  # From 3.14 on, `__enter__` is called as any method is.
    "make_function": {"MAKE_FUNCTION": 0},
    "leave": {"RETURN_VALUE": 1, "YIELD_VALUE": 1},
}
_BY_OPCODE = {opcode: (kind, count) for kind, opcodes in _KINDS.items() for opcode, count in opcodes.items()}
NEVER_FALL_THROUGH = {
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
}


class Instruction(NamedTuple):
    """One instruction.

    Attributes:
        kind: A key of `_KINDS`.
        operands: How many values it takes from the stack. For "load_global", how deep it leaves its result.
            For a call, the callable and a slot for `self` come first, in either order, and one may be empty.
        name: The variable or attribute that it names, or the symbol of its operator, such as "+=". For a
            call with keyword arguments it has an "=" after each of their names, or is "=" if those are on the
            stack.
        number: The slot of a closure variable. For a call, how many of the last values are not arguments.
        height: How many of the frame's slots are in use before it.
        next: The offset at which a hook next stops, unless the instruction raises or jumps.
        next_height: How many slots are in use there.
    """

    kind: str
    operands: int
    name: str
    number: int
    height: int
    next: int
    next_height: int


@functools.lru_cache(4096)
def instructions_of(code: CodeType) -> dict[int, Instruction]:
    """The instructions that matter, by the offset at which a hook stops before each."""
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    found, heights = {}, stack_heights(bytecode, instructions)
    prefix, keywords = None, ""
    for this, following in zip(instructions, [*(x.offset for x in instructions[1:]), -1], strict=True):
        if this.opname == "EXTENDED_ARG":
            prefix = this.offset if prefix is None else prefix
            continue
        if this.offset in heights and (decoded := _decode(this, keywords)):
            offset = prefix if prefix is not None and _STOPS_AT_PREFIX else this.offset
            found[offset] = Instruction(*decoded, heights[this.offset], following, heights.get(following, 0))
        names = code.co_consts[this.arg or 0] if this.opname == "KW_NAMES" else ()
        prefix, keywords = None, keywords if this.opname == "PRECALL" else "".join(f"{x}=" for x in names)
    return found


def variable_count(code: CodeType) -> int:
    """How many of a frame's slots come before its stack."""
    return len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)


def variable_names(code: CodeType) -> list[str]:
    """The name of each of those slots."""
    return [*dict.fromkeys((*code.co_varnames, *code.co_cellvars)), *code.co_freevars]


@functools.lru_cache(256)
def after_loads(code: CodeType) -> dict[int, tuple[int, int]]:
    """For each offset that follows the load of a variable: the height there, and how many were loaded."""
    bytecode = dis.Bytecode(code)
    heights = stack_heights(bytecode, instructions := list(bytecode))
    return {
        following.offset: (heights[following.offset], x.opname.count("LOAD"))
        for x, following in itertools.pairwise(instructions)
        if re.search("LOAD_(FAST(?!_AND)|DEREF)", x.opname) and following.offset in heights
    }


def height_under_exit(frame: FrameType) -> int:
    """If a frame is passing an exception to a `with` block's manager, the slots in use below that call's own.

    Otherwise, the number of its variables.
    """
    if dis.opname[frame.f_code.co_code[frame.f_lasti]] != "WITH_EXCEPT_START":
        return variable_count(frame.f_code)
    bytecode = dis.Bytecode(frame.f_code)
    return stack_heights(bytecode, list(bytecode))[frame.f_lasti] - 4


def stack_heights(bytecode: Any, instructions: list[dis.Instruction]) -> dict[int, int]:
    """How many of the frame's slots are in use before each instruction that can be reached, by its offset."""
    code, position = bytecode.codeobj, {x.offset: at for at, x in enumerate(instructions)}
    base = variable_count(code)
    heights: dict[int, int] = {}
    starts = [(0, base), *((x.target, base + x.depth + x.lasti + 1) for x in bytecode.exception_entries)]
    while starts:
        offset, height = starts.pop()
        for at in range(position[offset], len(instructions)):
            if (x := instructions[at]).offset in heights:
                break
            heights[x.offset] = height
            if x.opcode in dis.hasjrel:
                starts.append((x.argval, height + dis.stack_effect(x.opcode, x.arg, jump=True)))
            if x.opname in NEVER_FALL_THROUGH:
                break
            height += _effect(x)
    return heights


def _effect(x: dis.Instruction) -> int:
    """How an instruction that does not jump changes the height. Some Pythons' own figures are nominal."""
    match x.opname:
        case "RETURN_GENERATOR":
            return 1
        case "PRECALL":
            return 0
        case "CALL":
            return -1 - (x.arg or 0)
    return dis.stack_effect(x.opcode, x.arg, jump=False)


def _decode(x: dis.Instruction, keywords: str) -> tuple[str, int, str, int] | None:
    if "IF_TRUE" in x.opname or "IF_FALSE" in x.opname:
        return "test", 1, "", 0
    if x.opname not in _BY_OPCODE:
        return None
    (kind, count), number = _BY_OPCODE[x.opname], x.arg or 0
    match x.opname:
        case "LOAD_GLOBAL":
            count += _PUSHES_NULL_LAST and number & 1
        case "LOAD_ATTR" if "NULL|self" in x.argrepr:
            kind = "load_method"
        case "BINARY_OP" | "COMPARE_OP":
            return "load_item" if x.argrepr == "[]" else kind, count, x.argrepr * (x.opname == "BINARY_OP"), 0
        case "CALL" | "CALL_KW":
            return kind, count + number, "=" if x.opname == "CALL_KW" else keywords, count - 2
        case "CALL_FUNCTION_EX":
            return kind, count + (_ALWAYS_HAS_KEYWORDS or number & 1), "", 0
        case "BUILD_SET" | "BUILD_MAP":
            count = number * (1 + (x.opname == "BUILD_MAP"))
        case "FORMAT_VALUE":
            count += bool(number & 4)
    return kind, count, x.argval if isinstance(x.argval, str) else "", number


@functools.lru_cache(4096)
def handlers_at(code: CodeType, offset: int) -> list[list[str]]:
    """What the `except` clauses around an instruction catch, as dotted names such as `["re", "error"]`.

    A bare `except` counts as BaseException. A clause that has a `raise` is left out.
    """
    table = vars(dis.Bytecode(code))["exception_entries"]
    caught: list[list[str]] = []
    while entry := next((each for each in table if each.start <= offset < each.end), None):
        offset = entry.target
        ahead = [x for x in dis.get_instructions(code) if x.offset >= offset]
        if ahead[0].opname == "PUSH_EXC_INFO":
            caught += _clauses(ahead[1:])
    return caught


def _clauses(ahead: list[dis.Instruction]) -> list[list[str]]:
    """The classes that the clauses of one `try` name. `ahead` starts at the first clause."""
    names: list[list[str]] = []
    if ahead[0].opname == "POP_TOP":
        return [] if _raises(ahead) else [["BaseException"]]
    for at, x in enumerate(ahead):
        if x.opname == "LOAD_ATTR" and names:
            names[-1].append(x.argval)
        elif x.opname.startswith("LOAD") and isinstance(x.argval, str):
            names.append([x.argval])
        elif x.opname == "CHECK_EXC_MATCH":
            jump = next(each for each in ahead[at:] if "JUMP" in each.opname)
            others = _clauses([each for each in ahead if each.offset >= jump.argval])
            return others if _raises(ahead[at:]) else names + others
        elif x.opname not in ("BUILD_TUPLE", "EXTENDED_ARG"):
            break
    return []


def _raises(clause: list[dis.Instruction]) -> bool:
    """Whether a clause reaches a `raise` before any way out of it."""
    return next(x.opname for x in clause if x.opname in ("RAISE_VARARGS", "POP_EXCEPT")) == "RAISE_VARARGS"
