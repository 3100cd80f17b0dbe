"""All that differs between Linux, macOS and Windows, and the check that agog knows the one that is running.

`libc.py` is for generated code, and follows the machine that it is generated for. The other modules are for
Python, and follow this process. `agog` imports this one before NumPy and LLVM, so it must run everywhere.
"""

import os
import sys

# For each `sys.platform`: the system's name, and its names for the processors that agog has code for.
_KNOWN = {
    "linux": ("Linux", ("x86_64", "aarch64")),
    "darwin": ("macOS", ("arm64", "x86_64")),
    "win32": ("Windows", ("AMD64",)),
}


def _processor() -> str:
    """The one that Python was built for, which the machine may be emulating."""
    if sys.platform == "win32":
        return sys.version.rpartition("(")[2].partition(")")[0]  # It ends like "[MSC v.1944 64 bit (AMD64)]".
    return os.uname().machine


def _fault() -> str | None:
    if sys.platform not in _KNOWN:
        return f"it needs Linux, macOS or Windows, and this is {sys.platform}"
    name, processors = _KNOWN[sys.platform]
    if _processor() not in processors:
        return f"on {name} it needs an {' or '.join(processors)} processor, and this is {_processor()}"
    return None


if _reason := _fault():
    raise ImportError(f"agog cannot run here: {_reason}")
