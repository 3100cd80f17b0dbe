"""Runs the `ag` dialect in NumPy. It is the oracle of the tests and never runs a user's program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agog.ir import ops
from agog.ir.errors import IRError
from agog.ir.graph import Graph, Operation


def evaluate(op: Operation, operands: Sequence[Any]) -> list[Any]:
    """The results of one operation."""
    if op.primitive is ops.call:
        return interpret(op.attrs["body"], operands)
    if op.primitive.reference is None:
        raise IRError(f"{op.primitive} has no NumPy reference")
    with np.errstate(all="ignore"):
        results = op.primitive.reference(*operands, **op.attrs)
    return [np.asarray(x) for x in (results if isinstance(results, tuple) else [results])]


def interpret(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """The outputs of a graph."""
    arrays = dict(zip(graph.inputs, map(np.asarray, arguments), strict=True))
    for op in graph.ops:
        arrays.update(zip(op.results, evaluate(op, [arrays[x] for x in op.operands]), strict=True))
    return [arrays[x] for x in graph.outputs]
