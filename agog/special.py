"""Special functions of real numbers, with SciPy's names and signatures.

They are accurate in the tails too, and have gradients of any order in every real argument. They broadcast,
integers give the default float, and an argument outside the domain gives NaN.
"""

from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.science.special.bessel import i0, i0e, i1, i1e
from agog.frontend.science.special.gamma import (
    beta,
    betaln,
    digamma,
    gamma,
    gammaln,
    gammasgn,
    multigammaln,
    polygamma,
)
from agog.frontend.science.special.incomplete_beta import betainc, betaincc
from agog.frontend.science.special.incomplete_gamma import gammainc, gammaincc
from agog.frontend.science.special.logarithms import entr, expit, log_expit, logit, logsumexp, xlog1py, xlogy
from agog.frontend.science.special.normal import erf, erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri
from agog.frontend.spellings.hooks import explain_names as _explain_names

psi = digamma

__all__ = [
    "beta",
    "betainc",
    "betaincc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_expit",
    "log_ndtr",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "xlog1py",
    "xlogy",
]

_publish(globals())
_explain_names(globals())
