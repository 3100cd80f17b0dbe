"""Trees: any nesting of tuples, lists, dicts, named tuples, dataclasses and None."""

from agog.frontend.tree import leaves, map, register

__all__ = ["leaves", "map", "register"]
