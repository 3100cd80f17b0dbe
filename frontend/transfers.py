"""Copies tensors between devices. A tape records the copy, and sends the gradient back the same way."""

from __future__ import annotations

import functools

from agog.frontend.tensor import Array, Tensor
from agog.runtime.context import context
from agog.runtime.devices.copies import copied, copier
from agog.runtime.devices.device import Device, anywhere
from agog.runtime.executor.execution import run_plan
from agog.runtime.executor.futures import resolved_value
from agog.runtime.native import loader
from agog.runtime.tapes import Pullback, Recording


@functools.cache
def _recording(home: Device) -> Recording:
    def pullback(wanted: bytes, given: bytes) -> Pullback:
        return (lambda gradient: (transfer(gradient, home),)), (0,)

    return Recording([0], [0], (), pullback)


def transfer(x: Array, device: Device) -> Tensor:
    """A copy of `x` on the device."""
    moved: Tensor = loader.alias(x)
    spec = moved._spec.resolved
    for plan in copier(spec, device):
        results = run_plan(plan, (moved._spec.resolved,), [moved])
        assert results is not None
        (moved,) = results
    if context.tapes and spec.dtype.is_inexact and loader.is_watched(context.tapes, x):
        _recording(spec.device).record(context.tapes, [x], (moved,))
    return moved


def migrate(variable: Array, device: Device) -> None:
    """Move a Variable that is tied to no device, such as the random state, into this device's memory."""
    while (value := resolved_value(variable))._spec.device.hardware is not device.hardware:
        loader.replace(variable, value, copied(value, anywhere(device.hardware)))
