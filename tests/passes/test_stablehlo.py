"""Exported StableHLO, compiled and run by XLA and IREE, against agog and its interpreter."""

import importlib.util
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, assert_same_bits, run_python
from support.loop_programs import LoopProgram
from support.op_table import AGOG, DTYPES, EXHAUSTIVE, FLOATS, ROWS, edge_values, sample
from support.random_compositions import Generator, Scope, assert_close
from support.random_programs import Case
from support.stablehlo_consumers import consumer

import agog as ag
from agog.ir import Graph, TensorType, ops
from agog.ir.attributes import Numbers
from agog.ir.graph import PRIMITIVES
from agog.ir.interpreter import interpret
from agog.passes.analysis.effects import final_values
from agog.passes.control_builders import emit_scan, region
from agog.passes.optimize.inline import inline_calls
from agog.passes.stablehlo import RULES, UNEXPORTABLE, to_stablehlo

SOME_DTYPES = DTYPES if EXHAUSTIVE else ["bool", "int8", "uint64", "float32"]


@pytest.fixture(scope="module")
def xla():
    if importlib.util.find_spec("jax") is None:
        pytest.skip("jax, whose CPU client runs the modules, is not installed")
    with consumer("xla") as run:
        yield run


@pytest.fixture(scope="module")
def iree():
    if importlib.util.find_spec("iree") is None:
        pytest.skip("iree-base-compiler and iree-base-runtime are not installed")
    with consumer("iree") as run:
        yield run


def exported(xla, function, *args):
    concrete = ag.function(function).trace(*args)
    return xla(concrete.ir("stablehlo"), [*ag.tree.leaves(args), *concrete.captures])


def assert_near(actual, expected, ulps=64, cancels=True, name=""):
    expected = np.asarray(expected)
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected, name, strict=True)
    info = np.finfo(expected.dtype)
    tolerance = ulps * float(info.eps)
    least = tolerance if cancels else 4 * float(info.smallest_normal)
    np.testing.assert_allclose(actual, expected, tolerance, least, err_msg=name, strict=True)


def check_function(xla, function, *args, compare=assert_near):
    """Against agog's own run."""
    found = exported(xla, function, *args)
    for actual, expected in zip(found, ag.tree.leaves(ag.function(function)(*args)), strict=True):
        compare(actual, expected)


def check_primitives(xla, build, *arrays, compare=assert_same_bits):
    """Against the interpreter. No pass runs, and no index is checked."""
    types = [TensorType(ag.asarray(x).dtype, x.shape) for x in arrays]
    graph = region(types, lambda inputs: build(*inputs))
    for actual, expected in zip(xla(to_stablehlo(graph), arrays), interpret(graph, arrays), strict=True):
        compare(actual, expected)


def edges(dtype):
    """Without the subnormal numbers, which XLA takes for zeros."""
    values = edge_values(dtype)
    return values[abs(values) != np.finfo(dtype).smallest_subnormal] if dtype in FLOATS else values


def combinations(dtype, count):
    return list(np.array(list(itertools.product(edges(dtype), repeat=count))).T)


# The text, and the errors


def test_every_primitive_has_a_rule_or_a_reason():
    own = {x for x in PRIMITIVES.values() if x.name.startswith("ag.") and not isinstance(x, ops.Composite)}
    assert own - {ops.vjp, ops.primal} == RULES.keys() ^ UNEXPORTABLE.keys()


SOURCE = """\
agog.ir version 1
func @grow(%0: tensor<2xf32>, %1: tensor<2xf32>) {
  %2 = ag.constant {value = 1e-05} : tensor<2xf32>
  %3 = ag.multiply %0, %2 : tensor<2xf32>
  %4 = ag.assign %1, %3 : tensor<2xf32>
  return %1
}
"""
T = "tensor<2xf32>"
WRITTEN = "agog.replaced_by = 1 : i32, jax.buffer_donor = true"
MODULE = f"""\
module @grow {{
  func.func public @main(%arg0: {T}, %arg1: {T} {{{WRITTEN}}}) -> ({T}, {T}) {{
    %0 = "stablehlo.constant"() {{value = dense<1.0e-05> : {T}}} : () -> {T}
    %1 = "stablehlo.multiply"(%arg0, %0) : ({T}, {T}) -> {T}
    "func.return"(%arg1, %1) : ({T}, {T}) -> ()
  }}
}}
"""


def opt(text, *options):
    command = [sys.executable, "-m", "agog", "opt", "-", *options]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def test_the_command_writes_the_module():
    assert opt(SOURCE, "--emit", "stablehlo").stdout == MODULE


