"""Turns constants into kernel parameters, so that loops that differ only in them share their machine code."""

from __future__ import annotations

import math
from collections.abc import Hashable

from agog.ir import ops, scalar
from agog.ir.graph import Graph, Operation, Value
from agog.ir.sizes import Size
from agog.passes.control_builders import Values
from agog.passes.scalar.checks import bits_of
from agog.passes.scalar.dce import eliminate_dead_scalars
from agog.passes.scalar.rewriting import Rewriter, inner_ops, is_loop

MOST_UNROLLED_STEPS = 16
SMALL_INTEGER = 64

_DIVISIONS = ops.floor_divide, ops.remainder, ops.shift_left, ops.shift_right
_BITWISE = ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor


def lift_constants(graph: Graph, may_specialise: bool) -> tuple[Graph, list[Operation]]:
    """Make an input of each constant that LLVM gains little from knowing. Returns the new graph, and the
    constants for those inputs.

    The constants that decide the instructions stay: divisors, shifts, masks, the strides of loads and stores,
    small offsets, and the bounds of short inner loops. Without `may_specialise`, nothing stays that could be
    a size.
    """
    lifter = _Lifter(graph, may_specialise)
    lifted = eliminate_dead_scalars(lifter.run(graph))
    lifted.inputs += [parameter for parameter, _ in lifter.parameters.values()]
    return lifted, [constant for _, constant in lifter.parameters.values()]


def _addressing(graph: Graph) -> set[Operation]:
    """The ops that give the terms of the offset of a load or a store."""
    pending = [op.operands[-1] for op in ops.all_ops(graph) if op.primitive in (scalar.load, scalar.store)]
    found = set()
    while pending:
        if (op := pending.pop().op) and op not in found:
            found.add(op)
            pending += op.operands if op.primitive is ops.add else ()
    return found


class _Lifter(Rewriter):
    def __init__(self, graph: Graph, may_specialise: bool) -> None:
        super().__init__()
        self._may_specialise = may_specialise
        self._in_loops = {x for op in ops.all_ops(graph) if is_loop(op) for x in inner_ops(op)}
        self._addressing = _addressing(graph)
        self.parameters: dict[Hashable, tuple[Value, Operation]] = {}

    def visit(self, op: Operation, operands: Values) -> Values:
        return super().visit(op, [self._operand(op, at, x) for at, x in enumerate(operands)])

    def inline(self, graph: Graph, arguments: Values) -> Values:
        return [self._lifted(x, object()) for x in super().inline(graph, arguments)]

    def _operand(self, op: Operation, at: int, x: Value) -> Value:
        number = ops.constant_value(x)
        if number is None:
            return x
        if type(number) is not Size and self._stays(op, at, number):
            # Each use gets its own copy, so the code does not depend on which constants happen to be equal.
            return ops.constant(type=x.type, value=number)
        # LLVM must see that two equal addresses are equal. Elsewhere equal numbers may be a coincidence.
        is_shared = (
            x.dtype.is_inexact or op in self._addressing or op.primitive in (scalar.load, scalar.store)
        )
        return self._lifted(x, None if is_shared else object())

    def _lifted(self, x: Value, role: Hashable) -> Value:
        """The parameter for `x`, if it is a constant. Equal constants share one only if their `role` is
        equal."""
        if (constant := x.made_by(ops.constant)) is None or x.dtype.kind == "b":
            return x
        key = role, x.type, bits_of(constant)
        return self.parameters.setdefault(key, (Value(x.type), constant))[0]

    def _stays(self, op: Operation, at: int, number: float) -> bool:
        primitive = op.primitive
        if op.operands[at].dtype.is_inexact:  # A division by a power of two becomes a multiplication.
            return (
                primitive is ops.divide and at == 1 and math.frexp(number)[0] == 0.5 and self._may_specialise
            )
        if primitive in (scalar.load, scalar.store) and at == len(op.operands) - 1:
            return number == 0 or op.operands[-2].op is not None or self._is_small(number)
        if primitive is scalar.for_loop and at < 2:
            lower, upper = map(ops.constant_value, op.operands[:2])
            is_short = (
                op in self._in_loops
                and type(lower) is type(upper) is int
                and upper - lower <= MOST_UNROLLED_STEPS
            )
            if is_short and self._may_specialise:  # A loop on vectors is part of a product, of any size.
                return not any(x.shape for each in inner_ops(op) for x in each.results)
            return False
        if primitive is ops.convert:  # of a divisor
            return self._may_specialise
        if primitive in _BITWISE or (primitive in _DIVISIONS and at == 1):
            return self._may_specialise
        if primitive is ops.multiply and op in self._addressing and self._may_specialise:
            return True  # With a row's stride, LLVM can tell which iterations depend on each other.
        if primitive is ops.multiply and not self._may_specialise:  # An empty row has the stride 0.
            return False
        if primitive in (ops.add, ops.subtract, ops.multiply):
            is_offset = not op.operands[1 - at].made_by(ops.constant) and (
                at or primitive is not ops.subtract
            )
            return bool(is_offset) and (abs(number) <= 1 or self._is_small(number))
        if all(x.made_by(ops.constant) for x in op.operands):  # Bounds, such as those of an empty loop.
            return False
        return number == 0 and primitive in (ops.less, ops.less_equal, ops.equal, ops.not_equal, ops.select)

    def _is_small(self, number: float) -> bool:
        return self._may_specialise and abs(number) <= SMALL_INTEGER
