"""Random numbers, from the global stream or from explicit keys."""

from agog.frontend.ops.random import (
    bernoulli,
    categorical,
    get_state,
    key,
    normal,
    permutation,
    randint,
    seed,
    set_state,
    split,
    uniform,
)
from agog.frontend.pickling.public_names import publish as _publish

__all__ = [
    "bernoulli",
    "categorical",
    "get_state",
    "key",
    "normal",
    "permutation",
    "randint",
    "seed",
    "set_state",
    "split",
    "uniform",
]

_publish(globals())
