"""Submodules that load on first use.

A `__getattr__` in `agog` itself would be simpler, but CPython caches no attribute of a module that has one,
which adds a quarter to the time of a call such as `ag.exp(x)`.
"""

from __future__ import annotations

import importlib.util
import sys
import threading
from types import ModuleType

from agog.backend.forks import free_at_fork

_lock = free_at_fork(threading.RLock())  # `importlib.util.LazyLoader` has none before Python 3.12.3.


def lazy_module(name: str) -> ModuleType:
    """Return the module of this name. If it is not loaded yet, its code runs on first use."""
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.find_spec(name)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    names = vars(module)

    def loaded() -> ModuleType:
        with _lock:
            if "__getattr__" in names:
                assert spec.loader is not None
                spec.loader.exec_module(module)
                del names["__getattr__"], names["__dir__"]
        return module

    names.update(__getattr__=lambda attribute: getattr(loaded(), attribute), __dir__=lambda: dir(loaded()))
    return module
