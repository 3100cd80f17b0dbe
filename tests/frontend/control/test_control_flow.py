"""`cond`, `while_loop` and `scan`: what they compute, over which trees, and what they refuse."""

import collections
import dataclasses
import re

import numpy as np
import pytest
from support import assert_same_bits, both_ways, counting, every_way

import agog as ag
from agog.ir import verify
from agog.ir.interpreter import interpret

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Walker:
    place: Point
    steps: object = 0


def collatz(n):
    def step(state):
        n, count = state
        return ag.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return ag.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def walk(xs):
    def step(walker, x):
        place = Point(walker.place.y, walker.place.x + x["move"])
        return Walker(place, walker.steps + 1), {"seen": place, "nothing": None, "flag": x["flag"]}

    rows = {"move": xs, "flag": xs[:, 0] > 0}
    return ag.scan(step, Walker(Point(xs[0], xs[1])), rows, reverse=True)


def nested(xs):
    def outer(total, row):
        inner, peaks = ag.scan(lambda peak, x: (ag.maximum(peak, x),) * 2, -ag.inf, row)
        halved = ag.while_loop(lambda x: x > 0.1, lambda x: x * 0.5, ag.abs(inner))
        return total + halved, peaks

    return ag.scan(outer, 0.0, xs)


def rotate(xs):
    """Each leaf takes another's value, or a view of it."""
    state = xs[0], xs[1], xs[2], xs[:2, :2]
    return ag.scan(lambda s, _: ((s[1], s[2][::-1], s[0], s[3].T), s[0]), state, length=5)


def twins(xs):
    return ag.scan(lambda s, x: ((y := s[0] + s[1] * x, y, xs[0]), s[2]), (xs[0],) * 3, xs)


def strided(xs):
    return ag.scan(lambda total, x: (total + x * xs[::-1, 1], x), xs[:, 0], xs.T[::-2])


def branches(xs):
    def step(state, x):
        a, b = state
        return ag.cond(x[0] > 0, lambda: (b, a.at[1].add(x[1])), lambda: (a, a)), a + b

    return ag.scan(step, (xs[0], xs[1]), xs)


def products(xs):
    matrix = xs[:3, :3] * 0.5
    return ag.scan(
        lambda v, x: (ag.floor(8 * (matrix @ v + x[:3])) / 8, ag.argmax(x)), ag.zeros(3, ag.float64), xs
    )


def table(xs):
    def step(state):
        i, x = state
        swapped = x.at[i].set(x[-1 - i]).at[-1 - i].set(x[i])
        return i + 1, swapped.at[:, i].add(x[0, i])

    return ag.while_loop(lambda state: state[0] < 3, step, (0, xs))


@pytest.mark.parametrize("width", [3, 7, 40], ids=["unrolled", "mixed", "steps"])
@pytest.mark.parametrize("program", [walk, nested, rotate, twins, strided, branches, products, table])
def test_programs_agree_with_python_loops_and_the_interpreter(program, width):
    data = np.round(np.random.default_rng(width).normal(size=(6, width)) * 16) / 16
    xs = ag.asarray(data)
    with ag.run_functions_eagerly():
        expected = program(xs)
    for result in every_way(program, xs):
        ag.tree.map(assert_same_bits, result, expected)
    graph = ag.function(program).trace(xs).graph
    for stage in graph, ag.passes.run(graph, "inline,simplify,hoist-invariants,cse,dce"):
        verify(stage)
        for found, leaf in zip(interpret(stage, [data]), ag.tree.leaves(expected), strict=True):
            assert_same_bits(found, leaf)
    assert_same_bits(xs, data)


def test_known_values():
    assert [x.item() for x in every_way(collatz, ag.asarray(27))] == [111] * 4
    total, partial = ag.scan(lambda total, x: (total + x, total), 0, np.arange(1, 5))
    assert total.item() == 10 and partial.tolist() == [0, 1, 3, 6]
    total, partial = ag.scan(lambda total, x: (total + x, total), 0, np.arange(1, 5), reverse=True)
    assert total.item() == 10 and partial.tolist() == [9, 7, 4, 0]
    assert ag.cond(False, lambda x, y: x + y, lambda x, y: x - y, ag.asarray(5), 2).item() == 3


@pytest.mark.parametrize("pred", [True, 2, 0.5, np.True_, np.array(3), ag.asarray(-1.0), ag.Variable(True)])
def test_a_predicate_is_any_true_number(pred):
    assert ag.cond(pred, lambda: 1, lambda: 2).item() == 1
    assert ag.cond(pred == 0, lambda: 1, lambda: 2).item() == 2


