"""The elementary functions: accuracy, special cases, exact results, and independence of the lane count."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import pytest

from agog.backend import jit
from agog.backend import math as vector_math
from agog.backend.builder import Builder, Module, Pointer, Value, routine
from agog.backend.machine import Machine, host
from agog.ir.dtypes import i64

FUNCTIONS = vector_math.__all__
BINARY = ("atan2", "fmod", "hypot", "pow")
FLOATS = (np.float32, np.float64)
WITHOUT_FMA = Machine(host().triple, "x86-64", "")
WIDEST = 32

every_function = pytest.mark.parametrize("name", FUNCTIONS)
every_float = pytest.mark.parametrize("dtype", FLOATS)
every_machine = pytest.mark.parametrize(
    "machine",
    [
        pytest.param(host(), id="host"),
        pytest.param(
            WITHOUT_FMA, id="no-fma", marks=pytest.mark.skipif(not host().is_x86, reason="x86 only")
        ),
    ],
)


@pytest.fixture(autouse=True)
def quiet_numpy() -> Any:
    with np.errstate(all="ignore"):
        yield


@functools.cache
def compiled(name: str, dtype: Any, machine: Machine, lanes: tuple[int, ...]) -> jit.Library:
    """A loop over arrays, which loads each operand with its own number of lanes."""
    array = ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))

    @routine(None, i64, array, array, array)
    def apply(k: Builder, size: Value, out: Pointer, *inputs: Pointer) -> None:
        with k.loop(0, size, max(lanes)) as i:
            out.store(
                i, getattr(vector_math, name)(*(x.load(i, n) for x, n in zip(inputs, lanes, strict=False)))
            )

    return jit.Library(jit.compile_object(str(Module(machine, apply)), machine))


def run(name: str, *operands: Any, machine: Machine | None = None, lanes: tuple[int, ...] = ()) -> Any:
    size = len(operands[0])
    padded = [np.resize(x, size + -size % WIDEST) for x in operands]
    out = np.empty_like(padded[0])
    library = compiled(name, out.dtype.type, machine or host(), lanes or (4,) * len(operands))
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(library.address("apply"))
    function(len(out), out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data)
    return out[:size]


def special_operands(name: str, dtype: Any) -> list[Any]:
    info = np.finfo(dtype)
    edges = [info.smallest_subnormal, info.tiny, info.max, 1 - info.epsneg, 1 + info.eps, 1 / info.eps + 1]
    positive = np.array([0, 0.5, 1, 1.5, 2, 3, 2 / info.eps, np.inf, np.nan, *edges], dtype)
    x = np.concatenate([positive, -positive])
    return [np.repeat(x, len(x)), np.tile(x, len(x))] if name in BINARY else [x]


def random_operands(name: str, dtype: Any, count: int) -> list[Any]:
    """`count` from each region where some function is delicate, shuffled so that regions share vectors."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    log_range = math.log(info.smallest_subnormal), math.log(info.max)

    def draw() -> Any:
        regions = [
            np.exp(rng.uniform(*log_range, count)),
            info.tiny * rng.uniform(0, 2, count),
            *(rng.uniform(0, limit, count) for limit in (1, 2, 7, 30)),
            rng.uniform(log_range[1] - 2, 2 - log_range[0], count),
            2 ** rng.uniform(-30, 45, count),
            1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count),
            np.rint(2 ** rng.uniform(0, 45, count)) * (np.pi / 2),
        ]
        return (rng.permutation(np.concatenate(regions)) * rng.choice([-1, 1], len(regions) * count)).astype(
            dtype
        )

    x, y = draw(), draw()
    if name == "pow":  # Two random operands seldom give a result in range.
        y[::2] = (rng.uniform(*log_range, len(x)) / np.log(abs(x)))[::2]
        y[::4] = np.rint(y[::4])
    return [x, y] if name in BINARY else [x]


def from_numpy(name: str) -> Callable[..., Any]:
    return getattr(np, name, None) or np.vectorize(getattr(math, name))


NOT_IN_MPMATH = {"pow": mpmath.power, "log2": lambda x: mpmath.log(x, 2), "exp2": lambda x: 2**x}


@functools.cache
def reference(name: str, dtype: Any) -> tuple[list[Any], Any, Any]:
    """Operands; the true results rounded to float64; and what that rounding lost, relative to them."""
    operands = random_operands(name, dtype, 4000 if dtype is np.float32 else 200)
    rounded = from_numpy(name)(*(x.astype(np.float64) for x in operands))
    lost = np.zeros_like(rounded)
    if dtype is np.float64 and name != "fmod":
        exact = NOT_IN_MPMATH.get(name) or getattr(mpmath, name)
        with mpmath.workprec(100):
            for i in np.flatnonzero(np.isfinite(rounded) & (rounded != 0)):
                lost[i] = exact(*(mpmath.mpf(x[i]) for x in operands)) / rounded[i] - 1
    return operands, rounded, lost


def ulps(actual: Any, expected: Any, lost: Any = 0.0) -> Any:
    """The error of each result. A wrong sign, or a wrong or missing NaN or infinity, is infinitely wrong."""
    info, narrowed = np.finfo(actual.dtype), expected.astype(actual.dtype)
    spacing = np.spacing(np.minimum(abs(narrowed), np.nextafter(info.max, 0))).astype(np.float64)
    error = abs((actual - expected) / spacing - lost * (expected / spacing))
    error[np.isinf(actual) & (actual == narrowed)] = 0
    error[np.isnan(error) | (np.signbit(actual) != np.signbit(expected))] = np.inf
    error[np.isnan(actual) & np.isnan(expected)] = 0
    return error


