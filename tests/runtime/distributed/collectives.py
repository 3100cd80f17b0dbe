"""Checks of values and gradients, which every rank of a job runs. Each rank can work out the others' data."""

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag
from agog.distributed import all_gather, all_reduce, barrier, broadcast, rank, size
from agog.frontend.ops import distributed
from agog.runtime.distributed import transfers

STAGES = (lambda f: f), ag.function


def rows(*shape, dtype=np.float64, seed=0):
    """One for each rank."""
    return np.random.default_rng(seed).uniform(-9, 9, (size(), *shape)).astype(dtype)


def in_order(x):
    return np.add.accumulate(x, 0, x.dtype)[-1]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10, strict=True)


def check_values():
    def each(x):
        barrier()
        reduced = [all_reduce(x, op) for op in ("sum", "mean", "max", "min")]
        return *reduced, all_gather(x), broadcast(x), broadcast(x, src=size() - 1)

    for shape in (), (0, 2), (2, 3):
        x = rows(*shape, dtype=np.float32)
        x.reshape(size(), -1 if x.size else 0)[-1, 1:2] = np.nan
        expected = in_order(x), in_order(x) / np.float32(size()), x.max(0), x.min(0), x, x[0], x[-1]
        for stage in STAGES:
            for found, wanted in zip(stage(each)(ag.asarray(x[rank()])), expected, strict=True):
                assert_same_bits(found, wanted)


def check_dtypes():
    x = rows(4)
    for name in "int8", "uint16", "int64", "uint64", "float64", "complex64", "complex128":
        own = abs(x * 14).astype(name) * (1 + 2j if "complex" in name else 1)
        assert_same_bits(all_reduce(own[rank()]), in_order(own))
        assert_same_bits(all_gather(own[rank()]), own)
    assert_close(all_reduce(x[rank()] * 1j, "mean"), x.mean(0) * 1j)
    flags = x > 0
    assert_same_bits(all_reduce(flags[rank()]), flags.sum(0))
    assert_same_bits(all_reduce(flags[rank()], "max"), flags.any(0))
    assert_same_bits(all_reduce(flags[rank()], "min"), flags.all(0))
    assert_same_bits(all_reduce(rank(), "mean"), np.float32((size() - 1) / 2))


def check_halves_are_summed_in_float32():
    for dtype, large in (ag.float16, 2048), (ag.bfloat16, 256):
        total = all_reduce(ag.asarray(1 if rank() else large, dtype))
        assert total.dtype is dtype and total.item() == large + 2 * (size() == 3)
        most = ag.finfo(dtype).max / 2
        assert all_reduce(ag.asarray(most, dtype), "max").item() == most
    assert all_reduce(ag.asarray(60000, ag.float16), "mean").item() == 60000


def check_views_and_variables():
    x = rows(3, 4)
    own = ag.asarray(x[rank()])
    assert_same_bits(all_reduce(own.T[::-2]), in_order(x).T[::-2])
    assert_same_bits(all_reduce(ag.broadcast_to(own[1], (2, 4))), np.tile(in_order(x)[1], (2, 1)))
    assert_same_bits(all_gather(own.T if rank() else ag.asarray(x[0].T.copy())), x.mT)
    v = ag.Variable(own)

    def update():
        before = broadcast(v)
        v.assign(all_reduce(v))
        return before

    assert_same_bits(ag.function(update)(), x[0])
    assert_same_bits(v, in_order(x))


def check_long_tensors_go_in_pieces():
    x = rows(1001)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfers, "PIECE_BYTES", 800)
        patch.setattr(transfers, "GATHER_UP_TO", 0)  # The last piece has fewer elements than there are ranks.
        gathered, pull = ag.vjp(all_gather, ag.asarray(x[rank()]))
        assert_same_bits(gathered, x)
        assert_close(pull(gathered)[0], size() * x[rank()])
        assert_same_bits(all_reduce(x[rank()]), in_order(x))
        assert_same_bits(broadcast(x[rank()], size() - 1), x[-1])
    large = rows(300_001, dtype=np.float32)
    assert_same_bits(all_reduce(large[rank()]), in_order(large))