def test_a_lower_stage_is_refused():
    done = opt(opt(SOURCE, "--emit", "fused").stdout, "--emit", "stablehlo")
    assert done.returncode == 1 and "already past the stage 'stablehlo'" in done.stderr


def test_a_host_call_is_an_error_that_names_its_line():
    def body(x, _):
        ag.debug.callback(print, x)
        return x + 1, None

    concrete = ag.function(lambda x: ag.scan(body, x, length=2)[0]).trace(ag.ones(0))
    line = body.__code__.co_firstlineno + 1
    with pytest.raises(
        ag.errors.IRError, match=rf"test_stablehlo.py:{line}: ag.host_call cannot be exported"
    ):
        concrete.ir("stablehlo")


def test_the_exporter_is_imported_only_on_use():
    program = """
        import sys, agog as ag
        ag.function(ag.exp).trace(ag.ones(2)).ir()
        print("agog.passes.stablehlo" in sys.modules)
    """
    assert run_python(program) == "False\n"


# Whole programs


@pytest.mark.slow
def test_the_code_in_the_docs_runs(xla):
    blocks = re.findall(r"^```py\w*\n(.*?)^```", (ROOT / "docs/stablehlo.md").read_text("utf-8"), re.S | re.M)
    assert run_python("\n".join(blocks), JAX_PLATFORMS="cpu") == "20.0 [2. 4.]\n"


def test_the_loss_and_gradients_of_an_mlp(xla):
    def loss(parameters, x, labels):
        w1, b1, w2, b2 = parameters
        return ag.mean(ag.nn.sparse_softmax_cross_entropy(ag.nn.relu(x @ w1 + b1) @ w2 + b2, labels))

    rng = np.random.default_rng(0)
    shapes = (32, 64), (64, 48), (48,), (48, 10), (10,)
    x, *parameters = (ag.asarray(sample(rng, shape, "float32", (-0.5, 0.5))) for shape in shapes)
    check_function(xla, ag.value_and_grad(loss), parameters, x, ag.asarray(rng.integers(0, 10, 32)))


def test_names_and_locations_stay_text(xla):
    def function(x):
        with ag.name_scope('a"\\é\n'):
            return ag.while_loop(lambda x: x < 9, lambda x: x * 2, x)

    function.__name__ = '1 "é"'
    text = ag.function(function).trace(ag.ones(())).ir("stablehlo", locations=True)
    assert f'test_stablehlo.py":{function.__code__.co_firstlineno + 2}:0' in text
    assert xla(text, [np.float32(1)]) == [16]


def test_a_module_may_take_and_give_nothing(xla):
    assert xla(to_stablehlo(Graph()), []) == []


def test_variables_come_back_after_the_outputs(xla):
    total, steps, unwritten = ag.Variable([1.0, 2.0]), ag.Variable(0), ag.Variable(3.0)

    def function(v, xs):
        def body(_, x):
            ag.cond(x > 0, lambda: (total.assign_add(x * unwritten), None)[1], lambda: None)
            steps.assign_add(1)
            return None, total.value()

        rows = ag.scan(body, None, xs)[1]
        ag.checkpoint(lambda: (v.assign(v * total), None)[1])()
        return rows

    v, xs = ag.Variable([5.0, 7.0]), ag.asarray([1.0, -1.0, 2.0])
    found = exported(xla, function, v, xs)
    written = [v, *(x for x in ag.function(function).trace(v, xs).captures if x is not unwritten)]
    for actual, expected in zip(found, [function(v, xs), *written], strict=True):
        assert_same_bits(actual, expected)


def test_random_draws_have_the_same_bits(xla):
    def draw():
        key = ag.random.split(ag.random.key(3))[1]
        return ag.random.uniform((3, 5)), ag.random.randint(-4, 99, (7,), key=key), ag.random.permutation(9)

    ag.random.seed(5)
    stream, *_ = ag.function(draw).trace().captures
    for actual, expected in zip(exported(xla, draw), [*draw(), stream], strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["xla", "iree"])
