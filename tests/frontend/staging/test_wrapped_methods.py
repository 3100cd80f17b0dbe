"""The object of a method is outside state, whatever kind the method is and whatever wraps it."""

import functools

import pytest

import agog as ag
from agog.errors import TraceError

X = ag.asarray([1.0, 2.0])


class Model:
    def __init__(self):
        self.calls, self.last, self.scale = 0, None, 2.0

    def plain(self, x):
        self.calls += 1
        self.last = x
        return (x * self.scale).sum()

    staged = ag.function(plain)

    @ag.function
    def scaled(self, x):
        return x * self.scale


METHODS = {
    "staged": lambda model: model.staged,
    "the __call__ of a plain one": lambda model: model.plain.__call__,
    "a concrete function": lambda model: model.staged.trace(X),
}
WRAPPERS = {
    "grad": (ag.grad, [5.0, 5.0]),
    "partial": (functools.partial, 15.0),
    "checkpoint": (ag.checkpoint, 15.0),
    "function": (ag.function, 15.0),
    "grad of partial": (lambda f: ag.grad(functools.partial(f)), [5.0, 5.0]),
}
STAGINGS = {
    "directly": ag.function,
    "captured": lambda f: ag.function(lambda x: f(x)),
    "passed": lambda f: functools.partial(ag.function(lambda g, x: g(x)), f),
}


@pytest.mark.parametrize("staging", STAGINGS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("method", METHODS)
def test_each_call_reads_and_stores(method, wrapper, staging):
    model, (wrap, expected) = Model(), WRAPPERS[wrapper]
    f = STAGINGS[staging](wrap(METHODS[method](model)))
    f(X), f(X)
    model.scale = 5.0
    assert f(X).tolist() == expected and model.calls == 3 and model.last.tolist() == [1.0, 2.0]


@pytest.mark.parametrize("staging", STAGINGS)
def test_under_vmap_a_store_is_refused_and_a_read_is_guarded(staging):
    model = Model()
    with pytest.raises(TraceError, match=r"vmap changes self\.(calls|last)"):
        STAGINGS[staging](ag.vmap(model.staged))(X)
    assert model.calls == 0 and model.last is None
    f = STAGINGS[staging](ag.vmap(model.scaled))
    assert f(X).tolist() == [2.0, 4.0]
    model.scale = 5.0
    assert f(X).tolist() == [5.0, 10.0]


@pytest.mark.parametrize("wrap", [ag.grad, ag.checkpoint, functools.partial])
@pytest.mark.parametrize("method", METHODS)
def test_one_that_stores_cannot_be_saved(tmp_path, method, wrap):
    model = Model()
    with pytest.raises(TraceError, match=r"self\.(calls|last)"):
        ag.save_function(tmp_path / "f.safetensors", wrap(METHODS[method](model)), X)
    assert model.calls == 0 and model.last is None


def test_under_vmap_only_one_that_stores_nothing_is_saved(tmp_path):
    with pytest.raises(TraceError, match="vmap changes self"):
        ag.save_function(path := tmp_path / "f.safetensors", ag.vmap(Model().staged), X)
    ag.save_function(path, ag.vmap(Model().scaled), X)
    assert ag.load_function(path)(X).tolist() == [2.0, 4.0]


def test_a_partial_of_a_containers_method():
    log, table = [], {"scale": 2.0}
    append, scale = functools.partial(log.append), functools.partial(table.get, "scale")
    f = ag.function(lambda x: append(x * scale()))
    f(X)
    table["scale"] = 3.0
    f(X)
    assert [x.tolist() for x in log] == [[2.0, 4.0], [3.0, 6.0]]


def test_a_staged_method_as_an_op_callback_is_known_by_its_object():
    model = Model()
    ag.add_op_callback(model.scaled)
    ag.remove_op_callback(model.scaled)
    with pytest.raises(KeyError):
        ag.remove_op_callback(model.scaled)
