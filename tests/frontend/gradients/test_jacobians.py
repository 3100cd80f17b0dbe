"""`jacobian`, `jacfwd`, `jacrev`, `hessian`, and the tape's `jacobian` and `batch_jacobian`."""

from unittest import mock

import numpy as np
import pytest
from support import both_ways, optimized

import agog as ag
from agog.ir import ops

X, A = np.array([0.5, -1.0, 2.0]), np.arange(6.0).reshape(2, 3)


def assert_close(actual, expected):
    def check(x, y):
        np.testing.assert_allclose(x, np.asarray(y, float), rtol=1e-9, atol=1e-12, strict=True)

    ag.tree.map(check, actual, expected)


@both_ways
def test_a_tree_like_the_result_of_trees_like_the_arguments(stage):
    def f(x, named, unused, *, scale):
        return {"y": named["a"] @ x * scale, "same": (x, None)}, x.argmax()

    found, aux = stage(ag.jacobian(f, (0, 1, -1), has_aux=True))(X, {"a": A}, X[:2], scale=2)
    by_a = 2 * np.einsum("ij,k->ijk", np.eye(2), X)
    same = np.eye(3), {"a": np.zeros((3, 2, 3))}, np.zeros((3, 2))
    assert_close(found, {"y": (2 * A, {"a": by_a}, np.zeros((2, 2))), "same": (same, None)})
    assert aux.item() == 2


@both_ways
def test_hessians(stage):
    def f(x, y):
        return (x**3).sum() * y, "aux"

    found, aux = stage(ag.hessian(f, (0, 1), has_aux=True))(X, np.float64(2))
    assert_close(found, ((np.diag(12 * X), 3 * X**2), (3 * X**2, 0)))
    assert aux == "aux"
    assert_close(stage(ag.hessian(lambda x: A @ x**2))(X), 2 * A[:, None] * np.eye(3))
    assert_close(stage(ag.hessian(ag.sum))(X), np.zeros((3, 3)))


@both_ways
@pytest.mark.parametrize("shapes", [((), ()), ((0,), (2,)), ((2,), (0, 3)), ((1, 2), (1,))], ids=str)
def test_shapes(stage, shapes):
    result, argument = shapes
    found = stage(ag.jacobian(lambda x: ag.broadcast_to(x.sum(), result)))(np.ones(argument))
    assert_close(found, np.ones(result + argument))


def test_the_dtype_is_the_arguments():
    assert ag.jacobian(lambda x: x.astype(ag.float64))(ag.ones(2)).dtype == ag.float32


def test_python_control_flow_works_outside_a_trace():
    assert_close(ag.hessian(lambda x: (x**3).sum() if x[0] > 0 else 0.0)(X), np.diag(6 * X))
    assert_close(ag.hessian(lambda x: (x**3).sum() if x[0] > 0 else 0.0)(-X), np.zeros((3, 3)))


@both_ways
def test_the_function_runs_once_with_one_draw(stage):
    calls = ag.Variable(0)

    def f(x):
        calls.assign_add(1)
        return (x * x).sum() * ag.random.uniform((), dtype=ag.float64)

    ag.random.seed(0)
    found = stage(ag.hessian(f))(X)
    ag.random.seed(0)
    assert_close(found, 2 * np.eye(3) * ag.random.uniform((), dtype=ag.float64).item())
    assert calls.item() == 1


@pytest.mark.parametrize("transform", [ag.jacobian, ag.hessian])
def test_the_graph_does_not_grow_with_the_size(transform):
    def f(x):
        return ag.sin(x @ x * x[::-1])

    small, large = ([op.primitive for op in optimized(transform(f), ag.ones(n))[0].ops] for n in (3, 30))
    assert small == large
    assert ops.scan not in small


@both_ways
def test_the_tape(stage):
    w, unused = ag.Variable(A), ag.Variable(X)

    def f(x):
        with ag.GradientTape(persistent=True) as tape:
            tape.watch(x)
            hidden = x @ w.mT
            y = hidden**2
        return (
            tape.batch_jacobian(y, x),
            tape.jacobian(y[0], [hidden, unused]),
            tape.jacobian(y, [hidden, unused]),
            tape.jacobian(y, unused, "zero"),
        )

    hidden = A @ A.T
    by_hidden = np.diag(2 * hidden.ravel()).reshape(2, 2, 2, 2)
    expected = 2 * hidden[:, :, None] * A, [None, None], [by_hidden, None], np.zeros((2, 2, 3))
    assert_close(stage(f)(ag.asarray(A)), expected)


