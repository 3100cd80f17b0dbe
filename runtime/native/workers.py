"""The thread pool, which runs the tasks of one step at a time.

The calling thread works too, and never waits for a worker that has not yet woken. Each thread begins with its
own contiguous range of the tasks, a *stretch*, and then steals from the others. So it meets the same part of
a tensor in one kernel after another, and finds that in its core's cache.

Arm reorders plain loads and stores, so all that one thread leaves for another passes through an atomic:

- The job, and all that its tasks read: the caller sets `is_open`, and a worker reads that.
- What the tasks wrote, errors included: each worker leaves `inside`, and the caller reads that it is 0.
- The pool's plain fields: one caller clears `is_busy`, and the next sets it.

Those need only release and acquire. But in two places each of two threads writes one word and then reads the
other's, and at least one must see the write. That needs sequential consistency, which every atomic here has.
"""

from __future__ import annotations

from ctypes import POINTER, c_void_p, sizeof

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.cpu.nests.grid import SCRATCH_BYTES
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython
from agog.runtime.native.structs import MOST_STRETCHES, Step, Workers

SPINS = 4000  # about 100 microseconds, which bridges the gap between the kernels of a plan
SPINS_PER_YIELD = 128
CLAIMS_PER_THREAD = 16


@routine(c_void_p)
def thread_scratch(k: Builder) -> Pointer:
    """This thread's scratch memory, which is freed when the thread ends. Null if there is none to be had."""
    key = cpython.state(k).scratch_key
    memory = k.local(c_void_p, libc.thread_get(k, key))
    with k.when(memory.value.is_null, likely=False):
        memory.value = libc.aligned_malloc(k, SCRATCH_BYTES)
        libc.thread_set(k, key, memory.value)
    scratch: Pointer = memory.value
    return scratch


def reset_pool(k: Builder, wanted: Value) -> None:
    """Set up a pool with no threads yet. A forked child does so again, since it has none of its parent's."""
    workers = cpython.state(k).workers
    libc.memset(k, workers, 0, sizeof(Workers))
    libc.prepare_lock(k, workers.mutex, workers.wake)
    workers.wanted = wanted


@routine(None, POINTER(Step), c_void_p, i64, i64, c_void_p, inline=True)
def run_tasks(k: Builder, step: Pointer, slots: Pointer, begin: Value, end: Value, scratch: Pointer) -> None:
    """Run some tasks of a step on this thread. An epilogue follows each, while its data is cached."""
    with k.when(step.epilogue.is_null, likely=True):
        k.call(step.kernel, None, slots, step.params, begin, end, scratch)
        k.ret()
    with k.loop(begin, end) as task:
        k.call(step.kernel, None, slots, step.params, task, task + 1, scratch)
        k.call(step.epilogue, None, slots, step.epilogue_params, task, task + 1, scratch)


