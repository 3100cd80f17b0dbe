"""No value leaves a tape unseen when NumPy code runs under `grad` and its kin."""

import numpy as np
import pytest
from support import interpreted
from support.converting import assert_same
from support.numpy_bodies import arguments_for, function_of, state_of

import agog as ag

BODIES = {
    "made arrays": "z[0] = q; z[1:] = x[1:]; return z @ np.array([q, x[0], 1, 2]) + np.full(3, q).sum()",
    "lists": "return np.mean([q, x[0]]) + np.r_[x, q].sum()",
    "math": "return math.exp(q) * math.sin(x[0])",
    "Python's floats": "a, b, *_ = x.tolist(); return float(a * b * x[2].item() + x[0])",
    "arrays from outside": "G[:] = x; box.u += x; return G @ box.u",
    "flat and real": "z.flat[1] = q; line = z.flat; z.real = z + x; return line[1] + x[0]",
    "builtins": "z[:] = x; return sum(map(np.sum, [z, z])) + sum(a for a in [z]).sum() + math.hypot(*z)",
    "operands in lists": "z[:] = x; return (G + [z] * 70).sum() + ag.sum(ag.stack([z, z])) + x[0]",
    "trees": "z[:] = x; return ag.tree.map(np.sum, {'z': z})['z'] + x[0]",
    "a list is extended": "z[:] = x; items = []; items.extend(z); return np.sum(items) + x[0]",
    "a loop reads what it has written": """
        total = x[0]
        for at, value in enumerate(z):
            put(z, (at + 1) % 4, value + x[at])
            total = total + value
        return total
    """,
    "one triangle": "return np.linalg.eigvalsh(A)[0] + np.linalg.cholesky(A).sum()",
}


def assert_is_gradient(gradients, body):
    def at(step):
        args = arguments_for(function := function_of(body))
        return float(function(*(x + step * d for x, d in zip(args, directions, strict=True))))

    directions = [np.cos(np.arange(x.size)).reshape(x.shape) for x in map(np.asarray, gradients)]
    slope = sum(np.sum(np.asarray(g) * d) for g, d in zip(gradients, directions, strict=True))
    assert slope == pytest.approx((at(1e-6) - at(-1e-6)) / 2e-6, rel=1e-6)


def every_argument(function):
    return tuple(range(function.__code__.co_argcount))


@pytest.mark.parametrize("name", BODIES)
def test_under_a_tape(name):
    ours, theirs = function_of(BODIES[name]), function_of(BODIES[name])
    value, gradients = ag.value_and_grad(ours, every_argument(ours))(*arguments_for(ours))
    assert float(value) == pytest.approx(float(theirs(*arguments_for(theirs))))
    assert_same(state_of(ours), state_of(theirs))
    assert_is_gradient(gradients, BODIES[name])


@pytest.mark.parametrize("name", BODIES)
def test_in_a_trace(name):
    args = arguments_for(function := function_of(BODIES[name]))
    gradients = interpreted(ag.grad(function, every_argument(function)), *args)
    assert_is_gradient(gradients[: len(args)], BODIES[name])


@pytest.mark.parametrize("items", ["(v for v in z)", "map(abs, z[1:])", "zip(x, z)", "iter(z)"])
def test_an_iterator_that_would_miss_a_watched_write_is_refused(items):
    function = function_of(f"items = {items}; z[1] = x[0]; return np.sum(list(items))")
    with pytest.raises(TypeError, match="an earlier iterator"):
        ag.grad(function)(*arguments_for(function))


@pytest.mark.parametrize("name", ["math", "Python's floats"])
def test_a_float_that_a_staged_function_returns_keeps_its_gradient(name):
    staged = ag.function(function := function_of(BODIES[name]))
    for _ in range(2):
        assert_is_gradient(ag.grad(staged, every_argument(function))(*arguments_for(function)), BODIES[name])
        assert type(staged(*arguments_for(function))) is float


def test_the_item_of_a_tensor_stays_a_float():
    weight = ag.Variable(2.0)
    with ag.GradientTape():
        assert type(ag.function(lambda: (weight * 2, (weight * 2).item()))()[1]) is float


@pytest.mark.parametrize(
    "body",
    [
        "z[:] = x; return copy.deepcopy({'z': z})['z'].sum()",
        "dot = functools.partial(np.dot, z); z[:] = x; return dot(G)",
    ],
)
def test_a_library_cannot_read_old_elements(body):
    function = function_of(body)
    with pytest.raises(TypeError, match=f"cannot follow .at {function.__code__.co_filename}"):
        ag.grad(function)(*arguments_for(function))


@pytest.mark.parametrize("transform", [ag.grad, ag.function])
@pytest.mark.parametrize(
    "body",
    [
        "view = memoryview(z); z[:] = x; return view[0]",
        """
        class Wrapper:
            def __array__(self, dtype=None, copy=None):
                return z

        wrapper = Wrapper()
        z[:] = x
        return np.sum(G * wrapper)
        """,
    ],
    ids=["buffer", "__array__"],
)
def test_an_operator_cannot_read_old_elements(body, transform):
    function = function_of(body)
    with pytest.raises(TypeError, match="cannot follow"):
        transform(function)(*arguments_for(function))


def test_scipys_special_functions():
    pytest.importorskip("scipy.special")
    body = """
        import scipy.special as sp
        return np.sum(sp.expit(x) + sp.log_expit(x) + sp.logit(x) + sp.erf(x) + sp.gammaln(x) + sp.digamma(x))
    """
    value, gradient = interpreted(ag.value_and_grad(f := function_of(body)), *arguments_for(f))
    assert value == pytest.approx(f(*arguments_for(f)))
    assert_is_gradient([gradient], body)


def test_an_object_of_another_library_cannot_read_old_elements():
    interpolate = pytest.importorskip("scipy.interpolate")

    def f(x):
        z = np.zeros(4)
        line = interpolate.interp1d(np.arange(4.0), z, copy=False, assume_sorted=True)
        z[:] = x
        return line(1.5)

    for transformed in ag.grad(f), ag.function(f):
        with pytest.raises(TypeError, match="cannot follow"):
            transformed(np.ones(4))


def damp(u):
    u -= u * u / 4


def from_a_float(p):
    u, v = np.arange(3.0) * p, (p + 1) / 2 * np.ones(3, np.float32)
    damp(u), damp(v), damp(w := np.sqrt(2) * p - np.arange(3))
    assert [x.dtype for x in (u, v, w)] == [np.float64, np.float32, np.float64]
    return (u + v + w).sum()


def test_an_array_and_a_python_float_give_an_array():
    slope = (from_a_float(0.75) - from_a_float(0.25)) * 2  # It is quadratic.
    staged = ag.function(from_a_float)
    for gradient in ag.grad(from_a_float), ag.function(ag.grad(from_a_float)), ag.grad(staged):
        assert [gradient(0.5).item() for _ in range(3)] == pytest.approx([slope] * 3, 1e-5)
    assert ag.jvp(from_a_float, (0.5,), (1.0,))[1].item() == pytest.approx(slope, 1e-5)


def test_an_array_and_a_tensor_still_give_a_tensor():
    kinds, scale = [], ag.function(lambda p: np.ones(2) * p)

    def f(p):
        kinds.extend(isinstance(x, ag.Tensor) for x in (p * np.ones(2), scale(p)))
        return p

    for p in [ag.asarray(0.5), 0.5] * 2:
        ag.grad(f)(p)
    assert kinds == [True, True, False, False] * 2
