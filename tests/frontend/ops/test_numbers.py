"""What agog promises about numbers, beyond agreeing with NumPy."""

import numpy as np
import pytest
from support import assert_same_bits, both_ways, every_way
from support.op_table import DTYPES, FLOATS, INTEGERS, edge_values

import agog as ag


def assert_every_way(function, *args, gives):
    for result in every_way(function, *map(ag.asarray, args)):
        assert_same_bits(result, gives)


@pytest.mark.parametrize("dtype", FLOATS)
def test_staging_fuses_no_multiply_with_an_add(dtype):
    x, y = np.random.default_rng(0).normal(size=(2, 67)).astype(dtype)
    assert_every_way(lambda x, y, z: x * y - z, x, y, x * y, gives=np.zeros(67, dtype))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 0.0,
        lambda x: 0.0 - x,
        lambda x: x * 0,
        lambda x: x - x,
        lambda x: x / x,
        lambda x: x / 3,
        lambda x: x + 1e10 - 1e10,
        lambda x: x * 3 * 0.1,
        lambda x: x == x,
        lambda x: ~(x < 1),
        lambda x: x.astype("float64").astype("bool").astype("float32"),
    ],
)
def test_staging_takes_no_algebraic_short_cut(function):
    x = edge_values("float32")
    with np.errstate(all="ignore"):
        assert_every_way(function, x, gives=function(x))


@pytest.mark.parametrize("exponent", [2, 3, -1, 0.5, 0, -0.5])
def test_powers_that_are_computed_another_way_keep_their_special_cases(exponent):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 4, -4], np.float32)
    with np.errstate(all="ignore"):
        expected = np.array([np.float64(each) ** exponent for each in x], np.float32)
    assert_every_way(lambda x: x**exponent, x, gives=expected)


def test_the_order_of_a_sum_does_not_depend_on_alignment():
    data, room = np.random.default_rng(0).normal(size=5001), np.empty(5010)
    sums = set()
    for offset in range(9):
        room[offset : offset + 5001] = data
        sums.add(ag.sum(ag.asarray(room[offset : offset + 5001], copy=False)).item())
    assert len(sums) == 1


@pytest.mark.parametrize(("shape", "axis"), [((2**25,), 0), ((2**25, 2), 0), ((2**12, 2**13), None)])
def test_sums_do_not_stall(shape, axis):
    ones = ag.ones(shape)
    for total in every_way(lambda x: x.sum(axis), ones):
        assert np.all(total.numpy() == 2**25)