@routine(None, i64, c_void_p)
def _claim_tasks(k: Builder, thread: Value, scratch: Pointer) -> None:
    workers = cpython.state(k).workers
    step, count = workers.step, workers.stretch_count
    scratch = k.choose(step.stages > 1, workers.scratch, scratch)
    share = (step.tasks // ((workers.wanted + 1) * CLAIMS_PER_THREAD * step.stages)).maximum(1)
    with k.loop(thread, thread + count) as number:
        stretch = workers.stretches[number % count]
        with k.repeat() as loop:
            # `next` publishes nothing. The load only spares the cache line of a finished stretch a write.
            loop.leave_if(stretch.field("next").atomic_load() >= stretch.end)
            begin = stretch.field("next").atomic("add", share)
            loop.leave_if(begin >= stretch.end)
            run_tasks(k, step, workers.slots, begin, (begin + share).minimum(stretch.end), scratch)


@routine(None, i64)
def _await_job(k: Builder, seen: Value) -> None:
    """Spin for a while, and then sleep, until there is a job later than the generation `seen`."""
    workers = cpython.state(k).workers
    generation = workers.field("generation")
    with k.loop(0, SPINS) as spin:
        with k.when(generation.atomic_load() != seen):
            k.ret()
        k.pause()
        # The system may wake a worker on the caller's core, which the worker must then not keep.
        with k.when(spin % SPINS_PER_YIELD == SPINS_PER_YIELD - 1):
            libc.thread_yield(k)
    libc.lock(k, workers.mutex)
    # This writes `sleeping` and reads `generation`, and the caller does the reverse. So either the job is
    # seen here, or the caller sees a sleeper, and takes the mutex, which it gets only once the wait begins.
    workers.field("sleeping").atomic("add", 1)
    with k.repeat() as loop:
        loop.leave_if(generation.atomic_load() != seen)
        libc.wait(k, workers.wake, workers.mutex)
    workers.field("sleeping").atomic("sub", 1)
    libc.unlock(k, workers.mutex)


def _helpers(workers: Pointer) -> Value:
    """How many workers may join a job. Python may change that at any time.

    An old count is harmless, since the caller runs the tasks that no worker claims.
    """
    count: Value = workers.wanted - workers.field("parked").atomic_load()
    return count


@routine(c_void_p, c_void_p)
def _worker(k: Builder, number: Pointer) -> Pointer:
    workers, scratch = cpython.state(k).workers, thread_scratch(k)
    with k.repeat() as loop:
        loop.leave_if(scratch.is_null)
        seen = workers.field("generation").atomic_load()  # Read first, so that no later job is slept through.
        # This writes `inside` and reads `is_open`, and the caller does the reverse. So either the job is seen
        # to be closed, or the caller waits for this thread, and the job's fields stay as they are.
        is_needed = workers.field("inside").atomic("add", 1) < _helpers(workers)
        with k.when(is_needed & (workers.field("is_open").atomic_load() != 0)):
            k.refetch_instructions()  # The kernel may have been loaded while this thread was spinning.
            _claim_tasks(k, number.address, scratch)
        workers.field("inside").atomic("sub", 1)
        _await_job(k, seen)
    return k.null()


@routine(None, POINTER(Step), c_void_p, c_void_p, c_void_p)
def run_parallel(k: Builder, step: Pointer, slots: Pointer, scratch: Pointer, idle: Pointer) -> None:
    """Run a step on the pool, one stage after another, or on this thread alone if the pool is busy.

    If `idle` is not null, this thread calls it with the step's params now and then while it waits for others.
    """
    workers = cpython.state(k).workers
    is_alone = k.local(boolean, _helpers(workers) <= 0)
    with k.when(~is_alone.value):
        is_alone.value = workers.field("is_busy").atomic("xchg", 1) != 0  # Another thread has the pool.
    with k.when(is_alone.value):
        run_tasks(k, step, slots, 0, step.tasks, scratch)
        k.ret()
    with k.loop(workers.started, workers.wanted) as started:
        libc.thread_create(k, _worker.pointer(k), k.pointer(started + 1))
    workers.started, workers.step, workers.slots, workers.scratch = workers.wanted, step, slots, scratch
    count = step.tasks // step.stages
    workers.stretch_count = parts = (workers.wanted + 1).minimum(MOST_STRETCHES)
    with k.loop(0, step.tasks, count) as first:
        with k.loop(0, parts) as part:
            stretch = workers.stretches[part]
            stretch.next, stretch.end = (first + count * each // parts for each in (part, part + 1))
        _share_out(k, scratch, idle)
    workers.field("is_busy").atomic("xchg", 0)


def _share_out(k: Builder, scratch: Pointer, idle: Pointer) -> None:
    """Open the job, work on it, and wait until it is done."""
    workers = cpython.state(k).workers
    workers.field("is_open").atomic("xchg", 1)  # before `generation`, or a worker could wake and find it shut
    workers.field("generation").atomic("add", 1)
    with k.when(workers.field("sleeping").atomic_load() != 0):
        libc.lock(k, workers.mutex)
        libc.wake_all(k, workers.wake)
        libc.unlock(k, workers.mutex)
    _claim_tasks(k, k.constant(i64, 0), scratch)
    workers.field("is_open").atomic("xchg", 0)
    spins = k.local(i64, 0)
    with k.repeat() as loop:
        loop.leave_if(workers.field("inside").atomic_load() == 0)
        k.pause()
        spins.value += 1
        with k.when(spins.value > SPINS):
            libc.thread_yield(k)
            with k.when(~idle.is_null):
                k.call(idle, None, workers.step.params)
