"""`python as_processor.py TRIPLE CPU FEATURES run|compile [PROGRAM ...]` puts every kind of kernel on that
processor, or only those of the named programs.

To run them, it tells agog that this is the host, before the native core is generated. Otherwise the host runs
each plan, and its kernels and the core are only compiled for the other processor. Linux on aarch64 can run
the Mach-O objects of macOS too, since LLVM loads them and the calls that they make pass arguments alike.
"""

import ctypes
import math
import sys
import types

import llvmlite.binding as llvm
import numpy as np
from object_files import MOST_STACK, MachO, elf_imports

triple, cpu, features, mode, *chosen = sys.argv[1:]
is_apple, read_object = "-apple-" in triple, llvm.ObjectFileRef.from_data


def read_mach_o(code):
    """Linux has the same functions, without the underscore."""
    for name in MachO(code).imports:
        llvm.add_symbol(f"_{name}", ctypes.c_void_p.from_buffer(ctypes.pythonapi[name]).value)
    return read_object(code)


if mode == "run":
    llvm.get_process_triple = lambda: triple
    llvm.ObjectFileRef.from_data = read_mach_o if is_apple and sys.platform == "linux" else read_object
    llvm.get_host_cpu_name = lambda: cpu
    llvm.get_host_cpu_features = lambda: types.SimpleNamespace(flatten=lambda: features)

import agog as ag  # noqa: E402
from agog.backend.cpu import spec  # noqa: E402
from agog.backend.cpu.custom_kernels.kernels import KERNELS  # noqa: E402
from agog.backend.cpu.factorisations.kernels import _KERNELS as FACTORISATIONS  # noqa: E402
from agog.backend.cpu.target import CpuTarget  # noqa: E402
from agog.backend.machine import Machine, host  # noqa: E402
from agog.backend.target import KERNEL_NAME  # noqa: E402
from agog.runtime.compile import disk_cache, linker  # noqa: E402
from agog.runtime.native import entry_points, loader  # noqa: E402
from agog.runtime.standalone.library import compile_library  # noqa: E402

rng = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def softmax(xp, x):
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def updates(xp, x, i):
    if xp is ag:
        return x.at[i].add(x[i] * 2), x.at[1:4, ::2].set(0.5)
    added, cleared = x.copy(), x.copy()
    np.add.at(added, i, x[i] * 2)
    cleared[1:4, ::2] = 0.5
    return added, cleared


def bfloats(xp, x):
    if xp is ag:
        half = x.astype(ag.bfloat16)
        return (half + half).astype(ag.float32)
    bits = x.view(np.uint32)
    return 2 * ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def convolution(xp, x, weight):
    if xp is ag:
        return ag.nn.conv2d(x, weight, padding=1), ag.nn.max_pool2d(x, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight), x.reshape(2, 3, 5, 2, -1, 2).max((3, 5))


def depthwise_gradient(xp, x, weight):
    if xp is ag:
        return ag.grad(lambda w: ag.sum(ag.nn.conv2d(x, w, padding=1, groups=len(w)) * x))(weight)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,nchw->cij", windows, x)[:, None]


def drivers(xp, small, narrow, state):
    """Unrolled scalars and vectors, both kinds of product, a window, a branch and an ordinary step."""

    def step(state, row):
        state = xp.tanh(narrow.T @ (narrow @ state) / 99 + xp.sum(small @ row))
        sides = (lambda: state / 2), (lambda: xp.sort(state))
        state = ag.cond(row[0] > 0, *sides) if xp is ag else sides[int(row[0] <= 0)]()
        return state, xp.max(state)

    if xp is ag:
        return ag.scan(step, state, small)
    peaks = []
    for row in small:
        state, peak = step(state, row)
        peaks.append(peak)
    return state, np.stack(peaks)


def draws(xp):
    """A draw does not depend on the lanes that made it, and has the right moments."""
    if xp is np:
        return np.True_, np.float32([0.5, 0, 1])
    key = ag.random.key(7)
    uniform, normal = ag.random.uniform((100_003,), key=key), ag.random.normal((100_003,), key=key)
    moments = ag.stack([uniform.mean(), normal.mean(), (normal * normal).mean()])
    return ag.all(uniform[:3] == ag.random.uniform((3,), key=key)), ag.round(moments * 20) / 20


def orders(xp, x):
    shuffled = ag.random.permutation(1000, key=ag.random.key(7)) if xp is ag else np.arange(1000)
    return xp.sort(shuffled), xp.cumulative_sum(x[x > 0])[-1]


def running_products(xp, x):
    if xp is ag:
        return ag.cumprod(x, axis=1), ag.grad(lambda x: ag.cumprod(x, axis=1)[:, -1].sum())(x)
    return np.cumprod(x, axis=1), np.prod(x, axis=1, keepdims=True) / x


