"""The optimisers of `ag.optim`. They check their arguments and keep their state; rules.py has the arithmetic.

A step is one op, which updates all the parameters and their state in place. Attribute names, private ones
included, are stored in pickles, and must stay.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, TypeAlias, cast

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import copy_of
from agog.frontend.dispatch.host_numbers import current
from agog.frontend.dispatch.op import located
from agog.frontend.models import state
from agog.frontend.models.module import Versioned, parts_of
from agog.frontend.models.optimizers import rules
from agog.frontend.ops.creation import asarray, zeros
from agog.frontend.ops.math.elementwise import copy
from agog.frontend.ops.promotion import kind_order
from agog.frontend.spellings.hooks import explain_attributes, explains_keywords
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
_NO_GRADIENTS = (
    "every gradient is None, so no parameter would change. Compute the loss from these parameters, inside "
    "the tape's `with` block"
)


class Optimizer(Watched, Versioned):
    """The base class of `SGD`, `Adam` and `AdamW`, which has their methods.

    A float16 or bfloat16 parameter has its state in float32, and a float32 master copy in which small updates
    add up. There are no parameter groups: make an optimiser for each.

    Args:
        parameters: A tree of float Variables on one device, such as `model.parameters()`.
        lr: The learning rate, in any form that the property `lr` takes.

    Example:
        >>> isinstance(ag.optim.SGD([ag.Variable(1.0)]), ag.optim.Optimizer)
        True
    """

    __module__ = "agog.optim"
    _hides_variables = True

    def __init__(self, parameters: Any, lr: Rate) -> None:
        given = list(parameters) if isinstance(parameters, Iterator | ValuesView) else parameters
        self._tree = tree.map(lambda x: x, given)  # a copy, in case the caller changes its containers
        self._parameters = _named_parameters(type(self).__name__, self._tree)
        self._never_trainable = {name for name, x in self._parameters.items() if not x.trainable}
        # The total number of steps, then each parameter's own, which skips the steps with no gradient for it.
        counts = np.zeros(1 + len(self._parameters), np.int64)
        self._counts = Variable(counts, trainable=False)
        self._slots: dict[str, dict[str, Variable]] = {name: {} for name in self._parameters}
        self._fitted: tuple[object, dict[str, dict[str, Variable]]] | None = None
        self._lr = Variable._holding(copy_of(np.float64(0)), trainable=False, name=None)
        self.lr = lr
        self._fit(self._rule())

    def _rule(self) -> rules.Rule:
        """The update rule, from the current values of the hyperparameters, which it checks."""
        raise NotImplementedError

    @property
    def lr(self) -> Any:
        """The learning rate of the next step: a float, or in a trace a tensor.

        It can be set to a number, a scalar tensor, a Variable that is read at each step, or a schedule. A
        schedule is a function of the number of steps so far, which it gets as an int64 tensor. Setting a new
        number or tensor does not make a staged function trace again.

        Example:
            >>> optimizer = ag.optim.SGD([ag.Variable(1.0)], lr=lambda step: 1 / (step + 1))
            >>> optimizer.step([ag.asarray(1.0)])
            >>> optimizer.lr
            0.5
        """
        rate = self._rate()
        if context.trace is not None:
            return asarray(rate)
        return float(rate.item() if isinstance(rate, Array) else rate)

    @lr.setter
    def lr(self, lr: Rate) -> None:
        if not callable(lr):
            with context.scope({"device": None}):
                self._lr.assign(_as_rate(lr))
        self._schedule = lr if callable(lr) or isinstance(lr, Variable) else None

    def _stored_rate(self) -> Variable:
        """The Variable that holds the learning rate, when there is no schedule."""
        return self._schedule if isinstance(self._schedule, Variable) else self._lr

    def _rate(self) -> Any:
        if not callable(self._schedule):
            return self._stored_rate()
        with context.scope({"device": None}):
            return _as_rate(self._schedule(self._counts[0]))

    def step(self, gradients: Any) -> None:
        """Update the parameters in place, by their gradients.

        Args:
            gradients: A tree with the structure of the parameters. None leaves a parameter and its state
                alone.

        Raises:
            ValueError: If the structure or a shape differs, if every gradient is None, or if a parameter that
                has been frozen since the optimiser was made is given a gradient.

        Example:
            >>> w = ag.Variable(3.0)
            >>> optimizer = ag.optim.SGD([w], lr=0.25)
            >>> with ag.GradientTape() as tape:
            ...     loss = w * w
            >>> optimizer.step(tape.gradient(loss, [w]))
            >>> w
            Variable(1.5, dtype=float32)
        """
        try:
            rule, found = self._rule(), list(_match_gradients(self._tree, gradients, ""))
            frozen = {name for name, x in self._parameters.items() if not x.trainable} - self._never_trainable
            if all(gradient is None for gradient in found) and len(frozen) < len(found):
                raise ValueError(_NO_GRADIENTS)
            for name, gradient in zip(self._parameters, found, strict=True):
                # After one layer is frozen and another thawed, gradients for `model.parameters()` no longer
                # line up with these parameters, even if their shapes match.
                if gradient is not None and name in frozen:
                    raise ValueError(f"{name!r} has been frozen, but is given a gradient. {_FROZEN}")
        except (TypeError, ValueError) as error:
            raise located(error, f"{type(self).__name__}.step") from None
        variables = [self._counts]
        for name, slots in self._fit(rule).items():
            variables += self._parameters[name], *slots.values()
        rules.step(rule, variables, found, self._rate())

    def _fit(self, rule: rules.Rule) -> dict[str, dict[str, Variable]]:
        """The state Variables that the rule needs, by parameter and slot.

        They are made or converted as needed, since a hyperparameter may have changed, or `Module.to` may have
        given a parameter another dtype or device.
        """
        forms = rule.slots, [x._spec.resolved for x in self._parameters.values()]
        if self._fitted is None or self._fitted[0] != forms:
            fitted = {}
            for name, x in self._parameters.items():
                own, wanted = self._slots[name], rules.slot_names(rule, x.dtype)
                fitted[name] = {
                    slot: _slot(own.get(slot), x.shape, x.dtype.wide, x.device) for slot in wanted
                }
                own.update(fitted[name])  # Unused slots are kept, since an older trace may run again.
            _slot(self._counts, self._counts.shape, i64, x.device)
            self._fitted = forms, fitted
        return self._fitted[1]

    def _variables(self) -> dict[str, Variable]:
        fitted = self._fit(self._rule())
        slots = {f"{name}.{slot}": x for name, each in fitted.items() for slot, x in each.items()}
        return {"lr": self._stored_rate(), "steps": self._counts, **slots}

    def state_dict(self) -> dict[str, Tensor]:
        """The optimiser's state as a flat dict of tensors, for `ag.save` and `load_state_dict`.

        It has the learning rate of the next step, the counts of steps, and each parameter's state. It has
        neither a schedule nor the other hyperparameters: pass those to the constructor again.

        Example:
            >>> list(ag.optim.Adam([ag.Variable(1.0)]).state_dict())
            ['version', 'lr', 'steps', '0.exp_avg', '0.exp_avg_sq']
        """
        found = {"version": asarray(STATE_VERSION), **state.snapshots(self._variables())}
        return found | {"lr": asarray(self._rate(), f64)} if callable(self._schedule) else found

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike]) -> None:
        """Restore the state from a `state_dict`.

        Raises:
            ValueError: If it does not fit this optimiser, or is from a newer agog. Nothing is changed then.

        Example:
            >>> w = ag.Variable(1.0)
            >>> optimizer = ag.optim.SGD([w])
            >>> optimizer.load_state_dict(ag.optim.SGD([w], lr=0.5).state_dict())
            >>> optimizer.lr
            0.5
        """
        name, given = type(self).__name__, dict(state.as_mapping(state_dict))
        if "version" not in given:
            raise ValueError(f"cannot load the state of {name}: 'version' is missing")
        if (version := asarray(given.pop("version")).tolist()) != STATE_VERSION:
            raise ValueError(f"this state of {name} was saved in format {version}, by a newer agog")
        state.restore(name, self._variables(), given, strict=True)

    def _watched(self) -> list[str]:
        """The attributes that capture analysis must guard: the schedule and the hyperparameters.

        The Variables stay the same objects for life, so they need no guards.
        """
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


explain_attributes(Optimizer, "optimizer")


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum and weight decay as in PyTorch.

    Args:
        parameters: A tree of float Variables on one device, such as `model.parameters()`.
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
        self.momentum, self.dampening, self.weight_decay = momentum, dampening, weight_decay
        self.nesterov, self.maximize = nesterov, maximize
        super().__init__(parameters, lr)

    def _rule(self) -> rules.Rule:
        momentum, dampening = _number("momentum", self.momentum), _number("dampening", self.dampening)
        if self.nesterov and (dampening or not momentum):
            raise ValueError("nesterov needs a momentum, and no dampening")
        decay = _number("weight_decay", self.weight_decay)
        return rules.SGDRule(momentum, dampening, decay, bool(self.nesterov), bool(self.maximize))


class Adam(Optimizer):
    """The Adam optimiser, as in PyTorch.

    Args:
        parameters: A tree of float Variables on one device, such as `model.parameters()`.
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
        self.betas, self.eps, self.weight_decay, self.amsgrad = betas, eps, weight_decay, amsgrad
        self.maximize, self.decoupled_weight_decay = maximize, decoupled_weight_decay
        super().__init__(parameters, lr)

    def _rule(self) -> rules.Rule:
        if not isinstance(self.betas, Sequence) or len(self.betas) != 2:
            raise TypeError(f"betas is a pair of numbers, not {self.betas!r}")
        first, second = (_number("each of the betas", beta, below=1) for beta in self.betas)
        eps, decay = _number("eps", self.eps), _number("weight_decay", self.weight_decay)
        flags = map(bool, (self.decoupled_weight_decay, self.amsgrad, self.maximize))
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


