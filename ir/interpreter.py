"""Evaluates the `ag` dialect with each op's NumPy reference.

The tests compare compiled code with `interpret`, and constant folding calls `evaluate` on single numbers. It
never runs a user's program. Between operations, float16 and bfloat16 values are held in float32 arrays.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agog.ir import halves, ops
from agog.ir.errors import IRError
from agog.ir.graph import Graph, Operation, Value


def evaluate(op: Operation, operands: Sequence[Any]) -> list[Any]:
    """The results of one operation."""
    match op.primitive:
        case ops.vjp:
            from agog.ir.unrolled_vjp import Tape

            return Tape(evaluate).run(op, operands)
        case ops.call | ops.checkpoint | ops.primal:
            return _run(op.attrs["body"], operands)
        case ops.Composite():
            return _run(ops.body_of(op), operands)
        case ops.cond:
            return _run(op.attrs["if_true" if operands[0] else "if_false"], operands)
        case ops.while_loop:
            state = list(operands[: len(op.results)])
            while state[0]:
                state = _run(op.attrs["body"], [*state, *operands[len(state) :]])
            return state
        case ops.for_loop:
            count = ops.carried(op)
            state, indices = list(operands[:count]), range(*operands[count : count + 2])
            for index in reversed(indices) if op.attrs["reverse"] else indices:
                state = _run(op.attrs["body"], [*state, np.int64(index), *operands[count + 1 :]])
            return state
        case ops.scan:
            return _scan(op, operands)
    if op.primitive.reference is None:
        raise IRError(f"{op.primitive} has no NumPy reference")
    with np.errstate(all="ignore"):
        results = op.primitive.reference(*operands, **op.attrs)
    pairs = zip(results if isinstance(results, tuple) else [results], op.results, strict=True)
    return [_held(array, x) for array, x in pairs]


def _held(array: Any, x: Value) -> Any:
    return halves.nearest(array, x.dtype) if x.dtype.is_half else np.asarray(array)


def _scan(op: Operation, operands: Sequence[Any]) -> list[Any]:
    count, steps = ops.carried(op), range(op.attrs["length"])
    state, stacks = (
        list(operands[:count]),
        [np.empty(x.shape, x.dtype.wide.dtype) for x in op.results[count:]],
    )
    for step in reversed(steps) if op.attrs["reverse"] else steps:
        inputs = [x[step] if ops.is_sequence(op, at) else x for at, x in enumerate(operands)]
        outputs = _run(op.attrs["body"], state + inputs[count:])
        state = outputs[:count]
        for stack, row in zip(stacks, outputs[count:], strict=True):
            stack[step] = row
    return state + stacks


def interpret(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """The outputs of a graph."""
    outputs = _run(graph, [_held(*pair) for pair in zip(arguments, graph.inputs, strict=True)])
    pairs = zip(outputs, graph.outputs, strict=True)
    return [array.astype(x.dtype.dtype) if x.dtype.is_half else array for array, x in pairs]


def _run(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    arrays = dict(zip(graph.inputs, map(np.asarray, arguments), strict=True))
    for op in graph.ops:
        arrays.update(zip(op.results, evaluate(op, [arrays[x] for x in op.operands]), strict=True))
    return [arrays[x] for x in graph.outputs]
