"""The strided accesses of a custom kernel's buffers: its operands, its result and its scratch buffers."""

from __future__ import annotations

from agog.backend.target import PlanBindings, StridedAccess
from agog.ir import Operation, ops
from agog.ir.types import Shape


def _reversed(access: StridedAccess, shape: Shape, axis: int) -> StridedAccess:
    strides = list(access.strides)
    strides[axis] *= -1
    return StridedAccess(
        access.slot, access.offset + (shape[axis] - 1) * access.strides[axis], tuple(strides)
    )


def forward_accesses(op: Operation, bindings: PlanBindings) -> list[StridedAccess]:
    """An access for each buffer, with axes reversed where that saves a variant of the kernel.

    So every cumulative op runs forwards, and every triangular matrix is a lower one. An upper triangle is a
    lower one when it is read from its last element backwards.
    """
    accesses = [StridedAccess(*bindings.address(x), x.type.layout) for x in op.operands]
    shapes = [x.shape for x in op.operands]
    if op.attrs.get("reverse"):
        return [_reversed(access, shapes[0], op.attrs["axis"]) for access in accesses]
    if op.attrs["of"] is ops.solve_triangular and not op.attrs["lower"]:
        a, b, x = (_reversed(access, shape, -2) for access, shape in zip(accesses, shapes, strict=True))
        return [_reversed(a, shapes[0], -1), b, x]
    return accesses