def test_a_write_does_not_reach_the_readers_of_the_old_value(compiler, request):
    a, b, c, d = (ag.Variable(ag.arange(3.0) + 10 * at) for at in range(4))

    def function():
        old = [x.value() for x in (a, b, c, d)]
        a.assign_add(1), b.assign_add(1), c.assign(old[3]), d.assign(old[2])
        return old[0] * 2, old[1], ag.random.uniform((3,))

    captures = ag.function(function).trace().captures
    found = exported(request.getfixturevalue(compiler), function)
    for actual, expected in zip(found, [*function(), *captures], strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.slow
def test_iree_runs_gradients_loops_and_writes(iree):
    test_the_loss_and_gradients_of_an_mlp(iree)
    test_variables_come_back_after_the_outputs(iree)


@pytest.mark.parametrize("length", [0, 1, 5])
def test_control_flow_and_its_gradients(xla, length):
    def loss(w, xs):
        def step(h, x):
            h = ag.cond(ag.sum(x) > 0, lambda: ag.tanh(h @ w + x), lambda: ag.checkpoint(ag.sin)(h * x))
            return h, (h * h, h[:0])

        h, (rows, _) = ag.scan(step, w[0], xs, reverse=length > 1)
        h = ag.while_loop(lambda h: ag.sum(h * h) < 50, lambda h: h * 1.5 + w[1], h)
        return ag.sum(h) + ag.sum(rows * xs)

    rng = np.random.default_rng(length)
    check_function(
        xla, ag.value_and_grad(loss, (0, 1)), rng.normal(size=(3, 3)), rng.normal(size=(length, 3))
    )


@pytest.mark.parametrize("seed", [3, 4])
def test_counted_loops_that_update_in_place_and_their_gradients(xla, seed):
    program = LoopProgram(seed)
    check_function(xla, ag.value_and_grad(program.loss, (0, 1, 2)), *program.arguments)


def check_random_program(xla, seed):
    case = Case(seed)
    concrete = ag.function(case.function()).trace(case.tensors, case.variables)
    outputs, state = case.interpreted(concrete.graph)
    found = xla(concrete.ir("stablehlo"), [*case.tensors, *case.initial])
    if outputs is not None:  # No index is out of bounds.
        written = sorted(final_values(inline_calls(concrete.graph)))
        for x, y in zip(found, outputs + [state[at - len(case.tensors)] for at in written], strict=True):
            tolerance = 1e-3 * max(1, np.abs(y).max(initial=0)) if y.dtype.kind == "f" else 0
            if tolerance:
                np.testing.assert_allclose(x, y, rtol=0, atol=tolerance, strict=True)
            else:
                assert_same_bits(x, y)


@pytest.mark.parametrize("seed", range(20))
def test_random_program(xla, seed):
    check_random_program(xla, seed)


@pytest.mark.parametrize("seed", range(4))
def test_random_composition_of_transforms(xla, seed):
    generator, rng = Generator(seed), np.random.default_rng(seed)
    term = generator.term(2, order=2)

    def results(x, y, weights, i, j):
        value, pullback = ag.vjp(lambda x, y: term(ag, Scope((x, y), (i, j))), x, y)
        return [value, *pullback(weights)]

    tensors = list(map(ag.asarray, [*rng.uniform(-1, 1, (3, 5)), *rng.integers(0, 5, 2)]))
    concrete = ag.function(results).trace(*tensors)
    inputs = [*tensors, *concrete.captures]
    assert_close(xla(concrete.ir("stablehlo"), inputs)[:3], interpret(concrete.graph, inputs))


# Single ops


@pytest.mark.parametrize("dtype", DTYPES if EXHAUSTIVE else ["int32", "float32"])
def test_every_public_op(xla, dtype):
    rng, kind = np.random.default_rng(0), np.dtype(dtype).kind
    rows = [row for row in ROWS if kind in row.kinds and (kind == "f" or EXHAUSTIVE or not row.to_float)]
    arrays = [[sample(rng, shape, dtype, row.domain) for shape in row.shapes] for row in rows]
    names = []

    def function(arrays):
        results = [row(AGOG, *operands) for row, operands in zip(rows, arrays, strict=True)]
        with ag.init_scope():
            names[:] = [row.name for row, each in zip(rows, results, strict=True) for _ in each]
        return results

    concrete = ag.function(function).trace(ag.tree.map(ag.asarray, arrays))
    inputs = [*ag.tree.leaves(arrays), *concrete.captures]
    found, expected = xla(concrete.ir("stablehlo"), inputs), interpret(concrete.graph, inputs)
    for name, x, y in zip(names, found, expected, strict=True):
        assert_near(x, y, name=name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_ops_at_their_edges(xla, dtype):
    def build(x, y):
        results = [ops.convert(x, dtype=getattr(ag, name)) for name in DTYPES]
        exact = [each for each in RULES if each.is_exact and each is not ops.convert]
        for primitive in exact + [ops.power] * (dtype not in FLOATS):
            for operands in [x], [x, y]:
                try:
                    results.append(primitive(*operands))
                except ag.errors.IRError:
                    continue
        return results if dtype in ("bool", *FLOATS) else [*results, ops.power(x, 0), ops.power(x, 5)]

    def compare(actual, expected):
        if expected.dtype.kind == "f":  # XLA flushes a subnormal result.
            is_tiny = abs(expected) < np.finfo(expected.dtype).smallest_normal
            expected = np.where(is_tiny, np.copysign(0, expected), expected)
        assert_same_bits(actual, expected)

    check_primitives(xla, build, *combinations(dtype, 2), compare=compare)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_over_their_whole_range(xla, dtype):
    sizes = [1e-30, 1e-9, 1e-3, 0.999, 1.001, 3, 8, 10.06, 19, 21, 63, 65, 89.2, 1000, 710.3, 2.0**29, 1e30]
    special = np.concatenate([edges(dtype), sizes, np.negative(sizes)]).astype(dtype)
    x, y = np.repeat(special, len(special)), np.tile(special, len(special))
    unary = (
        "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc"
    )

    def elementary(z, x, y):
        return [
            *(getattr(ops, name)(z) for name in unary.split()),
            ops.atan2(x, y),
            ops.hypot(x, y),
            ops.power(x, y),
        ]

    def gamma(z):
        return [ops.lgamma(z), ops.digamma(z), *(ops.polygamma(order, z) for order in (1, 2, 3))]

    check_primitives(xla, elementary, special, x, y, compare=lambda x, y: assert_near(x, y, 256, False))
    check_primitives(xla, gamma, special, compare=lambda x, y: assert_near(x, y, 4096))


@pytest.mark.parametrize("dtype", FLOATS)
def test_logarithms_of_powers_are_whole(xla, dtype):
    n = np.arange(100, dtype=dtype)
    twos, tens = exported(
        xla, lambda x, y: (ag.log2(x), ag.log10(y)), 2**n, (10 ** np.arange(11)).astype(dtype)
    )
    assert_same_bits(twos, n)
    assert_same_bits(tens, n[:11])


@pytest.mark.parametrize("dtype", DTYPES)
def test_constants_keep_their_bits(xla, dtype):
    values = edge_values(dtype)
    if dtype in FLOATS:
        values = np.concatenate(
            [values, -values[-1:], np.frombuffer(np.random.default_rng(0).bytes(800), dtype)]
        )
    type = TensorType(getattr(ag, dtype), (1, len(values)))

    def build():
        whole = ops.literal(type=type, values=Numbers(type.dtype, values.tobytes()))
        return [whole, *(ops.constant(type=type, value=x.item()) for x in values[:24])]

    def compare(actual, expected):
        assert actual.tobytes() == expected.tobytes()

    check_primitives(xla, build, compare=compare)


@pytest.mark.parametrize("dtype", SOME_DTYPES)
def test_reductions_and_sorts_at_their_edges(xla, dtype):
    def build(x, long, empty):
        folds = [ops.reduce_max, ops.reduce_min] + [ops.reduce_sum, ops.reduce_prod] * (dtype != "bool")
        results = [fold(each, axes=axes) for fold in folds for each in (x, empty) for axes in [(), (1,)]]
        results += [fold(long, axes=axes) for fold in folds[:2] for axes in [(0,), (1,), (0, 1)]]
        for running in [ops.cumulative_sum, ops.cumulative_prod] * (dtype != "bool"):
            results += [running(x, axis=1, reverse=reverse) for reverse in (False, True)]
        return [*results, ops.argsort(ops.matrix_transpose(x)), ops.argsort(empty)]

    rng = np.random.default_rng(0)
    long = sample(rng, (300, 300), dtype, (-3, 3))
    long.flat[rng.integers(0, long.size, len(edges(dtype)))] = edges(dtype)
    arrays = np.stack(combinations(dtype, 2), 1), long, np.zeros((3, 0), dtype)
    check_primitives(xla, build, *arrays, compare=lambda x, y: assert_near(x, y, 0, False))


def test_float32_sums_do_not_stall(xla):
    x = np.ones(4097, np.float32)
    x[0] = 2**24
    total, totals = exported(xla, lambda x: (ag.sum(x), ag.cumulative_sum(x)), x)
    assert total == totals[-1] == 2**24 + 4096


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_slices_with_any_start_and_step(xla, dtype):
    starts = np.array([-(2**63), -99, -7, -3, -1, 0, 2, 6, 2**32, 2**63 - 1])

    def build(x, y, starts):
        def cuts(_, row):
            results = []
            for size, step in (3, 1), (3, -1), (3, 2), (2, -5), (1, 2**40), (0, 1), (7, -1):
                spans = ops.Span(1, size, step), ops.Span(0, 2, -2)
                at = row[0], ops.index_constant(-2)
                part = ops.take_slice(y, *at, spans=spans)
                results += [part, ops.update_slice(x, part, *at, spans=spans)]
            return (), results

        return emit_scan(cuts, [], [starts], starts.shape[0])[1]

    rng = np.random.default_rng(0)
    check_primitives(xla, build, *sample(rng, (2, 4, 7), dtype, (-3, 3)), starts)


@pytest.mark.parametrize("dtype", SOME_DTYPES)
def test_gathers_and_scatters_clamp_and_the_last_write_wins(xla, dtype):
    def build(x, rows, i, j, empty):
        results = [ops.gather(x, i, j), ops.gather(x, i), ops.gather(empty, i)]
        results += [ops.scatter(x, rows, i, j, accumulate=accumulate) for accumulate in (False, True)]
        return [*results, ops.scatter(empty, results[2], i, accumulate=False)]

    rng = np.random.default_rng(0)
    x, rows = (rng.integers(0, 4, shape).astype(dtype) for shape in [(3, 4, 2), (5, 6, 2)])
    i, j = rng.choice([-(2**63), -1, 0, 1, 2, 3, 2**32, 2**63 - 1], (2, 5, 6))
    check_primitives(xla, build, x, rows, i, j, np.zeros((0, 2), dtype))


def test_an_index_wraps_and_is_then_clamped(xla):
    x, i = np.arange(4), np.array([-9, -4, -1, 3, 4, 2**40])
    read, written = exported(xla, lambda x, i: (x[i], x.at[i].add(10)), ag.asarray(x), i)
    assert read.tolist() == [0, 0, 3, 3, 3, 3] and written.tolist() == [20, 1, 2, 43]


def test_factorisations_and_their_gradients(xla):
    def function(a, b):
        def total(a, b):
            factor = ag.linalg.cholesky(a @ a.mT + ag.eye(9))
            return ag.sum(ag.linalg.solve_triangular(factor, b, upper=False) * ag.linalg.solve(a, b))

        return ag.value_and_grad(total, (0, 1))(a, b), ag.grad(lambda b: ag.sum(ag.cumprod(b, 1)))(b)

    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 9, 9)) * (1 - np.eye(9)), rng.normal(size=(2, 9, 3))
    check_function(xla, function, a, b, compare=lambda x, y: assert_close([x], [np.asarray(y)]))


