"""Trains an LSTM on sequences of varying length, and tests it on longer ones.

    python examples/sequences.py

The task is the adding problem. Each step of a sequence has a number, and two of the steps are marked. The
answer is the sum of those two, so the model must carry them across all the steps that follow.

A batch is padded to its longest sequence, and `lengths=` keeps the padding out. The number of steps changes
from batch to batch, and yet the training step is traced only twice.
"""

import argparse

import numpy as np

import agog as ag
from agog import nn

BATCH, SHORTEST, LONGEST = 32, 4, 40


class Adder(nn.Module):
    def __init__(self, width=32):
        self.lstm = nn.LSTM(2, width, batch_first=True)
        self.head = nn.Linear(width, 1)

    def forward(self, x, lengths):
        _, (hidden, _) = self.lstm(x, lengths=lengths)  # the state after each sequence's own last step
        return self.head(hidden[-1])[:, 0]


def batch(rng, size, shortest, longest):
    """Padded sequences of (number, mark) pairs, their lengths, and the answers."""
    lengths = rng.integers(shortest, longest + 1, size)
    x = np.zeros((size, lengths.max(), 2), np.float32)
    for row, length in zip(x, lengths, strict=True):
        row[:length, 0] = rng.uniform(-1, 1, length)
        row[rng.choice(length, 2, replace=False), 1] = 1
    return ag.asarray(x), ag.asarray(lengths), ag.asarray(x.prod(2).sum(1))


def error_of(model, x, lengths, answers):
    return ag.mean((model(x, lengths) - answers) ** 2)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1500, help="the number of batches to train on")
    steps = parser.parse_args(arguments).steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    ag.random.seed(0)
    rng, model = np.random.default_rng(0), Adder()
    optimizer = ag.optim.Adam(model.parameters())

    @ag.function
    def train(x, lengths, answers):
        error, gradients = ag.value_and_grad(error_of)(model, x, lengths, answers)
        gradients, _ = ag.optim.clip_by_global_norm(gradients, 1.0)
        optimizer.step(gradients)
        return error

    for step in range(1, steps + 1):
        optimizer.lr = 0.02 * (1 - (step - 1) / steps)
        error = train(*batch(rng, BATCH, SHORTEST, rng.integers(SHORTEST, LONGEST + 1)))
        if step % 250 == 0:
            print(f"step {step:5}  squared error {error.item():.4f}")
    print(f"traces of the training step: {train.trace_count}")

    for shortest, longest in (SHORTEST, LONGEST), (LONGEST + 1, 2 * LONGEST):
        x, lengths, answers = batch(rng, 1000, shortest, longest)
        error, guess = error_of(model, x, lengths, answers).item(), answers.numpy().var()
        print(f"lengths {shortest} to {longest}: squared error {error:.4f}, against {guess:.4f} for a guess")


if __name__ == "__main__":
    main()
