"""Add an op or a rewrite to the compiler, from outside the package."""

from agog.frontend.extension import Match, constant_value, made_by, primitive, rewrite
from agog.frontend.pickling.public_names import publish as _publish

__all__ = ["Match", "constant_value", "made_by", "primitive", "rewrite"]

_publish(globals())
