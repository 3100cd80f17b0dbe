"""Variables, eagerly and as the state of staged functions."""

import copy
import operator
import pickle

import numpy as np
import pytest
from support import both_ways, counting

import agog as ag
from agog.errors import TraceError

X = ag.asarray([1.0, 2.0])


@both_ways
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
def test_in_place_operators_write_to_the_variable(stage, name):
    update, v, expected = getattr(operator, f"i{name}"), ag.Variable([5.0, 7.0]), np.float32([5, 7])
    f = stage(lambda: update(v, 2) is v)
    for _ in range(3):
        assert f() and v.tolist() == update(expected, 2).tolist()


@both_ways
def test_a_write_changes_nothing_that_was_read_before(stage):
    source = np.float32([1, 2])
    v = ag.Variable(source)
    reads = [v.value(), v[:], v.numpy(), ag.asarray(v), ag.Variable(v), copy.copy(v), source]

    def write():
        v[0] = 5.0
        v.assign_add(1)

    f = stage(write)
    f(), f()
    assert v.tolist() == [6, 4] and [x.tolist() for x in reads] == [[1, 2]] * len(reads)


@both_ways
def test_an_update_reuses_the_memory(stage):
    v = ag.Variable(ag.zeros(10_000))
    f = stage(lambda: v.assign_add(1) is v)
    f()
    with counting() as change:
        f(), f()
    assert change["allocated_bytes"] < 10_000 and v[0].item() == 3


