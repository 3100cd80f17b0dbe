"""The viewer's page, without a browser: its data, its escaping, and what it gives away."""

import html.parser
import importlib.util
import json
import linecache
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, needs_unix_files, run_python
from support import viewer_programs as programs
from support.viewer_programs import HOSTILE, data_of, spec

import agog as ag
from agog.frontend.cli.main import main

STAGES = ["traced", "optimized", "fused", "buffers"]


class Elements(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


def texts(rows):
    return [row["text"] for row in rows]


def lit(data, pane, text, other):
    """The rows of `other` that share a mark with the first row of `pane` that holds the text."""
    marks = next(row for row in data["panes"][pane] if text in row["text"])["marks"]
    return [
        row["text"].strip()
        for row in data["panes"][other]
        if any(a == b and (g == h or -1 in (g, h)) for a, g in marks for b, h in row.get("marks", ()))
    ]


@pytest.fixture(scope="module")
def attention():
    return data_of(programs.attention().to_html())


@pytest.fixture
def view(tmp_path):
    def run(text, *options):
        (tmp_path / "in.ir").write_text(text)
        assert main(["view", str(tmp_path / "in.ir"), "-o", str(tmp_path / "out.html"), *options]) == 0
        return (tmp_path / "out.html").read_text()

    return run


def training_step():
    w = ag.Variable(np.ones((8, 3), np.float32))

    def step(x, labels):
        with ag.GradientTape() as tape:
            loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(ag.cumulative_sum(x, axis=1) @ w, labels))
        w.assign_sub(tape.gradient(loss, w))
        return loss

    return ag.function(step).trace(spec(5, 8), ag.TensorSpec((5,), ag.int64))


def small_recurrence():
    """Its driver computes the product, and launches the epilogue alone."""

    def run(h, w):
        return ag.scan(lambda h, _: (ag.erf(ag.sin(ag.tanh(ag.exp(h @ w)))), None), h, length=3)[0]

    return ag.function(run).trace(spec(1, 63), spec(63, 63))


def nested_call():
    inner = ag.function(lambda x: ag.exp(x))
    return ag.function(lambda x: inner(inner(x))).trace(spec(3))


@pytest.mark.parametrize(
    "make",
    [
        programs.scan_with_cond,
        training_step,
        small_recurrence,
        nested_call,
        pytest.param(lambda: ag.function(lambda x: x).trace(spec(0)), id="identity"),
        pytest.param(lambda: ag.function(lambda: None).trace(), id="nothing"),
    ],
)
def test_the_panes_hold_the_text_of_every_stage(make):
    concrete = make()
    panes = data_of(concrete.to_html())["panes"]
    for stage in STAGES:
        assert texts(panes[stage]) == concrete.ir(stage).splitlines()[1:]
    for stage in "llvm", "asm":
        assert "".join(row["code"] + "\n" for row in panes[stage]).split() == concrete.ir(stage).split()
        assert all(row["marks"] for row in panes[stage])


def test_a_line_leads_down_to_its_kernel_and_back(attention):
    names = [re.search(r"= (\S+)", x)[1] for x in lit(attention, "source", "ag.exp(", "fused")]
    assert names == ["kernel.generic", "kernel.reduce", "ag.subtract", "ag.exp"]
    for stage in "llvm", "asm":
        assert lit(attention, "source", "ag.exp(", stage) == ["kernel1"]
        assert [x.split()[0] for x in lit(attention, stage, "kernel1", "source")] == ["e", "return"]


def test_a_product_and_its_epilogue_are_one_group_of_two_kernels(attention):
    assert [(row["text"], row["note"]) for row in attention["panes"]["kernels"]] == [
        ("matmul", "kernel0"),
        ("max, subtract, exp, sum, divide", "kernel1"),
        ("matmul, tanh", "kernel0 + kernel2"),
    ]
    assert lit(attention, "source", "ag.tanh(", "asm") == ["kernel2"]
    assert lit(attention, "source", "@ v", "asm") == ["kernel0"]


def test_calls_on_one_line_are_told_apart():
    data = data_of(ag.function(lambda x: ag.exp(ag.exp(x))).trace(spec(3)).to_html())
    assert lit(data, "traced", "%2 = ag.exp", "optimized") == ["%2 = ag.exp %1 : tensor<3xf32>"]


def test_like_ops_of_one_call_are_followed_to_their_own_groups():
    rows = data_of(training_step().to_html())["panes"]["optimized"]
    groups = [row.get("group") for row in rows if re.search(r"ag\.(subtract|matmul|cumul)", row["text"])]
    assert None not in groups and len(set(groups)) >= 4


