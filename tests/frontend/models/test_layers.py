"""Each layer's results, gradients and state against PyTorch's, and what holds without it."""

import math
import pickle

import numpy as np
import pytest
from support import assert_same_bits, both_ways

import agog as ag
from agog import nn

rng = np.random.default_rng(0)
PEERS = {"BatchNorm": "BatchNorm1d", "MultiHeadAttention": "MultiheadAttention"}


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def hidden(*shape):
    """A mask that leaves each query its first key."""
    return (rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)


def case(name, *args, inputs, call=None, peer=None, **kwargs):
    label = "-".join([name, *kwargs, *(call or ())])
    return pytest.param(name, peer or PEERS.get(name, name), args, kwargs, inputs, call or {}, id=label)


SEQUENCE, MEMORY, IMAGES = floats(3, 2, 8), floats(5, 2, 8), floats(2, 4, 6, 5)
FUTURE = ~np.tri(3, dtype=bool)
COMMON = [
    case("Linear", 8, 3, inputs=[SEQUENCE]),
    case("Conv2d", 4, 3, 3, padding=1, inputs=[IMAGES]),
    case("Embedding", 5, 3, padding_idx=-2, inputs=[np.array([[0, 3, 3], [4, 0, 1]])]),
    case("LayerNorm", 8, inputs=[SEQUENCE]),
    case("BatchNorm", 4, peer="BatchNorm2d", inputs=[IMAGES]),
    case("MultiHeadAttention", 8, 2, inputs=[SEQUENCE] * 3, call={"attn_mask": FUTURE, "is_causal": True}),
]
OTHERS = [
    case("Linear", 8, 3, bias=False, inputs=[floats(8)]),
    case("Conv2d", 4, 6, (3, 2), stride=(2, 1), dilation=2, groups=2, bias=False, inputs=[IMAGES]),
    case("Conv2d", 4, 3, (3, 2), padding="same", padding_mode="reflect", inputs=[IMAGES[0]]),
    case("Conv2d", 4, 3, 3, padding=(1, 2), padding_mode="circular", inputs=[IMAGES]),
    case("Embedding", 5, 3, inputs=[np.array(4, np.int32)]),
    case("LayerNorm", (2, 8), eps=0.1, bias=False, inputs=[SEQUENCE]),
    case("LayerNorm", [2, 8], elementwise_affine=False, inputs=[SEQUENCE]),
    case("BatchNorm", 8, momentum=None, affine=False, inputs=[floats(5, 8)]),
    case("BatchNorm", 2, track_running_stats=False, inputs=[SEQUENCE]),
    case(
        *("MultiHeadAttention", 8, 2),
        batch_first=True,
        inputs=[floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 8)],
        call={"key_padding_mask": hidden(2, 5), "attn_mask": hidden(4, 3, 5), "need_weights": False},
    ),
    case(
        *("MultiHeadAttention", 8, 2),
        bias=False,
        kdim=3,
        vdim=4,
        inputs=[floats(3, 8), floats(5, 3), floats(5, 4)],
        call={"attn_mask": floats(2, 3, 5), "average_attn_weights": False},
    ),
    case(
        *("MultiHeadAttention", 8, 2),
        add_bias_kv=True,
        add_zero_attn=True,
        inputs=[SEQUENCE, MEMORY, MEMORY],
        call={"key_padding_mask": hidden(2, 5)},
    ),
]
FIELDS = "name", "peer", "args", "kwargs", "inputs", "call"


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected.detach().numpy(), rtol=1e-4, atol=3e-5, strict=True)


