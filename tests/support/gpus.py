"""The fixtures that give a test a GPU: the simulator's, or with `--gpu=real` the machine's own.

A test that takes `gpus` has cuda:0 and cuda:1, and no other test sees them. They are one GPU, and cuda:1 is
held to the instructions of sm_75. ptxas assembles every kernel that such tests load, some tens at a time.
"""

import functools
import os
import re
import shutil
import subprocess
import textwrap

import numpy as np
import pytest

import agog as ag
from agog.backend.cuda.target import TURING
from agog.frontend.ops.random import bring_stream_home
from agog.runtime.cuda import driver
from agog.runtime.cuda.gpu import Gpu, find_gpus
from agog.runtime.devices import device as devices
from support import ROOT, run_python
from support.gpu_peer import Peer

_FOLDERS = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
PTXAS = shutil.which("ptxas", path=os.pathsep.join(_FOLDERS))

BATCH = 32  # kernels; ptxas takes longer to start than to assemble a small one
_DECLARED = re.compile(
    r"^\.(?:visible|extern|func|global|const|shared)\b[^=\n]*?([\w$]+)(?:\(|\[\d*\].*)?$", re.MULTILINE
)

needs_ptxas = pytest.mark.skipif(PTXAS is None, reason="ptxas is not installed, so no kernel is assembled")
on_every_device = pytest.mark.usefixtures("device")
wide = pytest.mark.skipif(
    "not os.environ.get('AGOG_TEST_EXHAUSTIVE') and config.getoption('gpu') != 'real'",
    reason="on the simulator it runs only with AGOG_TEST_EXHAUSTIVE=1",
)


def assert_same_on_both(function, *arrays, tolerance=1e-12):
    """A staged function gives the CPU's results on the GPU."""
    staged = ag.function(function)
    expected, actual = (staged(*(ag.asarray(x, device=at) for x in arrays)) for at in ("cpu", "cuda"))
    assert {str(x.device) for x in ag.tree.leaves(actual)} == {"cuda:0"}
    for x, y in zip(ag.tree.leaves(actual), ag.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, tolerance, tolerance, strict=True)


def assemble(ptx, architecture, *options):
    """What ptxas says about the module."""
    command = [PTXAS, "-v", *options, f"-arch={architecture}", "-o", os.devnull, "/dev/stdin"]
    done = subprocess.run(command, input=ptx, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{done.stderr}\n{ptx}"
    return done.stderr


def assemble_for_all(ptx, *options):
    if ".target sm_90a" in ptx:
        return [assemble(ptx, "sm_90a", *options)]
    oldest = "sm_80" if ".target sm_80" in ptx else "sm_75"
    return [assemble(ptx, architecture, *options) for architecture in (oldest, "sm_90", "sm_120")]


def assemble_together(modules):
    """Checks that they are valid, for which ptxas need not optimise them.

    They are joined into one module for each target, and what each declares gets its number as a suffix.
    """
    joined = {}
    for number, ptx in enumerate(modules):
        head, separator, body = ptx.partition(".address_size 64")
        names = "|".join(map(re.escape, _DECLARED.findall(body)))
        body = re.sub(rf"(?<![\w$.])({names})(?![\w$])", rf"\1_{number}", body)
        joined.setdefault(head + separator, []).append(body)
    try:
        for head, bodies in joined.items():
            assemble_for_all(head + "".join(bodies), "-O0")
    except AssertionError:
        for ptx in modules:  # to show only the one at fault
            assemble_for_all(ptx, "-O0")
        raise


class Rig:
    """Two devices on one GPU, and the PTX they have loaded. `standin` is the simulated driver, or None."""

    def __init__(self, is_real):
        self.standin, self.loaded = None, []
        with pytest.MonkeyPatch.context() as patch:
            if not is_real:
                import simulator

                patch.setattr(driver, "open_library", driver.open_library)
                self.standin = simulator.install()
            first = find_gpus()[0]
        second = Gpu(first.driver, 0)
        second.name, second.target = "cuda:1", TURING
        self.devices = [
            devices.Device(x.name, devices.MAX_CPUS + at, x) for at, x in enumerate([first, second])
        ]
        for gpu in first, second:
            gpu._load = functools.partial(self._load, gpu._load)

    def _load(self, load, ptx):
        module = load(ptx)
        self.loaded.append(ptx.decode())
        return module

    def finish(self):
        try:
            bring_stream_home()
            devices.await_gpus()
        finally:
            problems = []
            if self.standin is not None:
                problems = self.standin.problems[:]
                self.standin.problems.clear()
                self.standin.recover()
            assert not problems, "\n".join(problems)
        if len(self.loaded) >= BATCH:
            self.assemble()

    def assemble(self):
        loaded, self.loaded = self.loaded, []
        assemble_together(loaded if PTXAS and self.standin else [])  # A real driver has assembled them.

    def run_python(self, code, **environment):
        """As `support.run_python`, in a process that has a GPU."""
        if self.standin is None:
            return run_python(code, **environment)
        program = f"import simulator\nstandin = simulator.install()\n{textwrap.dedent(code)}"
        paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
        return run_python(
            f"{program}\nassert not standin.problems, standin.problems", PYTHONPATH=paths, **environment
        )


@pytest.fixture(scope="session")
def rig(pytestconfig):
    rig = Rig(pytestconfig.getoption("gpu") == "real")
    yield rig
    rig.assemble()


@pytest.fixture
def gpus(rig):
    devices.why_no_more_gpus()
    before = list(devices.known)
    devices.known[:] = [*before[: devices.cpu_count()], *rig.devices]
    try:
        yield rig
        rig.finish()
    finally:
        devices.known[:] = before


@pytest.fixture
def standin(gpus):
    if gpus.standin is None:
        pytest.skip("it looks inside the simulated driver")
    return gpus.standin


@pytest.fixture
def peer(gpus):
    peer = Peer(gpus.devices[0].hardware)
    yield peer
    peer.close()


@pytest.fixture
def on_gpu(gpus):
    with ag.device("cuda"):
        yield gpus


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test once on each."""
    if request.param == "cuda":
        request.getfixturevalue("on_gpu")
    return request.param


class _OptionalModule(pytest.Module):
    """A file of tests that is skipped, with the reason, if it imports a package that is not installed."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            if isinstance(cause, ModuleNotFoundError) and "." not in cause.name:
                pytest.skip(f"{self.nodeid} needs {cause.name}")
            raise


def pytest_pycollect_makemodule(module_path, parent):
    """A machine with a GPU may lack what other tests import, and have no network to get it."""
    if parent.config.getoption("markexpr") == "gpu":
        return _OptionalModule.from_parent(parent, path=module_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("all_on_gpu") and "device" not in item.fixturenames:
            item.fixturenames.insert(0, "on_gpu")
        if {"rig", "on_gpu"} & set(item.fixturenames):
            item.add_marker("gpu")
