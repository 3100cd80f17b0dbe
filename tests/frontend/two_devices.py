"""Placement. These need `cpu_devices=2` before the first op, so `test_devices.py` gives them a process."""

import copy
import pickle
import threading
import warnings

import numpy as np
import pytest
from support import both_ways, counting, needs_fast_path, run_python

import agog as ag
from agog import extend
from agog.errors import PlacementError, TraceError

ag.configure(cpu_devices=2)


def on(number, value=(1.0, 2.0), dtype=None):
    return ag.asarray(value, dtype, device=f"cpu:{number}")


def placed(x):
    return str(x.device), x.tolist()


MAKERS = [
    lambda **where: ag.asarray(1.0, **where),
    lambda **where: ag.asarray([1], ag.int8, **where),
    lambda **where: ag.asarray(np.ones(2), ag.float32, **where),
    lambda **where: ag.asarray(np.ones(2), copy=False, **where),
    lambda **where: ag.asarray([ag.ones(()), 2.0], **where),
    lambda **where: ag.zeros(2, **where),
    lambda **where: ag.arange(2, **where),
    lambda **where: ag.full_like(np.ones(2), 2.0, **where),
    lambda **where: ag.astype(ag.ones(2), ag.int32, **where),
]


@both_ways
@pytest.mark.parametrize("make", MAKERS)
def test_new_tensors_go_where_the_argument_or_the_scope_says(stage, make):
    plain, asking = stage(make), stage(lambda: make(device="cpu:1"))
    for _ in range(3):
        assert (str(plain().device), str(asking().device)) == ("cpu:0", "cpu:1")
        with ag.device(ag.devices()[1]):
            assert str(plain().device) == "cpu:1"
            with ag.device("cpu"):
                assert (str(plain().device), str(asking().device)) == ("cpu:0", "cpu:1")
            with ag.device(None):
                assert str(plain().device) == "cpu:0"


@both_ways
def test_an_op_runs_where_its_first_input_is_or_in_the_scope(stage):
    f = stage(lambda x, y: x + y)
    for _ in range(3):
        for first, second in (0, 0), (1, 1), (0, 1), (1, 0):
            x, y = on(first), on(second)
            assert placed(f(x, y)) == (f"cpu:{first}", [2, 4])
            with ag.device("cpu:1"):
                assert placed(f(x, y)) == ("cpu:1", [2, 4])
            assert placed(y) == (f"cpu:{second}", [1, 2])


@both_ways
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.float32([1, 2]) * x,
        lambda x: [1.0, 2.0] * x + 1,
        lambda x: x[[1, 0]][::-1],
        lambda x: ag.concat([np.float32([1]), x]),
        lambda x: ag.asarray([x[0], 2.0]),
        lambda x: ag.zeros_like(x),
        lambda x: x + ag.ones(2, device=x.device),
        lambda x: ag.random.categorical(x),
        lambda x: ag.random.permutation(x),
        lambda x: ag.grad(lambda x: ag.sum(x * x))(x),
        lambda x: ag.grad(lambda x: 1.0)(x),
        lambda x: ag.grad(ag.custom_gradient(lambda x: (ag.sum(x), lambda g: np.float32([1, 2]))))(x),
        lambda x: ag.scan(lambda c, row: (c + row, x), 0.0, np.float32([1, 2]))[0],
        lambda x: ag.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] + x), (0, np.float32([1, 2])))[
            1
        ],
        lambda x: ag.cond(True, lambda: x, lambda: -x),
        lambda x: ag.from_ir("func (%a: tensor<f32>, %b: tensor<2xf32>) {\nreturn %b\n}")(1, x),
        lambda x: extend.primitive("placed.add")(lambda a, b: a + b)(np.float32([1, 2]), x),
    ],
)
def test_python_data_numpy_data_and_the_random_stream_are_never_misplaced(stage, f):
    x = on(1)
    with ag.device_policy("explicit"):
        assert str(stage(f)(x).device) == "cpu:1"
        with ag.debug.check_numerics(), ag.op_callback(lambda *_, **__: None):
            assert str(stage(f)(x).device) == "cpu:1"


