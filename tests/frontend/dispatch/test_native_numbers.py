"""The native crossings between Python's numbers and tensors give what Python's own code does."""

import operator
import sys

import numpy as np
import pytest
from support import assert_same_bits, counting, needs_fast_path

import agog as ag

DTYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{8 << n}" for u in ("", "u") for n in range(4))]
ROUNDS_TWICE = 2**60 + 2**36 + 1  # to another float32 by way of float64


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_element_is_read_as_numpy_reads_it(dtype):
    kind = np.dtype(dtype).kind
    ends = (
        [0, 1] if kind == "b" else [-0.0, -2.5] if kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    for number in np.array(ends, dtype):
        for x in ag.asarray(number), ag.Variable(np.full((1, 1), number)):
            for read in bool, int, float, lambda x: x.item():
                assert repr(read(x)) == repr(read(number))
        if kind in "iu":
            assert operator.index(ag.asarray(number)) == number


def test_what_is_no_number_is_refused():
    for read, data, error in [
        (bool, [1, 2], ValueError),
        (bool, [], ValueError),
        (float, [[1.0], [2.0]], TypeError),
        (int, float("nan"), ValueError),
        (operator.index, [1], TypeError),
        (operator.index, True, TypeError),
        (operator.index, 1.0, TypeError),
        (len, 1.0, TypeError),
    ]:
        with pytest.raises(error):
            read(ag.asarray(data))


def test_an_array_on_a_tensor_is_read_only_and_keeps_its_value():
    x = ag.asarray([[1.0, 2.0], [3.0, 4.0]])
    array = x.numpy()
    x[0, 0] = 9.0
    assert array.tolist() == [[1, 2], [3, 4]] and x.T[::-1].tolist() == [[2, 4], [9, 3]]
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True


@pytest.mark.parametrize("dtype", [None, ag.float32, ag.float64, ag.int64, ag.int32])
def test_lists_become_the_tensors_that_python_makes(dtype):
    nested = [[[1, 2, 3]], [[4, 5, 6]]]
    for data in (
        3,
        -0.0,
        ROUNDS_TWICE,
        [ROUNDS_TWICE],
        [1, 0.1, 1e300],
        ((1,), [2]),
        nested,
        [],
        [[]],
        [1, True],
    ):
        outcomes = []
        for device in None, "cpu":  # Asking for a device leads to Python.
            try:
                x = ag.asarray(data, dtype, device=device)
                outcomes.append((x._spec, x.numpy().tobytes()))
            except OverflowError:
                outcomes.append(None)
        assert outcomes[0] == outcomes[1], data


def test_lists_that_are_no_tensors_are_refused():
    endless = []
    endless.append(endless)
    for data in [[1], [2, 3]], [1, [2]], [[1], 2], endless, [1 << 63]:
        with pytest.raises((ValueError, OverflowError)):
            ag.asarray(data)


@needs_fast_path
def test_lists_as_indices_and_operands_take_the_fast_path():
    def work(x, i):
        x[[i, 3]] = [0.1, i]
        return x[[i, -1], ...] + (1, i)

    x, array = ag.asarray(np.zeros(4)), np.zeros(4)
    for i in range(3):
        with counting() as change:
            result = work(x, i)
        assert_same_bits(result, work(array, i))
    assert change["slow_path_calls"] == 0
    with pytest.raises(IndexError, match="out of bounds"):
        work(x, 4)
    with pytest.raises(IndexError):
        x[[1.0, 3.0], ...]
    assert x[[True, False, False, False], ...].shape == (1,)


@needs_fast_path
def test_everyday_calls_run_no_python():
    def work():
        for each in x, v:
            each[1, 0] += 1.0
            each[0:1] = each[1]
        return len(x), float(x[1, 0]), bool(v[0, 0]), int(v[0, 0])

    x, v, called = ag.asarray(np.zeros((2, 2))), ag.Variable(np.zeros((2, 2))), []
    work()
    try:
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
        result = work()
    finally:
        sys.setprofile(None)
    assert result == (2, 2.0, True, 2) and called == ["work"]


@pytest.mark.parametrize("make", [ag.asarray, ag.Variable])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_an_element_is_written_as_the_op_writes_it(make, dtype):
    x = make(np.zeros((2, 1, 3), dtype))
    numbers = [7, -(2**24) - 1, ROUNDS_TWICE, ag.asarray(dtype(5))] + [0.1, 1e300] * (dtype is np.float32)
    for at, value in enumerate(numbers):
        index = at % 2 - 1, 0, at - 3
        expected = x.at[index].set(value)
        x[index] = value
        assert_same_bits(x, expected)
    for index in (2, 0, 0), (0, -2, 0), (0, 0, 1 << 64), (0, 0, 0, 0):
        with pytest.raises(IndexError):
            x[index] = 1


def test_a_write_to_an_element_changes_no_other_value():
    zeros, x = ag.zeros(3), ag.asarray([1.0, 2.0])
    zeros[1] = 5.0
    twin = ag.asarray(x)
    x[0] = 9.0
    assert (zeros.tolist(), twin.tolist()) == ([0, 5, 0], [1, 2])


def test_a_tape_does_not_take_a_written_tensor_for_the_one_that_it_watched():
    tape, x, w = ag.GradientTape(), ag.asarray([1.0, 2.0]), ag.asarray(1.0)
    with tape:
        tape.watch(w)
        y = x + w
    y[0] = 0.0
    with tape:
        total = ag.sum(y) + w
    assert tape.gradient(total, w).item() == 1.0
