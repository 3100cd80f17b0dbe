"""NumPy's names outside the standard, against NumPy.

Compiling is what takes time. So the first call of each row is compiled, and the NumPy interpreter runs the
rest, with the gradients and the batches. With AGOG_TEST_EXHAUSTIVE=1 all are compiled.
"""

import importlib.util
import inspect
import pickle
import re
import warnings

import numpy as np
import pytest
from support import ROOT, both_ways, counting, interpreted, needs_fast_path, run_python
from support.numpy_table import FIXED, NAMES, OPERANDS, ROWS, VARYING_ROWS, Call
from support.op_table import EXHAUSTIVE
from support.stablehlo_consumers import consumer

import agog as ag
from agog.frontend.ops.numpy_names import PLACEHOLDERS

each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0].text[3:])
v, w, m, t, i = *(OPERANDS[name] for name in "vwmt"), FIXED["i"]


@pytest.fixture(autouse=True)
def _no_warnings():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def traced(function, *arrays):
    return ag.tree.leaves(ag.function(function)(*arrays)) if EXHAUSTIVE else interpreted(function, *arrays)


def assert_matches(found, expected, note="", is_double=False):
    """Where NumPy makes floats of integers, agog's are the default float. Otherwise the dtypes agree."""
    for ours, theirs in zip(ag.tree.leaves(found), ag.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), note
        assert ours.dtype == theirs.dtype or (ours.dtype.kind in "fc" and not is_double), note
        rough = any(x.dtype in (np.float32, np.complex64) for x in (ours, theirs)) or "float32" in note
        np.testing.assert_allclose(ours, theirs, *[2e-5 if rough else 1e-12] * 2, err_msg=note)


def check(call, dtype, run):
    arrays = call.arrays(dtype)
    is_double = dtype in ("float64", "complex128") and any(x.dtype.kind == "f" for x in arrays)
    found = run(call.function(ag), *map(ag.asarray, arrays))
    assert_matches(found, call.function(np)(*arrays), f"{call.text} of {dtype}", is_double)


@each_row
def test_values(row):
    check(row[0], "float64", lambda f, *args: f(*args))
    check(row[0], "float64", lambda f, *args: ag.function(f)(*args))
    for call in row:
        for dtype in "float64", *(call.dtypes if OPERANDS.keys() & call.names else ()):
            check(call, dtype, traced)


@both_ways
@pytest.mark.parametrize("row", VARYING_ROWS, ids=lambda row: row[0].text[3:9])
def test_shapes_that_depend_on_data(stage, row):
    for call in row:
        for dtype in "float64", *(call.dtypes if EXHAUSTIVE else ()):
            check(call, dtype, lambda f, *args: stage(f)(*args))


def check_transforms(call):
    arrays, random = call.arrays(), np.random.default_rng(1)
    varied = [at for at, name in enumerate(call.names) if name in OPERANDS]
    tensors = list(map(ag.asarray, arrays))

    def loss(xp, *args):
        total = 0.0
        for x in ag.tree.leaves(call.function(xp)(*args)):
            x = xp.real(x * (np.cos(np.arange(x.size)).reshape(x.shape) + 0.5j))
            total = total + xp.sum(xp.where(xp.isfinite(x), x, 0))
        return total

    def batch(*args):
        return ag.vmap(call.function(ag))(
            *(ag.stack([x, x * 1.25 if at in varied else x]) for at, x in enumerate(args))
        )

    if not varied:
        return
    other = [x * 1.25 if at in varied else x for at, x in enumerate(arrays)]
    pair = (ag.tree.leaves(call.function(np)(*each)) for each in (arrays, other))
    assert_matches(traced(batch, *tensors), [np.stack(x) for x in zip(*pair, strict=True)], call.text)
    if not call.has_gradient:
        return
    steps = {at: random.normal(size=arrays[at].shape) for at in varied}

    def moved(xp, by, *args):
        return loss(xp, *(x + by * steps[at] if at in steps else x for at, x in enumerate(args)))

    def slopes(zero, *args):
        def along(by):
            return moved(ag, by, *args)

        return ag.grad(along)(zero), ag.jvp(along, (zero,), (zero + 1,))[1]

    expected = (moved(np, 1e-7, *arrays) - moved(np, -1e-7, *arrays)) / 2e-7
    found = traced(slopes, ag.asarray(np.array(0.0)), *tensors)
    np.testing.assert_allclose(np.array(found), [expected] * 2, 1e-5, 1e-5, err_msg=call.text)


@each_row
def test_gradients_and_batches(row):
    for call in row if EXHAUSTIVE else row[:2]:
        check_transforms(call)


