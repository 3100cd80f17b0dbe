"""`ag.function`: arguments, traces, errors, the fast path, and what it keeps alive."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import inspect
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same_bits, counting, needs_fast_path

import agog as ag
from agog.errors import TraceError
from agog.frontend.staging import cache

X = ag.asarray([1.0, 2.0])
Pair = collections.namedtuple("Pair", "a b")
Mode = enum.Enum("Mode", "ON OFF")


@dataclasses.dataclass
class Batch:
    x: object
    scale: float = 2.0


class Model:
    def __init__(self, k=2.0):
        self.w = ag.Variable(k)
        self.step = ag.function(self.plain)

    def plain(self, x):
        return x * self.w

    @ag.function
    def apply(self, x, scale=1.0):
        return x * self.w * scale


@ag.function
def double(x):
    """Twice `x`."""
    return x * 2


def test_spellings_of_a_call_share_a_trace():
    f = ag.function(lambda x, y=X, *, scale=2.0: (x - y) * scale)
    a = X * 2
    for _ in range(2):
        for result in f(a), f(a, X), f(x=a), f(y=X, x=a), f(a, scale=2.0):
            assert result.tolist() == [2, 4]
    assert f.trace_count == 1


def test_variadic_arguments():
    f = ag.function(lambda *args, **kwargs: args[0] - args[1] * kwargs["self"] + kwargs["b"])
    for _ in range(2):
        assert f(X, 2, self=X, b=1).tolist() == f(X, X, b=1, self=2).tolist() == [0, -1]


@pytest.mark.filterwarnings("ignore:.*retraced")
def test_static_values_are_keyed_by_type_and_bits():
    def values():
        numbers = [1, 1.0, True, 0.0, -0.0, float("nan"), 2**70, 1j]
        return [
            *numbers,
            None,
            "1",
            b"1",
            (1,),
            [1],
            (1.0,),
            {1},
            {1.0},
            {1: 1},
            {True: 1},
            Mode.ON,
            slice(1),
        ]

    f = ag.function(lambda x: repr(x))
    for _ in range(3):
        assert list(map(f, values())) == list(map(repr, values()))
    assert f.trace_count == len(values())


def test_the_key_says_which_variables_are_the_same():
    @ag.function
    def f(a, b):
        a.assign_add(1)
        return b * 1

    v, w = ag.Variable(0.0), ag.Variable(10.0)
    assert [f(*pair).item() for pair in [(v, v), (v, w), (w, w), (w, v)] * 2] == [1, 10, 11, 2, 3, 12, 13, 4]
    assert f.trace_count == 2


def test_shapes_and_dtypes_retrace_but_strides_and_values_do_not():
    f = ag.function(lambda x: x + 1)
    a = np.arange(4, dtype=np.float32).reshape(2, 2)
    t = ag.asarray(a)
    for x, count in (t, 1), (t.T, 1), (t[::-1], 1), (t[0], 2), (t.astype(ag.int64), 3):
        for _ in range(2):
            assert_same_bits(f(x), np.asarray(x) + 1)
        assert f.trace_count == count


def test_arguments_and_results_may_be_any_tree():
    f = ag.function(lambda t: {"out": Pair(Batch(t["p"].a * t["b"].scale), [None, "text", t["b"].x])})
    for scale in 2.0, 2.0, 3.0:
        out = f({"p": Pair(X, None), "b": Batch(X, scale)})["out"]
        assert out.a.x.tolist() == [scale, 2 * scale]
        assert out.b[:2] == [None, "text"] and out.b[2].tolist() == [1, 2]
        out.b.clear()


def test_a_default_that_changes_in_place():
    options = {"k": 2.0}
    f = ag.function(lambda x, options=options: x * options["k"])
    for options["k"] in 2.0, 2.0, 3.0, 3.0:
        assert f(X)[0].item() == options["k"]


@pytest.mark.parametrize(
    "walk", [ag.function(lambda x: x), ag.tree.leaves, functools.partial(ag.tree.map, abs)]
)
def test_a_tree_with_no_end_is_a_clear_error(walk):
    cyclic, deep = {"a": [X]}, X
    cyclic["a"].append(cyclic)
    with pytest.raises(ValueError, match=r"holds itself, at \['a'\]\[1\].*test_function\.py"):
        walk(cyclic)
    for _ in range(2000):
        deep = [deep]
    with pytest.raises(ValueError, match="nested more than 200 deep"):
        walk(deep)


def test_methods_as_arguments():
    f = ag.function(lambda method, x: method(x))
    for k in 2.0, 3.0, 4.0:
        model = Model(k)
        assert [f(model.apply, X)[0].item() for _ in range(3)] == [k] * 3
        reference = weakref.ref(model)
        del model
        gc.collect()
        assert reference() is None
    assert f.trace_count == 3


@pytest.mark.parametrize(
    ("argument", "message"),
    [(str, r"argument n changed from '4' to '5'"), (ag.zeros, r"\[4\] to .*\[5\].*Pad")],
)
def test_one_warning_after_five_retraces(argument, message):
    f = ag.function(lambda x, n: x * len(list(n)))
    with pytest.warns(UserWarning, match=message) as caught:
        for n in range(12):
            f(X, argument(n))
    assert [warning.filename for warning in caught] == [__file__]


def test_the_warning_tells_apart_two_captured_tensors_of_one_type():
    held = {}
    f = ag.function(lambda x: x * held["scale"].item())
    with pytest.warns(UserWarning, match=r"scale.* changed") as caught:
        for n in range(12):
            held["scale"] = ag.asarray(float(n))
            assert f(ag.asarray(1.0)).item() == n
    assert not re.search(r"from (.*) to \1\.", str(caught[0].message))


@pytest.mark.filterwarnings("error")
def test_each_object_has_its_own_trace_without_a_warning():
    models = [Model(float(k)) for k in range(8)]
    for _ in range(2):
        assert [model.apply(X)[0].item() for model in models] == list(range(8))


@pytest.mark.filterwarnings("ignore:.*retraced")
def test_the_cache_of_traces_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_KEYS", 4)
    f = ag.function(lambda n: n)
    assert "".join(map(f, "abcdeffa")) == "abcdeffa"
    assert f.trace_count == 7


def test_self_and_its_variables_are_freed():
    model = Model()
    del model.step  # It leads back to the model, which would then need the collector.
    model.apply(X), model.apply(X)
    references = weakref.ref(model), weakref.ref(model.w)
    del model
    assert [reference() for reference in references] == [None, None]


def test_a_throwaway_function_frees_its_captures():
    def use():
        big, model = ag.ones(100_000), Model()
        rule = ag.custom_gradient(lambda x: (x * 1, lambda g: g * big.sum()))
        f = ag.function(lambda x: (rule(model.step(x)) * big.sum()).sum())
        ag.grad(f)(X), ag.grad(f)(X)
        return weakref.ref(f)

    gc.collect()
    with counting() as change:
        reference = use()
        gc.collect()
    assert reference() is None and change["live_bytes"] < 100_000


def test_the_body_runs_once_a_trace(capsys):
    f = ag.function(lambda x: print(ag.executing_eagerly()))
    assert [f(X), f(X), f(X[:1])] == [None] * 3
    assert capsys.readouterr().out == "False\nFalse\n" and f.trace_count == 2 and ag.executing_eagerly()


@pytest.mark.parametrize("read", [bool, float, int, ag.Tensor.numpy, ag.Tensor.item, ag.Tensor.tolist])
def test_reading_a_traced_value_is_an_error(read):
    with pytest.raises(TraceError, match=r"test_function\.py.*outside the function"):
        ag.function(lambda x: read(x.sum()), convert=False)(X)
    assert ag.executing_eagerly() and double(X).tolist() == [2, 4]


@pytest.mark.parametrize("use", [ag.exp, float, double, ag.Variable, lambda x: ag.function(lambda: x + 1)()])
def test_a_traced_value_that_escapes_names_its_line(use):
    kept, line = [], inspect.currentframe().f_lineno + 4

    @ag.function
    def leak(x):
        total = x.sum()
        with ag.init_scope():
            kept.append(total)

    leak(X)
    with pytest.raises(TraceError, match=rf"made at .*test_function\.py:{line}\b"):
        use(kept[0])


def test_assigning_into_an_argument_or_a_capture_is_an_error():
    def write(x):
        x[0] = 5.0
        return x

    for body in write, lambda x: write(X):
        with pytest.raises(TraceError, match=r"\.at\[index\]\.set"):
            ag.function(body)(X)
    assert ag.function(lambda x: write(x * 2))(X).tolist() == [5, 4]


def test_checks_keep_their_order_with_writes_and_are_not_dropped():
    v = ag.Variable(0)

    @ag.function
    def f(x, index):
        v.assign_add(1)
        x[index]
        v.assign_add(10)

    f(X, ag.asarray(1))
    for _ in range(2):
        with pytest.raises(IndexError, match="index 2"):
            f(X, ag.asarray(2))
    assert v.item() == 13


def test_staged_code_draws_the_same_random_numbers():
    def draw():
        ag.random.normal(2)
        return ag.random.uniform(2) + inner(2)

    def draws(f):
        ag.random.seed(1)
        return [f().tolist() for _ in range(3)] + [ag.random.uniform().item()]

    inner = ag.random.uniform
    expected = draws(draw)
    inner = ag.function(inner)
    assert draws(ag.function(draw)) == expected and expected[0] != expected[1]


def test_results_are_never_overwritten():
    v = ag.Variable([0.0, 0.0])
    f = ag.function(lambda x: (x * 1, x + v, x + v, v.assign_add(1).value(), ag.zeros(2)))
    results = [f(X) for _ in range(3)]
    for result in results:
        for at in 0, 1, 4:
            tensor = result[at]
            tensor[0] = -1.0
    assert X.tolist() == [1, 2] and f(X)[4].tolist() == [0, 0]
    assert [(r[2][0].item(), r[3][0].item()) for r in results] == [(1, 1), (2, 2), (3, 3)]


def test_a_result_is_the_object_that_the_body_returned():
    v, kept = ag.Variable(0.0), [X]
    f = ag.function(lambda x, tree: (x, tree, v, kept, y := x * 2, y))
    for _ in range(3):
        x, tree = X * 1, {"a": X}
        *same, y, again = f(x, tree)
        assert all(a is b for a, b in zip(same, (x, tree, v, kept), strict=True)) and y is again


def test_functions_nest_and_recurse():
    @ag.function
    def power(x, n):
        times = ag.function(lambda y: y * x)
        return times(power(x, n - 1)) if n else ag.ones_like(x)

    assert [power(X * k, 3).tolist() for k in (1, 2)] == [[1, 8], [8, 64]]


def test_many_threads_share_one_trace():
    f = ag.function(lambda x, v: v.assign_add(double(x).sum()))

    def work(k):
        v, x = ag.Variable(0.0), X * k
        for _ in range(200):
            f(x, v)
        return v.item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [1200 * k for k in range(8)]
    assert f.trace_count == 1


def under_a_tape(f):
    with ag.GradientTape() as tape:
        y = f(X)
    return tape.gradient(y, tape.watched_variables())


MODEL, ARRAY = Model(), np.ones(2, np.float32)
TOTAL = ag.function(lambda *args, **kwargs: sum(ag.tree.leaves((args, kwargs))))
WITH_DEFAULT = ag.function(lambda x, y=ARRAY, mode=Mode.ON, name="a": x + y)
APPLY, CAPTURING = ag.function(lambda f, x: f(x)), ag.function(lambda x: MODEL.apply(x) + ARRAY)
LOSS = ag.value_and_grad(lambda p: double(p["w"]).sum())
WARM_CALLS = {
    "method": lambda: MODEL.apply(X),
    "staged bound method": lambda: MODEL.step(X),
    "keywords": lambda: MODEL.apply(scale=float("2"), x=X),
    "defaults": lambda: WITH_DEFAULT(X),
    "static objects": lambda: WITH_DEFAULT(X, X, Mode.OFF, "b"),
    "dict": lambda: TOTAL({"a": X, "b": [X, None]}),
    "dataclass": lambda: TOTAL(Batch(X)),
    "named tuple": lambda: TOTAL(Pair(X, 1)),
    "numpy": lambda: TOTAL(ARRAY * 2, np.float32(1)),
    "variables": lambda: TOTAL(MODEL.w, MODEL.w),
    "function argument": lambda: APPLY(double, X),
    "method argument": lambda: APPLY(MODEL.plain, X),
    "passed and captured": lambda: APPLY(MODEL.plain, MODEL.w),
    "captures": lambda: CAPTURING(X),
    "tape": lambda: under_a_tape(CAPTURING),
    "value_and_grad": lambda: LOSS({"w": X}),
}


@needs_fast_path
@pytest.mark.parametrize("call", WARM_CALLS.values(), ids=WARM_CALLS)
def test_a_warm_call_stays_on_the_fast_path(call):
    gc.collect()  # The death of an earlier test's object would drop routes.
    expected = repr(call())
    with counting() as change:
        assert repr(call()) == repr(call()) == expected
    assert change["slow_path_calls"] == 0


def test_it_looks_like_the_function_it_stages():
    assert (double.__name__, double.__doc__, str(inspect.signature(double))) == (
        "double",
        "Twice `x`.",
        "(x)",
    )
    assert double.python_function(2) == 4
    assert ag.function(functools.partial(ag.multiply, 2.0))(X).tolist() == [2, 4]
    with pytest.raises(TypeError, match=r"double: missing .* 'x'"):
        double()
    with pytest.raises(TypeError, match="callable"):
        ag.function(3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_functions_and_their_owners_can_be_copied(duplicate):
    model = Model()
    model.step(X), model.apply(X)
    assert duplicate(double) is double
    twin = duplicate(model)
    twin.w.assign(3.0)
    assert [each(X)[0].item() for each in (twin.step, twin.apply, model.step)] == [3, 3, 2]
    assert duplicate(twin.apply)(X)[0].item() == 3


def test_a_trace_can_be_looked_at_and_called():
    model = Model()
    concrete = model.apply.trace(ag.TensorSpec((2,), ag.float32))
    assert "ag.multiply" in concrete.ir("traced") and "define" in concrete.ir("llvm")
    assert len(concrete.graph.inputs) == 2 and concrete(X).tolist() == [2, 4]
    with pytest.raises(TypeError, match=r"takes x = .*\[2\], not .*\[1\]"):
        concrete(X[:1])
    with pytest.raises(ValueError, match="no stage"):
        concrete.ir("nonsense")
    with pytest.raises(TypeError, match="TensorSpec has no elements"):
        double(ag.TensorSpec((2,)))


@pytest.mark.parametrize("wrap", [ag.asarray, ag.Variable, np.float32], ids=lambda wrap: wrap.__name__)
def test_tensors_reach_their_parameters_in_every_mix_of_positions_and_keywords(wrap):
    a, b, c, d = (wrap([n]) for n in (1.0, 2.0, 3.0, 4.0))

    @ag.function
    def digits(a, b, c=c, **more):
        return a * 1000 + b * 100 + c * 10 + more["d"][0]

    for _ in range(3):
        results = [
            digits(a, b, c, d=[d]),
            digits(a, b, d=[d]),
            digits(a, d=[d], c=c, b=b),
            digits(a, b=b, d=[d]),
            digits(d=[d], b=b, a=a),
        ]
        assert [x.item() for x in results] == [1234] * 5
