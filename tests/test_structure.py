"""The shape of the source tree: no large import cycles, and no crowded folders."""

import ast
import functools

import networkx as nx
import pytest
from support import ROOT

FOLDERS = ["agog", "ir", "passes", "backend", "runtime", "frontend"]
MAX_CYCLE = 5  # files that all import one another, directly or not
MAX_LOOSE_FILES = 15  # in one folder, beside `__init__.py`


def modules_under(root):
    """Each source file, by the name under which it is imported."""
    files = [(("agog", path.stem), path) for path in (root / "agog").glob("*.py")]
    for folder in FOLDERS[1:]:
        for path in (root / folder).rglob("*.py"):
            files.append((("agog", *path.relative_to(root).with_suffix("").parts), path))
    return {".".join(parts).removesuffix(".__init__"): path for parts, path in files}


def imported_by(name, modules):
    """Every import statement counts, also inside a function or under TYPE_CHECKING."""
    package = name if modules[name].stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(modules[name].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else None
            source = ".".join(filter(None, [base, node.module]))
            for alias in node.names:
                yield submodule if (submodule := f"{source}.{alias.name}") in modules else source


@functools.cache
def cycles(root):
    """The strongly connected components of the import graph, as sorted lists of paths."""
    modules = modules_under(root)
    graph = nx.DiGraph([(a, b) for a in modules for b in imported_by(a, modules) if b in modules])
    components = (each for each in nx.strongly_connected_components(graph) if len(each) > 1)
    return [sorted(modules[name].relative_to(root).as_posix() for name in each) for each in components]


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_import_cycle_is_large(folder):
    assert any(path.is_relative_to(ROOT / folder) for path in modules_under(ROOT).values())
    large = [cycle for cycle in cycles(ROOT) if len(cycle) > MAX_CYCLE]
    found = [cycle for cycle in large if any(path.startswith(f"{folder}/") for path in cycle)]
    assert not found, "\n".join(f"{len(cycle)} files in a cycle: {' '.join(cycle)}" for cycle in found)


def test_a_cycle_is_found_through_every_kind_of_import(tmp_path):
    sources = {
        "agog/__init__.py": "import agog.ir.a",
        "ir/a.py": "def f():\n    from agog.ir import b",
        "ir/b.py": "if TYPE_CHECKING:\n    from agog.ir.c import Name",
        "ir/c/__init__.py": "from .d import Name",
        "ir/c/d.py": "from .. import e",
        "ir/e.py": "from agog import name",
        "ir/outside.py": "import numpy, agog.ir.a",
        "ir/__init__.py": "from agog.ir import outside",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cycles(tmp_path) == [sorted(sources.keys() - {"ir/outside.py", "ir/__init__.py"})]


@pytest.mark.parametrize("folder", FOLDERS[1:])  # agog/ has a file for each public submodule.
def test_no_folder_is_crowded(folder):
    files = [path for path in (ROOT / folder).rglob("*.py") if path.name != "__init__.py"]
    counts = {parent: sum(path.parent == parent for path in files) for parent in {x.parent for x in files}}
    assert counts and {parent: count for parent, count in counts.items() if count > MAX_LOOSE_FILES} == {}
