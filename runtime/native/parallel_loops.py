"""Runs the iterations of an independent loop on the thread pool.

A *share* is a range of iterations that one thread has claimed. It runs the loop's kernel with a runner of its
own, and a copy of the slots in which the loop's temporaries have memory of their own. Of the shares that
fail, the earliest reports, so the error is the one that a serial loop would raise.
"""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int64, c_void_p, sizeof

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import i64
from agog.runtime.native.loop_runner import Run
from agog.runtime.native.results import Slots
from agog.runtime.native.structs import OUT_OF_MEMORY, STOPPED, Step, Words
from agog.runtime.native.workers import run_parallel

_NEVER = (1 << 63) - 1


class Job(Structure):
    """What the shares have in common. `failed` is the first iteration of the earliest share that has failed,
    or -1 if the run itself was stopped. `is_locked` guards that and `error`. The `caller` thread uses the
    plan's `temporaries`, and any other allocates as many `bytes`."""

    _fields_ = (
        ("run", POINTER(Run)),
        ("loop", POINTER(Step)),
        *((name, c_int64) for name in ("caller", "slot", "bytes", "failed", "is_locked")),
        ("temporaries", c_void_p),
        ("error", c_int64 * 2),
    )


class Share(Run):
    _fields_ = (("job", POINTER(Job)), ("first", c_int64))


def _report(job: Pointer, first: Value, error: Pointer) -> None:
    """The lock orders the reports. Shares read `failed` without it, but only to stop early, and `error` is
    read only after the pool has finished."""
    k = job.k
    with k.repeat() as loop:
        loop.leave_if(job.field("is_locked").atomic_claim(1))
        k.pause()
    with k.when(first < job.failed):
        job.error[0], job.error[1] = error[0], error[1]
        job.field("failed").atomic("xchg", first)
    job.field("is_locked").atomic("xchg", 0)


@routine(None, POINTER(Job))
def _poll_for_all(k: Builder, job: Pointer) -> None:
    """Only the thread that called the plan can look for Ctrl-C, or read the error that it writes."""
    with k.when(libc.thread_self(k) == job.caller), k.when(job.run.error[0] == 0):
        k.call(job.run.poll, None, job.run)
        with k.when(job.run.error[0] != 0):
            _report(job, k.constant(i64, -1), job.run.error)


@routine(None, POINTER(Share))
def _poll_share(k: Builder, share: Pointer) -> None:
    _poll_for_all(k, share.job)
    with k.when(share.job.field("failed").atomic_load() < share.first):
        share.error[0] = STOPPED


@routine(None, Slots, POINTER(Job), i64, i64, c_void_p)
def _run_share(k: Builder, slots: Pointer, job: Pointer, begin: Value, end: Value, scratch: Pointer) -> None:
    share, table_bytes = k.array(Share, 1), 8 * job.run.plan.slot_count
    share.plan, share.run_step, share.control = job.run.plan, job.run.run_step, k.null()
    share.poll, share.job, share.first, share.scratch, share.error[0] = (
        _poll_share.pointer(k),
        job,
        begin,
        scratch,
        0,
    )
    with k.when(job.field("failed").atomic_load() < begin):
        k.ret()
    size = (libc.thread_self(k) == job.caller).select(0, job.bytes)
    memory = libc.aligned_malloc(k, size + table_bytes)
    with k.branch(memory.is_null) as (refused, granted):
        with refused:
            share.error[0], share.error[1] = OUT_OF_MEMORY, size
        with granted:
            share.slots = own = (memory + size).to(c_void_p)
            libc.memcpy(k, own, slots, table_bytes)
            own[0], own[job.slot] = share, k.choose(size == 0, job.temporaries, memory)
            k.call(job.loop.kernel, None, own, job.loop.params, begin, end, scratch)
            libc.aligned_free(k, memory)
    with k.when(share.error[0] != 0):
        _report(job, begin, share.error)


@routine(None, Slots, Words, i64, i64, c_void_p)
def parallel_loop_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    """params: the number of the inner step that has the loop's kernel, with a task for each iteration; the
    slot, the size, and the place (a slot and an offset) of the loop's temporaries; and whether to share it.
    """
    run, job, step = slots[0].to(Run), k.array(Job, 1), k.array(Step, 1)
    job.run, job.loop, job.slot, job.bytes = run, run.plan.inner_steps[params[0]], params[1], params[2]
    job.temporaries, job.caller, job.failed = slots[params[3]] + params[4], libc.thread_self(k), _NEVER
    job.is_locked = job.error[0] = job.error[1] = 0
    libc.memcpy(k, step, job.loop, sizeof(Step))
    step.kernel, step.params = _run_share.pointer(k), job
    with k.branch(params[5] != 0) as (together, alone):
        with together:
            run_parallel(k, step, slots, run.scratch, _poll_for_all.pointer(k))
        with alone:
            _run_share(k, slots, job, 0, step.tasks, run.scratch)
    run.error[0], run.error[1] = job.error[0], job.error[1]
