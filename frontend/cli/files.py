"""Input and output for the `agog` command, and the errors that it reports without a traceback."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

from agog.ir import Graph, parse
from agog.ir.errors import IRError
from agog.ir.text.tokens import MAX_TEXT


class Failure(Exception):
    """An error that the command prints with no traceback."""


class Misuse(Failure):
    """A failure that is due to an option, and not to the input. It has its own exit code."""


def name_of(file: str) -> str:
    return "<stdin>" if file == "-" else file


def read_graph(file: str) -> tuple[Graph, bytes]:
    name = name_of(file)
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as stream:
            data = stream.read(MAX_TEXT + 1)
        return parse(data, file=name), data
    except OSError as error:
        raise Failure(f"agog: cannot read {name}: {error.strerror}") from None
    except IRError as error:
        excerpt = str(error).removeprefix(f"line {error.line}, column {error.column}: ")
        raise Failure(f"{name}:{error.line}:{error.column}: error: {excerpt}") from None


def write(file: str, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    try:
        if file == "-":
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
        else:
            Path(file).write_bytes(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"agog: cannot write {'<stdout>' if file == '-' else file}: {error.strerror}") from None


def load(name: str) -> ModuleType:
    """A module by its name, also from the current folder, or by the path of its file."""
    path = Path(name)
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    sys.path.insert(0, os.fspath(folder.absolute()))
    try:
        return importlib.import_module(module)
    except (ImportError, ValueError, TypeError) as error:
        raise Misuse(f"agog: cannot import {name}: {error}") from None
