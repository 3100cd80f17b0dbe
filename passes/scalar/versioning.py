"""Hoists bounds checks out of innermost loops, by loop versioning.

An index is *affine* if it changes by the same amount in each iteration. It is then in bounds throughout if it
is at both ends, which can be tested before the loop. A loop with no checks has one exit, so LLVM can
vectorise it.

The loop becomes two. The original runs the indices below some point, and a copy with no checks runs the rest.
That point is the lower bound if the test passes, and one more if only the first index fails it, as `x[i - 1]`
does. Otherwise it is the upper bound, and the original wraps or fails at the iteration where it should.
"""

from __future__ import annotations

import functools

from agog.ir import ops, scalar
from agog.ir.dtypes import i64, u64
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.control_builders import Values
from agog.passes.rewriting import Renaming
from agog.passes.scalar.rewriting import Rewriter, inner_ops, is_loop

LARGEST_BODY = 400  # ops. In a larger body the checks cost too little to repay compiling it twice.

# An index then moves by less than 2**62 in all, so it cannot wrap round to come back in bounds.
MOST_STEPS, STEEPEST = 1 << 40, 1 << 20

_GUARDS = scalar.check, scalar.clamp


def hoist_checks(graph: Graph) -> Graph:
    """Test the affine indices of each innermost loop before it, and run it with no checks where they fit.

    Before:

        func (%0: buffer<f64>, %1: tensor<f64>, %2: tensor<i64>, %3: tensor<i64>, %4: tensor<i64>) {
          scalar.for %2, %3 {reverse = false}
            region (%5: tensor<i64>) {
              %6 = scalar.check %5, %4, %4 {wraps = true} : tensor<i64>
              scalar.store %1, %0, %6
              return
            }
          return
        }

    After:

        func (%0: buffer<f64>, %1: tensor<f64>, %2: tensor<i64>, %3: tensor<i64>, %4: tensor<i64>) {
          %5 = ag.constant {value = 1} : tensor<i64>
          %6 = ag.add %2, %5 : tensor<i64>
          %7 = ag.constant {value = 1} : tensor<i64>
          %8 = ag.subtract %3, %7 : tensor<i64>
          %9 = ag.constant {value = 0} : tensor<i64>
          %10 = ag.less_equal %9, %2 : tensor<i1>
          %11 = ag.less %2, %4 : tensor<i1>
          %12 = ag.and %10, %11 : tensor<i1>
          %13 = ag.constant {value = 0} : tensor<i64>
          %14 = ag.less_equal %13, %6 : tensor<i1>
          %15 = ag.less %6, %4 : tensor<i1>
          %16 = ag.and %14, %15 : tensor<i1>
          %17 = ag.constant {value = 0} : tensor<i64>
          %18 = ag.less_equal %17, %8 : tensor<i1>
          %19 = ag.less %8, %4 : tensor<i1>
          %20 = ag.and %18, %19 : tensor<i1>
          %21 = ag.subtract %3, %2 : tensor<i64>
          %22 = ag.convert %21 {dtype = ui64} : tensor<ui64>
          %23 = ag.constant {value = 1099511627776} : tensor<ui64>
          %24 = ag.less %22, %23 : tensor<i1>
          %25 = ag.constant {value = 1} : tensor<i64>
          %26 = ag.add %2, %25 : tensor<i64>
          %27 = ag.select %16, %26, %3 : tensor<i64>
          %28 = ag.select %12, %2, %27 : tensor<i64>
          %29 = ag.and %20, %24 : tensor<i1>
          %30 = ag.select %29, %28, %3 : tensor<i64>
          %31 = ag.minimum %30, %3 : tensor<i64>
          %32 = ag.maximum %30, %2 : tensor<i64>
          scalar.for %2, %31 {reverse = false}
            region (%33: tensor<i64>) {
              %34 = scalar.check %33, %4, %4 {wraps = true} : tensor<i64>
              scalar.store %1, %0, %34
              return
            }
          scalar.for %32, %3 {reverse = false}
            region (%35: tensor<i64>) {
              scalar.store %1, %0, %35
              return
            }
          return
        }
    """
    return _Versioner().run(graph)


