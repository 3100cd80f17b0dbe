"""Each of NumPy's functions and methods that agog takes over gives NumPy's result, and has its gradient."""

import re
import warnings
import zlib

import numpy as np
import pytest
from support import interpreted
from support.numpy_calls import CALLS, COMPILED, function_of, operand
from support.op_table import EXHAUSTIVE

import agog as ag
from agog.frontend.ndarrays import calling, methods
from agog.frontend.ndarrays.functions import TABLE, ufuncs

pytestmark = pytest.mark.filterwarnings("ignore")

OTHER_DTYPES = "float32", "int64", "int8", "uint8", "bool", "complex128", "float16"
ERRORS = IndexError, OverflowError, TypeError, ValueError
# agog computes these, where NumPy raises.
_MORE_LENIENT = "unsupported in linalg|Cannot cast (scalar|ufunc '(sqrt|clip)')"
# For bools and float16, NumPy's dtypes and errors here follow from how it happens to be written.
_ACCIDENTAL = {
    "bool": r"\*\* 2|quantile|percentile|angle|round|conj\(|gradient|histogram|eigh",
    "float16": "irfft|hfft",
    "uint8": r"\*\* -1",
}
_HAS_TIES = "argsort|argpartition"  # NumPy's sort is not stable.


def sample(items, source, count):
    start = zlib.crc32(source.encode())
    return items if EXHAUSTIVE else [items[(start + at) % len(items)] for at in range(count)]


def kind_of(x):
    return 2 if isinstance(x, np.ndarray) else 1 if isinstance(x, np.generic) else 0


def with_effects(source):
    """A function that gives the leaves of the result and then the operands, which it may have changed."""
    function, names = function_of(source)
    return (lambda *args: ag.tree.leaves([function(*args), args])), names


def assert_close(actual, expected, dtype="float64"):
    floats = [np.dtype(x) for x in (dtype, np.asarray(expected).dtype) if np.dtype(x).kind in "fc"]
    tolerance = max([100 * float(np.finfo(x).eps) if x != "float16" else 0.02 for x in floats], default=0)
    is_numpys = bool(kind_of(expected))
    np.testing.assert_allclose(actual, expected, rtol=10 * tolerance, atol=tolerance, strict=is_numpys)


def traced_leaves(function, args):
    def with_kinds(*args):
        leaves = function(*args)
        return [ag.asarray(list(map(kind_of, leaves))), *map(ag.asarray, leaves)]

    kinds, *leaves = interpreted(with_kinds, *args)
    return list(kinds), leaves


def check_in_a_trace(source, dtype):
    function, names = with_effects(source)
    args = [operand(name, dtype) for name in names]
    try:
        expected = function(*(x.copy() for x in args))
    except ERRORS as error:
        if re.search(_MORE_LENIENT, str(error)):
            return
        with pytest.raises(next(cls for cls in ERRORS if isinstance(error, cls))):
            traced_leaves(function, args)
        return
    try:
        kinds, leaves = traced_leaves(function, args)
    except TypeError as error:  # agog does not order complex numbers, for example.
        if np.dtype(dtype).kind == "c" and "complex" in str(error):
            return
        raise
    assert kinds == list(map(kind_of, expected)), (kinds, list(map(kind_of, expected)))
    for actual, wanted in zip(leaves[: len(kinds)], expected, strict=True):  # Written arguments follow.
        assert_close(actual, wanted, dtype)


@pytest.mark.parametrize("source", CALLS)
def test_in_a_trace(source):
    for dtype in "float64", *sample(OTHER_DTYPES, source, 1):
        is_tied = np.dtype(dtype).kind in "biu" and re.search(_HAS_TIES, source)
        if not (is_tied or (dtype in _ACCIDENTAL and re.search(_ACCIDENTAL[dtype], source))):
            check_in_a_trace(source, dtype)


@pytest.mark.parametrize("source", COMPILED)
def test_compiled(source):
    function, names = with_effects(source)
    actual, expected = (f(*(operand(x, float) for x in names)) for f in (ag.function(function), function))
    assert list(map(type, actual)) == list(map(type, expected))
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


def loss_of(source):
    """A function of the operands that are floats, which weighs each float64 of the result, and a point."""
    function, names = with_effects(source)
    fixed = {name: operand(name, float) for name in names}
    moving = [name for name in names if name not in "ik"]

    def loss(*floats):
        given = fixed | dict(zip(moving, floats, strict=True))
        leaves, total = function(*(given[name].copy() for name in names)), 0.0
        for x in leaves:
            if kind_of(x) and x.dtype in (float, complex):
                weighted = x * np.cos(np.arange(x.size)).reshape(x.shape)
                total = total + np.nansum(weighted.real - weighted.imag)
        return total, leaves

    return loss, [fixed[name] for name in moving]


