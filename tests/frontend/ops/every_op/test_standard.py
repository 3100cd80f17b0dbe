"""Random calls of every function of the Array API standard, against array-api-strict: values, `vmap`
and gradients.

Compiling is what takes the time, so most calls go through the interpreter. AGOG_TEST_EXHAUSTIVE=1 draws
many more, and compiles more of them.
"""

import functools
import inspect
import operator
import zlib

import numpy as np
import pytest
from support import assert_same_bits, interpreted
from support.op_table import EXHAUSTIVE
from support.standard_calls import CALLS, Draw

import agog as ag

strict = pytest.importorskip("array_api_strict", reason="array-api-strict is the oracle")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about special values

INTERPRETED, EAGER = (60, 12) if EXHAUSTIVE else (6, 2)

GIVE_NO_TENSOR = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
ONLY_EAGER = {"from_dlpack", "nonzero", *(name for name in CALLS if name.startswith("unique"))}
ROUND_ELEMENTS = """abs acos acosh asin asinh atan atan2 atanh cos cosh exp expm1 hypot log log1p log2 log10
sin sinh tan tanh fft.fftfreq fft.rfftfreq"""
ROUND_IF_COMPLEX = "add divide multiply reciprocal sign sqrt square subtract diff"
ROUND_SUMS = """cumulative_prod cumulative_sum linspace logaddexp matmul mean pow prod std sum tensordot var
vecdot"""
# Where the standard leaves the sign of a zero open, or NumPy departs from it.
ANY_ZERO = {"clip", "max", "maximum", "min", "minimum", "sign", "remainder", "unique_values"}


def test_every_function_is_there():
    def functions(module, prefix=""):
        found = inspect.getmembers(module, inspect.isfunction)
        return {
            prefix + name
            for name, function in found
            if function.__module__.startswith(module.__name__) or name in module.__all__
            if not name.startswith("_") and "array_api_strict" not in name
        }

    standard = functions(strict) | functions(strict.linalg, "linalg.") | functions(strict.fft, "fft.")
    assert strict.__array_api_version__ == ag.__array_api_version__
    assert set(CALLS) == standard
    for name in standard:
        ours, theirs = (inspect.signature(operator.attrgetter(name)(xp)).parameters for xp in (ag, strict))
        assert {key for key, x in theirs.items() if x.kind is not x.POSITIONAL_ONLY} <= set(ours), name


def draws(name, count, is_tame=False):
    for number in range(count):
        yield CALLS[name](Draw([zlib.crc32(name.encode()), number], is_tame))


def arrays_of(call):
    return [x for x in ag.tree.leaves(call) if isinstance(x, np.ndarray)]


def function_of(name, call, xp):
    """The call as a function of its arrays, which gives a list of results that are unique."""
    own = ag.tree.map(lambda x: getattr(xp, x.name) if isinstance(x, np.dtype) else x, call)
    called, unique = operator.attrgetter(name)(xp), UNIQUE.get(name, lambda xp, *results: list(results))
    if xp is strict and name == "isin" and call.options.get("invert"):  # It ignores that option.
        unique, own = (lambda xp, found: [~found]), own._replace(options={})

    def function(*arrays):
        rest = iter(arrays)
        args, options = ag.tree.map(lambda x: next(rest) if isinstance(x, np.ndarray) else x, own)
        results = called(*args, **options)
        return unique(xp, *(results if isinstance(results, tuple | list) else [results]))

    return function


def _svd(xp, u, s, vh):
    count = s.shape[-1]
    return [
        abs(u[..., :count]),
        s,
        u[..., :count] @ vh[..., :count, :],
        u @ xp.conj(u).mT,
        xp.conj(vh).mT @ vh,
    ]


def _eig(xp, values, vectors):
    return [xp.sort(xp.real(values)), (vectors * values[..., None, :]) @ xp.linalg.inv(vectors)]


def _empty(xp, x):
    return [xp.zeros_like(x)]


# Where several results are right, what they have in common.
UNIQUE = {
    "linalg.svd": _svd,
    "linalg.qr": lambda xp, q, r: [q[..., : min(r.shape[-2:])], r, q @ xp.conj(q).mT],
    "linalg.eigh": _eig,
    "linalg.eig": _eig,
    "linalg.eigvals": lambda xp, values: [xp.sort(xp.real(values)), xp.sum(values, axis=-1)],
    "empty": _empty,
    "empty_like": _empty,
}


def expected_results(name, call, arrays):
    results = [np.from_dlpack(x) for x in function_of(name, call, strict)(*map(strict.asarray, arrays))]
    if any(isinstance(x, np.ndarray | np.dtype) for x in ag.tree.leaves(call)):
        return results
    defaults = {"f": np.float32, "c": np.complex64}  # The standard leaves them to each library.
    return [x.astype(defaults.get(x.dtype.kind, x.dtype)) for x in results]


