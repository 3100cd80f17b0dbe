"""Chooses the device of a call, and applies the device policy to inputs that lie on another."""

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
    """The device that a program asks for. A transfer, such as `to_device`, may copy under any policy."""

    device: Device
    is_transfer: bool


def default_device() -> Device:
    """Where new data goes."""
    return context.device or CPU


def choose_device(
    name: str, specs: Sequence[Spec | None], written: Sequence[int], request: Request | None
) -> Device:
    """The device for a call with these inputs, of which it writes those numbered in `written`.

    The first of these that exists wins: the device of the Variables that it writes, the request, the thread's
    device scope, the first input's that is on a GPU, the first input's, and cpu:0.
    """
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
    """Whether an input is committed to another device, so that the policy decides if it may be copied."""
    return spec.device is not device and spec.device is not None and spec.device.number >= 0


def is_in_reach(spec: Spec, device: Device, is_written: bool) -> bool:
    """Whether a plan on this device can take the input with no copy.

    It can if the two share their memory. It can also read an uncommitted scalar of the host, which it passes
    to kernels as a parameter.
    """
    assert spec.device is not None
    return spec.device.hardware is device.hardware or (
        spec.device is ANYWHERE and not spec.shape and not is_written
    )


def allow_copy(name: str, spec: Spec, device: Device) -> None:
    """Raise or warn, if the thread's policy says so, before a misplaced input is copied."""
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