def test_the_gradient_of_a_loop_is_drawn_as_a_box():
    concrete = programs.gradient_of_a_loop()
    data = data_of(concrete.to_html())
    assert [node["title"] for node in data["graphs"]["optimized"] if "regions" in node] == ["primal", "vjp"]
    assert sum(text.endswith("(loop)") for text in texts(data["panes"]["kernels"])) == 2
    assert sum(op == "ag.sin" for _, op in concrete.graph.to_networkx().nodes(data="op")) == 2


@pytest.mark.parametrize("kind", ["scan", "for"])
def test_the_gradients_kernels_inside_a_loop_are_marked_as_backward(kind):
    def loss(w, xs):
        if kind == "scan":
            return ag.scan(lambda h, x: (ag.tanh(h @ w + x), None), xs[0], xs)[0].sum()
        return ag.fori_loop(0, 9, lambda i, h: ag.tanh(h @ w), xs[0]).sum()

    data = data_of(ag.function(ag.grad(loss)).trace(spec(8, 8), spec(9, 8, 8)).to_html())
    inside = {name for x in texts(data["panes"]["kernels"]) if x[0] == " " for name in re.findall(r"\w+", x)}
    assert inside >= {"matmul", "tanh", "matmul_backward", "tanh_backward"}


def test_inputs_have_the_names_that_python_has_for_them():
    class Settings:
        table, count = np.ones(3, np.float32), 0

    def f(params, x, *rest):
        settings.count += 1
        return params["w"][0] * x * rest[0] * settings.table * settings.count

    staged, settings, arguments = ag.function(f), Settings(), ({"w": [ag.ones(3)]}, ag.ones(3), ag.ones(()))
    staged(*arguments)
    with ag.profile() as record:  # It has a trace that takes the count as an input.
        staged(*arguments)
    names = ["params['w'][0]", "x", "rest[0]", "settings.table", "settings.count"]
    assert sorted(record.functions[0].graph.input_names) == sorted(names)
    nodes = data_of(staged.trace(*arguments).to_html())["graphs"]["fused"]
    assert [node["label"] for node in nodes if "label" in node] == names[:4]


def test_the_callers_inside_the_function_are_shown_and_those_outside_are_not():
    def helper(x):
        return ag.exp(x)

    def caller(x):
        return helper(x)

    rows = data_of(ag.function(caller).trace(spec(3)).to_html())["panes"]["source"]
    assert re.findall(r"def (\w+)", str(texts(rows))) == ["helper", "caller"]
    assert rows[-1]["within"] == [origin for origin, _ in rows[2]["marks"]]


def test_regions_are_named_and_their_launches_nested():
    data = data_of(programs.scan_with_cond().to_html())
    traced = data["panes"]["traced"]
    assert [row["note"] for row in traced if "region" in row["text"]] == ["body", "if_true", "if_false"]
    at = next(at for at, row in enumerate(traced) if "ag.cond" in row["text"])
    assert texts(traced[at + traced[at]["span"] - 2 :])[0].lstrip().split()[2] == "ag.exp"
    assert {"scan (loop)", "    cond (branch)", "        exp"} <= set(texts(data["panes"]["kernels"]))
    (scan,) = (node for node in data["graphs"]["optimized"] if "regions" in node)
    assert [list(x["regions"]) for x in scan["regions"]["body"] if "regions" in x] == [
        ["if_true", "if_false"]
    ]


def test_buffers_have_sizes_and_places_in_the_workspace(attention):
    rows = attention["panes"]["memory"]
    assert attention["counts"]["workspace"] == "12 KiB" and rows[0]["bytes"] == 12288
    assert [(row["bytes"], row["bar"]) for row in rows[1:3]] == [(6144, [0, 0.5]), (6144, [0.5, 0.5])]


def several_results(x, w):
    h = ag.tanh(x)
    penalty = ag.mean(h * h)
    ones = ag.ones(7)
    product = x @ w
    scaled = ag.exp(product)
    return h, penalty, ones, product, scaled


def several_results_in_a_loop(x, w):
    return ag.scan(lambda x, _: (x + 1, several_results(x, w)), x, length=3)[1]


@pytest.mark.parametrize("function", [several_results, several_results_in_a_loop])
def test_each_buffer_leads_to_the_line_that_computed_it(function):
    data = data_of(ag.function(function).trace(spec(64, 48), spec(48, 32)).to_html())
    found = {
        (row["text"].split()[1], line.split()[0])
        for row in data["panes"]["memory"]
        if row.get("marks")
        for line in lit(data, "memory", row["text"], "source")
    }
    big = {("f32[64,48]", "h"), ("f32[64,32]", "product")}
    assert big <= found and {shape for shape, name in found if name == "penalty"} == {"f32[]"}
    if function is several_results:
        assert found == {*big, ("f32[64,32]", "scaled"), ("f32[]", "penalty"), ("f32[7]", "ones")}


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("int64", "1000003"),
        ("int64", "9007199254740993"),
        ("float32", "1000003.0"),
        ("float32", "0.1"),
        ("float64", "1.0000000001"),
    ],
)
def test_the_graph_and_dot_show_every_digit_of_a_constant(dtype, text):
    number = json.loads(text)
    concrete = ag.function(lambda x: x * number).trace(ag.TensorSpec([3], dtype))
    nodes = data_of(concrete.to_html())["graphs"]["traced"]
    assert [x["title"] for x in nodes if x.get("is_constant")] == [text]
    assert f"ag.constant {text}\\n" in concrete.graph.to_dot()


