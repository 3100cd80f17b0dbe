"""`agog build`: compiles a saved function to a shared library or an object file, and writes its header."""

from __future__ import annotations

import contextlib
import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from agog.backend.machine import host
from agog.frontend.cli.files import Failure, Misuse
from agog.frontend.models.files import replacing
from agog.ir import ops
from agog.passes.optimize.inline import inline_calls

if TYPE_CHECKING:
    from agog.frontend.saving.format import SavedFunction


def build(options: Namespace) -> None:
    from agog.backend.cpu.processors import processors
    from agog.frontend.saving import format
    from agog.runtime.standalone.library import compile_library
    from agog.runtime.standalone.linking import find_linker, shared_library

    if host().is_windows:
        raise Failure("agog: build needs Linux or macOS. On Windows, run the file with ag.load_function")
    output = Path(options.output)
    if output.suffix not in (".so", ".dylib", ".o"):
        raise Misuse(f"agog: the output must be named like libname.so or name.o, not {options.output!r}")
    if options.cpu not in (known := processors()):
        raise Misuse(f"agog: unknown processor {options.cpu!r}. --cpu takes one of: {', '.join(known)}")
    no_linker = f"-o {output.with_name(output.stem.removeprefix('lib') + '.o')} needs no linker"
    linker = None if output.suffix == ".o" else find_linker()
    if linker is None and output.suffix != ".o":
        missing = f"CC is {os.environ['CC']!r}, which" if os.environ.get("CC") else "cc, gcc or clang"
        raise Failure(f"agog: a C compiler must link {output}, but {missing} was not found. {no_linker}")
    try:
        saved = format.read(options.file)
    except OSError as error:
        raise Failure(f"agog: cannot read {options.file}: {error.strerror or error}") from None
    except (ValueError, ImportError) as error:
        raise Failure(f"agog: {error}") from None
    name = _entry_name(saved, options.name)
    try:
        _refuse_open_sizes(saved)
        _refuse_writes(saved)
        weights = [x.data for x in saved.captures]
        code, header = compile_library(saved.graphs[0], name, _paths(saved), weights, known[options.cpu])
    except (ValueError, MemoryError, OverflowError) as error:
        raise Failure(f"agog: cannot build {saved.name}: {error}") from None
    try:
        contents = code if linker is None else shared_library(linker, code, output.name)
    except OSError as error:
        raise Failure(f"agog: cannot link {output}: {error}\n{no_linker}") from None
    _write({output: contents, output.with_suffix(".h"): header.encode()})


def _entry_name(saved: SavedFunction, given: str | None) -> str:
    from agog.runtime.standalone.header import check_name, identifier

    name = identifier(saved.name) if given is None else given
    try:
        check_name(name)
    except ValueError as error:
        cls = Failure if given is None else Misuse
        raise cls(f"agog: cannot name the entry point: {error}. Choose another with --name") from None
    return name


def _refuse_open_sizes(saved: SavedFunction) -> None:
    for path, spec in zip(_paths(saved), saved.specs, strict=False):
        if None in spec.shape:
            raise ValueError(
                f"it was saved for {spec.dtype}{list(spec.shape)} as {path}, but a library has fixed sizes. "
                "Load it, and save it again with a number for each None"
            )


def _refuse_writes(saved: SavedFunction) -> None:
    """A built function is pure. C could not read or reset hidden state, and threads would share it."""
    from agog.frontend.saving.format import STREAM

    graph = inline_calls(saved.graphs[0])
    captures = dict(zip(graph.inputs[len(saved.specs) :], saved.captures, strict=True))
    for op in (op for op in graph.ops if op.primitive is ops.assign):
        if (capture := captures[op.operands[0]]).role == STREAM:
            problem, cure = "draws from the global random stream", "Take a key as an argument, and pass key="
        else:
            problem = f"writes the Variable {capture.name}"
            cure = "Take the old value as an argument, and return the new one"
        raise ValueError(
            f"it {problem} (at {op.location}), but a library keeps no state. {cure}. If it is a module, call "
            "its eval() before saving it"
        )


def _paths(saved: SavedFunction) -> list[str]:
    """The Python that reaches each tensor among the arguments, and then among the results."""
    from agog.frontend.saving import trees

    arguments, results = (trees.decode(x)[0] for x in (saved.arguments, saved.results))
    named = *zip(saved.parameters, arguments, strict=True), ("out", results)
    return [path for name, template in named for path in trees.slot_paths(template, name)]


def _write(contents: dict[Path, bytes | bytearray]) -> None:
    """Replace the files only once all are written. A program that has the old library loaded keeps that."""
    path = next(iter(contents))
    try:
        with contextlib.ExitStack() as files:
            for path, data in contents.items():
                Path(files.enter_context(replacing(str(path)))).write_bytes(data)
    except OSError as error:
        raise Failure(f"agog: cannot write {path}: {error.strerror or error}") from None
