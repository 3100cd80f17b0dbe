"""`ag.debug`: prints and host callbacks in program order, and the hunt for a NaN."""

import collections
import functools
import gc
import io
import math
import sys
import weakref

import pytest
from support import both_ways, counting, run_python
from support.converting import line_of

import agog as ag
from agog.errors import NumericsError, TraceError

# print


@both_ways
@pytest.mark.parametrize(
    ("show", "expected"),
    [
        (lambda x: ag.debug.print("x is", x, None, 3), "x is [0.1 2. ] None 3\n"),
        (lambda x: ag.debug.print("{:.2f} of {}", x[0], x), "0.10 of [0.1 2. ]\n"),
        (lambda x: ag.debug.print("{:.2f} {:03d}", x, ag.arange(2)), "[0.10 2.00] [000 001]\n"),
        (lambda x: ag.debug.print("{1} {0}", x[0], "a"), "a 0.1\n"),
        (lambda x: ag.debug.print("{} is {first}", x[0], first=x[0]), "0.1 is 0.1\n"),
        (lambda x: ag.debug.print(x[0], x[1], sep="|", end="."), "0.1|2.0."),
        (lambda x: ag.debug.print({"a": x[0], "b": [x]}), "{'a': 0.1, 'b': [[0.1 2. ]]}\n"),
        (lambda x: ag.debug.print("{'a': 1}", x[1], "{"), "{'a': 1} 2.0 {\n"),
        (lambda x: ag.debug.print("{}"), "{}\n"),
        (lambda x: ag.debug.print(x[1], flush=True), "2.0\n"),
        (lambda x: ag.debug.print(), "\n"),
    ],
)
def test_print_shows_the_elements_on_each_call(stage, show, expected, capsys):
    f = stage(show)
    for _ in range(3):
        f(ag.asarray([0.1, 2.0]))
    assert capsys.readouterr().out == expected * 3


@both_ways
def test_prints_keep_their_order_among_writes_and_nested_calls(stage):
    v, file = ag.Variable(0), io.StringIO()

    @stage
    def bump():
        v.assign_add(1)
        ag.debug.print(v, end=" ", file=file)

    @stage
    def f():
        ag.debug.print(v, end=" ", file=file)
        ag.debug.print(v, end=" ", file=file)
        bump(), bump()
        ag.debug.print(v * 10, end="|", file=file)

    f(), f(), f()
    assert file.getvalue() == "0 0 1 2 20|2 2 3 4 40|4 4 5 6 60|"


def test_printing_to_a_file_takes_a_trace_for_each_file(tmp_path):
    f = ag.function(lambda x, file: ag.debug.print(x, file=file))
    for name in "ab":
        with (tmp_path / name).open("w") as file:
            for n in range(3):
                f(ag.asarray(n), file)
        assert (tmp_path / name).read_text() == "0\n1\n2\n"
    assert f.trace_count == 2


@both_ways
def test_a_failed_check_stops_the_prints_after_it_alone(stage, capsys):
    @stage
    def f(x, i):
        ag.debug.print("before")
        x[i]
        ag.debug.print("after")

    with pytest.raises(IndexError):
        f(ag.zeros(2), ag.asarray(2))
    assert capsys.readouterr().out == "before\n"


@both_ways
def test_a_print_runs_once_under_a_tape_and_in_a_custom_rule(stage, capsys):
    @ag.custom_gradient
    def tap(x):
        return x, lambda g: (ag.debug.print("backward", g), g)[1]

    def f(x):
        y = x * x
        ag.debug.print("forward", y)
        return 5 * tap(y)

    for gradient in ag.grad(stage(f)), stage(ag.grad(f)):
        assert gradient(ag.asarray(3.0)).item() == 30
        assert capsys.readouterr().out == "forward 9.0\nbackward 5.0\n"


def test_a_call_that_creates_a_variable_prints_once(capsys):
    state = {}

    @ag.function
    def f(x):
        ag.debug.print(x)
        if not state:
            state["v"] = ag.Variable(x + 1)
        return state["v"] * 1

    assert f(ag.asarray(1)).item() == f(ag.asarray(5)).item() == 2
    assert capsys.readouterr().out == "1\n5\n"


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="no template"):
        ag.debug.print("loss", loss=1)
    for template, values in ("{} {}", [1]), ("{}", [1, 2]), ("{loss}", [1]):
        with pytest.raises(TypeError, match="has the fields"):
            ag.function(lambda template, values: ag.debug.print(template, *values)).trace(template, values)
    with pytest.raises(TypeError, match="callable"):
        ag.debug.callback(ag.zeros(1), print)


