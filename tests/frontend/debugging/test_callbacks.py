"""Op callbacks: when they fire, what they see, and what their replacements do."""

import gc
import threading
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from support import assert_same_bits, both_ways, counting, needs_fast_path

import agog as ag


class Call(NamedTuple):
    op_type: str
    inputs: tuple
    attrs: tuple
    outputs: tuple
    op_name: str | None
    graph: object


class Log(list):
    def __call__(self, op_type, inputs, attrs, outputs, op_name=None, graph=None):
        self.append(Call(op_type, inputs, attrs, outputs, op_name, graph))

    @property
    def types(self):
        return [call.op_type for call in self]


def logged(function, *args):
    with ag.op_callback(log := Log()):
        function(*args)
    return log


def replacing(op_type, replace):
    """A callback that gives an op the outputs `replace(inputs, outputs)`."""
    return lambda name, inputs, attrs, outputs, **_: replace(inputs, outputs) if name == op_type else None


def values(tensors):
    return [x.tolist() for x in tensors]


@pytest.fixture(autouse=True)
def no_callback_stays():
    yield
    ag.clear_op_callbacks()


@pytest.fixture
def x():
    return ag.asarray([1.0, 2.0])


# Adding and removing


def test_they_fire_in_the_order_added_and_adding_twice_adds_once(x):
    order = []
    first, second = (lambda *_, n=n, **__: order.append(n) for n in (1, 2))
    for callback in second, first, second:
        ag.add_op_callback(callback)
    x + x
    ag.remove_op_callback(second)
    x + x
    assert order == [2, 1, 1]


def test_a_callback_is_known_by_identity_and_a_method_by_its_object(x):
    first, second = Log(), Log()  # They are equal.
    for callback in first.__call__, first.__call__, second.__call__:
        ag.add_op_callback(callback)
    x + x
    ag.remove_op_callback(first.__call__)
    x * x
    assert (first.types, second.types) == (["add"], ["add", "multiply"])


def test_what_is_not_callable_or_not_there_is_refused():
    with pytest.raises(ValueError, match="callable"):
        ag.add_op_callback("print")
    with pytest.raises(ValueError, match="callable"), ag.op_callback(None):
        pass
    with pytest.raises(KeyError):
        ag.remove_op_callback(Log())


def test_clear_removes_all(x):
    ag.add_op_callback(first := Log())
    with ag.op_callback(second := Log()):
        ag.clear_op_callbacks()
        x + x
    x + x
    assert first == second == []


def test_a_block_removes_its_callback_after_an_error_unless_it_was_there_before(x):
    ag.add_op_callback(kept := Log())
    with pytest.raises(ZeroDivisionError), ag.op_callback(kept), ag.op_callback(gone := Log()):
        raise ZeroDivisionError
    x + x
    assert (kept.types, gone.types) == (["add"], [])


@both_ways
def test_they_belong_to_a_thread(stage, x):
    f, theirs = stage(lambda x: -x), []
    with ag.op_callback(ours := Log()):
        thread = threading.Thread(target=lambda: (f(x), theirs.extend(logged(f, x).types)))
        thread.start()
        thread.join()
    assert ours == [] and theirs[0] == "negative"


def test_a_callback_may_remove_itself(x):
    seen = []

    def once(op_type, *_, **__):
        seen.append(op_type)
        ag.remove_op_callback(once)

    ag.add_op_callback(once)
    assert (x + x * x).tolist() == [2, 6] and seen == ["multiply"]


@both_ways
def test_an_error_in_a_callback_reaches_the_caller_and_the_next_op_fires(stage, x):
    f = stage(lambda x: x + x)
    with ag.op_callback(log := Log()), ag.op_callback(replacing("add", lambda *_: 1 / 0)):
        with pytest.raises(ZeroDivisionError):
            f(x)
        assert (x * x).tolist() == [1, 4]
    assert log.types == ["add", "multiply"]


