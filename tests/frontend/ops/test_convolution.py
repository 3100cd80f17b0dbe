"""Convolution, pooling and attention, against PyTorch and in their corners."""

import functools

import numpy as np
import pytest
from support import both_ways

import agog as ag


def assert_like_torch(name, shapes, *args, theirs=None, dtype="float64", **options):
    """The result and every gradient, eagerly and staged."""
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = (theirs or getattr(torch.nn.functional, name))(*leaves, *args, **options)
    seed = rng.standard_normal(expected.shape).astype(dtype)
    expected = [expected.detach(), *torch.autograd.grad(expected, leaves, torch.tensor(seed))]

    def both(*xs):
        y, pullback = ag.vjp(lambda *xs: getattr(ag.nn, name)(*xs, *args, **options), *xs)
        return y, *pullback(ag.asarray(seed))

    for call in both, ag.function(both):
        for ours, wanted in zip(call(*map(ag.asarray, arrays)), expected, strict=True):
            tolerance = 300 * np.finfo(dtype).eps * np.abs(wanted.numpy()).max(initial=1)
            np.testing.assert_allclose(ours.numpy(), wanted.numpy(), 0, tolerance, strict=True)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        ((2, 3, 9, 20), (5, 3, 3, 3), {"padding": 1}),
        ((1, 3, 23, 37), (8, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((3, 8, 8), (4, 3, 1, 1), {}),
        ((2, 4, 7, 8), (6, 4, 1, 1), {"stride": 2}),
        ((2, 4, 11, 9), (6, 2, 3, 2), {"stride": (3, 1), "padding": (0, 4), "dilation": (2, 3), "groups": 2}),
        ((2, 4, 10, 21), (4, 1, 3, 3), {"padding": 1, "groups": 4}),
        ((1, 2, 6, 6), (6, 1, 4, 2), {"padding": "same", "groups": 2}),
        ((2, 2, 5, 7), (3, 2, 5, 6), {"padding": "valid"}),
        ((1, 2, 13, 13), (2, 2, 3, 3), {"stride": 4, "dilation": 2}),
        ((0, 2, 4, 4), (3, 2, 3, 3), {}),
    ],
)
def test_conv2d(x, weight, options):
    assert_like_torch("conv2d", [x, weight, weight[:1]], **options)


@pytest.mark.parametrize(("batch", "side", "stride"), [(1, 56, 1), (1, 7, 1), (3, 29, 2), (40, 8, 1)])
def test_conv2d_of_many_tasks(batch, side, stride):
    shapes = [(batch, 70, side, side + 1), (50, 70, 3, 3)]
    assert_like_torch("conv2d", shapes, None, stride, 1, dtype="float32")


POOLINGS = [
    ((2, 3, 8, 40), {"kernel_size": 2}),
    ((1, 2, 12, 41), {"kernel_size": 3, "stride": 2, "padding": 1}),
    ((2, 7, 10), {"kernel_size": (2, 3), "stride": (3, 2), "padding": (1, 0), "ceil_mode": True}),
    ((1, 1, 5, 6), {"kernel_size": 2, "padding": 1, "ceil_mode": True}),
    ((1, 1, 2, 6), {"kernel_size": 3, "stride": 2, "ceil_mode": True}),
    ((2, 3, 7, 7), {"kernel_size": 7}),
]


@pytest.mark.parametrize(("x", "options"), [*POOLINGS, ((1, 2, 9, 9), {"kernel_size": 2, "dilation": 3})])
def test_max_pool2d(x, options):
    assert_like_torch("max_pool2d", [x], **options)


@pytest.mark.parametrize("more", [{}, {"count_include_pad": False}, {"divisor_override": 5}])
@pytest.mark.parametrize(("x", "options"), POOLINGS)
def test_avg_pool2d(x, options, more):
    assert_like_torch("avg_pool2d", [x], **options, **more)


