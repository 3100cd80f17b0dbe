"""A graph as DOT and as networkx."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import networkx
import pytest
from support import viewer_programs as programs
from support.viewer_programs import HOSTILE, spec

import agog as ag
from agog.frontend.cli.main import main
from agog.ir import parse


def graphviz(graph, format):
    if shutil.which("dot") is None:
        pytest.skip("needs Graphviz's dot on the PATH")
    done = subprocess.run(["dot", f"-T{format}"], input=graph.to_dot().encode(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def test_a_repeated_operand_is_listed_twice():
    graph = ag.function(lambda x: x * x).trace(spec(3)).graph
    edge = graph.to_networkx().edges["input0", "op0"]
    assert edge == {"operands": [0, 1], "results": [0, 0], "ordered": False}
    assert graph.to_dot().count('"input0" -> "op0"') == 2


def test_effects_keep_their_order():
    def noisy(x, y):
        ag.debug.print(x)
        ag.debug.print(y)

    graph = ag.function(noisy).trace(spec(3), spec(3)).graph
    assert graph.to_networkx().edges["op0", "op1"] == {"operands": [], "results": [], "ordered": True}
    assert '"op0" -> "op1" [style=dashed]' in graph.to_dot()


def test_data_flows_through_regions():
    flow = programs.scan_with_cond().graph.to_networkx()
    assert networkx.is_directed_acyclic_graph(flow)
    (exp,) = (node for node, op in flow.nodes(data="op") if op == "ag.exp")
    assert re.fullmatch(r"op0/body/op\d+/if_false/op0", exp)
    assert networkx.has_path(flow, "input1", exp) and networkx.has_path(flow, exp, "output0")
    assert flow.edges["op0", "output1"]["results"] == [1]


@pytest.mark.parametrize("stage", ["traced", "fused", "buffers"])
def test_graphviz_draws_regions_as_clusters_and_values_by_their_printed_names(stage):
    text = programs.scan_with_cond().ir(stage)
    graph = parse(text)
    objects = json.loads(graphviz(graph, "json"))["objects"]
    clusters = [x for x in objects if x["name"].startswith("cluster")]
    assert [x["label"].split()[1] for x in clusters] == ["body", "if_true", "if_false"]
    assert {x["name"] for x in objects if x not in clusters} == set(graph.to_networkx())
    heads = re.findall(r'label="(%[^=]*= \w+\.\w+)', graph.to_dot())
    assert heads and all(head in text for head in heads)


def test_graphviz_shows_names_as_they_are():
    picture = ElementTree.fromstring(graphviz(programs.hostile().graph, "svg"))
    labels = [x.text for x in picture.iter("{http://www.w3.org/2000/svg}text")]
    assert HOSTILE.replace("\u2028", "\\u2028") + "/exp" in labels


def test_the_command_emits_dot(tmp_path):
    text = programs.scan_with_cond().ir("traced")
    (tmp_path / "in.ir").write_text(text)
    assert main(["opt", str(tmp_path / "in.ir"), "--emit", "dot", "-o", str(tmp_path / "out.dot")]) == 0
    assert (tmp_path / "out.dot").read_text() == parse(text).to_dot()
