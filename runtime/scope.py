"""`Scope`, the reusable context manager that `ag.device`, `ag.async_scope` and the like return."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator
from typing import Any


class Scope(ContextDecorator):
    """A `with` block or a decorator. It may be kept and entered again, also by several threads at once.

    `make` gives a context manager for each entry.
    """

    def __init__(self, make: Callable[[], AbstractContextManager[None]]) -> None:
        self._make = make
        self._open: dict[int, list[AbstractContextManager[None]]] = {}  # by thread

    def __enter__(self) -> None:
        scope = self._make()
        scope.__enter__()
        self._open.setdefault(threading.get_ident(), []).append(scope)

    def __exit__(self, *exception: Any) -> None:
        scopes = self._open[thread := threading.get_ident()]
        scope = scopes.pop()
        if not scopes:
            del self._open[thread]
        scope.__exit__(*exception)
