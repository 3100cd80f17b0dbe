"""Which device a call runs on, and what becomes of inputs that lie elsewhere."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from agog.ir.dtypes import i32
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE, CPU, Device
from agog.runtime.errors import PlacementError
from agog.runtime.locations import user_frame, user_location
from agog.runtime.storage import Spec


class Request(NamedTuple):
    """The device that a program asks for. A transfer, such as `to_device`, copies whatever the policy."""

    device: Device
    is_transfer: bool


def default_device() -> Device:
    """Where new data goes."""
    return context.device or CPU


def choose_device(
    name: str, specs: Sequence[Spec | None], written: Sequence[int], request: Request | None
) -> Device:
    placed = {
        number: spec.device
        for number, spec in enumerate(specs)
        if spec and spec.device and spec.device.number >= 0
    }
    homes = {placed[number] for number in written if number in placed}
    if len(homes) > 1:
        raise PlacementError(
            f"{name} writes Variables on {' and '.join(sorted(map(str, homes)))}, but one call runs on one "
            f"device (at {user_location()}). Write them in separate calls"
        )
    if homes:
        return homes.pop()
    usual = max(placed.values(), key=lambda device: not device.is_host, default=CPU)
    return request.device if request else context.device or usual


def is_misplaced(spec: Spec, device: Device) -> bool:
    """Whether the policy has a say."""
    return spec.device is not device and spec.device is not None and spec.device.number >= 0


def is_in_reach(spec: Spec, device: Device, is_written: bool) -> bool:
    """Whether a plan on this device can take it as it is. A launch takes a single number from the host."""
    assert spec.device is not None
    return spec.device.hardware is device.hardware or (
        spec.device is ANYWHERE and not spec.shape and not is_written
    )


def allow_copy(name: str, spec: Spec, device: Device) -> None:
    """Apply the thread's policy to an input that is misplaced."""
    policy = context.policy
    if policy == "silent" or (policy == "silent_for_int32" and spec.dtype is i32):
        return
    problem = f"{name} runs on {device}, but its input {spec.type} is on {spec.device}"
    if policy != "warn":
        raise PlacementError(
            f"{problem}, and the device policy is {policy!r} (at {user_location()}). "
            f"Move it with x.to_device('{device}')"
        )
    warnings.warn(f"{problem}, so it is copied", stacklevel=user_frame()[1])
