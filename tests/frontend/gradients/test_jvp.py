"""`jvp` and `vjp`."""

import numpy as np
import pytest
from support import assert_same_bits, both_ways

import agog as ag

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -3.0])


def assert_close(actual, expected):
    ag.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-9), actual, expected)


@both_ways
def test_trees_integers_and_repeated_results(stage):
    def f(named, count, y):
        product = named["a"] * named["b"][0] * count
        return {"twice": (product, product), "given": y, "best": product.argmax(), "none": None, "fixed": 2.0}

    primals, tangents = ({"a": X, "b": [V]}, 2, X), ({"b": [X], "a": V}, 0, V)
    value, tangent = stage(lambda p, t: ag.jvp(f, p, t))(primals, tangents)
    assert_close(value, {"twice": (2 * X * V,) * 2, "given": X, "best": 0, "none": None, "fixed": 2})
    slope = 2 * (V * V + X * X)
    assert_close(tangent, {"twice": (slope, slope), "given": V, "best": 0, "none": None, "fixed": 0})
    assert tangent["best"].dtype == ag.int64


@both_ways
def test_one_tensor_twice_has_two_tangents(stage):
    assert_close(stage(lambda x, v: ag.jvp(lambda a, b: a * b + x, (x, x), (v, x))[1])(X, V), X * (V + X))


@both_ways
def test_python_numbers_take_the_dtype_of_the_other_side(stage):
    for primal, tangent in (3.0, np.float64(2)), (np.float64(3), 2.0), (np.float64(3), 2):
        for found, expected in zip(
            stage(lambda p, t: ag.jvp(ag.square, (p,), (t,)))(primal, tangent), (9.0, 12.0), strict=True
        ):
            assert_same_bits(found, np.float64(expected))


@both_ways
def test_a_result_with_no_floats(stage):
    assert_close(stage(lambda x: ag.jvp(ag.argmax, (x,), (x,)))(X), (2, 0))


def test_a_traced_value_may_index_an_integer_array_among_the_primals():
    table = np.arange(3)
    slope = ag.function(lambda i: ag.jvp(lambda x, table: x * table[i], (X, table), (V, table))[1])
    assert_close(slope(ag.asarray(2)), 2 * V)


def test_python_control_flow_works_outside_a_trace():
    assert_close(ag.jvp(lambda x: x * x if x.sum() > 0 else -x, (X,), (V,))[1], 2 * X * V)


@both_ways
def test_nested_directions_are_not_confused(stage):
    def slope(f, x):
        return ag.jvp(f, (x,), (ag.ones_like(x),))[1]

    assert_close(stage(lambda x: slope(lambda x: x * slope(lambda y: x + y, x), x))(X), np.ones(3))
    third = stage(lambda x: slope(lambda x: slope(lambda x: slope(ag.sin, x), x), x))
    assert_close(third(X), -np.cos(X))


@both_ways
def test_effects_happen_once_and_no_tangent_passes_through_a_variable(stage):
    v, seen = ag.Variable(X), []

    def f(x):
        v.assign_add(x)
        ag.debug.callback(seen.append, x)
        return v * x

    assert_close(stage(lambda x, t: ag.jvp(f, (x,), (t,)))(X, V), (2 * X * X, 2 * X * V))
    assert_close((v, len(seen)), (2 * X, 1))


@both_ways
def test_a_custom_rule_is_transposed(stage):
    @ag.custom_gradient
    def pair(x, y):
        total = x + y
        return (total, x * y), lambda a, b: (ag.roll(a, 1) * total, None if b is None else b * 5)

    def f(x, y):
        return ag.scan(lambda c, _: (pair(c[0], y), None), (x, x), length=1)[0]

    for g in pair, f:
        found = stage(lambda x, v, g=g: ag.jvp(g, (x, v), (v, x))[1])(X, V)
        assert_close(found, (np.roll(V * (X + V), -1), 5 * X))


