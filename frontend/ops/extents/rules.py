"""The table of the ops that take a `Padded`. Any other op refuses one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from agog.frontend import variable
from agog.frontend.control.loop_numbers import as_number
from agog.frontend.dispatch.op import Op
from agog.frontend.dispatch.padded import Extent, Padded, has_extents, refusal
from agog.frontend.models import layers
from agog.frontend.ops import creation
from agog.frontend.ops.extents import conversions, indexing, lifting, reductions, shapes, sizes
from agog.frontend.ops.extents.conversions import settled, widened
from agog.frontend.ops.extents.lifting import lifted
from agog.frontend.ops.linalg import matrices, norms
from agog.frontend.ops.math import (
    closeness,
    comparisons,
    complexes,
    contractions,
    cumulative,
    elementwise,
    logic,
    products,
    transcendental,
)
from agog.frontend.ops.math import reductions as static_reductions
from agog.frontend.ops.nn import functional, losses, normalisation
from agog.frontend.ops.selection import indexing as static_indexing
from agog.frontend.ops.selection import masks, sorting
from agog.frontend.ops.shapes import joining, manipulation

__all__ = ["as_number", "run", "settled", "widened"]

# A rule takes the op's body, and then its arguments.
Rule = Callable[..., Any]

RULES: dict[object, Rule] = {}

# The ops that take a length from the `shape` of a `Padded` as a size.
_TAKE_SIZES: set[object] = {
    *(creation.zeros, creation.ones, creation.empty, creation.full, creation.arange),
    *(manipulation.reshape, manipulation.broadcast_to),
}


def run(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """In place of an op's body, given arguments that have extents."""
    rule = RULES.get(op) or _DECLARED.get(op.for_extents)
    if rule is None or (op not in _TAKE_SIZES and _holds_an_extent([*args, *kwargs.values()])):
        raise refusal(op._name)
    return rule(op._body, *args, **kwargs)


def _holds_an_extent(x: object) -> bool:
    return any(map(_holds_an_extent, x)) if type(x) is tuple or type(x) is list else isinstance(x, Extent)


def _share(rule: Rule, module: ModuleType, names: str | None = None) -> None:
    """Give the rule to these ops of a module, or to all that it defines."""
    own = [x for x in vars(module).values() if isinstance(x, Op) and x._body.__globals__ is vars(module)]
    RULES.update(dict.fromkeys(own if names is None else [vars(module)[x] for x in names.split()], rule))


def _replace(module: ModuleType, by: ModuleType, names: str) -> None:
    """Replace the bodies of these ops by the functions of the same names."""
    for name in names.split():
        RULES[vars(module)[name]] = functools.partial(_without_body, vars(by)[name])


def _without_body(function: Callable[..., Any], _: object, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _own_body(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a body that only passes what has extents on to other ops."""
    return body(*args, **kwargs)


def _where(body: Callable[..., Any], condition: Any, /, *values: Any) -> Any:
    if all(x is None for x in values):
        return shapes.nonzero(condition)
    return lifting.elementwise(body, condition, *values)


def _broadcasting(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a body that broadcasts its positional operands, and then reduces them."""
    return lifted(body, *sizes.broadcast(args)[0], **kwargs)


def _with_labels(body: Callable[..., Any], logits: Any, labels: Any, **options: Any) -> Any:
    """For a cross entropy, whose labels have the first axes of the logits, or all of them."""
    pairs = enumerate(zip(sizes.sizes_of(logits), sizes.sizes_of(labels), strict=False))
    common = {axis: sizes.equal_size(*pair, "the sizes of the logits and labels") for axis, pair in pairs}
    return lifted(body, sizes.resized(logits, common), sizes.resized(labels, common), **options)


def _layer_norm(
    body: Callable[..., Any], x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Its means are over the last axes, which must be fixed."""
    given = [sizes.sizes_of(each) for each in (weight, bias)]
    last = sizes.sizes_of(x)[-max(1, *map(len, given)) :]
    if sizes.extents_in([*last, *given[0], *given[1]]):
        raise refusal("layer_norm, along the axes that it normalises,")
    return lifted(body, x, weight, bias, eps)


def _by_rows(body: Callable[..., Any], x: Any, /, *rest: Any) -> Any:
    """For a layer that treats each row alone. Its parameters have fixed shapes, and so must a row."""
    if not isinstance(x, Padded) or x.extents.keys() != {0} or x.ndim < 2 or has_extents(rest):
        raise refusal("a layer, along any axis but the first,")
    return lifted(body, x, *rest)


def _assign(body: Callable[..., Any], target: Any, value: Padded) -> None:
    if value.ndim != target.ndim:
        raise ValueError(f"cannot store {value.ndim} axes in a Variable of shape {target.shape}")
    body(target, sizes.with_shape(value, target.shape, "the sizes of the value and the Variable"))


_DECLARED: dict[str | None, Rule] = {
    "elementwise": lifting.elementwise,
    "reducing": _broadcasting,
    "composed": _own_body,
}

for _module in elementwise, transcendental, comparisons, logic, complexes:
    _share(lifting.elementwise, _module)
_share(_where, elementwise, "where")
_share(lifting.elementwise, creation, "zeros_like ones_like empty_like full_like")
_share(lifting.elementwise, closeness, "isclose")
_share(lifting.elementwise, functional, "relu gelu sigmoid silu softplus leaky_relu elu")
_share(_broadcasting, closeness, "allclose")
_share(_with_labels, losses, "softmax_cross_entropy sparse_softmax_cross_entropy")

_share(lifted, static_reductions, "sum prod any all count_nonzero logsumexp")
_share(lifted, functional, "softmax log_softmax one_hot")
_share(lifted, manipulation, "permute_dims matrix_transpose moveaxis expand_dims")
_share(lifted, creation, "tril triu")
_share(lifted, matrices, "outer")
_share(lifted, layers, "_embedding")
_share(_by_rows, layers, "linear")

_share(reductions.extreme, static_reductions, "max min")
_share(reductions.index_of_extreme, static_reductions, "argmax argmin")
_share(reductions.norm, norms)
_share(reductions.running, cumulative, "cumulative_sum cumulative_prod")
_share(reductions.einsum, contractions, "_einsum")
_share(reductions.tensordot, contractions, "tensordot")
_share(_layer_norm, normalisation, "layer_norm")
_share(reductions.ordered, sorting, "sort argsort")
_replace(static_reductions, reductions, "mean var std")
_replace(products, reductions, "matmul vecdot")
_replace(cumulative, reductions, "cumsum cumprod diff")

_replace(static_indexing, indexing, "getitem updated take take_along_axis")
_replace(manipulation, indexing, "flip")
_replace(manipulation, shapes, "reshape squeeze broadcast_to")
_replace(joining, shapes, "concat stack")
_replace(creation, shapes, "arange")
_share(shapes.filled, creation, "zeros ones empty full")
_replace(masks, shapes, "nonzero")

_share(_own_body, conversions)
_share(_own_body, static_indexing, "updated_in_place")
_share(_own_body, variable, "assign_item _assign_add _assign_sub _assign_mul _assign_div")
_share(_assign, variable, "_assign")
