"""What the tests of saved functions share."""

import pytest

import agog as ag


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(f, *specs):
        ag.save_function(tmp_path / "f.safetensors", f, *specs)
        return ag.load_function(tmp_path / "f.safetensors")

    return save_and_load
