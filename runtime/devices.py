"""The places where tensors live, each with the target that compiles for it."""

from __future__ import annotations

from dataclasses import dataclass

from agog.backend.cpu.target import CpuTarget
from agog.backend.machine import host
from agog.backend.target import Target
from agog.runtime.errors import DeviceError


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """Where a tensor's memory is, and where ops on it run."""

    name: str
    target: Target
    number: int  # its place among all devices

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[object, ...]:
        return "ANYWHERE" if self is ANYWHERE else (find_device, (self.name,))


CPU = Device("cpu:0", CpuTarget(host()), 0)

# For what has no say in where an op runs, and is never misplaced: NumPy operands and the random stream.
ANYWHERE = Device("anywhere", CPU.target, -1)

_devices = [CPU]


def devices() -> list[Device]:
    """The devices that ops can run on."""
    return list(_devices)


def offer_cpus(count: int) -> None:
    del _devices[count:]
    _devices.extend(Device(f"cpu:{number}", CPU.target, number) for number in range(len(_devices), count))


def find_device(device: Device | str) -> Device:
    if not isinstance(device, Device | str):
        raise TypeError(f"a device is a string such as 'cpu:0', or one of ag.devices(), not {device!r}")
    if device is ANYWHERE:
        return ANYWHERE
    for known in _devices:
        if device is known or known.name in (device, f"{device}:0"):
            return known
    cure = ". For more, call ag.configure(cpu_devices=...) first" if str(device).startswith("cpu:") else ""
    raise DeviceError(f"there is no device {device!r}; the devices are {devices()}{cure}")
