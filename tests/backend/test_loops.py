"""The CPU's loop kernels: their edges, that shapes share them, and that other processors can have them."""

import numpy as np
import pytest
from support import assert_same_bits, counting, run_python

import agog as ag
from agog.backend.cpu.target import CpuTarget
from agog.backend.machine import Machine
from agog.frontend.dispatch.program import Program
from agog.ir import Graph, TensorType, ops
from agog.ir.dtypes import f32
from agog.ir.types import dense_strides
from agog.passes.manager import stages
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.linker import Linker


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def zeros(shape, dtype=np.float32):
    return ag.asarray(np.zeros(shape, dtype))


def test_every_length_of_tail():
    for length in range(1, 70):
        x = numbers(3, length)
        t = ag.asarray(x)
        assert_same_bits(t[:, ::-1] + t, x[:, ::-1] + x)
        assert_same_bits(
            ag.max(t - 20, 1), (x - 20).max(1)
        )  # A lane that does not exist must not count as 0.
        assert_same_bits(t.sum(0), x.sum(0))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_reductions_that_take_many_tasks(axes):
    x = numbers(70, 70, 70)
    centre = ag.function(lambda x: (y := x - x.max(axes, keepdims=True), y.sum(axes)))
    for order in (0, 1, 2), (2, 0, 1):
        centred, total = centre(ag.permute_dims(ag.asarray(x), order))
        expected = x.transpose(order) - x.transpose(order).max(axes, keepdims=True)
        assert_same_bits(centred, expected)
        assert_same_bits(total, expected.sum(axes))


def normalised(xp, x, shift, axes):
    """Three sweeps, with results that are swept and results that are not."""
    centred = x - xp.max(x, axis=axes, keepdims=True)
    total = xp.sum(centred, axis=axes, keepdims=True)
    return centred - total, total + shift * 2, xp.argmin(x, axis=axes[0])


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300_001,), (0,)),
        ((3, 70_003), (1,)),
        ((70_003, 3), (0,)),
        ((333, 2_100), (0,)),
        ((2, 400, 333), (1,)),
        ((5, 2, 30_001), (0, 2)),
        ((3, 2, 2_001, 40), (0, 2)),
    ],
)
def test_reductions_that_are_cut_into_chunks(shape, axes):
    x = numbers(*shape, dtype=np.float64)
    shift = x.sum(axes, keepdims=True)

    def in_a_loop(x, shift):
        return [y[1] for y in ag.scan(lambda x, _: (x + 0.0, normalised(ag, x, shift, axes)), x, length=2)[1]]

    for function in lambda *xs: normalised(ag, *xs, axes), in_a_loop:
        for result, expected in zip(
            ag.function(function)(x, shift), normalised(np, x, shift, axes), strict=True
        ):
            assert_same_bits(result, expected)


@pytest.mark.parametrize("place", [0, 17, 40_000, 99_999])
def test_a_nan_in_any_chunk_is_the_maximum(place):
    x = numbers(100_000, 2)
    x[place, 1] = np.nan
    assert_same_bits(ag.max(x, 0), x.max(0))
    assert_same_bits(ag.min(x.T.copy(), 1), x.min(0))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_argmax_finds_the_first_in_any_chunk(dtype):
    for places in [0], [40_000, 150_000], [199_999], [33_343, 33_344]:
        for peak in 99, *[np.nan] * (dtype == "float32"):
            x = numbers(2, 200_000, dtype=dtype)
            x[1, places] = peak
            assert ag.argmax(x, 1).tolist() == ag.argmin(-x, 1).tolist() == x.argmax(1).tolist()


