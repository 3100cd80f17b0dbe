"""Writes that would be lost are refused, and those that would not keep working."""

import copy
import gc
import pickle
import random
import re
import sys
import weakref

import numpy as np
import pytest
from support import both_ways, counting

import agog as ag
from agog.errors import TraceError

CURE = r"x\[0, 1\] = 5.*\.copy\(\)"
TWICE = range(2)  # by the slow path, and then by the fast

VIEWS = {
    "row": lambda x: x[0],
    "slice": lambda x: x[:, 1:],
    "ellipsis": lambda x: x[..., None],
    "NumPy int": lambda x: x[np.int32(1)],
    "tensor int": lambda x: x[ag.asarray(1)],
    "iteration": lambda x: next(iter(x)),
    "reshape": lambda x: x.reshape(-1),
    "T": lambda x: x.T,
    "mT": lambda x: x.mT,
    "moveaxis": lambda x: ag.moveaxis(x, 0, 1),
    "expand_dims": lambda x: ag.expand_dims(x, axis=0),
    "squeeze": ag.squeeze,
    "flip": ag.flip,
    "split": lambda x: ag.split(x, 2)[1],
    "unstack": lambda x: ag.unstack(x)[1],
    "diagonal": ag.linalg.diagonal,
    "dynamic_slice": lambda x: ag.dynamic_slice(x, 1, 1),
    "real": lambda x: x.real,
    "a chain of temporaries": lambda x: x.T.reshape(-1)[1:][::2],
}
COPIES = {
    "copy": lambda x: x[0].copy(),
    "reshape": lambda x: ag.reshape(x, -1, copy=True),
    "list": lambda x: x[[0]],
    "array": lambda x: x[:, ag.asarray([0, 1])],
    "mask": lambda x: x[np.array([True, False])],
    "bool": lambda x: x[True],
    "take": lambda x: ag.take(x, 0, axis=0),
    "sum": lambda x: x[0] + 0,
    "asarray": ag.asarray,
    "imag": lambda x: x.imag,
}


def fill(part):
    part[0] = 5


def cited_lines(error):
    """The source of each line of this file that a message cites."""
    with open(__file__) as file:
        lines = file.readlines()
    return [lines[int(at) - 1].strip() for at in re.findall(r"test_writes\.py:(\d+)", str(error.value))]


@both_ways
@pytest.mark.parametrize("view", VIEWS)
def test_a_tensor_cannot_be_used_after_a_write_to_its_view(stage, view):
    def f():
        x = ag.zeros((2, 2))
        part = VIEWS[view](x)
        part[0] = 5
        return x + 1

    for _ in TWICE:
        with pytest.raises(TypeError, match=CURE) as error:
            stage(f)()
        assert cited_lines(error) == ["return x + 1", "part[0] = 5"]


@both_ways
@pytest.mark.parametrize("view", VIEWS)
def test_a_write_to_a_view_of_a_variable_is_refused_at_once(stage, view):
    v = ag.Variable(ag.zeros((2, 2)))
    for f in (lambda: fill(VIEWS[view](v)), lambda: stage(lambda v: fill(VIEWS[view](v)))(v)) * 2:
        with pytest.raises(TypeError, match=CURE) as error:
            stage(f)()
        assert cited_lines(error) == ["part[0] = 5"]
    assert v.tolist() == [[0, 0], [0, 0]]


@both_ways
@pytest.mark.parametrize("made", COPIES)
def test_a_write_to_a_copy_leaves_the_original_usable(stage, made):
    def f():
        x = ag.zeros((2, 2))
        part = COPIES[made](x)
        part[0] = 5
        return x, part.max()

    for _ in TWICE:
        x, greatest = stage(f)()
        assert (x.tolist(), greatest.item()) == ([[0, 0], [0, 0]], 5)


READS = {
    "operator": lambda x: 1 - x,
    "in place": lambda x: x.__iadd__(1),
    "list operand": lambda x: ag.stack([x]),
    "index": lambda x: x[0],
    "assignment": fill,
    "value": lambda x: ag.Variable(x),
    "tolist": lambda x: x.tolist(),
    "NumPy": np.sum,
    "DLPack": np.from_dlpack,
    "repr": repr,
    "format": format,
    "pickle": pickle.dumps,
    "deepcopy": copy.deepcopy,
    "argument": ag.function(lambda x: x + 1),
    "capture": lambda x: ag.function(lambda: x + 1)(),
    "vmap": ag.vmap(ag.sum),
    "grad": ag.grad(ag.sum),
}


