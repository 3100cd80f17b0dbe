"""Probability distributions, with the names and arguments of `scipy.stats`.

Call a method with the parameters, as in `norm.logpdf(x, loc, scale)`, or fix them first, as in
`norm(loc, scale).logpdf(x)`. Arguments broadcast. A parameter outside its domain gives NaN.
"""

from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.science.stats.counts import bernoulli, binom, nbinom, poisson
from agog.frontend.science.stats.gamma_beta import beta, chi2, gamma
from agog.frontend.science.stats.location_scale import (
    cauchy,
    expon,
    laplace,
    logistic,
    lognorm,
    norm,
    uniform,
)
from agog.frontend.science.stats.multivariate import dirichlet, multinomial, multivariate_normal
from agog.frontend.science.stats.student import t
from agog.frontend.spellings.hooks import explain_names as _explain_names

__all__ = [
    "bernoulli",
    "beta",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "laplace",
    "logistic",
    "lognorm",
    "multinomial",
    "multivariate_normal",
    "nbinom",
    "norm",
    "poisson",
    "t",
    "uniform",
]

_publish(globals())
_explain_names(globals())
