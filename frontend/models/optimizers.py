"""Optimisers. A step is one op, which updates all the parameters and their state in place."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, TypeAlias

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import copy_of
from agog.frontend.dispatch.op import located
from agog.frontend.models import rules, state
from agog.frontend.models.module import Versioned, parts_of
from agog.frontend.ops.creation import asarray, zeros
from agog.frontend.ops.math.elementwise import copy
from agog.frontend.ops.promotion import kind_order
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.variable import Variable
from agog.ir.dtypes import DType, f64, i64
from agog.ir.types import Shape
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE, Device

Rate: TypeAlias = "float | Array | Callable[[Tensor], Any]"

STATE_VERSION = 1

_FROZEN = "A frozen parameter keeps its place in the optimiser: give it None, or make a new optimiser"


class Optimizer(Watched, Versioned):
    """What SGD, Adam and AdamW share.

    `parameters` is a tree of float Variables on one device. A half-precision one has its state in float32,
    and a float32 copy in which updates too small for it add up.
    """

    __module__ = "agog.optim"

    def __init__(self, parameters: Any, lr: Rate) -> None:
        given = list(parameters) if isinstance(parameters, Iterator | ValuesView) else parameters
        self._tree = tree.map(lambda x: x, given)  # The caller may go on to change its own.
        self._parameters = _checked(type(self).__name__, self._tree)
        self._never_trainable = {name for name, x in self._parameters.items() if not x.trainable}
        # Steps in all, and then those of each parameter, which fall behind when it has no gradient.
        counts = np.zeros(1 + len(self._parameters), np.int64)
        self._counts = Variable(counts, trainable=False)
        self._slots: dict[str, dict[str, Variable]] = {name: {} for name in self._parameters}
        self._fitted: tuple[object, dict[str, dict[str, Variable]]] | None = None
        self._lr = Variable._holding(copy_of(np.float64(0)), trainable=False, name=None)
        self.lr = lr
        self._fit(self._rule())

    def _rule(self) -> rules.Rule:
        """Its settings as they are now, checked."""
        raise NotImplementedError

    @property
    def lr(self) -> Any:
        """The learning rate of the next step: a float, or a tensor in a trace.

        Set it to a number, to a scalar tensor, or to a function of the number of steps so far, which comes as
        an int64 tensor. New numbers and tensors cause no new trace. A Variable is read at each step.
        """
        rate = self._rate()
        return float(rate) if context.trace is None else asarray(rate)

    @lr.setter
    def lr(self, lr: Rate) -> None:
        if not callable(lr):
            with context.scope({"device": None}):
                self._lr.assign(_as_rate(lr))
        self._schedule = lr if callable(lr) or isinstance(lr, Variable) else None

    def _stored_rate(self) -> Variable:
        """Where the rate is kept, unless it is a function's to give."""
        return self._schedule if isinstance(self._schedule, Variable) else self._lr

    def _rate(self) -> Any:
        if not callable(self._schedule):
            return self._stored_rate()
        with context.scope({"device": None}):
            return _as_rate(self._schedule(self._counts[0]))

    def step(self, gradients: Any) -> None:
        """Update the parameters by their gradients, in a tree like theirs. One with None is left alone."""
        try:
            rule, found = self._rule(), list(_matched(self._tree, gradients, ""))
            for (name, x), gradient in zip(self._parameters.items(), found, strict=True):
                # Freezing one layer and thawing another shifts `model.parameters()`, and shapes may not tell.
                if gradient is not None and not x.trainable and name not in self._never_trainable:
                    raise ValueError(f"{name!r} has been frozen, but is given a gradient. {_FROZEN}")
        except (TypeError, ValueError) as error:
            raise located(error, f"{type(self).__name__}.step") from None
        variables = [self._counts]
        for name, slots in self._fit(rule).items():
            variables += self._parameters[name], *slots.values()
        rules.step(rule, variables, found, self._rate())

    def _fit(self, rule: rules.Rule) -> dict[str, dict[str, Variable]]:
        """For each parameter the state that the rule needs, wherever `Module.to` may have taken it."""
        forms = rule.slots, [x._spec.resolved for x in self._parameters.values()]
        if self._fitted is None or self._fitted[0] != forms:
            fitted = {}
            for name, x in self._parameters.items():
                own, wanted = self._slots[name], rules.slot_names(rule, x.dtype)
                fitted[name] = {
                    slot: _slot(own.get(slot), x.shape, x.dtype.wide, x.device) for slot in wanted
                }
                own.update(fitted[name])  # None is dropped, since an older trace may come back into use.
            _slot(self._counts, self._counts.shape, i64, x.device)
            self._fitted = forms, fitted
        return self._fitted[1]

    def _variables(self) -> dict[str, Variable]:
        fitted = self._fit(self._rule())
        slots = {f"{name}.{slot}": x for name, each in fitted.items() for slot, x in each.items()}
        return {"lr": self._stored_rate(), "steps": self._counts, **slots}

    def state_dict(self) -> dict[str, Tensor]:
        """The learning rate, the counts of steps, and each parameter's state, as in "0.exp_avg".

        The rate is that of the next step. A schedule and the other settings are the constructor's to give.
        """
        found = {"version": asarray(STATE_VERSION), **state.snapshots(self._variables())}
        return found | {"lr": asarray(self._rate(), f64)} if callable(self._schedule) else found

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike]) -> None:
        """Return to a `state_dict`. One that does not fit is a ValueError, and changes nothing."""
        name, given = type(self).__name__, dict(state.as_mapping(state_dict))
        if "version" not in given:
            raise ValueError(f"cannot load the state of {name}: 'version' is missing")
        if (version := asarray(given.pop("version")).tolist()) != STATE_VERSION:
            raise ValueError(f"this state of {name} was saved in format {version}, by a newer agog")
        state.restore(name, self._variables(), given, strict=True)

    def _watched(self) -> list[str]:
        """The Variables stay the same objects for life, so they need no guards."""
        return ["_schedule", *(name for name in vars(self) if not name.startswith("_"))]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fitted": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__({"_never_trainable": set(attributes["_parameters"]), **attributes})
        _slot(self._lr, (), f64, ANYWHERE)

    def __repr__(self) -> str:
        settings = {"lr": self._schedule if callable(self._schedule) else self.lr}
        settings |= {name: x for name, x in vars(self).items() if not name.startswith("_")}
        return f"{type(self).__name__}({', '.join(f'{name}={x!r}' for name, x in settings.items())})"