def test_an_op_that_fails_fires_nothing(x):
    other = ag.zeros(3)
    with ag.op_callback(log := Log()):
        with pytest.raises(ValueError, match="add"):
            x + other
        assert x.__add__("text") is NotImplemented
        ag.exp(x)
    assert log.types == ["exp"]


# What they see

PAIR = [1, 2]
CALLS = [
    (lambda x: x + x, "add", [PAIR, PAIR], ()),
    (lambda x: 3 - x, "subtract", [3, PAIR], ()),
    (lambda x: np.float32([3, 4]) * x, "multiply", [[3, 4], PAIR], ()),
    (lambda x: x < [2, 2], "less", [PAIR, [2, 2]], ()),
    (lambda x: ag.nn.softmax(x), "softmax", [PAIR], ("axis", -1)),
    (lambda x: ag.max(x, 0, keepdims=True), "max", [PAIR], ("axis", 0, "keepdims", True)),
    (lambda x: x.reshape(2, 1), "reshape", [PAIR], ("shape", (2, 1), "copy", None)),
    (lambda x: ag.clip(x, max=1.5), "clip", [PAIR, 1.5], ()),
    (lambda x: ag.concat([x, x]), "concat", [PAIR, PAIR], ("axis", 0)),
    (lambda x: ag.split(x, 2), "split", [PAIR], ("indices_or_sections", 2, "axis", 0)),
    (lambda x: x[1], "getitem", [PAIR], ("index", 1)),
    (lambda x: x[1:], "getitem", [PAIR], ("index", slice(1, None))),
    (lambda x: x[None, [1, 0]], "getitem", [PAIR, [1, 0]], ("index", (None, [1, 0]))),
    (lambda x: x.at[0].add(5.0), "at", [PAIR, 5], ("index", 0, "accumulate", True)),
    (lambda x: ag.zeros(2), "zeros", [], ("shape", 2, "dtype", None, "device", None)),
]


@pytest.mark.parametrize(("call", "op_type", "inputs", "attrs"), CALLS, ids=[row[1] for row in CALLS])
def test_an_op_fires_once_with_its_public_name_and_arguments(call, op_type, inputs, attrs, x):
    for _ in range(2):
        (seen,) = logged(call, x)
        assert (seen.op_type, values(seen.inputs), seen.attrs) == (op_type, inputs, attrs)
        assert values(seen.outputs) == values(ag.tree.leaves(call(x)))
        assert seen.op_name is seen.graph is None
    (traced,) = logged(ag.function(call).trace, x)
    assert (traced.op_type, traced.attrs) == (op_type, attrs)
    for eager, staged in (seen.inputs, traced.inputs), (seen.outputs, traced.outputs):
        assert type(eager) is type(staged) is tuple
        assert [(type(t), t.shape, t.dtype) for t in staged] == [(ag.Tensor, t.shape, t.dtype) for t in eager]


@both_ways
@pytest.mark.parametrize(
    ("op_type", "operands"),
    [
        ("multiply", lambda: (ag.ones(1, ag.float64), 0.1)),
        ("multiply", lambda: (ag.ones(1, ag.float64), [0.1])),
        ("multiply", lambda: (0.1, np.ones(1))),
        ("multiply", lambda: (ag.ones(1, ag.int8), 3)),
        ("multiply", lambda: (ag.ones(1, ag.int8), 0.1)),
        ("multiply", lambda: (ag.ones(1), -0.0)),
        ("take", lambda: (ag.asarray([3.0, 4.0]), 1)),
    ],
)
def test_the_inputs_are_the_values_that_the_op_took(stage, op_type, operands):
    op, operands = getattr(ag, op_type), operands()
    expected = op(*operands)
    with ag.op_callback(replacing(op_type, lambda inputs, _: [op(*inputs)])):
        assert_same_bits(stage(lambda: op(*operands))(), expected)


