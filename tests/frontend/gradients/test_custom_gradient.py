"""`custom_gradient`, wherever the staging happens."""

import contextlib
import functools
import types

import numpy as np
import pytest
from support import both_ways

import agog as ag

X = ag.asarray([1.0, 2.0])

WAYS = {
    "eager": ag.grad,
    "staged inside": lambda f: ag.grad(ag.function(f)),
    "staged outside": lambda f: ag.function(ag.grad(f)),
    "staged all over": lambda f: ag.function(ag.grad(ag.function(lambda x, g=ag.function(f): g(x)))),  # noqa: B008
}
every_grad = pytest.mark.parametrize("grad", WAYS.values(), ids=WAYS)


def always_gives(f, expected, x=X):
    assert [ag.tree.map(lambda g: g.tolist(), f(x)) for _ in range(3)] == [expected] * 3


@ag.custom_gradient
def square(x):
    """Its rule says 3x², so that a test can tell the rule from the truth."""
    y = x * x
    return y, lambda g: g * 3 * y


@every_grad
def test_the_rule_replaces_the_gradient(grad):
    always_gives(grad(lambda x: (square(square(x)) + x).sum()), [10, 577])


@every_grad
@pytest.mark.parametrize("inner", WAYS.values(), ids=WAYS)
def test_second_order_goes_through_the_rule(grad, inner):
    slope = inner(lambda x: square(x).sum())
    always_gives(grad(lambda x: slope(x).sum()), [6, 12])


@every_grad
def test_a_rule_may_use_a_custom_gradient(grad):
    f = ag.custom_gradient(lambda x: (x, lambda g: g * square(x)))
    slope = grad(lambda x: f(x).sum())
    always_gives(grad(lambda x: slope(x).sum()), [3, 12])


@every_grad
def test_an_unused_or_integer_output_arrives_as_none(grad):
    @ag.custom_gradient
    def f(x):
        def rule(unused, index, used):
            assert unused is None and index is None
            return used * 5

        return (x * 2, ag.argmax(x), x * 3), rule

    def loss(x):
        _, index, y = f(x)
        return (y * (index + 1)).sum()

    always_gives(grad(loss), [10, 10])


@every_grad
def test_trees_static_arguments_and_none(grad):
    @ag.custom_gradient
    def f(p, k, ignored, *, offset):
        return {"y": p["a"] * p["b"][0] + offset}, lambda g: ({"a": g["y"] * k, "b": [None]}, None, None)

    always_gives(grad(lambda x: f({"a": x, "b": [x]}, 7, x, offset=1.0)["y"].sum()), [7, 7])


@every_grad
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,)], ids=["bare", "in a tuple"])
@pytest.mark.parametrize("count", [1, 2])
def test_one_argument_that_is_a_tuple(grad, wrap, count):
    f = ag.custom_gradient(lambda parts: (sum(parts), lambda g: wrap((g * 3,) * count)))
    always_gives(grad(lambda x: f((x,) * count).sum()), [3 * count] * 2)


@every_grad
def test_a_method_whose_rule_reads_captures(grad):
    class Reverse:
        k, array, v = -1.0, np.ones(2, np.float32), ag.Variable(1.0)

        @ag.custom_gradient
        def __call__(self, x):
            return x, lambda g: g * self.k * self.array * self.v

    layer = Reverse()
    f = grad(lambda x: layer(x).sum())
    always_gives(f, [-1, -1])
    layer.k = -2.0
    always_gives(f, [-2, -2])
    layer.array[0] = 3
    layer.v.assign(2.0)
    always_gives(f, [-12, -4])


@every_grad
def test_a_rule_reads_a_value_of_an_enclosing_function(grad):
    def loss(x):
        scale = x * x
        return ag.function(ag.custom_gradient(lambda z: (z, lambda g: g * scale)))(x).sum()

    slope = grad(loss)
    always_gives(slope, [1, 4])
    always_gives(grad(lambda x: slope(x).sum()), [2, 4])


