"""The viewer's source pane: the functions that the ops came from, and those that called them in a trace.

People share these pages, so the pane reveals as little as it can. It shows only those functions, and only the
base name of each file. IR text may name any path at all, so from its locations only `.py` files are read.
"""

from __future__ import annotations

import ast
import builtins
import linecache
import os
import tokenize
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from agog.frontend.viewer.rows import ANY_GROUP, Row
from agog.ir.graph import UNKNOWN, Location
from agog.runtime.locations import CallSite
from agog.runtime.python.source_matching import CompiledText, parsed

_LARGEST_FILE = 1 << 24  # bytes
_MISSING, _CHANGED = "source not available", "source has changed"


class IRText(NamedTuple):
    """The input of `agog view`. An op with no `loc(...)` has its own line in this text as its location."""

    file: str
    text: str
    modified: float | None  # when its file was, if it has one


def short_name(file: str) -> str:
    """A file's base name. A notebook's cell has a hash for that, so it goes by its prompt, as in "In[3]"."""
    shell = getattr(builtins, "get_ipython", lambda: None)()
    name_cell = getattr(shell and shell.compile, "format_code_name", None)  # since IPython 8.5
    if name_cell and (cell := name_cell(file)):
        return str(cell[1])
    return file.replace("\\", "/").rpartition("/")[2]


def place_text(location: Location) -> str:
    return f"{short_name(location.file)}:{location.line}" if location.line else ""


class Sources:
    """The source pane's `rows`, and the `places` and the `row_of` each origin in it.

    A function that has moved since it was traced is shown at its new lines. One that has changed is not
    shown, since whatever is at its old lines now may be private.

    Args:
        nested: The origins of the ops in each loop or branch, by its own origin.
    """

    def __init__(
        self, origins: Sequence[Location], nested: Mapping[int, set[int]], given: IRText | None
    ) -> None:
        self.rows: list[Row] = []
        self.row_of: dict[int, Row] = defaultdict(lambda: {"text": ""})  # An origin with no line has none.
        self._origin_count, calls = len(origins), _calls(origins)
        self.places = [*origins, *calls]  # Those of calls are numbered after the origins.
        self._within = {**nested, **dict(enumerate(calls.values(), len(origins)))}
        files: dict[tuple[str, type], list[int]] = defaultdict(list)
        for number, origin in enumerate(self.places):
            # Both a pipe and Python's prompt are "<stdin>", but only Python's ops have names.
            is_given = given is not None and origin.file == given.file and not origin.name
            if origin != UNKNOWN:
                files[origin.file, IRText if is_given else type(origin)].append(number)
        for (file, kind), numbers in files.items():
            self.rows.append({"text": short_name(file), "is_heading": True})
            if given is not None and kind is IRText:
                self._show(dict(enumerate(given.text.rstrip().split("\n"), 1)), None, numbers)
            elif kind is CallSite:
                self._show_traced(file, numbers)
            else:
                self._show_named(file, numbers, given.modified if given else None)

    def _show_traced(self, file: str, numbers: list[int]) -> None:
        """Show code that ran in this process, where it is still in its file."""
        lines = _traced_lines(file)
        tree, changed = parsed(lines), []
        if lines and tree is not None:
            codes = {at: cast(CallSite, self.places[at]).code for at in numbers}
            text = CompiledText(tree, codes[numbers[0]].co_flags)
            shifts = {code: text.shift(code) for code in set(codes.values())}
            for at, code in codes.items():
                if (shift := shifts[code]) is None:
                    changed.append(at)
                else:
                    self.places[at] = self.places[at]._replace(line=self.places[at].line + shift)
        elif lines and os.path.exists(file):  # A notebook's cell need not be Python, but a file was.
            changed = numbers
        kept = sorted({*numbers} - {*changed})
        wanted = [self.places[at].line for at in kept]
        self._show(_lines_at(lines, {*wanted, *_functions_around(tree, wanted)}), tree, kept)
        self._show({}, None, changed, _CHANGED)

    def _show_named(self, file: str, numbers: list[int], since: float | None) -> None:
        """Show the functions that IR text names, unless their file was modified after that text."""
        lines = _python_lines(file)
        if lines and since is not None and os.path.getmtime(file) > since:
            return self._show({}, None, numbers, _CHANGED)
        tree, wanted = parsed(lines), [self.places[at].line for at in numbers]
        self._show(_lines_at(lines, _functions_around(tree, wanted)), tree, numbers)

    def _show(
        self, shown: dict[int, str], tree: ast.Module | None, numbers: list[int], note: str = _MISSING
    ) -> None:
        """Add a row for each line that is `shown`, and for the line of each of these places."""
        made: dict[int, list[int]] = defaultdict(list)
        for number in numbers:
            made[self.places[number].line].append(number)
        previous, ends = None, _blocks(tree, shown)
        for at in sorted({*shown, *made}):
            if previous != at - 1 and not self.rows[-1].get("is_heading"):
                self.rows.append({"text": ""})
            previous = at
            row: Row = {"text": shown.get(at, "").rstrip().expandtabs(), "number": at}
            if marks := [(number, ANY_GROUP) for number in made[at] if number < self._origin_count]:
                row["marks"] = marks
            if within := {origin for number in made[at] for origin in self._within.get(number, ())}:
                row["within"] = sorted(within)
            if at in ends:
                row["span"] = ends[at] - at
            if at not in shown:
                names = dict.fromkeys(self.places[number].name for number in made[at])
                row["text"], row["note"] = ", ".join(filter(None, names)), note
            self.rows.append(row)
            self.row_of.update(dict.fromkeys(made[at], row))


def _calls(origins: Sequence[Location]) -> dict[Location, set[int]]:
    """Each line that called another function of the user's, and the origins that it led to."""
    calls: dict[Location, set[int]] = defaultdict(set)
    for number, origin in enumerate(origins):
        for caller in origin.callers if isinstance(origin, CallSite) else ():
            calls[caller].add(number)
    return calls


def _lines_at(lines: list[str], numbers: set[int]) -> dict[int, str]:
    return {at: lines[at - 1] for at in numbers if 0 < at <= len(lines)}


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


def _functions_around(tree: ast.Module | None, wanted: list[int]) -> set[int]:
    """The lines of the innermost `def` around each wanted line, or failing that of a lambda."""
    nodes = list(ast.walk(tree)) if tree else []
    lambdas = [x for x in nodes if isinstance(x, ast.Lambda)]
    functions = [x for x in nodes if isinstance(x, ast.FunctionDef | ast.AsyncFunctionDef)]
    around: dict[int, range] = {}
    for node in (*lambdas, *functions):  # The walk meets the outer before the inner.
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        around.update(dict.fromkeys(lines, lines))
    return {at for lines in {around[at] for at in wanted if at in around} for at in lines}


def _blocks(tree: ast.Module | None, shown: dict[int, str]) -> dict[int, int]:
    """The first and last lines of each `def`, `for`, `if`, `else` and so on that is shown in full."""
    ends: dict[int, int] = {}
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.stmt | ast.excepthandler | ast.Lambda) and node.lineno in shown:
            last = node.end_lineno or node.lineno
            if hasattr(node, "body") or isinstance(node, ast.Match):
                ends.setdefault(node.lineno, last)
            if isinstance(node, ast.If | ast.For | ast.While) and node.orelse:  # `else` is no node.
                between = range((node.body[-1].end_lineno or 0) + 1, node.orelse[0].lineno)
                ends.update((at, last) for at in between if shown.get(at, "").lstrip().startswith("else"))
    return {at: last for at, last in ends.items() if last > at and shown.keys() >= {*range(at, last + 1)}}
