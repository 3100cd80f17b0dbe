"""What the runtime needs from a processor that runs plans. One that launches work on a GPU also needs
`cuda/launch.py`."""

from __future__ import annotations

from collections.abc import Hashable
from ctypes import Structure, c_int64, c_void_p
from typing import Any, ClassVar, NamedTuple, Protocol

from agog.ir import Operation, Value

KERNEL_NAME = "kernel"
POLL_NANOSECONDS = 200_000  # of estimated work


class Runner(Structure):
    """What slot 0 points to while a driver runs. The driver calls `run_step(runner, number)` for an inner
    step, and `poll(runner)` now and then in a loop. It ends as soon as `fault[0]` is set."""

    _fields_: ClassVar[Any] = (("error", c_int64 * 2), ("run_step", c_void_p), ("poll", c_void_p))


class PlanBindings(Protocol):
    """How a kernel finds things in the plan that launches it."""

    def address(self, value: Value) -> tuple[int, int]:
        """The slot that holds a buffer's base address, and the buffer's offset from it, in elements."""

    def error_code(self, check: Operation) -> int:
        """The number by which a kernel reports that this check failed."""


class CpuBindings(PlanBindings, Protocol):
    """What a CPU kernel may ask of its plan beside that."""

    may_specialise: bool  # on small sizes

    def inner_step(self, op: Operation) -> tuple[int, float]:
        """Make an op of a region a step that a driver can run. Returns its number and its nanoseconds."""


class StridedAccess(NamedTuple):
    """How one operand moves over a grid. The offset and the strides, one an axis, count elements."""

    slot: int
    offset: int
    strides: tuple[int, ...]


class Call(NamedTuple):
    """A kernel and its run-time parameters. `code` holds no sizes, and its `repr` identifies it."""

    code: Hashable
    params: list[int]


class CpuLaunch(NamedTuple):
    """One step of a plan: for each of `tasks` independent pieces of work, the calls in order."""

    calls: list[Call]
    tasks: int
    nanoseconds: float  # a rough estimate, for one core
    is_ordered: bool = False  # the tasks are not independent after all
    needs_scratch: bool = False
    stages: int = 1  # Its tasks are this many equal groups, which run in turn and share one scratch memory.
    is_control_flow: bool = False  # It runs a loop or branch, and its time is that of one pass through it.


class Compiler(Protocol):
    @property
    def identity(self) -> str:
        """Everything beside a kernel's code that its compiled form depends on."""

    def compile(self, code: Hashable) -> bytes: ...


class Target(Compiler, Protocol):
    def schedule(self, op: Operation, bindings: CpuBindings) -> CpuLaunch:
        """Choose the loops for a `buffer` op that computes. This runs no LLVM."""

    def llvm(self, code: Hashable, name: str = KERNEL_NAME) -> str: ...

    def assembly(self, code: Hashable, name: str = KERNEL_NAME) -> str: ...
