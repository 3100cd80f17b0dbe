"""Bad input raises the builtin error that NumPy would, and says what is wrong and where."""

import re
from fractions import Fraction

import numpy as np
import pytest
from numpy.exceptions import AxisError

import agog as ag

MATRIX, INTS = ag.asarray(np.ones((2, 3), np.float32)), ag.asarray([1, 2])
MASKED = np.ma.array([1, 2], mask=[False, True])
ENDLESS = []
ENDLESS += [ENDLESS, ENDLESS]

# The error, the start of its message with * for any text, and the call.
CASES = [
    (ValueError, "add: *(2, 3) and (2,)", lambda: MATRIX + INTS),
    (ValueError, "greater: *(2, 3) and (2,)", lambda: MATRIX > INTS),
    (ValueError, "where: *(2,) and (2, 3)", lambda: ag.where(INTS, MATRIX, 0)),
    (ValueError, "matmul: *(2, 3) and (2, 3)", lambda: MATRIX @ MATRIX),
    (ValueError, "matmul: *(2, 3) and ()", lambda: MATRIX @ 2),
    (ValueError, "pow: *negative power", lambda: INTS**-1),
    (TypeError, "exp: *not str", lambda: ag.exp("1")),
    (TypeError, "less: *not defined for complex numbers*", lambda: MATRIX < 1j),
    (TypeError, "equal: *not Fraction", lambda: Fraction(1) == MATRIX),
    (TypeError, "add: *'x2'", lambda: ag.add(MATRIX)),
    (OverflowError, "equal: *int64", lambda: ag.equal(2**70, 2**70)),
    (OverflowError, "asarray: *int64: give a dtype*", lambda: ag.asarray([2**63])),
    (AxisError, "sum: axis 2 *rank 2", lambda: MATRIX.sum(2)),
    (AxisError, "softmax: axis -3", lambda: ag.nn.softmax(MATRIX, -3)),
    (ValueError, "sum: *repeated", lambda: MATRIX.sum((0, -2))),
    (TypeError, "sum: *1.0", lambda: MATRIX.sum(1.0)),
    (TypeError, "sum: *''", lambda: MATRIX.sum("")),
    (ValueError, "argmax: *(0, 2)", lambda: ag.argmax(ag.zeros((0, 2)), 0)),
    (ValueError, "reshape: *(2, 3)*(4, -1)", lambda: MATRIX.reshape(4, -1)),
    (ValueError, "reshape: *(-1, -1)", lambda: MATRIX.reshape(-1, -1)),
    (ValueError, "permute_dims: *(2, 3)", lambda: ag.permute_dims(MATRIX, (0,))),
    (TypeError, "moveaxis: *None", lambda: ag.moveaxis(MATRIX, None, None)),
    (ValueError, "squeeze: *(2, 3)", lambda: ag.squeeze(MATRIX, 0)),
    (ValueError, "broadcast_to: *(2, 3) to (3,)", lambda: ag.broadcast_to(MATRIX, 3)),
    (ValueError, "broadcast_shapes: *(2,) and (3,)", lambda: ag.broadcast_shapes((2,), (3,))),
    (ValueError, "broadcast_shapes: *negative", lambda: ag.broadcast_shapes((-2,))),
    (ValueError, "concat: *(2, 3) and (2,)", lambda: ag.concat([MATRIX, INTS])),
    (ValueError, "stack: *at least one", lambda: ag.stack([])),
    (ValueError, "stack: *64", lambda: ag.stack(ENDLESS)),
    (IndexError, "getitem: *(3,) does not fit*(2, 3)", lambda: MATRIX[[True, False, True]]),
    (IndexError, "take: *not bools", lambda: ag.take(INTS, [True, False])),
    (ValueError, "at: *(3,) to (1,)", lambda: INTS.at[[True, False]].set([1, 2, 3])),
    (ValueError, "where: *both", lambda: ag.where(INTS, 1)),
    (ValueError, "nonzero: *one axis", lambda: ag.nonzero(1)),
    (ValueError, "repeat: *negative", lambda: ag.repeat(INTS, [1, -1])),
    (ValueError, "repeat: *(3,)", lambda: ag.repeat(INTS, [1, 1, 1])),
    (ValueError, "top_k: *4 *(2, 3)", lambda: ag.top_k(MATRIX, 4)),
    (ValueError, "searchsorted: *(2, 3)", lambda: ag.searchsorted(MATRIX, 1)),
    (ValueError, "pad: *negative", lambda: ag.pad(MATRIX, -1)),
    (ValueError, "pad: *'mean'", lambda: ag.pad(MATRIX, 1, "mean")),
    (ValueError, "einsum: *'j'*3 and 2", lambda: ag.einsum("ij,jk", MATRIX, MATRIX)),
    (ValueError, "einsum: *'ii'*(2, 3)", lambda: ag.einsum("ii", MATRIX)),
    (ValueError, "einsum: *output", lambda: ag.einsum("ij->k", MATRIX)),
    (ValueError, "tensordot: *(2, 3)*differ", lambda: ag.tensordot(MATRIX, MATRIX, 1)),
    (ValueError, "vecdot: *(2, 3) and (2,)", lambda: ag.vecdot(MATRIX, INTS)),
    (TypeError, "roll: *0.5", lambda: ag.roll(MATRIX, 0.5)),
    (ValueError, "zeros: *negative", lambda: ag.zeros((2, -1))),
    (TypeError, "zeros: *2.0", lambda: ag.zeros(2.0)),
    (ValueError, "zeros: *64 axes", lambda: ag.zeros((1,) * 65)),
    (ValueError, "getitem: *64 axes", lambda: MATRIX[(None,) * 63]),
    (MemoryError, "zeros: *too large", lambda: ag.zeros((2**40, 2**40))),
    (ZeroDivisionError, "arange: *step", lambda: ag.arange(0, 1, 0)),
    (ValueError, "arange: *inf", lambda: ag.arange(ag.inf)),
    (OverflowError, "arange: *299*int8", lambda: ag.arange(300, dtype=ag.int8)),
    (ValueError, "asarray: *inhomogeneous", lambda: ag.asarray([[1], [1, 2]])),
    (ValueError, "asarray: *64 axes", lambda: ag.asarray(ENDLESS)),
    (TypeError, "asarray: *no dtype object", lambda: ag.asarray([1, None])),
    (OverflowError, "asarray: *300*uint8", lambda: ag.asarray([300], dtype=ag.uint8)),
    (TypeError, "asarray: *mask", lambda: ag.asarray(MASKED)),
    (TypeError, "asarray: *mask", lambda: ag.asarray([MASKED])),
    (TypeError, "asarray: *mask", lambda: ag.asarray(MASKED, copy=False)),
    (ValueError, "asarray: *copy=False", lambda: ag.asarray(INTS, dtype=ag.int8, copy=False)),
    (ValueError, "finfo: *int64", lambda: ag.finfo(INTS)),
    (IndexError, "getitem: too many*(2, 3)", lambda: MATRIX[0, 0, 0]),
    (IndexError, "getitem: *ellipsis", lambda: MATRIX[..., ...]),
    (IndexError, "getitem: *1.0", lambda: MATRIX[1.0]),
    (IndexError, "getitem: *float32", lambda: MATRIX[MATRIX]),
    (IndexError, "getitem: *tuple", lambda: MATRIX[[slice(None), 0]]),
    (IndexError, "getitem: *(2,) and (3,)", lambda: MATRIX[[0, 1], [0, 1, 2]]),
    (IndexError, "getitem: index 2 *axis 0 with size 2", lambda: MATRIX[INTS]),
    (TypeError, "getitem: slice indices", lambda: MATRIX[0:2:1.0]),
    (ValueError, "getitem: *step", lambda: MATRIX[::0]),
    (IndexError, "take: index 6 *size 6", lambda: ag.take(MATRIX, 6)),
    (TypeError, "take: *NoneType", lambda: ag.take(MATRIX, None)),
    (ValueError, "at: *(2,) to (3,)", lambda: MATRIX.at[0].set(INTS)),
    (TypeError, "at: *float32 to int64", lambda: INTS.at[0].add(0.5)),
    (IndexError, "one_hot: label -1", lambda: ag.nn.one_hot(-INTS, 3)),
    (IndexError, "sparse_softmax*: label 3", lambda: ag.nn.sparse_softmax_cross_entropy(MATRIX, INTS + 1)),
    (ValueError, "softmax_cross_entropy: *sparse", lambda: ag.nn.softmax_cross_entropy(MATRIX, INTS)),
    (TypeError, "normal: *ag.random.key", lambda: ag.random.normal(2, key=0)),
    (TypeError, "uniform: *int32", lambda: ag.random.uniform(2, dtype=ag.int32)),
    (ValueError, "randint: *3 to 3", lambda: ag.random.randint(3, 3)),
    (ValueError, "randint: *int8", lambda: ag.random.randint(0, 129, dtype=ag.int8)),
    (ValueError, "bernoulli: *1.5", lambda: ag.random.bernoulli(1.5)),
    (OverflowError, "categorical: *int8", lambda: ag.random.categorical(ag.zeros(129), dtype=ag.int8)),
    (TypeError, "permutation: *2.5", lambda: ag.random.permutation(2.5)),
]


