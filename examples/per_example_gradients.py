"""Find mislabelled digits by the size of each row's own gradient, which `vmap(grad(loss))` gives at once.

A network learns what most rows agree on first, so for a while those with a wrong label pull the hardest. The
images are Alpaydin and Kaynak's (1998) "Optical Recognition of Handwritten Digits", from scikit-learn.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import agog as ag
from agog import Tensor

HIDDEN = 32
STEPS = 300
LEARNING_RATE = 0.5
SPOILED = 90  # labels, about 5% of them

Weights = dict[str, Tensor]


def spoiled_digits(seed: int) -> tuple[Tensor, Tensor, np.ndarray]:
    """The images, their labels with some changed at random, and which those are."""
    pixels, digits = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    is_spoiled = rng.permutation(len(digits)) < SPOILED
    labels = (digits + is_spoiled * rng.integers(1, 10, len(digits))) % 10
    return ag.asarray(pixels, ag.float32) / 16, ag.asarray(labels), is_spoiled


def new_weights(key: Tensor) -> Weights:
    first, second = ag.random.split(key)
    return {
        "w1": ag.random.normal((64, HIDDEN), key=first) / 8,
        "b1": ag.zeros(HIDDEN),
        "w2": ag.random.normal((HIDDEN, 10), key=second) / HIDDEN**0.5,
        "b2": ag.zeros(10),
    }


def loss(weights: Weights, image: Tensor, label: Tensor) -> Tensor:
    """For one image: nothing here knows of a batch."""
    hidden = ag.tanh(image @ weights["w1"] + weights["b1"])
    return -ag.nn.log_softmax(hidden @ weights["w2"] + weights["b2"])[label]


losses = ag.vmap(loss, in_axes=(None, 0, 0))
gradients = ag.vmap(ag.grad(loss), in_axes=(None, 0, 0))


@ag.function
def train(weights: Weights, images: Tensor, labels: Tensor) -> Weights:
    def step(weights: Weights, _: None) -> tuple[Weights, None]:
        gradient = ag.grad(lambda weights: ag.mean(losses(weights, images, labels)))(weights)
        return ag.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradient), None

    return ag.scan(step, weights, length=STEPS)[0]


def norm(gradient: Weights) -> Tensor:
    return ag.sqrt(sum(ag.sum(part**2) for part in gradient.values()))


@ag.function
def norms(weights: Weights, images: Tensor, labels: Tensor) -> Tensor:
    return ag.vmap(norm)(gradients(weights, images, labels))


def norms_by_loop(weights: Weights, images: Tensor, labels: Tensor) -> Tensor:
    return ag.stack([norm(ag.grad(loss)(weights, *row)) for row in zip(images, labels, strict=True)])


def plot(images: np.ndarray, labels: np.ndarray, is_spoiled: np.ndarray, sizes: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    left.suptitle("Rows with a wrong label have the largest gradients")
    axes, bins = left.subplots(), np.geomspace(sizes.min(), sizes.max(), 60)
    axes.hist(sizes[~is_spoiled], bins, color="C0", alpha=0.7, label="original label")
    axes.hist(sizes[is_spoiled], bins, color="C3", alpha=0.7, label="changed label")
    axes.set(xscale="log", xlabel="norm of the row's gradient", ylabel="rows")
    axes.legend(frameon=False, loc="upper left")
    right.suptitle("The largest, with their labels (red if changed)")
    for axes, row in zip(right.subplots(4, 7).flat, np.argsort(-sizes), strict=False):
        axes.imshow(images[row].reshape(8, 8), cmap="gray_r")
        axes.set_title(f"“{labels[row]}”", color="C3" if is_spoiled[row] else "C0", pad=2)
        axes.set_axis_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="per_example_gradients.png", metavar="PATH")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed must be at least 0")

    images, labels, is_spoiled = spoiled_digits(options.seed)
    weights, results = train(new_weights(ag.random.key(options.seed)), images, labels), []
    for name, measure in ("vmap", norms), ("loop", norms_by_loop):
        measure(weights, images, labels)  # The first call compiles.
        began = time.perf_counter()
        results.append(measure(weights, images, labels).numpy())
        print(f"{name}: {len(images):,} gradients in {(time.perf_counter() - began) * 1e3:.1f} ms")
    sizes, looped = results
    print(f"largest difference between their norms: {np.abs(sizes - looped).max():.1e}")
    found = is_spoiled[np.argsort(-sizes)[:SPOILED]].sum()
    print(f"of the {SPOILED} changed labels, {found} are among the {SPOILED} largest gradients")
    try:
        plot(images.numpy(), labels.numpy(), is_spoiled, sizes).savefig(options.plot, dpi=130)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.plot}: {error}")
    print(f"plot: {options.plot}")


if __name__ == "__main__":
    main()
