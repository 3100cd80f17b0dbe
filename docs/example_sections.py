"""Makes the API reference show a docstring's `Example:` section as a Python session.

Griffe, which reads the docstrings for the site, does that only for a section that is called `Examples:`.
"""

import re
from typing import Any

import griffe


class ExampleSections(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
