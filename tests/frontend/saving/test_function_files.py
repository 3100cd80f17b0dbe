"""The file of a saved function: its pinned format, atomic saves, and files that are damaged or edited."""

import hashlib
import json
import os
import re

import numpy as np
import pytest
from support import ROOT

import agog as ag

safetensors = pytest.importorskip("safetensors", reason="a saved function is a safetensors file")
from safetensors.numpy import load_file, save_file  # noqa: E402

SAMPLE = ROOT / "tests/stored/samples/function.safetensors"


def write_sample(path):
    """What wrote `SAMPLE`, in format 1. That file must go on loading, and so is never written again."""
    gain, calls, table = ag.Variable([2.0, 3.0]), ag.Variable(7), ag.asarray([10.0, 20.0, 30.0])
    mask = np.array([True, False])

    def sample(x, options):
        calls.assign_add(1)
        y = ag.fori_loop(0, 3, lambda _, y: y * gain, x) + table[options["row"]]
        return {"y": ag.where(mask, y, -y), "more": (calls, ag.random.uniform(()), options["label"], 0.5)}

    ag.save_function(path, sample, ag.TensorSpec([2]), {"row": ag.TensorSpec([], ag.int64), "label": "a"})


def test_a_file_of_format_1_loads():
    loaded = ag.load_function(SAMPLE)
    ag.random.seed(0)
    result = loaded([1, 2], options={"row": 1, "label": "a"})
    ag.random.seed(0)
    assert result["y"].tolist() == [28, -74] and result["more"] == (8, ag.random.uniform(()), "a", 0.5)
    assert [(name, x.trainable) for name, x in loaded.variables.items()] == [("calls", False), ("gain", True)]
    assert ag.load(SAMPLE)["gain"].tolist() == [2, 3]


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return load_file(path), file.metadata()


def test_a_new_file_has_the_same_format_and_names_no_folder(tmp_path):
    write_sample(path := tmp_path / "f.safetensors")
    (tensors, metadata), (pinned_tensors, pinned) = contents(path), contents(SAMPLE)
    assert metadata.keys() == pinned.keys() and tensors.keys() == pinned_tensors.keys()
    assert all(metadata[key] == pinned[key] for key in ("agog_function", "interface"))
    assert set(re.findall(r'"([^"]*\.py)"', metadata["ir"])) == {"test_function_files.py"}


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "f.safetensors").write_bytes(SAMPLE.read_bytes())
    with pytest.raises(ag.errors.TraceError):
        ag.save_function(path, ag.debug.print, ag.ones(2))
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space left"):
        ag.save_function(path, ag.exp, ag.ones(2))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == SAMPLE.read_bytes()


def test_a_flipped_bit_or_a_cut_anywhere_is_an_error(tmp_path):
    data, path = SAMPLE.read_bytes(), tmp_path / "f.safetensors"
    for at in *range(0, len(data) - 400, 7), *range(len(data) - 400, len(data)):
        damaged = [data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]]
        for each in damaged + [data[:at]] * (at % 50 == 0 or at == len(data) - 1):
            path.write_bytes(each)
            with pytest.raises(ValueError, match=r"cannot load .*f\.safetensors: "):
                ag.load_function(path)


def test_other_files_are_told_apart(tmp_path):
    ag.save(path := tmp_path / "f.safetensors", {"weight": ag.ones(2)})
    with pytest.raises(ValueError, match=r"holds only tensors, and no function\. Read it with ag\.load"):
        ag.load_function(path)
    tensors, metadata = contents(SAMPLE)
    save_file(tensors, path, metadata | {"agog_function": "2"})
    with pytest.raises(ValueError, match="format 2, by a newer agog"):
        ag.load_function(path)
    with pytest.raises(FileNotFoundError):
        ag.load_function(tmp_path / "nothing")


