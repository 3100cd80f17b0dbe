"""The simulator agrees with the CPU on PTX from LLVM, and with the ISA on PTX written by hand."""

import ctypes
import itertools
import re

import numpy as np
import pytest
from simulator.bench import Bench, kernel

from agog.backend import jit
from agog.backend.builder import Module, Routine
from agog.backend.cuda.machine import NvptxMachine
from agog.backend.machine import host
from agog.backend.scalar import RULES
from agog.ir import dtypes, ops
from agog.ir.errors import IRError
from agog.ir.types import TensorType

GPU = NvptxMachine("nvptx64-nvidia-cuda", "sm_80", "+ptx70")
COUNT = 256
DTYPES = [each for each in dtypes.BY_NAME.values() if not (each.is_half or each.is_complex)]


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
    choices = [{"name": "erfcx", "orders": (1,)}] if primitive is ops.special else choices
    for dtype, attrs in itertools.product(DTYPES, choices):
        flag, pair = [dtypes.boolean], [dtype, dtype]
        for operands in [dtype], pair, flag + pair, pair + flag, pair * 2:
            try:
                yield operands, attrs, primitive.infer(*[TensorType(x, ()) for x in operands], **attrs).dtype
            except (IRError, TypeError):
                continue


def compare_with_the_cpu(bench, primitive):
    """One kernel has every signature. The operands and results are rows of one array."""
    cases = list(signatures(primitive))
    rows = np.zeros((len(cases), 5, 8 * COUNT), np.uint8)
    for case, (operands, _, _) in enumerate(cases):
        for row, dtype in enumerate(operands):
            x = samples(dtype.dtype, row)
            x = np.arange(COUNT, dtype=x.dtype) % 4 + 1 if (primitive, row) == (ops.polygamma, 0) else x
            rows[case, row].view(x.dtype)[:COUNT] = x

    def element(k, base, i):
        for case, (operands, attrs, result) in enumerate(cases):
            row = [base.to(dtypes.u8) + (5 * case + each) * 8 * COUNT for each in range(5)]
            values = [row[each].to(dtype)[i] for each, dtype in enumerate(operands)]
            row[4].to(result)[i] = RULES[primitive](*values, **attrs)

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
        assert_same(*(each[case, 4].view(result.dtype)[:COUNT] for each in (found, rows)))


@pytest.mark.skipif(not host().has_fma, reason="the math library rounds differently without fma")
@pytest.mark.parametrize("primitive", RULES, ids=str)
def test_a_scalar_rule_gives_the_bits_of_the_cpu(bench, primitive):
    compare_with_the_cpu(bench, primitive)


def bits(number, dtype="f4"):
    return int(np.array(number, dtype).view(f"u{np.dtype(dtype).itemsize}"))


NAN, NAN64 = "0f7FC00001", "0d7FF8000000000000"

