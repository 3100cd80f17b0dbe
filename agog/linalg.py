"""Linear algebra on matrices, and on batches of them."""

from agog.frontend.ops.linalg import cholesky, diagonal, outer, solve, solve_triangular
from agog.frontend.ops.manipulation import matrix_transpose
from agog.frontend.ops.products import matmul

__all__ = ["cholesky", "diagonal", "matmul", "matrix_transpose", "outer", "solve", "solve_triangular"]
