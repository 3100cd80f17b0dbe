"""Making tensors, and going between them and NumPy, Python and pickles."""

import copy
import operator
import pickle

import numpy as np
import pytest
from support import assert_same_bits, every_way
from support.op_table import DTYPES, edge_values

import agog as ag


def misaligned(x):
    result = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    result[...] = x
    return result


def field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


SHAREABLE = {
    "dense": lambda x: x,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "overlapping": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 3),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype),
    "rank 0": lambda x: x[1, 2, ...],
}
UNSHAREABLE = {
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": misaligned,
    "field": field,
    "scalar": lambda x: x[1, 2],
}


@pytest.mark.parametrize("name", [*SHAREABLE, *UNSHAREABLE])
def test_any_numpy_array_is_read_rightly(name):
    x = (SHAREABLE | UNSHAREABLE)[name](np.arange(57.0).reshape(3, 19))
    for result in every_way(lambda x: ag.add(x, 1), x):
        assert_same_bits(result, x + 1)
    if name in UNSHAREABLE:
        with pytest.raises(ValueError, match="copy=False"):
            ag.asarray(x, copy=False)
    else:
        shared = ag.asarray(x, copy=False)
        assert np.shares_memory(shared.numpy(), x)
        assert_same_bits(shared + 1, x + 1)


def test_any_byte_but_zero_is_true():
    x = ag.asarray(np.array([2, 0, 255, 1] * 9, np.uint8).view(bool))
    assert x.sum().item() == 27
    assert (~x).tolist() == [False, True, False, False] * 9


def test_borrowed_memory_is_never_written():
    array = np.arange(4.0)
    for _ in range(2):
        x = ag.asarray(array, copy=False)
        x[0] = 9
        ag.Variable(ag.asarray(array, copy=False)).assign_add(1)
        ag.function(lambda x: x.at[1].add(1) * 2)(ag.asarray(array, copy=False))
        assert (x.tolist(), array.tolist()) == ([9, 1, 2, 3], [0, 1, 2, 3])


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda x: ag.asarray(x.numpy()),
        lambda x: ag.asarray(x, copy=True),
        lambda x: ag.reshape(x, 2, copy=True),
        lambda x: x.astype(x.dtype),
        copy.deepcopy,
    ],
)
def test_a_copy_does_not_follow_borrowed_memory(duplicate):
    array = np.zeros(2)
    shared = ag.asarray(array, copy=False)
    copied = duplicate(shared)
    array += 1
    assert (shared.tolist(), copied.tolist()) == ([1, 1], [0, 0])


def test_exports_share_and_are_read_only():
    x = ag.arange(3.0)
    assert np.shares_memory(x.numpy(), np.asarray(x))
    with pytest.raises(ValueError, match="WRITEABLE"):
        x.numpy().setflags(write=True)
    np.array(x)[0] = 7
    assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lt", "eq"]
)
def test_numpy_on_the_left_gives_a_tensor(name):
    apply, array = getattr(operator, name), np.array([4.0, 2.0])
    for left in [array] if name == "matmul" else [array, array[0], array[0, ...]]:
        result = apply(left, ag.asarray(array))
        assert isinstance(result, ag.Tensor)
        assert_same_bits(result, apply(left, array))


def test_numpy_on_the_left_stays_on_the_tape():
    array = np.array([4.0, 2.0])
    for gradient in every_way(ag.grad(lambda x: array @ (array[1] * x)), ag.asarray(array)):
        assert gradient.tolist() == [8, 4]


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        (True, None, np.True_),
        (3, None, np.int64(3)),
        (0.1, None, np.float32(0.1)),
        (0.1, "float64", np.float64(0.1)),
        ([], None, np.zeros(0, np.float32)),
        ([[], []], int, np.zeros((2, 0), np.int64)),
        ([True, 2], None, np.array([1, 2])),
        ([(1, 2.5)], None, np.array([[1, 2.5]], np.float32)),
        (range(3), None, np.arange(3)),
        ([2**64 - 1], ag.uint64, np.array([2**64 - 1], np.uint64)),
        ([1e10, -1.5, np.nan], np.int8, np.array([127, -1, 0], np.int8)),
        ([np.int8(1), np.int8(2)], None, np.array([1, 2], np.int8)),
        (bytearray(b"ab"), None, np.array([97, 98], np.uint8)),
    ],
)
def test_asarray(data, dtype, expected):
    for result in every_way(lambda: ag.asarray(data, dtype=dtype)):
        assert_same_bits(result, expected)