def test_a_plain_sum_takes_each_term_once_and_in_float64():
    for length in 255, 256, 287, 305, 8191, 8192, 8241, 100_003:
        x = numbers(2, length) + np.float32(2**23)
        x[:, length // 2 :] *= -1
        assert_same_bits(ag.sum(x, 1), x.sum(1, np.float64).astype(np.float32))


@pytest.mark.parametrize("shape", [(3, 1024), (3, 5000), (1, 300_000)])
def test_any_and_all_see_one_element_anywhere(shape):
    for place in 0, 1023, shape[1] // 2, shape[1] - 1:
        flags = np.zeros(shape, bool)
        flags[-1, place] = True
        assert ag.any(flags, 1).tolist() == (~ag.all(~flags, 1)).tolist() == flags.any(1).tolist()


def test_an_any_that_has_its_answer_still_writes_and_checks():
    both = ag.function(lambda x: ((flags := x > 0).any(), flags))
    assert all(each.all() for each in both(ag.ones(5000)))
    with pytest.raises(IndexError):
        ag.function(lambda x, i: (x[i] > 0).any())(ag.ones(5000), ag.arange(5001))


def test_the_first_check_to_fail_is_the_one_reported():
    code = """
        import agog as ag, numpy as np, pytest
        table, others = ag.arange(10), ag.arange(20)
        twice = ag.function(lambda i: others[table[i].max() - i].sum())
        for place in range(0, 400_000, 50_001):
            ag.full(400_000, 1e9).sum()  # This leaves large totals in scratch memory.
            with pytest.raises(IndexError, match="index 77 .* size 10"):
                twice(np.where(np.arange(400_000) == place, 77, 0))
    """
    run_python(code, AGOG_THREADS="3")


@pytest.mark.slow
def test_chunks_give_the_same_bits_on_any_number_of_threads():
    code = """
        import agog as ag
        x = ag.random.normal((3000, 300), key=ag.random.key(0), dtype=ag.float64)
        print([y.numpy().tobytes().hex() for y in (x.sum(), x.sum(0), ag.var(x), ag.logsumexp(x, 0))])
    """
    assert len({run_python(code, AGOG_THREADS=threads) for threads in ("1", "2", "5")}) == 1


@pytest.mark.parametrize("dtype", ["float32", "int64", "int16", "complex64"])
def test_transposed_operands_of_every_size(dtype):
    for rows, columns in (2, 2), (3, 5), (4, 9), (129, 131), (2, 20_000), (20_000, 3), (0, 4):
        mixed = ag.function(lambda a, b, c: a.mT + b - c.mT * a.mT)
        a, b = numbers(2, rows, columns, dtype=dtype), numbers(2, columns, rows, dtype=dtype)
        assert_same_bits(
            mixed(*(t := [ag.asarray(x) for x in (a, b, a[0] + 1)])), a.mT + b - (a[0] + 1).T * a.mT
        )
        assert_same_bits(t[0].mT[:, ::-1] + t[1], a.mT[:, ::-1] + b)


def test_a_map_keeps_the_order_that_its_operands_share():
    x = numbers(3, 4, 5)
    turned, expected = ag.permute_dims(ag.asarray(x), (2, 0, 1)), x.transpose(2, 0, 1)
    result = turned * turned + zeros(4)
    assert_same_bits(result, expected * expected + 0)
    assert result.numpy().strides == expected.strides
    assert (turned + zeros(turned.shape)).numpy().flags.c_contiguous
    variable = ag.Variable(result)
    variable += result
    result[0] = 1
    assert_same_bits(variable.value().reshape(-1), (2 * expected * expected + 0).reshape(-1))
    assert_same_bits(result[1:], (expected * expected + 0)[1:])


def test_every_other_element_at_every_length():
    for length in range(1, 140, 3):
        x = numbers(length)
        assert_same_bits(-ag.asarray(x)[::2], -x[::2])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_division_is_exact_at_every_magnitude(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    shifts = np.sort(rng.integers(0, info.bits, 50_000)).astype(dtype)
    x = rng.integers(info.min, info.max, shifts.shape, dtype, endpoint=True) >> shifts
    y = x[::-1] >> rng.permutation(shifts) | np.array(2, dtype)
    y = np.where(shifts > info.bits // 8, y >> shifts | np.array(2, dtype), y)
    for near in x, x // y * y, x // y * y - np.array(1, dtype):
        assert_same_bits(ag.asarray(near) // y, near // y)
        assert_same_bits(ag.asarray(near) % y, near % y)


def test_what_follows_an_empty_reduction_still_runs():
    shifted = ag.function(lambda x, b: (x.sum(1) + b, ag.prod(x, 1) + b, ag.any(x, 1), x @ x.T + b))
    expected = np.float32([5] * 3), np.float32([6] * 3), np.zeros(3, bool), np.full((3, 3), 5, np.float32)
    for result, wanted in zip(shifted(zeros((3, 0)), ag.asarray([5.0])), expected, strict=True):
        assert_same_bits(result, wanted)


def test_a_scatter_keeps_its_order_however_large():
    places, values = numbers(100_000, dtype=np.int64), np.arange(100_000, dtype=np.float32)
    expected = np.zeros(9, np.float32)
    expected[places] = values
    assert_same_bits(zeros(9).at[ag.asarray(places)].set(ag.asarray(values)), expected)


def cross_entropy(x):
    return ag.nn.sparse_softmax_cross_entropy(x, zeros(x.shape[:-1], np.int64))


MATRICES = [(8, 10), (2, 2), (300, 257), (4, 5, 6), (2, 3, 4, 5), (4, 1, 6), (1, 5, 6)]
ROWS = [*MATRICES, (1, 10), (7,), (50_000,)]
ANY = [*ROWS, (8, 1), (1, 1), (1,)]
KINDS = {
    "add": (lambda x: x + x, [*ANY, (), (0, 4)]),
    "add a row": (lambda x: x + zeros(x.shape[-1:]), ROWS),
    "scale": (lambda x: x * 2.0, [*ANY, (0, 4)]),
    "exp": (ag.exp, [*ANY, (), (0, 4)]),
    "sum": (ag.sum, [*ANY, ()]),
    "sum of rows": (lambda x: x.sum(-1), ROWS),
    "max of rows": (lambda x: x.max(-1), ROWS),
    "mean of columns": (lambda x: x.mean(0), [*MATRICES, (1, 10)]),
    "softmax": (ag.nn.softmax, ROWS),
    "argmax": (lambda x: ag.argmax(x, -1), ROWS),
    "matmul": (lambda x: x @ zeros((x.shape[-1], 3)), ANY),
    "gather": (lambda x: x[zeros(3, np.int64)], MATRICES),
    "cross-entropy": (cross_entropy, ROWS),
    "its gradient": (ag.grad(lambda x: cross_entropy(x).mean()), MATRICES),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_shape_needs_no_new_kernel(kind):
    function, (first, *others) = KINDS[kind]

    def run(x):  # An eager op that earlier tests gave many sizes would take the kernel for symbols.
        ag.function(function).trace(x)(x)

    run(zeros(first))
    for shape in others:
        with counting() as change:
            run(zeros(shape))
        assert (shape, change["kernels_compiled"], change["disk_cache_hits"]) == (shape, 0, 0)


MACHINES = {
    "zmm": Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+avx512f,+avx512bw"),
    "xmm": Machine("x86_64-unknown-linux-gnu", "x86-64", ""),
    ".4s": Machine("aarch64-unknown-linux-gnu", "generic", "+neon"),
}


def every_kind_of_loop(x, i):
    return (
        ag.astype(ag.floor(x.T * 2.5), ag.int8) // 3,
        ag.nn.softmax(x),
        ag.argmax(x, 0),
        x.reshape(2, 2, 4).sum((0, 2)),
        x[0][i],
        x.at[i].add(1),
    )


def compiled_for(machine, graph):
    target = CpuTarget(machine)
    *_, (_, buffers) = stages(graph, Boundary(tuple(dense_strides(x.shape) for x in graph.inputs)))
    return "".join(map(target.assembly, Linker(buffers, target).codes()))


@pytest.mark.parametrize("register", MACHINES)
def test_other_processors(register):
    graph = ag.function(every_kind_of_loop).trace(zeros((4, 4)), zeros(3, np.int64)).graph
    assembly = compiled_for(MACHINES[register], graph)
    assert register in assembly
    assert register == "zmm" or "ymm" not in assembly


@pytest.mark.parametrize("length", [0, 1, 2, 5, 64, 100])
def test_argsort_is_stable_with_nan_last(length):
    x = numbers(length, 3)
    x[x == 0] = np.nan
    with Graph() as graph:
        graph.outputs = [ops.argsort(graph.add_input(TensorType(f32, (3, length))))]
    order = Program(graph, (), None, is_staged=False)([ag.asarray(x).T])
    assert_same_bits(order, np.argsort(x.T, kind="stable"))
