"""The builder's conversions of float16 and bfloat16, on every way that it has of making them."""

import ctypes
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from agog.backend import jit
from agog.backend.builder import Module, routine
from agog.backend.cuda.machine import NvptxMachine
from agog.backend.machine import Machine, host
from agog.ir import halves
from agog.ir.dtypes import BY_NAME, bf16, f16, f32, f64, i32, i64, u32, u64

EVERY = np.arange(1 << 16, dtype=np.uint16)
MACHINES = {"host": host()}
if host().is_x86:
    MACHINES["sse2"] = Machine(host().triple, "x86-64", "+sse2")
if host().has("avx2"):
    MACHINES["avx2"] = Machine(host().triple, "haswell", "+avx2,+fma,+f16c")

each_half = pytest.mark.parametrize("half", [f16, bf16], ids=str)


def module(machine, pairs, lanes):
    def converter(source, target):
        def body(k, x, out, count):
            with k.loop(0, count, lanes) as i:
                out.to(target).store(i, x.to(source).load(i, lanes).astype(target))

        body.__name__ = f"{source}_{target}"
        return routine(None, ctypes.c_void_p, ctypes.c_void_p, i64)(body)

    return str(Module(machine, *(converter(*pair) for pair in pairs)))


def run(library, x, source, target):
    out = np.empty(len(x), target.storage)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    signature(library.address(f"{source}_{target}"))(x.ctypes.data, out.ctypes.data, len(x))
    return out


def hard_cases(half, source):
    """Every half, every tie between two, and the numbers of `source` on either side of those."""
    with np.errstate(all="ignore"):
        values = halves.from_bits(EVERY, half).astype(np.float64)
        ties = values + np.nan_to_num(np.diff(values, append=0), posinf=0, neginf=0) / 2
        edge = [65520, 2.0**128 - 2.0**119, 1e300, 1e-300]
        points = np.concatenate([values, ties, edge * 8, np.negative(edge * 8)])
        if source.is_float:
            points = points.astype(source.dtype)
            return np.concatenate([np.nextafter(points, -np.inf), points, np.nextafter(points, np.inf)])
    low, high = source.limits
    points = np.resize(points[(points >= low) & (points < high)].astype(source.dtype), 1 << 16)
    return np.concatenate([points - 1, points, points + 1])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == expected].all()


@each_half
def test_the_host_rounds_to_nearest_even(half):
    x = hard_cases(half, f32)
    with np.errstate(all="ignore"):
        assert_same(halves.nearest(x, half), x.astype(half.dtype).astype(np.float32))
    assert bf16 == ml_dtypes.bfloat16
    for source in f64, i64, u64:
        x = np.random.default_rng(0).choice(hard_cases(half, source), 1500)
        bits = halves.to_bits(x, half)
        with np.errstate(invalid="ignore"):
            around = np.stack([halves.from_bits(near, half) for near in (bits, bits - 1, bits + 1)], 1)
        for number, near in zip(x.tolist(), around.tolist(), strict=True):
            if np.isfinite(near).all():
                distances = [abs(Fraction(y) - Fraction(number)) for y in near]
                assert distances[0] == min(distances)


@each_half
@pytest.mark.parametrize("lanes", [1, 16])
@pytest.mark.parametrize("machine", MACHINES)
@np.errstate(all="ignore")
def test_every_value_converts(half, machine, lanes):
    machine, sources, other = MACHINES[machine], [f32, f64, i32, u32, i64, u64], f16 if half is bf16 else bf16
    pairs = [(source, half) for source in sources] + [(half, target) for target in (f32, f64, other)]
    library = jit.Library(jit.compile_object(module(machine, pairs, lanes), machine))
    values = halves.from_bits(EVERY, half)
    for target in f32, f64:
        assert_same(run(library, EVERY, half, target), values.astype(target.dtype))
    crossed = run(library, EVERY, half, other).view(np.uint16)
    assert_same(halves.from_bits(crossed, other), halves.nearest(values, other))
    for source in sources:
        x = hard_cases(half, source)
        bits = run(library, x, source, half).view(np.uint16)
        assert_same(halves.from_bits(bits, half), halves.nearest(x, half))


@pytest.mark.parametrize(
    ("machine", "instructions"),
    [
        (NvptxMachine("nvptx64-nvidia-cuda", "sm_75", "+ptx63"), ["cvt.rn.f16.f32", "cvt.f32.f16"]),
        (NvptxMachine("nvptx64-nvidia-cuda", "sm_80", "+ptx70"), ["cvt.rn.f16.f32", "cvt.rn.bf16.f32"]),
        (Machine("aarch64-unknown-linux-gnu", "generic", "+neon"), ["fcvt"]),
        (Machine("x86_64-unknown-linux-gnu", "x86-64", "+sse2"), []),
        (Machine("x86_64-unknown-linux-gnu", "haswell", "+avx2,+f16c"), ["vcvtps2ph", "vcvtph2ps"]),
    ],
    ids=lambda x: getattr(x, "cpu", ""),
)
def test_no_conversion_is_a_library_call(machine, instructions):
    pairs = [(a, b) for a in BY_NAME.values() for b in BY_NAME.values() if a.is_half or b.is_half]
    pairs = [(a, b) for a, b in pairs if not (a.is_complex or b.is_complex)]
    text = jit.assembly(module(machine, pairs, 1), machine)
    assert not re.search(r"__(trunc|extend|gnu|float|fix)", text)
    assert all(instruction in text for instruction in instructions)


@each_half
@pytest.mark.parametrize("compute", [lambda x: x + x, lambda x: -x, abs, lambda x: x < 1, lambda x: x.sqrt()])
def test_a_half_has_no_arithmetic(half, compute):
    with pytest.raises(TypeError, match="no arithmetic"):
        Module(host(), routine(None, half)(lambda k, x: compute(x)))
