"""The update rules of the optimisers, and the one op that applies a rule to every parameter.

A rule is a named tuple of hyperparameters, which are static in that op, with three members:

- `slots` names the state tensors that it keeps for each parameter, such as a momentum buffer.
- `factors` computes the scalars of a step, such as Adam's bias corrections.
- `update` is the elementwise arithmetic for one parameter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.math.elementwise import maximum, sqrt, where
from agog.frontend.ops.promotion import as_tensor, as_value
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import DType, f64


class SGDRule(NamedTuple):
    """The rule of SGD."""

    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool
    maximize: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    def factors(self, lr: Tensor, counts: Tensor) -> list[Tensor]:
        """The scalars that `update` needs, in float64, so that no elementwise kernel recomputes them.

        Each is one number for all parameters, or a vector that is indexed like `counts`.
        """
        return [lr, where(counts == 1, 1, as_tensor(1 - self.dampening, f64))]

    def update(self, x: Tensor, g: Tensor, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
        """The parameter's new value, and those of its slots."""
        lr, share = factors
        g = g + self.weight_decay * x if self.weight_decay else g
        if not self.momentum:
            return [x - lr * g]
        velocity = self.momentum * slots[0] + share * g
        return [x - lr * (g + self.momentum * velocity if self.nesterov else velocity), velocity]


class AdamRule(NamedTuple):
    """The rule of Adam and of AdamW."""

    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    is_decoupled: bool
    amsgrad: bool
    maximize: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + self.amsgrad]

    def factors(self, lr: Tensor, counts: Tensor) -> list[Tensor]:
        t = counts.astype(f64)
        return [lr / (1 - self.beta1**t), 1 / sqrt(1 - self.beta2**t), 1 - lr * self.weight_decay]

    def update(self, x: Tensor, g: Tensor, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
        size, correction, shrinkage = factors
        if self.weight_decay:
            x, g = (x * shrinkage, g) if self.is_decoupled else (x, g + self.weight_decay * x)
        mean = self.beta1 * slots[0] + (1 - self.beta1) * g
        squares = [self.beta2 * slots[1] + (1 - self.beta2) * g * g]
        squares += [maximum(slots[2], squares[0])] if self.amsgrad else []
        return [x - size * (mean / (sqrt(squares[-1]) * correction + self.eps)), mean, *squares]


class RMSpropRule(NamedTuple):
    """The rule of RMSprop."""

    alpha: float
    eps: float
    weight_decay: float
    momentum: float
    centered: bool
    maximize: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return "square_avg", *["grad_avg"] * self.centered, *["momentum_buffer"] * bool(self.momentum)

    def factors(self, lr: Tensor, counts: Tensor) -> list[Tensor]:
        return [lr]

    def update(self, x: Tensor, g: Tensor, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
        g = g + self.weight_decay * x if self.weight_decay else g
        averages = [spread := self.alpha * slots[0] + (1 - self.alpha) * g * g]
        if self.centered:
            averages.append(mean := self.alpha * slots[1] + (1 - self.alpha) * g)
            spread = maximum(spread - mean * mean, 0)  # Rounding can make a steady gradient's negative.
        change = g / (sqrt(spread) + self.eps)
        velocity = [change := self.momentum * slots[-1] + change] if self.momentum else []
        return [x - factors[0] * change, *averages, *velocity]


Rule: TypeAlias = SGDRule | AdamRule | RMSpropRule


def slot_names(rule: Rule, dtype: DType) -> tuple[str, ...]:
    """The names of the state tensors for a parameter of this dtype.

    A float16 or bfloat16 parameter also has a "master" copy in float32.
    """
    return (*rule.slots, "master") if dtype.is_half else rule.slots


def step(rule: Rule, variables: Sequence[Any], gradients: Sequence[Any], lr: ArrayLike) -> None:
    """Update all parameters and their state in place, in one op.

    `variables` has the vector of step counts, and then each parameter followed by its slots. `gradients` has
    a tensor or None for each parameter.
    """
    _step(variables, gradients, lr, type(rule), tuple(rule))  # The fast path keys only plain tuples by value.


@named_op("optimizer_step")
def _step(
    variables: Sequence[ArrayLike],
    gradients: Sequence[ArrayLike],
    lr: ArrayLike,
    kind: type[Rule],
    settings: Any,
) -> None:
    rule, (counts, *rest) = kind(*settings), map(as_tensor, variables)
    counted = counts + asarray([1, *(int(g is not None) for g in gradients)])
    factors = rule.factors(as_tensor(lr, f64), counted)
    dtypes = dict.fromkeys(x.dtype.wide.part for x in rest)
    rounded = {dtype: [as_tensor(each, dtype) for each in factors] for dtype in dtypes}
    remaining = iter(rest)
    for number, g in enumerate(gradients, 1):
        x = next(remaining)
        slots = [next(remaining) for _ in slot_names(rule, x.dtype)]
        if g is not None:
            own = [each[number] if each.ndim else each for each in rounded[x.dtype.wide.part]]
            for variable, value in zip([x, *slots], _updated(rule, x, g, slots, own), strict=True):
                ops.assign(as_value(variable), as_value(value, variable.dtype))
    ops.assign(as_value(counts), as_value(counted))


def _updated(rule: Rule, x: Tensor, g: ArrayLike, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
    g, wide = as_tensor(g, x.dtype.wide), as_tensor(x, x.dtype.wide)
    g = -g if rule.maximize else g
    if x.dtype.is_complex:  # Each part is a parameter of its own.
        real = rule.update(x.real, g.real, [each.real for each in slots], factors)
        imag = rule.update(x.imag, g.imag, [each.imag for each in slots], factors)
        return [traced(ops.from_parts(as_value(a), as_value(b))) for a, b in zip(real, imag, strict=True)]
    if not x.dtype.is_half:
        return rule.update(x, g, slots, factors)
    # Other code may have written the parameter, so use the master copy only where it still rounds to that.
    *slots, master = slots
    is_current = master.astype(x.dtype).astype(master.dtype) == wide
    results = rule.update(where(is_current, master, wide), g, slots, factors)
    return [*results, results[0]]
