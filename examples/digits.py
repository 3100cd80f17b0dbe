"""Train a small network on scikit-learn's handwritten digits: eagerly, then with the same step staged."""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import pairwise

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import agog as ag

LAYER_SIZES = 64, 128, 10
BATCH = 32
LEARNING_RATE = 0.3

Layers = list[tuple[ag.Variable, ag.Variable]]
Step = Callable[[Layers, ag.Tensor, ag.Tensor], ag.Tensor]


def new_layers() -> Layers:
    return [
        (
            ag.Variable(ag.random.normal((inputs, outputs)) * (2 / inputs) ** 0.5),
            ag.Variable(ag.zeros(outputs)),
        )
        for inputs, outputs in pairwise(LAYER_SIZES)
    ]


def predict(layers: Layers, x: ag.Tensor) -> ag.Tensor:
    for weight, bias in layers[:-1]:
        x = ag.nn.relu(x @ weight + bias)
    weight, bias = layers[-1]
    return x @ weight + bias


def sgd_step(layers: Layers, images: ag.Tensor, labels: ag.Tensor) -> ag.Tensor:
    with ag.GradientTape() as tape:
        loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(predict(layers, images), labels))
    parameters = [parameter for layer in layers for parameter in layer]
    for parameter, gradient in zip(parameters, tape.gradient(loss, parameters), strict=True):
        parameter.assign_sub(LEARNING_RATE * gradient)
    return loss


def train(name: str, step: Step, images: ag.Tensor, labels: ag.Tensor, epochs: int) -> tuple[Layers, float]:
    """The trained layers, and the median seconds for a step."""
    ag.random.seed(0)
    layers, seconds = new_layers(), []
    for _ in (progress := trange(epochs, desc=name, unit="epoch")):
        order, losses = ag.random.permutation(len(images)), []
        for start in range(0, len(images) - BATCH + 1, BATCH):
            rows = order[start : start + BATCH]
            x, y = images[rows], labels[rows]
            began = time.perf_counter()
            losses.append(step(layers, x, y))
            ag.async_wait()  # A GPU may still be at work.
            seconds.append(time.perf_counter() - began)
        progress.set_postfix(loss=f"{ag.mean(ag.stack(losses)):.4f}", refresh=False)
    return layers, statistics.median(seconds)


def run(epochs: int) -> None:
    pixels, digits = load_digits(return_X_y=True)
    parts = train_test_split(pixels, digits, test_size=0.2, random_state=0, stratify=digits)
    images, test_images = (ag.asarray(part, ag.float32) / 16 for part in parts[:2])
    labels, test_labels = map(ag.asarray, parts[2:])

    for name, step in ("eager", sgd_step), ("staged", ag.function(sgd_step)):
        layers, seconds = train(name, step, images, labels, epochs)
        accuracy = ag.mean(ag.argmax(predict(layers, test_images), axis=1) == test_labels)
        print(f"{name:6}  accuracy: {accuracy:.1%}  time per step: {seconds * 1e6:.0f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--device", default="cpu", help="cpu, or cuda for a GPU")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        device = ag.device(options.device)
    except ag.errors.DeviceError as error:
        parser.error(str(error))
    with device:
        run(options.epochs)


if __name__ == "__main__":
    main()
