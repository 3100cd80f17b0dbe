"""Profile a training step, eager and staged: print where the time goes, and write a trace for Perfetto."""

import argparse
from itertools import pairwise
from pathlib import Path

import agog as ag

LAYER_SIZES = 784, 512, 10
BATCH = 256
LEARNING_RATE = 0.1
STEPS = 10


def sgd_step(weights: list[ag.Variable], x: ag.Tensor, labels: ag.Tensor) -> ag.Tensor:
    with ag.GradientTape() as tape, ag.name_scope("forward"):
        for weight in weights[:-1]:
            x = ag.nn.gelu(x @ weight)
        loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(x @ weights[-1], labels))
    with ag.name_scope("backward"):
        gradients = tape.gradient(loss, weights)
    with ag.name_scope("update"):
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.assign_sub(LEARNING_RATE * gradient)
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default="trace.json", help="where to write the Chrome trace")
    path = parser.parse_args().trace

    ag.random.seed(0)
    weights = [ag.Variable(ag.random.normal(shape) * shape[0] ** -0.5) for shape in pairwise(LAYER_SIZES)]
    x, labels = ag.random.normal((BATCH, LAYER_SIZES[0])), ag.random.randint(0, LAYER_SIZES[-1], (BATCH,))
    steps = {"eager": sgd_step, "staged": ag.function(sgd_step)}
    for step in steps.values():
        step(weights, x, labels)  # Compiling would leave long gaps in the trace.

    with ag.profile() as whole:
        for name, step in steps.items():
            with ag.profile() as part:
                for _ in range(STEPS):
                    step(weights, x, labels)
            print(f"{STEPS} {name} steps\n{part.summary()}\n\n{part.summary(by='line')}\n")

    for graph in whole.graphs:
        print(f"{graph.name}: {len(graph.traced.ops)} ops traced, {len(graph.optimized.ops)} once optimized")
    try:
        whole.save(path)
    except OSError as error:
        parser.error(f"cannot write the trace: {error}")
    print(f"Wrote {len(whole.events)} events to {path}. Open it at https://ui.perfetto.dev")


if __name__ == "__main__":
    main()
