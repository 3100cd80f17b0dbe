"""Derivatives through branches, loops and checkpoints, and what they cost."""

import math

import numpy as np
import pytest
from support import both_ways, counting, interpreted, optimized
from support.op_table import EXHAUSTIVE

import agog as ag
from agog.ir import Graph, interpreter, ops
from agog.ir.primitive import Kind
from agog.passes.autodiff import checkpointing
from agog.passes.lower_vjps import lower_vjps

X = np.array([0.5, -1.0, 2.0])


def assert_close(actual, expected):
    ag.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-12), actual, expected)


def in_python(step, x, count):
    for _ in range(count):
        x = step(x)
    return x


def by_scan(step, x, count):
    return ag.scan(lambda x, _: (step(x), None), x, length=count)[0]


def by_while(step, x, count):
    return ag.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(s[1])), (0, x))[1]


def by_cond(step, x, count):
    return by_scan(lambda x: ag.cond(x.sum() < 1e9, step, ag.negative, x), x, count)


def by_checkpoint(step, x, count):
    return by_scan(ag.checkpoint(step), x, count)


each_kind = pytest.mark.parametrize("repeat", [by_scan, by_while, by_cond, by_checkpoint])


def forwards(f):
    return lambda x: ag.jvp(f, (x,), (ag.ones_like(x),))[1]


@each_kind
def test_second_and_third_derivatives(repeat):
    def power(x):
        return repeat(lambda y: y * x, x, 4)

    x, back = ag.asarray(np.float64(1.5)), ag.grad
    assert_close(back(back(power))(x), 20 * 1.5**3)
    for transforms in (forwards, back, back), (back, forwards, back), (back, back, forwards), (back,) * 3:
        if repeat is by_while and transforms == (back,) * 3 and not EXHAUSTIVE:
            continue  # It rewinds a rewinding of a rewinding, which takes seconds to trace.
        f = power
        for transform in transforms:
            f = transform(f)
        assert_close(interpreted(f, x), [math.perm(5, len(transforms)) * 1.5 ** (5 - len(transforms))])


@pytest.mark.slow
@each_kind
def test_a_hessian(repeat):
    def f(repeat):
        return lambda x: repeat(lambda y: ag.sin(y * x[::-1]), x, 3).sum()

    assert_close(ag.function(ag.hessian(f(repeat)))(X), ag.hessian(f(in_python))(X))


@each_kind
@pytest.mark.parametrize("count", [0, 3])
def test_a_batch_of_nothing(repeat, count):
    def f(xs, w):
        return ag.vmap(lambda x: repeat(lambda y: ag.sin(y * w), x, count))(xs).sum()

    found = ag.function(ag.grad(f, (0, 1)))(np.zeros((0, 3)), X)
    assert_close(found, (np.zeros((0, 3)), np.zeros(3)))


@both_ways
@each_kind
def test_effects_happen_once_and_each_step_has_its_own_reads_and_draws(stage, repeat):
    def run(stage, repeat):
        v, seen = ag.Variable(X), []

        def step(y):
            y = ag.sin(y * v + ag.random.uniform((3,), dtype=ag.float64))
            v.assign_add(y)
            ag.debug.callback(lambda y: seen.append(y.numpy()), y)
            return y * v

        def f(x):
            with ag.GradientTape() as tape:
                tape.watch(x)
                y = repeat(step, x, 3)
            v.assign(v * 2)
            return tape.gradient(y, [x, v])

        ag.random.seed(0)
        return stage(f)(ag.asarray(X)), v.value(), seen, ag.random.get_state().item() % 1000

    assert_close(run(stage, repeat), run(lambda f: f, in_python))


@both_ways
@each_kind
def test_a_custom_rule_reads_its_own_step_and_what_is_outside(stage, repeat):
    v = ag.Variable(X)

    def f(repeat, x):
        outer = ag.cos(x)

        def step(y):
            nearby = y + 1

            @ag.custom_gradient
            def op(y):
                result = ag.sin(y)
                return result, lambda g: ag.clip(g * result * outer + g * nearby * v, -0.7, 0.7)

            return op(y * x)

        return repeat(step, x, 3).sum()

    expected = ag.grad(f, 1)(in_python, X)
    assert_close(stage(ag.grad(lambda x: f(repeat, x)))(X), expected)
    assert_close(ag.grad(lambda xs: stage(ag.vmap(lambda x: f(repeat, x)))(xs).sum())(X[None])[0], expected)


@each_kind
def test_a_custom_rule_on_a_shared_value_applies_to_each_of_a_batch(repeat):
    clipped = ag.custom_gradient(lambda w: (w, lambda g: ag.clip(g, -1, 1)))
    found = ag.grad(lambda w: ag.vmap(lambda x: x * repeat(clipped, w, 1))(X).sum())(np.float64(1))
    assert found.item() == 0.5


