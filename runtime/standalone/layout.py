"""Decides where each buffer of a built function lies.

The weights are read-only data of the library. All else that a call needs is one block of memory: the table of
slots, the plan's allocations, and room for a copy of each argument. Pages that a call does not touch cost
nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agog.backend.objects import ALIGNMENT
from agog.ir import TensorType
from agog.ir.dtypes import named
from agog.ir.types import MAX_SIZE
from agog.runtime.compile.serialised_plan import ResultData, SerialisedPlan


@dataclass(frozen=True)
class Layout:
    """Offsets and sizes, in bytes.

    Attributes:
        sizes: Those of the arguments, and then of the outputs.
        weights: The offset of each in the library's data, which takes `weight_bytes`.
        copies: The offset in the block of each argument's copy. The block takes `block_bytes`.
        allocations: The offset in the block of each of the plan's allocations.
        in_place: For each allocation that is exactly an output, by its slot, the number of that output.
            Kernels can write straight to the caller's memory in its place.
    """

    sizes: list[int]
    weights: list[int]
    weight_bytes: int
    copies: list[int]
    allocations: list[int]
    block_bytes: int
    in_place: dict[int, int]

    @classmethod
    def of(cls, plan: SerialisedPlan, inputs: Sequence[TensorType], weight_count: int) -> Layout:
        count, allocated = len(inputs) - weight_count, [size for size, _, _ in plan.allocations]
        given, outputs = [x.nbytes for x in inputs], list(map(type_of, plan.results))
        *weights, weight_bytes = _packed(given[count:])
        _, *offsets, block_bytes = _packed([8 * plan.slot_count, *allocated, *given[:count]])
        if (largest := max([block_bytes, *(x.nbytes for x in outputs)])) >= MAX_SIZE:
            raise ValueError(f"a call would need {largest:,} bytes")
        by_slot = dict(enumerate(allocated, 1 + plan.input_count))
        in_place = {
            result.slot: number
            for number, (result, type) in enumerate(zip(plan.results, outputs, strict=True))
            if type.size and type.is_dense and not result.offset and by_slot.get(result.slot) == type.nbytes
        }
        sizes, split = [*given[:count], *(x.nbytes for x in outputs)], len(allocated)
        return cls(sizes, weights, weight_bytes, offsets[split:], offsets[:split], block_bytes, in_place)


def type_of(result: ResultData) -> TensorType:
    return TensorType(named(result.dtype), tuple(result.shape), tuple(result.strides))


def _packed(sizes: Iterable[int]) -> list[int]:
    """The aligned offset of each buffer, and then the end of the last."""
    return list(itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))
