"""The IR that a pass's docstring shows under "After" is what the pass makes of the IR under "Before"."""

import inspect
import re

import pytest
from support import ROOT, transform_passes

import agog as ag
from agog.ir import parse
from agog.ir.graph import PRIMITIVES
from agog.passes.autodiff.forward import emit_jvp
from agog.passes.autodiff.reverse import Differentiation
from agog.passes.batching import emit_batched
from agog.passes.complexes import interleave
from agog.passes.manager import all_passes
from agog.passes.memory.buffer_reuse import plan_memory
from agog.passes.memory.bufferize import bufferize

# Each documented function, and how to run it on a graph.
DOCUMENTED = {
    **{apply: apply for apply in (*all_passes().values(), plan_memory, interleave)},
    bufferize: transform_passes.bufferized,
    Differentiation.backward: transform_passes.backward_graph,
    emit_jvp: transform_passes.jvp,
    emit_batched: transform_passes.vmap,
}
EXAMPLE = re.compile(r"^Before:\n\n(.*?)\n\nAfter( this pass and `dce`)?:\n\n(.*)", re.DOTALL | re.MULTILINE)


@pytest.fixture
def _example_op():
    ag.extend.primitive("example.double")(lambda x: x + x)
    yield
    del PRIMITIVES["example.double"]


@pytest.mark.usefixtures("_example_op")
@pytest.mark.parametrize("function", DOCUMENTED, ids=lambda function: function.__name__)
def test_a_docstring_shows_what_the_pass_does(function):
    example = EXAMPLE.search(inspect.getdoc(function) or "")
    assert example, f"the docstring of {function.__name__} must end with IR under 'Before:' and 'After:'"
    before, with_dce, after = example.groups()
    graph = parse(before)
    result = ag.passes.run(graph, [DOCUMENTED[function], *(["dce"] if with_dce else [])])
    text = str(result).partition("\n")[2]
    assert after.split() == text.split(), f"under 'After', {function.__name__} should show:\n{text}"
    assert str(result) != str(ag.passes.run(graph, "dce" if with_dce else "")), "the example shows no change"


def test_no_example_goes_unchecked():
    shown = sum(
        len(re.findall(r"(?m)^ *Before:$", path.read_text("utf-8"))) for path in ROOT.glob("passes/**/*.py")
    )
    assert shown == len(DOCUMENTED), "add each function that shows IR to DOCUMENTED"
