"""Scopes that change how this thread's ops are placed, named and traced."""

from __future__ import annotations

import typing
from collections.abc import Callable, Mapping
from typing import Any

from agog.runtime.context import Policy, context
from agog.runtime.devices.device import ANYWHERE, Device, find_device
from agog.runtime.scope import Scope


def _changing(changes: Mapping[str, Any] | Callable[[], Mapping[str, Any]]) -> Scope:
    return Scope(lambda: context.scope(changes))


def device(device: Device | str | None) -> Scope:
    """Run ops, and make tensors, on a device: "cuda:1", or "cuda" for "cuda:0". With None, ops run where
    their inputs are, as they do by default."""
    found = None if device is None or device is ANYWHERE else find_device(device)

    def changes() -> dict[str, Any]:
        if found is not None and context.trace is not None:
            context.trace.ask_for(found, is_transfer=False)
        return {"device": found}

    return _changing(changes)


def device_policy(policy: Policy) -> Scope:
    """Choose what happens to an input that lies on another device than its op.

    "explicit" raises PlacementError, "warn" copies and warns, "silent" copies, and "silent_for_int32" copies
    int32 alone. The default is "silent".
    """
    if not isinstance(policy, str) or policy not in typing.get_args(Policy):
        raise ValueError(f"a device policy is one of {typing.get_args(Policy)}, not {policy!r}")
    return _changing({"policy": policy})


def name_scope(name: str) -> Scope:
    """Put "name/" before the names of ops, as callbacks, profiles and the IR's locations show them."""
    if not isinstance(name, str):
        raise TypeError(f"a name scope needs a string, not {type(name).__name__}")
    if not name.strip("/"):
        raise ValueError("a name scope needs a name")
    return _changing(lambda: {"name_scope": f"{context.name_scope}{name.strip('/')}/"})


def init_scope() -> Scope:
    """Step out of any trace, and pause any tape: what is inside runs at once, and only when it is traced."""
    return _changing({"trace": None, "tapes": ()})


def run_functions_eagerly(enabled: bool = True) -> Scope:
    """Have staged functions run their Python bodies on each call, for a debugger or a `print`."""
    return _changing({"runs_eagerly": bool(enabled)})
