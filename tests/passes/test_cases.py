"""Runs each file in cases/: `agog opt` with the options on its RUN line, then FileCheck on its output."""

import re
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from agog.frontend.cli.main import main
from agog.passes.manager import PASSES

CASES = sorted(Path(__file__).with_name("cases").glob("*.ir"))


def options_of(case):
    return re.search(r"// RUN: agog opt (.*)", case.read_text())[1].split()


def passes_check(case, options, folder):
    output = str(folder / "output")
    assert main(["opt", str(case), *options, "-o", output]) == 0
    return Matcher.from_opts(parse_argv_options(["filecheck", str(case), "--input-file", output])).run() == 0


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(case, tmp_path):
    assert passes_check(case, options_of(case), tmp_path)
    assert not passes_check(case, [], tmp_path), "the checks hold without the passes too"


def test_every_pass_has_a_case():
    tested = {name for case in CASES for word in options_of(case) for name in word.split(",")}
    assert set(PASSES) - tested == {"expand"}  # which needs an op from Python: see test_extension.py
