"""A staged NumPy function gives the results, the effects and the errors of the plain one, or is refused."""

import itertools

import numpy as np
import pytest
from support import interpreted
from support.converting import assert_same
from support.numpy_bodies import arguments_for, function_of, state_of

import agog as ag

SAME = {
    "arguments and their views come back": "return x, x[1:], A.T, A[0], np.asarray(x)",
    "results are new arrays": "y = x * 2; return y, y, y[1:], x + 0, x.copy(), np.zeros(3)",
    "a global": "G[1:] += x[:-1]; v = G[::2]; v[:] = x[:2]; return G, v",
    "an attribute": "box.u += x; box.w = x[1:]; box.w[0] = 5; return box.u.sum()",
    "a tuple from outside": "a, b = PAIR; return a * 2 + b + x, np.stack(PAIR) * x",
    "writes to a tuple from outside": "PAIR[0][:] += x; a, b = PAIR; b += a; return np.stack(PAIR)",
    "a list from outside": "return sum(LIST) + x, np.dot(*LIST) + x",
    "writes to a list from outside": """
        for a in LIST:
            a += x
        return np.concatenate(LIST), sum(LIST), sum(a for a in LIST)
    """,
    "a made array in lists": "z[:] = x; return sum([z, z]), G + [z] * 70, math.hypot(*z), ag.asarray([z])",
    "flat": "line = z.flat; z[:] = x; K = np.eye(4); K.flat[::5] += x; K.flat[:3] = x[:2]; return line[1], K",
    "iterators that are made before a write": """
        made = (2 * v for v in z), zip(z, z), map(abs, z), reversed(z), iter(z), enumerate(z)
        z[:] = x
        return [list(each) for each in made]
    """,
    "parts": "c = np.zeros(4, complex); c.real = x; c.imag = x * 2; operator.setitem(z, 0, q); return c, z",
    "what kind of value": """
        return [
            (isinstance(y, np.ndarray), isinstance(y, float), isinstance(y, Iterable), hasattr(y, "__len__"))
            for y in (x, x[0], q)
        ]
    """,
    "numbers": "x[0].fill(1); return float(x[0]), x[1].item(), round(x[2], 1), int(idx[0]), x == None",
    "tensors": "t = ag.asarray(x); x[0] = 9; y = x; y += t; return t, y, x * t, np.sin(t)",
    "overlapping slices": "x[::-1] = x; A[1:] = A[:-1]; A += A.T; A[2], A[3] = A[3], A[2]",
    "two buffers": """
        u, v = x.copy(), z
        for _ in range(100):
            v[1:-1] = (u[2:] + u[:-2]) / 2
            u, v = v, u
        return u
    """,
}


def sharing(values):
    arrays = [x for x in ag.tree.leaves(values) if isinstance(x, np.ndarray)]
    return [(x is y, np.shares_memory(x, y)) for x, y in itertools.combinations(arrays, 2)]


@pytest.mark.parametrize("name", SAME)
def test_a_sequence_of_calls(name):
    ours, theirs = function_of(SAME[name]), function_of(SAME[name])
    staged = ag.function(ours)
    for seed in 0, 1, 2, 2:
        outcomes = []
        for call, function in (staged, ours), (theirs, theirs):
            for x in state_of(function):
                x += seed
            args = arguments_for(function, seed)
            outcomes.append([call(*args), args, state_of(function)])
        assert_same(*outcomes, 1e-12)
        assert sharing(outcomes[0]) == sharing(outcomes[1])


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("z[:] = x; return copy.deepcopy({'z': z})", "cannot follow"),
        ("items = np.nditer(z); z[:] = x; return next(items)", "cannot follow"),
        ("with np.errstate(divide='raise'): return 1 / x", "does not trap"),
        ("return {0: 1}[idx[0]]", "cannot be a key"),
        ("x.flags.writeable = False", "cannot be set"),
        ("x = x * 2 if x[0] > 0.5 else x; x[0] = 1", "may or may not be x"),
        ("try: np.linalg.cholesky(A)\nexcept np.linalg.LinAlgError: pass", "would catch"),
        ("return np.trim_zeros(x)", "np.trim_zeros does not take"),
    ],
)
def test_refusals_name_the_line(body, problem):
    function = function_of(body)
    with pytest.raises(ag.errors.TraceError, match=problem) as caught:
        ag.function(function)(*arguments_for(function))
    assert function.__code__.co_filename in str(caught.value)


