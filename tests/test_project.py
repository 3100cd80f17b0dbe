"""The layering of the source, the public functions' docstrings, and two examples."""

import ast
import inspect
import re
import subprocess
import sys

import pytest
from support import ROOT, run_python

import agog as ag

LAYERS = ["ir", "passes", "backend", "runtime", "frontend"]


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, f"{prefix}{alias.name}.") for alias in node.names)


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_those_below_it(folder):
    allowed = tuple(f"agog.{layer}." for layer in LAYERS[: LAYERS.index(folder) + 1])
    found = list(imports(folder))
    assert found
    assert [
        (path, name) for path, name in found if name.startswith("agog.") and not name.startswith(allowed)
    ] == []
    assert folder == "backend" or [path for path, name in found if name.startswith("llvmlite.")] == []


@pytest.mark.parametrize(
    "module",
    [
        ag,
        ag.linalg,
        ag.nn,
        ag.optim,
        ag.random,
        ag.tree,
        ag.debug,
        ag.errors,
        ag.extend,
        ag.fft,
        ag.distributed,
    ],
    ids=lambda m: m.__name__,
)
def test_public_functions_have_docstrings_and_signatures(module):
    for name in module.__all__:
        if callable(public := getattr(module, name)):
            assert public.__doc__, name
            assert inspect.isclass(public) or [*inspect.signature(public).parameters][:1] != ["args"], name


def test_the_example_of_a_new_op_fuses_and_mends_the_gradient():
    printed = run_python(
        f"import runpy; runpy.run_path({str(ROOT / 'examples/new_op.py')!r}, run_name='__main__')"
    )
    assert "demo.softplus %0" in printed and "kernels: 1" in printed and "as written: loss inf" in printed
    assert printed.endswith("loss 200.820, gradient [0.119 0.5   1.   ]\n")


@pytest.mark.slow
def test_the_digits_example_learns_both_ways_and_numpy_computes_none_of_it():
    pytest.importorskip("sklearn", reason="the example's data comes with scikit-learn")
    pytest.importorskip("tqdm", reason="the example shows its progress with tqdm")
    # The one way from the IR to NumPy is the interpreter, which the compiler may use to fold single numbers.
    program = f"""
        import runpy, sys
        from agog.ir import interpreter

        def evaluate(op, operands, evaluate=interpreter.evaluate):
            assert all(operand.size == 1 for operand in operands)
            return evaluate(op, operands)

        interpreter.evaluate = evaluate
        runpy.run_path({str(ROOT / "examples" / "digits.py")!r}, run_name="__main__")
    """
    accuracies = re.findall(r"accuracy: ([\d.]+)%", run_python(program))
    assert len(accuracies) == 2 and min(map(float, accuracies)) >= 96


@pytest.mark.slow
def test_the_example_refuses_a_bad_option():
    pytest.importorskip("sklearn", reason="the example's data comes with scikit-learn")
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "digits.py", "--epochs", "0"], capture_output=True
    )
    assert done.returncode == 2 and b"at least 1" in done.stderr
