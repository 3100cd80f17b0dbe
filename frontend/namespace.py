"""The Array API's entry points for library-neutral code: `__array_namespace__` and its inspection API."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from agog.frontend.ops.dtypes import isdtype
from agog.ir.dtypes import BY_NAME, DType, i64
from agog.ir.types import MAX_RANK
from agog.runtime.context import settings
from agog.runtime.devices.device import Device, devices, find_device
from agog.runtime.devices.placement import default_device

VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


def namespace_for(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in VERSIONS:
        raise ValueError(f"the Array API has no version {api_version!r} here, only {', '.join(VERSIONS)}")
    return sys.modules["agog"]


class Info:
    """The library's capabilities, devices and dtypes. Every device has the same dtypes.

    Example:
        >>> ag.__array_namespace_info__().capabilities()["boolean indexing"]
        True
    """

    def capabilities(self) -> dict[str, Any]:
        """Return the optional features that agog has. Data-dependent shapes work only eagerly.

        Example:
            >>> ag.__array_namespace_info__().capabilities()["data-dependent shapes"]
            True
        """
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """Return the device on which this thread makes new tensors.

        Example:
            >>> print(ag.__array_namespace_info__().default_device())
            cpu:0
        """
        return default_device()

    def devices(self) -> tuple[Device, ...]:
        """Return the available devices, as `ag.devices` does.

        Example:
            >>> print(ag.__array_namespace_info__().devices()[0])
            cpu:0
        """
        return tuple(devices())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """Return the dtypes that Python numbers become, and the dtype of indices.

        Example:
            >>> print(ag.__array_namespace_info__().default_dtypes()["real floating"])
            float32
        """
        if device is not None:
            find_device(device)
        real = settings.default_float
        return {"real floating": real, "complex floating": real.complex, "integral": i64, "indexing": i64}

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Return the standard's dtypes by name, which leaves out float16 and bfloat16.

        Args:
            device: Any available device. It makes no difference.
            kind: Keep only the dtypes of this kind, as in `ag.isdtype`.

        Example:
            >>> list(ag.__array_namespace_info__().dtypes(kind="real floating"))
            ['float32', 'float64']
        """
        if device is not None:
            find_device(device)
        return {
            name: x for name, x in BY_NAME.items() if not x.is_half and (kind is None or isdtype(x, kind))
        }


def __array_namespace_info__() -> Info:
    """Return an object that describes the library's capabilities, devices and dtypes.

    Example:
        >>> print(ag.__array_namespace_info__().default_dtypes()["indexing"])
        int64
    """
    return Info()
