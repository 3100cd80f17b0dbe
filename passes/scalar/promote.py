"""Promotes memory to SSA values, as LLVM's mem2reg does, so that later passes can follow each index."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from agog.ir import ops, scalar
from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import TensorType
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import Rewriter, emit_for, emit_if, emit_while, inner_ops


def promote(graph: Graph) -> Graph:
    """Keep in SSA values each `scalar.alloca` that is only accessed by single elements at fixed offsets.

    Loops carry the elements that they write, and branches give them as results.

    Before:

        func (%0: tensor<i64>, %1: tensor<f64>) {
          %2 = scalar.alloca : buffer<f64>
          %3 = ag.constant {value = 0} : tensor<i64>
          scalar.store %1, %2, %3
          scalar.for %3, %0 {reverse = false}
            region (%4: tensor<i64>) {
              %5 = scalar.load %2, %3 : tensor<f64>
              %6 = ag.multiply %5, %1 : tensor<f64>
              scalar.store %6, %2, %3
              return
            }
          %7 = scalar.load %2, %3 : tensor<f64>
          return %7
        }

    After:

        func (%0: tensor<i64>, %1: tensor<f64>) {
          %2 = ag.constant {value = 0} : tensor<i64>
          %3 = scalar.for %2, %0, %1 {reverse = false} : tensor<f64>
            region (%4: tensor<i64>, %5: tensor<f64>) {
              %6 = ag.multiply %5, %1 : tensor<f64>
              return %6
            }
          return %3
        }
    """
    return _Promoter(graph).run(graph)


class _Element(NamedTuple):
    """Buffers of several dtypes may share memory in turn, but none reads what another wrote."""

    memory: Value
    offset: int | None
    type: TensorType


def _accessed(op: Operation) -> _Element:
    """What a load or a store touches. A symbolic offset into an alloca is pinned, as it may equal another."""
    memory, offset = op.operands[-2:]
    value = op.result if op.primitive is scalar.load else op.operands[0]
    known = ops.constant_value(offset) if memory.made_by(scalar.alloca) else None
    return _Element(memory, None if known is None else int(known), value.type)


class _Promoter(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        every = list(ops.all_ops(graph))
        self._elements = {op: _accessed(op) for op in every if op.primitive in (scalar.load, scalar.store)}
        self._promoted = {op.result for op in every if op.primitive is scalar.alloca}
        self._promoted -= {x.memory for x in self._elements.values() if x.offset is None or x.type.shape}
        self._values: dict[_Element, Value] = {}

    def visit(self, op: Operation, operands: Values) -> Values:
        if op.primitive is scalar.alloca and op.result in self._promoted:
            return op.results
        if (element := self._elements.get(op)) and element.memory in self._promoted:
            if op.primitive is scalar.load:
                return self._read([element])
            self._values[element] = operands[0]
            return ()
        return super().visit(op, operands) if op.primitive.is_isolated else self._control(op, operands)

    def _read(self, elements: Iterable[_Element]) -> list[Value]:
        """An element that was never written may hold anything."""
        return [self._values.get(x) or ops.constant(type=x.type, value=0) for x in elements]

    def _written_by(self, op: Operation) -> list[_Element]:
        inside = list(inner_ops(op))
        outer = self._promoted.difference(x.result for x in inside if x.primitive is scalar.alloca)
        stored = (self._elements[x] for x in inside if x.primitive is scalar.store)
        return list(dict.fromkeys(x for x in stored if x.memory in outer))

    def _control(self, op: Operation, operands: Values) -> Values:
        written, before = self._written_by(op), self._values

        def through(region: Graph, inputs: Values) -> Values:
            count = len(region.inputs)
            self._values = before | dict(zip(written, inputs[count:], strict=False))
            return *self.inline(region, inputs[:count]), *self._read(written)

        first = op.regions[0]
        if op.primitive is scalar.branch:
            results = emit_if(operands[0], lambda: through(first, ()), lambda: through(op.regions[1], ()))
        elif op.primitive is scalar.while_loop:
            results = emit_while(
                operands[0], lambda x: through(first, x), [*operands[1:], *self._read(written)]
            )
        else:
            lower, upper, *state = *operands, *self._read(written)
            results = emit_for(lower, upper, lambda i, x: through(first, [i, *x]), state, op.attrs["reverse"])
        self._values = before | dict(zip(written, results[len(op.results) :], strict=True))
        return results[: len(op.results)]
