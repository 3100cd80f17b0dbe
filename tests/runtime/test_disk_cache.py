"""What is compiled once stays compiled, and nothing wrong with the cache can give a wrong answer."""

import json
import os
import shutil

import numpy as np
import pytest
from support import counting, needs_unix_files, run_python

import agog as ag
from agog.runtime.compile import disk_cache

PROGRAM = """
    import json, sys
    import agog as ag

    w = ag.Variable([[1.0, 2.0], [3.0, 4.0]])

    @ag.function
    def step(x):
        with ag.GradientTape() as tape:
            loss = ag.sum(ag.nn.relu(x * w))
        w.assign_sub(tape.gradient(loss, w))
        return loss

    x = ag.asarray([1.0, -1.0])
    values = [step(x).item(), step(x).item(), (x + x).tolist()]
    heavy = [name for name in ("networkx", "agog.backend.builder") if name in sys.modules]
    print(json.dumps([values, ag.debug.stats(), heavy]))
"""


def run_in(folder):
    values, stats, heavy = json.loads(run_python(PROGRAM, AGOG_CACHE_DIR=str(folder)))
    assert values == [4, 2, [2, -2]]
    return stats, heavy


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache") / "new"
    stats, _ = run_in(folder)
    assert stats["kernels_compiled"] > 0 and stats["disk_cache_hits"] == 0
    return folder


def test_a_second_process_compiles_nothing_and_imports_no_builder(filled):
    stats, heavy = run_in(filled)
    assert stats["kernels_compiled"] == 0 and stats["disk_cache_hits"] > 0 and heavy == []


@needs_unix_files
def test_the_folder_and_its_entries_are_private(filled):
    assert all(path.stat().st_mode & 0o077 == 0 for path in [filled, *filled.iterdir()])


@pytest.mark.slow
def test_damaged_entries_are_misses_and_are_replaced(filled, tmp_path):
    folder = shutil.copytree(filled, tmp_path / "copy")
    paths = sorted(folder.iterdir())
    contents = [path.read_bytes() for path in paths]
    for number, (path, data) in enumerate(zip(paths, contents, strict=True)):
        flipped, another = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], contents[number - 1]
        path.write_bytes([data[: len(data) // 2], flipped, b"", another][number % 4])
    assert run_in(folder)[0]["disk_cache_hits"] == 0
    assert run_in(folder)[0]["kernels_compiled"] == 0


@pytest.mark.slow
def test_an_unusable_folder_means_no_disk_cache(tmp_path):
    (tmp_path / "file").touch()
    assert run_in(tmp_path / "file" / "cache")[0]["disk_cache_hits"] == 0


@needs_unix_files
@pytest.mark.slow
def test_a_folder_that_others_can_write_is_not_used(filled, tmp_path):
    folder = shutil.copytree(filled, tmp_path / "copy")
    folder.chmod(0o777)
    assert run_in(folder)[0]["disk_cache_hits"] == 0


def test_the_folder_is_bounded_and_other_files_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 100_000)
    (tmp_path / "notes.txt").write_bytes(bytes(200_000))
    for number in range(1000):
        disk_cache.store(disk_cache.key("kernel", str(number)), bytes(1000))
    assert sum(path.stat().st_size for path in tmp_path.glob("*.agog")) < 200_000
    assert (tmp_path / "notes.txt").exists()
    assert disk_cache.load(disk_cache.key("kernel", "999")) == bytes(1000)


def test_an_entry_may_vanish_while_the_folder_is_listed(tmp_path, monkeypatch):
    (tmp_path / "kept.agog").write_bytes(bytes(7))
    (tmp_path / "gone.agog").touch()
    listed = list(os.scandir(tmp_path))
    (tmp_path / "gone.agog").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(disk_cache, "folder", lambda: tmp_path)
        patch.setattr(os, "scandir", lambda _: listed)
        assert sum(disk_cache.sizes()) == 7 and disk_cache.clear() == [7]


def test_a_new_shape_runs_no_llvm_and_writes_nothing(own_cache):
    def ops(rows, columns):
        x = ag.asarray(np.ones((rows, columns), np.float32))
        return x + x, x * 2.0, x + x[0], ag.exp(x), ag.mean(x, axis=0), ag.nn.softmax(x), x @ x.T

    for size in range(3, 10):  # A mean of a symbolic count has a kernel of its own.
        ops(size, size + 1)
    files = sorted(os.listdir(disk_cache.folder()))
    with counting() as change:
        for shape in (2, 2), (5, 17), (64, 64), (700, 3), (301, 999):
            ops(*shape)
    assert change["kernels_compiled"] == 0 and sorted(os.listdir(disk_cache.folder())) == files
