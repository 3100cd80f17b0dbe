"""What a machine without a usable GPU is told, and what it can still do."""

import os

import pytest
from support import ROOT, run_python
from support.gpus import assemble_for_all, needs_ptxas

import agog as ag
from agog.backend import jit
from agog.backend.cuda.target import TURING

ASK = """
import agog as ag
try:
    ag.device("cuda")
except ag.errors.DeviceError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("driver.LIBRARY = 'libabsent.so'", "the NVIDIA driver is not installed"),
        ("driver.LIBRARY = None", "the NVIDIA driver is too old"),
        ("simulator.install(devices=0)", "the NVIDIA driver is installed, but finds no GPU"),
        ("simulator.install(capability=(7, 0))", "is older than compute capability 7.5"),
    ],
)
def test_the_error_says_what_is_missing(setup, reason):
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    program = f"import simulator\nfrom agog.runtime.cuda import driver\n{setup}\n{ASK}"
    printed = run_python(program, PYTHONPATH=paths)
    assert reason in printed and printed.endswith("The devices are [cpu:0]\n")


@needs_ptxas
def test_the_ptx_of_a_function_is_one_module():
    def f(w, x, rows):
        y = ag.scan(lambda c, _: (ag.sin(c @ w), None), x[rows], length=3)[0]
        return ag.cumulative_sum(ag.nn.softmax(y), axis=1) * ag.random.normal((2,))

    specs = [ag.TensorSpec(*x) for x in (((2, 2), ag.float32), ((5, 2), ag.float32), ((3,), ag.int64))]
    ptx = ag.function(ag.grad(lambda *xs: f(*xs).sum())).trace(*specs).ir("ptx")
    assert ptx.count(".version") == 1 and ptx.count(".entry") > 4
    assemble_for_all(ptx)


@needs_ptxas
def test_a_function_that_computes_nothing_has_an_empty_module():
    assemble_for_all(ag.function(lambda x: x.T).trace(ag.ones((2, 2))).ir("ptx"))


def test_an_intrinsic_that_would_end_the_process_is_refused():
    text = """
        declare float @llvm.exp.f32(float)
        define float @f(float %x) {
            %y = call float @llvm.exp.f32(float %x)
            ret float %y
        }
    """
    with pytest.raises(RuntimeError, match=r"llvm\.exp\.f32"):
        jit.assembly(text, TURING.machine)
