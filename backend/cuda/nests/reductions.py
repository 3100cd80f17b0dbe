"""Emits the kernel for a nest with reductions, such as a sum, a softmax or a layer norm.

Each thread accumulates its share of a row. Its group then combines the accumulators, by shuffles within a
warp and through shared memory between warps. There are no atomics, so the order of a sum depends on the shape
alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TypeAlias

from agog.backend.builder import Builder, Value, gpu
from agog.backend.cuda.launch import THREADS, WARP
from agog.backend.cuda.nests.elements import Elements, Position, Vector, lane_of, unrolled
from agog.backend.cuda.nests.spec import ReductionCode
from agog.backend.cuda.params import ParamReader
from agog.backend.nests.reduction_passes import ReductionPass, ReductionPasses
from agog.backend.nests.spec import BodyNode
from agog.backend.scalar import RULES
from agog.ir.dtypes import i32, i64

_THREAD_BITS, _WARP_BITS = THREADS.bit_length() - 1, WARP.bit_length() - 1

_Vectors: TypeAlias = list[tuple[Position, Value]]  # each with whether it counts, or only repeats the first


class _Accumulator:
    """A thread's partial result of one reduction: one for a row, or one for each column of a vector."""

    def __init__(self, k: Builder, node: BodyNode, count: int) -> None:
        assert node.by is not None
        self.node, self.combine = node, RULES[node.by.combine]
        self.dtype, self.identity = node.by.accumulator(node.dtype), node.by.identity(node.dtype)
        self.locals = [k.local(self.dtype, self.identity) for _ in range(count)]

    def take(self, lane: int, term: Value) -> None:
        local = self.locals[lane % len(self.locals)]
        local.value = self.combine(term.astype(self.dtype), local.value)

    def result(self) -> Vector:
        return [local.value.astype(self.node.dtype) for local in self.locals]


class _ReductionGroup:
    """The 2**bits threads of a block that share one reduction.

    For an inner-axis reduction they are adjacent. For an outer-axis one the group `is_spread` through the
    block, so that adjacent threads read adjacent columns. `member` is a thread's index in its group, and
    `number` the group's index in the block.
    """

    def __init__(self, k: Builder, bits: Value, is_spread: bool, lanes: int) -> None:
        self._k, self._thread, one = k, gpu.thread_index(k), k.constant(i32, 1)
        self.size, self.count = (one << bits).astype(i64), (one << _THREAD_BITS - bits).astype(i64)
        lowest = _THREAD_BITS - bits if is_spread else k.constant(i32, 0)
        self._mask = (one << bits) - 1 << lowest
        self.member = ((self._thread & self._mask) >> lowest).astype(i64)
        self.number = (self._thread & ~self._mask if is_spread else self._thread >> bits).astype(i64)
        self._shared = gpu.shared_array(k, i64, THREADS * lanes)

    def share(self, total: _Accumulator) -> None:
        """All-reduce within the group. Every thread of the block must come here."""
        k = self._k
        for bit in range(_WARP_BITS):
            with k.when(self._mask & 1 << bit != 0):
                for lane, local in enumerate(total.locals):
                    total.take(lane, gpu.shuffle(local.value, 1 << bit))
        warps, shared = self._mask & -WARP, self._shared.to(total.dtype)
        with k.when(warps != 0):
            for lane, local in enumerate(total.locals):
                shared[self._thread + lane * THREADS] = local.value
                local.value = total.identity
            gpu.barrier(k)
            other = k.local(i32, 0)
            with k.repeat() as loop:  # through every choice of the bits that tell its warps apart
                for lane in range(len(total.locals)):
                    total.take(lane, shared[(self._thread & ~warps | other.value) + lane * THREADS])
                other.value = other.value - warps & warps
                loop.leave_if(other.value == 0)
            gpu.barrier(k)


