"""What the runtime needs from a kind of processor."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from agog.ir import Operation, Value

KERNEL_NAME = "kernel"


class Bindings(Protocol):
    """How a kernel finds things in the plan that launches it."""

    def place(self, value: Value) -> tuple[int, int]:
        """The slot that holds a buffer's base address, and the buffer's offset from it, in elements."""

    def fault(self, check: Operation) -> int:
        """The number by which a kernel reports that this check failed."""


class Call(NamedTuple):
    """A kernel and its run-time parameters. `code` holds no sizes, and its `repr` identifies it."""

    code: Hashable
    params: list[int]


class Launch(NamedTuple):
    """One step of a plan: for each of `tasks` independent pieces of work, the calls in order."""

    calls: list[Call]
    tasks: int
    nanoseconds: float  # a rough estimate, for one core
    is_ordered: bool = False  # the tasks are not independent after all
    needs_scratch: bool = False


class Target(Protocol):
    @property
    def identity(self) -> str:
        """Everything beside a kernel's code that its compiled form depends on."""

    def schedule(self, op: Operation, bindings: Bindings) -> Launch:
        """Choose the loops for a `buffer` op that computes. This runs no LLVM."""

    def llvm(self, code: Hashable, name: str = KERNEL_NAME) -> str: ...

    def assembly(self, code: Hashable, name: str = KERNEL_NAME) -> str: ...

    def compile(self, code: Hashable) -> bytes: ...