def test_matrices_that_are_indefinite_singular_or_partly_unread(xla):
    def function(a, b):
        solved = [ag.linalg.solve_triangular(a, b, upper=False, unitriangular=unit) for unit in (False, True)]
        return ag.linalg.cholesky(a), ag.isfinite(ag.linalg.solve(a, b)), solved, ag.linalg.lu_factor(a[:3])

    a = np.array([[[4, 1], [3, 5]], [[1, 2], [2, 1]], [[1, 1], [1, 1]], [[2, np.nan], [1, 0]]], np.float32)
    check_function(xla, function, a, np.ones((4, 2, 1), np.float32))


@pytest.mark.parametrize("half", [ag.float16, ag.bfloat16], ids=str)
def test_halves(xla, half):
    def function(x, w, i):
        y = ag.nn.softmax(ag.where(x > 1, -np.inf, x @ w) * 0.3).at[i].add(ag.ones(4, half))
        return y, ag.cumsum(y, 0), ag.argmax(w), (x * 50).astype(ag.int8), ag.grad(lambda x: x[i].max())(x)

    def compare(actual, expected):
        assert expected.dtype == actual.dtype
        slack = 2 * ag.finfo(half).eps
        np.testing.assert_allclose(actual.astype(float), np.asarray(expected, float), slack, slack)

    rng = np.random.default_rng(0)
    x, w = (ag.asarray(rng.integers(-8, 8, (4, 4)) / 4, half) for _ in range(2))
    check_function(xla, function, x, w, ag.asarray([1, 1, 3]), compare=compare)


def test_complex_numbers(xla):
    def f(z):
        total = ag.scan(lambda total, row: (total * row + 1j, None), ag.ones(2, ag.complex64), z)[0]
        return ag.sqrt(z @ z.T) / total, z.at[[0, 0]].add(2j)[::-1], abs(z)

    z = np.array([[1 + 2j, -3], [0.5j, 2 - 1j]], np.complex64)
    check_function(
        xla, f, ag.asarray(z), compare=lambda a, b: np.testing.assert_allclose(a, b, 1e-5, strict=True)
    )