# Each leaves its result in register 0 of some width.
RESULTS = {
    "mul.hi.s64 %d0, -3, 0x7FFFFFFFFFFFFFFF": -2,
    "mul.hi.u64 %d0, -1, -1": -2,
    "mul.hi.s16 %h0, -300, 300": -2,
    "mul.wide.s32 %d0, -2, 0x7FFFFFFF": 2 - 2**32,
    "mad.wide.u16 %r0, 65535, 2, 3": 131073,
    "add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, 5, -1; addc.u32 %r0, 1, 1": 3,
    "sub.cc.s64 %d1, 1, 2; subc.cc.s64 %d1, 5, 4; subc.s64 %d0, 9, %d1": 9,
    "div.s32 %r0, -7, 2": -3,
    "rem.s32 %r0, -7, 2": -1,
    "shl.b32 %r0, 1, 32": 0,
    "shl.b16 %h0, 1, 65536": 0,
    "shr.s64 %d0, -8, 200": -1,
    "shr.u32 %r0, -8, 33": 0,
    "shf.l.wrap.b32 %r0, 0x80000000, 1, 33": 3,
    "shf.l.clamp.b32 %r0, 5, 6, 40": 5,
    "shf.r.wrap.b32 %r0, 5, 6, 32": 5,
    "shf.r.clamp.b32 %r0, 0x10, 1, 4": 0x10000001,
    "bfe.u32 %r0, 0xABCD, 4, 8": 0xBC,
    "bfe.s32 %r0, 0xABCD, 4, 8": -0x44,
    "bfe.s32 %r0, 0x80000000, 28, 8": -8,
    "bfe.s64 %d0, -1, 3, 0": 0,
    "bfi.b32 %r0, 0xFFF, 0x10001, 4, 8": 0x10FF1,
    "bfi.b64 %d0, -1, 0, 60, 8": 0xF << 60,
    "prmt.b32 %r0, 0x33229100, 0x77665544, 0x8972U": 0x00FF7722,
    "lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x1A": 0x1A,
    "clz.b64 %r0, 0": 64,
    "clz.b32 %r0, 0x1FFFF": 15,
    "popc.b64 %r0, -2": 63,
    "brev.b64 %d0, 0x103": 0xC080 << 48,
    "mov.b32 {_, %h0}, 0x12345678": 0x1234,
    "mov.b16 %h1, 1; mov.b16 %h2, 2; mov.b64 %d0, {%h1, %h2, %h2, %h1}": 0x1000200020001,
    "{ .reg .b32 %r0; mov.b32 %r0, 1; mov.b32 %r1, %r0; } /* } */ add.s32 %r0, %r1, 1": 2,
    "mov.b32 %r0, 1; setp.lo.u32 %p0, -1, 0; @!%p0 mov.b32 %r0, 2; @%p0 mov.b32 %r0, 3": 2,
    "mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1": -128,
    "mov.b32 %r1, -1; cvt.u64.s32 %d0, %r1": -1,
    "cvt.sat.u8.s32 %h0, 300": 255,
    "cvt.sat.s8.s32 %r0, -300": -128,
    "cvt.rni.s32.f32 %r0, 0f40200000": 2,
    "cvt.rmi.s32.f32 %r0, 0fBF000000": -1,
    "cvt.rzi.u32.f32 %r0, 0fC0200000": 0,
    "cvt.rzi.s64.f32 %d0, 0f7F800000": 2**63 - 1,
    f"cvt.rzi.s32.f32 %r0, {NAN}": 0,
    f"cvt.rzi.s32.f64 %r0, {NAN64}": 1 << 31,
    f"cvt.rzi.u64.f32 %d0, {NAN}": 1 << 63,
    f"cvt.rn.f32.s64 %r0, {2**60 + 2**36 + 1}": bits(2.0**60 + 2.0**37),
    f"cvt.rn.f32.u64 %r0, {2**63 + 2**39 + 1}": bits(2.0**63 + 2.0**40),
    f"cvt.rz.f32.s64 %r0, {2**60 - 1}": bits(2.0**60) - 1,
    "cvt.rz.f32.f64 %r0, 0d7FE0000000000000": 0x7F7FFFFF,
    "cvt.rp.f32.f64 %r0, 0d0000000000000001": 1,
    "cvt.sat.f32.f32 %r0, 0f40200000": bits(1),
    "cvt.rn.f16.f32 %h0, 0f477FF000": 0x7C00,
    "cvt.rn.bf16.f32 %h0, 0f3F818000": 0x3F82,
    "cvt.rn.bf16.f32 %h0, 0f7F7FFFFF": 0x7F80,
    "cvt.rn.f16x2.f32 %r0, 0f3F800000, 0f40000000": 0x3C004000,
    f"cvt.rn.bf16x2.f32 %r0, {NAN}, 0f40000000": 0x7FFF4000,
    "mov.b16 %h1, 1; cvt.f32.f16 %r0, %h1": bits(2.0**-24),
    "cvt.rna.tf32.f32 %r0, 0f3F801000": 0x3F802000,
    "copysign.f32 %r0, 0fBF800000, 0f40000000": bits(-2),
    "min.f32 %r0, 0f00000000, 0f80000000": 1 << 31,
    "max.f32 %r0, 0f80000000, 0f00000000": 0,
    f"max.f32 %r0, {NAN}, 0fBF800000": bits(-1),
    f"max.NaN.f32 %r0, {NAN}, 0fBF800000": 0x7FFFFFFF,
    f"add.rn.f32 %r0, {NAN}, 0f3F800000": 0x7FFFFFFF,
    f"selp.f32 %r0, {NAN}, 0f3F800000, 1": 0x7FC00001,
    "fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002": bits(2.0**-46),
    "fma.rn.f64 %d0, 0d3FF0000000000001, 0d3FF0000000000001, 0dBFF0000000000002": bits(2.0**-104, "f8"),
    "st.b8 [%b], 0x80; ld.global.s8 %d0, [%b]": -128,
    "st.b8 [%b], 0x80; ld.global.u8 %r0, [%b]": 128,
    "st.v2.b16 [%b], {1, 2}; ld.b32 %r0, [%b]": 0x20001,
    "ld.const.b32 %r0, [table+4]": 0,
    "cvta.const.u64 %d1, table; ld.b16 %h0, [%d1]": 0x201,
    "ld.global.nc.u32 %r0, [five]": 5,
    "st.b32 [%b], 0; red.add.f32 [%b], 0f00000001; ld.b32 %r0, [%b]": 0,
    ".shared .b32 s; st.shared.b32 [s], 0; red.shared.add.f32 [s], 0f00000001; ld.b32 %r0, [s]": 1,
    "mov.b32 %r0, 1; T: .branchtargets A, B; brx.idx %r0, T; A: trap; B: add.s32 %r0, %r0, 1": 2,
}


