"""Tells the user's code from that of libraries. Only the user's is observed."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


class Watched:
    """The base of agog's objects whose attributes a user may rebind, such as layers and optimisers.

    agog's own code is not observed, so these objects say what that code reads and writes.
    """

    _hides_variables = False  # It uses Variables that those attributes do not lead to.

    def _watched(self) -> Iterable[str]:
        """The names of the attributes that agog's code may read from it, or rebind."""
        raise NotImplementedError


_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_known = {"__main__": False, "agog": True, "numpy": True}


def claim(module: object) -> None:
    """Count a package as the user's even if it is installed, because a staged function is defined there."""
    if (package := package_of(module)) not in ("agog", "numpy", *sys.stdlib_module_names):
        _known[package] = False


def is_library(module: object) -> bool:
    """Whether a module is of agog, NumPy, Python itself, or an installed package that uses no agog."""
    if (package := package_of(module)) not in _known:
        _known[package] = _is_library(package)
    return _known[package]


def is_library_class(cls: type) -> bool:
    """A class that `exec` defines in a bare namespace has the module "builtins" too, but is mutable."""
    return bool(cls.__flags__ & _IMMUTABLE) if cls.__module__ == "builtins" else is_library(cls.__module__)


def is_users(function: object) -> bool:
    """Whether this is a Python function whose instructions are observed."""
    return type(function) is FunctionType and not is_library(function.__globals__.get("__name__"))


def _is_library(package: str) -> bool:
    if package.startswith("namedtuple_"):  # the namespace in which `namedtuple` compiles a `__new__`
        return True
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
