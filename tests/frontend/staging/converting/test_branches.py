"""`if`, `return`, and the operators that stop early, on traced values."""

import contextlib
import dataclasses
import functools
import re
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from support.converting import agrees, assert_same, defined, keeps_state, line_of, op_names, refusal

import agog as ag

SIGNS = -2.0, 0.0, 0.5, 3.0


def if_else(x):
    if x > 0:
        y = x * 2
    else:
        y = -x
    return y + 1


def no_else(x):
    if x > 0:
        x = x * 2
    return x


def chain_of_returns(x):
    if x < 0:
        return -x
    y = x + 1
    if y == 1:
        return 7.0 + x
    elif y < 2:
        y = y * 3
    return y


def return_in_one_nested_path(x):
    if x >= 0:
        if x > 1:
            return x * 5, 1
        x = x + 10
    return x, 2


def return_in_the_else(x):
    if x > 0:
        y = x * 2
    else:
        return x - 1
    return y


def numbers_stay_numbers(x):
    count, scale, flag = 0, 0.1, False
    if x > 0:
        count, scale, flag = 3, 0.7, True
    return count + 1, scale * 3, not flag, count / 2, ag.asarray([1, 2], ag.int32) * count


def unset_and_unused(x):
    if x > 0:
        extra = ag.ones(3) * x
        x = extra.sum()
    else:
        extra = "anything"
    return x


def unset_and_used_where_set(x):
    if x > 0:
        y = x * 2
    z = x + 1
    if x > 1:
        z = z + y
    return z


def unset_and_used(x):
    if x > 0:
        y = x * 2
    return y


def short_circuits(x):
    table = ag.asarray([1.0, -1.0])
    i = x.astype(ag.int64)
    return (0 <= i < 2 and table[i] > 0), (x > 1 or x < -1), not x, x or x + 5, x and x + 5


def operands_of_any_type(x):
    items = [1]
    if (items and x > 0 and "text") or not (x < -1 or None):
        return x
    return x * 9


def conditional_expressions(x):
    return (x if x > 0 else -x if x < 0 else x + 9), [x * k if x > k else x for k in range(2)]


def chained_once(x):
    seen = []
    return -1 < (seen.append(1) or x) <= 1 != x, len(seen)


def among(x):
    return x in (0, 3), x not in [0.5]


def walrus(x):
    if (y := x * 2) > 1:
        y = y + 1
    return y


class Point(NamedTuple):
    at: ag.Tensor
    label: str


@dataclasses.dataclass
class Box:
    size: ag.Tensor
    count: int = 0


def trees(x):
    point, box, table = Point(x, "a"), Box(x), {"a": x, "b": None}
    if x > 0:
        point, box, table = point._replace(at=x * 2), Box(x + 1, 2), {"a": -x, "b": None}
    return tuple(point), box.size, box.count, table


def local_objects(x):
    box, items, table = SimpleNamespace(a=x, n=0), [x, x], {"k": x}
    if x > 0:
        box.a, items[-1] = x * 2, x * 3
        box.n += 1
    else:
        table["k"] = items[1] + 1
    return box.a, box.n, items, table


def closure_variables(x):
    total = x

    def gain(by):
        nonlocal total
        if by > 1:
            total = total + by

    if x >= 0:
        gain(x)
        gain(x + 1)
    return total, (lambda: total)()


def item_assignment(x):
    a = ag.zeros(3)
    alias, before = a, a[1:]
    if x > 0:
        a[0] = x
        if x > 1:
            alias[1] += 2
    else:
        a[2] = -1
    return a, alias, before


def under_try_and_with(x):
    log = 0
    try:
        with contextlib.nullcontext():
            if x > 1:
                return x, -1
        x = x + 1
    except KeyError:
        x = x * 100
    else:
        x = x * 2
    finally:
        log += 1
    return x, log


def under_match(x):
    match "b":
        case "a":
            return x
        case _:
            if x > 0:
                return x * 2
    return x * 3


def run_time_lengths(x):
    data = ag.arange(5.0)
    part = data[data > x] if x > 0 else data
    return part.sum(), len(part)


def generator(x):
    def values():
        for k in range(3):
            y = x
            if x > k:
                y = x * 10
            yield y

    return sum(values())


