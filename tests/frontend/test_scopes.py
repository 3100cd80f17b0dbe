"""The context: what belongs to a thread, how scopes end, and what starts when."""

import contextlib
import threading

import numpy as np
import pytest
from support import assert_same_bits, both_ways, counting, in_thread, run_python

import agog as ag
from agog.frontend import constants
from agog.runtime.context import context

SCOPES = {
    "runs_eagerly": ag.run_functions_eagerly,
    "is_async": ag.async_scope,
    "device": lambda: ag.device("cpu"),
    "policy": lambda: ag.device_policy("explicit"),
    "name_scope": lambda: ag.name_scope("block"),
    "executor": lambda: ag.executor_scope(ag.Executor(asynchronous=False)),
    "tapes": ag.GradientTape,
    "callbacks": lambda: ag.op_callback(lambda *_, **__: None),
    "keeps_origins": ag.debug.check_numerics,
}


def state():
    return {name: getattr(context, name) for name in [*SCOPES, "trace", "is_muted"]}


def op_names(function, *args):
    names = []
    with ag.op_callback(lambda *_, op_name, graph: names.append(op_name)):
        function(*args)
    return names


@both_ways
@pytest.mark.parametrize("name", SCOPES)
def test_a_scope_is_restored_after_an_exception(stage, name):
    def fail():
        outside = state()
        try:
            with SCOPES[name]():
                assert state()[name] != outside[name]
                raise ZeroDivisionError
        finally:
            assert state() == outside

    before = state()
    with pytest.raises(ZeroDivisionError):
        stage(fail)()
    assert state() == before


@both_ways
def test_a_new_thread_starts_from_the_defaults(stage):
    defaults, seen, x = state(), [], ag.ones(2)

    def look():
        with contextlib.ExitStack() as stack:
            for scope in SCOPES.values():
                stack.enter_context(scope())
            ours = state()
            seen.append(in_thread(lambda: (state(), (x + x).tolist())).result())
            assert seen[0][0].pop("executor") not in (ours["executor"], defaults.pop("executor"))

    stage(look)()
    assert seen == [(defaults, [2, 2])]


def test_the_scopes_of_another_thread_are_not_seen():
    before, scopes = state(), [scope() for scope in SCOPES.values()]
    is_inside, may_leave = threading.Event(), threading.Event()

    def hold():
        with contextlib.ExitStack() as stack:
            for scope in scopes:
                stack.enter_context(scope)
            is_inside.set()
            may_leave.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    is_inside.wait()
    during = state()
    may_leave.set()
    thread.join()
    assert during == before


def test_importing_starts_no_thread_and_the_first_op_fixes_the_settings():
    program = """
        import os, threading
        import numpy as np

        def threads():
            return len(os.listdir("/proc/self/task")) if os.path.exists("/proc/self/task") else 0

        before = threads()
        import agog as ag

        ag.debug.stats(), ag.function(ag.exp), ag.executing_eagerly()
        with ag.device("cpu"), ag.name_scope("a"), ag.device_policy("warn"):
            print(threads() - before, threading.active_count())
        ag.devices()  # It fixes no setting, but a GPU's driver may start threads.
        ag.configure(threads=2, cpu_devices=3)
        ag.configure(cpu_devices=2, default_float=ag.float64)
        print(ag.ones(1).dtype, [x for x in ag.devices() if str(x).startswith("cpu")])
        ag.configure(threads=2, cpu_devices=2, default_float=ag.float64, log_placement=False)
        for late in {"threads": 1}, {"cpu_devices": 3}, {"default_float": ag.float32}:
            try:
                ag.configure(**late)
            except RuntimeError as error:
                print("before the first op" in str(error))
    """
    assert run_python(program).splitlines() == ["0 1", "float64 [cpu:0, cpu:1]", *["True"] * 3]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: ag.configure(cpu_devices=0), ValueError),
        (lambda: ag.configure(cpu_devices=True), ValueError),
        (lambda: ag.configure(cpu_devices=65), ValueError),
        (lambda: ag.device("cpu:1"), ag.errors.DeviceError),
        (lambda: ag.device("tpu"), ag.errors.DeviceError),
        (lambda: ag.device("anywhere"), ag.errors.DeviceError),
        (lambda: ag.device(0), TypeError),
        (lambda: ag.zeros(1, device="cpu:1"), ag.errors.DeviceError),
        (lambda: ag.asarray(1, device="cpu:1"), ag.errors.DeviceError),
        (lambda: ag.ones(1).to_device("cpu:1"), ag.errors.DeviceError),
        (lambda: ag.device_policy("loud"), ValueError),
        (lambda: ag.name_scope("/"), ValueError),
        (lambda: ag.name_scope(None), TypeError),
    ],
)
def test_a_bad_setting_is_refused_at_once(call, error):
    with pytest.raises(error):
        call()


@pytest.mark.parametrize("name", ["runs_eagerly", "device", "policy", "name_scope"])
def test_a_scope_may_be_kept_and_entered_again_or_decorate_a_function(name):
    scope, before = SCOPES[name](), state()
    with scope:
        inside = state()
        with scope:
            assert in_thread(scope(lambda: state()[name])).result() == inside[name] != before[name]
        assert state() == inside
    assert scope(state)() == inside and state() == before


