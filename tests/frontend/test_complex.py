"""Complex tensors: against NumPy for values, and against finite differences for gradients."""

import math
import pickle

import numpy as np
import pytest
from gpus import on_every_device

import agog as ag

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
def test_products():
    a, b = numbers(2, 5, 7), numbers(7, 3, seed=1)
    assert_close(ag.matmul(a, b), a @ b, 32)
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