def triangles(xp, a):
    if xp is ag:
        solved = ag.linalg.lu_solve(ag.linalg.lu_factor(a), a.T)
        return solved, ag.linalg.solve_triangular(a @ a.T, a, lower=True)
    return np.linalg.solve(a, a.T), np.linalg.solve(np.tril(a @ a.T), a)


def orthogonal(xp, a):
    la, symmetric = xp.linalg, a + a.T
    return abs(la.qr(a)[0]), abs(la.eigh(symmetric)[1]), la.eigvalsh(symmetric), la.svdvals(a), la.pinv(a)


def determinants(xp, a):
    cofactors = ag.grad(ag.linalg.det)(a) if xp is ag else np.linalg.det(a) * np.linalg.inv(a).T
    return *xp.linalg.slogdet(a), cofactors


def special_functions(xp, x):
    if xp is ag:
        return ag.special.erfc(x), ag.special.gammaln(x), ag.special.i0(x), ag.special.gammainc(1.0, x)
    return *(np.vectorize(f, "f")(x) for f in (math.erfc, math.lgamma)), np.i0(x), -np.expm1(-x)


def independent_rows(xp, a):
    if xp is ag:
        return ag.fori_loop(0, len(a), lambda i, a: a.at[i].set(ag.sin(a[i]) + 1), a)
    return np.sin(a) + 1


def divisions(xp, a, b):
    return a // (b >> 3 | 1), a % (b | 1), a * b, xp.maximum(a, b) << 1


matrix, large, square = floats(37, 67), floats(301, 1031), floats(19, 19, dtype=np.float64)
indices = np.array([3, 0, -1, 3, 20])
# Each function takes NumPy or agog, and then these operands.
PROGRAMS = {
    "math": (lambda xp, x: xp.exp(x) + xp.log(abs(x)) * xp.sin(x) - xp.sqrt(x * x), matrix),
    "float64 math": (lambda xp, x: xp.tanh(x) + abs(x) ** x + xp.atan2(x, x + 1), square),
    "rounding": (lambda xp, x: xp.floor(x) + xp.ceil(x) * xp.round(x) + xp.trunc(x) + x % 0.75, matrix),
    "bools": (lambda xp, x: (xp.where(x > 0, x, 1).astype(xp.int16), xp.any(x > 2, axis=0)), matrix),
    "strides": (lambda xp, x: (x[:, :37].T + x[:, 30:], x[::-2, ::3] * x[0, ::3]), matrix),
    "large maps": (lambda xp, x, y: (x + 1, x.T * y), large, floats(1031, 301)),
    "along": (lambda xp, x: (softmax(xp, x), xp.argmax(x, axis=1)), matrix),
    "across": (lambda xp, x: (xp.min(x, axis=0), xp.argmin(x, axis=0), xp.var(x, axis=0)), matrix),
    "large sums": (lambda xp, x: (xp.mean(x), xp.mean(x, axis=0), xp.mean(x, axis=1), xp.max(x)), large),
    "short rows": (lambda xp, x: (softmax(xp, x), xp.argmax(x, axis=1)), floats(4099, 3)),
    "gathers": (lambda xp, x, i: (x[i], x[:, i], x[i, i]), matrix, indices),
    "updates": (updates, matrix, indices),
    "int8": (divisions, integers(np.int8, 131), integers(np.int8, 131)),
    "uint32": (divisions, integers(np.uint32, 67), integers(np.uint32, 67)),
    "int64": (divisions, integers(np.int64, 67), integers(np.int64, 67)),
    "conversions": (lambda xp, x: (x.astype(xp.float64), x.astype(xp.float32)), integers(np.uint64, 67)),
    "float16": (
        lambda xp, x: (x * x, xp.max(x, axis=0), x @ x.T),
        integers(np.int8, 9, 37) // 32 * np.float16(1),
    ),
    "bfloat16": (bfloats, matrix),
    "complex": (lambda xp, z: (z * z / (z + 9), xp.sum(abs(z), axis=0)), matrix + 1j * matrix[::-1]),
    "products": (
        lambda xp, a, b: (xp.maximum(a @ a.T, 0), a @ a[0], a[:, 0] @ a, b.T @ b / 99),
        matrix,
        large,
    ),
    "batched products": (lambda xp, a: a @ a.mT, floats(3, 21, 17, dtype=np.float64)),
    "convolution": (convolution, floats(2, 3, 10, 18), floats(5, 3, 3, 3)),
    "procedures": (lambda xp, x: (xp.argsort(x, stable=True), xp.cumulative_sum(x, axis=0)), matrix),
    "factorisations": (lambda xp, a: (xp.linalg.solve(a, a.T), xp.linalg.cholesky(a @ a.T)), square),
    "spectra": (
        lambda xp, a: (xp.linalg.eigvalsh((a + a.T)[:3, :3]), abs(xp.linalg.svd(a)[0]), xp.linalg.det(a)),
        square,
    ),
    "transforms": (lambda xp, x: xp.fft.irfft2(xp.fft.rfft2(x)[:, :20] * 0.5), floats(131, 70)),
    "drivers": (drivers, floats(4, 4), floats(70, 21), floats(21)),
    "draws": (draws,),
}
# The tests of these ops run them on x86.
RARER = {
    "long sorts": (lambda xp, x: (xp.sort(x), xp.argsort(x, stable=True)), floats(3001, dtype=np.float64)),
    "orders": (orders, matrix[0]),
    "running products": (running_products, 1 + floats(5, 9) / 9),
    "triangles": (triangles, square),
    "orthogonal": (orthogonal, square),
    "determinants": (determinants, square),
    "prime transforms": (lambda xp, z: xp.fft.fft(z), floats(3, 211, dtype=np.float64) * (1 + 2j)),
    "narrow convolution": (convolution, floats(2, 3, 10, 2), floats(21, 3, 3, 3)),
    "depthwise gradient": (depthwise_gradient, floats(2, 3, 5, 18, dtype=np.float64), np.ones((3, 1, 3, 3))),
    "special functions": (special_functions, abs(matrix[:2]) + 0.1),
    "parallel loop": (independent_rows, floats(900, 100)),
}


