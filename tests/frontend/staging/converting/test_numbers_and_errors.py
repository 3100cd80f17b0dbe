"""Python's numbers that only the running function knows, and the exceptions that it raises."""

import contextlib
import math
import operator
import traceback

import numpy as np
import pytest
from support.converting import agrees, assert_same, line_of, op_names, outcome, refusal

import agog as ag

INTS = 0, 1, -1, 7, -3, 64, 2**62, -(2**63), 2**63 - 1
FLOATS = 0.0, 0.1, -2.5, 1.0, 3.0, 1e300, -1e-300, math.inf, math.nan
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "eq"]


def check_on_numbers(function, calls):
    """An int past 64 bits is an OverflowError, and a power of another class a ValueError."""
    staged = ag.function(lambda *xs: function(*[x.item() for x in xs]))
    for numbers in calls:
        found = outcome(staged, *(ag.asarray(np.asarray(x)) for x in numbers))
        expected = outcome(function, *numbers)
        if type(expected) is int and not -(2**63) <= expected < 2**63:
            expected = OverflowError, ()
        elif function is operator.pow and type(expected) not in (tuple, type(sum(numbers))):
            expected = ValueError, ()
        if type(expected) is tuple:
            assert type(found) is tuple and (found[0] is expected[0] or "pow" in function.__name__), numbers
        else:
            assert type(found) is type(expected), (numbers, found, expected)
            assert (
                found == pytest.approx(expected, rel=1e-14, nan_ok=True)
                if type(found) is float
                else found == expected
            ), numbers
    assert staged.trace_count == 1


@pytest.mark.parametrize("name", [*BINARY, "and_", "or_", "xor", "lshift", "rshift"])
def test_operators_on_ints(name):
    rights = INTS[:6] if name in ("pow", "lshift") else INTS
    check_on_numbers(getattr(operator, name), [(a, b) for a in INTS for b in rights])


@pytest.mark.parametrize("name", BINARY)
def test_operators_on_floats(name):
    check_on_numbers(getattr(operator, name), [(a, b) for a in FLOATS for b in FLOATS])


@pytest.mark.parametrize("function", [operator.neg, abs, operator.invert, bool, float, round])
def test_functions_of_an_int(function):
    check_on_numbers(function, [(x,) for x in INTS])


def test_bools():
    calls = [(a, b) for a in (False, True) for b in (False, True)]
    check_on_numbers(lambda a, b: (a + b) * 10 + (a & b) - (a < b) + -a, calls)
    check_on_numbers(operator.xor, calls)


UNARY = "sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh acosh asinh atanh erf"
UNARY += " lgamma fabs floor ceil trunc isnan isinf isfinite radians degrees"


@pytest.mark.parametrize("function", [int, round, *(getattr(math, name) for name in UNARY.split())])
def test_functions_of_a_float(function):
    check_on_numbers(lambda x: function(x), [(x,) for x in (*FLOATS, -1.0, 2.5)])


@pytest.mark.parametrize(
    "function", [min, max, math.atan2, math.copysign, math.hypot, math.pow, math.fmod, math.log]
)
def test_functions_of_two_floats(function):
    check_on_numbers(lambda x, y: function(x, y), [(a, b) for a in FLOATS for b in FLOATS])


def test_min_and_max_of_tensors():
    def f(x):
        longer = ag.tile(x, 20)
        return min(x), max(x[0], x[1], x[2]), min(v * 2 for v in x), max(x, key=abs), min(longer), max(longer)

    agrees(f, [1.0, -3.0, 2.0], [math.nan, 1.0, 2.0], [1.0, math.nan, 0.0])
    agrees(ag.grad(lambda x: sum(f(x))), [1.0, 1.0, 1.0], [3.0, -4.0, 2.0])


def test_a_gradient_flows_through_float_and_not_through_item():
    f = ag.function(ag.grad(lambda x: x * math.sin(x) + x * x.item()))
    x = 0.3
    assert f(ag.asarray(x, ag.float64)).item() == pytest.approx(math.sin(x) + x * math.cos(x) + x, rel=1e-14)


