"""The table of NumPy's functions. An entry takes NumPy's arguments, and computes with agog's ops.

`ufuncs.py` asks NumPy for the dtypes. `shared.py` lists the functions that agog has under the same names.
The others need code of their own: `viewing.py`, `creating.py`, `reducing.py`, `updating.py` and `others.py`.
"""

from agog.frontend.ndarrays.functions import creating, others, reducing, shared, updating, viewing
from agog.frontend.ndarrays.functions.table import TABLE

__all__ = ["TABLE", "creating", "others", "reducing", "shared", "updating", "viewing"]
