"""The names under which pickles store what agog returns but does not export. Programs need none of them.

Stored pickles hold these names, so they must stay, wherever their definitions move.
"""

import typing as _typing

from agog.frontend.methods import Methods
from agog.frontend.namespace import Info
from agog.frontend.ops.dtypes import FloatInfo, IntegerInfo
from agog.frontend.ops.numpy_names import Grid
from agog.frontend.ops.selection.sets import UniqueAll, UniqueCounts, UniqueInverse
from agog.frontend.ops.selection.sorting import TopK
from agog.frontend.ops.ufuncs import Ufunc
from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.staging.methods import BoundFunction
from agog.frontend.tensor import Array, At
from agog.ir.dtypes import named
from agog.ir.graph import Location
from agog.ir.ops.indexing import Span
from agog.ir.primitive import find_primitive
from agog.runtime.devices.device import find_device
from agog.runtime.profiling.events import Event, _Run
from agog.runtime.profiling.records import Profile, ProfiledGraph

if _typing.TYPE_CHECKING:
    from agog.runtime.profiling.anatomy import _Anatomy, _Block, _Part, _Source
    from agog.runtime.profiling.costs import Cause, Cost, ProfiledFunction
else:

    def __getattr__(name):
        """Loads the classes that only a profile needs, on first use. They set their own `__module__`."""
        if name not in __all__:
            raise AttributeError(f"module 'agog.types' has no attribute {name!r}")
        from agog.runtime.profiling import anatomy, costs

        return getattr(anatomy if name.startswith("_") else costs, name)


__all__ = [
    "Array",
    "At",
    "BoundFunction",
    "Cause",
    "Cost",
    "Event",
    "FloatInfo",
    "Grid",
    "Info",
    "IntegerInfo",
    "Location",
    "Methods",
    "Profile",
    "ProfiledFunction",
    "ProfiledGraph",
    "Span",
    "TopK",
    "Ufunc",
    "UniqueAll",
    "UniqueCounts",
    "UniqueInverse",
    "_Anatomy",
    "_Block",
    "_Part",
    "_Run",
    "_Source",
    "find_device",
    "find_primitive",
    "named",
]

_publish(globals())