def test_a_write_shows_the_old_value_and_the_new_and_later_writes_change_neither(x):
    v = ag.Variable([1.0, 2.0])
    with ag.op_callback(log := Log()):
        v * 2
        v += v
        v[0] = 7.0
        x[1] = 8.0
    v.assign(0.0)
    x[0] = 0.0
    assert [(call.op_type, values(call.inputs), values(call.outputs)) for call in log] == [
        ("multiply", [PAIR, 2], [[2, 4]]),
        ("assign_add", [PAIR, PAIR], [[2, 4]]),
        ("setitem", [[2, 4], 7], [[7, 4]]),
        ("setitem", [PAIR, 8], [[1, 8]]),
    ]
    assert {type(t) for call in log for t in call.inputs + call.outputs} == {ag.Tensor}


def test_a_staged_function_fires_for_each_call_and_for_each_op_of_its_trace(x):
    @ag.function
    def inner(x):
        return ag.exp(x)

    @ag.function
    def outer(pair, power=2):
        with ag.name_scope("block"):
            y = inner(pair[0]) * pair[1]
        return {"y": y * y * y, "power": power}

    with ag.op_callback(log := Log()):
        results = [outer((x, x)) for _ in range(3)]
    assert [(call.op_type, call.op_name, call.graph and call.graph.name) for call in log] == [
        ("exp", "exp", "inner"),
        ("inner", "block/inner", "outer"),
        ("multiply", "block/multiply", "outer"),
        ("multiply", "multiply", "outer"),
        ("multiply", "multiply_1", "outer"),
        *[("outer", None, None)] * 3,
    ]
    assert values(log[-1].inputs) == [PAIR, PAIR] and log[-1].attrs == ("power", 2)
    assert values(log[-1].outputs) == [results[-1]["y"].tolist()]


@both_ways
def test_backward_ops_fire(stage, x):
    def f(x):
        with ag.GradientTape() as tape:
            tape.watch(x)
            y = ag.sin(x)
        return tape.gradient(y, x)

    assert logged(stage(f), x).types[:4] == ["sin", "ones_like", "cos", "multiply"]


def test_backward_ops_go_by_public_names(x):
    def f(x):
        return ag.max(ag.where(x > 0, x**x, x)[::-1].reshape(1, 2).T.astype(ag.float64)) + ag.prod(x)

    assert set(logged(ag.grad(f), x).types) <= {*ag.__all__, "getitem", "at"}


def test_a_draw_shows_its_key_and_its_bounds_as_they_are():
    key = ag.random.key(0)
    (seen,) = logged(lambda: ag.random.randint(0, 5, key=key))
    assert seen.op_type == "randint"
    assert [(t.dtype, t.item()) for t in seen.inputs] == [
        (key.dtype, key.item()),
        (ag.int64, 0),
        (ag.int64, 5),
    ]


def test_the_backward_pass_of_a_staged_function_is_one_call(x):
    @ag.function
    def wave(x):
        return ag.sum(ag.sin(x))

    with ag.op_callback(log := Log()):
        ag.grad(wave)(x)
        log.clear()
        gradient = ag.grad(wave)(x)
    assert log.types == ["identity", "wave", "ones_like", "wave_backward"]
    assert values(log[-1].outputs) == values([gradient]) == values([ag.cos(x)])


@both_ways
@pytest.mark.parametrize(
    "f",
    [
        lambda x: ag.sum(ag.nn.softmax(x) * x[::-1]),
        lambda x: ag.max(x[[0, 0, 1]] ** 3) + ag.sum(ag.concat(ag.split(x, 2)[::-1]) @ x),
        lambda x: ag.sum(ag.grad(lambda x: ag.sum(ag.tanh(x + x)))(x)),
    ],
    ids=["softmax", "indices", "second order"],
)
def test_a_callback_that_only_looks_changes_no_gradient(stage, f, x):
    expected = ag.grad(f)(x)
    with ag.op_callback(Log()):
        np.testing.assert_allclose(stage(ag.grad(f))(x), expected, rtol=1e-5)


