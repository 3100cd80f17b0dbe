"""Opens the pickles of agog 0.1.0, which name private modules that have since moved or been split.

`pickle.loads` imports a module and looks a name up in it, and offers no other hook. So a module that is gone
imports as an empty one, and a module that has lost a name looks it up in the public namespace.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from agog.frontend.pickling.released_names import RELEASED_NAMES, RELEASED_RULES

# Python imports a module's package first, and that may be gone too.
_MODULES = {*RELEASED_NAMES, *RELEASED_RULES, *(name.rpartition(".")[0] for name in RELEASED_NAMES)}


def install() -> None:
    """Add the lost names to the modules that are loaded already, and to those that are imported later."""
    sys.meta_path.insert(0, _Finder())
    for name in _MODULES & sys.modules.keys():
        _forward_lost_names(sys.modules[name])


def _forward_lost_names(module: ModuleType) -> None:
    present = vars(module)
    for name in RELEASED_RULES.get(module.__name__, "").split():
        present.setdefault(name, None)
    lost = {
        name: public
        for public, names in RELEASED_NAMES.get(module.__name__, {}).items()
        for name in names.split()
        if name not in present
    }

    def find(name: str) -> object:
        if name not in lost:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(lost[name]), name)

    if lost:  # CPython caches no attribute of a module that has a `__getattr__`.
        present["__getattr__"] = find


class _SourceLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward_lost_names(module)


class _EmptyLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _forward_lost_names(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return ModuleSpec(name, _EmptyLoader(name, ""), is_package=True)
        if type(spec.loader) is SourceFileLoader:
            spec.loader = _SourceLoader(name, spec.loader.path)
        return spec
