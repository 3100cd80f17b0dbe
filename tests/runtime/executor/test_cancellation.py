"""Cancellation managers."""

import contextlib
import threading

import pytest
from support import PATIENCE, await_waiters, both_ways, held_up, in_thread

import agog as ag
from agog.errors import CancelledError
from agog.runtime.executor.nodes import Node

modes = pytest.mark.parametrize("mode", [contextlib.nullcontext, ag.async_scope], ids=["sync", "async"])


@both_ways
@modes
def test_a_cancelled_scope_refuses_work_and_the_next_op_works(stage, mode):
    manager, x, double = ag.CancellationManager(), ag.ones(2), stage(lambda x: x * 2)
    with mode():
        with manager.scope():
            with ag.GradientTape() as tape:
                tape.watch(x)
                y = double(x)
            assert y.tolist() == [2, 2] and not manager.is_cancelled
            manager.cancel()
            manager.cancel()
            for work in lambda: double(x), lambda: tape.gradient(y, x), lambda: ag.debug.print("no"):
                with pytest.raises(CancelledError, match=r"cancelled.*test_cancellation\.py"):
                    work()
            assert in_thread(double, x).result(PATIENCE).tolist() == [2, 2]
        assert manager.is_cancelled and double(y).tolist() == [4, 4]


@both_ways
def test_cancelling_drops_its_queued_work_and_what_depends_on_it_and_no_more(stage):
    manager, v, x, double = ag.CancellationManager(), ag.Variable(1.0), ag.ones(2), stage(lambda x: x * 2)
    with ag.async_scope():
        with held_up():
            v.assign_add(10.0)
            with manager.scope():
                dropped, gradient = double(x), ag.grad(lambda x: ag.sum(double(x)))(x)
                v.assign_add(100.0)
            dependent, unrelated = double(dropped), double(x)
            v.assign_add(1000.0)
            reader = in_thread(dropped.numpy)
            await_waiters(1)
            manager.cancel()
            assert isinstance(reader.exception(PATIENCE), CancelledError)  # The queue is still held up.
            later = double(x)
        with pytest.raises(CancelledError):
            ag.async_wait()
        ag.async_wait()
        for poisoned in dropped, gradient, dependent:
            with pytest.raises(CancelledError):
                poisoned.numpy()
        assert unrelated.tolist() == later.tolist() == [2, 2] and v.item() == 1011


def test_leaving_an_async_scope_reports_a_cancellation_unless_it_was_seen():
    def cancel_some():
        manager = ag.CancellationManager()
        with held_up(), manager.scope():
            results = [ag.ones(2) for _ in range(3)]
            manager.cancel()
        return results

    with pytest.raises(CancelledError), ag.async_scope():
        cancel_some()
    for number in range(3):
        with ag.async_scope(), pytest.raises(CancelledError):
            cancel_some()[number].numpy()


def test_every_thread_that_waits_for_cancelled_work_hears_of_it():
    executor, manager = ag.Executor(), ag.CancellationManager()
    with ag.executor_scope(executor), held_up(), manager.scope():
        ag.ones(2)
        waiters = [in_thread(executor.wait) for _ in range(3)]
        await_waiters(3)
        manager.cancel()
    assert [type(waiter.exception(PATIENCE)) for waiter in waiters] == [CancelledError] * 3
    executor.wait()


@pytest.mark.parametrize("which", [0, 1])
def test_work_is_under_every_manager_around_it(which):
    managers = ag.CancellationManager(), ag.CancellationManager()
    with ag.async_scope(), held_up(), managers[0].scope(), managers[1].scope():
        y = ag.ones(2)
        managers[which].cancel()
        with pytest.raises(CancelledError):
            y.numpy()
    assert not managers[1 - which].is_cancelled and not managers[1 - which]._stops


@modes
@pytest.mark.parametrize("has_updated", [False, True])
def test_a_running_call_stops_between_kernels_unless_it_has_begun_its_updates(mode, has_updated):
    manager, first, second = ag.CancellationManager(), ag.Variable(0.0), ag.Variable(0.0)

    @ag.function
    def step():
        if has_updated:
            first.assign_add(1.0)
        ag.debug.callback(manager.cancel)
        second.assign_add(1.0)

    outcome = contextlib.nullcontext() if has_updated else pytest.raises(CancelledError, match="while it ran")
    with outcome, mode(), manager.scope():
        step()
    assert first.item() == second.item() == has_updated


@pytest.mark.parametrize("waits_for", ["an input", "room"])
def test_cancelling_releases_a_call_that_is_waiting(waits_for):
    executor, manager = ag.Executor(max_pending=2), ag.CancellationManager()

    def call():
        with (
            ag.executor_scope(executor) if waits_for == "room" else contextlib.nullcontext(),
            manager.scope(),
        ):
            return x + 1

    with ag.executor_scope(executor), held_up():
        x = ag.ones(2)
        caller = in_thread(call)
        await_waiters(1)
        manager.cancel()
        assert isinstance(caller.exception(PATIENCE), CancelledError)
    executor.shutdown()
    assert x.tolist() == [1, 1]


def test_a_signal_handler_may_cancel_in_the_middle_of_a_submission_but_not_use_the_executor(monkeypatch):
    manager, v, claim = ag.CancellationManager(), ag.Variable(1.0), Node.claim

    def interrupted(node, inputs):
        for use in ag.async_wait, lambda: v.assign(7.0):
            with pytest.raises(RuntimeError, match="signal handler"):
                use()
        manager.cancel()
        claim(node, inputs)

    scope = manager.scope()
    with scope:
        v.assign_add(1.0)
    with pytest.raises(CancelledError), ag.async_scope(), held_up(), scope:
        monkeypatch.setattr(Node, "claim", interrupted)
        v.assign_add(1.0)
        assert v.item() == 2


@modes
def test_another_thread_stops_an_endless_loop_of_steps(mode):
    manager, started = ag.CancellationManager(), threading.Event()
    first, second = ag.Variable(ag.zeros(300_000)), ag.Variable(ag.zeros(300_000))

    @ag.function
    def step():
        first.assign_add(1.0)
        second.assign_add(1.0)

    def train():
        with mode(), manager.scope():
            while True:
                step()
                started.set()

    trainer = in_thread(train)
    assert started.wait(PATIENCE)
    manager.cancel()
    assert isinstance(trainer.exception(PATIENCE), CancelledError)
    assert first.min().item() == second.max().item()
