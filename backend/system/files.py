"""Where caches go, who may write to a folder, and how a file is replaced or mapped."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
from pathlib import Path


def user_caches() -> Path:
    """The folder in which this user's programs keep their caches."""
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")


def is_private(folder: Path) -> bool:
    """Whether only this user can write to it. Windows' access lists are not read, and are trusted."""
    if sys.platform == "win32":
        return True
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def replace_durably(source: str, target: str, mode: int) -> None:
    """Give a file these permissions and, once it is on the disk, the name of another.

    Windows raises PermissionError if the other is read-only, open or mapped.
    """
    with open(source, "r+b") as file:
        if sys.platform != "win32":
            os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    os.replace(source, target)


def evict_pages(pages: mmap.mmap) -> None:
    """Drop a mapped file from the process's resident memory. Its pages come back if they are read again."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # The process may have locked its memory.
            pages.madvise(mmap.MADV_DONTNEED)