def test_statistics_of_integers_keep_small_differences():
    x = np.array([0, 2, 4]) + 10**9
    assert_every_way(lambda x: ag.var(x, correction=1), x, gives=np.float32(4))
    assert_every_way(ag.mean, np.array([10**9 + 3, -(10**9), 0]), gives=np.float32(1))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_and_shifts_have_no_undefined_case(dtype):
    least, bits = np.iinfo(dtype).min, np.iinfo(dtype).bits

    def cases(x, y):
        return ag.stack([x // y, x % y, x << y, x >> y])

    x, y = np.array([[7, least, -7, 5, -5], [0, -1, 2, bits, bits]], dtype)
    expected = [[0, least, -4, 0, -1], [0, 0, 1, 5, bits - 5], [7, 0, -28, 0, 0], [7, -1, -2, 0, -1]]
    assert_every_way(cases, x, y, gives=np.array(expected, dtype))


def test_an_integer_to_a_negative_power_truncates():
    assert_every_way(ag.pow, [2, 1, -1, -1, 0], [-1, -5, -3, -2, -1], gives=np.array([0, 1, -1, 1, 0]))


@pytest.mark.parametrize("source", FLOATS)
def test_a_float_saturates_as_an_integer(source):
    powers = np.array([sign * 2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)], source)
    x = np.concatenate([edge_values(source), powers, np.nextafter(powers, 0)])
    results = ag.function(lambda x: [x.astype(dtype) for dtype in INTEGERS])(x)
    for dtype, result in zip(INTEGERS, results, strict=True):
        info = np.iinfo(dtype)
        expected = [int(min(max(each, info.min), info.max)) if each == each else 0 for each in x.tolist()]
        assert result.tolist() == expected, dtype


@pytest.mark.parametrize("source", DTYPES)
def test_other_casts_are_numpys(source):
    x = edge_values(source)
    targets = [dtype for dtype in DTYPES if not (source in FLOATS and dtype in INTEGERS)]
    results = ag.function(lambda x: [x.astype(dtype) for dtype in targets])(x)
    with np.errstate(over="ignore"):
        for dtype, result in zip(targets, results, strict=True):
            assert_same_bits(result, x.astype(dtype))


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_in_any_lane(name, axis):
    x = np.random.default_rng(0).normal(size=(131, 131)).astype(np.float32)
    np.fill_diagonal(x, np.nan)
    x[-1, 0] = x[0, -1] = np.nan
    assert_every_way(lambda x: getattr(ag, name)(x, axis), x, gives=getattr(np, name)(x, axis))


@pytest.mark.parametrize("name", ["sum", "prod", "any", "all", "count_nonzero"])
def test_reducing_nothing_gives_the_identity(name):
    x = np.zeros((2, 0))
    assert_every_way(lambda x: getattr(ag, name)(x, 1), x, gives=getattr(np, name)(x, 1))


def test_the_statistics_of_nothing_are_nan():
    assert_every_way(lambda x: ag.stack([ag.mean(x), ag.std(x)]), np.zeros(0), gives=np.full(2, np.nan))


def test_offsets_have_64_bits():
    x = ag.broadcast_to(ag.arange(3), (2**32, 3))
    assert x[ag.asarray([2**32 - 1]), -1].tolist() == [2]


def test_a_size_that_cannot_be_allocated_is_a_memory_error():
    for size in 2**46, 2**46, 2**62, 2**80:
        with pytest.raises(MemoryError):
            ag.ones(size)
        assert (ag.ones(2) + 1).tolist() == [2, 2]


def test_softmax_and_the_losses_survive_large_and_masked_logits():
    logits = ag.asarray([[1e30, 0, -np.inf], [-1e4, -1e4, -np.inf]])
    labels = ag.asarray([0, 1])
    assert ag.nn.softmax(logits).tolist() == [[1, 0, 0], [0.5, 0.5, 0]]
    for loss in (
        lambda x: ag.nn.sparse_softmax_cross_entropy(x, labels).sum(),
        lambda x: ag.nn.softmax_cross_entropy(x, ag.nn.one_hot(labels, 3)).sum(),
    ):
        value, gradient = ag.value_and_grad(loss)(logits)
        assert value.item() == pytest.approx(np.log(2))
        assert gradient.tolist() == [[0, 0, 0], [0.5, -0.5, 0]]


@both_ways
def test_identity_refuses_what_numpy_takes_for_a_size(stage):
    assert ag.identity(2.0) == ag.identity(ag.asarray(2)) == ag.nn.dropout(2, training=False) == 2
    assert ag.broadcast_arrays(2, ag.ones(2))[0].tolist() == [2, 2]
    with pytest.raises(TypeError, match=r"ag.eye\(2\).*test_numbers.py"):
        stage(lambda m: ag.identity(2) + m)(ag.ones((2, 2)))
    assert ag.identity(ag.asarray(2)).item() == ag.identity(ag.asarray(2)).item() == 2
    with pytest.raises(TypeError, match=r"ag\.eye\(2\)"):
        stage(lambda m: ag.identity(np.int64(2)) + m)(ag.ones((2, 2)))


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda: ag.logsumexp(ag.ones(2), 0, ag.ones(2)), "ag.log"),
        (lambda: ag.random.randint(2, (10,)), r"randint\(0, 2, \(10,\)\)"),
        (lambda: ag.nn.dropout(ag.ones(2), 0.5, ag.random.key(0)), "key="),
    ],
)
def test_an_argument_in_the_position_that_another_library_gives_it_is_refused(call, cure):
    with pytest.raises(TypeError, match=f"{cure}.*test_numbers.py"):
        call()
