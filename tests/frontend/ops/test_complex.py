"""Complex tensors: against NumPy for values, and against finite differences for gradients."""

import itertools
import math
import pickle

import numpy as np
import pytest
from support.gpus import on_every_device

import agog as ag
from agog.ir.interpreter import interpret

INF, NAN = math.inf, math.nan
FUNCTIONS = ["sqrt", "exp", "expm1", "log", "log1p", "log2", "log10"]
FUNCTIONS += [f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")]


def numbers(*shape, dtype=np.complex128, seed=0):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return np.asarray(parts[0] + 1j * parts[1], dtype)


def assert_close(found, expected, ulps=8):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    error = ulps * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found, expected, rtol=error, atol=error)


@on_every_device
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_arithmetic(dtype):
    a, b = numbers(3, 19, dtype=dtype), numbers(19, dtype=dtype, seed=1)

    def f(xp, z, w):
        return (z + w) * xp.conj(z) / w - 2j, xp.real(z) - w * xp.imag(z), abs(z), xp.sum(z, axis=0)

    for found, expected in zip(ag.function(f)(ag, ag.asarray(a), ag.asarray(b)), f(np, a, b), strict=True):
        assert_close(found, expected)
    assert_close(ag.asarray(a).T[::-2] * 1j, a.T[::-2] * 1j)


@on_every_device
def test_indexing_and_updates():
    a, index = numbers(5, 3), np.array([4, 0, 4])
    z = ag.asarray(a)
    assert_close(z[index], a[index])
    assert_close(ag.concat([z, ag.ones((1, 3))]), np.concat([a, np.ones((1, 3))]))
    z = z.at[index].add(z[:3])
    np.add.at(a, index, a[:3].copy())
    z[1], a[1] = 2j, 2j
    assert_close(z, a)


@on_every_device
def test_matmul():
    a, b = numbers(2, 5, 7), numbers(7, 3, seed=1)
    assert_close(ag.matmul(a, b), a @ b, 32)


def test_batched_products_and_statistics():
    a, b = numbers(2, 5, 7), numbers(7, 3, seed=1)
    assert_close(ag.matmul(b.T, a.mT), b.T @ a.mT, 32)
    for name in "prod", "cumulative_prod", "cumulative_sum", "mean", "var":
        assert_close(getattr(ag, name)(b, axis=0), getattr(np, name)(b, axis=0), 32)
    assert ag.prod(ag.zeros(0, complex)).item() == 1


@on_every_device
def test_loops_branches_and_variables():
    v = ag.Variable(ag.asarray([1j, 2]))

    @ag.function
    def f(zs):
        def step(total, z):
            total = ag.cond(ag.real(z) > 0, lambda: total * z, lambda: total + 1j)
            v.assign_add(total)
            return total, total

        return ag.scan(step, 1, zs)

    total, totals = 1, []
    for z in (zs := numbers(6, dtype=np.complex64)):
        totals.append(total := np.complex64(total * z if z.real > 0 else total + 1j))
    assert_close(f(zs)[1], totals)
    assert_close(v, np.complex64([1j, 2]) + sum(totals))


def grid(values, dtype):
    return np.array([complex(*parts) for parts in itertools.product(values, repeat=2)], dtype)


def extremes(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 1e-20, 1e-3, 0.6, 1 - info.eps, 1, 2, 30, math.log(info.max) + 0.2]
    return grid([sign * float(x) for x in (*sizes, 1e9, info.max) for sign in (1.0, -1.0)], dtype)


def assert_within_ulps(found, exact):
    """By norm, wherever the exact result is in range."""
    info, fits = np.finfo(found.dtype), np.isfinite(exact.astype(found.dtype))
    assert (abs(found - exact) <= 4 * info.eps * np.maximum(abs(exact), info.smallest_normal))[fits].all()


def check_function(name, dtype):
    z, edges = extremes(dtype), grid([0.0, -0.0, 0.5, -2, INF, -INF, NAN], dtype)
    found = getattr(ag, name)(np.concat([z, edges])).numpy()
    with np.errstate(all="ignore"):
        wide = z.astype(np.clongdouble)
        if name == "log1p":  # NumPy's loses the small ones.
            exact = np.where(abs(wide) < 0.1, 2 * np.atanh(wide / (2 + wide)), np.log1p(wide))
        else:
            exact = getattr(np, name)(wide)
        assert_within_ulps(found[: z.size], exact)
        expected = np.exp(edges) - 1 if name == "expm1" else getattr(np, name)(edges)
    for part, other in (np.real, np.imag), (np.imag, np.real):  # Beside a NaN, signs are mostly open.
        a, b = (np.where(np.isnan(other(x)), abs(part(x)), part(x)) for x in (found[z.size :], expected))
        np.testing.assert_allclose(a, b, rtol=1e-5)


needs_long_double = pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="it is the oracle")


@needs_long_double
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_on_cuts_and_at_the_ends_of_the_range(name):
    check_function(name, np.complex128 if FUNCTIONS.index(name) % 2 else np.complex64)


@needs_long_double
@on_every_device
def test_functions_on_every_device():
    check_function("sqrt", np.complex64)
    check_function("exp", np.complex128)


@needs_long_double
def test_quotients_and_signs_do_not_overflow():
    z = extremes(np.complex128)
    with np.errstate(all="ignore"):
        assert_within_ulps(ag.divide(z[:, None], z[::7]).numpy(), z.astype(np.clongdouble)[:, None] / z[::7])
        assert_within_ulps(ag.sign(z).numpy(), np.sign(z.astype(np.clongdouble)))


