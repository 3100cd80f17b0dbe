"""State that no guard can follow is refused, and the objects of other libraries are right or refused."""

import array
import datetime
import itertools
import logging
import os
import queue
import random
import threading
import time

import numpy as np
import pytest

import agog as ag
from agog.errors import TraceError

X = ag.asarray([1.0, 2.0])

UNSEEN = {
    "rng.integers(100)": "changes rng, a Generator.*ag.random",
    "legacy.rand()": "changes legacy.*ag.random",
    "np.random.rand()": "changes .*ag.random",
    "np.random.sample()": "calls sample.*ag.random",
    "np.random.default_rng().random()": "no seed.*ag.random",
    "random.random()": "calls random.*ag.random",
    "random.choice([1, 2])": "calls choice.*ag.random",
    "random.Random().random()": "no seed",
    "sum(map(rng.integers, [5, 5]))": "changes rng",
    "next(iterator)": "iterator, a list_iterator.*init_scope",
    "next(generator)": "generator, a generator.*init_scope",
    "next(counter)": "counter, a count",
    "sum(n for n, _ in zip(iterator, 'a'))": "iterator",
    "[n for n in iterator][0]": "loops over iterator",
    "time.time()": r"calls time\.time",
    "clock()": r"calls time\.perf_counter",
    "datetime.datetime.now().second": r"calls datetime\.now",
    "os.urandom(1)[0]": "urandom",
    "len(open(os.devnull).read())": "open",
}


def staged(expression):
    space = {
        "np": np,
        "random": random,
        "time": time,
        "datetime": datetime,
        "os": os,
        "clock": time.perf_counter,
    }
    space |= {
        "rng": np.random.default_rng(0),
        "legacy": np.random.RandomState(0),
        "counter": itertools.count(),
    }
    space |= {"iterator": iter([1, 2, 3]), "generator": (n for n in range(3))}
    return ag.function(eval(compile(f"lambda x: {expression}", "user.py", "eval"), space))


@pytest.mark.parametrize(("expression", "message"), UNSEEN.items(), ids=UNSEEN)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::DeprecationWarning")
def test_unseen_state_is_refused_where_the_trace_runs_it(expression, message):
    with pytest.raises(TraceError, match=message) as caught:
        staged(f"x * {expression}")(X)
    assert "user.py:1" in str(caught.value)
    assert staged(f"x * {expression} if x.ndim == 0 else x")(X) is X


def test_it_is_refused_in_the_body_of_an_eager_loop():
    rng = np.random.default_rng(0)
    with pytest.raises(TraceError, match="the body of scan changes rng"):
        ag.scan(lambda total, x: (total + rng.normal(), None), 0.0, X)


def test_a_handler_cannot_hide_the_refusal():
    @ag.function
    def f(x):
        try:
            return x * time.time()
        except Exception:
            return x

    with pytest.raises(TraceError, match="time"):
        f(X)


@pytest.mark.parametrize(
    "expression",
    [
        "np.random.default_rng(1).random()",
        "random.Random(1).random()",
        "next(iter([2]))",
        "len(os.getenv('HOME', ''))",
    ],
)
def test_what_the_body_makes_for_itself_is_no_state(expression):
    f = staged(f"x * {expression}")
    assert f(X).tolist() == f(X).tolist() == f.python_function(X).tolist() and f.trace_count == 1


def test_logging_and_init_scope_may_read_the_clock(caplog):
    logger = logging.getLogger("test")

    @ag.function
    def f(x):
        logger.warning("tracing %s", x.shape)
        with ag.init_scope():
            now = time.time()
        return x * 2, now

    assert f(X)[1] == f(X)[1] and caplog.messages == ["tracing (2,)"] and f.trace_count == 1


def test_the_clock_may_go_straight_to_output(capsys):
    assert staged("print(time.strftime('%Y')) or x")(X) is X and capsys.readouterr().out.strip().isdigit()


def test_a_trace_that_makes_variables_may_draw():
    rng, made = np.random.default_rng(0), []

    @ag.function
    def f(x):
        if not made:
            made.append(ag.Variable(rng.random(2), ag.float32))
        return x * made[0]

    expected = (X * np.random.default_rng(0).random(2).astype(np.float32)).tolist()
    assert [f(X).tolist() for _ in range(3)] == [expected] * 3


