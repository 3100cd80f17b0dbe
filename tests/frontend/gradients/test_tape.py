"""The gradient tape: eagerly, inside staged functions, and around them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import both_ways, counting, every_way

import agog as ag

X = ag.asarray([1.0, 2.0])


def always_gives(f, expected, *args):
    for result in every_way(f, *args):
        assert ag.tree.map(lambda x: x.tolist(), result) == expected


def gradient(f, x, **options):
    with ag.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x, **options)


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@both_ways
def test_reading_a_variable_takes_a_snapshot(stage):
    v = ag.Variable(0.0)

    @stage
    def forward():
        y = v * v
        v.assign(y)
        return y + v * v

    def f():
        v.assign(3.0)
        with ag.GradientTape() as tape:
            y = forward()
        v.assign(100.0)
        return tape.gradient(y, v)

    always_gives(f, 2 * 3 + 2 * 9)


@both_ways
@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (ag.ones(2), ValueError, "never watched"),
        (ag.Variable(1.0, trainable=False), ValueError, "never watched"),
        (ag.asarray(1), TypeError, "integer"),
        (ag.Variable(1), TypeError, "integer"),
        (np.ones(2), TypeError, "ag.asarray"),
    ],
)
def test_a_source_that_cannot_have_a_gradient_is_an_error(stage, source, error, message):
    def f(x):
        with ag.GradientTape() as tape:
            tape.watch(x)
            y = x * source
        return tape.gradient(y, source)

    with pytest.raises(error, match=message):
        stage(f)(X)


@both_ways
@pytest.mark.parametrize(("unconnected", "expected"), [("none", None), ("zero", [0, 0])])
def test_unconnected_sources(stage, unconnected, expected):
    forward = stage(lambda t: (t["a"] * ag.stop_gradient(t["b"][0]), t["b"][1] * 2))

    def f(x):
        sources = {"a": x * 1, "b": (x * 1, x * 1)}
        return gradient(lambda t: forward(t)[0], sources, unconnected_gradients=unconnected)

    always_gives(f, {"a": [1, 2], "b": (expected, expected)}, X)


def test_several_targets_may_be_unconnected():
    always_gives(lambda x: gradient(lambda x: [ag.ones(3), ag.ones(4), x * 2], x), [2, 2], X)


def test_several_targets_intermediates_and_output_gradients():
    def f(x):
        with ag.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x * 2
            z = y * y
        weighted = tape.gradient({"y": y, "z": z}, x, {"y": x, "z": None})
        return tape.gradient([y, z, z], [x, y, x]), weighted, tape.gradient(x, x)

    always_gives(f, ([[18, 34], [9, 17], [18, 34]], [10, 20], [1, 1]), X)


@both_ways
def test_results_that_share_a_value_do_not_share_a_gradient(stage):
    forward = stage(lambda x: (ag.identity(x), x.reshape(2), x * 2, x * 2))

    def f(x):
        with ag.GradientTape() as tape:
            tape.watch(x)
            parts = forward(x)
            y = sum(part * k for k, part in enumerate(parts, 1))
        return [g[0] for g in tape.gradient(y, [x, *parts])]

    always_gives(f, [17, 1, 2, 3, 4], X)


def test_a_spent_tape_names_persistent_and_can_be_reset():
    v = ag.Variable(3.0)
    with ag.GradientTape() as tape:
        y = v * v
    tape.gradient(y, v)
    with pytest.raises(RuntimeError, match="persistent"):
        tape.gradient(y, v)
    tape.reset()
    with tape:
        y = v * 2
    assert tape.gradient(y, v).item() == 2


def test_what_is_watched_and_recorded():
    v, w, frozen = ag.Variable(2.0), ag.Variable(3.0), ag.Variable(4.0, trainable=False)

    def f():
        with ag.GradientTape() as all_, ag.GradientTape(watch_accessed_variables=False) as some:
            some.watch(frozen)
            y = w * v * frozen
            with all_.stop_recording():
                off = v * frozen
            y = y + off
        assert list(map(id, all_.watched_variables() + some.watched_variables())) == [
            id(w),
            id(v),
            id(frozen),
        ]
        return all_.gradient(y, v), some.gradient(y, frozen)

    always_gives(f, (12, 8))


@pytest.mark.parametrize("staged", ["", "0", "1", "02", "0123"])
def test_tapes_nest_through_staged_calls(staged):
    def f(x):
        return x * x * x * x + ag.exp(x * 0) * x

    for order in "0123":
        f = ag.function(f) if order in staged else f
        if order != "3":
            f = lambda x, f=f: gradient(f, x)  # noqa: E731
    assert [f(X).tolist() for _ in range(3)] == [[24, 48]] * 3


@both_ways
def test_a_gradient_penalty_on_a_variable(stage):
    v = ag.Variable(0.5, ag.float64)
    slope = stage(lambda x: gradient(lambda x: ag.tanh(x * v), x))
    t = np.tanh(0.5 * 2)
    for _ in range(3):
        with ag.GradientTape() as tape:
            y = slope(ag.asarray(2.0, ag.float64))
        assert tape.gradient(y, v).item() == pytest.approx((1 - t * t) * (1 - 2 * t))


def test_gradients_reach_captured_tensors():
    t = X * 3
    f = ag.function(lambda x: x * t)
    assert [gradient(lambda _: f(X), t).tolist() for _ in range(3)] == [[1, 2]] * 3


@both_ways
def test_item_assignment_is_differentiable_and_spares_the_tape(stage):
    @stage
    def forward(x):
        y = x * 2
        z = y * y
        y[0] = x[1] * 5
        y[1] = 0.0
        return z + y

    always_gives(lambda x: gradient(forward, x), [8, 21], X)


def test_a_tape_cannot_cross_the_edge_of_a_function():
    v = ag.Variable(1.0)
    with ag.GradientTape() as tape:
        y = v * 2
    with pytest.raises(ag.errors.TraceError, match="same side"):
        ag.function(lambda y: tape.gradient(y, v))(y)

    @ag.function
    def record():
        with tape:
            return v * 2

    with pytest.raises(ag.errors.TraceError, match="same side"):
        tape.gradient(record(), v)


def test_a_tape_belongs_to_its_thread_and_ends_with_an_exception():
    v = ag.Variable(1.0)
    with pytest.raises(KeyError), ag.GradientTape() as tape, ThreadPoolExecutor(1) as pool:
        y = pool.submit(lambda: v * 2).result()
        raise KeyError
    assert tape.gradient([y, v * 2], v) is None


@pytest.mark.parametrize("ending", ["gradient", "reset", "drop"])
@both_ways
def test_a_tape_frees_what_it_saved_without_the_collector(no_collector, ending, stage):
    v = ag.Variable(ag.ones(25_000))
    layer, custom = stage(lambda x: ag.tanh(x)), ag.custom_gradient(lambda x: (x * 2, lambda g: g * x))
    for _ in range(2):
        with counting() as held, ag.GradientTape() as tape:
            y = custom(layer(layer(v))).sum()
        with counting() as freed:
            if ending == "gradient":
                tape.gradient(y, v)
            elif ending == "reset":
                tape.reset()
            else:
                del tape
        assert held["live_bytes"] >= 200_000 and abs(held["live_bytes"] + freed["live_bytes"]) < 1000


def test_a_tape_keeps_only_what_it_needs_and_sums_gradients_as_they_arrive(no_collector):
    v, levels = ag.Variable(ag.ones(25_000)), []

    @ag.custom_gradient
    def spy(x):
        return x, lambda g: levels.append(ag.debug.stats()["live_bytes"]) or g

    with counting() as held, ag.GradientTape() as tape:
        y = sum((spy(v) + 1).sum() for _ in range(20))
    assert tape.gradient(y, v)[0].item() == 20
    assert held["live_bytes"] < 100_000 and max(levels) - min(levels) < 300_000


def test_no_zeros_are_built_for_an_unused_output():
    f = ag.function(lambda x: (x * 2, x[:, None] * ag.ones(100_000)))
    with ag.GradientTape() as tape:
        tape.watch(X)
        used, _ = f(X)
    with counting() as change:
        assert tape.gradient(used, X).tolist() == [2, 2]
    assert change["allocated_bytes"] < 1000


def test_the_unused_branch_of_where_can_leak_nan():
    for result in every_way(lambda x: gradient(lambda x: ag.where(x > 0, ag.sqrt(x), 0.0), x), -X):
        assert np.isnan(result.numpy()).all()
