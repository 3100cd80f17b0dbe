"""Random numbers: the generator, the distributions, keys and the global stream."""

import collections
import math

import numpy as np
import pytest
from support import assert_same_bits, both_ways, every_way

import agog as ag
from agog.frontend.dispatch.op import Op
from agog.frontend.ops.promotion import as_value
from agog.frontend.tracing import traced
from agog.ir import ops

COUNT = 100_000
LOGITS = np.array([0, 1, -np.inf, 2], np.float32)

DRAWS = {
    "uniform": lambda **how: ag.random.uniform((3, 7), **how),
    "normal": lambda **how: ag.random.normal((3, 7), **how),
    "randint": lambda **how: ag.random.randint(-5, 50, (3, 7), **how),
    "bernoulli": lambda **how: ag.random.bernoulli(0.5, (7, 7), **how),
    "categorical": lambda **how: ag.random.categorical(ag.zeros((21, 4)), **how),
    "permutation": lambda **how: ag.random.permutation(21, **how),
}


def test_threefry_gives_the_known_answers_of_random123():
    def threefry(key: "ArrayLike", counter: "ArrayLike"):  # noqa: F821
        return traced(ops.threefry(as_value(key), as_value(counter)))

    key, counter, answer = np.array(
        [
            [0, 2**64 - 1, 0x03707344_13198A2E],
            [0, 2**64 - 1, 0x85A308D3_243F6A88],
            [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C],
        ],
        np.uint64,
    )
    assert_same_bits(ops.threefry.reference(key, counter), answer)
    assert_same_bits(Op(threefry)(key, counter), answer)


def test_randint_scales_a_fraction_of_128_bits():
    key, low, high = ag.random.key(0), -(2**62), 2**63 - 12345
    counters = np.arange(50, dtype=np.uint64)
    upper, lower = (ops.threefry.reference(key.numpy(), counters + first).tolist() for first in (0, 2**62))
    expected = [low + ((a << 64 | b) * (high - low) >> 128) for a, b in zip(upper, lower, strict=True)]
    assert ag.random.randint(low, high, 50, key=key).tolist() == expected


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_eager_and_staged_draw_the_same_from_the_stream(draw):
    def twice():
        return ag.stack([draw(), draw()])

    def four_draws(function):
        ag.random.seed(3)
        return np.concatenate([function(), function()])

    eager = four_draws(twice)
    assert_same_bits(four_draws(ag.function(twice)), eager)
    assert len({each.tobytes() for each in eager}) == 4


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_key_decides_a_draw_and_leaves_the_stream_alone(draw):
    state = ag.random.get_state().item()
    first, *others = every_way(lambda key: draw(key=key), ag.random.key(1))
    for other in others:
        assert_same_bits(other, first)
    assert draw(key=ag.random.key(2)).tolist() != first.tolist()
    assert ag.random.get_state().item() == state


def test_the_state_can_be_restored_and_a_failed_draw_keeps_it():
    state = ag.random.get_state()
    first = ag.random.uniform(4).tolist()
    ag.random.set_state(state.numpy())
    with pytest.raises(ValueError, match="negative"):
        ag.random.uniform(-1)
    assert ag.random.uniform(4).tolist() == first


def test_keys_are_all_different():
    seeds = [ag.random.key(n) for n in (0, 1, 2, -1, 2**63)]
    keys = [*seeds, *(child for key in seeds for child in ag.random.split(key, 3))]
    assert len({key.item() for key in keys}) == 20
    assert ag.random.key(np.int8(2)).item() == seeds[2].item()


def assert_follows(drawn, distribution):
    """Kolmogorov and Smirnov's test, which a right sample fails once in a thousand seeds."""
    levels = np.vectorize(distribution)(np.sort(np.asarray(drawn, float)))
    assert np.abs(levels - np.linspace(0, 1, COUNT)).max() < 1.95 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [ag.float32, ag.float64])
def test_uniform_and_normal(dtype):
    how = {"dtype": dtype, "key": ag.random.key(0)}
    uniform, normal = ag.random.uniform(COUNT, **how), ag.random.normal(COUNT, **how)
    assert uniform.dtype is normal.dtype is dtype
    assert 0 <= uniform.numpy().min() < uniform.numpy().max() < 1
    assert_follows(uniform, float)
    assert_follows(normal, lambda x: math.erfc(-x / math.sqrt(2)) / 2)
    assert abs(np.corrcoef(normal.numpy()[1:], normal.numpy()[:-1])[0, 1]) < 0.015


