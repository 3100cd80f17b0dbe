"""What agog's own code reads from, and writes to, a module or an optimiser that is outside the body.

That code is not observed. The object lists the attributes that matter, which are guarded, and compared at the
end.
"""

from __future__ import annotations

import functools
from typing import Any

from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import MISSING, lookup, put_back
from agog.frontend.staging.captures.libraries import Watched, is_library_class
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.observing import containers
from agog.runtime.native.structs import Accessor


def watch(footprint: Footprint, x: Watched) -> None:
    source = footprint.known.get(id(x))
    if source is None:
        return
    for name in x._watched() if footprint.callbacks else ():
        footprint.note_late_read(source, Accessor.ATTRIBUTE, name)
    if (edits := footprint.edits_of(x)).is_guarded:
        return
    edits.is_guarded = True
    footprint.sees_hidden_variables |= x._hides_variables
    own = containers.edited(footprint, vars(x))
    names = footprint.read(source, Accessor.ATTRIBUTE, "__dict__", path=f"vars({source.path})")
    # A new attribute may hold parameters, so guard on how many there were.
    footprint.read(names, Accessor.LENGTH, None, len(own.original) // 2)
    for name in x._watched():
        is_agogs_method = (
            name not in vars(x) and is_library_class(type(x)) and callable(lookup(type(x), name))
        )
        if name not in own.keys and not is_agogs_method:
            footprint.read(source, Accessor.ATTRIBUTE, name)
            own.keys.add(name)
    footprint.at_end.append(functools.partial(_store_changes, footprint, source, dict(vars(x))))


def _store_changes(footprint: Footprint, source: Source, before: dict[str, Any]) -> None:
    """Record the stores that agog's code made, as `eval()` does. The user's own are recorded already."""
    x = source.value
    stored = {each.arguments[0]: each.arguments[-1] for each in footprint.stores if each.target is x}
    for name in dict.fromkeys(x._watched()):
        old, new = before.get(name, MISSING), vars(x).get(name, MISSING)
        if new is not MISSING and new is not stored.get(name, old):
            undo = functools.partial(put_back, vars(x), name, old)
            footprint.store(object.__setattr__, x, (name, new), undo, f"{source.path}.{name}")
