"""Finds the counted loops whose iterations are independent, and so may run on several threads."""

from __future__ import annotations

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind


def is_parallel(loop: Operation) -> bool:
    """Whether each iteration of an `ag.for` at the `fused` stage touches only its own row of what it carries.

    Its only effects may be index checks.
    """
    body, count, lower = loop.attrs["body"], ops.carried(loop), ops.constant_value(ops.bounds_of(loop)[0])
    if lower is None or lower < 0 or loop.attrs["reverse"]:
        return False
    primitives = {op.primitive for op in ops.all_ops(body)} - {ops.check_index}
    if any(x.has_effect or isinstance(x, ops.HostFallback) for x in primitives):
        return False
    upper = ops.constant_value(ops.bounds_of(loop)[1])
    if upper is None or not all(x.shape and upper <= x.shape[0] for x in loop.results):
        return False  # Past the last row, an index would be clamped to it.
    arrays = {x: at for at, x in enumerate(body.inputs[:count])}
    return _follow(body, arrays, {body.inputs[count]}) == list(range(count))


def _follow(graph: Graph, arrays: dict[Value, int], indices: set[Value]) -> list[int | None] | None:
    """Which carried array each output of a region is the last version of. None if another row may be touched.

    `arrays` has the present version of each, and `indices` the values that equal the parallel loop's index.
    """
    stale: set[Value] = set()
    for op in graph.ops:
        if not stale.isdisjoint(op.operands):
            return None
        indices |= _copies_of(indices, op)
        used = {at: arrays[x] for at, x in enumerate(op.operands) if x in arrays}
        if not used:
            continue
        if op.primitive.kind is Kind.CONTROL:
            updated = _through(op, used, indices)
        elif list(used) == [0] and _is_own_row(op, indices):
            updated = [used[0] if op.primitive.updates_part else None]
        else:
            updated = None
        if updated is None:
            return None
        old = {x for x, array in arrays.items() if array in updated}
        new = {x: array for x, array in zip(op.results, updated, strict=True) if array is not None}
        stale, arrays = stale | old, {x: array for x, array in arrays.items() if x not in old} | new
    return None if not stale.isdisjoint(graph.outputs) else [arrays.get(x) for x in graph.outputs]


def _through(op: Operation, used: dict[int, int], indices: set[Value]) -> list[int | None] | None:
    """As `_follow`, for the results of an inner loop or branch. `used` maps operand positions to arrays."""
    passed = [at for at in ops.invariant_positions(op) if op.operands[at] in indices]
    found = [
        _follow(
            region,
            {region.inputs[at]: array for at, array in used.items()},
            {region.inputs[at] for at in passed},
        )
        for region in op.regions
    ]
    expected = [used.get(at) for at in range(len(op.results))] if ops.is_loop(op) else found[0]
    arrays = [x for x in expected or () if x is not None]
    is_once = len(set(used.values())) == len(used) and len(set(arrays)) == len(arrays)
    return expected if is_once and all(x == expected for x in found) else None


def _is_own_row(op: Operation, indices: set[Value]) -> bool:
    if op.primitive not in (ops.take_slice, kernel.insert):
        return False
    cuts = zip(op.attrs["spans"], op.operands[1:], strict=False)
    return any(span[:2] == (0, 1) and start in indices for span, start in cuts)


def _copies_of(indices: set[Value], op: Operation) -> set[Value]:
    """The results of a scalar nest that equal one of the `indices`. A bounds check returns a non-negative
    index unchanged, so its result counts."""
    if op.primitive is not kernel.generic or op.attrs["nest"].sizes:
        return set()
    body = op.attrs["body"]
    same = {x for x, operand in zip(body.inputs, op.operands, strict=True) if operand in indices}
    for each in body.ops:
        if each.primitive is ops.check_index and each.operands[0] in same:
            same.add(each.result)
    return {result for result, x in zip(op.results, body.outputs, strict=True) if x in same}
