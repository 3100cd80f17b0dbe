"""Functions of one matrix, whose two sizes may be anything."""

import math

import numpy as np

import agog as ag
from agog import nn

TABLE = ag.asarray(np.linspace(-1, 1, 512 * 3, dtype=np.float32).reshape(512, 3))


def recurrence(x):
    h = ag.zeros(x.shape[1])
    for row in x:
        h = ag.tanh(h * 0.5 + row)
    return h


def triangle(x):
    total = ag.zeros(())
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if j <= i:
                total = total + x[i, j] * (i - j)
    return total


def prefixes(x):
    for i in range(len(x)):
        x = x.at[i, 0].add(x[:i, -1].sum() / 64 + x[i : i + 2].mean())
    return x


def positions_from_sizes(x):
    counts, total = ag.zeros(4), ag.zeros(())
    for row in x:
        counts = counts.at[len(x) % 4].add(row.sum()).at[2].add(1.0)
        total = total + counts[2] * counts[len(x) % 3]
    return total


def by_size(x):
    n, m = x.shape
    if n == 7 or m > 20:
        return x.sum() * n
    return x.sum() - (m if n % 2 else n // 3)


def gram(x):
    return x.T @ x + ag.eye(x.shape[1])


PROGRAMS = {
    "arithmetic": lambda x: ag.exp(x) * 2 - x / 3,
    "broadcast": lambda x: x - x[:1] + x[:, :1],
    "transposed": lambda x: x.T.copy() + x.T,
    "sum": lambda x: x.sum(),
    "row sums": lambda x: x.sum(1),
    "column sums": lambda x: x.sum(0, keepdims=True),
    "mean": lambda x: x.mean(0) + x.mean(),
    "variance": lambda x: ag.var(x, axis=1, correction=1) + ag.std(x),
    "maximum": lambda x: x.max(1),
    "argmax": lambda x: ag.argmax(x, axis=0),
    "softmax": lambda x: nn.softmax(x) + nn.log_softmax(x, axis=0),
    "layer norm": lambda x: nn.layer_norm(x, ag.ones(x.shape[1]), None),
    "attention": lambda x: nn.attention(x[None], x[None], x[None], causal=True),
    "matmul": lambda x: ag.tanh(x @ x.T) @ x,
    "matrix and vector": lambda x: (x @ x.sum(0)) @ x,
    "einsum": lambda x: ag.einsum("ij,kj->ik", x, x),
    "flatten": lambda x: x.reshape(-1) * 2,
    "reshape": lambda x: x.T.reshape(x.shape[0], -1),
    "concat": lambda x: ag.concat([x, x[1:], x * 2]),
    "stack": lambda x: ag.stack([x, -x], axis=1),
    "split": lambda x: ag.split(ag.concat([x, x * 2], axis=1), 2, axis=1)[1],
    "differences": lambda x: x[1:] - x[:-1],
    "steps": lambda x: x[::2, ::-1],
    "tail": lambda x: x[-3:, :5] + 1,
    "halves": lambda x: x[: len(x) // 2],
    "last": lambda x: x[-1] + x[len(x) - 1],
    "third": lambda x: x[3],
    "table": lambda x: TABLE[: len(x)] + TABLE[ag.arange(len(x))] * x.sum(),
    "gather": lambda x: x[ag.argmax(x, axis=0)],
    "update": lambda x: x.at[0].set(1.0).at[:, -1].add(x[:, 0]),
    "cumulative": lambda x: ag.cumsum(x, axis=0) + ag.cumsum(x, axis=1),
    "sort": lambda x: ag.sort(x, axis=0),
    "pad": lambda x: ag.pad(x, ((1, 2), (0, 1))),
    "roll": lambda x: ag.roll(x, 1, axis=0) + ag.flip(x),
    "tile": lambda x: ag.tile(x, (2, 1)) + ag.repeat(x, 2, axis=0),
    "triangles": lambda x: ag.tril(x) - ag.triu(x, k=1),
    "diagonal": lambda x: ag.diagonal(x),
    "creation": lambda x: (
        x * ag.arange(x.shape[1]) + ag.full(x.shape, x.size) + ag.linspace(0, 1, x.shape[1])
    ),
    "floats of sizes": lambda x: x * x.shape[0] ** 0.5 / math.sqrt(x.shape[1] + 1) + min(x.shape),
    "sizes returned": lambda x: (x.shape, len(x) * 2, x.size / 2),
    "sizes as keys": lambda x: x * {3: 2.0}.get(len(x), 1.0) + len(str(x.shape)),
    "branches on sizes": by_size,
    "equal shapes": lambda x: ag.array_equal(x * 0, x.T * 0),
    "mask": lambda x: x[x > 0].sum(),
    "masked rows": lambda x: x[x.sum(1) > 0],
    "where": lambda x: ag.where(x > 0, x, 0.0),
    "random": lambda x: x + ag.random.normal(x.shape, key=ag.random.key(0)),
    "solve": lambda x: ag.linalg.solve(gram(x), x.T),
    "cholesky": lambda x: ag.linalg.cholesky(gram(x)),
    "singular values": lambda x: ag.linalg.svdvals(x),
    "norm": lambda x: ag.linalg.norm(x),
    "fft": lambda x: abs(ag.fft.fft(x)),
    "convolution": lambda x: nn.conv2d(x[None, None], TABLE[:3].reshape(1, 1, 3, 3), padding=1),
    "halves of floats": lambda x: (x.astype(ag.float16) * 2).mean(0).astype(ag.float32),
    "scan": lambda x: ag.scan(lambda c, row: (c + row, c * row), ag.zeros(x.shape[1]), x)[1],
    "vmap": lambda x: ag.vmap(lambda row: row / (1 + row @ row))(x),
    "cond": lambda x: ag.cond(x.sum() > 0, lambda: x * 2, lambda: x[::-1]),
    "loop over rows": recurrence,
    "run-time slices": prefixes,
    "loop nest": triangle,
    "positions from sizes": positions_from_sizes,
}
