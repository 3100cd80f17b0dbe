"""Nested dicts, metadata and sharded checkpoints."""

import json
import sys

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag

safetensors = pytest.importorskip("safetensors", reason="ag.save and ag.load need it")


def header_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return sorted(file.keys()), file.metadata()


def test_nested_dicts_come_back_and_other_readers_see_dotted_names(tmp_path):
    tree = {"model": {"0.weight": np.ones(2), "": {"é": np.int64(1)}}, "none": {}, "epoch": np.int64(3)}
    ag.save(path := tmp_path / "nested", tree, {"note": "best"})
    loaded = ag.load(path)
    assert list(loaded) == list(tree)
    ag.tree.map(assert_same_bits, loaded, tree)
    names, metadata = header_of(path)
    assert names == ["epoch", "model..é", "model.0.weight"] and metadata["note"] == "best"
    ag.save(path, tensors_by_name={"x": 1}, metadata=metadata)
    assert header_of(path) == (["x"], {"agog_version": "1", "note": "best"})


def test_a_file_that_another_program_changed_loads_flat_and_bad_metadata_is_refused(tmp_path):
    from safetensors.numpy import save_file

    ag.save(path := tmp_path / "nested", {"a": {"b": 1}})
    save_file({"a.b": np.ones(1), "c": np.ones(1)}, path, header_of(path)[1])
    assert sorted(ag.load(path)) == ["a.b", "c"]
    save_file({}, path, {"agog_tree": "[1]"})
    with pytest.raises(ValueError, match="metadata is damaged"):
        ag.load(path)
    with pytest.raises(TypeError, match="a dict of strings"):
        ag.save(path, {}, {"epoch": 3})


def test_a_safetensors_file_that_starts_with_a_brace_is_no_index(tmp_path):
    header = b'{"x":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}'.ljust(ord("{"))
    (path := tmp_path / "x.json").write_bytes(len(header).to_bytes(8, "little") + header + b"\7")
    assert ag.load(path)["x"] == 7


@pytest.fixture
def index(tmp_path):
    """As in Hugging Face's cache, every file is a link to another folder."""
    (blobs := tmp_path / "blobs").mkdir(), (folder := tmp_path / "snapshot").mkdir()
    ag.save(blobs / "1", {"a": 1, "c": 3}), ag.save(blobs / "2", {"b": 2})
    (blobs / "3").write_text(json.dumps({"weight_map": {"a": "one", "b": "two", "c": "one"}}, indent=2))
    for number, name in enumerate(["one", "two", "index.json"], 1):
        if sys.platform == "win32":  # Symbolic links need a privilege there.
            (folder / name).hardlink_to(blobs / str(number))
        else:
            (folder / name).symlink_to(f"../blobs/{number}")
    return folder / "index.json"


@pytest.mark.parametrize("mmap", [False, True])
def test_shards_load_through_links(index, mmap, monkeypatch):
    assert [(name, x.item()) for name, x in ag.load(index, mmap).items()] == [("a", 1), ("b", 2), ("c", 3)]
    monkeypatch.chdir(index.parent)
    assert len(ag.load(index.name, mmap)) == 3


@pytest.mark.parametrize(
    ("places", "error", "message"),
    [
        ({"b": "three"}, FileNotFoundError, "a shard is missing.*three"),
        ({"b": "two", "d": "two"}, ValueError, "the shard two lacks 'd'"),
        ({"a": "one", "c": "two"}, ValueError, "the shard one has 'c'"),
        ({"b": "../blobs/2"}, ValueError, "outside the index's folder"),
        ({"b": "FOLDER/../blobs/2"}, ValueError, "outside the index's folder"),
        ({"b": "FOLDER/two"}, ValueError, "outside the index's folder"),
        ({"b": "index.json"}, ValueError, "no safetensors file"),
        ({"b": 2}, ValueError, "needs a 'weight_map'"),
        (None, ValueError, "needs a 'weight_map'"),
    ],
)
def test_a_bad_index_is_explained(index, places, error, message):
    index.write_text(json.dumps({"weight_map": places}).replace("FOLDER", index.parent.as_posix()))
    with pytest.raises(error, match=f"index.json.*{message}"):
        ag.load(index)


@pytest.mark.slow
def test_checkpoints_go_to_transformers_and_back(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    config = transformers.GPT2Config(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=2)
    model = transformers.GPT2Model(config)
    model.save_pretrained(tmp_path / "theirs", max_shard_size="2KB")
    assert len(list(tmp_path.glob("theirs/*.safetensors"))) > 1
    loaded = ag.load(tmp_path / "theirs/model.safetensors.index.json")
    ag.tree.map(assert_same_bits, {name: x.numpy() for name, x in model.state_dict().items()}, loaded)

    nested = {}
    for name, x in loaded.items():
        first, _, rest = name.partition(".")
        nested.setdefault(first, {})[rest] = x.numpy() + 1
    config.save_pretrained(tmp_path / "ours")
    for metadata in None, {"format": "pt"}:
        ag.save(tmp_path / "ours/model.safetensors", nested, metadata)
        back = transformers.GPT2Model.from_pretrained(tmp_path / "ours").state_dict()
        assert all(torch.equal(back[name], x + 1) for name, x in model.state_dict().items())
