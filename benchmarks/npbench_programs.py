"""Loads the programs of NPBench (github.com/spcl/npbench), unedited, from a checkout of it."""

from __future__ import annotations

import copy
import importlib.util
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Program(NamedTuple):
    """`info` is the program's entry in the checkout's `bench_info/`."""

    name: str
    folder: Path
    info: dict[str, Any]

    def _load(self, suffix: str, name: str) -> Any:
        path = self.folder / f"{self.info['module_name']}{suffix}.py"
        spec = importlib.util.spec_from_file_location(f"npbench_{path.stem}", path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, name)

    def function(self, version: str = "numpy") -> Callable[..., Any]:
        function: Callable[..., Any] = self._load(f"_{version}", self.info["func_name"])
        return function

    @property
    def has_numba(self) -> bool:
        return (self.folder / f"{self.info['module_name']}_numba_n.py").exists()

    @property
    def reads_arrays(self) -> bool:
        return bool(self.info["array_args"])

    def arguments(self, size: str = "S") -> list[Any]:
        np.random.seed(0)  # Some programs draw their data from the global generator.
        values = dict(self.info["parameters"][size])
        if start := self.info.get("init"):
            made = self._load("", start["func_name"])(*(values[name] for name in start["input_args"]))
            names = start["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=True))
        return [values[name] for name in self.info["input_args"]]


def programs(checkout: Path) -> list[Program]:
    entries = {
        x.stem: json.loads(x.read_text())["benchmark"] for x in sorted(checkout.glob("bench_info/*.json"))
    }
    return [
        Program(name, checkout / "npbench/benchmarks" / x["relative_path"], x) for name, x in entries.items()
    ]


def outcome(function: Callable[..., Any], arguments: list[Any]) -> list[Any]:
    """The results of a call on copies of the arguments, and then the arrays among those."""
    given = copy.deepcopy(arguments)
    result = function(*given)
    results = [] if result is None else list(result) if isinstance(result, tuple) else [result]
    return results + [x for x in given if isinstance(x, np.ndarray)]
