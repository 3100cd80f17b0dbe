"""Random numbers.

A function draws from one global stream, which `seed` restarts. Given `key=`, it is a pure function of that
key instead, as in JAX. Either way, eager and staged code draw the same numbers.
"""

import typing as _typing

from agog.frontend.ops.placeholders import Placeholder as _Placeholder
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

if _typing.TYPE_CHECKING:
    from agog.frontend.science.sampling.choosing import choice
    from agog.frontend.science.sampling.counts import binomial, negative_binomial, poisson
    from agog.frontend.science.sampling.gammas import beta, dirichlet, gamma, loggamma, t
    from agog.frontend.science.sampling.keys import fold_in
    from agog.frontend.science.sampling.location_scale import exponential, gumbel, laplace
    from agog.frontend.science.sampling.normals import multivariate_normal, truncated_normal
else:
    for _module, _names in {
        "choosing": "choice",
        "counts": "binomial negative_binomial poisson",
        "gammas": "beta dirichlet gamma loggamma t",
        "keys": "fold_in",
        "location_scale": "exponential gumbel laplace",
        "normals": "multivariate_normal truncated_normal",
    }.items():
        for _name in _names.split():
            globals()[_name] = _Placeholder(f"agog.frontend.science.sampling.{_module}", _name)

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "choice",
    "dirichlet",
    "exponential",
    "fold_in",
    "gamma",
    "get_state",
    "gumbel",
    "key",
    "laplace",
    "loggamma",
    "multivariate_normal",
    "negative_binomial",
    "normal",
    "permutation",
    "poisson",
    "randint",
    "seed",
    "set_state",
    "split",
    "t",
    "truncated_normal",
    "uniform",
]

_publish(globals())
_explain_names(globals())
