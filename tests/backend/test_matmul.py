"""The matmul kernel, called directly on many shapes and layouts and compared with NumPy."""

import ctypes
import dataclasses
import functools
import itertools
import mmap
import subprocess
import sys

import numpy as np
import pytest

from agog.backend import jit
from agog.backend.builder import Module
from agog.backend.cpu.matmul.kernel import matmul
from agog.backend.cpu.matmul.schedule import schedule
from agog.backend.cpu.nests.grid import SCRATCH_BYTES
from agog.backend.machine import Machine, host
from agog.backend.target import StridedAccess
from agog.ir.dtypes import BY_NAME, bf16, f16, f32, f64
from agog.ir.halves import nearest


class Wide(Machine):
    """The tile sizes of AVX-512 on any host: LLVM splits the vectors that are too long for it."""

    vector_bits, vector_registers = 512, 32


MACHINES = {"host": host(), "wide": Wide(*dataclasses.astuple(host()))}
if host().is_x86:
    MACHINES["sse2"] = Machine(host().triple, "x86-64", "")
FOREIGN_MACHINES = {
    "avx512": Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+avx512f,+avx512bw"),
    "neon": Machine("aarch64-unknown-linux-gnu", "generic", "+neon"),
}
GUARD = -12288.0

on_every_machine = pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
in_both_dtypes = pytest.mark.parametrize("dtype", [f32, f64], ids=str)


def forbid_access(address, size):
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(address, size, 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def fenced(count, dtype, at_end=True):
    """NaNs that end just before, or start just after, a page that cannot be touched."""
    size, page = count * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inside = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for fence in 0, page + inside:
        forbid_access(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page))
    start = page + (inside - size if at_end else 0)
    array = memory[start : start + size].view(dtype)
    array[:] = np.nan
    return array


def laid_out(values, layout, at_end=True):
    """A fenced copy of `values`. The gaps that a layout leaves hold NaN."""
    *batch, rows, columns = values.shape
    row_stride, column_stride = LAYOUTS[layout](rows, columns)
    span = (rows - 1) * abs(row_stride) + (columns - 1) * abs(column_stride) + 1
    memory = fenced(span * int(np.prod(batch)), values.dtype, at_end).reshape(*batch, span)
    strides = (*memory.strides[:-1], *(abs(s) * values.itemsize for s in (row_stride, column_stride)))
    view = np.lib.stride_tricks.as_strided(memory, values.shape, strides)
    view = view[..., :: -1 if row_stride < 0 else 1, :: -1 if column_stride < 0 else 1]
    view[...] = values
    return view


LAYOUTS = {
    "rows": lambda rows, columns: (columns, 1),
    "columns": lambda rows, columns: (1, rows),
    "padded rows": lambda rows, columns: (columns + 3, 1),
    "padded columns, last first": lambda rows, columns: (1, -rows - 5),
    "sliced and reversed": lambda rows, columns: (-2 * columns, -2),
    "one row repeated": lambda rows, columns: (0, 1),
    "one column repeated": lambda rows, columns: (1, 0),
}
COMMON_LAYOUTS = list(itertools.product(["rows", "columns"], repeat=2))


@functools.cache
def compiled(machine, dtype):
    library = jit.Library(
        jit.compile_object(str(Module(machine, matmul("product", machine, dtype))), machine)
    )
    return library, ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(library.address("product"))


