"""Finds the syntax tree of a function, and proves that it is the function's by compiling it again.

So a file that was edited after its import is never taken for the source, and two lambdas on one line are told
apart.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from agog.backend.forks import cached_property
from agog.frontend.staging.converting.syntax.nodes import (
    SCOPES,
    Definition,
    UnconvertibleError,
    at,
    parameters,
)
from agog.runtime.python.source_matching import CompiledText, nested_codes, parsed

_NO_MORE_FIELDS: dict[str, Any] = {"decorator_list": []} | (
    {"type_params": []} if "type_params" in ast.FunctionDef._fields else {}
)


class Source(NamedTuple):
    """A definition, which the caller may change. `imported` has the modules' names that it was compiled with.

    CPython compiles `np.sum(x)` in another way if the same text has `import numpy as np`.
    """

    definition: Definition
    imported: frozenset[str]

    def compiled(self, like: CodeType) -> CodeType:
        """Compile the definition in the classes and functions that surrounded `like`. Nothing runs."""
        node = self.definition
        statement: ast.stmt = ast.Expr(node) if isinstance(node, ast.Lambda) else node
        free, path = list(like.co_freevars), like.co_qualname.split(".")
        for name, inner in zip(path[-2::-1], path[::-1], strict=False):
            if name == "<locals>":
                continue
            if inner == "<locals>" or name.startswith("<"):
                statement = ast.FunctionDef(
                    name=name, args=parameters(free), body=[statement], **_NO_MORE_FIELDS
                )
                free = []
            else:
                statement = ast.ClassDef(
                    name=name, bases=[], keywords=[], body=[statement], **_NO_MORE_FIELDS
                )
                free = [each for each in free if each != "__class__"]
        imports = [ast.Import([ast.alias(name)]) for name in self.imported]
        module = at(node, ast.Module([*imports, statement], []))
        flags = like.co_flags & __future__.annotations.compiler_flag
        with warnings.catch_warnings(action="ignore"):
            code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
        for _ in range(len(path) - path.count("<locals>")):
            code = next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name in path)
        return code.replace(co_qualname=like.co_qualname)


def source_of(code: CodeType, space: dict[str, Any]) -> Source:
    """The source of the code of a function whose globals are `space`."""
    texts = []
    for text in _texts(code, space):
        if text and text not in texts:
            texts.append(text)
            file = _file(text)
            for found in file.candidates(code):
                with contextlib.suppress(SyntaxError):
                    if _fingerprint(found.compiled(code)) == _fingerprint(code):
                        return found
                if _was_rewritten_by_pytest(code) and file.has_all_but_the_asserts_of(code):
                    return found
    if texts:
        raise UnconvertibleError(f"{code.co_filename} has changed since it was loaded")
    raise UnconvertibleError("Python does not have its source")


def _texts(code: CodeType, space: dict[str, Any]) -> Iterator[str]:
    """The text as Python remembers it, and then as it is now."""
    yield "".join(linecache.getlines(code.co_filename, space))
    with contextlib.suppress(OSError, IndexError):
        yield "".join(inspect.findsource(code)[0])


@functools.lru_cache(16)
def _file(text: str) -> _File:
    return _File(parsed([text]) or ast.Module([], []))


class _File:
    def __init__(self, tree: ast.Module) -> None:
        self._tree, self._compiled = tree, dict[int, CompiledText]()
        aliases = (
            alias
            for x in _statements(tree, is_deep=False)
            if isinstance(x, ast.Import | ast.ImportFrom)
            for alias in x.names
            if alias.name != "*"
        )
        self._imported = frozenset(x.asname or x.name.partition(".")[0] for x in aliases)

    @cached_property
    def _functions(self) -> list[Definition]:
        return [x for x in _statements(self._tree, is_deep=True) if isinstance(x, ast.FunctionDef)]

    @cached_property
    def _lambdas(self) -> list[Definition]:
        return [x for x in ast.walk(self._tree) if isinstance(x, ast.Lambda)]

    def candidates(self, code: CodeType) -> Iterator[Source]:
        """The definitions with its name, nearest first. One that has moved is given its old lines."""
        definitions = self._lambdas if code.co_name == "<lambda>" else self._functions
        named = (x for x in definitions if getattr(x, "name", "<lambda>") == code.co_name)
        for node in sorted(named, key=lambda x: abs(_first_line(x) - code.co_firstlineno)):
            shift = code.co_firstlineno - _first_line(node)
            if shift and isinstance(node, ast.Lambda):
                return
            bare = ast.increment_lineno(_bare(node), shift)
            for imported in self._imported, frozenset[str]():  # A notebook compiles each statement alone.
                yield Source(bare, imported)

    def has_all_but_the_asserts_of(self, code: CodeType) -> bool:
        flags = code.co_flags & __future__.annotations.compiler_flag
        if flags not in self._compiled:
            self._compiled[flags] = CompiledText(self._tree, flags)
        return self._compiled[flags].shift(code) == 0


def _statements(tree: ast.Module, is_deep: bool) -> list[ast.AST]:
    """The statements and clauses, outermost first. Those in functions and classes only if `is_deep`."""
    found: list[ast.AST] = list(tree.body)
    for node in found:
        if is_deep or not isinstance(node, SCOPES):
            for field in "body", "handlers", "cases", "orelse", "finalbody":
                found += getattr(node, field, ())
    return found


def _copied(x: Any) -> Any:
    """A copy of a syntax tree, several times faster than `copy.deepcopy` makes one."""
    if type(x) is list:
        return list(map(_copied, x))
    if not isinstance(x, ast.AST) or not (x._fields or x._attributes):  # `Load()` and its like are shared.
        return x
    return type(x)(**{name: _copied(part) for name, part in vars(x).items()})


def _first_line(node: Definition) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _bare(original: Definition) -> Definition:
    """A copy without the defaults, annotations and decorators, which are no part of a function's code."""
    node: Definition = _copied(original)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.FunctionDef):
        first = [ast.copy_location(ast.Constant(None), x) for x in node.decorator_list[:1]]
        vars(node).update(_NO_MORE_FIELDS, decorator_list=first, returns=None)
    return node


def _fingerprint(x: object) -> object:
    """All that a code object does, and its lines. In it 1 differs from 1.0, and NaN equals NaN."""
    if isinstance(x, tuple):
        return tuple(map(_fingerprint, x))
    if isinstance(x, frozenset):
        return frozenset(map(_fingerprint, x))
    if not isinstance(x, CodeType):
        return repr(x)
    names = x.co_names, x.co_varnames, x.co_cellvars, x.co_freevars
    counts = x.co_argcount, x.co_posonlyargcount, x.co_kwonlyargcount, x.co_flags & ~inspect.CO_NESTED
    lines = [line for line, *_ in x.co_positions()]
    return x.co_code, x.co_exceptiontable, names, counts, lines, _fingerprint(x.co_consts)


def _was_rewritten_by_pytest(code: CodeType) -> bool:
    return any("@pytest_ar" in each.co_names for each in nested_codes(code))
