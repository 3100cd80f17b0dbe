"""Finds the origins of the locations in a profile.

Those locations may come from the disk cache. So they are equal to a trace's, but not the same objects, and
they lack the code by which the source pane tells whether a file has been edited.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from agog.frontend.viewer.lineage import Numbering
from agog.ir.graph import Location
from agog.runtime.locations import CallSite


class Places:
    """The origins on each line.

    Args:
        traced: The locations of the ops in the profile's graphs.
        sites: Those of its calls and its causes.
    """

    def __init__(self, numbering: Numbering, traced: Iterable[Location], sites: Iterable[Location]) -> None:
        self._numbering = numbering
        self._sites = {x[:2]: x for x in sites if isinstance(x, CallSite)}
        self._on_line: dict[tuple[str, int], list[int]] = defaultdict(list)
        self._of_op: dict[Location, list[int]] = defaultdict(list)
        for location in traced:
            numbering.origin(location)
        for number, location in enumerate(numbering.origins):
            self._add(number, location)

    def _add(self, number: int, location: Location) -> None:
        self._on_line[location[:2]].append(number)
        self._of_op[location].append(number)

    def of_op(self, location: Location) -> list[int]:
        """The origins with this line, name and module. If no trace has any, it becomes one."""
        # A graph does not know the module that calls its function.
        if found := self._of_op[location] or self._of_op[location._replace(module="")]:
            return found
        on_line = [self._numbering.origins[at] for at in self._on_line[location[:2]]]
        site = self._sites.get(location[:2]) or next(iter(on_line), location)
        named = site._replace(name=location.name, module=location.module)
        self._add(self._numbering.origin(named), named)
        return self._of_op[location]

    def on_line(self, location: Location) -> list[int]:
        """All the origins on its line, of which there is at least one."""
        return self._on_line[location[:2]] or self.of_op(location)

    def new_group(self) -> int:
        return next(self._numbering.groups)
