"""Train on scikit-learn's handwritten digits, with each batch shared among the ranks of an MPI job.

    mpiexec -n 2 python examples/data_parallel.py

Any number of ranks gives the same weights, to rounding. With no mpiexec it runs as one.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import agog as ag
from agog import distributed

BATCH = 64  # of all ranks together


def new_model() -> ag.nn.Module:
    ag.random.seed(distributed.rank())
    model = ag.nn.Sequential(ag.nn.Linear(64, 128), ag.nn.gelu, ag.nn.Linear(128, 10))
    model.load_state_dict(distributed.broadcast(model.state_dict()))  # All start from rank 0's weights.
    return model


def make_step(model: ag.nn.Module, images: ag.Tensor, labels: ag.Tensor, batch: int) -> Callable:
    optimizer = ag.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(rows: ag.Tensor) -> ag.Tensor:
        with ag.GradientTape() as tape:
            # Each rank has its part of the batch's mean, so the parts need not be of one size.
            loss = ag.sum(ag.nn.sparse_softmax_cross_entropy(model(images[rows]), labels[rows])) / batch
        loss, gradients = distributed.all_reduce((loss, tape.gradient(loss, model.parameters())))
        optimizer.step(gradients)
        return loss

    return step


def run(epochs: int, is_staged: bool) -> ag.nn.Module:
    pixels, digits = load_digits(return_X_y=True)
    parts = train_test_split(pixels, digits, test_size=0.2, random_state=0, stratify=digits)
    images, test_images = (ag.asarray(part, ag.float32) / 16 for part in parts[:2])
    labels, test_labels = map(ag.asarray, parts[2:])

    model = new_model()
    step = make_step(model, images, labels, BATCH)
    train = ag.function(step) if is_staged else step
    for epoch in range(1, epochs + 1):
        order = distributed.broadcast(ag.random.permutation(len(images)))
        batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
        losses = [train(rows) for rows in batches[:, distributed.rank() :: distributed.size()]]
        if distributed.rank() == 0:
            accuracy = ag.mean(ag.argmax(model(test_images), axis=1) == test_labels)
            print(f"epoch {epoch:2}  loss: {ag.mean(ag.stack(losses)):.4f}  accuracy: {accuracy:.1%}")
    return model


def main() -> None:
    distributed.init()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--eager", action="store_true", help="do not stage the step")
    parser.add_argument("--save", type=Path, help="a safetensors file for the trained weights")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    model = run(options.epochs, not options.eager)
    if options.save and distributed.rank() == 0:
        ag.save(options.save, model.state_dict())


if __name__ == "__main__":
    main()