def test_a_numpy_argument_is_never_misplaced_even_when_functions_run_eagerly():
    f = ag.function(lambda a, x: a + x)
    for enabled in False, True:
        with ag.device_policy("explicit"), ag.run_functions_eagerly(enabled):
            assert placed(f(np.float32([1, 2]), on(1))) == ("cpu:1", [2, 4])


@both_ways
def test_the_random_stream_is_the_same_on_each_device(stage):
    draws, draw = [], stage(lambda: ag.random.uniform((2,)))
    for name in "cpu:1", "cpu:0", "cpu:1":
        with ag.device_policy("explicit"):
            with ag.device("cpu:1"):
                ag.random.seed(1)
            with ag.device(name):
                draws.append(placed(draw()))
                ag.random.set_state(ag.random.get_state())
    assert draws == [(name, draws[0][1]) for name in ("cpu:1", "cpu:0", "cpu:1")]


@both_ways
def test_a_write_runs_on_the_device_of_its_variable(stage):
    v = ag.Variable(on(1))

    @stage
    def add(x):
        v.assign_add(x)

    for _ in range(2):
        add(on(0))
        with ag.device("cpu:0"):
            add(on(0))
    assert placed(v) == ("cpu:1", [5, 10])
    with ag.device_policy("explicit"), pytest.raises(PlacementError):
        add(on(0))
    assert placed(v) == ("cpu:1", [5, 10])


@both_ways
def test_a_variable_lives_in_the_scope_or_else_with_its_initial_value(stage):
    made = []

    @stage
    def make(x):
        if not made:
            made.append(ag.Variable(x * 2))
            with ag.device("cpu:1"):
                made.append(ag.Variable([2.0, 4.0]))

    make(on(1))
    assert list(map(placed, made)) == [("cpu:1", [2, 4])] * 2


@both_ways
@pytest.mark.parametrize("dtype", [ag.float32, ag.int32, ag.int64], ids=str)
@pytest.mark.parametrize("policy", ["explicit", "warn", "silent", "silent_for_int32"])
def test_the_policy_decides_about_a_misplaced_input(stage, dtype, policy):
    f, x, y = stage(lambda x, y: x + y), on(0, [1], dtype), on(1, [2], dtype)
    f(x, y), f(x, y)
    for _ in range(2):
        with ag.device_policy(policy), warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            if policy == "explicit" or (policy == "silent_for_int32" and dtype != ag.int32):
                with pytest.raises(PlacementError, match=r"runs on cpu:0.* is on cpu:1.*to_device") as caught:
                    f(x, y)
                assert __file__ in str(caught.value)
            else:
                assert placed(f(x, y)) == ("cpu:0", [3])
            assert placed(f(x, y.to_device("cpu"))) == ("cpu:0", [3])
        assert [each.filename for each in warned] == [__file__] * (policy == "warn")


def test_the_device_and_the_policy_belong_to_a_thread():
    x, y, results = on(0), on(1), []
    with ag.device("cpu:1"), ag.device_policy("explicit"):
        thread = threading.Thread(target=lambda: results.append(placed(x + y)))
        thread.start()
        thread.join()
    assert results == [("cpu:0", [2, 4])]


@both_ways
@pytest.mark.parametrize("move", [lambda x: x.to_device("cpu:1"), lambda x: ag.asarray(x, device="cpu:1")])
def test_a_gradient_goes_back_to_the_device_of_its_source(stage, move):
    f, x = stage(lambda x: ag.sum(move(x) ** 3)), on(0)
    with ag.device_policy("explicit"):
        assert placed(f(x)) == ("cpu:1", 9)
        assert placed(ag.grad(f)(x)) == ("cpu:0", [3, 12])
        assert placed(ag.grad(lambda x: ag.sum(ag.grad(f)(x)))(x)) == ("cpu:0", [6, 12])


@both_ways
def test_the_gradient_of_a_variable_that_is_read_elsewhere_is_on_its_own_device(stage):
    v, x = ag.Variable(on(0)), on(1)
    f = stage(lambda x: ag.sum(x * v * v))
    with ag.device("cpu:1"):
        with ag.GradientTape() as tape:
            y = f(x)
        assert placed(tape.gradient(y, v)) == ("cpu:0", [2, 8])


