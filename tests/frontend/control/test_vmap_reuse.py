"""An eager `vmap` repeats a call without tracing, and nothing can tell."""

import dataclasses
import functools
import gc
import logging
import time
import types
import weakref

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag
from agog.frontend.control import vmap as module

X = ag.asarray([[1.0, 2.0], [3.0, 4.0]])


@pytest.fixture
def traces(monkeypatch):
    """Gets an item for each trace that an outermost `vmap` makes."""
    found, run = [], module.run

    def counted(*args, **kwargs):
        if ag.executing_eagerly():
            found.append(1)
        return run(*args, **kwargs)

    monkeypatch.setattr(module, "run", counted)
    return found


def scaled(w, x):
    return x * w


def loss(p, x):
    return (p["w"] * x).sum()


CALLS = {
    "a fresh lambda": lambda w: ag.vmap(lambda x: x * w)(X),
    "a default": lambda w: ag.vmap(lambda x, w=w: x * w)(X),
    "a fresh partial": lambda w: ag.vmap(functools.partial(scaled, w))(X),
    "an argument": lambda w: ag.vmap(scaled, (None, 0))(w, X),
    "an op": lambda w: ag.vmap(ag.multiply, (None, 0))(w, X),
    "a list": lambda w: ag.vmap(lambda ws, x: x * ws[0], (None, 0))([w], X),
    "a mixed tree": lambda w: ag.vmap(lambda t: t["x"] * t["w"], ({"x": 0, "w": None},))({"x": X, "w": w}),
    "an attribute": lambda w: ag.vmap(lambda o, x: x * o.w, (None, 0))(types.SimpleNamespace(w=w), X),
    "a fresh grad": lambda w: ag.vmap(ag.grad(loss, 1), (None, 0))({"w": w}, X) * X,
    "a nested vmap": lambda w: ag.vmap(ag.vmap(scaled), (None, 0))(w, X),
    "a branch": lambda w: ag.vmap(lambda x: x * w if x[0] > 0 else x + w)(X),
}


@pytest.mark.parametrize("name", CALLS)
def test_other_tensors_need_no_new_trace(name, traces):
    CALLS[name](ag.asarray([0.0, 0.0]))
    traces.clear()
    for w in ag.asarray([2.0, 3.0]), ag.asarray([5.0, 7.0]):
        assert_same_bits(CALLS[name](w), X * w)
    assert not traces
    w = ag.asarray([1.0, 3.0], ag.float64)
    assert CALLS[name](w).tolist() == (X * w).tolist()


@pytest.mark.parametrize("name", ["a fresh lambda", "a default", "a fresh partial", "a list", "an attribute"])
def test_any_change_is_seen(name):
    array, variable = np.ones(2, np.float32), ag.Variable([1.0, 1.0])
    for w in 2.0, 3.0, 0.0, -0.0, 2.0, ag.asarray(4.0), array, array, variable, variable, 2.0:
        array += 1
        variable.assign(variable + 1)
        assert_same_bits(CALLS[name](w), X * w)


SCALE = 1.0


def test_globals_cells_code_and_arrays_may_change(monkeypatch):
    array, tensor, flags, helper = np.ones(2, np.float32), ag.ones(2), {"on": True}, lambda x: x

    def f(x):
        return helper(x) * SCALE + np.sum(array).item() + float(tensor[0]) * flags.get("on", 3) + len(flags)

    def rebind():
        nonlocal helper
        helper = lambda x: -x  # noqa: E731

    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
        lambda: array.fill(5),
        lambda: tensor.__setitem__(0, 7.0),
        flags.clear,
        rebind,
        lambda: setattr(helper, "__code__", (lambda x: x * x).__code__),
    ):
        change()
        assert_same_bits(ag.vmap(f)(X), f(X))


def test_a_fresh_function_is_not_taken_for_an_old_one_that_it_calls():
    kept = []

    def make(w):
        return lambda x, inner=False: x * w if inner else kept[0](x, True) + w

    kept.append(make(ag.asarray(2.0)))
    for f in kept[0], make(ag.asarray(5.0)):
        assert_same_bits(ag.vmap(f)(X), f(X))


def test_a_fresh_function_may_stop_sharing_a_cell_with_its_helper(traces):
    helpers = []

    def make(w):
        helpers.append(lambda x: x * w)
        return lambda: lambda x: helpers[0](x) + w

    first, second = make(ag.asarray(2.0)), make(ag.asarray(5.0))
    for f in first(), first(), second():
        assert_same_bits(ag.vmap(f)(X), f(X))
    assert len(traces) == 2


def test_the_derivative_of_a_new_op_may_read_what_changes():
    scale = [0.0]
    double = ag.extend.primitive("reuse.double", derivative=lambda d, y, x: (d * scale[0],))(lambda x: x * 2)
    for scale[0] in 1.0, 2.0:
        assert_same_bits(ag.grad(lambda x: ag.vmap(double)(x).sum())(X), ag.full_like(X, scale[0]))


