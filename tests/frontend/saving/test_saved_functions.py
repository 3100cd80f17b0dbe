"""`ag.save_function` and `ag.load_function`: what a loaded function does, and what cannot be saved."""

import collections
import copy
import dataclasses
import inspect
import pickle

import numpy as np
import pytest
from support import assert_same_bits, counting, needs_fast_path
from support.gpus import on_every_device

import agog as ag
from agog import TensorSpec
from agog.errors import TraceError

pytest.importorskip("safetensors", reason="a saved function is a safetensors file")

PAIR = TensorSpec([2])
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Batch:
    data: object
    scale: float = 2.0


class Scaler:
    def __init__(self):
        self.gain = ag.Variable([2.0, 3.0])

    def plain(self, x):
        return self.gain * x

    @ag.function(input_signature=[PAIR])
    def staged(self, x):
        return self.gain * x

    __call__ = plain


class Lazy(ag.nn.Module):
    gain = None

    def forward(self, x):
        if self.gain is None:
            self.gain = ag.Variable([2.0, 3.0])
        return self.gain * x


def test_every_kind_of_callable_is_saved(reloaded):
    scaler = Scaler()
    found = [reloaded(f, PAIR) for f in (scaler, scaler.plain, ag.function(scaler.plain), Lazy())]
    found += reloaded(scaler.staged), reloaded(found[0]), reloaded(lambda x: found[1](x), ag.ones(2))
    for loaded in found:
        assert loaded(x=[1, 2]).tolist() == [2, 6] and list(loaded.variables) == ["gain"]
        assert loaded.input_signature == (PAIR,)
    assert [x.__name__ for x in found[:5]] == ["Scaler", "plain", "plain", "Lazy", "staged"]


@on_every_device
def test_a_model_keeps_its_results_and_gradients(reloaded):
    model = ag.nn.Sequential(ag.nn.Linear(3, 4), ag.tanh)
    x = ag.asarray([[1.0, 2, 3], [-1, 0, 0.5]])
    loaded = reloaded(model, x)
    assert list(loaded.variables) == list(model.state_dict())

    def results(f):
        with ag.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        assert y.device == x.device
        return y, *tape.gradient(y, [x, *f.parameters()])

    for ours, theirs in zip(results(loaded), results(model), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5)


def test_it_composes_with_staging_and_transforms(reloaded):
    def decay(x):
        for _ in range(40):
            x = ag.sin(x) * gain if x[0] > 0 else -x
        return x.sum()

    gain, xs = ag.Variable(1.25), ag.asarray([[1.0, 2.0], [-1.0, 0.5]])
    loaded, staged = reloaded(decay, PAIR), ag.function(decay)
    outer = ag.function(ag.vmap(ag.grad(loaded)))
    assert_same_bits(outer(xs), ag.function(ag.vmap(ag.grad(staged)))(xs))
    assert_same_bits(reloaded(ag.grad(decay), PAIR)(xs[0]), ag.function(ag.grad(decay))(xs[0]))
    loaded.variables["gain"].assign(0.0)
    assert outer(xs).tolist() == [[0, 0]] * 2 and gain == 1.25


@pytest.mark.parametrize("dtype", [ag.bool, ag.uint8, ag.int64, ag.bfloat16, ag.complex64, ag.complex128])
def test_weights_of_any_dtype_and_layout(reloaded, dtype):
    view, empty = ag.asarray([[0, 1, 2], [3, 0, 5]]).astype(dtype).T[::-1], ag.zeros((0, 2), dtype)
    scalar = ag.Variable(ag.ones((), dtype))
    for ours, theirs in zip(reloaded(lambda: (view, empty, scalar))(), (view, empty, scalar), strict=True):
        assert (type(ours), ours.dtype, ours.shape) == (ag.Tensor, dtype, theirs.shape)
        assert ours.tolist() == theirs.tolist()


def test_numpy_code_and_its_captures(reloaded):
    def smooth(a):
        b = np.zeros(3)
        b[1:] = a[1:] * table
        return b, float(a[0])

    table, a = np.array([0.1, 0.2]), np.array([0.1, 2, 3])
    loaded, expected = reloaded(smooth, a), smooth(a)
    table[:] = 0
    assert_same_bits(loaded(a)[0], expected[0])
    assert loaded(a)[1].item() == 0.1


def test_an_example_is_not_mistaken_for_a_capture(reloaded):
    tensor, variable, array = ag.ones(2), ag.Variable(ag.ones(2)), np.ones(2, np.float32)
    loaded = reloaded(
        lambda a, b, c, d: a + b + c + d + tensor + variable + array, tensor, tensor, variable, array
    )
    assert loaded([10, 0], [100, 0], [1000, 0], [10000, 0]).tolist() == [11113, 3]


