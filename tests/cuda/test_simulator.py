"""Each check of the simulator fires on a bad kernel, and lets its good twin pass."""

import ctypes
import re

import numpy as np
import pytest
from simulator.bench import Bench, kernel

from agog.runtime.errors import DeviceError


@pytest.fixture
def bench():
    return Bench().enter()


def run(bench, body, grid=1):
    """%r20 points to a shared array, %r21 to the thread's word of it, and %r22 to its neighbour's."""
    start = """.shared .align 16 .b8 s[256]; mov.u32 %r20, s; mad.lo.u32 %r21, %t, 4, %r20;
    xor.b32 %r23, %t, 1; mad.lo.u32 %r22, %r23, 4, %r20; mov.u32 %r24, %ctaid.x; setp.eq.u32 %p0, %t, 0;"""
    bench.standin.driver.step_limit = 2000
    arrays = np.arange(64, dtype="u4"), np.zeros(64, "u4")
    return bench.run(kernel(start + body), *arrays, grid=grid, block=64)


WRITE, READ = "st.shared.b32 [%r21], %t;", "ld.shared.b32 %r0, [%r22];"
COPY, COMMIT = "cp.async.ca.shared.global [%r21], [%at], 4;", "cp.async.commit_group;"
READ_OWN = "ld.shared.b32 %r0, [%r21];"
FAR = "xor.b32 %r1, %t, 32; mad.lo.u32 %r22, %r1, 4, %r20;"
LOAD_TILE = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}"

FAULTS = {
    "ld.b32 %r0, [%at+4];": r"thread \(63, 0, 0\).*out of bounds: 4 bytes at offset 256",
    "st.b8 [%at+-1], 0;": "out of bounds: 1 bytes at offset -1",
    "st.shared.b32 [%r21+4], 0;": "out of bounds.* of s ",
    ".local .align 4 .b8 l[6]; st.local.b32 [l+4], 0;": "out of bounds.* of l ",
    "ld.b32 %r0, [%a+2];": "misaligned",
    "ld.v2.b32 {%r0, %r1}, [%a+4];": "misaligned",
    ".shared .align 4 .b8 u[64]; st.shared.b64 [u], 0;": "misaligned",
    ".local .align 8 .b8 l[64]; st.local.v2.b64 [l], {0, 0};": "misaligned",
    "ld.b32 %r0, [0];": "null",
    "cvt.u64.u32 %d0, %r20; ld.b32 %r0, [%d0];": "not in global memory",
    "ld.shared.b32 %r0, [%a];": "in no shared variable",
    ".const .b32 c; cvta.const.u64 %d0, c; st.b32 [%d0], 0;": "allows no write",
    READ: "never written",
    "st.shared.b16 [%r21], 0;" + READ_OWN: "offset 2 .* never written",
    WRITE + READ: r"read .* races with the write by thread \(1, 0, 0\)",
    WRITE + "bar.sync 0;" + READ + WRITE: "write .* races with the read",
    WRITE + "bar.sync 0;" + READ + READ_OWN + WRITE: "write .* races with the read",
    WRITE + "bar.sync 0; ld.shared.b32 %r0, [s]; @%p0 st.shared.b32 [s], 5;": "races with the read",
    WRITE + "st.shared.b8 [%r22+1], 1;": "races with the write",
    WRITE + FAR + "bar.warp.sync -1;" + READ: "races with the write",
    WRITE + "bar.sync 0; red.shared.add.u32 [s], 1; ld.shared.b32 %r0, [s];": "races with the atomic",
    "st.shared.b32 [s], %t;": "races with the write",
    "st.b32 [%a], %t;": "races with the write",
    "mad.wide.u32 %d0, %r23, 4, %a; ld.b32 %r0, [%d0]; st.b32 [%at], %r0;": "races with the read",
    "@%p0 st.b32 [%a], 0; red.add.u32 [%a], 1;": "atomic .* races with the write",
    "st.b32 [%at], 1; ld.global.nc.b32 %r0, [%at];": "non-coherent",
    "@%p0 ret; bar.sync 0;": "never arrive",
    "@%p0 bar.sync 0; @!%p0 bar.sync 0;": "never arrive",
    "@!%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;": "never arrive",
    f"{WRITE} bar.sync 0; @%p0 ret; {LOAD_TILE}, [s];": "never arrive",
    f"{WRITE} bar.sync 0; {LOAD_TILE}, [s+8];": "misaligned",
    "bar.warp.sync 1;": "not in its own mask",
    COPY + COMMIT + READ_OWN: "awaits a cp.async",
    COPY + "cp.async.wait_group 0;" + READ_OWN: "awaits a cp.async",
    COPY + COMMIT + "cp.async.wait_group 1;" + READ_OWN: "awaits a cp.async",
    COPY + COMMIT + "bar.sync 0; cp.async.wait_group 0;" + READ: "races with the write",
    WRITE + "bar.sync 0;" + READ + COPY: "races with the read",
    "div.u32 %r0, 1, %t;": "divided by zero",
    "T: .branchtargets A; brx.idx %t, T; A:": "past the table",
    "A: bra A;": "no end",
    "@%p0 trap;": "line 10 `trap`",
}

