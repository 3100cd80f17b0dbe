"""Calls that write the same Variable take turns. Calls that share none do not wait for each other."""

import contextlib
import io
import operator
import sys
import threading

import numpy as np
import pytest
from support import (
    PATIENCE,
    counting,
    eventually,
    in_thread,
    needs_fast_path,
    needs_fork,
    needs_signals,
    run_python,
)

import agog as ag
from agog.runtime.executor import writers


def in_threads(count, work):
    barrier = threading.Barrier(count)
    futures = [in_thread(lambda n: (barrier.wait(PATIENCE), work(n))[1], n) for n in range(count)]
    return [future.result(PATIENCE) for future in futures]


def await_writers(count):
    eventually(lambda: len(writers._waiting) == count)


@contextlib.contextmanager
def being_updated(*variables):
    """Inside, another thread has read the Variables, and has yet to add 1 to each."""
    inside, leave = threading.Event(), threading.Event()

    @ag.function
    def update():
        new = [v + 1 for v in variables]
        ag.debug.callback(lambda: (inside.set(), leave.wait(PATIENCE)))
        for v, value in zip(variables, new, strict=True):
            v.assign(value)

    future = in_thread(update)
    assert inside.wait(PATIENCE)
    try:
        yield
    finally:
        leave.set()
        future.result(PATIENCE)


def walk(steps, count):
    def step(position, _):
        count.assign_add(1)
        return position + ag.random.normal(dtype=ag.float64), None

    return ag.scan(step, ag.zeros((), ag.float64), length=steps)[0]


@pytest.mark.slow
def test_long_samplers_on_the_global_stream_draw_what_they_would_one_after_another():
    count, steps = ag.Variable(0), 3_000_000
    sample = ag.function(lambda: walk(steps, count))
    ag.random.seed(0)
    expected = {sample().item() for _ in range(8)}
    ag.random.seed(0)
    found = in_threads(4, lambda _: [sample().item() for _ in range(2)])
    assert len(expected) == 8 and set(np.ravel(found)) == expected and count.item() == 16 * steps


@pytest.mark.slow
def test_layers_that_threads_make_while_tracing_get_numbers_that_nothing_else_draws():
    def weights(layers):
        return [x.weight.item() for x in layers]

    def make(pause, stage=ag.function):
        layers = []

        @stage
        def f(x):
            if not layers:
                layers.append(ag.nn.Linear(1, 1))
                with ag.init_scope():
                    pause()
                layers.append(ag.nn.Linear(1, 1))
            return layers[1](layers[0](x))

        f(ag.ones(1))
        return weights(layers)

    barrier, eager = threading.Barrier(3), []

    def pause():
        barrier.wait(PATIENCE)
        eager.extend(in_thread(make, int, lambda f: f).result(PATIENCE))

    assert len({*np.ravel(in_threads(3, lambda _: make(pause))), *eager, *make(int)}) == 14
    alone = [
        (ag.random.seed(0), make(int, stage), make(int, stage))[1:] for stage in (ag.function, lambda f: f)
    ]
    assert alone[0] == alone[1]


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


UPDATES = {
    "a host fallback": lambda v: v.assign_add(ag.linalg.det(ag.eye(2) + 0j * v).real),
    "a callback": lambda v: (old := v + 1, ag.debug.callback(lambda: None), v.assign(old)),
    "a print": lambda v: (old := v + 1, ag.debug.print(old, file=io.StringIO()), v.assign(old)),
    "a loop": lambda v: v.assign(
        ag.scan(lambda c, _: (ag.maximum(ag.sin(c), c), None), v + 1, length=9999)[0]
    ),
    "threaded kernels": lambda v: v.assign(ag.max(ag.tanh(ag.zeros(300_000) * v)) + v + 1),
    "a nested call": lambda v: ag.function(UPDATES["a host fallback"])(v),
}


@pytest.mark.slow
@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.parametrize("name", UPDATES)
def test_no_update_is_lost_in_any_mix_of_modes(name):
    v, update, shared = ag.Variable(0.0), ag.function(UPDATES[name]), ag.Executor(max_pending=2)
    scopes = [
        *[contextlib.nullcontext] * 3,
        lambda: ag.executor_scope(shared),
        ag.CancellationManager().scope,
        ag.profile,
    ]

    def work(number):
        with scopes[number]():
            for _ in range(30):
                update(v)
                v.assign_add(1)

    in_threads(len(scopes), work)
    shared.shutdown()
    assert v.item() == 360


@pytest.mark.slow
@pytest.mark.usefixtures("frequent_switches")
def test_no_update_or_draw_is_lost_on_a_gpu(gpus):
    with ag.device("cuda"):
        v = ag.Variable(0.0)

    @ag.function
    def update():
        ag.scan(lambda c, _: (v.assign_add(1) is None, None), False, length=2)
        return ag.random.randint(0, 2**62) + 0 * v.astype(ag.int64)

    def work(_):
        return [(update().item(), v.assign_add(1))[0] for _ in range(5)]

    assert len(set(np.ravel(in_threads(3, work)))) == 15 and v.item() == 45


