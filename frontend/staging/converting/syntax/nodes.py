"""Walks and builds syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

Definition = ast.FunctionDef | ast.Lambda
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
YIELDS = ast.Yield, ast.YieldFrom
STATEMENTS = "<agog's statements>"  # a constant that stands for that module until the code is compiled
HELPER = ":"  # starts the name of the variable that runs a statement, which no user's name can


class UnconvertibleError(Exception):
    """The message completes "it was not converted, because ..."."""


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all in them, but for what is in a nested function or class."""
    waiting = list(nodes)
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, SCOPES):
            waiting += ast.iter_child_nodes(node)


def holds(nodes: Iterable[ast.AST], *classes: type[ast.AST]) -> bool:
    return any(isinstance(x, classes) for x in walk(nodes))


def names_in(nodes: Iterable[ast.AST], *contexts: type[ast.expr_context]) -> set[str]:
    """The names that are used in these ways, in nested functions too."""
    every = (x for node in nodes for x in ast.walk(node))
    return {x.id for x in every if isinstance(x, ast.Name) and isinstance(x.ctx, contexts)}


def at(origin: Any, node: N) -> N:
    """Put the parts of `node` that have no position on the first line of `origin`, with no columns."""
    if "lineno" in node._attributes:
        if hasattr(node, "lineno"):
            return node
        vars(node).update(lineno=origin.lineno, end_lineno=origin.lineno, col_offset=-1, end_col_offset=-1)
    for child in ast.iter_child_nodes(node):
        at(origin, child)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(origin: ast.AST, name: str, value: ast.expr | bool) -> ast.stmt:
    value = ast.Constant(value) if isinstance(value, bool) else value
    return at(origin, ast.Assign([ast.Name(name, ast.Store())], value))


def negation(x: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), x)


def parameters(names: Iterable[str] = ()) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def call(owner: str | None, name: str, *args: ast.expr) -> ast.Call:
    """A call of a method of the variable `owner`, or else of a function of `statements.py`."""
    holder = ast.Constant(STATEMENTS) if owner is None else load(owner)
    return ast.Call(ast.Attribute(holder, name, ast.Load()), list(args), [])


def thunk(x: ast.expr) -> ast.expr:
    return ast.Lambda(parameters(), x)


def can_wait(*nodes: ast.AST) -> bool:
    """Whether these mean the same inside a lambda."""
    return not holds(nodes, ast.NamedExpr, *YIELDS)
