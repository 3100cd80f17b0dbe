"""Rewrites the nests of the `buffer` dialect so that they touch only real numbers.

A complex buffer becomes two real views with doubled strides, at offsets 0 and 1. This runs after memory is
planned, so that the planner sees one buffer that one nest writes whole.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.ir import Graph, Operation, TensorType, Value, buffer, kernel, ops
from agog.ir.errors import IRError
from agog.ir.graph import cursor
from agog.ir.kernel import Nest
from agog.ir.ops import AxisMap
from agog.passes.optimize.dce import eliminate_dead_code
from agog.passes.rewriting import everywhere, rewrite_graph


@everywhere
def with_real_nests(graph: Graph) -> Graph:
    return rewrite_graph(graph, _rule)


def _rule(op: Operation) -> Sequence[Value] | None:
    if "nest" not in op.attrs:
        return None
    body, nest = op.attrs["body"], op.attrs["nest"]
    if not any(x.dtype.is_complex for x in (*op.operands, *(each.result for each in body.ops))):
        return None
    operands, results = buffer.nest_operands(op)
    reads, writes = _views(operands, nest.reads), _views(results, nest.writes)
    body = _real_body(body)
    if "accumulate" in op.attrs:  # A scatter has one result, so each part has a launch of its own.
        for update, write in zip(body.outputs, writes, strict=False):
            _emit(op, body.with_ops(body.ops, [update, *body.outputs[len(writes) :]]), reads, [write])
    else:
        _emit(op, body, reads, writes)
    return ()


_Access = tuple[Value, AxisMap]


def _views(buffers: Sequence[Value], maps: Sequence[AxisMap]) -> list[_Access]:
    return [(part, axes) for z, axes in zip(buffers, maps, strict=True) for part in buffer.parts_of(z)]


def _emit(op: Operation, body: Graph, reads: Sequence[_Access], writes: Sequence[_Access]) -> None:
    """Leave out the parts that the body does not read. An epilogue's first input, the product, must stay."""
    body, is_epilogue = eliminate_dead_code(body), op.primitive is buffer.matmul
    used = {*body.outputs, *(x for each in body.ops for x in each.operands), *body.inputs[:is_epilogue]}
    reads = [read for read, element in zip(reads, body.inputs, strict=True) if element in used]
    body.inputs = [element for element in body.inputs if element in used]
    old: Nest = op.attrs["nest"]
    nest = old._replace(reads=tuple([axes for _, axes in reads]), writes=tuple([axes for _, axes in writes]))
    operands = [*op.operands[: 2 * is_epilogue], *(x for x, _ in (*reads, *writes))]
    op.primitive.emit(*operands, **{**op.attrs, "nest": nest, "body": body})


def _real_body(body: Graph) -> Graph:
    parts: dict[Value, Sequence[Value]] = {}
    with Graph() as result:
        for x in body.inputs:
            parts[x] = [result.add_input(TensorType(x.dtype.part, ())) for _ in range(1 + x.dtype.is_complex)]
        for op in body.ops:
            cursor.location = op.location
            parts[op.result] = _real_scalars(op, [parts[x] for x in op.operands])
    result.outputs = [part for x in body.outputs for part in parts[x]]
    return result


def _real_scalars(op: Operation, operands: Sequence[Sequence[Value]]) -> Sequence[Value]:
    match op.primitive:
        case ops.from_parts:
            return [part for (part,) in operands]
        case ops.real_part | ops.imag_part:
            return [operands[0][op.primitive is ops.imag_part]]
        case ops.constant if op.result.dtype.is_complex:
            type = TensorType(op.result.dtype.part, ())
            return [ops.constant(type=type, value=number) for number in (op.attrs["value"], 0)]
        case ops.copy | kernel.load:
            return [op.primitive(part, *(x for (x,) in operands[1:])) for part in operands[0]]
    if any(x.dtype.is_complex for x in (*op.operands, op.result)):
        raise IRError(f"{op.location}: {op.name} must be split into real ops before it is lowered")
    return [op.primitive(*(x for (x,) in operands), **op.attrs)]
