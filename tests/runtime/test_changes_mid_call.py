"""Python code can run in the middle of a call, on this thread or another. Its changes must not mislead."""

import gc

import numpy as np
import pytest
from support import counting, needs_fast_path, needs_fork, run_python

import agog as ag
from agog.frontend.dispatch import program
from agog.runtime import callee


def node_that_runs(action):
    """An argument that runs `action` whenever a call takes it apart."""

    class Node:
        pass

    ag.tree.register(Node, lambda _: ([], action() and None), lambda data, children: Node())
    return Node()


def test_a_view_that_is_assigned_into_while_its_plan_compiles(monkeypatch):
    array = np.arange(35.0).reshape(5, 7)
    x, make_plan = ag.asarray(array).T, program.make_plan

    def interrupted(*arguments):
        monkeypatch.setattr(program, "make_plan", make_plan)
        x[0, 0] = 0.0  # the same value, but now dense
        return make_plan(*arguments)

    monkeypatch.setattr(program, "make_plan", interrupted)
    for tensor in x, ag.asarray(array.T):
        np.testing.assert_array_equal(ag.copysign(tensor, -1.0), -array.T)


def test_a_view_that_is_assigned_into_while_its_key_is_built():
    array, doomed = np.arange(600.0).reshape(3, 200), []
    node = node_that_runs(lambda: doomed and doomed.pop().__setitem__((0, 0), 0.0))
    double = ag.function(lambda x, _: x * 2)
    double(ag.asarray(array)[:, :2], node)
    doomed.append(x := ag.asarray(array)[:, :2])
    np.testing.assert_array_equal(double(x, node), 2 * array[:, :2])


def test_a_variable_passed_twice_is_one_though_another_call_reads_it_in_between():
    v, w = ag.Variable(1.0), ag.Variable(1.0)
    node = node_that_runs(lambda: ag.executing_eagerly() and [v + 0.0])
    f = ag.function(lambda a, _, b: b - a.assign_add(1.0))
    assert [f(v, node, other).item() for other in (w, w, v, v)] == [-1, -2, 0, 0]


def test_the_class_of_a_variable_is_in_the_key():
    classes = [type("Scaled", (ag.Variable,), {"scale": scale}) for scale in (1.0, 5.0)]
    f = ag.function(lambda v: v * v.scale)
    assert [f(cls(1.0)).item() for cls in classes * 2] == [1, 5, 1, 5]


@pytest.mark.filterwarnings("ignore:.*retraced")
def test_routes_that_are_dropped_while_the_table_grows_stay_dropped(monkeypatch):
    class Settings:
        def __init__(self, gain):
            self.gain, self.cycle = gain, self

    f, x, chain = ag.function(lambda x, settings: x * settings.gain), ag.asarray(1), callee._chain
    monkeypatch.setattr(callee, "_chain", lambda entry: (gc.collect(), chain(entry))[1])
    kept = [Settings(gain) for gain in range(8)]
    for settings in kept:
        f(x, settings)
    del kept, settings
    assert [f(x, Settings(100)).item() for _ in range(20)] == [100] * 20


@needs_fork
def test_a_fork_while_another_thread_traces():
    program = """
        import os, signal, threading
        import agog as ag

        inside, leave, parent = threading.Event(), threading.Event(), os.getpid()

        @ag.function
        def f(x):
            if os.getpid() == parent:
                inside.set(), leave.wait()
            return x + 1

        threading.Thread(target=f, args=[ag.ones(())]).start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(f(ag.ones(())).item() != 2))
        print(os.waitpid(child, 0)[1])
        leave.set()
    """
    assert run_python(program) == "0\n"


@needs_fast_path
def test_numpy_slice_bounds_and_fresh_keywords_stay_on_the_fast_path():
    x, f = ag.arange(100), ag.function(lambda **named: sum(named.values()))

    def call(i):
        return f(**{f"part{0}": x[i : i + 2]}).tolist()

    call(np.int64(0))
    with counting() as change:
        assert [call(i) for i in np.arange(50)] == [[i, i + 1] for i in range(50)]
    assert change["slow_path_calls"] == 0


def test_numpy_does_not_cut_a_gradient():
    x = ag.asarray([1.0, 2.0])
    np.testing.assert_allclose(ag.grad(lambda x: ag.sum(x * np.sin(x)))(x), np.sin(x) + x * np.cos(x), 1e-5)
    assert type(np.sin(x)) is np.ndarray and type(np.sin(x[0])) is np.float32 and round(x[1] / 3, 2) == 0.67
    assert ag.grad(lambda x: ag.sum(np.isfinite(x.numpy()) * x))(x).tolist() == [1, 1]