def compare(name, found, expected):
    found = np.asarray(found)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype.kind not in "fc":
        assert_same_bits(found, expected)
        return
    info, is_complex = np.finfo(found.dtype), found.dtype.kind == "c"
    if name in ROUND_ELEMENTS.split() or (is_complex and name in ROUND_IF_COMPLEX.split()):
        relative, absolute = 8 * info.eps, 8 * (info.eps if is_complex else info.smallest_subnormal)
    elif name in ROUND_SUMS.split() or "." in name:
        relative = 256 * info.eps
        absolute = relative * abs(expected[np.isfinite(expected)]).max(initial=1) ** (name != "pow")
    else:
        assert_same_bits(*(x + 0.0 if name in ANY_ZERO else x for x in (found, expected)))
        return
    if is_complex:  # NumPy departs from the standard in which parts are infinite, and which NaN.
        found, expected = (np.where(np.isfinite(x), x, np.nan) for x in (found, expected))
    np.testing.assert_allclose(found, expected, relative, absolute)


def check(name, call, found, expected):
    try:
        for actual, wanted in zip(found, expected, strict=True):
            compare(name, actual, wanted)
    except AssertionError as error:
        error.add_note(f"in {name}, with {call}")
        raise


def can_be_traced(name, call):
    return name not in ONLY_EAGER and not (name == "repeat" and len(arrays_of(call)) > 1)


ON_TENSORS = [name for name in CALLS if name not in GIVE_NO_TENSOR]


@pytest.mark.parametrize("name", ON_TENSORS)
def test_values(name):
    for number, call in enumerate(draws(name, EAGER + INTERPRETED)):
        function, arrays = function_of(name, call, ag), arrays_of(call)
        ways = [function] * (number < EAGER)
        if can_be_traced(name, call):
            is_staged = number < EAGER and (EXHAUSTIVE or (ON_TENSORS.index(name) + number) % 4 == 0)
            ways += [ag.function(function)] * is_staged or [functools.partial(interpreted, function)]
        for way in ways:
            check(name, call, way(*map(ag.asarray, arrays)), expected_results(name, call, arrays))


def _plain(x):
    return (type(x), x) if isinstance(x, int | float) else str(x).rpartition(".")[2]


@pytest.mark.parametrize("name", sorted(GIVE_NO_TENSOR))
def test_answers_about_types(name):
    for call in draws(name, 100):
        found, expected = (
            function_of(name, call, xp)(*map(xp.asarray, arrays_of(call))) for xp in (ag, strict)
        )
        if name.endswith("info"):
            expected = [getattr(expected[0], field) for field in getattr(ag, name)(*call.args)._fields]
        assert list(map(_plain, found)) == list(map(_plain, expected)), call


TRACED = [name for name in ON_TENSORS if name not in ONLY_EAGER and arrays_of(next(draws(name, 1)))]


def _another(name, x):
    """A first operand that suits the same call."""
    return np.array(
        x * 2 if name.startswith("linalg.") else x if name == "searchsorted" else np.flip(x), x.dtype
    )


@pytest.mark.parametrize("name", TRACED)
def test_vmap(name):
    for call in draws(name, INTERPRETED // 3):
        if can_be_traced(name, call) and (arrays := arrays_of(call)):
            members = arrays, [_another(name, arrays[0]), *arrays[1:]]
            mapped = ag.vmap(function_of(name, call, ag), (-1, *[None] * (len(arrays) - 1)))
            found = interpreted(
                mapped, *map(ag.asarray, [np.stack([xs[0] for xs in members], -1), *arrays[1:]])
            )
            for at, member in enumerate(members):
                check(name, call, [x[at, ...] for x in found], expected_results(name, call, member))


STEP = 1e-6


def _is_inexact(x):
    return x.dtype.kind in "fc"


def check_gradients(name, call):
    """Against a finite difference, in one random direction."""
    arrays, draw, forwards = arrays_of(call), Draw(0), function_of(name, call, ag)
    results = expected_results(name, call, arrays)
    weights = {at: draw.plain(y.shape, y.dtype) for at, y in enumerate(results) if _is_inexact(y)}
    directions = {at: draw.plain(x.shape, x.dtype) for at, x in enumerate(arrays) if _is_inexact(x)}
    if not weights or not directions:
        return
    if name.startswith(("linalg.eig", "linalg.cholesky")):
        directions[0] = directions[0] + directions[0].mT.conj()

    def gradients(xs, weights):
        def function(moving):
            found = forwards(*(moving.get(at, x) for at, x in enumerate(xs)))
            return {at: found[at] for at in weights}

        return ag.tree.leaves(ag.vjp(function, {at: xs[at] for at in directions})[1](weights))

    def total(step):
        moved = [
            np.asarray(x + step * directions[at]) if at in directions else x for at, x in enumerate(arrays)
        ]
        found = expected_results(name, call, moved)
        return sum(np.sum(found[at] * weight).real for at, weight in weights.items())

    tensors = ag.tree.map(ag.asarray, (arrays, weights))
    found = interpreted(gradients, *tensors) if can_be_traced(name, call) else gradients(*tensors)
    slope = sum(np.sum(np.asarray(x) * d).real for x, d in zip(found, directions.values(), strict=True))
    if np.isfinite(expected := (total(STEP) - total(-STEP)) / (2 * STEP)):
        assert slope == pytest.approx(expected, rel=1e-4, abs=1e-5), call


@pytest.mark.parametrize("name", [name for name in ON_TENSORS if name != "from_dlpack"])
def test_gradients(name):
    for call in draws(name, INTERPRETED // 3, is_tame=True):
        check_gradients(name, call)
