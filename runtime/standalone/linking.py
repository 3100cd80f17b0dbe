"""Links an object file into a shared library, with the system's C compiler as the linker."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from agog.backend.machine import host


def find_linker() -> list[str] | None:
    """The command that `CC` names, or else the first C compiler on the path."""
    named = shlex.split(os.environ.get("CC", ""))
    commands = [named] if named else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if shutil.which(command[0])), None)


def shared_library(linker: list[str], code: bytearray, name: str) -> bytes:
    """The contents of a shared library with this file name. A linker that fails is an OSError."""
    if host().is_macos:
        options = ["-install_name", f"@rpath/{name}"]
    else:  # The threads of its pool never end, so `dlclose` must leave their code in place.
        options = ["-Xlinker", f"-soname={name}", "-Wl,-z,nodelete"]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "function.o"), Path(folder, "library")
        source.write_bytes(code)
        command = [*linker, "-shared", str(source), "-o", str(library), *options, "-lm", "-pthread"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode or not library.exists():
            raise OSError(f"{linker[0]} failed: {done.stderr.strip() or f'exit code {done.returncode}'}")
        return library.read_bytes()