class _Reduction:
    def __init__(self, k: Builder, params: ParamReader, code: ReductionCode) -> None:
        self.k, self.code, self.loops = k, code, code.body.loops
        self.elements = Elements(k, params, code.body)
        self.kept = params.space(code.kept_rank, code.body.layout_count)
        self.reduced = params.space(code.reduced_rank, code.body.layout_count)
        self.is_outer_axis = self.loops.order == "reduce_outer"
        self.results = code.body.lanes if self.is_outer_axis else 1  # of a group, for each reduction
        self.group = _ReductionGroup(k, params.number().astype(i32), self.is_outer_axis, self.results)
        self.split, self.splits = k.constant(i64, 0), k.constant(i64, 1)
        if code.is_split:
            self.split, self.splits = gpu.block_index(k, "y"), params.number()
            self.partials = {at: params.pointer(i64) for at, node in enumerate(self.loops.nodes) if node.by}
            self.stage = params.number()
        # A group past the end must still reach the barriers. It starts like the last one, and stores nothing.
        position = gpu.block_index(k) * self.group.count + self.group.number
        self.is_active, self.position = position < self.kept.size, position.minimum(self.kept.size - 1)
        self.elements.is_active = self.is_active
        self.has_idle_groups = (gpu.block_index(k) + 1) * self.group.count > self.kept.size
        self._row: _Vectors = []  # this thread's part of it, if the kernel is persistent
        self.is_leader = self.is_active & (self.group.member == 0)

    def emit(self) -> None:
        plan, at = ReductionPasses(self.loops, may_reload=False), Position(self.kept.offsets(self.position))
        self.elements.compute(plan.uniform, at)
        for stage, pass_ in enumerate(plan.passes):
            self.elements.compute(pass_.before, at)
            if pass_.reductions or pass_.results:
                totals = (
                    self._in_stages(stage, pass_, at) if self.code.is_split else self._emit_pass(pass_, at)
                )
                at.values.update((number, total.result()) for number, total in totals.items())
        if plan.outer_results:
            gpu.barrier(self.k)  # A result may replace an operand that other threads of the block read.
        with self.k.when(self.is_leader):
            self.elements.store_results(plan.outer_results, at)

    def _totals(self, numbers: Iterable[int]) -> dict[int, _Accumulator]:
        return {number: _Accumulator(self.k, self.loops.nodes[number], self.results) for number in numbers}

    def _emit_pass(self, pass_: ReductionPass, outer: Position) -> dict[int, _Accumulator]:
        k, group, totals = self.k, self.group, self._totals(pass_.reductions)
        first, stride = self.split * group.size + group.member, group.size * self.splits
        if self.code.is_persistent:
            self._row = self._row or self._vectors(first, stride, outer)
            self._accumulate(pass_, totals, self._row, outer)
            if pass_.results:
                with k.when(self.has_idle_groups):  # They read the last row, which a result may replace.
                    gpu.barrier(k)
                with k.when(self.is_active):
                    self.elements.store_results(pass_.results, *(at for at, _ in self._row))
        else:
            end = self.is_active.select(self.reduced.size, 0)
            with k.loop(first, end, stride * self.code.unroll) as step:
                vectors = self._vectors(step, stride, outer)
                self._accumulate(pass_, totals, vectors, outer)
                self.elements.store_results(pass_.results, *(at for at, _ in vectors))
        for total in totals.values():
            group.share(total)
        return totals

    def _vectors(self, first: Value, stride: Value, outer: Position) -> _Vectors:
        steps = unrolled(first, stride, self.reduced.size, self.code.unroll)
        return [(Position(self.reduced.offsets(step, outer.offsets)), counts) for step, counts in steps]

    def _accumulate(
        self, pass_: ReductionPass, totals: dict[int, _Accumulator], vectors: _Vectors, outer: Position
    ) -> None:
        for at, _ in vectors:
            at.values.update(outer.values)
        self.elements.compute(pass_.inside, *(at for at, _ in vectors))
        for total, (at, counts) in itertools.product(totals.values(), vectors):
            for lane in range(self.code.body.lanes):
                term = lane_of(at.values[total.node.operands[0]], lane)
                is_inside = (
                    counts & (self.elements.count(at) > lane) if lane and not self.is_outer_axis else counts
                )
                total.take(lane, is_inside.select(term, total.identity))

    def _in_stages(self, stage: int, pass_: ReductionPass, outer: Position) -> dict[int, _Accumulator]:
        """One pass of a split reduction. In the launch whose `stage` it is, each block stores its partial
        results and returns. In later launches, each block adds up those partial results.
        """
        k, first = self.k, self.position * self.splits
        with k.when(self.stage == stage):
            totals = self._emit_pass(pass_, outer)
            with k.when(self.is_leader):
                for number, total in totals.items():
                    partials = self.partials[number].to(total.dtype) + (first + self.split) * self.results
                    for lane, local in enumerate(total.locals):
                        partials[lane] = local.value
            k.ret()
        totals = self._totals(pass_.reductions)
        for number, total in totals.items():
            with k.loop(self.group.member, self.splits, self.group.size) as split:
                partials = self.partials[number].to(total.dtype) + (first + split) * self.results
                for lane in range(self.results):
                    total.take(lane, partials[lane])
            self.group.share(total)
        return totals


def emit_reduction(k: Builder, params: ParamReader, code: ReductionCode) -> None:
    _Reduction(k, params, code).emit()
