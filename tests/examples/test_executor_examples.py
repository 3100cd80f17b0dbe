"""The examples of async execution and of profiling."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT


def run_example(name, *options):
    command = [sys.executable, ROOT / "examples" / name, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_the_async_example_learns_and_gets_equal_results():
    done = run_example("async_overlap.py", "--steps", "4", "--repeats", "1")
    assert done.returncode == 0, done.stderr
    pattern = r"(\w+) +sync: .* async: .* gain: .* loss: ([\d.]+) -> ([\d.]+)  results: equal"
    found = re.findall(pattern, done.stdout)
    assert [name for name, first, last in found if float(last) < float(first)] == ["eager", "staged"]
    assert "at least 1" in run_example("async_overlap.py", "--steps", "0").stderr


def test_the_profile_example_prints_tables_and_writes_a_trace(tmp_path):
    done = run_example("profile_step.py", "--trace", tmp_path / "step.json")
    assert done.returncode == 0, done.stderr
    assert re.search(r"^forward/matmul +cpu:0 +20 ", done.stdout, re.MULTILINE)
    assert re.search(r"^sgd_step +cpu:0 +10 ", done.stdout, re.MULTILINE)
    records = json.loads((tmp_path / "step.json").read_text())["traceEvents"]
    assert {each["cat"] for each in records if each["ph"] == "X"} == {"op", "function", "kernel"}
    assert "cannot write" in run_example("profile_step.py", "--trace", tmp_path).stderr
