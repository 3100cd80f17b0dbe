"""The layer for what differs between systems. Other systems are simulated, or only compiled for."""

import ctypes
import re
import sys
import threading
from ctypes import c_void_p
from pathlib import Path

import pytest
from support import ROOT, run_python

from agog.backend import jit
from agog.backend.builder import Module, routine
from agog.backend.machine import Machine, host
from agog.backend.system import files, libc, process
from agog.ir.dtypes import i64, u8

pytestmark = pytest.mark.quick

UNIX = "sys.platform, os.uname = {!r}, lambda: types.SimpleNamespace(machine={!r})"
WINDOWS = "sys.platform, sys.version = 'win32', '3.13.1 (main, Dec  3 2024) [MSC v.1942 64 bit (ARM64)]'"
ELSEWHERE = {
    "it needs Linux, macOS or Windows, and this is freebsd14": UNIX.format("freebsd14", "amd64"),
    "on Linux it needs an x86_64 or aarch64 processor, and this is s390x": UNIX.format("linux", "s390x"),
    "on Windows it needs an AMD64 processor, and this is ARM64": WINDOWS,
}


@pytest.mark.parametrize("reason", ELSEWHERE, ids=["freebsd", "s390x", "windows-arm"])
def test_an_unknown_system_is_refused_before_numpy_and_llvm_load(reason):
    printed = run_python(f"""
        import ctypes, os, sys, types
        {ELSEWHERE[reason]}
        try:
            import agog
        except ImportError as error:
            print(error, {{"numpy", "llvmlite"}} & sys.modules.keys())
    """)
    assert printed == f"agog cannot run here: {reason} set()\n"


def test_only_the_layer_asks_what_one_system_has():
    calls = "name|uname|register_at_fork|getuid|fchmod|sched_|sysconf"
    asks = re.compile(rf"sys\.platform|\bos\.({calls})|time\.(clock_gettime|CLOCK_)|\.madvise|\"pthread_")
    sources = [x for name in ("backend", "runtime", "frontend") for x in (ROOT / name).rglob("*.py")]
    asking = {x.relative_to(ROOT) for x in sources if asks.search(x.read_text(encoding="utf-8"))}
    assert asking and {x for x in asking if x.parent != Path("backend/system")} == set()


@pytest.mark.parametrize(
    ("system", "variables", "expected"),
    [
        ("linux", {}, "home/.cache"),
        ("darwin", {}, "home/Library/Caches"),
        ("win32", {}, "home/AppData/Local"),
        ("win32", {"LOCALAPPDATA": "local"}, "local"),
        ("darwin", {"XDG_CACHE_HOME": "chosen"}, "chosen"),
    ],
)
def test_each_system_has_its_folder_for_caches(system, variables, expected):
    with pytest.MonkeyPatch.context() as patch:
        for name in "XDG_CACHE_HOME", "LOCALAPPDATA":
            patch.setenv(name, variables.get(name, ""))
        patch.setattr(Path, "home", lambda: Path("home"))
        patch.setattr(sys, "platform", system)
        found = files.user_caches()
    assert found == Path(expected)


@routine(i64)
def clock(k):
    return libc.nanoseconds(k)


@routine(i64, i64)
def aligned_address(k, size):
    libc.aligned_free(k, memory := libc.aligned_malloc(k, size))
    return memory.address


@routine(i64, i64)
def large_frame(k, position):
    """Its first store is many pages below the last that the thread has touched."""
    frame = k.array(u8, 200_000)
    frame[position] = 7
    return frame[k.pointer(frame.address, u8)[0].astype(i64) - 7].astype(i64)


@routine(i64, c_void_p)
def own_value(k, key):
    """Adds one to this thread's."""
    with k.when(key.to(i64)[0] == 0):
        libc.new_thread_key(k, key.to(i64))
    libc.thread_set(k, key.to(i64)[0], libc.thread_get(k, key.to(i64)[0]) + 1)
    return libc.thread_get(k, key.to(i64)[0]).address


ROUTINES = clock, aligned_address, large_frame, own_value


@pytest.fixture(scope="module")
def call():
    library = jit.Library(jit.compile_object(str(Module(host(), *ROUTINES)), host()))
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    return lambda function, argument=0: signature(library.address(function.name))(argument)


def on_a_new_thread(work):
    results = []
    (thread := threading.Thread(target=lambda: results.append(work()))).start()
    thread.join()
    return results[0]


def test_generated_code_reads_pythons_clock(call):
    assert process.now() - 1e-6 <= call(clock) / 1e9 <= process.now() + 1e-6


def test_memory_is_aligned_or_null(call):
    addresses = [call(aligned_address, size) for size in (1, 24, 1000, 1 << 22)]
    assert all(addresses) and [x % 64 for x in addresses] == [0] * 4 and call(aligned_address, 1 << 60) == 0


def test_a_large_frame_grows_a_new_stack(call):
    assert on_a_new_thread(lambda: call(large_frame)) == 7


def test_each_thread_has_its_own_value(call):
    key = ctypes.c_int64()

    def count():
        return call(own_value, ctypes.addressof(key))

    assert [count(), count(), on_a_new_thread(count), count()] == [1, 2, 1, 3]


@pytest.mark.parametrize(
    ("triple", "needed"),
    [
        ("x86_64-pc-windows-msvc", ["__chkstk", "_aligned_free", "FlsAlloc", "QueryPerformanceCounter"]),
        ("arm64-apple-darwin", ["_posix_memalign", "_pthread_key_create", "_clock_gettime"]),
    ],
)
def test_code_is_generated_for_another_system(triple, needed):
    machine = Machine(triple, "generic", "")
    names = set(re.findall(r"\w+", jit.assembly(str(Module(machine, *ROUTINES)), machine)))
    assert names >= set(needed)