@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 2**65 // 3, "uint64"), (-(2**63), 2**63, "int64")])
def test_randint_is_even_over_a_wide_range(low, high, dtype):
    drawn = ag.random.randint(low, high, COUNT, dtype=dtype, key=ag.random.key(0))
    assert_follows(drawn, lambda x: (x - low) / (high - low))


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda key: ag.random.randint(-2, 1, COUNT, dtype=ag.int8, key=key) + 2, [1 / 3] * 3),
        (lambda key: ag.random.bernoulli(0.2, COUNT, key=key), [0.8, 0.2]),
        (lambda key: ag.random.bernoulli(0, COUNT, key=key), [1]),
        (lambda key: ag.random.bernoulli(1, COUNT, key=key), [0, 1]),
        (
            lambda key: ag.random.categorical(np.tile(LOGITS, (COUNT, 1)), key=key),
            np.exp(LOGITS) / np.exp(LOGITS).sum(),
        ),
    ],
)
def test_frequencies(draw, chances):
    frequencies = np.bincount(draw(ag.random.key(0)).numpy()) / COUNT
    np.testing.assert_allclose(frequencies, chances, rtol=0.03)


def test_parameters_may_be_tensors():
    assert ag.random.randint(ag.asarray([3, 7, 9]), ag.asarray([4, 8, 10])).tolist() == [3, 7, 9]
    assert ag.random.bernoulli([0.0, 1.0], (2, 2)).tolist() == [[False, True]] * 2


def test_every_permutation_is_as_likely():
    ag.random.seed(0)
    counts = collections.Counter(tuple(ag.random.permutation(3).tolist()) for _ in range(3000))
    assert len(counts) == 6
    assert all(420 < count < 580 for count in counts.values())
    assert sorted(ag.random.permutation(5001).tolist()) == list(range(5001))
    assert sorted(ag.random.permutation([[1, 2], [3, 4]]).tolist()) == [[1, 2], [3, 4]]
    assert ag.random.permutation(0).shape == (0,)


@both_ways
@pytest.mark.parametrize(
    ("draw", "good", "bad"),
    [
        (ag.random.randint, (2, 5), (5, 2)),
        (ag.random.randint, ([0, 1], [1, 2]), ([0, 2], [1, 2])),
        (lambda high: ag.random.randint(0, high), (1,), (0,)),
        (lambda *ends: ag.random.randint(*ends, dtype=ag.int8), (-128, 128), (200, 1000)),
        (lambda *ends: ag.random.randint(*ends, dtype=ag.uint64), (0, 2**62), (-1, 5)),
        (ag.random.randint, (0, np.uint64(2**63)), (0, np.uint64(2**63 + 1))),
        (ag.vmap(lambda p: ag.random.bernoulli(p, key=ag.random.key(0))), ([0.0, 1.0],), ([0.0, -2.0],)),
        (ag.random.bernoulli, ([0.0, 1.0],), ([0.5, -1.5],)),
        (ag.random.bernoulli, (math.nan,), (-0.1,)),
        (lambda p: ag.nn.dropout(ag.ones(3), p), (1.0,), (math.nan,)),
        (ag.random.categorical, ([0.0, -math.inf],), ([-math.inf, -math.inf],)),
        (ag.random.categorical, ([[0.0], [math.inf]],), ([[0.0], [math.nan]],)),
        (lambda p: ag.scan(lambda c, p: (c, ag.random.bernoulli(p)), 0, p)[1], ([0.0, 1.0],), ([0.0, -2.0],)),
    ],
)
def test_a_tensor_parameter_outside_its_domain_is_a_value_error(device, stage, draw, good, bad):
    call = stage(draw)
    call(*map(ag.asarray, good)).numpy()
    with pytest.raises(ValueError, match=r"(empty|from 0 to 1|no probabilities).*\(at .*\.py"):
        call(*map(ag.asarray, bad)).numpy()
    call(*map(ag.asarray, good)).numpy()


def test_a_list_of_probabilities_is_checked():
    with pytest.raises(ValueError, match="from 0 to 1"):
        ag.random.bernoulli([0.5, -2.0])


@both_ways
def test_a_metropolis_ratio_above_one_accepts(stage):
    accept = stage(lambda gain: ag.random.bernoulli(ag.exp(gain)))
    assert accept(ag.asarray([0.1, 1e9, -1e9, math.nan])).tolist() == [True, True, False, False]


@pytest.mark.parametrize("top", [1e30, math.inf])
def test_huge_logits_that_tie_are_as_likely(top):
    logits = ag.broadcast_to(ag.asarray([top, 0.0, top]), (1000, 3))
    first, second, _ = np.bincount(ag.random.categorical(logits, key=ag.random.key(0)).numpy(), minlength=3)
    assert 430 < first < 570 and second == 0
