"""Schedules a loop nest on the GPU: which axis is vectorised, how far threads are unrolled, and how many
threads and blocks share a reduction. Only shapes and strides decide.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.backend.cuda.launch import (
    ENOUGH_BLOCKS,
    THREADS,
    WARP,
    Address,
    CudaBindings,
    CudaLaunch,
    HostValue,
    Param,
    ceiling,
    power_of_two,
    space_params,
    space_size,
)
from agog.backend.cuda.nests.spec import COLUMN, BodyCode, MapCode, ReductionCode, ScatterCode
from agog.backend.nests.body import Axis, Body, by_result, divided, merged
from agog.backend.nests.reduction_passes import ReductionPasses
from agog.backend.nests.spec import INNER, OUTER, UNIFORM, Access, LoopCode, Order
from agog.ir import Operation, buffer, ops
from agog.ir.dtypes import i64

VECTOR_BYTES, MAX_LANES = 16, 8
MAX_COSTLY = 32  # costly nodes times lanes; past this, vectors only make the kernel longer
TILE_VECTORS = 8  # the width of the tiles in which a map reads a transposed operand
SPLIT_FROM = 16  # vectors for each thread; a block with less to do is not worth another launch
LARGE = 1 << 17  # elements; a smaller nest takes as long as its launch, and so keeps to the shortest kernel
MAP_UNROLL, REDUCTION_UNROLL = 2, 4  # the most vectors that a thread of a large nest takes at once
MAX_UNROLLED = 1024  # the body's `code_size`, times lanes times vectors


class VectorisedBody(Body):
    """A `Body` whose operands are grouped into layouts. Each of its `axes` has a stride for each layout.
    `turns` are the strides of one more layout, which numbers a scatter's updates in program order.
    """

    def __init__(self, op: Operation, bindings: CudaBindings, turns: Sequence[int] | None = None) -> None:
        super().__init__(op, bindings)
        self._error = [bindings.error_address] * any(node.primitive is ops.check_index for node in self.nodes)
        numbers: dict[tuple[int, ...], int] = {}
        self._layouts: list[int | None] = [
            numbers.setdefault(tuple(view.strides), 1 + len(numbers)) for view in self.views
        ]
        self.result_layout = numbers[tuple(self.views[-1].strides)]
        self._bases: list[Param] = [Address(x.slot, x.offset * x.dtype.itemsize) for x in self.views]
        for number, operand in enumerate(buffer.nest_operands(op)[0]):
            if bindings.is_on_host(operand):
                slot, offset = bindings.address(operand)
                size = operand.dtype.itemsize
                self._layouts[number], self._bases[number] = None, HostValue(slot, offset * size, size)
        layouts = [[0] * len(self.nest.sizes), *numbers, *([] if turns is None else [turns])]
        self.layout_count = len(layouts)
        self.axes = [Axis(size, [each[at] for each in layouts]) for at, size in enumerate(self.nest.sizes)]

    def lanes(self, columns: Axis) -> int:
        """The columns in a vector: enough for the widest contiguous operand to move 16 bytes."""
        pairs = zip(self.views, self._layouts, strict=True)
        sizes = [x.dtype.itemsize for x, at in pairs if at and columns.strides[at] == 1 and x.slot]
        is_heavy = sum(node.is_costly for node in self.nodes) * 4 > MAX_COSTLY
        return 1 if is_heavy or self.scatter or not sizes else min(MAX_LANES, VECTOR_BYTES // max(sizes))

    @property
    def is_large(self) -> bool:
        return math.prod(self.nest.sizes) >= LARGE

    def unroll(self, lanes: int, most: int) -> int:
        """How many vectors a thread should take at once."""
        cost = lanes * self.code_size
        return max(1, min(most, MAX_UNROLLED // cost)) if self.is_large and not self.scatter else 1

    def is_even(self, columns: Axis, lanes: int, others: Sequence[Axis]) -> bool:
        """For `BodyCode`. The `others` are the rest of the nest's axes."""
        vectorised = [at for at, stride in enumerate(columns.strides) if stride == 1]
        strides = (axis.strides[at] for axis in others for at in vectorised)
        return self.is_large and not any(count % lanes for count in (columns.size, *strides))

    def bound(
        self, order: Order, columns: Axis, lanes: int, inner: Sequence[Axis]
    ) -> tuple[BodyCode, list[Param]]:
        """The body's spec, and the parameters that `Elements` reads. Vectors lie along `columns`. The `inner`
        axes are those of the reduction loop, or all of them in a map.
        """
        accesses = []
        for number, (view, layout) in enumerate(zip(self.views, self._layouts, strict=True)):
            moves = layout is not None and any(axis.strides[layout] for axis in inner)
            is_uniform = number < self.first_result and not any(view.strides)
            stride = columns.strides[layout] if layout and lanes > 1 else 0
            accesses.append(
                Access(
                    view.dtype,
                    INNER if moves else UNIFORM if is_uniform else OUTER,
                    "none" if stride == 0 else "unit" if stride == 1 else "any",
                    len(view.indexed),
                )
            )
        loops = LoopCode(
            order, False, tuple(accesses), tuple(self.nodes), self.results, len(self.params), self.scatter
        )
        bases = [base if view.slot else 0 for base, view in zip(self._bases, self.views, strict=True)]
        params = [*bases, *self.params, *self._error, columns.size, *columns.strides]
        return BodyCode(loops, tuple(self._layouts), self.layout_count, lanes), params


def in_steps(columns: Axis, step: int, count: int | None = None) -> Axis:
    """The axis that goes over the columns `step` at a time."""
    strides = [stride * step for stride in columns.strides]
    strides[COLUMN] = step
    return Axis(ceiling(columns.size, step) if count is None else count, strides)


