"""The stand-in for the driver defers work as a GPU may, and notices misuse."""

import ctypes
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from simulator.bench import Bench, kernel
from support import needs_fork

from agog.runtime.errors import DeviceError

ADD = kernel("ld.b32 %r0, [%at]; cvt.u32.u64 %r1, %b; add.s32 %r0, %r0, %r1; st.b32 [%at], %r0;")
ONE = np.ones(1, "i4")


@pytest.fixture
def bench():
    return Bench(devices=2, memory=1 << 20).enter()


def test_initialisation_comes_first():
    assert Bench().attempt("cuDeviceGetCount", ctypes.c_int()) == 3
    assert Bench(devices=0).attempt("cuInit", 0) == 100


def test_each_thread_has_its_own_stack_of_contexts(bench):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(bench.attempt, "cuStreamSynchronize", None).result() == 201
    bench.call("cuCtxPopCurrent_v2", None)
    assert bench.attempt("cuCtxPopCurrent_v2", None) == 201
    assert len(bench.standin.problems) == 2


def test_things_belong_to_one_context(bench):
    function, address, stream = bench.load(ADD), bench.upload(ONE), bench.get("cuStreamCreate", 1)
    bench.enter(1)
    assert bench.attempt("cuStreamSynchronize", stream) == 400
    assert bench.attempt("cuMemFree_v2", address) == 1
    with pytest.raises(DeviceError, match="another context's"):
        bench.launch(function, [address, 1])
    bench.launch(bench.load(ADD), [address, 1])
    with pytest.raises(DeviceError, match="no allocation of this context"):
        bench.call("cuStreamSynchronize", None)


def test_memory_is_counted_and_runs_out(bench):
    address = bench.get("cuMemAlloc_v2", 1 << 20)
    assert address % 512 == 256 and bench.standin.allocated == 1 << 20
    assert bench.attempt("cuMemAlloc_v2", ctypes.c_uint64(), 1) == 2
    bench.call("cuMemFree_v2", address)
    assert bench.get("cuMemAlloc_v2", 4) != address
    assert bench.standin.calls["cuMemAlloc_v2"] == 3 and not bench.standin.problems
    assert bench.attempt("cuMemFree_v2", address) == 1


def test_copies_are_checked(bench):
    address = bench.get("cuMemAlloc_v2", 8)
    assert bench.attempt("cuMemsetD8Async", address + 1, 0, 8, None) == 1
    assert bench.attempt("cuMemcpyHtoDAsync_v2", address, address, 4, None) == 1
    assert bench.attempt("cuMemcpyDtoDAsync_v2", address, address + 2, 4, None) == 1
    assert len(bench.standin.problems) == 3


def test_work_waits_for_a_synchronisation(bench):
    source, result, address = ONE.copy(), np.zeros(1, "i4"), bench.get("cuMemAlloc_v2", 4)
    addend, pointer = ctypes.c_uint64(2), ctypes.c_uint64(address)
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, (pointer, addend)))
    bench.call("cuMemcpyHtoDAsync_v2", address, source.ctypes.data, 4, None)
    bench.call("cuLaunchKernel", bench.load(ADD), *[1] * 6, 0, None, parameters, None)
    bench.call("cuMemcpyDtoHAsync_v2", result.ctypes.data, address, 4, None)
    source[0] = addend.value = 100
    assert result == 0
    bench.call("cuStreamSynchronize", None)
    assert result == 3 and bench.standin.modules == [ADD]


def test_only_events_and_the_legacy_stream_order_streams(bench):
    first, second, blocking = (bench.get("cuStreamCreate", flags) for flags in (1, 1, 0))
    address, (start, end) = bench.upload(ONE, first), [bench.get("cuEventCreate", 0) for _ in range(2)]
    for event in start, end:
        bench.call("cuEventRecord", event, first)
    assert bench.download(address, ONE, second) != 1 != bench.download(address, ONE)
    elapsed = ctypes.c_float()
    assert bench.attempt("cuEventElapsedTime", elapsed, start, end) == 600
    bench.call("cuStreamWaitEvent", second, end, 0)
    assert bench.download(address, ONE, second) == 1
    bench.call("cuEventElapsedTime", elapsed, start, end)
    assert elapsed.value > 0
    assert bench.download(bench.upload(ONE, blocking), ONE) == 1


