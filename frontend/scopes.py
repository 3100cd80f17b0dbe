"""Scopes that change how this thread's ops are placed, named and traced."""

from __future__ import annotations

import threading
import typing
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ContextDecorator
from typing import Any

from agog.runtime.context import Policy, context
from agog.runtime.devices import ANYWHERE, Device, find_device


class Scope(ContextDecorator):
    """A `with` block or a decorator. It may be kept and entered again, also by several threads at once."""

    def __init__(self, changes: Mapping[str, Any] | Callable[[], Mapping[str, Any]]) -> None:
        self._changes = changes
        self._open: dict[int, list[AbstractContextManager[None]]] = {}  # by thread

    def __enter__(self) -> None:
        scope = context.scope(self._changes)
        scope.__enter__()
        self._open.setdefault(threading.get_ident(), []).append(scope)

    def __exit__(self, *exception: object) -> None:
        scopes = self._open[thread := threading.get_ident()]
        scopes.pop().__exit__(None, None, None)
        if not scopes:
            del self._open[thread]


def device(device: Device | str | None) -> Scope:
    """Run ops, and make tensors, on a device: "cpu:1", or "cpu" for "cpu:0". With None, ops run where their
    inputs are, as they do by default."""
    found = None if device is None or device is ANYWHERE else find_device(device)

    def changes() -> dict[str, Any]:
        if found is not None and context.trace is not None:
            context.trace.ask_for(found, is_transfer=False)
        return {"device": found}

    return Scope(changes)


def device_policy(policy: Policy) -> Scope:
    """Choose what happens to an input that lies on another device than its op.

    "explicit" raises PlacementError, "warn" copies and warns, "silent" copies, and "silent_for_int32" copies
    int32 alone. The default is "silent".
    """
    if not isinstance(policy, str) or policy not in typing.get_args(Policy):
        raise ValueError(f"a device policy is one of {typing.get_args(Policy)}, not {policy!r}")
    return Scope({"policy": policy})


def name_scope(name: str) -> Scope:
    """Put "name/" before the names of ops, as callbacks, profiles and the IR's locations show them."""
    if not isinstance(name, str):
        raise TypeError(f"a name scope needs a string, not {type(name).__name__}")
    if not name.strip("/"):
        raise ValueError("a name scope needs a name")
    return Scope(lambda: {"name_scope": f"{context.name_scope}{name.strip('/')}/"})


def init_scope() -> Scope:
    """Step out of any trace, and pause any tape: what is inside runs at once, and only when it is traced."""
    return Scope({"trace": None, "tapes": ()})


def run_functions_eagerly(enabled: bool = True) -> Scope:
    """Have staged functions run their Python bodies on each call, for a debugger or a `print`."""
    return Scope({"runs_eagerly": bool(enabled)})
