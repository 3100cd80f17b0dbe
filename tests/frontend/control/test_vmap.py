"""`vmap`: JAX's conventions, and the results and effects of a Python loop."""

import dataclasses

import numpy as np
import pytest
from support import assert_same_bits, both_ways, optimized

import agog as ag
from agog.ir import ops

X = np.arange(24.0).reshape(2, 3, 4)
SIGNED = np.array([4.0, -1.0, 0.0, 9.0])


def looped(f):
    def mapped(*args):
        return ag.tree.map(lambda *rows: ag.stack(rows), *(f(*row) for row in zip(*args, strict=True)))

    return mapped


def assert_close(actual, expected):
    ag.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-12), actual, expected)


def primitives(f, *args):
    return [op.primitive for op in ops.all_ops(optimized(f, *args)[0])]


@dataclasses.dataclass
class Point:
    x: object
    y: object


@both_ways
def test_axes_are_trees_that_may_stop_short(stage):
    def f(point, named, shared):
        return {"sum": point.x + point.y + named["a"][0] + named["b"], "same": (shared, point.y)}

    mapped = ag.vmap(f, (Point(0, -1), {"b": None, "a": 1}, None), {"same": (None, 0), "sum": -1})
    found = stage(mapped)(Point(X[0], X[1].T), {"a": [X[0].T], "b": X[0, 0]}, X)
    assert_close(found, {"sum": (2 * X[0] + X[1] + X[0, 0]).T, "same": (X, X[1])})


@both_ways
def test_keywords_are_mapped_and_shared_arguments_stay_as_they_are(stage):
    def f(x, mode, count, *, scale):
        return x[:count] * scale if mode == "cut" else None

    found = stage(lambda x, s: ag.vmap(f, (1, None, None))(x, "cut", 2, scale=s))(X[0], SIGNED)
    assert_close(found, X[0].T[:, :2] * SIGNED[:, None])


@both_ways
@pytest.mark.parametrize("size", [0, 1, 2])
def test_results_that_ignore_the_batch_are_repeated(stage, size):
    found = stage(ag.vmap(lambda x: (1, 2.5, ag.ones(3), None, x > 0), out_axes=-1))(SIGNED[:size])
    assert ag.tree.map(lambda x: (x.shape, x.dtype), found) == (
        ((size,), ag.int64),
        ((size,), ag.float32),
        ((3, size), ag.float32),
        None,
        ((size,), ag.bool),
    )
    assert found[1].tolist() == [2.5] * size