def assert_within(bound: Any, error: Any, operands: list[Any]) -> None:
    worst = np.argmax(error - bound)
    assert np.all(error <= bound), f"{error[worst]} ulp at {[x[worst] for x in operands]}"


def bits(x: Any) -> Any:
    """IEEE 754 leaves the sign and payload of a NaN open, and so does LLVM."""
    return np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}")


@every_machine
@every_float
@every_function
def test_accuracy(name: str, dtype: Any, machine: Machine) -> None:
    operands, expected, lost = reference(name, dtype)
    error = ulps(run(name, *operands, machine=machine), expected, lost)
    assert_within(0 if name == "fmod" else 4, error, operands)


@every_machine
@every_float
@every_function
def test_special_cases(name: str, dtype: Any, machine: Machine) -> None:
    operands = special_operands(name, dtype)
    expected = from_numpy(name)(*(x.astype(np.float64) for x in operands))
    error = ulps(run(name, *operands, machine=machine), expected)
    # Between ordinary operands, a 1 from NumPy may be its own rounding error, which varies with the CPU.
    is_special = np.any([np.isin(abs(x), [0, 1]) | ~np.isfinite(x) for x in operands], axis=0)
    is_exact = (expected == 0) | ((abs(expected) == 1) & is_special)
    assert_within(np.where(is_exact, 0, 4), error, operands)


@every_float
@every_function
def test_lanes_do_not_matter(name: str, dtype: Any) -> None:
    regular, special = random_operands(name, dtype, 500), special_operands(name, dtype)
    operands = [np.concatenate(parts) for parts in zip(regular, special, strict=True)]
    scalar = bits(run(name, *operands, lanes=(1,) * len(operands)))
    for lanes in (4, (2, 8, 16, WIDEST)[FUNCTIONS.index(name) % 4]):
        np.testing.assert_array_equal(bits(run(name, *operands, lanes=(lanes,) * len(operands))), scalar)


@pytest.mark.parametrize("lanes", [(1, 4), (4, 1)])
@pytest.mark.parametrize("name", BINARY)
def test_a_scalar_meets_a_vector(name: str, lanes: tuple[int, int]) -> None:
    operands = [np.repeat(x, 4) for x in random_operands(name, np.float32, 10)]
    np.testing.assert_array_equal(bits(run(name, *operands, lanes=lanes)), bits(run(name, *operands)))


@every_machine
@every_float
def test_exact_logarithms(dtype: Any, machine: Machine) -> None:
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    np.testing.assert_array_equal(run("log2", np.ldexp(dtype(1), n), machine=machine), n)
    np.testing.assert_array_equal(run("exp2", n.astype(dtype), machine=machine), np.ldexp(dtype(1), n))
    n = np.arange(math.ceil(math.log10(info.tiny)), math.log10(info.max), dtype=int)
    np.testing.assert_array_equal(run("log10", np.array([f"1e{i}" for i in n], dtype), machine=machine), n)


@every_machine
@every_float
def test_exact_powers(dtype: Any, machine: Machine) -> None:
    info = np.finfo(dtype)
    rows = [(x, n, x**n) for x in range(-300, 300) for n in range(54) if abs(x**n) <= 2 << info.nmant]
    rows += [(2, n, 2.0**n) for n in range(info.minexp - info.nmant, info.maxexp)]
    rows += [(x * x, 0.5, x) for x in range(4096)]
    rows += [(x, 1, x) for x in random_operands("exp", dtype, 1000)[0]]
    x, y, expected = np.array(rows, dtype).T
    np.testing.assert_array_equal(run("pow", x, y, machine=machine), expected)


@every_float
def test_small_whole_powers_are_within_an_ulp_up_to_the_ends_of_the_range(dtype: Any) -> None:
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    y = rng.choice([*range(-16, 0), *range(1, 17)], 20_000).astype(dtype)
    x = (2.0 ** (rng.uniform(info.minexp - 5, info.maxexp + 5, len(y)) / y)).astype(dtype)
    x[::2] *= -1
    expected, found = x.astype(np.float64) ** y, run("pow", x, y)
    rounded = expected.astype(dtype)
    assert ((found == rounded) | (abs(found - expected) <= abs(np.spacing(rounded)))).all()


@every_machine
@every_float
@pytest.mark.parametrize("name", ["erf", "tanh"])
def test_sigmoids_reach_one_and_stay_there(name: str, dtype: Any, machine: Machine) -> None:
    y = run(name, np.linspace(0, 25, 100_000, dtype=dtype), machine=machine)
    assert y.max() == y[-1] == 1


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@pytest.mark.parametrize("x", [np.float32(16367173 * 2.0**72), np.float64(6381956970095103 * 2.0**797)])
def test_the_float_nearest_to_a_multiple_of_half_pi(name: str, x: Any) -> None:
    with mpmath.workprec(100):
        expected = np.array([float(getattr(mpmath, name)(float(x)))])
    assert ulps(run(name, np.array([x])), expected) <= 4
