"""`agog build`: a built library gives agog's bits, and is a good citizen of a C program."""

import ctypes
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, assert_same_bits

import agog as ag
from agog import TensorSpec
from agog.backend.cpu.processors import processors
from agog.backend.machine import host
from agog.frontend.cli.main import main
from agog.runtime.native.structs import StepKind
from agog.runtime.standalone import library

pytest.importorskip("safetensors", reason="a saved function is a safetensors file")
if sys.platform == "win32":
    pytest.skip("agog build is refused on Windows, which test_command.py checks", allow_module_level=True)
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

rng, _numbers = np.random.default_rng(0), itertools.count()
PAIR, INDEX = TensorSpec([2]), TensorSpec([], ag.int64)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def build(folder, output, f, specs, *options):
    ag.save_function(folder / "f.safetensors", f, *specs)
    return main(["build", str(folder / "f.safetensors"), "-o", str(folder / output), *options])


def placed(array, shift):
    """A copy that starts this many bytes past an aligned address, and the bytes around it."""
    room = np.full(array.nbytes + 192, 0xA5, np.uint8)
    start = 64 + -room.ctypes.data % 64 + shift
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy, [room[:start], room[start + array.nbytes :]]


class Built:
    """A function, built and loaded into this process, with a pool of three threads."""

    def __init__(self, folder, f, *examples, cpu="native"):
        name, self.staged = f"built{next(_numbers)}", ag.function(f)
        tensors = list(map(ag.asarray, examples))
        assert build(folder, f"lib{name}.so", f, tensors, "--name", name, "--cpu", cpu) == 0
        self.entry = ctypes.CDLL(folder / f"lib{name}.so")[name]
        self.header = (folder / f"lib{name}.h").read_text()
        self.outputs = [np.zeros(x.shape, x.dtype) for x in self.staged.trace(*tensors).graph.outputs]

    def raw(self, *arrays):
        return self.entry(*(None if x is None else ctypes.c_void_p(x.ctypes.data) for x in arrays))

    def __call__(self, *inputs, shift=0):
        """The error code and the outputs. Nothing else may be written."""
        arrays, margins = zip(*(placed(np.asarray(x), shift) for x in (*inputs, *self.outputs)), strict=True)
        code = self.raw(*arrays)
        assert all((part == 0xA5).all() for pair in margins for part in pair)
        assert all(x.tobytes() == np.asarray(old).tobytes() for x, old in zip(arrays, inputs, strict=False))
        return code, arrays[len(inputs) :]

    def check(self, *inputs):
        expected = ag.tree.leaves(self.staged(*map(ag.asarray, inputs)))
        for shift in 0, 1, 4:
            code, outputs = self(*inputs, shift=shift)
            assert code == 0
            for ours, theirs in zip(outputs, expected, strict=True):
                assert_same_bits(ours, theirs.numpy())


@pytest.fixture(autouse=True)
def _three_threads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGOG_THREADS", "3")
        yield


@pytest.fixture
def plans():
    """The plans that are built, so that a test can show that it covers what it says."""
    found, original = [], library.EntryPoint
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "EntryPoint", lambda plan, *rest: found.append(plan) or original(plan, *rest))
        yield found


def steps_of(plan):
    steps = plan.steps + plan.inner_steps
    return steps, {name for step in steps for name, _ in step.calls}


WEIGHT = ag.asarray(floats(300, 70))


@needs_cc
def test_products_reductions_and_custom_kernels(tmp_path, plans):
    def f(x, i):
        hidden = ag.maximum(x @ WEIGHT, 0)
        row = x[i] * ag.asarray([1.0, 2.0, 3.0] * 100)
        return hidden, ag.sum(x * x), ag.argsort(row), ag.cumulative_sum(row), x.at[i].set(0.0)

    Built(tmp_path, f, x := floats(1000, 300), np.int64(0)).check(x, np.int64(-7))
    steps, names = steps_of(plans[0])
    assert any(len(x.calls) == 2 for x in steps) and any(x.stages > 1 for x in steps)
    assert names >= {"fill_step", "subview_step", "copy_step"}


@needs_cc
def test_fourier_transforms(tmp_path):
    Built(tmp_path, lambda x: ag.fft.irfft2(ag.fft.rfft2(x)), x := floats(131, 200)).check(x)


@needs_cc
def test_outputs_of_every_form(tmp_path):
    def f(x, flags, z, half):
        y = x + 1
        views = y.T, y[::-1, 1::2], ag.broadcast_to(y[0], (2, 3, 4)), y[1], y.reshape(-1), y[:0]
        return (
            y,
            y,
            x,
            x.T,
            *views,
            WEIGHT.T,
            (WEIGHT + y[0, 0])[::-1].T,
            WEIGHT[1, :3],
            WEIGHT[2, 2],
            ag.ones(3),
            ~flags,
            (z * z).T,
            z.imag,
            half * 2,
        )

    z = floats(2, 3).astype(np.complex128) * (1 + 2j)
    inputs = floats(3, 4), np.array([True, False]), z, np.float16([1, 0.1])
    built = Built(tmp_path, f, *inputs)
    built.check(*inputs)
    assert (
        "const float *x, const bool *flags, const double *z, const uint16_t *half, float *out_0,"
        in built.header
    )
    assert " z       in   complex128[2, 3], as pairs of a real and an imaginary part" in built.header


