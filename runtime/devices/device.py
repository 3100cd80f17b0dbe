"""The places where tensors live. GPUs are looked for only when a program asks for one, or for the list."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agog.backend.cpu.target import CpuTarget
from agog.backend.machine import host
from agog.runtime.errors import DeviceError

if TYPE_CHECKING:
    from agog.runtime.cuda.gpu import Gpu

MAX_CPUS = 64
HOST = CpuTarget(host())


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """Where a tensor's memory is, and where ops on it run."""

    name: str
    number: int  # its place among all devices, or -1 if it is none of them
    gpu: Gpu | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[object, ...]:
        return "ANYWHERE" if self is ANYWHERE else (find_device, (self.name,))


CPU = Device("cpu:0", 0)


@functools.cache
def anywhere(gpu: Gpu | None) -> Device:
    """For what lies in this memory, but has no say in where an op runs and is never misplaced: NumPy
    operands and the random stream."""
    return Device("anywhere", -1, gpu)


ANYWHERE = anywhere(None)

known = [CPU]  # the CPUs, and the GPUs if they have been looked for
_looking = threading.RLock()


@functools.cache
def _look_for_gpus() -> str:
    """Add them to the known devices. Returns why there are no more."""
    from agog.runtime.cuda.gpu import OLDEST, find_gpus

    try:
        gpus = find_gpus()
    except DeviceError as error:
        return str(error)
    known.extend(Device(x.name, MAX_CPUS + at, x) for at, x in enumerate(gpus) if x.capability >= OLDEST)
    return "; ".join(
        f"{x.name} ({x.model}) is older than compute capability {'.'.join(map(str, OLDEST))}"
        for x in gpus
        if x.capability < OLDEST
    )


def why_no_more_gpus() -> str:
    with _looking:
        return _look_for_gpus()


@functools.cache
def _has_driver() -> bool:
    from agog.runtime.cuda.driver import is_installed

    return is_installed()


def is_cpu_alone() -> bool:
    """Whether there can be no other device. This starts no GPU."""
    return len(known) == 1 and not _has_driver()


def devices() -> list[Device]:
    """The devices that ops can run on: the CPUs, and then the GPUs."""
    why_no_more_gpus()
    return list(known)


def cpu_count() -> int:
    return sum(device.gpu is None for device in known)


def offer_cpus(count: int) -> None:
    cpus = known[: min(count, cpu_count())]
    known[: cpu_count()] = [*cpus, *(Device(f"cpu:{number}", number) for number in range(len(cpus), count))]


def open_gpus() -> list[Gpu]:
    return [device.gpu for device in known if device.gpu and device.gpu.is_open]


def await_gpus() -> None:
    for gpu in open_gpus():
        gpu.wait()


def find_device(device: Device | str) -> Device:
    if isinstance(device, Device) and (device is ANYWHERE or device in known):
        return device
    if not isinstance(device, Device | str):
        raise TypeError(f"a device is a string such as 'cpu:0', or one of ag.devices(), not {device!r}")
    reason = why_no_more_gpus() if str(device).startswith("cuda") else ""
    for each in known:
        if each.name in (device, f"{device}:0"):
            return each
    if str(device).startswith("cpu:"):
        reason = "for more CPUs, call ag.configure(cpu_devices=...) first"
    raise DeviceError(f"there is no device {device!r}{reason and ': '}{reason}. The devices are {devices()}")
