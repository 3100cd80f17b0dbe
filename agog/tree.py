"""Functions on trees, which JAX calls pytrees.

A tree is any nesting of tuples, lists, dicts, named tuples, dataclasses, registered classes and None.
Anything else in it is a leaf.
"""

from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.tree import leaves, map, register

__all__ = ["leaves", "map", "register"]

_publish(globals())
