"""Sets up a run of the tests: one disk cache for all its processes, and the verifier after each pass."""

import atexit
import gc
import os
import shutil
import sys
import tempfile

import pytest

# A run starts with an empty cache, which xdist's workers and the tests' subprocesses inherit. To share one
# between runs, as the steps of CI do, name it in AGOG_TEST_CACHE_DIR.
if not os.environ.get("AGOG_TEST_CACHE_DIR"):
    os.environ["AGOG_TEST_CACHE_DIR"] = tempfile.mkdtemp(prefix="agog-tests-")
    atexit.register(shutil.rmtree, os.environ["AGOG_TEST_CACHE_DIR"], ignore_errors=True)
os.environ["AGOG_CACHE_DIR"] = os.environ["AGOG_TEST_CACHE_DIR"]

# Container images often set this, and then each of some hundred subprocesses would compile agog's source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

from agog.passes import manager  # noqa: E402

manager.always_verify = True

pytest_plugins = ["support.gpus", "support.quick"]


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Otherwise each collection would walk PyTorch, JAX and all that earlier tests left in caches."""
    gc.collect()
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a few tests of each file, in about a minute")
    parser.addoption("--gpu", choices=["simulated", "real"], default="simulated", help="what cuda:0 is")
    parser.addoption("--all-on-gpu", action="store_true", help="run even the tests of the CPU under cuda:0")
