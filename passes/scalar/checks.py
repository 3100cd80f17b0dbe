"""Removes the bounds checks, wraps and clamps that range analysis shows to do nothing."""

from __future__ import annotations

import struct
from collections.abc import Hashable

from agog.ir import ops, scalar
from agog.ir.dtypes import BY_NAME
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.ranges import Ranges
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import Rewriter, emit_for, emit_if


def remove_checks(graph: Graph) -> Graph:
    """Remove each check and clamp whose index is known to be in bounds.

    It also computes equal operations once, so an index that is used twice is checked once. And it makes
    integer divisions cheaper where it knows their signs.

    Before:

        func (%0: buffer<f64>, %1: tensor<f64>) {
          %2 = ag.constant {value = 1} : tensor<i64>
          %3 = ag.constant {value = 100} : tensor<i64>
          scalar.for %2, %3 {reverse = false}
            region (%4: tensor<i64>) {
              %5 = ag.subtract %4, %2 : tensor<i64>
              %6 = scalar.check %5, %3, %2 {wraps = true} : tensor<i64>
              scalar.store %1, %0, %6
              return
            }
          return
        }

    After:

        func (%0: buffer<f64>, %1: tensor<f64>) {
          %2 = ag.constant {value = 1} : tensor<i64>
          %3 = ag.constant {value = 100} : tensor<i64>
          scalar.for %2, %3 {reverse = false}
            region (%4: tensor<i64>) {
              %5 = ag.subtract %4, %2 : tensor<i64>
              scalar.store %1, %0, %5
              return
            }
          return
        }
    """
    return _CheckRemover().run(graph)


class _CheckRemover(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._ranges = Ranges()
        self._available: dict[Hashable, Values] = {}  # the results of the ops that dominate this point

    def inline(self, graph: Graph, arguments: Values) -> Values:
        count = len(self._available)
        outputs = super().inline(graph, arguments)
        while len(self._available) > count:
            self._available.popitem()
        return outputs

    def visit(self, op: Operation, operands: Values) -> Values:
        if op.primitive is scalar.for_loop:
            return self._for(op, *operands)
        if op.primitive is scalar.branch:
            return self._branch(op, *operands)
        if (key := _key(op, operands)) is None:
            return super().visit(op, operands)
        if key not in self._available:
            if (simpler := self._simplified(op, operands)) is not None:
                self._available[key] = [simpler]
            else:
                self._available[key] = (result,) = super().visit(op, operands)
                assert result.op is not None
                self._ranges.infer(result.op)
        return self._available[key]

    def _for(self, op: Operation, lower: Value, upper: Value, *state: Value) -> Values:
        def step(index: Value, state: Values) -> Values:
            self._ranges.set_index(index, lower, upper)
            return self.inline(op.attrs["body"], [index, *state])

        return emit_for(lower, upper, step, state, op.attrs["reverse"])

    def _branch(self, op: Operation, flag: Value) -> Values:
        def side(truth: bool) -> Values:
            with self._ranges.assuming(flag, truth):
                return self.inline(op.regions[not truth], ())

        results = emit_if(flag, lambda: side(True), lambda: side(False))
        if results and (new := results[0].op):
            for result, x, y in zip(results, *(region.outputs for region in new.regions), strict=True):
                if not result.dtype.is_inexact:
                    self._ranges[result] = self._ranges[x].union(self._ranges[y])
        return results

    def _simplified(self, op: Operation, operands: Values) -> Value | None:
        ranges = self._ranges
        match op.primitive:
            case ops.copy:
                return operands[0]
            case scalar.clamp:
                index, _, low, high = operands
                return index if ranges[index].within(max(0, ranges[low].high), ranges[high].low) else None
            case scalar.check:
                return self._weakened_check(op, *operands)
            case ops.floor_divide | ops.remainder if op.result.dtype.kind == "i":
                return self._cheaper_division(op, *operands)
        return None

    def _cheaper_division(self, op: Operation, x: Value, y: Value) -> Value | None:
        """A division that rounds down costs a correction, unless it is a shift or nothing is negative."""
        ranges, divisor = self._ranges, ops.constant_value(y)
        if divisor and divisor > 0 and divisor.bit_count() == 1:
            is_quotient = op.primitive is ops.floor_divide
            result = (
                ops.shift_right(x, divisor.bit_length() - 1)
                if is_quotient
                else ops.bitwise_and(x, divisor - 1)
            )
        elif ranges[x].low >= 0 and ranges[y].low > 0:
            unsigned = [ops.convert(each, dtype=BY_NAME[f"u{x.dtype.name}"]) for each in (x, y)]
            result = ops.convert(op.primitive(*unsigned), dtype=x.dtype)
        else:
            return None
        return self._with_range_of(op, (x, y), result)

    def _with_range_of(self, op: Operation, operands: Values, result: Value) -> Value:
        """Give `result` the range that `op` would have had on these operands."""
        self._ranges.infer(original := op.copy(tuple(operands)))
        self._ranges[result] = self._ranges[original.result]
        return result

    def _weakened_check(self, op: Operation, index: Value, size: Value, code: Value) -> Value | None:
        known, least = self._ranges[index], self._ranges[size].low
        if known.within(0, least - 1):
            return index
        if not op.attrs["wraps"]:
            return None
        if known.low >= 0:
            result = scalar.check(index, size, code, wraps=False)
        elif known.within(-least, -1) and not index.shape:
            result = index + size
        else:
            return None
        return self._with_range_of(op, (index, size, code), result)


def bits_of(constant: Operation) -> Hashable:
    """Its value as a key. Floats go by their bits: 0.0 equals -0.0, and NaN equals nothing."""
    value: float = constant.attrs["value"]
    return struct.pack("d", value) if constant.result.dtype.is_inexact else repr(value)


def _key(op: Operation, operands: Values) -> Hashable | None:
    """What two ops share if the first can stand for the second. None if this op is not of that sort."""
    if op.primitive is scalar.check:
        return op.primitive, *operands[:2], op.attrs["wraps"]  # Only the first could fail.
    if op.primitive is ops.constant:
        return op.result.type, bits_of(op)
    if op.primitive.kind is Kind.ELEMENTWISE or op.primitive in (scalar.clamp, scalar.shuffle):
        return op.primitive, *operands, *op.attrs.values()
    return None