def test_max_pool2d_shares_ties_keeps_nan_and_never_picks_its_padding():
    x = ag.asarray([[[1.0, 1.0], [1.0, 0.0]]])
    assert np.allclose(ag.grad(lambda x: ag.nn.max_pool2d(x, 2).sum())(x) * 3, x)
    assert ag.isnan(ag.nn.max_pool2d(x.at[0, 1, 1].set(np.nan), 2)).item()
    assert ag.nn.max_pool2d(ag.full((1, 2, 2), -5, dtype=ag.int8), 2, padding=1).tolist() == [[[-5] * 2] * 2]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shapes", [[(2, 3, 17, 8)] * 3, [(2, 4, 8), (1, 6, 8), (2, 6, 3)], [(5, 2), (3, 2), (3, 1)]]
)
def test_attention(shapes, causal):
    def theirs(*xs, causal, scale):
        attend = pytest.importorskip("torch").nn.functional.scaled_dot_product_attention
        return attend(*xs, is_causal=causal, scale=scale)

    assert_like_torch("attention", shapes, theirs=theirs, causal=causal, scale=0.3 if causal else None)


def test_attention_with_a_bias_that_is_learnt():
    theirs = pytest.importorskip("torch").nn.functional.scaled_dot_product_attention
    assert_like_torch("attention", [(2, 4, 8), (2, 6, 8), (2, 6, 3), (4, 6)], theirs=theirs)


@both_ways
@pytest.mark.parametrize("as_floats", [False, True])
def test_a_fully_masked_row_gives_zeros_and_no_gradient(device, stage, as_floats):
    q, k, v = ag.random.normal((3, 3, 4), key=ag.random.key(0))
    seen = np.array([[True, False, True], [False] * 3, [False, True, False]])
    mask = np.where(seen, 0, -np.inf).astype("float32") if as_floats else seen

    def both(*xs):
        y, pullback = ag.vjp(functools.partial(ag.nn.attention, mask=mask), *xs)
        return y, *pullback(ag.ones_like(y))

    y, dq, dk, dv = (x.numpy() for x in stage(both)(q, k, v))
    assert not y[1].any() and not dq[1].any() and np.isfinite([dq, dk, dv]).all()
    np.testing.assert_allclose(y[2], v[1].numpy(), 1e-6)
    np.testing.assert_allclose(dv.sum(0), 2, 1e-6)


def test_attention_on_halves_whose_unscaled_scores_overflow():
    x = ag.full((2, 64), 40, dtype=ag.float16)
    assert ag.nn.attention(x, x, x).tolist() == x.tolist()


def test_attention_with_no_keys():
    assert ag.nn.attention(ag.ones((2, 3)), ag.ones((0, 3)), ag.ones((0, 1))).tolist() == [[0], [0]]


