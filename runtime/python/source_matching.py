"""Finds the code that was traced in the present text of its file, which may have been edited since."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType

_NAMES_A_VALUE = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_HAS_A_MEANING = {"BINARY_OP", "CONTAINS_OP", "IS_OP", "LOAD_SMALL_INT"}

# For code whose control flow agog has converted, the function's own code, which is what a text can match.
originals: weakref.WeakKeyDictionary[CodeType, CodeType] = weakref.WeakKeyDictionary()


def parsed(lines: list[str]) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse("".join(lines))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _plain(value: object) -> object:
    """A constant in a form that tells 1 from 1.0, and in which NaN equals NaN."""
    return value if isinstance(value, frozenset) else repr(value)


class CompiledText:
    """The functions in a text, compiled but never run. `flags` are those of any code that was in it."""

    def __init__(self, tree: ast.Module, flags: int) -> None:
        asserts = [x for x in ast.walk(tree) if isinstance(x, ast.Assert)]
        self._assert_lines = {at for x in asserts for at in range(x.lineno, (x.end_lineno or 0) + 1)}
        self._by_name: dict[str, list[CodeType]] = defaultdict(list)
        flags = flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        try:
            with warnings.catch_warnings(action="ignore"):
                for code in nested_codes(compile(tree, "", "exec", flags, dont_inherit=True)):
                    self._by_name[code.co_qualname].append(code)
        except (SyntaxError, ValueError, RecursionError):
            pass

    def shift(self, code: CodeType) -> int | None:
        """How many lines further down this code is now. None if the text no longer has it."""
        code = originals.get(code, code)
        if code.co_name == "<module>":  # A notebook compiles each statement alone, and adds a `return None`.
            ran = {x for x in self._tokens(code, 0) if x[2] != "None"}
            return 0 if any(ran <= self._tokens(x, 0) for x in self._by_name[code.co_qualname]) else None
        shifts = [
            by
            for found in self._by_name[code.co_qualname]
            if self._tokens(code, by := found.co_firstlineno - code.co_firstlineno) == self._tokens(found, 0)
        ]
        return min(shifts, key=abs, default=None)

    def _tokens(self, code: CodeType, shift: int) -> set[tuple[int, int | None, object]]:
        """The names, constants and operators in the code, each with its line and column.

        The bytecode itself may differ for the same text: a notebook compiles each statement alone, and pytest
        rewrites assertions.
        """
        return {
            (place.lineno + shift, place.col_offset, _plain(x.argval))
            for each in nested_codes(code)
            if each is code or each.co_flags & inspect.CO_OPTIMIZED  # A class's body holds its own line.
            for x in dis.get_instructions(each)
            if x.opcode in _NAMES_A_VALUE or x.opname in _HAS_A_MEANING
            if (place := x.positions) and place.lineno and place.lineno + shift not in self._assert_lines
            if not isinstance(x.argval, CodeType)
        }