WRAPPERS = {
    "bare": lambda f: f,
    "cond": lambda f: lambda x: ag.cond(x[0] > 0, f, ag.negative, x),
    "scan": lambda f: lambda x: ag.scan(lambda _, x: (None, f(x)), None, x[None])[1][0],
    "while_loop": lambda f: lambda x: ag.while_loop(lambda s: s[0], lambda s: (False, f(s[1])), (True, x))[1],
    "vmap": lambda f: lambda x: ag.vmap(f)(x[None])[0],
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_custom_rule_may_read_tensors_and_variables_that_nothing_else_does(wrap):
    v, tensor = ag.Variable(V), ag.asarray(X)
    f = wrap(ag.custom_gradient(lambda x: (x, lambda g: g * v * tensor)))
    slope = ag.function(lambda x: ag.jvp(f, (x,), (x,))[1])
    assert_close(slope(X), V * X * X)
    v.assign(X)
    assert_close(slope(X), X**3)
    assert_close(ag.vmap(slope.python_function)(X[None])[0], X**3)


def test_in_a_trace_a_custom_rule_reads_a_variable_before_it_changes():
    v = ag.Variable(V)
    op = ag.custom_gradient(lambda x: (x, lambda g: g * v))

    @ag.function
    def slope(x, passed):
        return ag.jvp(lambda x: op(x) + passed.assign(x), (x,), (x,))

    assert_close(slope(X, v)[1], X * V)


@both_ways
def test_a_custom_function_may_not_close_over_what_moves(stage):
    def f(x):
        return ag.custom_gradient(lambda y: (x * y, lambda g: g))(x)

    with pytest.raises(ValueError, match="closes over"):
        stage(lambda x: ag.jvp(f, (x,), (x,)))(X)


@both_ways
def test_an_infinite_slope_stays_in_its_own_element(stage):
    found = stage(lambda x: ag.jvp(lambda x: ag.sqrt(x)[1:], (x,), (ag.ones_like(x),))[1])(
        np.array([0.0, 4.0])
    )
    assert found.tolist() == [0.25]


@both_ways
def test_check_numerics_finds_a_bad_tangent_and_no_other(stage):
    slope = stage(lambda x: ag.jvp(ag.sqrt, (x,), (ag.ones_like(x),))[1])
    with ag.debug.check_numerics():
        assert slope(np.array([4.0])).tolist() == [0.25]
        with pytest.raises(ag.errors.NumericsError):
            slope(np.array([0.0]))


@both_ways
def test_a_pullback_can_be_repeated_and_transformed(stage):
    def f(x, v):
        result, pullback = ag.vjp(lambda a, b: {"y": a * b["k"], "at": a.argmax()}, x, {"k": v})

        def pull(g):
            return pullback({"at": 0, "y": g})

        return (
            result,
            pull(x),
            ag.vmap(pull)(ag.eye(3, dtype=x.dtype)),
            ag.grad(lambda g: pull(g)[0].sum())(x),
        )

    expected = {"y": X * V, "at": 2}, (X * V, {"k": X * X}), (np.diag(V), {"k": np.diag(X)}), V
    assert_close(stage(f)(X, V), expected)


def test_a_pullback_is_unmoved_by_assignments():
    x = ag.asarray(X)
    y, pullback = ag.vjp(lambda x: x * x, x)
    x[0], y[0] = 9, 9
    assert_close(pullback(V), (2 * X * V,))


@both_ways
def test_a_pullback_from_outside_works_in_a_staged_function(stage):
    assert_close(stage(ag.vjp(ag.sin, X)[1])(V), (np.cos(X) * V,))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ag.jvp(None, (X,), (V,)), TypeError, "f must be a function"),
        (lambda: ag.jvp(ag.sin, X, V), TypeError, "primals must be a tuple"),
        (lambda: ag.jvp(ag.sin, (X,), (V, V)), TypeError, "in tangents"),
        (lambda: ag.jvp(ag.sin, (X,), (V[:2],)), TypeError, r"argument\[0\] is float64 of shape \(3,\)"),
        (lambda: ag.jvp(ag.sin, (X,), (V.astype("f"),)), TypeError, "float32"),
        (lambda: ag.jvp(ag.sin, (1,), (1,)), TypeError, "no primal is a float"),
        (lambda: ag.jvp(lambda x: "done", (X,), (V,)), TypeError, "jvp: result is a str"),
        (lambda: ag.vjp(lambda x: (x, "done"), X), TypeError, r"vjp: result\[1\] is a str"),
        (lambda: ag.vjp(ag.sin, 1), TypeError, "vjp: argument 0"),
        (lambda: ag.vjp(ag.sin, X)[1]((V, V)), TypeError, "one structure"),
        (lambda: ag.vjp(ag.sin, X)[1](V[:2]), ValueError, r"shape \(2,\)"),
    ],
)
def test_bad_input_names_the_line(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert f"{__file__}:{call.__code__.co_firstlineno}" in str(caught.value)
