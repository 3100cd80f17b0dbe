"""Checks of ranks that fall out of step or stop waiting. Rank 0 is the odd one out."""

import contextlib
import os
import signal
import sys
import threading

import pytest
from mpi4py import MPI

import agog as ag
from agog.backend.system.cores import core_count
from agog.distributed import all_gather, all_reduce, barrier, broadcast, rank, size
from agog.runtime.distributed.job import job
from agog.runtime.native import loader


@contextlib.contextmanager
def out_of_step(odd, others):
    """Every rank hears what each was doing, and they can go on together afterwards."""
    with pytest.raises(RuntimeError, match="out of step") as caught:
        yield
    lines = str(caught.value).splitlines()
    assert any(x.startswith("  rank 0 is at op ") and odd in x and "mishaps.py:" in x for x in lines), lines
    assert any(x.startswith("  rank 1 ") and others in x for x in lines), lines
    assert all_reduce(1).item() == size()


def check_each_difference_is_named():
    x, y, wide = ag.ones(2), ag.ones(3), ag.ones((2, 3))
    for odd, others, *texts in [
        (barrier, lambda: all_gather(x), "barrier", "all_gather of float32[2]"),
        (lambda: all_reduce(x, "max"), lambda: all_reduce(x), "all_reduce_max", "all_reduce_sum"),
        (lambda: all_reduce(wide), lambda: all_reduce(wide.T), "float32[2, 3]", "float32[3, 2]"),
        (lambda: all_reduce(x.astype(ag.int32)), lambda: all_reduce(x), "int32[2]", "float32[2]"),
        (lambda: broadcast(x, 0), lambda: broadcast(x, 1), "from rank 0", "from rank 1"),
        (lambda: all_reduce([x, y]), lambda: all_reduce([y, x]), "(float32[2], ", "(float32[3], "),
        (lambda: all_reduce([x, None]), lambda: all_reduce([None, x]), ", None)", "(None, "),
        (lambda: all_reduce([None]), lambda: all_reduce([x]), "(None)", "(float32[2])"),
        (lambda: all_reduce({"a": x, "b": x}), lambda: all_reduce({"b": x, "a": x}), "{'a'", "{'b'"),
        (lambda: all_reduce([x] * 20 + [x, y]), lambda: all_reduce([x] * 20 + [y, x]), "digest", "digest"),
        (lambda: ag.vmap(all_reduce)(wide), lambda: all_reduce(y), "sent as float32[2, 3]", "float32[3]"),
    ]:
        with out_of_step(*texts):
            others() if rank() else odd()


def check_a_backward_pass_does_not_meet_a_forward_one():
    for f, text in (
        (all_reduce, "the gradient of"),
        (ag.checkpoint(lambda x: all_reduce(x) ** 2), "a repeat of"),
    ):
        y, pull = ag.vjp(f, ag.ones(2))
        with out_of_step(text, "all_reduce_sum of float32[2]"):
            all_reduce(y) if rank() else pull(y)


def check_a_loop_that_runs_longer_does_not_meet_the_next_step():
    @ag.function
    def repeat(count):
        return ag.while_loop(lambda n: n < count, lambda n: n + all_reduce(ag.asarray(1), "max"), 0)

    first = job().group.ops + 1
    with out_of_step(f"of step {first}:", f"of step {first + 2}:"):
        for _ in range(2):
            repeat(ag.asarray(2 if rank() else 3))


def check_a_call_that_failed_early_does_not_meet_the_next():
    step, x = ag.function(lambda x, at: all_reduce(x[at])), ag.ones(2)
    with pytest.raises(IndexError):  # That is no fault if all do it.
        step(x, ag.asarray(5))
    assert step(x, ag.asarray(0)).item() == size()
    with contextlib.suppress(IndexError):
        rank() or step(x, ag.asarray(5))
    with out_of_step("failed or was cancelled", "all_reduce_sum"):
        step(x, ag.asarray(0))


def check_an_async_error_comes_at_the_wait():
    with out_of_step("float32[1]", "float32[2]"), ag.async_scope():
        all_reduce(ag.ones(1 + bool(rank())))


def _stop_waiting(stop, error, scope):
    """The others come only once rank 0 has given up. They still get their result."""
    x, group = ag.ones(2), job().group
    all_reduce(x)
    if rank():
        MPI.COMM_WORLD.Barrier()
        assert all_reduce(x).tolist() == [size()] * 2
    else:
        before = group._request

        def stop_once_waiting():
            while group._request is before:
                os.sched_yield()
            stop()

        threading.Thread(target=stop_once_waiting).start()
        with pytest.raises(error), scope:
            all_reduce(x).tolist()
        ag.async_wait()
        MPI.COMM_WORLD.Barrier()
    with out_of_step("failed or was cancelled", "barrier"):
        barrier()


def check_a_wait_can_be_cancelled():
    manager = ag.CancellationManager()
    _stop_waiting(manager.cancel, ag.errors.CancelledError, manager.scope())


def check_a_wait_notices_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for scope in contextlib.nullcontext(), ag.async_scope():
        _stop_waiting(lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt, scope)


def check_an_exit_that_is_caught_ends_nothing():
    with pytest.raises(SystemExit) as caught:
        sys.exit(3)
    assert caught.value.code == 3
    barrier()


def check_a_forked_child_is_no_rank():
    if not (child := os.fork()):
        try:
            barrier()
        except RuntimeError as error:
            os._exit(7 if "fork" in str(error) else 1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    barrier()


def check_ranks_share_the_cores():
    assert loader.state.workers.wanted + 1 == max(1, core_count() // size())