def test_a_singular_matrix_raises():
    staged = ag.function(lambda a: np.linalg.inv(a))
    assert_same(staged(np.eye(2)), np.eye(2))
    assert np.isnan(staged(np.full((2, 2), np.nan))).all()
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        staged(np.ones((2, 2)))


@pytest.mark.parametrize("name", ["svd", "svdvals", "pinv", "matrix_rank", "eig", "norm"])
def test_a_factorisation_of_nan_raises(name):
    def factor(a):
        return getattr(np.linalg, name)(a, *[2] * (name == "norm"))

    errors = []
    for function in factor, ag.function(factor):
        with pytest.raises(np.linalg.LinAlgError) as caught:
            function(np.array([[1, np.nan], [0, 1]]))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_the_condition_of_nan_is_that_of_this_numpy():
    def outcome(function):
        try:
            return repr(function(np.array([[1, np.nan], [0, 1]])))
        except np.linalg.LinAlgError as error:
            return str(error)

    assert outcome(ag.function(lambda a: np.linalg.cond(a))) == outcome(np.linalg.cond)


@pytest.mark.parametrize(
    ("shape", "vectors"),
    [
        ((4, 4), lambda a: np.linalg.eigh(a)[1]),
        ((4, 4), lambda a: np.linalg.eigh(a, "U")[1]),
        ((4, 4), lambda a: np.linalg.eigh(a.real, "U")[1]),
        ((3, 3), lambda a: np.linalg.svd(a)[0]),
        ((8, 2), lambda a: np.linalg.svd(a, False)[2]),
        ((3, 4), lambda a: np.linalg.svd(a, False)[0]),
        ((2, 8), lambda a: np.linalg.svd(a, False)[2]),
    ],
)
def test_vectors_have_numpys_phases_and_their_gradients(shape, vectors):
    def weighed(x):
        found = vectors(x[0] + 1j * x[1])
        return np.sum((found.real - 2 * found.imag) * np.cos(np.arange(found.size)).reshape(found.shape))

    x, direction = np.random.default_rng(0).normal(size=(2, 2, *shape))
    value, gradient = interpreted(ag.value_and_grad(weighed), x)
    assert value == pytest.approx(weighed(x))
    slope = (weighed(x + 1e-6 * direction) - weighed(x - 1e-6 * direction)) / 2e-6
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6)


def test_a_trap_that_is_set_outside_is_refused():
    def quiet(x):
        with np.errstate(all="ignore"):
            return 1 / x

    with np.errstate(all="raise"):
        with pytest.raises(ag.errors.TraceError, match="does not trap"):
            ag.function(lambda x: 1 / x)(np.zeros(1))
        assert ag.function(quiet)(np.zeros(1)) == np.inf


def test_each_layout_has_its_own_meaning():
    def write(a):
        a.reshape(-1)[0] = 5

    staged = ag.function(write)
    for make in (
        np.copy,
        np.copy,
        np.asfortranarray,
        lambda a: a[:, ::2],
        lambda a: a[:, :3],
        lambda a: a[0],
    ):
        ours, theirs = make(np.zeros((2, 4))), make(np.zeros((2, 4)))
        staged(ours), write(theirs)
        assert_same(ours, theirs)


def test_arguments_that_cannot_be_written():
    staged, line = ag.function(lambda a, b: np.add(a, b, out=a)), np.ones(5)
    for _ in range(2):
        staged(np.ones(4), np.ones(4))
    with pytest.raises(ValueError, match="read-only"):
        staged(np.broadcast_to(1.0, 4), np.ones(4))
    with pytest.raises(ag.errors.TraceError, match="overlaps that of b"):
        staged(line[1:], line[:-1])
    with pytest.raises(ag.errors.TraceError, match="overlap one another"):
        staged(np.lib.stride_tricks.as_strided(line, (2, 4), (8, 8)), np.ones(4))
    assert staged(line, line) is line and line.tolist() == [2] * 5


@pytest.mark.parametrize("transform", [ag.function, ag.grad, ag.vmap])
def test_a_subclass_is_refused(transform):
    class Signal(np.ndarray):
        def mean(self):
            return 42.0

    with pytest.raises(TypeError, match=r"a Signal would lose.*np\.asarray"):
        transform(lambda a: a.mean())(np.ones((2, 2)).view(Signal))
