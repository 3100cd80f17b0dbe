"""What code that is written for any Array API library may ask of this one."""

from __future__ import annotations

import sys
import warnings
from types import ModuleType
from typing import Any

from agog.frontend.ops.dtypes import isdtype
from agog.ir.dtypes import BY_NAME, DType, i64
from agog.ir.types import MAX_RANK
from agog.runtime.context import settings
from agog.runtime.devices.device import Device, devices, find_device
from agog.runtime.devices.placement import default_device
from agog.runtime.locations import user_frame

VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


def _warn_of_lost_writes() -> None:
    """`oaconvolve` adds its overlaps with `+=` on a slice. That only rebinds a name, which no op can tell
    from a sound `+=`, so the warning comes when SciPy asks for the namespace."""
    (frame, level), is_affected = user_frame(), False
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("scipy."):
        is_affected = is_affected or frame.f_code.co_name == "oaconvolve"
        frame, level = frame.f_back, level + 1
    if is_affected:
        warnings.warn(
            "scipy.signal.oaconvolve gives wrong answers on tensors: it writes to a slice, which never "
            "changes the tensor that it came from. Use scipy.signal.fftconvolve, or pass np.asarray(x)",
            stacklevel=level,
        )


def namespace_for(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in VERSIONS:
        raise ValueError(f"the Array API has no version {api_version!r} here, only {', '.join(VERSIONS)}")
    _warn_of_lost_writes()
    return sys.modules["agog"]


class Info:
    """The library's capabilities, devices and dtypes. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Masks and shapes that depend on data work eagerly, and not in a trace."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """Where this thread's new tensors go."""
        return default_device()

    def devices(self) -> tuple[Device, ...]:
        """See `ag.devices`."""
        return tuple(devices())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """The dtypes that Python numbers become, and that of indices."""
        if device is not None:
            find_device(device)
        real = settings.default_float
        return {"real floating": real, "complex floating": real.complex, "integral": i64, "indexing": i64}

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name, or those of a kind as in `ag.isdtype`. Halves are not among them."""
        if device is not None:
            find_device(device)
        return {
            name: x for name, x in BY_NAME.items() if not x.is_half and (kind is None or isdtype(x, kind))
        }


def __array_namespace_info__() -> Info:
    """An object that tells the library's capabilities, devices and dtypes."""
    return Info()
