"""Linear algebra. Matrices are the last two axes of a tensor; any others are a batch, and broadcast.

Unlike NumPy, nothing here raises for a matrix that is singular or otherwise unfit. Its result holds
infinities or NaN, and the rest of the batch is unaffected.
"""

from agog.frontend.ops.linalg.exponential import expm
from agog.frontend.ops.linalg.factored import cho_factor, cho_solve, lu_factor, lu_solve
from agog.frontend.ops.linalg.factorisations import EigResult as EigResult
from agog.frontend.ops.linalg.factorisations import LstsqResult as LstsqResult
from agog.frontend.ops.linalg.factorisations import QRResult as QRResult
from agog.frontend.ops.linalg.factorisations import SlogdetResult as SlogdetResult
from agog.frontend.ops.linalg.factorisations import SVDResult as SVDResult
from agog.frontend.ops.linalg.factorisations import (
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    svd,
    svdvals,
)
from agog.frontend.ops.linalg.matrices import (
    cholesky,
    cross,
    diagonal,
    inv,
    matrix_power,
    multi_dot,
    outer,
    solve,
    solve_triangular,
    trace,
)
from agog.frontend.ops.linalg.norms import matrix_norm, norm, vector_norm
from agog.frontend.ops.linalg.tridiagonal import tridiagonal_solve
from agog.frontend.ops.math.contractions import tensordot
from agog.frontend.ops.math.products import matmul, vecdot
from agog.frontend.ops.shapes.manipulation import matrix_transpose
from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.spellings.hooks import explain_names as _explain_names

# Pickles also store the types of results under this module's name, so those are imported too.
__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "tridiagonal_solve",
    "vecdot",
    "vector_norm",
]

_publish(globals())
_explain_names(globals())