@each_kind
def test_a_custom_rule_in_a_loop_may_not_write(repeat):
    v = ag.Variable(0)
    op = ag.custom_gradient(lambda x: (x, lambda g: g * v.assign_add(1)))
    with pytest.raises(ValueError, match="cannot write a Variable"):
        ag.grad(lambda x: repeat(op, x, 2).sum())(X)
    assert v.item() == 0


@both_ways
@each_kind
def test_check_numerics_names_the_op_in_the_body(stage, repeat):
    gradient = stage(ag.grad(lambda x: repeat(ag.sqrt, x, 2).sum()))
    with ag.debug.check_numerics():
        assert gradient(np.ones(1)).tolist() == [0.25]
        with pytest.raises(ag.errors.NumericsError, match="the gradient of sqrt"):
            gradient(np.zeros(1))


@pytest.mark.parametrize("repeat", [in_python, by_scan, by_while, by_cond])
def test_check_numerics_on_a_gradient_that_goes_no_further(repeat):
    f = ag.function(lambda x, y: repeat(lambda x: ag.floor(x) * y + x, x, 2).sum())
    with ag.debug.check_numerics():
        assert ag.grad(f)(X, X).tolist() == [1, 1, 1]


@both_ways
def test_what_never_runs_puts_no_nan_in_a_gradient(stage):
    def f(x):
        def bad(y):
            return y * ag.sqrt(x)

        return by_while(bad, x, 0) + by_scan(bad, x, 0) + ag.cond(x > 0, bad, lambda y: y, x)

    assert stage(ag.grad(f))(np.float64(-1)).item() == 3


def test_a_long_while_loop_takes_no_more_memory_than_a_short_one():
    @ag.function
    def gradient(x, w, count):
        return ag.grad(lambda x, w: by_while(lambda y: y + w * ag.sin(y), x, count).sum(), (0, 1))(x, w)

    def stacking(x, w):
        return by_scan(lambda y: y + w * ag.sin(y), x, 200_000).sum()

    args, used = ag.tree.map(ag.asarray, (X, np.float64(1e-5))), []
    for count in ag.tree.map(ag.asarray, (2, 2, 200_000)):
        with counting() as change:
            found = gradient(*args, count)
        used.append(change["allocated_bytes"])
    assert_close(found, ag.grad(stacking, (0, 1))(*args))
    assert used[1] == used[2]


def rewound(length):
    """A graph for a hash of a counter's states, in the order of the visits. Only a step uses xor."""

    def step(state):
        return [ops.bitwise_xor(state[0] + 1, 0)]

    def undo(state, totals):
        return [ops.remainder(totals[0] * 31 + state[0], 10**9 + 7)]

    with Graph() as graph:
        zero = ops.index_constant(0)
        graph.outputs = checkpointing.fold_in_reverse(step, [zero], ops.index_constant(length), undo, [zero])
    return graph


@pytest.fixture
def evaluated(monkeypatch):
    """Every operation that the interpreter runs."""
    log, evaluate = [], interpreter.evaluate
    monkeypatch.setattr(interpreter, "evaluate", lambda op, xs: (log.append(op), evaluate(op, xs))[1])
    return log


@pytest.mark.parametrize(
    ("snapshots", "length", "runs"),
    [(64, 0, 0), (64, 1, 0), (64, 63, 1), (64, 300, 2), (16, 120, 2), (16, 500, 3), (4, 50, 6)],
)
def test_rewinding_visits_each_state_and_repeats_each_step_a_few_times(
    snapshots, length, runs, evaluated, monkeypatch
):
    monkeypatch.setattr(checkpointing, "MOST_SNAPSHOTS", snapshots)
    expected = 0
    for state in reversed(range(length)):
        expected = (expected * 31 + state) % (10**9 + 7)
    assert interpreter.interpret(rewound(length), []) == [expected]
    assert sum(op.primitive is ops.bitwise_xor for op in evaluated) <= runs * length


def test_a_checkpoint_computes_again():
    def count(wrap):
        f = ag.value_and_grad(lambda a: wrap(lambda a: ag.tanh(ag.tanh(a @ a) @ a))(a).sum())
        return ag.function(f).trace(ag.ones((8, 8))).ir("fused").count("matmul")

    assert count(ag.checkpoint) == count(lambda f: f) * 8 // 6