# callback


@both_ways
def test_a_callback_gets_eager_tensors_in_their_trees(stage):
    got, v = [], ag.Variable([1.0, 2.0])

    def look(pair, label, fn):
        got.append((type(pair[0]), pair[0].tolist(), pair[1]["y"].tolist(), label, fn.item()))
        assert ag.executing_eagerly()

    f = stage(lambda x: ag.debug.callback(look, (v, {"y": x.T[::-1]}), "text", fn=x.sum()))
    assert f(ag.asarray([[1, 2], [3, 4]])) is None
    assert got == [(ag.Tensor, [1, 2], [[2, 4], [1, 3]], "text", 10)]


@both_ways
def test_what_a_callback_keeps_never_changes(stage):
    kept, v = [], ag.Variable(ag.zeros(300))

    @stage
    def f(x):
        for _ in range(2):
            x = x + 1
            ag.debug.callback(lambda *xs: kept.extend(xs), x, v)
            x[0] = -1.0
            v.assign_add(10.0)

    for _ in range(3):
        f(ag.zeros(300))
    assert [x[1].item() for x in kept] == [1, 0, 2, 10, 1, 20, 2, 30, 1, 40, 2, 50]
    assert [x[0].item() for x in kept[::2]] == [1, 0] * 3


@both_ways
def test_a_write_in_a_callback_does_not_reach_the_program(stage):
    def spoil(x):
        x[0] = 9.0

    @stage
    def f(x):
        y = x + 1
        ag.debug.callback(spoil, x), ag.debug.callback(spoil, y)
        return x + y

    assert f(ag.zeros(2)).tolist() == [1, 1]


@both_ways
def test_an_error_in_a_callback_keeps_earlier_writes_and_the_next_call_works(stage):
    before, after = ag.Variable(0), ag.Variable(0)

    @stage
    def f(x):
        before.assign_add(1)
        ag.debug.callback(lambda x: 1 / x.item(), x)
        after.assign_add(1)

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            f(ag.asarray(0))
        f(ag.asarray(1))
    assert (before.item(), after.item()) == (4, 2)


@both_ways
def test_a_callback_sees_earlier_writes_to_a_variable_that_it_captures(stage):
    v, seen = ag.Variable(0), []

    @stage
    def f():
        v.assign_add(1)
        ag.debug.callback(lambda: seen.append(v.item()))
        v.assign_add(10)

    f(), f()
    assert seen == [1, 12]


@both_ways
def test_tapes_and_op_callbacks_do_not_see_a_callback(stage):
    v, names = ag.Variable(1.0), []
    f = stage(lambda x: ag.debug.callback(lambda x: ag.exp(x * v), x))
    x = ag.asarray(1.0)
    with ag.GradientTape() as tape, ag.op_callback(lambda name, *_, **__: names.append(name)):
        f(x)
    assert tape.watched_variables() == () and set(names) <= {"<lambda>"}


@both_ways
def test_callbacks_nest_to_a_limit(stage):
    @stage
    def count_down(n):
        ag.debug.callback(lambda n: n.item() and count_down(n - 1), n)

    limit = 8 if sys.platform == "win32" else 32
    count_down(ag.asarray(limit - 1))
    with pytest.raises(RecursionError, match=f"{limit} deep"):
        count_down(ag.asarray(limit))
    count_down(ag.asarray(1))


def test_a_traced_value_must_be_passed_and_not_captured():
    with pytest.raises(TraceError, match="outside that trace"):
        ag.function(lambda x: ag.debug.callback(lambda: x + 1))(ag.zeros(1))


class Recorder:
    def __init__(self):
        self.seen, self.total = [], 0.0

    def __call__(self, x):
        self.total += x.item()
        self.seen.append((len(self.seen), self.total))

    def record(self, x):
        self.total += x.item()
        self.seen.append((len(self.seen), self.total))


def _tap(fn, x):
    ag.debug.callback(fn, x)