@pytest.mark.parametrize("text", RESULTS)
def test_an_instruction_follows_the_isa(bench, text):
    (letter,) = set(re.findall(r"%([hrd])0", text))
    width = {"h": 16, "r": 32, "d": 64}[letter]
    data = ".const .align 4 .b8 table[8] = {1, 2}; .global .u32 five = 5;"
    ptx = kernel(f"{text}; st.b{width} [%a], %{letter}0;", data)
    found, _ = bench.run(ptx, np.zeros(1, f"u{width // 8}"), np.zeros(2, "u8"))
    assert int(found[0]) == RESULTS[text] % 2**width


def test_halves_round_as_numpy_does(bench):
    x = np.random.default_rng(0).integers(0x33000000, 0x47900000, 1024, "u4") & 0xFFFFF001
    body = "ld.f32 %r0, [%at]; cvt.rn.f16.f32 %h0, %r0; cvt.f32.f16 %r0, %h0; st.f32 [%at], %r0;"
    with np.errstate(over="ignore"):
        expected = x.view("f4").astype("f2").astype("f4")
    assert_same(bench.run(kernel(body), x.view("f4"), 0, block=1024)[0], expected)


def test_every_thread_of_a_grid_has_its_own_coordinates(bench):
    """The blocks are no whole number of warps, and too many to run at once."""
    steps = [
        f"mov.u32 %r1, %n{name}.{axis}; mov.u32 %r2, %{name}.{axis}; mad.lo.u32 %r0, %r0, %r1, %r2;"
        for name in ("ctaid", "tid")
        for axis in "zyx"
    ]
    body = f"mov.b32 %r0, 0; {' '.join(steps)} mad.wide.u32 %d0, %r0, 4, %a; mov.u32 %r1, %laneid;"
    ptx = kernel(body + "st.u32 [%d0], %r1;")
    (found,) = bench.run(ptx, np.full((11 * 9 * 4, 42), 99, "u4"), 0, grid=(11, 9, 4), block=(7, 3, 2))
    assert (found == np.arange(42) % 32).all()


def test_threads_that_diverge_keep_their_own_registers_and_local_memory(bench):
    body = """.local .align 4 .b8 mine[4]; st.local.b32 [mine], 0; mov.b32 %r0, 0;
    again: setp.ge.u32 %p0, %r0, %t; @%p0 bra done;
    ld.local.b32 %r1, [mine]; add.s32 %r1, %r1, %r0; st.local.b32 [mine], %r1; add.s32 %r0, %r0, 1; bra again;
    join: bar.sync 0; ld.local.b32 %r1, [mine]; st.b32 [%d0], %r1; ret;
    done: and.b32 %r2, %t, 1; setp.eq.b32 %p1, %r2, 0; selp.b64 %d0, %at, %bt, %p1;
    @%p1 bra join; bra join;"""
    even, odd = bench.run(kernel(body), np.zeros(50, "i4"), np.zeros(50, "i4"), block=50)
    assert (even + odd).tolist() == [sum(range(t)) for t in range(50)]
    assert not even[1::2].any()


LANES = np.arange(64) % 32
EXCHANGES = {
    "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1": np.arange(64) ^ 5,
    "shfl.sync.down.b32 %r0, %t, 3, 31, -1": np.arange(64) + 3 * (LANES < 29),
    "shfl.sync.down.b32 %r0, %t, 3, 0x181F, -1": np.arange(64) + 3 * (LANES % 8 < 5),
    "shfl.sync.up.b32 %r0, %t, 3, 0, -1": np.arange(64) - 3 * (LANES >= 3),
    "shfl.sync.idx.b32 %r0, %t, 2, 0x101F, -1": np.arange(64) // 16 * 16 + 2,
    "shfl.sync.up.b32 %r1|%p0, %t, 3, 0, -1; selp.b32 %r0, 1, 0, %p0": LANES >= 3,
    "setp.lt.u32 %p0, %t, 35; vote.sync.ballot.b32 %r0, %p0, -1": np.repeat([-1, 7], 32),
    "setp.lt.u32 %p0, %t, 35; vote.sync.all.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1": np.repeat(
        [1, 0], 32
    ),
    "setp.lt.u32 %p0, %t, 35; vote.sync.any.pred %p1, !%p0, -1; selp.b32 %r0, 1, 0, %p1": np.repeat(
        [0, 1], 32
    ),
    "mov.b32 %r0, 0; setp.lt.u32 %p0, %t, 4; @%p0 shfl.sync.idx.b32 %r0, %t, 3, 31, 15": [3] * 4 + [0] * 60,
}


