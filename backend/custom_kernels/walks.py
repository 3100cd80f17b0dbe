"""How a procedure moves over its operands, its result and its spares."""

from __future__ import annotations

from agog.backend.target import Places, Walk
from agog.ir import Operation, ops
from agog.ir.types import Shape


def _reversed(walk: Walk, shape: Shape, axis: int) -> Walk:
    strides = list(walk.strides)
    strides[axis] *= -1
    return Walk(walk.slot, walk.offset + (shape[axis] - 1) * walk.strides[axis], tuple(strides))


def forward_walks(op: Operation, places: Places) -> list[Walk]:
    """Turned round where that is needed for every total to run forwards, and every triangle to be a lower
    one: which an upper triangle is, when it is read from its last element backwards."""
    walks = [Walk(*places.place(x), x.type.layout) for x in op.operands]
    shapes = [x.shape for x in op.operands]
    if op.attrs.get("reverse"):
        return [_reversed(walk, shapes[0], op.attrs["axis"]) for walk in walks]
    if op.attrs["of"] is ops.solve_triangular and not op.attrs["lower"]:
        a, b, x = (_reversed(walk, shape, -2) for walk, shape in zip(walks, shapes, strict=True))
        return [_reversed(a, shapes[0], -1), b, x]
    return walks