@needs_cc
def test_outputs_may_overlap_inputs(tmp_path):
    built, (a, b) = Built(tmp_path, lambda a, b: (b, a[::-1] + 1), *floats(2, 99)), floats(2, 99)
    expected = b.copy(), a[::-1] + 1
    assert built.raw(a, b, a, b) == 0
    assert_same_bits([a, b], expected)
    assert built.raw(a, None, a, b) == -2 and "-2  BUILT" in built.header


def recurrence(x, steps):
    for _ in range(steps):
        x = ag.tanh(x @ WEIGHT[:70]) if x[0, 0] > 0 else x * -0.9
    return ag.sum(x * x)


@needs_cc
def test_loops_branches_and_the_undo_log_from_many_threads(tmp_path, plans):
    x, counts = floats(900, 70), [np.int64(n) for n in (0, 1, 9, 40)]
    built = Built(tmp_path, ag.value_and_grad(recurrence), x, counts[0])
    assert steps_of(plans[0])[1] >= {"push_step", "pop_step"}
    assert StepKind.PARALLEL in [x.kind for x in plans[0].inner_steps]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: built.check(x, count), counts * 2))


@needs_cc
def test_a_parallel_loop_and_its_checks(tmp_path, plans):
    def walk(table, starts):
        ends = ag.zeros(starts.shape[0], ag.int64)
        for i in range(starts.shape[0]):
            at = starts[i]
            for _ in range(500):
                at = table[at]
            ends[i] = at
        if ends[0] == 5:
            raise ValueError("five */ ends")
        return ends

    table, starts = np.arange(64), np.arange(4000) % 64
    built = Built(tmp_path, walk, table, starts)
    assert "parallel_loop_step" in steps_of(plans[0])[1]
    for wrong, message in [
        (np.where(np.arange(4000) == 3999, 64, 0), "with size 64"),
        (starts * 0 + 5, "five"),
    ]:
        code, _ = built(table, wrong)
        (line,) = [line for line in built.header.splitlines() if line.split()[1:2] == [str(code)]]
        assert code > 0 and message in line and "(at test_build.py:" in line
    assert "ValueError: five * / ends" in built.header
    built.check(np.roll(table, 1), starts)


@needs_cc
def test_memory_that_cannot_be_had_is_an_error_code(tmp_path):
    def huge(x, i):
        return ag.cumsum(ag.broadcast_to(x, (1 << 55,)))[i]

    built = Built(tmp_path, huge, np.float32(0), np.int64(0))
    assert built(np.float32(0), np.int64(0))[0] == -1


@needs_cc
@pytest.mark.skipif(not host().is_x86, reason="it names an x86 processor")
def test_the_oldest_processor(tmp_path):
    x = floats(5, 300)
    built = Built(tmp_path, lambda x: ag.floor(x) @ WEIGHT, x, cpu="x86-64")
    np.testing.assert_allclose(built(x)[1][0], np.floor(x) @ WEIGHT.numpy(), atol=1e-3)
    assert "the processor x86-64. " in built.header


def test_llvm_knows_every_listed_processor(capfd):
    from agog.backend import jit

    for machine in processors().values():
        assert "ret" in jit.assembly("define void @f() {\n ret void\n}", machine)
    assert capfd.readouterr().err == ""


PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include "energy.h"
#include "libpick.h"

static float x[900 * 70], gradient[900 * 70], value;

/* In kilobytes. The peak that getrusage gives would start at that of the parent process. */
static long peak(void) {
  char line[256];
  long kilobytes = -1;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kilobytes);
  fclose(status);
  if (kilobytes < 0) abort();
  return kilobytes;
}

static int calls(int count) {
  int64_t steps = 5, outside = 900;
  for (int i = 0; i < count; i++)
    if (energy(x, &steps, &value, gradient) || pick(x, &outside, gradient) != 1) return 1;
  return 0;
}

