"""The viewer's source pane: the functions that the ops came from.

People share these pages, so the pane reveals as little as it can. It shows only those functions, and only the
base name of each file. IR text may name any path at all, so from its locations only `.py` files are read.
"""

from __future__ import annotations

import ast
import linecache
import os
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agog.frontend.viewer.rows import ANY_GROUP, Row
from agog.ir.graph import Location

_LARGEST_FILE = 1 << 24  # bytes


class IRText(NamedTuple):
    """The input of `agog view`. An op with no `loc(...)` has its own line in this text as its location."""

    file: str
    text: str


def short_name(file: str) -> str:
    return file.replace("\\", "/").rpartition("/")[2]


def source_rows(origins: Sequence[Location], given: IRText | None) -> list[Row]:
    files: dict[tuple[str, bool], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, (file, line, name) in enumerate(origins):
        # Both a pipe and Python's prompt are "<stdin>", but only Python's ops have names.
        files[file, given is not None and file == given.file and not name][line].append(number)

    rows: list[Row] = []
    for (file, is_given), made in files.items():
        starts: dict[int, int] = {}
        if given is not None and is_given:
            shown = dict(enumerate(given.text.rstrip().split("\n"), 1))
        else:
            lines = _python_lines(file) if given else _traced_lines(file)
            starts = _functions_around(lines, list(made))
            numbers = {at for first, last in starts.items() for at in range(first, last + 1)}
            numbers.update(() if given else made)
            shown = {at: lines[at - 1] for at in numbers if 0 < at <= len(lines)}
        rows.append({"text": short_name(file), "is_heading": True})
        rows += _file_rows(shown, made, starts, origins)
    return rows


def _file_rows(
    shown: dict[int, str], made: dict[int, list[int]], starts: dict[int, int], origins: Sequence[Location]
) -> Iterator[Row]:
    previous = None
    for at in sorted({*shown, *made}):
        if previous not in (None, at - 1):
            yield {"text": ""}
        previous = at
        row: Row = {"text": shown.get(at, "").rstrip().expandtabs(), "number": at}
        if at in made:
            row["marks"] = [(origin, ANY_GROUP) for origin in made[at]]
        elif at in starts:
            row["span"] = starts[at] - at
        if at not in shown:
            names = dict.fromkeys(origins[origin].name for origin in made[at])
            row["text"], row["note"] = ", ".join(filter(None, names)), "source not available"
        yield row


def _traced_lines(file: str) -> list[str]:
    """The lines of a file whose code ran in this process. A notebook's cells are only in `linecache`."""
    try:
        linecache.checkcache(file)
        return linecache.getlines(file)
    except ValueError:  # It is no path.
        return []


def _python_lines(file: str) -> list[str]:
    """The lines of a file that IR text names, if it is a Python file and not a link to another kind."""
    try:
        path = os.path.realpath(file)
        is_python = file.endswith(".py") and path.endswith(".py") and os.path.isfile(path)
        if not is_python or os.path.getsize(path) > _LARGEST_FILE:
            return []
        with tokenize.open(path) as stream:
            return stream.readlines()
    except (OSError, SyntaxError, ValueError):
        return []


def _functions_around(lines: list[str], wanted: list[int]) -> dict[int, int]:
    """The first and last lines of the innermost `def` around each wanted line, or failing that a lambda."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse("".join(lines))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    lambdas = [x for x in nodes if isinstance(x, ast.Lambda)]
    functions = [x for x in nodes if isinstance(x, ast.FunctionDef | ast.AsyncFunctionDef)]
    around: dict[int, tuple[int, int]] = {}
    for node in (*lambdas, *functions):  # The walk meets the outer before the inner.
        first, last = node.lineno, node.end_lineno or node.lineno
        around.update(dict.fromkeys(range(first, last + 1), (first, last)))
    return dict(around[at] for at in wanted if at in around)
