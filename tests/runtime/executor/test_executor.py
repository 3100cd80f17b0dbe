"""Sync and async execution: order, waiting, errors, the bound on pending work, and shutdown."""

import contextlib
import copy
import gc
import pickle
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from support import PATIENCE, assert_same_bits, await_waiters, both_ways, eventually, held_up, in_thread

import agog as ag
from agog.runtime.executor import overlap
from agog.runtime.executor.execution import execute
from agog.runtime.executor.executor import MAX_PENDING, changed
from agog.runtime.executor.futures import is_pending
from agog.runtime.executor.nodes import Node
from agog.runtime.native import loader

LARGE = 200_000  # elements, on which no op is cheap


def lookup(x, index):
    return x[index]


def backward_lookup(x, index):
    """Its forward pass is harmless."""

    @ag.custom_gradient
    def same(x):
        return x * 1.0, lambda dy: dy * x[index]

    return ag.grad(lambda x: ag.sum(same(x)))(x)


failing = pytest.mark.parametrize(
    "call",
    [lookup, ag.function(lookup), backward_lookup, ag.function(backward_lookup)],
    ids=["eager", "staged", "backward", "staged backward"],
)


def fail():
    return ag.asarray([1.0, 2.0])[ag.asarray([9])]


@pytest.fixture
def executor():
    """An async executor, which is this thread's for the test."""
    made = ag.Executor()
    with ag.executor_scope(made):
        yield made
    with contextlib.suppress(Exception):
        made.shutdown()


# Sync mode


@failing
def test_a_sync_error_raises_at_the_call_and_the_next_op_works(call):
    x = ag.asarray([1.0, 2.0])
    for scope in contextlib.nullcontext(), ag.executor_scope(ag.Executor(asynchronous=False)):
        with scope:
            for _ in range(2):
                with pytest.raises(IndexError, match="9"):
                    call(x, ag.asarray([9]))
                assert (x + 1).tolist() == [2, 3]
            ag.async_wait()


@both_ways
@pytest.mark.parametrize("mode", [contextlib.nullcontext, ag.async_scope])
@pytest.mark.parametrize("size", [4, LARGE])
def test_writes_before_a_failure_stand_and_the_rest_leave_the_old_value_whole(stage, mode, size):
    before, failed, after = (ag.Variable(ag.zeros(size)) for _ in range(3))

    @stage
    def update(indices):
        before.assign_add(1.0)
        failed[indices] = 5.0
        after.assign_add(1.0)

    for count in 1, 2:
        with pytest.raises(IndexError), mode():
            update(ag.asarray([0, 1, size, 2]))
        assert [np.unique(v.numpy()).tolist() for v in (before, failed, after)] == [[count], [0], [0]]


# Async mode


@both_ways
def test_async_calls_return_at_once_with_shape_and_dtype(stage):
    x, f = ag.ones((2, 3)), stage(lambda x: (ag.sum(x * x, axis=1), x.T > 0))
    with ag.async_scope(), held_up():
        total, mask = f(x)
        gradient = ag.grad(lambda x: ag.sum(f(x)[0]))(x)
        assert [(y.shape, y.dtype, str(y.device), len(y)) for y in (total, mask, gradient)] == [
            ((2,), ag.float32, "cpu:0", 2),
            ((3, 2), ag.bool, "cpu:0", 3),
            ((2, 3), ag.float32, "cpu:0", 2),
        ]
        assert all(map(is_pending, (total, mask, gradient)))
    assert total.tolist() == [3, 3] and gradient.tolist() == [[2] * 3] * 2


READS = {
    "item": lambda x: x.item(),
    "float": float,
    "format": lambda x: float(f"{x:.1f}"),
    "repr": lambda x: 6 * ("6." in repr(x)),
    "numpy": lambda x: np.asarray(x)[()],
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).item(),
    "deepcopy": lambda x: copy.deepcopy(x).item(),
    "variable": lambda x: ag.Variable(x).item(),
    "list": lambda x: ag.asarray([x, x])[1].item(),
    "shape": lambda x: len(ag.zeros(x.astype(ag.int64))),
    "sync op": lambda x: (x + 0).item(),
    "argument": lambda x: ag.function(lambda x: x * 1)(x).item(),
    "capture": lambda x: ag.function(lambda: x * 1)().item(),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_a_value_waits_in_any_thread(read):
    with ag.async_scope():
        with held_up():
            x, y = (ag.asarray(2.0) * 3 for _ in range(2))
            reader = in_thread(read, x)
            await_waiters(1)
            assert not reader.done()
        assert read(y) == reader.result(PATIENCE) == 6


