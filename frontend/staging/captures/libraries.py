"""Tells the user's code from that of libraries. Capture analysis follows only the user's."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


class Watched:
    """The base of agog's objects whose attributes a user may rebind, such as layers and optimisers.

    Capture analysis does not read agog's own code, so these objects tell it what that code reads.
    """

    def _watched(self) -> Iterable[str]:
        """The names of the attributes that agog's code may read from it."""
        raise NotImplementedError


class Libraries:
    """The set of library modules: agog, NumPy, Python's own, and installed packages that do not import agog.

    The package of the module `home`, where the staged function was defined, is the user's even if installed.
    """

    def __init__(self, home: object) -> None:
        self._known = {package_of(home): False, "__main__": False, "agog": True, "numpy": True}

    def __contains__(self, module: object) -> bool:
        package = package_of(module)
        if package not in self._known:
            self._known[package] = _is_library(package)
        return self._known[package]


def _is_library(package: str) -> bool:
    module = sys.modules.get(package)
    place = str(getattr(module, "__file__", None) or getattr(module, "__path__", sys.base_prefix))
    if "site-packages" in place or "dist-packages" in place:
        return not any(
            _imports_agog(x) for name, x in sys.modules.copy().items() if package_of(name) == package
        )
    return package in sys.stdlib_module_names and place.startswith(sys.base_prefix)  # A user's may shadow it.


def _imports_agog(module: object) -> bool:
    # Types are compared exactly, since any other question could wake a lazy module or a proxy.
    return type(module) is ModuleType and any(package_of(_origin(x)) == "agog" for x in vars(module).values())


def _origin(x: object) -> object:
    if type(x) is ModuleType:
        return vars(x).get("__name__")
    return x.__module__ if type(x) in (type, FunctionType) else type(x).__module__