def check_trees_go_in_buckets():
    every = {"a": [rows(n, seed=n) for n in range(12)], "b": None, 3: (rows(2, 2, dtype=np.int32), rows(40))}
    own = ag.tree.map(lambda x: ag.asarray(x[rank()]), every)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "BUCKET_BYTES", 8 * 36)
        reduce = ag.function(all_reduce)
        sent = [op.result.shape for op in reduce.trace(own).graph.ops if op.name == "ag.all_reduce_sum"]
    assert sent == [(36,), (30,), (2, 2), (40,)]
    for collective, of in (reduce, in_order), (all_gather, np.asarray), (broadcast, lambda x: x[0]):
        ag.tree.map(assert_same_bits, collective(own), ag.tree.map(of, every))
    assert all_reduce([None, {}]) == [None, {}]


# Each collective, and the same on the stack of all ranks' operands, for one process to differentiate.
PAIRS = [
    (all_reduce, lambda x: ag.sum(x, 0)),
    (lambda x: all_reduce([x, x], "mean")[1], lambda x: ag.mean(x, 0)),
    (lambda x: all_reduce(x, "max"), lambda x: ag.max(x, 0)),
    (lambda x: all_reduce(x, "min"), lambda x: ag.min(x, 0)),
    (lambda x: all_gather(x)[-1] * all_gather(x)[0], lambda x: x[-1] * x[0]),
    (lambda x: broadcast(x, size() - 1), lambda x: x[-1]),
]


def assert_same_derivatives(shared, stacked, stage, order=2):
    """The target is the sum of all ranks' own."""
    x, weights = rows(3) / 9, rows(3, seed=1)
    x[:, 0] = 0.5  # a tie

    def of(f, x, weights):
        def target(x):
            return ag.sum(f(x) ** 3 * weights)

        def slope(x):
            return ag.sum(ag.grad(target)(x) ** 2)

        return [ag.grad(each)(x) for each in (target, slope)[:order]]

    found = stage(lambda *xs: of(shared, *xs))(ag.asarray(x[rank()]), ag.asarray(weights[rank()]))
    for own, every in zip(found, of(stacked, ag.asarray(x), ag.asarray(weights)), strict=True):
        assert_close(own, np.asarray(every)[rank()])


def check_gradients():
    for pair in PAIRS:
        assert_same_derivatives(*pair, STAGES[0])


def check_staged_gradients():
    shared, stacked = ((lambda x, side=side: sum(f(x) for f in side)) for side in zip(*PAIRS, strict=True))
    assert_same_derivatives(shared, stacked, ag.function)
    assert_same_derivatives(ag.function(shared), stacked, STAGES[0], order=1)


def check_tangents_and_batches():
    x, direction = rows(4, 3), rows(4, 3, seed=1)
    shared, stacked = ((lambda x, side=side: sum(f(x) for f in side)) for side in zip(*PAIRS, strict=True))
    found = ag.function(lambda x, t: ag.jvp(ag.vmap(shared), (x,), (t,)))(x[rank()], direction[rank()])
    ag.tree.map(assert_close, found, ag.jvp(stacked, (x,), (direction,)))
    jacobian = ag.jacobian(all_gather)(ag.asarray(x[rank(), 0]))
    assert_close(jacobian, size() * np.eye(size())[rank()].reshape(-1, 1, 1) * np.eye(3))


def _through_control_flow(mean):
    def f(x):
        x = ag.checkpoint(lambda x: ag.sin(mean(x)) * x)(x)
        x, _ = ag.scan(lambda x, _: (mean(x) + x, None), x, length=2)
        x = ag.cond(ag.asarray(True), lambda x: mean(x * x) + x, lambda x: x, x)
        return ag.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, ag.sin(mean(s[1])) + s[1]), (0, x))[1]

    return f


def check_gradients_through_control_flow():
    shared = _through_control_flow(lambda x: all_reduce(x, "mean"))
    stacked = _through_control_flow(lambda x: ag.mean(x, 0, keepdims=True))
    assert_same_derivatives(shared, stacked, ag.function, order=1)


