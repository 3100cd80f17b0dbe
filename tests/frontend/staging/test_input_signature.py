"""`input_signature`: what it accepts, what it says otherwise, and that a new size compiles nothing."""

import collections
import copy
import functools
import gc
import pickle
import sys

import numpy as np
import pytest
from support import counting, needs_fast_path, run_python

import agog as ag
from agog.ir.interpreter import interpret

Spec = ag.TensorSpec
ROWS, VECTOR, NUMBER = Spec((None, 3)), Spec((None,)), Spec(())
Pair = collections.namedtuple("Pair", "left right")

pytestmark = pytest.mark.filterwarnings("error")


def taking(*specs):
    return ag.function(lambda x: x, input_signature=specs)


def scaled(x, scale=2, power=1):
    return x**power * scale


@ag.function(input_signature=[VECTOR])
def doubled(x):
    return x * 2


class Model:
    def __init__(self, weight):
        self.weight = ag.Variable(weight)

    @ag.function(input_signature=[VECTOR])
    def apply(self, x):
        return x * self.weight

    @ag.function(input_signature=[NUMBER])
    def shift(this, x):
        return x + this.weight

    @staticmethod
    @ag.function(input_signature=[VECTOR])
    def negate(x):
        return -x

    @classmethod
    @ag.function(input_signature=[VECTOR])
    def halve(cls, x):
        return x / 2


def test_every_spelling_of_a_call_shares_a_trace():
    f = ag.function(scaled, input_signature=[VECTOR, NUMBER])
    for _ in range(2):
        assert f([1, 2]).tolist() == [2, 4]
        assert f(np.float64([1, 2]), 3).tolist() == [3, 6]
        assert f(scale=0.5, x=ag.asarray([1.0, 2.0])).tolist() == [0.5, 1]
        assert f(range(2), np.int8(4)).dtype == ag.float32
    assert f.trace_count == 1 and f.input_signature == (VECTOR, NUMBER)
    assert f([1, 2], power=2).tolist() == [2, 8] and f.trace_count == 2


def test_parameters_of_other_kinds():
    f = ag.function(lambda x=1, /, *rest: sum(rest, x), input_signature=[NUMBER] * 3)
    assert f(1, 2, 3).item() == 6 and f(4, 5, 6).item() == 15 and f.trace_count == 1
    with pytest.raises(TypeError, match=r"argument rest\[1\], but got nothing"):
        f(1, 2)
    assert ag.function(lambda x=1, /: x, input_signature=[NUMBER])().dtype == ag.float32

    wrapper = functools.wraps(scaled)(lambda *args, **kwargs: scaled(*args, **kwargs) + 1)
    assert ag.function(wrapper, input_signature=[VECTOR])(x=[1]).tolist() == [3]


def test_trees():
    f = taking({"pair": Pair(NUMBER, [VECTOR, Spec((), ag.int32)]), "absent": None})
    result = f({"absent": None, "pair": Pair(1, ([2, 3], 4))})["pair"]
    assert [x.dtype for x in ag.tree.leaves(result)] == [ag.float32, ag.float32, ag.int32]
    assert result.right[0].tolist() == [2, 3]
    with pytest.raises(ValueError, match=r"argument x\['pair'\].right\[0\], but got 2"):
        f({"absent": None, "pair": Pair(1, (2, 4))})
    with pytest.raises(TypeError, match=r"wants the keys \['pair', 'absent'\] .* got the keys \['pair'\]"):
        f({"pair": None})
    with pytest.raises(TypeError, match=r"wants None for the argument x\['absent'\], but got 1"):
        f({"absent": 1, "pair": result})


def test_methods_leave_out_self():
    first, second = Model(2.0), Model(3.0)
    assert first.apply([1]).tolist() == [2] and second.apply(x=[1, 2]).tolist() == [3, 6]
    assert (
        Model.apply(first, [2]).tolist() == ag.function(first.apply.python_function, [VECTOR])([2]).tolist()
    )
    assert first.shift(1).item() == first.shift.trace()(1).item() == 3
    assert first.negate([1]).tolist() == [-1] and Model.halve([1]).tolist() == [0.5]
    assert first.apply.input_signature == (VECTOR,)


