"""Hunt down two NaNs with `ag.debug.check_numerics`: one in the forward pass, one in the backward pass."""

from collections.abc import Callable

import agog as ag

Loss = Callable[[ag.Tensor], ag.Tensor]

POINTS = ag.asarray([[1.0, 0.0], [0.0, 2.0], [30.0, 40.0]])
LABELS = ag.asarray([[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]])


def naive_cross_entropy(weights: ag.Tensor) -> ag.Tensor:
    scores = ag.exp(POINTS @ weights)  # A large logit overflows, and inf / inf is NaN.
    probabilities = scores / ag.sum(scores, axis=1, keepdims=True)
    return -ag.mean(ag.sum(LABELS * ag.log(probabilities), axis=1))


def stable_cross_entropy(weights: ag.Tensor) -> ag.Tensor:
    return ag.mean(ag.nn.softmax_cross_entropy(POINTS @ weights, LABELS))


def naive_distance(centre: ag.Tensor) -> ag.Tensor:
    squares = ag.sum((POINTS - centre) ** 2, axis=1)
    return ag.mean(ag.sqrt(squares))  # The root of 0 is fine, but its slope is infinite.


def stable_distance(centre: ag.Tensor) -> ag.Tensor:
    squares = ag.sum((POINTS - centre) ** 2, axis=1)
    return ag.mean(ag.sqrt(squares + 1e-12))


def hunt(broken: Loss, mended: Loss, parameters: ag.Tensor) -> None:
    value, gradient = ag.value_and_grad(broken)(parameters)
    ag.debug.print("{}: loss {:.3f}, gradient {:.3f}", broken.__name__, value, gradient.reshape(-1))

    for way, step in ("eager", ag.grad(broken)), ("staged", ag.function(ag.grad(broken))):
        try:
            with ag.debug.check_numerics():
                step(parameters)
        except ag.errors.NumericsError as error:
            print(f"{way}: {error}")

    with ag.debug.check_numerics():
        value, gradient = ag.function(ag.value_and_grad(mended))(parameters)
    ag.debug.print("{}: loss {:.3f}, gradient {:.3f}\n", mended.__name__, value, gradient.reshape(-1))


if __name__ == "__main__":
    hunt(naive_cross_entropy, stable_cross_entropy, 3 * ag.eye(2))
    hunt(naive_distance, stable_distance, POINTS[0])