def compare(stage, name, peer, args, kwargs, inputs, call):
    torch = pytest.importorskip("torch")
    ours, theirs = getattr(nn, name)(*args, **kwargs), getattr(torch.nn, peer)(*args, **kwargs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    for x in theirs.parameters():
        x.data = torch.tensor(floats(*x.shape) / 2)
    ours.load_state_dict(theirs.state_dict())
    tensors = {id(a): (ag.asarray(a), torch.tensor(a, requires_grad=a.dtype.kind == "f")) for a in inputs}
    our_inputs, their_inputs = (
        [pair[side] for pair in tensors.values() if pair[1].requires_grad] for side in (0, 1)
    )

    @stage
    def run(seeds):
        with ag.GradientTape() as tape:
            tape.watch(our_inputs)
            results = ag.tree.leaves(ours(*(tensors[id(a)][0] for a in inputs), **call))
        return results, tape.gradient(results, [*our_inputs, *ours.parameters()], seeds)

    for training in (True, True, False) if name == "BatchNorm" else (True,):
        ours.train(training), theirs.train(training)
        their_call = {key: torch.tensor(x) if isinstance(x, np.ndarray) else x for key, x in call.items()}
        expected = ag.tree.leaves(theirs(*(tensors[id(a)][1] for a in inputs), **their_call))
        seeds = [floats(*x.shape) for x in expected]
        sources = [*their_inputs, *theirs.parameters()]
        gradients = torch.autograd.grad(expected, sources, list(map(torch.tensor, seeds)))
        ag.tree.map(assert_close, run(seeds), (expected, list(gradients)))
        ag.tree.map(assert_close, ours.state_dict(), dict(theirs.state_dict()))


@both_ways
@pytest.mark.parametrize(FIELDS, COMMON)
def test_a_layer_matches_pytorch(stage, name, peer, args, kwargs, inputs, call):
    compare(stage, name, peer, args, kwargs, inputs, call)


@pytest.mark.parametrize(FIELDS, OTHERS)
def test_its_options_match_pytorchs(name, peer, args, kwargs, inputs, call):
    compare(ag.function, name, peer, args, kwargs, inputs, call)


@pytest.mark.parametrize(FIELDS, COMMON[-2:])
def test_a_layer_matches_pytorch_on_a_gpu(on_gpu, name, peer, args, kwargs, inputs, call):
    compare(ag.function, name, peer, args, kwargs, inputs, call)


def test_initial_values_have_pytorchs_distributions():
    ag.random.seed(0)
    attention, uniform = nn.MultiHeadAttention(64, 2), 3**-0.5
    for x, bound in [
        (nn.Linear(100, 50).weight, 0.1),
        (nn.Linear(4, 5000).bias, 0.5),
        (nn.Conv2d(8, 100, 3, groups=2).weight, 1 / 6),
        (attention.in_proj_weight, math.sqrt(6 / 256)),
        (attention.out_proj.weight, 1 / 8),
    ]:
        a = x.numpy()
        assert -a.min() == pytest.approx(bound, rel=0.01) == a.max()
        assert a.std() == pytest.approx(bound * uniform, rel=0.03)
    table, norm = nn.Embedding(100, 50, padding_idx=3).weight.numpy(), nn.BatchNorm(1, dtype=ag.bfloat16)
    assert table.std() == pytest.approx(1, rel=0.03) and np.flatnonzero(~table.any(1)).tolist() == [3]
    assert not attention.in_proj_bias.numpy().any() and not attention.out_proj.bias.numpy().any()
    assert [x.item() for x in norm.state_dict().values()] == [1, 0, 0, 1, 0]


@both_ways
def test_batch_norm_keeps_an_unbiased_variance(stage):
    norm = nn.BatchNorm(1, eps=0, momentum=0.5)
    run, x = stage(norm), ag.asarray([[0.0], [4.0]])
    assert run(x).tolist() == [[-1], [1]]
    assert [x.item() for x in norm.buffers()] == [1, 4.5, 1]
    assert run(x[:0]).shape == (0, 1)
    norm.eval()
    assert run(x[1:]).item() == pytest.approx(3 / math.sqrt(4.5))
    assert [x.item() for x in norm.buffers()] == [1, 4.5, 1]


@pytest.mark.parametrize("need_weights", [False, True])
def test_attention_hides_the_future_and_gives_a_blind_query_nothing(need_weights):
    layer, x = nn.MultiHeadAttention(8, 2), ag.asarray(SEQUENCE)
    causal, _ = layer(x, is_causal=True, need_weights=need_weights)
    np.testing.assert_allclose(causal, layer(x, x, x, attn_mask=FUTURE)[0], atol=1e-6)
    with ag.GradientTape() as tape:
        tape.watch(x)
        y, _ = layer(x, key_padding_mask=[[True] * 3, [False] * 3], need_weights=need_weights)
    for found in y.numpy(), tape.gradient(y, x).numpy():
        assert not found[:, 0].any() and np.isfinite(found).all() and found[:, 1].all()


def test_attention_drops_weights_only_in_training():
    ag.random.seed(0)
    layer = nn.MultiHeadAttention(8, 2, dropout=0.5)
    dropped, whole = (layer.train(x)(SEQUENCE, average_attn_weights=False)[1].numpy() for x in (True, False))
    assert whole.all() and set((dropped / whole).flat) == {0, 2}


def test_dropout_scales_what_it_keeps_and_so_does_its_gradient():
    def run(x, p):
        with ag.GradientTape() as tape:
            tape.watch(x)
            y = nn.dropout(x, p)
        return y, tape.gradient(y, x)

    found = []
    for each in run, ag.function(run):
        ag.random.seed(1)
        found.append(ag.tree.map(np.asarray, each(ag.full(4000, 3.0), 0.75)))
    ag.tree.map(assert_same_bits, *found)
    y, gradient = found[0]
    assert (
        set(y) == {0, 12} and (gradient == y / 3).all() and (y == 0).mean() == pytest.approx(0.75, abs=0.03)
    )
    assert [x.tolist() for x in run(ag.asarray([math.inf]), 1.0)] == [[0], [0]]


def test_dropout_draws_only_when_it_must():
    x, key, before = ag.ones(64, ag.float16), ag.random.key(0), ag.random.get_state()
    for y in nn.dropout(x, 0), nn.dropout(x, training=False), nn.Dropout().eval()(x):
        assert_same_bits(y, x)
    assert_same_bits(y := nn.dropout(x, key=key), nn.dropout(x, ag.asarray(0.5), key=key))
    assert y.dtype is ag.float16 and ag.random.get_state() == before
    assert nn.Dropout()(x).tolist() != nn.Dropout()(x).tolist()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: nn.Linear(2.0, 3), TypeError, "in_features must be an int"),
        (lambda: nn.Linear(2, -3), ValueError, "out_features must be at least 0"),
        (lambda: nn.Linear(2, 3, dtype=ag.int32), TypeError, "float dtype"),
        (lambda: nn.Linear(2**40, 2**40), MemoryError, "too large"),
        (lambda: nn.Linear(2, 3)(SEQUENCE), ValueError, r"2 features.*\(3, 2, 8\).*test_layers.py"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "2 groups"),
        (lambda: nn.Conv2d(3, 4, (1, 2, 3)), ValueError, "kernel_size"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: nn.Conv2d(3, 4, 3, padding_mode="wrap"), ValueError, "padding_mode"),
        (lambda: nn.Embedding(3, 2, 3), ValueError, "padding_idx"),
        (lambda: nn.Embedding(3, 2)([-1]), IndexError, "index -1 is out of bounds for 3 rows"),
        (lambda: nn.Embedding(3, 2)([True]), TypeError, "integers"),
        (lambda: nn.LayerNorm(3, elementwise_affine=False)(SEQUENCE), ValueError, "last axes"),
        (lambda: nn.BatchNorm(3, affine=False)(SEQUENCE), ValueError, r"\(batch, 3, ...\)"),
        (lambda: nn.BatchNorm(8)(floats(1, 8)), ValueError, "one value a channel"),
        (lambda: nn.Dropout(1.5), ValueError, "from 0 to 1"),
        (lambda: nn.dropout(SEQUENCE, -0.1, training=False), ValueError, "from 0 to 1"),
        (lambda: nn.MultiHeadAttention(8, 3), ValueError, "3 heads"),
        (lambda: nn.MultiHeadAttention(8, 2)(SEQUENCE, MEMORY[:, :1]), ValueError, r"\(5, 1, 8\)"),
        (lambda: nn.MultiHeadAttention(8, 2)(SEQUENCE, attn_mask=FUTURE[0]), ValueError, "attn_mask"),
        (lambda: nn.MultiHeadAttention(8, 2)(SEQUENCE, attn_mask=FUTURE * 1), TypeError, "bools or floats"),
        (lambda: nn.MultiHeadAttention(8, 2)(SEQUENCE, key_padding_mask=FUTURE), ValueError, "key_padding"),
    ],
)
def test_bad_input_is_explained(act, error, message):
    with pytest.raises(error, match=message):
        act()