@every_grad
def test_rules_that_write_one_variable(grad):
    total = ag.Variable([0.0, 0.0], trainable=False)
    spy = ag.custom_gradient(lambda x: (x, lambda g: (total.assign_add(g), g)[1]))
    always_gives(grad(lambda x: spy(spy(x) * 2).sum()), [2, 2])
    assert total.tolist() == [9, 9]


@every_grad
def test_the_rule_sees_the_random_numbers_of_the_forward_pass(grad):
    @ag.custom_gradient
    def noisy(x):
        noise = ag.random.uniform(2)
        return x * noise, lambda g: g * noise

    f = grad(lambda x: noisy(x).sum())
    ag.random.seed(0)
    expected = [ag.random.uniform(2).tolist() for _ in range(3)]
    ag.random.seed(0)
    assert [f(X).tolist() for _ in range(3)] == expected


@every_grad
def test_a_rule_may_recompute_with_grad(grad):
    f = ag.custom_gradient(lambda x: (x * x, lambda g: ag.grad(lambda z: (z * z * g).sum())(x)))
    always_gives(grad(lambda x: (f(x) * 2).sum()), [4, 8])


@every_grad
def test_closing_over_a_watched_value_is_an_error(grad):
    def loss(x, guard):
        y = x * 2
        return ag.custom_gradient(lambda z: (z * guard(y), lambda g: g))(x).sum()

    always_gives(grad(lambda x: loss(x, ag.stop_gradient)), [1, 1])
    with pytest.raises(ValueError, match="closes over"):
        grad(lambda x: loss(x, ag.identity))(X)


@every_grad
@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: x, TypeError, "its result and a function"),
        (lambda x: (x, lambda g: (g, g)), ValueError, "2 gradients for 1"),
        (lambda x: (x, lambda g: g.sum()), ValueError, r"shape \(\) .* shape \(2,\)"),
    ],
)
def test_a_wrong_rule_is_an_error(grad, f, error, message):
    with pytest.raises(error, match=message):
        grad(lambda x: ag.custom_gradient(f)(x).sum())(X)
    assert ag.executing_eagerly()


SECOND_DERIVATIVES = {
    "eager": lambda f: ag.grad(ag.grad(f)),
    "staged": lambda f: ag.function(ag.grad(ag.grad(f))),
    "of a staged function": lambda f: ag.grad(ag.grad(ag.function(f))),
    "of a staged gradient": lambda f: ag.grad(ag.function(ag.grad(f))),
    "hessian": ag.hessian,
    "jvp of grad": lambda f: lambda x: ag.jvp(ag.grad(f), (x,), (1.0,))[1],
    "staged jvp of jvp": lambda f: ag.function(
        lambda x: ag.jvp(lambda y: ag.jvp(f, (y,), (1.0,))[1], (x,), (1.0,))[1]
    ),
    "vmap": lambda f: ag.grad(ag.grad(lambda x: ag.vmap(f)(x[None])[0])),
    "scan": lambda f: ag.grad(ag.grad(lambda x: ag.scan(lambda y, _: (f(y), None), x, length=1)[0])),
}
every_second_derivative = pytest.mark.parametrize(
    "twice", SECOND_DERIVATIVES.values(), ids=SECOND_DERIVATIVES
)


def exp_with_rule(forward):
    def exp(x):
        y = forward(x)
        return y, lambda g: g * y

    return ag.custom_gradient(exp)


@every_second_derivative
@pytest.mark.parametrize(
    "forward",
    [
        lambda x: ag.exp(ag.stop_gradient(x)),
        lambda x: ag.exp(x / 2) * ag.exp(ag.stop_gradient(x) / 2),
        lambda x: ag.round(ag.exp(x) * 1e5) / 1e5,
        lambda x: ag.where(x > 0, np.e, x),
    ],
    ids=["stopped", "half stopped", "rounded", "chosen"],
)
def test_the_rule_is_the_derivative_of_a_result_that_it_reads(twice, forward):
    assert twice(exp_with_rule(forward))(ag.asarray(1.0)).item() == pytest.approx(np.e, 1e-5)


