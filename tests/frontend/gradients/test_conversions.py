"""A watched tensor leaves the tape only when the program asks for a constant."""

import cmath
import collections
import copy
import logging
import math
import pickle

import numpy as np
import pytest

import agog as ag

A = np.diag([2.0, 3.0])
X = ag.ones(2)
CURES = r"test_conversions\.py:\d+.*x\.item\(\), x\.numpy\(\), x\.tolist\(\) or ag\.stop_gradient"


def stored(x):
    array = np.zeros(2)
    array[0] = x[0]
    return array


# These keep the gradient under a transform. Those from A.dot on do not under a bare tape.
FOLLOWED = {
    "where": (lambda x: np.where([True, False], x, 0), [1, 0]),
    "stack": (lambda x: np.stack([x, x]), [2, 2]),
    "norm": (np.linalg.norm, [0.5**0.5] * 2),
    "a ufunc": (np.exp, [math.e] * 2),
    "a method of an array": (A.dot, [2, 3]),
    "asarray": (np.asarray, [1, 1]),
    "a list": (lambda x: np.array([x[0], x[1]]), [1, 1]),
    "an element of an array": (stored, [1, 0]),
    "math": (lambda x: math.exp(x[0]), [math.e, 0]),
}
CONVERSIONS = {
    "float": lambda x: float(x[0]),
    "cmath": lambda x: cmath.exp(x[0]).real,
    "DLPack": np.from_dlpack,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "a deque": lambda x: ag.asarray(collections.deque(x)),
    "a step": lambda x: ag.arange(0.0, 3.0, x[0]),
    "ord": lambda x: ag.linalg.vector_norm(X, ord=x[0]),
    "correction": lambda x: ag.var(X, correction=x[0]),
}


def on_a_tape(f, x):
    with ag.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


TRANSFORMS = {
    "tape": on_a_tape,
    "grad": lambda f, x: ag.grad(f)(x),
    "vjp": lambda f, x: ag.vjp(f, x),
    "jvp": lambda f, x: ag.jvp(f, (x,), (x,)),
    "jacobian": lambda f, x: ag.jacobian(f)(x),
    "hessian": lambda f, x: ag.hessian(f)(x),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_numpy_and_math_keep_the_gradient_or_are_refused(name):
    convert, expected = FOLLOWED[name]

    def f(x):
        return ag.asarray(convert(x)).sum()

    for gradient in ag.grad(f), ag.jacobian(f), ag.function(ag.grad(f)), ag.grad(ag.function(f)):
        assert gradient(X).tolist() == pytest.approx(expected)
    assert ag.jvp(f, (X,), (X,))[1].item() == pytest.approx(sum(expected))
    if list(FOLLOWED).index(name) < list(FOLLOWED).index("a method of an array"):
        assert on_a_tape(f, X).tolist() == pytest.approx(expected)
    else:
        with pytest.raises(TypeError, match=CURES):
            on_a_tape(f, X)


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_a_conversion_is_refused_only_under_a_tape_that_watches(convert):
    def f(x):
        return ag.asarray(convert(x)).sum()

    for transform in TRANSFORMS.values():
        with pytest.raises(TypeError, match=CURES):
            transform(f, X)
        with pytest.raises(ag.errors.TraceError, match=r"test_conversions\.py:\d+"):
            ag.function(transform, convert=False)(f, X)
    value = f(X).item()
    assert ag.grad(lambda x: (x * f(X) + f(ag.stop_gradient(x))).sum())(X).tolist() == pytest.approx(
        [value] * 2
    )


@pytest.mark.slow
def test_scipy_and_pytorch_are_refused():
    special, torch = pytest.importorskip("scipy.special"), pytest.importorskip("torch")
    for convert in special.j0, special.zeta, torch.as_tensor, torch.from_dlpack:
        with pytest.raises(TypeError, match=r"cut the gradient.*test_conversions\.py:\d+.*ag\.stop_gradient"):
            ag.grad(convert)(X)


def test_a_variable_that_the_tape_has_not_yet_read():
    weight, frozen = ag.Variable([1.0, 1.0]), ag.Variable([1.0, 1.0], trainable=False)
    with ag.GradientTape():
        assert A.dot(frozen).tolist() == [2, 3]
        assert copy.deepcopy(weight).tolist() == pickle.loads(pickle.dumps(weight)).tolist() == [1, 1]
        assert ag.optim.SGD([weight], lr=ag.Variable(0.5)).lr == 0.5
        with pytest.raises(TypeError, match=CURES):
            A.dot(weight)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: x @ (A @ x), [4, 6]),
        (lambda x: np.sum(np.float32(2) * x), [2, 2]),
        (lambda x: copy.copy(x)[0] + copy.deepcopy(x)[1], [1, 1]),
        (lambda x: ag.asarray([[x[0], 1.0], x]).sum(), [2, 1]),
        (lambda x: x[0] * x[0].item() + x[1] * x.numpy()[1] * x.tolist()[1], [1, 1]),
        (lambda x: x[0] * int(x[0]) * bool(x[0]) * round(x[0], 1), [1, 0]),
        (lambda x: x[0] * math.floor(x[0] + 1.5) + x[1] * math.ceil(x[0] + 1.5), [2, 3]),
        (lambda x: x[0] * np.array_equal(x, [1, 1]) + x[1] * np.array_equiv([x[0]], 1), [1, 1]),
        (lambda x: x @ A[ag.argmax(x)] * np.count_nonzero(x > 0), [4, 0]),
    ],
)
def test_what_keeps_the_gradient_or_asks_for_a_constant(f, expected):
    assert ag.grad(f)(X).tolist() == expected