@pytest.mark.parametrize("text", EXCHANGES)
def test_lanes_exchange_values(bench, text):
    (found,) = bench.run(kernel(f"{text}; st.b32 [%at], %r0;"), np.zeros(64, "i4"), 0, block=64)
    np.testing.assert_array_equal(found, EXCHANGES[text])


def test_atomics_take_turns_out_of_order(bench):
    body = """atom.add.u32 %r0, [%b], 1; st.b32 [%at], %r0; red.max.s32 [%b+4], %t;
    atom.cas.b32 %r1, [%b+8], 0, 7; setp.eq.b32 %p0, %r1, 0; @%p0 red.add.u32 [%b+12], 1;
    atom.exch.b32 %r2, [%b+16], 9; red.add.u32 [%b+20], %r2;"""
    turns, totals = bench.run(kernel(body), np.zeros(100, "i4"), np.zeros(6, "i4"), block=100)
    assert sorted(turns) == list(range(100)) != turns.tolist()
    assert totals.tolist() == [100, 99, 7, 1, 9, 99 * 9]


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_tiles_go_from_global_memory_through_the_tensor_cores(bench, type):
    """A is 16 by 16, and B, in the rows after it, 16 by 8. Each is stored by rows."""
    body = f""".shared .align 16 .b8 s[768]; mov.u32 %r20, s;
    mad.lo.u32 %r21, %t, 16, %r20; mad.wide.u32 %d0, %t, 16, %a; cp.async.cg.shared.global [%r21], [%d0], 16;
    mad.lo.u32 %r21, %t, 8, %r20; mad.wide.u32 %d0, %t, 8, %a;
    cp.async.ca.shared.global [%r21+512], [%d0+512], 8; cp.async.wait_all; bar.warp.sync -1;
    and.b32 %r22, %t, 15; and.b32 %r23, %t, 16; mad.lo.u32 %r24, %r22, 32, %r23; add.u32 %r24, %r24, %r20;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%r0, %r1, %r2, %r3}}, [%r24];
    mad.lo.u32 %r24, %r22, 16, %r20; ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {{%r4, %r5}}, [%r24+512];
    mad.wide.u32 %d0, %t, 8, %b; ld.v2.f32 {{%r6, %r7}}, [%d0]; ld.v2.f32 {{%r8, %r9}}, [%d0+256];
    mma.sync.aligned.m16n8k16.row.col.f32.{type}.{type}.f32
        {{%r6, %r7, %r8, %r9}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r6, %r7, %r8, %r9}};
    st.v2.f32 [%d0], {{%r6, %r7}}; st.v2.f32 [%d0+256], {{%r8, %r9}};"""
    a, b, c = (
        np.random.default_rng(n).integers(-9, 9, (16, n)).astype("f4")[:, :m]
        for n, m in ((16, 16), (8, 8), (9, 8))
    )
    both = np.concatenate([a.ravel(), b.ravel()])
    halves = both.astype("f2") if type == "f16" else (both.view("u4") >> 16).astype("u2")
    np.testing.assert_array_equal(bench.run(kernel(body), halves, c, block=32)[1], a @ b + c)


def test_a_short_asynchronous_copy_fills_with_zeros(bench):
    body = """.shared .align 16 .b8 s[64]; mov.u32 %r9, s; mad.lo.u32 %r9, %t, 16, %r9; mul.lo.u32 %r8, %t, 3;
    setp.eq.u32 %p0, %t, 0; selp.b64 %d1, 0, %a, %p0;
    cp.async.cg.shared.global [%r9], [%d1], 16, %r8; cp.async.commit_group; cp.async.wait_group 0;
    ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%r9]; mad.wide.u32 %d0, %t, 16, %b;
    st.v4.b32 [%d0], {%r0, %r1, %r2, %r3};"""
    _, found = bench.run(kernel(body), np.ones(9, "u1"), np.full((4, 16), 9, "u1"), block=4)
    assert (found == (np.arange(16) < 3 * np.arange(4)[:, None])).all()