@both_ways
def test_errors_of_shape_raise_at_the_call(stage):
    with ag.async_scope(), held_up():
        x = ag.ones(2) * 2
        with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
            stage(lambda x, y: x + y)(x, ag.ones(3))
        y = x + x
    assert y.tolist() == [4, 4]


@both_ways
def test_nodes_have_increasing_ids_and_run_in_order(stage):
    seen, x = [], ag.ones(LARGE)

    @stage
    def step(number):
        ag.debug.callback(lambda number: seen.append(number.item()), number)
        return x * number

    with ag.profile() as p, ag.async_scope():
        for number in range(40):
            step(ag.asarray(number))
    assert seen == list(range(40))
    ids = [event.node_id for event in p.events if event.kind != "kernel"]
    assert len(ids) >= 40 and ids == sorted(set(ids))


def test_a_wait_covers_what_came_before_it_and_no_more(executor):
    second = threading.Event()
    with held_up():
        x = ag.ones(2) + 1
        waiter = in_thread(executor.wait)
        await_waiters(1)
        ag.debug.callback(lambda: second.wait(PATIENCE))
        y = x + 1
        assert not waiter.done()
    waiter.result(PATIENCE)
    assert repr(executor) == "<Executor, async, 2 pending>"
    second.set()
    ag.async_wait()
    assert repr(executor) == "<Executor, async, 0 pending>" and y.tolist() == [3, 3]


@both_ways
def test_a_cheap_op_on_an_idle_queue_runs_inline(stage):
    small, large, f = ag.ones(2), ag.ones(LARGE), stage(lambda x: ag.exp(x))
    with ag.profile() as p, ag.async_scope():
        f(small)
        with held_up():
            f(small)
        ag.async_wait()
        f(large)
    here = threading.current_thread().name
    threads = [event.thread for event in p.events if event.kind != "kernel" and event.op_type != "callback"]
    assert [thread == here for thread in threads] == [True, False, False]


@both_ways
@pytest.mark.parametrize("size", [3, LARGE])
def test_reads_and_writes_of_variables_keep_program_order(stage, size):
    def run(mode):
        ag.random.seed(3)
        v, w, seen = ag.Variable(ag.ones(size)), ag.Variable(ag.zeros(size)), []

        @stage
        def step(v, w):
            old = v.value()
            with ag.GradientTape() as tape:
                loss = ag.sum(v * v * w)
            v.assign(v * 0.5 + ag.random.uniform((size,)))
            w.assign_add(tape.gradient(loss, w))
            w[1] = v[0]
            return old, v[1:], w * 1

        with mode():
            for _ in range(3):
                seen += [*step(v, w), *step(w, v), *step(v, v)]
        return [*seen, v, w]

    @contextlib.contextmanager
    def all_queued():
        with ag.async_scope(), held_up():
            yield

    expected = run(contextlib.nullcontext)
    for mode in ag.async_scope, all_queued:
        for actual, wanted in zip(run(mode), expected, strict=True):
            assert_same_bits(actual, wanted)


@both_ways
def test_queued_work_sees_its_inputs_as_they_were_at_the_call(stage):
    array, x, add = np.ones(2, np.float32), ag.ones(2), stage(lambda a, b: a + b)
    with ag.async_scope(), held_up():
        first = add(x, array)
        array[:], x[0] = 10, 20.0
        second = add(x, array)
        first[1] = 0.0
    assert (first.tolist(), second.tolist(), x.tolist()) == ([2, 0], [30, 11], [20, 1])


def test_sync_work_and_other_executors_come_after_a_queued_write(executor):
    v, other = ag.Variable(1.0), ag.Executor()
    with held_up():
        v.assign_add(1.0)
        with ag.executor_scope(other):
            v *= 10
        writer = in_thread(v.assign_add, 3.0)
        await_waiters(1)
    writer.result(PATIENCE)
    assert v.item() == 23


def test_an_async_update_reuses_the_memory_of_its_variable():
    v = ag.Variable(ag.zeros(LARGE))
    address = v._address
    with ag.async_scope(), held_up():
        for _ in range(3):
            v.assign_add(1.0)
    assert v.numpy()[-1] == 3 and v._address == address


# Async errors


@failing
def test_an_error_that_depends_on_data_comes_later_and_cites_its_line(call):
    x, index = ag.asarray([1.0, 2.0]), ag.asarray([9])
    with ag.async_scope():
        with held_up():
            y = call(x, index)
        with pytest.raises(IndexError, match=r"9.*test_executor\.py:\d+"):
            y.numpy()


