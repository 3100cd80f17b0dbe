"""One SGD step of a 64-128-10 network on a batch of 32, as the users of each library would write it.

Each function returns the step, which takes no arguments and returns the loss. A library is imported only by
its own function, so that a new process can time that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

RATE = 0.01


def _data() -> tuple[list[Any], Any, Any]:
    rng = np.random.default_rng(0)
    parameters = [rng.standard_normal(shape, np.float32) / 10 for shape in ((64, 128), 128, (128, 10), 10)]
    return parameters, rng.random((32, 64), np.float32), rng.integers(0, 10, 32)


def agog_step(is_staged: bool, device: str = "cpu") -> Callable[[], Any]:
    import agog as ag

    initial, images, labels = _data()
    parameters = w1, b1, w2, b2 = [ag.Variable(ag.asarray(value, device=device)) for value in initial]
    x, y = ag.asarray(images, device=device), ag.asarray(labels, device=device)

    def step(x: ag.Tensor, y: ag.Tensor) -> ag.Tensor:
        with ag.GradientTape() as tape:
            loss = ag.mean(ag.nn.sparse_softmax_cross_entropy(ag.nn.relu(x @ w1 + b1) @ w2 + b2, y))
        for parameter, gradient in zip(parameters, tape.gradient(loss, parameters), strict=True):
            parameter.assign_sub(RATE * gradient)
        return loss

    call = ag.function(step) if is_staged else step
    return lambda: call(x, y)


def torch_step(device: str = "cpu") -> Callable[[], Any]:
    import torch

    initial, images, labels = _data()
    parameters = w1, b1, w2, b2 = [
        torch.tensor(value, device=device, requires_grad=True) for value in initial
    ]
    x, y = torch.tensor(images, device=device), torch.tensor(labels, device=device)

    def step() -> Any:  # The update is written out, which is quicker than torch.optim.SGD.
        loss = torch.nn.functional.cross_entropy(torch.relu(x @ w1 + b1) @ w2 + b2, y)
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=RATE)
        return loss

    return step


def jax_step() -> Callable[[], Any]:
    import jax
    import jax.numpy as jnp

    initial, images, labels = _data()
    parameters, x, y = jax.block_until_ready(jax.device_put((initial, images, labels)))

    def loss_of(parameters: Any, x: Any, y: Any) -> Any:
        w1, b1, w2, b2 = parameters
        logs = jax.nn.log_softmax(jax.nn.relu(x @ w1 + b1) @ w2 + b2)
        return -jnp.take_along_axis(logs, y[:, None], axis=1).mean()

    @jax.jit
    def update(parameters: Any, x: Any, y: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(parameters, x, y)
        return [p - RATE * g for p, g in zip(parameters, gradients, strict=True)], loss

    def step() -> Any:
        nonlocal parameters
        parameters, loss = update(parameters, x, y)
        return loss.block_until_ready()

    return step