def test_a_variable_can_be_written():
    v = ag.Variable([1.0, 2.0])
    ag.function(lambda v, x: v.assign_add(x), input_signature=[VECTOR, NUMBER])(v, 1)
    assert v.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        ([True], ag.float32, [1]),
        ([], ag.int32, []),
        ([0.1], ag.float64, [0.1]),
        ([2**63 + 1, 0], ag.uint64, [2**63 + 1, 0]),
        (np.int64([0, 255]), ag.uint8, [0, 255]),
        (np.float16([0.5]), ag.float32, [0.5]),
        (np.array([1.5], ">f4"), ag.float32, [1.5]),
        ([np.float64(1), 2], ag.float32, [1, 2]),
        ([ag.asarray(1.0), 2.0], ag.float32, [1, 2]),
    ],
)
def test_data_is_converted(data, dtype, expected):
    result = taking(Spec((None,), dtype))(data)
    assert result.dtype == dtype and result.tolist() == expected


@pytest.mark.parametrize(
    ("spec", "data", "error", "passed"),
    [
        (ROWS, ag.ones((2, 4)), ValueError, "a float32[2, 4] Tensor"),
        (ROWS, np.ones(3), ValueError, "a float64[3] ndarray"),
        (ROWS, [[1, 2]], ValueError, "a list of length 1, of shape (1, 2)"),
        (ROWS, [[1, 2, 3], [4]], ValueError, "a list of length 2"),
        (ROWS, ag.ones((2, 3), ag.float64), TypeError, "a float64[2, 3] Tensor"),
        (ROWS, None, TypeError, "None"),
        (NUMBER, "1", TypeError, "'1'"),
        (VECTOR, ["1"], TypeError, "a list of length 1"),
        (VECTOR, np.ones(2, complex), TypeError, "a complex128[2] ndarray"),
        (Spec((), ag.int32), 2.0, TypeError, "2.0"),
        (Spec((), ag.bool), 1, TypeError, "1"),
        (Spec((2,), ag.int64), [1, 2.5], TypeError, "a list of length 2"),
        (Spec((2,), ag.int64), np.ones(2, "f"), TypeError, "a float32[2] ndarray"),
        (Spec((), ag.int8), 128, ValueError, "128"),
        (Spec((1,), ag.uint8), np.int64([-1]), ValueError, "a int64[1] ndarray: -1 is out of bounds"),
    ],
)
def test_a_mismatch_names_the_argument_both_types_and_the_line(spec, data, error, passed):
    with pytest.raises(error) as caught:
        taking(spec)(data)
    message, line = str(caught.value), sys._getframe().f_lineno - 1
    assert f"wants {spec.dtype}{list(spec.shape)} for the argument x, but got {passed}" in message
    assert f"{__file__}:{line}" in message


def test_a_warm_call_does_not_excuse_a_later_one():
    f = taking(Spec((1,), ag.int8))
    for _ in range(2):
        assert f(np.int64([1])).tolist() == [1]
    with pytest.raises(ValueError, match="300 is out of bounds"):
        f(np.int64([300]))
    with pytest.raises(TypeError, match="tensors are not cast"):
        f(ag.asarray([1]))
    with pytest.raises(TypeError, match="mask"):
        f(np.ma.array([1], mask=[True]))


def test_it_holds_when_run_eagerly_and_inside_a_trace():
    with ag.run_functions_eagerly():
        assert doubled([1]).dtype == ag.float32
        with pytest.raises(ValueError, match="input_signature"):
            doubled([[1]])
    captured = np.float64([1])
    outer = ag.function(lambda: doubled(captured) + doubled([1]))
    assert outer().tolist() == [4]
    captured[0] = 5
    assert outer().tolist() == [12]
    with pytest.raises(ValueError, match="input_signature"):
        ag.function(lambda x: doubled(x))(ag.ones((1, 1)))


@pytest.mark.parametrize(
    ("function", "signature", "message"),
    [
        (lambda x: x, VECTOR, "is a list"),
        (lambda x: x, [(None, 3)], "only ag.TensorSpecs, not 3"),
        (lambda x, *, y: x, [VECTOR, VECTOR], r"2 entries, .* \(x\)"),
        (lambda self, x: x, [VECTOR, VECTOR], r"2 entries, .* \(x\) after self"),
    ],
)
def test_a_signature_that_does_not_fit_is_an_error_at_once(function, signature, message):
    with pytest.raises(TypeError, match=message):
        ag.function(input_signature=signature)(function)