@both_ways
@pytest.mark.parametrize("queue", [contextlib.nullcontext, held_up], ids=["inline", "queued"])
def test_the_line_is_that_of_the_submission(stage, queue):
    x, index, take = ag.ones(2), ag.asarray([9]), stage(ag.take)
    with pytest.raises(IndexError) as caught, ag.async_scope(), queue():
        _, line = take(x, index), sys._getframe().f_lineno
        reached = True
    assert reached and f"test_executor.py:{line})" in str(caught.value)


@both_ways
def test_the_first_error_aborts_the_queue_and_wakes_every_waiter(stage, executor):
    v, x, seen, double = ag.Variable(1.0), ag.ones(2), [], stage(lambda x: x * 2)
    with held_up():
        finished = double(x)
        bad = fail()
        unrelated, gradient = double(x), ag.grad(lambda x: ag.sum(double(x)))(x)
        v.assign_add(1.0)
        ag.debug.callback(lambda: seen.append(1))
        x[ag.asarray([77])]
        waiters = [in_thread(wait) for wait in (executor.wait, executor.wait, bad.numpy, unrelated.numpy)]
        reader = in_thread(v.item)
        await_waiters(5)
    for waiter in waiters:
        assert isinstance(error := waiter.exception(PATIENCE), IndexError) and "index 9" in str(error)
    assert reader.result(PATIENCE) == 1 and seen == []

    for refused in lambda: double(x), lambda: v.assign(5.0), ag.async_wait, ag.async_wait:
        with pytest.raises(IndexError, match="index 9"):
            refused()
    assert finished.tolist() == [2, 2]

    ag.async_clear_error()
    for poisoned in bad, unrelated, gradient:
        for use in np.asarray, double, lambda x: in_thread(double, x).result(PATIENCE):
            with pytest.raises(IndexError, match="index 9"):
                use(poisoned)
    assert double(finished).tolist() == [4, 4] and v.assign_add(1.0).item() == 2
    ag.async_wait()


def test_poison_crosses_to_another_executor(executor):
    other = ag.Executor()
    with held_up():
        bad = fail()
        with ag.executor_scope(other):
            worse = bad + 1
    for wait in other.wait, worse.numpy:
        with pytest.raises(IndexError):
            wait()


def test_leaving_an_async_scope_waits_raises_an_unseen_error_and_clears_it():
    seen = []
    with ag.async_scope():
        ag.debug.callback(lambda: (threading.Event().wait(0.05), seen.append(1)))
    assert seen == [1]
    with pytest.raises(IndexError), ag.async_scope():
        fail()
    ag.async_wait()
    with ag.async_scope(), pytest.raises(IndexError):
        fail().numpy()
    with ag.async_scope():
        assert (ag.ones(2) + 1).tolist() == [2, 2]


def test_an_exception_from_the_body_gets_a_note_about_an_unseen_error():
    with pytest.raises(KeyError) as caught, ag.async_scope():
        fail()
        raise KeyError("mine")
    assert "IndexError" in caught.value.__notes__[0]
    with pytest.raises(IndexError):  # It is back in sync mode.
        fail()
    ag.async_wait()


class OddError(Exception):
    def __init__(self, first, *, second):
        super().__init__(first, second)
        self.second = second


@both_ways
@pytest.mark.parametrize(
    "error",
    [OddError(1, second=2), KeyError("k"), OSError(2, "gone", "name"), SystemExit(3), ValueError()],
    ids=repr,
)
def test_any_exception_of_a_callback_arrives_whole(stage, error):
    def explode():
        raise error

    with pytest.raises(type(error)) as caught, ag.async_scope():
        stage(lambda: ag.debug.callback(explode))()
    assert (str(caught.value), caught.value.args) == (str(error), error.args)
    assert "submitted at" in caught.value.__notes__[0] and "in explode" in caught.value.__notes__[1]


def test_running_out_of_memory_is_an_async_error_like_any_other():
    huge = ag.broadcast_to(ag.asarray(1.0), (10**7, 10**7))
    with pytest.raises(MemoryError, match=r"test_executor\.py"), ag.async_scope():
        huge + 1


