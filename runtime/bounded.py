"""A dict with a size limit, for caches."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Bounded(OrderedDict[K, V]):
    """Evicts the item that was inserted first when it would hold more than `limit`. Reads do not count."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > self.limit:
            with contextlib.suppress(KeyError):  # Another thread may have emptied it.
                self.popitem(last=False)