def test_only_the_chosen_branch_runs():
    x = ag.asarray([1.0, 2.0])

    def guarded(i):
        return ag.cond(i < 2, lambda: x[i], lambda: -1.0)

    assert [y.item() for i in (1, 7) for y in every_way(guarded, ag.asarray(i))] == [2] * 4 + [-1] * 4


def test_no_steps_and_no_elements():
    def run(xs):
        carry, ys = ag.scan(lambda c, x: (c + 1 + x.sum(), {"y": x * 2}), 5.0, xs)
        return carry, ys["y"], ag.while_loop(lambda s: False, lambda s: s + 1, xs)

    for shape, carry in ((0, 3), 5), ((4, 0), 9):
        for result in every_way(run, ag.zeros(shape)):
            assert result[0].item() == carry and result[1].shape == result[2].shape == shape
    assert ag.scan(lambda c, x: (c, None), None, length=3) == (None, None)
    assert ag.cond(True, lambda: None, lambda: None) is None


def test_dicts_match_by_key():
    state = ag.while_loop(
        lambda s: s["i"] < 3, lambda s: {"x": s["x"] * 2, "i": s["i"] + 1}, {"i": 0, "x": 1.0}
    )
    assert {key: x.item() for key, x in state.items()} == {"i": 3, "x": 8}
    assert ag.cond(False, lambda: {"a": 1, "b": 2}, lambda: {"b": 3, "a": 4})["a"].item() == 4


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.filterwarnings("ignore:add has been retraced")
@pytest.mark.parametrize("add", [ag.add, ag.function(ag.add), lambda c, x: ag.where(x > 0, c + x * 1, c)])
def test_a_python_number_takes_the_dtype_that_the_body_gives_it(dtype, add):
    xs = np.arange(4).astype(dtype)
    (count, total), _ = ag.scan(lambda c, x: ((c[0] + 1, add(c[1], x)), None), (0, 0), xs)
    assert_same_bits(total, xs.sum(dtype=dtype))
    assert_same_bits(count, np.int64(4))


def test_a_python_float_keeps_its_full_precision():
    def step(state, x):
        return (state[1], state[2], state[2] + x), None

    state, _ = ag.scan(step, (0.1, 0.1, 0.1), np.zeros(2))
    ag.tree.map(assert_same_bits, state, (np.float64(0.1),) * 3)
    assert_same_bits(ag.cond(True, lambda: 0.1, lambda: np.float64(1)), np.float64(0.1))
    assert_same_bits(ag.cond(True, lambda: 1, lambda: 2.5), np.float32(1))
    assert_same_bits(ag.scan(lambda c, _: (0.1, c), np.float64(0), length=2)[1], np.array([0, 0.1]))


def folded(total, x):
    return ag.scan(lambda total, x: (total + x, None), total, x)[0]


@pytest.mark.parametrize("start, dtype", [(0.1, "float64"), (0, "float32"), (0, "int32")])
@pytest.mark.parametrize(
    "add",
    [
        lambda total, x: ag.cond(x[0] >= 0, lambda: total + x[0] + x[1], lambda: total),
        lambda total, x: ag.cond(x[0] < 0, lambda total: total, lambda total: total + x[0] + x[1], total),
        folded,
        lambda total, x: ag.scan(lambda total, x: (folded(total, x), None), total, x[:, None])[0],
    ],
    ids=["cond", "operand", "scan", "two scans"],
)
def test_a_branch_or_loop_in_the_body_gives_a_python_number_its_dtype(start, dtype, add):
    xs = np.arange(4).astype(dtype).reshape(2, 2)
    (count, total), _ = ag.scan(lambda c, x: ((c[0] + 1, add(c[1], x)), None), (0, start), xs)
    assert_same_bits(total, np.dtype(dtype).type(start + 1 + 2 + 3))
    assert_same_bits(count, np.int64(2))


def test_a_python_number_stays_wide_if_a_branch_needs_that():
    def step(total, x):
        return ag.cond(x > 0, lambda: total + x, lambda: ag.asarray(0)), None

    assert_same_bits(ag.scan(step, 0, np.int8([100, 100]))[0], np.int64(200))


def test_a_python_number_cannot_have_two_dtypes():
    mixed = np.zeros(2, np.int8), np.zeros(2, np.float32)
    with pytest.raises(TypeError, match=r"result is float64 .* but float32"):
        ag.scan(lambda c, x: (ag.cond(True, lambda: x, lambda: c), None), ag.asarray(0.0), np.zeros(2))
    with pytest.raises(TypeError, match=r"result is \w+ .* in if_true, but"):
        ag.scan(lambda c, x: (c, ag.tree.map(lambda y: ag.cond(True, lambda: y, lambda: c), x)), 0, mixed)


