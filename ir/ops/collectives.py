"""Collectives: ops in which every rank of a distributed job takes part.

No op names the rank that runs it, so all ranks can use the same plan. Gradients are those of the sum of all
the ranks' losses, so the derivative of a collective is another collective. `agog.runtime.distributed` does
the communication.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.elementwise.arithmetic import (
    ANY,
    COMPLEX,
    NUMBERS,
    bitwise_or,
    convert,
    equal,
    not_equal,
    select,
)
from agog.ir.ops.host_fallback import HostFallback
from agog.ir.ops.views import swap_first_axes
from agog.ir.primitive import Kind, each
from agog.ir.types import TensorType


class Collective(HostFallback):
    """A host fallback that is an effect, and accepts float16 and bfloat16.

    Its `reference` is what it does in a job of one rank. Its `label` attribute describes the operand, so that
    ranks which reach different collectives get an error and not each other's data.
    """

    has_effect: bool = True
    is_observable: bool = True


def _same(x: Any, **_: object) -> Any:
    return x


def _of_gradient(label: str) -> str:
    return f"the gradient of {label}"


def _all_reduce(name: str, kinds: str, rule: Callable[..., Value], is_linear: bool) -> Collective:
    def infer(x: TensorType, *, label: str) -> TensorType:
        require(x.dtype.kind in kinds, f"needs numbers of the kinds {kinds!r}")
        return x

    return Collective(
        f"ag.all_reduce_{name}",
        Kind.OTHER,
        infer,
        _same,
        each(rule),
        is_linear=is_linear,
        attributes={"label": attr.STRING},
    )


def _sum_derivative(g: Value, r: Value, x: Value, *, label: str) -> Value:
    return all_reduce_sum(g, label=_of_gradient(label))


def _mean_derivative(g: Value, r: Value, x: Value, *, label: str) -> Value:
    return all_reduce_mean(g, label=_of_gradient(label))


def _extreme_derivative(g: Value, r: Value, x: Value, *, label: str) -> Value:
    """Ranks that tie for the extreme share the gradient equally. If it is NaN, the ranks with a NaN do."""
    chosen, wide = bitwise_or(equal(x, r), not_equal(x, x)), x.dtype.wide
    ties = all_reduce_sum(convert(chosen, dtype=wide), label=f"the ties in {label}")
    total = all_reduce_sum(convert(g, dtype=wide), label=_of_gradient(label))
    return select(chosen, convert(total / ties, dtype=x.dtype), 0)


# The sum of all the ranks' operands, added in the order of the ranks.
all_reduce_sum: Collective = _all_reduce("sum", NUMBERS + COMPLEX, _sum_derivative, True)

# The mean of all the ranks' operands.
all_reduce_mean: Collective = _all_reduce("mean", "f" + COMPLEX, _mean_derivative, True)

# The greatest of all the ranks' operands, element by element.
all_reduce_max: Collective = _all_reduce("max", ANY, _extreme_derivative, False)

# The least of all the ranks' operands, element by element.
all_reduce_min: Collective = _all_reduce("min", ANY, _extreme_derivative, False)


def _gathered_type(x: TensorType, *, size: int, label: str) -> TensorType:
    require(size > 0, "needs at least one rank")
    return TensorType(x.dtype, (size, *x.shape))


def _scattered_type(x: TensorType, *, size: int, label: str) -> TensorType:
    require(size > 0 and x.shape[:1] == (size,), "needs a row for each rank")
    require(x.dtype.kind in NUMBERS + COMPLEX, "needs numbers")
    return TensorType(x.dtype, x.shape[1:])


def _gather_batch(op: Operation, _: int, x: Value) -> Value:
    return swap_first_axes(all_gather(x, **op.attrs))


# The operands of all the `size` ranks, stacked.
all_gather: Collective = Collective(
    "ag.all_gather",
    Kind.OTHER,
    _gathered_type,
    lambda x, size, label: x[None],
    each(lambda g, r, x, size, label: reduce_scatter(g, size=size, label=_of_gradient(label))),
    is_linear=True,
    batching=_gather_batch,
    attributes={"size": attr.INTEGER, "label": attr.STRING},
)

# For rank `r`, the sum of row `r` of the operands of all the `size` ranks.
reduce_scatter: Collective = Collective(
    "ag.reduce_scatter",
    Kind.OTHER,
    _scattered_type,
    lambda x, size, label: x[0],
    each(lambda g, r, x, size, label: all_gather(g, size=size, label=_of_gradient(label))),
    is_linear=True,
    batching=lambda op, _, x: reduce_scatter(swap_first_axes(x), **op.attrs),
    attributes={"size": attr.INTEGER, "label": attr.STRING},
)


def _rooted_type(x: TensorType, *, root: int, label: str) -> TensorType:
    require(root >= 0, "the root must be a rank")
    return x


def _summed_type(x: TensorType, *, root: int, label: str) -> TensorType:
    require(x.dtype.kind in NUMBERS + COMPLEX, "needs numbers")
    return _rooted_type(x, root=root, label=label)


# The operand of the rank `root`.
broadcast_from: Collective = Collective(
    "ag.broadcast_from",
    Kind.OTHER,
    _rooted_type,
    _same,
    each(lambda g, r, x, root, label: reduce_to(g, root=root, label=_of_gradient(label))),
    is_linear=True,
    attributes={"root": attr.INTEGER, "label": attr.STRING},
)

# For the rank `root`, the sum of all the ranks' operands. For the others, zeros.
reduce_to: Collective = Collective(
    "ag.reduce_to",
    Kind.OTHER,
    _summed_type,
    _same,
    each(lambda g, r, x, root, label: broadcast_from(g, root=root, label=_of_gradient(label))),
    is_linear=True,
    attributes={"root": attr.INTEGER, "label": attr.STRING},
)

# Waits until every rank has reached it.
barrier: Collective = Collective(
    "ag.barrier", Kind.OTHER, lambda *, label: [], lambda label: (), attributes={"label": attr.STRING}
)