def test_nested_maps_give_every_pair():
    table = ag.vmap(lambda a: ag.vmap(lambda b: a @ b, 1)(X[1].T), out_axes=1)(X[0])
    assert_close(table, X[1] @ X[0].T)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ag.vmap(3), TypeError, "f must be a function"),
        (lambda: ag.vmap(ag.add)(X, X[0]), ValueError, r"axis 0 of \(2, 3, 4\), axis 0 of \(3, 4\)"),
        (lambda: ag.vmap(ag.sin, None)(X), ValueError, "got nothing"),
        (lambda: ag.vmap(ag.sin)(1.0), ValueError, "has no axis 0"),
        (lambda: ag.vmap(ag.sin, -4)(X), ValueError, "has no axis -4"),
        (lambda: ag.vmap(ag.sin, (0, 0))(X), ValueError, r"in_axes has \(0, 0\)"),
        (lambda: ag.vmap(ag.sin, 1.0)(X), ValueError, "in_axes has 1.0"),
        (lambda: ag.vmap(ag.sin, True)(X), ValueError, "in_axes has True"),
        (lambda: ag.vmap(ag.sin, ({"a": 0},))({"b": X}), ValueError, "in_axes has"),
        (lambda: ag.vmap(ag.sin, out_axes=3)(X), ValueError, "has no axis 3"),
        (lambda: ag.vmap(ag.sin, out_axes=(0, 1))(X), ValueError, "out_axes has"),
        (lambda: ag.vmap(ag.sin, out_axes=None)(X), ValueError, "not the same for the whole batch"),
        (lambda: ag.vmap(lambda x, mode: x)(X, "fast"), TypeError, "is a str"),
        (lambda: ag.vmap(lambda x: (x, "done"))(X), TypeError, r"result\[1\] is a str"),
        (lambda: ag.vmap(lambda x: x if x else None)(SIGNED), ag.errors.TraceError, "on the other"),
        (lambda: ag.vmap(lambda i: ag.ones(3)[i])(ag.asarray([0, 3])), IndexError, "3"),
    ],
)
def test_bad_input_names_the_line(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert f"{__file__}:{call.__code__.co_firstlineno}" in str(caught.value)


def halvings(x):
    return ag.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


VECTORISED = {
    "cond": lambda x: ag.cond(x > 0, ag.sqrt, ag.exp, x),
    "while_loop": halvings,
    "scan": lambda x: ag.scan(lambda c, k: (c * x + k, c), x, ag.arange(3)),
    "indexing": lambda x: ag.arange(5).at[(x > 0).astype(ag.int64)].set(7)[(x > 1).astype(ag.int64)],
    "grad": ag.grad(lambda x: ag.cond(x > 0, ag.sqrt, ag.exp, x)),
    "the random stream": lambda x: x + ag.random.normal(()) * ag.random.uniform((3,)),
    "nested draws": lambda x: ag.vmap(lambda y: x + y * ag.random.normal(()))(ag.arange(3)),
}


@pytest.mark.parametrize("f", VECTORISED.values(), ids=VECTORISED)
def test_it_equals_a_loop_but_adds_none(f):
    found = []
    for way in looped, ag.vmap, lambda f: ag.function(ag.vmap(f)):
        ag.random.seed(1)
        found.append((way(f)(ag.asarray(SIGNED)), ag.random.get_state()))
        ag.tree.map(assert_same_bits, found[-1], found[0])
    small, large = (primitives(ag.vmap(f), ag.ones(size)) for size in (4, 4000))
    assert small == large
    assert small.count(ops.scan) == primitives(f, ag.ones(())).count(ops.scan)


@both_ways
def test_keys_give_the_draws_that_they_give_alone(stage):
    def draws(key):
        first, second = ag.random.split(key)
        return (
            ag.random.normal((3,), key=first),
            ag.random.randint(0, 1000, (2,), key=second),
            ag.random.categorical(ag.zeros(9), key=key),
            ag.random.permutation(7, key=key),
        )

    keys = ag.random.split(ag.random.key(0), 4)
    ag.tree.map(assert_same_bits, stage(ag.vmap(draws))(keys), looped(draws)(keys))


@both_ways
def test_draws_in_branches_and_loops_follow_the_stream(stage):
    def f(x):
        y = ag.cond(x > 0, lambda: ag.random.uniform(()), lambda: 0.0)
        return ag.while_loop(lambda y: y < 1, lambda y: y + ag.random.uniform(()), y)

    found = []
    for way in looped, lambda f: stage(ag.vmap(f)):
        ag.random.seed(2)
        found.append((way(f)(ag.asarray(SIGNED)), ag.random.get_state()))
    ag.tree.map(assert_same_bits, *found)


WRITES = {
    "a total": (0.5, lambda v, x: v.assign_add(x)),
    "the last": (0.5, lambda v, x: v.assign(x * v)),
    "a counter": (3, lambda v, x: (v.assign_add(2), v.assign_add(5))),
    "a countdown": (3, lambda v, x: v.assign_sub(1)),
    "a counter that wraps": (np.int8(3), lambda v, x: v.assign_add(100)),
    "counters": (np.arange(3), lambda v, x: v.assign(v + 1)),
    "a counter that is reset": (3, lambda v, x: (v.assign(0), v.assign_add(1))),
    "a counter in a branch": (3, lambda v, x: ag.cond(x > 0, lambda: v.assign_add(1) * 0, lambda: 0)),
    "a counter in a map": (np.int8(3), lambda v, x: ag.vmap(lambda _: v.assign_add(9))(ag.ones(70))),
}


@pytest.mark.parametrize(("start", "write"), WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("size", [0, 4])
def test_variables_are_written_as_in_a_loop(start, write, size):
    def f(v, x):
        before = v.value()
        write(v, x)
        return before, v.value()

    xs, mapped, alone = ag.asarray(SIGNED[:size], ag.float32), ag.Variable(start), ag.Variable(start)
    found = ag.vmap(f, (None, 0))(mapped, xs)
    rows = [f(alone, x) for x in xs]
    assert [x.tolist() for x in found] == [[row[at].tolist() for row in rows] for at in (0, 1)]
    assert_same_bits(mapped, alone)


def test_a_variable_that_is_mapped_over_has_a_gradient_but_takes_no_write():
    v = ag.Variable(SIGNED)
    with ag.GradientTape() as tape:
        y = ag.vmap(lambda x: x * x + v[0])(v)
    assert tape.gradient(y, v).tolist() == [12, -2, 0, 18]
    with pytest.raises(AttributeError, match="assign"):
        ag.vmap(lambda x: x.assign(0))(v)


@both_ways
def test_callbacks_see_each_of_the_batch_that_takes_their_branch(stage):
    seen = []

    def f(x):
        ag.debug.callback(lambda x: seen.append(("all", x.item())), x)
        ag.cond(x > 0, lambda: ag.debug.callback(lambda x: seen.append(("some", x.item())), x), lambda: None)
        return x

    stage(ag.vmap(f))(SIGNED)
    assert seen == [*(("all", x) for x in SIGNED), ("some", 4), ("some", 9)]


@both_ways
def test_an_untaken_branch_fails_no_check_and_enters_no_endless_loop(stage):
    def f(i):
        def reach_zero():
            return ag.while_loop(lambda s: s[0] != 0, lambda s: (s[0] - 1, s[1] + 2), (i, 0))[1]

        return ag.cond((i >= 0) & (i < 3), lambda: ag.arange(3)[i] + reach_zero(), lambda: -1)

    for indices, expected in ([7, 2, -9, 1], [-1, 6, -1, 3]), ([7, -9, 3, -1], [-1] * 4):
        assert stage(ag.vmap(f))(ag.asarray(indices)).tolist() == expected


def root_if_positive(x, w):
    return ag.cond(x > 0, lambda: ag.sqrt(x * w), lambda: x * w)


def logs_until_small(x, w):
    return ag.while_loop(lambda y: y > 1, lambda y: ag.log(y) * w, x)


@pytest.mark.parametrize("f", [root_if_positive, logs_until_small])
def test_idle_members_put_no_nan_in_a_derivative(f):
    xs, w, mapped = ag.asarray(SIGNED), ag.asarray(np.float64(0.9)), ag.vmap(f, (0, None))
    by_x, by_w = looped(lambda x: ag.grad(f, (0, 1))(x, w))(xs)
    assert np.isfinite([by_x, by_w]).all()
    assert_close(ag.grad(lambda *args: mapped(*args).sum(), (0, 1))(xs, w), (by_x, by_w.sum()))
    assert_close(ag.vmap(ag.grad(f, (0, 1)), (0, None))(xs, w), (by_x, by_w))
    assert_close(ag.function(lambda: ag.jvp(mapped, (xs, w), (xs, w))[1])(), by_x * xs + by_w * w)


@pytest.mark.parametrize("repeats", [False, True], ids=["cond", "while_loop"])
def test_no_custom_rule_sees_an_idle_member(repeats):
    unit = ag.custom_gradient(lambda y: (y, lambda g: g / abs(g)))

    def f(x, w):
        if repeats:
            return ag.while_loop(lambda y: y > 0, lambda y: unit(y - w), x)
        return ag.cond(x > 0, lambda: unit(x - w), lambda: x)

    found = ag.grad(lambda w: ag.vmap(f, (0, None))(SIGNED, w).sum())(np.float64(5))
    assert found.item() == (-3 if repeats else -2)


def test_check_numerics_sees_only_what_a_loop_would():
    gradient = ag.grad(lambda xs: ag.vmap(root_if_positive, (0, None))(xs, 1.0).sum())
    with ag.debug.check_numerics():
        assert gradient(SIGNED).tolist() == [0.25, 1, 1, 0.5 / 3]
        with pytest.raises(ag.errors.NumericsError, match="the result of log"):
            ag.vmap(ag.log)(SIGNED)
        with pytest.raises(ag.errors.NumericsError, match="the gradient of sqrt"):
            ag.grad(lambda xs: ag.vmap(ag.sqrt)(xs).sum())(abs(SIGNED))


@ag.custom_gradient
def scaled(x, w):
    y = x * w
    return y, lambda g: (ag.clip(g * w, -3, 3), 10 * g * y)


@both_ways
@pytest.mark.parametrize(
    "wrap", [lambda f: f, ag.checkpoint, ag.function], ids=["bare", "checkpoint", "call"]
)
def test_a_custom_rule_applies_to_each_of_the_batch(stage, wrap):
    def f(x, w):
        return wrap(scaled)(x, w) * x

    xs, w = ag.asarray(SIGNED), ag.asarray(np.float64(2))
    by_x, by_w = np.clip(2 * SIGNED, -3, 3) + 2 * SIGNED, 20 * SIGNED**2
    assert_close(stage(ag.vmap(ag.grad(f, (0, 1)), (0, None)))(xs, w), (by_x, by_w))
    total = ag.grad(lambda *args: ag.vmap(f, (0, None))(*args).sum(), (0, 1))
    assert_close(stage(total)(xs, w), (by_x, by_w.sum()))


@both_ways
def test_a_custom_rule_may_close_over_the_batch_and_a_variable(stage):
    v = ag.Variable(np.float64(3))

    def f(x, w):
        return ag.custom_gradient(lambda w: (w, lambda g: g * x * v))(w)

    gradient = stage(ag.grad(lambda w, xs: ag.vmap(f, (0, None))(xs, w).sum()))
    assert gradient(np.float64(1), SIGNED).item() == 36
    v.assign(1)
    assert gradient(np.float64(1), SIGNED).item() == 12


SCALE = 2.0


def times_scale(x):
    return x * x * SCALE


TRANSFORMED = {
    "vmap": ag.vmap(times_scale),
    "checkpoint": ag.checkpoint(times_scale),
    "jacobian": ag.jacobian(times_scale),
    "hessian": ag.hessian(times_scale),
    "jvp": lambda x: ag.jvp(times_scale, (x,), (x,))[1],
    "vjp": lambda x: ag.vjp(times_scale, x)[1](x)[0],
    "several": ag.vmap(ag.grad(ag.checkpoint(times_scale))),
    "made inside": lambda x: ag.vmap(lambda x: ag.cond(x > 0, times_scale, times_scale, x))(x),
}


@both_ways
@pytest.mark.parametrize("f", TRANSFORMED.values(), ids=TRANSFORMED)
def test_no_transform_keeps_a_stale_capture(stage, f, monkeypatch):
    staged, x = stage(f), ag.asarray(SIGNED)
    before = staged(x)
    for new in 6.0, ag.asarray(8.0), ag.asarray(10.0):
        monkeypatch.setitem(globals(), "SCALE", new)
        assert_close(staged(x), before * new / 2)


def test_eager_calls_share_a_program_only_if_their_constants_have_the_same_bits():
    x = ag.ones(2)
    for number in (0.0, -0.0, 0.0):
        assert (
            np.signbit(ag.vmap(lambda y, number=number: y * number)(x)).tolist() == [np.signbit(number)] * 2
        )
