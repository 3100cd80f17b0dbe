"""The check of Python on import, and what differs between its versions."""

import sys
import tomllib

import pytest
from support import ROOT, run_python

import agog as ag
from agog.runtime.python import version as python_version

ELSEWHERE = {
    "Python 3.11 to 3.14, and this is 3.15": "sys.version_info = (3, 15, 0, 'final', 0)",
    "Python 3.11 to 3.14, and this is 3.10": "sys.version_info = (3, 10, 0, 'final', 0)",
    "free-threaded": "sys.abiflags = 't'",
    "a debug build": "sys.gettotalrefcount = int",
    "this is pypy": "sys.implementation.name = 'pypy'",
    "64-bit": "sys.maxsize = 2**31 - 1",
    # It passes for a known version whose tuples are laid out otherwise.
    "lays out tuples": "sys.version_info = (3, 13 if sys.version_info >= (3, 14) else 14, 0, 'final', 0)",
}


@pytest.mark.quick
@pytest.mark.parametrize("reason", ELSEWHERE)
def test_an_unknown_python_is_refused_before_anything_else_loads(reason):
    message, loaded = run_python(f"""if True:
    import ctypes, os, sys
    {ELSEWHERE[reason]}
    try:
        import agog
    except ImportError as error:
        print(error)
    print([name for name in sys.modules if name.startswith(("agog.", "numpy", "llvmlite"))])
    """).splitlines()
    assert reason in message and loaded == "['agog.runtime', 'agog.runtime.python']"


@pytest.mark.parametrize("struct", ["Object", "Tuple", "List", "Float", "Slice", "Type"])
def test_each_layout_is_checked(struct, monkeypatch):
    right = getattr(python_version, struct)

    class Shifted(right):
        @classmethod
        def from_address(cls, address):
            return right.from_address(address - 8)

    assert python_version._fault() is None
    monkeypatch.setattr(python_version, struct, Shifted)
    assert f"lays out {struct.lower()}s " in python_version._fault()


def test_the_package_and_ci_name_the_same_versions():
    names = [f"{major}.{minor}" for major, minor in python_version.VERSIONS]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={names[0]},<3.{python_version.VERSIONS[-1][1] + 1}"
    assert f"for version in {' '.join(names)};" in (ROOT / ".ci/run").read_text()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_is_not_defined():
    class Scale(ag.nn.Module):
        def __init__(self, by: Missing = 2.0):  # noqa: F821
            self.by = by

        def __call__(self, x: Missing) -> Missing:  # noqa: F821
            return x * self.by

    @ag.extend.primitive("lazy.triple")
    def triple(x: Missing) -> Missing:  # noqa: F821
        return 3 * x

    x = ag.asarray(1.0)
    assert ag.grad(Scale())(x) == 2 and ag.grad(triple)(x) == 3 and "Scale" in repr(Scale())
    assert ag.vmap(triple)(ag.ones(2)).tolist() == [3, 3]
    with pytest.raises(TypeError, match=r"argument 0 \(x\)"):
        ag.grad(triple)(ag.asarray(1))
