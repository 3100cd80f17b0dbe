"""Devices, and the list of those that exist.

Accelerators are looked for only when a program names one or asks for the list, since starting a driver is
slow. `PLATFORMS` says how to find each kind.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agog.backend.forks import cached_property, free_at_fork
from agog.runtime.devices.hardware import HOST, Hardware
from agog.runtime.errors import DeviceError

MAX_CPUS = 64


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """Where a tensor's memory is, and where ops on it run.

    Get one from `ag.devices()` or from a tensor's `device`. Whatever takes a device also takes its name,
    such as `"cpu:0"` or `"cuda:1"`.

    Example:
        >>> ag.ones(2, device="cpu").device
        cpu:0
    """

    name: str
    number: int  # unique among the devices; -1 for those that `anywhere` returns
    hardware: Hardware = HOST

    @cached_property
    def is_host(self) -> bool:
        """Whether its tensors lie in the process's own memory, where NumPy can read them."""
        return self.hardware.is_host

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[object, ...]:
        return "ANYWHERE" if self is ANYWHERE else (find_device, (self.name,))


CPU = Device("cpu:0", 0)


@functools.cache
def anywhere(hardware: Hardware) -> Device:
    """The device of uncommitted data in this hardware's memory: NumPy operands and the random stream.

    Such data has no say in where an op runs, and is copied there whatever the device policy.
    """
    return Device("anywhere", -1, hardware)


ANYWHERE = anywhere(HOST)


class Platform(NamedTuple):
    """A kind of accelerator. Its functions import its package, which no other program should pay for."""

    is_installed: Callable[[], bool]  # It must not start the hardware.
    find: Callable[[], tuple[Sequence[Hardware | None], str]]  # None for one that is unusable, and why


def _has_cuda() -> bool:
    from agog.runtime.cuda.driver import is_installed

    return is_installed()


def _find_cuda() -> tuple[Sequence[Hardware | None], str]:
    from agog.runtime.cuda.gpu import usable_gpus

    return usable_gpus()


PLATFORMS = {"cuda": Platform(_has_cuda, _find_cuda)}  # by the prefix of their devices' names

known = [CPU]  # the CPUs, and then the GPUs if they have been looked for
_looking = free_at_fork(threading.RLock())


@functools.cache
def _look_for_gpus() -> str:
    found, reasons = list[Hardware | None](), []
    for platform in PLATFORMS.values():
        hardware, reason = platform.find()
        found += hardware
        reasons.append(reason)
    known.extend(Device(x.name, MAX_CPUS + at, x) for at, x in enumerate(found) if x is not None)
    return "; ".join(filter(None, reasons))


def why_no_more_gpus() -> str:
    """Add the GPUs to `known`, once. Returns why there are none, or why some were left out, or else ""."""
    with _looking:
        return _look_for_gpus()


@functools.cache
def _has_driver() -> bool:
    return any(platform.is_installed() for platform in PLATFORMS.values())


def is_cpu_alone() -> bool:
    """Whether cpu:0 is sure to be the only device. This starts no GPU."""
    return len(known) == 1 and not _has_driver()


def devices() -> list[Device]:
    """The devices that ops can run on: the CPUs, and then the GPUs.

    The first call looks for GPUs. There is one CPU device, unless `ag.configure(cpu_devices=...)` has asked
    for more.

    Example:
        >>> ag.devices()[0]
        cpu:0
    """
    why_no_more_gpus()
    return list(known)


def cpu_count() -> int:
    return sum(device.is_host for device in known)


def offer_cpus(count: int) -> None:
    """Make this the number of CPU devices. Those that stay keep their identity."""
    cpus = known[: min(count, cpu_count())]
    known[: cpu_count()] = [*cpus, *(Device(f"cpu:{number}", number) for number in range(len(cpus), count))]


def open_gpus() -> list[Hardware]:
    """The accelerators that this process has used."""
    return [device.hardware for device in known if not device.is_host and device.hardware.is_open]


def await_gpus() -> None:
    for gpu in open_gpus():
        gpu.wait()


def find_device(device: Device | str) -> Device:
    """The device with this name. "cuda" means "cuda:0", and "cpu" means "cpu:0".

    Raises:
        DeviceError: If there is none. The message says why.
    """
    if isinstance(device, Device) and (device is ANYWHERE or device in known):
        return device
    if not isinstance(device, Device | str):
        raise TypeError(f"a device is a string such as 'cpu:0', or one of ag.devices(), not {device!r}")
    reason = why_no_more_gpus() if str(device).startswith(tuple(PLATFORMS)) else ""
    for each in known:
        if each.name in (device, f"{device}:0"):
            return each
    if str(device).startswith("cpu:"):
        reason = "for more CPUs, call ag.configure(cpu_devices=...) first"
    raise DeviceError(f"there is no device {device!r}{reason and ': '}{reason}. The devices are {devices()}")
