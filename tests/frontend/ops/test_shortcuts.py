"""Ops that skip work: by sharing memory, by computing less, or by choosing a cheaper method."""

import pickle

import numpy as np
import pytest
from support import assert_same_bits, both_ways, optimized

import agog as ag
from agog import linalg
from agog.ir import ops

RANDOM = np.random.default_rng(0)


def test_asarray_of_a_tensor_is_another_tensor_on_its_memory():
    x = ag.arange(6.0)[::2]
    y = ag.asarray(x)
    assert y is not x and y._address == x._address
    y[0] = 9
    assert (x.tolist(), y.tolist()) == ([0, 2, 4], [9, 2, 4])
    assert ag.grad(lambda x: ag.asarray(x) * 3)(ag.asarray(1.0)) == 3
    assert pickle.loads(pickle.dumps(ag.asarray)) is ag.asarray


@pytest.mark.parametrize("dtype", [ag.float32, ag.complex64, ag.bool, ag.bfloat16])
def test_empty_is_one_zero_until_it_is_written(dtype):
    x, other = ag.empty((300, 200), dtype), ag.empty((300, 200), dtype)
    assert x._spec.strides == (0, 0) and x.dtype is dtype
    x[1, 2] = True
    assert (ag.count_nonzero(x), ag.count_nonzero(other)) == (1, 0)


def test_empty_gets_memory_for_whoever_may_write_it():
    variable = ag.Variable(ag.empty_like(ag.ones(3)))
    variable[0] = 1
    assert variable.tolist() == [1, 0, 0]
    for copy in None, False:
        assert np.from_dlpack(ag.empty(3), copy=copy).strides == (4,)
    graph = ag.function(lambda: ag.empty(3)).trace().graph
    assert [op.primitive for op in graph.ops] == [ops.constant]


@both_ways
def test_the_parts_of_complex_numbers_are_views(stage):
    a = (np.arange(12) * (1 + 2j)).reshape(3, 4)
    for part, offset in ("real", 0), ("imag", 8):
        z = ag.asarray(a)[1:, ::-2].T
        found = stage(getattr(ag, part))(z)
        assert found._address == z._address + offset
        assert_same_bits(found * 1, getattr(a[1:, ::-2].T, part))
    assert ag.imag(ag.ones((5, 5)))._spec.strides == (0, 0)


@both_ways
def test_a_part_outlives_a_write_to_the_whole(stage):
    z = ag.Variable([1 + 2j, 3 + 4j])

    def step():
        before = z.imag
        z.assign(z * 2)
        return before

    step = stage(step)
    assert [x.tolist() for x in (step(), step())] == [[2, 4], [4, 8]]
    array, imag = np.array([1j, 2j]), stage(ag.imag)
    found = [imag(array), imag(array)]
    array[:] = 0
    assert [x.tolist() for x in found] == [[1, 2]] * 2


def test_nested_concats_copy_each_part_once():
    a, b, c = (RANDOM.random(shape) for shape in ((2, 3), (2, 1), (1, 4)))

    def f(xp, a, b, c):
        row = xp.concat([b, a], 1)
        return xp.concat([xp.block([[a, b], [c]]), xp.concat([row, c[:0]])]), row

    tensors = list(map(ag.asarray, (a, b, c)))
    for found, expected in zip(ag.function(f)(ag, *tensors), f(np, a, b, c), strict=True):
        assert_same_bits(found, expected)
    block = ag.function(lambda a, b, c: ag.block([[a, b], [c]])).trace(*tensors)
    assert block.ir("buffers").count("buffer.alloc") == 1


def test_bincount_refuses_what_it_cannot_count():
    with pytest.raises(ValueError, match=r"bincount: an element is negative.*test_shortcuts"):
        ag.bincount(ag.asarray([3, -1]))
    with pytest.raises((MemoryError, ValueError, OverflowError)):
        ag.bincount(ag.asarray([2**63 - 1]))
    with pytest.raises(ValueError, match="sizes"):
        ag.bincount([1, 2], [1.0])


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_eigvals_has_the_order_of_eig_without_its_vectors(dtype):
    a = RANDOM.standard_normal((200, 200)).astype(dtype)
    x = ag.asarray(a)
    values, vectors = map(np.asarray, linalg.eig(x))
    np.testing.assert_allclose(linalg.eigvals(x), values, atol=1e-9)
    np.testing.assert_allclose(a @ vectors, vectors * values, atol=1e-9)
    assert ops.eig not in [op.primitive for op in optimized(linalg.eigvals, x)[0].ops]


def test_numpy_code_keeps_numpys_order_of_eigenvalues_and_their_gradients():
    a, direction = RANDOM.standard_normal((2, 200, 200))
    values = np.linalg.eigvals(a)
    assert_same_bits(ag.function(lambda a: np.linalg.eigvals(a))(a), values)
    found = ag.grad(lambda a: np.linalg.eigvals(a)[150].real)(a)
    moved = np.linalg.eigvals(a + 1e-7 * direction)
    slope = (moved[abs(moved - values[150]).argmin()] - values[150]).real / 1e-7
    np.testing.assert_allclose(np.sum(found * direction), slope, rtol=1e-3)


def test_equal_eigenvalues_have_gradients_of_their_own():
    found = ag.grad(lambda x: linalg.eigvals(x).real @ ag.asarray([1.0, 2.0, 3.0]))(ag.eye(3))
    assert found.tolist() == np.diag([1, 2, 3]).tolist()


@pytest.mark.parametrize(("shape", "dtype"), [((20, 16), np.float32), ((16, 20), np.complex128)])
def test_lstsq_takes_a_qr_only_at_full_rank(shape, dtype):
    parts = RANDOM.standard_normal((2, *shape))
    a = (parts[0] + 1j * parts[1] if dtype is np.complex128 else parts[0]).astype(dtype)
    b, deficient = a[:, :2] ** 2, a.copy()
    deficient[0], deficient[:, 0] = 0, 0
    for x in a, deficient:
        found, expected = linalg.lstsq(x, b), np.linalg.lstsq(x, b)
        np.testing.assert_allclose(found.solution, expected[0], atol=100 * np.finfo(dtype).eps)
        assert found.rank == expected[2]
    assert_same_bits(found.solution, linalg.pinv(deficient) @ b)
    assert ag.isnan(linalg.lstsq(a * np.nan, b).solution).all()


def test_lstsq_by_qr_has_the_gradient_of_a_batch():
    a, b = (ag.asarray(RANDOM.standard_normal(shape)) for shape in ((18, 16), (18,)))
    alone, batched = (ag.grad(lambda x: linalg.lstsq(x, b).solution.sum())(x) for x in (a, a[None]))
    np.testing.assert_allclose(alone, batched[0], atol=1e-9)
