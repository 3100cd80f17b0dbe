"""The cache on disk, of the native core, of kernels and of whole plans.

An entry is one checksummed file. A damaged file, or a folder that cannot be used, is only a miss. Every key
covers agog's sources, and all but a kernel's cover Python's version. The files hold machine code that will be
run, so a folder that other users could write to is not used.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import threading
from pathlib import Path

from agog.backend.system.files import is_private, user_caches
from agog.runtime.profiling.counters import counters

MAGIC = b"agog cache 1\n"
SUFFIX = ".agog"
MAX_BYTES = 256 << 20
_CHECK_SIZE_EVERY = 64  # stores

_stores = 0


@functools.cache
def _environment() -> bytes:
    """A digest of agog's sources."""
    digest = hashlib.sha256()
    package = Path(__file__).parents[2]
    for part in "ir", "passes", "backend", "runtime":
        for place, _, names in sorted(os.walk(package / part)):  # pathlib would slow every import.
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(f"{place}/{name}", "rb", buffering=0) as source:
                    digest.update(source.read())
    return digest.digest()


def key(kind: str, description: str) -> str:
    """The name of the entry for something compiled from `description`."""
    text = description if kind == "kernel" else sys.version + description  # A kernel never calls CPython.
    return f"{kind}-{hashlib.sha256(_environment() + text.encode()).hexdigest()[:40]}"


@functools.cache
def folder() -> Path | None:
    """The cache's folder, which is made if need be. None if that fails, or if it is not private."""
    try:
        path = Path(os.environ.get("AGOG_CACHE_DIR") or user_caches() / "agog")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path.absolute() if is_private(path) else None
    except (OSError, RuntimeError, ValueError):
        return None


def _header(key: str, payload: bytes) -> bytes:
    return MAGIC + hashlib.sha256(key.encode() + payload).digest()


def load(key: str) -> bytes | None:
    if (root := folder()) is None:
        return None
    try:
        content = (root / (key + SUFFIX)).read_bytes()
    except OSError:
        return None
    payload = content[len(MAGIC) + 32 :]
    if not content.startswith(_header(key, payload)):
        return None
    counters.disk_cache_hits += 1
    return payload


def store(key: str, payload: bytes) -> None:
    global _stores
    if (root := folder()) is None:
        return
    draft = root / f"{key}.{os.getpid()}.{threading.get_ident()}{SUFFIX}"
    try:
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_header(key, payload) + payload)
        draft.replace(root / (key + SUFFIX))
        if _stores % _CHECK_SIZE_EVERY == 0:
            _trim(root)
        _stores += 1
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def _trim(root: Path) -> None:
    """If the folder is too large, delete the entries that were read longest ago."""
    files = sorted((status.st_atime, status.st_size, path) for path, status in _entries(root).items())
    total = sum(size for _, size, _ in files)
    if total > MAX_BYTES:
        for _, size, path in files:
            if total <= MAX_BYTES * 3 // 4:
                break
            os.unlink(path)
            total -= size


def _entries(root: Path | None) -> dict[str, os.stat_result]:
    found = {}
    for entry in list(os.scandir(root)) if root else ():
        if entry.name.endswith(SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # Another process has just renamed or deleted it.
                found[entry.path] = entry.stat()
    return found


def sizes() -> list[int]:
    """The bytes of each entry."""
    return [status.st_size for status in _entries(folder()).values()]


def clear() -> list[int]:
    """Delete every entry and nothing else. Returns their sizes."""
    removed = []
    for path, status in _entries(folder()).items():
        with contextlib.suppress(FileNotFoundError):  # Another process was first.
            os.unlink(path)
            removed.append(status.st_size)
    return removed