# Replacing outputs


@both_ways
def test_later_callbacks_and_the_caller_get_the_replacement(stage, x):
    with (
        ag.op_callback(replacing("add", lambda _, outputs: [outputs[0] * 10])),
        ag.op_callback(Log()),
        ag.op_callback(replacing("add", lambda _, outputs: (outputs[0] + 1,))),
    ):
        f = stage(lambda x: -(x + x))
        assert values([f(x), f(x)]) == [[-21, -41]] * 2


@both_ways
def test_several_outputs_are_replaced_in_their_own_container(stage, x):
    @ag.function
    def both(x):
        return {"twice": x + x, "name": "text", "square": x * x}

    def swap(_, outputs):
        return outputs[::-1]

    with ag.op_callback(replacing("split", swap)), ag.op_callback(replacing("both", swap)):
        parts, tree = stage(lambda x: (ag.split(x, 2), both(x)))(x)
    assert type(parts) is list and values(parts) == [[2], [1]]
    assert (tree["twice"].tolist(), tree["name"], tree["square"].tolist()) == ([1, 4], "text", [2, 4])


@both_ways
@pytest.mark.parametrize("given", [0.1, [0.1], np.array([0.1]), ag.Variable(np.array([0.1]))], ids=type)
def test_a_replacement_may_be_any_operand(stage, given):
    x = ag.ones(1, ag.float64)
    with ag.op_callback(replacing("negative", lambda *_: [given])):
        y = stage(lambda x: -x)(x)
    assert (type(y), y.dtype, y.item()) == (ag.Tensor, ag.float64, 0.1)


@both_ways
def test_a_write_to_a_replacement_changes_no_other_tensor(stage, x):
    def f(x):
        y = -x
        y[0] = 9.0
        return x, y

    with ag.op_callback(replacing("negative", lambda inputs, _: inputs)):
        assert values(stage(f)(x)) == [PAIR, [9, 2]]


@both_ways
def test_the_replacement_of_a_write_is_assigned(stage):
    v = ag.Variable([1.0, 2.0])
    with ag.op_callback(replacing("assign_add", lambda _, outputs: [ag.minimum(outputs[0], 3.5)])):
        f = stage(lambda: v.assign_add(1.0) * 1)
        assert values([f(), f(), v]) == [[2, 3], [3, 3.5], [3, 3.5]]


@both_ways
def test_gradients_follow_the_replacement(stage, x):
    gradient = stage(ag.grad(lambda x: ag.sum(ag.exp(x))))
    with ag.op_callback(replacing("exp", lambda inputs, _: [inputs[0] * inputs[0]])):
        assert gradient(x).tolist() == [2, 4]
        assert ag.grad(stage(lambda x: ag.sum(ag.exp(x))))(x).tolist() == [2, 4]
    with ag.op_callback(replacing("exp", lambda _, outputs: [ag.stop_gradient(outputs[0])])):
        assert gradient(x).tolist() == [0, 0]


@both_ways
def test_a_gradient_reaches_a_variable_through_the_inputs(stage):
    v = ag.Variable(3.0)

    def f():
        with ag.GradientTape() as tape:
            y = ag.exp(v)
        return tape.gradient(y, v)

    with ag.op_callback(replacing("exp", lambda inputs, _: [inputs[0] * inputs[0]])):
        assert stage(f)().item() == 6


@both_ways
def test_a_backward_op_may_be_replaced_by_the_same_type(stage, x):
    gradient = stage(ag.grad(lambda x: ag.sum(ag.sin(x))))
    with ag.op_callback(replacing("cos", lambda inputs, _: inputs)):
        assert gradient(x).tolist() == PAIR
    with (
        ag.op_callback(replacing("cos", lambda inputs, _: [inputs[0][:1]])),
        pytest.raises(ValueError, match="shape and dtype"),
    ):
        gradient(x)


