"""`ag.save` and `ag.load`."""

import json
import os
import re
import shutil
import signal
import stat
import struct
import subprocess
import sys

import numpy as np
import pytest
from support import assert_same_bits, counting, needs_signals, needs_unix_files, run_python

import agog as ag

safetensors = pytest.importorskip("safetensors", reason="ag.save and ag.load need it")

NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS += ["bool", "float16", "float32", "float64", "complex64"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


either_way = pytest.mark.parametrize("mmap", [False, True], ids=["read", "mapped"])


def written(header, data, misalignment=0):
    text = json.dumps(header).encode()
    text += b" " * ((misalignment - len(text)) % 8)
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


@either_way
def test_every_dtype_shape_and_layout_comes_back(path, mmap):
    arrays = {}
    for dtype in NUMBERS:
        a = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)
        views = a, a.T, a[::-1, :, ::2], a[0, 0, 1, ...], a[:, :0], np.broadcast_to(a[0, 1], (3, 4))
        arrays |= {f"{dtype}.{number}": view for number, view in enumerate(views)}
    for given in arrays, {name: ag.asarray(a, copy=False) for name, a in arrays.items()}:
        ag.save(path, given)
        loaded = ag.load(path, mmap)
        assert loaded.keys() == arrays.keys()
        for name, a in arrays.items():
            assert_same_bits(loaded[name], a)
        del loaded  # Windows cannot replace a mapped file.


@either_way
def test_variables_numbers_and_foreign_byte_orders_are_saved(path, device, mmap):
    given = {"v": ag.Variable([1.0, 2.0]), "t": ag.eye(2, 3).T, "n": 3, "x": 0.1, "é\n": np.array([1], ">i4")}
    ag.save(str(path), given)
    loaded = ag.load(str(path), mmap)
    assert {name: x.tolist() for name, x in loaded.items()} == {
        "v": [1, 2],
        "t": [[1, 0], [0, 1], [0, 0]],
        "n": 3,
        "x": 0.1,
        "é\n": [1],
    }
    assert {str(x.device) for x in loaded.values()} == {f"{device}:0"}
    del loaded
    ag.save(path, {})
    assert ag.load(path) == {}


@pytest.mark.slow
def test_files_go_to_pytorch_and_back(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    theirs = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in [*NUMBERS, "bfloat16"]}
    save_file(theirs, path, metadata={"format": "pt"})
    ours = ag.load(path)
    assert all(
        str(ours[name].dtype) == name and ours[name].tolist() == x.tolist() for name, x in theirs.items()
    )
    ag.save(path, ours)
    back = load_file(path)
    assert all(
        back[name].dtype == x.dtype and back[name].tolist() == x.tolist() for name, x in theirs.items()
    )


def test_bfloat16_needs_no_other_package_and_an_absent_library_is_named(path):
    run_python(f"""
        import sys, pytest
        sys.modules["ml_dtypes"] = None
        import agog as ag
        ag.save({str(path)!r}, {{"x": ag.asarray([1.5, -3e38], ag.bfloat16)[::-1]}})
        x = ag.load({str(path)!r})["x"]
        assert x.dtype is ag.bfloat16 and x.tolist() == [pytest.approx(-3e38, rel=0.01), 1.5]
        sys.modules["safetensors"] = None
        with pytest.raises(ImportError, match="pip install .safetensors"):
            ag.load({str(path)!r})
    """)


def test_version_1_is_what_is_written_and_read(path):
    header = (
        b'{"__metadata__":{"agog_version":"1"},"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}      '
    )
    stored = struct.pack("<Q", len(header)) + header + struct.pack("<2f", 1, -2)
    ag.save(path, {"w": ag.asarray([1.0, -2.0])})
    assert path.read_bytes() == stored and ag.load(path)["w"].tolist() == [1, -2]
    path.write_bytes(stored.replace(b'"1"', b'"2"'))
    with pytest.raises(ValueError, match=f"{path.name}.*format 2, by a newer agog"):
        ag.load(path)


@pytest.mark.parametrize("misalignment", [0, 1, 3, 4])
@either_way
def test_unaligned_tensors_and_odd_bools_are_read_rightly(path, misalignment, mmap):
    header = {"x": entry("F64", [2], 3, 19), "b": entry("BOOL", [3], 0, 3), "y": entry("F32", [1], 19, 23)}
    path.write_bytes(written(header, b"\0\1\7" + struct.pack("<2df", 1.5, 2.5, 4), misalignment))
    loaded = ag.load(path, mmap)
    assert (loaded["x"] * loaded["y"]).tolist() == [6, 10] and loaded["b"].sum() == 2
    assert all(np.from_dlpack(x).flags.aligned for x in loaded.values())


WHOLE = written({"w": entry("F32", [4], 0, 16)}, bytes(16))


@pytest.mark.parametrize(
    "content",
    [
        *(WHOLE[:size] for size in (0, 5, 20, -1)),
        WHOLE + b"\0",
        b"PK\3\4" + bytes(100),
        written({"w": entry("F32", [5], 0, 16)}, bytes(16)),
        written({"w": entry("F32", [1], 4, 8)}, bytes(8)),
        written({"w": entry("F8_E4M3", [4], 0, 4)}, bytes(4)),
        written({"w": entry("U8", [1] * 100, 0, 1)}, bytes(1)),
        written({"w": entry("U8", [0, 2**63], 0, 0)}, b""),
    ],
    ids=lambda content: str(len(content)),
)
def test_a_bad_file_is_named(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=re.escape(f"cannot load {path}")):
        ag.load(path)


