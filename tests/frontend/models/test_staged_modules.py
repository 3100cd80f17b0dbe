"""`ag.function(model)` still has the model's methods and attributes."""

import copy
import pickle

import pytest
from support import counting, needs_fast_path

import agog as ag
from agog import nn


class Scale(nn.Module):
    def __init__(self):
        self.gain, self.offset = ag.Variable(2.0), 0

    @property
    def doubled(self):
        return self.gain * 2

    def shifted(self, x):
        return x + self.offset

    def forward(self, x):
        return self.shifted(self.gain * x) if self.training else x


X = ag.asarray(1.0)


def test_methods_and_attributes_are_the_models():
    staged = ag.function()(model := Scale())
    assert staged(X) == 2 and staged.gain is model.gain and list(staged.state_dict()) == ["gain"]
    staged.load_state_dict({"gain": 3.0})
    staged.offset = 1
    assert staged(X) == 4 and model.offset == 1 and staged.doubled == 6
    assert staged.eval() is staged and staged(X) == 1 and staged.to(ag.float32).train() is staged
    assert (
        staged.trace_count == 3 and not hasattr(model, "trace_count") and {"gain", "trace"} <= {*dir(staged)}
    )
    with pytest.raises(TypeError, match=r"Scale\.gain is a Variable"):
        staged.gain = X
    del staged.offset
    with pytest.raises(AttributeError, match="'Scale' object has no attribute 'offset'"):
        _ = staged.offset
    assert not hasattr(ag.function(lambda x: x), "eval")


@needs_fast_path
def test_a_call_takes_the_fast_path():
    staged = ag.function(Scale())
    staged(X)
    with counting() as change:
        staged(X)
    assert change["slow_path_calls"] == 0


def test_it_is_a_submodule_and_is_copied():
    outer = ag.function(nn.Sequential(ag.function(Scale()), Scale()))
    assert list(outer.state_dict()) == ["0.gain", "1.gain"] and len(outer) == len(list(outer)) == 2
    assert outer(X) == 4 and outer.eval()(X) == 1 and not outer[0].training
    for twin in copy.deepcopy(outer), pickle.loads(pickle.dumps(outer)):
        twin.train()[0].gain.assign(5)
        assert twin(X) == 10 and outer[0].gain == 2


def test_a_staged_step_reads_writes_and_differentiates_it():
    staged = ag.function(Scale())
    optimizer = ag.optim.SGD(staged.parameters(), lr=1)

    @ag.function
    def step(x):
        staged.train()
        staged.offset += 1
        optimizer.step(ag.grad(lambda model: model(x))(staged))
        staged.eval()
        return staged.shifted(staged.doubled)

    assert [step(X).item() for _ in range(6)] == [3, 2, 1, 0, -1, -2]
    assert staged.offset == 6 and not staged.training and step.trace_count <= 3
    assert ag.function(lambda model: model.gain + len(model.parameters()))(staged) == -3


def test_a_staged_function_sees_an_entry_that_was_replaced():
    staged = ag.function(nn.Sequential(Scale()))
    first = ag.function(lambda x: staged[0](x) + len(staged) + sum(layer.offset for layer in staged))
    assert first(X) == 3
    staged[0] = Scale().eval()
    assert first(X) == 2
    staged.append(Scale())
    assert first(X) == 3