def test_a_spec_says_how_to_write_an_unknown_size():
    with pytest.raises(ValueError, match="varies is None"):
        Spec((-1, 3))
    with pytest.raises(TypeError, match="needs a rank"):
        Spec(None)


def test_trace():
    f = ag.function(scaled, input_signature=[Spec((2,)), NUMBER])
    assert f.trace()([1, 2], 3).tolist() == [3, 6] and f.trace_count == 1
    assert f.trace(power=2)([1, 2], power=2).tolist() == [2, 8]
    assert doubled.trace(Spec((4,))).graph.outputs[0].shape == (4,)
    for trace in doubled.trace, lambda: doubled.trace(VECTOR), lambda: ag.function(scaled).trace(VECTOR):
        with pytest.raises(ValueError, match=r"needs concrete sizes, but the argument x is float32\[None\]"):
            trace()
    with pytest.raises(ValueError, match="input_signature wants"):
        f.trace(Spec((3,)))


def test_new_sizes_give_no_warning_even_beside_a_flag_or_a_capture():
    settings = {"training": False}
    f = ag.function(lambda x, flag: x * flag * settings["training"], input_signature=[VECTOR])
    for size in range(1, 9):
        for settings["training"] in False, True:
            assert f(ag.ones(size), size % 2).tolist() == [size % 2 * settings["training"]] * size
    assert f.trace_count <= 6


@pytest.mark.parametrize("sizes", [[2] * 6, range(6)], ids=["one size", "many"])
def test_another_cause_of_retraces_still_warns(sizes):
    f = ag.function(scaled, input_signature=[VECTOR])
    with pytest.warns(UserWarning, match="the argument scale changed"):
        for scale, size in enumerate(sizes):
            f(ag.ones(size), complex(scale))


@needs_fast_path
def test_warm_calls_take_the_fast_path():
    f, model = ag.function(scaled, input_signature=[VECTOR, NUMBER]), Model(2.0)

    def calls(scale):
        for x in ag.ones(2), ag.ones(5), np.ones(3, "f"), np.ones(3), [1, scale]:
            f(x), f(x, scale), f(x=x, scale=scale), model.apply(x)

    calls(1.0)
    with counting() as change:
        calls(2.0)
    assert change["slow_path_calls"] == 0


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_a_copy_keeps_the_signature(clone):
    for f in doubled, ag.function(scaled, input_signature=[VECTOR]), Model(2.0).apply:
        assert clone(f)([1]).tolist() == [2]
        with pytest.raises(ValueError, match="input_signature"):
            clone(f)([[1]])


def test_memory_levels_off_over_many_sizes(monkeypatch):
    monkeypatch.setattr("agog.frontend.staging.cache.MAX_KEYS", 8)
    f = taking(VECTOR)

    def traces_alive_after(sizes):
        for size in sizes:
            assert f(np.ones(size, "f")).shape == (size,)
        gc.collect()
        return sum(type(x).__name__ == "Graph" and x.name == "<lambda>" for x in gc.get_objects())

    assert traces_alive_after(range(20)) >= traces_alive_after(range(20, 100))


WEIGHTS = [np.linspace(-1, 1, 3 * 17, dtype="f").reshape(3, 17), np.linspace(0, 1, 17, dtype="f")]


def training_step(x):
    def loss(weights):
        logits = ag.tanh(x @ weights[0] + weights[1])
        return ag.mean(ag.nn.sparse_softmax_cross_entropy(logits, ag.argmax(x, axis=1)))

    weights = list(map(ag.asarray, WEIGHTS))
    value, gradients = ag.value_and_grad(loss)(weights)
    return value, [weight - 0.1 * gradient for weight, gradient in zip(weights, gradients, strict=True)]


def recurrence(x):
    return ag.scan(lambda state, row: (ag.tanh(state + row),) * 2, ag.zeros(3), x)


def attention_with_a_cache(x):
    keys = ag.concat([x, ag.ones((1, 3))])
    return ag.nn.softmax(ag.ones((1, 3)) @ keys.T) @ keys


def halved_five_times(x):
    return ag.while_loop(lambda state: state[0] < 5, lambda state: (state[0] + 1, state[1] / 2), (0, x))