def test_an_explicit_cast_decides_the_dtype():
    total, _ = ag.scan(lambda c, x: (ag.astype(c + x, ag.int64), None), 0, np.full(3, 100, np.int8))
    assert total.dtype is ag.int64


def test_results_are_values():
    start = ag.zeros(50)
    kept = [ag.while_loop(lambda x, n=n: x[0] < n, lambda x: x.at[0].add(1.0), start) for n in (0, 1, 2)]
    kept[0][1] = 5.0
    assert [x[0].item() for x in kept] == [0, 1, 2] and not start.numpy().any()


def test_a_fresh_lambda_compiles_nothing(own_cache):
    def run(scale, steps):
        weights = ag.full(3, scale)
        return ag.scan(lambda c, x: (c * scale + x * weights, c), ag.zeros(3), ag.ones((steps, 3)))[0]

    run(2.0, 5)
    with counting() as change:
        assert run(2.0, 5).tolist() == [62] * 3 and run(3.0, 2).tolist() == [12] * 3
        assert run(0.5, 100_000).tolist() == [1] * 3
    assert change["kernels_compiled"] == 0


def test_captures_are_read_on_each_call():
    array, settings = np.ones(2, np.float32), {"rate": 2.0}

    def step(x, _):
        return x * settings["rate"] + array, None

    batched = ag.vmap(lambda x: ag.scan(step, x, length=2)[0])
    staged, x = ag.function(lambda x: batched(x)), ag.zeros((1, 2))
    for function in staged, batched:
        array[:], settings["rate"] = 1, 2.0
        assert function(x).tolist() == function(x).tolist() == [[3, 3]]
        array[:] = 2
        assert function(x).tolist() == [[6, 6]]
        settings["rate"] = 3.0
        assert function(x).tolist() == [[8, 8]]


def test_the_ir_holds_regions_whose_size_does_not_depend_on_the_steps():
    def text(steps, stage):
        return ag.function(nested).trace(ag.TensorSpec((steps, 9))).ir(stage)

    assert text(5, "traced").count("ag.scan") == 2 and "ag.while" in text(5, "traced")
    for stage in "optimized", "buffers", "llvm":
        assert text(5, stage).count("\n") == text(10**6, stage).count("\n")


def test_what_never_changes_is_computed_before_the_loop_and_what_is_unused_is_dropped():
    def run(w, x):
        return ag.scan(lambda s, _: ((ag.exp(w) @ s[0], ag.sin(s[1])), ag.cos(s[0])), (x, x), length=3)[0][0]

    text = ag.function(run).trace(ag.ones((2, 2)), ag.ones(2)).ir("optimized")
    assert text.index("ag.exp") < text.index("ag.scan") and "ag.sin" not in text and "ag.cos" not in text


X = ag.zeros((2, 3))
MISMATCHES = {
    "result is float32 of shape (2, 3) in if_true, but float32 of shape (3,) in if_false": lambda: ag.cond(
        True, lambda: X, lambda: X[0]
    ),
    "result['a'][1] is float32 of shape (2, 3) in if_true, but int8 of shape (2, 3) in": lambda: ag.cond(
        True, lambda: {"a": [X, X]}, lambda: {"a": [X, X.astype(ag.int8)]}
    ),
    "result is a tuple of length 2 in if_true, but float32 of shape (2, 3) in": lambda: ag.cond(
        True, lambda: (X, X), lambda: X
    ),
    "result is None in if_true, but the Python int 1 in if_false": lambda: ag.cond(
        True, lambda: None, lambda: 1
    ),
    "result is the Python float 0.5 in if_true, but int64 of shape ()": lambda: ag.cond(
        True, lambda: 0.5, lambda: ag.asarray(1)
    ),
    "state.place.y is float32 of shape (2, 3) at the start, but float64 of shape (2, 3) after": lambda: (
        ag.while_loop(lambda s: False, lambda s: Walker(Point(X, X.astype(ag.float64))), Walker(Point(X, X)))
    ),
    "state is a dict with the keys ['a'] at the start, but a dict with the keys ['b']": lambda: ag.while_loop(
        lambda s: False, lambda s: {"b": X}, {"a": X}
    ),
    "carry is float32 of shape () at the start, but float32 of shape (3,) after": lambda: ag.scan(
        lambda c, x: (c + x, None), 0.0, X
    ),
    "carry[0] is int64 of shape () at the start, but float32 of shape () after": lambda: ag.scan(
        lambda c, x: ([c[0] / 2], None), [ag.asarray(1)], X
    ),
    "the body must return a pair (carry, y), not float32 of shape (3,)": lambda: ag.scan(
        lambda c, x: x, X[0], X
    ),
    "the predicate must be one bool, not bool of shape (2, 3)": lambda: ag.cond(X > 0, lambda: 1, lambda: 2),
    "the condition must be one bool, not None": lambda: ag.while_loop(lambda s: None, lambda s: s, X),
    "state[1] is a str, but must be a tensor": lambda: ag.while_loop(lambda s: False, lambda s: s, (X, "a")),
    "if_false must be a function, not float32": lambda: ag.cond(True, lambda: X, X),
    "len(xs[0]) is 2, len(xs[1]) is 3": lambda: ag.scan(lambda c, x: (c, x), 0, (X, X.T)),
    "length is 5, len(xs) is 2": lambda: ag.scan(lambda c, x: (c, x), 0, X, length=5),
    "neither xs nor length": lambda: ag.scan(lambda c, x: (c, x), 0),
    "length is -1": lambda: ag.scan(lambda c, x: (c, x), 0, length=-1),
    "xs[0] is int64 of shape (), which has no rows": lambda: ag.scan(lambda c, x: (c, x), 0, [1, 2]),
}


