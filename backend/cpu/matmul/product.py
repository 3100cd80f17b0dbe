"""`Product`: the operands and sizes of a matmul, or of a block of one, as values in generated code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from agog.backend.builder import Builder, Operand, Value
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType


class Product(NamedTuple):
    """C = A B, or C += A B if `adds` is true. C is `rows` by `columns`, and `depth` is K, the summed axis."""

    a: Matrix
    b: Matrix
    c: Matrix
    rows: Value
    columns: Value
    depth: Value
    adds: Value

    @property
    def dtype(self) -> DType:
        """The dtype of the accumulators, which is float32 for float16 and bfloat16."""
        return self.c.dtype.wide

    def row_range(self, start: Value, count: Value) -> Product:
        return self._replace(a=self.a.from_row(start), c=self.c.from_row(start), rows=count)

    def column_range(self, start: Value, count: Value) -> Product:
        return self._replace(b=self.b.from_column(start), c=self.c.from_column(start), columns=count)

    def transposed_if(self, condition: Value) -> Product:
        """The same work stated as Cᵀ = Bᵀ Aᵀ."""
        return self._replace(
            a=self.a.replaced_if(condition, self.b.transposed),
            b=self.b.replaced_if(condition, self.a.transposed),
            c=self.c.replaced_if(condition, self.c.transposed),
            rows=condition.select(self.columns, self.rows),
            columns=condition.select(self.rows, self.columns),
        )

    def deliver(self, row: Value, column: Value, total: Value) -> None:
        """Write or add one element of C."""
        target = self.c.at(row, column)
        target[0] = self.adds.select(target[0] + total, total)

    @contextlib.contextmanager
    def depth_blocks(self, k: Builder, size: Value) -> Iterator[Product]:
        """Loop over blocks of K. Each sums from zero, so that a large total does not swallow small terms."""
        with k.loop(0, self.depth, size) as start:
            a, b = self.a.from_column(start), self.b.from_row(start)
            yield self._replace(a=a, b=b, depth=(self.depth - start).minimum(size), adds=start > 0)


@contextlib.contextmanager
def at_least_once(k: Builder, stop: Value, step: Operand = 1) -> Iterator[Value]:
    """`k.loop(0, stop, step)` for a positive `stop`. With no path around the body it compiles faster."""
    counter = k.local(stop.dtype, 0)
    with k.repeat() as loop:
        index = counter.value
        yield index
        counter.value = following = index + step
        loop.leave_if(following >= stop)
