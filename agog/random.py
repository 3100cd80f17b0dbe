"""Random numbers.

A function draws from one global stream, which `seed` restarts. Given `key=`, it is a pure function of that
key instead, as in JAX. Either way, eager and staged code draw the same numbers.
"""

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
from agog.frontend.spellings.hooks import explain_names as _explain_names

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
_explain_names(globals())