def test_trees_and_static_values(reloaded):
    def f(batch, more, mode="sum"):
        total = batch.data * batch.scale + more["a"] - more[1, 2][0]
        return {"total": total, 0.5: [Point(total, None), (mode, -0.0, 1j, ag.int8, True)], "b": Batch(total)}

    loaded = reloaded(f, Batch(PAIR), {"a": PAIR, (1, 2): (PAIR, None)}, "sum")
    assert list(inspect.signature(loaded).parameters) == ["batch", "more", "mode"]
    result = loaded(more={(1, 2): [[1, 1], None], "a": np.array([10, 20])}, batch=Batch([1, 2]))
    point, statics = result[0.5]
    assert result["total"].tolist() == point.x.tolist() == result["b"].data.tolist() == [11, 23]
    assert repr(statics) == "('sum', -0.0, 1j, int8, True)" and point.y is None
    assert type(point).__name__ == "Point" and type(point) is not Point and result["b"].scale == 2

    more = {"a": [0, 0], (1, 2): ([0, 0], None)}
    for arguments, message in [
        ((Batch([1, 2], 3.0), more), r"saved for 2.0 as batch.scale, but got 3.0 \(at .*test_saved"),
        ((Batch([1, 2]), more, "mean"), "saved for 'sum' as mode, but got 'mean'"),
        ((Batch([1, 2]), {"a": [0, 0]}), r"as more, but got a dict with \['a'\]"),
        ((Batch([1, 2]),), "missing a required argument: 'more'"),
    ]:
        with pytest.raises(TypeError, match=message):
            loaded(*arguments)


def test_arguments_are_checked(reloaded):
    loaded = reloaded(lambda x, i: x[i], PAIR, TensorSpec([], ag.int32))
    assert loaded(np.array([1.0, 2.0]), 1).item() == loaded(ag.Variable([1.0, 2.0]), np.int64(-1)).item() == 2
    for arguments, error, message in [
        ((ag.ones(3), 0), ValueError, r"saved for float32\[2\] as x, but got the shape \[3\]"),
        ((np.ones((1, 2), np.float32), 0), ValueError, r"the shape \[1, 2\]"),
        ((ag.ones(2, ag.float64), 0), TypeError, "tensors are not cast"),
        (([1, 2], 0.5), TypeError, "could lose values"),
        (("ab", 0), TypeError, "as x, but got a str"),
        (([1, 2], 2), IndexError, r"index 2 is out of bounds .*\(at test_saved_functions.py:\d+\)"),
    ]:
        with pytest.raises(error, match=message):
            loaded(*arguments)


@needs_fast_path
def test_repeated_calls_take_the_fast_path_however_they_are_written(reloaded):
    gain = ag.Variable(10.0)
    loaded = reloaded(
        lambda x, d: {"y": gain * x + d["a"] - d["b"].x}, PAIR, {"a": PAIR, "b": Point(PAIR, 1)}
    )
    one, two, five = ag.ones(2), ag.full(2, 2.0), np.full(4, 5, np.float32)[::2]
    calls = [
        (lambda: loaded(one, {"a": one, "b": Point(one, 1)}), 10),
        (lambda: loaded(one, {"a": two, "b": Point(five, 1)}), 7),
        (lambda: loaded(one, {"b": Point(two, 1), "a": five}), 13),
        (lambda: loaded(d={"b": Point(one, 1), "a": one}, x=one), 10),
        (lambda: loaded(d={"b": Point(one, 1), "a": five}, x=two), 24),
        (lambda: loaded([3, 3], {"a": two, "b": Point(one, 1)}), 31),
    ]
    for _ in range(2):
        with counting() as change:
            assert [call()["y"].tolist() for call, _ in calls] == [[y, y] for _, y in calls]
    assert change["slow_path_calls"] == 0


@on_every_device
def test_it_writes_its_own_variables(reloaded, tmp_path):
    def tick():
        count.assign_add(1)
        return count

    count = ag.Variable(5)
    loaded = reloaded(tick)
    twice = ag.function(lambda: (loaded(), loaded()))
    assert [x.item() for x in (loaded(), loaded(), *twice(), *twice())] == [6, 7, 8, 9, 10, 11]
    assert count.item() == 5 and ag.load_function(tmp_path / "f.safetensors")().item() == 6
    assert [f().item() for f in (reloaded(loaded), copy.deepcopy(loaded), loaded)] == [12] * 3


def test_statistics_and_the_random_stream_go_on_as_in_the_original(reloaded):
    model, x = ag.nn.Sequential(ag.nn.BatchNorm(2), ag.nn.Dropout(0.5)), ag.arange(16.0).reshape(8, 2)
    loaded, results = reloaded(model, x), []
    for f in ag.function(model), loaded:
        ag.random.seed(3)
        results.append([f(x).tolist(), f(x).tolist(), ag.random.uniform(()).item()])
    assert results[0] == results[1] and results[0][0] != results[0][1]
    assert {k: v.tolist() for k, v in loaded.variables.items()} == {
        k: v.tolist() for k, v in model.state_dict().items()
    }
    assert [x.name for x in loaded.parameters()] == ["0.weight", "0.bias"]