def test_grad_in_a_device_scope_gives_the_gradient_on_the_device_of_the_argument():
    with ag.device("cpu:1"):
        assert placed(ag.grad(lambda x: ag.sum(x * x))(on(0))) == ("cpu:0", [2, 4])
        with ag.device_policy("explicit"):
            assert placed(ag.grad(lambda x: ag.sum(x.to_device("cpu:1")))(on(0))) == ("cpu:0", [1, 1])


def test_a_staged_function_runs_on_one_device():
    first, second = ag.Variable(on(0)), ag.Variable(on(1))

    @ag.function
    def inside(x):
        with ag.device("cpu:1"):
            y = x + 1
        return y, x * 1

    assert list(map(placed, inside(on(0)))) == [("cpu:1", [2, 3]), ("cpu:1", [1, 2])]
    with pytest.raises(TraceError, match="both cpu:1 and cpu:0"):
        ag.function(lambda x: inside(x)[0].to_device("cpu:0"))(on(0))
    with pytest.raises(PlacementError, match="writes Variables on cpu:0 and cpu:1"):
        ag.function(lambda: (first.assign(0.0), second.assign(0.0)))()
    assert first.tolist() == second.tolist() == [1, 2]


@both_ways
def test_callbacks_see_tensors_on_the_device_of_the_op(stage):
    seen = []

    def again(op_type, inputs, attrs, outputs, **_):
        return [ag.add(*inputs)] if op_type == "add" else None

    def f(x):
        y = np.float32([1, 1]) + (1 + x)
        ag.debug.callback(lambda y: seen.append(placed(y)), y)

    with ag.device_policy("explicit"), ag.op_callback(again):
        stage(f)(on(1))
    assert seen == [("cpu:1", [3, 4])]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("make", [ag.asarray, ag.Variable])
def test_a_copy_keeps_its_device(duplicate, make):
    for number in 0, 1:
        x = make(on(number))
        with ag.device(f"cpu:{1 - number}"), ag.device_policy("explicit"):
            assert placed(duplicate(x)) == placed(duplicate([x])[0]) == placed(x)
        assert duplicate(x.device) is x.device


def test_a_pickle_loads_where_its_device_does_not_exist():
    data = pickle.dumps([on(1), ag.Variable(on(1))])
    program = f"import pickle; print([(x.device, x.tolist()) for x in pickle.loads({data!r})])"
    assert run_python(program) == "[(cpu:0, [1.0, 2.0]), (cpu:0, [1.0, 2.0])]\n"


def test_each_device_has_its_own_constants_and_a_move_is_a_copy():
    assert not np.shares_memory(on(0, 1.5).numpy(), on(1, 1.5).numpy())
    assert np.shares_memory(on(1, 1.5).numpy(), on(1, 1.5).numpy())
    x = on(0)
    assert not np.shares_memory(x.to_device("cpu:1").numpy(), x.numpy())
    assert np.shares_memory(x.to_device("cpu:0").numpy(), x.numpy())
    with pytest.raises(ValueError, match="needs a copy"):
        ag.asarray(x, device="cpu:1", copy=False)
    assert repr(on(1)) == "Tensor([1., 2.], dtype=float32, device=cpu:1)"


@needs_fast_path
@both_ways
def test_a_device_scope_keeps_the_fast_path(stage):
    f, x = stage(lambda x: x + ag.ones(2)), on(1)
    with ag.device("cpu:1"):
        f(x), f(x)
        with counting() as change:
            f(x)
    assert change["slow_path_calls"] == 0


def test_placement_is_logged_for_each_call_while_that_is_on(capsys):
    @ag.function
    def double(x):
        return x + x

    x, y = on(1), on(0)
    double(x * x), double(x * x)
    ag.configure(log_placement=True)
    try:
        double(x * x), x + y
    finally:
        ag.configure(log_placement=False)
    double(x * x)
    lines = capsys.readouterr().err.splitlines()
    assert [line.partition(f" (at {__file__}:")[0] for line in lines] == [
        f"agog: {name} runs on cpu:1" for name in ("multiply", "double", "transfer", "add")
    ]
