"""Makes functions and classes pickle under their public names, so that their files are free to move."""

from __future__ import annotations

from types import FunctionType
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Given the globals of a public module, make it the `__module__` of what it imports from private ones.

    Pickle stores a function, an op or a class as its `__module__` and `__qualname__`. What several public
    modules export belongs to the first that is loaded, which is `agog` itself.
    """
    home = namespace["__name__"]
    for name, x in namespace.items():
        if callable(x) and getattr(x, "__qualname__", None) == name:
            if _is_private(x.__module__):
                x.__module__ = home
            if isinstance(x, type) and x.__module__ == home:
                _publish_methods(x)


def _publish_methods(cls: type) -> None:
    for member in vars(cls).values():
        if type(member) is FunctionType and member.__qualname__.startswith(f"{cls.__name__}."):
            member.__module__ = cls.__module__
    # A method of a base that has no public name is reached through the first public class that inherits it.
    for base in cls.__mro__:
        for name, member in vars(base).items() if base.__name__.startswith("_") else ():
            if (
                type(member) is FunctionType
                and _is_private(member.__module__)
                and getattr(cls, name) is member
            ):
                member.__module__, member.__qualname__ = cls.__module__, f"{cls.__name__}.{name}"


def _is_private(module: str) -> bool:
    return module.startswith("agog.") and module.count(".") > 1