@pytest.mark.parametrize("read", READS)
def test_every_use_of_a_stale_tensor_is_refused(read):
    x = ag.zeros((2, 2))
    READS[read](x)
    fill(x[0])
    for _ in TWICE:
        with pytest.raises(TypeError, match=CURE):
            READS[read](x)
    assert (x.shape, x.dtype) == ((2, 2), ag.float32)


def test_a_staged_function_sees_that_its_capture_went_stale():
    x = ag.zeros((2, 2))
    total = ag.function(lambda: x.sum())
    assert total() == total() == 0
    fill(x[0])
    with pytest.raises(TypeError, match=CURE):
        total()


@pytest.mark.parametrize("scope", [ag.async_scope, lambda: ag.op_callback(lambda *_, **__: None)])
def test_views_are_tracked_off_the_fast_path(scope):
    with scope():
        x = ag.zeros((2, 2))
        fill(x[0])
        with pytest.raises(TypeError, match=CURE):
            x + 1


@both_ways
def test_a_loop_over_rows_is_refused(stage):
    def f():
        x = ag.zeros((2, 2))
        for row in x:
            row[0] = 5

    with pytest.raises(TypeError, match=CURE):
        stage(f)()


@both_ways
def test_a_write_cannot_be_looked_for_in_another_view_or_in_a_base_between(stage):
    def in_another_view():
        x = ag.zeros((2, 2))
        flat = x.reshape(-1)
        fill(x[0])
        return flat

    def in_a_view_of_a_dead_view():
        x = ag.zeros((2, 2))
        turned = x.T
        row, turned = turned[0], turned.T
        fill(row)
        return turned

    def between():
        matrix = ag.zeros(4).reshape(2, 2)
        fill(matrix[0])
        return matrix + 1

    for f in in_another_view, in_a_view_of_a_dead_view, between:
        with pytest.raises(TypeError, match=CURE):
            stage(f)()


@both_ways
def test_a_view_may_be_written_if_its_base_is_not_used_again(stage):
    def f():
        of_temporary = ag.zeros(4).reshape(2, 2)
        of_temporary[0] = 1
        rebound = ag.zeros(4)
        rebound = rebound.reshape(2, 2)
        rebound[0] = 2
        unread = ag.zeros(4)
        kept = unread.reshape(2, 2)
        kept[0] = 3
        kept[1] = 4
        first, second = ag.zeros((2, 2))
        first[0], second[1] = 5, 6
        return ag.concat([of_temporary, rebound, kept, first, second], axis=None)

    for _ in TWICE:
        assert stage(f)().tolist() == [1, 1, 0, 0, 2, 2, 0, 0, 3, 3, 4, 4, 5, 0, 0, 6]


def test_a_failed_write_leaves_the_base_usable():
    x = ag.zeros((2, 2))
    row = x[0]
    with pytest.raises(IndexError):
        row[2] = 5
    assert x.sum() == 0


@both_ways
def test_gradients_reach_a_base_that_went_stale(stage):
    def loss(x):
        with ag.GradientTape() as tape:
            tape.watch(y := x * 1)
            flat = y.reshape(-1)
            flat[0] = 0
            total = ag.sum(flat.copy() * 3)
        return tape.gradient(total, y)

    assert stage(loss)(ag.ones((2, 2))).tolist() == [[0, 3], [3, 3]]


@pytest.mark.parametrize(
    "transform",
    [ag.function, ag.vmap, ag.checkpoint, lambda f: lambda x: ag.cond(ag.asarray(True), f, f, x)],
    ids=["function", "vmap", "checkpoint", "cond"],
)
def test_a_trace_cannot_write_a_view_of_what_it_is_passed_or_captures(transform):
    x = ag.zeros((2, 2, 2))
    for f in lambda passed: fill(passed[0]), lambda _: fill(x[0]):
        with pytest.raises(TraceError, match=CURE):
            transform(f)(x)
    assert x.sum() == 0


