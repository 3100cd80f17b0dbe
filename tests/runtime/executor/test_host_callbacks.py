"""A host callback that uses the Variables of its call acts as in plain Python, or is refused."""

import contextlib
import re

import pytest
from support import PATIENCE, counting, held_up, in_thread, needs_fast_path

import agog as ag

HERE = re.escape(__file__)


def repeat(body, times=3):
    ag.scan(lambda _, i: (body(i), (None, None))[1], None, ag.arange(times))


def when(condition, action):
    ag.cond(condition, lambda: (action(), None)[1], lambda: None)


# Each is given a Variable and a function that emits a callback.
UNSEEN = {
    "in a loop that writes": lambda v, call: repeat(lambda _: (v.assign_add(1), call())),
    "in a loop that reads": lambda v, call: repeat(lambda _: (ag.debug.callback(id, v), call())),
    "before a write": lambda v, call: (call(), v.assign_add(1)),
    "before a read": lambda v, call: (call(), v * 2),
    "between a write and a read": lambda v, call: (v.assign_add(1), call(), v * 2),
    "in a branch before a read": lambda v, call: (when(v > 0, call), v * 2),
    "in a branch that writes": lambda v, call: when(v > 0, lambda: (v.assign_add(1), call())),
    "in an inner call": lambda v, call: (ag.function(lambda: (v.assign_add(1), call()))(), v * 2),
    "in a callback's call": lambda v, call: (ag.debug.callback(ag.function(call)), v * 2),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_a_write_that_the_call_would_miss_is_refused(name):
    v = ag.Variable(1.0, name="total")

    def write():
        v.assign_add(100)

    f = ag.function(lambda: UNSEEN[name](v, lambda: ag.debug.callback(write)))
    write()  # The fast path knows this write, but must not take it in a callback.
    for _ in range(2):
        with pytest.raises(RuntimeError, match=rf"'total'.*\(at {HERE}:\d+\).*in the staged code"):
            f()
    assert v.assign_add(1).item() < 200


SEEN = {
    "after a read": lambda v, call: (v * 2, call()),
    "after a snapshot": lambda v, call: (v.value(), call())[0] * 2,
    "after a write": lambda v, call: (v.assign_add(1) * 2, call()),
    "after a loop": lambda v, call: (repeat(lambda _: v.assign_add(1)), call()),
    "in a loop after a read": lambda v, call: (v * 2, repeat(lambda _: call())),
    "in a branch after a read": lambda v, call: ag.cond(
        v > 0, lambda: (v * 2, call()), lambda: (v * 3, None)
    ),
    "in an inner call": lambda v, call: ag.function(lambda: (v.assign_add(1) * 2, call()))(),
}


@pytest.mark.parametrize("name", SEEN)
def test_a_write_after_the_last_use_stands(name):
    def outcome(scope):
        v = ag.Variable(1.0)
        f = ag.function(lambda: SEEN[name](v, lambda: ag.debug.callback(lambda: v.assign_add(100))))
        with scope():
            return [ag.tree.map(float, f()) for _ in range(2)], v.item()

    assert outcome(contextlib.nullcontext) == outcome(ag.run_functions_eagerly)


def test_a_write_to_what_only_a_tape_keeps_stands():
    v, x = ag.Variable(2.0), ag.asarray(1.0)
    f = ag.function(lambda x: (x * v, ag.debug.callback(lambda: v.assign(5)))[0])
    assert (ag.grad(f)(x).item(), v.item()) == (2, 5)


def test_draws_loads_and_items_are_writes_too():
    layer, x = ag.nn.Linear(2, 2), ag.ones(2)
    for write, use in [
        (ag.random.uniform, ag.random.uniform),
        (lambda: layer.load_state_dict(layer.state_dict()), lambda: layer(x)),
        (lambda: x.__setitem__(0, 5), lambda: x * 2),
    ]:
        with pytest.raises(RuntimeError, match="would miss the write"):
            ag.function(lambda write=write, use=use: (ag.debug.callback(write), use()))()


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_write_that_queued_work_would_miss_is_refused(is_staged):
    v = ag.Variable(1.0)

    def f():
        ag.debug.callback(lambda: v.assign(5))
        return v * 2

    with pytest.raises(RuntimeError, match="would miss the write"), ag.async_scope(), held_up():
        (ag.function(f) if is_staged else f)()
    assert v.item() == 1


READS = {
    "tolist": lambda v: v.tolist(),
    "a snapshot": lambda v: v.value(),
    "an op": lambda v: v * 2,
    "another thread": lambda v: in_thread(v.value).result(PATIENCE),
}


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("name", READS)
def test_a_callback_in_a_loop_reads_the_current_value(name, size, device):
    def outcome(scope):
        v, w, seen = ag.Variable(ag.zeros(size)), ag.Variable(0), []

        def look():
            ag.debug.callback(lambda: seen.append((READS[name](v), w.item())))

        def step(i):
            v.assign_add(1)
            when(i != 1, look)
            repeat(lambda _: (w.assign_add(1), v.assign(v * 2)), 2)
            when(i == 2, lambda: repeat(lambda _: (v.assign_add(1), look()), 2))

        with scope():
            ag.function(lambda: (repeat(step, 4), look(), repeat(step, 1)))()
        return [(ag.asarray(x).tolist(), count) for x, count in seen], v.tolist()

    assert outcome(contextlib.nullcontext) == outcome(ag.run_functions_eagerly)


def test_a_snapshot_that_is_first_read_after_the_callback_has_the_value_from_then():
    v, executor, seen = ag.Variable(0.0), ag.Executor(), []

    def look():
        with ag.executor_scope(executor):
            ag.debug.callback(seen.append, v)

    with contextlib.ExitStack() as stack:
        with ag.executor_scope(executor):
            stack.enter_context(held_up())
        repeat(lambda _: (v.assign_add(1), ag.debug.callback(look)))
    executor.shutdown()
    assert [x.item() for x in seen] == [1, 2, 3]


def test_a_variable_that_no_callback_reads_is_not_copied():
    def allocated(steps):
        v = ag.Variable(ag.zeros(10_000))

        def step(*_):
            v.assign_add(1)
            return None, ag.debug.callback(int)

        f = ag.function(lambda: ag.scan(step, None, length=steps))
        with counting() as change:
            f()
        return change["allocated_bytes"]

    assert allocated(2) == allocated(20)


@needs_fast_path
def test_a_callback_reads_on_the_fast_path():
    v = ag.Variable(1.0)
    f = ag.function(lambda: ag.debug.callback(lambda: v * 2))
    f()
    with counting() as change:
        f()
    assert change["slow_path_calls"] == 0