def test_higher_orders_of_a_result_from_numpy():
    exp = exp_with_rule(lambda x: ag.asarray(np.exp(x)))
    assert ag.grad(ag.grad(ag.grad(exp)))(1.0).item() == pytest.approx(np.e)
    x = ag.Variable(1.0)
    with ag.GradientTape(persistent=True) as tape:
        slope = tape.gradient(exp(x), x)
    assert tape.gradient(slope, x).item() == pytest.approx(np.e)


def sine_in_numpy(x):
    cosine = np.cos(float(x))
    return np.sin(float(x)), lambda g: g * cosine


@pytest.mark.parametrize("sine", [sine_in_numpy, lambda x: (ag.sin(x), lambda g: g * np.cos(float(x)))])
def test_numpy_gives_a_first_derivative_and_refuses_a_second(sine):
    f, x = ag.custom_gradient(sine), ag.Variable(1.0)
    with ag.GradientTape(persistent=True) as tape:
        slope = tape.gradient(f(x), x)
    for found in slope, ag.grad(f)(1.0), ag.jacobian(f)(1.0), ag.jvp(f, (1.0,), (1.0,))[1]:
        assert found.item() == pytest.approx(np.cos(1))
    for name in "eager", "hessian", "jvp of grad":
        with pytest.raises(TypeError, match=r"cannot be differentiated.*from the arguments and results"):
            SECOND_DERIVATIVES[name](f)(ag.asarray(1.0))


def test_numpys_own_functions_in_a_rule_have_a_second_derivative():
    def sine(x):
        cosine = np.cos(x)
        return np.sin(x), lambda g: g * cosine

    for name in "eager", "hessian", "jvp of grad":
        assert SECOND_DERIVATIVES[name](ag.custom_gradient(sine))(ag.asarray(1.0)).item() == pytest.approx(
            -np.sin(1)
        )


def test_a_function_in_numpy_with_a_rule_in_agog_has_a_second_derivative():
    f = ag.custom_gradient(lambda x, k: (np.sin(k * x), lambda g: g * k * ag.cos(k * x)))
    assert ag.grad(ag.grad(f))(1.0, 2.0).item() == pytest.approx(-4 * np.sin(2))


def test_a_rule_that_converts_its_gradient_has_no_transpose():
    f = ag.custom_gradient(lambda x: (x * 2, lambda g: float(g) * 2))
    assert ag.grad(f)(1.0).item() == 2
    with pytest.raises(TypeError, match="cannot be differentiated"):
        ag.jvp(f, (1.0,), (1.0,))


@every_second_derivative
def test_a_residual_with_no_derivative_refuses_a_second(twice):
    @ag.custom_gradient
    def sine(x):
        stopped = ag.stop_gradient(x)
        cosine = ag.cos(stopped)
        return ag.sin(stopped), lambda g: g * cosine

    assert ag.function(ag.grad(sine))(0.0).item() == 1
    with pytest.raises(TypeError, match="rule of sine cannot be differentiated"):
        twice(sine)(ag.asarray(1.0))


def test_the_function_may_not_convert_a_watched_value_that_it_closes_over():
    def loss(x):
        return ag.custom_gradient(lambda z: (z * float(x), lambda g: g))(x)

    with pytest.raises(TypeError, match="would cut the gradient"):
        ag.grad(loss)(1.0)


class Scale:
    def __init__(self):
        self.v = ag.Variable(2.0)

    @ag.custom_gradient
    def __call__(self, x):
        return x, lambda g: self.scaled(g)

    def scaled(self, g):
        return g * self.v


@every_grad
@pytest.mark.parametrize("wrap", [lambda f: f, ag.function, ag.vmap, ag.checkpoint])
def test_a_rule_reads_a_variable_as_it_was_in_the_forward_pass(grad, wrap):
    layer = Scale()
    call = wrap(lambda x: layer(x))

    def loss(x):
        layer.v.assign(2.0)
        first = call(x)
        layer.v.assign(30.0)
        second = call(x)
        layer.v.assign(400.0)
        return (first + second).sum()

    always_gives(grad(loss), [32, 32])
    assert layer.v.item() == 400