@both_ways
@pytest.mark.parametrize("made", [*VIEWS.values(), *COPIES.values()][::3])
def test_a_write_to_any_temporary_is_refused(stage, made):
    def f():
        x = ag.zeros((2, 2))
        made(x)[0] = 5

    with pytest.raises(TypeError, match=CURE):
        stage(f)()


def dropped_in_a_loop(x):
    for row in x:
        row += 1


def dropped_by_a_helper(x):
    def double(part):
        part *= 2

    double(x.T)


def dropped_after_more_updates(x):
    for row in x:
        row -= row.mean()
        row /= row.max()


def dropped_though_read_before(x):
    for _ in range(2):
        part = x[:1]
        part = part[:, 1:]
        part **= 2


def dropped_at_the_top_level(x):
    exec("for row in x: row += 1", {"x": x})


@both_ways
@pytest.mark.parametrize("make", [ag.asarray, ag.Variable])
@pytest.mark.parametrize("f", [f for name, f in globals().items() if name.startswith("dropped_")])
def test_an_in_place_operator_on_a_view_is_refused_if_its_result_is_dropped(stage, make, f):
    x = make(ag.ones((2, 2)))
    for _ in TWICE:
        with pytest.raises(TypeError, match=r"never read.*x\[0\] \+= 1"):
            stage(f)(x)
    assert x.sum() == 4


def used_as_a_total(x):
    total = x[0]
    for at in range(1, len(x)):
        total += x[at]
    return total


def used_on_the_next_turn(x):
    row, seen = x[0], []
    for _ in range(2):
        seen.append(row)
        row += 1
    return seen[1]


def used_by_a_handler(x):
    row = x[0]
    try:
        row += 1
        raise KeyError
    except KeyError:
        return row


def used_by_a_closure(x):
    def get():
        return row

    row = x[0]
    row += 1
    return get()


def used_by_name(x):
    row = x[0]
    row += 1
    return locals()["row"]


def used_on_the_same_line(x):
    names = {}
    exec("def f(x):\n row = x[0]; row += 1; return row", names)
    return names["f"](x)


def used_as_a_global(x):
    exec("row = x[0]; row += 1", names := {"x": x})
    return names["row"]


def used_as_an_item(x):
    y = x.copy()
    y[0] += 1
    return y[0]


def used_beside_an_element(x):
    element = x[0, 0]
    element += 1
    return x[0] + 1


@both_ways
@pytest.mark.parametrize("f", [f for name, f in globals().items() if name.startswith("used_")])
def test_an_in_place_operator_on_a_view_rebinds_the_name_if_its_result_is_used(stage, f):
    x = ag.ones((2, 2))
    for _ in TWICE:
        assert stage(f)(x).tolist() == [2, 2] and x.sum() == 4


def add_one(a):
    a += 1
    return a.sum()


def set_first(a):
    a[0] = 1
    return a.sum()


NUMPY_WRITES = {
    "+=": add_one,
    "[]=": set_first,
    "+= on a view": lambda a: add_one(a[0]),
    "[]= on a view": lambda a: set_first(a.T),
    "in a staged helper": lambda a: ag.function(add_one)(a),
    "under grad": lambda a: ag.grad(add_one)(a).sum(),
}
TRANSFORMS = {
    "function": ag.function,
    "in a tree": lambda f: lambda a: ag.function(lambda b: f(b["a"]))({"n": 1, "x": ag.ones(1), "a": a}),
    "grad": ag.grad,
    "jvp": lambda f: lambda a: ag.jvp(f, (a,), (a,)),
    "vmap": ag.vmap,
    "vmap, shared": lambda f: lambda a: ag.vmap(lambda _, a: f(a), (0, None))(ag.ones(2), a),
    "checkpoint": ag.checkpoint,
}


