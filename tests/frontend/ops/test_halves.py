"""float16 and bfloat16: every op is float32's, rounded once."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_same_bits, both_ways, every_way, interpreted, optimized, run_python
from support.op_table import AGOG, EXHAUSTIVE, ROWS

import agog as ag
from agog import ir, passes
from agog.ir import kernel, ops
from agog.ir.halves import nearest
from agog.ir.interpreter import interpret
from agog.ir.primitive import Kind

HALVES = [ag.float16, ag.bfloat16]
each_half = pytest.mark.parametrize("half", HALVES, ids=str)


def sample(shape, half, domain=(-3, 3), seed=0):
    return ag.asarray(nearest(np.random.default_rng(seed).uniform(*domain, shape), half).astype(half.dtype))


def wide(x):
    return np.asarray(x, np.float32) if x.dtype.is_half else x.numpy()


def assert_rounded(actual, precise, half, ulps=0):
    """`actual` is what was computed in float32, rounded to `half`."""
    if precise.dtype is not ag.float32 or actual.dtype is ag.float32:
        assert_same_bits(actual, precise)
        return
    assert actual.dtype is half
    if ulps:
        slack = ulps * ag.finfo(half).eps
        scale = abs(wide(precise)).max(initial=ag.finfo(half).smallest_normal)
        np.testing.assert_allclose(wide(actual), precise, slack, slack * scale)
    else:
        assert_same_bits(wide(actual), nearest(precise, half))


def assert_keeps_the_contract(graph):
    """In a kernel, a half is only moved, selected or converted."""
    allowed = ops.copy, ops.select, ops.convert
    for op in ops.all_ops(passes.run(graph, "lower-control,widen,lower,dce")):
        assert not (op.attrs.get("accumulate") and op.result.dtype.is_half)
        if isinstance(op.primitive, ops.CustomKernel) or op.primitive.kind is Kind.ELEMENTWISE:
            assert not any(x.dtype.is_half for x in op.operands) or op.primitive in allowed, op.name
        if op.primitive is kernel.reduce:
            assert not op.result.dtype.is_half


def operands_of(row, half):
    shapes = [(3, 37)] * len(row.shapes) if row.is_elementwise else row.shapes
    return [sample(shape, half, row.domain, seed) for seed, shape in enumerate(shapes)]


FLOAT_ROWS = [row for row in ROWS if "f" in row.kinds and row.name != "nextafter"]


def checked_and_interpreted(function, operands):
    graph, arrays = optimized(function, *operands)
    assert_keeps_the_contract(graph)
    return list(map(ag.asarray, interpret(graph, arrays)))


@pytest.mark.parametrize("row", FLOAT_ROWS, ids=str)
def test_an_op_is_that_of_float32_rounded_once(row):
    """The interpreter checks every row. Compiling takes the time, so only a share of them is compiled."""

    def call(*xs):
        return row(AGOG, *xs)

    precise, arrays = optimized(call, *(ag.asarray(wide(x)) for x in operands_of(row, ag.float16)))
    for turn, half in enumerate(HALVES):
        operands = operands_of(row, half)
        results = checked_and_interpreted(call, operands)
        unrounded = interpret(precise, [*map(wide, operands), *arrays[len(operands) :]])
        for actual, expected in zip(results, unrounded, strict=True):
            assert_rounded(actual, ag.asarray(expected), half)
        if EXHAUSTIVE or FLOAT_ROWS.index(row) % 14 == 7 * turn:
            for expected, first, *others in zip(results, *every_way(call, *operands), strict=True):
                assert first.dtype is expected.dtype
                slack = bool(row.ulps) * (ag.finfo(half).eps if first.dtype.is_half else 1e-5)
                np.testing.assert_allclose(wide(first), wide(expected), slack, slack * row.cancels)
                for other in others:
                    assert_same_bits(wide(other), wide(first))


GRADIENT_ROWS = [row for row in FLOAT_ROWS if row.has_gradient]


@pytest.mark.parametrize(
    ("row", "half"),
    [
        (row, half)
        for number, row in enumerate(GRADIENT_ROWS)
        for turn, half in enumerate(HALVES)
        if EXHAUSTIVE or number % 4 == 2 * turn
    ],
    ids=str,
)
def test_a_gradient_is_close_to_that_of_float32(row, half):
    def gradients(*xs):
        return ag.grad(lambda xs: sum(ag.sum(y.astype(ag.float32)) for y in row(AGOG, *xs)))(xs)

    operands = operands_of(row, half)
    precise = interpreted(gradients, *(ag.asarray(wide(x)) for x in operands))
    for actual, expected in zip(checked_and_interpreted(gradients, operands), precise, strict=True):
        assert_rounded(actual, ag.asarray(expected), half, ulps=0 if row.is_elementwise else 1)


@each_half
def test_fused_values_round_after_each_op(half):
    x = sample((67,), half, (1, 2))
    expected = nearest(nearest(wide(x) + 256, half) - 256, half) * nearest(0.1, half)
    for result in every_way(lambda x: (x + 256 - 256) * 0.1, x):
        assert_same_bits(wide(result), nearest(expected, half))
    numbers = np.linspace(0, 1, 67, dtype=np.float32)
    for result in every_way(lambda x: x.astype(half).astype(ag.float32), numbers):
        assert_same_bits(result, nearest(numbers, half))


@each_half
def test_constants_fold_to_what_runs(half):
    def constant():
        return (ag.full((), 0.1, half) + 1000) * ag.asarray(1 / 3, half) - ag.asarray([0.7, 1e-7], half)

    assert len({tuple(result.tolist()) for result in every_way(constant)}) == 1


@both_ways
def test_nothing_overflows_or_stalls_inside_an_op(stage):
    ones = ag.ones(100_000, ag.float16)
    assert stage(ag.mean)(ones).item() == 1
    assert stage(ag.sum)(ag.ones(2**25, ag.bfloat16)).item() == 2**25
    assert stage(ag.std)(ag.asarray([-3e4, 3e4], ag.float16)).item() == 3e4
    assert stage(ag.logsumexp)(ones).item() == nearest(1 + np.log(1e5), ag.float16)
    assert stage(ag.cumsum)(ones[:4096])[-1].item() == 4096
    assert stage(ag.grad(ag.mean))(ones)[0].item() == nearest(1e-5, ag.float16)
    assert stage(ag.grad(ag.max))(ones)[0].item() == nearest(1e-5, ag.float16)
    rows = np.zeros(4096, np.int64)
    assert stage(ag.grad(lambda x: x[rows].sum()))(ones[:2]).tolist() == [4096, 0]
    assert stage(lambda x: x.at[rows].add(1))(ones[:2] * 4).tolist() == [4100, 4]


@each_half
def test_a_python_number_takes_the_dtype_and_rounds_once(half):
    zero, above_a_tie = ag.zeros(3, half), 1 + ag.finfo(half).eps / 2 + 2.0**-40
    for number in above_a_tie, 0.1, 1e39, -1e-50, 3, 70_000, 2**60 + 2**52 + 1:
        results = [*every_way(lambda x, number=number: x + number, zero), ag.asarray([number], half)]
        for result in [*results, ag.asarray(number, half)[None], ag.full(1, number, half)]:
            assert result.dtype is half and result[0].item() == nearest(number, half)


def test_promotion():
    assert ag.result_type(*HALVES) is ag.float32
    assert (ag.ones(1, ag.float16) + ag.ones(1, ag.bfloat16)).dtype is ag.float32
    for half in HALVES:
        for other in ag.bool, ag.int8, ag.int64, ag.uint64, half, 1.5:
            assert ag.result_type(half, other) is ag.result_type(other, half) is half
        for other in ag.float32, ag.float64:
            assert ag.result_type(half, other) is ag.result_type(other, half) is other


@each_half
def test_casts_to_integers_saturate(half):
    x = ag.asarray([np.nan, np.inf, -np.inf, -1.5, 300], half)
    assert x.astype(ag.int8).tolist() == [0, 127, -128, -1, 127]
    assert x.astype(ag.int64).tolist() == [0, 2**63 - 1, -(2**63), -1, 300]


@each_half
def test_isdtype(half):
    assert all(ag.isdtype(half, kind) for kind in ("real floating", "numeric", half, ("bool", half)))
    assert not ag.isdtype(half, ("bool", "integral", "complex floating", ag.float32))
    assert ag.isdtype(ag.uint8, "integral") and not ag.isdtype(ag.uint8, "signed integer")
    with pytest.raises(ValueError, match="real floating"):
        ag.isdtype(half, "floating")


@each_half
def test_finfo(half):
    import ml_dtypes

    ours, theirs = ag.finfo(half), ml_dtypes.finfo(half.dtype)
    assert all(getattr(ours, name) == float(getattr(theirs, name)) for name in ours._fields[:-1])


@each_half
def test_random_draws(half):
    key = ag.random.key(0)
    uniform = wide(ag.random.uniform((100_000,), dtype=half, key=key))
    assert uniform.min() >= 0 and uniform.max() == 1 - ag.finfo(half).eps / 2
    assert abs(uniform.mean() - 0.5) < 0.003
    assert_rounded(ag.random.normal((99,), dtype=half, key=key), ag.random.normal((99,), key=key), half)
    with pytest.raises(OverflowError):
        ag.random.permutation(3000, dtype=half)


@each_half
def test_data_comes_and_goes(half, capsys):
    array = np.array([[1.5, -0.0], [np.inf, 3]], half.dtype)
    x = ag.asarray(array)
    specified = ag.function(lambda x: x, input_signature=[ag.TensorSpec((2, 2), half)])
    same = [pickle.loads(pickle.dumps(x)), copy.deepcopy(ag.Variable(x)), ag.asarray(array, copy=False)]
    same += [ag.asarray(array.tolist(), half.name), ag.asarray(array, half.dtype), specified(array.tolist())]
    same += [specified(array), specified(wide(x)), *every_way(lambda: ag.identity(array))]
    for y in x, *same:
        assert y.dtype is half and y.dtype == array.dtype and np.asarray(y).tobytes() == array.tobytes()
    assert (x * array[0, 0]).dtype is half and x[0, 0].item() == 1.5 and f"{x[0, 0]}" == "1.5"
    assert repr(x[0]) == f"Tensor([ 1.5, -0. ], dtype={half})"
    ag.function(ag.debug.print)(x[1])
    assert capsys.readouterr().out == "[inf  3.]\n"


@each_half
def test_text_keeps_every_bit(half):
    def function(x):
        return x * ag.asarray([0.1, -np.inf, 6e-8, np.nan, 65504], half) + 0.3

    x = sample((5,), half)
    concrete = ag.function(function).trace(x)
    text = str(concrete.graph)
    assert f"tensor<5x{half.mnemonic}>" in text and str(ir.parse(text)) == text
    assert_same_bits(wide(ag.from_ir(text)(x)), wide(function(x)))
    literal = f"ag.literal {{values = [0.1, -inf, 3.0]}} : tensor<3x{half.mnemonic}>"
    parsed = ir.parse(f"func () {{\n%y = {literal}\nreturn %y\n}}")
    assert literal in str(parsed) and ag.from_ir(parsed)().tolist() == [nearest(0.1, half), -np.inf, 3]
    assert {"f16": "0xFC00", "bf16": "0xFF80"}[half.mnemonic] in ag.function(ag.from_ir(parsed)).trace().ir(
        "stablehlo"
    )


@each_half
def test_primitives_on_halves_in_text_are_widened_with_their_gradients(half):
    name = half.mnemonic
    erf = ag.from_ir(f"func (%x: tensor<37x{name}>) {{\n%y = ag.erf %x\nreturn %y\n}}")
    x = sample((37,), half)
    assert_same_bits(wide(erf(x)), wide(ag.erf(x)))
    assert_same_bits(*(wide(ag.grad(lambda x, f=f: f(x).sum())(x)) for f in (erf, ag.erf)))


@each_half
def test_check_numerics(half):
    with (
        ag.debug.check_numerics(),
        pytest.raises(ag.errors.NumericsError, match=f"1 infinity.*{half.mnemonic}"),
    ):
        ag.exp(ag.asarray([1, 100], half))


@each_half
def test_a_step_of_training_is_the_same_staged(half):
    def step(w, b, x):
        with ag.GradientTape() as tape:
            loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(ag.nn.gelu(x @ w + b), ag.arange(9)))
        for variable, gradient in zip((w, b), tape.gradient(loss, (w, b)), strict=True):
            variable.assign_sub(0.1 * gradient)
        return loss

    ends = []
    for call in step, ag.function(step):
        w, b = ag.Variable(sample((20, 33), half, (-1, 1))), ag.Variable(sample((33,), half))
        losses = [call(w, b, sample((9, 20), half)).item() for _ in range(3)]
        assert losses[2] < losses[0]
        ends.append([losses, w.tolist(), b.tolist()])
    assert ends[0] == ends[1]


@each_half
def test_transforms(half):
    x, tangent = sample((4, 5), half), sample((4, 5), half, seed=1)
    assert_same_bits(wide(ag.vmap(ag.nn.softmax)(x)), wide(ag.nn.softmax(x)))
    pushed, precise = (ag.jvp(ag.nn.gelu, (f(x),), (f(tangent),))[1] for f in (ag.identity, wide))
    assert_rounded(pushed, precise, half)
    second = ag.grad(lambda x: ag.grad(lambda x: ag.tanh(x).sum())(x).sum())
    assert_rounded(second(x), second(wide(x)), half, ulps=1)


@each_half
@pytest.mark.parametrize("shape", [(2,), (24,), (80,), (7, 24)], ids=str)
def test_products_in_a_compiled_loop(half, shape):
    w, xs = sample((shape[-1],) * 2, half, (-0.3, 0.3)), sample((4, *shape), half)

    def step(h, x):
        h = ag.tanh(h @ w + x) + (x @ w.T)
        return h, h.sum()

    h = xs[0]
    for x in xs:
        h, total = step(h, x)
    last, totals = ag.scan(step, xs[0], xs)
    assert_rounded(last, ag.asarray(wide(h)), half, ulps=2)
    assert totals.dtype is total.dtype is half


@each_half
def test_a_number_in_a_loop_takes_the_half(half):
    total, _ = ag.scan(lambda total, x: (total + ag.abs(x), None), 0.0, ag.ones(5000, half))
    assert total.dtype is half and total.item() == 2 / ag.finfo(half).eps  # Each step is an op, and rounds.


@each_half
def test_a_widened_value_is_not_changed_by_a_later_write(half):
    def function(v, x):
        old, before = v.astype(ag.float32), x.astype(ag.float32)
        v.assign_add(1)
        x = (x + 0).at[np.array([1])].add(5)
        return old * 2 + v, before + x

    for call in function, ag.function(function):
        results = call(ag.Variable(ag.ones(2, half)), ag.ones(2, half))
        assert [x.tolist() for x in results] == [[4, 4], [2, 7]]


@pytest.mark.parametrize(
    "function",
    [lambda x, w, b: ag.nn.softmax((x + b) @ w + x) * x, lambda x, w, b: ag.nn.relu(x @ w + b)],
)
def test_widening_needs_no_buffer(function):
    specs = [ag.TensorSpec(shape, ag.float16) for shape in ((4, 8, 64), (64, 64), (64,))]
    assert "xf32" not in ag.function(function).trace(*specs).ir("buffers")


def test_bfloat16_without_ml_dtypes():
    run_python("""
        import pickle, sys
        import numpy as np, pytest
        import agog as ag
        assert "ml_dtypes" not in sys.modules
        sys.modules["ml_dtypes"] = None
        x = ag.asarray([1.5, 2], ag.bfloat16)
        f = ag.function(lambda x: x * ag.asarray([2, 3], "bfloat16") + ag.ones(2, x.dtype) / 2)
        with ag.debug.check_numerics():
            y = pickle.loads(pickle.dumps(f(x)))
        assert y.tolist() == [3.5, 6.5] == np.asarray(y, np.float32).tolist() and y[0].item() == 3.5
        assert repr(y) == "Tensor([3.5, 6.5], dtype=bfloat16)" and y.dtype != np.float32
        assert ag.from_ir(str(f.trace(x).graph))(x).tolist() == f(x).tolist()
        assert "bf16" in f.trace(x).ir("stablehlo") and ag.grad(ag.sum)(x).tolist() == [1, 1]
        with pytest.raises(ImportError, match="ml_dtypes"):
            y.numpy()
        with pytest.raises(ValueError, match="float32 or float64"):
            ag.configure(default_float=ag.bfloat16)
    """)


@each_half
def test_batch_norm_gives_its_statistics_in_float32(half):
    x = ag.asarray([[-320.0], [320.0]], half)
    y, mean, variance = ag.nn.batch_norm(x, None, None)
    assert (y.dtype, variance.dtype, variance.tolist()) == (half, ag.float32, [102400])
    again = ag.nn.batch_norm(x, None, None, mean=mean, variance=variance)[0]
    assert again.dtype == half and again.tolist() == y.tolist() == [[-1], [1]]


@pytest.mark.parametrize("read", [lambda w: w[1], lambda w: (w * [0, 1]).sum()], ids=["sparse", "dense"])
@pytest.mark.parametrize("loop", ["scan", "while_loop"])
@each_half
def test_a_gradient_that_a_loop_sums_does_not_stall(half, loop, read):
    def total(w):
        def step(state):
            return state[0] + 1, state[1] + read(w).astype(ag.float32)

        if loop == "scan":
            return ag.scan(lambda state, _: (step(state), None), (0, 0.0), length=4096)[0][1]
        return ag.while_loop(lambda state: state[0] < 4096, step, (0, 0.0))[1]

    gradient = ag.grad(total)(ag.ones(2, half))
    assert gradient.dtype == half and gradient.tolist() == [0, 4096]
