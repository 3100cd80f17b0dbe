"""The runner's side of a control-flow kernel, which is a whole compiled loop or branch.

Such a kernel calls back through `backend.target.Runner`: to run an inner step that it does not compute
itself, to grow the stack, and now and then to poll, which may release the GIL and looks for Ctrl-C and
cancellation.
"""

from __future__ import annotations

from ctypes import POINTER, c_int64, c_void_p

from agog.backend.builder import Builder, Pointer, Routine, Value, routine
from agog.backend.system import libc
from agog.backend.target import Runner
from agog.ir.dtypes import i64
from agog.runtime.native import cpython
from agog.runtime.native.results import Buffers, Leaves, Slots, call_host, commit
from agog.runtime.native.stack import grow
from agog.runtime.native.structs import RAISED, STOPPED, Control, Plan, StepKind, Words
from agog.runtime.native.workers import run_parallel, run_tasks

SIGNAL_NANOSECONDS = 50_000_000  # between looks for Ctrl-C, each of which must wait for the GIL


class Run(Runner):
    """The state of the plan that is running, after the fields that the kernel knows.

    `thread` is the saved thread state, or null while the GIL is held. `committed` counts the commits made so
    far. `looked` is the time of the last check for signals, or 0 before the first poll.
    """

    _fields_ = (
        ("plan", POINTER(Plan)),
        ("leaves", Leaves),
        ("inputs", Words),
        ("slots", Slots),
        ("buffers", Buffers),
        ("control", POINTER(Control)),
        ("scratch", c_void_p),
        ("thread", c_void_p),
        *((name, c_int64) for name in ("position", "committed", "looked")),
    )


def _enter_python(run: Pointer) -> None:
    """Take the GIL, and make the writes to Variables that are due, since Python code may be about to run."""
    k = run.k
    with k.when(~run.thread.is_null):
        cpython.acquire_gil(k, run.thread)
        run.thread = k.null()
    run.committed = commit(k, run.plan, run.leaves, run.inputs, run.buffers, run.committed, 2 * run.position)


def return_after_native_step(run: Pointer, step: Pointer) -> None:
    """If an inner step needs no Python, run it and return from the generated function."""
    k = run.k
    with k.when((step.kind == StepKind.SERIAL) | (step.kind == StepKind.CONTROL_FLOW), likely=True):
        run_tasks(k, step, run.slots, 0, step.tasks, run.scratch)
        k.ret()
    with k.when(step.kind == StepKind.PARALLEL):
        run_parallel(k, step, run.slots, run.scratch, k.null())
        k.ret()


@routine(None, POINTER(Run), i64)
def _run_step(k: Builder, run: Pointer, number: Value) -> None:
    return_after_native_step(run, step := run.plan.inner_steps[number])
    _enter_python(run)
    with k.when(~call_host(k, step, run.plan, run.leaves, run.inputs, run.slots, run.buffers)):
        run.error[0] = RAISED
    _stop_if_told(run)


def _stop_if_told(run: Pointer) -> None:
    k = run.k
    with k.when(~run.control.is_null & (run.error[0] == 0)):
        run.error[0] = (run.control.field("must_stop").atomic_load() != 0).astype(i64) * STOPPED


@routine(None, POINTER(Run))
def _poll(k: Builder, run: Pointer) -> None:
    """Release the GIL, since the loop has proved to be long, and check for signals and cancellation."""
    now = libc.nanoseconds(k)
    run.looked = (run.looked == 0).select(now, run.looked)
    with k.when(now - run.looked > SIGNAL_NANOSECONDS):
        run.looked = now
        _enter_python(run)
        with k.when(cpython.check_signals(k) != 0):
            run.error[0] = RAISED
    with k.when(run.thread.is_null):
        _enter_python(run)  # Other threads need not wait for a Variable whose last write is behind.
        run.thread = cpython.release_gil(k)
    _stop_if_told(run)


@routine(None, POINTER(Run))
def run_control_flow(k: Builder, run: Pointer) -> None:
    """Run the control-flow kernel that is the plan's step at `run.position`."""
    call_control_flow(run, _run_step, _poll)


def call_control_flow(run: Pointer, run_step: Routine, poll: Routine) -> None:
    """Call that kernel with these callbacks. A built library has its own, which need no Python."""
    k = run.k
    slots, step, error = run.slots, run.plan.steps[run.position], run.slots[0].to(i64)
    run.run_step, run.poll, run.looked, run.error[0] = run_step.pointer(k), poll.pointer(k), 0, 0
    run.grow, slots[0] = grow.pointer(k), run
    k.call(step.kernel, None, slots, step.params, k.constant(i64, 0), k.constant(i64, 1), run.scratch)
    slots[0], error[0], error[1] = error, run.error[0], run.error[1]
