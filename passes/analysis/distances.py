"""Finds the constant by which two integers differ, such as the bounds of `x[4 * i : 4 * (i + 1)]`."""

from __future__ import annotations

import collections
from collections.abc import Hashable

from agog.ir import ops
from agog.ir.graph import Value

MAX_DEPTH = 8


def _name(x: Value, depth: int) -> Hashable:
    """A key that two values share if they are computed by the same operations."""
    op = x.op
    if op is None or not depth or op.regions or op.primitive.is_observable or len(op.results) > 1:
        return x
    return op.primitive, repr(op.attrs), *(_name(each, depth - 1) for each in op.operands)


def _add_terms(terms: collections.Counter[Hashable], x: Value, factor: int, depth: int) -> None:
    """Add `factor * x` to a sum of named values. The name of the number 1 is None."""
    op = x.op if depth else None
    numbers = [] if op is None else list(map(ops.constant_value, op.operands))
    if (number := ops.constant_value(x)) is not None:
        terms[None] += factor * number
    elif op is not None and op.primitive in (ops.add, ops.subtract):
        _add_terms(terms, op.operands[0], factor, depth - 1)
        _add_terms(terms, op.operands[1], factor if op.primitive is ops.add else -factor, depth - 1)
    elif op is not None and op.primitive is ops.multiply and numbers != [None, None]:
        side = numbers[0] is None
        _add_terms(terms, op.operands[not side], factor * numbers[side], depth - 1)
    else:
        terms[_name(x, MAX_DEPTH)] += factor


def distance(start: Value, stop: Value) -> int | None:
    """`stop - start`, if it is a constant. As the integers may wrap, it holds modulo their range."""
    if start.type != stop.type or start.shape or not start.dtype.is_integer:
        return None
    terms = collections.Counter[Hashable]()
    _add_terms(terms, stop, 1, MAX_DEPTH)
    _add_terms(terms, start, -1, MAX_DEPTH)
    constant = terms.pop(None, 0)
    return None if any(terms.values()) else constant