def test_a_bad_path_is_named(path):
    for act in ag.load, lambda path: ag.save(path, {}):
        with pytest.raises(FileNotFoundError, match=r"absent\W+x"):
            act(path.parent / "absent" / "x")
        with pytest.raises((IsADirectoryError, PermissionError), match=path.parent.name):
            act(path.parent)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([1.0], TypeError, "dict of tensors"),
        ({1: 1.0}, TypeError, "a name is a string"),
        ({"__metadata__": 1.0}, ValueError, "__metadata__"),
        ({"a.w": 1.0, "a": {"w": 1.0}}, ValueError, "two tensors would have the name 'a.w'"),
        ({"a": {0: 1.0}}, TypeError, "a name is a string"),
        ({"a": None}, TypeError, "'a', a NoneType"),
        ({"a": "text"}, TypeError, "'a', a str"),
        ({"z": np.zeros(2, complex)}, TypeError, "'z'.*no complex128"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, given, error, message):
    path.write_bytes(WHOLE)
    with pytest.raises(error, match=message):
        ag.save(path, given)
    assert path.read_bytes() == WHOLE and os.listdir(path.parent) == [path.name]


@needs_signals
def test_a_write_that_fails_or_is_killed_leaves_the_old_file(path):
    path.write_bytes(WHOLE)
    program = f"""if True:
        import os, resource, signal, numpy as np, agog as ag
        tensors = {{"w": np.ones(10**6)}}
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))
        try:
            ag.save({str(path)!r}, tensors)
        except OSError as error:
            print(error, os.listdir({str(path.parent)!r}), flush=True)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        ag.save({str(path)!r}, tensors)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    assert f"cannot save {path}" in done.stdout and done.stdout.endswith(f" {[path.name]}\n")
    assert path.read_bytes() == WHOLE


@needs_unix_files
def test_permissions_and_links_are_as_for_any_file(path):
    (plain := path.with_name("plain")).touch()
    ag.save(path, {"w": 1})
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o440)
    (link := path.with_name("link")).symlink_to(path)
    ag.save(link, {"w": 2})
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o440 and ag.load(path)["w"] == 2


def test_a_loaded_model_does_not_depend_on_its_file(path):
    ag.save(other := path.with_name("other"), {"weight": np.zeros((100, 100), np.float32)})
    ag.save(path, {"weight": np.ones((100, 100), np.float32)})
    layer = ag.nn.Linear(100, 100, bias=False)
    layer.load_state_dict(loaded := ag.load(path))
    shutil.copyfile(other, path)
    assert layer.weight.min() == loaded["weight"].min() == 1
    os.truncate(path, 0)
    assert layer.weight.min() == loaded["weight"].min() == 1


def test_mapped_tensors_lie_in_the_file(path):
    path.write_bytes(WHOLE)
    w = ag.load(path, mmap=True)["w"]
    with open(path, "r+b") as file:
        file.write(WHOLE[:-4] + struct.pack("<f", 3))
    assert w.tolist() == [0, 0, 0, 3]


@either_way
def test_loaded_tensors_outlive_their_file_and_never_write_it(path, mmap):
    ag.save(path, {"w": np.arange(5000.0)})
    with counting() as change:
        w, written_to = ag.load(path, mmap)["w"], ag.load(path, mmap)["w"]
    assert change["allocated_bytes"] == 0
    written_to[0] = 7
    assert written_to[0] == 7 and w[0] == 0 and ag.load(path)["w"][0] == 0
    if mmap and sys.platform == "win32":
        with pytest.raises(PermissionError):
            ag.save(path, {"w": w[:3] + 1})
        assert os.listdir(path.parent) == [path.name]
        return assert_same_bits(ag.load(path)["w"], w)
    ag.save(path, {"w": w[:3] + 1})
    assert ag.load(path)["w"].tolist() == [1, 2, 3]
    path.unlink()
    assert_same_bits(w, np.arange(5000.0))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("dtype", "misalignment", "mmap"), [("F32", 3, False), ("F32", 3, True), ("F16", 0, True)]
)
def test_a_model_is_resident_once(path, dtype, misalignment, mmap):
    size, count = 1024 * 1024 * int(dtype[1:]) // 8, 16
    header = {f"{n}.weight": entry(dtype, [1024, 1024], n * size, (n + 1) * size) for n in range(count)}
    path.write_bytes(written(header, bytes(count * size), misalignment))
    printed = run_python(f"""
        import re, numpy as np, agog as ag
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        def build(count):
            return ag.nn.Sequential(*(ag.nn.Linear(1024, 1024, False) for _ in range(count)))
        first, x = build(1), ag.ones(1024)
        first.load_state_dict({{"0.weight": np.zeros((1024, 1024), "float16")}})
        first(x)
        start = peak()
        model, weights = build({count}), ag.load({str(path)!r}, {mmap})
        print(peak() - start)
        model.load_state_dict(weights)
        assert not model(x).numpy().any()
        print(peak() - start)
    """)
    loaded, used = map(float, printed.split())
    assert (loaded < 8) == mmap and 32 < used < 1.25 * 64


def test_pytorch_may_write_to_what_it_takes_of_a_mapped_tensor(path):
    torch = pytest.importorskip("torch")
    ag.save(path, {"x": ag.ones((2, 2))})
    x = ag.load(path, mmap=True)["x"]
    for view in x, x.T, x[1], ag.identity(x):
        assert torch.from_dlpack(view).add_(1).min() == 2
    assert x.tolist() == [[1, 1], [1, 1]]


def test_a_path_that_names_a_folder_is_not_saved_as_a_file(tmp_path):
    with pytest.raises(IsADirectoryError, match="runs/"):
        ag.save(f"{tmp_path}/runs/", {"x": 1})
    assert not list(tmp_path.iterdir())


def test_save_explains_pytorchs_order_of_arguments(path):
    with pytest.raises(TypeError, match="takes the path first"):
        ag.save({"x": 1}, path)
