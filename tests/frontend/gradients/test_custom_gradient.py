"""`custom_gradient`, wherever the staging happens."""

import numpy as np
import pytest

import agog as ag

X = ag.asarray([1.0, 2.0])

WAYS = {
    "eager": ag.grad,
    "staged inside": lambda f: ag.grad(ag.function(f)),
    "staged outside": lambda f: ag.function(ag.grad(f)),
    "staged all over": lambda f: ag.function(ag.grad(ag.function(lambda x, g=ag.function(f): g(x)))),  # noqa: B008
}
every_way = pytest.mark.parametrize("grad", WAYS.values(), ids=WAYS)


def always_gives(f, expected, x=X):
    assert [ag.tree.map(lambda g: g.tolist(), f(x)) for _ in range(3)] == [expected] * 3


@ag.custom_gradient
def square(x):
    """Its rule says 3x², so that a test can tell the rule from the truth."""
    y = x * x
    return y, lambda g: g * 3 * y


@every_way
def test_the_rule_replaces_the_gradient(grad):
    always_gives(grad(lambda x: (square(square(x)) + x).sum()), [10, 577])


@every_way
@pytest.mark.parametrize("inner", WAYS.values(), ids=WAYS)
def test_second_order_goes_through_the_rule(grad, inner):
    slope = inner(lambda x: square(x).sum())
    always_gives(grad(lambda x: slope(x).sum()), [6, 12])


@every_way
def test_a_rule_may_use_a_custom_gradient(grad):
    f = ag.custom_gradient(lambda x: (x, lambda g: g * square(x)))
    slope = grad(lambda x: f(x).sum())
    always_gives(grad(lambda x: slope(x).sum()), [3, 12])


@every_way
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


@every_way
def test_trees_static_arguments_and_none(grad):
    @ag.custom_gradient
    def f(p, k, ignored, *, offset):
        return {"y": p["a"] * p["b"][0] + offset}, lambda g: ({"a": g["y"] * k, "b": [None]}, None, None)

    always_gives(grad(lambda x: f({"a": x, "b": [x]}, 7, x, offset=1.0)["y"].sum()), [7, 7])


@every_way
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,)], ids=["bare", "in a tuple"])
@pytest.mark.parametrize("count", [1, 2])
def test_one_argument_that_is_a_tuple(grad, wrap, count):
    f = ag.custom_gradient(lambda parts: (sum(parts), lambda g: wrap((g * 3,) * count)))
    always_gives(grad(lambda x: f((x,) * count).sum()), [3 * count] * 2)


@every_way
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


@every_way
def test_a_rule_reads_a_value_of_an_enclosing_function(grad):
    def loss(x):
        scale = x * x
        return ag.function(ag.custom_gradient(lambda z: (z, lambda g: g * scale)))(x).sum()

    slope = grad(loss)
    always_gives(slope, [1, 4])
    always_gives(grad(lambda x: slope(x).sum()), [2, 4])


@every_way
def test_rules_that_write_one_variable(grad):
    total = ag.Variable([0.0, 0.0], trainable=False)
    spy = ag.custom_gradient(lambda x: (x, lambda g: (total.assign_add(g), g)[1]))
    always_gives(grad(lambda x: spy(spy(x) * 2).sum()), [2, 2])
    assert total.tolist() == [9, 9]


@every_way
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


@every_way
def test_a_rule_may_recompute_with_grad(grad):
    f = ag.custom_gradient(lambda x: (x * x, lambda g: ag.grad(lambda z: (z * z * g).sum())(x)))
    always_gives(grad(lambda x: (f(x) * 2).sum()), [4, 8])


@every_way
def test_closing_over_a_watched_value_is_an_error(grad):
    def loss(x, guard):
        y = x * 2
        return ag.custom_gradient(lambda z: (z * guard(y), lambda g: g))(x).sum()

    always_gives(grad(lambda x: loss(x, ag.stop_gradient)), [1, 1])
    with pytest.raises(ValueError, match="closes over"):
        grad(lambda x: loss(x, ag.identity))(X)


@every_way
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
