"""The `agog` command, and `AGOG_DUMP`."""

import io
import os
import subprocess
import sys

import pytest
from support import run_python

import agog as ag
from agog.backend.machine import Machine
from agog.frontend.cli import building
from agog.frontend.cli.main import main
from agog.passes.manager import all_passes
from agog.runtime.compile import disk_cache

TEXT = """func @f(%x: tensor<8xf32>) {
  %a = ag.exp %x
  %b = ag.exp %x
  %c = ag.add %a, %b
  return %c
}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a b.ir").write_text(TEXT)
    return str(tmp_path / "a b.ir")


def agog(*arguments, stdin="", cwd=None, **environment):
    command = [sys.executable, "-m", "agog", *arguments]
    return subprocess.run(
        command, input=stdin, env=os.environ | environment, cwd=cwd, capture_output=True, text=True
    )


def test_it_reads_standard_input_and_prints_only_the_result():
    done = agog("opt", "--passes", "cse, dce", "--timing", "--print-after-all", stdin=TEXT)
    assert done.returncode == 0 and done.stdout == str(ag.passes.run(ag.ir.parse(TEXT), "cse"))
    assert "// after cse\nagog.ir" in done.stderr and done.stderr.splitlines()[-1].startswith("total")


@pytest.mark.parametrize(
    ("stage", "mark"),
    [
        ("optimized", "ag.add %1, %1"),
        ("fused", "kernel.generic"),
        ("buffers", "buffer.launch"),
        ("llvm", "define"),
        ("asm", "kernel0:"),
    ],
)
def test_emit(stage, mark, file, capfd):
    assert main(["opt", file, "--emit", stage]) == 0 and mark in capfd.readouterr().out


def test_it_goes_on_from_any_stage(file, tmp_path, capfd):
    main(["opt", file, "--emit", "buffers"])
    direct = capfd.readouterr().out
    for stage in "optimized", "fused", "buffers":
        assert main(["opt", file, "--emit", stage, "-o", file]) == 0
    assert main(["opt", file]) == 0 and capfd.readouterr().out == direct
    assert main(["opt", file, "--emit", "llvm"]) == 0 and "define" in capfd.readouterr().out
    assert main(["opt", file, "--emit", "fused"]) == 1 and "already past" in capfd.readouterr().err


def test_failures(file, tmp_path, capfd):
    (bad := tmp_path / "bad.ir").write_text(TEXT.replace("%a, %b", "%a, %z"))
    for arguments, code, message in [
        ([str(bad), "-o", file], 1, f"{bad}:4:19: error: %z is not defined"),
        ([str(tmp_path / "absent")], 1, "No such file"),
        ([str(tmp_path)], 1, "Permission denied" if sys.platform == "win32" else "Is a directory"),
        ([file, "-o", str(tmp_path / "no" / "where")], 1, "cannot write"),
        ([file, "--passes", "cse,dcee"], 2, "Did you mean dce?"),
        ([file, "--passes", "absent_module:f"], 2, "cannot import absent_module"),
        ([file, "--passes", "math:pi"], 2, "a pass is"),
    ]:
        assert main(["opt", *arguments]) == code
        captured = capfd.readouterr()
        assert message in captured.err and not captured.out
    assert (tmp_path / "a b.ir").read_text() == TEXT
    for arguments in [], ["opt", "--emit", "x86"], ["cache"], ["--help"], ["opt", "--help"], ["--version"]:
        with pytest.raises(SystemExit) as caught:
            main(arguments)
        assert caught.value.code == (0 if "--help" in arguments or "--version" in arguments else 2)


def test_every_pass_is_listed_with_what_it_does(capfd):
    assert main(["opt", "--list-passes"]) == 0
    lines = capfd.readouterr().out.splitlines()[: len(all_passes())]
    assert [line.split()[0] for line in lines] == list(all_passes()) and all(
        len(x.split()) > 4 for x in lines
    )


def test_ops_and_passes_of_ones_own(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import agog as ag\n"
        "twice = ag.extend.primitive('mine.twice')(lambda x: x + x)\n"
        "as_twice = ag.extend.rewrite('ag.exp')(twice)\n"
    )
    first = agog("opt", "--passes", "mine:as_twice", stdin=TEXT, cwd=tmp_path)
    assert first.stdout.count("mine.twice") == 2
    second = agog("opt", "--load", str(tmp_path / "mine.py"), "--emit", "optimized", stdin=first.stdout)
    assert second.stdout.count("ag.add") == 2


@pytest.mark.parametrize("arguments", [["info"], ["cache", "path"]], ids=" ".join)
def test_a_path_is_written_as_utf8_to_a_pipe_with_a_windows_code_page(arguments, tmp_path):
    (folder := tmp_path / "缓存").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk_cache, "folder", lambda: folder)
        patch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert main(arguments) == 0
    assert str(folder) in pipe.buffer.getvalue().decode()


@pytest.mark.slow
def test_info_and_cache(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    info = agog("info", AGOG_CACHE_DIR=str(tmp_path), AGOG_THREADS="1")  # It then compiles only the core.
    assert info.returncode == 0 and f"{tmp_path} (1 entries" in info.stdout and "cpu:0" in info.stdout
    assert agog("cache", "clear", AGOG_CACHE_DIR=str(tmp_path)).stdout.startswith("removed 1 entries")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_dump_has_every_stage_of_every_compile_even_a_cached_one(tmp_path):
    program = """
        import agog as ag
        f = lambda x: ag.exp(x) + 1
        f.__name__ = "../odd name"
        ag.function(f)(ag.asarray([1.0, 2.0])) * 2
    """
    for _ in range(2):
        run_python(program, AGOG_DUMP=str(tmp_path / "new"))
    endings = ["0-traced.ir", "1-optimized.ir", "2-fused.ir", "3-buffers.ir", "4-llvm.ll", "5-asm.s"]
    names = sorted(path.name.partition("-")[2] for path in (tmp_path / "new").iterdir())
    assert names == sorted(
        [f"{stem}.{x}" for stem in ("0001-___odd_name", "0002-multiply") for x in endings] * 2
    )
    for path in (tmp_path / "new").glob("*.ir"):
        assert ag.ir.parse(path.read_text()).ops


def test_a_dump_that_cannot_be_written_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    x = ag.ones(2)
    monkeypatch.setenv("AGOG_DUMP", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match="AGOG_DUMP: cannot write"):
        assert ag.function(lambda x: x + x)(x).tolist() == [2, 2]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_an_error_with_no_traceback(file):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [sys.executable, "-m", "agog", "opt", file], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 1 and done.stderr.startswith(b"agog: cannot write <stdout>")


@pytest.mark.quick
def test_building_is_refused_on_windows(capsys, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "host", lambda: Machine("x86_64-pc-windows-msvc", "x86-64", ""))
        assert main(["build", "f.safetensors", "-o", str(tmp_path / "f.dll")]) == 1
    assert "build needs Linux or macOS" in capsys.readouterr().err and not list(tmp_path.iterdir())
