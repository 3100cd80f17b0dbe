"""Binomial checkpointing: visits the states of a loop from last to first, in bounded memory.

The emitted code keeps a fixed number of snapshots, and reruns the loop from the latest to reach the state
that it needs. Snapshots are spaced as in Griewank and Walther's "Revolve": `s` snapshots and `r` runs of each
iteration cover C(s + r, r) iterations.

`fold_in_reverse` does that with pure ops, one iteration at a time. It serves where there can be no undo log.
`log_checkpoints.py` uses the same spacing for whole segments of a log.
"""

from __future__ import annotations

from collections.abc import Callable

from agog.ir import ops
from agog.ir.dtypes import f64, i64
from agog.ir.graph import Value
from agog.passes.control_builders import Build, Values, repeat_while, row, with_row

MOST_SNAPSHOTS, FEWEST_SNAPSHOTS = 64, 16
SNAPSHOT_BYTES = 4 << 20  # for all the snapshots together, but there are never fewer than FEWEST_SNAPSHOTS
MOST_RUNS = 8  # The spacing is computed for up to this many runs. A longer loop is still right, but slower.


def snapshot_count(state_bytes: int) -> int:
    return min(MOST_SNAPSHOTS, max(FEWEST_SNAPSHOTS, SNAPSHOT_BYTES // max(1, state_bytes)))


def snapshot_stride(distance: Value, free_slots: Value) -> Value:
    """How many iterations to run before the next snapshot, with the goal `distance` ahead.

    `free_slots` does not count the slot for the goal itself. If there are none, the answer is the whole
    distance.
    """
    steps, slots = ops.convert(distance, dtype=f64), ops.convert(free_slots, dtype=f64)
    covered, runs = slots + 1, ops.zeros_like(slots) + 1
    for run in range(2, MOST_RUNS + 1):
        runs += ops.convert(ops.less(covered, steps), dtype=f64)
        covered *= slots * (1 / run) + 1
    stride = ops.convert(steps * runs / (slots + runs), dtype=i64)
    return ops.select(ops.equal(free_slots, 0), distance, ops.maximum(stride, 1))


def _advance(step: Build, state: Values, count: Value) -> Values:
    def counted(state: Values) -> Values:
        return state[0] - 1, *step(state[1:])

    return repeat_while(lambda state: ops.less(0, state[0]), counted, [count, *state])[1:]


def fold_in_reverse(
    step: Build,
    start: Values,
    length: Value,
    backward_step: Callable[[Values, Values], Values],
    cotangents: Values,
    is_shared: bool = False,
) -> Values:
    """Emit a loop that applies `backward_step(state, cotangents)` to the state before each of `length`
    iterations, the last first.

    `step` is the forward body and `start` its first state. Set `is_shared` if it has collectives. All ranks
    must then repeat the same iterations, so the number of snapshots does not depend on the size of the state.
    """
    depth = snapshot_count(SNAPSHOT_BYTES if is_shared else sum(x.type.nbytes for x in start))
    zero = ops.index_constant(0)
    # The first stack holds how many steps came before each snapshot.
    stacks = [
        with_row(ops.constant(type=ops.stacked(x.type, depth), value=0), zero, x) for x in (zero, *start)
    ]

    def visit(loop: Values) -> Values:
        goal, top, *stacks = loop[: -len(cotangents)]

        def snapshot(search: Values) -> Values:
            top, *stacks = search
            at, *state = (row(stack, top) for stack in stacks)
            stride = snapshot_stride(goal - at, depth - 2 - top)
            reached = at + stride, *_advance(step, state, stride)
            return top + 1, *(with_row(stack, top + 1, x) for stack, x in zip(stacks, reached, strict=True))

        top, *stacks = repeat_while(lambda x: ops.less(row(x[1], x[0]), goal), snapshot, [top, *stacks])
        return (
            goal - 1,
            top - 1,
            *stacks,
            *backward_step([row(x, top) for x in stacks[1:]], loop[-len(cotangents) :]),
        )

    loop = repeat_while(lambda x: ops.less_equal(0, x[0]), visit, [length - 1, zero, *stacks, *cotangents])
    return loop[-len(cotangents) :]
