"""Loops as they run: Variables, draws, prints, failures, memory, and interruption."""

import random
import re
import threading

import numpy as np
import pytest
from support import assert_same_bits, counting, run_python

import agog as ag
from agog.passes.manager import stages
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.linker import Linker
from agog.runtime.devices.hardware import HOST


class Effects:
    """A random program of nested control flow that reads, writes, draws, logs and may fail. The draws of
    its steps depend on their place alone, so that tracing a body and running it give one program."""

    def __init__(self, seed):
        self.seed, self.size, self.log = seed, (2, 5, 40)[seed % 3], []
        self.variables = [ag.Variable(ag.arange(self.size) + number) for number in range(3)]

    def block(self, path, values, depth):
        values = list(values)
        for number in range(random.Random(f"{self.seed} {path}").randint(1, 5)):
            values.append(self.step(f"{path}.{number}", values, depth))
        return values[-2:]

    def step(self, path, values, depth):
        draw = random.Random(f"{self.seed} step {path}")
        (v, w), (a, b) = draw.choices(self.variables, k=2), draw.choices(values, k=2)
        i = a[0] % self.size

        def inner(name, state):
            return self.block(path + name, [b, *state], depth + 1)

        match draw.randrange(13 if depth < 2 else 9):
            case 0:
                return draw.choice([v.value(), v[::-1]])
            case 1:
                return v.assign(a + w).value()
            case 2:
                v[i] = w[-1] + 1
            case 3:
                v.assign(w[::-1])
            case 4:
                ag.debug.callback(lambda *xs: self.log.append((path, xs)), a, v)
            case 5:
                return ag.random.randint(0, 100, self.size)
            case 6:
                return a.at[i].add(b[-1 - i]) + v
            case 7:
                return a + b[a[1] % 30 // 29 * 99]  # which fails now and then
            case 8:
                return a.at[i].set(a[0])
            case 9:
                return sum(ag.cond(i % 2 == 0, lambda: inner("t", [a]), lambda: inner("f", [a])))
            case 10:
                state, rows = ag.scan(lambda s, _: (inner("s", s), s[0]), [a, b], length=3)
                return state[1] + rows[1]
            case 11:
                loop = ag.while_loop(
                    lambda s: s[0] < i % 3, lambda s: (s[0] + 1, inner("w", s[1])), (0, [a, b])
                )
                return sum(loop[1])
            case 12:
                return sum(ag.checkpoint(inner)("c", [a]))
        return a + b

    def __call__(self, x):
        return ag.scan(lambda s, _: (self.block("", s, 0), None), [x, x * 7], length=3)[0]

    def outcome(self, function):
        ag.random.seed(self.seed)
        try:
            result = [x.tolist() for x in function(ag.arange(self.size) * 3 + self.seed)]
        except IndexError as error:
            result = str(error).partition(" (at")[0]
        log = [(path, [x.tolist() for x in xs]) for path, xs in self.log]
        return result, log, [v.tolist() for v in self.variables], ag.random.get_state().item()


@pytest.mark.parametrize("seed", range(30))
def test_effects_and_failures_are_those_of_python_loops(seed):
    plain, compiled = Effects(seed), Effects(seed)
    with ag.run_functions_eagerly():
        expected = plain.outcome(plain)
    assert compiled.outcome(ag.function(lambda x: compiled(x)) if seed % 2 else compiled) == expected


@pytest.mark.parametrize("size", [1, 100])
def test_an_index_error_leaves_the_writes_before_it(size):
    before, after, x = ag.Variable(ag.zeros(size)), ag.Variable(ag.zeros(size)), ag.ones(3)

    def step(i, _):
        before.assign_add(1)
        after.assign_add(x[i])
        return i + 1, None

    with pytest.raises(IndexError, match=f"index 3 is out of bounds.*{re.escape(__file__)}"):
        ag.function(lambda: ag.scan(step, 0, length=10))()
    assert before.tolist() == [4] * size and after.tolist() == [3] * size


def test_a_condition_may_write_and_draw():
    tests = ag.Variable(0)
    ag.random.seed(1)
    expected = next(n for n in range(1, 1000) if ag.random.uniform() > 0.9)
    ag.random.seed(1)
    steps = ag.while_loop(lambda _: (tests.assign_add(1), ag.random.uniform() <= 0.9)[1], lambda n: n + 1, 0)
    assert tests.item() == expected == steps.item() + 1


def test_a_branch_may_return_the_variable_that_it_writes():
    v, x = ag.Variable(ag.zeros(2)), ag.full(2, 9.0)

    def step(_, i):
        first = ag.cond(i == 1, lambda: v.assign_add(1), lambda: x)
        second = ag.cond(i == 1, lambda: v.assign_add(1), lambda: v)
        v.assign_add(10)
        return None, ag.stack([first[0], second[0]])

    assert ag.scan(step, None, ag.arange(3))[1].tolist() == [[9, 0], [11, 12], [9, 22]] and v[0] == 32


def test_a_snapshot_outlives_the_writes_of_a_loop():
    v = ag.Variable(ag.zeros(100))
    old = v.value()
    ag.scan(lambda c, _: (v.assign_add(1) is None, None), False, length=3)
    assert not old.numpy().any() and v.tolist() == [3] * 100


def test_prints_come_in_order_also_from_a_cached_plan(own_cache):
    program = """
        import agog as ag

        def step(total, x):
            ag.debug.print("at {}", x)
            ag.cond(x > 0, lambda: ag.debug.print("yes"), lambda: ag.debug.print("no"))
            return total + x, None

        def run(xs):
            ag.scan(lambda c, x: (ag.debug.print("never"), None), None, xs[:0])
            ag.cond(False, lambda: ag.debug.print("never"), lambda: None)
            ag.debug.print("sum", ag.scan(step, 0, xs)[0])

        ag.function(run)(ag.asarray([0, 5]))
        print(ag.debug.stats()["kernels_compiled"] > 0)
    """
    for compiled in True, False:
        assert run_python(program, AGOG_CACHE_DIR=own_cache) == f"at 0\nno\nat 5\nyes\nsum 5\n{compiled}\n"


def test_an_error_in_a_host_call_ends_the_loop():
    steps = ag.Variable(0)

    def step(i):
        steps.assign_add(1)
        ag.debug.callback(lambda i: 1 / (5 - i.item()), i)
        return i + 1

    with pytest.raises(ZeroDivisionError):
        ag.while_loop(lambda i: True, step, 0)
    assert steps.item() == 6


def test_a_step_allocates_nothing():
    def allocated(steps):
        w, x = ag.eye(200), ag.ones((200, 200))
        run = ag.function(lambda x: ag.scan(lambda x, _: (ag.nn.softmax(x @ w), None), x, length=steps)[0])
        with counting() as change:
            np.testing.assert_allclose(run(x), 1 / 200, rtol=1e-5)
        return change["allocated_bytes"]

    assert allocated(2) == allocated(50)


def fill(x, i):
    return x.at[i].set(x[i - 1] + 1)


def write_item(x, i):
    TABLE[i] = TABLE[i - 1] + 1
    TABLE[i - 1] = 0
    return x


TABLE = ag.Variable(ag.zeros((1000, 4)))
UPDATES = {
    "from a neighbour": fill,
    "a swap": lambda x, i: x.at[i].set(x[0]).at[0].set(x[i]),
    "add": lambda x, i: x.at[i].add(1.0),
    "a column": lambda x, i: x.at[:, i % 4].set(2.0),
    "one element": lambda x, i: x.at[i, i % 4].set(x[0, 0]),
    "an array of indices": lambda x, i: x.at[ag.stack([i, i + 1])].add(x[ag.stack([i, i - 1])]),
    "a window": lambda x, i: ag.dynamic_update_slice(x, ag.dynamic_slice(x, i + 1, 2), i),
    "in a branch": lambda x, i: ag.cond(i % 2 == 0, fill, lambda x, i: x, x, i),
    "in both branches": lambda x, i: ag.cond(i % 2 == 0, lambda: fill(x, i), lambda: x.at[0].add(1.0)),
    "in an inner loop": lambda x, i: ag.scan(lambda x, j: (fill(x, i + j), None), x, ag.arange(2))[0],
    "a variable": write_item,
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_loop_updates_its_state_in_place(name):
    def run(x):
        return ag.scan(lambda x, i: (x[i, 0], UPDATES[name](x, i))[::-1], x, ag.arange(1, 9))

    x, staged = ag.arange(4000.0).reshape(1000, 4), ag.function(run)
    text = staged.trace(x).ir("buffers")
    assert not re.search(r"buffer\.alloc .*<1000x4xf32>", text[text.index("buffer.for") :])
    with ag.run_functions_eagerly():
        expected = run(x)
    ag.tree.map(assert_same_bits, staged(x), expected)


def test_a_loop_over_small_tensors_is_one_kernel():
    def run(y):
        return ag.scan(lambda y, _: (y.at[:2].add(ag.stack([ag.sin(y[1]), -y @ y])), y), y, length=100)

    def inner_steps(size):
        *_, (_, buffers) = stages(ag.function(run).trace(ag.ones(size)).graph, Boundary(((1,),)))
        return Linker(buffers, HOST.target).link().inner_steps

    assert not inner_steps(2) and inner_steps(200)


def forever(size, counter=None):
    def step(x):
        if counter is not None:
            counter.assign_add(1)
        return ag.while_loop(lambda y: y[0] < 0.5, lambda y: y + 1, ag.cos(x))

    return ag.function(lambda: ag.while_loop(lambda x: x[0] < 2, step, ag.zeros(size)))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("size", [1, 100_000])
def test_cancelling_stops_a_loop_and_its_writes_stand(size, is_async):
    manager, counter = ag.CancellationManager(), ag.Variable(0)
    run, started = forever(size, counter), threading.Event()

    @ag.function
    def announced():
        ag.debug.callback(started.set)
        return run()

    thread = threading.Thread(target=lambda: (started.wait(), threading.Event().wait(0.2), manager.cancel()))
    thread.start()
    with pytest.raises(ag.errors.CancelledError), ag.executor_scope(ag.Executor(is_async)), manager.scope():
        announced().numpy()
    thread.join()
    assert (ag.ones(2) + 1).tolist() == [2, 2] and counter.item() > 0


@pytest.mark.parametrize("call", ["run()", "ag.grad(lambda x: loop(x)[0])(start)", "in_queue()"])
def test_ctrl_c_stops_a_loop(call):
    program = f"""
        import os, signal, threading
        import agog as ag

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts by ignoring it.
        start, limit = ag.zeros(3), ag.Variable(0.0)
        def loop(x):
            return ag.while_loop(lambda x: x[0] < limit, ag.sin, x)
        run = ag.function(lambda: loop(start))
        def in_queue():
            with ag.async_scope():
                run()

        for _ in range(2):
            {call}
        limit.assign(1)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            {call}
        except KeyboardInterrupt:
            print((start + 1).tolist())
    """
    assert run_python(program) == "[1.0, 1.0, 1.0]\n"


def test_exit_is_clean_while_loops_run():
    program = """
        import threading, time
        import agog as ag

        counter = ag.Variable(0)
        def step(x):
            counter.assign_add(1)
            return x
        run = ag.function(lambda: ag.while_loop(lambda x: x == 0, step, 0))
        spin = ag.function(lambda: ag.while_loop(lambda x: x == 0, ag.sin, 0.0))
        threading.Thread(target=spin, daemon=True).start()
        with ag.executor_scope(ag.Executor()):
            run()
        time.sleep(1)
        print("done")
    """
    assert run_python(program) == "done\n"


def test_threads_run_loops_at_once_and_lose_no_short_update():
    counter, results = ag.Variable(0), {}

    @ag.function
    def run(n):
        counter.assign_add(1)
        return ag.while_loop(
            lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + s[0]), (0, ag.zeros(50, ag.int64))
        )[1]

    def work(n):
        results[n] = {run(ag.asarray(n))[0].item() for _ in range(200)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(100, 108)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: {n * (n - 1) // 2} for n in range(100, 108)} and counter.item() == 1600
