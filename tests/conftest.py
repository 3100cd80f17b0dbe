"""Each run of the tests has a disk cache of its own, and the verifier after each pass."""

import atexit
import gc
import os
import shutil
import tempfile

import pytest

os.environ["AGOG_CACHE_DIR"] = tempfile.mkdtemp(prefix="agog-tests-")
atexit.register(shutil.rmtree, os.environ["AGOG_CACHE_DIR"], ignore_errors=True)

from agog.passes import manager  # noqa: E402

manager.always_verify = True

pytest_plugins = ["support.gpus"]


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Otherwise each collection would walk PyTorch, JAX and all that earlier tests left in caches."""
    gc.collect()
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=["simulated", "real"], default="simulated", help="what cuda:0 is")
    parser.addoption("--all-on-gpu", action="store_true", help="run even the tests of the CPU under cuda:0")
