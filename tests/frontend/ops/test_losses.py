"""The options of the losses, beside PyTorch; and dropout in attention."""

import functools

import numpy as np
import pytest
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import nn

rng = np.random.default_rng(0)
LOGITS, SHARES = 3 * rng.standard_normal((3, 4, 5)), rng.dirichlet(np.ones(4), (3, 5)).swapaxes(1, 2).copy()
LABELS, WEIGHTS = rng.integers(0, 4, (3, 5)), rng.random(4)
CASES = [
    ("cross_entropy", np.where(LABELS == 1, -100, LABELS), {}),
    ("cross_entropy", LABELS, {"weight": WEIGHTS, "ignore_index": 2, "label_smoothing": 0.2}),
    ("binary_cross_entropy_with_logits", SHARES, {"weight": WEIGHTS[:, None], "pos_weight": rng.random(5)}),
]
MORE = [
    ("cross_entropy", SHARES, {"weight": WEIGHTS, "label_smoothing": 0.2}),
    ("cross_entropy", SHARES, {"reduction": "sum"}),
    ("cross_entropy", LABELS, {"reduction": "none", "label_smoothing": 1.0, "ignore_index": 0}),
    ("binary_cross_entropy_with_logits", SHARES.round(), {"reduction": "none"}),
]


@pytest.mark.parametrize(("name", "target", "options"), CASES + MORE * EXHAUSTIVE)
def test_a_loss_and_its_gradient_are_pytorchs(name, target, options):
    torch = pytest.importorskip("torch")
    logits = np.where(np.abs(LOGITS) < 1, 0, LOGITS)  # A formula may have a kink at 0, and the loss has none.
    leaf = torch.tensor(logits, requires_grad=True)
    theirs = {key: torch.tensor(x) if isinstance(x, np.ndarray) else x for key, x in options.items()}
    expected = getattr(torch.nn.functional, name)(leaf, torch.tensor(target), **theirs)
    expected.sum().backward()
    loss, pullback = ag.vjp(lambda x: getattr(nn, name)(x, target, **options), ag.asarray(logits))
    np.testing.assert_allclose(loss.numpy(), expected.detach().numpy(), 1e-12, strict=True)
    np.testing.assert_allclose(pullback(ag.ones_like(loss))[0].numpy(), leaf.grad.numpy(), 0, 1e-12)


def test_an_ignored_row_has_no_loss_and_no_gradient_whatever_it_holds():
    logits = ag.asarray([[np.nan, np.inf], [0.0, np.log(3)]])
    loss = functools.partial(
        nn.sparse_softmax_cross_entropy, labels=[-1, 1], ignore_index=-1, label_smoothing=0.5
    )
    value, gradient = ag.function(lambda x: (loss(x), ag.grad(lambda x: loss(x).sum())(x)))(logits)
    np.testing.assert_allclose(value.numpy(), [0, -0.25 * np.log(0.25) - 0.75 * np.log(0.75)], 1e-6)
    np.testing.assert_allclose(gradient.numpy(), 0, atol=1e-7)
    with pytest.raises(IndexError, match="label -2"):
        loss(logits, labels=[-2, 1])


def test_a_sure_and_right_logit_has_no_binary_loss():
    losses = nn.binary_cross_entropy_with_logits([np.inf, -np.inf, 50.0], [1.0, 0.0, 1.0], reduction="none")
    np.testing.assert_allclose(losses.numpy(), [0, 0, np.exp(-50)], 1e-6)


def test_attention_drops_its_weights():
    q, values, key = ag.zeros((16, 2)), ag.eye(16), ag.random.key(1)
    expected = nn.dropout(ag.full((16, 16), 1 / 16), 0.5, key=key).numpy()
    assert np.array_equal(nn.attention(q, q, values, dropout=0.5, key=key).numpy(), expected)
    first, second = (nn.attention(q, q, values, dropout=0.5).numpy() for _ in range(2))
    assert set(first.flat) == {0, 1 / 8} and not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("message", "run"),
    [
        ("label_smoothing", lambda: nn.cross_entropy(LOGITS, LABELS, label_smoothing=2)),
        ("reduction", lambda: nn.cross_entropy(LOGITS, LABELS, reduction="max")),
        ("need labels", lambda: nn.cross_entropy(LOGITS, LABELS[0])),
        ("as many weights", lambda: nn.cross_entropy(LOGITS, LABELS, WEIGHTS[:2])),
        ("and the target", lambda: nn.binary_cross_entropy_with_logits(LOGITS, SHARES[0])),
        ("probability", lambda: nn.attention(LOGITS, LOGITS, LOGITS, dropout=-1)),
    ],
)
def test_bad_arguments_are_refused(message, run):
    with pytest.raises(ValueError, match=message):
        run()