@pytest.mark.parametrize("write", NUMPY_WRITES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_write_to_a_numpy_argument_reaches_the_caller_or_a_private_copy_or_is_refused(transform, write):
    a, expected = np.zeros((2, 2, 2, 2))
    if transform == "vmap, shared" and write != "under grad":
        with pytest.raises(TraceError, match=r"changes an argument.*test_writes\.py"):
            TRANSFORMS[transform](NUMPY_WRITES[write])(a)
    else:
        TRANSFORMS[transform](NUMPY_WRITES[write])(a)
    if transform in ("function", "in a tree", "checkpoint"):
        NUMPY_WRITES[write](expected)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_what_is_computed_from_a_numpy_argument_may_be_written(transform):
    def f(a):
        return add_one(a * 2) + set_first(a.copy()) + add_one(a.reshape(-1)[0])

    a = np.ones((2, 2))
    on_tensors = TRANSFORMS[transform](f)(ag.asarray(a))
    ag.tree.map(np.testing.assert_array_equal, TRANSFORMS[transform](f)(a), on_tensors)
    assert a.sum() == 4


@pytest.mark.parametrize("write", ["+=", "+= on a view", "under grad", "cached helper"])
def test_a_trace_made_for_a_tensor_does_not_lose_a_write_to_a_numpy_argument(write):
    helper, x = ag.function(add_one), ag.zeros((2, 2))
    helper(x)
    f = ag.function(NUMPY_WRITES.get(write, lambda a: helper(a)))
    assert f(x) == f(x)
    a, expected = np.zeros((2, 2, 2), np.float32)
    assert f(a) == f.python_function(expected) and a.tolist() == expected.tolist()
    assert a.any() != (write == "under grad")


@pytest.mark.parametrize("make", [ag.asarray, ag.Variable])
def test_the_views_that_a_staged_function_returns_are_tracked(make):
    passed = ag.function(lambda first, x: (first + 1, x.T[0])[::-1])
    for _ in range(3):
        x, y = make(np.zeros((2, 2))), make(np.zeros((2, 2)))
        row, other = passed(x=x, first=np.ones(2))
        fill(other)
        with pytest.raises(TypeError, match=CURE):
            fill(row), x + 1
        with pytest.raises(TypeError, match=CURE):
            fill(ag.function(lambda: y[0])()), y + 1  # noqa: B023


def test_numpy_scalars_and_results_are_no_numpy_arguments():
    assert ag.function(add_one)(np.float32(1)) == 2
    assert ag.vmap(add_one)(np.ones(2)).tolist() == [2, 2]
    _, returned = ag.grad(lambda a: (a.sum(), a), has_aux=True)(np.ones(2))
    assert add_one(returned) == 4


def test_a_view_does_not_keep_its_base_alive():
    for make in ag.asarray, ag.Variable:
        gc.collect()  # Other tests' garbage must not be freed while this counts.
        with counting() as change:
            x = make(np.zeros((100, 100)))
            flat, base = x.T.reshape(-1), weakref.ref(x)  # It is a copy, so it has a buffer of its own.
            del x
        assert base() is None and change["live_bytes"] == 80_000
        flat[0] = 1
        assert flat.sum() == 1
        del flat


def test_a_chain_of_views_does_not_grow():
    def slide(steps):
        older = newer = ag.zeros(2)
        for _ in range(steps):
            older, newer = newer, newer[::-1]
        gc.collect()
        return sys.getallocatedblocks(), older

    assert -slide(2000)[0] + slide(20_000)[0] < 500


def test_bases_may_die_in_any_order():
    rng = random.Random(0)
    for _ in range(200):
        tensors, parents = {0: ag.zeros(2)}, {0: None}
        for number in range(1, 12):
            parents[number] = rng.choice(list(tensors))
            tensors[number] = tensors[parents[number]][::-1]
            while len(tensors) > 1 and rng.random() < 0.5:
                del tensors[rng.choice(list(tensors))]

        def lineage(number, parents=parents):
            return [] if number is None else [number, *lineage(parents[number])]

        written = rng.choice(list(tensors))
        bases = tensors.keys() & lineage(written)[1:]
        others = [each for each in tensors.keys() - bases if written not in lineage(each)]
        if any(bases.intersection(lineage(each)) for each in others):
            with pytest.raises(TypeError, match="other views"):
                tensors[written][0] = 1
            continue
        tensors[written][0] = 1
        for number in tensors:
            if number in bases:
                with pytest.raises(TypeError, match=CURE):
                    tensors[number].tolist()
            else:
                assert tensors[number].sum() == (number == written)