class Model(ag.nn.Module):
    def __init__(self, v):
        self.v = v


def in_async_mode(v):
    with ag.async_scope():
        ag.debug.callback(lambda: None)
        v.assign_add(10)


WRITES = {
    "assign": (lambda v: v.assign(7), 7),
    "assign_add": (lambda v: v.assign_add(10), 13),
    "an item": (lambda v: v.__setitem__(..., 7), 7),
    "an operator": (lambda v: operator.ipow(v, 2), 9),
    "an eager loop": (lambda v: ag.scan(lambda c, _: (v.assign_add(5) is None, None), False, length=2), 13),
    "async mode": (in_async_mode, 13),
    "an optimiser": (lambda v: ag.optim.SGD([v], lr=1.0).step([ag.asarray(-10.0)]), 13),
    "loading": (lambda v: Model(v).load_state_dict({"v": 7.0}), 7),
    "converting": (lambda v: Model(v).to(ag.float64), 3),
}


@pytest.mark.parametrize("name", WRITES)
def test_every_kind_of_write_waits_its_turn_and_a_read_does_not(name):
    v, (write, expected) = ag.Variable(2.0), WRITES[name]
    write(ag.Variable(2.0))
    with being_updated(v):
        future = in_thread(write, v)
        await_writers(1)
        assert v.item() == (v + 0).item() == 2
    future.result(PATIENCE)
    assert v.item() == expected and v.dtype is (ag.float64 if name == "converting" else ag.float32)


