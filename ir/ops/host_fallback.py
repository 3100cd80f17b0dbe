"""The record of an op that has no kernel: a step of the plan has NumPy compute it, on the host."""

from __future__ import annotations

from dataclasses import dataclass

from agog.ir.graph import Operation, Value
from agog.ir.ops.views import with_leading_axis
from agog.ir.primitive import Batching, Primitive


def _batched(op: Operation, size: int, *operands: Value) -> tuple[Value, ...]:
    return with_leading_axis(op, size, *operands).results


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HostFallback(Primitive):
    """Its `reference` is what runs, so that must be pure and raise nothing, whatever the numbers are.

    It takes no halves, and any further axes in front. Its attributes are what JSON can hold.
    """

    batching: Batching | None = _batched
