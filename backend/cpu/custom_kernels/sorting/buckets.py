"""The kernel of `argsort_uniform`: a counting sort into a bucket for each element, then an insertion sort.

Until the end, a word of the result is a key whose low bits are replaced by its index.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.nests.tiles import Frame, kernel
from agog.backend.cpu.spec import CustomKernelCode
from agog.ir.dtypes import i64, u32, u64


def argsort_uniform(name: str, code: CustomKernelCode) -> Routine:
    def body(k: Builder, frame: Frame) -> None:
        with frame.tiles() as tile, k.loop(0, tile.rows) as row:
            keys, result, starts = (
                frame.base(access).to(of) + (tile.offsets[access] + row * frame.row_strides[access])
                for access, of in enumerate((u64, u64, u32))
            )
            _row(k, keys, frame.column_strides[0], result, starts, tile.columns)

    return kernel(name, 3, 0, body)


def _row(k: Builder, keys: Pointer, step: Value, result: Pointer, starts: Pointer, count: Value) -> None:
    size = count.astype(u64)
    low = ~size.constant(0) >> size.leading_zeros()

    def bucket(at: Value) -> Pointer:
        start: Pointer = starts + ((keys[at * step] >> 32) * size >> 32)
        return start

    with k.loop(0, count) as at:
        starts[at] = 0
    with k.loop(0, count) as at:
        bucket(at)[0] += 1
    total = k.local(u32, 0)
    with k.loop(0, count) as at:
        starts[at], total.value = total.value, total.value + starts[at]
    with k.loop(0, count) as at:
        place = (start := bucket(at))[0]
        result[place], start[0] = keys[at * step] & ~low | at.astype(u64), place + 1
    with k.loop(1, count) as at:
        word, gap = result[at], k.local(i64, at)
        with k.repeat() as insertion:
            before = result[gap.value - 1]
            insertion.leave_if(before < word & ~low)
            with k.when(before ^ word <= low, likely=False):
                first, second = (keys[(x & low).astype(i64) * step] for x in (before, word))
                insertion.leave_if(first <= second)
            result[gap.value] = before
            gap.value -= 1
            insertion.leave_if(gap.value == 0)
        result[gap.value] = word
    with k.loop(0, count) as at:
        result[at] &= low
