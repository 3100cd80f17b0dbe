"""Results and gradients keep their relative accuracy where they are far smaller than the terms in them."""

import mpmath as mp
import numpy as np
import pytest

import agog as ag
from agog import nn

eager_and_staged = pytest.mark.parametrize(
    ("stage", "dtype"), [(lambda f: f, "float32"), (ag.function, "float64")], ids=["eager", "staged"]
)

POINTS = [-80, -30, -10, -5.5, -2, -1e-9, 0, 0.3, 5.5, 10, 30, 80]


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def tanh_gelu(x):
    return x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3)))


ELEMENTWISE = {
    "tanh": (ag.tanh, mp.tanh),
    "expm1": (ag.expm1, mp.expm1),
    "erf": (ag.erf, mp.erf),
    "atan": (ag.atan, mp.atan),
    "asinh": (ag.asinh, mp.asinh),
    "sigmoid": (nn.sigmoid, sigmoid),
    "silu": (nn.silu, lambda x: x * sigmoid(x)),
    "softplus": (nn.softplus, lambda x: mp.log(1 + mp.exp(x))),
    "logaddexp": (lambda x: ag.logaddexp(0, -x), lambda x: mp.log(1 + mp.exp(-x))),
    "gelu": (nn.gelu, lambda x: x * mp.ncdf(x)),
    "tanh-gelu": (lambda x: nn.gelu(x, approximate=True), tanh_gelu),
}


def log_sum(*xs):
    return mp.log(sum(map(mp.exp, xs)))


OF_ROWS = {
    "logsumexp": (lambda x: ag.logsumexp(x, -1), log_sum),
    "softmax": (lambda x: nn.softmax(x)[..., 0], lambda *xs: mp.exp(xs[0] - log_sum(*xs))),
    "log_softmax": (lambda x: nn.log_softmax(x)[..., 0], lambda *xs: xs[0] - log_sum(*xs)),
    "sparse": (
        lambda x: nn.sparse_softmax_cross_entropy(x, ag.zeros(x.shape[:-1], int)),
        lambda *xs: log_sum(*xs) - xs[0],
    ),
    "dense": (
        lambda x: nn.softmax_cross_entropy(x, ag.broadcast_to(ag.asarray([1, 0, 0]), x.shape)),
        lambda *xs: log_sum(*xs) - xs[0],
    ),
}
ROWS = [[0, -20, -np.inf], [0, -60, -70], [0, -9, -12], [0, 0, -20], [-20, 0, -30], [1, 2, 2], [3, 3, 3]]


@pytest.fixture(autouse=True)
def _many_digits():
    with mp.workdps(120):
        yield


def assert_relatively_close(found, expected, dtype):
    """The allowance is for arguments of `exp` of up to 80, which magnifies their rounding by as much."""
    eps, floor = np.finfo(dtype).eps, max(1e3 * np.finfo(dtype).tiny, 1e-90)
    np.testing.assert_allclose(found, np.array(expected, float), 200 * eps, floor, equal_nan=False)


@eager_and_staged
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_functions(device, stage, name, dtype):
    (ours, exact), x = ELEMENTWISE[name], np.array(POINTS, dtype)
    y, slope = stage(lambda x: (ours(x), ag.grad(lambda x: ours(x).sum())(x)))(ag.asarray(x))
    assert_relatively_close(y, [exact(mp.mpf(each)) for each in x.tolist()], dtype)
    assert_relatively_close(slope, [mp.diff(exact, each) for each in x.tolist()], dtype)


@eager_and_staged
@pytest.mark.parametrize("name", OF_ROWS)
def test_functions_of_logits(device, stage, name, dtype):
    ours, exact = OF_ROWS[name]
    y, slopes = stage(lambda x: (ours(x), ag.grad(lambda x: ours(x).sum())(x)))(ag.asarray(ROWS, dtype))
    assert_relatively_close(y, [exact(*row) for row in ROWS], dtype)
    orders = np.eye(3, dtype=int).tolist()
    assert_relatively_close(slopes, [[mp.diff(exact, row, n) for n in orders] for row in ROWS], dtype)


@pytest.mark.parametrize("row", [[0, -3, -4], [0, 0, -1], [-1, 2, 2]], ids=str)
@pytest.mark.parametrize("name", OF_ROWS)
def test_second_derivatives_whether_or_not_the_greatest_logits_tie(name, row):
    (ours, exact), orders = OF_ROWS[name], np.eye(3, dtype=int)
    expected = [[float(mp.diff(exact, row, (a + b).tolist())) for a in orders] for b in orders]
    np.testing.assert_allclose(ag.hessian(ours)(np.array(row, float)), expected, 1e-12, 1e-15)


@pytest.mark.parametrize("x", [0.0, -0.5, 20.0, 1e4])
def test_higher_derivatives_of_tanh(x):
    second = ag.grad(ag.grad(ag.tanh))
    for order, derivative in (2, second), (3, ag.grad(second)):
        assert_relatively_close(derivative(np.float64(x)), mp.diff(mp.tanh, x, order), "float64")


@pytest.mark.slow
@pytest.mark.parametrize("z", [10 + 1j, -30 + 2j, 0.5 - 1j, 1.57j, 1e4 + 0j])
def test_complex_tanh_and_tan(z):
    for function, at in (ag.tanh, z), (ag.tan, z * 1j):
        slope = ag.jvp(function, (np.complex128(at),), (np.complex128(1),))[1].item()
        assert slope == pytest.approx(complex(mp.sech(z) ** 2), rel=1e-14, abs=0)