IMAGE, KERNEL = np.ones((1, 4, 5, 5), "float32"), np.ones((2, 4, 3, 3), "float32")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ag.nn.conv2d(IMAGE[0, 0], KERNEL), ValueError, r"not \(5, 5\)"),
        (lambda: ag.nn.conv2d(IMAGE[:, :3], KERNEL), ValueError, r"not \(2, 4, 3, 3\)"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL[:1, :2], groups=2), ValueError, "a multiple of 2"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL, np.ones(3)), ValueError, r"bias of \(2,\)"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL, stride=0), ValueError, "stride must be"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL, stride=1.5), TypeError, "stride must be"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL, padding=(1, 2, 3)), ValueError, "padding must be"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL, padding="full"), ValueError, "'valid' or 'same'"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL, None, 2, "same"), ValueError, "stride of 1"),
        (lambda: ag.nn.conv2d(IMAGE, KERNEL, dilation=3), ValueError, r"spans \(7, 7\)"),
        (lambda: ag.nn.max_pool2d(IMAGE, 2, padding=2), ValueError, "at most half"),
        (lambda: ag.nn.max_pool2d(IMAGE[..., :0], 2, padding=1), ValueError, "nothing to pool"),
        (lambda: ag.nn.avg_pool2d(IMAGE, 2, divisor_override=0), ValueError, "cannot be 0"),
        (lambda: ag.nn.attention(IMAGE, KERNEL, KERNEL), ValueError, "queries, features"),
        (lambda: ag.nn.attention(IMAGE, IMAGE, IMAGE, np.ones((5, 5), int)), TypeError, "of bools"),
        (lambda: ag.nn.attention(IMAGE, IMAGE, IMAGE, np.ones((5, 4), bool)), ValueError, "broadcast"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@both_ways
@pytest.mark.parametrize(
    ("side", "options", "expected"),
    [
        (1, {"kernel_size": 2, "padding": 1}, [[1]]),
        (2, {"kernel_size": 3, "stride": 2, "padding": 1}, [[0.25, 0.25], [0.25, 0.25]]),
        (3, {"kernel_size": 2, "ceil_mode": True}, [[0.25, 0.25, 0.5], [0.25, 0.25, 0.5], [0.5, 0.5, 1]]),
        (1, {"kernel_size": 2, "padding": 1, "dilation": 2}, [[0]]),
    ],
)
def test_the_padding_of_max_pool2d_takes_no_gradient_from_minus_infinity(
    device, stage, side, options, expected
):
    gradient = ag.grad(lambda x: ag.nn.max_pool2d(x, **options).sum())
    assert stage(gradient)(ag.full((1, side, side), -np.inf)).tolist() == [expected]


def attention_and_derivatives(q, k, v, **options):
    attend = functools.partial(ag.nn.attention, **options)
    y, pullback = ag.vjp(attend, q, k, v)
    return y, *pullback(ag.cos(y)), ag.jvp(attend, (q, k, v), tuple(map(ag.ones_like, (q, k, v))))[1]


@both_ways
@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("kind", ["bools", "floats", "causal"])
def test_what_no_query_sees_has_no_effect(device, stage, kind, queries):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, rows, 4)).astype(np.float32) for rows in (queries, 5, 5))
    filled = np.arange(5) < 3
    options = {"causal": True} if kind == "causal" else {"mask": filled}
    if kind == "floats":
        options = {"mask": np.where(filled, 0.5, -np.inf)}
    call = stage(functools.partial(attention_and_derivatives, **options))
    expected = call(*map(ag.asarray, (q, k, v)))
    k[:, 3:], v[:, 3:] = [[np.nan], [np.inf]], [[-np.inf], [np.nan]]
    for found, wanted in zip(call(*map(ag.asarray, (q, k, v))), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6, equal_nan=False)


@both_ways
def test_a_value_that_is_not_finite_reaches_only_the_queries_that_see_it(device, stage):
    q = k = ag.zeros((4, 2))
    v = ag.asarray([[1, 1, 1], [np.inf, 1, 1], [1, np.nan, 1], [-np.inf, 1, 1]])
    y, dq, *_ = stage(functools.partial(attention_and_derivatives, causal=True))(q, k, v)
    np.testing.assert_allclose(y, [[1, 1, 1], [np.inf, 1, 1], [np.inf, np.nan, 1], [np.nan, np.nan, 1]], 1e-6)
    assert np.isnan(dq.numpy()).all(-1).tolist() == [False, True, True, True]
    of_sum = stage(ag.grad(lambda q: ag.nn.attention(q, k, v, causal=True).sum()))(q)
    assert np.isnan(of_sum.numpy()).all(-1).tolist() == [False, True, True, True]


@both_ways
def test_a_nan_that_is_masked_reaches_neither_the_keys_nor_the_scale(stage):
    q, k = ag.asarray([[1.0], [np.nan]]), ag.asarray([[1.0], [2.0], [np.nan]])
    mask = np.array([[True, True, False], [False] * 3])

    def gradients(q, k):
        return ag.grad(lambda k, scale: ag.nn.attention(q, k, k, mask, scale=scale).sum(), (0, 1))(k, 0.5)

    expected = gradients(*(ag.where(ag.isnan(x), 0, x) for x in (q, k)))
    for found, wanted in zip(stage(gradients)(q, k), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6, equal_nan=False)