@both_ways
@pytest.mark.parametrize("message", MISMATCHES)
def test_an_error_names_the_leaf_both_types_and_the_line(message, stage):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)) as caught:
        stage(MISMATCHES[message])()
    assert f"(at {__file__}:" in str(caught.value) and ag.executing_eagerly()


def test_a_value_cannot_leave_its_region():
    leaked = []

    def leak(_, x):
        y = x + 1
        with ag.init_scope():
            leaked.append(y)
        return None, None

    ag.scan(leak, None, X)
    with pytest.raises(ag.errors.TraceError, match="outside that trace"):
        leaked[0] + 1


def test_a_body_may_make_a_variable_only_if_it_keeps_it():
    kept = []

    def lazy(c, _):
        kept.extend([] if kept else [ag.Variable(0)])
        return c + kept[0].assign_add(1), None

    assert ag.scan(lazy, 0, length=3)[0].item() == 6 and kept[0].item() == 3
    with pytest.raises(ag.errors.TraceError, match="Variable on each call"):
        ag.scan(lambda c, _: (c + ag.Variable(1), None), 0, length=3)


@both_ways
def test_callbacks_see_control_flow_and_can_replace_its_outputs(stage):
    seen = []

    def double(op_type, inputs, attrs, outputs, op_name=None, graph=None):
        seen.append(op_type)
        return [x * 2 for x in outputs] if op_type in ("cond", "while_loop", "scan") else None

    def run(x):
        chosen = ag.cond(True, ag.negative, ag.abs, x)
        looped = ag.while_loop(lambda s: False, ag.positive, chosen)
        return ag.scan(lambda c, _: (c, None), looped, length=1)[0]

    x = ag.asarray(1.0)
    with ag.op_callback(double), ag.GradientTape() as tape:
        tape.watch(x)
        y = stage(run)(x)
    assert seen[:6] == ["negative", "abs", "cond", "positive", "while_loop", "scan"]
    assert y.item() == tape.gradient(y, x).item() == -8


def test_check_numerics_names_the_op_in_the_body():
    with ag.debug.check_numerics(), pytest.raises(ag.errors.NumericsError, match="result of log"):
        ag.scan(lambda c, _: (ag.log(c), None), 10.0, length=5)


def test_a_length_must_fit_int64():
    with pytest.raises(OverflowError, match="scan: the length"):
        ag.scan(lambda c, x: (c, x), 0, length=2**63)


def test_with_run_functions_eagerly_the_state_holds_tensors_too():
    def run():
        def step(state, _):
            time, is_odd, _ = state
            return (time + 0.1, ~is_odd, 0.1), ag.astype(is_odd, ag.int8)

        clock = ag.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 0.1, s[1] + 1), (0.0, 0))
        return clock, ag.scan(step, (0.0, False, np.float64(0)), length=10)

    expected = run()
    with ag.run_functions_eagerly():
        ag.tree.map(assert_same_bits, run(), expected)


def test_with_run_functions_eagerly_a_body_is_plain_python():
    with ag.run_functions_eagerly():
        assert (
            ag.while_loop(lambda n: n > 1, lambda n: n // 2 if n % 2 == 0 else n + 1, np.int64(11)).item()
            == 1
        )
