"""Executors take plans and run them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agog.runtime.native import loader
from agog.runtime.plan import Plan
from agog.runtime.storage import Storage


class SyncExecutor:
    """Runs each plan at once, on the calling thread. The fast path does the same without asking."""

    def execute(self, plan: Plan, inputs: Sequence[Storage | int]) -> tuple[Any, ...]:
        """The plan's results. An int is the 64 bits of a Python scalar."""
        return loader.run(plan.address, *inputs)