def _number(name: str, x: Any, below: float = math.inf) -> float:
    if type(x) is not float and not isinstance(x, numbers.Real):
        raise TypeError(f"{name} must be a number, not {x!r}")
    number = float(x) if current(x) is x else cast(float, x) * 1.0  # A rate that changes stays an input.
    if not 0 <= number < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {x}")
    return number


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


def _named_parameters(owner: str, parameters: Any) -> dict[str, Variable]:
    """The parameters by their paths in the tree, checked to be distinct float Variables."""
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


def _match_gradients(x: Any, gradient: Any, name: str) -> Iterator[Array | None]:
    """The gradient of each parameter in the tree `x`, in order. Lists and tuples are interchangeable."""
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
        yield from _match_gradients(part, each, f"{name}.{key}" if name else str(key))


def _as_gradient(x: Variable, given: Any, name: str) -> Array:
    gradient = state.as_array(f"the gradient of {name!r}", given)
    if gradient.shape != x.shape:
        raise ValueError(f"the gradient of {name!r} has the shape {gradient.shape}, not {x.shape}")
    if gradient.dtype is not x.dtype and kind_order(gradient.dtype) > kind_order(x.dtype):
        raise TypeError(f"the gradient of {name!r} is {gradient.dtype}, but the parameter {x.dtype}")
    return gradient


def _slot(old: Variable | None, shape: Shape, dtype: DType, device: Device) -> Variable:
    """A state Variable of this dtype and on this device: `old`, converted in place, or else new zeros."""
    if old is not None:
        state.replace("step", [old], lambda x: state.converted(x, dtype, device))
        return old
    with state.immediate_scope(device):
        return Variable._holding(copy(zeros(shape, dtype)), trainable=False, name=None)
