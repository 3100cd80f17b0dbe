"""The lexer of IR text, and errors that point at a line and a column."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from agog.ir.errors import IRError

MAX_TEXT = 64 << 20  # characters
_SHOWN = 60  # characters on each side of an error

_TOKEN = re.compile(
    r"""(?:[ \t\f\xa0]+|(?://|\#)[^\n]*)*+
    (?: (?P<newline>\n)
      | (?P<value>%[\w.]+)
      | (?P<size>\?\d+)
      | (?P<type>(?:tensor|buffer)<[^<>\n]*+>)
      | (?P<number>nan\([0-9a-fA-F]{16}\)|[-+]?(?:(?:\d++\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?|inf|nan)(?![\w.]))
      | (?P<name>[A-Za-z_][\w.]*)
      | (?P<symbol>@\w*)
      | (?P<string>"(?:[^"\\\n]|\\.)*+")
      | (?P<mark>[][(){},:=])
      | (?P<end>\Z)
      | (?P<stray>.)
    )""",
    re.VERBOSE | re.ASCII,
)


class Token(NamedTuple):
    """`kind` is the name of the group of `_TOKEN` that matched, or for punctuation the character itself."""

    kind: str
    text: str
    start: int
    line: int

    def __str__(self) -> str:
        names = {"newline": "the end of the line", "end": "the end of the text"}
        return names.get(self.kind) or repr(self.text if len(self.text) < 40 else self.text[:37] + "...")


def _decoded(data: bytes) -> str:
    encoding = "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        good = data[: error.start].decode(encoding, "replace")
        raise error_at(good, len(good), f"the text is not valid {encoding.upper()}") from None


def error_at(text: str, position: int, problem: str) -> IRError:
    start = text.rfind("\n", 0, position) + 1
    line, column = text.count("\n", 0, start) + 1, position - start + 1
    before = text[max(start, position - _SHOWN) : position]
    excerpt = "".join(
        c if c.isprintable() else " " for c in before + text[position:][:_SHOWN].partition("\n")[0]
    )
    error = IRError(f"line {line}, column {column}: {problem}\n  {excerpt}\n  {' ' * len(before)}^")
    error.line, error.column, error.problem = line, column, problem
    return error


class Tokens:
    """A stream of tokens with one of lookahead, `next`."""

    def __init__(self, text: str | bytes) -> None:
        if len(text) > MAX_TEXT:
            raise error_at("", 0, f"the text is longer than the limit of {MAX_TEXT:,} characters")
        text = text if isinstance(text, str) else _decoded(text)
        self._text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._tokens = self._scan()
        self.next = next(self._tokens)

    def _scan(self) -> Iterator[Token]:
        line = 1
        for match in _TOKEN.finditer(self._text):
            kind = match.lastgroup or ""
            text = match[kind]
            yield Token(text if kind == "mark" else kind, text, match.start(kind), line)
            line += kind == "newline"

    def take(self) -> Token:
        token, self.next = self.next, next(self._tokens, self.next)
        return token

    def accept(self, kind: str, text: str | None = None) -> Token | None:
        return self.take() if self.next.kind == kind and text in (None, self.next.text) else None

    def expect(self, kind: str, what: str | None = None, text: str | None = None) -> Token:
        if (token := self.accept(kind, text)) is None:
            raise self.error(self.next, f"expected {what or repr(text or kind)}, but found {self.next}")
        return token

    def skip_lines(self) -> None:
        while self.accept("newline"):
            pass

    def listed(self, closing: str) -> Iterator[None]:
        """Yield once for each item of a comma-separated list, and then take `closing`.

        The caller reads each item. Line ends between the items are skipped.
        """
        self.skip_lines()
        while not self.accept(closing):
            yield
            self.skip_lines()
            if self.next.kind != closing:
                self.expect(",", f"',' or {closing!r}")
                self.skip_lines()

    def error(self, token: Token, problem: str) -> IRError:
        return error_at(self._text, token.start, problem)