def test_the_backward_call_of_a_staged_function_may_be_replaced_by_the_same_type(x):
    @ag.function
    def total(x):
        return ag.sum(x)

    with ag.op_callback(replacing("total_backward", lambda _, outputs: [outputs[0] * 3])):
        assert ag.grad(total)(x).tolist() == [3, 3]
    with (
        ag.op_callback(replacing("total_backward", lambda _, outputs: [outputs[0][:1]])),
        pytest.raises(ValueError, match="shape and dtype"),
    ):
        ag.grad(total)(x)


@both_ways
@pytest.mark.parametrize(
    ("replace", "error", "message"),
    [
        (lambda _, outputs: [], ValueError, "0 outputs for add, which has 1 output"),
        (lambda _, outputs: outputs * 2, ValueError, "2 outputs for add"),
        (lambda _, outputs: outputs[0], TypeError, "a Tensor for add"),
        (lambda _, outputs: "x", TypeError, "a str for add"),
        (lambda _, outputs: [None], TypeError, "a NoneType in place of a tensor"),
    ],
)
def test_a_wrong_replacement_is_refused(stage, replace, error, message, x):
    with ag.op_callback(replacing("add", replace)), pytest.raises(error, match=message) as caught:
        stage(lambda x: x + x)(x)
    assert __file__ in str(caught.value)


# Nesting and traces


@both_ways
def test_ops_inside_a_callback_fire_none(stage, x):
    helper = ag.function(lambda x: ag.exp(x))

    def busy(op_type, inputs, attrs, outputs, **_):
        ag.grad(lambda x: ag.sum(helper(x) * x))(outputs[0])

    with ag.op_callback(busy), ag.op_callback(log := Log()):
        stage(ag.negative)(x)
    assert set(log.types) == {"negative"}


def test_the_active_callbacks_are_part_of_the_key(x):
    f = ag.function(lambda x: x + x)
    double = replacing("add", lambda _, outputs: [outputs[0] * 2])
    shift = replacing("add", lambda _, outputs: [outputs[0] + 1])
    for _ in range(3):
        for callbacks, first in ((), 2), ((double,), 4), ((double, shift), 5), ((shift, double), 6):
            for callback in callbacks:
                ag.add_op_callback(callback)
            assert f(x)[0].item() == first
            ag.clear_op_callbacks()
    assert f.trace_count == 4


def test_a_new_callback_at_the_address_of_a_dead_one_gets_its_own_trace(x):
    f = ag.function(lambda x: x + x)
    for factor in range(4):
        with ag.op_callback(replacing("add", lambda _, outputs, factor=factor: [outputs[0] * factor])):
            assert f(x).tolist() == [2 * factor, 4 * factor]


def test_a_callback_hides_no_change_of_a_captured_array(x):
    array = np.ones(2, np.float32)
    f = ag.function(lambda x: x * array + float(array.sum()))
    with ag.op_callback(Log()):
        assert f(x).tolist() == [3, 4]
        array += 1
        assert f(x).tolist() == [6, 8]


# Costs


@needs_fast_path
def test_the_fast_path_is_back_when_the_callback_has_gone(x):
    f = ag.function(lambda x: x + x)
    f(x + x), f(x + x)
    logged(lambda: f(x + x))
    with counting() as change:
        f(x + x)
    assert change["slow_path_calls"] == 0


def test_nothing_outlives_a_callback(x):
    f, v = ag.function(lambda x: ag.sum(x * x)), ag.Variable([1.0, 2.0])

    def use():
        with ag.op_callback(log := Log()), ag.debug.check_numerics():
            v.assign_sub(0.0 * ag.grad(lambda x: f(ag.sin(x) * v))(x))
        return weakref.ref(log)

    use(), gc.collect()
    with counting() as change:
        references = [use() for _ in range(10)]
        gc.collect()
    assert change["live_bytes"] <= 0
    assert [reference() for reference in references] == [None] * 10