MODEL = """import agog as ag


def helper(x):
    return ag.sin(x)


def f(x):
    y = [ag.exp(x) for _ in range(1)][0]
    return (lambda: helper(y) * 2)()
"""
SECRET = "def secret():\n" + "    key = 'hunter2'\n" * 9
EDITS = {  # the new text, and the functions that are still as they were traced
    "nothing": (MODEL, ["helper", "f"]),
    "one is added above": (SECRET + MODEL, ["helper", "f"]),
    "one is added between": (MODEL.replace("def f", SECRET + "def f"), ["helper", "f"]),
    "a line is changed": (MODEL.replace("ag.sin(x)", "ag.cos(x)  # hunter2"), ["f"]),
    "a constant is changed": (MODEL.replace("ag.sin(x)", "ag.sin('hunter2')"), ["f"]),
    "one is renamed": (MODEL.replace("def helper", "def hunter2"), ["f"]),
    "all is replaced": (SECRET, []),
    "it is no longer Python": (SECRET + "(", []),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("when", ["before the trace", "after it"])
def test_an_edited_file_shows_only_what_was_traced(tmp_path, edit, when):
    (text, kept), path = EDITS[edit], tmp_path / "model.py"
    path.write_text(MODEL)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("model", path))
    module.__loader__.exec_module(module)
    path.write_text(text if when == "before the trace" else MODEL)
    concrete = ag.function(module.f).trace(spec(3))
    path.write_text(text)
    page = concrete.to_html()
    data = data_of(page)
    rows = data["panes"]["source"]
    assert "hunter2" not in page and re.findall(r"def (\w+)", str(texts(rows))) == kept
    assert any(row.get("note") == "source has changed" for row in rows) == (len(kept) < 2)
    for row in rows:
        assert "note" in row or "number" not in row or row["text"] == text.splitlines()[row["number"] - 1]
    assert ["exp" in line for line in lit(data, "traced", "ag.exp", "source")] == [True]


def test_a_function_whose_assertions_pytest_rewrote_is_shown():
    def checked(x):
        class Scale:
            by = 2

        assert x.shape == (3,), "a vector"
        return ag.exp(x) * Scale.by

    assert "    def checked(x):" in texts(
        data_of(ag.function(checked).trace(spec(3)).to_html())["panes"]["source"]
    )


def test_the_page_has_the_functions_involved_and_no_more_and_no_folders():
    page = programs.attention().to_html()
    assert "def softmax(x):" in page and "def attend(" in page and "viewer_programs.py" in page
    assert "hunter2" not in page and "def attention" not in page and str(ROOT) not in page


def test_hostile_text_makes_no_element():
    page = programs.hostile().to_html()
    assert Elements(page).found == Elements(programs.attention().to_html()).found
    assert page.isascii()
    data = data_of(page)
    assert data["name"] == HOSTILE and any(text.endswith(HOSTILE) for text in texts(data["panes"]["source"]))


def test_the_policy_forbids_the_network():
    found = Elements(programs.hostile().to_html()).found
    (policy,) = (x["content"] for _, x in found if x.get("http-equiv") == "Content-Security-Policy")
    assert policy.startswith("default-src 'none';") and not re.search(r"unsafe|http|\*", policy)
    assert [x["href"] for _, x in found if "href" in x or "src" in x] == ["data:,"]


def test_a_notebook_gets_the_page_in_a_sandbox():
    concrete = programs.hostile()
    ((tag, attrs),) = Elements(concrete._repr_html_()).found
    assert (tag, attrs["sandbox"], attrs["srcdoc"]) == ("iframe", "allow-scripts", concrete.to_html())


def test_view_writes_the_page(tmp_path):
    concrete = programs.hostile()
    assert concrete.view(str(tmp_path / "page.html")) == tmp_path / "page.html"
    assert (tmp_path / "page.html").read_text() == concrete.to_html()


def source_of(file, text="def f(x):\n    return ag.exp(x)\n"):
    scope = {"ag": ag}
    exec(compile(text, file, "exec"), scope)
    return data_of(ag.function(scope["f"]).trace(spec(3)).to_html())["panes"]["source"]


