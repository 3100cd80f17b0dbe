"""An operator writes over a large operand only if that is a temporary that nothing else can see."""

import contextlib
import functools
import operator
import sys
import weakref

import numpy as np
import pytest
from support import assert_same_bits, counting

import agog as ag

SHAPE = 384, 384
A, B = np.random.default_rng(0).standard_normal((2, *SHAPE), np.float32)
a, b = ag.asarray(A), ag.asarray(B)
TWICE = range(2)  # by the slow path, and then by the fast


def accumulated(a, b):
    total = a + b
    total += a * b
    return total


def in_a_generator(a, b):
    def steps():
        for _ in TWICE:
            with contextlib.nullcontext():  # The stack has more on it than the operands.
                yield [0, 1, a * b + (yield)][2]

    running = steps()
    next(running)
    return running.send(a)


# Each with the number of buffers that it needs.
EXPRESSIONS = {
    "both": (lambda a, b: a * b + 2.0 * a, 2),
    "left": (lambda a, b: (a * b + a) * b, 1),
    "right": (lambda a, b: 2 - (b - a * b), 1),
    "unary": (lambda a, b: -(a * b), 1),
    "in place": (accumulated, 2),
    "generator": (in_a_generator, 1),
    "broadcast": (lambda a, b: a * b + a[0], 1),
    "transposed": (lambda a, b: (a * b).T + a, 2),
    "with its own row": (lambda a, b: (lambda x: [x[0], x])(a * b).pop() + a, 1),
    "with its own transpose": (lambda a, b: (pair := (lambda x: [x.T, x])(a * b)).pop() + pair.pop(), 2),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_temporary_is_reused_where_the_result_fits(name):
    f, buffers = EXPRESSIONS[name]
    for _ in TWICE:
        with counting() as change:
            result = f(a, b)
        assert_same_bits(result, f(A, B))
        assert change["allocated_bytes"] == buffers * A.nbytes
    assert_same_bits(a, A)
    assert_same_bits(b, B)


def objects(x):
    array = np.empty(1, object)
    array[0] = x
    return array


def in_a_local(make):
    x = make()
    return lambda: (lambda y: y + 1.0)(x)


def in_the_running_frame(make):
    def f():
        x = make()
        first = x + 1.0
        return (x + 1.0 + first) * 0.5

    return f


def forwarding(x):
    """An object whose operator is C code that holds `x`."""
    return type("Forwarding", (), {"__add__": staticmethod(functools.partial(operator.add, x))})()


# Each gives a function for `x + 1.0`, where `x` has one reference.
HOLDERS = {
    "cell": in_a_local,
    "local": in_the_running_frame,
    "partial": lambda make: functools.partial(operator.add, make(), 1.0),
    "bound slot": lambda make: (lambda add: lambda: add(1.0))(make().__add__),
    "tuple": lambda make: (lambda pair: lambda: operator.add(*pair))((make(), 1.0)),
    "array of objects": lambda make: (lambda held: lambda: (held + 1.0)[0])(objects(make())),
    "another class's operator": lambda make: (lambda held: lambda: held + 1.0)(forwarding(make())),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_one_reference_does_not_make_a_temporary(holder):
    add = HOLDERS[holder](lambda: a * b)
    for _ in range(3):
        assert_same_bits(add(), A * B + 1)


@pytest.mark.parametrize("share", [ag.asarray, np.asarray, np.from_dlpack, lambda x: x[::-1][::-1]])
def test_memory_that_is_shared_is_not_reused(share):
    def shared(x):
        kept.append(share(x))
        return x

    kept = []
    for _ in TWICE:
        assert_same_bits(shared(a * b) + 1.0, A * B + 1)
        assert_same_bits(kept[-1], A * B)


def test_borrowed_memory_is_not_reused():
    array = A.copy()
    for _ in TWICE:
        assert_same_bits(ag.asarray(array, copy=False) + 1.0, A + 1)


def test_what_a_weak_reference_or_a_debugger_can_reach_is_not_reused():
    def weakly(x):
        kept.append(weakref.ref(x))
        return x

    def debugger(frame, event, _):
        kept.extend(x for x in frame.f_locals.get("operands", ()) if isinstance(x, ag.Tensor))

    kept = []
    with counting() as change:
        weakly(a * b) + 1.0
    assert change["allocated_bytes"] == 2 * A.nbytes
    try:
        sys.setprofile(debugger)
        a * b + 1.0
    finally:
        sys.setprofile(None)
    assert_same_bits(kept[-1], A * B)


def test_a_value_that_a_tape_saved_is_not_reused():
    def product():
        with tape:
            tape.watch(a)
            squares.append((x := a * b) * x)
        return x

    for _ in TWICE:
        tape, squares = ag.GradientTape(), []
        product() + 1.0
        np.testing.assert_allclose(tape.gradient(squares[0], a), 2 * A * B * B, 1e-5)
