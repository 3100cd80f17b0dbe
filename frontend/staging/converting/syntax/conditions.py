"""Turns the tests that no call can stand for into `if` statements: those of `match`, and those with `:=`."""

from __future__ import annotations

import ast
import itertools

from agog.frontend.staging.converting.syntax.nodes import SCOPES, assign, at, can_wait, load, negation


def truth_into(origin: ast.AST, name: str, test: ast.expr) -> list[ast.stmt]:
    """Statements that set a variable to the truth of a test."""
    if not isinstance(test, ast.BoolOp) or can_wait(*test.values[1:]):
        return [assign(origin, name, negation(negation(test)))]
    goes_on = load(name) if isinstance(test.op, ast.And) else negation(load(name))
    first, *others = (truth_into(origin, name, x) for x in test.values)
    return [*first, *(at(origin, ast.If(goes_on, each, [])) for each in others)]


class PlainTests(ast.NodeTransformer):
    def __init__(self) -> None:
        self._numbers = itertools.count(1)

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        self.generic_visit(holder := ast.Module(statements, []))
        return holder.body

    def visit(self, node: ast.AST) -> object:
        return node if isinstance(node, (*SCOPES, ast.expr)) else super().visit(node)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        self.generic_visit(node)
        return self._split(node)

    def _split(self, node: ast.If) -> list[ast.stmt]:
        if not isinstance(node.test, ast.BoolOp) or can_wait(*node.test.values[1:]):
            return [node]
        name = f".test{next(self._numbers)}"
        before, node.test = truth_into(node, name, node.test), at(node, load(name))
        return [*before, node]

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        number, rest = next(self._numbers), list[ast.stmt]()
        subject, flag = f".subject{number}", f".matches{number}"
        for case in reversed(node.cases):
            origin, before = case.pattern, list[ast.stmt]()
            if (test := _comparison(origin, subject)) is None:  # Python matches a structure itself.
                alone = ast.match_case(origin, None, [assign(origin, flag, True)])
                before = [assign(origin, flag, False), at(origin, ast.Match(load(subject), [alone]))]
                test = load(flag)
            test = test if case.guard is None else ast.BoolOp(ast.And(), [test, case.guard])
            is_last = case.guard is None and isinstance(origin, ast.MatchAs) and origin.pattern is None
            rest = before + (case.body if is_last else self._split(at(origin, ast.If(test, case.body, rest))))
        return [assign(node, subject, node.subject), *rest]


def _comparison(pattern: ast.pattern, subject: str) -> ast.expr | None:
    """The test for a pattern that has only values."""
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(load(subject), [ast.Eq()], [value])
        case ast.MatchSingleton(value):
            return ast.Compare(load(subject), [ast.Is()], [ast.Constant(value)])
        case ast.MatchOr(patterns):
            tests = [test for x in patterns if (test := _comparison(x, subject)) is not None]
            return ast.BoolOp(ast.Or(), tests) if len(tests) == len(patterns) else None
    return None