def assert_is_gradient(gradients, loss, point):
    steps = [1e-7 * np.random.default_rng(at).normal(size=x.shape) for at, x in enumerate(point)]
    above, below = (loss(*(x + sign * d for x, d in zip(point, steps, strict=True)))[0] for sign in (1, -1))
    pairs = zip(gradients, steps, point, strict=True)
    slope = sum(np.sum(np.asarray(g) * d, where=~np.isnan(x)) for g, d, x in pairs)
    np.testing.assert_allclose(slope * 1e7, (above - below) / 2e-7, rtol=1e-4, atol=1e-5)


def takes_floats(source):
    loss, point = loss_of(source)
    try:
        return bool(point) and np.isfinite(loss(*point)[0]) and not re.search(_NO_GRADIENT, source)
    except ERRORS:
        return False


_NO_GRADIENT = r"nextafter|np\.eig\b|float32|float16|complex64"
with warnings.catch_warnings(action="ignore"):
    DIFFERENTIABLE = list(filter(takes_floats, CALLS))
ON_TAPES = [x for x in DIFFERENTIABLE if "fromiter" not in x]  # An iterator cannot be read twice.


@pytest.mark.parametrize("source", DIFFERENTIABLE)
def test_gradient_in_a_trace(source):
    loss, point = loss_of(source)
    gradient = ag.grad(lambda *args: loss(*args)[0], tuple(range(len(point))))
    assert_is_gradient(interpreted(gradient, *point), loss, point)


@pytest.mark.parametrize("source", ON_TAPES if EXHAUSTIVE else ON_TAPES[1::32])
def test_under_a_tape(source):
    loss, point = loss_of(source)
    (_, leaves), gradients = ag.value_and_grad(loss, tuple(range(len(point))), has_aux=True)(*point)
    expected = loss(*point)[1]
    assert list(map(type, leaves)) == list(map(type, expected))
    for pair in zip(leaves, expected, strict=True):
        assert_close(*pair)
    assert_is_gradient(gradients, loss, point)


@pytest.mark.parametrize(
    "source",
    [
        "np.sum(a), np.mean(a), np.max(a), np.amin(a), np.argmax(a), np.argmin(a), np.real(a), np.imag(a)",
        "np.std(a), np.var(a), np.prod(a), np.cumsum(a), np.cumprod(a), np.all(a), np.any(a), np.argsort(a)",
        "np.clip(a, 0.3, 0.6), np.round(a, 1), np.repeat(a, 2), np.take(a, [0]), np.searchsorted(a[0], 2)",
        "np.reshape(a, 12), np.squeeze(a), np.transpose(a), np.swapaxes(a, 0, 1), np.moveaxis(a, 0, 1)",
    ],
)
def test_a_function_that_calls_a_method_treats_every_tensor_alike(source):
    function, x = function_of(source)[0], ag.asarray(operand("a", float))
    expected = function(x)
    kinds, leaves = traced_leaves(lambda a: function(ag.asarray(a)), [x.numpy()])
    with ag.GradientTape() as tape:
        tape.watch(x)
        assert list(map(kind_of, function(x))) == kinds == list(map(kind_of, expected))
    for actual, wanted in zip(leaves, expected, strict=True):
        assert_close(actual, np.asarray(wanted))


def test_at_does_not_truncate_a_float_that_a_loop_carries():
    @ag.function
    def scale(counts, steps):
        factor = 1.0
        while factor < steps:
            factor += 0.5
        np.multiply.at(counts, [0], factor)

    with pytest.raises(ag.errors.TraceError, match=r"multiply\.at"):
        scale(np.array([2, 2]), np.array(1.2))


def test_every_entry_has_a_case():
    text = " ".join(CALLS + COMPILED)
    by_objects = {np.vectorize.__call__, type(np.r_).__getitem__}
    called = {eval(name) for name in re.findall(r"np(?:\.\w+)+(?=\()", text)}
    assert [calling.name_of(x) for x in (*TABLE, *ufuncs.UFUNCS) if x not in called | by_objects] == []
    used = set(re.findall(r"\.(\w+)", text))
    assert {name for name in [*methods.methods(), *ufuncs.METHODS] if name[0] != "_"} - used == set()


def test_every_function_that_agog_shares_with_numpy_has_an_entry():
    take_no_array = """
        __array_namespace_info__ broadcast_shapes diag_indices eye fftfreq from_dlpack identity indices
        isdtype issubdtype load promote_types rfftfreq save tri tril_indices triu_indices vectorize
    """
    for ours, theirs in (ag, np), (ag.linalg, np.linalg), (ag.fft, np.fft):
        shared = [x for x in ours.__all__ if callable(getattr(theirs, x, None))]
        missing = {x for x in shared if calling.entry_for(getattr(theirs, x)) is None}
        assert missing <= {*take_no_array.split(), "top_k"}  # NumPy's newer `top_k` is another function.