@both_ways
def test_an_empty_batch_gives_batch_norm_gradients_of_zero(stage):
    norm = nn.BatchNorm(2)
    gradients = stage(ag.grad(lambda norm, x: norm(x).sum()))(norm, ag.zeros((0, 2, 3)))
    assert [g.tolist() for g in gradients] == [[0, 0]] * 2 and norm.running_var.tolist() == [1, 1]


def test_batch_norm_loads_weights_from_before_pytorch_counted_batches():
    model = nn.Sequential(nn.BatchNorm(2))
    weights = {f"0.{name}": [2.0, 3.0] for name in ("weight", "bias", "running_mean", "running_var")}
    assert model.load_state_dict(weights) == ([], []) and model[0].running_var.tolist() == [2, 3]


@both_ways
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("dtype", [ag.float16, ag.bfloat16], ids=str)
def test_the_statistics_of_a_half_precision_batch_norm_do_not_overflow(device, stage, dtype, affine):
    x = ag.asarray([[-300], [300]], dtype)
    for norm in nn.BatchNorm(1, affine=affine, dtype=dtype), nn.BatchNorm(1, affine=affine).to(dtype):
        call = stage(norm)
        assert call(x).dtype == dtype and norm.running_var.item() == pytest.approx(18000.9)
        for _ in range(19):
            call(x)
        assert norm.running_var.item() == pytest.approx(180000 - 179999 * 0.9**20)
        norm.eval()
        assert call(x).dtype == dtype and call(x)[1, 0].item() == pytest.approx(0.7545, rel=4e-3)


