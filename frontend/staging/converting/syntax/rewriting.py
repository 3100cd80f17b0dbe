"""Makes the code of a converted function. It keeps the user's file, lines and one frame for each call.

    if a:                   :if1 = Branches(site)
        f()                 with :if1:
    elif b and c:               if :if1.takes(a): f()
        g()                 with :if1:
                                if :if1.is_open:
                                    if :if1.takes(both(truth(b), lambda: truth(c))): g()

    for x in xs:            :for2 = Loop(site, xs)
        f(x)                while :for2.advances():
                                with :for2: x = :for2.item(); f(x)

So both arms can run, or a loop's body again, and the `with` sees what each raises. The functions are those of
`statements.py`.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Sequence
from types import CodeType, ModuleType
from typing import Any, cast

from agog.frontend.staging.converting.syntax.conditions import PlainTests
from agog.frontend.staging.converting.syntax.folds import with_folds
from agog.frontend.staging.converting.syntax.jumps import Loop, without_jumps
from agog.frontend.staging.converting.syntax.liveness import live_variables
from agog.frontend.staging.converting.syntax.nodes import (
    HELPER,
    STATEMENTS,
    YIELDS,
    UnconvertibleError,
    assign,
    at,
    call,
    can_wait,
    holds,
    load,
    names_in,
    parameters,
    thunk,
    walk,
)
from agog.frontend.staging.converting.syntax.source import source_of
from agog.runtime.python.source_matching import nested_codes, originals

_SEE_THE_FRAME = {"locals", "vars", "dir", "eval", "exec"}
_SEQUENCES = {"range", "enumerate", "zip", "reversed", "count", "product", "ndindex", "ndenumerate"}


def converted_code(code: CodeType, space: dict[str, Any], statements: ModuleType) -> CodeType:
    """Raises UnconvertibleError if there can be none. Functions defined in it are left as they are."""
    source = source_of(code, space)
    node = source.definition
    body = node.body if isinstance(node, ast.FunctionDef) else [node.body]
    for each in walk(body):
        match each:
            case ast.Call(func=ast.Name(id=name), args=args) if name in _SEE_THE_FRAME and (
                len(args) == (name in ("eval", "exec"))
            ):
                raise UnconvertibleError(f"it calls {name}()")
            case ast.Call(func=ast.Name(id="super"), args=[]) if "__class__" in code.co_freevars:
                each.args = [at(each, load(name)) for name in ("__class__", *code.co_varnames[:1])]
    if isinstance(node, ast.FunctionDef):
        node.body = _converted_body(node.body, code.co_filename, code.co_cellvars)
    else:
        node.body = _Rewriter(code.co_filename, set(), {}).visit(node.body)
    try:
        new = _linked(source.compiled(code), statements)
    except SyntaxError as error:
        raise UnconvertibleError(f"its converted form has {error.msg}") from None
    # A function inside it may be unchanged, and a key must not hold itself. Equality ignores qualified names.
    own = {(x, x.co_qualname) for x in nested_codes(code)}
    changed = (x for x in nested_codes(new) if (x, x.co_qualname) not in own)
    originals.update(dict.fromkeys(changed, originals.get(code, code)))
    return new


def _converted_body(body: list[ast.stmt], file: str, cells: Collection[str]) -> list[ast.stmt]:
    body, folds = with_folds(PlainTests().block(body), file)
    for each in folds:
        each.body = _converted_body(each.body, file, names_in(each.body, ast.Store))
    lowered = without_jumps(body)
    shared = {name for x in walk(lowered) if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
    defined = {x.name for x in walk(lowered) if isinstance(x, ast.FunctionDef | ast.ClassDef)}
    variables = (names_in(lowered, ast.Store) | defined) - shared
    return [*folds, *_Rewriter(file, variables, live_variables(lowered, cells)).block(lowered)]


def _linked(code: CodeType, statements: ModuleType) -> CodeType:
    def link(x: object) -> object:
        is_placeholder = type(x) is str and x == STATEMENTS
        return _linked(x, statements) if isinstance(x, CodeType) else statements if is_placeholder else x

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


def _under(name: str, body: list[ast.stmt]) -> ast.stmt:
    return ast.With([ast.withitem(load(name))], body)


def _comparing(op: ast.cmpop) -> ast.expr:
    return ast.Lambda(parameters([".left", ".right"]), ast.Compare(load(".left"), [op], [load(".right")]))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, variables: set[str], live: dict[ast.AST, set[str]]) -> None:
        self._file, self._variables, self._live = file, variables, live
        self._numbers = itertools.count(1)

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        found = map(self.visit, statements)
        return [x for each in found for x in (each if isinstance(each, list) else [each])]

    def _leave(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _leave

    # Statements

    def _site(self, node: ast.stmt, keyword: str, flag: str | None = None) -> tuple[str, ast.expr]:
        """A variable for the statement's helper, and the fields of its `Site`."""
        number, dead = next(self._numbers), frozenset(self._variables - self._live[node])
        assigned = frozenset(names_in([node], ast.Store))
        key = self._file, node.lineno, number
        site: Any = keyword, key, dead, assigned, flag, holds([node], *YIELDS)
        return f"{HELPER}{keyword}{number}", ast.Constant(site)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        """An `else` that ends with an `if` is a further arm, since CPython nests only 20 blocks."""
        (name, site), rest = self._site(node, "if"), list[ast.stmt]([node])
        arms: list[ast.stmt] = []
        origin: ast.stmt = node
        while rest:
            if isinstance(last := rest[-1], ast.If):
                test = call(name, "takes", self._truth(last.test))
                body = [*self.block(rest[:-1]), at(last, ast.If(test, self.block(last.body), []))]
                rest = last.orelse
            else:
                body, rest = self.block(rest), []
            guarded = ast.If(ast.Attribute(load(name), "is_open", ast.Load()), body, [])
            arms.append(at(origin, _under(name, [guarded] if arms else body)))
            origin = last
        return [assign(node, name, call(None, "Branches", site, ast.Constant(len(arms)))), *arms]

    def visit_Loop(self, node: Loop) -> list[ast.stmt]:
        name, site = self._site(node, node.keyword, node.flag)
        items = [self._sequence(node.iter)] if node.keyword == "for" else []
        take = [ast.Assign([self.visit(node.target)], call(name, "item"))] if items else []
        loop = ast.While(call(name, "advances"), [_under(name, [*take, *self.block(node.body)])], [])
        start = assign(node, name, call(None, "Loop", site, *items))
        return [start, at(node, loop)]

    def _sequence(self, node: ast.expr) -> ast.expr:
        """What a `for` loops over. A call of `zip` or the like is not made, if its items can be computed."""
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _SEQUENCES:
                found = call(None, "sequence", self.visit(node.func), *map(self._sequence, node.args))
                found.keywords = list(map(self.visit, node.keywords))
                return at(node, found)
        rewritten: ast.expr = self.visit(node)
        return rewritten

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Attribute(ast.Constant(holder), "fold")) if holder == STATEMENTS:
                plain, _, given = cast(Any, node.args[3:])
                plain.body, (first, *rest) = self.visit(plain.body), given.body.elts
                given.body.elts = [self._sequence(first), *map(self.visit, rest)]
                return node
            case ast.Call(ast.Attribute(ast.Constant(holder), "collect"), [ast.Lambda() as plain, *_]) if (
                holder == STATEMENTS
            ):
                plain.body, node.args[2] = self.visit(plain.body), self._sequence(node.args[2])
                return node
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        match node.exc:
            case ast.Call(func=ast.Name(id=name)) as found if can_wait(found):
                if not all(isinstance(x, ast.Constant) for x in (*found.args, *found.keywords)):
                    node.exc = at(found, call(None, "exception", load(name), thunk(found)))
        return node

    # Expressions

    def _truth(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, so that its operands may be of any types."""
        match node:
            case ast.UnaryOp(op=ast.Not(), operand=ast.UnaryOp(op=ast.Not(), operand=operand)):
                return self._truth(operand)
            case ast.BoolOp() if can_wait(*node.values[1:]):
                return self._chained(node, [self._as_bool(x) for x in node.values])
            case ast.IfExp() if can_wait(node.body, node.orelse):
                return self._choice(node, self._as_bool(node.body), self._as_bool(node.orelse))
        rewritten: ast.expr = self.visit(node)
        return rewritten

    def _as_bool(self, node: ast.expr) -> ast.expr:
        return at(node, call(None, "truth", self._truth(node)))

    def _chained(self, node: ast.BoolOp, operands: Sequence[ast.expr]) -> ast.expr:
        name, result = "both" if isinstance(node.op, ast.And) else "either", operands[-1]
        for x in reversed(operands[:-1]):
            result = at(node, call(None, name, x, thunk(result)))
        return result

    def _choice(self, node: ast.IfExp, first: ast.expr, second: ast.expr) -> ast.expr:
        return at(node, call(None, "choose", self._truth(node.test), thunk(first), thunk(second)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        match node:
            case ast.UnaryOp(op=ast.Not(), operand=ast.UnaryOp(op=ast.Not(), operand=operand)):
                return self._as_bool(operand)
            case ast.UnaryOp(op=ast.Not()):
                return at(node, call(None, "negation", self._truth(node.operand)))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not can_wait(*node.values[1:]):
            return self.generic_visit(node)
        return self._chained(node, list(map(self.visit, node.values)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        return self._choice(node, self.visit(node.body), self.visit(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[ast.Constant(None)]):
                return node
            case ast.Compare(ops=[ast.In() | ast.NotIn() | ast.Is() | ast.IsNot() as op], comparators=[x]):
                is_in = isinstance(op, ast.In | ast.NotIn)
                name, plain = ("is_among", ast.In()) if is_in else ("is_same", ast.Is())
                found = call(None, name, node.left, x, _comparing(plain))
                return at(node, found if type(op) is type(plain) else call(None, "negation", found))
        if len(node.ops) == 1 or not can_wait(*node.comparators[1:]):
            return node
        links: list[ast.expr] = []  # In `a < b < c`, each link compares two operands, and makes the second.
        for each, operand in zip(node.ops, node.comparators, strict=True):
            links += _comparing(each), thunk(operand)
        links[1] = node.comparators[0]
        return at(node, call(None, "chain", node.left, *links))
