"""Train a small convolutional network on scikit-learn's handwritten digits.

With --checkpoint it saves after each epoch. A run that is resumed ends with the same bits as one that was
never stopped.
"""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import agog as ag
from agog import nn

BATCH = 32


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.features = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm(16), nn.relu),
            *(nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm(32), nn.relu),
        )
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(32 * 4 * 4, 10))

    def forward(self, images: ag.Tensor) -> ag.Tensor:
        pooled = nn.max_pool2d(self.features(images), 2)
        return self.head(pooled.reshape(len(images), -1))


def learning_rate(step: ag.Tensor) -> ag.Tensor:
    return 5e-3 * 0.995**step


@ag.function
def train_step(model: Classifier, optimizer: ag.optim.Optimizer, x: ag.Tensor, y: ag.Tensor) -> ag.Tensor:
    with ag.GradientTape() as tape:
        loss = ag.mean(nn.sparse_softmax_cross_entropy(model(x), y))
    optimizer.step(tape.gradient(loss, model.parameters()))
    return loss


@ag.function
def accuracy(model: Classifier, x: ag.Tensor, y: ag.Tensor) -> ag.Tensor:
    return ag.mean(ag.argmax(model(x), axis=1) == y)


def save(path: Path, model: Classifier, optimizer: ag.optim.Optimizer, epoch: int) -> None:
    """All goes in one file, so that a crash cannot leave parts from different epochs."""
    tensors = {"epoch": ag.asarray(epoch), "random": ag.random.get_state()}
    for prefix, part in ("model.", model), ("optimizer.", optimizer):
        tensors |= {prefix + name: x for name, x in part.state_dict().items()}
    ag.save(path, tensors)


def restore(path: Path, model: Classifier, optimizer: ag.optim.Optimizer) -> int:
    """Returns the number of epochs that are done."""
    tensors = ag.load(path)
    for prefix, part in ("model.", model), ("optimizer.", optimizer):
        part.load_state_dict({k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)})
    ag.random.set_state(tensors["random"])
    return int(tensors["epoch"])


def run(epochs: int, checkpoint: Path | None, resume: bool) -> None:
    pixels, digits = load_digits(return_X_y=True)
    parts = train_test_split(pixels, digits, test_size=0.2, random_state=0, stratify=digits)
    images, test_images = (ag.asarray(part, ag.float32).reshape(-1, 1, 8, 8) / 16 for part in parts[:2])
    labels, test_labels = map(ag.asarray, parts[2:])

    ag.random.seed(0)
    model = Classifier()
    optimizer = ag.optim.AdamW(model.parameters(), lr=learning_rate)
    done = restore(checkpoint, model, optimizer) if checkpoint and resume else 0
    if resume:
        print(f"resuming with {done} of {epochs} epochs done")
    for epoch in range(done + 1, epochs + 1):
        model.train()
        batches = ag.random.permutation(len(images))[: len(images) // BATCH * BATCH].reshape(-1, BATCH)
        loss = ag.mean(
            ag.stack([train_step(model, optimizer, images[rows], labels[rows]) for rows in batches])
        )
        model.eval()
        print(f"epoch {epoch:2}  loss {loss:.4f}  accuracy {accuracy(model, test_images, test_labels):.1%}")
        if checkpoint:
            save(checkpoint, model, optimizer, epoch)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10, help="in all, counting those already done")
    parser.add_argument("--checkpoint", type=Path, help="a safetensors file to save to")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    parser.add_argument("--device", default="cpu", help="cpu, or cuda for a GPU")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    if options.resume and not options.checkpoint:
        parser.error("--resume needs --checkpoint")
    try:
        with ag.device(options.device):
            run(options.epochs, options.checkpoint, options.resume)
    except (ag.errors.DeviceError, OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