@pytest.mark.parametrize("inside", [False, True], ids=["tape outside", "tape inside"])
def test_checkpoints_save_memory(inside):
    def loss(wrap, x, w):
        block = wrap(lambda x: in_python(lambda x: ag.tanh(x @ w), x, 8))
        return in_python(block, x, 8).sum()

    def used(wrap):
        if inside:
            gradient = ag.function(ag.grad(lambda x, w: loss(wrap, x, w), 1), convert=False)
            with counting() as change:
                return gradient(x, w), change
        with counting() as change:
            _, pullback = ag.vjp(lambda w: loss(wrap, x, w), w)
        return pullback(1.0)[0], change

    x, w = ag.ones((4096, 8), dtype=ag.float64), ag.eye(8, dtype=ag.float64)
    (expected, plain), (found, lean) = used(lambda f: f), used(ag.checkpoint)
    assert_close(found, expected)
    counter = "allocated_bytes" if inside else "live_bytes"
    assert 0 < lean[counter] < plain[counter] / 2


def read_in_a_branch(x, i):
    return ag.cond(i % 2 == 0, lambda: ag.sin(x[i]), lambda: x[i - 1])


READS = {
    "element": lambda x, i: ag.sin(x[i]) * x[i - 1],
    "several": lambda x, i: ag.sin(x[ag.stack([i, i - 2])]).sum(),
    "window": lambda x, i: ag.sin(ag.dynamic_slice(x, i, 3)).sum(),
    "branch": read_in_a_branch,
    "checkpoint": ag.checkpoint(read_in_a_branch),
    "scan": lambda x, i: by_scan(lambda y: y * x[i], x[i - 1], 2),
    "while_loop": lambda x, i: by_while(lambda y: y * x[i], x[i - 1], 2),
}
UPDATES = {
    "set": lambda x, i: (x.at[i].set(ag.sin(x[i - 1])), x[i]),
    "add": lambda x, i: (x.at[i].add(ag.sin(x[i - 1])), ag.cos(x[i])),
    "read later": lambda x, i: (y := x.at[i].set(x[i - 1] ** 2), ag.sin(y[i] * x[i])),
    "two versions": lambda x, i: (x.at[i].set(1).at[i - 1].set(x[i] ** 2), x[i - 2] ** 2),
    "old read last": lambda x, i: (lambda y: (y.at[i - 1].set(1), (y[i] * 2) ** 2))(x.at[i].set(x[i - 1])),
    "branch": lambda x, i: (ag.cond(i % 2 == 0, lambda: x.at[i].add(x[i - 1]), lambda: x), x[i] ** 2),
}
LARGE = 1000


def work_on_all(graph):
    """The operations in loops that go through a large tensor."""
    partial = ops.update_slice, ops.scatter, ops.gather
    graph = lower_vjps(graph)
    inner = (op for loop in filter(ops.is_loop, graph.ops) for op in ops.all_ops(loop.attrs["body"]))
    return [
        op.primitive
        for op in inner
        if op.primitive.kind not in (Kind.VIEW, Kind.CONTROL) and op.primitive not in partial
        if any(x.type.size >= LARGE for x in op.results)
    ]


@pytest.mark.parametrize(
    "step",
    [*(lambda x, i, read=read, *, whole: (x, read(whole, i)) for read in READS.values())]
    + [lambda x, i, update=update, *, whole: update(x, i) for update in UPDATES.values()],
    ids=[*(f"read: {name}" for name in READS), *(f"update: {name}" for name in UPDATES)],
)
def test_a_step_that_touches_a_few_elements_has_a_backward_pass_that_does(step):
    def f(x):
        last, ys = ag.scan(lambda y, i: step(y, i, whole=x), x, ag.arange(5))
        return (last * ag.arange(LARGE)).sum() + ys.sum()

    x = ag.asarray(np.linspace(1, 2, LARGE))
    with ag.run_functions_eagerly():
        expected = ag.grad(f)(x)
    assert work_on_all(optimized(ag.grad(f), x)[0]) == []
    with counting() as change:
        _, pullback = ag.vjp(ag.function(f), x)
    assert change["live_bytes"] < 4 * x.numpy().nbytes
    assert_close(pullback(1.0)[0], expected)


NESTINGS = {
    "scan": lambda f: lambda x: by_scan(f, x, 2),
    "while_loop": lambda f: lambda x: by_while(f, x, 2),
    "cond": lambda f: lambda x: ag.cond(x > 0, f, ag.sin, x),
    "checkpoint": ag.checkpoint,
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_the_work_of_differentiating_is_not_exponential_in_the_depth(nest, monkeypatch):
    calls, rule = [], ops.operand_gradient
    monkeypatch.setattr(
        ops, "operand_gradient", lambda op, *rest: (calls.append(op.primitive), rule(op, *rest))[1]
    )
    ag.function(ag.grad(in_python(nest, ag.erf, 5))).trace(ag.ones(())).ir("fused")
    assert 0 < calls.count(ops.erf) <= 7