USES = {
    "asarray": lambda i, t: (ag.asarray(t), ag.asarray(t, ag.float64), ag.asarray(i) * ag.ones(1, ag.int8)),
    "lists": lambda i, t: (
        ag.asarray([t, i]),
        ag.asarray([t, 1.0], ag.float64),
        ag.ones(2, ag.float64) * [t, 1],
    ),
    "stack": lambda i, t: ag.stack([t, ag.asarray(1.0, ag.float64)]),
    "full": lambda i, t: (ag.full(2, t, ag.float64), ag.full(2, i), ag.full_like(ag.ones(1, ag.int8), i)),
    "arithmetic": lambda i, t: (
        ag.ones(1, ag.float16) * t,
        ag.ones(1, ag.uint8) + i,
        i / ag.ones(1, ag.int32),
    ),
    "powers": lambda i, t: (ag.full(1, 2.0) ** i, ag.full(1, 2, ag.int32) ** i, t ** ag.ones(1, ag.float64)),
    "functions": lambda i, t: (ag.sin(t), ag.sqrt(i), ag.maximum(ag.zeros(1, ag.float64), t)),
    "where": lambda i, t: (
        ag.where(i > 1, t, ag.zeros(1, ag.float64)),
        ag.where(True, i, ag.zeros(1, ag.int8)),
    ),
    "updates": lambda i, t: (ag.zeros(4, ag.float64).at[i].set(t), ag.zeros(4, ag.int8).at[0].add(i)),
    "comparisons": lambda i, t: (ag.full(1, 0.1, ag.float64) * 3 == t, ag.ones(1, ag.uint8) > -i),
    "numpy's scalars": lambda i, t: ag.ones(1, ag.float64) * (np.float64(3) * t + np.int64(1) / i),
    "random": lambda i, t: ag.random.normal((), key=ag.random.split(ag.random.key(0), 5)[i]),
    "loops": lambda i, t: ag.fori_loop(0, i, lambda k, x: x + t, ag.zeros((), ag.float64)),
    "grad": lambda i, t: ag.grad(lambda x: x * x * t)(t),
}


@pytest.mark.parametrize("name", USES)
def test_ops_take_it_as_they_take_pythons(name):
    def f(x):
        return USES[name](int(x), int(x) * 0.1)

    assert_same(ag.function(f)(ag.asarray(3)), f(ag.asarray(3)), 1e-12 if name != "functions" else 1e-6)


def test_a_callback_gets_pythons_numbers():
    seen = []

    @ag.function
    def f(n):
        for i in range(n):
            ag.debug.callback(lambda *xs: seen.append(xs), i, i / 10, i > 0)

    f(ag.asarray(2))
    assert_same(seen, [(0, 0.0, False), (1, 0.1, True)])


def test_counters_and_indices_need_no_check_for_overflow():
    def f(n):
        count = 0
        for i in range(n):
            count += 1 if (2 * i + 1) % 3 else 2
        return count

    assert "ag.check_index" not in op_names(ag.function(f), 5)


@pytest.mark.parametrize(
    "use",
    [
        str,
        lambda i: f"{i}",
        lambda i: "%s" % i,  # noqa: UP031
        lambda i: i is True,
        lambda i: {1: 2}.get(i),
        lambda i: pow(i, 2, 3),
    ],
)
def test_what_would_see_a_tensor_is_refused(use):
    assert "Python number" in refusal(lambda x: use(int(x)), 1)


# Exceptions


class NegativeError(Exception):
    pass


class DetailedError(ValueError):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")
        self.code = code


def asserts(x):
    assert x > 0, "needs a positive {number}"
    return x * 2


def raises_a_class(x):
    if x < 0:
        raise NegativeError
    return x


def raises_in_the_else(x):
    if x > 0:
        y = x + 1
    else:
        raise NegativeError("no")
    return y


def fail():
    raise DetailedError(3, "why")


def raises_in_a_callee(x):
    return fail() if x < 0 else x


def shows_a_value(x):
    if x < 0:
        raise ValueError(f"got {x:.2f}, and {int(x)} is not positive")
    return x


