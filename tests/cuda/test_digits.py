"""Steps of the example's training agree between the GPU and the CPU."""

import runpy

import numpy as np
import pytest
from support import ROOT, both_ways

import agog as ag

datasets = pytest.importorskip("sklearn.datasets", reason="the example's data comes with scikit-learn")
pytest.importorskip("tqdm", reason="the example shows its progress with tqdm")


@pytest.mark.slow
@both_ways
def test_training_agrees(gpus, stage):
    example, (pixels, digits) = (
        runpy.run_path(str(ROOT / "examples/digits.py")),
        datasets.load_digits(return_X_y=True),
    )
    runs = []
    for device in "cpu", "cuda":
        with ag.device(device):
            images, labels = ag.asarray(pixels[:130], ag.float32) / 16, ag.asarray(digits[:130])
            runs.append(
                ag.tree.leaves(example["train"]("", stage(example["sgd_step"]), images, labels, 2)[0])
            )
    for expected, actual in zip(*runs, strict=True):
        assert str(actual.device) == "cuda:0" and abs(expected.numpy()).max() > 0
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-5)
