"""The thread pool, Python threads, fork and exit."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, in_thread, needs_fork, run_python

import agog as ag

DIGEST = """
    import hashlib
    import agog as ag

    x = ag.random.normal((700, 900), key=ag.random.key(1))
    results = x, ag.sum(x), ag.sum(x, axis=0), ag.nn.softmax(x), x @ x.T, x[0] @ x.T
    print(hashlib.sha256(b"".join(result.numpy().tobytes() for result in results)).hexdigest())
"""


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_threads():
    assert len({run_python(DIGEST, AGOG_THREADS=str(threads)) for threads in (1, 2, 7)}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="counting threads needs /proc")
@pytest.mark.parametrize("work", ["a * a", "2.0 * a", "a.sum()"])
def test_cheap_kernels_are_shared_among_threads_from_the_same_size(work):
    program = f"""
        import os
        import numpy as np
        import agog as ag

        for size in 70_000, 80_000:
            a = ag.from_dlpack(np.ones(size, "float32"))
            before = len(os.listdir("/proc/self/task"))
            {work}
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(program, AGOG_THREADS="2").split() == ["0", "1"]


@pytest.mark.skipif(sys.platform != "linux", reason="counting threads needs /proc")
def test_workers_start_with_the_first_large_kernel():
    program = """
        import os
        import numpy

        def threads():
            return len(os.listdir("/proc/self/task"))

        start = threads()
        import agog as ag
        ag.configure(threads=3)
        ag.ones(10)
        print(threads() - start)
        ag.ones(10**7)
        print(threads() - start)
    """
    assert run_python(program).split() == ["0", "2"]


def test_settings_are_checked_and_then_fixed():
    program = """
        import os
        import agog as ag

        def error(call):
            try:
                call()
            except Exception as error:
                print(type(error).__name__)

        error(lambda: ag.ones(2))
        error(lambda: ag.configure(threads=0))
        error(lambda: ag.configure(default_float=ag.int32))
        ag.configure(threads=1, default_float=ag.float64)
        print(ag.ones(2).dtype, (ag.arange(2) / 2).dtype, ag.asarray(0.1).item())
        error(lambda: ag.configure(default_float=ag.float32))
    """
    expected = ["ValueError"] * 3 + ["float64", "float64", "0.1", "RuntimeError"]
    assert run_python(program, AGOG_THREADS="many").split() == expected


@pytest.mark.filterwarnings("ignore:.*retraced")
def test_many_threads_compute_and_take_gradients_at_once():
    staged = ag.function(lambda x: ag.sum(x * x))

    def work(number):
        for size in [10, 300_000 + number] * 10:
            x = ag.full(size, float(number))
            with ag.GradientTape() as tape:
                tape.watch(x)
                y = staged(x) + ag.sum(x)
            np.testing.assert_array_equal(tape.gradient(y, x), np.full(size, 2 * number + 1))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [None] * 8


def test_updates_from_many_threads_are_neither_lost_nor_seen_half_done():
    v = ag.Variable(ag.zeros(400_000))

    def work(_):
        spreads = []
        for _ in range(50):
            v.assign_add(1.0)
            snapshot = v * 1.0
            spreads.append((snapshot.max() - snapshot.min()).item())
        return max(spreads)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0] * 4
    assert v.min().item() == v.max().item() == 200


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.slow
@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.filterwarnings("ignore:.*retraced")
@pytest.mark.parametrize("setup", ["sync", "own", "shared", "mixed"])
def test_eight_threads_trace_tape_and_run_at_once(setup):
    shared, barrier = ag.Executor(max_pending=5), threading.Barrier(8)
    scopes = {
        "sync": contextlib.nullcontext,
        "own": ag.async_scope,
        "shared": lambda: ag.executor_scope(shared),
    }
    total, common = ag.Variable(ag.zeros(100_000)), ag.function(lambda x: ag.sum(x * x))

    def work(number):
        scope, mine = scopes.get(setup) or [*scopes.values()][number % 3], ag.Variable(0.0)
        barrier.wait(PATIENCE)
        with scope():
            for turn in range(20):
                x = ag.full((3, 100_000)[turn % 2] + turn // 8, float(number))
                if turn % 5 == 0:
                    scaled = ag.function(lambda x, turn=turn: ag.grad(common)(x) * float(turn))
                    factor = turn
                with ag.GradientTape() as tape:
                    tape.watch(x)
                    y = common(x) + ag.sum(scaled(x))
                gradient = tape.gradient(y, x)
                total.assign_add(1.0)
                mine.assign(mine * 0.0 + gradient[0])
                snapshot = total.value()
                if turn % 3 == 0:
                    ag.async_wait()
                if turn % 2:
                    assert snapshot.min().item() == snapshot.max().item() > turn
                    assert np.unique(gradient.numpy()).tolist() == [mine.item()] == [2 * (number + factor)]

    for future in [in_thread(work, number) for number in range(8)]:
        future.result(5 * PATIENCE)
    shared.shutdown()
    assert np.unique(total.numpy()).tolist() == [160]


def test_a_tape_and_a_trace_belong_to_their_thread():
    x, seen = ag.asarray(2.0), []

    def elsewhere():
        thread = threading.Thread(target=lambda: seen.append((ag.executing_eagerly(), x * x)))
        thread.start()
        thread.join()

    with ag.GradientTape() as tape:
        tape.watch(x)
        ag.function(elsewhere)()
        elsewhere()
    assert [(eager, y.item()) for eager, y in seen] == [(True, 4.0)] * 2
    assert tape.gradient(seen[1][1], x) is None


@needs_fork
def test_a_forked_child_computes_with_workers_of_its_own():
    program = """
        import os, signal
        import agog as ag

        x = ag.ones(10**6)
        x + x
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if ag.sum(ag.maximum(x + x, 3)).item() == 3e6 else 1)
        print(os.waitpid(child, 0)[1], ag.sum(x + x).item())
    """
    assert run_python(program, AGOG_THREADS="3").split() == ["0", "2000000.0"]


@needs_fork
@pytest.mark.parametrize(("start", "distinct"), [("ag.random.uniform()", 3), ("ag.random.seed(0)", 1)])
def test_forked_children_draw_their_own_numbers_unless_the_stream_was_seeded(start, distinct):
    program = f"""
        import os
        import agog as ag

        {start}
        for _ in range(2):
            if not os.fork():
                break
            os.wait()
        print(ag.random.randint(0, 2**62).item(), flush=True)
    """
    assert len(set(run_python(program).split())) == distinct


def test_exit_is_clean_while_daemon_threads_compute():
    program = """
        import threading
        import agog as ag

        def spin(started):
            x = ag.ones(10**6)
            while True:
                ag.exp(x)
                started.set()

        for _ in range(3):
            threading.Thread(target=spin, args=[started := threading.Event()], daemon=True).start()
            started.wait()
        print("done")
    """
    assert run_python(program) == "done\n"
