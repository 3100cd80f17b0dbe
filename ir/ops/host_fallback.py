"""The record of an op, such as an SVD, for which the plan calls NumPy on the host if it has no kernel."""

from __future__ import annotations

from agog.ir.graph import Operation, Value
from agog.ir.ops.views import with_leading_axis
from agog.ir.primitive import Batching, Primitive


def _batched(op: Operation, size: int, *operands: Value) -> tuple[Value, ...]:
    return with_leading_axis(op, size, *operands).results


class HostFallback(Primitive):
    """An op whose `reference` really runs, unless the CPU has a kernel for its dtype and sizes
    (`backend/cpu/factorisations/`). It becomes a `buffer.hosted`.

    The reference must be pure, and must not raise whatever the numbers are. The op takes no float16 or
    bfloat16, and must accept extra leading batch axes. Its attributes must fit in JSON, since plans are
    cached on disk.
    """

    batching: Batching | None = _batched
