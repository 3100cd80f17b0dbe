"""Rewrites one kind of loop as another, for the transforms and passes that handle only some kinds."""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Operation
from agog.passes.control_builders import Values, repeat_while
from agog.passes.optimize.inline import inline


def for_as_while(loop: Operation, operands: Values) -> Values:
    """Emit a counted loop, on these operands, as a while loop that carries its index."""
    count, is_reversed = ops.carried(loop), loop.attrs["reverse"]
    lower, upper, *invariant = operands[count:]

    def step(state: Values) -> Values:
        index = state[0] - 1 if is_reversed else state[0]
        following = inline(loop.attrs["body"], [*state[1:], index, upper, *invariant])
        return index if is_reversed else index + 1, *following

    if is_reversed:
        return repeat_while(lambda state: ops.less(lower, state[0]), step, [upper, *operands[:count]])[1:]
    return repeat_while(lambda state: ops.less(state[0], upper), step, [lower, *operands[:count]])[1:]
