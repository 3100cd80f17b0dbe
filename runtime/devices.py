"""The places where tensors live, each with the target that compiles for it."""

from __future__ import annotations

from dataclasses import dataclass

from agog.backend.cpu.target import CpuTarget
from agog.backend.machine import host
from agog.backend.target import Target


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """Where a tensor's memory is, and where ops on it run."""

    name: str
    target: Target

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return find_device, (self.name,)


CPU = Device("cpu:0", CpuTarget(host()))


def devices() -> list[Device]:
    """The devices that ops can run on."""
    return [CPU]


def find_device(device: Device | str) -> Device:
    for known in devices():
        if device is known or (isinstance(device, str) and known.name in (device, f"{device}:0")):
            return known
    raise ValueError(f"there is no device {device!r}; the devices are {devices()}")
