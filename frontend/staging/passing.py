"""What a staged function has learnt about how to pass its arguments and its numbers.

At first each argument is in the call's key, with its numbers as constants and its objects by identity. An
argument moves out of the key, to be found *by path* as a capture is, once the body writes to it, or only its
numbers or plain objects have changed. It moves back for good if its traces depend on its very value.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable

from agog.frontend.staging.signature import BoundCall, Passing
from agog.runtime.bounded import Bounded
from agog.runtime.native.structs import MAX_SKIPPED

MAX_OUTLINES = 1024


class History:
    """What the calls of one function have shown so far.

    Attributes:
        passing: How to bind the next call. It is replaced, and never changed.
        changing: The paths of the numbers that have been seen to change, such as "self.t".
    """

    def __init__(self, signature: inspect.Signature) -> None:
        self.passing = Passing()
        self.changing: set[str] = set()
        self._signature = signature
        self._keyed: set[str] = set()
        # For each argument's name and outline, its last key and numbers. Hashes keep nothing alive.
        self._keys: Bounded[tuple[str, int], tuple[int, dict[str, int]]] = Bounded(MAX_OUTLINES)

    def learn_from_miss(self, call: BoundCall) -> bool:
        """Compare a call that has no trace with earlier ones. Returns whether it must be bound again."""
        moved = set()
        for name, key in call.key:
            if name in call.by_path or name in self._keyed:
                continue
            outline, numbers = call.outline(name)
            last = self._keys.get((name, outline))
            self._keys[name, outline] = hash(key), numbers
            if last is not None and last[0] != hash(key):
                moved.add(name)
                self.changing.update(path for path, bits in numbers.items() if last[1].get(path) != bits)
        return self.move(by_path=moved)

    def move(
        self, by_path: Iterable[str] = (), uncopied: Iterable[str] = (), keyed: Iterable[str] = ()
    ) -> bool:
        """Change how some arguments are passed, and return whether any was not passed so already."""
        old = self.passing
        self._keyed |= set(keyed) - old.uncopied
        kept = old.uncopied.union(uncopied)
        new = Passing(old.by_path.union(by_path) - self._keyed | kept, kept)
        self.passing = old if new == old else new
        return new != old

    def skipped(self) -> tuple[list[int], list[str]]:
        """The positions and the keywords by which the arguments that go by path may be given."""
        positions, keywords = [], []
        for at, (name, parameter) in enumerate(self._signature.parameters.items()):
            parts = (x[len(name) + 1 : -1] for x in self.passing.by_path if x.startswith(f"{name}["))
            if parameter.kind is parameter.VAR_POSITIONAL:
                positions += [at + int(part) for part in parts]
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords += [part[1:-1] for part in parts]
            elif name in self.passing.by_path:
                positions += [at] * (parameter.kind is not parameter.KEYWORD_ONLY)
                keywords += [name] * (parameter.kind is not parameter.POSITIONAL_ONLY)
        return [at for at in positions if at < MAX_SKIPPED], keywords
