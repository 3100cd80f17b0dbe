"""Every public name has a docstring, and the examples in all docstrings show true output.

An example sees `ag` and `np`, and what its own docstring has defined. To run only the docstrings whose names
contain some text: `python tests/test_docstrings.py sorting`.
"""

import ast
import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import agog as ag

ROOT = Path(__file__).parents[1]
FOLDERS = ["agog", "frontend", "runtime", "backend", "passes", "ir"]
MIN_DOCSTRINGS = 350  # with examples; fewer means that the search below has lost some


def public_objects(name="ag", x=ag):
    """The public modules, functions, classes, methods and properties, with their names."""
    yield name, x
    if inspect.ismodule(x):
        for each in x.__all__:
            if callable(member := getattr(x, each)) or inspect.ismodule(member):
                yield from public_objects(f"{name}.{each}", member)
    elif inspect.isclass(x):
        for each in dir(x):
            owner = next((cls for cls in x.__mro__ if each in vars(cls)), object)
            if not each.startswith("_") and owner.__module__.startswith("agog"):
                member = getattr(x, each)
                if inspect.isroutine(member) or isinstance(member, property):
                    yield f"{name}.{each}", member


def written_docstrings(name, node):
    """The name, text and line of each docstring in a syntax tree, however private or deeply nested."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        name = f"{name}.{node.name}"
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
        yield name, ast.get_docstring(node, clean=False), node.body[0].lineno
    for child in ast.iter_child_nodes(node):
        yield from written_docstrings(name, child)


def doctests():
    """One for each docstring that has examples.

    doctest's own search goes by `__module__`, which for a public object is not the module that defines it.
    So this reads the source, and then asks the public objects for any docstrings that are made at run time.
    """
    found = {}
    for path in sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")):
        if ">>>" in (source := path.read_text("utf-8")):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            for name, text, line in written_docstrings(module, ast.parse(source)):
                found.setdefault(tuple(text.split()), (text, name, str(path), line - 1))
    for name, x in public_objects():
        found.setdefault(tuple((x.__doc__ or "").split()), (x.__doc__ or "", name, None, None))
    scope = {"ag": ag, "np": np, "__name__": "example"}
    tests = (doctest.DocTestParser().get_doctest(text, scope, *where) for text, *where in found.values())
    return [test for test in tests if test.examples]


@pytest.mark.slow
def test_the_examples_show_true_output(tmp_path):
    """In a new process, as a user would run them: some change settings, or show counters and devices."""
    done = subprocess.run(
        [sys.executable, __file__], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"^(\d+) docstrings, 0 failed$", done.stdout, re.MULTILINE)[1]) >= MIN_DOCSTRINGS


def test_every_public_name_has_a_docstring():
    found = dict(public_objects())
    assert {"ag.sum", "ag.linalg.svd", "ag.nn.Linear.forward", "ag.Tensor.item", "ag.ir.parse"} <= set(found)
    assert [name for name, x in found.items() if not is_documented(x)] == []


def is_documented(x):
    """A dataclass or a named tuple with no docstring gets its signature as one, which does not count."""
    return bool(x.__doc__) and not (inspect.isclass(x) and x.__doc__.startswith(f"{x.__name__}("))


@pytest.mark.parametrize(
    "module", ["", "distributed", "fft", "linalg", "nn", "optim", "random", "special", "stats"]
)
def test_every_public_op_layer_and_optimiser_has_an_example(module):
    from support import defined_in

    namespace = getattr(ag, module) if module else ag
    found = {name: x for name in namespace.__all__ if callable(x := getattr(namespace, name))}
    if not module:
        found = {name: x for name, x in found.items() if inspect.isroutine(x) and ".ops." in defined_in(x)}
    assert found
    assert [name for name, x in found.items() if ">>>" not in x.__doc__] == []


if __name__ == "__main__":
    wanted = sys.argv[1] if len(sys.argv) > 1 else ""
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    outcomes = [runner.run(test) for test in doctests() if wanted in test.name]
    failed = sum(outcome.failed > 0 for outcome in outcomes)
    print(f"{len(outcomes)} docstrings, {failed} failed")
    sys.exit(failed > 0 or not outcomes)