def schedule_nest(op: Operation, bindings: CudaBindings) -> list[CudaLaunch]:
    nest = op.attrs["nest"]
    if nest.inner is not None:
        return _reduction(VectorisedBody(op, bindings), bindings)
    turns, count = [0] * len(nest.sizes), 1
    if op.attrs.get("accumulate") is False:
        for axis in reversed([axis for axis in range(len(turns)) if axis not in nest.writes[0]]):
            turns[axis], count = count, count * nest.sizes[axis]
    return (
        _ordered_scatter(VectorisedBody(op, bindings, turns), bindings)
        if count > 1
        else _map(VectorisedBody(op, bindings))
    )


def _map(body: VectorisedBody) -> list[CudaLaunch]:
    ordered = body.axes if body.scatter else by_result(body.axes, body.result_layout)
    *rows, columns = axes = merged(ordered, 1, body.layout_count)
    lanes = body.lanes(columns)
    vectors = [*rows, in_steps(columns, lanes)]
    unroll, is_even = body.unroll(lanes, MAP_UNROLL), body.is_even(columns, lanes, rows)
    # A block takes a square tile of a transposed operand, and so uses whole cache lines of it.
    strided = [at for at, stride in enumerate(columns.strides) if abs(stride) > 1]
    down = next((axis for axis in reversed(rows) if any(abs(axis.strides[at]) == 1 for at in strided)), None)
    if down is not None and lanes > 1 and columns.size > TILE_VECTORS * lanes:
        tile = [in_steps(columns, TILE_VECTORS * lanes), down, in_steps(columns, lanes, TILE_VECTORS)]
        vectors = [*(axis for axis in rows if axis is not down), *tile]
        unroll, is_even = 1, is_even and columns.size % (TILE_VECTORS * lanes) == 0
    code, params = body.bound("map", columns, lanes, axes)
    code, grid = code._replace(is_even=is_even), (ceiling(space_size(vectors), THREADS * unroll), 1)
    return [CudaLaunch(MapCode(code, len(vectors), unroll), [*params, *space_params(vectors)], grid)]


def _ordered_scatter(body: VectorisedBody, bindings: CudaBindings) -> list[CudaLaunch]:
    """A scatter whose last write must win, in three launches: clear the claims on its destinations, claim
    them, and write. See `ScatterCode`.
    """
    claims = bindings.scratch(i64.itemsize * math.prod(size for size, _ in body.views[-1].indexed))
    launches = []
    for job, is_clearing in ("claim", 1), ("claim", 0), ("write", 0):
        axes = merged([x for x in body.axes if job == "write" or x.strides[-1]], 1, body.layout_count)
        code, params = body.bound("map", axes[-1], 1, body.axes)
        params += *space_params(axes), claims, is_clearing
        scatter = ScatterCode(code, len(axes), "claim" if job == "claim" else "write")
        launches.append(CudaLaunch(scatter, params, (ceiling(space_size(axes), THREADS), 1)))
    return launches


def _reduction(body: VectorisedBody, bindings: CudaBindings) -> list[CudaLaunch]:
    kept, reduced, is_outer_axis = divided(body.axes, body.nest.inner, body.layout_count)
    vectorised = kept if is_outer_axis else reduced
    lanes = body.lanes(vectorised[-1])
    order: Order = "reduce_outer" if is_outer_axis else "reduce_inner"
    code, params = body.bound(order, vectorised[-1], lanes, reduced)
    others = [*vectorised[:-1], *(reduced if is_outer_axis else kept)]
    code = code._replace(is_even=body.is_even(vectorised[-1], lanes, others))
    vectorised[-1] = in_steps(vectorised[-1], lanes)

    outputs, steps, unroll = space_size(kept), space_size(reduced), body.unroll(lanes, REDUCTION_UNROLL)
    if is_outer_axis:  # Neighbouring threads take neighbouring vectors, and the rest of the block takes rows.
        most = 1 if outputs >= THREADS * ENOUGH_BLOCKS else THREADS // min(WARP, power_of_two(outputs))
        group = min(most, power_of_two(ceiling(steps, 4)))
    elif unroll > 1:  # It takes two threads to read a whole sector of memory.
        group = min(THREADS, max(power_of_two(ceiling(steps, unroll)), min(2, steps)))
    else:
        group = min(THREADS, power_of_two(ceiling(steps, 2)))
    is_persistent = body.is_large and group <= steps <= group * unroll
    unroll = ceiling(steps, group) if is_persistent else unroll
    blocks = ceiling(outputs, THREADS // group)
    splits = 1
    if steps > SPLIT_FROM * group:
        splits = min(ceiling(ENOUGH_BLOCKS, blocks or 1), steps // (4 * group))

    reduction = ReductionCode(code, len(kept), len(reduced), splits > 1, unroll, is_persistent)
    params += *space_params(kept), *space_params(reduced), group.bit_length() - 1
    if splits == 1:
        return [CudaLaunch(reduction, params, (blocks, 1))]
    count = outputs * splits * (lanes if is_outer_axis else 1)
    params += splits, *(bindings.scratch(8 * count) for node in body.nodes if node.by)
    plan = ReductionPasses(code.loops, may_reload=False)
    stages = [(at, splits) for at, pass_ in enumerate(plan.passes) if pass_ in plan.looping]
    # These come last and alone, because a result may replace an operand that every block reads.
    stages += [(len(plan.passes), 1)] * bool(plan.outer_results)
    return [CudaLaunch(reduction, [*params, stage], (blocks, height)) for stage, height in stages]
