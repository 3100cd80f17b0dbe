"""The data of a profile's page, without a browser."""

import importlib.util
import pickle

import pytest
from support import ROOT
from support.viewer_programs import data_of

import agog as ag
from agog.frontend.viewer import timings


@pytest.fixture
def page_of(tmp_path):
    return lambda record: record.view(tmp_path / "page.html").read_text()


def timed(rows):
    return [row for row in rows if "seconds" in row and not row.get("is_heading")]


def headings(rows):
    return [row["text"] for row in rows if row.get("is_heading") and "bytes" not in row]


def double(x):
    return x + x


def test_every_pane_adds_up_to_the_calls_of_several_functions_traces_and_eager_ops(page_of):
    first, second = ag.function(double), ag.function(lambda x: ag.exp(x))
    with ag.profile() as record:
        for size in 4, 6, 9:  # The second trace has a symbolic size, and serves the third call.
            first(ag.ones(size))
        second(ag.ones(4))
    data = data_of(page_of(record))
    panes, whole = data["panes"], sum(x.duration for x in record.events if x.kind != "kernel")
    for name in "slowest", "source", "kernels":
        assert sum(row["seconds"] for row in timed(panes[name])) == pytest.approx(whole, rel=0.01)
    assert [x["seconds"] for x in panes["slowest"]] == pytest.approx([x.seconds for x in record.costs()])
    titles = {"double(f32[4])", "double(f32[6])", "<lambda>"}
    assert {*headings(panes["fused"])} == titles == {*headings(panes["kernels"])} - {"eager ops"}
    assert {node["title"] for node in data["graphs"]["fused"]} == titles
    assert data["counts"] == {"calls": 4, "ops": 4} and headings(panes["source"]) == ["test_profile_page.py"]
    (line,) = (row for row in timed(panes["source"]) if "x + x" in row["text"])
    assert line["bytes"] == 4 * 9
    # Each trace's kernel leads to its own lines of IR.
    groups = [row["group"] for row in timed(panes["kernels"]) if row["text"].endswith("  add")]
    assert (
        sorted(groups) == [x["group"] for x in panes["fused"] if "= ag.add" in x["text"]] and len(groups) == 2
    )
    assert sum(row["text"].endswith(" x (input)") for row in panes["memory"]) == 3


def test_only_the_slowest_functions_are_compiled_again_but_all_have_their_lines(page_of):
    with ag.profile() as record:
        ag.function(double)(ag.ones(4))
        ag.function(lambda x: ag.exp(x))(ag.ones(4))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timings, "MOST_COMPILED", 1)
        panes = data_of(page_of(record))["panes"]
    assert headings(panes["traced"]) == [record.functions[0].name] and len(headings(panes["kernels"])) == 3
    assert any("x + x" in row["text"] for row in timed(panes["source"]))


def test_a_function_on_a_gpu_has_its_lines_and_kernels_but_not_the_cpus_code(page_of, on_gpu):
    x = ag.ones(4)
    with ag.profile() as record:
        ag.function(double)(x)
    panes = data_of(page_of(record))["panes"]
    assert panes.keys() == {"slowest", "source", "kernels"}
    assert any("x + x" in row["text"] and row["bytes"] == 16 for row in panes["slowest"])


def test_a_profile_that_was_pickled_has_a_page(page_of):
    with ag.profile() as record:
        ag.function(double)(ag.ones(4))
    rows = data_of(page_of(pickle.loads(pickle.dumps(record))))["panes"]["slowest"]
    assert any(row["text"].endswith("return x + x") for row in rows)


SCRIPT = """import agog as ag
password = "hunter2"
with ag.profile() as record:
    y = ag.exp(ag.ones(4))
"""


def test_of_a_script_only_the_lines_that_ran_ops_are_shown_and_only_until_it_is_edited(page_of, tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    script = importlib.util.module_from_spec(importlib.util.spec_from_file_location("script", path))
    script.__loader__.exec_module(script)
    page = page_of(script.record)
    assert [row["text"] for row in data_of(page)["panes"]["slowest"]] == [
        "script.py:4  y = ag.exp(ag.ones(4))"
    ]
    assert "hunter2" not in page and str(tmp_path) not in page

    path.write_text("\n\n" + SCRIPT)
    page = page_of(script.record)
    (row,) = timed(data_of(page)["panes"]["source"])
    assert "hunter2" not in page and row["note"] == "source has changed"


def test_the_words_of_a_cause_name_no_folder(page_of):
    def indexed(x):
        scales = [1.0] * 40
        for i in range(40):
            x = x * scales[i] + float(str(i))
        return x

    with ag.profile() as record:
        ag.function(indexed)(ag.ones(2))
    page = page_of(record)
    assert __file__ in record.causes[0].problem and str(ROOT) not in page
    assert "(at test_profile_page.py:" in data_of(page)["causes"][0]["problem"]