def test_a_module_finds_its_variables(reloaded):
    loaded = reloaded(Scaler(), PAIR)
    model = ag.nn.Sequential(loaded)
    assert [name for name, _ in model.named_parameters()] == ["0.gain"]
    twin = copy.deepcopy(model)
    twin.load_state_dict({"0.gain": ag.zeros(2)})
    assert twin(ag.ones(2)).tolist() == [0, 0] and model(ag.ones(2)).tolist() == [2, 3]
    model.to(ag.float16)
    with pytest.raises(TypeError, match="saved with gain as tensor<2xf32>, but that has become"):
        model(ag.ones(2))
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(loaded)


def test_op_callbacks_see_one_op(reloaded):
    loaded, seen = reloaded(Scaler(), PAIR), []
    with ag.op_callback(lambda op_type, *_, **__: seen.append(op_type)):
        loaded([1, 2])
    assert seen == ["Scaler"]


@ag.custom_gradient
def rounded(x):
    return ag.round(x), lambda gradient: gradient


def test_a_rule_that_no_gradient_reaches_and_a_users_op_are_saved(reloaded):
    cube = ag.extend.primitive("saving.cube")(lambda x: x * x * x)
    loaded = reloaded(lambda x: (cube(x) + ag.stop_gradient(rounded(x))).sum(), PAIR)
    value, gradient = ag.value_and_grad(loaded)(ag.asarray([1.0, 2.0]))
    assert value == 12 and gradient.tolist() == [3, 12] and "saving.cube" not in str(loaded.graph)


class Logger:
    def __init__(self):
        self.log = []

    @ag.function
    def appends(self, x):
        self.log.append(x)  # here


TABLE, CALLS = np.ones(2, np.float32), {"count": 0}


def prints(x):
    ag.debug.print(x)  # here


def calls_back_in_a_branch(x):
    if x[0] > 0:
        ag.debug.callback(print, x)  # here


def raises_with_a_value(x):
    if x[0] > 0:
        raise ValueError(f"{x[0]} is positive")  # here


def has_a_rule_in_a_loop(x):
    return ag.fori_loop(0, 3, lambda _, x: rounded(x), x)  # here


def communicates(x):
    return ag.distributed.all_reduce(x)  # here


def counts(x):
    CALLS["count"] += 1  # here


def writes_its_argument(x):
    x += 1  # here


def writes_a_capture(x):
    TABLE[0] = x[0]  # here


@pytest.mark.parametrize(
    ("f", "spec", "message"),
    [
        (prints, PAIR, "calls Python for `print`"),
        (calls_back_in_a_branch, PAIR, "calls Python for `callback`"),
        (raises_with_a_value, PAIR, "raises an error that Python must make"),
        (has_a_rule_in_a_loop, PAIR, "has the custom gradient of rounded"),
        (communicates, PAIR, "has the collective ag.all_reduce_sum"),
        (counts, PAIR, r"stores to CALLS\['count'\]"),
        (Logger().appends, PAIR, "stores to self.log"),
        (writes_its_argument, TABLE, "writes to a NumPy array that is an argument"),
        (writes_its_argument, ag.Variable(1.0), "writes a Variable that is an argument"),
        (writes_a_capture, TABLE, "writes to a NumPy array that it captures"),
    ],
    ids=lambda x: x.split()[0] if isinstance(x, str) else "",
)
def test_what_a_file_cannot_hold_is_refused_at_its_line(tmp_path, f, spec, message):
    lines, first = inspect.getsourcelines(f)
    line = first + next(at for at, text in enumerate(lines) if text.endswith("# here\n"))
    with pytest.raises(TraceError, match=rf"cannot be saved, because it {message}.*functions.py:{line}\)"):
        ag.save_function(tmp_path / "f.safetensors", f, spec)
    assert list(tmp_path.iterdir()) == [] and TABLE.tolist() == [1, 1] and CALLS == {"count": 0}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((lambda x: x[x > 0], PAIR), TraceError, "a result whose size depends on data"),
        ((lambda x: [x, object()], PAIR), TraceError, r"result\[1\] is a object, which a saved function"),
        ((lambda x: f"{x!r}", PAIR), TraceError, "makes text from a traced value"),
        ((lambda x, f: f(x), PAIR, abs), TraceError, "f is a builtin_function_or_method"),
        ((lambda d: d.update(y=1), {"x": PAIR}), TraceError, "changes its argument d"),
        ((lambda x: x * ag.Variable(1.0), PAIR), TraceError, "a new ag.Variable on each call"),
        ((ag.exp,), TypeError, "needs a spec for each parameter of exp"),
        ((ag.exp, PAIR, PAIR), TypeError, "too many positional arguments"),
        ((3, PAIR), TypeError, "needs something callable, not int"),
    ],
)
def test_other_mistakes(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        ag.save_function(tmp_path / "f.safetensors", *arguments)