@functools.cache
def scratch():
    return fenced(SCRATCH_BYTES // 4, np.float32)


def access(slot, array):
    """The strides of axes of size one mean nothing, so they are made wild."""
    sizes_and_strides = zip(array.shape, array.strides, strict=True)
    return StridedAccess(
        slot, 7, tuple(s // array.itemsize if size > 1 else 1 << 40 for size, s in sizes_and_strides)
    )


def multiply(machine, a, b):
    """`a @ b` by the kernel, checking that it writes nothing around the result."""
    dtype = BY_NAME[a.dtype.name]
    *batch, m, depth = a.shape
    n = b.shape[-1]
    padded = np.full((*batch, m + 2, n + 2), GUARD, a.dtype)
    c = padded[..., 1:-1, 1:-1]
    c[...] = np.nan
    c_walk = StridedAccess(2, 7, (*access(2, c).strides[:-1], 1))
    grid, params = schedule(machine, dtype, tuple(batch), m, n, depth, access(0, a), access(1, b), c_walk)
    assert grid.sizes == c.shape
    slots, words = np.array([x.ctypes.data - 7 * x.itemsize for x in (a, b, c)]), np.array(params)
    kernel = compiled(machine, dtype)[1]
    half = grid.tasks // 2
    for begin, end in (half, grid.tasks), (0, half):
        kernel(slots.ctypes.data, words.ctypes.data, begin, end, scratch().ctypes.data)
    result = c.copy()
    c[...] = GUARD
    assert (padded == GUARD).all()
    return result


def check(machine, dtype, rng, shape, layouts):
    *batch, m, n, depth = shape
    at_end = rng.random() < 0.8
    a = laid_out(rng.uniform(-1, 1, (*batch, m, depth)).astype(dtype), layouts[0], at_end)
    b = laid_out(rng.uniform(-1, 1, (*batch, depth, n)).astype(dtype), layouts[1], at_end)
    error = multiply(machine, a, b) - np.ascontiguousarray(a, float) @ np.ascontiguousarray(b, float)
    assert abs(error).max() <= 32 * np.finfo(dtype.dtype).eps * depth, (shape, layouts)


@on_every_machine
@in_both_dtypes
def test_every_edge_of_a_register_tile(machine, dtype):
    rng = np.random.default_rng(0)
    for m, n in zip(itertools.cycle(range(1, 16)), [*range(1, 83)] * 3):
        check(machine, dtype, rng, (m, n, int(rng.integers(1, 20))), COMMON_LAYOUTS[rng.integers(4)])


@on_every_machine
@in_both_dtypes
def test_random_shapes_in_every_layout(machine, dtype):
    rng = np.random.default_rng(1)
    for layouts in 5 * list(itertools.product(LAYOUTS, repeat=2)):
        batch = rng.integers(1, 4, rng.choice(3, p=[0.8, 0.1, 0.1]))
        shape = (*batch, *np.exp(rng.uniform(0, 5, 3)).astype(int))
        check(machine, dtype, rng, tuple(map(int, shape)), layouts)


LARGE_SHAPES = [
    (151, 267, 531),
    (2, 130, 150, 270),
    (1100, 300, 3),
    (1, 2101, 501),
    (2101, 1, 501),
    (1, 19, 4201),
    (1, 7, 301),
    (301, 1, 7),
    (3, 601, 600),
    (601, 3, 600),
    (1, 1, 70001),
    (5, 7, 20001),
    (300, 500, 1),
]


@on_every_machine
@in_both_dtypes
@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_shapes_of_many_blocks_and_tasks(machine, dtype, shape):
    rng = np.random.default_rng(2)
    for layouts in *COMMON_LAYOUTS, ("sliced and reversed",) * 2:
        check(machine, dtype, rng, shape, layouts)


@pytest.mark.slow
@on_every_machine
@pytest.mark.parametrize("half", [f16, bf16], ids=str)
def test_halves_are_summed_in_float32_and_rounded_once(machine, half):
    """Sums of small integers are exact in float32, whatever their order."""
    rng, every = np.random.default_rng(4), list(itertools.product(LAYOUTS, repeat=2))
    cases = [(tuple(map(int, np.exp(rng.uniform(0, 5, 3)))), layouts) for layouts in 3 * every]
    large = [*LARGE_SHAPES, (1030, 520, 2), (1, 9000, 40), (9000, 1, 40), (4, 9000, 130)]
    for (*batch, m, n, depth), layouts in cases + list(itertools.product(large, COMMON_LAYOUTS)):
        sides = zip(((*batch, m, depth), (*batch, depth, n)), layouts, strict=True)
        a, b = (laid_out(rng.integers(-8, 8, shape).astype(half.dtype), layout) for shape, layout in sides)
        expected = nearest(a.astype(np.float32) @ b.astype(np.float32), half)
        assert (multiply(machine, a, b).astype(np.float32) == expected).all(), (m, n, depth, layouts)


@on_every_machine
@pytest.mark.parametrize("shape", [(3, 3, 3), (7, 10, 13), (9, 1, 21), (1, 21, 9), (131, 203, 301)], ids=str)
@pytest.mark.parametrize("layouts", COMMON_LAYOUTS, ids=str)
def test_infinities_stay_in_their_row_and_column(machine, shape, layouts):
    m, n, depth = shape
    a, b = np.ones((m, depth), np.float32), np.ones((depth, n), np.float32)
    expected = np.full((m, n), depth, np.float32)
    if m > 1:
        a[m // 2] = expected[m // 2] = np.inf
    if n > 1:
        b[:, n // 2] = expected[:, n // 2] = np.inf
    np.testing.assert_array_equal(multiply(machine, *map(laid_out, (a, b), layouts)), expected)


@pytest.mark.parametrize(("m", "n", "stride"), [(1, 1, 1), (1, 1, 0), (1, 1, -1), (2, 1, 1), (2, 2, 0)])
def test_long_sums_do_not_stall(m, n, stride):
    depth = 1 << 25
    ones = np.ones(depth, np.float32)[::stride] if stride else np.ones(1, np.float32)
    a, b = np.broadcast_to(ones, (m, depth)), np.broadcast_to(ones, (n, depth)).T
    assert (multiply(host(), a, b) == depth).all()


@pytest.mark.parametrize("shape", [(1, 1, 999), (50, 1, 99), (1, 50, 99), (33, 45, 67)], ids=str)
@pytest.mark.parametrize("layouts", COMMON_LAYOUTS, ids=str)
def test_alignment_does_not_change_a_result(shape, layouts):
    rng, (m, n, depth) = np.random.default_rng(3), shape
    values = rng.standard_normal((m, depth), np.float32), rng.standard_normal((depth, n), np.float32)
    results = [multiply(host(), *map(laid_out, values, layouts, [at_end] * 2)) for at_end in (False, True)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("batch", "m", "n", "depth", "tasks"),
    [
        ((), 32, 128, 64, range(1, 2)),
        ((5, 3), 8, 8, 8, range(15, 16)),
        ((), 2048, 2048, 2048, range(16, 129)),
        ((), 1, 4096, 4096, range(4, 129)),
        ((), 4096, 1, 4096, range(8, 129)),
    ],
)
def test_only_large_products_are_cut_into_tasks(batch, m, n, depth, tasks):
    a, b, c = (StridedAccess(0, 0, (*[0] * len(batch), columns, 1)) for columns in (depth, n, n))
    assert schedule(host(), f32, batch, m, n, depth, a, b, c)[0].tasks in tasks


def test_scheduling_does_not_import_the_builder():
    program = "import sys, agog.backend.cpu.matmul.schedule; sys.exit('agog.backend.builder' in sys.modules)"
    for command in "import agog", program:  # The first may have to generate the native core.
        subprocess.run([sys.executable, "-c", command], check=True)


@pytest.mark.parametrize("machine", FOREIGN_MACHINES.values(), ids=FOREIGN_MACHINES)
@pytest.mark.parametrize("dtype", [f16, f32, f64], ids=str)
def test_other_machines_compile(machine, dtype):
    assert jit.compile_object(str(Module(machine, matmul("product", machine, dtype))), machine)
