"""Building, printing, verifying, interpreting and exporting graphs."""

import pickle
import textwrap

import networkx
import numpy as np
import pytest

from agog.ir import Graph, TensorType, Value, kernel, ops, verify
from agog.ir.dtypes import f32, f64, i64
from agog.ir.errors import IRError
from agog.ir.graph import Location, cursor
from agog.ir.interpreter import interpret
from agog.ir.text.printer import to_text
from agog.passes import run

MATRIX = TensorType(f32, (2, 3))


def row_energy():
    with Graph("row energy") as graph:
        cursor.location = Location("model.py", 7)
        x = graph.add_input(MATRIX)
        graph.outputs = [ops.reduce_sum(x * x, axes=(1,)), x]
    return graph


def test_text():
    assert str(row_energy()) == textwrap.dedent("""\
        agog.ir version 1
        func @row_energy(%0: tensor<2x3xf32>) {
          %1 = ag.multiply %0, %0 : tensor<2x3xf32>
          %2 = ag.reduce_sum %1 {axes = [1]} : tensor<2xf32>
          return %2, %0
        }
        """)
    assert to_text(row_energy(), locations=True).count('loc("model.py":7)') == 2


def test_text_tells_apart_numbers_that_differ_in_any_bit():
    numbers = [0.0, -0.0, float("nan"), -float("nan"), 0.1, np.nextafter(0.1, 1).item()]
    texts = set()
    for number in numbers:
        with Graph() as graph:
            graph.outputs = [ops.constant(type=TensorType(f64, ()), value=number)]
        texts.add(str(graph))
    assert len(texts) == len(numbers)


def test_text_of_types():
    assert str(TensorType(i64, ())) == "tensor<i64>"
    assert str(MATRIX.dense()) == "buffer<2x3xf32>"
    assert str(TensorType(f32, (2, 3), (-1, 2), 1)) == "buffer<2x3xf32, strides=[-1, 2], offset=1>"


def test_dtypes_equal_their_other_spellings():
    assert f32 == np.float32 and f32 == "float32" and f32 == np.dtype("f4")
    assert f32 != f64 and f32 != np.float64 and f32 != "float64" and f32 != np.dtype("f8")
    assert pickle.loads(pickle.dumps(f32)) is f32


def test_primitives_are_strict():
    with Graph() as graph:
        x, y = graph.add_input(MATRIX), graph.add_input(TensorType(f32, (3,)))
        with pytest.raises(IRError, match=r"ag.add\(tensor<2x3xf32>, tensor<3xf32>\)"):
            x + y
    assert not graph.ops
    with pytest.raises(IRError, match="outside"):
        x + x


def test_leaving_a_graph_restores_the_location_even_after_an_error():
    before = cursor.location
    with pytest.raises(KeyError), Graph():
        cursor.location = Location("elsewhere.py", 1)
        raise KeyError
    assert cursor.location == before


BREAKAGES = {
    "lists an input twice": lambda graph: graph.inputs.append(graph.inputs[0]),
    "model.py:7: ag.reduce_sum uses a value that is not defined": lambda graph: graph.ops.reverse(),
    "defines a value a second time": lambda graph: graph.ops.append(graph.ops[0]),
    "returns a value that it does not define": lambda graph: graph.outputs.append(Value(MATRIX)),
    "gives tensor<3xf32>, not tensor<2xf32>": lambda graph: graph.ops[1].attrs.update(axes=(0,)),
    "needs sorted axes": lambda graph: graph.ops[1].attrs.update(axes=(2,)),
    "unexpected keyword": lambda graph: graph.ops[0].attrs.update(colour="red"),
}


@pytest.mark.parametrize("message", BREAKAGES)
def test_the_verifier_rejects(message):
    graph = row_energy()
    verify(graph)
    BREAKAGES[message](graph)
    with pytest.raises(IRError, match=message):
        verify(graph)


def test_a_region_sees_only_its_own_inputs():
    graph = run(row_energy(), "lower")
    graph.ops[0].attrs["body"].outputs = graph.inputs
    with pytest.raises(IRError, match="does not define"):
        verify(graph)


@pytest.mark.parametrize(
    "change",
    [{"reads": ((1, 0),)}, {"reads": ((0,),)}, {"reads": ((0, 2),)}, {"writes": ()}, {"inner": (2,)}],
)
def test_the_verifier_rejects_a_nest_that_misfits(change):
    graph = run(row_energy(), "lower")
    op = graph.ops[0]
    assert op.primitive is kernel.generic
    op.attrs["nest"] = op.attrs["nest"]._replace(**change)
    with pytest.raises(IRError, match=r"kernel\.generic"):
        verify(graph)


def test_the_interpreter_follows_calls():
    with Graph() as graph:
        energy, _ = ops.call.emit(graph.add_input(MATRIX), body=row_energy()).results
        graph.outputs = [energy + 1]
    (result,) = interpret(graph, [np.arange(6, dtype=np.float32).reshape(2, 3)])
    np.testing.assert_array_equal(result, np.float32([6, 51]), strict=True)


def test_the_interpreter_knows_only_the_first_dialect():
    with pytest.raises(IRError, match=r"kernel\.generic has no NumPy reference"):
        interpret(run(row_energy(), "lower"), [np.ones((2, 3), np.float32)])


def test_export_to_networkx():
    flow = row_energy().to_networkx()
    path = networkx.shortest_path(flow, "input0", "output0")
    assert [flow.nodes[node]["op"] for node in path] == ["input", "ag.multiply", "ag.reduce_sum", "output"]
    assert flow.nodes["op1"] == {"op": "ag.reduce_sum", "types": ["tensor<2xf32>"], "location": "model.py:7"}
    assert flow.has_edge("input0", "output1") and flow.number_of_edges() == 4
