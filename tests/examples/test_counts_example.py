"""The hierarchical count model, from the simulated data to the plot."""

import re
import sys

import pytest
from support import example

pytest.importorskip("scipy", reason="the example takes its diagnostics from SciPy")
pytest.importorskip("matplotlib", reason="the example draws with Matplotlib")


@pytest.mark.slow
def test_the_count_model_recovers_the_truth_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    path = tmp_path / "counts.png"
    monkeypatch.setattr(sys, "argv", ["counts.py", "--chains", "2", "--draws", "500", "--plot", str(path)])
    example("counts").main()
    printed = capsys.readouterr().out
    for name in "mu", "tau", "dispersion":
        truth, mean, deviation, size, r_hat = map(
            float, re.search(rf"^{name} (.*)", printed, re.M)[1].split()
        )
        assert abs(mean - truth) < 4 * deviation < 2.5 * truth and size > 100 and r_hat < 1.05
    assert int(re.search(r"divergences: (\d+) in 1,000 draws", printed)[1]) < 10
    assert path.read_bytes().startswith(b"\x89PNG")
