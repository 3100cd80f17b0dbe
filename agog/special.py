"""special."""

from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.spellings.hooks import explain_names as _explain_names

__all__: list[str] = []

_publish(globals())
_explain_names(globals())