@both_ways
def test_an_outer_tape_records_a_jacobian(stage):
    def f(x):
        with ag.GradientTape() as outer:
            outer.watch(x)
            with ag.GradientTape() as inner:
                inner.watch(x)
                y = x**3
            slopes = inner.batch_jacobian(y, x)
        return outer.gradient(slopes, x)

    assert_close(stage(f)(ag.asarray(A)), 6 * A)


def test_a_tape_is_spent_unless_it_is_persistent():
    x = ag.Variable(X)
    with ag.GradientTape() as tape:
        y = x * x
        assert_close(tape.jacobian([y, y], x), [np.diag(2 * X)] * 2)
    with pytest.raises(RuntimeError, match="persistent"):
        tape.jacobian(y, x)


def test_a_persistent_tape_that_is_recording_gives_hessians():
    x = ag.Variable(X)
    with ag.GradientTape(persistent=True) as tape:
        first = tape.jacobian((x**3).sum(), x)
    assert_close(tape.jacobian(first, x), np.diag(6 * X))


@both_ways
def test_a_custom_rule_gives_each_row(stage):
    @ag.custom_gradient
    def f(x):
        y = x * 2
        return y, lambda g: ag.roll(g, 1) * y

    assert_close(stage(ag.jacobian(f))(X), np.roll(np.eye(3), 1, 1) * 2 * X)


@both_ways
def test_check_numerics_names_the_op(stage):
    with ag.debug.check_numerics():
        assert_close(stage(ag.jacobian(ag.sqrt))(np.array([4.0, 1.0])), np.diag([0.25, 0.5]))
        with pytest.raises(ag.errors.NumericsError, match="the gradient of sqrt"):
            stage(ag.jacobian(ag.sqrt))(np.array([4.0, 0.0]))