def check_ranks_rewind_alike_whatever_their_state_weighs():
    def f(x, ballast):
        def step(state):
            count, x, ballast = state
            return count + 1, ag.sin(all_reduce(x + ballast[0], "mean")), ballast * x

        return ag.while_loop(lambda state: state[0] < 40, step, (0, x, ballast))[1]

    slope, x = 1.0, 0.5
    for _ in range(40):
        slope, x = slope * np.cos(x), np.sin(x)
    found = ag.grad(f)(ag.asarray(0.5, ag.float64), ag.zeros(1 if rank() else 40_000, dtype=ag.float64))
    assert_close(found, slope)


def check_none_is_dropped_merged_or_hoisted():
    @ag.function
    def f(x):
        all_reduce(x), all_reduce(x)
        ag.scan(lambda c, _: (c, all_reduce(x)), 0, length=3)
        ag.vmap(lambda flag: ag.cond(flag, lambda: all_reduce(x), lambda: x))(ag.asarray([True, False, True]))

    # The other ranks call them one at a time, and would be out of step with any other number.
    x = ag.ones(2)
    f(x) if rank() == 0 else [all_reduce(x) for _ in range(7)]
    barrier()


def check_all_executors_keep_one_order():
    executors, x = [ag.Executor(), ag.Executor()], rows(2)
    found = []
    for number in range(8):
        with ag.executor_scope(executors[number // (rank() + 1) % 2]):
            found.append(all_reduce(x[rank()] * number))
    assert all_reduce(1).item() == size()
    for number, total in enumerate(found):
        assert_same_bits(total, in_order(x * number))


def check_callbacks_and_profiles_see_them():
    seen, x = [], ag.ones(2)
    with ag.op_callback(lambda name, *_, **__: seen.append(name)):
        gradient = ag.grad(lambda x: ag.sum(all_reduce(x)))(x)
        barrier()
    assert [name for name in seen if name in ("all_reduce", "barrier")] == ["all_reduce"] * 2 + ["barrier"]
    assert gradient.tolist() == [size()] * 2
    with ag.profile() as profile:
        broadcast(x)
        ag.function(lambda x: all_gather(x))(x)
    assert {("broadcast", "op"), ("all_gather", "kernel")} <= {(e.op_type, e.kind) for e in profile.events}


def check_a_host_callback_may_hold_one():
    found = []

    @ag.function
    def f(x):
        ag.debug.callback(lambda x: found.append(all_reduce(x).item()), all_reduce(x))
        return all_reduce(x)

    with ag.async_scope():
        assert f(ag.asarray(1.0)).item() == size() and found == [size() ** 2]


def check_a_variable_may_start_from_one():
    made = []

    @ag.function
    def f(x):
        made.extend([] if made else [ag.Variable(broadcast(x))])
        return made[0] + x

    assert f(ag.asarray(rank() + 1.0)).item() == rank() + 2


def check_training_matches_one_process():
    generator = np.random.default_rng(0)
    x, labels = generator.normal(size=(12, 5)), generator.integers(3, size=12)

    def trained(stage, part, seed, share, average):
        start = np.random.default_rng(seed).normal
        weights = list(map(ag.Variable, share([start(size=shape) for shape in ((5, 4), (4,), (4, 3))])))

        @stage
        def step(x, labels):
            with ag.GradientTape() as tape:
                logits = ag.tanh(x @ weights[0] + weights[1]) @ weights[2]
                loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(logits, labels))
            for weight, gradient in zip(weights, average(tape.gradient(loss, weights)), strict=True):
                weight.assign_sub(0.5 * gradient)

        for _ in range(10):
            step(x[part], labels[part])
            if rank() == 0:  # Work of its own does not put it out of step.
                ag.function(ag.sum)(weights[0]).item()
        return weights

    alone = trained(STAGES[0], slice(None), 0, list, list)
    for stage in STAGES:
        found = trained(
            stage, slice(rank(), None, size()), rank(), broadcast, lambda g: all_reduce(g, "mean")
        )
        for weight, expected in zip(found, alone, strict=True):
            assert_close(weight, expected)
            assert_same_bits(weight, broadcast(weight))