class SGD(Optimizer):
    """Stochastic gradient descent, with PyTorch's momentum, dampening and weight decay."""

    __module__ = "agog.optim"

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
        self.momentum, self.dampening, self.weight_decay = momentum, dampening, weight_decay
        self.nesterov, self.maximize = nesterov, maximize
        super().__init__(parameters, lr)

    def _rule(self) -> rules.Rule:
        momentum, dampening = _number("momentum", self.momentum), _number("dampening", self.dampening)
        if self.nesterov and (dampening or not momentum):
            raise ValueError("nesterov needs a momentum, and no dampening")
        decay = _number("weight_decay", self.weight_decay)
        return rules.Descent(momentum, dampening, decay, bool(self.nesterov), bool(self.maximize))


class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient, unless it is decoupled, as in AdamW."""

    __module__ = "agog.optim"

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
        self.betas, self.eps, self.weight_decay, self.amsgrad = betas, eps, weight_decay, amsgrad
        self.maximize, self.decoupled_weight_decay = maximize, decoupled_weight_decay
        super().__init__(parameters, lr)

    def _rule(self) -> rules.Rule:
        if not isinstance(self.betas, Sequence) or len(self.betas) != 2:
            raise TypeError(f"betas is a pair of numbers, not {self.betas!r}")
        first, second = (_number("each of the betas", beta, below=1) for beta in self.betas)
        eps, decay = _number("eps", self.eps), _number("weight_decay", self.weight_decay)
        flags = map(bool, (self.decoupled_weight_decay, self.amsgrad, self.maximize))
        return rules.Moments(first, second, eps, decay, *flags)


class AdamW(Adam):
    """Adam that first multiplies each parameter by `1 - lr * weight_decay`."""

    __module__ = "agog.optim"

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


def _number(name: str, x: Any, below: float = math.inf) -> float:
    if type(x) is not float and not isinstance(x, numbers.Real):
        raise TypeError(f"{name} must be a number, not {x!r}")
    if not 0 <= float(x) < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {x}")
    return float(x)


def _as_rate(lr: Any) -> Any:
    if not isinstance(lr, Array | np.ndarray):
        return _number("lr", lr)
    if lr.shape:
        raise ValueError(f"lr must be a scalar, not of shape {lr.shape}")
    return lr


def _named(x: Any, name: str) -> Iterator[tuple[str, Any]]:
    if tree.node_type(type(x)) is None:
        yield name or "0", x
    else:
        for key, part in parts_of(x) or ():
            yield from _named(part, f"{name}.{key}" if name else str(key))


def _checked(owner: str, parameters: Any) -> dict[str, Variable]:
    named: dict[str, Variable] = {}
    names: dict[Variable, str] = {}
    for name, x in _named(parameters, ""):
        if not isinstance(x, Variable) or not x.dtype.is_inexact:
            found = f"a Variable of {x.dtype}" if isinstance(x, Variable) else f"a {type(x).__name__}"
            raise TypeError(
                f"{owner} needs a tree of float Variables, such as model.parameters(), but {name!r} is "
                f"{found}. For groups with settings of their own, make an optimiser for each"
            )
        if x in names or name in named:
            raise ValueError(
                f"{owner} was given the parameter {names.get(x, name)!r} twice, again as {name!r}"
            )
        named[name], names[x] = x, name
    if not named:
        raise ValueError(f"{owner} was given no parameters")
    return named


def _matched(x: Any, gradient: Any, name: str) -> Iterator[Array | None]:
    """The gradient of each parameter. Lists and tuples match each other."""
    if isinstance(x, Variable):
        yield None if gradient is None else _as_gradient(x, gradient, name or "0")
        return
    parts, given = list(parts_of(x) or ()), None
    if gradient is None:
        given = [None] * len(parts)
    elif isinstance(x, list | tuple) and isinstance(gradient, list | tuple):
        given = list(gradient) if len(gradient) == len(x) else None
    else:
        given = tree.children_like(x, gradient)
    if given is None:
        is_any_frozen = not all(each.trainable for each in tree.leaves(x))
        raise ValueError(
            f"the parameters{name and f' at {name!r}'} have {tree.outline(x)}, but their gradients "
            f"{tree.outline(gradient)}{f'. {_FROZEN}' if is_any_frozen else ''}"
        )
    for (key, part), each in zip(parts, given, strict=True):
        yield from _matched(part, each, f"{name}.{key}" if name else str(key))


def _as_gradient(x: Variable, given: Any, name: str) -> Array:
    gradient = state.as_array(f"the gradient of {name!r}", given)
    if gradient.shape != x.shape:
        raise ValueError(f"the gradient of {name!r} has the shape {gradient.shape}, not {x.shape}")
    if gradient.dtype is not x.dtype and kind_order(gradient.dtype) > kind_order(x.dtype):
        raise TypeError(f"the gradient of {name!r} is {gradient.dtype}, but the parameter {x.dtype}")
    return gradient


def _slot(old: Variable | None, shape: Shape, dtype: DType, device: Device) -> Variable:
    """That Variable, converted, or else a new one of zeros."""
    if old is not None:
        state.replace({old: state.converted(old, dtype, device)})
        return old
    with state.at_once(device):
        return Variable._holding(copy(zeros(shape, dtype)), trainable=False, name=None)
