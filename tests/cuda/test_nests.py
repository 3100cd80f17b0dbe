"""Each way in which a nest can be laid on threads, against NumPy and the CPU."""

import re

import numpy as np
import pytest
from support import assert_same_bits
from support.gpus import assemble_for_all, needs_ptxas

import agog as ag

pytestmark = pytest.mark.usefixtures("on_gpu")


def numbers(shape, dtype="float32"):
    return (np.random.default_rng(0).standard_normal(shape) * 10).astype(dtype)


def on_cpu(function, *arrays):
    with ag.device("cpu"):
        return function(*map(ag.asarray, arrays))


@pytest.mark.parametrize("dtype", ["int8", "int16", "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(1,), (7,), (1025,), (5, 3), (3, 4, 17)])
def test_packs_at_any_alignment_and_their_tails(shape, dtype):
    a = numbers((*shape[:-1], shape[-1] + 3), dtype)
    x = ag.asarray(a)
    for start in range(4):
        part = np.s_[..., start : start + shape[-1]]
        assert_same_bits(x[part] + x[..., : shape[-1]], a[part] + a[..., : shape[-1]])


@pytest.mark.parametrize("shape", [(33, 70), (70, 33), (2, 40, 65)])
def test_a_transposed_operand_is_walked_in_tiles(shape):
    a, b = numbers(shape), np.ascontiguousarray(numbers(shape)[::-1].swapaxes(-1, -2))
    assert_same_bits(ag.asarray(a) - ag.asarray(b).mT, a - b.swapaxes(-1, -2))


@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh", "erf", "lgamma"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_give_the_bits_of_the_cpu(name, dtype):
    if not ag.backend.machine.host().has_fma:
        pytest.skip("this CPU rounds twice where a GPU rounds once")
    a = np.concatenate([numbers(300, dtype), numbers(300, dtype) ** 9])
    assert_same_bits(getattr(ag, name)(ag.asarray(a)), on_cpu(getattr(ag, name), a))


REDUCTIONS = [
    *(((3, columns), 1) for columns in (0, 1, 5, 64, 131, 2500)),  # thread groups of each size
    *(((rows, 9), 0) for rows in (0, 3, 50)),
    ((300, 3), 1),
    ((7, 600), 0),
    ((40_000,), None),  # These three are split between blocks.
    ((2, 20_001), 1),
    ((3000, 13), 0),
    ((4, 5, 6), (0, 2)),
    ((4, 5, 6), 1),
    ((3, 4, 5, 6), (0, 2)),
]


@pytest.mark.parametrize(("shape", "axis"), REDUCTIONS, ids=str)
def test_reductions(shape, axis):
    a = numbers(shape)
    x = ag.asarray(a)
    assert_same_bits(x.sum(axis), a.sum(axis, np.float64).astype(np.float32))
    assert_same_bits(x.astype(ag.int8).sum(axis, ag.int8), a.astype(np.int8).sum(axis, np.int8))
    if a.size:
        np.testing.assert_allclose(ag.var(x, axis), a.var(axis, np.float64), 1e-5)
        a.flat[a.size // 2] = np.nan
        assert_same_bits(ag.max(ag.asarray(a), axis), a.max(axis))


@pytest.mark.parametrize(("shape", "axis"), [((5, 300), 1), ((300, 6), 0), ((30_000,), 0), ((2500, 5), 0)])
def test_softmax(shape, axis):
    a = numbers(shape) / 5
    expected = np.exp(a.astype(np.float64))
    np.testing.assert_allclose(
        ag.nn.softmax(ag.asarray(a), axis), expected / expected.sum(axis, keepdims=True), 1e-5
    )


def test_a_sum_does_not_depend_on_alignment():
    a = numbers(20_003, "float64")
    sums = {ag.asarray(np.concatenate([np.zeros(start), a]))[start:].sum().item() for start in range(3)}
    assert len(sums) == 1


def test_a_split_reduction_may_replace_what_it_reads():
    a, shift = numbers((2, 30_000)), ag.Variable(np.float32([1, 2]))

    @ag.function
    def step(x):
        total = ag.mean(x - shift[:, None], 1)
        result = x - shift[:, None] - total[:, None]
        shift.assign_add(total)
        return result

    np.testing.assert_allclose(step(ag.asarray(a)), a - a.mean(1, keepdims=True), atol=1e-4)
    np.testing.assert_allclose(shift, a.mean(1), atol=1e-5)


@pytest.mark.parametrize("row", [(), (5,)])
def test_of_writes_to_one_place_the_last_wins(row):
    rng = np.random.default_rng(0)
    expected, updates = numbers((6, 4, *row)), numbers((30, 20, *row))
    index = rng.integers(-6, 5, (30, 20)), rng.integers(0, 3, 20)
    x = ag.asarray(expected).at[tuple(map(ag.asarray, index))].set(ag.asarray(updates))
    for i, j in np.ndindex(30, 20):
        expected[index[0][i, j], index[1][j]] = updates[i, j]
    assert_same_bits(x, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "float32", "float64"])
def test_additions_to_one_place_all_count(dtype):
    index, expected = np.random.default_rng(0).integers(0, 5, 300), np.zeros(5, dtype)
    np.add.at(expected, index, 1)
    assert_same_bits(ag.zeros(5, dtype).at[ag.asarray(index)].add(1), expected)


def test_a_kernel_with_more_words_than_a_launch_takes():
    rank = 12
    rng, a = np.random.default_rng(0), numbers((2,) * rank)
    orders = [tuple(rng.permutation(rank).tolist()) for _ in range(45)]
    total = ag.function(lambda xs: sum(xs[1:], xs[0]))
    views = [ag.permute_dims(ag.asarray(a), order) for order in orders]
    assert total.trace(views).ir("ptx").count(".param .u64") == 1
    assert_same_bits(total(views), sum((a.transpose(x) for x in orders[1:]), a.transpose(orders[0])))


def test_offsets_and_counts_have_64_bits():
    ptx = ag.function(lambda x: x.sum(1) + x[0, 0]).trace(ag.TensorSpec((5, 1 << 33), ag.float32)).ir("ptx")
    assert ".entry" in ptx
    index = ag.function(lambda: ag.arange(0, 1 << 45, 1 << 40).reshape(4, 8).T * 1)()
    assert_same_bits(index, np.arange(0, 1 << 45, 1 << 40).reshape(4, 8).T)


def test_random_numbers_are_those_of_the_cpu():
    def draws():
        ag.random.seed(7)
        return [ag.random.uniform((33,)), ag.random.randint(0, 9, (5, 4)), ag.random.permutation(20)]

    for actual, staged, expected in zip(draws(), ag.function(draws)(), on_cpu(draws), strict=True):
        assert (str(actual.device), str(expected.device)) == ("cuda:0", "cpu:0")
        assert_same_bits(actual, expected)
        assert_same_bits(staged, expected)


BENCHMARKED = {
    "gelu": lambda x: ag.nn.gelu(x, approximate=True),
    "softmax": ag.nn.softmax,
    "layer norm": lambda x: ag.nn.layer_norm(x, x[0], x[1]),
    "rows": lambda x: x.sum(1),
    "columns": lambda x: x.sum(0),
    "whole": ag.sum,
}


@needs_ptxas
@pytest.mark.parametrize("name", BENCHMARKED)
def test_the_benchmarks_are_one_kernel_each_that_moves_16_bytes_and_spills_nothing(name):
    ptx = ag.function(BENCHMARKED[name]).trace(ag.TensorSpec((16384, 1024), ag.float32)).ir("ptx")
    assert ptx.count(".entry") == 1 and "ld.global.v4" in ptx
    assert ("shfl.sync" in ptx) == (name != "gelu")
    for report in assemble_for_all(ptx):
        assert re.findall(r"(\d+) bytes (?:spill|stack)", report) == ["0"] * 3


def test_a_result_of_a_row_may_replace_what_its_whole_thread_group_reads(gpus):
    def f(xp, x):
        shift = xp.cumsum(x[:, 0]) + xp.sum(x, axis=1)
        return xp.cumsum(shift), x - shift[:, None]

    x = np.arange(15.0).reshape(3, 5)
    found = ag.function(f)(ag, ag.asarray(x, device="cuda:0"))
    assert [each.tolist() for each in found] == [each.tolist() for each in f(np, x)]


def test_idle_threads_do_not_fail_a_check_on_the_result_of_a_reduction(on_gpu):
    pick = ag.function(lambda table, x: table[ag.argmax(x, -1)])
    assert pick(ag.arange(3) * 10, ag.asarray([[1.0, 3.0, 2.0]] * 3)[:, ::-1]).tolist() == [10] * 3
    assert ag.arange(3)[ag.argmax(ag.asarray([1.0, 3.0, 2.0]))].item() == 1
    assert pick(ag.arange(3), ag.asarray([1j, 3, 2]).real).item() == 1
    with pytest.raises(IndexError, match="index 1 is out of bounds"):
        pick(ag.arange(1), ag.asarray([1j, 3, 2]).real).item()