@pytest.mark.parametrize("file", ["<stdin>", "/no/such/file.py", "surrogate\udc80.py"], ids=ascii)
def test_lines_that_cannot_be_read_are_still_there_to_select(file):
    _, row = source_of(file)
    assert (row["number"], row["text"], row["note"]) == (2, "exp", "source not available") and row["marks"]


@pytest.mark.parametrize("magic", ["", "%time f\n"])
def test_a_cell_is_read_through_linecache(monkeypatch, magic):
    lines = ["def f(x):\n", "    return ag.exp(x)\n", magic]
    monkeypatch.setitem(linecache.cache, "<cell-3>", (0, None, lines, "<cell-3>"))
    assert texts(source_of("<cell-3>"))[-1] == "    return ag.exp(x)"


@pytest.mark.parametrize("stage", STAGES)
def test_the_command_takes_any_dialect_and_shows_the_text_as_the_source(view, stage):
    text = programs.scan_with_cond().ir(stage)
    data = data_of(view(text))
    assert [x for x in STAGES if x in data["panes"]] == STAGES[STAGES.index(stage) * (stage != "optimized") :]
    assert texts(data["panes"]["source"]) == ["in.ir", *text.splitlines()]
    assert len(lit(data, "source", "ag.exp", "asm")) == 1 and data["graphs"]


def test_the_command_runs_passes_first(view):
    text = ag.function(lambda x: ag.exp(x) + ag.exp(x)).trace(spec(3)).ir("traced")
    traced = data_of(view(text, "--passes", "cse"))["panes"]["traced"]
    assert sum("ag.exp" in line for line in texts(traced)) == 1


def located(file, line):
    op = f'%1 = ag.exp %0 : tensor<3xf32> loc("exp"({json.dumps(str(file))}:{line}))'
    return f"agog.ir version 1\nfunc @f(%0: tensor<3xf32>) {{\n  {op}\n  return %1\n}}\n"


@needs_unix_files
def test_ir_text_brings_in_only_functions_of_python_files(view, tmp_path):
    code = "KEY = 'hunter2'\ndef f(x):\n    return exp(x)\ndef g():\n    return 'hunter2'\n"
    (tmp_path / "model.py").write_text(code)
    page = view(located(tmp_path / "model.py", 3))
    assert texts(data_of(page)["panes"]["source"]) == ["model.py", "def f(x):", "    return exp(x)"]
    assert "hunter2" not in page and str(tmp_path) not in page

    (tmp_path / "notes.txt").write_text(code)
    (tmp_path / "link.py").symlink_to(tmp_path / "notes.txt")
    (tmp_path / "broken.py").write_text(code + "(")
    (tmp_path / "binary.py").write_bytes(code.encode() + b"\xff")
    (tmp_path / "folder.py").mkdir()
    os.mkfifo(tmp_path / "pipe.py")
    names = "notes.txt", "link.py", "broken.py", "binary.py", "folder.py", "pipe.py", "gone.py", "\0.py"
    for name, line in [("model.py", 1), ("model.py", 99), *((name, 5) for name in names)]:
        page = view(located(tmp_path / name, line))
        assert "hunter2" not in page and data_of(page)["panes"]["source"][1]["note"] == "source not available"


def test_ir_text_that_a_function_calls_brings_in_no_other_file(tmp_path):
    (tmp_path / "notes.txt").write_text(programs.NOT_IN_ANY_FUNCTION)
    inner = ag.from_ir(located(tmp_path / "notes.txt", 1))
    assert programs.NOT_IN_ANY_FUNCTION not in ag.function(lambda x: inner(x)).trace(spec(3)).to_html()


def test_a_file_that_is_newer_than_the_ir_text_is_left_out(view, tmp_path):
    (tmp_path / "model.py").write_text(SECRET)
    os.utime(tmp_path / "model.py", (0, os.path.getmtime(tmp_path / "model.py") + 1000))
    page = view(located(tmp_path / "model.py", 3))
    assert "hunter2" not in page and data_of(page)["panes"]["source"][1]["note"] == "source has changed"


def test_the_command_is_a_filter():
    def run(text):
        command = [sys.executable, "-m", "agog", "view"]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=300)

    _, row = data_of(run(located("<stdin>", 2)).stdout)["panes"]["source"]
    assert row["note"] == "source not available"  # That was Python's prompt, and not this pipe.
    failed = run("nonsense")
    assert (failed.returncode, failed.stdout) == (1, "") and failed.stderr.startswith("<stdin>:1:1: error")


def test_importing_agog_does_not_import_the_viewer():
    code = "import sys, agog; print([x for x in sys.modules if 'viewer' in x or 'drawing' in x])"
    assert run_python(code) == "[]\n"
