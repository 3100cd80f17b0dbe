"""Runs each file in cases/: `agog opt` with the options on its RUN line, then FileCheck on its output.

With `RUN: not agog opt` the input is invalid: the command must fail, and FileCheck reads its error message.
Autodiff and batching run as the passes in support/transform_passes.py.
"""

import re
from pathlib import Path

import pytest

from agog.frontend.cli.main import main
from agog.passes.manager import all_passes

pytestmark = pytest.mark.quick

matcher = pytest.importorskip("filecheck.matcher", reason="filecheck comes with the test extra")
parse_argv_options = pytest.importorskip("filecheck.options").parse_argv_options

CASES = sorted(Path(__file__).with_name("cases").glob("*.ir"))
INVALID = [case for case in CASES if "// RUN: not " in case.read_text("utf-8")]


def options_of(case):
    return re.search(r"// RUN: (?:not )?agog opt (.*)", case.read_text("utf-8"))[1].split()


def matches(case, output):
    options = parse_argv_options(["filecheck", str(case), "--input-file", str(output)])
    return matcher.Matcher.from_opts(options).run() == 0


def passes_check(case, options, folder):
    assert main(["opt", str(case), *options, "-o", str(folder / "output")]) == 0
    return matches(case, folder / "output")


@pytest.mark.parametrize("case", [case for case in CASES if case not in INVALID], ids=lambda case: case.stem)
def test_case(case, tmp_path):
    assert passes_check(case, options_of(case), tmp_path)
    assert not passes_check(case, [], tmp_path), "the checks hold without the passes too"


@pytest.mark.parametrize("case", INVALID, ids=lambda case: case.stem)
def test_invalid_case(case, tmp_path, capfd):
    assert main(["opt", str(case), *options_of(case)]) == 1
    (tmp_path / "error").write_text(capfd.readouterr().err)
    assert matches(case, tmp_path / "error")


def test_every_pass_has_a_case():
    tested = {name for case in CASES for word in options_of(case) for name in word.split(",")}
    # `expand` needs an op from Python: see test_docstrings.py.
    assert set(all_passes()) - tested == {"expand"}, "add a file to tests/passes/cases/ that runs the pass"