FINE = [
    WRITE + READ_OWN,
    WRITE + "bar.sync 0;" + READ + "bar.sync 0;" + WRITE,
    WRITE + "bar.warp.sync -1;" + READ,
    "st.shared.b32 [s], 1; st.shared.b32 [s], 1; st.b32 [%a], 7;",
    "ld.b32 %r0, [%at]; st.b32 [%at], 1; ld.b32 %r0, [%at];",
    "st.b32 [%at], 1; bar.sync 0; ld.b32 %r0, [%a];",
    COPY + COMMIT + COMMIT + "cp.async.wait_group 1;" + READ_OWN + "bar.sync 0;" + READ,
    "setp.lt.u32 %p1, %t, 32; @%p1 ret; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;",
]


@pytest.mark.parametrize("body", FAULTS)
def test_a_bad_kernel_faults(bench, body):
    with pytest.raises(DeviceError, match=f"kernel k, .*{FAULTS[body]}.*ILLEGAL_ADDRESS"):
        run(bench, body)
    (problem,) = bench.standin.problems
    assert re.search(FAULTS[body], problem)


@pytest.mark.parametrize("body", FINE)
def test_a_good_kernel_does_not(bench, body):
    run(bench, body)


@pytest.mark.parametrize("blocks", [2, 300])
def test_blocks_communicate_only_through_a_fence_and_an_atomic(bench, blocks):
    """The last block to finish reads what the first wrote. 300 blocks do not run all at once."""
    body = f"""@!%p0 ret; setp.eq.u32 %p1, %r24, 0; @%p1 st.b32 [%a], 5; FENCE
    atom.add.u32 %r0, [%b], 1; setp.eq.u32 %p2, %r24, {blocks - 1}; @%p2 ld.b32 %r1, [%a];"""
    run(bench, body.replace("FENCE", "membar.gl;"), blocks)
    with pytest.raises(DeviceError, match=r"races with the write by thread \(0, 0, 0\) of block \(0, 0, 0\)"):
        run(bench, body.replace("FENCE", ""), blocks)


def test_a_barrier_does_not_order_blocks(bench):
    with pytest.raises(DeviceError, match="races with the write"):
        run(bench, "setp.eq.u32 %p1, %r24, 0; @%p1 st.b32 [%at], 99; bar.sync 0; ld.b32 %r0, [%at];", grid=2)


def test_a_kernel_cannot_use_host_memory_or_freed_memory(bench):
    function, host = bench.load(kernel("ld.b32 %r0, [%a];")), np.zeros(4)
    bench.call("cuMemFree_v2", freed := bench.get("cuMemAlloc_v2", 8))
    for address, message in (host.ctypes.data, "host pointer"), (freed, "was freed"):
        bench.launch(function, [address, 0])
        with pytest.raises(DeviceError, match=message):
            bench.call("cuStreamSynchronize", None)
        bench.standin.recover()


def test_what_is_fresh_holds_junk(bench):
    body = ".local .b32 l; ld.local.b32 %r0, [l]; ld.b32 %r1, [%b]; st.v4.b32 [%a], {%r0, %r1, %r2, %r3};"
    (found,) = bench.run(kernel(body), np.zeros(4, "f4"), bench.get("cuMemAlloc_v2", 4))
    assert np.isnan(found).all()


REJECTED = {
    kernel("frobnicate.b32 %r0;"): "line 9 `frobnicate.b32 %r0`: unknown opcode",
    kernel("add.sat.u32 %r0, 1, 1;"): "unknown modifiers",
    kernel("mul.f32 %r0, %r1, %r2;"): "may fuse",
    kernel("ex2.approx.f32 %r0, %r1;"): "not exactly rounded",
    kernel("add.rn.ftz.f32 %r0, %r1, %r2;"): "not exactly rounded",
    kernel("div.full.f32 %r0, %r1, %r2;"): "not exactly rounded",
    kernel("cvt.f32.f64 %r0, %d0;"): "rounding",
    kernel("add.s32 %r0, %d0, 1;"): "64 bits, not 32",
    kernel("add.s32 %r0, %r99, 1;"): "%r99 is not a declared register",
    kernel("add.s32 %r0, 1;"): "3 operands",
    kernel("bra nowhere;"): "nowhere is not a declared",
    kernel("ld.param.b64 %d0, [second+8];"): "no aligned part",
    kernel("call.uni missing, ();"): "not a function",
    kernel(".loc 1 2 3;"): "line 9: expected a known directive",
    kernel(".shared .b8 s[49153];"): "bytes of shared memory",
    kernel("", declarations=".extern .func expf();"): "line 1: expected a function or a variable",
    kernel("cp.async.wait_all;", target="sm_75"): "needs sm_80",
    kernel("cvt.f32.bf16 %r0, %h0;"): "PTX 7.1",
    kernel("", version="6.3"): "no target sm_80",
    kernel("", target="sm_100", version="8.6"): "newer than the device",
    kernel("")[:-1]: "found the end",
}


@pytest.mark.parametrize("text", REJECTED, ids=REJECTED.values())
def test_bad_text_is_rejected_on_loading(bench, text):
    log, module = ctypes.create_string_buffer(200), ctypes.c_void_p()
    options, values = (ctypes.c_int * 2)(5, 6), (ctypes.c_void_p * 2)(ctypes.addressof(log), len(log))
    assert bench.attempt("cuModuleLoadDataEx", module, text.encode(), 2, options, values) == 218
    assert REJECTED[text] in log.value.decode()
    assert bench.standin.problems and not bench.standin.modules