def test_a_function_that_is_passed_keeps_its_identity():
    first, second = (lambda: None for _ in range(2))
    for passed in first, second:
        assert_same_bits(
            ag.vmap(lambda g, x: x + (g == second), (None, 0))(passed, X), X + (passed is second)
        )


def test_tensors_that_were_one_may_part():
    a, b = ag.asarray(1.0), ag.asarray(2.0)
    for u, v in (a, a), (a, b), (b, b):
        assert_same_bits(ag.vmap(lambda x, u, v: x * u + v, (0, None, None))(X, u, v), X * u + v)
        assert_same_bits(ag.vmap(lambda x, u, v: x + (u is v), (0, None, None))(X, u, v), X + (u is v))


def test_arrays_that_shared_memory_may_part():
    a, b = (ag.vmap(lambda x: x + 1)(np.full(2, n, np.float32)) for n in (1, 2))
    for u, v in (a, a[:]), (a, b), (np.array(a), np.array(b)), (np.array(b), np.array(a)):
        found = ag.vmap(lambda x, u, v: x * np.sin(u) + v, (0, None, None))(X, u, v)
        np.testing.assert_allclose(found, X.numpy() * np.sin(np.array(u)) + np.array(v), rtol=1e-6)


def test_axes_and_the_data_of_trees_count():
    @dataclasses.dataclass(eq=False)
    class Options:
        scale: float

    class Node(types.SimpleNamespace):
        pass

    ag.tree.register(Node, lambda n: ((n.x,), n.options), lambda data, xs: Node(x=xs[0], options=data))
    options = Options(1.0)
    for options.scale in 1.0, 2.0:
        found = ag.vmap(lambda n: n.x * n.options.scale)(Node(x=X, options=options))
        assert_same_bits(found, X * options.scale)
    for first, second in (0, 0), (0, 1), (1, 1), (1, 0):
        assert_same_bits(ag.vmap(ag.negative, first, second)(X), -X if first == second else -X.T)
    for x in X, X.numpy(), X:
        assert isinstance(ag.vmap(lambda row: row + 1)(x), ag.Tensor) == (x is X)


def test_a_returned_container_is_read_again():
    held = [ag.asarray(1.0)]
    for _ in range(3):
        held.insert(0, held[0] + 1)
        assert [x.tolist() for x in ag.vmap(lambda x: held)(X)] == [[x.item()] * 2 for x in held]


def in_init_scope(log):
    with ag.init_scope():
        log.append(1)


@pytest.mark.parametrize(
    "effect",
    [
        lambda log: print("hello"),
        lambda log: list(map(print, "a")),
        lambda log: logging.getLogger("vmap").debug("hello"),
        lambda log: time.sleep(0),
        lambda log: np.seterr(),
        lambda log: ag.clear_op_callbacks(),
        lambda log: ag.debug.stats(),
        lambda log: ag.async_wait(),
        lambda log: setattr(in_init_scope, "flag", True),
        in_init_scope,
    ],
)
def test_a_function_with_an_effect_runs_on_each_call(effect, traces):
    log = []
    for _ in range(3):
        ag.vmap(lambda x: (effect(log), x)[1])(X)
    assert len(traces) == 3


def test_draws_writes_and_gradients(traces):
    total, layer = ag.Variable(0.0), ag.nn.Linear(2, 1)
    draws = {str(ag.vmap(lambda x: x + ag.random.uniform())(X)) for _ in range(3)}
    for _ in range(3):
        ag.vmap(lambda x: (total.assign(total + x[0]), x)[1])(X)
    assert (len(draws), total.item(), len(traces)) == (3, 12, 2)
    for is_trainable in True, True, False, True:
        layer.weight.trainable = is_trainable
        with ag.GradientTape() as tape:
            y = ag.vmap(layer)(X).sum()
        assert len(tape.watched_variables()) == 1 + is_trainable
        assert tape.gradient(y, layer.bias).tolist() == [2]


def test_a_layer_may_change():
    layer = ag.nn.Sequential(ag.nn.Linear(2, 2), ag.nn.Dropout(1.0))
    for change in layer.train, layer.eval, lambda: setattr(layer[0], "bias", ag.Variable([5.0, 6.0])):
        change()
        np.testing.assert_allclose(ag.vmap(layer)(X), layer(X), rtol=1e-5)


def test_globals_and_buffers_are_not_kept_alive():
    space, data = {"ag": ag, "X": X, "w": ag.ones(2)}, bytearray(2)
    exec("ag.vmap(lambda x: x * w)(X)", space)
    reference = weakref.ref(space["w"])
    ag.vmap(lambda x, view: x * len(view), (0, None))(X, memoryview(data))
    del space
    gc.collect()
    data.append(0)  # It raises while a view of it is alive.
    assert reference() is None


def test_nothing_is_kept_alive():
    def call():
        w, v, array, layer = ag.ones(2), ag.Variable(1.0), np.ones(2, np.float32), ag.nn.Linear(2, 2)
        ag.vmap(f := lambda x: layer(x) * w * v + array)(X)
        return list(map(weakref.ref, (w, v, array, layer, layer.weight, f)))

    references = call()
    gc.collect()
    assert not any(x() is not None for x in references)
