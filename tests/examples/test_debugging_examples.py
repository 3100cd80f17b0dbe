"""The examples of op callbacks and of `check_numerics`."""

import re
import runpy

from support import ROOT


def run(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_nan_hunt_finds_each_line_both_ways_and_its_cures_work(capsys):
    output = run("nan_hunt.py", capsys)
    source = (ROOT / "examples" / "nan_hunt.py").read_text().splitlines()
    found = re.findall(r"^(\w+): the (\w+) of (\w+) has .*nan_hunt\.py:(\d+)\)", output, re.MULTILINE)
    assert [row[:3] for row in found] == [
        (way, *culprit)
        for culprit in (("result", "exp"), ("gradient", "sqrt"))
        for way in ("eager", "staged")
    ]
    assert all(f"ag.{op}(" in source[int(line) - 1] for _, _, op, line in found)
    summaries = re.findall(r"^(naive|stable)_\w+: (.*)", output, re.MULTILINE)
    assert [(kind, "nan" in text) for kind, text in summaries] == [("naive", True), ("stable", False)] * 2


def test_the_op_counter_counts_both_passes(capsys):
    counts = {name: int(count) for count, name in map(str.split, run("op_counter.py", capsys).splitlines())}
    assert (counts["tanh"], counts["mean"], counts["matmul"]) == (2, 1, 2 + 3)