def test_every_name_is_tested_and_visible_to_editors():
    assert PLACEHOLDERS.keys() <= NAMES
    declared = (ROOT / "agog/__init__.py").read_text().partition("TYPE_CHECKING:")[2].partition("else:")[0]
    assert PLACEHOLDERS.keys() <= {*re.findall(r"\w+", declared)} & {*ag.__all__}


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_the_parameters_come_in_numpys_order(name):
    def positional(f):
        return [x for x in inspect.signature(f).parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]

    try:
        theirs = positional(getattr(np, name))
    except ValueError:
        pytest.skip("this NumPy has no signature for it")
    for ours, other in zip(positional(getattr(ag, name)), theirs, strict=False):
        assert ours.name == other.name or other.kind is other.POSITIONAL_ONLY


def test_a_placeholder_is_its_op_from_the_start():
    run_python("""
        import inspect, pickle, sys, agog as ag
        from agog import cov, fmax, shape
        assert pickle.loads(pickle.dumps(cov)) is cov and "cov" in dir(ag) and ag.arccos is ag.acos
        assert not [name for name in sys.modules if "numpy_names." in name]
        assert ag.function(lambda x: cov(x)).trace(ag.ones(3)) and fmax.reduce and shape([1]) == (1,)
        assert "Example" in ag.kron.__doc__ and "axis" in inspect.signature(ag.median).parameters
        assert cov is ag.cov and type(cov) is type(ag.sum) and cov.__module__ == "agog"
    """)
    assert pickle.loads(pickle.dumps(ag.add.reduce))([1, 2]) == 3


@needs_fast_path
def test_they_take_the_fast_path():
    x = ag.asarray(v)

    def calls():
        return (
            ag.dot(x, x),
            x.dot(x),
            x.std(),
            ag.add.reduce(x),
            ag.nansum(x, None, None, None),
            x.sum(keepdims=True),
        )

    calls()
    with counting() as change:
        calls()
    assert change["slow_path_calls"] == 0


@both_ways
@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("xp.dot(m, m)", ValueError, "inner sizes"),
        ("xp.cross(v, v)", ValueError, "size 2 or 3"),
        ("xp.ravel(m, 'K')", ValueError, "order"),
        ("xp.block([[v], v])", ValueError, "equally deep"),
        ("xp.insert(u, i + 1, 0)", IndexError, "out of bounds"),
        ("xp.insert(u, -4, 0)", IndexError, "out of bounds"),
        ("xp.delete(u, 3)", IndexError, "out of bounds"),
        ("xp.nan_to_num(v, False)", ValueError, "copy=False"),
        ("xp.nanargmax(n, 1)", ValueError, "NaN"),
        ("xp.nansum(v, where=True)", TypeError, "ag.where"),
        ("xp.quantile(v, 1.5)", ValueError, "range from 0 to 1"),
        ("xp.quantile(v, 0.5, method='best')", ValueError, "no method"),
        ("xp.average(v, weights=v * 0)", ZeroDivisionError, "add up to 0"),
        ("xp.histogram(z)", ValueError, "finite"),
        ("xp.histogram(v, 'auto')", ValueError, "not supported"),
        ("xp.histogram(v, w)", ValueError, "decrease"),
        ("xp.digitize(v, w)", ValueError, "increase or decrease"),
        ("xp.bincount(-i, minlength=4)", ValueError, "negative"),
        ("xp.bincount(v)", TypeError, "integers"),
        ("xp.convolve(v, e)", ValueError, "have elements"),
        ("xp.unravel_index(i, (3,))", ValueError, "out of bounds"),
        ("xp.std(v, ddof=1, correction=1)", ValueError, "only one"),
        ("xp.divide.reduce(v)", TypeError, "not associative"),
        ("xp.fmax.reduce(e)", ValueError, "initial"),
        ("xp.vectorize(xp.atleast_1d)(v)", ValueError, "signature"),
        ("xp.add(v, v, out=i + 0)", TypeError, "cannot store float64"),
        ("xp.add(v, v, out=np.zeros(5))", TypeError, "tensor or a Variable"),
        ("xp.divmod(v, v, out=v + 0)", TypeError, "one result"),
        ("i.at[i].max(v)", TypeError, "cannot combine"),
        ("u.at[i].min(v)", IndexError, "out of bounds"),
    ],
)
def test_errors(stage, text, error, message):
    call = Call(text)
    with pytest.raises(error, match=message):
        stage(call.function(ag))(*map(ag.asarray, call.arrays()))


