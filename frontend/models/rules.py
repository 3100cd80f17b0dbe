"""The arithmetic of the optimisers, and the op that applies it to every parameter."""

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


class Descent(NamedTuple):
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool
    maximize: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    def factors(self, lr: Tensor, counts: Tensor) -> list[Tensor]:
        """The numbers that a step needs, for all parameters at once: in float64, and outside their loops."""
        return [lr, where(counts == 1, 1, as_tensor(1 - self.dampening, f64))]

    def update(self, x: Tensor, g: Tensor, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
        """The parameter's new value, and those of its slots."""
        lr, share = factors
        g = g + self.weight_decay * x if self.weight_decay else g
        if not self.momentum:
            return [x - lr * g]
        velocity = self.momentum * slots[0] + share * g
        return [x - lr * (g + self.momentum * velocity if self.nesterov else velocity), velocity]


class Moments(NamedTuple):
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


Rule: TypeAlias = Descent | Moments


def slot_names(rule: Rule, dtype: DType) -> tuple[str, ...]:
    """Those of the tensors that are kept for a parameter."""
    return (*rule.slots, "master") if dtype.is_half else rule.slots


def step(rule: Rule, variables: Sequence[Any], gradients: Sequence[Any], lr: ArrayLike) -> None:
    """`variables` are the counts of steps, and then each parameter followed by its slots."""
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
    # The float32 copy counts only while it rounds to the parameter, which anything else may have written.
    *slots, master = slots
    is_current = master.astype(x.dtype).astype(master.dtype) == wide
    results = rule.update(where(is_current, master, wide), g, slots, factors)
    return [*results, results[0]]
