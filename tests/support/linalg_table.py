"""A row for each op of `ag.linalg` and `ag.fft` that `op_table` lacks, and for the complex solves."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.linalg

import agog as ag

REAL, COMPLEX = ("float64",), ("complex128",)


def sample(shape, dtype, seed=0):
    x, y = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return np.asarray(x + 1j * y if np.dtype(dtype).kind == "c" else x, dtype)


@dataclass
class Row:
    """`prepare` makes the first operand fit, and `finish` keeps what is unique of the results."""

    name: str
    shapes: list
    options: dict = field(default_factory=dict)
    dtypes: tuple = REAL + COMPLEX
    prepare: Callable = lambda xp, x: x
    finish: Callable = lambda xp, *results: results
    oracle: Callable | None = None
    statics: tuple = ()
    has_gradient: bool = True

    def __str__(self):
        return f"{self.name}{self.shapes}{self.statics or ''}{self.options or ''}".replace(" ", "")

    def arrays(self, dtype, seed=0):
        return [sample(shape, dtype, 10 * at + seed) for at, shape in enumerate(self.shapes)]

    def __call__(self, xp, *xs):
        module = xp.fft if self.name in ag.fft.__all__ else xp.linalg
        function = (xp is np and self.oracle) or getattr(module, self.name)
        results = function(*(self.prepare(xp, x) for x in xs[:1]), *xs[1:], *self.statics, **self.options)
        return list(self.finish(xp, *ag.tree.leaves(results)))

    def expected(self, *arrays):
        return list(map(np.asarray, self(np, *arrays)))


def _adjoint(xp, x):
    return xp.conj(x.mT)


def _span(xp, x):
    return x @ _adjoint(xp, x)


def _turns(vectors):
    """The factor for each column that makes its largest element real and positive."""
    pivots = np.take_along_axis(vectors, abs(vectors).argmax(-2, keepdims=True), -2)
    return pivots.conj() / abs(pivots)


def _svd(x, full_matrices=True):
    u, s, vh = np.linalg.svd(x, full_matrices)
    turns = _turns(u[..., : s.shape[-1]])
    u[..., : s.shape[-1]] *= turns
    vh[..., : s.shape[-1], :] *= turns.mT.conj()
    return u, s, vh


def _eigh(x):
    values, vectors = np.linalg.eigh(_hermitian(x))
    return values, vectors * _turns(vectors)


def _hermitian(x):
    return (x + x.mT.conj()) / 2


def _eig(x):
    return tuple(each.astype(complex) for each in np.linalg.eig(x))


def _lstsq(a, b):
    x, _, _, values = np.linalg.lstsq(a, b)
    return x, np.atleast_1d((abs(a @ x - b) ** 2).sum(0)), None, values


def _triangular(a, b, upper, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    return np.linalg.solve(np.where(np.eye(len(a), dtype=bool) & unitriangular, 1, a), b)


def tridiagonal_solve(dl, d, du, b):
    bands = zip((dl, d, du), (-1, 0, 1), strict=True)
    return np.linalg.solve(sum(np.where(np.eye(d.shape[-1], k=k), x[..., None], 0) for x, k in bands), b)


def _cho_solve(pair, b):
    return np.linalg.solve(_span(np, np.tril(pair[0])), b)


def _with_spans(xp, u, s, vh):
    """Of the vectors past the singular values, only the span is unique."""
    k = s.shape[-1]
    return u[..., :k], s, vh[..., :k, :], _span(xp, u[..., k:]), _span(xp, vh[..., k:, :].mT)


def _pivoted(xp, x):
    return x, np.int32([1, 2, 2])


def _only(number):
    return lambda xp, *results: [results[number]]


TALL, WIDE, SQUARE = [(2, 5, 3)], [(2, 3, 5)], [(2, 3, 3)]

# Neighbours take turns at being real and complex.
ROWS = [
    *(Row("svd", x, {"full_matrices": False}, oracle=_svd) for x in (TALL, TALL, WIDE, WIDE)),
    *(Row("svd", x, oracle=_svd, finish=_with_spans) for x in (TALL, WIDE)),
    *(Row("svd", SQUARE, oracle=_svd, finish=_only(at)) for at in (0, 2)),
    *(Row("svdvals", x) for x in (TALL, WIDE)),
    *(Row("qr", x) for x in (TALL, TALL, WIDE, WIDE)),
    *(Row("qr", WIDE, finish=_only(at)) for at in (0, 1)),
    Row("qr", TALL, {"mode": "complete"}, finish=lambda xp, q, r: (q[..., :3], _span(xp, q[..., 3:]), r)),
    *[Row("eigh", SQUARE, oracle=_eigh)] * 2,
    Row("eigvalsh", SQUARE, oracle=lambda x: np.linalg.eigvalsh(_hermitian(x))),
    *[Row("eig", SQUARE, oracle=_eig)] * 2,
    Row("eigvals", SQUARE, oracle=lambda x: _eig(x)[0]),
    *[Row("det", SQUARE)] * 2,
    *[Row("slogdet", SQUARE)] * 2,
    *(Row("pinv", x) for x in (TALL, WIDE)),
    Row("pinv", [(4, 2)], {"rtol": 1e-9}, prepare=_span),
    Row("matrix_rank", TALL, {"rtol": np.array([0.5, 0.0])}, has_gradient=False),
    Row("matrix_rank", TALL, prepare=_span, has_gradient=False),
    *(
        Row("lstsq", x, oracle=_lstsq, finish=lambda xp, x, errors, *rest: (x, errors, rest[-1]))
        for x in ([(5, 3), (5, 2)], [(3, 5), (3,)])
    ),
    *[Row("inv", SQUARE)] * 2,
    *(Row("matrix_power", SQUARE, statics=(n,)) for n in (0, 1, 5, -2)),
    Row("trace", WIDE, {"offset": 1}),
    Row("cross", [(3, 2), (2, 3, 1)], {"axis": -2}, oracle=np.cross),
    Row("cholesky", WIDE, {"upper": True}, COMPLEX, prepare=_span),
    Row("solve", [(2, 3, 3), (3, 2)], dtypes=COMPLEX),
    Row("solve_triangular", [(3, 3), (3,)], {"upper": True}, COMPLEX, oracle=_triangular),
    Row(
        "solve_triangular",
        [(3, 3), (2, 3, 2)],
        {"upper": False, "unitriangular": True},
        COMPLEX,
        oracle=_triangular,
    ),
    *(Row("lu_factor", x, oracle=scipy.linalg.lu_factor, finish=_only(0)) for x in (TALL, TALL, WIDE)),
    Row("lu_solve", [(3, 3), (3, 2)], {"trans": 2}, prepare=_pivoted, oracle=scipy.linalg.lu_solve),
    Row(
        "cho_factor", WIDE, prepare=_span, oracle=lambda x: np.linalg.cholesky(x, upper=True), finish=_only(0)
    ),
    Row("cho_solve", [(2, 3, 3), (3,)], prepare=lambda xp, x: (x, True), oracle=_cho_solve),
    Row("expm", SQUARE, oracle=scipy.linalg.expm),
    Row("tridiagonal_solve", [(2, 4), (4,), (4,), (4, 2)], oracle=tridiagonal_solve),
    *(Row("vector_norm", TALL, {"ord": p, "axis": (0, 2)}) for p in (1, 2, 3, -1.5, np.inf, -np.inf)),
    Row("vector_norm", TALL, {"ord": 0, "keepdims": True}, has_gradient=False),
    *(Row("matrix_norm", TALL, {"ord": p}) for p in ("fro", "nuc", 1, -2, -np.inf)),
    Row("norm", TALL),
    Row("norm", TALL, {"ord": 1, "axis": (2, 0), "keepdims": True}),
    Row("fft", TALL, {"n": 4, "axis": 1}),
    Row("ifft", TALL, {"n": 4, "norm": "ortho"}),
    Row("fftn", TALL, {"norm": "forward"}),
    Row("ifftn", TALL, {"s": (2, -1), "axes": (2, 1)}),
    *(Row("rfft", WIDE, {"n": n}, REAL) for n in (5, 6)),
    *(Row("irfft", WIDE, {"n": n}, COMPLEX) for n in (None, 5)),
    Row("rfftn", TALL, {"s": (3, 4), "axes": (2, 1), "norm": "ortho"}, REAL),
    Row("irfftn", TALL, {"axes": (1, 0), "norm": "forward"}, COMPLEX),
    Row("hfft", TALL, {"n": 7}, COMPLEX),
    Row("ihfft", TALL, {"axis": 0, "norm": "forward"}, REAL),
    Row("fftshift", TALL),
    Row("ifftshift", TALL, {"axes": 1}),
    *(
        Row(
            name,
            [],
            {"d": 0.3},
            REAL,
            statics=(n,),
            has_gradient=False,
            finish=lambda xp, x: [xp.astype(x, xp.float32)],
        )
        for name, n in (("fftfreq", 5), ("fftfreq", 6), ("rfftfreq", 6))
    ),
]