def test_what_queued_work_uses_cannot_be_given_back(bench):
    function, address = bench.load(ADD), bench.upload(ONE)
    bench.call("cuStreamSynchronize", None)
    bench.launch(function, [address, 1])
    bench.call("cuMemFree_v2", bench.get("cuMemAlloc_v2", 4))
    with pytest.raises(DeviceError, match="still uses an allocation"):
        bench.call("cuMemFree_v2", address)
    bench.launch(function, [bench.upload(ONE), 1])
    with pytest.raises(DeviceError, match="still uses the module"):
        bench.call("cuModuleUnload", bench.module)
    with pytest.raises(DeviceError, match="no live function"):
        bench.launch(function, [0, 0])


@pytest.mark.parametrize(
    ("bounds", "launch", "message"),
    [
        (".maxntid 64", {"block": (8, 9)}, "exceeds 64 threads"),
        (".reqntid 64", {"block": 32}, "reqntid"),
        ("", {"block": (32, 33)}, "exceeds 1024 threads"),
        ("", {"grid": 0}, "is empty"),
        ("", {"grid": (1, 65536)}, "exceeds"),
        ("", {"shared": 50000}, "shared memory"),
        ("", {"words": [0]}, "takes 16 bytes of parameters, not 8"),
    ],
)
def test_a_launch_is_checked(bench, bounds, launch, message):
    with pytest.raises(DeviceError, match=message):
        bench.launch(bench.load(kernel("", bounds=bounds)), **{"words": [0, 0], **launch})


def test_a_fault_sticks_to_its_context_until_recovery(bench):
    bench.launch(bench.load(ADD), [0, 0])
    assert bench.attempt("cuStreamSynchronize", None) == 700
    assert bench.attempt("cuMemAlloc_v2", ctypes.c_uint64(), 4) == 700
    assert bench.enter(1).run(ADD, ONE, 1) == [2]
    assert len(bench.standin.recover()) == 1 and not bench.standin.problems
    assert bench.enter(0).run(ADD, ONE, 1) == [2]


def test_threads_and_finalizers_may_call_at_any_time(bench):
    class Garbage:
        def __init__(self):
            self.cycle, self.address = self, bench.upload(ONE)

        def __del__(self):
            bench.enter().call("cuStreamSynchronize", None)
            bench.call("cuMemFree_v2", self.address)
            bench.call("cuCtxPopCurrent_v2", None)

    def work(_):
        function, address = bench.enter().load(ADD), bench.upload(ONE)
        for _ in range(300):
            bench.launch(function, [address, 1])
            Garbage()
        return bench.download(address, ONE)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [301] * 4
    gc.collect()
    assert bench.standin.allocated == 16 and not bench.standin.problems


SCRIPT = """
import os, sys
from agog.runtime.cuda.driver import Driver

driver = Driver()
driver.call("cuInit", 0)
if os.fork() == 0:
    os._exit(driver.attempt("cuInit", 0))
print(sys.argv[1:], os.waitstatus_to_exitcode(os.wait()[1]))

class Late:
    def __del__(self, attempt=driver.attempt, write=os.write):
        write(1, b"%d" % attempt("cuMemFree_v2", 0))

driver.attempt("cuDeviceGet", None, 5)
sys.late = Late()
"""


@needs_fork
def test_a_script_runs_with_the_stand_in_through_a_fork_and_to_its_exit(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    command = [sys.executable, "-u", "-W", "ignore", "-m", "simulator", tmp_path / "script.py", "word"]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.stdout == "['word'] 3\n0"
    assert (done.returncode, done.stderr) == (1, "simulator: cuDeviceGet: there is no device 5\n")