def _stateful_callbacks():
    """Functions whose host callbacks read and change what they capture, each with the count of their runs."""
    seen, table, counts, recorder = [], {}, collections.Counter(), Recorder()
    queue, last, runs = collections.deque(), ag.asarray(0.0), 0

    def note(x, key="x"):
        table[key, len(table)] = x

    def with_inner_function(x):
        def accumulate(x):
            nonlocal last, runs
            last, runs = last + x, runs + int(x > 0)

        ag.debug.callback(accumulate, x)

    def with_self(self, x):
        ag.debug.callback(lambda x: self.seen.append(len(self.seen)), x)

    inner = ag.function(lambda x: ag.debug.callback(note, x))
    return {
        "append": (lambda x: ag.debug.callback(seen.append, x), seen.__len__),
        "special method": (lambda x: ag.debug.callback(queue.__iadd__, [x]), queue.__len__),
        "lambda": (lambda x: ag.debug.callback(lambda x: seen.append(len(seen)), x), seen.__len__),
        "counter": (lambda x: ag.debug.callback(lambda: counts.update(n=counts["n"] * 0 + 1)), counts.total),
        "function": (lambda x: ag.debug.callback(note, x), table.__len__),
        "partial": (lambda x: ag.debug.callback(functools.partial(note, key="y"), x), table.__len__),
        "helper": (lambda x: _tap(note, x), table.__len__),
        "inner function": (with_inner_function, lambda: runs),
        "method": (lambda x: ag.debug.callback(recorder.record, x), recorder.seen.__len__),
        "object": (lambda x: ag.debug.callback(recorder, x), recorder.seen.__len__),
        "self": (with_self.__get__(recorder), recorder.seen.__len__),
        "nested": (lambda x: inner(x), table.__len__),
    }


@pytest.mark.parametrize("name", list(_stateful_callbacks()))
def test_what_a_callback_changes_causes_no_retrace(name):
    function, count_runs = _stateful_callbacks()[name]
    f = ag.function(function)
    for _ in range(4):
        f(ag.asarray(1.0))
    assert (f.trace_count, count_runs()) == (1, 4)


def test_a_callback_follows_a_name_that_is_rebound():
    seen, recorder, fn = [], Recorder(), print

    @ag.function
    def f(x):
        ag.debug.callback(seen.append, x)
        ag.debug.callback(recorder.record, x)
        ag.debug.callback(fn, x)

    for _ in range(3):
        f(ag.asarray(1.0))
    seen = []
    f(ag.asarray(1.0))
    assert len(seen) == 1
    recorder = Recorder()
    f(ag.asarray(1.0))
    assert len(recorder.seen) == 1
    fn = other = Recorder()
    f(ag.asarray(1.0))
    assert len(other.seen) == 1


def test_what_the_body_reads_too_is_still_watched():
    config = {"a": 1.0, "b": 1.0, "c": 1.0}

    def scaled(x):
        return x * config["b"]

    @ag.function
    def f(x):
        def inner(x):
            return x * config["c"]

        a = config["a"]
        ag.debug.callback(lambda: config.update(a=2.0))
        ag.debug.callback(scaled, x)
        ag.debug.callback(inner, x)
        return inner(scaled(x)) * a

    one = ag.asarray(1.0)
    assert [f(one).item(), f(one).item()] == [1, 2]
    config["b"] = 3.0
    assert f(one).item() == 6
    config["c"] = 5.0
    assert f(one).item() == 30


def test_host_calls_leak_nothing():
    recorder, x = Recorder(), ag.asarray(1.0)
    f = ag.function(lambda x, fn=recorder: ag.debug.callback(fn, x * 2))
    f(x), f(x), gc.collect()
    with counting() as change:
        for _ in range(100):
            f(x)
    assert change["live_bytes"] == 0 and recorder.total == 204
    reference = weakref.ref(recorder)
    del f, recorder
    gc.collect()
    assert reference() is None


def test_a_plan_from_the_disk_cache_calls_the_functions_of_this_process(own_cache):
    program = """
        import os, sys
        import agog as ag

        @ag.function
        def inner(x):
            ag.debug.callback(lambda x: print(os.environ["WORD"], x.item()), x)
            return x * 2

        @ag.function
        def f(x):
            ag.debug.print(os.environ["WORD"].upper(), x)
            return inner(inner(x))

        f(ag.asarray(3))
        print("agog.runtime.compile.linker" in sys.modules)
    """
    assert run_python(program, WORD="a", AGOG_CACHE_DIR=own_cache) == "A 3\na 3\na 6\nTrue\n"
    assert run_python(program, WORD="b", AGOG_CACHE_DIR=own_cache) == "B 3\nb 3\nb 6\nFalse\n"


# check_numerics


def _root_of_log(x):
    y = ag.log(x)
    z = ag.sqrt(y)
    return ag.sum(z * 2)


