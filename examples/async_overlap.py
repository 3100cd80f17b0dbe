"""Overlap Python work with kernels: prepare the next batch of texts while the last one trains the network."""

import argparse
import contextlib
import random
import statistics
import time
import zlib
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

import agog as ag

LAYER_SIZES = 1024, 1024, 1024, 2
BATCH, WORDS = 256, 40
LEARNING_RATE = 0.02

Text = tuple[str, int]
Step = Callable[[list[ag.Variable], np.ndarray, np.ndarray], ag.Tensor]


def make_texts(count: int) -> list[Text]:
    """Gibberish in two languages, which prefer different letters."""
    rng = random.Random(0)
    vocabularies = [
        ["".join(rng.choices(letters, k=rng.randint(3, 8))) for _ in range(500)]
        for letters in ("aeioubdgklmn", "aeiouklmnrst")
    ]
    labels = rng.choices(range(2), k=count)
    return [(" ".join(rng.choices(vocabularies[label], k=WORDS)), label) for label in labels]


def prepare(texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
    """Count each text's hashed trigrams. This is plain Python, which holds the GIL."""
    counts = np.zeros((len(texts), LAYER_SIZES[0]), np.float32)
    for row, (text, _) in zip(counts, texts, strict=True):
        data = text.encode()
        np.add.at(row, [zlib.crc32(data[at : at + 3]) % len(row) for at in range(len(data) - 2)], 1)
    return counts, np.array([label for _, label in texts])


def sgd_step(weights: list[ag.Variable], counts: np.ndarray, labels: np.ndarray) -> ag.Tensor:
    with ag.GradientTape() as tape:
        x = ag.asarray(counts)
        for weight in weights[:-1]:
            x = ag.nn.relu(x @ weight)
        loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(x @ weights[-1], labels))
    for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
        weight.assign_sub(LEARNING_RATE * gradient)
    return loss


def train(step: Step, texts: Sequence[Text], is_async: bool) -> tuple[float, list[np.ndarray]]:
    """The seconds that it took; and the losses, followed by the trained weights."""
    ag.random.seed(0)
    weights = [ag.Variable(ag.random.normal(shape) * shape[0] ** -0.5) for shape in pairwise(LAYER_SIZES)]
    losses, began = [], time.perf_counter()
    with ag.async_scope() if is_async else contextlib.nullcontext():
        for start in range(0, len(texts), BATCH):
            # Reading the loss here would wait for the step, and leave nothing to overlap.
            losses.append(step(weights, *prepare(texts[start : start + BATCH])))
    return time.perf_counter() - began, [x.numpy() for x in (ag.stack(losses), *weights)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=5, help="the times shown are the medians of these")
    options = parser.parse_args()
    if min(options.steps, options.repeats) < 1:
        parser.error("--steps and --repeats must be at least 1")

    texts = make_texts(options.steps * BATCH)
    for name, step in ("eager", sgd_step), ("staged", ag.function(sgd_step)):
        _, expected = train(step, texts, is_async=False)  # This run also compiles.
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for is_async in [False, True] * options.repeats:
            took, results = train(step, texts, is_async)
            seconds[is_async].append(took)
            if not all(map(np.array_equal, results, expected)):
                raise SystemExit(f"{name}: the results differ")
        sync, overlapped = (statistics.median(times) for times in seconds.values())
        print(
            f"{name:6}  sync: {sync:.3f} s  async: {overlapped:.3f} s  gain: {sync / overlapped:.2f}x  "
            f"loss: {expected[0][0]:.3f} -> {expected[0][-1]:.3f}  results: equal"
        )


if __name__ == "__main__":
    main()