FUNCTIONS = [
    *(
        if_else,
        no_else,
        chain_of_returns,
        return_in_one_nested_path,
        return_in_the_else,
        numbers_stay_numbers,
    ),
    *(unset_and_unused, unset_and_used_where_set, unset_and_used, short_circuits, operands_of_any_type),
    *(conditional_expressions, chained_once, among, walrus, trees, local_objects, closure_variables),
    *(item_assignment, under_try_and_with, under_match, run_time_lengths, generator),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_means_what_it_does_in_python(function):
    agrees(function, *SIGNS)


@pytest.mark.parametrize("function", [if_else, chain_of_returns, unset_and_used_where_set, under_match])
def test_gradients_and_vmap(function):
    forward = ag.function(lambda x: ag.jvp(function, (x,), (x + 1,))[1])
    for x in map(ag.asarray, SIGNS):
        assert_same(forward(x), ag.grad(function)(x) * (x + 1))
    agrees(ag.grad(function), *SIGNS)
    expected = ag.stack([function(x) for x in ag.asarray(SIGNS)])
    assert_same(ag.vmap(function)(ag.asarray(SIGNS)), expected)
    assert_same(ag.function(ag.vmap(function))(ag.asarray(SIGNS)), expected)


def test_a_path_that_does_not_run_puts_no_nan_in_a_gradient():
    def inside(x):
        return ag.sqrt(x) if x > 0 else x * 2

    def before(x):
        root = ag.sqrt(x)
        return root if x > 0 else x * 2

    def in_a_loop(x):
        total = x
        for _ in range(40):
            force = total * (1 / x)
            if x > 0:
                total = force
        return total

    for function in inside, before, in_a_loop, lambda x: max(x + 1, ag.sqrt(x)):
        for x in map(ag.asarray, (0.0, 1.0)):
            for gradient in ag.function(ag.grad(function)), ag.grad(ag.function(function)):
                assert_same(gradient(x), ag.grad(function)(x))


def test_a_test_on_a_python_value_stays_pythons():
    def f(x, mode="double"):
        if mode == "double":
            return x * 2
        return "not a tensor"

    assert "ag.cond" not in op_names(ag.function(f), 1.0)


def test_a_long_chain_of_elif():
    arms = "".join(f"    elif x < {k}:\n        y = x * {k}\n" for k in range(1, 30))
    source = f"def f(x):\n    if x < 0:\n        y = x\n{arms}    else:\n        y = -x\n    return y\n"
    agrees(defined(source), -1.0, 17.5, 99.0)


def test_attributes_and_globals_are_carried():
    def update(state, x):
        if x > state.best:
            state.best, state.table["at"] = x, state.calls
            state.improved += 1
        state.calls += 1
        return state.improved

    state = SimpleNamespace(best=ag.asarray(0.0), improved=0, calls=0, table={"at": -1})
    assert keeps_state(update, state, 1.0, 0.5, 2.0, 1.5, 3.0, -1.0, 4.0).trace_count <= 4


def test_what_only_the_other_path_reads_is_guarded():
    def f(state, x):
        if x > 0:
            state.value = x
        return state.value

    staged, state = ag.function(f), SimpleNamespace(value=ag.asarray(5.0))
    assert staged(state, ag.asarray(-1.0)) == 5
    state.value = ag.asarray(6.0)
    assert staged(state, ag.asarray(-1.0)) == 6


def test_a_python_test_is_guarded():
    items = []
    staged = ag.function(lambda x: x + 1 if items else x)
    assert staged(ag.asarray(0.0)) == 0
    items.append(1)
    assert staged(ag.asarray(0.0)) == 1


def test_variables_and_prints_happen_only_on_their_path(capsys):
    count = ag.Variable(0)

    @ag.function
    def f(x):
        if x > 0:
            count.assign_add(1)
            ag.debug.print("positive {}", x)

    for x in SIGNS:
        f(ag.asarray(x))
    assert count == 2 and capsys.readouterr().out == "positive 0.5\npositive 3.0\n"


def relu(x):
    return x if x > 0 else 0 * x


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Base:
    def method(self, x):
        return x if x > 0 else x * 3


class Callables(Base):
    def __init__(self, x=0.0):
        self.__x = x if x > 0 else -x

    def method(self, x):
        return super().method(x) if x < 1 else self.__x + x

    __call__ = __getitem__ = __add__ = method
    static, bound = staticmethod(relu), classmethod(lambda cls, x: relu(x))

    @property
    def large(self):
        return self.__x if self.__x > 1 else self.__x * 0


class Layer(ag.nn.Module):
    def forward(self, x):
        if x > 0:
            return x * 2
        return x


@ag.custom_gradient
def clipped(x):
    return x * 1, lambda gradient: gradient if x > 0 else gradient * 0


CALLS = {
    "a function": lambda x: relu(x),
    "a decorated function": lambda x: wrapped(relu)(x=x),
    "a partial": lambda x: functools.partial(relu, x)(),
    "a method": lambda x: Callables().method(x),
    "an object": lambda x: Callables()(x),
    "a static method": lambda x: Callables.static(x) + Callables().bound(x),
    "a constructor and a property": lambda x: Callables(x).large,
    "an operator": lambda x: Callables()[x] + (Callables() + x),
    "a module": lambda x: ag.nn.Sequential(Layer(), relu)(x),
    "a staged function": lambda x: ag.function(relu)(x),
    "tree.map": lambda x: ag.tree.map(relu, [x, -x]),
    "map": lambda x: list(map(relu, [x, -x])),
    "a checkpoint": lambda x: ag.grad(ag.checkpoint(relu))(x),
    "a scan": lambda x: ag.scan(lambda c, _: (relu(c) - 1 if c > -1 else c, None), x, length=3)[0],
    "a cond": lambda x: ag.cond(x < 1, relu, lambda y: y if y > 2 else -y, x),
    "a custom gradient": lambda x: ag.grad(clipped)(x),
    "a hessian": lambda x: ag.hessian(lambda y: y**3 if y > 0 else y**2)(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_what_it_calls_is_converted(name):
    agrees(CALLS[name], *SIGNS)


def test_convert_false():
    for outer in ag.function(relu, convert=False), ag.function(lambda x: ag.function(relu, convert=False)(x)):
        with pytest.raises(ag.errors.TraceError, match="bool"):
            outer(ag.asarray(1.0))
    assert ag.function(lambda x: ag.function(relu)(x), convert=False)(ag.asarray(-1.0)) == 0


def test_converted_code_runs_as_python_in_an_init_scope():
    def f(x):
        with ag.init_scope():
            offset = 0
            for value in ag.arange(40):
                offset += 1 if value > 9 and value % 2 else 0
        return relu(x) + offset

    agrees(f, *SIGNS)


# Refusals


def shapes_differ(x):
    if x > 0:
        y = ag.ones(2)
    else:
        y = ag.ones(3)
    return y.sum()


def none_or_tensor(x):
    if x > 0:
        return x


def appends(x):
    log = []
    if x > 0:
        log.append(x)
    return len(log)


def new_attribute(x):
    box = SimpleNamespace()
    if x > 0:
        box.y = x
    return x


def swallows_the_refusal(x):
    try:
        return shapes_differ(x)
    except Exception:
        return x


def writes_through_an_alias(x):
    a, b = ag.zeros(2), ag.ones(2)
    chosen = a if x > 0 else b
    chosen[0] = 5
    return a


def writes_to_an_alias(x):
    a, b = ag.zeros(2), ag.ones(2)
    chosen = a if x > 0 else b
    a[0] = 5
    return chosen


def changes_a_chosen_list(x):
    a, b = [x], [-x]
    chosen = a if x > 0 else b
    chosen[0] = x * 9
    return a


def updates_a_chosen_variable(x):
    chosen = VARIABLE if x > 0 else x
    chosen += 1
    return chosen


def reads_a_chosen_variable_late(x):
    chosen = VARIABLE if x > 0 else x
    VARIABLE.assign_add(1.0)
    return chosen


def recurses(x):
    return x if x < 1 else recurses(x / 2)


def yields(x):
    def values():
        if x > 0:
            yield x

    return sum(values())


def uses_a_tape_from_outside(x):
    with ag.GradientTape() as tape:
        tape.watch(x)
        if x > 0:
            x = tape.gradient(x * x, x)
    return x


def asks_for_an_intermediate(x):
    with ag.GradientTape() as tape:
        tape.watch(x)
        h = y = x * 1
        if x > 0:
            h = x * 2
            y = h * 3
    return tape.gradient(y, h)


def uses_up_an_iterator(x):
    items = iter([1.0, 2.0])
    if x > 0:
        x = x + next(items)
    return x + next(items)


def filters(x):
    return [k for k in range(3) if x > k]


def sees_its_frame(x):
    return x if x > len(locals()) else -x


VARIABLE = ag.Variable(1.0)
REFUSED = {
    shapes_differ: ("if x", r"`y` is float32 of shape \(2,\) on one path, but float32 of shape \(3,\)"),
    none_or_tensor: ("if x", "the result is float32 of shape .* but None"),
    appends: ("log.append", r"cannot carry the change to log\.append.*out\[i\] = x"),
    new_attribute: ("if x", r"`box\.y` is set on only some paths"),
    writes_through_an_alias: ("chosen[0]", "may be the same"),
    writes_to_an_alias: ("a[0]", "may be the same"),
    changes_a_chosen_list: ("chosen =", "one of several lists"),
    updates_a_chosen_variable: ("+=", "is a Variable on one path"),
    reads_a_chosen_variable_late: ("assign_add", "may be the same"),
    recurses: ("return", "recursion.*`while`"),
    yields: ("if x", "has a `yield`"),
    uses_a_tape_from_outside: ("tape.gradient", "inside it"),
    asks_for_an_intermediate: ("tape.gradient", "one of several results"),
    uses_up_an_iterator: ("next", "items"),
    filters: ("return", "Only the tests of"),
    sees_its_frame: ("return", r"not converted, because it calls locals\(\)"),
}


@pytest.mark.parametrize("function", REFUSED)
def test_refusals_name_the_line(function):
    text, pattern = REFUSED[function]
    message = refusal(function, 1.0)
    assert line_of(function, text) in message and re.search(pattern, message), message


def test_a_refusal_cannot_be_caught():
    assert "`y`" in refusal(swallows_the_refusal, 1.0)


def test_a_chosen_numpy_argument_is_not_updated_unseen():
    def f(x, a):
        chosen = a if x > 0 else a * 2
        chosen += 1
        return chosen

    with pytest.raises(ag.errors.TraceError, match="may or may not be a,"):
        ag.function(f)(ag.asarray(1.0), np.ones(2))


def test_a_test_of_several_elements_is_pythons_error():
    agrees(lambda x: x if x > 0 else -x, [1.0, 2.0], [1.0], traces=2)