@pytest.mark.parametrize(("error", "message", "call"), CASES, ids=[message for _, message, _ in CASES])
def test_an_error_names_the_op_the_fault_and_the_line(error, message, call):
    pattern = ".*".join(
        map(re.escape, f"{message}*test_errors.py:{call.__code__.co_firstlineno})".split("*"))
    )
    for way in call, call, ag.function(call):
        with pytest.raises(error, match=f"^{pattern}"):
            way()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"one element.*\(2, 3\)", lambda: bool(MATRIX)),
        (TypeError, r"one element.*\(2, 3\)", lambda: float(MATRIX)),
        (TypeError, "no length", lambda: iter(INTS[0])),
        (TypeError, "integer tensor", lambda: range(MATRIX[0, 0])),
        (TypeError, "unhashable", lambda: hash(MATRIX)),
        (TypeError, "unsupported operand", lambda: MATRIX + None),
        (TypeError, "not iterable", lambda: iter(MATRIX.at)),
        (TypeError, "one index", lambda: MATRIX.at[0][1]),
        (TypeError, "a tensor or a Variable", lambda: np.sum(MATRIX, out=np.zeros(()))),
        (TypeError, "ag.asarray", lambda: ag.Tensor([1])),
    ],
)
def test_misusing_a_tensor(error, message, call):
    with pytest.raises(error, match=message):
        call()
