"""Compares a function with its staged form."""

import copy
import inspect
import itertools
import linecache

import numpy as np
import pytest

import agog as ag
from agog.ir import ops


def outcome(function, *args):
    """The result, or the exception's class and arguments."""
    try:
        return function(*args)
    except ag.errors.TraceError:
        raise
    except Exception as error:
        return type(error), () if isinstance(error, IndexError | UnboundLocalError) else error.args


def assert_same(found, expected, tolerance=1e-5):
    """Trees with the same structure, classes, dtypes and values."""
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, ag.Tensor | np.ndarray):
        np.testing.assert_allclose(np.asarray(found), np.asarray(expected), tolerance, tolerance, strict=True)
    elif isinstance(expected, tuple | list | dict):
        assert len(found) == len(expected), (found, expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key], tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-12, nan_ok=True)
    else:
        assert found == expected


def tensors(values):
    return [ag.asarray(x) for x in (values if isinstance(values, tuple) else [values])]


def agrees(function, *calls, traces=1):
    """Each call is a tuple of the data of its tensors, or that of one. Returns the staged function."""
    staged = ag.function(function)
    for values in calls:
        assert_same(outcome(staged, *tensors(values)), outcome(function, *tensors(values)))
    assert traces is None or staged.trace_count <= traces
    return staged


def keeps_state(function, state, *calls):
    """As `agrees`, for a function of an object and tensors. Its attributes are compared after each call."""
    staged, ours, theirs = ag.function(function), copy.deepcopy(state), copy.deepcopy(state)
    for values in calls:
        assert_same(staged(ours, *tensors(values)), function(theirs, *tensors(values)))
        assert_same(vars(ours), vars(theirs))
    return staged


def agrees_on_arrays(function, *calls):
    """As `agrees`, with NumPy's arrays. It compares what is left in them, and which one is returned."""
    staged = ag.function(function)
    for values in calls:
        ours, theirs = ([np.array(x) for x in values] for _ in range(2))
        found, expected = outcome(staged, *ours), outcome(function, *theirs)
        assert_same((found, ours), (expected, theirs))
        assert [found is x for x in ours] == [expected is x for x in theirs]
    return staged


def op_names(staged, *values):
    return [op.name for op in ops.all_ops(staged.trace(*tensors(values)).graph)]


def line_of(function, text):
    """The `file:line` of the first line of a function that holds this text."""
    lines, first = inspect.getsourcelines(function)
    return f"{inspect.getsourcefile(function)}:{first + next(at for at, x in enumerate(lines) if text in x)}"


def refusal(function, *values):
    with pytest.raises(ag.errors.TraceError) as caught:
        ag.function(function)(*tensors(values))
    return str(caught.value)


_numbers = itertools.count()


def defined(source, name="f", **names):
    """The function that a text defines. Python remembers the text, as it does a notebook's cell."""
    file, space = f"<cell {next(_numbers)}>", {"ag": ag, "__name__": "cell", **names}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), space)
    return space[name]