@pytest.mark.parametrize("how", ["read", "op", "wait", "shutdown", "own queue", "other queue"])
def test_a_callback_that_waits_for_later_work_is_an_error_and_no_deadlock(how):
    v, executor, other = ag.Variable(1.0), ag.Executor(), ag.Executor()

    def on_own_queue():
        with ag.async_scope():
            v + 1

    ways = {"read": v.item, "op": lambda: v + 1, "wait": executor.wait, "shutdown": executor.shutdown}
    ways |= {"own queue": on_own_queue, "other queue": other.wait}
    with ag.executor_scope(executor), held_up():
        ag.debug.callback(ways[how])
        v.assign_add(1.0)
        with ag.executor_scope(other):
            v + 1
    assert "cannot wait" in str(in_thread(executor.wait).exception(PATIENCE))


def test_a_callback_may_use_async_mode_itself():
    seen = []

    def nested(x):
        with ag.async_scope():
            seen.append(ag.sum(x * 2).item())

    with ag.async_scope(), held_up():
        ag.debug.callback(nested, ag.ones(LARGE))
        ag.ones(2)
    assert seen == [2 * LARGE]


# Nodes that complete after they start


class Slow(Node):
    """Stands for work on a device. The test says when and how it completes."""

    finish = None

    def __init__(self, like):
        super().__init__("slow", [])
        self.specs = [like._spec]
        (self.result,) = execute(self)
        eventually(lambda: self.finish)

    def start(self, finish):
        self.finish = finish


def test_the_queue_goes_on_while_a_started_node_is_incomplete(executor):
    x = ag.asarray([1.0, 2.0])
    first, second = Slow(x), Slow(x)
    assert (x + 1).tolist() == [2, 3]
    total = first.result + second.result
    waiter = in_thread(executor.wait)
    second.finish((x,))
    assert second.result.tolist() == [1, 2]
    assert is_pending(total) and not waiter.done()
    first.finish((ag.asarray([10.0, 10.0]),))
    waiter.result(PATIENCE)
    assert total.tolist() == [11, 12]


def test_a_late_failure_aborts_the_queue_but_not_what_has_started(executor):
    x = ag.asarray([1.0])
    first, second, third = Slow(x), Slow(x), Slow(x)
    queued = second.result + 1
    first.finish(OSError("the device is gone"))
    second.finish((x,))
    third.finish(ValueError("a later error"))
    for wait in executor.wait, first.result.numpy, queued.numpy:
        with pytest.raises(OSError, match=r"gone \(slow was submitted at .*test_executor"):
            wait()
    assert second.result.tolist() == [1]


# The bound, and shutdown


@pytest.mark.parametrize("bound", [1, 4])
def test_a_call_waits_for_room(bound):
    executor, v, submitted = ag.Executor(max_pending=bound), ag.Variable(0), []

    def submit():
        with ag.executor_scope(executor):
            submitted.extend(v.assign_add(1) for _ in range(10))

    with ag.executor_scope(executor), held_up():
        submitter = in_thread(submit)
        eventually(lambda: len(submitted) == bound - 1)
        threading.Event().wait(0.05)
        assert len(submitted) == bound - 1 and repr(executor) == f"<Executor, async, {bound} pending>"
    submitter.result(PATIENCE)
    assert v.item() == 10


def test_a_full_queue_of_writes_may_be_aborted():
    read, dropped = ag.Variable(0), ag.Variable(0)
    for v in read, dropped:
        with pytest.raises(IndexError), ag.async_scope(), held_up():
            fail()
            for _ in range(MAX_PENDING - 2):
                v.assign_add(1)
    del v, dropped  # Each write's promise holds the one before: a chain too long for the C stack.
    assert read.item() == 0


@pytest.mark.parametrize("bound", [0, -1, 1.5, True, "2"])
def test_a_bad_bound_is_refused(bound):
    with pytest.raises(ValueError, match="max_pending"):
        ag.Executor(max_pending=bound)


@pytest.mark.parametrize("make", [ag.async_scope, lambda: ag.executor_scope(ag.Executor())])
def test_a_scope_may_be_kept_and_entered_again_or_decorate_a_function(make):
    def is_queued():
        with held_up():
            return is_pending(ag.ones(2))

    scope = make()
    with scope, scope:
        assert in_thread(scope(is_queued)).result(PATIENCE)
    assert scope(is_queued)() and not is_pending(ag.ones(LARGE))


def test_a_scope_needs_an_executor():
    with pytest.raises(TypeError, match=r"ag\.Executor"), ag.executor_scope(None):
        pass