# Errors in sync mode


@both_ways
def test_an_error_raises_at_the_call_and_earlier_writes_stand(stage):
    first, failing, last = (ag.Variable(ag.zeros(3)) for _ in range(3))

    @stage
    def f(rows):
        first.assign_add(1.0)
        failing[rows] = 5.0
        last.assign_add(1.0)

    for count in 1, 2, 3:
        with pytest.raises(IndexError, match="index 3"):
            f(ag.asarray([0, 3]))
        assert (first.tolist(), failing.tolist(), last.tolist()) == ([count] * 3, [0] * 3, [0] * 3)
    f(ag.asarray([0, 2]))
    assert (first.tolist(), failing.tolist(), last.tolist()) == ([4] * 3, [5, 0, 5], [1] * 3)


# Name scopes


@both_ways
def test_name_scopes_nest(stage):
    def f(x):
        with ag.name_scope("a"):
            with ag.name_scope("b/c/"):
                ag.exp(x)
            ag.log(x)

    assert op_names(stage(f), ag.ones(1))[:2] == ["a/b/c/exp", "a/log"]


def test_one_trace_serves_every_name_scope():
    @ag.function
    def f(x):
        with ag.name_scope("inside"):
            return ag.exp(x)

    x, names = ag.ones(1), []
    with ag.op_callback(lambda *_, op_name, graph: names.append(op_name)):
        for name in "ab":
            with ag.name_scope(name):
                f(x)
    assert names == ["inside/exp", "a/f", "b/f"]
    assert "inside/exp" in f.trace(x).ir("traced", locations=True)


# init_scope


def test_init_scope_runs_at_once_and_only_when_traced():
    v, seen = ag.Variable(0), []

    @ag.function
    def inner(x):
        with ag.init_scope():
            v.assign_add(1)
            table = ag.function(lambda: ag.arange(3) * 2)()
            seen.append((ag.executing_eagerly(), table.tolist()))
        seen.append(ag.executing_eagerly())
        return x + table

    f = ag.function(lambda x: inner(x * 2))
    assert [f(ag.asarray(n)).tolist() for n in (1, 2)] == [[2, 4, 6], [4, 6, 8]]
    assert seen == [(True, [0, 2, 4]), False, False] and v.item() == 1


@both_ways
def test_init_scope_pauses_tapes(stage):
    v = ag.Variable(3.0)

    def f():
        with ag.GradientTape() as tape:
            with ag.init_scope():
                constant = v * v
            y = constant * v
        return tape.gradient(y, v)

    assert stage(f)().item() == 9


def test_a_traced_value_cannot_enter_init_scope():
    def f(x):
        with ag.init_scope():
            return x + 1

    with pytest.raises(ag.errors.TraceError, match="outside that trace"):
        ag.function(f)(ag.ones(1))


# run_functions_eagerly


def test_run_functions_eagerly_runs_the_body_on_each_call_even_of_a_warm_function():
    seen = []

    class Model:
        @ag.function
        def __call__(self, x, *, scale):
            seen.append((ag.executing_eagerly(), type(x), type(scale[0])))
            return x * scale[0]

    model, x, scale = Model(), np.float32([1, 2]), [np.float32(2)]
    for enabled in False, False, True, True, False:
        with ag.run_functions_eagerly(), ag.run_functions_eagerly(enabled):
            assert model(x, scale=scale).tolist() == [2, 4]
    assert seen == [(is_eager, np.ndarray, np.float32) for is_eager in (False, False, True, True, False)]


def test_a_function_can_still_be_traced_while_functions_run_eagerly():
    inner = ag.function(ag.exp)
    with ag.run_functions_eagerly():
        assert "ag.exp" in ag.function(lambda x: inner(x)).trace(ag.TensorSpec((1,))).ir("optimized")


# Scalar constants


def test_a_number_is_stored_once_and_no_write_reaches_it():
    first = ag.asarray(1.5)
    with counting() as change:
        second = ag.asarray(1.5)
    assert np.shares_memory(first.numpy(), second.numpy()) and change["allocated_bytes"] == 0
    second[...] = 2.0
    ag.Variable(1.5).assign_add(1.0)
    assert [first.item(), second.item(), ag.asarray(1.5).item()] == [1.5, 2, 1.5]


def test_numbers_that_are_equal_keep_their_own_dtypes_and_signs():
    for number, dtype in [(0.0, "f4"), (-0.0, "f4"), (0, "i8"), (False, "?"), (1.0, "f4"), (1, "i8")] * 2:
        assert_same_bits(ag.asarray(number), np.array(number, dtype))
        assert_same_bits(ag.asarray(number, ag.float64), np.array(number, "f8"))


def test_the_cache_of_numbers_is_bounded():
    oldest = ag.asarray(-1234)
    assert all(ag.asarray(n).item() == n for n in range(1000, 1000 + 2 * constants.MAX_CONSTANTS))
    again = ag.asarray(-1234)
    assert not np.shares_memory(oldest.numpy(), again.numpy()) and oldest.item() == again.item() == -1234
