"""Context managers that change how this thread's ops are placed, named and traced.

Each sets fields of the thread's `runtime.context`, and restores them on exit.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Mapping
from typing import Any

from agog.frontend.staging.captures.notes import note_once
from agog.runtime.context import Policy, context
from agog.runtime.devices.device import ANYWHERE, Device, find_device
from agog.runtime.scope import Scope


def _changing(changes: Mapping[str, Any] | Callable[[], Mapping[str, Any]]) -> Scope:
    return Scope(lambda: context.scope(changes))


def device(device: Device | str | None) -> Scope:
    """Run the ops, and make the tensors, of a `with` block on a device.

    Args:
        device: A device or its name, such as "cuda:1". "cuda" means "cuda:0". None restores the default,
            under which ops run where their inputs are.

    Raises:
        DeviceError: If there is no such device.

    Example:
        >>> with ag.device("cpu"):
        ...     print(ag.zeros(2).device)
        cpu:0
    """
    found = None if device is None or device is ANYWHERE else find_device(device)

    def changes() -> dict[str, Any]:
        if found is not None and context.trace is not None:
            context.trace.ask_for(found, is_transfer=False)
        return {"device": found}

    return _changing(changes)


def device_policy(policy: Policy) -> Scope:
    """Choose what happens, in a `with` block, to an input that is on another device than its op.

    Args:
        policy: "silent", the default, copies the input. "warn" copies it and warns. "explicit" raises
            `PlacementError`. "silent_for_int32" copies an int32 input, and raises for any other.

    Example:
        >>> with ag.device_policy("explicit"):
        ...     ag.ones(2) + ag.ones(2)
        Tensor([2., 2.], dtype=float32)
    """
    if not isinstance(policy, str) or policy not in typing.get_args(Policy):
        raise ValueError(f"a device policy is one of {typing.get_args(Policy)}, not {policy!r}")
    return _changing({"policy": policy})


def name_scope(name: str) -> Scope:
    """Prefix the names of the ops in a `with` block with "name/". Scopes nest.

    The names appear in op callbacks, in profiles and in the IR's locations.

    Example:
        >>> x = ag.ones(2)
        >>> with ag.name_scope("layer"), ag.op_callback(lambda *_, op_name, graph: print(op_name)):
        ...     y = x + x
        layer/add
    """
    if not isinstance(name, str):
        raise TypeError(f"a name scope needs a string, not {type(name).__name__}")
    if not name.strip("/"):
        raise ValueError("a name scope needs a name")
    return _changing(lambda: {"name_scope": f"{context.name_scope}{name.strip('/')}/"})


def init_scope() -> Scope:
    """Run a `with` block eagerly, outside any trace and with every tape paused.

    In a staged function the block runs while the function is traced, and not on later calls.

    Example:
        >>> @ag.function
        ... def f():
        ...     with ag.init_scope():
        ...         print(ag.executing_eagerly())
        >>> f()
        True
        >>> f()
    """
    note_once("enters ag.init_scope()")
    return _changing({"trace": None, "tapes": ()})


def run_functions_eagerly(enabled: bool = True) -> Scope:
    """Make staged functions run their Python bodies on each call in a `with` block, for debugging.

    Example:
        >>> show = ag.function(lambda x: print(x))
        >>> with ag.run_functions_eagerly():
        ...     show(ag.ones(2))
        Tensor([1., 1.], dtype=float32)
    """
    return _changing({"runs_eagerly": bool(enabled)})
