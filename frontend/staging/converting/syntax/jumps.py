"""Replaces `break`, `continue` and `return` by flags, so that every statement has one way out.

    for x in xs:                    .going1 = True
        if x < 0:                   for x in xs:  # while .going1
            break                       .jumped = False; .going1 = True
        total += x                      if x < 0:
                                            .jumped = True; .going1 = False
                                        else:
                                            total += x

What follows a statement that only may jump goes under `if .jumped: pass`, `else`. A `while` tests at the end
of its body, and an `assert` becomes an `if`. The new names start with a dot, so they are no user's.
"""

from __future__ import annotations

import ast
import copy
import itertools
import sys
from collections.abc import Sequence

from agog.frontend.staging.converting.syntax.conditions import truth_into
from agog.frontend.staging.converting.syntax.nodes import (
    SCOPES,
    UnconvertibleError,
    assign,
    at,
    holds,
    load,
    negation,
    walk,
)

JUMPED, RETURNED, RESULT = ".jumped", ".returned", ".result"

_LOOPS = ast.For, ast.While
_BLOCKS = ast.stmt, ast.ExceptHandler


class Loop(ast.For):
    """A loop that goes on while the variable `flag` is true, if it has one. A `while` has no `iter`."""

    flag: str | None
    keyword: str


def without_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body, with at most one `return`, at its end, unless none was under an `if` or a loop."""
    finals = (each for x in walk(body) if isinstance(x, ast.Try | ast.TryStar) for each in x.finalbody)
    if holds(finals, ast.Break, ast.Continue, ast.Return):
        raise UnconvertibleError("it has a `return`, `break` or `continue` under `finally`")
    controlled = (x for x in walk(body) if isinstance(x, (ast.If, *_LOOPS)))
    lowering = _Lowering(holds(controlled, ast.Return), holds(body, ast.Break, ast.Continue))
    if not lowering.has_returns:
        return [*lowering.cleared(body[0]), *lowering.block(body)]
    last = [] if _never_ends(body) else [at(body[-1], ast.Return(None))]
    lowered = lowering.block([*body, *last])
    return [*lowering.cleared(body[0]), *lowered, at(body[-1], ast.Return(load(RESULT)))]


def _jumps(nodes: Sequence[ast.AST]) -> set[type[ast.AST]]:
    """The kinds of jump that can leave these statements."""
    found: set[type[ast.AST]] = set()
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, _LOOPS):
            found |= (_jumps(node.body) & {ast.Return}) | _jumps(node.orelse)
        elif isinstance(node, _BLOCKS) and not isinstance(node, SCOPES):
            found |= _jumps(list(ast.iter_child_nodes(node)))
    return found


def _never_ends(block: Sequence[ast.stmt]) -> bool:
    """Whether the statement after this block cannot be reached from it."""
    match block:
        case [*_, ast.Break() | ast.Continue() | ast.Return() | ast.Raise()]:
            return True
        case [*_, ast.If(body=body, orelse=orelse)]:
            return _never_ends(body) and _never_ends(orelse)
        case [*_, ast.While(test=ast.Constant(value=value), body=body)] if value:
            return ast.Break not in _jumps(body)
        case [*_, ast.For(body=body, orelse=orelse) | ast.While(body=body, orelse=orelse)]:
            return ast.Break not in _jumps(body) and _never_ends(orelse)
    return False


class _Lowering:
    def __init__(self, has_returns: bool, has_loop_jumps: bool) -> None:
        self.has_returns, self._has_jumps = has_returns, has_returns or has_loop_jumps
        self._going: list[str | None] = []  # for each loop around this point that may be left, its flag
        self._numbers = itertools.count(1)

    def cleared(self, origin: ast.AST) -> list[ast.stmt]:
        """Set the flags where no jump can be under way, so that they are known there, and not traced."""
        flags = [JUMPED] * self._has_jumps + [RETURNED] * self.has_returns
        return [
            *(assign(origin, name, False) for name in flags),
            *(assign(origin, name, True) for name in self._going if name),
        ]

    def _may_jump(self, *nodes: ast.stmt) -> bool:
        return bool(_jumps(nodes) - (set() if self.has_returns else {ast.Return}))

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for number, node in enumerate(statements, 1):
            if not (rest := self._may_jump(node) and statements[number:]):
                lowered += self._statement(node)
            elif isinstance(node, ast.If) and _never_ends(node.body):
                return lowered + self._statement(at(node, ast.If(node.test, node.body, node.orelse + rest)))
            elif isinstance(node, ast.If) and _never_ends(node.orelse):
                turned = ast.If(negation(node.test), node.orelse, node.body + rest)
                return lowered + self._statement(at(node, turned))
            else:
                return [*lowered, *self._statement(node), self._unless_jumped(node, rest)]
        return lowered

    def _unless_jumped(self, origin: ast.AST, rest: list[ast.stmt]) -> ast.stmt:
        return at(origin, ast.If(load(JUMPED), [ast.Pass()], [*self.cleared(origin), *self.block(rest)]))

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Continue():
                return [assign(node, JUMPED, True)]
            case ast.Break():
                return [assign(node, JUMPED, True), assign(node, str(self._going[-1]), False)]
            case ast.Return() if self.has_returns:
                return [
                    assign(node, RESULT, node.value or ast.Constant(None)),
                    *(assign(node, name, True) for name in (JUMPED, RETURNED)),
                    *(assign(node, name, False) for name in self._going if name),
                ]
            case ast.Assert() if not sys.flags.optimize:
                error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
                return [at(node, ast.If(negation(node.test), [ast.Raise(error, None)], []))]
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.If():
                node.body, node.orelse = self.block(node.body), self.block(node.orelse)
            case ast.With():
                node.body = self.block(node.body)
            case ast.Try() | ast.TryStar():
                self._try(node)
        return [node]

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        may_jump = self._may_jump(*node.body)
        node.body, node.finalbody = self.block(node.body), self.block(node.finalbody)
        for handler in node.handlers:  # An error on the way out cancels a jump.
            handler.body = (self.cleared(handler) if may_jump else []) + self.block(handler.body)
        if may_jump and node.orelse:
            node.orelse = [self._unless_jumped(node.orelse[0], node.orelse)]
        else:
            node.orelse = self.block(node.orelse)

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        number, jumps = next(self._numbers), _jumps(node.body)
        going = f".going{number}" if jumps - {ast.Continue} else None
        self._going.append(going)
        body = [*(self.cleared(node) if jumps else ()), *self.block(node.body)]
        self._going.pop()
        before = [assign(node, going, True)] if going else []
        if isinstance(node, ast.For):
            loop = Loop(node.target, node.iter, body, [])
            loop.keyword, loop.flag = "for", going
        else:
            flag = f".holds{number}"
            first, again = (truth_into(node, flag, copy.deepcopy(node.test)) for _ in range(2))
            before += first
            body += [ast.If(load(going), again, [assign(node, flag, False)])] if going else again
            loop = Loop(ast.Tuple([], ast.Store()), ast.Tuple([], ast.Load()), body, [])
            loop.keyword, loop.flag = "while", flag
        after = [assign(node, JUMPED, load(RETURNED) if ast.Return in jumps else False)] if jumps else []
        orelse = self.block(node.orelse)
        if going and orelse:
            orelse = [at(node, ast.If(load(going), [*self.cleared(node), *orelse], []))]
        return [*before, at(node, loop), *after, *orelse]