def edited(path, key="ir", old="", new="", *, is_signed=True, source=SAMPLE, **replaced):
    """The sample with a change, and with a checksum that is computed as the manual says."""
    tensors, metadata = contents(source)
    tensors = {name: x for name, x in sorted((tensors | replaced).items()) if x is not None}
    metadata[key], count = re.subn(old, new, metadata[key])
    assert count
    if is_signed:
        types = [[name, x.dtype.name, x.shape] for name, x in tensors.items()]
        signed = [
            json.dumps([metadata["ir"], metadata["interface"], types]).encode(),
            *map(np.ndarray.tobytes, tensors.values()),
        ]
        metadata["sha256"] = hashlib.sha256(b"".join(signed)).hexdigest()
    save_file(tensors, path, metadata)
    return path


HOST_CALL = '\n  ag.host_call {function = "print"}\n  return'


@pytest.mark.parametrize(
    ("edit", "weights", "message"),
    [
        ((), {"table": np.ones(2, np.float32)}, "takes 'table' as tensor<3xf32>, but that is tensor<2xf32>"),
        ((), {"table": np.ones(3, np.int8)}, "takes 'table' as tensor<3xf32>"),
        ((), {"table": None}, "which it does not hold"),
        ((), {"extra": np.ones(1)}, "its tensors are not those that its interface lists"),
        (("ir", "tensor<3xf32>", "tensor<3000xf32>"), {}, "takes 'table' as tensor<3000xf32>"),
        (("ir", "%0: tensor<2xf32>", "%0: tensor<1xf32>"), {}, "its IR text is not valid: line"),
        (("ir", "tensor<3xf32>", "buffer<3xf32, strides=[99]>"), {}, "its IR text is not valid"),
        (("ir", "\n  return", HOST_CALL), {}, "has the op ag.host_call"),
        (("interface", '"buffer"', '"constant"'), {}, "writes an input that is no Variable"),
        (("interface", '"parameter"', '"random"'), {}, "which it does not hold"),
        (("interface", '"x"', '"import os"'), {}, "its interface is malformed"),
        (("interface", r'\{"float": "[^"]*"\}', '{"record": ["A", [["a=exit()", 1]]]}'), {}, "malformed"),
        (("interface", r'\{"float": "[^"]*"\}', '{"tensor": null}'), {}, "3 outputs, but its interface"),
        (("interface", r"^\{", "[" * 100_000), {}, "its interface is malformed"),
    ],
    ids=lambda x: x[:30] if isinstance(x, str) else "",
)
def test_an_edited_file_is_checked_whether_or_not_its_checksum_matches(tmp_path, edit, weights, message):
    with pytest.raises(ValueError, match="its checksum does not match"):
        ag.load_function(edited(tmp_path / "f.safetensors", *edit, is_signed=False, **weights))
    with pytest.raises(ValueError, match=message):
        ag.load_function(edited(tmp_path / "f.safetensors", *edit, **weights))


def test_an_index_stays_in_its_buffer_even_if_its_check_was_loosened(tmp_path):
    loaded = ag.load_function(edited(tmp_path / "f.safetensors", "ir", "size = 3,", f"size = {1 << 62},"))
    assert loaded([0, 0], {"row": 1 << 40, "label": "a"})["y"].tolist() == [30, -30]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r"%1: tensor<2xf32>", "%1: tensor<?0xf32>", "is not valid|a capture with a symbolic size"),
        (r"(?s)(.*)  return (%\d+)", r"\1  return \2, \2", "its graphs differ in their inputs or outputs"),
        (r"(?s)\A.*", r"\g<0>" * 86, "more than 256 graphs"),
        (r"(size \?0 = .*)", r"\1\nsize ?99 = example 5", "must be a size of an input"),
    ],
    ids=["capture", "outputs", "count", "symbol"],
)
def test_each_graph_of_a_file_with_open_sizes_is_checked(tmp_path, old, new, message):
    path, gain = tmp_path / "f.safetensors", ag.Variable([2.0, 3.0])
    ag.save_function(path, lambda x: x * gain, ag.TensorSpec([None, 2]))
    with pytest.raises(ValueError, match=message):
        ag.load_function(edited(tmp_path / "g.safetensors", "ir", old, new, source=path))
