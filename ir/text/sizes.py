"""The symbolic sizes of IR text of version 2: the lines that define and guard them, written and read.

    size ?0 = example 8
    size ?1 = multiply ?0, 64
    guard ?0 from 2 to 512

A guard is read by making its comparisons, as a type rule makes its own. So all that is known of a size comes
from a guard that each call must pass, and nothing is taken on trust.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from agog.ir.errors import require
from agog.ir.sizes import Size, Symbols
from agog.ir.sizes.symbols import LARGEST, LEAST, OPERATIONS
from agog.ir.text.tokens import Token, Tokens

MAX_SYMBOLS = 64
MAX_SIZES = 100_000  # with those that the type rules compute
MAX_TERMS, MAX_DEGREE = 64, 16  # of one size, as a sum of products


def preamble(used: Sequence[Size]) -> Iterator[str]:
    """The lines for these sizes, and for all the guards of their symbols."""
    guarded = sorted(used[0].symbols.guarded.values(), key=lambda size: size.number)
    needed, sizes = {size.number for size in (*used, *guarded)}, used[0].symbols.sizes
    for size in (x for x in reversed(sizes) if x.number in needed):
        needed.update(x.number for x in size.operands if type(x) is Size)
    for size in (x for x in sizes if x.number in needed):
        operands = ", ".join(map(repr, size.operands))
        yield f"size {size!r} = " + (f"{size.name} {operands}" if operands else f"example {size.example}")
    for size in guarded:
        ends = {"from": size.low, "to": size.high}
        if text := "".join(f" {word} {end}" for word, end in ends.items() if abs(end) < LARGEST - 1):
            yield f"guard {size!r}{text}"


def _degree(x: Any) -> int:
    return max(map(len, x.terms)) if type(x) is Size else 0


class _LimitedSymbols(Symbols):
    """Refuses arithmetic whose sums of products could grow without bound."""

    def _applied(self, name: str, operands: tuple[Any, ...]) -> Any:
        require(len(self.sizes) < MAX_SIZES, f"a graph can compute at most {MAX_SIZES:,} sizes")
        if name == "divide" and type(divisor := operands[1]) is Size and len(divisor.terms) > 1:
            is_short = len(divisor.terms) <= 4 and _degree(operands[0]) <= 6
            require(is_short, "this division of sizes is too complex")
        result = super()._applied(name, operands)
        if type(result) is Size:
            is_short = len(result.terms) <= MAX_TERMS and _degree(result) <= MAX_DEGREE
            require(is_short, f"a size can have at most {MAX_TERMS} terms, of degree {MAX_DEGREE}")
            require(max(map(abs, result.terms.values())) < LARGEST**2, "a size is too large")
        return result


class SizeTable:
    """The sizes that a text has defined, by name. One that cannot vary is an int."""

    def __init__(self) -> None:
        self.symbols: Symbols = _LimitedSymbols()
        self._named: dict[str, Any] = {}

    def find(self, tokens: Tokens, token: Token, name: str) -> Any:
        if name not in self._named:
            raise tokens.error(token, f"the size {name[:40]} is not defined")
        return self._named[name]

    def read(self, tokens: Tokens) -> None:
        """Read the `size` and `guard` lines that come next."""
        while word := tokens.accept("name", "size") or tokens.accept("name", "guard"):
            name = tokens.expect("size", "a size, such as ?0")
            try:
                (self._definition if word.text == "size" else self._guard)(tokens, name)
            except (ValueError, OverflowError) as error:
                raise error if getattr(error, "line", None) else tokens.error(name, str(error)) from None
            tokens.expect("newline", "the end of the line")
            tokens.skip_lines()

    def _definition(self, tokens: Tokens, name: Token) -> None:
        require(name.text not in self._named, f"{name.text[:40]} is defined twice")
        tokens.expect("=")
        word = tokens.expect("name", "'example' or an operation on sizes").text
        if word == "example":
            require(len(self.symbols.inputs) < MAX_SYMBOLS, f"there can be at most {MAX_SYMBOLS} symbols")
            require((example := _integer(tokens)) >= LEAST, f"a symbol is at least {LEAST}")
            self._named[name.text] = self.symbols.new(example)
            return
        require(word in OPERATIONS, f"the operations on sizes are {', '.join(OPERATIONS)}")
        operands = [self._operand(tokens)]
        for _ in range(2 if word == "select" else 1):
            tokens.expect(",")
            operands.append(self._operand(tokens))
        self._named[name.text] = size = self.symbols.apply(word, *operands)
        if word in ("add", "multiply"):  # As a guard, this also bounds the numbers that a call computes.
            require(-LARGEST < size < LARGEST, "a size must be less than 2**62")

    def _operand(self, tokens: Tokens) -> Any:
        return self.find(tokens, token, token.text) if (token := tokens.accept("size")) else _integer(tokens)

    def _guard(self, tokens: Tokens, name: Token) -> None:
        size = self.find(tokens, name, name.text)
        if tokens.accept("name", "from"):
            require(size >= _integer(tokens), "the examples fail this guard")
        if tokens.accept("name", "to"):
            require(size <= _integer(tokens), "the examples fail this guard")


def _integer(tokens: Tokens) -> int:
    text = tokens.expect("number", "an integer").text
    is_integer = text.lstrip("+-").isdigit() and len(text) < 21
    require(is_integer and abs(int(text)) < LARGEST, "expected an integer that is less than 2**62")
    return int(text)