def test_a_pickle_with_half_precision_statistics_gets_wide_ones():
    norm = nn.BatchNorm(1, dtype=ag.float16)
    norm.running_var = ag.Variable([3.0], dtype=ag.float16, trainable=False)
    variance = pickle.loads(pickle.dumps(norm)).running_var
    assert variance.dtype == ag.float32 and variance.tolist() == [3]


@both_ways
@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("name", ["key_padding_mask", "attn_mask"])
def test_a_nan_in_a_hidden_position_reaches_no_result_and_no_parameter(
    stage, name, batch_first, need_weights
):
    layer = nn.MultiHeadAttention(8, 2, batch_first=batch_first)
    is_padding = np.arange(5) >= np.array([[3], [4]])
    mask = is_padding if name == "key_padding_mask" else np.broadcast_to(is_padding[1], (3, 5))
    spoiled = np.where(
        (is_padding.T if name == "key_padding_mask" else mask.T[:, :2])[..., None], np.nan, MEMORY
    )

    @stage
    def call(query, memory):
        query, memory = (ag.moveaxis(x, 0, int(batch_first)) for x in (query, memory))
        with ag.GradientTape() as tape:
            y = layer(query, memory, need_weights=need_weights, **{name: mask})[0]
        return y, *tape.gradient(y, layer.parameters())

    for found, wanted in zip(call(SEQUENCE, spoiled), call(SEQUENCE, MEMORY), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("need_weights", [True, False])
def test_a_later_nan_does_not_reach_causal_self_attention(need_weights):
    layer, spoiled = nn.MultiHeadAttention(8, 2), MEMORY.copy()
    spoiled[3:] = np.nan
    found, wanted = (layer(x, is_causal=True, need_weights=need_weights)[0] for x in (spoiled, MEMORY))
    np.testing.assert_allclose(found[:3], wanted[:3], atol=1e-6, equal_nan=False)
    assert ag.all(ag.isnan(found[3:]))