def test_tensors_in_a_list_go_straight_to_the_dtype():
    x = ag.asarray([ag.asarray(2**60 + 1), 2**64 - 1], dtype=ag.uint64)
    assert x.tolist() == [2**60 + 1, 2**64 - 1]


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda xp, **how: xp.arange(5, 0, **how), "int64"),
        (lambda xp, **how: xp.arange(-128, 128, 51, **how), "int8"),
        (lambda xp, **how: xp.arange(2**63 - 2, 2**63 + 2, **how), "uint64"),
        (lambda xp, **how: xp.arange(1, -1, -0.25, **how), "float32"),
        (lambda xp, **how: xp.linspace(0, 1, 8, **how), "float64"),
        (lambda xp, **how: xp.linspace(2, 3, 4, endpoint=False, **how), "float32"),
        (lambda xp, **how: xp.linspace(2, 3, 1, **how), "float32"),
        (lambda xp, **how: xp.linspace(2, 3, 0, **how), "float32"),
        (lambda xp, **how: xp.linspace(-5, 5, 4, **how), "int32"),
        (lambda xp, **how: xp.eye(3, k=-5, **how), "bool"),
        (lambda xp, **how: xp.full(2, -0.0, **how), "float32"),
    ],
)
def test_creation(make, dtype):
    for result in every_way(lambda: make(ag, dtype=dtype)):
        assert_same_bits(result, make(np, dtype=dtype))


def test_default_dtypes():
    floats = ag.zeros(1), ag.eye(1), ag.arange(1.0), ag.linspace(0, 1, 2), ag.full(1, 1.0)
    assert {x.dtype for x in floats} == {ag.float32}
    assert [x.dtype for x in (ag.arange(1), ag.full(1, 1), ag.full(1, True))] == [ag.int64, ag.int64, ag.bool]


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_can_be_pickled(dtype):
    x = edge_values(dtype)
    tensor = ag.asarray(x)
    for view, expected in (tensor[::-2], x[::-2]), (tensor[0], x[0]), (tensor[None, :0], x[None, :0]):
        restored = pickle.loads(pickle.dumps(view))
        assert (type(restored), restored.dtype) == (ag.Tensor, tensor.dtype)
        assert_same_bits(restored, expected)


@pytest.mark.parametrize("x", [ag.add, ag.sum, ag.concat, ag.nn.relu, ag.random.key, ag.asarray, ag.float32])
def test_ops_and_dtypes_are_pickled_by_name(x):
    assert pickle.loads(pickle.dumps(x)) is copy.deepcopy(x) is x


def test_a_copy_is_another_object():
    x = ag.zeros(2)
    for duplicate in copy.copy(x), copy.deepcopy(x):
        duplicate[0] = 1
        assert (x.tolist(), duplicate.tolist()) == ([0, 0], [1, 0])


def test_python_protocols():
    x = ag.asarray([[1, 2], [3, 4]])
    assert (len(x), x.ndim, x.size, 3 in x, 5 in x) == (2, 2, 4, True, False)
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert (int(x[0, 1]), float(x[0, 1]), bool(x[0, 1]), "abc"[x[0, 1]]) == (2, 2.0, True, "c")
    assert [part.item() for part in (*divmod(x[1, 0], 2), *divmod(7, x[1, 1]))] == [1, 1, 1, 3]
    assert f"{x.mean():.2f}" == "2.50" and f"{x.mean()}" == "2.5"
    assert (x == None, x != "text") == (False, True)  # noqa: E711


def test_reprs():
    assert repr(ag.asarray([[1.5], [2]])) == "Tensor([[1.5],\n        [2. ]], dtype=float32)"
    assert repr(ag.zeros((0, 2), ag.int8)) == "Tensor([], shape=(0, 2), dtype=int8)"
    assert repr(ag.arange(5000)).endswith("4999], shape=(5000,), dtype=int64)")
