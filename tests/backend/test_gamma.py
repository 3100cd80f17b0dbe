"""lgamma, digamma and their derivatives against mpmath."""

import math

import mpmath
import numpy as np
import pytest
from support import assert_same_bits

import agog as ag
from agog.ir import ops

INF, NAN = math.inf, math.nan
EXACT = {"lgamma": lambda x: mpmath.loggamma(x).real, "digamma": mpmath.digamma}

every_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def arguments(dtype, count):
    """From each region, around each zero and pole, and around each place where the method changes."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    regions = [limit * rng.random(count) for limit in (1, 3, 9, 40, -1, -5, -40, -1e4)]
    regions += [
        sign * np.exp(rng.uniform(math.log(info.tiny), math.log(info.max) - 8, count)) for sign in (1, -1)
    ]
    for center in 0.5, 1, 1.4616321449683622, 2, 2.5, 7.5, -0.5, -2.4570247382208006, -3, -17, -32, -33:
        offsets = rng.choice([-1, 1], count // 4) * 2 ** rng.uniform(-info.nmant, -1, count // 4)
        regions.append(np.r_[center, center + offsets])
    x = rng.permutation(np.concatenate(regions)).astype(dtype)
    return x[(x > 0) | (x != np.floor(x))]


def ulps(actual, x, exact, floor=0):
    with mpmath.workprec(120):
        expected = [exact(mpmath.mpf(float(each))) for each in x]
        errors = [float(abs(float(a) - b)) for a, b in zip(actual.numpy(), expected, strict=True)]
    return errors / np.spacing(np.maximum(abs(np.array(expected, float)), floor).astype(x.dtype))


def derivative(order):
    return ag.digamma if order == 0 else ag.grad(lambda x: derivative(order - 1)(x).sum())


@every_float
@pytest.mark.parametrize("name", EXACT)
def test_accuracy(name, dtype):
    x = arguments(dtype, 200)
    floor = np.where(x > 0, 0, 0.5 if name == "lgamma" else 4 + np.log1p(abs(x)))
    errors = ulps(getattr(ag, name)(x), x, EXACT[name], floor)
    assert errors.max() <= 4, x[errors.argmax()]


@every_float
@pytest.mark.parametrize("order", [1, 2, 5])
def test_derivatives(order, dtype):
    rng = np.random.default_rng(order)
    x = np.r_[
        rng.uniform(0, 20, 40), 10 ** rng.uniform(-4, 6, 20), rng.uniform(-0.4, 0.4, 20) - np.arange(20)
    ]
    x = x.astype(dtype)
    errors = ulps(derivative(order)(ag.asarray(x)), x, lambda x: mpmath.psi(order, x))
    assert errors.max() <= 4 + 2 * order


@every_float
def test_special_cases(dtype):
    x = ag.asarray(np.array([0, -0.0, -1, -40, -1e30, INF, -INF, NAN], dtype))
    assert_same_bits(ag.lgamma(x), np.array([*[INF] * 7, NAN], dtype))
    assert_same_bits(ag.digamma(x), np.array([-INF, INF, NAN, NAN, NAN, INF, NAN, NAN], dtype))
    assert_same_bits(derivative(1)(x), np.array([*[INF] * 5, 0, NAN, NAN], dtype))
    assert_same_bits(derivative(2)(x), np.array([*[-INF] * 5, -0.0, NAN, NAN], dtype))
    assert_same_bits(ag.lgamma(np.array([1, 2, np.finfo(dtype).max], dtype)), np.array([0, 0, INF], dtype))


@pytest.mark.parametrize("function", [ag.lgamma, ag.digamma, derivative(2)])
def test_a_result_does_not_depend_on_its_neighbours(function):
    x = arguments(np.float64, 12)
    assert_same_bits(function(ag.asarray(x)), np.array([function(ag.asarray(each)).item() for each in x]))


def test_the_references_agree_with_the_kernels():
    x = np.r_[np.random.default_rng(0).uniform(-9, 9, 30), 0, -0.0, -2, INF, NAN]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ops.lgamma.reference(x), ag.lgamma(x), 1e-11)
        np.testing.assert_allclose(ops.digamma.reference(x), ag.digamma(x), 1e-11)
        np.testing.assert_allclose(
            ops.polygamma.reference(np.full_like(x, 2), x), derivative(2)(ag.asarray(x)), 1e-11
        )
