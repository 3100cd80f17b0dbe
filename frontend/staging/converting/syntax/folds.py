"""Gives `sum`, `any` and the like of a comprehension a second form: a function with a `for` statement.

    total = sum(x for x in xs if x > 0)     def :fold1(.items, .total=0):
                                                for x in .items:
                                                    if x > 0: .total = .total + x
                                                return .total

That function is converted as any other. `statements.fold` calls it where the comprehension cannot be traced.
A list comprehension gets such a form too, which `statements.collect` calls if it is long.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from agog.frontend.staging.converting.syntax.nodes import (
    HELPER,
    SCOPES,
    at,
    call,
    can_wait,
    load,
    names_in,
    parameters,
    thunk,
)

# For each builtin: what comes before the loop, what it does with an ITEM, and what comes after it.
_EXTREME = (
    "is_empty = True",
    "item = ITEM\nif is_empty: best = item\nelse: best = builtin(best, item)\nis_empty = False",
    "if is_empty: raise ValueError(message)\nreturn best",
)
_FORMS = {
    "any": ("", "if ITEM: return True", "return False"),
    "all": ("", "if not ITEM: return False", "return True"),
    "sum": ("total = start", "total = total + ITEM", "return total"),
    "min": _EXTREME,
    "max": _EXTREME,
}
_LIST = "found = []", "found.append(ITEM)", "return found"
_PARAMETERS = ".builtin", ".items", ".start"


def with_folds(body: list[ast.stmt], file: str) -> tuple[list[ast.stmt], list[ast.FunctionDef]]:
    """The body with its calls replaced, and the functions to define before it."""
    finder = _Finder(file)
    return list(map(finder.visit, body)), finder.functions


def _statements(text: str, item: ast.expr, message: str = "") -> list[ast.stmt]:
    """Its names get a dot, so they are no user's, and its nodes have no positions yet."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            given = {"ITEM": item, "message": ast.Constant(message), "ValueError": load("ValueError")}
            return given.get(node.id) or ast.Name(f".{node.id}", node.ctx)

    tree = ast.parse(text)
    for node in ast.walk(tree):
        vars(node).pop("lineno", None)
    return list(map(Filler().visit, tree.body))


def _error_if_empty(name: str) -> str:
    try:
        return str({"min": min, "max": max}.get(name, sum)(()))
    except ValueError as error:
        return str(error)


class _Finder(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file, self.functions = file, list[ast.FunctionDef]()
        self._targets: set[str] = set()  # of the comprehensions around this point

    def visit(self, node: Any) -> Any:
        if isinstance(node, SCOPES):
            return node
        if not isinstance(node, ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp):
            return super().visit(node)
        if isinstance(node, ast.ListComp) and len(node.generators) == 1 and can_wait(node):
            return self._inside(node) if node.generators[0].ifs else self._collect(node)
        return self._inside(node)

    def _inside(self, node: Any) -> Any:
        first, outer = node.generators[0], self._targets
        items, first.iter = self.visit(first.iter), ast.Constant(None)
        self._targets = outer | names_in([x.target for x in node.generators], ast.Store)
        self.generic_visit(node)
        first.iter, self._targets = items, outer
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp() | ast.ListComp() as items, *rest], []):
                stops_early = name in ("any", "all") and isinstance(items, ast.ListComp)
                if name in _FORMS and len(rest) <= (name == "sum") and not stops_early and can_wait(node):
                    return self._fold(node, name, copy.deepcopy(items), copy.deepcopy(rest))
        return self.generic_visit(node)

    def _fold(self, node: ast.Call, name: str, items: Any, rest: list[ast.expr]) -> ast.AST:
        first = items.generators[0].iter
        label, passed = self._define(node, items, _FORMS[name], _PARAMETERS, _error_if_empty(name))
        key: Any = self._file, node.lineno, node.col_offset
        given = ast.Tuple([first, *(rest or [ast.Constant(0)]), *passed], ast.Load())
        site = ast.Constant(key), ast.Constant(name), load(name)
        return at(node, call(None, "fold", *site, thunk(node), label, thunk(given)))

    def _collect(self, node: ast.ListComp) -> ast.AST:
        label, passed = self._define(node, copy.deepcopy(node), _LIST, [".items"])
        clause = self._inside(node).generators[0]
        items, clause.iter = clause.iter, at(node, load(".items"))
        plain = ast.Lambda(parameters([".items"]), node)
        return at(node, call(None, "collect", plain, label, items, *passed))

    def _define(
        self, node: Any, items: Any, form: Sequence[str], names: Sequence[str], message: str = ""
    ) -> tuple[ast.expr, list[ast.expr]]:
        """Add the function for a comprehension. Gives it, and the outer targets that it takes last."""
        clauses = items.generators
        clauses[0].iter = load(".items")
        own = names_in([x.target for x in clauses], ast.Store)
        passed = sorted(self._targets & names_in([items], ast.Load) - own)
        before, body, after = (_statements(x, items.elt, message) for x in form)
        for clause in reversed(clauses):
            for test in reversed(clause.ifs):
                body = [ast.If(test, body, [])]
            body = [ast.For(clause.target, clause.iter, body, [])]
        function: Any = ast.parse("def _(): pass").body[0]
        del function.lineno
        function.name, function.args = f"{HELPER}fold{len(self.functions)}", parameters([*names, *passed])
        function.body = [*before, *body, *after]
        self.functions.append(at(node, function))
        return load(function.name), list(map(load, passed))
