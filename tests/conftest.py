"""Sets up a run of the tests: one disk cache for all its processes, and the verifier after each pass."""

import atexit
import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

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

# The oracles' threads would spin on the cores that the other workers need. agog's own are left as they are.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The compiler makes a great many objects that live on, and by default a collection follows every 700.
gc.set_threshold(50_000)

from agog.passes import manager  # noqa: E402
from agog.runtime.compile import disk_cache  # noqa: E402

manager.always_verify = True

pytest_plugins = ["support.gpus", "support.quick", "support.shards"]


_last_frozen = None


@pytest.fixture(autouse=True)
def _quick_collections(request):
    """Freezes what is alive when a file starts, and after a large import. Otherwise each collection would
    walk PyTorch, JAX and all that earlier tests left in caches."""
    global _last_frozen
    if _last_frozen != (now := (request.path, len(sys.modules) // 200)):
        _last_frozen = now
        gc.collect()
        gc.freeze()


@pytest.fixture
def own_cache(tmp_path_factory):
    """A disk cache with no kernel and no plan, for a test that counts what is compiled or stored.

    This process uses it during the test. A subprocess does if `AGOG_CACHE_DIR` is set to it, and finds
    the native core there, which takes a second to generate.
    """
    folder = tmp_path_factory.mktemp("cache")
    for core in Path(os.environ["AGOG_CACHE_DIR"]).glob(f"core-{'?' * 40}{disk_cache.SUFFIX}"):
        shutil.copy(core, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk_cache, "folder", lambda: folder)
        yield str(folder)


@pytest.fixture(autouse=True)
def _patched_code_is_not_shared(request):
    """A test may patch the compiler. A cached plan would bypass that, and its own must reach no other."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("own_cache")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a few tests of each file, in about a minute")
    parser.addoption("--gpu", choices=["simulated", "real"], default="simulated", help="what cuda:0 is")
    parser.addoption("--shard", default="0/1", metavar="I/N", help="run only part I, from 0, of N parts")
    parser.addoption("--all-on-gpu", action="store_true", help="run even the tests of the CPU under cuda:0")
