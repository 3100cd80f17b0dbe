"""The example of a recurrent model."""

import re

import pytest
from support import example


@pytest.mark.slow
def test_the_model_learns_with_two_traces(capsys):
    example("sequences").main(["--steps", "400"])
    printed = capsys.readouterr().out
    error, guess = map(float, re.findall(r"error ([\d.]+), against ([\d.]+)", printed)[0])
    assert error < guess / 10 and "traces of the training step: 2" in printed
