"""Finds the variables that may be read after each `if`, and after the head of each loop.

Only those need a value where the paths join. The code has no jumps any more, so this is one walk backwards.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from agog.frontend.staging.converting.syntax.jumps import Loop
from agog.frontend.staging.converting.syntax.nodes import SCOPES, names_in, walk


def live_variables(body: Sequence[ast.stmt], cells: Collection[str]) -> dict[ast.AST, set[str]]:
    """The live variables at each join. One of the `cells` that a closure reads may be read at any time."""
    closures = [x for x in walk(body) if isinstance(x, (*SCOPES, ast.GeneratorExp))]
    analysis = _Liveness()
    analysis.block(body, set(), names_in(closures, ast.Load, ast.Store) & set(cells))
    return analysis.found


def _reads(*nodes: ast.AST) -> set[str]:
    updated = [x.target for x in nodes if isinstance(x, ast.AugAssign)]
    return names_in(nodes, ast.Load, ast.Del) | names_in(updated, ast.Store)


def _bound_by(target: ast.AST) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return {name for item in target.elts for name in _bound_by(item)}
    return {target.id} if isinstance(target, ast.Name) else set()


class _Liveness:
    """Each method takes what is `live` after a statement, and gives what is live before it.

    `always` has the variables that an exception handler or a closure could read at any point.
    """

    def __init__(self) -> None:
        self.found: dict[ast.AST, set[str]] = {}

    def block(self, statements: Sequence[ast.stmt], live: set[str], always: set[str]) -> set[str]:
        for node in reversed(statements):
            live = self._statement(node, live | always, always)
        return live | always

    def _statement(self, node: ast.stmt, live: set[str], always: set[str]) -> set[str]:
        match node:
            case ast.Assign(targets=targets):
                return live.difference(*map(_bound_by, targets)) | _reads(node)
            case ast.AnnAssign(target=target, value=ast.AST()):
                return live - _bound_by(target) | _reads(node)
            case ast.FunctionDef(name=name):
                return live - {name} | _reads(node)
            case ast.Raise() | ast.Return():
                return _reads(node)
            case ast.If():
                self.found[node] = live
                sides = (self.block(side, live, always) for side in (node.body, node.orelse))
                return _reads(node.test).union(*sides)
            case Loop():
                head = live | {node.flag} if node.flag else live
                # What a step reads before it writes does not depend on what follows it, so one pass finds it.
                head = head | (self.block(node.body, head, always) - _bound_by(node.target))
                self.found[node] = head = head | _reads(node.target)
                self.block(node.body, head, always)
                return head | _reads(node.iter)
            case ast.With():  # It may swallow an exception.
                swallowed = {name for name in live if not name.startswith(".")}
                bound = (_bound_by(x.optional_vars) for x in node.items if x.optional_vars)
                return self.block(node.body, live, always | swallowed).difference(*bound) | _reads(
                    *node.items
                )
            case ast.Try() | ast.TryStar():
                always = self.block(node.finalbody, set(), always)
                live = self.block(node.finalbody, live, always)
                caught = always.union(
                    *(self.block(x.body, live, always) for x in node.handlers),
                    *(_reads(x.type) for x in node.handlers if x.type),
                )
                return self.block(node.body, self.block(node.orelse, live, always), caught)
            case ast.Match():
                cases = (self.block(case.body, live, always) for case in node.cases)
                tests = (x for case in node.cases for x in (case.pattern, case.guard) if x)
                return live.union(_reads(node.subject, *tests), *cases)
        return live | _reads(node)