@pytest.mark.parametrize(
    "module", [np.random, random, np.random.default_rng()], ids=["NumPy", "Python", "Generator"]
)
def test_it_draws_what_plain_code_would_even_if_the_trace_starts_again(module):
    def f(state):
        if "w" not in state:
            state["w"] = ag.Variable(module.random())
        return state["w"] * 1

    def first_draws(function):
        if hasattr(module, "seed"):
            module.seed(0)
        else:
            module.bit_generator.state = np.random.default_rng(0).bit_generator.state
        return function({}).item(), module.random()

    assert first_draws(ag.function(f)) == first_draws(f)


def test_a_function_that_deals_with_threads_is_traced_for_each_call():
    results = queue.Queue()

    @ag.function
    def f(x):
        (thread := threading.Thread(target=results.put, args=[results.qsize()])).start()
        thread.join()
        return x * results.qsize()

    with pytest.warns(UserWarning, match="because it deals with other threads"):
        assert [f(X)[0].item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_a_generator_cannot_be_kept():
    with pytest.raises(TraceError, match="makes a generator and keeps or returns it"):
        ag.function(lambda x: (row for row in x))(X)


def test_a_sparse_array_is_guarded_and_scipy_may_not_draw():
    sparse, stats = pytest.importorskip("scipy.sparse"), pytest.importorskip("scipy.stats")
    a = sparse.csr_array(np.eye(2, dtype=np.float32))
    f = ag.function(lambda x: a.toarray() @ x * float(stats.norm.cdf(0)))
    assert f(X).tolist() == f(X).tolist() == [0.5, 1] and f.trace_count == 1
    a.data[0] = 4
    assert f(X).tolist() == [2, 1]
    g = ag.function(lambda x: x * float(a.max()))  # SciPy notes in the array that its indices are sorted.
    assert [g(X).tolist() for _ in range(4)] == [[4, 8]] * 4 and g.trace_count == 2
    with pytest.raises(TraceError, match=r"ag\.random"):
        ag.function(lambda x: x * stats.norm.rvs())(X)


def test_a_buffer_is_a_run_time_argument():
    f, data = ag.function(lambda x: x * 2), array.array("f", [0, 0])
    for data[0] in 1, 2, 3:
        assert f(data).tolist() == f(memoryview(data)).tolist() == [2 * data[0], 0]
    assert f.trace_count == 1


@pytest.mark.parametrize("read", [lambda view: view[0], sum, lambda view: view.tolist()[0]])
def test_a_captured_buffer_may_change(read):
    view = memoryview(array.array("f", [0]))
    f = ag.function(lambda x: x * read(view))
    for view[0] in 1, 2:
        assert f(X).tolist() == (X * view[0]).tolist()


def test_seeding_numpy_and_loading_happen_on_each_call(tmp_path):
    path = str(tmp_path / "w.npz")
    seed, load = ag.function(lambda: np.random.seed(3)), ag.function(lambda: ag.load(path)["w"])
    assert len({(seed(), np.random.rand()) for _ in range(2)}) == 1
    for w in X, -X:
        ag.save(path, {"w": w})
        assert load().tolist() == w.tolist()


@pytest.mark.slow
def test_pytorchs_tensors_are_read_on_each_call():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.arange(16.0)), batch_size=2)
    weight = torch.ones(2)
    f = ag.function(lambda batch: (batch[0] * ag.asarray(weight)).sum())
    assert [f(batch).item() for batch in loader] == list(range(1, 30, 4))
    reused = [torch.ones(2)]
    for _ in range(3):
        reused[0] += 1
        weight *= 2
        assert f(reused).item() == (reused[0] * weight).sum().item()
    assert f.trace_count == 1
    for draw in (
        lambda x: x * float(torch.rand(())),
        lambda x: x * len(next(iter(loader))),
        lambda x: weight.add_(1),
    ):
        with pytest.raises(TraceError):
            ag.function(draw)(X)