int main(void) {
  for (int i = 0; i < 900 * 70; i++) x[i] = 1;
  int failed = calls(20), status;
  long before = peak();
  failed |= calls(200);
  printf("%d %.9g %ld ", failed, value, peak() - before);
  fflush(stdout);
  if (!fork()) _exit(calls(3));
  wait(&status);

  struct rlimit limit = {1 << 20, 1 << 20}; /* It gets no more, so the undo log cannot grow. */
  int64_t steps = 1000;
  setrlimit(RLIMIT_AS, &limit);
  int is_refused = energy(x, &steps, &value, gradient) == ENERGY_NO_MEMORY;
  printf("%d %d %d", status, is_refused, calls(1));
}
"""


@needs_cc
@pytest.mark.skipif(sys.platform != "linux", reason="it limits and measures memory as Linux does")
def test_several_functions_in_one_program_that_forks_and_runs_out_of_memory(tmp_path):
    def pick(x, new):
        return (x * x)[new]

    specs, energy = [TensorSpec([900, 70]), INDEX], ag.value_and_grad(recurrence)
    assert build(tmp_path, "energy.o", energy, specs, "--name", "energy") == 0
    assert build(tmp_path, "libpick.so", pick, specs) == 0
    (tmp_path / "main.c").write_text(PROGRAM)
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    link = ["main.c", "energy.o", "-L.", "-lpick", f"-Wl,-rpath,{tmp_path}", "-lm", "-pthread"]
    subprocess.run(["cc", *strict, *link, "-o", "main"], cwd=tmp_path, check=True)
    if shutil.which("c++"):
        (tmp_path / "other.cpp").write_text('#include "libpick.h"\nint main() { return pick(0, 0, 0); }')
        subprocess.run(["c++", *strict, "other.cpp", *link[2:], "-o", "other"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True, timeout=120).stdout
    failed, value, kilobytes, child, is_refused, failed_after = map(float, printed.split())
    assert (failed, child, is_refused, failed_after) == (0, 0, 1, 0) and kilobytes < 1024
    assert np.float32(value) == ag.function(energy)(ag.ones((900, 70)), ag.asarray(5))[0].item()


@needs_cc
@pytest.mark.slow
def test_the_example_in_c_gives_agogs_numbers(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    expected = run(sys.executable, ROOT / "examples/sensors.py").splitlines()[1:]
    assert main(["build", str(tmp_path / "sensors.safetensors"), "-o", str(tmp_path / "libsensors.so")]) == 0
    run("cc", ROOT / "examples/sensors.c", "-I.", "-L.", "-lsensors", "-Wl,-rpath,.", "-o", "sensors")
    *found, last = run("./sensors").splitlines()
    assert found == expected and len(found) == 3 and last == "sensor 3: error 1"
    assert "  1  IndexError" in (tmp_path / "libsensors.h").read_text()


COUNT = ag.Variable(0)


def counts(x):
    COUNT.assign_add(1)


def draws(x):
    return ag.random.normal((2,))


def decomposes(x):
    return ag.fori_loop(0, 3, lambda _, x: ag.linalg.svdvals(x * x[:, None] * 1j), x)


def exp(x):
    return x


@pytest.mark.parametrize(
    ("f", "output", "options", "code", "message"),
    [
        (counts, "f.o", [], 1, "cannot build counts: it writes the Variable COUNT (at test_build.py:"),
        (draws, "f.o", [], 1, "it draws from the global random stream (at test_build.py:"),
        (decomposes, "f.o", [], 1, "svdvals, which runs in NumPy (at test_build.py:"),
        (exp, "f.o", [], 1, "exp is also a name in the C library, whose place it would take. Choose another"),
        (exp, "f.o", ["--name", "class"], 2, "class is a reserved word"),
        (exp, "f.o", ["--name", "a-b"], 2, "'a-b' is not a C identifier"),
        (exp, "f.o", ["--cpu", "z80"], 2, "unknown processor 'z80'. --cpu takes one of: native, "),
        (exp, "f.exe", [], 2, "must be named like libname.so or name.o"),
        (exp, "absent/f.o", ["--name", "f"], 1, "cannot write"),
    ],
    ids=lambda x: x[:20] if isinstance(x, str) else "",
)
def test_refusals(tmp_path, capsys, f, output, options, code, message):
    assert build(tmp_path, output, f, [PAIR], *options) == code
    assert message in capsys.readouterr().err and os.listdir(tmp_path) == ["f.safetensors"]


def test_a_size_of_none_is_refused(tmp_path, capsys):
    assert build(tmp_path, "f.o", exp, [ag.TensorSpec([None, 2])], "--name", "f") == 1
    assert "saved for float32[None, 2] as x, but a library has fixed sizes" in capsys.readouterr().err


def test_an_object_needs_no_linker(tmp_path, capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.delenv("CC", raising=False)
        assert build(tmp_path, "libf.so", lambda: None, []) == 1
        assert f"was not found. -o {tmp_path}/f.o needs no linker" in capsys.readouterr().err
        assert build(tmp_path, "f.o", lambda: None, []) == 0
    assert "int lambda(void);" in (tmp_path / "f.h").read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", "false")
        assert build(tmp_path, "libf.so", lambda: None, []) == 1
    assert "false failed: exit code 1" in capsys.readouterr().err and not (tmp_path / "libf.h").exists()


def test_a_file_that_holds_no_function(tmp_path, capsys):
    ag.save(tmp_path / "weights", {"w": 1.0})
    for name, message in ("weights", "holds only tensors"), ("absent", "cannot read"):
        assert main(["build", str(tmp_path / name), "-o", str(tmp_path / "f.o")]) == 1
        assert message in capsys.readouterr().err