def test_bincount_in_a_trace_needs_its_length():
    with pytest.raises(ag.errors.TraceError, match="minlength"):
        ag.function(ag.bincount)(i)
    with pytest.raises(ValueError, match="minlength=3"):
        ag.function(ag.bincount)(i, None, 3)
    assert ag.bincount(i, None, 3).tolist() == [2, 1, 0, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_histogram_has_numpys_bins_at_the_edges(dtype):
    for low, high in np.sort(np.random.default_rng(0).normal(size=(20, 2)) * 10).tolist():
        edges = np.histogram_bin_edges(np.array([low, high], dtype), 97)
        x = np.clip(
            np.concatenate([edges, np.nextafter(edges, -99), np.nextafter(edges, 99)]), *edges[[0, -1]]
        )
        for range in None, (low, high):
            for ours, theirs in zip(ag.histogram(x, 97, range), np.histogram(x, 97, range), strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


def test_dtypes_and_shapes():
    assert ag.issubdtype(ag.bfloat16, np.floating) and ag.issubdtype("int8", np.integer)
    assert not ag.issubdtype(ag.float32, ag.double) and not ag.issubdtype(ag.bool_, np.number)
    assert ag.promote_types(ag.int_, np.float32) is ag.float32
    assert (ag.ndim(3), ag.shape(ag.ones(2)), ag.size(m), ag.size(m, -1)) == (0, (2,), 15, 5)
    half = ag.asarray(v, ag.float16)
    for found in ag.median(half), ag.nanstd(half), half.at[i].max(half), ag.interp(half, half, half):
        assert found.dtype is ag.float16
    assert ag.median([2**40, 2**40 + 2]).dtype is ag.float32 and ag.dot(v, [0.1] * 5).dtype is ag.float64


@pytest.mark.parametrize(
    "text",
    [
        "xp.dot(m[1, :j], m[2, :j]) + xp.vdot(v[:j], w[:j]) + xp.inner(v[j:], w[j:]) + v[:j].dot(w[:j])",
        "xp.outer(v[:j], w[j:]).swapaxes(0, 1).ravel() * xp.transpose(m[:1, :j]).std(ddof=1)",
        "xp.hstack([v[:j], 1, xp.append(w[j:], s)]) + xp.vstack([v[:j], w[:j]]).sum()",
        "xp.fmod(xp.sinc(v[:j]), xp.fmax(w[:j], 1)) + xp.cbrt(xp.nan_to_num(v[:j])).round(1)",
        "xp.nanstd(o[0, : j + 1]) + xp.nanmax(o[0, :j]) + xp.trapezoid(v[j:], w[j:])",
        "xp.bincount(i[:j], v[:j], 4) * xp.polyval(u, v[:j]).prod() + xp.maximum.reduce(v[:j])",
    ],
)
def test_lengths_that_vary(text):
    check(Call(text), "float64", lambda f, *args: ag.function(f)(*args))


def updated(name, x, index, value):
    result = x.copy()
    getattr(np, name).at(result, index, value)
    return result


@pytest.mark.parametrize(("method", "name"), [("max", "maximum"), ("min", "minimum"), ("multiply",) * 2])
def test_at_combines_repeated_indices(method, name):
    def at(x, index, value):
        return getattr(x.at[index], method)(value)

    cases = (v, i, w), (m, (slice(1, None), i), w), (v, v > 0, 0.5), (m, 1, w), (i.astype("i1"), i, 100)
    for x, index, value in cases:
        assert_matches(at(ag.asarray(x), index, value), updated(name, x, index, value), is_double=True)
    with_nan = np.where(i == 1, np.nan, w)
    found = ag.function(lambda x, i, y, n: at(x, i[:n], y[:n]))(ag.asarray(v), i, with_nan, FIXED["j"] + 2)
    assert_matches(found, updated(name, v, i[:4], with_nan[:4]))

    def loss(xp, y):
        return xp.sum(w * (at(y[0], i, y[1]) if xp is ag else updated(name, y[0], i, y[1])))

    y, step = (
        np.stack([v, w * (i != 3)]) if method == "multiply" else np.stack([v, w]),
        np.cos(np.stack([w, v])),
    )
    (gradients,) = interpreted(ag.vmap(ag.grad(lambda y: loss(ag, y))), ag.asarray(np.stack([y, y])))
    slope = (loss(np, y + 1e-6 * step) - loss(np, y - 1e-6 * step)) / 2e-6
    assert np.vdot(gradients[1], step) == pytest.approx(slope)


def test_ties_in_at_share_the_gradient_and_zeros_have_second_derivatives():
    x = ag.asarray([1.0, 1.0, 1.0, 0.0])
    assert interpreted(ag.grad(lambda x: x[:1].at[[0, 0, 0]].max(x[1:])[0] * 3), x)[0].tolist() == [
        1,
        1,
        1,
        0,
    ]
    (found,) = interpreted(ag.hessian(lambda x: x[:1].at[[0, 0]].multiply(x[1:])[0]), ag.asarray([2.0, 0, 0]))
    assert found.tolist() == [[0, 0, 0], [0, 0, 2], [0, 2, 0]]


@both_ways
def test_writes(stage):
    def written(xp, x, y):
        x, y, total = x.copy(), y.copy(), xp.zeros((), x.dtype)
        assert xp.multiply(x, 2, out=x) is x
        xp.dot(x, x, total)
        xp.add.at(x, i, 1), xp.subtract.at(x, i, w), xp.maximum.at(x, i, w)
        y.sum(0, out=x), x.cumsum(out=x), xp.add(x, 1, out=None), xp.einsum("i,i->i", x, x, out=x)
        xp.fill_diagonal(y, [1, 2])
        tall = y.T[:, :2].copy()
        xp.fill_diagonal(tall, total, wrap=True)
        return x, y, total, tall

    assert_matches(stage(lambda *args: written(ag, *args))(ag.asarray(v), ag.asarray(m)), written(np, v, m))
    variable = ag.Variable(v)
    stage(lambda x: [ag.exp(x, out=variable), ag.add.at(variable, i, 1)][1])(ag.asarray(w))
    assert_matches(variable, updated("add", np.exp(w), i, 1))
    assert_matches(ag.grad(lambda x: ag.square(x, out=ag.zeros_like(x)).sum())(ag.asarray(v)), 2 * v)


@pytest.mark.parametrize("name", ["ravel", "transpose", "fliplr", "rot90", "diagonal", "diag", "atleast_2d"])
def test_a_write_to_a_view_is_not_lost_unseen(name):
    x = ag.zeros((2, 2))
    view = getattr(ag, name)(x)
    view[0] = 1
    with pytest.raises(TypeError, match="did not reach it"):
        x.sum()


METHODS = """
    ravel("F") flatten() squeeze() transpose(1,0,2) swapaxes(0,2) diagonal(1) trace() repeat(2,0)
    take([1,0],2) nonzero() argsort(None,"stable") conjugate() clip(0,2) round(-1) any(1) all(keepdims=True)
    prod(0) var(0,ddof=1) std() cumsum() cumprod(1) dot(2) itemsize nbytes ravel().searchsorted(9)
    ravel()[:2].argpartition(0)
"""


def test_methods():
    x = t.astype(np.int64)
    for text in METHODS.split():
        assert_matches(eval(f"x.{text}", {"x": ag.asarray(x)}), eval(f"x.{text}", {"x": x}), text)


def test_numpys_functions_still_give_numpys_results_for_a_tensor():
    x = t.astype(np.int64)
    more = {
        "moveaxis": (0, 1),
        "swapaxes": (0, 1),
        "repeat": (2,),
        "take": ([1],),
        "clip": (0, 1),
        "argpartition": (1,),
    }
    names = "std var prod any all cumsum cumprod round argsort nonzero squeeze transpose trace diagonal ravel"
    for name in *names.split(), *more:
        found, expected = (getattr(np, name)(each, *more.get(name, ())) for each in (ag.asarray(x), x))
        assert type(found) is type(expected), name
        assert_matches(found, expected, name, is_double=True)


SAMPLE = [
    Call("xp.histogram(long, 7)"),
    Call("xp.median(huge, 1)"),
    Call("xp.convolve(long, long[:20])"),
    Call("xp.maximum.accumulate(v)"),
]


def combined(xp, x, i):
    if xp is np:
        return updated("maximum", x, i, x[::-1]), updated("multiply", i.astype("i4"), i, 3)
    return x.at[i].max(x[::-1]), i.astype(ag.int32).at[i].multiply(3)


def check_sample(run):
    for call in SAMPLE:
        check(call, "float64", run)
    x = np.where(i == 1, np.nan, v)
    assert_matches(run(lambda *args: combined(ag, *args), ag.asarray(x), ag.asarray(i)), combined(np, x, i))


def test_a_sample_on_a_gpu(gpus):
    check_sample(lambda f, *args: ag.function(f)(*(x.to_device("cuda:0") for x in args)))


@pytest.mark.slow
def test_a_sample_in_stablehlo():
    if importlib.util.find_spec("jax") is None:
        pytest.skip("jax, whose CPU client runs the modules, is not installed")
    with consumer("xla") as xla:
        check_sample(lambda f, *args: xla(ag.function(f).trace(*args).ir("stablehlo"), args))
