"""`grad` and `value_and_grad`."""

import dataclasses

import numpy as np
import pytest
from support import both_ways, every_way

import agog as ag

X = ag.asarray([1.0, 2.0])


def plain(tree):
    return ag.tree.map(lambda x: x.tolist() if isinstance(x, ag.Tensor) else x, tree)


@dataclasses.dataclass
class Parameters:
    w: object
    unused: object


def test_gradients_mirror_the_argument_with_zeros_where_unconnected():
    f = ag.value_and_grad(lambda p, x: (p.w["a"] * x).sum())
    parameters = Parameters({"a": ag.Variable([3.0, 4.0])}, [np.ones(1), None])
    assert plain(every_way(f, parameters, X)) == [(11, Parameters({"a": [1, 2]}, [[0], None]))] * 4


def test_argnums_and_aux():
    f = ag.grad(lambda a, b, c: ((a * b * b * c).sum(), {"name": "aux", "a": a}), (-2, 0), has_aux=True)
    assert plain(every_way(f, X, X, 2)) == [(([4, 16], [2, 8]), {"name": "aux", "a": [1, 2]})] * 4


def test_an_argument_counts_only_where_it_is_passed():
    v = ag.Variable([1.0, 2.0])
    for x in X, v:
        assert plain(every_way(ag.grad(lambda a, b, x=x: (a * b * x).sum()), x, x)) == [[1, 4]] * 4


def test_nested_gradients_are_not_confused():
    f = ag.grad(lambda x: x * ag.grad(lambda y: x + y)(x) + ag.grad(lambda y: x * x * y)(x))
    assert plain(every_way(f, ag.asarray(3.0))) == [7] * 4


def test_python_control_flow_works_eagerly():
    f = ag.grad(lambda x: x * x if x > 0 else 0.0)
    assert [f(x).item() for x in (3.0, -3.0, 2.0)] == [6, 0, 4]


def test_the_function_may_change_its_arguments():
    def f(p):
        p["x"][0] = 0.0
        p["x"] = p["x"] * 3
        return p["x"].sum()

    assert plain(every_way(ag.grad(f), {"x": X})) == [{"x": [0, 3]}] * 4 and X.tolist() == [1, 2]


def test_a_tape_sees_through_grad():
    v = ag.Variable(3.0)
    for _ in range(2):
        with ag.GradientTape() as tape:
            y = ag.grad(lambda x: x * x * v)(v)
        assert tape.gradient(y, v).item() == 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.grad(ag.exp)(X), r"scalar.*\(2,\)"),
        (lambda: ag.grad(ag.exp)(1), "integer"),
        (lambda: ag.grad(lambda rate: rate)(3), r"argument 0 \(rate\) is 3, .*Pass 3\.0"),
        (lambda: ag.grad(lambda a, b: a, (0, -1))(X, {"n": 2}), r"argument 1 \(b\) holds 2, .*2\.0"),
        (lambda: ag.grad(lambda *xs: xs[1], 1)(X, ag.arange(2)), "argument 1 is a tensor of int64.*astype"),
        (lambda: ag.grad(ag.argmax)(X), "integer"),
        (lambda: ag.grad(lambda x: (x, x))(1.0), "scalar.*tuple"),
        (lambda: ag.grad(ag.sum, has_aux=True)(X), "pair"),
        (lambda: ag.grad(ag.sum, 1)(X), "argnums"),
    ],
)
def test_misuse_is_an_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.slow
@both_ways
@pytest.mark.parametrize("decay", [0, 1])
def test_the_parameters_of_a_model_that_the_function_reads(stage, decay):
    model = ag.nn.Linear(2, 1)
    model.weight.assign([[3.0, 4.0]])
    model.bias.assign(0.0)

    def loss(parameters, x=X):
        return model(x).sum() + (sum((p * p).sum() for p in parameters) if decay else 0)

    parameters, expected = model.parameters(), [[[1 + 6 * decay, 2 + 8 * decay]], [1]]
    ones = [ag.ones_like(p) for p in parameters]
    for transform in ag.grad, ag.jacobian, lambda f: lambda p: ag.vjp(f, p)[1](1.0)[0]:
        assert plain(stage(transform(loss))(parameters)) == expected
        assert plain(transform(stage(loss))(parameters)) == expected
    assert stage(lambda: ag.jvp(loss, (parameters,), (ones,))[1])().item() == 4 + 14 * decay
    assert stage(ag.hessian(loss))(parameters)[1][1].item() == 2 * decay
    per_example = stage(ag.vmap(ag.grad(loss), in_axes=(None, 0)))(parameters, X[None])
    assert plain(per_example) == [[each] for each in expected]


@both_ways
def test_a_lone_variable_that_the_function_reads_in_place_of_its_argument(stage):
    v = ag.Variable(3.0)

    def f(_):
        return v * v

    assert stage(ag.grad(f))(v).item() == ag.grad(stage(f))(v).item() == 6
    assert stage(lambda: ag.jvp(f, (v,), (1.0,))[1])().item() == 6
    assert stage(lambda: ag.jvp(lambda x: x * v, (v,), (1.0,))[1])().item() == 3
    assert stage(ag.hessian(f))(v).item() == 2


def test_a_variable_in_another_argument_is_a_constant_there():
    v = ag.Variable(3.0)
    assert plain(every_way(ag.grad(lambda own, other: own[0] * other[0]), [v], [v])) == [[3]] * 4


@both_ways
def test_nested_transforms_of_a_function_that_reads_its_parameters(stage):
    parameters, ones = [ag.Variable(2.0)], [ag.asarray(1.0)]

    def f(given):
        return parameters[0] ** 2 * given[0]

    assert plain(stage(ag.hessian(f))(parameters)) == [[12]]
    assert plain(stage(lambda: ag.jvp(ag.grad(f), (parameters,), (ones,))[1])()) == [12]
    assert plain(stage(ag.grad(lambda given: ag.jvp(f, (given,), (ones,))[1]))(parameters)) == [12]


@pytest.mark.parametrize(
    "slope", [lambda f, p: ag.grad(f)(p)[0], lambda f, p: ag.jvp(f, (p,), ([1.0],))[1]], ids=["grad", "jvp"]
)
def test_a_staged_function_between_two_transforms_cannot_hide_reads_of_the_model(slope):
    v = ag.Variable(2.0)

    def through_model(parameters):
        return slope(lambda _: v**3, parameters)

    def through_argument(parameters):
        return slope(lambda own: own[0] ** 3, parameters)

    assert plain(ag.grad(through_model)([v])) == plain(ag.function(ag.grad(through_model))([v])) == [12]
    assert plain(ag.grad(ag.function(through_argument))([v])) == [12]
    with pytest.raises(ag.errors.TraceError, match=r"test_grad\.py.*around the outer transform"):
        ag.grad(ag.function(through_model))([v])
