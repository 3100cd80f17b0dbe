"""Every primitive runs on the GPU. A new one fails here until it does."""

import numpy as np
from support import ROOT
from support.gpus import assert_same_on_both

import agog as ag
from agog.frontend.cli.compiling import boundary_of
from agog.ir import ops, parse
from agog.ir.graph import PRIMITIVES
from agog.ir.interpreter import interpret
from agog.passes.manager import stages

SAMPLE = (ROOT / "tests/ir/samples/version1.ir").read_text()
X = np.array([[0.5, 0.25], [0.25, 0.75]])

# The primitives that these tests do not reach, and where or why.
ELSEWHERE = {
    "ag.external": "it becomes an input before any target sees it",
    "ag.host_call": "test_runtime.py",
    "buffer.host_call": "test_runtime.py",
    "kernel.contract": "only the CPU has it",
}


def whole_sample():
    """It returns the result of each of its ops, so that none is dropped as dead code."""
    lines = [line.split(" = ")[0] for line in SAMPLE.splitlines() if line.startswith("  %")]
    return parse(f"{SAMPLE.rpartition('return')[0]}return {', '.join(lines)}\n}}")


@ag.grad
def logged(x, count):
    """For the lower dialects: a branch that is not constant, a matmul with an epilogue, and an undo log."""

    def step(i, y):
        return ag.cond(y[0, 0] > 0, lambda: -ag.tanh(y @ x), lambda: y * y)

    return ag.fori_loop(0, count, step, x).sum()


def test_every_primitive_has_a_case():
    graphs = whole_sample(), ag.function(logged).trace(ag.asarray(X), ag.asarray(3)).graph
    lowered = [x for graph in graphs for _, x in stages(graph, boundary_of(graph), on_host=False)]
    seen = {op.name for graph in lowered for op in ops.all_ops(graph)}
    missing = {name for name in PRIMITIVES if name.startswith(("ag.", "kernel.", "buffer."))} - seen
    assert missing == ELSEWHERE.keys(), "use a new op in tests/ir/samples/version1.ir, or add it to ELSEWHERE"


def test_each_gives_the_interpreters_result(gpus):
    graph = whole_sample()
    with ag.device("cuda"):
        found = ag.from_ir(graph)(ag.asarray(X), ag.Variable(3))
    for each, expected, output in zip(found, interpret(graph, [X, 3]), graph.outputs, strict=True):
        assert str(each.device) == "cuda:0"
        np.testing.assert_allclose(each, expected, 1e-12, 1e-12, err_msg=output.op.name, strict=True)


def test_those_of_the_lower_dialects_give_the_cpus_result(gpus):
    assert_same_on_both(logged, X, 3)