def check_results():
    programs = PROGRAMS if machine.is_x86 else PROGRAMS | RARER
    for name in chosen or programs:
        program, *operands = programs[name]
        print(name, flush=True)  # LLVM may end the process.
        found = ag.function(program)(ag, *map(ag.asarray, operands))
        for ours, theirs in zip(ag.tree.leaves(found), ag.tree.leaves(program(np, *operands)), strict=True):
            if theirs.dtype.kind in "biu":
                np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)
            else:
                tolerance = 1e-9 if theirs.dtype == np.float64 else 3e-5
                np.testing.assert_allclose(ours.numpy(), theirs, tolerance, tolerance, strict=True)


def check_core():
    """The fast path, the tape and a Variable's commit."""
    weights, x = ag.Variable(ag.asarray(matrix)), ag.asarray(matrix)
    for _ in range(2):
        misses = ag.debug.stats()["slow_path_calls"]
        with ag.GradientTape() as tape:
            y = weights * x
        weights.assign_sub(tape.gradient(y, weights, x))
    assert ag.debug.stats()["slow_path_calls"] == misses
    np.testing.assert_array_equal(weights.numpy(), matrix - matrix * matrix - matrix * matrix)


def check_objects():
    if is_apple:
        for name, code in objects.items():
            (found := MachO(code)).check_links()
            if name == "core":
                assert found.exports > {"state", "run"} and found.imports > {"pthread_create", "PyErr_Clear"}
            else:
                assert found.exports == {KERNEL_NAME} and found.stack_bytes < MOST_STACK, name
    else:
        needed = set().union(*map(elf_imports, objects.values()))
        assert "pthread_create" in needed
        unresolved = [name for name in needed if not hasattr(ctypes.pythonapi, name)]
        assert not unresolved, unresolved


def check_built_library():
    weights = floats(1031)
    graph = ag.function(lambda x, w: ag.sum(x * w, axis=1)).trace(*map(ag.asarray, (large, weights))).graph
    built = MachO(compile_library(graph, "score", ["x", "y"], [weights.view(np.uint8)], machine).code)
    built.check_links()
    assert built.exports == {"score"} and built.imports > {"pthread_create", "dlopen"}
    assert weights.tobytes() in built.sections["__const"]


def check_that_no_kind_is_missing():
    classes = {x for name, x in vars(spec).items() if name.endswith("Code")}
    kinds = {getattr(code, "primitive", None) for code in described} | set(map(type, described))
    assert not (missing := {*classes, *KERNELS, *FACTORISATIONS} - kinds), f"no program has {missing}"
    assert {x.rows is None for x in described if isinstance(x, spec.ContractionCode)} == {False, True}


machine, objects, described, link = Machine(triple, cpu, features), {}, [], linker.Linker.link


def link_and_keep(self, **options):
    serialised, target = link(self, **options), CpuTarget(machine)
    described.extend(codes := linker.Linker(self._graph, target).codes())
    if mode == "run":
        objects.update((name, kernel.code) for name, kernel in serialised.kernels.items())
    else:
        objects.update((repr(code), target.compile(code)) for code in codes if repr(code) not in objects)
    return serialised


linker.Linker.link, load = link_and_keep, disk_cache.load
disk_cache.load = lambda key: None if key.startswith("plan") else load(key)  # A cached plan is not linked.
assert (host() == machine) == (mode == "run")
ag.configure(threads=3)
check_results()
check_core()
objects["core"] = loader._library.code if mode == "run" else entry_points.compile_core(machine)
check_objects()
if not machine.is_x86 and not chosen:
    check_that_no_kind_is_missing()
if is_apple:
    check_built_library()
