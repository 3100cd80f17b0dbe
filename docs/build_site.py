"""Builds the manual into build/site, and checks it: `python docs/build_site.py`.

It fails on any warning, such as a dead link or a docstring that names an argument which does not exist,
and if the API reference lacks a public name.
"""

import inspect
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import agog

ROOT = Path(__file__).parents[1]
PAGES, SITE = ROOT / "build/pages", ROOT / "build/site"

# The pages, and the other files that they link to.
PUBLISHED = "*.md", "docs/**/*.md", "docs/images/*", "examples/*.py", "tests/array-api-xfails.txt"


def copy_pages() -> None:
    """They keep their paths, so that a relative link means the same on the site as on a git host.

    Zensical cannot read them in place: given the repository's root, it hangs on a large `.venv` there.
    """
    shutil.rmtree(PAGES, ignore_errors=True)
    for source in (path for pattern in PUBLISHED for path in ROOT.glob(pattern)):
        copy = PAGES / source.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)


def public_names(module: ModuleType) -> Iterator[str]:
    """The dotted names of what a module exports, down to its submodules' exports and its classes' members."""
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        if isinstance(value, ModuleType):
            yield from public_names(value)
        elif isinstance(value, type) and value.__name__ == name:  # An alias has no entries of its own.
            yield from (f"{path}.{member}" for member in _members(value, module))


def _members(cls: type, module: ModuleType) -> set[str]:
    """A class's public methods and properties, less those that it inherits from Python or a public class."""
    exported = [getattr(module, name) for name in module.__all__]
    shown = [
        base
        for base in cls.__mro__[1:]
        if base.__module__ in ("builtins", "collections.abc") or any(base is x for x in exported)
    ]
    return {
        name
        for name, member in inspect.getmembers(cls)
        if not name.startswith("_")
        and (callable(member) or isinstance(member, property))
        and (name in vars(cls) or not any(hasattr(base, name) for base in shown))
    }


def documented_names() -> set[str]:
    """The anchors of the built API reference. An entry's anchor is its dotted name."""
    pages = (SITE / "docs/api").glob("*.html")
    return {name for page in pages for name in re.findall(r' id="(agog\.[\w.]+)"', page.read_text("utf-8"))}


def main() -> None:
    copy_pages()
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    built = subprocess.run(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, timeout=300)
    # Warnings about docstrings are only logged, even with --strict.
    warnings = built.stderr.replace("No issues found", "").strip()
    if built.returncode or warnings:
        sys.exit(warnings or built.returncode)
    names = set(public_names(agog))
    if missing := names - documented_names():
        sys.exit(f"add these public names to a page in docs/api/: {', '.join(sorted(missing))}")
    print(f"{SITE / 'index.html'} has all {len(names)} public names")


if __name__ == "__main__":
    main()
