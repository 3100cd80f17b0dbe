"""Ops that are public from the start, but whose modules load on first use.

`agog` can have no `__getattr__` (see `frontend/lazy_import.py`). So it holds a placeholder for each such op,
which turns into that op when it is first called or inspected. The object stays the same, so a name that was
imported earlier takes the fast path too.
"""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Callable
from typing import Any

from agog.backend.forks import free_at_fork
from agog.frontend.dispatch.op import Op
from agog.runtime.callee import Callee

_lock = free_at_fork(threading.RLock())


class Placeholder(Op):
    def __init__(self, module: str, name: str) -> None:
        Callee.__init__(self)
        self.__module__, self.__name__, self.__qualname__, self._name = module, name, name, name
        self._home = module  # `publish` changes `__module__`.

    __doc__ = property(lambda self: _loaded(self).__doc__)

    def __getattr__(self, name: str) -> Any:
        return getattr(_loaded(self), name)

    def __dir__(self) -> list[str]:
        return dir(_loaded(self))

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        return _loaded(self)(*args, **kwargs)


class _Function(Op):
    """What the placeholder of a plain function turns into. That function is its `_miss`."""


def _loaded(x: Placeholder) -> Callable[..., Any]:
    found = getattr(importlib.import_module(x._home), x.__name__)
    with _lock:
        if type(x) is Placeholder:
            _turn_into(x, found)
    return x


def _turn_into(x: Any, found: Any) -> None:
    own = {"__module__": x.__module__, "_table": None}
    if isinstance(found, Op):
        vars(x).update(vars(found) | own)
        x._names, x._roles, x.__class__ = found._names, found._roles, type(found)
    else:
        vars(x).update({name: getattr(found, name) for name in functools.WRAPPER_ASSIGNMENTS} | own)
        x.__wrapped__, x._miss, x.__class__ = found, found, _Function
