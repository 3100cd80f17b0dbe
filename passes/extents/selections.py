"""Replaces `x[mask]` by selects over all of `x`, so that the chosen elements need not be packed.

`x[m]` gathers the selected elements to the front. Elementwise ops do not care where an element is, nor does a
reduction, and an assignment through the same mask puts each one back. So `x[m].sum()` becomes
`where(m, x, 0).sum()`, and `x[m] = f(x[m])` becomes `where(m, f(x), x)`. Each `ag.mask` turns into a select,
which keeps the other elements out of a gradient as it kept the padding out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from agog.ir import Graph, Operation, Value, ops
from agog.ir.dtypes import boolean
from agog.ir.primitive import Kind
from agog.passes.optimize.inline import visited
from agog.passes.optimize.trace_cleanup import drop_unused


def without_packing(graph: Graph) -> Graph:
    """The graph must be folded, so that equal masks are one value."""
    if not any(op.primitive is ops.true_first for op in graph.ops):
        return graph
    result = visited(graph, _SelectionRewriter().visit)
    drop_unused(result, 0, result.outputs)
    return result


class _Selected(NamedTuple):
    """A vector that starts with the elements of `whole` at which `flags` is true."""

    flags: Value
    whole: Value


def _counted(length: Value) -> Value | None:
    """The bool tensor whose true elements `length` counts, if it is such a count."""
    total = length.made_by(ops.reduce_sum)
    ones = total and total.operands[0].made_by(ops.convert)
    return ones.operands[0] if ones and ones.operands[0].dtype is boolean else None


def _indexed(indices: Value) -> Value | None:
    """The bool vector `flags`, if `indices` is `true_first(flags)`, perhaps masked to their count."""
    if (mask := indices.made_by(ops.mask)) is not None:
        flags = _indexed(mask.operands[0])
        return flags if flags is _counted(mask.operands[-1]) else None
    first = indices.made_by(ops.true_first)
    return first.operands[0] if first and len(indices.shape) == 1 else None


def _is_uniform(x: Value) -> bool:
    repeated = x.made_by(ops.broadcast)
    return x.made_by(ops.constant) is not None or (
        repeated is not None and repeated.operands[0].type.size == 1
    )


class _SelectionRewriter:
    """Emits each packed vector both as it was and in its unpacked form. Whichever goes unused is dropped."""

    def __init__(self) -> None:
        self._selected: dict[Value, _Selected] = {}

    def visit(self, op: Operation, operands: Sequence[Value]) -> list[Value] | None:
        if op.has_effect or len(op.results) != 1 or not operands or len(operands[0].shape) != 1:
            return None
        if (selected := self._selection(op, operands)) is not None:
            self._selected[packed := op.primitive(*operands, **op.attrs)] = selected
            return [packed]
        result = self._consumed(op, operands)
        return None if result is None else [result]

    def _whole(self, x: Value, flags: Value | None) -> Value | None:
        if flags is None or x.shape != flags.shape:
            return None
        known = self._selected.get(x)
        return known.whole if known and known.flags is flags else x if _is_uniform(x) else None

    def _selection(self, op: Operation, operands: Sequence[Value]) -> _Selected | None:
        x = operands[0]
        if op.primitive is ops.gather and (flags := _indexed(operands[1])) and x.shape == flags.shape:
            return _Selected(flags, x)
        if (
            op.primitive is ops.mask
            and (flags := _counted(operands[-1]))
            and (whole := self._whole(x, flags))
        ):
            return _Selected(
                flags, ops.select(flags, whole, ops.constant(type=x.type, value=op.attrs["fill"]))
            )
        if op.primitive.kind is Kind.ELEMENTWISE or op.primitive is ops.stop_gradient:
            flags = next((self._selected[each].flags for each in operands if each in self._selected), None)
            wholes = [whole for each in operands if (whole := self._whole(each, flags))]
            if flags and len(wholes) == len(operands):
                return _Selected(flags, op.primitive(*wholes, **op.attrs))
        return None

    def _consumed(self, op: Operation, operands: Sequence[Value]) -> Value | None:
        x = operands[0]
        if isinstance(op.primitive, ops.Reduction) and op.attrs["axes"] and x.made_by(ops.mask):
            # Both forms hold the same elements, and the fill as many times.
            return op.primitive(self._selected[x].whole, **op.attrs) if x in self._selected else None
        if op.primitive is ops.masked_scatter and op.attrs["axes"]:
            _, update, indices, length = operands
            flags, whole = _counted(length), self._whole(update, _indexed(indices))
            if flags and whole and flags is _indexed(indices) and x.shape == flags.shape:
                return ops.select(flags, x + whole if op.attrs["accumulate"] else whole, x)
        return None
