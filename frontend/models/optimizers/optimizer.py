"""`Optimizer`, the base class, which applies a rule to each of its parameter groups.

Attribute names are stored in pickles, and must stay.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, ValuesView
from typing import Any

from agog.frontend import tree
from agog.frontend.dispatch.op import located
from agog.frontend.models import state
from agog.frontend.models.module import Versioned
from agog.frontend.models.optimizers import rules
from agog.frontend.models.optimizers.groups import ParameterGroup, Rate
from agog.frontend.ops.creation import asarray
from agog.frontend.spellings.hooks import explain_attributes
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.tensor import ArrayLike, Tensor
from agog.runtime.context import context

STATE_VERSION = 1

_NO_GRADIENTS = (
    "every gradient is None, so no parameter would change. Compute the loss from these parameters, inside "
    "the tape's `with` block"
)


def setting(key: str) -> Any:
    """An optimiser's attribute, which reads and writes this key of its groups."""
    doc = f"The setting `{key}`, of the groups that were not given their own."
    return property(lambda self: self._sharing(key)[0][key], lambda self, x: self._set(key, x), doc=doc)


class Optimizer(Watched, Versioned):
    """The base class of `SGD`, `Adam`, `AdamW` and `RMSprop`, which has their methods.

    A float16 or bfloat16 parameter has its state in float32, and a float32 master copy in which small updates
    add up. Each setting is an attribute, which stands for the groups that were not given one of their own.

    Args:
        parameters: A tree of float Variables on one device, such as `model.parameters()`. Or a list of
            groups: dicts with such a tree under "params", and with any settings that differ for it.
        lr: The learning rate, in any form that the property `lr` takes.
        **settings: The other settings, for the groups that lack them.

    Attributes:
        param_groups: A tuple with a `ParameterGroup` for each group. A plain tree is one group.
        defaults: The settings that it was made with.

    Example:
        >>> isinstance(ag.optim.SGD([ag.Variable(1.0)]), ag.optim.Optimizer)
        True
    """

    __module__ = "agog.optim"
    _has_groups = False  # Whether it was given a list of groups, even of one.

    def __init__(self, parameters: Any, lr: Rate, **settings: Any) -> None:
        given = list(parameters) if isinstance(parameters, Iterator | ValuesView) else parameters
        self.defaults = {"lr": lr, **settings}
        self.param_groups: tuple[ParameterGroup, ...] = ()
        self._has_groups = isinstance(given, list | tuple) and any(map(_is_group, given))
        groups = [self._add(each) for each in (given if self._has_groups else [{"params": given}])]
        if not any(group._parameters for group in groups):
            raise ValueError(f"{type(self).__name__} was given no parameters")

    def _rule(self, group: ParameterGroup) -> rules.Rule:
        """The update rule, from the current values of the group's settings, which it checks."""
        raise NotImplementedError

    def _add(self, given: Any) -> ParameterGroup:
        owner = type(self).__name__
        if not _is_group(given):
            raise TypeError(f"a group of {owner} is a dict with the key 'params', not {tree.outline(given)}")
        group = ParameterGroup(owner, given, self.defaults)
        taken = {x: at for at, each in enumerate(self.param_groups) for x in each._parameters.values()}
        for name, x in group._parameters.items():
            if x in taken:
                number = len(self.param_groups)
                raise ValueError(f"the parameter {name!r} of group {number} is in group {taken[x]} already")
        group._fit(self._rule(group))
        self.param_groups += (group,)
        return group

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add a group, such as a layer that has been thawed. The `defaults` fill in its settings.

        Example:
            >>> optimizer = ag.optim.SGD([ag.Variable(1.0)], lr=0.5)
            >>> optimizer.add_param_group({"params": [ag.Variable(2.0)], "momentum": 0.9})
            >>> optimizer.param_groups[1]["lr"]
            0.5
        """
        counts = self._add(param_group)._counts
        with context.scope({"device": None, "policy": "silent"}):  # A schedule goes on from the steps so far.
            counts.assign(counts.at[0].set(self.param_groups[0]._counts[0]))

    def _sharing(self, key: str) -> list[ParameterGroup]:
        """The groups for which the attribute with this name stands."""
        groups = self.param_groups
        if found := [group for group in groups if key not in group._own_keys or len(groups) == 1]:
            return found
        raise AttributeError(f"each group has its own {key}: use optimizer.param_groups[i][{key!r}]")

    def _set(self, key: str, value: Any) -> None:
        for group in self._sharing(key):
            group[key] = value

    @property
    def lr(self) -> Any:
        """The learning rate of the next step: a float, or in a trace a tensor.

        It can be set to a number, a scalar tensor, a Variable that is read at each step, or a schedule. A
        schedule is a function of the number of steps so far, which it gets as an int64 tensor. Setting a new
        number or tensor does not make a staged function trace again. A group that was given a rate of its own
        is changed through `param_groups`.

        Example:
            >>> optimizer = ag.optim.SGD([ag.Variable(1.0)], lr=lambda step: 1 / (step + 1))
            >>> optimizer.step([ag.asarray(1.0)])
            >>> optimizer.lr
            0.5
        """
        return self._sharing("lr")[0]["lr"]

    @lr.setter
    def lr(self, lr: Rate) -> None:
        self._set("lr", lr)

    def step(self, gradients: Any) -> None:
        """Update the parameters in place, by their gradients.

        Args:
            gradients: A tree with the structure of the parameters. None leaves a parameter and its state
                alone. For several groups it is a list with such a tree for each, or one flat list with the
                gradients of each group in turn.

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
        groups = self.param_groups
        try:
            chosen = [self._rule(group) for group in groups]
            found = [group._matched(x) for group, x in zip(groups, self._by_group(gradients), strict=True)]
            is_idle = all(gradient is None for each in found for gradient in each)
            if is_idle and any(len(group._frozen()) < len(group._parameters) for group in groups):
                raise ValueError(_NO_GRADIENTS)
        except (TypeError, ValueError) as error:
            raise located(error, f"{type(self).__name__}.step") from None
        rates = [group._rate() for group in groups]  # A schedule may raise, or read another group.
        for group, rule, own, rate in zip(groups, chosen, found, rates, strict=True):
            group._step(rule, own, rate)

    def _by_group(self, gradients: Any) -> list[Any]:
        """The tree of gradients for each group."""
        groups, is_list = self.param_groups, isinstance(gradients, list | tuple)
        if len(groups) == 1 and not self._has_groups:
            return [gradients]
        sizes = [len(group._parameters) for group in groups]
        if is_list and len(gradients) == sum(sizes) and not any(map(_is_container, gradients)):
            rest = iter(gradients)
            return [tree.map(lambda _: next(rest), group._tree) for group in groups]
        if is_list and len(gradients) == len(groups):
            pairs = zip(gradients, groups, strict=True)
            return [x["params"] if _is_group(x) and not _is_group(group._tree) else x for x, group in pairs]
        if len(groups) == 1:
            return [gradients]
        raise ValueError(
            f"the groups have {sizes} parameters, so their gradients are a list with a tree for each group, "
            f"or one flat list of {sum(sizes)}, not {tree.outline(gradients)}"
        )

    def _named(self, state_of: Any) -> dict[str, Any]:
        """The state of every group in one dict. The names of the first are those of an optimiser with one."""
        return {
            f"group{at}.{name}" if at else name: x
            for at, group in enumerate(self.param_groups)
            for name, x in state_of(group, self._rule(group)).items()
        }

    def state_dict(self) -> dict[str, Tensor]:
        """The optimiser's state as a flat dict of tensors, for `ag.save` and `load_state_dict`.

        It has the learning rate of the next step, the counts of steps, and each parameter's state. It has
        neither a schedule nor the other settings: pass those to the constructor again. The names of a
        second group start with "group1.", and so on.

        Example:
            >>> list(ag.optim.Adam([ag.Variable(1.0)]).state_dict())
            ['version', 'lr', 'steps', '0.exp_avg', '0.exp_avg_sq']
        """
        return {"version": asarray(STATE_VERSION), **self._named(ParameterGroup._snapshots)}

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
        state.restore(name, self._named(ParameterGroup._variables), given, strict=True)

    def _watched(self) -> tuple[str, ...]:
        return ("param_groups",)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        if "param_groups" in attributes:
            return
        # In a pickle of agog 0.1.0, the optimiser itself has the state of one group, and its settings.
        own, group = vars(self), ParameterGroup.__new__(ParameterGroup)
        settings = {
            key: own.pop(key) for key in list(own) if isinstance(getattr(type(self), key, 0), property)
        }
        private = {name: own.pop(name) for name in _GROUP_STATE if name in own}
        group.__setstate__(private | {"_settings": settings, "_own_keys": frozenset(["params"])})
        lr = group._lr.item() if group._schedule is None else group._schedule
        self.param_groups, self.defaults = (group,), {"lr": lr, **settings}

    def __repr__(self) -> str:
        first, *others = self.param_groups
        shown = map(repr, self.param_groups) if others else (f"{k}={x!r}" for k, x in first._shown().items())
        return f"{type(self).__name__}({', '.join(shown)})"


explain_attributes(Optimizer, "optimizer")

_GROUP_STATE = "_tree", "_parameters", "_never_trainable", "_counts", "_slots", "_fitted", "_lr", "_schedule"


def _is_group(x: Any) -> bool:
    return isinstance(x, Mapping) and "params" in x


def _is_container(x: Any) -> bool:
    return isinstance(x, list | tuple | Mapping)
