"""Ops and small programs that are easy to get slow. Each module here has its `workloads`."""

import importlib
import pkgutil
from collections.abc import Iterator

from benchmarks.harness import Workload


def workloads() -> Iterator[Workload]:
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").workloads()
