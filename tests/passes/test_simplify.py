"""The passes within the `ag` dialect, as IR before and after; and `agog.passes.run`."""

import re
import textwrap

import pytest

import agog as ag
from agog.ir import Graph, TensorType, ops
from agog.ir.dtypes import f32, i32, i64
from agog.ir.errors import IRError
from agog.passes import manager

MATRIX = TensorType(f32, (2, 3))


def graph_of(build, *types):
    with Graph() as graph:
        results = build(*map(graph.add_input, types or [MATRIX]))
        graph.outputs = results if isinstance(results, list) else [results]
    return graph


def body(graph):
    """The operations and the return, without types."""
    return "; ".join(re.sub(" : .*", "", line.strip()) for line in str(graph).splitlines()[2:-1])


def filled(value, type=MATRIX):
    return ops.constant(type=type, value=value)


def check(index):
    return ops.check_index(index, size=3, wraps=True, message="")


def rows(x, size, step=1, start=0):
    return ops.take_slice(x, ops.index_constant(start), spans=(ops.Span(0, size, step),))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x * 1,
        lambda x: ops.negative(-x),
        lambda x: ops.stop_gradient(x),
        lambda x: ops.convert(x, dtype=f32),
        lambda x: ops.transpose(ops.transpose(x, axes=(1, 0)), axes=(1, 0)),
        lambda x: ops.reshape(ops.reshape(x, shape=(6,)), shape=(2, 3)),
        lambda x: ops.select(ops.less(filled(1), filled(2)), x, -x),
        lambda x: rows(x, 2),
    ],
)
def test_what_changes_nothing_is_dropped(build):
    assert body(ag.passes.run(graph_of(build), "simplify, dce")) == "return %0"


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + 0.0,  # -0.0 + 0.0 is 0.0
        lambda x: x * 0.0,  # not for infinities
        lambda x: x - x,
        lambda x: x / x,
        lambda x: x / 3.0,  # a third is rounded
        lambda x: (x + 1.0) + 2.0,
        lambda x: ops.convert(ops.convert(x, dtype=i32), dtype=f32),
        lambda x: ops.exp(filled(1.0)),  # NumPy's exp is not ours
        lambda x: ops.sqrt(filled(-1.0)),  # which NaN it gives is up to the machine
        lambda x: rows(x, 2, step=-1, start=1),
    ],
)
def test_what_could_change_a_bit_stays(build):
    graph = graph_of(build)
    assert str(ag.passes.run(graph, "simplify,cse,dce")) == str(graph)


def test_folding_rounds_and_wraps_as_the_dtype_does():
    integer = TensorType(i32, ())
    graph = graph_of(lambda _: [filled(2.0**24) + 1, filled(2**31 - 1, integer) + 1])
    assert body(ag.passes.run(graph, "fold,dce")) == (
        "%1 = ag.constant {value = 16777216.0}; %2 = ag.constant {value = -2147483648}; return %1, %2"
    )


def test_transposes_compose():
    twice = graph_of(
        lambda x: ops.transpose(ops.transpose(x, axes=(1, 0, 2)), axes=(0, 2, 1)), TensorType(f32, (2, 2, 2))
    )
    assert body(ag.passes.run(twice, "simplify,dce")) == "%1 = ag.transpose %0 {axes = [1, 2, 0]}; return %1"


def test_equal_work_is_done_once_but_zeros_keep_their_signs():
    graph = graph_of(lambda x: [x * 0.0, x * 0.0, x * -0.0])
    assert body(ag.passes.run(graph, "cse")) == (
        "%1 = ag.constant {value = 0.0}; %2 = ag.multiply %0, %1; "
        "%3 = ag.constant {value = -0.0}; %4 = ag.multiply %0, %3; return %2, %2, %4"
    )


def test_effects_are_not_dead():
    def build(x, index):
        ops.exp(x), check(index), ops.assign(x, -x)
        return []

    live = ag.passes.run(graph_of(build, MATRIX, TensorType(i64, ())), "dce")
    assert [op.primitive for op in live.ops] == [ops.check_index, ops.negative, ops.assign]


def test_calls_are_inlined_at_any_depth():
    def calling(callee):
        return graph_of(lambda x: ops.exp(ops.call(x, body=callee)))

    graph = calling(calling(graph_of(ops.negative)))
    assert (
        body(ag.passes.run(graph, "inline"))
        == "%1 = ag.negative %0; %2 = ag.exp %1; %3 = ag.exp %2; return %3"
    )


def test_a_reshape_sinks_below_elementwise_ops():
    graph = graph_of(lambda x: ops.exp(ops.reshape(-x, shape=(6,))))
    assert body(ag.passes.run(graph, "sink-reshapes,dce")) == (
        "%1 = ag.negative %0; %2 = ag.exp %1; %3 = ag.reshape %2 {shape = [6]}; return %3"
    )


def test_a_slice_rises_above_elementwise_ops():
    graph = graph_of(lambda x: rows(ops.exp(-x), 1))
    assert body(ag.passes.run(graph, "hoist-slices,dce")) == (
        "%1 = ag.constant {value = 0}; %2 = ag.slice %0, %1 {spans = [{axis = 0, size = 1, step = 1}]}; "
        "%3 = ag.negative %2; %4 = ag.exp %3; return %4"
    )


def test_a_slice_does_not_narrow_a_check_or_a_value_that_is_needed_whole():
    graph = graph_of(lambda x, i: [rows(y := -x, 1), y, rows(check(i), 1)], MATRIX, TensorType(i64, (2,)))
    assert str(ag.passes.run(graph, "hoist-slices")) == str(graph)


def test_lowering_and_fusion():
    graph = graph_of(lambda x: ops.reduce_sum(ops.exp(ops.transpose(x, axes=(1, 0))), axes=(1,)))
    before = str(graph)
    assert str(ag.passes.run(graph, "lower,dce,fuse")) == textwrap.dedent("""\
        agog.ir version 1
        func (%0: tensor<2x3xf32>) {
          %1 = kernel.generic %0 {nest = {sizes = [3, 2], inner = [1], reads = [[1, 0]], writes = [[0]]}} \
: tensor<3xf32>
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              %4 = kernel.reduce %3 {by = ag.reduce_sum} : tensor<f32>
              return %4
            }
          return %1
        }
        """)
    assert str(graph) == before


def test_an_unknown_pass_is_named_with_the_known():
    with pytest.raises(ValueError, match=r"no pass 'cze'.*cse"):
        ag.passes.run(graph_of(ops.exp), "dce,cze")


def test_a_pass_that_breaks_the_graph_is_named(monkeypatch):
    monkeypatch.setitem(manager.PASSES, "forget", lambda graph: graph.with_ops([]))
    with pytest.raises(IRError, match="'forget' left a broken graph"):
        ag.passes.run(graph_of(ops.exp), "forget")
    assert not ag.passes.run(graph_of(ops.exp), "forget", verify=False).ops
