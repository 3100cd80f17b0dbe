"""Trees: any nesting of tuples, lists, dicts, named tuples, dataclasses and None."""

from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.tree import leaves, map, register

__all__ = ["leaves", "map", "register"]

_publish(globals())