@both_ways
@pytest.mark.parametrize(("value", "error"), [([1, 2, 3], ValueError), (0.5, TypeError)])
def test_a_variable_keeps_its_shape_and_dtype(stage, value, error):
    v = ag.Variable([1, 2])
    with pytest.raises(error, match="cannot store"):
        stage(lambda: v.assign(value))()
    assert v.tolist() == [1, 2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_their_sharing(duplicate):
    v, w = ag.Variable([1.0], ag.float64, trainable=False, name="v"), ag.Variable(3.0)
    a, b, c = duplicate([v, v, w])
    assert a is b and repr(a) == repr(v) and c.trainable and len({a, b, v}) == 2
    a.assign_add(1)
    with ag.GradientTape() as tape:
        y = c * 2 + w
    assert v.tolist() == [1] and [g.item() for g in tape.gradient(y, [c, w])] == [2, 1]


@both_ways
def test_reads_and_writes_keep_program_order(stage):
    a, b = ag.Variable([1.0, 2.0]), ag.Variable([3.0, 4.0])
    bump = stage(lambda v: v.assign_add(v[::-1]))

    @stage
    def f():
        old = a.value()
        a.assign(b)
        b.assign(old)
        before = a * 1
        bump(a)
        return old, before, a * 1

    assert [x.tolist() for x in f()] == [[1, 2], [3, 4], [7, 7]]
    assert [x.tolist() for x in f()] == [[7, 7], [1, 2], [3, 3]]
    assert b.tolist() == [7, 7]


@pytest.mark.parametrize("order", ["vvww", "wwvv"])
@pytest.mark.parametrize("nesting", ["none", "inner", "warm inner", "closure", "both passed"])
def test_a_variable_that_is_passed_and_captured(nesting, order):
    def run(stage):
        v, w = ag.Variable(1.0), ag.Variable(100.0)

        def update(a, b):
            a.assign_add(1)
            b.assign(b * 2)
            return a + b

        inner = stage(lambda p: update(p, v))
        if nesting == "warm inner":
            inner(w), inner(v)
        bodies = {
            "none": lambda p: update(p, v),
            "closure": lambda p: stage(lambda: update(p, v))(),
            "both passed": lambda p: stage(update)(p, v),
        }
        f = stage(bodies.get(nesting, lambda p: inner(p)))
        return [f(v if name == "v" else w).item() for name in order * 2], v.item(), w.item()

    assert run(ag.function) == run(lambda f: f)


def test_the_attributes_of_a_variable_are_not_stale():
    w, bias = ag.Variable(1.0, name="w"), ag.Variable(1.0, name="bias")
    passed = ag.function(lambda v: v * (v.name != "bias"))
    assert [passed(v).item() for v in (w, w, bias, bias, w)] == [1, 1, 0, 0, 1]
    captured = ag.function(lambda: w * w.decay)
    for w.decay in 2.0, 2.0, 3.0:
        assert captured().item() == w.decay


def test_a_trace_does_not_freeze_a_variable():
    v = ag.Variable(1.0)
    scaled = ag.function(lambda x: x * float(v))
    assert scaled(X).tolist() == X.tolist()
    v.assign(2.0)
    assert scaled(X).tolist() == (X * 2).tolist()
    with pytest.raises(TraceError, match=r"tolist\(\) needs the elements of a Variable"):
        ag.function(lambda x: x * v.tolist())(X)


class Lazy:
    def __init__(self, initial):
        self.w, self.initial = None, initial

    def __call__(self, x):
        if self.w is None:
            self.w = ag.Variable(self.initial(x))
        self.w += x
        return self.w + ag.random.uniform(2)


INITIAL = {
    "constant": lambda x: [1.0, 2.0],
    "numpy": lambda x: np.ones(2, np.float32),
    "random": lambda x: ag.random.normal(x.shape),
    "from the data": lambda x: x - x.mean(),
}


@pytest.mark.parametrize("initial", INITIAL.values(), ids=INITIAL)
@pytest.mark.parametrize("is_nested", [False, True])
def test_lazy_variables_behave_as_they_do_eagerly(initial, is_nested):
    def run(stage):
        ag.random.seed(0)
        first, second = (stage(Lazy(initial)) if is_nested else Lazy(initial) for _ in range(2))
        f = stage(lambda x: second(first(x * 2)))
        return [f(X * k).tolist() for k in (1, 2, 3)]

    assert run(ag.function) == run(lambda f: f)


def test_many_lazy_variables_share_their_kernels(own_cache):
    made = []

    @ag.function
    def f():
        while len(made) < 12:
            made.append(ag.Variable(ag.random.uniform()))

    ag.random.seed(0)
    expected = [ag.random.uniform().item() for _ in range(12)]
    ag.random.seed(0)
    with counting() as change:
        f()
    assert [v.item() for v in made] == expected and change["kernels_compiled"] < 8


def test_lazy_state_in_a_dict_for_each_object():
    class Counter:
        def __init__(self):
            self.slots = {}

        @ag.function
        def __call__(self, x):
            if "n" not in self.slots:
                self.slots["n"] = ag.Variable(ag.zeros_like(x))
            return self.slots["n"].assign_add(x)

    a, b = Counter(), Counter()
    assert [each(X)[0].item() for each in (a, a, b, a, b)] == [1, 2, 1, 3, 2]
    a.slots.clear()
    assert [a(X)[0].item() for _ in range(2)] == [1, 2]


def test_a_variable_made_anew_on_each_call_is_an_error():
    kept = []
    for body in lambda: ag.Variable(1.0) * 2, lambda: kept.append(ag.Variable(1.0)):
        f = ag.function(body)
        for _ in range(2):
            with pytest.raises(TraceError, match=r"new ag\.Variable on each call"):
                f()


def test_freezing_a_variable_reaches_a_tape_inside_a_function():
    a, b = ag.Variable(1.0), ag.Variable(1.0)

    @ag.function
    def step():
        with ag.GradientTape() as tape:
            y = a + b
        variables = tape.watched_variables()
        for v, g in zip(variables, tape.gradient(y, variables), strict=True):
            v.assign_sub(g)

    step(), step()
    b.trainable = False
    step(), step()
    assert (a.item(), b.item()) == (-3, -1)


@pytest.mark.parametrize(
    ("name", "cure"),
    [("requires_grad", "trainable"), ("data", "assign"), ("value", "assign"), ("flat", "assign")],
)
def test_an_attribute_that_would_change_nothing_is_refused(name, cure):
    with pytest.raises(AttributeError, match=rf"`{name}`.*test_variable\.py.*v\.{cure}"):
        setattr(ag.Variable(1.0), name, False)


def test_other_attributes_and_those_of_a_subclass_can_be_set():
    class Parameter(ag.Variable):
        data = property(ag.Variable.value, ag.Variable.assign)

    p = Parameter(1.0)
    p.data, p.decays = 2.0, False
    assert p == 2 and p.decays is False