@both_ways
def test_writes_between_the_passes(stage):
    v, c = ag.Variable(2.0), ag.asarray([3.0, 3.0])
    scaled = ag.function(lambda g: g * v)
    f = stage(ag.custom_gradient(lambda x: (x, lambda g: scaled(g) * c)))
    for before in 2, 3, 4:
        c[0] = 3.0
        _, pullback = ag.vjp(f, X)
        v.assign_add(1.0)
        c[0] = 0.0
        assert pullback(ag.ones(2))[0].tolist() == [3 * before] * 2


@pytest.mark.parametrize("scope", [contextlib.nullcontext, ag.async_scope])
def test_a_variable_whose_value_is_first_computed_in_the_rule(scope):
    v = ag.nn.LayerNorm(2).weight
    f = ag.custom_gradient(lambda x: (x, lambda g: g * v))
    with scope():
        assert ag.grad(lambda x: f(x).sum())(X).tolist() == [1, 1]
        for before in 1, 2:
            _, pullback = ag.vjp(f, X)
            v.assign_add(1.0)
            assert pullback(ag.ones(2))[0].tolist() == [before] * 2


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held

    @property
    def factor(self):
        return self.held


def through_a_layer(v):
    model = ag.nn.Sequential(ag.nn.Linear(2, 2, bias=False))
    model[0].weight = v
    return lambda g: model(g)


@pytest.mark.parametrize(
    "rule_for",
    [
        lambda v: lambda g, v=v: v @ g,
        lambda v: functools.partial(ag.matmul, v),
        lambda v: (lambda table: lambda g: table["all"][-1] @ g)({"all": [*range(100), v]}),
        lambda v: (lambda box: lambda g: box.factor @ g)(Slotted(v)),
        lambda v: (lambda box: lambda g: getattr(box, "v") @ g)(types.SimpleNamespace(v=v)),  # noqa: B009
        lambda v: ag.function(lambda g: v @ g),
        through_a_layer,
    ],
)
def test_each_way_to_reach_a_variable_gives_its_value_in_the_forward_pass(rule_for):
    v = ag.Variable(2 * ag.eye(2))
    rule = rule_for(v)
    _, pullback = ag.vjp(ag.custom_gradient(lambda x: (x, rule)), X)
    v.assign(0.0)
    assert pullback(X)[0].tolist() == [2, 4]


def test_a_rule_reads_the_elements_of_the_forward_pass():
    v = ag.Variable(2.0)
    _, pullback = ag.vjp(ag.custom_gradient(lambda x: (x, lambda g: g * v.item())), 1.0)
    v.assign(5.0)
    assert pullback(1.0)[0].item() == 2


@every_grad
def test_each_iteration_of_a_loop_keeps_its_own_value_of_a_variable(grad):
    v = ag.Variable(0.0, trainable=False)
    f = ag.custom_gradient(lambda x: (x, lambda g: g * v))

    def loss(x):
        v.assign(0.0)
        return ag.scan(lambda _, row: (0.0, (v.assign_add(1.0), f(row))[1]), 0.0, x)[1].sum()

    always_gives(grad(loss), [1, 2])


@every_grad
def test_rules_that_read_and_then_write_a_variable(grad):
    total = ag.Variable([0.0, 0.0], trainable=False)
    spy = ag.custom_gradient(lambda x: (x, lambda g: (total.assign(total + g), g)[1]))
    always_gives(grad(lambda x: spy(spy(x) * 2).sum()), [2, 2])
    assert total.tolist() == [9, 9]


def test_a_variable_that_changed_cannot_be_read_and_then_written():
    total = ag.Variable(0.0)
    _, pullback = ag.vjp(ag.custom_gradient(lambda x: (x, lambda g: total.assign(total + g))), 1.0)
    total.assign(5.0)
    with pytest.raises(ValueError, match=r"reads a Variable and then writes it.*assign_add"):
        pullback(1.0)
    assert total.item() == 5