@both_ways
@pytest.mark.parametrize(
    ("second", "op", "fault"),
    [(0.5, "sqrt", "1 NaN"), (0.0, "log", "1 infinity"), (math.nan, "log", "1 NaN")],
)
def test_the_first_bad_result_is_named_with_its_line(stage, second, op, fault):
    f = stage(_root_of_log)
    with ag.debug.check_numerics():
        for _ in range(2):
            assert f(ag.asarray([1.0, 1.0])).item() == 0
            with pytest.raises(NumericsError, match=f"result of {op} has {fault}") as caught:
                f(ag.asarray([1.0, second]))
    message = str(caught.value)
    assert line_of(_root_of_log, f"ag.{op}") in message and "first at [1]" in message
    assert ("already with 1 NaN" in message) == math.isnan(second)
    assert not math.isfinite(f(ag.asarray([1.0, second])).item())


GRADIENTS = {
    "eager": ag.grad,
    "around a staged function": lambda f: ag.grad(ag.function(f)),
    "inside a staged function": lambda f: ag.function(ag.grad(f)),
    "staged on both sides": lambda f: ag.function(ag.grad(ag.function(f))),
}


@pytest.mark.parametrize("way", GRADIENTS)
def test_a_bad_gradient_is_blamed_on_the_line_of_its_op(way):
    gradient = GRADIENTS[way](_root_of_log)
    with ag.debug.check_numerics():
        assert math.isfinite(gradient(ag.asarray(2.0)).item())
        with pytest.raises(NumericsError, match="gradient of sqrt has 1 infinity") as caught:
            gradient(ag.asarray(1.0))
    assert line_of(_root_of_log, "ag.sqrt") in str(caught.value)
    assert gradient(ag.asarray(1.0)).item() == math.inf


@pytest.mark.parametrize("way", GRADIENTS)
def test_a_nan_that_a_rule_makes_and_masks_is_no_error(way):
    def f(x):
        return ag.std(x) + ag.prod(x) + ag.sum(ag.hypot(x, x) + 0.0 ** (x + 1) + ag.nn.softplus(x + 1e30))

    with ag.debug.check_numerics():
        assert GRADIENTS[way](f)(ag.zeros(2)).tolist() == [1, 1]


@pytest.mark.parametrize("way", GRADIENTS)
def test_a_custom_rule_is_checked(way):
    @ag.custom_gradient
    def broken(x):
        return x, lambda g: g / (x - x)

    with ag.debug.check_numerics(), pytest.raises(NumericsError, match=r"broken|divide"):
        GRADIENTS[way](broken)(ag.asarray(1.0))


@pytest.mark.parametrize("way", GRADIENTS)
def test_a_sum_of_gradients_that_overflows_is_an_error(way):
    with ag.debug.check_numerics(), pytest.raises(NumericsError, match="infinity"):
        GRADIENTS[way](lambda x: x * 3e38 + x * 3e38)(ag.asarray(0.0))


@both_ways
def test_unused_results_writes_and_scoped_ops_are_checked(stage):
    v = ag.Variable(3e38)

    def unused(x):
        with ag.name_scope("layer"):
            x / 0

    with ag.debug.check_numerics():
        with pytest.raises(NumericsError, match="result of layer/divide"):
            stage(unused)(ag.ones(()))
        with pytest.raises(NumericsError, match="result of assign_add"):
            stage(lambda: v.assign_add(v) * 0)()
        assert stage(lambda x: (x // 0, ag.zeros((0, 2)) / 0))(ag.asarray(1))[0].item() == 0


@both_ways
def test_a_failed_check_keeps_the_update_after_it_from_the_weights(stage):
    w = ag.Variable(0.0)

    @stage
    def step():
        with ag.GradientTape() as tape:
            loss = ag.sqrt(w)
        w.assign_sub(tape.gradient(loss, w))

    with ag.debug.check_numerics(), pytest.raises(NumericsError):
        step()
    assert w.item() == 0


def test_checks_nest_share_a_trace_and_go_with_other_callbacks():
    f, names = ag.function(ag.log), []
    for _ in range(3):
        with ag.debug.check_numerics():
            with ag.debug.check_numerics():
                f(ag.ones(()))
            with pytest.raises(NumericsError):
                f(ag.zeros(()))
    assert f.trace_count == 1
    with (
        ag.debug.check_numerics(),
        ag.op_callback(lambda name, *_, **__: names.append(name)),
        pytest.raises(NumericsError, match="gradient of sqrt"),
    ):
        ag.grad(ag.sqrt)(0.0)
    assert "divide" in names


@both_ways
@pytest.mark.parametrize(
    ("write", "held"),
    [(list.append, []), (lambda held, x: held["inner"].update(last=x), {"inner": {"last": None}})],
)
def test_a_callback_cannot_write_to_its_copy_of_an_argument(stage, write, held):
    with pytest.raises(TypeError, match=r"gets a copy.*test_debug\.py.*capture"):
        stage(lambda x: ag.debug.callback(write, held, x))(ag.ones(2))
