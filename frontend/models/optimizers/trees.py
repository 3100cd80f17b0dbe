"""Names an optimiser's parameters by their paths in a tree, and matches a tree of gradients to them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from agog.frontend import tree
from agog.frontend.models import state
from agog.frontend.models.module import parts_of
from agog.frontend.ops.promotion import kind_order
from agog.frontend.tensor import Array
from agog.frontend.variable import Variable

FROZEN = "A frozen parameter keeps its place in the optimiser: give it None, or make a new optimiser"


def _named(x: Any, name: str) -> Iterator[tuple[str, Any]]:
    if tree.node_type(type(x)) is None:
        yield name or "0", x
    else:
        for key, part in parts_of(x) or ():
            yield from _named(part, f"{name}.{key}" if name else str(key))


def named_parameters(owner: str, parameters: Any) -> dict[str, Variable]:
    """The parameters by their paths in the tree, checked to be distinct float Variables."""
    named: dict[str, Variable] = {}
    names: dict[Variable, str] = {}
    for name, x in _named(parameters, ""):
        if not isinstance(x, Variable) or not x.dtype.is_inexact:
            found = f"a Variable of {x.dtype}" if isinstance(x, Variable) else f"a {type(x).__name__}"
            raise TypeError(
                f"{owner} needs a tree of float Variables, such as model.parameters(), but {name!r} is "
                f"{found}. Groups are a list of dicts, each with the key 'params'"
            )
        if x in names or name in named:
            raise ValueError(
                f"{owner} was given the parameter {names.get(x, name)!r} twice, again as {name!r}"
            )
        named[name], names[x] = x, name
    return named


def match_gradients(x: Any, gradient: Any, name: str) -> Iterator[Array | None]:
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
            f"{tree.outline(gradient)}{f'. {FROZEN}' if is_any_frozen else ''}"
        )
    for (key, part), each in zip(parts, given, strict=True):
        yield from match_gradients(part, each, f"{name}.{key}" if name else str(key))


def _as_gradient(x: Variable, given: Any, name: str) -> Array:
    gradient = state.as_array(f"the gradient of {name!r}", given)
    if gradient.shape != x.shape:
        raise ValueError(f"the gradient of {name!r} has the shape {gradient.shape}, not {x.shape}")
    if gradient.dtype is not x.dtype and kind_order(gradient.dtype) > kind_order(x.dtype):
        raise TypeError(f"the gradient of {name!r} is {gradient.dtype}, but the parameter {x.dtype}")
    return gradient
