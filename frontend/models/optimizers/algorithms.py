"""The optimisers of `ag.optim`. Each checks its settings, and turns them into a rule from `rules.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agog.frontend.models.optimizers import rules
from agog.frontend.models.optimizers.groups import ParameterGroup, Rate, as_number
from agog.frontend.models.optimizers.optimizer import Optimizer, setting
from agog.frontend.spellings.hooks import explains_keywords


def _numbers(group: ParameterGroup, *keys: str) -> list[float]:
    return [as_number(key, group[key]) for key in keys]


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum and weight decay as in PyTorch.

    Args:
        parameters: A tree of float Variables on one device, such as `model.parameters()`, or groups.
        lr: The learning rate, or a schedule: see `Optimizer.lr`.
        momentum: The factor by which the velocity is multiplied at each step. With 0 there is none.
        dampening: After the first step, the gradient is scaled by `1 - dampening` as it joins the velocity.
        weight_decay: This times the parameter is added to the gradient.
        nesterov: Whether to use Nesterov's momentum, which needs a `momentum` and no `dampening`.
        maximize: Whether to go up the gradient.

    Example:
        >>> w = ag.Variable([1.0, 2.0])
        >>> ag.optim.SGD([w], lr=0.5).step([ag.ones(2)])
        >>> w
        Variable([0.5, 1.5], dtype=float32)
    """

    __module__ = "agog.optim"
    momentum = setting("momentum")
    dampening = setting("dampening")
    weight_decay = setting("weight_decay")
    nesterov = setting("nesterov")
    maximize = setting("maximize")

    @explains_keywords
    def __init__(
        self,
        parameters: Any,
        lr: Rate = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )

    def _rule(self, group: ParameterGroup) -> rules.Rule:
        momentum, dampening, decay = _numbers(group, "momentum", "dampening", "weight_decay")
        if group["nesterov"] and (dampening or not momentum):
            raise ValueError("nesterov needs a momentum, and no dampening")
        return rules.SGDRule(momentum, dampening, decay, bool(group["nesterov"]), bool(group["maximize"]))


class Adam(Optimizer):
    """The Adam optimiser, as in PyTorch.

    Args:
        parameters: A tree of float Variables on one device, such as `model.parameters()`, or groups.
        lr: The learning rate, or a schedule: see `Optimizer.lr`.
        betas: The decay rates of the moving averages of the gradient and of its square.
        eps: What is added to the denominator, after its square root is taken.
        weight_decay: This times the parameter is added to the gradient.
        amsgrad: Whether to divide by the greatest average of squares so far, and not by the latest.
        maximize: Whether to go up the gradient.
        decoupled_weight_decay: Whether the decay shrinks the parameter directly, as in `AdamW`.

    Example:
        >>> w = ag.Variable([1.0, 2.0])
        >>> ag.optim.Adam([w], lr=0.1).step([ag.asarray([100.0, -0.01])])
        >>> w.numpy().round(3)  # The first step moves each element by about lr.
        array([0.9, 2.1], dtype=float32)
    """

    __module__ = "agog.optim"
    betas = setting("betas")
    eps = setting("eps")
    weight_decay = setting("weight_decay")
    amsgrad = setting("amsgrad")
    maximize = setting("maximize")
    decoupled_weight_decay = setting("decoupled_weight_decay")

    @explains_keywords
    def __init__(
        self,
        parameters: Any,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _rule(self, group: ParameterGroup) -> rules.Rule:
        if not isinstance(betas := group["betas"], Sequence) or len(betas) != 2:
            raise TypeError(f"betas is a pair of numbers, not {betas!r}")
        first, second = (as_number("each of the betas", beta, below=1) for beta in betas)
        eps, decay = _numbers(group, "eps", "weight_decay")
        flags = (bool(group[key]) for key in ("decoupled_weight_decay", "amsgrad", "maximize"))
        return rules.AdamRule(first, second, eps, decay, *flags)


class AdamW(Adam):
    """Adam with decoupled weight decay: each step first multiplies a parameter by `1 - lr * weight_decay`.

    The arguments are those of `Adam`, but `weight_decay` is 0.01 by default.

    Example:
        >>> w = ag.Variable([1.0, 2.0])
        >>> ag.optim.AdamW([w], lr=0.5, weight_decay=0.5).step([ag.zeros(2)])
        >>> w
        Variable([0.75, 1.5 ], dtype=float32)
    """

    __module__ = "agog.optim"

    @explains_keywords
    def __init__(
        self,
        parameters: Any,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            parameters, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )


class RMSprop(Optimizer):
    """RMSprop, as in PyTorch: it divides the gradient by the root of a moving average of its square.

    Args:
        parameters: A tree of float Variables on one device, such as `model.parameters()`, or groups.
        lr: The learning rate, or a schedule: see `Optimizer.lr`.
        alpha: The decay rate of the moving average.
        eps: What is added to the denominator, after its square root is taken.
        weight_decay: This times the parameter is added to the gradient.
        momentum: The factor by which the velocity is multiplied at each step. With 0 there is none.
        centered: Whether to divide by the gradient's standard deviation instead.
        maximize: Whether to go up the gradient.

    Example:
        >>> w = ag.Variable([1.0, 2.0])
        >>> ag.optim.RMSprop([w], lr=0.25, alpha=0.75).step([ag.asarray([100.0, -4.0])])
        >>> w
        Variable([0.5, 2.5], dtype=float32)
    """

    __module__ = "agog.optim"
    alpha = setting("alpha")
    eps = setting("eps")
    weight_decay = setting("weight_decay")
    momentum = setting("momentum")
    centered = setting("centered")
    maximize = setting("maximize")

    @explains_keywords
    def __init__(
        self,
        parameters: Any,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )

    def _rule(self, group: ParameterGroup) -> rules.Rule:
        alpha, eps, decay, momentum = _numbers(group, "alpha", "eps", "weight_decay", "momentum")
        if alpha > 1:
            raise ValueError(f"alpha must be at most 1, not {alpha}")
        return rules.RMSpropRule(
            alpha, eps, decay, momentum, bool(group["centered"]), bool(group["maximize"])
        )
