"""The simulator agrees with the CPU on PTX from LLVM, and with the ISA on PTX written by hand."""

import ctypes
import itertools

import numpy as np
import pytest
from simulator.bench import Bench

from agog.backend import jit
from agog.backend.builder import Module, Routine
from agog.backend.machine import Machine, host
from agog.backend.scalar import RULES
from agog.ir import dtypes, ops
from agog.ir.errors import IRError
from agog.ir.types import TensorType

GPU = Machine("nvptx64-nvidia-cuda", "sm_80", "+ptx70")
COUNT = 256
DTYPES = [each for each in dtypes.BY_NAME.values() if not each.is_float or each.bits >= 32]


@pytest.fixture
def bench():
    return Bench().enter()


def samples(dtype, seed):
    random = np.random.default_rng(seed)
    if dtype.kind == "b":
        return random.random(COUNT) < 0.5
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal, 2.0**63]
        usual = random.normal(size=COUNT) * 10.0 ** random.choice([-3, 0, 0, 1, 2, 9, 18], COUNT)
    else:
        info = np.iinfo(dtype)
        edges = [
            0,
            1,
            2,
            3,
            7,
            info.bits,
            1 << info.bits // 2,
            info.max,
            info.max - 1,
            info.min,
            -(info.min < 0),
        ]
        usual = random.integers(info.min, info.max, COUNT, dtype) >> random.integers(
            0, info.bits, COUNT, dtype
        )
    pairs = [pair[seed % 2] for pair in itertools.product(edges, repeat=2)]
    return np.concatenate([np.array(pairs, dtype), usual.astype(dtype)[len(pairs) :]])


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    if expected.dtype.kind == "f":
        assert (np.signbit(found) == np.signbit(expected))[expected == expected].all()


def signatures(primitive):
    """(types of the operands, attributes, type of the result) for each way to use a primitive."""
    choices = [{"dtype": each} for each in DTYPES] if primitive is ops.convert else [{}]
    for dtype, attrs in itertools.product(DTYPES, choices):
        for operands in [dtype], [dtype, dtype], [dtypes.boolean, dtype, dtype]:
            try:
                yield operands, attrs, primitive.infer(*[TensorType(x, ()) for x in operands], **attrs).dtype
            except (IRError, TypeError):
                continue


def compare_with_the_cpu(bench, primitive):
    """One kernel has every signature. The operands and results are rows of one array."""
    cases = list(signatures(primitive))
    rows = np.zeros((len(cases), 4, 8 * COUNT), np.uint8)
    for case, (operands, _, _) in enumerate(cases):
        for row, dtype in enumerate(operands):
            x = samples(dtype.dtype, row)
            x = np.arange(COUNT, dtype=x.dtype) % 4 + 1 if (primitive, row) == (ops.polygamma, 0) else x
            rows[case, row].view(x.dtype)[:COUNT] = x

    def element(k, base, i):
        for case, (operands, attrs, result) in enumerate(cases):
            row = [base.to(dtypes.u8) + (4 * case + each) * 8 * COUNT for each in range(4)]
            values = [row[each].to(dtype)[i] for each, dtype in enumerate(operands)]
            row[3].to(result)[i] = RULES[primitive](*values, **attrs)

    def on_gpu(k, base):
        thread = k.intrinsic("nvvm.read.ptx.sreg.tid.x", k.constant(dtypes.i32, 0).raw.type, [], [])
        element(k, base, k.wrap(thread, dtypes.i32))

    def on_cpu(k, base):
        with k.loop(0, COUNT) as i:
            element(k, base, i)

    gpu, cpu = (
        str(Module(machine, Routine("k", None, (ctypes.c_void_p,), body)))
        for machine, body in ((GPU, on_gpu), (host(), on_cpu))
    )
    ptx = jit.assembly(gpu.replace('define void @"k"', 'define ptx_kernel void @"k"'), GPU)
    (found,) = bench.run(ptx, rows, block=COUNT)
    library = jit.Library(jit.compile_object(cpu, host()))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("k"))(rows.ctypes.data)
    assert cases
    for case, (_, _, result) in enumerate(cases):
        assert_same(*(each[case, 3].view(result.dtype)[:COUNT] for each in (found, rows)))


MISCOMPILED = pytest.mark.xfail(
    reason="NVPTX drops the guard of a 64-bit shift and keeps 32 bits of the count, unless it is masked"
)
SHIFTS = ops.shift_left, ops.shift_right


@pytest.mark.skipif(not host().has_fma, reason="the math library rounds differently without fma")
@pytest.mark.parametrize(
    "primitive", [pytest.param(each, marks=[MISCOMPILED] * (each in SHIFTS)) for each in RULES], ids=str
)
def test_a_scalar_rule_gives_the_bits_of_the_cpu(bench, primitive):
    compare_with_the_cpu(bench, primitive)
