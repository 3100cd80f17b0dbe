"""The record of an op that has no kernel, such as an SVD. The plan calls NumPy for it, on the host."""

from __future__ import annotations

from agog.ir.graph import Operation, Value
from agog.ir.ops.views import with_leading_axis
from agog.ir.primitive import Batching, Primitive


def _batched(op: Operation, size: int, *operands: Value) -> tuple[Value, ...]:
    return with_leading_axis(op, size, *operands).results


class HostFallback(Primitive):
    """An op whose `reference` is what really runs. It becomes a `buffer.hosted`.

    The reference must be pure, and must not raise whatever the numbers are. The op takes no float16 or
    bfloat16, and must accept extra leading batch axes. Its attributes must fit in JSON, since plans are
    cached on disk.
    """

    batching: Batching | None = _batched
