"""Warmed-up calls stay in native code, and give what the slow path gives."""

import gc
import sys
import weakref

import numpy as np
import pytest
from support import counting, needs_fast_path, run_python

import agog as ag

A = ag.asarray([[1.0, 2.0], [3.0, 4.0]])
ROWS = ag.asarray(np.arange(200.0).reshape(100, 2))
TOTAL = ag.function(lambda parts: sum(parts.values()))

CALLS = {
    "operator": lambda i: A + A,
    "reflected scalar": lambda i: (i + 0.25) * A,
    "comparison": lambda i: i < A,
    "keyword": lambda i: ag.sum(A, axis=0, keepdims=True),
    "method": lambda i: A.mean(axis=(0, 1)),
    "scalar by keyword": lambda i: ag.clip(A, min=i + 0.5),
    "dtype": lambda i: ag.astype(A, np.int8),
    "NumPy operand": lambda i: np.full(2, i, np.float32) + A,
    "NumPy scalar": lambda i: A * np.float32(i),
    "int index": lambda i: ROWS[i],
    "negative index": lambda i: ROWS[-1 - i, 1],
    "NumPy index": lambda i: ROWS[np.int64(i)],
    "moving slice": lambda i: ROWS[i : i + 8],
    "update": lambda i: ROWS.at[i].add(1.5 + i),
    "list of tensors": lambda i: ag.concat([A, A, A], axis=1),
    "several results": lambda i: ag.unstack(A),
    "fresh strings": lambda i: TOTAL({f"w{n}": A for n in range(2)}),
    "shape": lambda i: ag.zeros((2, 3)),
    "random": lambda i: ag.random.normal((3,)),
}


@needs_fast_path
@pytest.mark.parametrize("name", CALLS)
def test_a_warm_call_takes_no_slow_path_for_any_scalar(name):
    ag.random.get_state().numpy()  # An async draw in another test may have left the stream pending.
    CALLS[name](3)
    with counting() as change:
        for i in range(20):
            CALLS[name](i)
    assert change["slow_path_calls"] == 0


@needs_fast_path
def test_a_warm_training_step_takes_no_slow_path():
    shapes = (6, 8), (8,), (8, 3), (3,)
    parameters = w1, b1, w2, b2 = [ag.Variable(ag.random.normal(shape)) for shape in shapes]
    images, labels = ag.random.uniform((64, 6)), ag.random.randint(0, 3, (64,))

    def step(start, rate):
        x, y = images[start : start + 4], labels[start : start + 4]
        with ag.GradientTape() as tape:
            loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(ag.nn.relu(x @ w1 + b1) @ w2 + b2, y))
        for parameter, gradient in zip(parameters, tape.gradient(loss, parameters), strict=True):
            parameter -= rate * gradient

    step(0, 0.1)
    with counting() as change:
        for start in range(0, 60, 4):
            step(start, 0.1 / (start + 1))
    assert change["slow_path_calls"] == change["kernels_compiled"] == 0


def test_the_fast_path_can_be_turned_off():
    program = """
        import agog as ag
        a = ag.asarray([1.0, 2.0])
        results = [(a * i).tolist() for i in range(5)]
        print(results, ag.debug.stats()["slow_path_calls"])
    """
    expected = [[1.0 * i, 2.0 * i] for i in range(5)]
    assert run_python(program, AGOG_FAST_PATH="1") == f"{expected} 1\n"
    assert run_python(program, AGOG_FAST_PATH="0") == f"{expected} 5\n"


def test_a_scalar_outside_what_a_plan_serves_gets_its_own():
    small = ag.asarray([100], ag.int8)
    for _ in range(2):
        assert (small + 27).tolist() == [127]
        with pytest.raises(OverflowError):
            small + 128
        assert [ROWS[i : i + 8].shape[0] for i in (0, 92, 93, 99, 100, 500)] == [8, 8, 7, 1, 0, 0]
        assert [(A[0, 1] ** p).item() for p in (4, 2, 3, 5, -1, -2)] == [16, 4, 8, 32, 0.5, 0.25]


def test_more_shapes_than_the_table_holds():
    for size in [*range(1, 1200), 1, 600, 1199]:
        assert (-ag.asarray(np.ones(size, np.int16))).numpy().sum() == -size


@pytest.mark.parametrize("count", [200, 1023, 1024, 1025, 3000])
def test_calls_with_more_leaves_than_a_key_holds(count):
    parts = [ag.asarray([float(i)]) for i in range(count)]
    last_first = ag.function(lambda xs: xs[::-1])
    for _ in range(2):
        assert [x.item() for x in last_first(parts)] == list(range(count))[::-1]


@pytest.mark.filterwarnings("ignore:.*retraced")
def test_calls_with_long_or_deep_static_arguments():
    depth = ag.function(lambda x, tree: x + len(str(tree)))
    deep = [0]
    for _ in range(50):
        deep = [deep]
    for tree in [*[list(range(n)) for n in range(2035, 2050)], deep] * 2:
        assert depth(ag.asarray(0), tree).item() == len(str(tree))


def test_an_operator_lets_another_class_have_its_turn():
    class Other:
        def __radd__(self, x):
            return "other"

    assert A + Other() == "other"
    assert (A == None) is False  # noqa: E711
    with pytest.raises(TypeError):
        A * "2"
    with pytest.raises(TypeError):
        pow(A, 2, 3)


def test_tensors_take_weak_references_and_are_not_tracked():
    x = A + A
    reference = weakref.ref(x)
    assert reference() is x and not gc.is_tracked(x)
    del x
    assert reference() is None
    assert weakref.getweakrefcount(A + A) == 0  # though it reuses that object's memory


def test_an_interrupt_while_an_argument_is_converted_is_not_lost():
    class Box:
        is_interrupted = False

    def flatten(box):
        if Box.is_interrupted:
            Box.is_interrupted = False
            raise KeyboardInterrupt
        return [], None

    ag.tree.register(Box, flatten, lambda data, children: Box())
    f = ag.function(lambda box, x: x + 1)
    f(Box(), A)
    gc.collect()
    references, Box.is_interrupted = sys.getrefcount(A), True
    with pytest.raises(KeyboardInterrupt):
        f(Box(), A)
    assert f(Box(), A).tolist() == [[2, 3], [4, 5]]
    gc.collect()
    assert sys.getrefcount(A) == references


def test_endless_recursion_of_a_staged_function_is_an_error():
    program = """
        import agog as ag

        @ag.function
        def forever(x):
            return forever(x)

        try:
            forever(ag.ones(2))
        except RecursionError:
            print(ag.ones(2).tolist())
    """
    assert run_python(program) == "[1.0, 1.0]\n"
