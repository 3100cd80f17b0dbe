"""The subcommands about this machine: `agog info` and `agog cache`."""

from __future__ import annotations

import platform
from argparse import Namespace
from importlib.metadata import version

from agog.backend import jit
from agog.backend.machine import host
from agog.frontend import VERSION
from agog.frontend.cli.files import Failure, write
from agog.ir.text.printer import FORMAT_VERSION
from agog.runtime.compile import disk_cache
from agog.runtime.context import default_threads
from agog.runtime.devices.device import devices, why_no_more_gpus
from agog.runtime.devices.hardware import HOST

_NO_CACHE = "none, since its folder cannot be made, or others could write to it"


def _sized(sizes: list[int]) -> str:
    return f"{len(sizes)} entries, {sum(sizes) / 1e6:.1f} MB"


def info(_: Namespace) -> None:
    machine, folder = host(), disk_cache.folder()
    try:
        threads = default_threads()
    except ValueError as error:
        raise Failure(f"agog: {error}") from None
    gpus = [x.hardware.description for x in devices() if not x.is_host]
    rows = {
        "agog": f"{VERSION}, IR text version {FORMAT_VERSION}",
        "Python": f"{platform.python_version()}, numpy {version('numpy')}, {jit.VERSION}",
        "CPU": f"{HOST.description}, vectors of {machine.vector_bits} bits, {threads} threads",
        "GPU": "; ".join([*gpus, why_no_more_gpus()]).removesuffix("; "),
        "devices": ", ".join(map(str, devices())),
        "cache": _NO_CACHE if folder is None else f"{folder} ({_sized(disk_cache.sizes())})",
    }
    write("-", "".join(f"{name:9}{text}\n" for name, text in rows.items()))


def cache(options: Namespace) -> None:
    if (folder := disk_cache.folder()) is None:
        raise Failure(f"agog: the disk cache is {_NO_CACHE}")
    try:
        text = folder if options.action == "path" else f"removed {_sized(disk_cache.clear())} from {folder}"
    except OSError as error:
        raise Failure(f"agog: cannot clear {folder}: {error.strerror}") from None
    write("-", f"{text}\n")
