"""Hoists bounds checks out of innermost loops, by loop versioning.

An index is *affine* if it changes by the same amount in each iteration. It is then in bounds throughout if it
is at both ends, which can be tested before the loop. A loop with no checks has one exit, so LLVM can
vectorise it. If the test fails the original loop runs, and wraps or fails at the iteration where it should.
"""

from __future__ import annotations

import functools

from agog.ir import ops, scalar
from agog.ir.dtypes import i64, u64
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.control_builders import Values
from agog.passes.rewriting import Renaming
from agog.passes.scalar.rewriting import Rewriter, emit_if, inner_ops, is_loop

LARGEST_BODY = 400  # ops. A check is a small part of more, and the loop would be compiled twice.

# An index then moves by less than 2**62 in all, so it cannot wrap round to come back in bounds.
MOST_STEPS, STEEPEST = 1 << 40, 1 << 20

_GUARDS = scalar.check, scalar.clamp


def hoist_checks(graph: Graph) -> Graph:
    """Test the affine indices of each innermost loop before it, and run a copy with no checks if they fit.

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
          %5 = ag.subtract %3, %2 : tensor<i64>
          %6 = ag.convert %5 {dtype = ui64} : tensor<ui64>
          %7 = ag.constant {value = 1099511627776} : tensor<ui64>
          %8 = ag.less %6, %7 : tensor<i1>
          %9 = ag.constant {value = 1} : tensor<i64>
          %10 = ag.subtract %3, %9 : tensor<i64>
          %11 = ag.constant {value = 0} : tensor<i64>
          %12 = ag.less_equal %11, %2 : tensor<i1>
          %13 = ag.less %2, %4 : tensor<i1>
          %14 = ag.constant {value = 0} : tensor<i64>
          %15 = ag.less_equal %14, %10 : tensor<i1>
          %16 = ag.less %10, %4 : tensor<i1>
          %17 = ag.and %8, %12 : tensor<i1>
          %18 = ag.and %17, %13 : tensor<i1>
          %19 = ag.and %18, %15 : tensor<i1>
          %20 = ag.and %19, %16 : tensor<i1>
          scalar.if %20
            region () {
              scalar.for %2, %3 {reverse = false}
                region (%21: tensor<i64>) {
                  scalar.store %1, %0, %21
                  return
                }
              return
            }
            region () {
              scalar.for %2, %3 {reverse = false}
                region (%22: tensor<i64>) {
                  %23 = scalar.check %22, %4, %4 {wraps = true} : tensor<i64>
                  scalar.store %1, %0, %23
                  return
                }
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
        copy = functools.partial(super().visit, op, operands)
        if op.primitive is not scalar.for_loop or not _is_small_and_innermost(op):
            return copy()
        affine = _affine_ops(op.attrs["body"])
        if not (guards := {each for each in affine if each.primitive in _GUARDS}):
            return copy()

        def unchecked() -> Values:
            self._dropped = guards
            results = copy()
            self._dropped = set()
            return results

        lower, upper = operands[:2]
        tests = [ops.less(ops.convert(upper - lower, dtype=u64), MOST_STEPS)]
        for end in lower, upper - 1:
            tests += self._tests_at(end, op.attrs["body"].inputs[0], affine)
        return emit_if(functools.reduce(ops.bitwise_and, tests), unchecked, copy)

    def _tests_at(self, end: Value, index: Value, affine: list[Operation]) -> Values:
        """Compute the affine values for one iteration, and whether each guard would leave its index alone."""
        there, tests = Renaming({index: end}), []
        for op in affine:
            operands = there.of(x if x in there else self.renamed.get(x, x) for x in op.operands)
            if op.primitive is scalar.check:
                tests += ops.less_equal(0, operands[0]), ops.less(*operands[:2])
            elif op.primitive is scalar.clamp:
                x, _, low, high = operands
                tests += ops.less_equal(ops.maximum(low, 0), x), ops.less_equal(x, high)
            is_guard = op.primitive in _GUARDS
            there[op.result] = operands[0] if is_guard else op.primitive(*operands, **op.attrs)
        return tests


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
