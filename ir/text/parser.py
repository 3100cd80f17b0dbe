"""Reads the text of any dialect. Each op is checked by its type rule as it is read."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from agog.ir import buffer, ops
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES, Graph, Location, Operation, Value
from agog.ir.primitive import Primitive
from agog.ir.text import literals
from agog.ir.text.printer import FORMAT_VERSION
from agog.ir.text.tokens import Token, Tokens
from agog.ir.types import TensorType

MAX_NESTING = 64  # of regions

Scope = dict[str, Value]


def parse(text: str | bytes, file: str) -> Graph:
    return _Parser(Tokens(text), file).module()


@functools.lru_cache(256)
def _keywords(primitive: Primitive) -> dict[str, bool] | None:
    """Its attributes, each with whether it is required; or None if its type rule takes any."""
    parameters = inspect.signature(primitive.infer).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    return {each.name: each.default is each.empty for each in parameters if each.kind is each.KEYWORD_ONLY}


def _listed(types: list[TensorType]) -> str:
    return ", ".join(map(str, types)) or "nothing"


class _Parser:
    def __init__(self, tokens: Tokens, file: str) -> None:
        self._tokens, self._file = tokens, file

    def module(self) -> Graph:
        tokens = self._tokens
        tokens.skip_lines()
        if tokens.accept("name", "agog.ir"):  # Text without this line is of version 1.
            tokens.expect("name", text="version")
            if not 1 <= (version := self._integer(token := tokens.next)) <= FORMAT_VERSION:
                raise tokens.error(token, f"this agog reads IR up to version {FORMAT_VERSION}, not {version}")
            tokens.skip_lines()
        tokens.expect("name", text="func")
        graph = self._graph(0)
        tokens.skip_lines()
        tokens.expect("end", "the end of the text")
        return graph

    def _integer(self, token: Token) -> int:
        if not isinstance(number := literals.read_number(self._tokens), int):
            raise self._tokens.error(token, f"expected an integer, but found {token}")
        return number

    def _graph(self, depth: int) -> Graph:
        tokens, scope = self._tokens, Scope()
        if depth > MAX_NESTING:
            raise tokens.error(tokens.next, f"regions can be nested at most {MAX_NESTING} deep")
        symbol = tokens.accept("symbol")
        graph = Graph(symbol.text[1:] if symbol else "")
        tokens.expect("(")
        for _ in tokens.listed(")"):
            name = tokens.expect("value", "an input, such as %0")
            tokens.expect(":")
            self._define(scope, name, graph.add_input(literals.read_type(tokens)))
        tokens.skip_lines()
        tokens.expect("{")
        tokens.skip_lines()
        while not tokens.accept("name", "return"):
            graph.ops.append(self._operation(scope, depth))
        graph.outputs = self._uses(scope)
        tokens.skip_lines()
        tokens.expect("}", "'}' after the return")
        return graph

    def _define(self, scope: Scope, name: Token, value: Value) -> None:
        if scope.setdefault(name.text, value) is not value:
            raise self._tokens.error(name, f"{name.text[:40]} is defined twice")

    def _separated(self, kind: str, read: Callable[[], Any]) -> list[Any]:
        """Items with commas between, if a token of this kind is next."""
        items = [read()] if self._tokens.next.kind == kind else []
        while items and self._tokens.accept(","):
            self._tokens.skip_lines()
            items.append(read())
        return items

    def _names(self) -> list[Token]:
        return self._separated("value", lambda: self._tokens.expect("value", "a value, such as %0"))

    def _uses(self, scope: Scope) -> list[Value]:
        for name in (names := self._names()):
            if name.text not in scope:
                problem = f"{name.text[:40]} is not defined before this. A region sees only its own inputs"
                raise self._tokens.error(name, problem)
        return [scope[name.text] for name in names]

    def _operation(self, scope: Scope, depth: int) -> Operation:
        tokens = self._tokens
        if results := self._names():
            tokens.expect("=")
        name = tokens.expect("name", "an op or 'return'")
        if (primitive := PRIMITIVES.get(name.text)) is None:
            close = difflib.get_close_matches(name.text[:40], PRIMITIVES, 1)
            raise tokens.error(
                name, f"there is no op {name}" + "".join(f". Did you mean {x}?" for x in close)
            )
        operands = self._uses(scope)
        fields = literals.read_fields(tokens) if tokens.accept("{") else {}
        declared = None
        if tokens.accept(":"):
            declared = self._separated(tokens.next.kind, lambda: literals.read_type(tokens))
        location = self._location() if tokens.accept("name", "loc") else Location(self._file, name.line)
        tokens.expect("newline", "the end of the line")
        tokens.skip_lines()
        attrs = self._attrs(name, primitive, fields, operands, declared) | self._regions(primitive, depth)
        types = self._types(name, primitive, operands, attrs)
        if declared not in (None, types):
            raise tokens.error(name, f"{primitive} gives {_listed(types)}, not {_listed(declared)}")
        if len(results) != len(types):
            raise tokens.error(name, f"{primitive} has {len(types)} results, but {len(results)} are named")
        op = Operation(primitive, tuple(operands), attrs, types, location)
        for result, value in zip(results, op.results, strict=True):
            self._define(scope, result, value)
        return op

    def _location(self) -> Location:
        """`("file":line)`, or `("name"("file":line))`."""
        tokens, name = self._tokens, ""
        tokens.expect("(")
        file = literals.read_string(tokens)
        if is_named := tokens.accept("("):
            name, file = file, literals.read_string(tokens)
        tokens.expect(":")
        location = Location(file, self._integer(tokens.next), name)
        for _ in range(2 if is_named else 1):
            tokens.expect(")")
        return location

    def _attrs(
        self,
        name: Token,
        primitive: Primitive,
        fields: dict[str, tuple[Token, Any]],
        operands: list[Value],
        declared: list[TensorType] | None,
    ) -> dict[str, Any]:
        keywords, attrs = _keywords(primitive), dict[str, Any]()
        if keywords and "type" in keywords:
            if not declared:
                raise self._tokens.error(name, f"{primitive} needs the type of its result, after a ':'")
            attrs["type"] = declared[0]
        decoders = literals.DECODERS
        if "values" in fields and (holders := declared or operands):
            decoders = decoders | {"values": functools.partial(literals.numbers, dtype=holders[0].dtype)}
        for key, (token, value) in fields.items():
            decode = literals.plain if isinstance(primitive, ops.Composite) else decoders.get(key)
            if decode is None or (keywords is not None and key not in keywords):
                raise self._tokens.error(token, f"{primitive} has no attribute {token}")
            try:
                attrs[key] = decode(value)
            except IRError as error:
                raise self._tokens.error(token, f"{key} must be {error}") from None
        return attrs

    def _regions(self, primitive: Primitive, depth: int) -> dict[str, Graph]:
        keys = iter(("if_true", "if_false") if primitive in (ops.cond, buffer.branch) else ("body",))
        regions: dict[str, Graph] = {}
        while token := self._tokens.accept("name", "region"):
            key, keywords = next(keys, None), _keywords(primitive)
            if (
                key is None
                or isinstance(primitive, ops.Composite)
                or (keywords is not None and key not in keywords)
            ):
                raise self._tokens.error(token, f"{primitive} takes no {'further ' * bool(regions)}region")
            regions[key] = self._graph(depth + 1)
            self._tokens.skip_lines()
        return regions

    def _types(
        self, name: Token, primitive: Primitive, operands: list[Value], attrs: dict[str, Any]
    ) -> list[TensorType]:
        missing = [
            key
            for key, is_required in (_keywords(primitive) or {}).items()
            if is_required and key not in attrs
        ]
        if missing:
            raise self._tokens.error(name, f"{primitive} lacks its {' and '.join(missing)}")
        try:
            types = primitive.result_types(operands, attrs)
        except (
            ValueError,
            LookupError,
            ArithmeticError,
        ) as error:  # An added op's rule may raise any of these.
            raise self._tokens.error(name, str(error)[:1000]) from None
        return [literals.checked_size(self._tokens, name, type) for type in types]
