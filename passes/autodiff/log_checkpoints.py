"""Keeps a loop's undo log within a budget, by binomial checkpointing.

The forward pass logs the first steps as usual. When they fill the budget it pushes a *snapshot* of the state,
and from then on keeps only the latest steps: each time that they fill the budget, it drops them. So it leaves

    the log of the first steps | a snapshot | the log of the last steps

The backward pass undoes the last steps, and then runs the loop again from a snapshot to log the steps before
those, a *segment* at a time. On the way it pushes more snapshots, which `checkpointing.py` spaces. A loop
that fits the budget pays one comparison for each step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from agog.ir import ops, stack
from agog.ir.dtypes import i64
from agog.ir.graph import Value
from agog.passes.autodiff.checkpointing import snapshot_count, snapshot_stride
from agog.passes.control_builders import Values, emit_cond, emit_for, emit_while

LOG_BYTES = 64 << 20
STATES_IN_LOG = 4  # With a smaller log than this, the snapshots would cost more than the steps.

Step: TypeAlias = Callable[[Value, Values], Values]  # (the step's number, a state) gives the next state


def budget_for(state: Values) -> int:
    return max(LOG_BYTES, STATES_IN_LOG * _size(state))


def _size(state: Values) -> int:
    return sum(x.type.nbytes for x in state)


class Loop(NamedTuple):
    """A loop whose log is checkpointed.

    `step` runs one iteration and pushes its log. Iterations are numbered from `first` up to `end`, and
    `state` gives the types of what they carry. `restored` has the positions in the state of the arrays that
    the backward pass restores. Those arrays come last in that pass's own state, the *adjoint*.
    """

    step: Step
    first: Value
    end: Value
    state: Values
    restored: list[int]
    budget: int


def _push_snapshot(number: Value, state: Values) -> Values:
    for x in *state, number:
        stack.push.emit(x)
    return ()


def _within_budget(
    step: Step, budget: int, when_full: Callable[[Value, Values, Value, Value], object]
) -> Step:
    """Wrap `step` so that it calls `when_full` and starts a new segment once the log exceeds the budget.

    The new step carries three more values: the first iteration of the current segment, the stack's height
    when that began, and the fewest iterations that have ever filled the budget.
    """

    def guarded(number: Value, carried: Values) -> Values:
        *state, since, bottom, fewest = carried

        def new_segment() -> Values:
            when_full(number, state, since, bottom)
            return number, stack.height(), ops.minimum(fewest, number - since)

        marks = emit_cond(
            ops.less(budget, stack.height() - bottom), new_segment, lambda: (since, bottom, fewest)
        )
        return *step(number, state), *marks

    return guarded


def emit_forward(
    repeat: Callable[[Step, Values], Values], step: Step, first: Value, state: Values, budget: int
) -> Values:
    """Emit the forward pass, and return its last state. `repeat` emits the loop, given its step and state."""

    def when_full(number: Value, state: Values, since: Value, bottom: Value) -> None:
        emit_cond(
            ops.equal(since, first),
            lambda: _push_snapshot(number, state),
            lambda: stack.seek.emit(bottom).results,
        )

    start = [*state, first, stack.height(), ops.index_constant(int(i64.limits[1]))]
    *last, since, _, fewest = repeat(_within_budget(step, budget, when_full), start)
    stack.push.emit(since)
    stack.push.emit(fewest)
    return last


def emit_backward(loop: Loop, step_back: Step, adjoint: Values) -> Values:
    """Emit the backward pass, which applies `step_back` to the `adjoint` for each step, from the last."""

    def undo_segment(carried: Values) -> Values:
        _, since, goal, fewest, snapshots, *adjoint = carried
        adjoint = list(emit_for(*_bounds(loop, since, goal), step_back, adjoint, reverse=True))
        is_more, count = ops.less(loop.first, since), len(adjoint) - len(loop.restored)
        now = since, fewest, snapshots, *adjoint[count:]
        earlier, fewest, snapshots, *arrays = emit_cond(
            is_more, lambda: _log_segment_before(loop, *now), lambda: now
        )
        return is_more, earlier, since, fewest, snapshots, *adjoint[:count], *arrays

    fewest, since = stack.pop(type=ops.INDEX), stack.pop(type=ops.INDEX)
    start = ops.constant(type=ops.FLAG, value=True), since, loop.end, fewest, ops.index_constant(1)
    return emit_while([*start, *adjoint], undo_segment)[len(start) :]


def _bounds(loop: Loop, lower: Value, upper: Value) -> tuple[Value, Value]:
    """These lie within the loop's own bounds already, but range analysis cannot know that."""
    return ops.maximum(lower, loop.first), ops.minimum(upper, loop.end)


def _log_segment_before(loop: Loop, goal: Value, fewest: Value, snapshots: Value, *arrays: Value) -> Values:
    """Run the loop again from a snapshot, and leave on the stack the log of a segment that ends at `goal`.

    Returns the segment's first iteration, the new `fewest`, the new number of `snapshots`, and the restored
    `arrays` as this run left them. The arrays are replaced because they must match the new log, and a GPU's
    scatter may round differently on each run.
    """
    top, is_spent = stack.height(), ops.equal(stack.pop(type=ops.INDEX), goal)
    stack.seek.emit(ops.select(is_spent, top - (_size(loop.state) + ops.INDEX.nbytes), top))
    snapshots -= ops.convert(is_spent, dtype=i64)

    def advance(carried: Values) -> Values:
        """Run from the latest snapshot, to the goal if it is near, and else to the place for another."""
        fewest, snapshots = carried[2:4]
        top, start = stack.height(), stack.pop(type=ops.INDEX)
        state = [stack.pop(type=x.type) for x in reversed(loop.state)][::-1]
        stack.seek.emit(top)
        whole_segments = ops.floor_divide(goal - start - 1, fewest)
        free = ops.maximum(snapshot_count(_size(loop.state)) - 1 - snapshots, 0)
        is_far = ops.less(0, whole_segments)
        stop = ops.select(is_far, start + snapshot_stride(whole_segments, free) * fewest, goal)
        step = _within_budget(loop.step, loop.budget, lambda *_: stack.seek.emit(top))
        *state, since, _, fewest = emit_for(*_bounds(loop, start, stop), step, [*state, start, top, fewest])

        def keep_only_the_state() -> Values:
            stack.seek.emit(top)
            _push_snapshot(stop, state)
            return [snapshots + 1]

        (count,) = emit_cond(is_far, keep_only_the_state, lambda: [snapshots])
        return is_far, since, fewest, count, *(state[at] for at in loop.restored)

    # With no snapshot left, the log of the first steps is on top.
    return emit_while([ops.less(0, snapshots), loop.first, fewest, snapshots, *arrays], advance)[1:]