def taped(ask):
    x = ag.Variable(A)
    with ag.GradientTape() as tape:
        ask(tape, x)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ag.jacobian(X), TypeError, "jacobian: f must be a function"),
        (lambda: ag.hessian(X), TypeError, "hessian: f must be a function"),
        (lambda: ag.jacobian(ag.sin, 1)(X), TypeError, "argnums is 1"),
        (lambda: ag.jacobian(ag.sin, 0.0)(X), TypeError, "argnums"),
        (lambda: ag.jacobian(ag.sin)(1), TypeError, "jacobian: argument 0"),
        (lambda: ag.jacobian(ag.argmax)(X), TypeError, "int64"),
        (lambda: ag.jacobian(lambda x: (x, "done"))(X), TypeError, r"result\[1\] is a str"),
        (lambda: ag.jacobian(ag.sin, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: taped(lambda tape, x: tape.batch_jacobian(x.mT, x)), ValueError, "share a first axis"),
        (lambda: taped(lambda tape, x: tape.batch_jacobian(x.sum(), x)), ValueError, "share a first axis"),
    ],
)
def test_bad_input_names_the_line(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert f"{__file__}:{call.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.parametrize("transform", [ag.grad, ag.jacobian])
def test_an_argument_that_is_numbered_twice_has_its_derivative_twice(transform):
    assert_close(transform(lambda x: x @ x, (0, -1, 0))(X), (2 * X,) * 3)


NORMS = {
    "norm": ag.linalg.norm,
    "order 3": lambda x: ag.linalg.vector_norm(x, ord=3),
    "matrix": lambda x: ag.linalg.matrix_norm(x[None]),
    "complex": lambda x: ag.linalg.norm(x * 1j),
    "std": ag.std,
    "hypot": lambda x: ag.hypot(x[0], x[1]),
    "abs": lambda x: ag.abs(x[0] + 1j * x[1]),
}


@pytest.mark.slow
@both_ways
@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_second_derivatives_of_a_norm_at_zero_are_nan_and_not_zero(stage, norm):
    zero, direction = ag.zeros(2), ag.asarray([1.0, 0.0])

    def along(f):
        return lambda x: ag.jvp(f, (x,), (direction,))[1]

    def square(x):
        return norm(x) ** 2

    assert stage(ag.grad(norm))(zero).tolist() == [0, 0] and stage(along(norm))(zero).item() == 0
    assert np.isnan(np.diag(stage(ag.hessian(square))(zero))).all()
    for second in along(ag.grad(square)), ag.grad(along(square)), along(along(square)):
        assert np.isnan(np.ravel(stage(second)(zero))[0])


def test_the_distance_from_a_point_to_itself_leaves_a_hessian_finite():
    def energy(points):
        return ag.sum(ag.linalg.norm(points[:, None] - points, axis=-1) ** 2)

    with ag.debug.check_numerics():
        found = ag.hessian(energy)(ag.asarray([[0.0], [2.0]]))
    assert found.reshape(2, 2).tolist() == [[4, -4], [-4, 4]]


@both_ways
def test_forward_and_reverse_mode_agree_on_trees(stage):
    def f(x, named):
        y = named["a"] @ x
        return {"y": y, "twice": (y, y.astype(ag.float32)), "constant": ag.ones(2)}, "aux"

    arguments = X, {"a": A, "unused": X[:0]}
    forward, aux = stage(ag.jacfwd(f, (0, 1), has_aux=True))(*arguments)
    assert_close(forward, ag.jacrev(f, (0, 1), has_aux=True)(*arguments)[0])
    assert aux == "aux" and forward["y"][0].tolist() == A.tolist()


def test_jacobian_takes_the_cheaper_mode():
    def largest(transform, f, x):
        return max(y.type.size for op in optimized(transform(f), x)[0].ops for y in op.results)

    def tall(p):
        return p[0] * ag.exp(p[1] * ag.arange(100))

    def wide(x):
        return ag.cumsum(x)[-2:]

    for f, x, cheap, costly in (
        (tall, ag.ones(2), ag.jacfwd, ag.jacrev),
        (wide, ag.ones(100), ag.jacrev, ag.jacfwd),
    ):
        assert largest(ag.jacobian, f, x) == largest(cheap, f, x) == 200
        assert largest(costly, f, x) == 100 * 100


@pytest.mark.parametrize("inner", [lambda f: f, ag.function], ids=["on the tape", "in a program"])
def test_a_rule_that_is_not_linear_keeps_reverse_mode(inner):
    @ag.custom_gradient
    def clipped(x):
        return x, lambda g: ag.clip(g, -2, 2)

    f = inner(lambda x: clipped(x) * X * 3)
    assert_close(ag.jacobian(f)(np.float64(1)), [1.5, -2, 2])
    assert_close(ag.jacfwd(f)(np.float64(1)), 3 * X)


def test_forward_mode_counts_the_reads_of_variables_and_compiles_once():
    w = ag.Variable(X[:2])

    def jacobian():
        return ag.jacobian(lambda _: w @ ag.asarray(A) if w[0] > 0 else X)([w])

    jacobian()
    with mock.patch("agog.frontend.dispatch.program.make_plan", side_effect=AssertionError):
        assert_close(jacobian(), [A.T])


@pytest.mark.parametrize("transform", [ag.jacrev, ag.hessian])
def test_a_small_eager_call_needs_no_trace_and_agrees_with_a_staged_one(transform):
    f = transform(lambda x: ag.sum(x[1:] / x[:-1], keepdims=True))
    staged, singular = ag.function(f), X * [0, 1, 1]
    with mock.patch("agog.frontend.control.bodies.Body._trace", side_effect=AssertionError):
        found = f(X)
    assert_close(found, staged(X))
    assert_close(f(singular), staged(singular))


def test_jacfwd_takes_real_arguments_and_gives_any_floats():
    assert ag.jacfwd(lambda x: x * 2j)(1.0).item() == 2j
    with pytest.raises(TypeError, match="jacfwd: an argument is complex64"):
        ag.jacfwd(ag.real)(1j)
    with pytest.raises(TypeError, match="jacfwd: a result is int64"):
        ag.jacfwd(ag.argmax)(X)
