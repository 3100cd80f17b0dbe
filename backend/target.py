"""The interface between the runtime and a code generator.

A `Target` does two things. It *schedules* an op of the `buffer` dialect: it picks a kernel, given as a
hashable description (a *code*) that holds no sizes, and computes that kernel's run-time parameters. And it
*compiles* a code. Scheduling is plain Python and happens for each new plan; LLVM runs once for each code.

The form of a launch is the target's own. This file has the CPU's, because the host runs every plan.
`cuda/launch.py` has CUDA's.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from ctypes import POINTER, Structure, c_int64, c_void_p
from typing import Any, ClassVar, NamedTuple, Protocol

from agog.ir import Graph, Operation, Value

KERNEL_NAME = "kernel"
POLL_NANOSECONDS = 200_000  # of estimated work between two calls of `Runner.poll`


class Target(Protocol):
    """A code generator: `CpuTarget` or `CudaTarget`."""

    @property
    def identity(self) -> str:
        """Everything beside a kernel's code that its compiled form depends on. It goes into cache keys."""

    @property
    def stages(self) -> Mapping[str, str]:
        """The forms in which `listing` can show kernels, each with its file extension: `{"ptx": ".ptx"}`."""

    def schedule(self, op: Operation, bindings: Any) -> object:
        """The launches for a `buffer` op that computes. This runs no LLVM.

        Each target narrows both types, and its linker in `runtime/` supplies the bindings.
        """

    def compile(self, code: Hashable) -> bytes:
        """What the hardware loads: an object file or PTX, whose entry point is `KERNEL_NAME`."""

    def listing(self, codes: Sequence[Any], stage: str) -> str:
        """These kernels as text, in one of the `stages`. They are named kernel0, kernel1 and so on."""


class PlanBindings(Protocol):
    """What any target may ask about the plan that will launch a kernel."""

    def address(self, value: Value) -> tuple[int, int]:
        """The slot that holds a buffer's base address, and the buffer's offset from it, in elements."""

    def error_code(self, check: Operation) -> int:
        """The number that a kernel writes to report that this bounds check failed."""


class StridedAccess(NamedTuple):
    """Where an operand's elements lie: element `i` is at `slots[slot] + offset + dot(i, strides)`.

    The offset and the strides count elements.
    """

    slot: int
    offset: int
    strides: tuple[int, ...]


class CpuBindings(PlanBindings, Protocol):
    """What the CPU target may also ask."""

    may_specialise: bool  # whether small sizes may be compiled into a control-flow kernel

    def inner_step(self, op: Operation) -> tuple[int, float]:
        """Make an op of a region a step, which a control-flow kernel can ask the runner to run.

        Returns the step's number, and roughly its nanoseconds.
        """

    def holds_variable(self, value: Value) -> bool:
        """Whether a loop or branch writes a Variable in this buffer, which must be right if it fails."""

    def shown_to(self, op: Operation) -> list[Value]:
        """The buffers that a step may read beside its operands. For a callback, they hold Variables."""

    def probed(self, control: Operation, code: Graph) -> Graph:
        """The scalar code of a loop or branch, with probes added if the plan is for a profile."""


class Call(NamedTuple):
    """A CPU kernel and its run-time parameters. `code` holds no sizes, and its `repr` identifies it."""

    code: Hashable
    params: list[int]


class CpuLaunch(NamedTuple):
    """One step of a plan: `tasks` independent pieces of work, for each of which the `calls` run in order."""

    calls: list[Call]
    tasks: int
    nanoseconds: float  # a rough estimate, for one core
    is_ordered: bool = False  # The tasks must run in order on one thread, as those of a scatter must.
    needs_scratch: bool = False
    stages: int = 1  # The tasks are this many equal groups, which run in turn and share one scratch memory.
    is_control_flow: bool = False  # It runs a loop or branch, and its time is that of one iteration.


class Stack(Structure):
    """The stack of one run of a plan (`ir/stack.py`). All is null until the first push.

    `heap` is that of the accelerator whose memory it is, and null on the host.
    """

    _fields_ = tuple([(name, c_void_p) for name in ("base", "top", "end", "heap")])


class Runner(Structure):
    """What a control-flow kernel finds in slot 0.

    The kernel calls `run_step(runner, number)` to run an inner step, `poll(runner)` now and then in a loop,
    so that it can be interrupted, and `grow(runner, bytes)` for that much room on the stack. It must return
    as soon as `error[0]` is not 0.
    """

    _fields_: ClassVar[Any] = (
        ("error", c_int64 * 2),
        *((name, c_void_p) for name in ("run_step", "poll", "grow")),
        ("stack", POINTER(Stack)),
    )