def test_a_training_loop_may_log(caplog):
    weight = ag.Variable(1.5)
    with ag.GradientTape() as tape, ag.debug.check_numerics():
        loss = weight * weight
        logging.getLogger().warning("%.1f %s", loss, f"{loss} {loss:.2f}")
        assert "%.2f %d" % (loss, loss) == "2.25 2"  # noqa: UP031
        ag.debug.callback(lambda y: logging.getLogger().warning(float(y)), loss)
        with tape.stop_recording():
            assert float(loss) == 2.25
    assert caplog.messages == ["2.2 2.25 2.25", "2.25"]
    assert float(loss) == np.asarray(loss) == 2.25 and tape.gradient(loss, weight).item() == 3


def test_an_op_callback_may_convert_to_look_but_not_to_replace():
    seen = []

    def look(op_type, inputs, attrs, outputs, **_):
        seen.append(float(np.max(np.asarray(outputs[0]))))
        return outputs

    def replace(op_type, inputs, attrs, outputs, **_):
        return [np.clip(np.asarray(outputs[0]), 0, 5)]

    with ag.op_callback(look):
        assert ag.grad(lambda x: x * 3)(2.0).item() == 3
        with pytest.raises(TypeError, match=CURES):
            ag.grad(lambda x: ag.arange(0.0, 3.0, x).sum())(1.0)
    assert 6 in seen
    with ag.op_callback(replace), pytest.raises(TypeError, match=CURES):
        on_a_tape(ag.exp, X)


@pytest.mark.parametrize(
    "run",
    [
        lambda body: ag.vmap(body)(X),
        lambda body: ag.scan(lambda carry, row: (carry, body(row)), 0.0, X)[1],
        lambda body: ag.cond(X[0] > 0, lambda: body(X), lambda: X),
        lambda body: ag.checkpoint(body)(X),
        lambda body: ag.function(body)(X),
    ],
)
def test_a_trace_may_not_convert_a_watched_tensor_that_it_captures(run):
    with pytest.raises(TypeError, match=CURES):
        ag.grad(lambda c: run(lambda x: x * math.exp(c)).sum())(0.0)
    assert ag.grad(lambda c: c * run(lambda x: x * math.exp(c.item())).sum())(0.0).item() == 2


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: ag.function(lambda x: f(x)), lambda f: ag.function(ag.vmap(f))]
)
def test_a_cached_trace_is_refused_once_a_tape_watches_what_it_converted(wrap):
    c = ag.asarray(2.0)
    inner = ag.function(lambda x: x * float(c))
    inner(X)
    f = wrap(inner)
    for _ in range(3):
        assert on_a_tape(f, X).tolist() == f(X).tolist() == [2, 2]
    for _ in range(2):
        with pytest.raises(TypeError, match=CURES):
            on_a_tape(lambda _: f(X), c)


@pytest.mark.parametrize(
    ("f", "cure"),
    [
        (lambda x, i: math.exp(x), r"ag\.exp for np\.exp or math\.exp"),
        (lambda x, i: [1, 2][i], r"ag\.asarray\(data\)\[i\]"),
        (lambda x, i: x.item(), r"return it.*ag\.debug\.callback"),
        (lambda x, i: f"{x:.1f}", r"ag\.debug\.print"),
        (lambda x, i: "%f" % x, r"ag\.debug\.print"),  # noqa: UP031
        (lambda x, i: ag.zeros(i), r"ag\.arange\(n\)\[:k\]"),
        (lambda x, i: 1 if x else 2, r"ag\.where or ag\.cond"),
    ],
)
def test_each_read_in_a_trace_names_its_own_cure(f, cure):
    with pytest.raises(ag.errors.TraceError, match=rf"test_conversions\.py:\d+.*{cure}") as caught:
        ag.function(f, convert=False)(ag.asarray(1.0), ag.asarray(0))
    assert ("ag.where" in str(caught.value)) == ("where" in cure)
