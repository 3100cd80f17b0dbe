"""Counts the retraces of a staged function, and warns once, naming the cause, when there are many."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Hashable
from typing import Any

from agog.frontend.staging.captures.guards import Change
from agog.frontend.staging.signature import ArgumentKey
from agog.runtime.bounded import Bounded
from agog.runtime.locations import user_frame
from agog.runtime.profiling.profiles import note_first_trace, note_retrace

RETRACES_BEFORE_WARNING = 5
MAX_CAUSES = 1024


class Retraces:
    """The retraces of one function. Those for a new `self`, or for a size that may vary, do not count."""

    def __init__(self, name: str) -> None:
        self._name, self._count = name, 0
        self._latest: dict[str, ArgumentKey] | None = None
        # For each cause of a trace, the first key that it had. Both are hashed, to keep no argument alive.
        self._first_keys: Bounded[int, int] = Bounded(MAX_CAUSES)

    def note(
        self, key: Hashable, argument_keys: dict[str, ArgumentKey], change: Change | None, is_method: bool
    ) -> None:
        """Note a new trace, and the `change` to a capture that caused it, if one did.

        `key` is the call's whole key. `argument_keys` leave out the sizes that an input signature lets vary.
        """
        reason = hash((*(each.key for each in argument_keys.values()), change and (change.path, change.new)))
        if reason not in self._first_keys:
            self._first_keys[reason] = hash(key)
        if self._first_keys.get(reason) != hash(key):
            problem = (
                "It was traced and compiled again, because a size that its signature leaves open changed"
            )
            note_retrace(self._name, problem, "Keep it above 1, and do not use it where Python needs an int")
            return  # It only repeats an earlier trace for other sizes, which is no cause for a warning.
        latest, self._latest = self._latest, argument_keys
        if latest is None:
            return
        if change is not None:
            is_argument = re.split(r"[.\[]", change.path)[0] in argument_keys
            cause = (
                f"the {'argument' if is_argument else 'captured'} {change.path} changed{_how(*change[1:])}"
            )
            cure = "Keep it in an ag.Variable or a tensor of one shape, and do not use it as a size or a key"
        else:
            name, old, new = difference(latest, argument_keys)
            if not name or (is_method and name == next(iter(argument_keys))):
                return  # Each object has traces of its own.
            cause = f"the argument {name} changed{_how(old.shown, new.shown)}"
            cure = (
                "Pad it to a few fixed shapes, or give an input_signature with None for the sizes that vary"
                if new.has_tensors
                else "A number is passed at run time unless the body needs its value, as a size or a key does"
            )
        self._count_one(cause, cure)

    def note_first(self, function: Any) -> None:
        """Note the first trace, which is of this Python function."""
        if code := getattr(inspect.unwrap(function), "__code__", None):
            note_first_trace(self, self._name, (code.co_filename, code.co_firstlineno))

    def note_uncached(self, why: str) -> None:
        """Note a trace that can serve no later call."""
        self._count_one(f"it {why}", "Do that outside the function")

    def _count_one(self, cause: str, cure: str) -> None:
        self._count += 1
        note_retrace(self._name, f"It was traced and compiled again, because {cause}", cure)
        if self._count == RETRACES_BEFORE_WARNING:
            message = f"{self._name} has been retraced {self._count} times, last because {cause}. {cure}."
            warnings.warn(message, stacklevel=user_frame()[1])


def _how(old: str, new: str) -> str:
    return f" from {old} to {new}" if old != new else f" to another object, also {new}" if new else ""


def difference(
    old: dict[str, ArgumentKey], new: dict[str, ArgumentKey]
) -> tuple[str, ArgumentKey, ArgumentKey]:
    """The first argument in which two calls differ, and its two keys. The name is empty if none differs."""
    absent = ArgumentKey(None, "nothing", False)
    for name in {**old, **new}:
        if old.get(name, absent).key != new.get(name, absent).key:
            return name, old.get(name, absent), new.get(name, absent)
    return "", absent, absent
