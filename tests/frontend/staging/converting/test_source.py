"""Where a function's source comes from, and how the converted function shows itself."""

import importlib.util
import linecache
import subprocess
import sys
import traceback

import pytest
from support import ROOT, run_python
from support.converting import agrees, defined, line_of, refusal, tensors

import agog as ag
from agog.ir import ops

TEXT = """\
import math


def f(x):
    for _ in range(3):
        if x > math.pi:
            break
        x = x * 2
    return x
"""


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.f


def test_two_lambdas_on_one_line():
    first, second = (lambda x: x if x > 0 else -x), (lambda x: x * 2 if x > 0 else x * 3)
    for function in first, second, (lambda: lambda x: x + 1 if x > 0 else x)():
        agrees(function, 1.0, -1.0)


@pytest.mark.parametrize(
    ("old", "new"),
    [("break", "continue"), ("* 2", "* 3"), ("* 2", "* 2.0"), ("x > ", "x < "), ("def f", "def (")],
)
def test_an_edited_file_is_not_taken_for_the_source(tmp_path, old, new):
    function = imported(tmp_path / "edited.py", TEXT)
    (tmp_path / "edited.py").write_text(TEXT.replace(old, new))
    assert "edited.py has changed since it was loaded" in refusal(function, 1.0)


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    function = imported(tmp_path / "moved.py", TEXT)
    (tmp_path / "moved.py").write_text(f"# A new line\n{TEXT}\nunrelated = 1\n")
    staged = agrees(function, 1.0, 5.0)
    assert {op.location.line for op in ops.all_ops(staged.trace(*tensors(1.0)).graph)} <= {5, 6, 8}


def test_a_reloaded_file_is_read_again(tmp_path):
    agrees(imported(tmp_path / "reloaded.py", TEXT), 1.0)
    linecache.getlines(str(tmp_path / "reloaded.py"))
    agrees(imported(tmp_path / "reloaded.py", TEXT.replace("* 2", "* 1.25")), 1.0)


def test_without_source_it_is_traced_as_it_stands():
    space = {"helper": lambda x: x if x > 0 else -x}
    exec(TEXT + "def g(x):\n    for _ in range(2):\n        x = helper(x) - 3\n    return x", space)
    assert "Python does not have its source" in refusal(space["f"], 1.0)
    agrees(space["g"], 1.0, 9.0)


def test_a_cell_of_ipython():
    pytest.importorskip("IPython")
    cell = f"import agog as ag\n%time 1\n{TEXT}\ng = ag.function(f)\nprint('got', g(ag.asarray(1.0)).item())"
    code = f"from IPython import InteractiveShell\nInteractiveShell.instance().run_cell({cell!r})"
    assert "got 4.0" in run_python(code)


def test_scopes_and_signatures():
    text = """
LIMIT = 0
def outer(scale):
    class Inner:
        def __private(self, x, /, *more, by=2, **named):
            '''A docstring.'''
            global LIMIT
            __local: float = scale
            class Local:
                name = 1
            if x > LIMIT:
                __local = by * Local.name
            return x * __local
        f = __private
    return Inner().f
"""
    agrees(defined(text, "outer")(5), 1.0, -1.0)


def test_too_deep_a_nest_is_refused():
    lines = [f"{'    ' * depth}if x > {depth}:\n{'    ' * depth}    x = x + 1\n" for depth in range(1, 45)]
    assert "nested" in refusal(defined(f"def f(x):\n{''.join(lines)}    return x\n"), 1.0)


def shown(x):
    for _ in range(40):
        if x > 0:
            x = ag.sin(x)
    return x


def test_the_ir_and_the_viewer_have_the_users_lines(tmp_path):
    concrete = ag.function(shown).trace(ag.asarray(1.0))
    lines = {op.name: str(op.location) for op in ops.all_ops(concrete.graph)}
    for name, text in ("ag.for", "for _"), ("ag.cond", "if x"), ("ag.sin", "ag.sin"):
        assert lines[name] == line_of(shown, text)
    concrete.view(tmp_path / "page.html")
    assert "x = ag.sin(x)" in (tmp_path / "page.html").read_text()


def test_a_traceback_has_one_frame_for_each_call():
    def f(x):
        for _ in range(2):
            if x.ndim:
                x = x @ ag.ones(3)

    with pytest.raises(ValueError, match="matmul") as caught:
        ag.function(f)(ag.ones(2))
    (frame,) = [x for x in traceback.extract_tb(caught.tb) if x.name == "f"]
    assert frame.line == "x = x @ ag.ones(3)" and frame.colno == 20


def test_pdb_stops_on_the_users_lines(tmp_path):
    (script := tmp_path / "script.py").write_text("""\
import agog as ag
@ag.function
def f(x, label):
    if x > 0:
        breakpoint()
        y = x * 2
        y = y + 1
    else:
        y = x
    return y
print("result", f(ag.asarray(1.0), "seen").item(), f(ag.asarray(-1.0), "seen").item())
""")
    commands = "p label\nnext\nnext\np y\ncontinue\n"
    options = {"text": True, "capture_output": True, "check": True, "cwd": ROOT}
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(script)!r})"]
    output = subprocess.run(command, input=commands, **options).stdout
    assert all(x in output for x in ("'seen'", "-> y = y + 1", "<traced>", "result 3.0 -1.0")), output
