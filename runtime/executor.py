"""Executors take plans and run them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agog.runtime.native import loader
from agog.runtime.plan import Plan
from agog.runtime.storage import Storage


class SyncExecutor:
    """Runs each plan at once, on the calling thread. The fast path does the same without asking."""

    def execute(
        self, plan: Plan, specs: tuple[Any, ...], inputs: Sequence[Storage | int]
    ) -> tuple[Any, ...] | None:
        """The plan's results, or None if an input no longer has its spec. An int is the bits of a scalar."""
        return loader.run(plan.address, specs, *inputs)
