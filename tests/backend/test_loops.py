"""The CPU's loop kernels: their edges, that shapes share them, and that other processors can have them."""

import numpy as np
import pytest
from support import assert_same_bits, counting

import agog as ag
from agog.backend.cpu.target import CpuTarget
from agog.backend.machine import Machine
from agog.frontend.program import Program
from agog.ir import Graph, TensorType, ops
from agog.ir.dtypes import f32
from agog.ir.types import dense_strides
from agog.passes.boundary import Boundary
from agog.passes.manager import stages
from agog.runtime.linker import Linker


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
    function(zeros(first))
    for shape in others:
        with counting() as change:
            function(zeros(shape))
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
