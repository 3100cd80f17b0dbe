"""Builders that emit branches and loops from Python functions on Values, for transforms to use.

    emit_cond(flag, lambda: [x * y], lambda: [x])

A region can use only its own inputs. So whatever else such a function uses, here `x` and `y`, becomes an
extra operand of the op (closure conversion).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from agog.ir import ops
from agog.ir.graph import Graph, Value, cursor
from agog.ir.types import Shape, TensorType
from agog.passes.optimize.inline import inline

Values: TypeAlias = Sequence[Value]
Build: TypeAlias = Callable[[Values], Values]


def region(types: Sequence[TensorType], build: Build, name: str = "") -> Graph:
    """The graph that `build` emits, given inputs of these types."""
    with Graph(name) as graph:
        graph.outputs = list(build([graph.add_input(type) for type in types]))
    return graph


def closed(types: Sequence[TensorType], *builds: Build) -> tuple[list[Graph], list[Value]]:
    """Build a region from each of `builds`, and close them over the outer values that any of them uses.

    Returns the regions and those free values. Each region takes inputs of these `types`, and then all the
    free values.
    """
    opened, free = [region(types, build) for build in builds], dict[Value, None]()
    for graph in opened:
        for op in graph.ops:
            if op.primitive is ops.external:  # It belongs to the outermost graph.
                cursor.append(op)
        graph.ops = [op for op in graph.ops if op.primitive is not ops.external]
        own = {*graph.inputs, *(result for op in graph.ops for result in op.results)}
        used = (*(x for op in graph.ops for x in op.operands), *graph.outputs, *_seen_by_rules(graph))
        free |= dict.fromkeys(x for x in used if x not in own)

    def close(graph: Graph) -> Graph:
        whole = Graph("", [*graph.inputs, *free]).with_ops(graph.ops, graph.outputs)
        return region(types_of(whole.inputs), lambda inputs: inline(whole, inputs))

    return list(map(close, opened)), list(free)


def _seen_by_rules(graph: Graph) -> list[Value]:
    """The values that custom rules may read once they are traced."""
    rules = (op.attrs["rule"] for op in graph.ops if op.primitive is ops.custom_gradient)
    renamings = {id(renaming): renaming for rule in rules for renaming in rule.renamings[-1:]}
    return [x for renaming in renamings.values() for x in renaming.values()]


def types_of(values: Values) -> list[TensorType]:
    return [x.type for x in values]


def emit_checkpoint(build: Callable[[], Values]) -> Values:
    """Emit an `ag.checkpoint` around what `build` emits."""
    (body,), free = closed([], lambda _: build())
    return ops.checkpoint.emit(*free, body=body).results


def emit_cond(flag: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> Values:
    (first, second), free = closed([ops.FLAG], lambda _: if_true(), lambda _: if_false())
    return ops.cond.emit(flag, *free, if_true=first, if_false=second).results


def emit_while(state: Values, step: Build) -> Values:
    """Emit an `ag.while` that applies `step` for as long as `state[0]`, a bool, is true."""
    (body,), free = closed(types_of(state), step)
    return ops.while_loop.emit(*state, *free, body=body).results


def repeat_while(holds: Callable[[Values], Value], step: Build, state: Values) -> Values:
    """As `emit_while`, but the condition is `holds(state)` and is not part of the state."""

    def flagged(state: Values) -> Values:
        return holds(state), *state

    return emit_while(flagged(state), lambda state: flagged(step(state[1:])))[1:]


def emit_for(
    lower: Value, upper: Value, step: Callable[[Value, Values], Values], state: Values, reverse: bool = False
) -> Values:
    """Emit an `ag.for`: `state = step(index, state)`, for each index from `lower` up to `upper`."""
    count = len(state)
    (body,), free = closed([*types_of(state), ops.INDEX, ops.INDEX], lambda x: step(x[count], x[:count]))
    return ops.for_loop.emit(*state, lower, upper, *free, carries=count, reverse=reverse, body=body).results


def emit_switch(index: Value, branches: Sequence[Callable[[], Values]], first: int = 0) -> Values:
    """Emit conds that choose a branch by bisection. An index out of range chooses the nearest end."""
    if len(branches) == 1:
        return branches[0]()
    half = len(branches) // 2
    return emit_cond(
        ops.less(index, first + half),
        lambda: emit_switch(index, branches[:half], first),
        lambda: emit_switch(index, branches[half:], first + half),
    )


def emit_scan(
    step: Callable[[Values, Values], tuple[Values, Values]],
    state: Values,
    sequences: Values,
    length: int,
    reverse: bool = False,
) -> tuple[Values, Values]:
    """Emit an `ag.scan`, and return its final state and its stacked outputs.

    `step` takes the state and a row of each sequence, and gives the next state and a row of each output.
    """
    count = len(state)

    def flat(inputs: Values) -> Values:
        following, rows = step(inputs[:count], inputs[count:])
        return *following, *rows

    rows = [TensorType(x.dtype, x.shape[1:]) for x in sequences]
    (body,), free = closed([*types_of(state), *rows], flat)
    attrs = {"carries": count, "length": length, "reverse": reverse}
    results = ops.scan.emit(*state, *sequences, *free, **attrs, body=body).results
    return results[:count], results[count:]


_ROW = (ops.Span(0, 1),)


def row(x: Value, number: Value) -> Value:
    """`x[number]`."""
    return ops.reshape(ops.take_slice(x, number, spans=_ROW), shape=x.shape[1:])


def with_row(x: Value, number: Value, new: Value) -> Value:
    """`x`, with `x[number]` replaced by `new`."""
    shape: Shape = (1, *new.shape)
    return ops.update_slice(x, ops.reshape(new, shape=shape), number, spans=_ROW)
