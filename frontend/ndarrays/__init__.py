"""Lets NumPy's arrays keep NumPy's meaning in a staged function and under the transforms.

An array whose elements are traced or watched is replaced by a *stand-in* (`array.py`): a `Cell` that holds a
tensor, and the chain of views that leads from it (`views.py`). A write gives the cell a new tensor, so the IR
stays pure, and the passes that update in place do the rest.

An array that the code makes, such as by `np.zeros`, stays NumPy's own until such a value is written into it.
It then gets a *shadow* (`shadows/`), which takes its place in each instruction (`routing.py`).

`calling.py` sends NumPy's functions to the table in `functions/`. This package loads on first use.
"""

from agog.frontend.ndarrays import (
    array,
    calling,
    iterators,
    methods,
    results,
    routing,
    shadows,
    stepper,
    views,
)

__all__ = ["array", "calling", "iterators", "results", "routing", "shadows", "stepper", "views"]

methods.define()
