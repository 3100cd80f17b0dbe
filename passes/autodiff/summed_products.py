"""Takes the gradient of a weight matrix out of a backward scan.

Each step would add a thin product to a sum as large as the matrix. Instead the scan stacks the two factors,
and one product after it sums over all steps. Often the factors are stacked anyway, as residuals or gradients.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.passes.control_builders import Values
from agog.passes.optimize.trace_cleanup import drop_unused
from agog.passes.rewriting import use_counts

_LEAST_SIZE = 256  # elements. A smaller matrix has its product unrolled in the loop.
_MOST_GROWTH = 2  # The factors may be this many times the size of the rows that the scan has anyway.


class _Term(NamedTuple):
    """The product `left.T @ right`, and the op that adds it to the sum."""

    left: Value
    right: Value
    add: Operation


def sink_products(results: Values) -> Values:
    """Replace the scan that was just emitted, if it sums products. Returns what stands for its `results`."""
    scan = cursor.graphs[-1].ops[-1]
    body, count = scan.attrs["body"], ops.carried(scan)
    uses = use_counts(body)
    stacks = {x: scan.operands[at] for at, x in enumerate(body.inputs) if ops.is_sequence(scan, at)}
    rows = [*stacks, *body.outputs[count:]]

    def new_rows(terms: Iterable[_Term]) -> list[Value]:
        return [x for x in dict.fromkeys(x for term in terms for x in term[:2]) if x not in rows]

    sums = {
        at: terms
        for at in range(count)
        if (terms := _terms(body.inputs[at], body.outputs[at], uses))
        and body.inputs[at].type.size >= _LEAST_SIZE
        and _size(new_rows(terms)) <= _MOST_GROWTH * _size(rows)
    }
    if not sums:
        return results
    cursor.graphs[-1].ops.pop()
    sunk = {term.add: term for terms in sums.values() for term in terms}
    outputs = [x for at, x in enumerate(body.outputs) if at not in sums] + new_rows(sunk.values())
    kept, carries = [at for at in range(len(body.inputs)) if at not in sums], count - len(sums)
    inner = Graph(body.name, [body.inputs[at] for at in kept])
    inner = inner.with_ops([op for op in body.ops if op not in sunk], outputs)
    drop_unused(inner, 0, outputs)
    new = ops.emit_like(scan, [scan.operands[at] for at in kept], [inner], carries).results
    stacks.update(zip(outputs[carries:], new[carries:], strict=True))

    def total(at: int) -> Value:
        x, outer = scan.operands[at], cursor.location
        for left, right, add in sums[at]:
            cursor.location = add.location
            x = x + _product(_as_rows(stacks[left]), _as_rows(stacks[right]))
        cursor.location = outer
        return x

    others = iter(new)
    return [total(at) if at in sums else next(others) for at in range(len(results))]


def _product(left: Value, right: Value) -> Value:
    """`left.T @ right`. It copies the narrower factor transposed, which each task would otherwise do."""
    if left.shape[1] > right.shape[1]:
        return ops.matrix_transpose(_product(right, left))
    return ops.matmul(ops.copy(ops.matrix_transpose(left)), right)


def _size(values: Values) -> int:
    return sum(x.type.size for x in values)


def _as_rows(stack: Value) -> Value:
    steps, rows, columns = stack.shape
    return ops.reshaped(stack, (steps * rows, columns))


def _terms(total: Value, following: Value, uses: Counter[Value]) -> list[_Term]:
    """The products that a step adds to a carried matrix, if it does nothing else with that."""
    if len(total.shape) != 2 or total.dtype.is_half or uses[total] != 1:
        return []
    terms = []
    while following is not total:
        add = following.made_by(ops.add)
        if add is None or uses[following] > 1 or (factors := _factors(add.operands[1])) is None:
            return []
        terms.append(_Term(*factors, add))
        following = add.operands[0]
    return terms[::-1]


def _factors(x: Value) -> tuple[Value, Value] | None:
    """`left` and `right`, if `x` is `left.T @ right`."""
    if (source := _untransposed(x)) is not None:
        factors = _factors(source)
        return factors and (factors[1], factors[0])
    product = x.made_by(ops.matmul)
    left = product and _untransposed(product.operands[0])
    return (left, product.operands[1]) if product and left else None


def _untransposed(x: Value) -> Value | None:
    op = x.made_by(ops.transpose)
    return op.operands[0] if op and op.attrs["axes"] == (1, 0) else None