@pytest.mark.parametrize("name", ["pow", "matmul", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"])
def test_an_in_place_operator_is_one_op(name):
    start, other, seen = np.array([[6, 7], [8, 9]]), np.array([[1, 2], [3, 2]]), []
    v, apply = ag.Variable(start), getattr(operator, f"i{name}")
    with ag.op_callback(lambda op_type, *_, **__: seen.append(op_type)):
        assert apply(v, other) is v
    assert seen == [f"assign_{name}"] and v.tolist() == apply(start, other).tolist()


def test_threads_with_their_own_state_are_in_their_loops_at_once():
    barrier = threading.Barrier(4)

    @ag.function
    def sample(count, key):
        def step(key, _):
            count.assign_add(1)
            ag.debug.callback(lambda: barrier.wait(PATIENCE))
            return ag.random.split(key)[0], ag.random.normal(key=key)

        return ag.scan(step, key, length=3)[1]

    counts = [ag.Variable(0) for _ in range(4)]
    chains = in_threads(4, lambda n: sample(counts[n], ag.random.key(n)).tolist())
    assert len(set(np.ravel(chains))) == 12 and [count.item() for count in counts] == [3] * 4


def test_a_variable_is_free_after_the_last_write_of_a_call():
    count, barrier = ag.Variable(0), threading.Barrier(3)

    @ag.function
    def draw():
        count.assign_add(1)
        number = ag.random.randint(0, 2**62)
        ag.debug.callback(lambda: barrier.wait(PATIENCE))
        return number

    assert len(set(in_threads(3, lambda _: draw().item()))) == count.item() == 3


def test_a_draw_does_not_wait_for_a_loop_that_drew_only_before_it():
    manager, started = ag.CancellationManager(), ag.Variable(False)

    @ag.function
    def forever():
        started.assign(True)
        return ag.while_loop(lambda x: x < 2, ag.cos, ag.random.uniform())

    future = in_thread(manager.scope()(forever))
    try:
        eventually(started.item)
        assert 0 <= in_thread(ag.random.uniform).result(PATIENCE).item() < 1
    finally:
        manager.cancel()
    assert isinstance(future.exception(PATIENCE), ag.errors.CancelledError)


@pytest.mark.usefixtures("frequent_switches")
def test_variables_may_be_passed_in_opposite_orders():
    pair, update = (ag.Variable(0.0), ag.Variable(0.0)), UPDATES["a callback"]
    both = ag.function(lambda first, second: (update(first), update(second)))
    in_threads(4, lambda n: [both(*pair[:: (-1) ** n]) for _ in range(50)])
    assert [v.item() for v in pair] == [200, 200]


def test_a_thread_that_has_waited_long_goes_before_one_that_comes_later():
    v, later = ag.Variable(0.0), ag.function(UPDATES["a callback"])
    ag.Variable(0.0).__imul__(2)
    later(ag.Variable(0.0))
    with being_updated(v):
        future = in_thread(v.__imul__, 2)
        eventually(lambda: v._next_writer)
    later(v)
    assert future.result(PATIENCE).item() == 3


def test_a_callback_goes_before_a_thread_that_waits_for_its_call():
    v, w = ag.Variable(0.0), ag.Variable(0.0)
    both, futures = ag.function(lambda: (v.assign(v * 2), w.assign(w * 2))), []

    def interrupt():
        futures.append(in_thread(both))
        eventually(lambda: w._next_writer)
        w.assign_add(5)

    in_thread(ag.function(lambda: (ag.debug.callback(interrupt), v.assign_add(1)))).result(PATIENCE)
    futures[0].result(PATIENCE)
    assert (v.item(), w.item()) == (2, 10)


def test_callbacks_that_wait_for_each_other_are_an_error_and_no_deadlock():
    pair, barrier = (ag.Variable(0.0), ag.Variable(0.0)), threading.Barrier(2)

    def work(number):
        own, other = pair[number], pair[1 - number]

        @ag.function
        def update():
            ag.debug.callback(lambda: (barrier.wait(PATIENCE), other.assign_add(100)))
            own.assign_add(1)

        try:
            update()
        except RuntimeError as error:
            assert "is waiting for a Variable that this thread is updating" in str(error)
            return 0
        return 1

    first, second = in_threads(2, work)
    assert first + second < 2 and [v.item() for v in pair] == [first + 100 * second, second + 100 * first]


def test_a_callback_that_waits_for_a_writer_is_an_error_and_no_deadlock(monkeypatch):
    monkeypatch.setattr(writers, "CALLBACK_SECONDS", 0.05)
    v = ag.Variable(0.0, name="total")
    with being_updated(v), pytest.raises(RuntimeError, match=r"'total' \(at .*test_writers.*host callback"):
        v.assign_add(10)
    assert v.assign_add(10).item() == 11


@pytest.mark.parametrize("is_async", [False, True])
def test_a_wait_for_a_turn_can_be_cancelled(is_async):
    v, manager = ag.Variable(0.0), ag.CancellationManager()

    def write():
        with ag.executor_scope(ag.Executor(is_async)), manager.scope():
            v.assign_add(10)

    with being_updated(v):
        future = in_thread(write)
        eventually(lambda: v._next_writer)
        manager.cancel()
        assert isinstance(future.exception(PATIENCE), ag.errors.CancelledError)
    assert v.assign_add(1).item() == 2 and not writers._waiting


@pytest.mark.parametrize("error", [IndexError, MemoryError])
def test_a_call_that_fails_leaves_its_variables_free(error):
    v, size = ag.Variable(0.0), 3 if error is IndexError else 10**14
    with pytest.raises(error):
        ag.function(lambda i: (x := ag.cumulative_sum(ag.ones(size)), v.assign(x[i])))(ag.asarray(5))
    assert in_thread(v.assign_add, 1).result(PATIENCE).item() == 1


@needs_fast_path
def test_a_call_that_nothing_holds_up_stays_on_the_fast_path():
    v, other = ag.Variable(0.0), ag.Variable(0.0)
    update = ag.function(lambda: [UPDATES[name](v) for name in ("a host fallback", "a callback")])
    update()
    with being_updated(other), counting() as change:
        update()
    assert change["slow_path_calls"] == 0 and v.item() == 4


ENDLESS = f"""
        import gc, os, signal, threading, time, warnings
        import agog as ag
        from agog.runtime.executor import writers

        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of a fork with threads.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm({PATIENCE})
        v = ag.Variable(1)  # The loop makes it 2 before its first step.
        endless = ag.function(lambda: ag.while_loop(lambda _: v.assign_add(1) > 0, ag.sin, 0.0))

        def when(condition, action):
            while not condition():
                time.sleep(0.001)
            action()
"""


@needs_fork
@pytest.mark.slow
def test_ctrl_c_fork_and_exit_while_another_thread_holds_a_variable():
    program = """
        class Last:
            def __del__(self, v=v, write=os.write):
                write(1, b"%d" % v.assign(5).item())

        ag.Variable(1).assign(5).item()
        threading.Thread(target=endless, daemon=True).start()
        when(lambda: v.item() == 2, lambda: None)
        interrupt = lambda: os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=when, args=(lambda: writers._waiting, interrupt)).start()
        try:
            v.assign(0)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        if not (child := os.fork()):
            signal.alarm(60)
            (thread := threading.Thread(target=v.assign_add, args=[1])).start()
            thread.join()
            os._exit(v.assign_add(1).item())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        gc.disable()
        garbage = Last()  # It is collected at exit, once daemon threads have stopped.
        garbage.cycle = garbage
        del garbage
    """
    assert run_python(ENDLESS + program).split() == ["interrupted", "4", "5"]


@needs_signals
@pytest.mark.slow
def test_a_signal_handler_cannot_write_what_the_loop_that_it_interrupts_writes():
    program = """
        signal.signal(signal.SIGUSR1, lambda *_: v.assign(0))
        interrupt = lambda: os.kill(os.getpid(), signal.SIGUSR1)
        threading.Thread(target=when, args=(lambda: v._writer, interrupt)).start()
        try:
            endless()
        except RuntimeError as error:
            print(error, v.item() > 1)
    """
    output = run_python(ENDLESS + program)
    assert "signal handler interrupts" in output and output.endswith("True\n")
