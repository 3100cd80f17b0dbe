"""The table of NumPy's functions. An entry takes NumPy's arguments, and computes with agog's ops.

`ufuncs.py` asks NumPy for the dtypes. `shared.py` lists the functions that agog has under the same names.
The other files have those that need code of their own.
"""

from agog.frontend.ndarrays.functions import (
    algebra,
    asking,
    composed,
    creating,
    others,
    reducing,
    shared,
    updating,
    viewing,
)
from agog.frontend.ndarrays.functions.table import TABLE

__all__ = [
    "TABLE",
    "algebra",
    "asking",
    "composed",
    "creating",
    "others",
    "reducing",
    "shared",
    "updating",
    "viewing",
]