def test_powers():
    z, w = numbers(9), numbers(9, seed=1)
    assert_close(ag.function(lambda z: z**w + z**2.5 + 2**z + z**-3)(z), z**w + z**2.5 + 2**z + z**-3, 64)
    assert (ag.zeros(3, complex) ** ag.asarray([0, 2, 1 + 1j])).tolist() == [1, 0, 0]


def test_sets():
    z = np.round(numbers(60))
    assert ag.unique_values(z).tolist() == np.unique(z).tolist()
    assert ag.isin(z + 1, z).tolist() == np.isin(z + 1, z).tolist()
    assert_close(ag.vecdot(z, z[::-1]), np.vecdot(z, z[::-1]))


def traced_values(f, *arrays):
    """Through the interpreter, which spares compiling."""
    return interpret(ag.function(f).trace(*arrays).graph, arrays)


@pytest.mark.parametrize("name", [*FUNCTIONS, "reciprocal", "square"])
def test_holomorphic_derivatives(name):
    """On the axes, and on both sides of each cut: the step keeps to the side that the zero names."""
    z = np.array([-1.5 + 0.7j, 0.5, 0.5j, 2, -2, 2j, complex(2, -0.0), complex(-2, -0.0), complex(-0.0, 2)])
    step = 1e-7 * (np.copysign(1, z.real) + 1j * np.copysign(1, z.imag))

    def derivatives(z):
        def slope(z):
            return ag.jvp(getattr(ag, name), (z,), (ag.ones_like(z),))[1]

        return slope(z), ag.vjp(getattr(ag, name), z)[1](ag.ones_like(z))[0], ag.vjp(slope, z)[1](z)[0] / z

    (forwards, backwards, second), (moved, _, _) = (traced_values(derivatives, x) for x in (z, z + step))
    f = getattr(np, name)
    np.testing.assert_allclose([forwards, backwards], [(f(z + step) - f(z)) / step] * 2, 1e-5, 1e-5)
    np.testing.assert_allclose(second, (moved - forwards) / step, 1e-4, 1e-5)


def test_gradients_follow_each_convention():
    a, direction = numbers(2, 2), numbers(2, 2, seed=1)

    def loss(xp, z):
        return xp.sum(abs(z @ xp.conj(z) / (z[np.array([0, 0])] + 2j)) + xp.imag(z * z[0]))

    z = ag.Variable(a)
    with ag.GradientTape() as tape:
        value = ag.function(loss)(ag, z)
    gradient = tape.gradient(value, z).numpy()
    slope = (loss(np, a + 1e-6 * direction) - loss(np, a - 1e-6 * direction)) / 2e-6
    assert np.vdot(gradient, direction).real == pytest.approx(slope)
    assert ag.grad(lambda z: ag.imag(z * z))(1 + 2j).item() == 4 - 2j


def test_a_complex_target_needs_output_gradients():
    z = ag.Variable(1j)
    with ag.GradientTape(persistent=True) as tape:
        square = z * z
    assert tape.gradient(square, z, output_gradients=1.0).item() == -2j
    for refused in tape.gradient, tape.jacobian, lambda *_: ag.grad(ag.square)(1j):
        with pytest.raises(TypeError, match="complex64"):
            refused(square, z)


def test_check_numerics():
    with pytest.raises(ag.errors.NumericsError, match="log has 1 infinity"), ag.debug.check_numerics():
        ag.log(ag.asarray([1j, 0]) * 1j)


def test_promotion():
    assert (ag.ones(1, ag.float64) * 0.1j).tolist() == [0.1j]
    assert (ag.ones(1, ag.float16) + 1j).dtype == (ag.arange(2) * 1j).dtype == ag.complex64
    assert ag.result_type(ag.complex64, ag.float64) == ag.result_type(ag.float64, 1j) == ag.complex128
    assert ag.result_type(ag.complex64, ag.int64, 1.0) == ag.asarray([1, 1j]).dtype == ag.complex64
    assert ag.finfo(ag.complex64).dtype == ag.float32
    assert ag.isdtype(ag.complex64, "numeric") and not ag.isdtype(ag.complex64, "real floating")


def test_a_real_operand_has_no_imaginary_part():
    z = ag.asarray(complex(INF, 1))
    assert [complex(x) for x in (z * 2, z / ag.asarray(2.0))] == [complex(INF, 2), complex(INF, 0.5)]
    assert ag.signbit(ag.imag(1 - ag.asarray(2 + 0j)))


def test_conversions():
    z = ag.asarray([1 + 2j, 0])
    assert repr(z) == "Tensor([1.+2.j, 0.+0.j], dtype=complex64)"
    assert pickle.loads(pickle.dumps(z)).tolist() == [1 + 2j, 0]
    assert z.astype(bool).tolist() == (z == 1 + 2j).tolist() == [True, False]
    assert (ag.asarray(1j) ** 2).item() == -1
    assert_close(ag.linspace(0, 1j, 3), np.complex64([0, 0.5j, 1j]))


@pytest.mark.parametrize(
    "f",
    [
        ag.floor,
        ag.sort,
        ag.max,
        ag.argmin,
        ag.erf,
        ag.signbit,
        ag.clip,
        ag.nn.softmax,
        ag.bitwise_invert,
        float,
        int,
        lambda z: z // 2,
        lambda z: z > 0,
        lambda z: z.astype(float),
        lambda _: ag.asarray(1j, ag.int32),
    ],
)
def test_what_has_no_complex_meaning_is_refused(f):
    with pytest.raises(TypeError, match="complex"):
        f(ag.asarray([1j]))