class _Versioner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._dropped: set[Operation] = set()

    def visit(self, op: Operation, operands: Values) -> Values:
        if op in self._dropped:
            return operands[:1]
        is_candidate = op.primitive is scalar.for_loop and _is_small_and_innermost(op)
        affine = _affine_ops(op.attrs["body"]) if is_candidate else []
        if not (guards := {each for each in affine if each.primitive in _GUARDS}):
            return super().visit(op, operands)
        lower, upper, *state = operands
        first, second, last = (
            self._fits_at(x, op.attrs["body"].inputs[0], affine) for x in (lower, lower + 1, upper - 1)
        )
        is_short = ops.less(ops.convert(upper - lower, dtype=u64), MOST_STEPS)
        point = ops.select(first, lower, ops.select(second, lower + 1, upper))
        point = ops.select(ops.bitwise_and(last, is_short), point, upper)
        # Each range lies within the loop's, even if that is empty, and range analysis can tell.
        parts = (
            (set[Operation](), lower, ops.minimum(point, upper)),
            (guards, ops.maximum(point, lower), upper),
        )
        for dropped, *bounds in parts[:: -1 if op.attrs["reverse"] else 1]:
            self._dropped = dropped
            state = list(super().visit(op, [*bounds, *state]))
        return state

    def _fits_at(self, end: Value, index: Value, affine: list[Operation]) -> Value:
        """Compute the affine values for one iteration, and whether all guards would leave them alone."""
        there, tests = Renaming({index: end}), list[Value]()
        for op in affine:
            operands = there.of(x if x in there else self.renamed.get(x, x) for x in op.operands)
            if op.primitive is scalar.check:
                tests += ops.less_equal(0, operands[0]), ops.less(*operands[:2])
            elif op.primitive is scalar.clamp:
                x, _, low, high = operands
                tests += ops.less_equal(ops.maximum(low, 0), x), ops.less_equal(x, high)
            is_guard = op.primitive in _GUARDS
            there[op.result] = operands[0] if is_guard else op.primitive(*operands, **op.attrs)
        return functools.reduce(ops.bitwise_and, tests)


def _is_small_and_innermost(loop: Operation) -> bool:
    inside = list(inner_ops(loop))
    return len(inside) <= LARGEST_BODY and not any(is_loop(x) or x.primitive is scalar.steps for x in inside)


def _affine_ops(body: Graph) -> list[Operation]:
    """The ops that run in each iteration and give an affine integer, if the guards among them do nothing."""
    varying = {*body.inputs, *(x for op in body.ops for x in op.results)}
    slopes, found = {body.inputs[0]: 1}, []
    for op in body.ops:
        if len(op.results) != 1 or op.result.shape or op.result.dtype.is_inexact:
            continue
        if all(x in slopes or x not in varying for x in op.operands):
            slope = _slope(op, [slopes.get(x, 0) for x in op.operands])
            if slope is not None and abs(slope) <= STEEPEST:
                slopes[op.result] = slope
                found.append(op)
    return found


def _slope(op: Operation, slopes: list[int]) -> int | None:
    """How much the result changes in each iteration, given that of each operand. None if that varies."""
    if op.primitive in _GUARDS:
        return None if any(slopes[1:]) else slopes[0]
    if op.primitive.kind not in (Kind.ELEMENTWISE, Kind.SOURCE):
        return None
    if not any(slopes):
        return 0
    if op.result.dtype is i64:
        match op.primitive:
            case ops.add:
                return slopes[0] + slopes[1]
            case ops.subtract:
                return slopes[0] - slopes[1]
            case ops.negative:
                return -slopes[0]
            case ops.multiply:
                factors = [x for x in map(ops.constant_value, op.operands) if x is not None]
                return sum(slopes) * int(factors[0]) if factors else None
    return None
