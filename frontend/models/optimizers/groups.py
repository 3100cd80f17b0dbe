"""`ParameterGroup`: some of an optimiser's parameters, with their settings and their state.

Attribute names, private ones included, are stored in pickles, and must stay.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence, ValuesView
from typing import Any, TypeAlias, cast

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import copy_of
from agog.frontend.dispatch.host_numbers import current
from agog.frontend.models import state
from agog.frontend.models.module import Versioned
from agog.frontend.models.optimizers import rules
from agog.frontend.models.optimizers.trees import FROZEN, match_gradients, named_parameters
from agog.frontend.ops.creation import asarray, zeros
from agog.frontend.ops.math.elementwise import copy
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.tensor import Array, Tensor
from agog.frontend.variable import Variable
from agog.ir.dtypes import DType, f64, i64
from agog.ir.types import Shape
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE, Device

Rate: TypeAlias = "float | Array | Callable[[Tensor], Any]"


class ParameterGroup(Watched, Versioned, MutableMapping[str, Any]):
    """An item of `optimizer.param_groups`. It acts as a dict of "params", "lr" and the other settings.

    "lr" is read and set as `Optimizer.lr` is, so a new rate does not make a staged function trace again.
    "params" cannot be changed. Keys of your own, such as a name, are kept.

    Example:
        >>> w, b = ag.Variable(1.0), ag.Variable(1.0)
        >>> optimizer = ag.optim.SGD([{"params": [w]}, {"params": [b], "lr": 1.0}], lr=0.5)
        >>> for group in optimizer.param_groups:
        ...     group["lr"] *= 0.5
        >>> [group["lr"] for group in optimizer.param_groups]
        [0.25, 0.5]
    """

    __module__ = "agog.optim"
    _hides_variables = True

    def __init__(self, owner: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self._own_keys, self._settings = frozenset(given), {**defaults, **given}
        parameters = self._settings.pop("params")
        parameters = list(parameters) if isinstance(parameters, Iterator | ValuesView) else parameters
        self._tree = tree.map(lambda x: x, parameters)  # a copy, in case the caller changes its containers
        self._parameters = named_parameters(owner, self._tree)
        self._never_trainable = {name for name, x in self._parameters.items() if not x.trainable}
        # The total number of steps, then each parameter's own, which skips the steps with no gradient for it.
        counts = np.zeros(1 + len(self._parameters), np.int64)
        self._counts = Variable(counts, trainable=False, name="optimizer's steps")
        self._slots: dict[str, dict[str, Variable]] = {name: {} for name in self._parameters}
        self._fitted: tuple[object, dict[str, dict[str, Variable]]] | None = None
        self._lr = Variable._holding(copy_of(np.float64(0)), trainable=False, name="optimizer's lr")
        self["lr"] = self._settings.pop("lr")

    def __getitem__(self, key: str) -> Any:
        if key == "params":
            return tree.map(lambda x: x, self._tree)
        if key != "lr":
            return self._settings[key]
        rate = self._rate()
        if context.trace is not None:
            return asarray(rate)
        return float(rate.item() if isinstance(rate, Array) else rate)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("a group keeps its parameters: use add_param_group, or make a new optimiser")
        if key != "lr":  # A trace sees that an attribute was rebound, but not that agog changed a dict.
            self._settings = self._settings | {key: value}
            return
        if not callable(value):
            with context.scope({"device": None}):
                self._lr.assign(_as_rate(value))
        self._schedule = value if callable(value) or isinstance(value, Variable) else None

    def __contains__(self, key: object) -> bool:
        return key in ("params", "lr") or key in self._settings

    def get(self, key: str, default: Any = None) -> Any:
        """`group[key]`, or else the default.

        Example:
            >>> ag.optim.SGD([ag.Variable(1.0)]).param_groups[0].get("name", "unnamed")
            'unnamed'
        """
        # `Mapping.get` would make a trace guard on the value, and so trace again for each new rate.
        return self[key] if key in self else default  # noqa: SIM401

    def __delitem__(self, key: str) -> None:
        raise TypeError(f"a key cannot be removed from a parameter group, so {key!r} stays")

    def __iter__(self) -> Iterator[str]:
        return iter(["params", "lr", *self._settings])

    def __len__(self) -> int:
        return 2 + len(self._settings)

    def __repr__(self) -> str:
        shown = ", ".join(f"{key!r}: {x!r}" for key, x in self._shown().items())
        return f"{{'params': <{len(self._parameters)} Variables>, {shown}}}"

    def _shown(self) -> dict[str, Any]:
        return {"lr": self._schedule if callable(self._schedule) else self["lr"], **self._settings}

    def _stored_rate(self) -> Variable:
        """The Variable that holds the learning rate, when there is no schedule."""
        return self._schedule if isinstance(self._schedule, Variable) else self._lr

    def _rate(self) -> Any:
        if not callable(self._schedule):
            return self._stored_rate()
        with context.scope({"device": None}):
            return _as_rate(self._schedule(self._counts[0]))

    def _frozen(self) -> set[str]:
        """The names of the parameters that have been frozen since the group was made."""
        return {name for name, x in self._parameters.items() if not x.trainable} - self._never_trainable

    def _matched(self, gradients: Any) -> list[Array | None]:
        """The gradient of each parameter, checked, from a tree like theirs."""
        found, frozen = list(match_gradients(self._tree, gradients, "")), self._frozen()
        for name, gradient in zip(self._parameters, found, strict=True):
            # After one layer is frozen and another thawed, gradients for `model.parameters()` no longer line
            # up with these parameters, even if their shapes match.
            if gradient is not None and name in frozen:
                raise ValueError(f"{name!r} has been frozen, but is given a gradient. {FROZEN}")
        return found

    def _step(self, rule: rules.Rule, gradients: Sequence[Array | None], rate: Any) -> None:
        variables = [self._counts]
        for name, slots in self._fit(rule).items():
            variables += self._parameters[name], *slots.values()
        rules.step(rule, variables, gradients, rate)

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
                    slot: _slot(own.get(slot), x.shape, x.dtype.wide, x.device, f"optimizer's {name}.{slot}")
                    for slot in wanted
                }
                own.update(fitted[name])  # Unused slots are kept, since an older trace may run again.
            if fitted:
                _slot(self._counts, self._counts.shape, i64, x.device)
            self._fitted = forms, fitted
        return self._fitted[1]

    def _variables(self, rule: rules.Rule) -> dict[str, Variable]:
        slots = {f"{name}.{slot}": x for name, each in self._fit(rule).items() for slot, x in each.items()}
        return {"lr": self._stored_rate(), "steps": self._counts, **slots}

    def _snapshots(self, rule: rules.Rule) -> dict[str, Tensor]:
        found = state.snapshots(self._variables(rule))
        return found | {"lr": asarray(self._rate(), f64)} if callable(self._schedule) else found

    def _watched(self) -> tuple[str, ...]:
        """The Variables stay the same objects for life, so they need no guards."""
        return "_schedule", "_settings"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fitted": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__({"_never_trainable": set(attributes["_parameters"]), **attributes})
        _slot(self._lr, (), f64, ANYWHERE)


def as_number(name: str, x: Any, below: float = math.inf) -> float:
    if type(x) is not float and not isinstance(x, numbers.Real):
        raise TypeError(f"{name} must be a number, not {x!r}")
    number = float(x) if current(x) is x else cast(float, x) * 1.0  # A rate that changes stays an input.
    if not 0 <= number < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {x}")
    return number


def _as_rate(lr: Any) -> Any:
    if not isinstance(lr, Array | np.ndarray):
        return as_number("lr", lr)
    if lr.shape:
        raise ValueError(f"lr must be a scalar, not of shape {lr.shape}")
    return lr


def _slot(
    old: Variable | None, shape: Shape, dtype: DType, device: Device, name: str | None = None
) -> Variable:
    """A state Variable of this dtype and on this device: `old`, converted in place, or else new zeros."""
    if old is not None:
        state.replace("step", [old], lambda x: state.converted(x, dtype, device))
        return old
    with state.immediate_scope(device):
        return Variable._holding(copy(zeros(shape, dtype)), trainable=False, name=name)