@both_ways
@pytest.mark.parametrize("asynchronous", [True, False])
def test_shutdown_drains_refuses_new_work_and_may_be_called_twice(stage, asynchronous):
    executor, v = ag.Executor(asynchronous), ag.Variable(ag.zeros(LARGE))
    step = stage(lambda: v.assign_add(1.0).value())
    with ag.executor_scope(executor):
        with ag.GradientTape() as tape:
            loss = ag.sum(v * v)
        for _ in range(20):
            step()
        worker = executor._thread
        executor.shutdown()
        assert not executor._pending and not (worker and worker.is_alive())
        executor.shutdown()
        for mode in contextlib.nullcontext, ag.async_scope:
            for work in step, lambda: tape.gradient(loss, v), lambda: ag.debug.print("no"):
                with pytest.raises(RuntimeError, match="shut down"), mode():
                    work()
    assert v.numpy()[0] == 20 and step().numpy()[0] == 21


def test_shutdown_waits_for_a_worker_that_has_signed_off():
    class Lingering(ag.Executor):
        def _work(self):
            super()._work()
            time.sleep(0.2)

        def _drain(self):
            super()._drain()
            while self._thread is not None:
                changed.wait_for(lambda: False, 0.01)

    executor, x = Lingering(), ag.ones(LARGE)
    with ag.executor_scope(executor):
        ag.debug.callback(lambda _: None, x)
        worker = executor._thread
        executor.shutdown()
    assert not worker.is_alive()


def test_shutdown_raises_an_unseen_error_once_and_releases_a_call_that_waits_for_room():
    executor = ag.Executor(max_pending=2)

    def submit():
        with ag.executor_scope(executor):
            ag.ones(2)

    with ag.executor_scope(executor), held_up():
        fail()
        submitter = in_thread(submit)
        await_waiters(1)
        closer = in_thread(executor.shutdown)
        assert "shut down" in str(submitter.exception(PATIENCE))
    assert isinstance(closer.exception(PATIENCE), IndexError)
    executor.shutdown()


# What it leaves behind


def test_the_switch_interval_is_short_only_while_work_is_pending():
    usual = sys.getswitchinterval()
    try:
        for interval in usual, 0.001001, 0.00001:
            sys.setswitchinterval(interval)
            before = sys.getswitchinterval()
            with ag.async_scope(), held_up():
                assert sys.getswitchinterval() <= min(before, 0.0005)
            assert sys.getswitchinterval() == before
        sys.setswitchinterval(usual)
        with ag.async_scope(), held_up():
            sys.setswitchinterval(0.25)
        assert sys.getswitchinterval() == 0.25
    finally:
        sys.setswitchinterval(usual)


def test_kernels_spare_a_core_only_while_python_may_want_it(executor, monkeypatch):
    monkeypatch.setattr(overlap, "_CORES", 1)
    workers = loader.state.workers
    with held_up():
        assert workers.parked == 1
        waiter = in_thread(executor.wait)
        await_waiters(1)
        assert workers.parked == 0
    waiter.result(PATIENCE)
    assert workers.parked == 0


def test_an_idle_executor_ends_its_thread_and_is_freed():
    executor = ag.Executor()
    with ag.executor_scope(executor), held_up():
        y, worker = ag.ones(2) + 1, executor._thread
    assert y.tolist() == [2, 2]
    worker.join(PATIENCE)
    with ag.executor_scope(executor):
        assert ag.sum(ag.ones(LARGE)).item() == LARGE
    executor.shutdown()
    reference = weakref.ref(executor)
    del executor
    assert reference() is None


@both_ways
def test_async_work_frees_its_memory_without_the_garbage_collector(stage):
    v, x = ag.Variable(ag.ones(LARGE)), ag.ones(LARGE)

    @stage
    def step(x):
        with ag.GradientTape() as tape:
            loss = ag.sum(ag.tanh(v * x))
        v.assign_sub(tape.gradient(loss, v))
        return x * 1

    def round():
        manager = ag.CancellationManager()
        with ag.async_scope():
            step(step(x))
        with contextlib.suppress(IndexError), ag.async_scope(), held_up():
            fail()
            step(step(x))
        with contextlib.suppress(ag.errors.CancelledError), ag.async_scope(), manager.scope(), held_up():
            step(step(x))
            manager.cancel()
        v.numpy()

    def level(rounds):
        for _ in range(rounds):
            round()
        with ag.async_scope():  # The worker has let go of all earlier nodes once this one has run.
            ag.debug.callback(lambda: None)
        return ag.debug.stats()["live_bytes"], len(gc.get_objects())

    level(3)
    gc.collect()
    gc.disable()
    try:
        (bytes_before, objects_before), (bytes_after, objects_after) = level(3), level(100)
    finally:
        gc.enable()
    assert bytes_after == bytes_before and objects_after - objects_before < 100
