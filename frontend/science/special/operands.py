"""How the special functions take their operands."""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.op import F, on_extents, op
from agog.frontend.ops.promotion import aligned, common_dtype, floating
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import traced
from agog.ir import ops


def elementwise(body: F) -> F:
    """Make a function that broadcasts its operands an op."""
    return on_extents("elementwise")(op(body))


def floats(*operands: Any) -> list[Tensor]:
    """The operands, broadcast and promoted to a float."""
    return list(map(traced, aligned(floating(common_dtype(*operands)), *operands)))


def special(name: str, *operands: Any) -> Tensor:
    """The function with this name in `ir/special/table.py`."""
    values = aligned(floating(common_dtype(*operands)), *operands)
    return traced(ops.special(*values, name=name, orders=(0,) * len(values)))
