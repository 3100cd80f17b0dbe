"""A recursive-descent parser for IR text. One syntax serves every dialect.

An op's record says which attributes and regions it takes, and its type rule checks each operation as it is
read. The text may be untrusted, so every failure is an IRError with a line and a column.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from typing import Any

from agog.ir import attributes as attr
from agog.ir import buffer, kernel, ops, scalar, stack  # noqa: F401  Importing a dialect registers its ops.
from agog.ir.dtypes import i64
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES, Graph, Location, Operation, Value
from agog.ir.primitive import Primitive
from agog.ir.sizes import Size
from agog.ir.text import literals
from agog.ir.text.printer import FORMAT_VERSION
from agog.ir.text.sizes import SizeTable
from agog.ir.text.tokens import Token, Tokens
from agog.ir.types import TensorType

MAX_NESTING = 64  # of regions

Scope = dict[str, Value]


def parse(text: str | bytes, file: str) -> Graph:
    tokens = Tokens(text)
    try:
        return _Parser(tokens, file).module()
    except (IRError, OverflowError) as error:  # Any arithmetic on sizes may reach a limit.
        raise error if getattr(error, "line", None) else tokens.error(tokens.next, str(error)) from None


def _listed(types: list[TensorType]) -> str:
    return ", ".join(map(str, types)) or "nothing"


class _Parser:
    def __init__(self, tokens: Tokens, file: str) -> None:
        self._tokens, self._file, self._sizes = tokens, file, SizeTable()

    def module(self) -> Graph:
        tokens = self._tokens
        tokens.skip_lines()
        if tokens.accept("name", "agog.ir"):  # Text without this line is of version 1.
            tokens.expect("name", text="version")
            if not 1 <= (version := self._integer(token := tokens.next)) <= FORMAT_VERSION:
                raise tokens.error(token, f"this agog reads IR up to version {FORMAT_VERSION}, not {version}")
            tokens.skip_lines()
            if version > 1:
                self._sizes.read(tokens)
        tokens.expect("name", text="func")
        graph = self._graph(0, {})
        tokens.skip_lines()
        tokens.expect("end", "the end of the text")
        return graph

    def _integer(self, token: Token) -> int:
        if not isinstance(number := literals.read_number(self._tokens), int):
            raise self._tokens.error(token, f"expected an integer, but found {token}")
        return number

    def _graph(self, depth: int, outer: Scope) -> Graph:
        tokens, scope = self._tokens, Scope(outer)
        if depth > MAX_NESTING:
            raise tokens.error(tokens.next, f"regions can be nested at most {MAX_NESTING} deep")
        symbol = tokens.accept("symbol")
        graph = Graph(symbol.text[1:] if symbol else "")
        tokens.expect("(")
        for _ in tokens.listed(")"):
            name = tokens.expect("value", "an input, such as %0")
            tokens.expect(":")
            self._define(scope, name, graph.add_input(literals.read_type(tokens, self._sizes)))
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
        fields = literals.read_fields(tokens, self._sizes) if tokens.accept("{") else {}
        declared = None
        if tokens.accept(":"):
            declared = self._separated(tokens.next.kind, lambda: literals.read_type(tokens, self._sizes))
        location = self._location() if tokens.accept("name", "loc") else Location(self._file, name.line)
        tokens.expect("newline", "the end of the line")
        tokens.skip_lines()
        kinds = primitive.attributes_given({key: literal for key, (_, literal) in fields.items()})
        attrs = self._attrs(name, kinds, fields, operands, declared)
        attrs |= self._regions(name, kinds, depth, {} if primitive.is_isolated else scope)
        if missing := [key for key, kind in kinds.items() if kind.is_required and key not in attrs]:
            raise tokens.error(name, f"{primitive} lacks its {' and '.join(missing)}")
        types = self._sizes.symbols.equating_if_needed(
            lambda: self._types(name, primitive, operands, attrs, declared)
        )
        if type(attrs.get("value")) is Size and any(x.dtype is not i64 for x in types):
            raise tokens.error(name, "a constant whose value is a symbolic size must be an i64")
        if len(results) != len(types):
            raise tokens.error(name, f"{primitive} has {len(types)} results, but {len(results)} are named")
        op = Operation(primitive, tuple(operands), attrs, types, location)
        for result, value in zip(results, op.results, strict=True):
            self._define(scope, result, value)
        return op

    def _location(self) -> Location:
        """`("file":line)`, `("name"("file":line))`, or `("module"("name"("file":line)))`."""
        tokens = self._tokens
        tokens.expect("(")
        strings = [literals.read_string(tokens)]
        while len(strings) < 3 and tokens.accept("("):
            strings.insert(0, literals.read_string(tokens))
        tokens.expect(":")
        location = Location(strings[0], self._integer(tokens.next), *strings[1:])
        for _ in strings:
            tokens.expect(")")
        return location

    def _attrs(
        self,
        name: Token,
        kinds: Mapping[str, attr.Attribute],
        fields: dict[str, tuple[Token, Any]],
        operands: list[Value],
        declared: list[TensorType] | None,
    ) -> dict[str, Any]:
        """Decode the attributes other than regions. `declared` is the types after the colon."""
        attrs: dict[str, Any] = {}
        for key in (key for key, kind in kinds.items() if kind is attr.RESULT_TYPE):
            if not declared:
                raise self._tokens.error(name, f"{name.text} needs the type of its result, after a ':'")
            attrs[key] = declared[0]
        for key, (token, literal) in fields.items():
            if key not in kinds or kinds[key].written_as != "field":
                raise self._tokens.error(token, f"{name.text} has no attribute {token}")
            try:
                if kinds[key] is not attr.ELEMENTS:
                    attrs[key] = kinds[key].decode(literal)
                elif holders := declared or operands:  # The elements are the result's, or else the operand's.
                    attrs[key] = attr.Numbers.decode(literal, holders[0].dtype)
            except IRError as error:
                raise self._tokens.error(token, f"{key} must be {error}") from None
        return attrs

    def _regions(
        self, name: Token, kinds: Mapping[str, attr.Attribute], depth: int, outer: Scope
    ) -> dict[str, Graph]:
        """Regions have no names in text. They come in the order in which the op declares them."""
        keys = (key for key, kind in kinds.items() if kind.written_as == "region")
        regions: dict[str, Graph] = {}
        while token := self._tokens.accept("name", "region"):
            if (key := next(keys, None)) is None:
                raise self._tokens.error(token, f"{name.text} takes no {'further ' * bool(regions)}region")
            regions[key] = self._graph(depth + 1, outer)
            self._tokens.skip_lines()
        return regions

    def _types(
        self,
        name: Token,
        primitive: Primitive,
        operands: list[Value],
        attrs: dict[str, Any],
        declared: list[TensorType] | None,
    ) -> list[TensorType]:
        try:
            types = primitive.result_types(operands, attrs)
        except (ValueError, LookupError, ArithmeticError) as error:  # An added op's rule may raise any.
            raise self._tokens.error(name, str(error)[:1000]) from None
        types = [literals.checked_size(self._tokens, name, type) for type in types]
        if declared not in (None, types):
            raise self._tokens.error(name, f"{primitive} gives {_listed(types)}, not {_listed(declared)}")
        return types
