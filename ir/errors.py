"""`IRError`, which type rules raise, and the names by which the IR refers to Python's own exceptions."""

from __future__ import annotations

import builtins
import weakref


class IRError(ValueError):
    """A graph, or an operation being added to one, breaks a rule of the IR; or IR text is malformed.

    For text, `line` and `column` count from 1, and `problem` is the message without them.
    """

    __module__ = "agog.errors"
    line: int | None = None
    column: int | None = None
    problem: str = ""


def require(condition: object, message: str) -> None:
    if not condition:
        raise IRError(message)


_classes: weakref.WeakValueDictionary[str, type[BaseException]] = weakref.WeakValueDictionary()


def name_for(cls: type[BaseException]) -> str:
    """A name by which `error_named` finds this class for as long as it lives."""
    name = cls.__name__
    if vars(builtins).get(name) is cls:
        return name
    name = f"{cls.__module__}.{cls.__qualname__}"
    while _classes.setdefault(name, cls) is not cls:
        name += "'"
    return name


def error_named(name: str, message: str) -> BaseException:
    """An exception with the message, if there is one. A class that this process lacks gives RuntimeError."""
    cls = _classes.get(name) or vars(builtins).get(name)
    if not (isinstance(cls, type) and issubclass(cls, BaseException)):
        return RuntimeError(f"{name}: {message}")
    error = cls.__new__(cls)  # The `__init__` of a user's class may take other arguments.
    error.args = (message,) if message else ()
    return error