def divides(x):
    return 6 // (int(x) + 2) + 1.0 / (float(x) + 2)


def fails_to_converge(x):
    for _ in range(100):
        x = x * 2
        if x > 1000:
            return x
    raise RuntimeError("no convergence")


def raises_in_a_loop(x):
    while x < 0:
        raise KeyError("never twice")
    return x


def fails_in_python(x):
    if x < 0:
        x = x + {}["missing"]
    return x


RAISING = {
    raises_a_class: "raise Neg",
    raises_in_the_else: "raise Neg",
    shows_a_value: "raise V",
    divides: "return",
    fails_to_converge: "raise R",
    raises_in_a_loop: "raise K",
    fails_in_python: "missing",
}


@pytest.mark.parametrize("function", RAISING)
def test_it_raises_pythons_exception_at_the_users_line(function):
    staged = agrees(function, 1.0, -2.0, 3.0)
    with pytest.raises(Exception) as caught:
        staged(ag.asarray(-2.0))
    frames = [f"{x.filename}:{x.lineno}" for x in traceback.extract_tb(caught.tb)]
    assert line_of(function, RAISING[function]) in frames


def test_assert():
    staged = ag.function(asserts)
    assert staged(ag.asarray(1.0)) == 2 and "ag.cond" not in op_names(staged, 1.0)
    with pytest.raises(AssertionError) as caught:
        staged(ag.asarray(-1.0))
    assert caught.value.args == ("needs a positive {number}",)
    assert caught.value.__notes__ == [f"(at {line_of(asserts, 'assert x')})"]


def test_an_exception_keeps_its_attributes():
    with pytest.raises(DetailedError, match="3: why") as caught:
        agrees(raises_in_a_callee, 1.0)(ag.asarray(-1.0))
    assert caught.value.code == 3


@pytest.mark.parametrize(
    "function", [asserts, raises_in_the_else, fails_to_converge, shows_a_value, raises_in_a_callee]
)
def test_under_transforms(function):
    mapped, gradient = ag.function(ag.vmap(function)), ag.function(ag.grad(function))
    assert_same(mapped(ag.asarray([1.0, 3.0])), ag.stack([function(ag.asarray(x)) for x in (1.0, 3.0)]))
    assert_same(gradient(ag.asarray(1.0)), ag.grad(function)(ag.asarray(1.0)))
    expected = outcome(function, ag.asarray(-1.0))[0]
    assert outcome(mapped, ag.asarray([1.0, -1.0]))[0] is outcome(gradient, ag.asarray(-1.0))[0] is expected


def test_variables_keep_what_was_written_before():
    count = ag.Variable(0)

    @ag.function
    def f(n):
        for i in range(n):
            assert i < 3
            count.assign_add(1)

    with pytest.raises(AssertionError):
        f(ag.asarray(9))
    assert count == 3


def catches(x):
    try:
        return raises_a_class(x)
    except NegativeError:
        return -x


def catches_a_division(x):
    try:
        return 1 / float(x)
    except ZeroDivisionError:
        return 0.0


def suppresses(x):
    with contextlib.suppress(ValueError):
        if x < 0:
            raise ValueError
        x = x + 1
    return x


@pytest.mark.parametrize("function", [catches, catches_a_division, suppresses])
def test_a_handler_that_could_not_run_is_refused(function):
    assert "would catch" in refusal(function, 1.0)


def test_a_handler_inside_one_path_runs():
    def f(x):
        if x > 0:
            try:
                raise KeyError
            except KeyError:
                x = x * 2
        return x

    agrees(f, 1.0, -1.0)


def test_an_error_that_may_come_from_tracing_is_a_refusal():
    def f(x):
        if x > 0:
            x = x.missing
        return x

    assert line_of(f, "missing") in refusal(f, -1.0)


def test_ir_text_keeps_the_exception():
    loaded = ag.from_ir(str(ag.function(raises_in_the_else).trace(ag.asarray(1.0)).graph))
    with pytest.raises(NegativeError):
        loaded(ag.asarray(-1.0))