PROGRAMS = {
    "training step": (training_step, ROWS),
    "squared error": (ag.grad(lambda x: ag.mean((x @ WEIGHTS[0][:, 0] - 1) ** 2)), ROWS),
    "softmax": (lambda x: (ag.nn.softmax(x, axis=0), ag.nn.softmax(x * 2)), ROWS),
    "moments": (lambda x: (x.mean(axis=0), ag.var(x, axis=0)), ROWS),
    "attention": (lambda x: ag.nn.softmax(x @ x.T / 2) @ x, ROWS),
    "attention with a cache": (attention_with_a_cache, ROWS),
    "running total": (lambda x: ag.cumulative_sum(x, axis=0), Spec((8, None))),
    "scan": (recurrence, ROWS),
    "gradient of a scan": (ag.value_and_grad(lambda x: recurrence(x)[1].sum()), ROWS),
    "scan of numbers": (lambda x: ag.scan(lambda total, x: (total / 2 + x, total), 0.0, x), VECTOR),
    "while_loop": (halved_five_times, VECTOR),
    "cond": (lambda x: ag.cond(x.sum() > 0, ag.sin, ag.negative, x), VECTOR),
    "vmap": (ag.vmap(ag.grad(lambda row: ag.sum(ag.tanh(row @ WEIGHTS[0])))), ROWS),
}
SIZES = 5, 1, 0, 2, 3, 17, 64, 1000


def data_for(spec, size):
    shape = [size if each is None else each for each in spec.shape]
    return np.random.default_rng(size).normal(size=shape).astype("f")


def kernels_of(concrete, x):
    """The machine code that a call loads is named by what it was compiled from, whatever has it cached."""
    concrete._program([ag.asarray(x)])
    return {name for plan in concrete._program._plans.values() for name in plan._kernels}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_size_runs_on_the_same_kernels(name):
    program, spec = PROGRAMS[name]
    f, kernels = ag.function(program, input_signature=[spec]), {}
    for size in SIZES:
        x = data_for(spec, size)
        results, concrete = ag.tree.leaves(f(x)), f.trace(x)
        kernels[size] = kernels_of(concrete, x)
        with np.errstate(all="ignore"):
            expected = interpret(concrete.graph, [x, *map(np.asarray, concrete._program.captures)])
        for result, reference in zip(results, expected, strict=True):
            np.testing.assert_allclose(result.numpy(), reference, rtol=1e-4, atol=1e-5, strict=True)
    assert kernels[5] and kernels == dict.fromkeys(SIZES, kernels[5])


def test_nothing_is_compiled_or_loaded_after_a_first_call_of_size_one(own_cache):
    code = """
        import numpy as np, agog as ag

        @ag.function(input_signature=[ag.TensorSpec((None, 3))])
        def f(x):
            return ag.scan(lambda state, _: (ag.sin(state) * 2, None), x, length=4)[0].sum()

        for size in 1, 2, 0, 3, 5, 64, 5000:
            x = ag.asarray(np.ones((size, 3), "f"))
            with ag.GradientTape() as tape:
                tape.watch(x)
                y = f(x)
            assert tape.gradient(y, x).shape == (size, 3)
            print(ag.debug.stats()["kernels_compiled"], ag.debug.stats()["disk_cache_hits"])
    """
    assert len(set(run_python(code, AGOG_CACHE_DIR=own_cache).splitlines())) == 1


def test_the_text_of_the_kernels_is_that_for_any_size():
    f = ag.function(halved_five_times, input_signature=[VECTOR])
    assert f.trace(Spec((2,))).ir("llvm") == f.trace(Spec((3,))).ir("llvm")


def test_an_index_is_checked_even_if_only_an_empty_result_uses_it():
    f = ag.function(lambda x, table, at: x + table[at], input_signature=[VECTOR, VECTOR, Spec((), ag.int64)])
    assert f([], [1, 2], 1).shape == (0,)
    with pytest.raises(IndexError):
        f([], [1, 2], 2)


@pytest.mark.parametrize(
    ("left", "right"),
    [((70, 0), (0, 90)), ((0, 40), (40, 9)), ((9, 40), (40, 0)), ((0, 300, 300), (0, 300, 300))],
)
def test_empty_products_run_their_epilogues(left, right):
    f = ag.function(lambda a, b: a @ b + 1, input_signature=[Spec([None] * len(left))] * 2)
    a, b = np.ones(left, "f"), np.ones(right, "f")
    np.testing.assert_array_equal(f(a, b).numpy(), a @ b + 1, strict=True)
