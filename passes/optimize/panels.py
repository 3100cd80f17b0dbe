"""Packs the weights of a loop's products once, before the loop.

The CPU's matmul copies B into narrow panels if its rows lie far apart. For the few rows of A that a recurrent
step has, that copy is a good part of the product, and pushes B itself out of the cache. A batch of products
with panels needs no copy, and adds in the same order.
"""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.primitive import Kind
from agog.ir.sizes import is_size
from agog.passes.control_builders import Values
from agog.passes.rewriting import Renaming, rewrite_graph, use_counts

WIDTH = 64  # columns: whole register tiles on every processor
_NEAR_BYTES = 512  # Rows this close together are read in place.
_LEAST_BYTES, _MOST_BYTES = 64 << 10, 16 << 20  # Less is cheap to pack; more is costly to hold twice.
_LEAST_ROWS = 13  # of A. With fewer, the matmul kernel does not pack B either.


def pack_weights(graph: Graph) -> Graph:
    """Cut each large matrix by which a loop multiplies into contiguous panels, ahead of the loop.

    Before:

        func (%0: tensor<16x256xf32>, %1: tensor<256x256xf32>) {
          %2 = ag.scan %0, %1 {carries = 1, length = 9, reverse = false} : tensor<16x256xf32>
            region (%3: tensor<16x256xf32>, %4: tensor<256x256xf32>) {
              %5 = ag.matmul %3, %4 : tensor<16x256xf32>
              return %5
            }
          return %2
        }

    After this pass and `dce`:

        func (%0: tensor<16x256xf32>, %1: tensor<256x256xf32>) {
          %2 = ag.reshape %1 {shape = [256, 4, 64]} : tensor<256x4x64xf32>
          %3 = ag.transpose %2 {axes = [1, 0, 2]} : tensor<4x256x64xf32>
          %4 = ag.copy %3 : tensor<4x256x64xf32>
          %5 = ag.scan %0, %4 {carries = 1, length = 9, reverse = false} : tensor<16x256xf32>
            region (%6: tensor<16x256xf32>, %7: tensor<4x256x64xf32>) {
              %8 = ag.reshape %6 {shape = [1, 16, 256]} : tensor<1x16x256xf32>
              %9 = ag.broadcast %8 {shape = [4, 16, 256]} : tensor<4x16x256xf32>
              %10 = ag.matmul %9, %7 : tensor<4x16x64xf32>
              %11 = ag.transpose %10 {axes = [1, 0, 2]} : tensor<16x4x64xf32>
              %12 = ag.reshape %11 {shape = [16, 256]} : tensor<16x256xf32>
              return %12
            }
          return %5
        }
    """
    if not any(map(ops.is_loop, graph.ops)):
        return graph
    return rewrite_graph(graph, lambda op: _with_panels(op) if ops.is_loop(op) else None)


def _with_panels(loop: Operation) -> Values | None:
    body: Graph = loop.attrs["body"]
    invariant = {body.inputs[at]: loop.operands[at] for at in ops.invariant_positions(loop)}
    weights = {op: x for op in body.ops if op.primitive is ops.matmul and (x := _weights(op, invariant))}
    if not weights:
        return None
    packed = {op: ops.copy(_as_panels(x)) for op, x in weights.items()}
    uses = use_counts(body)
    renamed, in_panels = Renaming(), dict[Value, Value]()
    with Graph(body.name, body.inputs) as new:
        for op in body.ops:
            cursor.location = op.location
            if op in packed:
                a, b = renamed.get(op.operands[0], op.operands[0]), new.add_input(packed[op].type)
                result = ops.matmul(ops.stretched(a, (b.shape[0], *a.shape)), b)
            elif _is_epilogue(op) and any(x in in_panels and uses[x] == 1 for x in op.operands):
                operands = (in_panels.get(x) or _as_panels(renamed.get(x, x)) for x in op.operands)
                result = op.primitive(*operands, **op.attrs)
            else:
                renamed.keep(op)
                continue
            in_panels[op.result] = result
            renamed[op.result] = ops.reshaped(ops.transposed(result, (1, 0, 2)), op.result.shape)
    new.outputs = list(renamed.of(body.outputs))
    return ops.emit_like(loop, [*loop.operands, *packed.values()], [new]).results


def _weights(product: Operation, invariant: dict[Value, Value]) -> Value | None:
    """The product's B as a value outside the loop, if that is invariant and worth packing."""
    a, b = product.operands
    transposed = b.made_by(ops.transpose)
    source = invariant.get(transposed.operands[0] if transposed else b)
    if source is None or len(b.shape) != 2 or any(map(is_size, b.shape)):
        return None
    columns, dtype = b.shape[1], b.dtype
    is_scattered = transposed is not None or columns * dtype.itemsize > _NEAR_BYTES
    fits = dtype.is_float and not dtype.is_half and _LEAST_BYTES <= b.type.nbytes <= _MOST_BYTES
    if not (fits and is_scattered and columns % WIDTH == 0 and a.shape[0] >= _LEAST_ROWS):
        return None
    return ops.transposed(source, transposed.attrs["axes"]) if transposed else source


def _is_epilogue(op: Operation) -> bool:
    return op.primitive.kind is Kind.ELEMENTWISE and not op.has_effect


def _as_panels(x: Value) -> Value:
    rows, columns = x.shape
    if (number := ops.constant_value(x)) is not None:
        return ops.constant(type=x.type._replace(shape=(columns // WIDTH, rows, WIDTH)), value=number)
    return ops.transposed(ops.reshaped(x, (rows, columns // WIDTH, WIDTH)), (1, 0, 2))
