"""Functions for the tests of the viewer. Their source is what the pages show."""

import json
import linecache
import re

import agog as ag
from agog import nn
from support import example

NOT_IN_ANY_FUNCTION = "hunter2"
HOSTILE = "</script><img src=x onerror=\"document.title='ran'\"><!--<script> '\\ &lt; $data \u2028\u00e9"


def spec(*shape):
    return ag.TensorSpec(shape, ag.float32)


def data_of(page):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])


def softmax(x):
    e = ag.exp(x - ag.max(x, axis=-1, keepdims=True))
    return e / ag.sum(e, axis=-1, keepdims=True)


def attention():
    def attend(q, k, v):
        scores = q @ k.T
        mixed = softmax(scores) @ v
        return ag.tanh(mixed)

    return ag.function(attend).trace(spec(32, 64), spec(48, 64), spec(48, 64))


def gradient_of_a_loop():
    def loss(x):
        return ag.fori_loop(1, 20, lambda i, x: x.at[i].set(ag.sin(x[i - 1])), x).sum()

    return ag.function(ag.value_and_grad(loss)).trace(ag.ones(20))


def scan_with_cond():
    def step(h, x):
        h = ag.cond(
            ag.sum(x) > 0,
            lambda h: h * 0.5,
            lambda h: ag.exp(h),
            h + x,
        )
        return h, ag.max(h)

    return ag.function(lambda h, xs: ag.scan(step, h, xs)).trace(spec(128), spec(20, 128))


def two_thousand_ops():
    def deep(x, w):
        skip = x
        for layer in range(334):
            x = ag.tanh(x @ w + layer) * x + skip
        return ag.cos(x)

    return ag.function(deep, convert=False).trace(spec(32, 64), spec(64, 64))


def hostile():
    """The text is in the names of the function, its file and its ops, in its source, and in a message."""
    source = (
        f"def f(x):\n    with ag.name_scope(HOSTILE):  # {HOSTILE}\n"
        "        ag.debug.print(HOSTILE)\n        return ag.exp(x)\n"
    )
    file, scope = HOSTILE.removeprefix("</script>"), {"ag": ag, "HOSTILE": HOSTILE}
    linecache.cache[file] = len(source), None, [line + "\n" for line in source.split("\n")], file
    exec(compile(source, file, "exec"), scope)
    scope["f"].__name__ = scope["f"].__qualname__ = HOSTILE
    return ag.function(scope["f"]).trace(spec(4))


def cnn_step():
    """The training step of `examples/cnn.py`, and its arguments."""
    cnn = example("cnn")
    model = cnn.Classifier()
    optimizer = ag.optim.AdamW(model.parameters(), lr=cnn.learning_rate)
    return cnn.train_step, (model, optimizer, ag.ones((32, 1, 8, 8)), ag.zeros(32, dtype=ag.int64))


class Block(nn.Module):
    def __init__(self, width):
        self.norm, self.attention = nn.LayerNorm(width), nn.MultiHeadAttention(width, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.relu, nn.Linear(2 * width, width))

    def forward(self, x):
        x = x + self.attention(self.norm(x), need_weights=False, is_causal=True)[0]
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, words=64, width=32):
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, words)
        self.blocks = [Block(width) for _ in range(2)]

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def transformer_step():
    model = Transformer()
    optimizer = ag.optim.SGD(model.parameters(), lr=0.1)

    @ag.function
    def train(tokens, targets):
        with ag.GradientTape() as tape:
            loss = ag.mean(nn.sparse_softmax_cross_entropy(model(tokens), targets))
        optimizer.step(tape.gradient(loss, model.parameters()))
        return loss

    return train, (ag.zeros((4, 16), dtype=ag.int64), ag.ones((4, 16), dtype=ag.int64))
